//! Picks the aggregate that a call means, given its argument's type.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition, when};

use super::typed::{Scope, element_type};
use crate::functions::{Functions, Meanings};
use crate::scan::SnapshotTable;

impl Scope<'_> {
    pub fn aggregate_call(&self, mut call: AggregateFunction) -> Result<Expr> {
        let params = &mut call.params;
        // Arguments are computed before FILTER applies, so they could fail on the very rows that it leaves out.
        if let Some(wanted) = params.filter.as_deref().filter(|wanted| SnapshotTable::takes(wanted)) {
            for computed in params.args.iter_mut().filter(|arg| arg.try_as_col().is_none() && arg.any_column_refs()) {
                *computed = when(wanted.clone(), std::mem::take(computed)).end()?;
            }
        }
        if call.func.name() == "count" && params.distinct && params.args.len() > 1 {
            // It counts the combinations that have no NULL.
            let complete = params.args.iter().cloned().map(Expr::is_not_null);
            params.filter = complete.chain(params.filter.take().map(|filter| *filter)).reduce(Expr::and).map(Box::new);
            params.args = vec![r#struct(std::mem::take(&mut params.args))];
        }
        let gives_millis = self.resolve(&mut call.func, &mut call.params.args, &mut call.params.distinct)?;
        self.finish(Expr::AggregateFunction(call), gives_millis)
    }

    pub fn window_call(&self, mut call: Box<WindowFunction>) -> Result<Expr> {
        let WindowFunction { fun, params } = call.as_mut();
        let gives_millis = match fun {
            WindowFunctionDefinition::AggregateUDF(func) => {
                self.resolve(func, &mut params.args, &mut params.distinct)?
            }
            WindowFunctionDefinition::WindowUDF(_) => false,
        };
        // The same values, from functions that can also slide.
        match fun.name() {
            "bool_and" => *fun = min_udaf().into(),
            "bool_or" => *fun = max_udaf().into(),
            _ => {}
        }
        self.finish(Expr::WindowFunction(call), gives_millis)
    }

    fn finish(&self, call: Expr, gives_millis: bool) -> Result<Expr> {
        if gives_millis { self.operand(call)?.to(&DataType::Int64) } else { Ok(call) }
    }

    /// Returns whether the result is a TIMESTAMP to be given as epoch milliseconds.
    fn resolve(&self, func: &mut Arc<AggregateUDF>, args: &mut [Expr], distinct: &mut bool) -> Result<bool> {
        let Some(first) = args.first_mut() else { return Ok(false) };
        let operand = self.operand(std::mem::take(first))?;
        let (data_type, meanings) = (operand.data_type.clone(), self.rules.meanings);
        let (functions, name) = (Functions::of(meanings), func.name());
        *first = match data_type {
            DataType::Boolean | DataType::Timestamp(..) if matches!(name, "sum" | "avg") => {
                operand.to(&DataType::Int64)?
            }
            _ => operand.expr,
        };
        let replacement = match (name, &data_type) {
            ("count", _) if meanings == Meanings::MultiStage && !*distinct => None,
            _ if element_type(&data_type).is_some() => {
                let over_elements =
                    functions.aggregate(&format!("{}{name}mv", if *distinct { "distinct" } else { "" }));
                *distinct &= over_elements.is_none();
                over_elements
            }
            ("sum" | "avg", text) if text.is_string() => return plan_err!("{name} takes numbers: CAST the text first"),
            // DataFusion's sum wraps, which INTs cannot make it do.
            ("sum", DataType::Int64 | DataType::Timestamp(..)) => functions.aggregate("sumLong"),
            ("min" | "max", DataType::Timestamp(..)) => return Ok(meanings == Meanings::SingleStage),
            _ => None,
        };
        if let Some(replacement) = replacement {
            *func = replacement;
        }
        Ok(false)
    }
}
