//! Rewrites of a logical plan, for what DataFusion lacks or gets wrong.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, DFSchema, JoinType, NullEquality, NullHandling, Result, ScalarValue, UnnestOptions, plan_err,
};
use datafusion::functions_aggregate::first_last::last_value_udaf;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::{NamePreserver, strip_outer_reference};
use datafusion::logical_expr::utils::{find_valid_equijoin_key_pair, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, Operator, WindowFrame,
    ident, lit,
};
use itertools::Itertools;

use super::{correlation, subqueries};
use crate::dialect::typed::Marker;
use crate::dialect::with_checked_casts;

pub(super) fn analyze(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let plan = correlation::restate(plan)?;
        match plan {
            LogicalPlan::Aggregate(mut aggregate) => {
                aggregate.group_expr = aggregate.group_expr.into_iter().unique().collect();
                subqueries::as_values(LogicalPlan::Aggregate(aggregate))?.transform_data(unnest_elements)
            }
            LogicalPlan::Projection(_) => subqueries::as_values(plan)?.transform_data(unnest_elements),
            LogicalPlan::Filter(filter) => subqueries::as_conditions(filter),
            LogicalPlan::Join(join) if is_as_of(&join) => as_of_join(&join).map(Transformed::yes),
            LogicalPlan::Join(join) if keeps_duplicates(&join) => pair_duplicates(join).map(Transformed::yes),
            LogicalPlan::Join(join) if is_unnest(&join.right) => unnest_join(join).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        }
    });
    Ok(rewritten?.data)
}

