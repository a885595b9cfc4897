//! Decides what the holders run: the scan with its filters, and each operator above it that needs only their rows.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use itertools::Itertools;

use super::codec::Codec;
use super::exec::Estimate;
use super::proto::{Fragment, KeyGroup};
use super::{Attempt, Plan, ScatterExec};
use crate::planner::physical_expression;

/// A table's scan, as the planner asks for it.
pub(crate) struct Scan<'a> {
    pub table: &'a str,
    pub schema: &'a Schema,
    /// Places in `schema`.
    pub columns: Vec<usize>,
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
    pub skip_upsert: bool,
    pub groups: Vec<KeyGroup>,
    /// Whether the filters list primary keys.
    pub is_lookup: bool,
}

impl Scan<'_> {
    pub fn scattered(mut self, attempt: &Attempt) -> Result<Plan> {
        let written = self.filters.iter().cloned().map(unnormalize_col).map(|filter| {
            let bytes = Codec::new(attempt.query.terms.deadline).write_filter(&filter);
            bytes.ok_or(filter)
        });
        let (filters, kept): (Vec<_>, Vec<_>) = written.partition_result();
        let (kept, outputs) = (conjunction(kept), self.columns.len());
        for column in kept.iter().flat_map(Expr::column_refs) {
            let place = self.schema.index_of(&column.name)?;
            if !self.columns.contains(&place) {
                self.columns.push(place);
            }
        }
        let schema = Arc::new(self.schema.project(&self.columns)?);
        let limit = self.limit.filter(|_| kept.is_none());
        let filtered =
            self.filters.iter().flat_map(Expr::column_refs).flat_map(|it| self.schema.field_with_name(&it.name));
        let read = schema.fields().iter().map(|field| &**field).chain(filtered);
        let fragment = Fragment {
            types: read.map(|field| (field.name().clone(), field.data_type().to_string())).collect(),
            columns: schema.fields().iter().map(|field| field.name().clone()).collect(),
            filters,
            limit: limit.map(|limit| limit as u64),
            skip_upsert: self.skip_upsert,
            ..Fragment::default()
        };
        let mut scan = ScatterExec::new(attempt.query.clone(), fragment, attempt.route(self.groups)?, schema.clone());
        scan.estimate = Estimate { rows: 1, is_lookup: self.is_lookup, is_reduced: limit.is_some() };
        (scan.table, scan.explanation) = (self.table.to_owned(), attempt.explanation);
        let Some(kept) = kept else { return Ok(Arc::new(scan)) };
        let filter = FilterExecBuilder::new(physical_expression(&kept, &DFSchema::try_from(schema)?)?, Arc::new(scan));
        Ok(Arc::new(filter.apply_projection(Some((0..outputs).collect()))?.build()?))
    }
}

/// Runs before DataFusion's own physical rules, while operators still sit directly on their scans.
pub(super) fn push_into_scans(plan: Plan) -> Result<Plan> {
    plan.transform_up(|step| Ok(pushed(&step)?.map_or(Transformed::no(step), Transformed::yes))).data()
}

fn pushed(step: &Plan) -> Result<Option<Plan>> {
    let [input] = step.children()[..] else { return Ok(None) };
    let Some(scan) = input.downcast_ref::<ScatterExec>() else { return Ok(None) };
    let is_top = step.is::<SortExec>() && step.fetch().is_some();
    let is_partial = step.downcast_ref::<AggregateExec>().is_some_and(|aggregate| {
        *aggregate.mode() == AggregateMode::Partial && aggregate.aggr_expr().iter().all(|it| it.order_bys().is_empty())
    });
    if !(is_top || is_partial || step.is::<FilterExec>() || step.is::<ProjectionExec>() || step.is::<UnnestExec>()) {
        return Ok(None);
    }
    let Some(bytes) = Codec::new(scan.query.terms.deadline).write_step(step) else { return Ok(None) };
    let mut scan = scan.clone().with_output(step.schema(), 1);
    scan.fragment.steps.push(bytes);
    scan.estimate.is_reduced |= is_top || is_partial;
    let scan: Plan = Arc::new(scan);
    if !is_top {
        return Ok(Some(scan));
    }
    // The first rows of all are among the first rows of each.
    step.clone().replace_children(vec![scan], ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute)).map(Some)
}
