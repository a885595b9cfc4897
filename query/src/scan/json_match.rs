//! `JSON_MATCH(column, 'condition')`: the condition's grammar, and the function for where no scan takes it.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use gamay_segment::{JsonCondition, JsonFilter, JsonStep, JsonTest, match_json};
use itertools::Itertools;
use regex::Regex;

use super::from_segment;
use super::search::like_to_regex;
use crate::QueryError;

pub(super) const NAME: &str = "json_match";

pub fn json_match_udf() -> Arc<ScalarUDF> {
    static UDF: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
        let evaluate = |arguments: &[ColumnarValue]| {
            let condition =
                if let [_, ColumnarValue::Scalar(text)] = arguments { text.try_as_str().flatten() } else { None };
            let condition =
                condition.ok_or_else(|| QueryError::invalid("JSON_MATCH takes its condition as a literal"))?;
            let matches = match_json(&parse(condition)?, &arguments[0].to_array(1)?).map_err(from_segment)?;
            Ok(match arguments[0] {
                ColumnarValue::Scalar(_) => ColumnarValue::Scalar(matches.value(0).into()),
                ColumnarValue::Array(_) => ColumnarValue::Array(Arc::new(matches)),
            })
        };
        let types = vec![DataType::Utf8, DataType::Utf8];
        Arc::new(create_udf(NAME, types, DataType::Boolean, Volatility::Immutable, Arc::new(evaluate)))
    });
    UDF.clone()
}

pub(crate) fn parse(text: &str) -> Result<JsonFilter> {
    let syntax = Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
        let expr = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expr)
    });
    let condition = syntax.map_err(|error| error.to_string()).and_then(|expr| condition(&expr));
    let condition =
        condition.map_err(|cause| QueryError::invalid(format!("JSON_MATCH cannot use `{text}`: {cause}")))?;
    JsonFilter::new(condition).map_err(from_segment)
}

fn condition(expr: &Expr) -> Result<JsonCondition, String> {
    let not = |inner| JsonFilter::new(inner).map(JsonCondition::Not).map_err(|error| error.to_string());
    match expr {
        Expr::Nested(inner) => condition(inner),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => not(condition(expr)?),
        Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            let (mut parts, mut rest) = (Vec::new(), expr);
            while let Expr::BinaryOp { left, op: next, right } = rest
                && next == op
            {
                parts.push(condition(right)?);
                rest = left;
            }
            parts.push(condition(rest)?);
            Ok(if *op == BinaryOperator::And { JsonCondition::All(parts) } else { JsonCondition::Any(parts) })
        }
        Expr::IsNotNull(path) => test(path, |_| true),
        Expr::IsNull(path) => not(test(path, |_| true)?),
        Expr::InList { expr, list, negated } => one_of(expr, list.iter().map(Literal::of).try_collect()?, *negated),
        Expr::Between { expr, negated, low, high } => {
            let (low, high, negated) = (Literal::of(low)?, Literal::of(high)?, *negated);
            test(expr, move |text| match (low.compare(text), high.compare(text)) {
                (Some(low), Some(high)) => (low.is_ge() && high.is_le()) != negated,
                _ => false,
            })
        }
        Expr::Like { negated, expr, pattern, escape_char: None, .. } => {
            matching(expr, &format!("(?i){}", like_to_regex(&Literal::of(pattern)?.text)), *negated)
        }
        Expr::BinaryOp { left, op, right } => {
            let literal = Literal::of(right)?;
            let accepts: fn(Ordering) -> bool = match op {
                BinaryOperator::Eq | BinaryOperator::NotEq => {
                    return one_of(left, vec![literal], *op != BinaryOperator::Eq);
                }
                BinaryOperator::Lt => Ordering::is_lt,
                BinaryOperator::LtEq => Ordering::is_le,
                BinaryOperator::Gt => Ordering::is_gt,
                BinaryOperator::GtEq => Ordering::is_ge,
                _ => return Err(unsupported(expr)),
            };
            test(left, move |text| literal.compare(text).is_some_and(accepts))
        }
        Expr::Function(call) if call.name.to_string().replace('_', "").eq_ignore_ascii_case("regexplike") => {
            use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Plain};
            let FunctionArguments::List(list) = &call.args else { return Err(unsupported(expr)) };
            let [Unnamed(Plain(path)), Unnamed(Plain(pattern))] = &list.args[..] else { return Err(unsupported(expr)) };
            matching(path, &Literal::of(pattern)?.text, false)
        }
        _ => Err(unsupported(expr)),
    }
}

