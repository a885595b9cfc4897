//! Moves the first phase of an aggregation, and the pruning of a top-N, into the scan below them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlan, ReplaceChildrenOptions};

use super::aggregate::{Aggregate, Aggregation};
use super::exec::{Output, ScanExec};
use super::top::TopN;

type Plan = Arc<dyn ExecutionPlan>;

/// Past this, finding the threshold costs more than it saves.
const LARGEST_TOP: usize = 100_000;

/// Runs before DataFusion's own physical rules, while operators still sit directly on their scans.
#[derive(Debug)]
pub(crate) struct FuseIntoScans;

impl PhysicalOptimizerRule for FuseIntoScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|plan| Ok(fused(&plan)?.map_or(Transformed::no(plan), Transformed::yes))).data()
    }

    fn name(&self) -> &str {
        "fuse_into_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// What replaces a sort with a limit, or a partial aggregation, that sits on a scan.
pub(crate) fn fused(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        let input = sort.fetch().map(|count| with_top(sort.input(), sort.expr(), count)).transpose()?.flatten();
        return input.map(|input| with_input(plan, input)).transpose();
    }
    let Some(partial) = plan.downcast_ref::<AggregateExec>() else { return Ok(None) };
    if *partial.mode() != AggregateMode::Partial || partial.group_expr().has_grouping_set() {
        return Ok(None);
    }
    let aggregates = partial.aggr_expr().iter().cloned().zip(partial.filter_expr().iter().cloned());
    let aggregates = aggregates.map(|(function, filter)| Aggregate { function, filter }).collect();
    aggregated(partial.input(), &partial.group_expr().input_exprs(), aggregates, partial.schema())
}

fn with_input(plan: &Plan, input: Plan) -> Result<Plan> {
    plan.clone().replace_children(vec![input], ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
}

/// A scan that gives every row that passes its filter, and the columns that it reads.
fn plain_scan(plan: &Plan) -> Option<(&ScanExec, &[usize])> {
    let scan = plan.downcast_ref::<ScanExec>()?;
    if let Output::Rows { columns, limit: None, top: None } = &scan.output { Some((scan, columns)) } else { None }
}

/// A scan that gives partial states of `schema`, if `input` is one that can.
fn aggregated(
    input: &Plan,
    keys: &[Arc<dyn PhysicalExpr>],
    aggregates: Vec<Aggregate>,
    schema: SchemaRef,
) -> Result<Option<Plan>> {
    let Some((scan, columns)) = plain_scan(input) else { return Ok(None) };
    if keys.iter().any(is_volatile) || aggregates.iter().any(|aggregate| !aggregate.function.order_bys().is_empty()) {
        return Ok(None);
    }
    let output =
        Output::States(Arc::new(Aggregation::new(&scan.selection, keys, aggregates, &scan.schema(), columns)?));
    Ok(Some(Arc::new(ScanExec::new(scan.selection.clone(), schema, output, scan.threads))))
}

/// `input` with its scan pruned to the contenders for the first `count` rows, if the first sort key allows.
fn with_top(input: &Plan, ordering: &LexOrdering, count: usize) -> Result<Option<Plan>> {
    fn prune(plan: &Plan, key: &Arc<dyn PhysicalExpr>, top: TopN) -> Result<Option<Plan>> {
        let Some(column) = key.downcast_ref::<Column>() else { return Ok(None) };
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let input = prune(projection.input(), &projection.expr()[column.index()].expr, top)?;
            return input.map(|input| with_input(plan, input)).transpose();
        }
        let Some((scan, columns)) = plain_scan(plan).filter(|_| has_words(plan.schema().field(column.index()))) else {
            return Ok(None);
        };
        let (mut scan, top) = (scan.clone(), Some(TopN { column: columns[column.index()], ..top }));
        scan.output = Output::Rows { columns: columns.to_vec(), limit: None, top };
        Ok(Some(Arc::new(scan)))
    }
    let top = TopN { column: 0, options: ordering.first().options, count, keeps_ties: ordering.len() > 1 };
    if (1..=LARGEST_TOP).contains(&count) { prune(input, &ordering.first().expr, top) } else { Ok(None) }
}

/// Whether a column of a scan is stored as words. Only virtual columns cannot be NULL.
pub(super) fn has_words(field: &Field) -> bool {
    use DataType::*;
    field.is_nullable() && matches!(field.data_type(), Int32 | Int64 | Float32 | Float64 | Boolean | Timestamp(..))
}
