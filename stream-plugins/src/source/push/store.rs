//! Reads and writes the push log's objects in the deep store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use gamay_spec::PartitionId;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use prost::Message;

use super::format::{self, Checkpoint, Entry, Name};
use crate::source::SourceError;

pub struct Store {
    pub objects: Arc<dyn ObjectStore>,
    pub prefix: Path,
}

impl Store {
    pub async fn bytes(&self, name: Name) -> Result<Option<Bytes>, SourceError> {
        match self.objects.get(&name.path(&self.prefix)).await {
            Ok(object) => object.bytes().await.map(Some).map_err(outage),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(outage(error)),
        }
    }

    pub async fn get<M: Message + Default>(&self, name: Name) -> Result<Option<M>, SourceError> {
        let object = self.bytes(name).await?;
        object.map(|object| format::decode(&object).map_err(|reason| self.unreadable(name, reason))).transpose()
    }

    pub fn unreadable(&self, name: Name, reason: impl ToString) -> SourceError {
        SourceError::Unreadable {
            stream: PartitionId::PUSH_STREAM.into(),
            partition: 0,
            position: name.path(&self.prefix).to_string(),
            reason: reason.to_string(),
        }
    }

    /// Returns whether the entry with this number is `object`. After an error that is unknown, and it is safe to
    /// call this again with the same arguments.
    pub async fn create(&self, number: u64, object: &Bytes) -> Result<bool, SourceError> {
        let name = Name::Entry(number);
        let path = name.path(&self.prefix);
        let Err(error) = self.objects.put_opts(&path, object.clone().into(), PutMode::Create.into()).await else {
            return Ok(true);
        };
        // A put may fail after it took effect, and a retry may collide with its own first attempt.
        self.bytes(name).await?.map(|found| found == object).ok_or_else(|| outage(error))
    }

    /// Each object with its size.
    pub async fn list(&self) -> Result<Vec<(Name, u64)>, SourceError> {
        let objects: Vec<_> = self.objects.list(Some(&self.prefix)).try_collect().await.map_err(outage)?;
        Ok(objects.iter().filter_map(|object| Some((Name::of(&object.location)?, object.size))).collect())
    }

    /// The entries that must be there: from the newest checkpoint, before which they may be gone, to the last.
    pub async fn untrimmed(&self) -> Result<Range<u64>, SourceError> {
        let widen = |Range { start, end }: Range<u64>, (name, _)| match name {
            Name::Checkpoint(number) => start.max(number)..end.max(number),
            Name::Entry(number) => start..end.max(number.saturating_add(1)),
        };
        Ok(self.list().await?.into_iter().fold(0..0, widen))
    }

    /// Replaces everything before entry `number` with a checkpoint, except the fences.
    pub async fn trim(&self, number: u64, checkpoint: &Checkpoint) -> Result<(), SourceError> {
        let path = Name::Checkpoint(number).path(&self.prefix);
        self.objects.put(&path, format::encode(checkpoint).into()).await.map_err(outage)?;
        let fence_size = format::encode(&Entry::default()).len() as u64;
        let old = self.list().await?.into_iter().filter(|&(name, size)| match name {
            Name::Entry(entry) => entry < number && size != fence_size,
            Name::Checkpoint(checkpoint) => checkpoint < number,
        });
        let paths: Vec<_> = old.map(|(name, _)| Ok(name.path(&self.prefix))).collect();
        let mut deletions = self.objects.delete_stream(futures::stream::iter(paths).boxed());
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(outage(error)),
            }
        }
        Ok(())
    }
}

fn outage(error: Error) -> SourceError {
    SourceError::unavailable(PartitionId::PUSH_STREAM, error)
}
