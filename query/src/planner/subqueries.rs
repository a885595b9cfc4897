//! `IN` and `EXISTS` subqueries in any place, with SQL's NULLs.
//!
//! DataFusion runs them only in filters, and takes an unknown `IN` for false unless it is a whole `NOT IN` condition.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result, ScalarValue};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, exists, lit, scalar_subquery, when,
};

use super::analysis::hoist;

/// Makes the `IN` subqueries of a filter give NULL where that differs from false.
pub(super) fn as_conditions(mut filter: Filter) -> Result<Transformed<LogicalPlan>> {
    fn rewrite(condition: Expr, is_conjunct: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
        match &condition {
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let is_conjunct = is_conjunct && *op == Operator::And;
                condition.map_children(|part| rewrite(part, is_conjunct, schema))
            }
            Expr::InSubquery(InSubquery { negated, subquery, .. })
                if !negated || (is_conjunct && subquery.outer_ref_columns.is_empty()) =>
            {
                Ok(Transformed::no(condition))
            }
            _ => condition.transform_up(|expr| match expr {
                Expr::InSubquery(test) => membership(test, schema, |rows| Ok(exists(Arc::new(rows.build()?)))),
                other => Ok(Transformed::no(other)),
            }),
        }
    }
    let rewritten = rewrite(filter.predicate, true, filter.input.schema())?;
    filter.predicate = rewritten.data;
    Ok(Transformed::new_transformed(LogicalPlan::Filter(filter), rewritten.transformed))
}

/// Turns the `IN` and `EXISTS` subqueries of a projection or aggregation into scalar ones.
pub(super) fn as_values(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (plan.inputs()[0].schema().clone(), NamePreserver::new(&plan));
    let has_rows = |rows: LogicalPlanBuilder| {
        let counted = rows.aggregate(Vec::<Expr>::new(), [count(lit(1))])?.build()?;
        Ok(scalar_subquery(Arc::new(counted)).gt(lit(0_i64)))
    };
    let rewritten = plan.map_expressions(|expr| {
        if !expr.exists(|expr| Ok(matches!(expr, Expr::InSubquery(_) | Expr::Exists(_))))? {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let rewritten = expr.transform_up(|expr| match expr {
            Expr::InSubquery(test) => membership(test, &schema, has_rows),
            Expr::Exists(Exists { subquery, negated }) => {
                let found = has_rows(subquery.subquery.into())?;
                Ok(Transformed::yes(if negated { !found } else { found }))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(rewritten?.update_data(|expr| name.restore(expr)))
    })?;
    // DataFusion joins a correlated subquery to a projection, but not to an aggregation.
    rewritten.transform_data(|plan| match plan {
        LogicalPlan::Aggregate(_) => {
            hoist(plan, "$subquery", |expr| correlated(expr).map(|_| expr), |rows, _| Ok(rows))
        }
        other => Ok(Transformed::no(other)),
    })
}

/// `IN` in terms of `has_rows`: true on a match, else NULL if a NULL on either side leaves room for one.
fn membership(
    InSubquery { expr, subquery, negated }: InSubquery,
    schema: &DFSchema,
    has_rows: impl Fn(LogicalPlanBuilder) -> Result<Expr>,
) -> Result<Transformed<Expr>> {
    // The alias keeps a table apart from itself in the outer query. DataFusion cannot pull a correlation through it.
    let rows = LogicalPlanBuilder::from(subquery.subquery);
    let rows = if subquery.outer_ref_columns.is_empty() { rows.alias("$in")? } else { rows };
    let value = Expr::Column(rows.schema().qualified_field(0).into());
    let outer = expr.clone().transform_up(|expr| match expr {
        Expr::Column(column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(schema.field_from_column(&column)?.clone(), column)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    let found = has_rows(rows.clone().filter(value.clone().eq(outer.data))?)?;
    let unknown = has_rows(rows.clone().filter(value.is_null())?)?.or(expr.is_null().and(has_rows(rows)?));
    let result = when(found, lit(!negated)).when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(negated))?;
    Ok(Transformed::yes(result))
}

fn correlated(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(subquery) if !subquery.outer_ref_columns.is_empty() => Some(&subquery.subquery),
        _ => None,
    }
}
