//! Moves segments to and from a cloud deep store, and watches whether it is up.
//!
//! This has a thread and connections to itself. Whoever waits for a column may hold a lock that the control thread
//! wants, so no download may depend on that thread.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use actix::Arbiter;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use gamay_segment::{Column, FileSource};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::cache::{Cache, PieceId};
use crate::error::{NodeError, Result};

const PROBE: &str = "probe";
const PROBE_PERIOD: Duration = Duration::from_secs(3);
/// A segment up to this size goes up in one request, and a larger one in parts of this size.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;

pub(crate) struct Remote {
    objects: Arc<dyn ObjectStore>,
    thread: Arbiter,
    pub cache: Arc<Cache>,
    outage: Arc<Mutex<Option<String>>>,
}

impl Remote {
    /// Nothing else may use `objects`.
    pub(super) fn start(objects: Arc<dyn ObjectStore>, cache: Cache) -> Self {
        let remote = Self { objects, thread: Arbiter::new(), cache: Arc::new(cache), outage: Arc::default() };
        remote.thread.spawn(watch(remote.objects.clone(), remote.outage.clone()));
        let cache = remote.cache.clone();
        remote.thread.spawn(async move {
            loop {
                tokio::time::sleep(PROBE_PERIOD).await;
                cache.tend();
            }
        });
        remote
    }

    /// Why the store cannot be reached, if it cannot.
    pub fn outage(&self) -> Option<String> {
        self.outage.lock().clone()
    }

    /// It goes on if the caller gives up, so that it ends in a whole object or in an abort.
    pub(super) async fn upload(&self, path: Path, file: Bytes) -> Result<()> {
        let (objects, (sender, outcome)) = (self.objects.clone(), tokio::sync::oneshot::channel());
        self.thread.spawn(async move { _ = sender.send(upload(&*objects, &path, file).await) });
        Ok(outcome.await.map_err(|_| NodeError::Stopped)??)
    }

    /// Blocks.
    fn download(&self, piece: &PieceId, file: std::fs::File) -> io::Result<()> {
        let (objects, piece, (sender, outcome)) = (self.objects.clone(), piece.clone(), std::sync::mpsc::channel());
        let failed = |error| io::Error::other(NodeError::DeepStore(error));
        let copy = async move {
            let options = GetOptions::new().with_range(Some(piece.start as u64..piece.end as u64));
            let mut chunks = objects.get_opts(&piece.object, options).await.map_err(failed)?.into_stream();
            let mut file = tokio::io::BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file));
            while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
                file.write_all(&chunk).await?;
            }
            file.flush().await
        };
        self.thread.spawn(async move { _ = sender.send(copy.await) });
        let wait = || outcome.recv().map_err(|_| io::Error::other(NodeError::Stopped))?;
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            // Other queries get another thread meanwhile.
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
            _ => wait(),
        }
    }
}

/// Returns whether the store refuses to create an object that exists, which is what fences an earlier owner.
pub(super) async fn has_conditional_puts(objects: &dyn ObjectStore) -> object_store::Result<bool> {
    use object_store::Error::{AlreadyExists, NotImplemented, NotSupported};
    for _ in 0..2 {
        match objects.put_opts(&PROBE.into(), "gamay".into(), PutMode::Create.into()).await {
            Err(AlreadyExists { .. }) => return Ok(true),
            Err(NotImplemented { .. } | NotSupported { .. }) => break,
            created => _ = created?,
        }
    }
    Ok(false)
}

/// A table may go for hours without a request of its own.
async fn watch(objects: Arc<dyn ObjectStore>, outage: Arc<Mutex<Option<String>>>) {
    loop {
        tokio::time::sleep(PROBE_PERIOD).await;
        let now = objects.head(&PROBE.into()).await.err().map(|error| format!("cannot reach the deep store: {error}"));
        match (std::mem::replace(&mut *outage.lock(), now.clone()), now) {
            (None, Some(problem)) => tracing::error!("{problem}"),
            (Some(_), None) => tracing::info!("the deep store is back"),
            _ => {}
        }
    }
}

async fn upload(objects: &dyn ObjectStore, path: &Path, file: Bytes) -> object_store::Result<()> {
    if file.len() <= PART_BYTES {
        return objects.put(path, file.into()).await.map(drop);
    }
    let mut upload = objects.put_multipart(path).await?;
    let send = async {
        let parts = futures::stream::iter((0..file.len()).step_by(PART_BYTES));
        let puts = parts.map(|start| upload.put_part(file.slice(start..file.len().min(start + PART_BYTES)).into()));
        puts.buffer_unordered(PARTS_IN_FLIGHT).try_collect::<()>().await?;
        upload.complete().await.map(drop)
    };
    let outcome = send.await;
    if outcome.is_err() {
        // What failed the upload is likely to fail the abort for a while too.
        let path = path.clone();
        tokio::spawn(async move {
            for seconds in (0..12).map(|attempt| 1 << attempt) {
                match upload.abort().await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => return,
                    Err(_) => tokio::time::sleep(Duration::from_secs(seconds)).await,
                }
            }
            tracing::warn!(%path, "cannot abort an upload, whose parts stay in the bucket");
        });
    }
    outcome
}

/// A segment's file, whose columns come into the cache as they are used.
pub(super) struct RemoteFile {
    pub remote: Arc<Remote>,
    pub object: Arc<Path>,
    pub size: usize,
    /// The whole file, from when this node writes it until it is uploaded.
    pub unsent: std::sync::Weak<Bytes>,
    pub _use: Arc<()>,
}

impl RemoteFile {
    fn piece(&self, Range { start, end }: Range<usize>) -> PieceId {
        PieceId { object: self.object.clone(), start, end }
    }
}

impl FileSource for RemoteFile {
    fn size(&self) -> usize {
        self.size
    }

    fn read(&self, range: Range<usize>) -> io::Result<Bytes> {
        let (piece, cache) = (self.piece(range.clone()), &self.remote.cache);
        cache.get_or_fill(&piece, |mut file| match self.unsent.upgrade() {
            Some(whole) => io::Write::write_all(&mut file, &whole[range]),
            None => {
                cache.count_miss();
                self.remote.download(&piece, file.try_clone()?)
            }
        })
    }

    fn discard(&self, range: Range<usize>) -> bool {
        tracing::warn!(file = %self.object, ?range, "a cached column fails its checksum; fetching it again");
        self.remote.cache.discard(&self.piece(range));
        true
    }

    fn keeps_columns_open(&self) -> bool {
        false
    }

    fn touch(&self, range: Range<usize>, column: &Arc<Column>) {
        self.remote.cache.keep_open(&self.piece(range), column);
    }
}
