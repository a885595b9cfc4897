//! Finds every row of a batch that cannot be merged, by merging a wave at a time into a store that is thrown away.

use hashbrown::HashMap;

use super::columns::{self, Faults, Merged};
use super::key_cells;
use super::plan::Plan;
use crate::error::Result;
use crate::group::Group;
use crate::group::apply::Contest;
use crate::group::batch::Rows;
use crate::group::store::{Keys, Store, Verdict};
use crate::segment::SegmentBuilder;

/// A row is judged against what the good rows before it have made of its key.
pub(super) fn faults(group: &Group, rows: &Rows, keys: &Keys, source: i64) -> Result<Faults> {
    let (layout, mut faults) = (&group.layout, Faults::new());
    let mut merged = Store::restore(layout.clone(), &group.hasher, Vec::new())?;
    let mut builder = SegmentBuilder::new(layout.clone(), &"replay");
    for mut wave in waves(keys) {
        while !wave.is_empty() {
            let rows = rows.take(&wave)?;
            let key_cells = key_cells(layout, &rows)?;
            let (keys, state) = (group.hasher.keys(key_cells.iter().collect()), group.read()?);
            let found = merged.find(&keys).zip(state.rows().find(&keys)).map(|(merged, stored)| merged.or(stored));
            let plan = Plan::new(layout, &rows, &keys, source, found.collect(), state.truncated_at)?;
            drop(state);
            match columns::merge(layout, &rows, plan)? {
                Ok(Merged { resolved, .. }) if resolved.deletes.is_empty() => break,
                Ok(Merged { resolved, .. }) => {
                    let keys = group.hasher.keys(layout.key.iter().map(|&column| &resolved.cells[column]).collect());
                    let loses = |at: usize| matches!(&resolved.contest, Contest::Wins(wins) if !wins[at]);
                    let deletes = |at| resolved.deletes.value(at);
                    merged.publish(builder.append(&resolved.cells), &keys, loses, deletes, |_, _| Verdict::Replaces);
                    break;
                }
                Err(found) => {
                    let mut is_bad = vec![false; wave.len()];
                    found.iter().for_each(|&(at, _)| is_bad[at] = true);
                    faults.extend(found.into_iter().map(|(at, reason)| (wave[at], reason)));
                    wave = wave.into_iter().zip(is_bad).filter(|&(_, is_bad)| !is_bad).map(|(row, _)| row).collect();
                }
            }
        }
    }
    Ok(faults)
}

/// Wave `n` holds each key's `n`th row. Keys whose hashes collide take turns as if they were one.
fn waves(keys: &Keys) -> Vec<Vec<usize>> {
    let (mut waves, mut counts) = (Vec::<Vec<_>>::new(), HashMap::<_, usize>::new());
    for (row, hash) in keys.hashes.iter().enumerate() {
        let count = counts.entry(hash.spread()).or_default();
        waves.resize_with(waves.len().max(*count + 1), Vec::new);
        waves[*count].push(row);
        *count += 1;
    }
    waves
}
