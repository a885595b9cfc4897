//! Checks all that recovery would read from a deep store. It writes nothing, so the store's owner may go on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use gamay_segment::{SegmentError, verify_segment, verify_winners};
use gamay_spec::{PartitionId, Position, Schema, schema_name_of};
use gamay_stream_plugins::source::PushLog;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use uuid::Uuid;

use super::deep_store::{Location, unwrap};
use super::definitions::{data_path, named};
use super::{Manifest, SegmentEntry, TableEntry, cloud};
use crate::error::{NodeError, Result};

/// An owner may remove a file between its listing and its reading. So a pass that finds a fault is made again.
const PASSES: usize = 3;

#[derive(Default)]
pub struct Verified {
    pub tables: usize,
    /// Each file that was read or is needed, with what is wrong with it.
    pub files: BTreeMap<Path, Result<(), String>>,
}

/// `location` is a directory or a URL. An error means that the store could not be read, not that it is damaged.
pub async fn verify(location: &str) -> Result<Verified> {
    let objects = match Location::parse(location)? {
        Location::Directory(directory) => {
            std::fs::read_dir(&directory).map_err(NodeError::file(&directory))?;
            Arc::new(LocalFileSystem::new_with_prefix(directory)?) as Arc<dyn ObjectStore>
        }
        Location::Cloud(url) => cloud::client(&url)?,
    };
    let mut verifier = Verifier { objects, found: Verified::default(), segments: HashMap::new() };
    for _ in 0..PASSES {
        verifier.found = Verified::default();
        verifier.check_store().await?;
        if verifier.found.files.values().all(Result::is_ok) {
            break;
        }
    }
    Ok(verifier.found)
}

struct Verifier {
    objects: Arc<dyn ObjectStore>,
    found: Verified,
    /// The rows of the segments that are sound, which no later pass reads again.
    segments: HashMap<Path, usize>,
}

impl Verifier {
    async fn check_store(&mut self) -> Result<()> {
        let stored: BTreeSet<_> = self.objects.list(None).map_ok(|object| object.location).try_collect().await?;
        if let Some(cluster) = stored.get(&Path::from("cluster.json")) {
            self.document::<Value>(cluster).await?;
        }
        for path in below(&stored, "schemas".into()) {
            if let Some(schema) = self.document::<Value>(path).await? {
                self.note(path, Schema::parse(&schema));
            }
        }
        let (mut known, mut all_are_known) = (Vec::new(), true);
        for path in below(&stored, "dropped".into()) {
            let table = self.document::<Uuid>(path).await?;
            all_are_known &= table.is_some();
            known.extend(table.map(data_path));
        }
        for path in below(&stored, "tables".into()) {
            let Some(table) = self.document::<TableEntry>(path).await? else {
                all_are_known = false;
                continue;
            };
            if !known.contains(&table.data_path()) {
                known.push(table.data_path());
                if let Some(schema) = self.note(path, schema_name_of(&table.config)) {
                    self.read(&named("schemas", &schema)).await?;
                }
                self.check_table(&table, &stored).await?;
            }
        }
        for folder in below(&stored, "data".into()).map(|path| Path::from_iter(path.parts().take(2))) {
            if all_are_known && !known.contains(&folder) {
                self.note::<()>(&folder, Err("the file in `tables` that defines this table is missing"));
            }
        }
        Ok(())
    }

    async fn check_table(&mut self, table: &TableEntry, stored: &BTreeSet<Path>) -> Result<()> {
        self.found.tables += 1;
        for number in 0..table.key_groups.count() {
            let (group, log) = (table.group_path(number), table.push_log_path(number));
            let manifests = group.clone().join("manifests");
            let manifest = below(stored, manifests.clone()).filter(|path| path.extension() == Some("json")).last();
            let committed = match manifest {
                Some(manifest) => self.check_commit(&group.join("files"), manifest).await?,
                None => self.note(&manifests, Err("it holds no manifest")),
            };
            self.found.files.extend(PushLog::verify(self.objects.clone(), log, committed).await?);
        }
        Ok(())
    }

    /// Gives the commit's position in the push log.
    async fn check_commit(&mut self, files: &Path, manifest: &Path) -> Result<Option<Position>> {
        let Some(manifest) = self.document::<Manifest>(manifest).await? else { return Ok(None) };
        let mut winner_files = HashMap::new();
        for entry in manifest.entries() {
            let rows = self.check_segment(&files.clone().join(&*entry.file.0), entry).await?;
            let Some(winners) = &entry.winners else { continue };
            let path = files.clone().join(&*winners.file.0);
            if !winner_files.contains_key(&path) {
                winner_files.insert(path.clone(), self.read(&path).await?);
            }
            if let Some(file) = &winner_files[&path] {
                let bytes = file.get(winners.start..winners.end).unwrap_or_default();
                self.note(&path, verify_winners(&entry.file.0, rows.unwrap_or(usize::MAX), bytes).map_err(cause));
            }
        }
        let pushed = manifest.progress.into_iter().find(|(partition, _)| *partition == PartitionId::push());
        Ok(pushed.map(|(_, progress)| progress.position))
    }

    /// Gives its number of rows.
    async fn check_segment(&mut self, path: &Path, entry: &SegmentEntry) -> Result<Option<usize>> {
        if let Some(&rows) = self.segments.get(path) {
            return Ok(self.note(path, Ok::<_, String>(rows)));
        }
        let Some(file) = self.read(path).await? else { return Ok(None) };
        let outcome = match file.len() as u64 {
            size if size == entry.bytes => verify_segment(&entry.file.0, file).map_err(cause),
            size => Err(format!("it has {size} bytes, and was committed with {}", entry.bytes)),
        };
        Ok(self.note(path, outcome).inspect(|&rows| _ = self.segments.insert(path.clone(), rows)))
    }

    async fn document<T: DeserializeOwned>(&mut self, path: &Path) -> Result<Option<T>> {
        let Some(bytes) = self.read(path).await? else { return Ok(None) };
        Ok(self.note(path, unwrap(path, &bytes).map_err(cause)))
    }

    async fn read(&mut self, path: &Path) -> Result<Option<Bytes>> {
        match self.objects.get(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(self.note(path, Err("it is missing"))),
            object => Ok(Some(object?.bytes().await?)),
        }
    }

    /// A file keeps the first fault that is found in it.
    fn note<T>(&mut self, path: &Path, outcome: Result<T, impl ToString>) -> Option<T> {
        let verdict = self.found.files.entry(path.clone()).or_insert(Ok(()));
        if let (Ok(()), Err(cause)) = (&verdict, &outcome) {
            *verdict = Err(cause.to_string());
        }
        outcome.ok()
    }
}

fn below(stored: &BTreeSet<Path>, folder: Path) -> impl Iterator<Item = &Path> {
    stored.iter().filter(move |path| path.prefix_matches(&folder))
}

/// Without the name of the file.
fn cause(error: impl Into<NodeError>) -> String {
    match error.into() {
        NodeError::Damaged { cause, .. } | NodeError::Segment(SegmentError::Damaged { cause, .. }) => cause,
        other => other.to_string(),
    }
}
