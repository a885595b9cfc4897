//! Plans a single-table statement by a few rules, as DataFusion's optimizers take longer than a small query runs.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, internal_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::{NamePreserver, unnormalize_cols};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, FetchType, Limit, LogicalPlan, Operator, SkipType, TableScan,
    TableScanBuilder,
};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, create_physical_sort_exprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use itertools::Itertools;

use super::expression::execution_props;
use super::{Folder, physical_expression};
use crate::dialect::with_checked_casts;
use crate::scan::{SnapshotTable, counting_distinct_integers, fused};

/// A sort that keeps only its first rows holds them in memory. Past this many, a whole sort, which can spill, is used.
const LARGEST_HEAP_SORT: usize = 20_000;

/// Whether the plan is a chain of filters, projections, aggregations, sorts and limits over one table.
pub(super) fn applies(plan: &LogicalPlan) -> bool {
    let is_simple = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) => false,
            Expr::GroupingSet(_) => false,
            Expr::AggregateFunction(call) => call.params.order_by.is_empty(),
            _ => !expr.is_volatile_node(),
        })
    };
    let input = match plan {
        LogicalPlan::TableScan(_) => return true,
        LogicalPlan::Limit(limit) if bounds(limit).is_some() => &limit.input,
        LogicalPlan::Sort(sort) => &sort.input,
        LogicalPlan::Distinct(Distinct::All(input)) if matches!(**input, LogicalPlan::Projection(_)) => input,
        LogicalPlan::Projection(projection) => &projection.input,
        LogicalPlan::Aggregate(aggregate) if !counts_distinct_by_hashing(aggregate) => &aggregate.input,
        LogicalPlan::Filter(filter) if SnapshotTable::takes(&filter.predicate) => &filter.input,
        _ => return false,
    };
    let hard = |expr: &Expr| expr.exists(|expr| is_simple(expr).map(|simple| !simple));
    let searched = plan
        .apply_expressions(|expr| Ok(if hard(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }));
    matches!(searched, Ok(TreeNodeRecursion::Continue)) && applies(input)
}

/// The optimizer turns these into groupings, which use dictionary ids and can spill.
fn counts_distinct_by_hashing(aggregate: &Aggregate) -> bool {
    let is_distinct = |expr: &Expr| Ok(matches!(expr, Expr::AggregateFunction(call) if call.params.distinct));
    let has_faster_form =
        |call| aggregate.group_expr.is_empty() && counting_distinct_integers(call, aggregate.input.schema()).is_some();
    aggregate.aggr_expr.iter().any(|call| call.exists(is_distinct).unwrap_or(true) && !has_faster_form(call))
}

/// The rows to skip, and the most to give.
fn bounds(limit: &Limit) -> Option<(usize, Option<usize>)> {
    match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch)) => Some((skip, fetch)),
        _ => None,
    }
}

/// Coerces and folds expressions, turns `DISTINCT` into grouping, and pushes filters, limits and columns down.
pub(super) fn optimize(plan: LogicalPlan, folder: Folder) -> Result<LogicalPlan> {
    push_down(plan, None, HashSet::new(), folder)
}

