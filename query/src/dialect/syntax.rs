//! Helpers to read and build syntax trees.

use std::convert::Infallible;
use std::mem;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    JoinConstraint, JoinOperator, ObjectName, Query, Select, SetExpr, TableAlias, Value, VisitMut, VisitorMut,
};

use super::set_operations::enclosed;
use crate::QueryError;

pub(super) type Flow = ControlFlow<QueryError>;

pub(super) fn flow(result: Result<(), QueryError>) -> Flow {
    result.map_or_else(Flow::Break, Flow::Continue)
}

pub(super) fn visit(
    tree: &mut impl VisitMut,
    visitor: &mut impl VisitorMut<Break = QueryError>,
) -> Result<(), QueryError> {
    tree.visit(visitor).break_value().map_or(Ok(()), Err)
}

pub(super) fn take(expr: &mut Expr) -> Expr {
    mem::replace(expr, Expr::value(Value::Null))
}

pub(super) fn number(digits: impl ToString) -> Expr {
    Expr::value(Value::Number(digits.to_string(), false))
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(super) fn alias(name: impl Into<String>) -> TableAlias {
    TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None }
}

pub(super) fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(super) fn last_part(name: &ObjectName) -> &Ident {
    name.0.last().and_then(|part| part.as_ident()).expect("the dialect's names are made of identifiers")
}

/// Whether `function` is called `name`, which is in lower case and has no underscores.
pub(super) fn is_named(function: &Function, name: &str) -> bool {
    let letters = last_part(&function.name).value.bytes().filter(|&letter| letter != b'_');
    letters.map(|letter| letter.to_ascii_lowercase()).eq(name.bytes())
}

pub(super) fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let expr = |arg| match arg {
        &mut FunctionArg::Unnamed(FunctionArgExpr::Expr(ref mut expr)) => Some(expr),
        _ => None,
    };
    list.args.iter_mut().filter_map(expr).collect()
}

/// The name of the column, if that is all `expr` is.
pub(super) fn column_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

/// The `SELECT` that names a query's columns.
pub(super) fn first_select(query: &Query) -> Option<&Select> {
    let mut body = query.body.as_ref();
    loop {
        body = match body {
            SetExpr::Select(select) => match select.from.first().and_then(|from| enclosed(&from.relation)) {
                Some(operation) => &operation.body,
                None => return Some(select),
            },
            SetExpr::Query(inner) => &inner.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return None,
        }
    }
}

#[derive(PartialEq)]
pub(super) enum Step {
    Into,
    Over,
}

/// Visits `expr` from the top down, and stays out of subqueries.
pub(super) fn walk(expr: &mut Expr, step: impl FnMut(&mut Expr) -> Step) {
    struct Walk<F> {
        step: F,
        /// How many levels into a subquery, or an expression that was stepped over, the visit is.
        muted: usize,
    }

    impl<F: FnMut(&mut Expr) -> Step> VisitorMut for Walk<F> {
        type Break = Infallible;

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
            self.muted += usize::from(self.muted > 0 || (self.step)(expr) == Step::Over);
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Infallible> {
            self.muted = self.muted.saturating_sub(1);
            ControlFlow::Continue(())
        }

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.muted += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.muted -= 1;
            ControlFlow::Continue(())
        }
    }

    let ControlFlow::Continue(()) = expr.visit(&mut Walk { step, muted: 0 });
}

pub(super) fn text(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

pub(super) fn qualified(table: &Ident, column: &Ident) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), column.clone()])
}

pub(super) fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => Some(on),
        LeftSemi(on) | RightSemi(on) | LeftAnti(on) | RightAnti(on) => Some(on),
        _ => None,
    }
}