fn unsupported(expr: &Expr) -> String {
    format!("`{expr}` is not a comparison, IN, BETWEEN, LIKE, REGEXP_LIKE or IS NULL on a path such as \"$.a[*].b\"")
}

fn test(path: &Expr, holds: impl Fn(&str) -> bool + Send + Sync + 'static) -> Result<JsonCondition, String> {
    Ok(JsonCondition::Value(steps(path)?, JsonTest::Where(Arc::new(holds))))
}

fn one_of(path: &Expr, literals: Vec<Literal>, negated: bool) -> Result<JsonCondition, String> {
    let texts: Vec<_> = literals.into_iter().map(|literal| literal.text).sorted().collect();
    match negated {
        true => test(path, move |text| texts.binary_search_by(|other| other.as_str().cmp(text)).is_err()),
        false => Ok(JsonCondition::Value(steps(path)?, JsonTest::OneOf(texts))),
    }
}

fn matching(path: &Expr, pattern: &str, negated: bool) -> Result<JsonCondition, String> {
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    let whole = whole.map_err(|error| error.to_string())?;
    test(path, move |text| whole.is_match(text) != negated)
}

struct Literal {
    text: String,
    is_number: bool,
}

impl Literal {
    fn of(expr: &Expr) -> Result<Self, String> {
        let not_literal = || format!("`{expr}` is not a number, a boolean or text in single quotes");
        match expr {
            Expr::Value(value) => match &value.value {
                Value::Number(number, _) => Ok(Self { text: number.to_string(), is_number: true }),
                Value::SingleQuotedString(text) => Ok(Self { text: text.clone(), is_number: false }),
                Value::Boolean(flag) => Ok(Self { text: flag.to_string(), is_number: false }),
                _ => Err(not_literal()),
            },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let number = Self::of(expr).ok().filter(|inner| inner.is_number).ok_or_else(not_literal)?;
                Ok(Self { text: format!("-{}", number.text), is_number: true })
            }
            _ => Err(not_literal()),
        }
    }

    /// How a scalar compares with this. Text that is no number does not compare with one.
    fn compare(&self, text: &str) -> Option<Ordering> {
        if !self.is_number {
            return Some(text.cmp(&self.text));
        }
        if let (Ok(integer), Ok(own)) = (text.parse::<i128>(), self.text.parse::<i128>()) {
            return Some(integer.cmp(&own));
        }
        text.parse::<f64>().ok().filter(|number| number.is_finite())?.partial_cmp(&self.text.parse().ok()?)
    }
}

fn steps(path: &Expr) -> Result<Vec<JsonStep>, String> {
    match path {
        Expr::Identifier(name) => parse_path(&name.value),
        Expr::CompoundIdentifier(names) => parse_path(&names.iter().map(|name| &name.value).join(".")),
        _ => Err(format!("`{path}` is not a path; put paths in double quotes, as in \"$.a[*].b\"")),
    }
}

/// `$.a.b`, `$.a[1][*]`, `$['a.b']`, `$`, or the same without `$.`.
pub(crate) fn parse_path(text: &str) -> Result<Vec<JsonStep>, String> {
    let malformed = || format!("path `{text}` is malformed; write it like \"$.a[*].b\" or \"$.a[0]['b c']\"");
    let rooted = text.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    let (mut rest, mut steps) = (rooted.unwrap_or(text), Vec::new());
    while !rest.is_empty() {
        let step;
        if let Some(quoted) = rest.strip_prefix("['") {
            (step, rest) = quoted.split_once("']").ok_or_else(malformed)?;
            steps.push(JsonStep::Key(step.to_owned()));
        } else if let Some(bracketed) = rest.strip_prefix('[') {
            (step, rest) = bracketed.split_once(']').ok_or_else(malformed)?;
            steps.push(JsonStep::Element((step != "*").then(|| step.parse()).transpose().map_err(|_| malformed())?));
        } else {
            let name = rest.strip_prefix('.').unwrap_or(rest);
            (step, rest) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            match step {
                "" if rest.starts_with('[') => {}
                "" | "*" => return Err(malformed()),
                _ => steps.push(JsonStep::Key(step.to_owned())),
            }
        }
    }
    Ok(steps)
}
