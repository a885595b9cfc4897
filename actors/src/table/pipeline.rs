//! From records to the changes that a group takes: decode, transform, filter, and place in time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use gamay_query::transform::Rejects;
use gamay_segment::{Rejected, Rows};
use gamay_spec as spec;
use gamay_stream_plugins::decode::{ChangeKind, Changes, Decoded, Decoder, coerce};
use gamay_stream_plugins::source::Records;

use super::Definition;
use crate::error::Result;

/// A change that must be applied alone, and in its place among the records of other partitions.
pub(super) struct Event {
    pub record: u32,
    pub time_us: i64,
    pub kind: EventKind,
}

pub(super) enum EventKind {
    Truncate,
    MovedAway {
        new_key: Vec<ArrayRef>,
    },
    /// The put that ends a key change, where it needs values from the old key.
    MovedHere {
        old_key: Vec<ArrayRef>,
    },
}

pub(super) struct Prepared {
    /// Those of events included, but for truncates, which have none.
    pub rows: Rows,
    pub events: Vec<Event>,
    pub rejected: Vec<Rejected>,
    pub skipped: u64,
    /// Over all records, those that gave no row too, so that no row's order depends on where batches end.
    pub max_time_us: i64,
}

pub(super) struct Pipeline {
    definition: Arc<Definition>,
    decoder: Box<dyn Decoder>,
    follows_delete: bool,
}

impl Pipeline {
    pub fn new(definition: Arc<Definition>, format: &spec::Decoder) -> Result<Self> {
        Ok(Self { decoder: definition.decoder(format)?, definition, follows_delete: false })
    }

    /// `max_time_us` is the partition's running maximum before these records.
    pub async fn prepare(&mut self, partition: u32, records: &Records, max_time_us: i64) -> Result<Prepared> {
        let decoded = self.decoder.decode(partition, records).await?;
        self.definition.unread_fields.add(self.decoder.take_unread_fields());
        let times_us = self.times(&decoded, records, max_time_us);
        let max_time_us = times_us.last().copied().unwrap_or(max_time_us);
        let Decoded { rows: batch, present, records, changes, rejects, skipped } = decoded;
        let events = changes.as_ref().map(|changes| self.events(changes, &records, &times_us)).unwrap_or_default();
        let (kinds, unchanged) = changes.map(|changes| (changes.kinds, changes.unchanged)).unwrap_or_default();
        let erases = (!kinds.is_empty()).then(|| kinds.iter().map(|&kind| kind != ChangeKind::Put).collect());
        let mut rows = Rows { columns: batch.columns().to_vec(), present, unchanged, erases, times_us, records };
        let mut rejected = rejects.into_iter().map(|reject| (reject.record, reject.reason)).collect();
        let mut skipped = u64::from(skipped);
        if !self.definition.transforms.is_empty() {
            rows = Self::transform(&self.definition, &batch, rows, &mut rejected, &mut skipped)?;
        }
        let truncates: Vec<_> =
            events.iter().filter(|e| matches!(e.kind, EventKind::Truncate)).map(|e| e.record).collect();
        if !truncates.is_empty() {
            let records = rows.records.clone();
            rows = rows.select(|row| truncates.binary_search(&records[row]).is_err())?;
        }
        Ok(Prepared { rows, events, rejected, skipped, max_time_us })
    }

    /// The running maximum at each row. Debezium says when it emitted an event, which is finer than its record's time.
    fn times(&mut self, decoded: &Decoded, records: &Records, mut max_time_us: i64) -> Vec<i64> {
        let emitted = decoded.changes.as_ref().and_then(|changes| Some((changes.emitted_us.as_ref()?, &changes.kinds)));
        let time_of = |(row, &record): (usize, &u32)| {
            let record = records.get(record as usize);
            let mut time_us = record.timestamp_ms.saturating_mul(1000);
            if let Some((emitted_us, kinds)) = emitted {
                // The tombstone after a delete has only its record's time, which may be later than the next event's.
                let is_echo = record.value.is_none() && self.follows_delete;
                self.follows_delete = record.value.is_some() && kinds[row] != ChangeKind::Put;
                time_us = if is_echo { max_time_us } else { emitted_us[row] };
            }
            max_time_us = max_time_us.max(time_us);
            max_time_us
        };
        decoded.records.iter().enumerate().map(time_of).collect()
    }

    /// Erases hold only a key, so the filter does not judge them, and a transform that fails on one does not stop it.
    pub fn transform(
        definition: &Definition,
        batch: &RecordBatch,
        mut rows: Rows,
        rejected: &mut Vec<Rejected>,
        skipped: &mut u64,
    ) -> Result<Rows> {
        let transformed = definition.transforms.apply(batch, &rows.unchanged, &coerce_rows);
        (rows.columns, rows.unchanged) = (transformed.rows.columns().to_vec(), transformed.unchanged);
        let is_put = |row: usize| rows.erases.as_ref().is_none_or(|erases| !erases.value(row));
        let mut keep: Vec<_> = (0..rows.len()).map(|row| !(transformed.dropped.value(row) && is_put(row))).collect();
        *skipped += keep.iter().filter(|keep| !**keep).count() as u64;
        for (row, reason) in transformed.rejects.into_iter().filter(|(row, _)| is_put(*row as usize)) {
            keep[row as usize] = false;
            rejected.push((rows.records[row as usize], reason));
        }
        Ok(rows.select(|row| keep[row])?)
    }

    fn events(&self, changes: &Changes, records: &[u32], times_us: &[i64]) -> Vec<Event> {
        let event = |(row, kind): (usize, &ChangeKind)| {
            let other_key = changes.other_keys.as_ref().and_then(|fields| self.key_in(fields, row));
            let needs_values = || changes.unchanged.iter().flatten().any(|unchanged| unchanged.value(row));
            let kind = match (kind, other_key) {
                (ChangeKind::Truncate, _) => EventKind::Truncate,
                (ChangeKind::MovedAway, Some(new_key)) => EventKind::MovedAway { new_key },
                (ChangeKind::Put, Some(old_key)) if needs_values() => EventKind::MovedHere { old_key },
                _ => return None,
            };
            Some(Event { record: records[row], time_us: times_us[row], kind })
        };
        changes.kinds.iter().enumerate().filter_map(event).collect()
    }

    /// The primary key that a row of decoded fields gives, if it gives a whole one.
    fn key_in(&self, fields: &RecordBatch, row: usize) -> Option<Vec<ArrayRef>> {
        fields.columns().iter().find(|field| field.is_valid(row))?;
        let columns = self.definition.transforms.apply(&fields.slice(row, 1), &[], &coerce_rows).rows;
        let key: Vec<_> = self.definition.spec.primary_key.iter().map(|&at| columns.column(at).clone()).collect();
        (!key.is_empty() && key.iter().all(|part| part.is_valid(0))).then_some(key)
    }
}

fn coerce_rows(values: &ArrayRef, column: &spec::Column) -> (ArrayRef, Rejects) {
    let (values, faults) = coerce(values, column);
    (values, faults.into_iter().map(|(row, reason)| (row as u32, reason)).collect())
}
