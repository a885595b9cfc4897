//! Arithmetic, rounding and bit functions.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal256Array, Float64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType::{self, Boolean, Decimal256, Float64, Int32, Int64};
use arrow::datatypes::{Decimal256Type, Float64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::Result;

use super::call::{Call, Row};
use super::parameter::Param::{Double, Long, Number, Setting};
use super::parameter::Settings;
use super::scalar::{Returns, Scalar, scalar};
use super::{convert, fail};

pub(super) fn functions() -> Vec<Scalar> {
    vec![
        arithmetic("plus", numeric::add).also(["add"]),
        arithmetic("minus", numeric::sub).also(["sub"]),
        arithmetic("times", numeric::mul).also(["mult"]),
        arithmetic("mod", numeric::rem),
        scalar("divide", &[Double, Double], Float64, |call| {
            call.rows(|row| {
                Ok(if row.double(1) == 0.0 && row.has(2) { row.double(2) } else { row.double(0) / row.double(1) })
            })
        })
        .optional(&[Double])
        .also(["div"]),
        scalar("intDiv", &[Number, Number], Int64, |call| floor_divide(call, || Err(fail("division by zero")))),
        scalar("intDivOrZero", &[Number, Number], Int64, |call| floor_divide(call, || Ok(0))),
        scalar("negate", &[Number], Returns::FIRST_ARGUMENT, |call| Ok(numeric::neg(&call.array(0)?)?)),
        scalar("round", &[Number], Returns::FIRST_ARGUMENT, round).optional(&[Setting]),
        scalar("roundDecimal", &[Number], Returns::Depends(fraction_type), |call| to_digits(call, Rounding::HalfUp))
            .optional(&[Setting]),
        scalar("truncate", &[Number], Returns::Depends(fraction_type), |call| to_digits(call, Rounding::Down))
            .optional(&[Setting]),
        scalar("log", &[Double], Float64, |call| {
            call.rows(|row| Ok(if row.has(1) { row.double(1).log(row.double(0)) } else { row.double(0).ln() }))
        })
        .optional(&[Double]),
        // DataFusion's own fail where these give NaN or an infinity, and its `power` of integers wraps.
        unary("ln", f64::ln),
        unary("sqrt", f64::sqrt),
        unary("sigmoid", |number| 1.0 / (1.0 + (-number).exp())),
        binary("power", f64::powf).also(["pow"]),
        binary("hypot", f64::hypot),
        scalar("isFinite", &[Double], Boolean, |call| call.rows(|row| Ok(row.double(0).is_finite()))),
        scalar("isInfinite", &[Double], Boolean, |call| call.rows(|row| Ok(row.double(0).is_infinite()))),
        binary("ifNotFinite", |number, other| if number.is_finite() { number } else { other }),
        scalar("widthBucket", &[Double, Double, Double, Long], Int64, |call| call.rows(width_bucket)),
        bits("bitAnd", |left, right| left & right),
        bits("bitOr", |left, right| left | right),
        bits("bitXor", |left, right| left ^ right),
        bits("bitShiftLeft", |bits, by| bits.wrapping_shl(by as u32)),
        bits("bitShiftRight", |bits, by| bits.wrapping_shr(by as u32)),
        bits("bitShiftRightUnsigned", |bits, by| bits.cast_unsigned().wrapping_shr(by as u32).cast_signed()),
        bits("bitExtract", |bits, at| if (0..64).contains(&at) { (bits >> at) & 1 } else { 0 }).also(["extractBit"]),
        scalar("bitNot", &[Long], Int64, |call| call.longs(0, |bits| Some(!bits))),
        scalar("bitCount", &[Long], Int32, |call| call.longs(0, |bits| Some(bits.count_ones().into()))),
    ]
}

fn unary(name: &str, map: fn(f64) -> f64) -> Scalar {
    scalar(name, &[Double], Float64, move |call| map_doubles(call, map))
}

fn binary(name: &str, map: fn(f64, f64) -> f64) -> Scalar {
    scalar(name, &[Double, Double], Float64, move |call| call.rows(|row| Ok(map(row.double(0), row.double(1)))))
}

fn bits(name: &str, map: fn(i64, i64) -> i64) -> Scalar {
    scalar(name, &[Long, Long], Int64, move |call| call.rows(|row| Ok(map(row.long(0), row.long(1)))))
}

fn map_doubles(call: &Call, map: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    let mapped: Float64Array = convert::to(&call.array(0)?, &Float64)?.as_primitive::<Float64Type>().unary(map);
    Ok(Arc::new(mapped))
}

type Operator = fn(&dyn arrow::array::Datum, &dyn arrow::array::Datum) -> Result<ArrayRef, ArrowError>;

/// Folds two or more arguments with one of Arrow's checked kernels.
fn arithmetic(name: &str, operator: Operator) -> Scalar {
    let kernel = move |call: &Call| {
        let common = widest(call.operands.iter().map(|operand| operand.values.data_type()));
        call.operands[1..].iter().try_fold(call.array(0)?, |total, next| {
            Ok(operator(&convert::to(&total, &common)?, &next.converted(&common)?)?)
        })
    };
    scalar(name, &[Number, Number], Returns::Depends(|types, _| Ok(widest(types))), kernel).variadic()
}

fn widest<'a>(types: impl IntoIterator<Item = &'a DataType>) -> DataType {
    let rank = |data_type: &&DataType| match data_type {
        Decimal256(_, scale) => (2, *scale),
        Float64 => (1, 0),
        _ => (0, 0),
    };
    types.into_iter().max_by_key(rank).cloned().unwrap_or(Int64)
}

