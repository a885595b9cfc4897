//! The two halves of a key change can be in different partitions, and must meet in the order in which they were
//! emitted: the delete hands the row's large values to the new key, and the put keeps them. So each half waits until
//! every other partition has got as far in time, or has nothing more to read.

use std::collections::HashMap;
use std::time::Duration;

use gamay_segment::KeySet;
use gamay_spec::PartitionId;
use gamay_stream_plugins::source::Source;
use parking_lot::Mutex;

use super::pipeline::{Event, EventKind};
use super::run::Run;
use crate::error::Result;

const POLL: Duration = Duration::from_millis(2);
/// How much later than its put a key change's delete may reach the stream.
const MOST_SKEW_US: i64 = 3_000_000;

/// The event that each partition is about to apply: its time, and whether it is a put.
#[derive(Default)]
pub(super) struct NextEvents(Mutex<HashMap<PartitionId, (i64, bool)>>);

/// Holds the partition's place until it is dropped.
pub(super) struct Turn<'a> {
    next: &'a NextEvents,
    partition: &'a PartitionId,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.next.0.lock().remove(self.partition);
    }
}

pub(super) async fn wait_for_turn<'a>(
    run: &'a Run,
    source: &dyn Source,
    partition: &'a PartitionId,
    event: &Event,
) -> Result<Turn<'a>> {
    let own = (event.time_us, matches!(event.kind, EventKind::MovedHere { .. }));
    run.next_events.0.lock().insert(partition.clone(), own);
    let turn = Turn { next: &run.next_events, partition };
    loop {
        let (next_events, mut others) = (run.next_events.0.lock().clone(), run.group.progress());
        others.retain(|other, progress| {
            let is_later = next_events.get(other).is_some_and(|&next| (next, other) >= (own, partition));
            other.stream == partition.stream && !progress.finished && progress.max_time_us <= event.time_us && !is_later
        });
        let behind: Vec<_> = others.into_iter().map(|(other, progress)| (other.number, progress.position)).collect();
        let are_idle = behind.is_empty()
            || source.lag(&behind).await?.iter().all(|lag| lag.records.map_or(lag.time_ms == Some(0), |n| n == 0));
        let may_miss_delete = match &event.kind {
            EventKind::MovedHere { old_key } if !behind.is_empty() => {
                let age_us = chrono::Utc::now().timestamp_micros().saturating_sub(event.time_us);
                age_us.abs() < MOST_SKEW_US && !run.group.has_deleted(&KeySet::new(old_key)?)?
            }
            _ => false,
        };
        if are_idle && !may_miss_delete {
            return Ok(turn);
        }
        tokio::time::sleep(POLL).await;
    }
}
