//! Makes snapshots durable, one at a time: cut, seal, upload, create the next manifest, then install.
//!
//! Queries read the old segments until the manifest exists, so nothing is listed before it is stored. A step that
//! fails is tried again in place; consumers stop at their thresholds meanwhile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gamay_segment::{Checkpoint, Cut, Part, Rewrite, Rewritten, Segment, SegmentView};
use gamay_spec::PartitionId;
use gamay_stream_plugins::source::Source;
use parking_lot::Mutex;
use uuid::Uuid;

use super::cleanup::Cleanup;
use super::import::{Abandoned, Fork, Staged};
use super::run::Run;
use super::status::Subject;
use crate::error::{NodeError, Result};
use crate::faults::step;
use crate::memory::Pressure;
use crate::runtime::{Behaviour, Handles, Pool, Tick};
use crate::storage::{FileName, Manifest, SegmentEntry, WinnersEntry};

/// Replicas change files only at a cut, and keep those that a rewrite has replaced until then.
const REPLICA_CATCH_UP: Duration = Duration::from_secs(60);

/// A segment that is durable, and that no manifest names yet.
pub(super) struct Install {
    part: Part,
    rewritten: Rewritten,
    segment: Arc<Segment>,
}

impl Install {
    /// Writes and uploads a rewrite.
    pub async fn prepare(run: &Arc<Run>, pool: &Pool, subject: Subject, part: Part, rewrite: Rewrite) -> Result<Self> {
        let rewrite = Arc::new(Mutex::new(rewrite));
        let write = || {
            let (run, rewrite) = (run.clone(), rewrite.clone());
            pool.run(move || run.files.write_segment(run.group.layout_of(part), &mut rewrite.lock()))
        };
        let (rewritten, segment) = run.persist(subject.clone(), write).await?;
        run.persist(subject, || run.files.upload(&segment)).await?;
        Ok(Self { part, rewritten, segment })
    }
}

pub(super) struct Commit {
    /// For requests that several consumers make at once: the count of cuts at which they found a commit due.
    pub unless_cut_since: Option<u64>,
}

pub(super) struct Committer {
    run: Arc<Run>,
    table: Uuid,
    last: Manifest,
    /// When the group was last seen to hold nothing that is not committed.
    clean_at: Instant,
    cleanup: Cleanup,
    /// An import may take the table back to an earlier commit, so the push log must stay.
    is_forked: bool,
    /// The first rewrite since the last cut.
    rewritten_at: Option<Instant>,
}

impl Committer {
    pub fn new(run: Arc<Run>, table: Uuid, last: Manifest) -> Self {
        let (clean_at, cleanup) = (Instant::now(), Cleanup::default());
        Self { run, table, last, clean_at, cleanup, is_forked: false, rewritten_at: None }
    }

    async fn commit(&mut self) -> Result<()> {
        let (run, background) = (&self.run, &self.run.services.threads.background);
        let _timer = run.counters.commit_seconds.start_timer();
        let cutting = run.clone();
        let Cut { checkpoint, seals } = background.run(move || Ok(cutting.group.cut()?)).await?;
        step("commit.cut")?;
        self.clean_at = Instant::now();
        run.memory.update(run.group.usage());
        run.cuts.send_modify(|cuts| *cuts += 1);
        let mut installs = Vec::new();
        for (part, rewrite) in seals {
            installs.push(Install::prepare(run, background, Subject::Commit, part, rewrite).await?);
        }
        self.publish(checkpoint, installs).await?;
        self.rewritten_at = None;
        self.run.feed.committed(&self.last, &self.run.committed.lock());
        Ok(())
    }

    /// Commits `checkpoint` with `installs` in place of their inputs, and then makes the same swap in the group.
    async fn publish(&mut self, mut checkpoint: Checkpoint, installs: Vec<Install>) -> Result<()> {
        let (run, last) = (self.run.clone(), self.last.clone());
        let describe = move || {
            for Install { part, rewritten, segment } in &installs {
                rewritten.replace_in(&mut checkpoint.segments[*part as usize], segment.clone());
            }
            Ok((Draft::new(&run, last, &checkpoint)?, checkpoint, installs))
        };
        let (run, background) = (&self.run, &self.run.services.threads.background);
        let (Draft { mut manifest, winners_file, winners }, checkpoint, installs) = background.run(describe).await?;
        if manifest == self.last {
            return run.persist(Subject::Commit, || run.manifests.check_is_last(manifest.number)).await;
        }
        manifest.number += 1;
        if !winners.is_empty() {
            let winners = bytes::Bytes::from(winners);
            run.persist(Subject::Commit, || run.files.put(&winners_file, winners.clone())).await?;
        }
        run.persist(Subject::Commit, || run.manifests.commit(&manifest)).await?;
        step("commit.made")?;
        self.last = manifest;
        self.cleanup.expect_garbage();
        run.counters.commits.inc();

        let (installing, checkpoint) = (run.clone(), Arc::new(checkpoint));
        let pushed = checkpoint.progress[&PartitionId::push()].position.clone();
        let install = move || {
            installs
                .into_iter()
                .try_for_each(|each| installing.group.install(each.part, &each.rewritten, each.segment))?;
            *installing.committed.lock() = checkpoint;
            Ok(())
        };
        background.run(install).await?;
        step("commit.installed")?;
        run.memory.update(run.group.usage());
        run.cuts.send_modify(|_| ());
        // Neither is needed for the commit, and the next one tries again.
        let noted = run.services.catalog.note_commit(self.table, run.scope.number, self.last.number);
        let trimmed = if self.is_forked { Ok(()) } else { run.push_log.committed(0, &pushed).await };
        if let Err(error) = noted.and(trimmed.map_err(NodeError::from)) {
            tracing::warn!(%error, table = run.definition.spec.name, "cannot tidy up after a commit");
        }
        Ok(())
    }
}

