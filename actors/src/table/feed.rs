//! An owner's side of replication: it queues its batches, cuts and commits for each replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use gamay_segment::{Checkpoint, Journal, Published};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use super::KeyGroup;
use crate::cluster::wire::Frame;
use crate::error::Result;
use crate::storage::Manifest;

/// Past this much that a replica has yet to take, the owner waits for it.
const MOST_BACKLOG_BYTES: usize = 32 << 20;
/// A replica that holds its owner up for this long is dropped, and starts over.
const PATIENCE: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) enum Update {
    /// It comes first: what the batches are laid out by.
    Definition {
        schema: Value,
        config: Value,
    },
    /// Its frame's body is the batch.
    Batch,
    Cut,
    /// The state at the last cut.
    Committed(Manifest),
    Heartbeat,
}

#[derive(Clone)]
enum Queued {
    Batch(Arc<Published>),
    Cut,
    Committed(Arc<(Manifest, Checkpoint)>),
}

struct Follower {
    queue: mpsc::UnboundedSender<Queued>,
    backlog: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(super) struct Feed(Mutex<Vec<Follower>>);

impl Feed {
    fn send(&self, queued: impl Fn() -> (Queued, usize)) {
        self.0.lock().retain(|follower| {
            let (queued, bytes) = queued();
            follower.backlog.fetch_add(bytes, Relaxed);
            follower.queue.send(queued).is_ok()
        });
    }

    pub fn committed(&self, manifest: &Manifest, checkpoint: &Checkpoint) {
        self.send(|| (Queued::Committed(Arc::new((manifest.clone(), checkpoint.clone()))), 0));
    }

    pub fn is_followed(&self) -> bool {
        self.0.lock().iter().any(|follower| !follower.queue.is_closed())
    }

    /// This is what bounds the queues.
    pub async fn wait_for_room(&self) {
        let has_room = |it: &Follower| it.backlog.load(Relaxed) < MOST_BACKLOG_BYTES || it.queue.is_closed();
        let mut since = None;
        while !self.0.lock().iter().all(has_room) {
            if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                tracing::warn!("dropping a replica that cannot keep up");
                self.0.lock().retain(has_room);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Journal for Feed {
    fn published(&self, batch: &Arc<Published>) {
        self.send(|| (Queued::Batch(batch.clone()), weight(batch)));
    }

    fn cut(&self) {
        self.send(|| (Queued::Cut, 0));
    }
}

impl KeyGroup {
    /// Each frame holds the outcome of an [`Update`]. The stream ends with the run.
    pub fn feed(&self) -> Result<BoxStream<'static, Result<Frame>>> {
        // A run that is still catching up would take its replicas back in time.
        let run = self.shared.shown_run()?;
        let ((queue, queued), backlog) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        run.feed.0.lock().push(Follower { queue, backlog: backlog.clone() });
        let (schema, config) = (run.definition.schema.to_json(), run.definition.config.clone());
        let (first, ended) = (frame(Update::Definition { schema, config }, Vec::new()), run.stop.clone());
        // A replica starts from a commit, and has none of the batches since the last.
        tokio::spawn(async move { run.commit().await });

        // The commit that the replica reads is held, so that clean-up spares its files.
        let updates = futures::stream::unfold((queued, backlog, None), |(mut queued, backlog, mut held)| async move {
            let next = match tokio::time::timeout(HEARTBEAT, queued.recv()).await {
                Err(_) => Ok(frame(Update::Heartbeat, Vec::new())),
                Ok(None) => return None,
                Ok(Some(Queued::Cut)) => Ok(frame(Update::Cut, Vec::new())),
                Ok(Some(Queued::Committed(commit))) => {
                    Ok(frame(Update::Committed(held.insert(commit).0.clone()), Vec::new()))
                }
                Ok(Some(Queued::Batch(batch))) => {
                    backlog.fetch_sub(weight(&batch), Relaxed);
                    batch.encode().map(|body| frame(Update::Batch, body)).map_err(Into::into)
                }
            };
            Some((next, (queued, backlog, held)))
        });
        Ok(futures::stream::iter([Ok(first)]).chain(updates).take_until(ended.cancelled_owned()).boxed())
    }
}

/// Small batches take a replica time too, and a long backlog of them would leave it far behind.
fn weight(batch: &Published) -> usize {
    batch.bytes().max(MOST_BACKLOG_BYTES / 128)
}

fn frame(update: Update, body: Vec<u8>) -> Frame {
    Frame { body: body.into(), ..Frame::of_outcome(Ok(update)) }
}
