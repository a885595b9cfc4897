//! `TEXT_MATCH(text, 'query'[, 'options'])`, as a function. A scan answers it from a text index where it can.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use gamay_segment::TextQuery;
use gamay_spec::TextOptions;

use super::call::Call;
use super::fail;
use super::parameter::Param::{Any, Setting};
use super::scalar::{Scalar, scalar};
use crate::QueryError;

pub(crate) const NAME: &str = "textMatch";

pub(super) fn functions() -> Vec<Scalar> {
    vec![scalar(NAME, &[Any, Setting], DataType::Boolean, evaluate).optional(&[Setting])]
}

pub(crate) fn parse(query: &str, options: &str) -> Result<TextQuery, QueryError> {
    let options: TextOptions =
        options.parse().map_err(|cause| QueryError::invalid(format!("TEXT_MATCH cannot use its options: {cause}")))?;
    TextQuery::parse(query, options)
        .map_err(|cause| QueryError::invalid(format!("TEXT_MATCH cannot use its query: {cause}")))
}

/// The dialect has made the first argument a text, or a list of texts.
fn evaluate(call: &Call) -> Result<ArrayRef> {
    let query = parse(call.settings.text(1)?, call.settings.get(2).unwrap_or_default())?;
    Ok(Arc::new(query.matches(&call.array(0)?).map_err(fail)?))
}
