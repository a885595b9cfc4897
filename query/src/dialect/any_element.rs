//! `any_element(list, test, operand…)`: whether some element of a multi-value column passes a test.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, ident, lit,
};

use super::convert::unchecked_signature;
use crate::functions::{Functions, Meanings};
use crate::planner::physical_expression;

/// The operands have the type of the list's elements. `test` is one that [`element_test`] knows.
pub(super) fn any_element(list: Expr, test: &str, operands: impl IntoIterator<Item = Expr>) -> Expr {
    let args = [list, lit(test)].into_iter().chain(operands).collect();
    Expr::ScalarFunction(ScalarFunction::new_udf(function(), args))
}

pub(super) fn function() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| Arc::new(AnyElement.into()));
    FUNCTION.clone()
}

/// What `any_element` asks of one element.
fn element_test(element: Expr, test: &str, operands: &[Expr]) -> Result<Expr> {
    Ok(match (test, operands) {
        ("=", [other]) => element.eq(other.clone()),
        ("<", [other]) => element.lt(other.clone()),
        ("<=", [other]) => element.lt_eq(other.clone()),
        (">", [other]) => element.gt(other.clone()),
        (">=", [other]) => element.gt_eq(other.clone()),
        ("in", _) => element.in_list(operands.to_vec(), false),
        ("between", [low, high]) => element.between(low.clone(), high.clone()),
        ("like", [pattern]) => element.ilike(pattern.clone()),
        ("regexp_like", _) if let Some(function) = Functions::of(Meanings::default()).scalar(test) => {
            let args = [element].into_iter().chain(operands.iter().cloned()).collect();
            Expr::ScalarFunction(ScalarFunction::new_udf(function, args))
        }
        _ => return internal_err!("no test `{test}` with {} operands", operands.len()),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AnyElement;

impl ScalarUDFImpl for AnyElement {
    fn name(&self) -> &str {
        "any_element"
    }

    fn signature(&self) -> &Signature {
        unchecked_signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [list, ColumnarValue::Scalar(test), operands @ ..] = &call.args[..] else {
            return internal_err!("any_element takes a list and a test");
        };
        let list = list.to_array(call.number_rows)?;
        let list = list.as_list_opt::<i32>().ok_or_else(|| internal_datafusion_err!("any_element takes a list"))?;
        let offsets = list.offsets();
        let first = offsets[0] as usize;
        let elements = list.values().slice(first, offsets[list.len()] as usize - first);

        // One row for each element, beside the operands of the row that holds it.
        let mut columns: Vec<(String, ArrayRef, bool)> = vec![("element".into(), elements, true)];
        let mut operand = |operand: &ColumnarValue| match operand {
            ColumnarValue::Scalar(value) => Ok(lit(value.clone())),
            ColumnarValue::Array(values) => {
                let rows = offsets.lengths().zip(0..).flat_map(|(length, row)| std::iter::repeat_n(row, length));
                let name = columns.len().to_string();
                columns.push((name.clone(), take(values, &UInt32Array::from_iter_values(rows), None)?, true));
                Ok(ident(name))
            }
        };
        let operands = operands.iter().map(&mut operand).collect::<Result<Vec<_>>>()?;
        let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
        let test = element_test(ident("element"), &test.to_string(), &operands)?;
        let passed = physical_expression(&test, &DFSchema::try_from(batch.schema())?)?.evaluate(&batch)?;
        let passed = passed.into_array(batch.num_rows())?;
        let passed = passed.as_boolean();

        let of_row = |row: usize| offsets[row] as usize - first..offsets[row + 1] as usize - first;
        let any = BooleanBuffer::collect_bool(list.len(), |row| {
            of_row(row).any(|at| passed.is_valid(at) && passed.value(at))
        });
        // As with OR, a test that is unknown leaves the row unknown unless another is true.
        let known = passed.nulls().map(|nulls| {
            let known = |row| any.value(row) || of_row(row).all(|at| nulls.is_valid(at));
            NullBuffer::new(BooleanBuffer::collect_bool(list.len(), known))
        });
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(any, NullBuffer::union(list.nulls(), known.as_ref())))))
    }
}
