//! Makes a DataFusion aggregate out of a summary. Each takes single values and multi-value columns alike.

mod accumulator;
mod hyperloglog;
mod numeric;
mod quantile;
mod summary;
pub(super) mod theta;
mod union;
mod values;

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::row::SortField;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, AggregateFunctionSimplification, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, GroupsAccumulator, Signature, Volatility,
};

use self::accumulator::{Accumulating, Shape, Sliding};
use self::summary::Groups;
use super::parameter::{Param, Params, Settings};
use super::scalar::Returns;
use super::{convert, within};

pub(super) fn functions() -> Vec<Aggregate> {
    [
        numeric::functions(),
        values::functions(),
        quantile::functions(),
        hyperloglog::functions(),
        theta::functions(),
        vec![union::function()],
    ]
    .concat()
}

/// What a summary is made from.
struct Setup {
    settings: Settings,
    /// The type of the first argument, or of its elements, once converted.
    value_type: DataType,
    /// The other arguments that are not settings, then the `ORDER BY` keys, then the value.
    fields: Vec<SortField>,
    is_distinct: bool,
    returns: DataType,
}

#[derive(Clone)]
pub(super) struct Aggregate {
    pub name: String,
    pub other_names: Vec<String>,
    params: Params,
    returns: Returns,
    summarise: fn(&Setup) -> Result<Box<dyn Groups>>,
    traits: Traits,
    /// The second argument, where the name gives it: `percentile95`.
    preset: Option<String>,
    signature: Signature,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Traits {
    /// Gives 0, not NULL, for no values.
    counts: bool,
    /// Sees each value once, as if `DISTINCT` were written.
    distinct: bool,
    /// Heeds an `ORDER BY` among its arguments.
    ordered: bool,
    /// The same as `count(DISTINCT x)` for a single value, which DataFusion and the scan know.
    counts_distinct: bool,
}

fn aggregate(
    name: &str,
    required: &[Param],
    returns: impl Into<Returns>,
    summarise: fn(&Setup) -> Result<Box<dyn Groups>>,
) -> Aggregate {
    Aggregate {
        name: name.to_owned(),
        other_names: vec![format!("{}MV", name.trim_end_matches("MV"))],
        params: Params::new(required),
        returns: returns.into(),
        summarise,
        traits: Traits::default(),
        preset: None,
        signature: Signature::user_defined(Volatility::Immutable),
    }
}

impl Aggregate {
    fn optional(mut self, optional: &[Param]) -> Self {
        self.params.add_optional(optional);
        self
    }

    fn also(mut self, name: &str) -> Self {
        self.other_names.extend([name.to_owned(), format!("{name}MV")]);
        self
    }

    fn with(self, traits: Traits) -> Self {
        Self { traits, ..self }
    }

    fn counts(self) -> Self {
        self.with(Traits { counts: true, ..Traits::default() })
    }

    /// The form of a percentile function that has the percent in its name.
    pub fn at_percent(&self, name: &str, percent: &str) -> Self {
        let params = Params::new(&[self.params.get(0)]);
        Self { name: name.to_owned(), params, preset: Some(percent.to_owned()), ..self.clone() }
    }

    fn over_distinct_elements(&self) -> AggregateUDF {
        self.clone().with(Traits { distinct: true, ..self.traits }).into()
    }

    fn value_type(&self, given: &DataType) -> DataType {
        self.params.get(0).type_for(convert::element(given).unwrap_or(given))
    }

    fn setup(&self, args: &AccumulatorArgs) -> Result<Setup> {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let (mut constants, mut fields) = (vec![None], Vec::new());
        for (index, (expr, field)) in args.exprs.iter().zip(args.expr_fields).enumerate().skip(1) {
            constants.push(match self.params.get(index) {
                Param::Setting => match expr.evaluate(&no_rows) {
                    Ok(ColumnarValue::Scalar(constant)) if !constant.is_null() => Some(constant),
                    _ => return datafusion::common::plan_err!("argument {} must be a constant", index + 1),
                },
                param => {
                    fields.push(SortField::new(param.type_for(field.data_type())));
                    None
                }
            });
        }
        for key in args.order_bys.iter().filter(|_| self.traits.ordered) {
            fields.push(SortField::new_with_options(key.expr.data_type(args.schema)?, key.options));
        }
        let value_type = self.value_type(args.expr_fields[0].data_type());
        fields.push(SortField::new(value_type.clone()));
        let mut settings = self.params.settings(constants.iter().map(Option::as_ref))?;
        settings.0.extend(self.preset.clone().map(Some));
        let is_distinct = args.is_distinct || self.traits.distinct;
        Ok(Setup { settings, value_type, fields, is_distinct, returns: args.return_type().clone() })
    }

    fn accumulating(&self, args: &AccumulatorArgs) -> Result<Accumulating> {
        let start = || {
            let setup = self.setup(args)?;
            let groups = (self.summarise)(&setup)?;
            let once_each = setup.is_distinct && !self.traits.counts_distinct;
            if once_each { values::distinct(groups, &setup) } else { Ok(groups) }
        };
        let groups = start().map_err(|error| within(&self.name, error))?;
        let (name, params, returns) = (self.name.clone(), self.params.clone(), args.return_type().clone());
        Ok(Accumulating { shape: Arc::new(Shape { name, params, argument_count: args.exprs.len(), returns }), groups })
    }
}

/// The form of `function` that the optimizer puts for `DISTINCT` over a multi-value column.
pub(crate) fn over_distinct_elements(function: &AggregateUDF) -> Option<AggregateUDF> {
    let function: &dyn Any = &**function.inner();
    function.downcast_ref().map(Aggregate::over_distinct_elements)
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Arguments are checked with the result's type, where DataFusion passes the error on as it is.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        let mut given = given.to_vec();
        if let Some(element) = given.first().and_then(convert::element) {
            given[0] = element.clone();
        }
        self.params.check(&self.name, &given)?;
        self.returns.resolve(&[self.value_type(&given[0])], &Settings::default())
    }

    fn is_nullable(&self) -> bool {
        !self.traits.counts
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        if self.traits.counts { ScalarValue::new_zero(data_type) } else { data_type.try_into() }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "state"), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.accumulating(&args)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let template = self.accumulating(&args)?;
        Ok(if template.groups.removes() { Box::new(template) } else { Box::new(Sliding { template, frame: vec![] }) })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.accumulating(&args)?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.traits.ordered {
            true => AggregateOrderSensitivity::Beneficial,
            false => AggregateOrderSensitivity::Insensitive,
        }
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        let this = self.clone();
        Some(Box::new(move |mut call, context| {
            let is_multi_value = convert::element(&context.get_data_type(&call.params.args[0])?).is_some();
            if this.traits.counts_distinct && !is_multi_value {
                call.params.args.truncate(1);
                (call.func, call.params.distinct) = (count_udaf(), true);
            } else if call.params.distinct && is_multi_value {
                // DataFusion would make the arrays distinct, not their elements.
                (call.func, call.params.distinct) = (Arc::new(this.over_distinct_elements()), false);
            }
            Ok(Expr::AggregateFunction(call))
        }))
    }
}

impl fmt::Debug for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.traits) == (&other.name, other.traits)
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
