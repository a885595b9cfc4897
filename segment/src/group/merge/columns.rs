//! Carries a plan out on every column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryBuilder, BooleanArray, UInt32Array};
use arrow::compute::take;
use gamay_spec::Strategy;
use itertools::{Itertools, izip};

use super::combine::combine;
use super::picks::{Pick, Picks};
use super::plan::{Action, Plan, Slot, Step};
use super::stamps::{FLOOR, StampId};
use crate::cells::Cells;
use crate::error::{Result, SegmentError};
use crate::group::apply::{Contest, Resolved, to_cells};
use crate::group::batch::{Rows, missing_value, needs_value};
use crate::layout::Layout;
use crate::{Expression, bisect};

/// Rows of the batch, each with a reason.
pub(super) type Faults = Vec<(usize, String)>;

pub(super) struct Merged {
    pub resolved: Resolved,
    /// Rows that were stored, but asked to keep a value that the table does not have.
    pub unknown: Faults,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    /// Keys, and the out-of-order flag.
    AlwaysNew,
    Version {
        lane: usize,
    },
    Value(&'a Strategy),
}

struct MergingColumn<'a> {
    role: Role<'a>,
    picks: Picks<'a>,
    /// For each slot, the update that set its value; `None` if none has.
    set_by: Vec<Option<StampId>>,
}

struct Merge<'a> {
    layout: &'a Layout,
    rows: &'a Rows,
    plan: &'a Plan,
    columns: Vec<MergingColumn<'a>>,
    faults: Faults,
    unknown: Faults,
}

/// Gives the merged rows, or else the rows that cannot be merged.
pub(super) fn merge(layout: &Layout, rows: &Rows, plan: Plan) -> Result<Result<Merged, Faults>> {
    let mut merge = Merge { layout, rows, plan: &plan, columns: Vec::new(), faults: Vec::new(), unknown: Vec::new() };
    merge.load()?;
    for wave in &plan.waves {
        let custom = merge.evaluate_custom(wave)?;
        (0..merge.columns.len()).try_for_each(|column| merge.step_column(column, wave))?;
        for (column, steps, results) in custom {
            merge.set_combined(column, &steps, results);
        }
        merge.check_not_null(wave);
    }
    let resolved = merge.finish()?;
    Ok(if merge.faults.is_empty() { Ok(Merged { resolved, unknown: merge.unknown }) } else { Err(merge.faults) })
}

