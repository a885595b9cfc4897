//! Conversions between types: `CAST`, and its type names.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, PrimitiveArray, StringArray, new_empty_array};
use arrow::compute::kernels::cast_utils::{Parser, parse_decimal, string_to_datetime};
use arrow::compute::{CastOptions, can_cast_types};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal256Type, DecimalType, FieldRef, Float32Type, Float64Type, Int64Type, TimeUnit,
    TimestampMillisecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use datafusion::common::datatype::DataTypeExt;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast,
    Volatility,
};
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo};
use gamay_segment::{bisect, checked_cast, halfway_type};
use itertools::Itertools;

use super::typed::element_type;
use crate::render::{decimal_text, timestamp_text};
use crate::result_schema::pinot_name;

pub(crate) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

/// The fraction digits of a `BIG_DECIMAL` that states none.
pub(crate) const DEFAULT_SCALE: i8 = 20;

pub(crate) fn decimal(scale: i8) -> DataType {
    gamay_spec::DataType::BigDecimal { scale }.arrow()
}

pub(super) fn scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        _ => None,
    }
}

/// `expr`, which has type `from`, as type `to`.
pub(super) fn converted(expr: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
    Ok(match expr {
        expr if from == to => expr,
        Expr::Literal(value, _) => Expr::Literal(convert_value(&value, to)?, None),
        expr => conversion(to, false).call(vec![expr]),
    })
}

/// The same, but NULL for a value that does not fit.
pub(super) fn tried(expr: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
    if arrow_agrees(from, to) {
        return Ok(Expr::TryCast(TryCast::new(Box::new(expr), to.clone())));
    }
    // Types that never convert are still an error.
    convert(&new_empty_array(from), to)?;
    Ok(conversion(to, true).call(vec![expr]))
}

/// Puts our conversion in the place of the casts that DataFusion's coercion has added and Arrow might not check.
pub(crate) fn with_checked_casts(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| match &expr {
        Expr::Cast(Cast { expr: operand, field })
            if halfway_type(&decimal(0), element_type(field.data_type()).unwrap_or(field.data_type())).is_some() =>
        {
            converted(*operand.clone(), &operand.get_type(schema)?, field.data_type()).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(expr)),
    })
}

pub(crate) fn conversion(to: &DataType, tries: bool) -> ScalarUDF {
    let digits = scale(to).map(|scale| format!("_{scale}")).unwrap_or_default();
    let name = format!("{}as_{}{digits}", if tries { "try_" } else { "" }, pinot_name(to).to_lowercase());
    Convert { to: to.clone(), name, tries }.into()
}

/// The type that `function` converts to, if it is a [`conversion`].
pub(crate) fn conversion_target(function: &ScalarUDF) -> Option<&DataType> {
    function.inner().downcast_ref::<Convert>().map(|convert| &convert.to)
}

pub(super) fn convert_value(value: &ScalarValue, to: &DataType) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&convert(&value.to_array()?, to)?, 0)
}

/// Whether Arrow's cast is also Pinot's.
fn arrow_agrees(from: &DataType, to: &DataType) -> bool {
    let whole = |data_type: &DataType| data_type.is_integer() || data_type.is_temporal();
    let may_overflow = halfway_type(from, to).is_some() || (*to == DataType::Float32 && !from.is_integer());
    from.is_null()
        || (whole(from) && whole(to) && can_cast_types(from, to))
        || (from.is_numeric() && to.is_numeric() && !(from.is_floating() && to.is_decimal()) && !may_overflow)
        || (from.is_string() && to.is_string())
}

