//! Finds the rows on which a function of a whole batch fails.

use std::ops::Range;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use itertools::Itertools;

/// Evaluates `rows` rows, halving a run that fails until its bad rows stand alone. Those go to `fail`, and are NULL.
pub fn bisect<E>(
    rows: usize,
    data_type: &DataType,
    evaluate: impl Fn(Range<usize>) -> Result<ArrayRef, E>,
    mut fail: impl FnMut(usize, &E),
) -> Result<ArrayRef, ArrowError> {
    let (mut parts, mut pending) = (Vec::new(), Vec::from_iter(std::iter::once(0..rows)));
    while let Some(run) = pending.pop() {
        match evaluate(run.clone()) {
            Ok(values) if run.len() == rows => return Ok(values),
            Ok(values) => parts.push(values),
            Err(_) if run.len() > 1 => {
                let middle = run.start.midpoint(run.end);
                pending.extend([middle..run.end, run.start..middle]);
            }
            Err(error) => {
                parts.push(new_null_array(data_type, run.len()));
                run.for_each(|row| fail(row, &error));
            }
        }
    }
    concat(&parts.iter().map(AsRef::as_ref).collect_vec())
}
