//! A key group's segment and liveness files: written once, mapped, and removed when nothing names them.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path as LocalPath;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use gamay_segment::{FileSource, Layout, Rewrite, Rewritten, Segment, SegmentError};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::DeepStore;
use super::deep_store::Place;
use super::mapped::map;
use super::remote::{Remote, RemoteFile};
use crate::error::{NodeError, Result};
use crate::faults::step;

/// `{epoch}-{serial}.{kind}`. No two writers ever choose the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileName(pub(super) String);

impl FileName {
    /// `None` for a file that is not ours.
    pub fn epoch(&self) -> Option<u64> {
        self.0.split_once('-')?.0.parse().ok()
    }

    pub fn of_segment(segment: &Segment) -> Self {
        Self(format!("{}.seg", segment.name().rsplit("__").next().unwrap_or_default()))
    }
}

/// The files that are being written, or that a segment still reads. It outlasts a table's restarts, as readers do.
#[derive(Default)]
pub(super) struct FilesInUse(Mutex<HashMap<Path, Weak<()>>>);

impl FilesInUse {
    fn hold(&self, path: Path) -> Arc<()> {
        let mut files = self.0.lock();
        let users = files.entry(path).or_default();
        let held = users.upgrade().unwrap_or_default();
        *users = Arc::downgrade(&held);
        held
    }

    pub(super) fn now(&self) -> HashSet<Path> {
        let mut files = self.0.lock();
        files.retain(|_, users| users.strong_count() > 0);
        files.keys().cloned().collect()
    }
}

pub(crate) struct GroupFiles {
    store: DeepStore,
    folder: Path,
    pub epoch: u64,
    serial: AtomicU64,
    /// Segments that are written, and have yet to reach a remote store.
    unsent: Mutex<HashMap<FileName, Arc<Bytes>>>,
}

impl GroupFiles {
    pub fn new(store: DeepStore, group: &Path, epoch: u64) -> Self {
        Self { store, folder: group.clone().join("files"), epoch, serial: AtomicU64::new(0), unsent: Mutex::default() }
    }

