//! The last pass over a syntax tree: rewrites what DataFusion lacks, and marks where the typed rules apply.

use std::mem;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Join, JoinConstraint, JoinOperator, LimitClause, OrderByExpr, OrderByKind, Query, Select,
    SetExpr, TableFactor, UnaryOperator, Value, VisitMut, VisitorMut,
};

use super::names::Names;
use super::select::SelectRewrite;
use super::set_operations::enclose;
use super::syntax::{Flow, binary, call, flow, is_named, last_part, number, take, text, visit};
use super::tables::Tables;
use super::typed::Hook;
use crate::functions::Functions;
use crate::planner::scalar_function;
use crate::{ErrorCode, QueryError};

/// `tables` is `None` for a lone expression.
pub(crate) fn rewrite(
    tree: &mut impl VisitMut,
    functions: &'static Functions,
    names: &Names,
    tables: Option<&mut Tables>,
) -> Result<(), QueryError> {
    visit(tree, &mut Rewrite { functions, names, tables, outermost: true })
}

struct Rewrite<'a, 'c> {
    functions: &'static Functions,
    names: &'a Names,
    tables: Option<&'a mut Tables<'c>>,
    outermost: bool,
}

impl Rewrite<'_, '_> {
    fn rewrite_body(&mut self, body: &mut SetExpr, order_by: &mut [OrderByExpr], outermost: bool) -> Flow {
        match (body, &mut self.tables) {
            (SetExpr::Select(select), Some(tables)) => {
                let (functions, names) = (self.functions, self.names);
                flow(SelectRewrite { select, order_by, functions, names }.run(outermost, tables))
            }
            (SetExpr::SetOperation { left, right, .. }, _) => {
                self.rewrite_body(left, &mut [], false)?;
                self.rewrite_body(right, &mut [], false)
            }
            _ => Flow::Continue(()),
        }
    }

    fn check_call(&self, function: &mut Function) -> Result<(), QueryError> {
        let (name, functions) = (last_part(&function.name), self.functions);
        let known = functions.aggregate(&name.value).is_some()
            || scalar_function(functions, &name.value).is_some()
            || functions.window(&name.value).is_some();
        if !known {
            let known = functions.names().chain(["json_match", "lookup", "arraytomv"]);
            return Err(QueryError::unknown(ErrorCode::Validation, "function", &name.value, known).at(name.span));
        }
        if is_named(function, "count")
            && let FunctionArguments::List(list) = &mut function.args
            && let [FunctionArg::Unnamed(all @ FunctionArgExpr::Wildcard)] = &mut list.args[..]
        {
            *all = FunctionArgExpr::Expr(number(1));
        }
        Ok(())
    }
}

