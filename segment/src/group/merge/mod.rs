//! Resolves the rows that depend on what is stored: partial updates, deletes by key, unchanged placeholders, several
//! comparison columns and the out-of-order options. It gives one row for each key that the batch changes.
//!
//! `plan` decides what each row does to its key, from versions alone. `columns` then carries that out a column at a
//! time, in *waves* that each hold a key at most once. Stored values are read only where they survive or combine.

mod columns;
mod combine;
mod picks;
mod plan;
mod replay;
mod stamps;

pub(crate) use combine::combine;
use itertools::Itertools;

use self::plan::Plan;
use super::Group;
use super::apply::{Applied, Resolved, to_cells};
use super::batch::{Rejected, Rows};
use crate::cells::Cells;
use crate::error::Result;
use crate::layout::Layout;

/// In a reject's reason, between the column and the cause.
pub(super) const FAULT: &str = " cannot be merged";

pub(super) fn is_needed(layout: &Layout, rows: &Rows) -> bool {
    let any = |flags: &Option<arrow::buffer::BooleanBuffer>| flags.as_ref().is_some_and(|f| f.count_set_bits() > 0);
    layout.upsert().is_some_and(|upsert| {
        upsert.partial.is_some()
            || upsert.comparison_columns.len() > 1
            || upsert.drop_out_of_order
            || upsert.out_of_order_column.is_some()
            || any(&rows.erases)
            || rows.unchanged.iter().any(any)
    })
}

/// The caller holds the group's turn until it has published the result.
pub(super) fn resolve(
    group: &Group,
    mut rows: Rows,
    source: i64,
    rejected: &mut Vec<Rejected>,
    applied: &mut Applied,
) -> Result<Option<Resolved>> {
    let layout = &group.layout;
    // A row that cannot be merged must leave no trace in any column, so the merge runs again without it.
    let mut rounds = 0;
    loop {
        let key_cells = key_cells(layout, &rows)?;
        let keys = group.hasher.keys(key_cells.iter().collect());
        let state = group.read()?;
        let plan = Plan::new(layout, &rows, &keys, source, state.rows().find(&keys).collect(), state.truncated_at)?;
        drop(state);
        let late = plan.late;
        match columns::merge(layout, &rows, plan)? {
            Ok(columns::Merged { resolved, unknown }) => {
                rejected.extend(unknown.into_iter().map(|(row, reason)| (rows.records[row], reason)));
                (applied.rows, applied.late) = (rows.len(), late);
                return Ok((!resolved.deletes.is_empty()).then_some(resolved));
            }
            // A key's first bad row may be what made its later ones fail, so only that one is sure.
            Err(mut faults) => {
                rounds += 1;
                faults.sort_by_key(|&(row, _)| row);
                faults = match rounds {
                    // Some key has several, and a round for each would take quadratic time.
                    2 => replay::faults(group, &rows, &keys, source)?,
                    _ => faults.into_iter().unique_by(|&(row, _)| keys.hashes[row].spread()).collect(),
                };
                rows = rows.without(faults, rejected)?;
            }
        }
    }
}

fn key_cells(layout: &Layout, rows: &Rows) -> Result<Vec<Cells>> {
    to_cells(&layout.key.iter().map(|&at| rows.columns[at].clone()).collect_vec())
}
