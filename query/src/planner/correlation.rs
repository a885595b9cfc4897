//! Subqueries that use the outer row.
//!
//! DataFusion makes a join of one by lifting those conditions to its top, even past operators whose result that
//! changes. Such subqueries are restated or refused here.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, JoinType, Result, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, when};

use crate::{ErrorCode, QueryError};

fn unsupported(place: &str) -> DataFusionError {
    let message = format!("not supported: a subquery that uses the outer row {place}; write it as a JOIN");
    QueryError::new(ErrorCode::Planning, message).into()
}

/// Whether `test` holds for a node of the query itself, as opposed to one of its lateral subqueries.
fn has_node(plan: &LogicalPlan, test: &impl Fn(&LogicalPlan) -> bool) -> bool {
    !matches!(plan, LogicalPlan::Subquery(_)) && (test(plan) || plan.inputs().iter().any(|input| has_node(input, test)))
}

fn uses_outer_row(plan: &LogicalPlan) -> bool {
    has_node(plan, &LogicalPlan::contains_outer_reference)
}

/// Whether this is an aggregate that gives a row even for an outer row that matches nothing.
fn is_total(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(total) if total.group_expr.is_empty() && uses_outer_row(&total.input))
}

/// Whether the node's result would change if its input's conditions on the outer row were applied after it.
fn blocks_lifting(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) => uses_outer_row(plan),
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner => false,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => uses_outer_row(&join.right),
            JoinType::Right => uses_outer_row(&join.left),
            _ => uses_outer_row(plan),
        },
        _ => false,
    }
}

/// Restates the subqueries of one node, or refuses them.
pub(super) fn restate(plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Subquery(Subquery { subquery, .. }) = &plan {
        // A last LIMIT does not change whether there are rows. `check` refuses it where more than that is asked.
        let rows = match &**subquery {
            LogicalPlan::Limit(limit) if limit.skip.is_none() => &limit.input,
            _ => subquery,
        };
        if has_node(rows, &blocks_lifting) {
            return Err(unsupported("below LIMIT, OFFSET, a window function or the optional side of an outer join"));
        }
    }
    let mut is_correlated = false;
    plan.apply_expressions(|expr| {
        is_correlated |= expr.exists(|expr| Ok(subquery_of(expr).is_some()))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !is_correlated {
        return Ok(plan);
    }
    let names = NamePreserver::new(&plan);
    let restated = plan.map_expressions(|expr| {
        let name = names.save(&expr);
        let expr = expr.transform_up(|expr| Ok(on_total(&expr)?.map_or(Transformed::no(expr), Transformed::yes)))?;
        expr.data.apply(|expr| check(expr).map(|()| TreeNodeRecursion::Continue))?;
        Ok(expr.update_data(|expr| name.restore(expr)))
    });
    Ok(restated?.data)
}

/// The subquery of `expr` itself, if it uses the outer row.
fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    let subquery = match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::Exists(Exists { subquery, .. }) => subquery,
        Expr::SetComparison(comparison) => &comparison.subquery,
        _ => return None,
    };
    (!subquery.outer_ref_columns.is_empty()).then_some(subquery)
}

/// `IN` or `EXISTS` over an aggregate without groups, by way of subqueries that give a value: only for those does
/// DataFusion keep the row that stands for no match.
fn on_total(expr: &Expr) -> Result<Option<Expr>> {
    let Some(subquery) = subquery_of(expr) else { return Ok(None) };
    let LogicalPlan::Projection(outputs) = &*subquery.subquery else { return Ok(None) };
    let (total, having) = match &*outputs.input {
        LogicalPlan::Filter(having) => (&having.input, Some(&having.predicate)),
        _ => (&outputs.input, None),
    };
    if !is_total(total) {
        return Ok(None);
    }
    let value = |value: &Expr| -> Result<Expr> {
        let row = LogicalPlanBuilder::from(total.clone()).project([value.clone().unalias().alias("$total")])?;
        Ok(Expr::ScalarSubquery(subquery.with_plan(Arc::new(row.build()?))))
    };
    let has_row = having.map(value).transpose()?.map_or(lit(true), Expr::is_true);
    let (found, negated) = match expr {
        Expr::Exists(Exists { negated, .. }) => (has_row, negated),
        Expr::InSubquery(InSubquery { expr, negated, .. }) => {
            (when(has_row, Expr::eq(*expr.clone(), value(&outputs.expr[0])?)).otherwise(lit(false))?, negated)
        }
        _ => return Ok(None),
    };
    Ok(Some(if *negated { !found } else { found }))
}

fn check(expr: &Expr) -> Result<()> {
    let Some(Subquery { subquery: rows, .. }) = subquery_of(expr) else { return Ok(()) };
    let joins = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            left.contains_outer() != right.contains_outer()
        }
        _ => false,
    };
    let cannot_join = |node: &LogicalPlan| {
        let LogicalPlan::Filter(filter) = node else { return false };
        split_conjunction(&filter.predicate).into_iter().any(|part| part.contains_outer() && !joins(part))
    };
    match expr {
        Expr::ScalarSubquery(_) if has_node(rows, &cannot_join) => {
            plan_err!("a subquery that gives a value can use the outer row only as `inner = outer`: write a JOIN")
        }
        Expr::ScalarSubquery(_) => Ok(()),
        _ if has_node(rows, &is_total) => Err(unsupported("below an aggregate without GROUP BY")),
        Expr::Exists(_) => Ok(()),
        _ if blocks_lifting(rows) => Err(unsupported("below LIMIT")),
        _ => Ok(()),
    }
}

/// Whether any subquery of `plan` uses an outer row.
pub(super) fn is_in(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        Ok(if node.contains_outer_reference() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    Ok(found? == TreeNodeRecursion::Stop)
}

/// Where DataFusion cannot make a join of a subquery, it only trips over what is left of it.
pub(super) fn explain_failure(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::SchemaError(..) => {}
        DataFusionError::NotImplemented(what) if what.starts_with("Physical plan does not support") => {}
        _ => return error,
    }
    unsupported("outside its own WHERE, as in a derived table, or below ORDER BY, GROUP BY or UNION")
}
