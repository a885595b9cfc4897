//! Comparisons. A literal takes the type of what it is compared with, so that indexes apply and no digit is lost.

use std::sync::Arc;

use arrow::datatypes::{DataType, i256};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::functions_nested::expr_fn::array_has_any;
use datafusion::logical_expr::expr::{InList, InSubquery, ScalarFunction};
use datafusion::logical_expr::{
    Between, Expr, Like, LogicalPlan, LogicalPlanBuilder, Operator, ScalarUDF, binary_expr, lit, scalar_subquery, when,
};
use itertools::Itertools;

use super::any_element::any_element;
use super::convert::{DEFAULT_SCALE, TIMESTAMP, convert_value, decimal, scale};
use super::tables::declared_type;
use super::typed::{Operand, Scope, element_type};
use crate::functions::Meanings;
use crate::result_schema::pinot_name;

/// The type in which two values are compared.
pub(crate) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let one_way = |left: &DataType, right: &DataType| {
        let is_time = matches!(left, Timestamp(..) | Date32 | Date64);
        Some(match (left, right) {
            _ if left == right || right.is_null() => left.clone(),
            (_, Timestamp(..) | Date32 | Date64) if is_time || left.is_integer() || left.is_string() => TIMESTAMP,
            _ if left.is_floating() && (right.is_numeric() || right.is_string()) => Float64,
            (Timestamp(..), _) if right.is_floating() || right.is_decimal() => common_type(&Int64, right)?,
            _ if left.is_integer() && right.is_integer() => Int64,
            _ if left.is_decimal() && (right.is_integer() || right.is_decimal()) => {
                decimal(scale(left).max(scale(right))?)
            }
            _ if left.is_string() && right.is_string() => Utf8,
            _ if left.is_string() && (right.is_integer() || right.is_decimal()) => {
                decimal(scale(right).unwrap_or(0).max(DEFAULT_SCALE))
            }
            (Boolean | Binary, _) if right.is_string() => left.clone(),
            (Boolean, _) if right.is_numeric() => right.clone(),
            _ => return None,
        })
    };
    one_way(left, right).or_else(|| one_way(right, left))
}

/// What a predicate tests: one value, or each element of a list.
struct Subject {
    operand: Operand,
    /// Of the value, or of one element.
    value_type: DataType,
    multi_value: bool,
}

impl Subject {
    fn new(operand: Operand) -> Self {
        let element = element_type(&operand.data_type);
        Self { multi_value: element.is_some(), value_type: element.unwrap_or(&operand.data_type).clone(), operand }
    }

    /// Converts the subject and `others` to one type, if there is one.
    fn unify(mut self, others: Vec<Operand>) -> Result<(Self, Vec<Expr>)> {
        let common =
            others.iter().try_fold(self.value_type.clone(), |so_far, other| common_type(&so_far, &other.data_type));
        let Some(common) = common else {
            if let Some(other) = others.iter().find(|other| self.multi_value && other.data_type != self.value_type) {
                let (list, other) = (pinot_name(&self.operand.data_type), pinot_name(&other.data_type));
                return plan_err!("cannot compare {list} with {other}");
            }
            return Ok((self, others.into_iter().map(|other| other.expr).collect()));
        };
        if common != self.value_type {
            let data_type = if self.multi_value { DataType::new_list(common.clone(), true) } else { common.clone() };
            self.operand = Operand { expr: self.operand.to(&data_type)?, data_type };
        }
        Ok((self, others.into_iter().map(|other| other.to(&common)).try_collect()?))
    }

    fn compare(self, op: Operator, other: Expr) -> Expr {
        match op {
            _ if !self.multi_value => binary_expr(self.operand.expr, op, other),
            Operator::NotEq => !self.compare(Operator::Eq, other),
            _ => any_element(self.operand.expr, &op.to_string(), [other]),
        }
    }
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { !expr } else { expr }
}

