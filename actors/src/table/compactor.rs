//! Rewrites committed segments in the background, resting as long as it works, so that it takes half a core at most.
//!
//! Whatever removes or merges stored rows runs here too, one thing at a time, so none works from rows that another
//! has removed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gamay_segment::{Part, Rewrite, SegmentView, plan_blanking, plan_compaction, plan_merge};

use super::committer::Install;
use super::run::Run;
use super::status::Subject;
use super::upkeep::{Upkeep, expired};
use crate::error::{NodeError, Result};
use crate::faults::step;
use crate::runtime::{Behaviour, Handles, Tick};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// After this much work, requests get their turn before the next tick's.
const TURN: Duration = Duration::from_secs(1);

pub(super) struct Compactor {
    pub run: Arc<Run>,
    pub upkeep: Upkeep,
    not_before: Instant,
}

impl Compactor {
    pub fn new(run: Arc<Run>) -> Self {
        Self { run, upkeep: Upkeep::default(), not_before: Instant::now() }
    }

    pub fn committed(&self) -> Vec<SegmentView> {
        self.run.committed.lock().segments[Part::Rows as usize].clone()
    }

    /// For all that reads columns, which may have to be fetched.
    pub async fn work<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        self.run.services.threads.compaction.run(job).await
    }

    pub async fn rewrite(&self, part: Part, mut rewrite: Rewrite) -> Result<()> {
        let (run, started) = (&self.run, Instant::now());
        if let Some(retention) = run.definition.spec.lifecycle.retention {
            rewrite = self.work(move || Ok(rewrite.blank(&expired(retention)).map(|()| rewrite)?)).await?;
        }
        let install =
            Install::prepare(run, &run.services.threads.compaction, Subject::Compaction, part, rewrite).await?;
        let worked = started.elapsed();
        step("rewrite.stored")?;
        run.committer().ask(install).await?;
        run.counters.compactions.inc();
        run.counters.compaction_seconds.observe(worked.as_secs_f64());
        // `worked` includes any wait for the deep store.
        tokio::time::sleep(worked.min(PAUSE_AFTER_FAILURE)).await;
        Ok(())
    }
}

fn next_rewrite(run: &Run) -> Result<Option<(Part, Rewrite)>> {
    let committed = run.committed.lock().clone();
    let plan = |part| Some((part, plan_compaction(run.group.layout_of(part), &committed.segments[part as usize])?));
    if let Some(compaction) = Part::BOTH.into_iter().find_map(plan) {
        return Ok(Some(compaction));
    }
    let (layout, rows) = (run.group.layout(), &committed.segments[Part::Rows as usize]);
    let blanking = layout.table.lifecycle.retention.map(|retention| plan_blanking(layout, rows, &expired(retention)));
    let rewrite = match blanking.transpose()?.flatten() {
        Some(rewrite) => Some(rewrite),
        None => plan_merge(layout, rows, chrono::Utc::now().timestamp_millis())?,
    };
    Ok(rewrite.map(|rewrite| (Part::Rows, rewrite)))
}

impl Behaviour for Compactor {
    const PERIOD: Duration = Duration::from_secs(1);

    /// The table is whole without this rewrite, so it goes on.
    fn failed(&mut self, error: &NodeError) {
        self.run.problems.set(Subject::Compaction, error);
        self.not_before = Instant::now() + PAUSE_AFTER_FAILURE;
    }
}

impl Handles<Tick> for Compactor {
    type Reply = ();

    async fn handle(&mut self, _: Tick) -> Result<()> {
        if Instant::now() < self.not_before {
            return Ok(());
        }
        let (upkeep, started) = (self.keep_up().await, Instant::now());
        while started.elapsed() < TURN {
            let run = self.run.clone();
            let Some((part, rewrite)) = self.work(move || next_rewrite(&run)).await? else { break };
            self.rewrite(part, rewrite).await?;
        }
        // The ticks that piled up meanwhile have nothing to add.
        self.not_before = Instant::now() + TURN / 10;
        upkeep.inspect(|()| self.run.problems.clear(&Subject::Compaction))
    }
}