fn floor_divide(call: &Call, by_zero: fn() -> Result<i64>) -> Result<ArrayRef> {
    if call.operands.iter().all(|operand| operand.values.data_type() == &Int64) {
        return call.rows(|row| match (row.long(0), row.long(1)) {
            (_, 0) => by_zero(),
            (left, right) => {
                let quotient = left.checked_div(right).ok_or_else(|| fail("the quotient overflows a LONG"))?;
                Ok(quotient - i64::from(left % right != 0 && (left < 0) != (right < 0)))
            }
        });
    }
    let doubles = call.converted(&Float64)?;
    doubles.rows(|row| match row.double(1) {
        0.0 => by_zero().map(|quotient| quotient as f64),
        divisor => Ok((row.double(0) / divisor).floor()),
    })
}

fn width_bucket(row: Row) -> Result<i64> {
    let (value, low, high, buckets) = (row.double(0), row.double(1), row.double(2), row.long(3));
    if !(1..=i64::from(i32::MAX)).contains(&buckets) || low == high {
        return Err(fail("the bounds must differ, and the number of buckets be a positive INT"));
    }
    Ok((((value - low) / (high - low) * buckets as f64).floor() as i64).clamp(-1, buckets) + 1)
}

/// Cuts an integer to a multiple, as Pinot does; rounds a fraction to decimals, as everyone else does.
fn round(call: &Call) -> Result<ArrayRef> {
    if call.operands[0].values.data_type() != &Int64 {
        return to_digits(call, Rounding::HalfUp);
    }
    match call.settings.parse_or(1, 0)? {
        -1..=1_i64 => call.array(0),
        multiple => call.longs(0, |number| Some(number - number % multiple)),
    }
}

fn fraction_type(types: &[DataType], _: &Settings) -> Result<DataType> {
    Ok(widest([&Float64, &types[0]]))
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    /// To the nearest, and away from zero on a tie.
    HalfUp,
    /// Toward zero.
    Down,
}

fn to_digits(call: &Call, rounding: Rounding) -> Result<ArrayRef> {
    let digits = call.settings.parse_or(1, 0_i64)?.clamp(-308, 400) as i32;
    let values = call.array(0)?;
    let &Decimal256(_, scale) = values.data_type() else {
        return map_doubles(call, |number| round_double(number, digits, rounding));
    };
    let Ok(dropped) = u32::try_from(i32::from(scale) - digits) else { return Ok(values) };
    let unit = i256::from(10).checked_pow(dropped);
    let rounded: Decimal256Array = values.as_primitive::<Decimal256Type>().unary(|number| {
        let Some(unit) = unit else { return i256::ZERO };
        let rest = number.wrapping_rem(unit);
        let carries = rounding == Rounding::HalfUp && rest.wrapping_abs() >= unit.wrapping_sub(rest.wrapping_abs());
        number.wrapping_sub(rest).wrapping_add(if carries { unit.wrapping_mul(number.signum()) } else { i256::ZERO })
    });
    Ok(Arc::new(rounded.with_data_type(values.data_type().clone())))
}

/// Rounds the number as it is written, so 1.005 goes up although its binary value lies just below.
fn round_double(number: f64, digits: i32, rounding: Rounding) -> f64 {
    let power = 10_f64.powi(digits.abs());
    let unscale = |scaled: f64| if digits < 0 { scaled * power } else { scaled / power };
    let size = number.abs();
    let scaled = if digits < 0 { size / power } else { size * power };
    if !scaled.is_finite() || scaled >= 2_f64.powi(52) {
        return number;
    }
    let whole = match rounding {
        Rounding::HalfUp => scaled.floor() + f64::from(size >= unscale(scaled.floor() + 0.5)),
        Rounding::Down => scaled.round() - f64::from(size < unscale(scaled.round())),
    };
    unscale(whole).copysign(number)
}
