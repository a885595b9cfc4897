//! Finds how finely an expression looks at its columns: `dateTrunc('day', ts)` needs only the day of `ts`.

use std::sync::Arc;

use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::PhysicalExpr;
use gamay_segment::{Filter, ValueTest};
use gamay_spec::{DAY_MS, Dimension, TIME_BUCKETS, Table, bucket_width};
use itertools::Itertools;

/// Rows that agree in these give the same result. `places` leads from the expression's columns to the table's.
pub(super) fn dimensions_of(expr: &Arc<dyn PhysicalExpr>, places: &[usize]) -> Vec<Dimension> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return vec![Dimension::exact(places[column.index()])];
    }
    if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>()
        && let ("dateTrunc" | "timestampTrunc", [unit, time]) = (call.name(), call.args())
        && let Some(Some(unit)) = unit.downcast_ref::<Literal>().and_then(|unit| unit.value().try_as_str())
        && let (Some(width), Some(time)) = (bucket_width(unit), time.downcast_ref::<Column>())
    {
        return vec![Dimension { column: places[time.index()], width }];
    }
    expr.children().into_iter().flat_map(|child| dimensions_of(child, places)).collect()
}

/// The columns of which `keys` need no more than a timestamp index has, each with its name.
pub(super) fn indexed_buckets(
    table: &Table,
    keys: &[Arc<dyn PhysicalExpr>],
    places: &[usize],
) -> Vec<(Dimension, String)> {
    let widths = |column: usize| table.columns.get(column).map_or(&[][..], |column| &column.indexing.time_buckets);
    if places.iter().all(|&column| widths(column).is_empty()) {
        return Vec::new();
    }
    let needed = keys.iter().flat_map(|key| dimensions_of(key, places));
    let finest = needed.sorted_by_key(|time| time.width).unique_by(|time| time.column);
    let indexed = finest.filter(|time| widths(time.column).iter().any(|width| time.width % width == 0));
    indexed.map(|time| (time, table.columns[time.column].name.clone())).collect()
}

/// Rows that agree in these all pass, or all fail.
pub(super) fn dimensions_of_filter(filter: &Filter) -> Vec<Dimension> {
    match filter {
        Filter::All(parts) | Filter::Any(parts) => parts.iter().flat_map(dimensions_of_filter).collect(),
        &Filter::Values { column, test: ValueTest::Between(low, high), .. } => {
            let is_aligned = |&width: &i64| {
                (low == i64::MIN || low % width == 0) && high.checked_add(1).is_none_or(|end| end % width == 0)
            };
            let widest = TIME_BUCKETS.iter().map(|&(_, width)| width).filter(is_aligned).max();
            vec![Dimension { column, width: widest.unwrap_or(1) }]
        }
        &(Filter::Values { column, .. } | Filter::Json { column, .. }) => vec![Dimension::exact(column)],
        &Filter::Null { column, .. } => vec![Dimension { column, width: DAY_MS }],
        Filter::Expression(predicate) | Filter::Search { scan: predicate, .. } => {
            predicate.inputs().iter().copied().map(Dimension::exact).collect()
        }
    }
}