impl Scope<'_> {
    pub fn compare(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        if let Some(by_members) = self.compare_rows(&left, op, &right)? {
            return Ok(by_members);
        }
        let (left, right) = (self.folded(left)?, self.folded(right)?);
        let is_list = |operand: &Operand| element_type(&operand.data_type).is_some();
        let is_distinctness = matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom);
        if (is_list(&left) && is_list(&right)) || (is_distinctness && (is_list(&left) || is_list(&right))) {
            return Ok(binary_expr(left.expr, op, right.expr));
        }
        let (subject, op, other) = match op.swap() {
            Some(swapped)
                if is_list(&right) || (left.literal().is_some() && !is_list(&left) && right.literal().is_none()) =>
            {
                (Subject::new(right), swapped, left)
            }
            _ => (Subject::new(left), op, right),
        };
        let asked = if is_distinctness { Operator::Eq } else { op };
        match self.fit(&subject, asked, &other)? {
            // The negation has to stay outside, as it speaks of every element.
            Some(_) if op == Operator::NotEq && subject.multi_value => {
                Ok(!self.compare(subject.operand.expr, Operator::Eq, other.expr)?)
            }
            Some((fitted, value)) if fitted == asked => Ok(subject.compare(op, value)),
            Some((fitted, value)) if !is_distinctness => Ok(subject.compare(fitted, value)),
            _ => subject.unify(vec![other]).map(|(subject, mut other)| subject.compare(op, other.remove(0))),
        }
    }

    /// `(a, b) < (c, d)` and the like, member by member: DataFusion would take a NULL member for the least value.
    fn compare_rows(&self, left: &Expr, op: Operator, right: &Expr) -> Result<Option<Expr>> {
        use Operator::*;
        let (Expr::ScalarFunction(left), Expr::ScalarFunction(right)) = (left, right) else { return Ok(None) };
        let are_rows = left.name() == "struct" && right.name() == "struct" && left.args.len() == right.args.len();
        let is_simple =
            |member: &Expr| matches!(member, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::Literal(..));
        let (order, negated) = match op {
            _ if !are_rows || !left.args.iter().chain(&right.args).all(is_simple) => return Ok(None),
            Eq | Lt | Gt => (op, false),
            NotEq => (Eq, true),
            LtEq => (Gt, true),
            GtEq => (Lt, true),
            _ => return Ok(None),
        };
        // Whether a run of members is in that order, and whether it is equal.
        let runs = left.args.iter().zip(&right.args).map(|(left, right)| {
            Ok((self.compare(left.clone(), order, right.clone())?, self.compare(left.clone(), Eq, right.clone())?))
        });
        let whole = runs
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .tree_reduce(|(ordered, equal), next| (ordered.or(equal.clone().and(next.0)), equal.and(next.1)));
        Ok(whole.map(|(ordered, equal)| negate_if(negated, if order == Eq { equal } else { ordered })))
    }

    pub fn in_list(&self, InList { expr, list, negated }: InList) -> Result<Expr> {
        let subject = Subject::new(self.operand(*expr)?);
        let list: Vec<_> = list.into_iter().map(|item| self.folded(item)).try_collect()?;
        let fitted: Option<Vec<_>> = list.iter().map(|item| self.fit(&subject, Operator::Eq, item)).try_collect()?;
        let (subject, list) = match fitted {
            Some(fitted) if fitted.iter().all(|(op, _)| *op != Operator::Eq) && !fitted.is_empty() => {
                let (never, value) = fitted.into_iter().next().expect("the list is not empty");
                return Ok(negate_if(negated, subject.compare(never, value)));
            }
            Some(fitted) => {
                (subject, fitted.into_iter().filter(|(op, _)| *op == Operator::Eq).map(|(_, v)| v).collect())
            }
            None => subject.unify(list)?,
        };
        Ok(match subject.multi_value {
            true => negate_if(negated, any_element(subject.operand.expr, "in", list)),
            false => subject.operand.expr.in_list(list, negated),
        })
    }

    pub fn in_subquery(&self, InSubquery { expr, mut subquery, negated }: InSubquery) -> Result<Expr> {
        let (subject, (table, field)) = (self.operand(*expr)?, subquery.subquery.schema().qualified_field(0));
        let value = Operand { expr: Expr::Column((table, field).into()), data_type: field.data_type().clone() };
        if let Some(element) = element_type(&subject.data_type).filter(|_| element_type(&value.data_type).is_none()) {
            let common = common_type(element, &value.data_type).unwrap_or_else(|| element.clone());
            let values = LogicalPlanBuilder::from(subquery.subquery)
                .aggregate(Vec::<Expr>::new(), [array_agg(value.to(&common)?)])?;
            let list = subject.to(&DataType::new_list(common, true))?;
            let found = array_has_any(list.clone(), scalar_subquery(Arc::new(values.build()?))).is_true();
            return when(list.is_not_null(), negate_if(negated, found)).end();
        }
        let common = common_type(&subject.data_type, &value.data_type);
        if let Some(common) = common.as_ref().filter(|&common| *common != value.data_type) {
            // One projection, so that analysis finds an aggregate right below it.
            let (rows, expr) = match &*subquery.subquery {
                LogicalPlan::Projection(output) => (output.input.clone(), output.expr[0].clone().unalias()),
                _ => (subquery.subquery.clone(), value.expr),
            };
            let value = Operand { expr, data_type: value.data_type }.to(common)?;
            subquery.subquery = Arc::new(LogicalPlanBuilder::from(rows).project([value])?.build()?);
        }
        let common = common.unwrap_or_else(|| subject.data_type.clone());
        Ok(Expr::InSubquery(InSubquery::new(Box::new(subject.to(&common)?), subquery, negated)))
    }

    pub fn between(&self, Between { expr, negated, low, high }: Between) -> Result<Expr> {
        let (subject, low, high) = (Subject::new(self.operand(*expr)?), self.folded(*low)?, self.folded(*high)?);
        let (subject, bounds) =
            match (self.fit(&subject, Operator::GtEq, &low)?, self.fit(&subject, Operator::LtEq, &high)?) {
                (Some((Operator::GtEq, low)), Some((Operator::LtEq, high))) => (subject, vec![low, high]),
                (Some((Operator::Lt, least)), Some(_)) | (Some(_), Some((Operator::Lt, least))) => {
                    return Ok(negate_if(negated, subject.compare(Operator::Lt, least)));
                }
                _ => subject.unify(vec![low, high])?,
            };
        if subject.multi_value {
            return Ok(negate_if(negated, any_element(subject.operand.expr, "between", bounds)));
        }
        let (low, high) = bounds.into_iter().map(Box::new).collect_tuple().expect("there are two bounds");
        Ok(Expr::Between(Between::new(Box::new(subject.operand.expr), negated, low, high)))
    }

    /// `LIKE` ignores case, like `ILIKE`.
    pub fn like(&self, Like { negated, expr, pattern, escape_char, .. }: Like) -> Result<Expr> {
        let mut pattern = self.folded(*pattern)?.to(&DataType::Utf8)?;
        if let Some(escape) = escape_char.filter(|&escape| escape != '\\') {
            let Some(written) = pattern.as_literal().and_then(ScalarValue::try_as_str).flatten() else {
                return plan_err!("ESCAPE '{escape}' needs a constant pattern");
            };
            pattern = lit(with_backslash_escapes(written, escape));
        }
        let (subject, multi_value) = self.text_subject(*expr)?;
        Ok(match multi_value {
            true => negate_if(negated, any_element(subject, "like", [pattern])),
            false => Expr::Like(Like::new(negated, Box::new(subject), Box::new(pattern), None, true)),
        })
    }

    pub fn regexp_like(&self, func: Arc<ScalarUDF>, mut args: Vec<Expr>) -> Result<Expr> {
        if !args.is_empty() {
            let (subject, multi_value) = self.text_subject(args.remove(0))?;
            if multi_value {
                return Ok(any_element(subject, "regexp_like", args));
            }
            args.insert(0, subject);
        }
        Ok(Expr::ScalarFunction(ScalarFunction { func, args }))
    }

    /// As text, or as a list of texts if the second result is true.
    pub fn text_subject(&self, expr: Expr) -> Result<(Expr, bool)> {
        let Subject { operand, multi_value, .. } = Subject::new(self.operand(expr)?);
        let data_type = if multi_value { DataType::new_list(DataType::Utf8, true) } else { DataType::Utf8 };
        Ok((operand.to(&data_type)?, multi_value))
    }

    /// UUIDs are held as lower-case text.
    fn is_uuid(&self, expr: &Expr) -> bool {
        expr.try_as_col().and_then(|column| declared_type(&self.rules.tables, &column.name))
            == Some(gamay_spec::DataType::Uuid)
    }

    /// Restates `subject op other` with a literal of the subject's type, if `other` is a literal that allows it.
    ///
    /// What no value can pass becomes `< least`. Otherwise `=`, `>=` and `<=` keep their operator.
    fn fit(&self, subject: &Subject, op: Operator, other: &Operand) -> Result<Option<(Operator, Expr)>> {
        let (Some(value), to, from) = (other.literal(), &subject.value_type, &other.data_type) else { return Ok(None) };
        let as_it_is = || other.clone().to(to).map(|value| Some((op, value)));
        let is_time = matches!(from, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64);
        match to {
            DataType::Utf8
                if let Some(Some(text)) = value.try_as_str()
                    && self.is_uuid(&subject.operand.expr) =>
            {
                Ok(Some((op, lit(text.to_ascii_lowercase()))))
            }
            _ if from == to || value.is_null() => as_it_is(),
            _ if from.is_nested() => Ok(None),
            DataType::Timestamp(..) if *to == TIMESTAMP && (from.is_string() || is_time) => as_it_is(),
            _ if let Some(range) = Range::of(to) => {
                let (op, value) = range.fit(op, value, to)?;
                Ok(Some((op, Expr::Literal(value, None))))
            }
            DataType::Float32 => as_it_is().or_else(|error| match convert_value(value, &DataType::Float64) {
                Ok(ScalarValue::Float64(Some(number))) => Ok(Some(fit_beyond_floats(op, number > 0.0))),
                _ => Err(error),
            }),
            DataType::Float64 => as_it_is(),
            DataType::Boolean | DataType::Binary if from.is_string() => as_it_is(),
            DataType::Boolean if matches!(value, ScalarValue::Int64(Some(0 | 1))) => as_it_is(),
            DataType::Utf8 if self.rules.meanings == Meanings::SingleStage && !is_time => as_it_is(),
            _ => Ok(None),
        }
    }
}

