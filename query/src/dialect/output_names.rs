//! The names of a result's columns: `count(*)`, `plus(a,'1')`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Query,
    SelectItem, UnaryOperator, Value, visit_expressions,
};
use itertools::Itertools;

use super::names::Names;
use super::select::OUTPUT_QUOTE;
use super::syntax::{column_name, first_select, last_part};
use crate::functions::{Meanings, canonical};

/// What the client sees for each item of the select list, wildcards aside. Call it before names are respelt.
pub(crate) fn shown(query: &Query, names: &Names, meanings: Meanings) -> Vec<String> {
    let Some(select) = first_select(query) else { return Vec::new() };
    let name = |(at, item): (usize, &SelectItem)| match item {
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        SelectItem::UnnamedExpr(expr) if visit_expressions(expr, stop_at_subquery).is_break() => {
            Some(format!("EXPR${at}"))
        }
        SelectItem::UnnamedExpr(expr) => Some(match (expr, column_name(expr)) {
            (_, Some(written)) if meanings == Meanings::MultiStage => written.value.clone(),
            (Expr::Value(literal), _) if select.from.is_empty() => literal_text(&literal.value),
            _ => name_of(expr, names),
        }),
        _ => None,
    };
    select.projection.iter().enumerate().filter_map(name).collect()
}

fn stop_at_subquery(expr: &Expr) -> ControlFlow<()> {
    match expr {
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    }
}

/// What the plan calls the same items, once the query has been rewritten.
pub(crate) fn planned(query: &Query) -> Vec<String> {
    let alias = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } if alias.quote_style != Some(OUTPUT_QUOTE) => Some(alias.value.clone()),
        _ => None,
    };
    first_select(query).into_iter().flat_map(|select| &select.projection).filter_map(alias).collect()
}

fn name_of(expr: &Expr, names: &Names) -> String {
    let call = |function: &str, args: &mut dyn Iterator<Item = &Expr>| {
        format!("{function}({})", args.map(|arg| name_of(arg, names)).join(","))
    };
    let of = |function: &str, args: &[&Expr]| call(function, &mut args.iter().copied());
    match expr {
        Expr::Identifier(name) => names.column(&name.value).unwrap_or(&name.value).to_owned(),
        Expr::CompoundIdentifier(parts) => {
            let last = parts.last().map_or("", |last| &last.value);
            names.column(&parts.iter().map(|part| &part.value).join(".")).or(names.column(last)).unwrap_or(last).into()
        }
        Expr::Nested(inner) => name_of(inner, names),
        Expr::Value(literal) => format!("'{}'", literal_text(&literal.value)),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => format!("'-{expr}'"),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => of("not", &[expr]),
        Expr::BinaryOp { left, op, right } if let Some(function) = operator_name(op) => of(function, &[left, right]),
        Expr::IsNull(inner) => of("isnull", &[inner]),
        Expr::IsNotNull(inner) => of("isnotnull", &[inner]),
        Expr::Cast { expr, data_type, .. } => {
            format!("cast({},'{}')", name_of(expr, names), data_type.to_string().to_uppercase())
        }
        Expr::Trim { expr, trim_what: None, trim_characters: None, trim_where: None } => of("trim", &[expr]),
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            call("substring", &mut [expr].into_iter().chain(substring_from).chain(substring_for).map(AsRef::as_ref))
        }
        Expr::Case { operand: None, conditions, else_result, .. } => {
            let branches = conditions.iter().flat_map(|when| [&when.condition, &when.result]);
            call("case", &mut branches.chain(else_result.as_deref()))
        }
        Expr::Function(function) if function.over.is_none() => function_name(function, names),
        other => other.to_string(),
    }
}

fn function_name(function: &Function, names: &Names) -> String {
    let name = canonical(&last_part(&function.name).value);
    let FunctionArguments::List(list) = &function.args else { return name };
    let distinct = if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) { "distinct" } else { "" };
    let mut args = list.args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => name_of(expr, names),
        other => other.to_string(),
    });
    let filter = function.filter.as_ref().map(|filter| format!(" FILTER(WHERE {filter})")).unwrap_or_default();
    format!("{distinct}{name}({}){filter}", args.join(","))
}

fn literal_text(value: &Value) -> String {
    value.clone().into_string().unwrap_or_else(|| value.to_string())
}

fn operator_name(op: &BinaryOperator) -> Option<&'static str> {
    Some(match op {
        BinaryOperator::Plus => "plus",
        BinaryOperator::Minus => "minus",
        BinaryOperator::Multiply => "times",
        BinaryOperator::Divide => "divide",
        BinaryOperator::Modulo => "mod",
        BinaryOperator::Eq => "equals",
        BinaryOperator::NotEq => "notequals",
        BinaryOperator::Gt => "greaterthan",
        BinaryOperator::GtEq => "greaterthanorequal",
        BinaryOperator::Lt => "lessthan",
        BinaryOperator::LtEq => "lessthanorequal",
        BinaryOperator::And => "and",
        BinaryOperator::Or => "or",
        _ => return None,
    })
}