/// For a plan that DataFusion has coerced.
pub(super) fn check_casts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|plan| {
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(with_checked_casts(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(checked?.data)
}

fn columns(schema: &DFSchema) -> impl Iterator<Item = Expr> + use<> {
    schema.columns().into_iter().map(Expr::Column)
}

/// Moves parts of a node's expressions into a projection below it, as columns whose names start with `prefix`.
///
/// `part` says which expressions to replace, and what to compute instead. `then` can add a step for each new column.
pub(super) fn hoist(
    plan: LogicalPlan,
    prefix: &str,
    part: impl Fn(&Expr) -> Option<&Expr>,
    then: impl Fn(LogicalPlanBuilder, Column) -> Result<LogicalPlanBuilder>,
) -> Result<Transformed<LogicalPlan>> {
    let mut parts: Vec<Expr> = Vec::new();
    plan.apply_expressions(|expr| {
        expr.apply(|expr| {
            parts.extend(part(expr).filter(|found| !parts.contains(found)).cloned());
            Ok(if part(expr).is_some() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })
    })?;
    if parts.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let (column, names) = (|at: usize| Column::new_unqualified(format!("{prefix}{at}")), NamePreserver::new(&plan));
    let replace = |expr: Expr| {
        let name = names.save(&expr);
        let replaced = expr.transform_down(|expr| {
            let at = part(&expr).and_then(|found| parts.iter().position(|known| known == found));
            Ok(at.map_or(Transformed::no(expr), |at| Transformed::yes(Expr::Column(column(at)))))
        });
        Ok(replaced?.update_data(|expr| name.restore(expr)))
    };
    let plan = plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(replace),
        _ => replace(expr),
    })?;
    plan.data.map_children(|input| {
        let computed = parts.iter().enumerate().map(|(at, part)| part.clone().alias(column(at).name));
        let exprs = columns(input.schema()).chain(computed).collect_vec();
        let builder = (0..parts.len()).map(column).try_fold(LogicalPlanBuilder::from(input).project(exprs)?, &then)?;
        builder.build().map(Transformed::yes)
    })
}

/// Repeats each input row for every element of each multi-value key, so that several keys multiply.
fn unnest_elements(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    hoist(plan, "$element", |expr| Marker::Element.argument(expr), |rows, list| rows.unnest_column(list))
}

/// The arrays, if `plan` is how DataFusion plans `UNNEST(..) AS alias`.
fn unnested_arrays(plan: &LogicalPlan) -> Option<&[Expr]> {
    match (plan, &plan.inputs()[..]) {
        (LogicalPlan::Unnest(_), [LogicalPlan::Projection(arrays)]) => {
            matches!(*arrays.input, LogicalPlan::EmptyRelation(_)).then_some(&arrays.expr)
        }
        (LogicalPlan::Subquery(lateral), _) => unnested_arrays(&lateral.subquery),
        (LogicalPlan::SubqueryAlias(alias), _) => unnested_arrays(&alias.input),
        (LogicalPlan::Projection(names), _)
            if names.expr.iter().all(|name| name.clone().unalias().try_as_col().is_some()) =>
        {
            unnested_arrays(&names.input)
        }
        _ => None,
    }
}

fn is_unnest(plan: &LogicalPlan) -> bool {
    unnested_arrays(plan).is_some_and(|arrays| arrays.iter().any(Expr::contains_outer))
}

/// `rows CROSS JOIN UNNEST(rows.a, rows.b)`: a row for each place in the longest array.
fn unnest_join(join: Join) -> Result<LogicalPlan> {
    let arrays = unnested_arrays(&join.right).unwrap_or_default();
    let condition = join.filter.clone().filter(|condition| *condition != lit(true));
    let null_handling = match join.join_type {
        _ if arrays.len() != join.right.schema().fields().len() => return plan_err!("UNNEST takes each array once"),
        JoinType::Inner => NullHandling::Drop,
        JoinType::Left if condition.is_none() => NullHandling::PreserveAndExpandEmpty,
        _ => return plan_err!("UNNEST takes CROSS JOIN, JOIN or LEFT JOIN … ON TRUE"),
    };
    let elements = (0..arrays.len()).map(|at| Column::new_unqualified(format!("$unnested{at}"))).collect_vec();
    let arrays = arrays
        .iter()
        .zip(&elements)
        .map(|(array, name)| strip_outer_reference(array.clone().unalias()).alias(&name.name));
    let outputs = elements.iter().zip(join.right.schema().iter());
    let outputs = outputs
        .map(|(element, (table, field))| Expr::Column(element.clone()).alias_qualified(table.cloned(), field.name()));
    let rows = LogicalPlanBuilder::from(join.left.clone())
        .project(columns(join.left.schema()).chain(arrays))?
        .unnest_columns_with_options(elements.clone(), UnnestOptions::new().with_null_handling(null_handling))?
        .project(columns(join.left.schema()).chain(outputs))?;
    condition.into_iter().try_fold(rows, LogicalPlanBuilder::filter)?.build()
}

/// Whether this is how DataFusion plans `INTERSECT ALL` or `EXCEPT ALL`, which ignores how often a row occurs.
fn keeps_duplicates(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNull
        && matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && !matches!(*join.left, LogicalPlan::Distinct(_))
}

/// Numbers the copies of each row on both sides, so that the nth copy matches only the nth.
fn pair_duplicates(mut join: Join) -> Result<LogicalPlan> {
    let numbered = |side: Arc<LogicalPlan>, name: &str| {
        let copy = row_number().partition_by(columns(side.schema()).collect()).build()?.alias(name);
        LogicalPlanBuilder::from(side).window([copy])?.build().map(Arc::new)
    };
    let outputs = columns(&join.schema);
    (join.left, join.right) = (numbered(join.left, "$left_copy")?, numbered(join.right, "$right_copy")?);
    join.on.push((ident("$left_copy"), ident("$right_copy")));
    LogicalPlanBuilder::from(LogicalPlan::Join(join).recompute_schema()?).project(outputs)?.build()
}

fn is_as_of(join: &Join) -> bool {
    join.filter.iter().flat_map(split_conjunction).any(|condition| Marker::AsOf.argument(condition).is_some())
}

/// The sides of `left op right`, one from each input, and the operator as it reads in that order.
fn sides(condition: &Expr, join: &Join) -> Result<Option<(Expr, Operator, Expr)>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return Ok(None) };
    let pair = find_valid_equijoin_key_pair(left, right, join.left.schema(), join.right.schema())?;
    Ok(pair.and_then(|(first, second)| Some((first.clone(), if first == **left { *op } else { op.swap()? }, second))))
}

