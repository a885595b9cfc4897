//! Comparisons and logic in the form of calls, as Pinot's ingestion configs write them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Datum};
use arrow::compute::kernels::{boolean, cmp};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::Result;

use super::call::Call;
use super::convert;
use super::parameter::Param::{Any, Boolean};
use super::scalar::{Scalar, scalar};

type Comparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;
type Connective = fn(&BooleanArray, &BooleanArray) -> Result<BooleanArray, ArrowError>;

pub(super) fn functions() -> Vec<Scalar> {
    vec![
        comparison("equals", cmp::eq),
        comparison("notEquals", cmp::neq),
        comparison("greaterThan", cmp::gt),
        comparison("greaterThanOrEqual", cmp::gt_eq),
        comparison("lessThan", cmp::lt),
        comparison("lessThanOrEqual", cmp::lt_eq),
        comparison("isDistinctFrom", cmp::distinct),
        comparison("isNotDistinctFrom", cmp::not_distinct),
        scalar("between", &[Any; 3], DataType::Boolean, |call| {
            Ok(Arc::new(boolean::and_kleene(&compare(call, 1, cmp::gt_eq)?, &compare(call, 2, cmp::lt_eq)?)?))
        }),
        scalar("isNull", &[Any], DataType::Boolean, |call| Ok(Arc::new(boolean::is_null(&call.array(0)?)?))),
        scalar("isNotNull", &[Any], DataType::Boolean, |call| Ok(Arc::new(boolean::is_not_null(&call.array(0)?)?))),
        connective("and", boolean::and_kleene),
        connective("or", boolean::or_kleene),
    ]
}

fn comparison(name: &str, test: Comparison) -> Scalar {
    scalar(name, &[Any, Any], DataType::Boolean, move |call| Ok(Arc::new(compare(call, 1, test)?)))
}

/// Compares the first argument with the one at `other`.
fn compare(call: &Call, other: usize, test: Comparison) -> Result<BooleanArray> {
    let (left, right) = (call.array(0)?, &call.operands[other]);
    let common = convert::common_type(left.data_type(), right.values.data_type())?;
    Ok(test(&convert::to(&left, &common)?, &right.converted(&common)?)?)
}

fn connective(name: &str, join: Connective) -> Scalar {
    let kernel = move |call: &Call| {
        (1..call.operands.len()).try_fold(call.array(0)?, |joined, next| {
            Ok(Arc::new(join(joined.as_boolean(), call.array(next)?.as_boolean())?) as ArrayRef)
        })
    };
    scalar(name, &[Boolean, Boolean], DataType::Boolean, kernel).variadic()
}
