//! The push log: group commit, idempotency, trimming, fencing and a deep store that fails.

use futures::future::join_all;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;

use super::conformance::{Fixture, conformance};
use super::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    /// Puts take effect and report failure.
    LostReplies,
    /// So do they here, and gets fail as well.
    Down,
}

#[derive(Debug, Default)]
struct Flaky {
    objects: InMemory,
    fault: Mutex<Fault>,
}

impl Flaky {
    fn fail_if(&self, faults: &[Fault]) -> Result<()> {
        let error = Error::Generic { store: "flaky", source: "connection reset".into() };
        if faults.contains(&self.fault.lock()) { Err(error) } else { Ok(()) }
    }
}

impl std::fmt::Display for Flaky {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("flaky")
    }
}

#[async_trait]
impl ObjectStore for Flaky {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let result = self.objects.put_opts(path, payload, options).await;
        self.fail_if(&[Fault::LostReplies, Fault::Down]).and(result)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.fail_if(&[Fault::Down]).and(self.objects.get_opts(path, options).await)
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

async fn open(store: &Arc<impl ObjectStore>, committed: &Position) -> Result<PushLog, SourceError> {
    PushLog::open(store.clone(), "table/push".into(), committed).await
}

async fn new_log() -> (Arc<Flaky>, PushLog) {
    let store = Arc::default();
    let log = open(&store, &PushLog::START).await.unwrap();
    (store, log)
}

fn rows(values: &[String]) -> Records {
    let mut rows = Records::default();
    for value in values {
        rows.push(None, Some(value.as_bytes()), 0);
    }
    rows
}

async fn append(log: &PushLog, key: Option<&str>, range: Range<usize>) -> Result<Appended, AppendError> {
    log.append(key, rows(&numbers(range))).await
}

/// Everything that has not been trimmed.
async fn contents(log: &PushLog) -> Vec<String> {
    let mut cursor = Cursor::start(log, 0, Start::Earliest).await;
    let count = lag(log, 0, &cursor.position).await.records.unwrap();
    cursor.read(count as usize, LIMIT).await
}

struct OnDisk {
    folder: tempfile::TempDir,
    owner: Mutex<Option<Arc<PushLog>>>,
}

impl Fixture for OnDisk {
    async fn create() -> Self {
        let fixture = Self { folder: tempfile::tempdir().unwrap(), owner: Mutex::default() };
        fixture.connect().await;
        fixture
    }

    async fn connect(&self) -> Arc<dyn Source> {
        let store = Arc::new(local::LocalFileSystem::new_with_prefix(&self.folder).unwrap());
        let log = Arc::new(open(&store, &PushLog::START).await.unwrap());
        self.owner.lock().insert(log).clone()
    }

    async fn write(&self, _: u32, values: &[String]) {
        let log = self.owner.lock().clone().unwrap();
        log.append(None, rows(values)).await.unwrap();
    }
}

conformance!(OnDisk);

#[tokio::test]
async fn concurrent_requests_share_an_entry_and_are_never_split() {
    let (_, log) = new_log().await;
    let requests = [("a", 0..3), ("b", 3..6), ("a", 0..3), ("b", 6..9)];
    let replies = join_all(requests.map(|(key, range)| append(&log, Some(key), range))).await;
    let appended = |duplicate| Ok(Appended { position_after: Position::Push { next_entry: 2 }, duplicate });
    assert_eq!(replies, [appended(false), appended(false), appended(true), Err(AppendError::KeyReused)]);
    assert_eq!(Cursor::start(&log, 0, Start::Earliest).await.read(1, ONE).await, numbers(0..6));
}

#[tokio::test]
async fn keys_outlive_trimming_and_restarts() {
    let (store, log) = new_log().await;
    let trimmed = append(&log, Some("trimmed"), 0..2).await.unwrap();
    let kept = append(&log, Some("kept"), 2..4).await.unwrap();
    log.committed(0, &trimmed.position_after).await.unwrap();
    // The fence, the checkpoint and the second entry.
    assert_eq!(store.list(None).count().await, 3);

    let log = open(&store, &trimmed.position_after).await.unwrap();
    for (key, range, first) in [("trimmed", 0..2, trimmed), ("kept", 2..4, kept)] {
        assert_eq!(append(&log, Some(key), range).await, Ok(Appended { duplicate: true, ..first }));
        assert_eq!(append(&log, Some(key), 0..1).await, Err(AppendError::KeyReused));
    }
    assert_eq!(contents(&log).await, numbers(2..4));
    assert!(matches!(Source::open(&log, 0, PushLog::START).await.err(), Some(SourceError::Expired { .. })));
}

#[tokio::test]
async fn a_stale_owner_cannot_append_even_after_trimming() {
    let (store, stale) = new_log().await;
    append(&stale, None, 0..1).await.unwrap();
    let log = open(&store, &PushLog::START).await.unwrap();
    let appended = append(&log, None, 1..2).await.unwrap();
    assert_eq!(contents(&log).await, numbers(0..2));
    log.committed(0, &appended.position_after).await.unwrap();
    for _ in 0..2 {
        assert_eq!(append(&stale, None, 2..3).await, Err(AppendError::Fenced));
    }
    append(&log, None, 3..4).await.unwrap();
    assert_eq!(contents(&log).await, ["3"]);
}

#[tokio::test]
async fn a_put_of_unknown_outcome_is_resolved_once() {
    let (store, log) = new_log().await;
    *store.fault.lock() = Fault::LostReplies;
    assert!(!append(&log, None, 0..1).await.unwrap().duplicate);

    *store.fault.lock() = Fault::Down;
    for (key, range) in [("stored", 1..2), ("refused", 2..3)] {
        assert!(matches!(append(&log, Some(key), range).await, Err(AppendError::Unconfirmed { .. })));
    }
    assert!(open(&store, &PushLog::START).await.err().unwrap().is_transient());
    *store.fault.lock() = Fault::None;
    assert!(eventually(async || append(&log, Some("stored"), 1..2).await.ok()).await.duplicate);
    assert!(!append(&log, Some("refused"), 2..3).await.unwrap().duplicate);
    assert_eq!(contents(&open(&store, &PushLog::START).await.unwrap()).await, numbers(0..3));
}

#[tokio::test]
async fn unread_entries_are_bounded() {
    let (_, log) = new_log().await;
    log.append(None, rows(&["x".repeat(64 << 20)])).await.unwrap();
    assert_eq!(append(&log, None, 0..1).await, Err(AppendError::Backlog));
    let (appended, _) = tokio::join!(append(&log, None, 0..1), contents(&log));
    assert!(appended.is_ok());
}

#[tokio::test]
async fn damaged_and_missing_entries_are_reported() {
    let (store, log) = new_log().await;
    let end = append(&log, None, 0..9).await.unwrap().position_after;
    let path = Path::from("table/push/00000000000000000001.entry");
    let mut bytes = store.get(&path).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[30] ^= 1;
    store.put(&path, bytes.into()).await.unwrap();
    assert!(open(&store, &PushLog::START).await.err().unwrap().to_string().contains("checksum"));
    store.delete(&path).await.unwrap();
    assert!(matches!(open(&store, &end).await.err(), Some(SourceError::PastEnd { .. })));
}
