//! Pinot's functions by name, over DataFusion's.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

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
    pub fn of(_meanings: Meanings) -> &'static Self {
        static ALL: LazyLock<Functions> = LazyLock::new(|| {
            let mut all = Functions::default();
            for function in SessionStateDefaults::default_scalar_functions() {
                for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                    all.scalars.insert(canonical(name), function.clone());
                }
            }
            for function in SessionStateDefaults::default_aggregate_functions() {
                for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
                    all.aggregates.insert(canonical(name), function.clone());
                }
            }
            for function in SessionStateDefaults::default_window_functions() {
                all.windows.insert(canonical(function.name()), function);
            }
            all
        });
        &ALL
    }

    pub fn scalar(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.scalars.get(&canonical(name)).cloned()
    }

    pub fn aggregate(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.aggregates.get(&canonical(name)).cloned()
    }

    pub fn window(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.windows.get(&canonical(name)).cloned()
    }

    /// The name of every function, in no order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.scalars.keys().chain(self.aggregates.keys()).chain(self.windows.keys()).map(String::as_str)
    }
}

/// A function's name in lower case, without underscores.
pub fn canonical(name: &str) -> String {
    name.chars().filter(|&letter| letter != '_').map(|letter| letter.to_ascii_lowercase()).collect()
}