/// The nodes above need at most `fetch` rows of `plan`, and only the columns named in `needed`.
fn push_down(
    plan: LogicalPlan,
    fetch: Option<usize>,
    mut needed: HashSet<String>,
    folder: Folder,
) -> Result<LogicalPlan> {
    let mut plan = match plan {
        LogicalPlan::TableScan(scan) => return narrowed(scan, Vec::new(), fetch, &needed),
        LogicalPlan::Distinct(Distinct::All(input)) => match Arc::unwrap_or_clone(input) {
            LogicalPlan::Projection(rows) => {
                LogicalPlan::Aggregate(Aggregate::try_new_with_schema(rows.input, rows.expr, Vec::new(), rows.schema)?)
            }
            other => return internal_err!("DISTINCT over {other}"),
        },
        other => other,
    };
    plan = prepare_expressions(plan, folder)?;
    let input_fetch = match &mut plan {
        LogicalPlan::Filter(filter) if let LogicalPlan::TableScan(scan) = filter.input.as_ref() => {
            let scan = scan.clone();
            return narrowed(scan, split_conjunction_owned(std::mem::take(&mut filter.predicate)), fetch, &needed);
        }
        LogicalPlan::Limit(limit) => bounds(limit).and_then(|(skip, fetch)| skip.checked_add(fetch?)),
        LogicalPlan::Projection(_) => fetch,
        LogicalPlan::Sort(sort) => {
            sort.fetch = fetch.filter(|rows| (1..=LARGEST_HEAP_SORT).contains(rows));
            None
        }
        _ => None,
    };
    if matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_)) {
        needed.clear();
    }
    plan.apply_expressions(|expr| {
        needed.extend(expr.column_refs().into_iter().map(|column| column.name.clone()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let push = |input| push_down(input, input_fetch, std::mem::take(&mut needed), folder).map(Transformed::yes);
    Ok(plan.map_children(push)?.data)
}

/// The scan takes every filter that is not volatile, and applies it exactly.
fn narrowed(
    scan: TableScan,
    filters: Vec<Expr>,
    fetch: Option<usize>,
    needed: &HashSet<String>,
) -> Result<LogicalPlan> {
    let schema = scan.source.schema();
    let mut projection = scan.projection;
    projection.iter_mut().for_each(|columns| columns.retain(|&at| needed.contains(schema.field(at).name())));
    let builder = TableScanBuilder::new(scan.table_name, scan.source).with_projection(projection);
    builder.with_filters(filters).with_fetch(fetch).build().map(LogicalPlan::TableScan)
}

fn prepare_expressions(plan: LogicalPlan, folder: Folder) -> Result<LogicalPlan> {
    let Some(schema) = plan.inputs().first().map(|input| input.schema().clone()) else { return Ok(plan) };
    let names = NamePreserver::new(&plan);
    let prepared = plan.map_expressions(|expr| {
        if is_ready(&expr, &schema) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let simplifier = folder.simplifier(&schema);
        let simplify = |expr| if is_ready(&expr, &schema) { Ok(expr) } else { simplifier.simplify(expr) };
        let expr = match with_checked_casts(simplifier.coerce(expr, &schema)?, &schema)?.data {
            // Simplifying the call itself could leave something that is no aggregate.
            call @ Expr::AggregateFunction(_) => call.map_children(|expr| simplify(expr).map(Transformed::yes))?.data,
            other => simplify(other)?,
        };
        Ok(Transformed::yes(name.restore(expr)))
    });
    Ok(prepared?.data)
}

/// Whether there is plainly nothing to coerce or fold, as with most of what small queries have.
fn is_ready(expr: &Expr, schema: &DFSchemaRef) -> bool {
    let tests_column = |column: &Expr, literals: &mut dyn Iterator<Item = &Expr>| {
        let data_type = column.try_as_col().and_then(|_| column.get_type(schema).ok());
        let mut types = literals.map(|literal| literal.as_literal().map(|value| value.data_type()));
        data_type.is_some() && types.all(|other| other == data_type)
    };
    let is_ready_test = |expr: &Expr| !matches!(expr, Expr::Column(_) | Expr::Literal(..)) && is_ready(expr, schema);
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Alias(alias) => is_ready(&alias.expr, schema),
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
            is_ready_test(&binary.left) && is_ready_test(&binary.right)
        }
        Expr::BinaryExpr(binary) => {
            binary.op.negate().is_some() && tests_column(&binary.left, &mut [&*binary.right].into_iter())
        }
        Expr::InList(list) => tests_column(&list.expr, &mut list.list.iter()),
        Expr::Between(between) => tests_column(&between.expr, &mut [&*between.low, &*between.high].into_iter()),
        _ => false,
    }
}

/// The physical form of an optimized plan. It has one partition: the scan brings in other threads by itself.
pub(super) async fn lower(plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
    let [logical_input] = plan.inputs()[..] else {
        let LogicalPlan::TableScan(scan) = plan else { return internal_err!("no short path for {plan}") };
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        return source_as_provider(&scan.source)?.scan(session, scan.projection.as_ref(), &filters, scan.fetch).await;
    };
    let (input, schema) = (Box::pin(lower(logical_input, session)).await?, logical_input.schema());
    Ok(match plan {
        LogicalPlan::Filter(filter) => {
            Arc::new(FilterExec::try_new(physical_expression(&filter.predicate, schema)?, input)?)
        }
        LogicalPlan::Projection(projection) => {
            let unchanged =
                |(at, expr): (usize, &Expr)| column_of(expr).and_then(|c| schema.maybe_index_of_column(c)) == Some(at);
            // Names do not matter here, as the nodes above find their columns by position.
            if projection.expr.len() == schema.fields().len() && projection.expr.iter().enumerate().all(unchanged) {
                return Ok(input);
            }
            let physical = input.schema();
            let rename = |expr: Arc<dyn PhysicalExpr>| {
                let at = expr.downcast_ref::<Column>().map(Column::index);
                Ok(at.map_or(Transformed::no(expr), |at| {
                    Transformed::yes(Arc::new(Column::new(physical.field(at).name(), at)) as _)
                }))
            };
            // A projection does check the names of its columns, which a skipped one below may have left as they were.
            let exprs = named_expressions(&projection.expr, schema, plan)?.into_iter();
            let exprs =
                exprs.map(|(expr, name)| Ok((expr.transform_up(rename)?.data, name))).collect::<Result<Vec<_>>>()?;
            Arc::new(ProjectionExec::try_new(exprs, input)?)
        }
        LogicalPlan::Aggregate(aggregate) => lower_aggregate(plan, aggregate, input)?,
        LogicalPlan::Sort(sort) => {
            let keys = create_physical_sort_exprs(&sort.expr, schema, &execution_props(), &Default::default())?;
            let Some(keys) = LexOrdering::new(keys) else { return Ok(input) };
            let sorted = Arc::new(SortExec::new(keys, input).with_fetch(sort.fetch)) as _;
            fused(&sorted)?.unwrap_or(sorted)
        }
        LogicalPlan::Limit(limit) if let Some((skip, fetch)) = bounds(limit) => {
            Arc::new(GlobalLimitExec::new(input, skip, fetch))
        }
        other => return internal_err!("no short path for {other}"),
    })
}

fn column_of(expr: &Expr) -> Option<&datafusion::common::Column> {
    match expr {
        Expr::Alias(alias) => column_of(&alias.expr),
        other => other.try_as_col(),
    }
}

type NamedExpression = (Arc<dyn PhysicalExpr>, String);

/// `exprs` give the first columns of `plan`.
fn named_expressions(exprs: &[Expr], input: &DFSchemaRef, plan: &LogicalPlan) -> Result<Vec<NamedExpression>> {
    let names = plan.schema().fields().iter().map(|field| field.name().clone());
    exprs.iter().zip(names).map(|(expr, name)| Ok((physical_expression(expr, input)?, name))).collect()
}

fn lower_aggregate(
    plan: &LogicalPlan,
    aggregate: &Aggregate,
    input: Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (logical, physical) = (aggregate.input.schema(), input.schema());
    let (props, context) = (execution_props(), PhysicalPlanningContext::default());
    let keys = PhysicalGroupBy::new_single(named_expressions(&aggregate.group_expr, logical, plan)?);
    let lowered =
        aggregate.aggr_expr.iter().zip(&plan.schema().fields()[aggregate.group_expr.len()..]).map(|(call, field)| {
            let faster = aggregate.group_expr.is_empty().then(|| counting_distinct_integers(call, logical)).flatten();
            let builder =
                LoweredAggregateBuilder::new(faster.as_ref().unwrap_or(call), logical, &physical, &props, &context);
            builder.with_name(field.name()).build()
        });
    let (calls, filters): (Vec<_>, Vec<_>) = lowered.map_ok(|call| (call.aggregate, call.filter)).try_collect()?;
    let stage = |mode, keys, input| {
        AggregateExec::try_new(mode, keys, calls.clone(), filters.clone(), input, physical.clone()).map(Arc::new)
    };
    let (final_keys, partial) = (keys.as_final(), stage(AggregateMode::Partial, keys, input)? as _);
    Ok(stage(AggregateMode::Final, final_keys, fused(&partial)?.unwrap_or(partial))?)
}
