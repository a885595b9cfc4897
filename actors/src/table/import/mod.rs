//! Imports: files go into a group of their own, whose segments no manifest names until one commit names them all.
//!
//! Where new rows depend on stored ones, that group is a fork of the table's last commit, and its commit takes the
//! table back to the fork's stream positions. Either way the table restarts from the commit, as after a change of
//! config, and queries read the old group until the new one has caught up.

mod dealing;
mod staging;
pub(super) mod upload;

use std::sync::Arc;
use std::time::{Duration, Instant};

use dealing::{Order, Report};
use futures::StreamExt;
use futures::stream::BoxStream;
use gamay_segment::{Checkpoint, Part};
use gamay_spec::Mode;
use gamay_stream_plugins::files::FileOptions;
use serde_json::{Map, Value};
use staging::Staging;
use tokio::sync::{RwLockReadGuard, mpsc};
pub use upload::Upload;

use super::KeyGroup;
use super::run::Run;
use crate::cluster::wire::Frame;
use crate::error::{NodeError, Result};
use crate::faults::step;
use crate::runtime::catching_panics;

/// How long a committed import waits for queries to see it.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

impl KeyGroup {
    /// This group's part in an import: frames of [`Order`]s in, and of the outcomes of [`Report`]s out. If either
    /// stream ends before the commit is ordered, the group stays as it was.
    pub fn import(
        self: Arc<Self>,
        settings: &Map<String, Value>,
        orders: BoxStream<'static, Frame>,
    ) -> Result<BoxStream<'static, Result<Frame>>> {
        let options = FileOptions::parse(settings).map_err(|error| NodeError::ImportSettings(error.to_string()))?;
        // It holds all that are ever sent.
        let (reports, mut sent) = mpsc::channel(3);
        self.shared.services.threads.control.clone().spawn(async move {
            let outcome = catching_panics(self.take_part(options, orders, &reports)).await;
            _ = reports.try_send(outcome.map(Report::Committed));
        });
        let frames = futures::stream::poll_fn(move |context| sent.poll_recv(context));
        Ok(frames.map(|report| report.map(|report| Frame::of_outcome(Ok(report)))).boxed())
    }

    async fn take_part(
        &self,
        options: FileOptions,
        mut orders: BoxStream<'static, Frame>,
        reports: &mpsc::Sender<Result<Report>>,
    ) -> Result<Vec<String>> {
        let _turn = tokio::select! {
            turn = self.imports.write() => turn,
            () = reports.closed() => return Err(NodeError::Stopped),
        };
        let run = self.shared.run()?;
        _ = reports.try_send(Ok(Report::Begun));
        let prepare = async {
            let (pieces, upload) = mpsc::channel(16);
            let ((), (staged, imported)) =
                tokio::try_join!(forward(&mut orders, pieces), stage(&run, options, upload))?;
            step("import.staged")?;
            let rows = imported.rows;
            _ = reports.try_send(Ok(Report::Staged(imported)));
            match orders.next().await.ok_or(NodeError::Stopped)?.message()? {
                Order::Commit => Ok((staged, rows)),
                _ => Err(NodeError::Stopped),
            }
        };
        let prepared = tokio::select! {
            prepared = prepare => prepared,
            () = reports.closed() => Err(NodeError::Stopped),
            () = run.stop.cancelled() => Err(NodeError::Stopped),
        };
        match prepared {
            Ok((staged, rows)) => self.adopt(&run, staged, rows).await,
            Err(error) => {
                // A run that has ended holds nothing back.
                _ = run.committer().ask(Abandoned).await;
                Err(error)
            }
        }
    }

    /// For changes that no stream would make again if an import's commit undid them.
    pub(super) fn without_import(&self) -> Result<RwLockReadGuard<'_, ()>> {
        self.imports.try_read().map_err(|_| NodeError::Importing(self.shared.entry.load().name.clone()))
    }

    /// Returns any notes.
    async fn adopt(&self, run: &Run, staged: Staged, rows: u64) -> Result<Vec<String>> {
        if staged.effect == Effect::Adds && rows == 0 {
            return Ok(Vec::new());
        }
        run.committer().ask(staged).await?;
        step("import.committed")?;
        run.counters.rows.inc_by(rows);
        let (sources, committed_at) = (run.sources.lock().clone(), Instant::now());
        // What keeps the table from running shows in its status, and is tried again.
        _ = self.start(Some(sources)).await;
        while self.shared.shown_run().is_err() {
            if committed_at.elapsed() > PATIENCE || self.stop.is_cancelled() {
                let cause = self.shared.problems.as_cause();
                return Ok(vec![format!("the rows are durable, and the table has yet to show them{cause}")]);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(Vec::new())
    }
}

/// Passes the orders on as far as the upload's end.
async fn forward(orders: &mut BoxStream<'static, Frame>, pieces: mpsc::Sender<Upload>) -> Result<()> {
    loop {
        let frame = orders.next().await.ok_or(NodeError::Stopped)?;
        let (piece, is_last) = match frame.message()? {
            Order::Schema(name) => (Upload::Schema(name), false),
            Order::File(name) => (Upload::File(name), false),
            Order::Bytes => (Upload::Bytes(frame.body), false),
            Order::End | Order::Commit => (Upload::End, true),
        };
        // Staging that has stopped reading says why itself.
        if pieces.send(piece).await.is_err() || is_last {
            return Ok(());
        }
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
    Ok((Staged { effect, checkpoint: Checkpoint { progress, ..checkpoint } }, imported))
}