/// Converts every value, or fails on the first that `to` cannot hold. Integers cut fractions, decimals round them.
pub(crate) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = array.data_type();
    let by_way_of = |step: DataType| convert(&convert(array, &step)?, to);
    Ok(match (from, to) {
        _ if from == to => array.clone(),
        _ if arrow_agrees(from, to) => arrow_cast(array, to)?,
        (List(_), List(field)) => {
            let list = array.as_list::<i32>();
            let elements = convert(list.values(), field.data_type())?;
            Arc::new(ListArray::try_new(field.clone(), list.offsets().clone(), elements, list.nulls().cloned())?)
        }
        (Utf8View | LargeUtf8, _) => by_way_of(Utf8)?,
        (Utf8, Binary) => {
            let decode = |text| hex::decode(text).map_err(|_| exec_datafusion_err!("'{text}' is not hex for BYTES"));
            let values = array.as_string::<i32>().iter().map(|text| text.map(decode).transpose());
            Arc::new(values.collect::<Result<BinaryArray>>()?)
        }
        (Utf8, Timestamp(..)) => arrow_cast(&parse::<Int64Type>(array, to, parse_timestamp)?, to)?,
        (Utf8, _) if to.is_integer() => arrow_cast(&parse::<Int64Type>(array, to, parse_integer)?, to)?,
        (Utf8, Decimal256(precision, scale)) => {
            // Parsing cuts, so it keeps one more digit for the cast to round.
            let finer = (scale + 1).min(Decimal256Type::MAX_SCALE);
            let parse_one = |text: &str| parse_decimal::<Decimal256Type>(text, *precision, finer).ok();
            arrow_cast(&parse::<Decimal256Type>(array, &decimal(finer), parse_one)?, to)?
        }
        (Utf8, Float32 | Float64) => {
            let has_digits = |row| array.as_string::<i32>().value(row).contains(|letter: char| letter.is_ascii_digit());
            to_floats(array, to, has_digits)?
        }
        (Float64, Float32) => to_floats(array, to, |row| array.as_primitive::<Float64Type>().value(row).is_finite())?,
        (_, Float32) if from.is_decimal() => by_way_of(Float64)?,
        (Binary, Utf8) => Arc::new(StringArray::from_iter(array.as_binary::<i32>().iter().map(|v| v.map(hex::encode)))),
        (Decimal256(_, scale), Utf8) => print::<Decimal256Type>(array, |value| decimal_text(value, *scale)),
        (Timestamp(TimeUnit::Millisecond, _), Utf8) => print::<TimestampMillisecondType>(array, timestamp_text),
        (Timestamp(..), Utf8) => by_way_of(TIMESTAMP)?,
        // By their shortest digits, so that 0.1 does not become 0.1000000000000000055.
        (Float32, Decimal256(..)) => convert(&print::<Float32Type>(array, |value| value.to_string()), to)?,
        (Float64, Decimal256(..)) => convert(&print::<Float64Type>(array, |value| value.to_string()), to)?,
        (Timestamp(..) | Boolean, _) if to.is_numeric() && to != &Int64 => by_way_of(Int64)?,
        (_, Timestamp(..)) if from.is_numeric() => by_way_of(Int64)?,
        (_, Boolean) if from.is_decimal() => by_way_of(Float64)?,
        (_, Utf8) if from.is_nested() => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            let texts = (0..array.len()).map(|row| array.is_valid(row).then(|| formatter.value(row).to_string()));
            Arc::new(StringArray::from_iter(texts))
        }
        _ if can_cast_types(from, to) => arrow_cast(array, to)?,
        _ => return exec_err!("cannot convert {} to {}", pinot_name(from), pinot_name(to)),
    })
}

fn arrow_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(checked_cast(array, to, &CastOptions { safe: false, ..Default::default() })?)
}

/// Arrow rounds a number that is too large to an infinity, and a negative one that is too small to -0.0.
fn to_floats(array: &ArrayRef, to: &DataType, is_finite: impl Fn(usize) -> bool) -> Result<ArrayRef> {
    let floats = arrow_cast(array, to)?;
    let overflows = |&row: &usize| floats.is_valid(row) && is_finite(row);
    let overflow = match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.values().iter().positions(|float| float.is_infinite()).find(overflows),
        None => floats.as_primitive::<Float64Type>().values().iter().positions(|it| it.is_infinite()).find(overflows),
    };
    match overflow {
        Some(row) => exec_err!("{} is too large for {}", array_value_to_string(array, row)?, pinot_name(to)),
        None => Ok(normalize_float_zero(&floats)),
    }
}

fn print<T: ArrowPrimitiveType>(array: &ArrayRef, text: impl Fn(T::Native) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter(array.as_primitive::<T>().iter().map(|value| value.map(&text))))
}