impl VisitorMut for Rewrite<'_, '_> {
    type Break = QueryError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.percent && !fetch.with_ties) {
            let offset = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { offset, .. }) => offset,
                _ => None,
            };
            let limit = fetch.quantity.or_else(|| Some(number(1)));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        let counts = match &mut query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                [limit.as_mut(), offset.as_mut().map(|skip| &mut skip.value)]
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => [Some(limit), Some(offset)],
            None => [None, None],
        };
        counts.into_iter().flatten().for_each(|count| Hook::RowCount.wrap(count));
        let order_by = match query.order_by.as_mut().map(|order_by| &mut order_by.kind) {
            Some(OrderByKind::Expressions(keys)) => keys.as_mut_slice(),
            _ => &mut [],
        };
        let outermost = mem::take(&mut self.outermost);
        self.rewrite_body(&mut query.body, order_by, outermost)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        enclose(query);
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(select.from.iter_mut().flat_map(|from| &mut from.joins).try_for_each(rewrite_as_of))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                flow(table_with_joins.joins.iter_mut().try_for_each(rewrite_as_of))
            }
            TableFactor::UNNEST { array_exprs, with_ordinality, .. } if *with_ordinality => {
                let lengths =
                    array_exprs.iter().map(|array| call("coalesce", [call("cardinality", [array.clone()]), number(0)]));
                let mut longest = call("greatest", lengths.chain([number(0)]));
                Hook::Places.wrap(&mut longest);
                array_exprs.push(longest);
                *with_ordinality = false;
                Flow::Continue(())
            }
            _ => Flow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        match expr {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } => {
                if let Expr::Value(literal) = &**operand
                    && let Value::Number(digits, _) = &literal.value
                {
                    // Zero has no sign.
                    *expr = number(if digits.parse() == Ok(0.0_f64) { digits.clone() } else { format!("-{digits}") });
                }
            }
            Expr::Substring { expr: whole, substring_from, substring_for, .. } => {
                let from = substring_from.take().map_or_else(|| number(1), |from| *from);
                *expr = call("substring", [take(whole), from].into_iter().chain(substring_for.take().map(|len| *len)));
            }
            Expr::Function(function) if is_named(function, "listagg") && !function.within_group.is_empty() => {
                if let FunctionArguments::List(list) = &mut function.args {
                    list.clauses.push(FunctionArgumentClause::OrderBy(mem::take(&mut function.within_group)));
                }
            }
            // DataFusion would take these, and mean something else than standard SQL does.
            Expr::SimilarTo { .. } => {
                return Flow::Break(QueryError::invalid("SIMILAR TO is not supported: use REGEXP_LIKE"));
            }
            Expr::AtTimeZone { .. } => {
                return Flow::Break(QueryError::invalid(
                    "AT TIME ZONE is not supported: give the zone to a time function",
                ));
            }
            Expr::Extract { field, expr: time, .. } => {
                let function = match field {
                    DateTimeField::Dow => "dayOfWeek".to_owned(),
                    DateTimeField::Doy => "dayOfYear".to_owned(),
                    field => field.to_string(),
                };
                *expr = call(&function, [take(time)]);
            }
            _ => {}
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        match expr {
            Expr::Function(function) => {
                flow(self.check_call(function))?;
                Hook::Typed.wrap(expr);
            }
            Expr::Value(literal) => match &mut literal.value {
                Value::Placeholder(_) => Hook::Typed.wrap(expr),
                Value::Number(digits, _) if digits.parse().is_ok_and(f64::is_infinite) => {
                    return Flow::Break(QueryError::invalid("the number is too large for DOUBLE").at(literal.span));
                }
                Value::Number(digits, _) if needs_decimal(digits) => {
                    *expr = text(mem::take(digits));
                    Hook::Decimal.wrap(expr);
                }
                _ => {}
            },
            Expr::InList { .. }
            | Expr::InSubquery { .. }
            | Expr::Between { .. }
            | Expr::Like { .. }
            | Expr::ILike { .. }
            | Expr::Cast { .. }
            | Expr::TypedString(_)
            | Expr::Case { .. }
            | Expr::IsDistinctFrom(..)
            | Expr::IsNotDistinctFrom(..)
            | Expr::UnaryOp { op: UnaryOperator::Minus, .. } => Hook::Typed.wrap(expr),
            _ => {}
        }
        Flow::Continue(())
    }
}

/// Whether a LONG or a DOUBLE would lose some of the digits.
fn needs_decimal(digits: &str) -> bool {
    if digits.len() <= 15 || digits.len() > 76 || digits.contains(['e', 'E']) || digits.parse::<i64>().is_ok() {
        return false;
    }
    let significant = |digits: &str| digits.replace(['-', '.'], "").trim_matches('0').to_owned();
    !digits.contains('.')
        || digits.parse::<f64>().is_ok_and(|near| significant(&near.to_string()) != significant(digits))
}

/// Makes `ASOF JOIN` a plain join with a marked condition, which analysis turns into the real thing.
fn rewrite_as_of(join: &mut Join) -> Result<(), QueryError> {
    let JoinOperator::AsOf { match_condition, constraint } = &mut join.join_operator else { return Ok(()) };
    Hook::AsOf.wrap(match_condition);
    let on = JoinConstraint::On(match constraint {
        JoinConstraint::On(keys) => binary(take(keys), BinaryOperator::And, take(match_condition)),
        JoinConstraint::None => take(match_condition),
        _ => return Err(QueryError::invalid("ASOF JOIN takes its keys from ON")),
    });
    join.join_operator = if mem::take(&mut join.global) { JoinOperator::Left(on) } else { JoinOperator::Inner(on) };
    Ok(())
}
