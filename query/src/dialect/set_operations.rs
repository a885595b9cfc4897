//! Gives a `UNION` its final column types as soon as it is planned.
//!
//! DataFusion takes them from the first branch until analysis, so the typed rules of an outer query would take the
//! `2.5` of `SELECT 1 UNION SELECT 2.5` for an integer.

use std::mem;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union};
use datafusion::sql::sqlparser::ast::{Query, SetExpr, TableFactor};
use itertools::Itertools;

use super::convert::converted;
use super::parse::parse_statement;
use super::typed::result_type;

/// The alias of a subquery that [`enclose`] made.
const ALIAS: &str = "$set";

/// Makes a set operation a subquery, as only those reach a [`RelationPlanner`].
pub(super) fn enclose(query: &mut Query) {
    if let SetExpr::SetOperation { .. } = *query.body {
        let template = parse_statement(&format!(r#"SELECT * FROM (SELECT 1) AS "{ALIAS}""#)).expect("valid SQL");
        let operation = mem::replace(&mut query.body, template.query.body);
        if let SetExpr::Select(select) = query.body.as_mut()
            && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
        {
            subquery.body = operation;
        }
    }
}

/// The set operation, if `factor` is a subquery that [`enclose`] made.
pub(super) fn enclosed(factor: &TableFactor) -> Option<&Query> {
    match factor {
        TableFactor::Derived { subquery, alias: Some(alias), .. }
            if alias.name.value == ALIAS && alias.name.quote_style.is_some() =>
        {
            Some(subquery)
        }
        _ => None,
    }
}

#[derive(Debug)]
pub(crate) struct SetOperations;

impl RelationPlanner for SetOperations {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let is_enclosed = enclosed(&factor).is_some();
        let alias = match &mut factor {
            TableFactor::Derived { alias, .. } if is_enclosed => alias.take(),
            _ => return Ok(RelationPlanning::Original(Box::new(factor))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(unify(context.plan(factor)?)?, alias))))
    }
}

fn unify(plan: LogicalPlan) -> Result<LogicalPlan> {
    use LogicalPlan::{Distinct, Join, SubqueryAlias};
    if !matches!(plan, LogicalPlan::Union(_) | Distinct(_) | Join(_) | SubqueryAlias(_)) {
        return Ok(plan);
    }
    let union = match plan.map_children(|input| unify(input).map(Transformed::yes))?.data {
        LogicalPlan::Union(union) => union,
        other => return other.recompute_schema(),
    };
    // Where there is no common type, DataFusion says so later.
    let common = |at: usize| {
        let mut types = union.inputs.iter().map(|input| input.schema().field(at).data_type());
        types.try_fold(arrow::datatypes::DataType::Null, |so_far, next| result_type(&so_far, next))
    };
    let types = (0..union.schema.fields().len()).map(common).collect_vec();
    let conform = |input: Arc<LogicalPlan>| {
        let columns = input.schema().iter().zip(&types).map(|((table, field), common)| {
            let column = Expr::Column((table, field).into());
            match common.as_ref().filter(|&common| common != field.data_type()) {
                Some(common) => {
                    Ok(converted(column, field.data_type(), common)?.alias_qualified(table.cloned(), field.name()))
                }
                None => Ok(column),
            }
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        if columns.iter().all(|column| column.try_as_col().is_some()) {
            return Ok(input);
        }
        LogicalPlanBuilder::from(input).project(columns)?.build().map(Arc::new)
    };
    Union::try_new_with_loose_types(union.inputs.into_iter().map(conform).try_collect()?).map(LogicalPlan::Union)
}
