//! Imports: files go into a group of their own, whose segments no manifest names until one commit names them all.
//!
//! Where new rows depend on stored ones, that group is a fork of the table's last commit, and its commit takes the
//! table back to the fork's stream positions. Either way the table restarts from the commit, as after a change of
//! config, and queries read the old group until the new one has caught up.

mod staging;
mod upload;

use std::sync::Arc;
use std::time::{Duration, Instant};

use gamay_segment::{Checkpoint, Part};
use gamay_spec::Mode;
use gamay_stream_plugins::files::FileOptions;
use staging::Staging;
use tokio::sync::{RwLockReadGuard, mpsc};
use tokio_util::sync::CancellationToken;
pub use upload::Upload;

use super::Table;
use super::run::Run;
use crate::error::{NodeError, Result};

/// How long a committed import waits for queries to see it.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Imported {
    pub files: usize,
    /// Those that an upsert or dedup table then passed over are included.
    pub rows: u64,
    /// What was passed over or not found.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Adds,
    Replaces,
    Forks,
}

/// Asks the committer for a fresh commit, and to keep the push log from there on.
pub(super) struct Fork;

/// Asks the committer to commit an import, and to end the run.
pub(super) struct Staged {
    effect: Effect,
    checkpoint: Checkpoint,
}

/// Tells the committer that an import has failed, and may have left files.
pub(super) struct Abandoned;

impl Staged {
    /// What the table is once the import is in it.
    pub fn onto(self, mut live: Checkpoint) -> Checkpoint {
        let (Self { effect, mut checkpoint }, rows) = (self, Part::Rows as usize);
        match effect {
            Effect::Adds => live.segments[rows].append(&mut checkpoint.segments[rows]),
            Effect::Replaces => live.segments[rows] = std::mem::take(&mut checkpoint.segments[rows]),
            Effect::Forks => live = checkpoint,
        }
        live
    }
}

impl Table {
    /// Imports the files that `upload` brings, all or none. On `Ok` they are durable, and visible unless a note says
    /// otherwise. Dropping the future before the commit has begun leaves the table as it was.
    pub async fn import(self: Arc<Self>, options: FileOptions, upload: mpsc::Receiver<Upload>) -> Result<Imported> {
        let (services, caller) = (self.shared.services.clone(), CancellationToken::new());
        let _cancels = caller.clone().drop_guard();
        let import = async move {
            let _turn = caller.run_until_cancelled(self.imports.write()).await.ok_or(NodeError::Stopped)?;
            let run = self.shared.run()?;
            let staged = caller.run_until_cancelled(run.stop.run_until_cancelled(stage(&run, options, upload))).await;
            match staged.flatten().unwrap_or(Err(NodeError::Stopped)) {
                Ok((staged, imported)) => self.adopt(&run, staged, imported).await,
                Err(error) => {
                    // A run that has ended holds nothing back.
                    _ = run.committer().ask(Abandoned).await;
                    Err(error)
                }
            }
        };
        services.threads.on_control(import).await?
    }

    /// For changes that no stream would make again if an import's commit undid them.
    pub(super) fn without_import(&self) -> Result<RwLockReadGuard<'_, ()>> {
        self.imports.try_read().map_err(|_| NodeError::Importing(self.entry().name.clone()))
    }

    async fn adopt(&self, run: &Run, staged: Staged, mut imported: Imported) -> Result<Imported> {
        run.committer().ask(staged).await.map_err(|cause| NodeError::ImportInDoubt(Box::new(cause)))?;
        run.counters.rows.inc_by(imported.rows);
        let (sources, committed_at) = (run.sources.lock().clone(), Instant::now());
        // What keeps the table from running shows in its status, and is tried again.
        _ = self.start(Some(sources)).await;
        let is_shown =
            || self.shared.run().is_ok_and(|run| self.serving().is_ok_and(|group| Arc::ptr_eq(&group, &run.group)));
        while !is_shown() {
            if committed_at.elapsed() > PATIENCE || self.stop.is_cancelled() {
                let cause = self.shared.problems.as_cause();
                imported.notes.push(format!("the rows are durable, and the table has yet to show them{cause}"));
                break;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(imported)
    }
}

async fn stage(run: &Arc<Run>, options: FileOptions, upload: mpsc::Receiver<Upload>) -> Result<(Staged, Imported)> {
    let spec = &run.definition.spec;
    let (effect, base) = match spec.mode {
        _ if spec.ingestion.is_refresh => (Effect::Replaces, Checkpoint::default()),
        Mode::Append => (Effect::Adds, Checkpoint::default()),
        Mode::Dedup { .. } | Mode::Upsert(_) => (Effect::Forks, run.committer().ask(Fork).await?),
    };
    let progress = base.progress.clone();
    let (checkpoint, imported) = Staging::start(run.clone(), base, options).await?.load(upload).await?;
    if effect == Effect::Replaces && imported.rows == 0 {
        return Err(NodeError::NothingToRefreshWith);
    }
    Ok((Staged { effect, checkpoint: Checkpoint { progress, ..checkpoint } }, imported))
}
