//! What the config asks of rows as they age: retention, standing purges and leaving the local disk.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gamay_segment::{Removal, RowSet, Segment, SegmentId};

use super::compactor::Compactor;
use crate::error::Result;

/// Rows expire all the time, and each expiry is a commit. So after one, the next waits this long at most.
const LONGEST_EXPIRY_PAUSE: Duration = Duration::from_secs(60);
/// How long a cold segment's columns stay after a query has fetched them.
const COLD_STAY: Duration = Duration::from_secs(60);
/// Looking for work takes about one part in this many of the compactor's time.
const REST_FACTOR: u32 = 20;

pub(super) struct Upkeep {
    due: Instant,
    expire_at: Instant,
    /// The segments that hold nothing to purge, and since when this has been trusted.
    clean: (HashSet<SegmentId>, Instant),
    /// The segments that have left the local disk, and when they were last swept from it.
    cold: (HashSet<SegmentId>, Instant),
}

impl Default for Upkeep {
    fn default() -> Self {
        let now = Instant::now();
        Self { due: now, expire_at: now, clean: (HashSet::new(), now), cold: (HashSet::new(), now) }
    }
}

/// The latest time, in epoch milliseconds, that is more than `age` ago.
fn older_than(age: Duration) -> i64 {
    chrono::Utc::now().timestamp_millis() - 1 - i64::try_from(age.as_millis()).unwrap_or(i64::MAX)
}

/// Picks the rows that have expired by now.
pub(super) fn expired(retention: Duration) -> impl Fn(&Segment, &mut RowSet) -> gamay_segment::Result<()> {
    let times = i64::MIN..=older_than(retention);
    move |segment, rows| segment.keep_between(&times, rows)
}

impl Compactor {
    /// One chore's failure does not hold up the others.
    pub(super) async fn keep_up(&mut self) -> Result<()> {
        let started = Instant::now();
        if started < self.upkeep.due {
            return Ok(());
        }
        let outcome = self.expire().await.and(self.purge_by_config().await).and(self.move_to_cold().await);
        self.upkeep.due = Instant::now() + (started.elapsed() * REST_FACTOR).min(LONGEST_EXPIRY_PAUSE);
        outcome
    }

    async fn expire(&mut self) -> Result<()> {
        let retention = self.run.definition.spec.lifecycle.retention;
        let Some(retention) = retention.filter(|_| Instant::now() >= self.upkeep.expire_at) else { return Ok(()) };
        let group = self.run.group.clone();
        if self.work(move || Ok(group.remove(Removal::Hide, &expired(retention))?)).await?.live > 0 {
            self.run.commit().await?;
            self.upkeep.expire_at = Instant::now() + (retention / 100).min(LONGEST_EXPIRY_PAUSE);
        }
        Ok(())
    }

    async fn purge_by_config(&mut self) -> Result<()> {
        let definition = self.run.definition.clone();
        let Some((config, purge)) = definition.spec.lifecycle.purge.as_ref().zip(definition.standing_purge.clone())
        else {
            return Ok(());
        };
        if self.upkeep.clean.1.elapsed() >= config.period {
            self.upkeep.clean = (HashSet::new(), Instant::now());
        }
        let (mut unchecked, testing) = (self.committed(), purge.clone());
        let all = unchecked.iter().map(|view| view.segment.id()).collect();
        unchecked.retain(|view| !self.upkeep.clean.0.contains(&view.segment.id()));
        let holds_any = move || {
            for view in unchecked {
                // A tombstone that has lost its values may match for good.
                let mut rows = RowSet::full(view.segment.rows());
                rows.subtract(&view.tombstones.to_row_set(view.segment.rows()));
                testing.narrow(&view.segment, &mut rows)?;
                if !rows.is_empty() {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        if self.work(holds_any).await? {
            self.purge(purge).await?;
        }
        self.upkeep.clean.0 = all;
        Ok(())
    }

    async fn move_to_cold(&mut self) -> Result<()> {
        let run = self.run.clone();
        let age = run.definition.spec.lifecycle.cold_after.filter(|_| run.services.store.remote().is_some());
        let Some(end) = age.map(older_than) else { return Ok(()) };
        let (committed, (known, swept_at)) = (self.committed(), self.upkeep.cold.clone());
        let sweep = move || {
            let mut cold = Vec::new();
            for view in committed {
                cold.extend(view.segment.end_time()?.is_some_and(|time| time <= end).then_some(view.segment));
            }
            let sweeps_all = swept_at.elapsed() >= COLD_STAY;
            run.files.release(cold.iter().filter(|segment| sweeps_all || !known.contains(&segment.id())));
            Ok((cold.iter().map(|segment| segment.id()).collect(), if sweeps_all { Instant::now() } else { swept_at }))
        };
        self.upkeep.cold = self.work(sweep).await?;
        Ok(())
    }
}
