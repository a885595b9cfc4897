//! The write API: check every row, append the request to the push log, and wait until queries see it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use gamay_spec::{Decoder, PartitionId, Position};
use gamay_stream_plugins::decode::{BadBody, split_json_rows};
use gamay_stream_plugins::source::{AppendError, Records};

use super::Table;
use super::pipeline::{Pipeline, Prepared};
use super::run::Run;
use crate::error::{NodeError, Result};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    pub rows: usize,
    /// The idempotency key was used before with the same rows, so nothing was added.
    pub duplicate: bool,
}

impl Table {
    /// Takes JSON lines or one JSON array. On `Ok` the rows are durable and visible, and they became so all at once.
    pub async fn write(&self, body: Bytes, idempotency_key: Option<&str>) -> Result<Written> {
        let handover = self.shared.handover.read().await;
        // An import's commit ends the run just before the restart takes `handover`. Its log still takes writes.
        let is_importing = || self.imports.try_read().is_err() && !self.stop.is_cancelled();
        let run =
            self.shared.run().or_else(|error| self.shared.run.load_full().filter(|_| is_importing()).ok_or(error))?;
        let checking = run.clone();
        let records = tokio::task::spawn_blocking(move || check(&checking, &body)).await??;
        let rows = records.len();
        if rows == 0 {
            return Ok(Written { rows, duplicate: false });
        }
        let appended = run.push_log.append(idempotency_key, records).await.inspect_err(|error| {
            if *error == AppendError::Fenced {
                run.fail(&NodeError::Fenced);
            }
        })?;
        drop(handover);
        tokio::time::timeout(PATIENCE, self.wait_until_shown(&run, &appended.position_after)).await.map_err(|_| {
            NodeError::NotVisibleYet { table: run.definition.spec.name.clone(), cause: self.shared.problems.as_cause() }
        })?;
        Ok(Written { rows, duplicate: appended.duplicate })
    }

    async fn wait_until_shown(&self, run: &Run, position: &Position) {
        let mut shown = run.writes_shown.subscribe();
        loop {
            let progress = self.serving().ok().and_then(|group| group.progress_of(&PartitionId::push()));
            if progress.is_some_and(|progress| progress.position.is_before(position) == Some(false)) {
                return;
            }
            // If the table restarts meanwhile, another run shows the rows, and this one stays silent.
            _ = tokio::time::timeout(Duration::from_millis(50), shown.changed()).await;
        }
    }
}

/// Takes the rows through all that the consumer will, short of storing them.
fn check(run: &Arc<Run>, body: &[u8]) -> Result<Records> {
    let (records, lines) = split_json_rows(body)?;
    let (mut pipeline, now_us) =
        (Pipeline::new(run.definition.clone(), &Decoder::Json)?, chrono::Utc::now().timestamp_micros());
    let Prepared { rows, mut rejected, .. } = futures::executor::block_on(pipeline.prepare(0, &records, now_us))?;
    rejected.extend(run.group.rehearse(rows)?);
    match rejected.into_iter().min() {
        Some((record, reason)) => Err(BadBody { line: lines[record as usize], reason }.into()),
        None => Ok(records),
    }
}