impl<'a> Merge<'a> {
    fn role(&self, column: usize) -> Role<'a> {
        let upsert = self.layout.upsert().expect("only upsert tables merge");
        if self.layout.key.contains(&column) || upsert.out_of_order_column == Some(column) {
            Role::AlwaysNew
        } else if let Some(lane) = upsert.comparison_columns.iter().position(|&at| at == column) {
            Role::Version { lane }
        } else {
            Role::Value(upsert.partial.as_ref().map_or(&Strategy::Overwrite, |strategies| &strategies[column]))
        }
    }

    /// Starts every slot from its stored winner.
    fn load(&mut self) -> Result<()> {
        let Self { layout, rows, plan, .. } = *self;
        let (mut slot_of_place, mut first_picks) = (vec![0; plan.stored.len()], Vec::new());
        for (slot, &Slot { stored, .. }) in plan.slots.iter().enumerate() {
            stored.inspect(|&(place, _)| slot_of_place[place] = slot);
            first_picks.push(stored.map_or(Pick::Null, |(place, _)| Pick::Stored(place as u32)));
        }
        let first_stamps = plan.slots.iter().map(|slot| slot.stored.map(|(_, stamp)| stamp)).collect_vec();
        let by_segment = plan.stored.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
        let by_segment = by_segment.map(|run| (&run[0].0, run.iter().map(|(_, row)| *row).collect_vec())).collect_vec();
        for (at, new) in rows.columns.iter().enumerate() {
            let (role, mut picks, mut set_by) = (self.role(at), first_picks.clone(), first_stamps.clone());
            // Where an update can set NULL, a stored NULL has a version like any value.
            let (clears, mut first_place) = (matches!(role, Role::Value(Strategy::ForceOverwrite)), 0);
            for (segment, stored_rows) in by_segment.iter().filter(|_| !clears) {
                if let Some(nulls) = segment.column(at)?.nulls_of(stored_rows) {
                    for slot in (!nulls.inner()).set_indices().map(|row| slot_of_place[first_place + row]) {
                        (picks[slot], set_by[slot]) = (Pick::Null, None);
                    }
                }
                first_place += stored_rows.len();
            }
            let is_flag = layout.upsert().is_some_and(|upsert| upsert.out_of_order_column == Some(at));
            let new = if is_flag { self.late_flags() } else { new.clone() };
            self.columns.push(MergingColumn { role, picks: Picks::new(at, new, &plan.stored, picks), set_by });
        }
        let mut column_of_id = vec![None; layout.column_history().len()];
        layout.column_ids.iter().enumerate().for_each(|(at, &id)| column_of_id[usize::from(id)] = Some(at));
        for &(slot, id, stamp) in &plan.column_stamps {
            let Some(&Some(at)) = column_of_id.get(usize::from(id)) else { continue };
            self.columns[at].set_by[slot] = stamp;
            if stamp.is_none() {
                self.columns[at].picks.set(slot, Pick::Null);
            }
        }
        Ok(())
    }

    fn late_flags(&self) -> ArrayRef {
        let mut late = vec![false; self.rows.len()];
        self.plan.waves.iter().flatten().for_each(|step| late[step.row] = step.late);
        Arc::new(BooleanArray::from(late))
    }

    fn step_column(&mut self, at: usize, wave: &[Step]) -> Result<()> {
        let (rows, stamps, column) = (self.rows, &self.plan.stamps, &mut self.columns[at]);
        let (nulls, mut combining) = (column.picks.new.nulls().cloned(), Vec::new());
        for step in wave {
            let held = column.set_by[step.slot];
            let has_value = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(step.row));
            let is_behind = || held.is_some_and(|held| stamps.is_before(step.stamp, held).unwrap_or(step.late));
            let clears =
                || matches!(column.role, Role::Value(Strategy::ForceOverwrite)) && rows.present[at].value(step.row);
            let takes = match (column.role, step.action) {
                (Role::AlwaysNew, _) => true,
                (_, Action::Keep) | (Role::Version { .. }, Action::Erase) => false,
                (Role::Version { lane }, _) => {
                    usize::from(stamps[step.stamp].lane) == lane && (!step.late || step.action == Action::Replace)
                }
                (Role::Value(_), Action::Erase) => true,
                _ if rows.is_unchanged(at, step.row) => {
                    if held.is_none() {
                        self.unknown.push((step.row, unknown_value(&self.layout.table.columns[at].name)));
                    }
                    false
                }
                (_, Action::Replace) => true,
                (Role::Value(Strategy::Custom(_)), _) => false,
                _ if !has_value => clears() && !is_behind(),
                _ if held.is_none() => true,
                (Role::Value(Strategy::Overwrite | Strategy::ForceOverwrite), _) => !is_behind(),
                (Role::Value(Strategy::Ignore), _) => is_behind(),
                _ => {
                    combining.push(*step);
                    false
                }
            };
            if takes {
                let erased = step.action == Action::Erase && !matches!(column.role, Role::AlwaysNew);
                column.set_by[step.slot] = (!erased && (has_value || clears())).then_some(step.stamp);
                column.picks.set(step.slot, if has_value && !erased { Pick::New(step.row as u32) } else { Pick::Null });
            }
        }
        if let (Role::Value(strategy), false) = (column.role, combining.is_empty()) {
            let (spec, inputs) =
                (&self.layout.table.columns[at], [self.old_values(at, &combining)?, self.new_values(at, &combining)?]);
            let rows: Vec<_> = combining.iter().map(|step| step.row).collect();
            let results = self
                .isolating_faults(at, &inputs, &rows, &|inputs, _| combine(strategy, spec, &inputs[0], &inputs[1]))?;
            self.set_combined(at, &combining, results);
        }
        Ok(())
    }

    fn old_values(&self, column: usize, steps: &[Step]) -> Result<ArrayRef> {
        self.columns[column].picks.values(&steps.iter().map(|step| step.slot).collect_vec())
    }

    fn new_values(&self, column: usize, steps: &[Step]) -> Result<ArrayRef> {
        let rows = UInt32Array::from_iter_values(steps.iter().map(|step| step.row as u32));
        Ok(take(&self.columns[column].picks.new, &rows, None)?)
    }

    fn set_combined(&mut self, column: usize, steps: &[Step], results: ArrayRef) {
        let column = &mut self.columns[column];
        for (row, step) in steps.iter().enumerate() {
            column.set_by[step.slot] = results.is_valid(row).then_some(step.stamp);
        }
        column.picks.set_combined(&steps.iter().map(|step| step.slot).collect_vec(), results);
    }

    /// Custom merges see the old row as it was before the wave.
    fn evaluate_custom(&mut self, wave: &[Step]) -> Result<Vec<(usize, Vec<Step>, ArrayRef)>> {
        let (width, mut results) = (self.columns.len(), Vec::new());
        for (column, expression) in &self.layout.functions.custom {
            let merges = |step: &&Step| step.action == Action::Merge && !self.rows.is_unchanged(*column, step.row);
            let steps = wave.iter().filter(merges).copied().collect_vec();
            let input = |&at: &usize| {
                if at < width { self.old_values(at, &steps) } else { self.new_values(at - width, &steps) }
            };
            if !steps.is_empty() {
                let inputs: Vec<_> = expression.inputs().iter().map(input).try_collect()?;
                let values =
                    self.evaluate(*column, &**expression, &inputs, &steps.iter().map(|step| step.row).collect_vec())?;
                results.push((*column, steps, values));
            }
        }
        Ok(results)
    }

    fn evaluate(
        &mut self,
        column: usize,
        expression: &dyn Expression,
        inputs: &[ArrayRef],
        rows: &[usize],
    ) -> Result<ArrayRef> {
        self.isolating_faults(column, inputs, rows, &|inputs, count| expression.evaluate(inputs.to_vec(), count))
    }

    /// The rows on which the function fails become faults, and get NULL.
    fn isolating_faults(
        &mut self,
        column: usize,
        inputs: &[ArrayRef],
        rows: &[usize],
        function: &dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let spec = &self.layout.table.columns[column];
        let evaluate = |run: Range<usize>| match run.len() == rows.len() {
            true => function(inputs, rows.len()),
            false => function(&inputs.iter().map(|input| input.slice(run.start, run.len())).collect_vec(), run.len()),
        };
        let fail = |at: usize, error: &SegmentError| {
            self.faults.push((rows[at], format!("column `{}`{}: {error}", spec.name, super::FAULT)));
        };
        Ok(bisect(rows.len(), &spec.arrow_type(), evaluate, fail)?)
    }

    fn check_not_null(&mut self, wave: &[Step]) {
        let derived = &self.layout.functions.post_merge;
        for (at, spec) in self.layout.table.columns.iter().enumerate() {
            if needs_value(spec) && derived.iter().all(|(column, _)| *column != at) {
                let lacking = wave.iter().filter(|step| !step.deletes && self.columns[at].picks.is_null(step.slot));
                self.faults.extend(lacking.map(|step| (step.row, missing_value(spec))));
            }
        }
    }

    fn finish(&mut self) -> Result<Resolved> {
        let (layout, slots) = (self.layout, &self.plan.slots);
        let changed = (0..slots.len()).filter(|&slot| slots[slot].steps > 0).collect_vec();
        let values = self.columns.iter().map(|column| column.picks.values(&changed)).try_collect()?;
        let mut values = layout.with_defaults(values)?;
        let live = changed.iter().positions(|&slot| slots[slot].live).map(|at| at as u32).collect_vec();
        let (last_rows, mut ranks) = (live.iter().map(|&at| slots[changed[at as usize]].last_row).collect_vec(), 0..);
        let rank_among_live: UInt32Array =
            changed.iter().map(|&slot| slots[slot].live.then(|| ranks.next()).flatten()).collect();
        let live = UInt32Array::from(live);
        for (column, expression) in layout.functions.post_merge.iter().filter(|_| !live.is_empty()) {
            let inputs: Vec<_> = expression.inputs().iter().map(|&at| take(&values[at], &live, None)).try_collect()?;
            values[*column] =
                take(&self.evaluate(*column, &**expression, &inputs, &last_rows)?, &rank_among_live, None)?;
        }
        let mut cells = to_cells(&layout.with_defaults(values)?)?;
        let orders = changed.iter().map(|&slot| slots[slot].order.unwrap_or_default());
        let (times, sources) = orders.map(|order| (order.time_us, order.source)).unzip();
        cells.extend([Cells::words(times), Cells::words(sources)]);
        if cells.len() < layout.columns.len() {
            cells.push(self.encode_versions(&changed)?);
        }
        let deletes = changed.iter().map(|&slot| !slots[slot].live).collect();
        Ok(Resolved {
            cells,
            deletes,
            contest: Contest::Wins(changed.iter().map(|&slot| !slots[slot].loses).collect()),
        })
    }

    /// Lists the columns whose state `load` could not work out from the stored row.
    fn encode_versions(&self, slots: &[usize]) -> Result<Cells> {
        let (mut versions, mut listed, mut bytes) = (BinaryBuilder::new(), Vec::new(), Vec::new());
        let Self { layout, plan, .. } = *self;
        // For each column: whether to list it when it is unset, and when its stamp is not the row's.
        let rules = self.columns.iter().zip(&layout.table.columns).map(|(column, spec)| match column.role {
            Role::Value(Strategy::ForceOverwrite) => (true, true),
            Role::Value(strategy) => {
                (spec.default.is_some(), matches!(strategy, Strategy::Overwrite | Strategy::Ignore))
            }
            _ => (false, false),
        });
        let rules = izip!(&self.columns, &layout.column_ids, rules).collect_vec();
        for &slot in slots {
            let row_stamp = plan.row_stamp(slot);
            listed.extend(plan.slots[slot].floor.map(|floor| (Some(floor), FLOOR)));
            // Neighbouring columns tend to be set together.
            let mut last = (None, false);
            for &(column, &id, (if_unset, if_older)) in &rules {
                let set_by = column.set_by[slot];
                if set_by != last.0 {
                    last = (set_by, set_by.is_some_and(|stamp| plan.stamps[stamp] != row_stamp));
                }
                if set_by.map_or(if_unset, |_| if_older && last.1) {
                    listed.push((set_by, id));
                }
            }
            plan.stamps.encode(&mut listed, &mut bytes);
            versions.append_value(&bytes);
            listed.clear();
            bytes.clear();
        }
        Ok(Cells::from_arrow(&versions.finish())?)
    }
}

fn unknown_value(column: &str) -> String {
    format!(
        "column `{column}` arrived as an unchanged-value placeholder, and the table has no earlier value, so the row \
         was stored with NULL there; take a new snapshot of the source table, or set its REPLICA IDENTITY to FULL"
    )
}