/// A manifest, and the winners that it is the first to record.
struct Draft {
    manifest: Manifest,
    winners_file: FileName,
    winners: Vec<u8>,
}

impl Draft {
    fn new(run: &Run, last: Manifest, checkpoint: &Checkpoint) -> Result<Self> {
        let known: HashMap<_, _> =
            last.entries().filter_map(|entry| Some((&entry.file, entry.winners.as_ref()?))).collect();
        let (winners_file, mut winners) = (run.files.new_name("live"), Vec::new());
        let mut entry = |view: &SegmentView| {
            let (file, count, live) = (FileName::of_segment(&view.segment), view.winner_count(), view.live.count());
            let mut recorded =
                known.get(&file).filter(|known| (known.count, known.live) == (count, live)).map(|&known| known.clone());
            if recorded.is_none()
                && let Some(encoded) = view.encode_winners()?
            {
                let start = winners.len();
                winners.extend(encoded);
                recorded = Some(WinnersEntry { file: winners_file.clone(), start, end: winners.len(), count, live });
            }
            Ok(SegmentEntry { file, bytes: view.segment.bytes() as u64, winners: recorded })
        };
        let mut entries = |part: Part| checkpoint.segments[part as usize].iter().map(&mut entry).collect::<Result<_>>();
        let manifest = Manifest {
            column_history: run.group.layout().column_history().to_vec(),
            progress: checkpoint.progress.clone().into_iter().collect(),
            truncated_at: checkpoint.truncated_at,
            segments: entries(Part::Rows)?,
            rejects: entries(Part::Rejects)?,
            ..last
        };
        Ok(Self { manifest, winners_file, winners })
    }
}

impl Behaviour for Committer {
    const PERIOD: Duration = Duration::from_secs(1);

    /// A cut that is not committed cannot be taken back.
    fn failed(&mut self, error: &NodeError) {
        self.run.fail(error);
    }
}

impl Handles<Commit> for Committer {
    type Reply = ();

    async fn handle(&mut self, Commit { unless_cut_since }: Commit) -> Result<()> {
        let cuts = *self.run.cuts.borrow();
        if unless_cut_since.is_some_and(|seen| seen < cuts) { Ok(()) } else { self.commit().await }
    }
}

/// A compaction changes no position, so it commits the last checkpoint again, and consuming segments go on.
impl Handles<Install> for Committer {
    type Reply = ();

    async fn handle(&mut self, install: Install) -> Result<()> {
        let checkpoint = Checkpoint::clone(&self.run.committed.lock());
        self.rewritten_at.get_or_insert_with(Instant::now);
        self.publish(checkpoint, vec![install]).await
    }
}

impl Handles<Fork> for Committer {
    type Reply = Checkpoint;

    async fn handle(&mut self, _: Fork) -> Result<Checkpoint> {
        self.commit().await?;
        self.is_forked = true;
        Ok(Checkpoint::clone(&self.run.committed.lock()))
    }
}

/// The group does not hold the import, so it must never be committed again.
impl Handles<Staged> for Committer {
    type Reply = ();

    async fn handle(&mut self, staged: Staged) -> Result<()> {
        if !self.is_forked {
            self.commit().await?;
        }
        let checkpoint = staged.onto(Checkpoint::clone(&self.run.committed.lock()));
        // Equal counts mean equal winners only along one history.
        self.last.segments.iter_mut().chain(&mut self.last.rejects).for_each(|entry| entry.winners = None);
        self.publish(checkpoint, Vec::new()).await?;
        self.run.stop.cancel();
        Ok(())
    }
}

impl Handles<Abandoned> for Committer {
    type Reply = ();

    async fn handle(&mut self, _: Abandoned) -> Result<()> {
        self.is_forked = false;
        self.cleanup.expect_garbage();
        Ok(())
    }
}

impl Handles<Tick> for Committer {
    type Reply = ();

    async fn handle(&mut self, _: Tick) -> Result<()> {
        let run = self.run.clone();
        if run.group.progress() == run.committed.lock().progress {
            self.clean_at = Instant::now();
        }
        let is_owed = self.rewritten_at.is_some_and(|at| at.elapsed() >= REPLICA_CATCH_UP) && run.feed.is_followed();
        if is_owed
            || self.clean_at.elapsed() >= run.definition.spec.flush.age
            || run.memory.pressure() == Pressure::CommitDue
        {
            self.commit().await?;
        }
        if let Err(error) = self.cleanup.run_if_due(&run.files, &run.manifests, &self.last).await {
            tracing::warn!(%error, table = run.definition.spec.name, "cannot remove unused files yet");
        }
        Ok(())
    }
}
