//! Pinot's functions by name, over DataFusion's. Where both have a name, Pinot's meaning wins.

mod aggregate;
mod array;
mod calendar;
mod call;
mod comparison;
mod convert;
mod encoding;
mod extremes;
pub(crate) mod geo;
mod json;
mod math;
mod parameter;
mod scalar;
mod text;
pub(crate) mod text_match;
mod time;

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use datafusion::common::DataFusionError;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use self::aggregate::Aggregate;
pub(crate) use self::aggregate::over_distinct_elements;
pub(crate) use self::parameter::Param;
use self::scalar::Scalar;
pub(crate) use self::scalar::{at_time, fixed_time};

/// DataFusion's functions that are left out: a short call could make them allocate without bound.
const UNBOUNDED: [&str; 4] = ["range", "generate_series", "array_repeat", "array_resize"];

/// Pinot's names for functions that DataFusion has.
const RENAMED: [(&str, &str); 4] =
    [("sign", "signum"), ("ceiling", "ceil"), ("rand", "random"), ("arrayValueConstructor", "make_array")];

/// Those of them that Pinot has for each type of element, as in `arraySortInt`.
const TYPED_ARRAY_FUNCTIONS: [&str; 5] = ["arrayConcat", "arrayDistinct", "arrayReverse", "arraySort", "arrayUnion"];

/// Which of Pinot's two engines a query follows where they disagree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Meanings {
    #[default]
    SingleStage,
    MultiStage,
}

/// Every function that SQL can call. Names ignore case and underscores.
#[derive(Debug, Default)]
pub struct Functions {
    scalars: HashMap<String, Arc<ScalarUDF>>,
    aggregates: HashMap<String, Arc<AggregateUDF>>,
    windows: HashMap<String, Arc<WindowUDF>>,
}

impl Functions {
    pub fn of(meanings: Meanings) -> &'static Self {
        static SINGLE_STAGE: LazyLock<Functions> = LazyLock::new(|| Functions::new(Meanings::SingleStage));
        static MULTI_STAGE: LazyLock<Functions> = LazyLock::new(|| Functions::new(Meanings::MultiStage));
        match meanings {
            Meanings::SingleStage => &SINGLE_STAGE,
            Meanings::MultiStage => &MULTI_STAGE,
        }
    }

    fn new(meanings: Meanings) -> Self {
        let mut all = Self::default();
        for function in SessionStateDefaults::default_scalar_functions() {
            if !UNBOUNDED.contains(&function.name()) {
                register(&mut all.scalars, &function, function.name(), function.aliases());
            }
        }
        for function in SessionStateDefaults::default_aggregate_functions().into_iter().chain(extremes::functions()) {
            register(&mut all.aggregates, &function, function.name(), function.aliases());
        }
        for function in SessionStateDefaults::default_window_functions() {
            register(&mut all.windows, &function, function.name(), function.aliases());
        }
        let typed = TYPED_ARRAY_FUNCTIONS.iter().flat_map(|&name| array::typed_names(name).map(move |new| (new, name)));
        for (new, old) in RENAMED.iter().map(|&(new, old)| (new.to_owned(), old)).chain(typed) {
            all.scalars.extend(all.scalar(old).map(|function| (canonical(&new), function)));
        }
        let scalars = [
            time::functions(meanings),
            math::functions(),
            text::functions(),
            text_match::functions(),
            comparison::functions(),
            encoding::functions(),
            geo::functions(),
            array::functions(),
            json::functions(),
            aggregate::theta::scalars(),
        ];
        for function in scalars.concat() {
            register(&mut all.scalars, &Arc::new(function.clone().into()), &function.name, &function.other_names);
        }
        for function in aggregate::functions() {
            register(&mut all.aggregates, &Arc::new(function.clone().into()), &function.name, &function.other_names);
        }
        all
    }

    pub fn scalar(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.scalars.get(&canonical(name)).cloned()
    }

    pub fn aggregate(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let name = canonical(name);
        self.aggregates.get(&name).cloned().or_else(|| self.named_percentile(&name))
    }

    /// `percentile95`, `percentileTDigest99MV` and the like.
    fn named_percentile(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let stem = name.strip_suffix("mv").unwrap_or(name);
        let (base, percent) = stem.split_at(stem.find(|letter: char| letter.is_ascii_digit())?);
        percent.parse::<u8>().ok().filter(|&percent| percent <= 100 && base.starts_with("percentile"))?;
        let base: &dyn Any = &**self.aggregates.get(base)?.inner();
        Some(Arc::new(base.downcast_ref::<Aggregate>()?.at_percent(name, percent).into()))
    }

    pub fn window(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.windows.get(&canonical(name)).cloned()
    }

    /// The [`canonical`] name of every function, in no order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.scalars.keys().chain(self.aggregates.keys()).chain(self.windows.keys()).map(String::as_str)
    }
}

fn register<F>(functions: &mut HashMap<String, Arc<F>>, function: &Arc<F>, name: &str, other_names: &[String]) {
    let names = other_names.iter().map(String::as_str).chain([name]);
    functions.extend(names.map(|name| (canonical(name), function.clone())));
}

/// A function's name in lower case, without underscores.
pub fn canonical(name: &str) -> String {
    name.chars().filter(|&letter| letter != '_').map(|letter| letter.to_ascii_lowercase()).collect()
}

/// What a function takes at a place. `None` for DataFusion's own functions.
pub(crate) fn parameter(function: &ScalarUDF, index: usize) -> Option<Param> {
    let function: &dyn Any = &**function.inner();
    Some(function.downcast_ref::<Scalar>()?.params.get(index))
}

/// An error in the values that a function was given.
fn fail(reason: impl Display) -> DataFusionError {
    DataFusionError::Execution(reason.to_string())
}

/// Names the function in which an error arose.
fn within(function: &str, error: DataFusionError) -> DataFusionError {
    match error {
        DataFusionError::Plan(reason) => DataFusionError::Plan(format!("{function}: {reason}")),
        DataFusionError::ResourcesExhausted(reason) => fail(format!("{function}: {reason}")),
        DataFusionError::ArrowError(reason, _) => fail(format!("{function}: {reason}")),
        other => fail(format!("{function}: {}", other.message())),
    }
}
