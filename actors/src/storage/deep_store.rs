//! The connection to the deep store, and the envelope of the JSON documents in it.

use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::cache::Cache;
use super::cloud;
use super::files::FilesInUse;
use super::remote::{Remote, has_conditional_puts};
use crate::error::{NodeError, Result};

/// The newest that this version reads.
const FORMAT: u32 = 2;

/// A document is written in the oldest format whose readers would understand it, so that rollbacks work.
pub(crate) trait Document: Serialize {
    fn format(&self) -> u32 {
        1
    }
}

impl Document for serde_json::Value {}

impl Document for uuid::Uuid {}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    /// CRC-32 of `content` as it is written.
    checksum: u32,
    #[serde(borrow)]
    content: &'a RawValue,
}

pub(super) enum Location {
    Directory(PathBuf),
    Cloud(url::Url),
}

impl Location {
    pub fn parse(location: &str) -> Result<Self> {
        if !location.contains("://") {
            return Ok(Self::Directory(location.into()));
        }
        let url = cloud::parse_url(location)?;
        let cause = "write it as file:///absolute/path".to_owned();
        match url.scheme() {
            "file" => {
                url.to_file_path().map(Self::Directory).map_err(|()| NodeError::DeepStoreUrl { url: url.into(), cause })
            }
            _ => Ok(Self::Cloud(url)),
        }
    }
}

#[derive(Clone)]
pub(super) enum Place {
    /// Its files are written and mapped in place.
    Directory(PathBuf),
    Remote(Arc<Remote>),
}

#[derive(Clone)]
pub(crate) struct DeepStore {
    pub objects: Arc<dyn ObjectStore>,
    pub(super) place: Place,
    pub(super) in_use: Arc<FilesInUse>,
}

impl DeepStore {
    /// `location` is a directory or a URL. Only a remote store opens a cache.
    pub async fn connect(location: &str, open_cache: impl FnOnce() -> Result<Cache>) -> Result<Self> {
        let url = match Location::parse(location)? {
            Location::Directory(directory) => return Self::in_directory(&directory),
            Location::Cloud(url) => url,
        };
        let refuse = |cause: &str| NodeError::DeepStoreUrl { url: url.to_string(), cause: cause.to_owned() };
        // This client's connections would belong to the calling thread.
        if !has_conditional_puts(&*cloud::client(&url)?).await.map_err(|cause| refuse(&with_causes(&cause)))? {
            return Err(refuse(
                "it does not honour conditional puts, without which two nodes could both commit; use a store that does",
            ));
        }
        let remote = Arc::new(Remote::start(cloud::client(&url)?, open_cache()?));
        Ok(Self { objects: cloud::client(&url)?, place: Place::Remote(remote), in_use: Arc::default() })
    }

    pub fn in_directory(directory: &LocalPath) -> Result<Self> {
        std::fs::create_dir_all(directory).map_err(NodeError::file(directory))?;
        let store = LocalFileSystem::new_with_prefix(directory)?.with_fsync(true);
        Ok(Self { objects: Arc::new(store), place: Place::Directory(directory.to_owned()), in_use: Arc::default() })
    }

    pub fn remote(&self) -> Option<&Remote> {
        if let Place::Remote(remote) = &self.place { Some(remote) } else { None }
    }

    pub(super) fn forget_cached(&self, is_gone: impl Fn(&Path) -> bool) {
        self.remote().inspect(|remote| remote.cache.forget(is_gone));
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        unwrap(path, &self.objects.get(path).await?.bytes().await?)
    }

    pub async fn put(&self, path: &Path, document: &impl Document) -> Result<()> {
        self.objects.put(path, wrap(document).into()).await?;
        Ok(())
    }

    /// Returns false if something else is there. The same document counts as ours: an earlier try may have landed.
    pub async fn create(&self, path: &Path, document: &impl Document) -> Result<bool> {
        let bytes = bytes::Bytes::from(wrap(document));
        match self.objects.put_opts(path, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(self.objects.get(path).await?.bytes().await? == bytes),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn list(&self, prefix: &Path) -> Result<Vec<Path>> {
        Ok(self.objects.list(Some(prefix)).map_ok(|object| object.location).try_collect().await?)
    }

    /// What is gone already counts as deleted.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut results = self.objects.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        while let Some(result) = results.next().await {
            if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                result?;
            }
        }
        Ok(())
    }
}

/// The client's own message leaves out why a request could not be sent, such as a certificate that is not trusted.
fn with_causes(error: &dyn std::error::Error) -> String {
    let (text, root) = (error.to_string(), std::iter::successors(error.source(), |cause| cause.source()).last());
    match root.map(ToString::to_string).filter(|root| !text.contains(root)) {
        Some(root) => format!("{text}: {root}"),
        None => text,
    }
}

pub(super) fn unwrap<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let damaged =
        |cause: &dyn std::fmt::Display| NodeError::Damaged { file: path.to_string(), cause: cause.to_string() };
    let Version { format: found } = serde_json::from_slice(bytes).map_err(|cause| damaged(&cause))?;
    if found > FORMAT {
        return Err(NodeError::NewerFormat { file: path.to_string(), found, supported: FORMAT });
    }
    let Envelope { checksum, content, .. } = serde_json::from_slice(bytes).map_err(|cause| damaged(&cause))?;
    if crc32fast::hash(content.get().as_bytes()) != checksum {
        return Err(damaged(&"its checksum does not match"));
    }
    serde_json::from_str(content.get()).map_err(|cause| damaged(&cause))
}

fn wrap(document: &impl Document) -> Vec<u8> {
    let content = serde_json::value::to_raw_value(document).expect("stored documents have only text for keys");
    let envelope =
        Envelope { format: document.format(), checksum: crc32fast::hash(content.get().as_bytes()), content: &content };
    serde_json::to_vec(&envelope).expect("as above")
}
