//! Finds the files that a path, a folder, a glob or an object store's URL stands for.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix_web::web::{Buf, Bytes};
use anyhow::{Context, Result, ensure};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use glob::{MatchOptions, Pattern};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// As in a shell, `*` stays within one folder.
pub const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub struct Source {
    pub name: String,
    /// 0 where it is not known.
    pub bytes: u64,
    place: Place,
}

enum Place {
    StandardInput,
    Local(PathBuf),
    Object(Arc<Bucket>, object_store::path::Path),
}

struct Bucket {
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

impl Source {
    pub fn open(&self) -> Result<Box<dyn Read>> {
        Ok(match &self.place {
            Place::StandardInput => Box::new(io::stdin()),
            Place::Local(path) => Box::new(File::open(path)?),
            Place::Object(bucket, path) => {
                let chunks = bucket.runtime.block_on(bucket.store.get(path))?.into_stream().fuse().boxed();
                Box::new(Download { chunks, chunk: Bytes::new(), bucket: bucket.clone() })
            }
        })
    }
}

pub fn find_all<'a>(locations: impl IntoIterator<Item = &'a String>) -> Result<Vec<Source>> {
    let found = locations.into_iter().map(|location| find(location)).collect::<Result<Vec<_>>>()?;
    Ok(found.into_iter().flatten().collect())
}

/// In the order of their names, and at least one.
pub fn find(location: &str) -> Result<Vec<Source>> {
    let local = location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location);
    let mut found = Vec::new();
    if location == "-" {
        found.push(Source { name: "standard input".to_owned(), bytes: 0, place: Place::StandardInput });
    } else if let Some((scheme, rest)) = local.split_once("://") {
        found = find_objects(scheme, rest)?;
    } else if Path::new(local).exists() || !local.contains(WILDCARDS) {
        walk(local.into(), &mut found)?;
    } else {
        for path in glob::glob_with(local, MATCHING).with_context(|| format!("`{local}` is no valid glob"))? {
            walk(path?, &mut found)?;
        }
    }
    ensure!(!found.is_empty(), "there are no files at `{location}`");
    found.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(found)
}

/// Spark and Hive leave marks and checksums beside their data.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

fn walk(path: PathBuf, found: &mut Vec<Source>) -> Result<()> {
    let name = path.display().to_string();
    let unreadable = || format!("cannot read `{name}`");
    let metadata = fs::metadata(&path).with_context(unreadable)?;
    if !metadata.is_dir() {
        found.push(Source { name, bytes: metadata.len(), place: Place::Local(path) });
        return Ok(());
    }
    for entry in fs::read_dir(&path).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        if !is_hidden(&entry.file_name().to_string_lossy()) {
            walk(entry.path(), found)?;
        }
    }
    Ok(())
}

fn find_objects(scheme: &str, rest: &str) -> Result<Vec<Source>> {
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let root = format!("{scheme}://{bucket}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let bucket = Arc::new(Bucket { store: gamay_actors::bucket(&root).map_err(anyhow::Error::msg)?, runtime });
    let pattern = key.contains(WILDCARDS).then(|| Pattern::new(key)).transpose()?;
    let fixed = key.find(WILDCARDS).map_or(key, |first| key[..first].rsplit_once('/').map_or("", |(folder, _)| folder));
    let prefix = object_store::path::Path::parse(fixed)?;
    let list = async {
        if pattern.is_none() && !key.is_empty() && !key.ends_with('/') {
            match bucket.store.head(&prefix).await {
                Err(object_store::Error::NotFound { .. }) => {}
                object => return Ok(vec![object?]),
            }
        }
        let mut objects: Vec<_> = bucket.store.list(Some(&prefix)).try_collect().await?;
        objects.retain(|object| match &pattern {
            Some(pattern) => pattern.matches_with(object.location.as_ref(), MATCHING),
            // An empty object may stand for a folder.
            None => {
                object.size > 0
                    && !object.location.prefix_match(&prefix).into_iter().flatten().any(|part| is_hidden(part.as_ref()))
            }
        });
        object_store::Result::<_>::Ok(objects)
    };
    let objects = bucket.runtime.block_on(list).with_context(|| format!("cannot list `{root}/{key}`"))?;
    let source = |object: object_store::ObjectMeta| Source {
        name: format!("{root}/{}", object.location),
        bytes: object.size,
        place: Place::Object(bucket.clone(), object.location),
    };
    Ok(objects.into_iter().map(source).collect())
}

struct Download {
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
    bucket: Arc<Bucket>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.bucket.runtime.block_on(self.chunks.try_next())? else { return Ok(0) };
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
