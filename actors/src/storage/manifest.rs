//! A commit's record. Creating the next numbered manifest is the commit point, and also the fence between owners.

use futures::TryStreamExt;
use gamay_segment::Order;
use gamay_spec::{PartitionId, Progress};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{DeepStore, Document, FileName};
use crate::error::{NodeError, Result};
use crate::faults::step;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub number: u64,
    /// Rises each time a process takes the group over.
    pub epoch: u64,
    /// Tells apart two processes that claim the same epoch.
    pub owner: Uuid,
    /// A column's place here is its id.
    pub column_history: Vec<String>,
    pub progress: Vec<(PartitionId, Progress)>,
    pub truncated_at: Option<Order>,
    pub segments: Vec<SegmentEntry>,
    pub rejects: Vec<SegmentEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SegmentEntry {
    pub file: FileName,
    pub bytes: u64,
    /// Absent if every row is live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub winners: Option<WinnersEntry>,
}

/// A commit writes one file with the winners of just those segments in which they changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WinnersEntry {
    pub file: FileName,
    pub start: usize,
    pub end: usize,
    /// Winners and live rows only ever get fewer, so for one segment equal counts mean equal sets.
    pub count: usize,
    #[serde(default)]
    pub live: usize,
}

impl Document for Manifest {}

impl Manifest {
    pub fn entries(&self) -> impl Iterator<Item = &SegmentEntry> {
        self.segments.iter().chain(&self.rejects)
    }

    pub fn files(&self) -> impl Iterator<Item = &FileName> {
        self.entries()
            .flat_map(|entry| [&entry.file].into_iter().chain(entry.winners.as_ref().map(|winners| &winners.file)))
    }
}

/// One key group's chain of manifests.
#[derive(Clone)]
pub(crate) struct Manifests {
    store: DeepStore,
    folder: Path,
}

impl Manifests {
    pub fn new(store: DeepStore, group: &Path) -> Self {
        Self { store, folder: group.clone().join("manifests") }
    }

    pub fn path(&self, number: u64) -> Path {
        self.folder.clone().join(format!("{number:020}.json"))
    }

    /// Ascending.
    pub async fn numbers_after(&self, number: u64) -> Result<Vec<u64>> {
        let objects = self.store.objects.list_with_offset(Some(&self.folder), &self.path(number));
        let paths: Vec<_> = objects.map_ok(|object| object.location).try_collect().await?;
        let number_of = |path: &Path| path.filename()?.strip_suffix(".json")?.parse().ok();
        let mut numbers: Vec<_> = paths.iter().filter_map(number_of).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// `known` is a commit that this node has seen, which the deep store must not have lost.
    pub async fn latest(&self, known: u64) -> Result<Manifest> {
        match self.numbers_after(known.saturating_sub(1)).await?.last() {
            Some(&number) => self.store.get(&self.path(number)).await,
            None if known == 0 => Ok(Manifest::default()),
            None => {
                let cause = "this node committed it, and neither it nor a later one is there; \
                             if the deep store was restored from a backup, empty the data directory";
                Err(NodeError::Damaged { file: self.path(known).to_string(), cause: cause.to_owned() })
            }
        }
    }

    /// Commits the latest manifest again under a new epoch, after which no earlier owner can commit.
    pub async fn take_over(&self, known: u64) -> Result<Manifest> {
        loop {
            let latest = self.latest(known).await?;
            let ours = Manifest { number: latest.number + 1, epoch: latest.epoch + 1, owner: Uuid::new_v4(), ..latest };
            match self.commit(&ours).await {
                Err(NodeError::Fenced) => {}
                result => return result.map(|()| ours),
            }
        }
    }

    /// May be called again with the same manifest after an error other than [`NodeError::Fenced`].
    pub async fn commit(&self, manifest: &Manifest) -> Result<()> {
        step("commit.manifest")?;
        // A later owner's clean-up may have freed this number, so creating it does not prove that we still own the group.
        match self.store.create(&self.path(manifest.number), manifest).await? {
            true => self.check_is_last(manifest.number).await,
            false => Err(NodeError::Fenced),
        }
    }

    /// Any later manifest is another owner's.
    pub async fn check_is_last(&self, number: u64) -> Result<()> {
        if self.numbers_after(number).await?.is_empty() { Ok(()) } else { Err(NodeError::Fenced) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_earlier_owner_cannot_commit_even_once_its_number_is_free() {
        let directory = tempfile::tempdir().unwrap();
        let store = DeepStore::in_directory(directory.path()).unwrap();
        let manifests = Manifests::new(store.clone(), &"group".into());
        let next = |last: &Manifest| Manifest { number: last.number + 1, ..last.clone() };

        let (stale, owner) = (manifests.take_over(0).await.unwrap(), manifests.take_over(0).await.unwrap());
        assert!(matches!(manifests.commit(&next(&stale)).await, Err(NodeError::Fenced)));
        for _retry in 0..2 {
            manifests.commit(&next(&owner)).await.unwrap();
        }
        store.delete(vec![manifests.path(owner.number)]).await.unwrap();
        assert!(matches!(manifests.commit(&next(&stale)).await, Err(NodeError::Fenced)));
        assert_eq!(manifests.take_over(0).await.unwrap().epoch, owner.epoch + 1);
        assert!(matches!(manifests.take_over(99).await, Err(NodeError::Damaged { .. })));
    }
}