    pub fn new_name(&self, kind: &str) -> FileName {
        FileName(format!("{}-{}.{kind}", self.epoch, self.serial.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn path(&self, name: &FileName) -> Path {
        self.folder.clone().join(name.0.as_str())
    }

    /// Blocks. Where the deep store is local, the segment is durable when this returns.
    pub fn write_segment(&self, layout: &Arc<Layout>, rewrite: &mut Rewrite) -> Result<(Rewritten, Arc<Segment>)> {
        let name = self.new_name("seg");
        let held = self.store.in_use.hold(self.path(&name));
        match &self.store.place {
            Place::Directory(directory) => {
                let path = directory.join(self.path(&name).as_ref());
                let rewritten = write_durably(&path, rewrite).inspect_err(|_| _ = std::fs::remove_file(&path))?;
                Ok((rewritten, open_in_place(layout, &name, &path, held)?))
            }
            Place::Remote(remote) => {
                let file = remote.cache.scratch_file()?;
                let rewritten = write(&file, rewrite)?;
                let whole = Arc::new(map(&file, held).map_err(SegmentError::Io)?);
                let source = self.remote_file(remote, &name, whole.len(), Arc::downgrade(&whole));
                let segment = open(layout, &name, source)?;
                // Reading the columns copies them into the cache.
                let mut columns = (0..layout.table.columns.len()).chain(layout.resident_columns());
                columns.try_for_each(|column| segment.column(column).map(drop))?;
                self.unsent.lock().insert(name, whole);
                Ok((rewritten, segment))
            }
        }
    }

    fn remote_file(&self, remote: &Arc<Remote>, name: &FileName, size: usize, unsent: Weak<Bytes>) -> RemoteFile {
        let held = self.store.in_use.hold(self.path(name));
        RemoteFile { remote: remote.clone(), object: Arc::new(self.path(name)), size, unsent, _use: held }
    }

    /// Makes a segment from [`GroupFiles::write_segment`] durable.
    pub async fn upload(&self, segment: &Segment) -> Result<()> {
        step("segment.upload")?;
        let name = FileName::of_segment(segment);
        let whole = self.unsent.lock().get(&name).map(|whole| Bytes::clone(whole));
        if let Some((remote, whole)) = self.store.remote().zip(whole) {
            remote.upload(self.path(&name), whole).await?;
            self.unsent.lock().remove(&name);
        }
        Ok(())
    }

    pub async fn open_segment(&self, layout: &Arc<Layout>, name: &FileName, bytes: u64) -> Result<Arc<Segment>> {
        let path = self.path(name);
        let remote = match &self.store.place {
            Place::Remote(remote) => remote,
            Place::Directory(directory) => {
                return open_in_place(layout, name, &directory.join(path.as_ref()), self.store.in_use.hold(path));
            }
        };
        let fetch = || {
            let source = self.remote_file(remote, name, bytes as usize, Weak::new());
            let (layout, name) = (layout.clone(), name.clone());
            tokio::task::spawn_blocking(move || {
                let segment = open(&layout, &name, source)?;
                // Recovery needs these, and here several segments fetch theirs at once.
                layout.resident_columns().try_for_each(|column| segment.column(column).map(drop))?;
                Ok(segment)
            })
        };
        match fetch().await? {
            // It may be only the cached header or footer that is wrong.
            Err(NodeError::Segment(SegmentError::Damaged { .. } | SegmentError::NewerFormat { .. })) => {
                remote.cache.forget(|object| *object == path);
                fetch().await?
            }
            opened => opened,
        }
    }

    /// Takes what is cached of these segments off the local disk. A column comes back when it is read.
    pub fn release<'a>(&self, segments: impl Iterator<Item = &'a Arc<Segment>>) {
        let cold: HashSet<_> = segments.map(|segment| self.path(&FileName::of_segment(segment))).collect();
        if let Some(remote) = self.store.remote().filter(|_| !cold.is_empty()) {
            remote.cache.release(|object| cold.contains(object));
        }
    }

    pub async fn put(&self, name: &FileName, bytes: Bytes) -> Result<()> {
        step("commit.winners")?;
        self.store.objects.put(&self.path(name), bytes.into()).await?;
        Ok(())
    }

    pub async fn get(&self, name: &FileName) -> Result<Bytes> {
        Ok(self.store.objects.get(&self.path(name)).await?.bytes().await?)
    }

    /// All that are stored, each with whether it is in use here. Those of later owners are left out.
    pub async fn list(&self) -> Result<Vec<(FileName, bool)>> {
        let stored: HashSet<_> = self.store.list(&self.folder).await?.into_iter().collect();
        let in_use = self.store.in_use.now();
        // Another owner may have deleted files while this node was down.
        self.store.forget_cached(|object| {
            object.prefix_matches(&self.folder) && !stored.contains(object) && !in_use.contains(object)
        });
        let files =
            stored.iter().filter_map(|path| Some((FileName(path.filename()?.to_owned()), in_use.contains(path))));
        Ok(files.filter(|(name, _)| name.epoch().is_some_and(|epoch| epoch <= self.epoch)).collect())
    }

    /// Deletes files and manifests, and what the cache has of the files.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let gone: HashSet<_> = paths.iter().collect();
        self.store.forget_cached(|object| gone.contains(object));
        self.store.delete(paths).await
    }
}

fn write(file: &File, rewrite: &mut Rewrite) -> Result<Rewritten> {
    let mut file = BufWriter::with_capacity(256 << 10, file);
    let rewritten = rewrite.write(&mut file)?;
    step("segment.write")?;
    file.flush().map_err(SegmentError::Io)?;
    Ok(rewritten)
}

fn write_durably(path: &LocalPath, rewrite: &mut Rewrite) -> Result<Rewritten> {
    let new_folder = path.parent().filter(|folder| !folder.is_dir());
    new_folder.map(|folder| std::fs::create_dir_all(folder).map_err(NodeError::file(folder))).transpose()?;
    let rewritten = write(&File::create(path).map_err(NodeError::file(path))?, rewrite)?;
    // The file, its folder's entry for it, and the entry for a folder that was just made.
    for durable in path.ancestors().take(2 + usize::from(new_folder.is_some())) {
        File::open(durable).and_then(|file| file.sync_all()).map_err(NodeError::file(durable))?;
    }
    Ok(rewritten)
}

fn open_in_place(layout: &Arc<Layout>, name: &FileName, path: &LocalPath, held: Arc<()>) -> Result<Arc<Segment>> {
    open(layout, name, File::open(path).and_then(|file| map(&file, held)).map_err(NodeError::file(path))?)
}

fn open(layout: &Arc<Layout>, name: &FileName, file: impl FileSource + 'static) -> Result<Arc<Segment>> {
    let name = format!("{}__{}", layout.segment_prefix, name.0.trim_end_matches(".seg"));
    Ok(Arc::new(Segment::open(layout.clone(), &name, file)?))
}
