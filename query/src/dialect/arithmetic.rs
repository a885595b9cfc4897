//! `+ - * / %`: integers widen to LONG and never wrap, decimals stay exact, and zero has no sign.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::utils::{normalize_float_zero, normalize_float_zero_scalar};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, binary_expr, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::convert::{DEFAULT_SCALE, TIMESTAMP, decimal, scale, unchecked_signature};
use super::typed::{Operand, Scope};
use crate::functions::Meanings;
use crate::result_schema::pinot_name;

impl Scope<'_> {
    pub fn arithmetic(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let (left, right) = (self.operand(left)?, self.operand(right)?);
        let is_interval =
            |operand: &Operand| matches!(operand.data_type, DataType::Interval(_) | DataType::Duration(_));
        match (is_interval(&left), is_interval(&right)) {
            (false, false) => {}
            (false, true) => return self.shifted(left, op, right.expr),
            (true, false) if op == Operator::Plus => return self.shifted(right, op, left.expr),
            (true, _) => return Ok(binary_expr(left.expr, op, right.expr)),
        }
        let kinds = [Kind::of(&left, &right)?, Kind::of(&right, &left)?];
        let floating = op == Operator::Divide && self.rules.meanings == Meanings::SingleStage;
        match kinds {
            [Kind::Whole, Kind::Whole] if !floating => {
                Ok(ScalarUDF::from(Checked(op)).call(vec![left.to(&DataType::Int64)?, right.to(&DataType::Int64)?]))
            }
            [Kind::Whole, Kind::Whole] | [Kind::Floating, _] | [_, Kind::Floating] => {
                let result = binary_expr(left.to(&DataType::Float64)?, op, right.to(&DataType::Float64)?);
                Ok(if matches!(op, Operator::Plus | Operator::Minus) { result } else { without_negative_zero(result) })
            }
            _ => {
                let [left_scale, right_scale] = kinds.map(|kind| if let Kind::Exact(scale) = kind { scale } else { 0 });
                // Fraction digits would otherwise pile up until they left no room for whole ones.
                let most = left_scale.max(right_scale).max(DEFAULT_SCALE);
                let left = left.to(&decimal(if op == Operator::Divide { most } else { left_scale }))?;
                let result = self.operand(binary_expr(left, op, right.to(&decimal(right_scale))?))?;
                let scale = scale(&result.data_type).unwrap_or(most).min(most);
                result.to(&decimal(scale))
            }
        }
    }

    pub fn negative(&self, expr: Expr) -> Result<Expr> {
        let operand = self.operand(expr)?;
        match &operand.data_type {
            DataType::Interval(_) => Ok(Expr::Negative(Box::new(operand.expr))),
            DataType::Float32 => Ok(lit(0_f32) - operand.expr),
            DataType::Float64 => Ok(lit(0_f64) - operand.expr),
            _ => self.arithmetic(lit(0_i64), Operator::Minus, operand.expr),
        }
    }

    /// A time moved by an interval. Epoch milliseconds stay a LONG.
    fn shifted(&self, time: Operand, op: Operator, interval: Expr) -> Result<Expr> {
        let result = if time.data_type.is_integer() { DataType::Int64 } else { TIMESTAMP };
        self.operand(binary_expr(time.to(&TIMESTAMP)?, op, interval))?.to(&result)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Whole,
    Floating,
    /// A decimal, with its scale.
    Exact(i8),
}

impl Kind {
    fn of(operand: &Operand, beside: &Operand) -> Result<Self> {
        Ok(match &operand.data_type {
            DataType::Null if beside.data_type.is_floating() => Self::Floating,
            DataType::Null | DataType::Boolean | DataType::Timestamp(..) => Self::Whole,
            whole if whole.is_integer() => Self::Whole,
            exact if let Some(scale) = scale(exact) => Self::Exact(scale),
            // In `price * 1.1`, the literal means just what it says.
            _ if beside.data_type.is_decimal()
                && let Some(value) = operand.literal() =>
            {
                let fraction = value.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
                if fraction <= DEFAULT_SCALE as usize { Self::Exact(fraction as i8) } else { Self::Floating }
            }
            other if other.is_floating() || other.is_string() => Self::Floating,
            other => return plan_err!("arithmetic takes numbers, not {}", pinot_name(other)),
        })
    }
}

/// An operator on LONGs that fails on overflow, where DataFusion's wraps.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Operator);

pub(super) fn checked_operators() -> impl Iterator<Item = Arc<ScalarUDF>> {
    use Operator::*;
    [Plus, Minus, Multiply, Divide, Modulo].into_iter().map(|op| Arc::new(Checked(op).into()))
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.0 {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            Operator::Multiply => "checked_multiply",
            Operator::Divide => "checked_divide",
            _ => "checked_remainder",
        }
    }

    fn signature(&self) -> &Signature {
        unchecked_signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.0 {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            Operator::Divide => numeric::div,
            _ => numeric::rem,
        };
        apply(&call.args[0], &call.args[1], kernel)
    }
}

/// For what can make -0.0, which equals 0.0 but would be sorted, hashed and counted apart from it. No table holds one.
pub(super) fn without_negative_zero(expr: Expr) -> Expr {
    ScalarUDF::from(UnsignedZero).call(vec![expr])
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct UnsignedZero;

impl ScalarUDFImpl for UnsignedZero {
    fn name(&self) -> &str {
        "unsigned_zero"
    }

    fn signature(&self) -> &Signature {
        unchecked_signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match call.args.remove(0) {
            ColumnarValue::Array(array) => normalize_float_zero(&array).into(),
            ColumnarValue::Scalar(value) => normalize_float_zero_scalar(value).into(),
        })
    }
}