/// A comparison of FLOATs with a number beyond them, as one with the greatest FLOAT or an infinity.
fn fit_beyond_floats(op: Operator, is_positive: bool) -> (Operator, Expr) {
    let (below, above) = if is_positive { (f32::MAX, f32::INFINITY) } else { (f32::NEG_INFINITY, f32::MIN) };
    match op {
        Operator::Eq => (Operator::Lt, lit(f32::NEG_INFINITY)),
        Operator::NotEq => (Operator::GtEq, lit(f32::NEG_INFINITY)),
        Operator::LtEq | Operator::Gt => (op, lit(below)),
        _ => (op, lit(above)),
    }
}

fn with_backslash_escapes(pattern: &str, escape: char) -> String {
    let (mut letters, mut rewritten) = (pattern.chars(), String::new());
    while let Some(letter) = letters.next() {
        match letter {
            _ if letter == escape => rewritten.extend(['\\', letters.next().unwrap_or(escape)]),
            '\\' => rewritten.push_str("\\\\"),
            _ => rewritten.push(letter),
        }
    }
    rewritten
}

/// The values of an exact type, in units of its last digit.
struct Range {
    least: i256,
    greatest: i256,
    scale: usize,
}

impl Range {
    fn of(data_type: &DataType) -> Option<Self> {
        let whole = |least: i64, greatest: i64| Some(Self { least: least.into(), greatest: greatest.into(), scale: 0 });
        match data_type {
            DataType::Int32 => whole(i32::MIN.into(), i32::MAX.into()),
            DataType::UInt64 => whole(0, i64::MAX),
            DataType::Int64 => whole(i64::MIN, i64::MAX),
            _ if *data_type == TIMESTAMP => whole(i64::MIN, i64::MAX),
            DataType::Decimal256(precision, scale) => {
                let greatest = i256::from(10).wrapping_pow((*precision).into()) - i256::ONE;
                Some(Self { least: -greatest, greatest, scale: usize::try_from(*scale).ok()? })
            }
            _ => None,
        }
    }