/// Sorts both inputs into one sequence per key. Each left row then takes the last right row before it.
fn as_of_join(join: &Join) -> Result<LogicalPlan> {
    use Operator::*;
    let (mut keys, mut time) = (Vec::new(), None);
    for condition in join.filter.iter().flat_map(split_conjunction) {
        let matching = Marker::AsOf.argument(condition);
        match (matching, sides(matching.unwrap_or(condition), join)?) {
            (Some(_), Some((left, op @ (Gt | GtEq | Lt | LtEq), right))) => time = Some((left, op, right)),
            (Some(_), _) => return plan_err!("MATCH_CONDITION must compare the two tables with <, <=, > or >="),
            (None, Some((left, Eq, right))) => keys.push((left, right)),
            (None, _) if *condition == lit(true) => {}
            (None, _) => return plan_err!("the ON of an ASOF JOIN takes only equalities between the two tables"),
        }
    }
    let Some((left_time, op, right_time)) = time else { return plan_err!("ASOF JOIN needs a MATCH_CONDITION") };
    let key_count = keys.len();
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = keys.into_iter().chain([(left_time, right_time)]).unzip();

    // Both sides get the same layout: keys, time, side, and then the join's columns.
    let name = |at: usize| format!("$as_of{at}");
    let (time, is_right) = (ident(name(key_count)), ident(name(key_count + 1)));
    let value = |at: usize| ident(name(key_count + 2 + at));
    let left_width = join.left.schema().fields().len();
    let laid_out = |input: LogicalPlanBuilder, keys: Vec<Expr>, right: bool| {
        let values = columns(&join.schema).enumerate().map(|(at, column)| match (at >= left_width) == right {
            true => Ok(column),
            false => null(&column.get_type(&join.schema)?),
        });
        let exprs: Vec<_> = keys.into_iter().chain([lit(right)]).map(Ok).chain(values).try_collect()?;
        input.project(exprs.into_iter().enumerate().map(|(at, expr)| expr.alias(name(at))))?.build()
    };
    let comparable = right_keys.iter().fold(lit(true), |all, key| all.and(key.clone().is_not_null()));
    let left = laid_out(LogicalPlanBuilder::from(join.left.clone()), left_keys, false)?;
    let right = laid_out(LogicalPlanBuilder::from(join.right.clone()).filter(comparable)?, right_keys, true)?;

    // A left row without a time comes first, and so matches nothing.
    let order = vec![time.sort(matches!(op, Gt | GtEq), true), is_right.clone().sort(matches!(op, Gt | Lt), true)];
    let latest = |expr: Expr, name: String| {
        let call = Expr::from(WindowFunction::new(last_value_udaf(), vec![expr]));
        let call = call.partition_by((0..key_count).map(|at| ident(format!("$as_of{at}"))).collect());
        let call = call.order_by(order.clone()).window_frame(WindowFrame::new(Some(true)));
        Ok(call.filter(is_right.clone()).build()?.alias(name))
    };
    let matched = |at: usize| format!("$matched{at}");
    let windows = (left_width..join.schema.fields().len()).map(|at| latest(value(at), matched(at)));
    let windows = windows.chain([latest(is_right.clone(), "$matched".into())]).collect::<Result<Vec<_>>>()?;
    let wanted = match join.join_type {
        JoinType::Left => !is_right.clone(),
        _ => (!is_right.clone()).and(ident("$matched").is_not_null()),
    };
    let outputs = join.schema.iter().enumerate().map(|(at, (table, field))| {
        if at < left_width { value(at) } else { ident(matched(at)) }.alias_qualified(table.cloned(), field.name())
    });
    LogicalPlanBuilder::from(left).union(right)?.window(windows)?.filter(wanted)?.project(outputs)?.build()
}

fn null(data_type: &DataType) -> Result<Expr> {
    Ok(lit(ScalarValue::try_new_null(data_type)?))
}