fn parse<T: ArrowPrimitiveType>(
    texts: &ArrayRef,
    to: &DataType,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> Result<ArrayRef> {
    let one = |text: &str| {
        parse(text.trim()).ok_or_else(|| exec_datafusion_err!("cannot convert '{text}' to {}", pinot_name(to)))
    };
    let values: PrimitiveArray<T> =
        texts.as_string::<i32>().iter().map(|text| text.map(one).transpose()).try_collect()?;
    Ok(Arc::new(if to.is_decimal() { values.with_data_type(to.clone()) } else { values }))
}

fn parse_integer(text: &str) -> Option<i64> {
    match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit.is_ascii_digit()) => whole.parse().ok(),
        _ => text.parse().ok(),
    }
    .or_else(|| Float64Type::parse(text).filter(|number| number.abs() < 2f64.powi(53)).map(|number| number as i64))
}

/// Epoch milliseconds, or a date with an optional time and offset.
fn parse_timestamp(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Some(string_to_datetime(&chrono::Utc, text).ok()?.timestamp_millis()))
}

/// Stands for every cast at first: DataFusion leaves its own out of names, so would confuse `MAX(x)` with
/// `MAX(CAST(x AS INT))`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Convert {
    to: DataType,
    name: String,
    /// Gives NULL instead of failing.
    tries: bool,
}

impl Convert {
    fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        if !self.tries {
            return convert(array, &self.to);
        }
        Ok(bisect(array.len(), &self.to, |run| convert(&array.slice(run.start, run.len()), &self.to), |_, _| {})?)
    }
}

impl ScalarUDFImpl for Convert {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        unchecked_signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    /// The optimizer and the scan can see through DataFusion's own cast.
    fn simplify(&self, mut args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match !self.tries && arrow_agrees(&context.get_data_type(&args[0])?, &self.to) {
            true => ExprSimplifyResult::Simplified(Expr::Cast(Cast::new(Box::new(args.remove(0)), self.to.clone()))),
            false => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match &call.args[0] {
            ColumnarValue::Array(array) => self.apply(array)?.into(),
            ColumnarValue::Scalar(value) => ScalarValue::try_from_array(&self.apply(&value.to_array()?)?, 0)?.into(),
        })
    }
}

/// For functions that only the dialect calls, with arguments that it has already checked.
pub(super) fn unchecked_signature() -> &'static Signature {
    static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
    &ANY
}

/// Pinot's type names, beside the standard ones that DataFusion knows.
#[derive(Debug)]
pub(crate) struct TypeNames;

impl TypePlanner for TypeNames {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::*;
        let data_type = match sql_type {
            Decimal(digits) | Numeric(digits) | Dec(digits) | BigDecimal(digits) => match *digits {
                ExactNumberInfo::None => decimal(DEFAULT_SCALE),
                ExactNumberInfo::Precision(_) => decimal(0),
                ExactNumberInfo::PrecisionAndScale(_, scale @ 0..=76) => decimal(scale as i8),
                ExactNumberInfo::PrecisionAndScale(..) => return plan_err!("a decimal's scale must be from 0 to 76"),
            },
            Timestamp(..) | Datetime(_) => TIMESTAMP,
            Bytes(_) | Binary(_) | Varbinary(_) => DataType::Binary,
            JSON | Uuid => DataType::Utf8,
            Custom(name, _) => named_type(&name.to_string().to_ascii_uppercase())?,
            _ => return Ok(None),
        };
        Ok(Some(data_type.into_nullable_field_ref()))
    }
}

fn named_type(name: &str) -> Result<DataType> {
    if let Some(element) = name.strip_suffix("_ARRAY").filter(|element| !element.ends_with("_ARRAY")) {
        return Ok(DataType::new_list(named_type(element)?, true));
    }
    Ok(match name {
        "INT" => DataType::Int32,
        "LONG" => DataType::Int64,
        "FLOAT" => DataType::Float32,
        "DOUBLE" => DataType::Float64,
        "BIG_DECIMAL" => decimal(DEFAULT_SCALE),
        "BOOLEAN" => DataType::Boolean,
        "TIMESTAMP" => TIMESTAMP,
        "STRING" => DataType::Utf8,
        "BYTES" => DataType::Binary,
        _ => {
            return plan_err!(
                "unknown type `{name}`: use INT, LONG, FLOAT, DOUBLE, BIG_DECIMAL, BOOLEAN, TIMESTAMP, STRING or BYTES"
            );
        }
    })
}
