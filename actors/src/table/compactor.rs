//! Rewrites committed segments in the background, resting as long as it works, so that it takes half a core at most.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gamay_segment::{Part, plan_compaction};

use super::committer::Install;
use super::run::Run;
use super::status::Subject;
use crate::error::{NodeError, Result};
use crate::runtime::{Behaviour, Handles, Tick};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub(super) struct Compactor {
    run: Arc<Run>,
    not_before: Instant,
}

impl Compactor {
    pub fn new(run: Arc<Run>) -> Self {
        Self { run, not_before: Instant::now() }
    }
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
        let run = &self.run;
        while Instant::now() >= self.not_before {
            let (committed, started) = (run.committed.lock().clone(), Instant::now());
            let plan =
                |part| Some((part, plan_compaction(run.group.layout_of(part), &committed.segments[part as usize])?));
            let Some((part, rewrite)) = Part::BOTH.into_iter().find_map(plan) else { break };
            drop(committed);
            let install =
                Install::prepare(run, &run.services.threads.compaction, Subject::Compaction, part, rewrite).await?;
            let worked = started.elapsed();
            run.committer().ask(install).await?;
            run.counters.compactions.inc();
            tokio::time::sleep(worked).await;
        }
        Ok(())
    }
}