    fn fit(&self, op: Operator, value: &ScalarValue, data_type: &DataType) -> Result<(Operator, ScalarValue)> {
        use Operator::*;
        let Some((floor, exact)) = self.floor(value)? else {
            return plan_err!("cannot compare {} with '{value}'", pinot_name(data_type));
        };
        let never = (Lt, self.least);
        let (op, units) = match op {
            _ if exact && (self.least..=self.greatest).contains(&floor) => (op, floor),
            Eq => never,
            NotEq => (GtEq, self.least),
            Lt | LtEq if floor < self.least => never,
            Lt | LtEq => (LtEq, floor.min(self.greatest)),
            _ if floor >= self.greatest => never,
            _ => (GtEq, (floor + i256::ONE).max(self.least)),
        };
        let whole = units.as_i128() as i64;
        let value = match data_type {
            DataType::Decimal256(precision, scale) => ScalarValue::Decimal256(Some(units), *precision, *scale),
            DataType::Int32 => ScalarValue::Int32(Some(whole as i32)),
            DataType::UInt64 => ScalarValue::UInt64(Some(whole as u64)),
            DataType::Int64 => ScalarValue::Int64(Some(whole)),
            _ => ScalarValue::TimestampMillisecond(Some(whole), None),
        };
        Ok((op, value))
    }

