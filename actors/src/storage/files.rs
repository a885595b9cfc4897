//! A key group's segment and liveness files: written once, mapped, and removed when nothing names them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path as LocalPath, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::TryStreamExt;
use gamay_segment::{Layout, Rewrite, Rewritten, Segment};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter as ObjectWriter;
use object_store::path::Path;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::DeepStore;
use crate::error::{NodeError, Result};

/// `{epoch}-{serial}.{kind}`. No two writers ever choose the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileName(String);

impl FileName {
    /// `None` for a file that is not ours.
    pub fn epoch(&self) -> Option<u64> {
        self.0.split_once('-')?.0.parse().ok()
    }

    pub fn of_segment(segment: &Segment) -> Self {
        Self(format!("{}.seg", segment.name().rsplit("__").next().unwrap_or_default()))
    }
}

pub(crate) struct GroupFiles {
    store: DeepStore,
    folder: Path,
    /// The deep store's own folder if it is local, or else this node's copies.
    local: PathBuf,
    epoch: u64,
    serial: AtomicU64,
    /// The files that are being written, or that a segment still reads.
    in_use: Mutex<HashMap<FileName, Weak<()>>>,
}

/// A mapped file, which counts as in use until this is dropped.
struct Mapped {
    map: memmap2::Mmap,
    _use: Arc<()>,
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

impl GroupFiles {
    pub fn new(store: DeepStore, group: &Path, cache: &LocalPath, epoch: u64) -> Self {
        let folder = group.clone().join("files");
        let local = store.directory.as_deref().unwrap_or(cache).join(folder.as_ref());
        Self { store, folder, local, epoch, serial: AtomicU64::new(0), in_use: Mutex::default() }
    }

    pub fn new_name(&self, kind: &str) -> FileName {
        FileName(format!("{}-{}.{kind}", self.epoch, self.serial.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn path(&self, name: &FileName) -> Path {
        self.folder.clone().join(name.0.as_str())
    }

    fn hold(&self, name: &FileName) -> Arc<()> {
        let held = Arc::new(());
        self.in_use.lock().insert(name.clone(), Arc::downgrade(&held));
        held
    }

    /// Blocks. Where the deep store is local, the segment is durable when this returns.
    pub fn write_segment(&self, layout: &Arc<Layout>, rewrite: &mut Rewrite) -> Result<(Rewritten, Arc<Segment>)> {
        let name = self.new_name("seg");
        let (path, held) = (self.local.join(&name.0), self.hold(&name));
        let mut write = || -> Result<_> {
            let is_new_folder = !self.local.is_dir();
            std::fs::create_dir_all(&self.local).map_err(NodeError::file(&self.local))?;
            let mut file = BufWriter::with_capacity(256 << 10, File::create(&path).map_err(NodeError::file(&path))?);
            let rewritten = rewrite.write(&mut file)?;
            file.flush().map_err(NodeError::file(&path))?;
            // The file, its folder's entry for it, and the entry for a folder that was just made.
            for durable in
                path.ancestors().take(2 + usize::from(is_new_folder)).filter(|_| self.store.directory.is_some())
            {
                File::open(durable).and_then(|file| file.sync_all()).map_err(NodeError::file(durable))?;
            }
            Ok(rewritten)
        };
        let rewritten = write().inspect_err(|_| _ = std::fs::remove_file(&path))?;
        Ok((rewritten, self.map(layout, &name, held)?))
    }

    fn map(&self, layout: &Arc<Layout>, name: &FileName, held: Arc<()>) -> Result<Arc<Segment>> {
        let path = self.local.join(&name.0);
        #[allow(unsafe_code)]
        // SAFETY: a segment file is never changed once written, and removing it leaves a map of it valid.
        let map =
            File::open(&path).and_then(|file| unsafe { memmap2::Mmap::map(&file) }).map_err(NodeError::file(&path))?;
        let name = format!("{}__{}", layout.table.name, name.0.trim_end_matches(".seg"));
        Ok(Arc::new(Segment::open(layout.clone(), &name, Bytes::from_owner(Mapped { map, _use: held }))?))
    }

    /// Makes a segment from [`GroupFiles::write_segment`] durable.
    pub async fn upload(&self, segment: &Segment) -> Result<()> {
        if self.store.directory.is_some() {
            return Ok(());
        }
        let name = FileName::of_segment(segment);
        let (path, mut writer) =
            (self.local.join(&name.0), ObjectWriter::new(self.store.objects.clone(), self.path(&name)));
        let copy = async {
            let mut file = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(&path).await?);
            tokio::io::copy_buf(&mut file, &mut writer).await?;
            writer.shutdown().await
        };
        copy.await.map_err(NodeError::file(self.path(&name).as_ref()))
    }

    pub async fn open_segment(&self, layout: &Arc<Layout>, name: &FileName, bytes: u64) -> Result<Arc<Segment>> {
        let (path, held) = (self.local.join(&name.0), self.hold(name));
        if self.store.directory.is_none() && !path.metadata().is_ok_and(|file| file.len() == bytes) {
            tokio::fs::create_dir_all(&self.local).await.map_err(NodeError::file(&self.local))?;
            let mut file = tokio::fs::File::create(&path).await.map_err(NodeError::file(&path))?;
            let mut chunks = self.store.objects.get(&self.path(name)).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk).await.map_err(NodeError::file(&path))?;
            }
            file.flush().await.map_err(NodeError::file(&path))?;
        }
        self.map(layout, name, held)
    }

    pub async fn put(&self, name: &FileName, bytes: Bytes) -> Result<()> {
        self.store.objects.put(&self.path(name), bytes.into()).await?;
        Ok(())
    }

    pub async fn get(&self, name: &FileName) -> Result<Bytes> {
        Ok(self.store.objects.get(&self.path(name)).await?.bytes().await?)
    }

    /// All that are stored, each with whether it is in use here. Those of later owners are left out.
    pub async fn list(&self) -> Result<Vec<(FileName, bool)>> {
        let paths = self.store.list(&self.folder).await?;
        let names = paths.iter().filter_map(|path| Some(FileName(path.filename()?.to_owned())));
        let mut in_use = self.in_use.lock();
        in_use.retain(|_, users| users.strong_count() > 0);
        let ours = names.filter(|name| name.epoch().is_some_and(|epoch| epoch <= self.epoch));
        Ok(ours.map(|name| (name.clone(), in_use.contains_key(&name))).collect())
    }

    /// Deletes files and manifests, and the local copies of the files.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        for name in paths.iter().filter_map(Path::filename).filter(|_| self.store.directory.is_none()) {
            _ = tokio::fs::remove_file(self.local.join(name)).await;
        }
        self.store.delete(paths).await
    }
}