    /// The most units that `value` holds, and whether it holds no more than that. `None` if it is no number.
    fn floor(&self, value: &ScalarValue) -> Result<Option<(i256, bool)>> {
        let digits = match value {
            ScalarValue::Int64(Some(whole)) if self.scale == 0 => return Ok(Some(((*whole).into(), true))),
            _ if value.data_type().is_numeric() || value.data_type().is_string() => {
                convert_value(value, &DataType::Utf8)?
            }
            _ if value.data_type().is_temporal() => {
                convert_value(&convert_value(value, &TIMESTAMP)?, &DataType::Int64)?
            }
            _ => convert_value(value, &DataType::Int64)?,
        };
        let digits = digits.to_string();
        let mut digits = digits.trim().to_owned();
        let Ok(near) = digits.parse::<f64>() else { return Ok(None) };
        if digits.contains(['e', 'E']) {
            digits = near.to_string();
        }
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let (kept, rest) = fraction.split_at(fraction.len().min(self.scale));
        let exact = rest.bytes().all(|digit| digit == b'0');
        let magnitude = format!("0{}{kept:0<width$}", whole.trim_start_matches(['-', '+']), width = self.scale);
        Ok(Some(match (i256::from_string(&magnitude), digits.starts_with('-')) {
            (Some(units), false) => (units, exact),
            (Some(units), true) => (-units - i256::from(i32::from(!exact)), exact),
            (None, false) => (i256::MAX, false),
            (None, true) => (i256::MIN, false),
        }))
    }
}
