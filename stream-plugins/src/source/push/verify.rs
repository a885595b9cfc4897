//! Checks a push log without taking it over.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use gamay_spec::Position;
use object_store::ObjectStore;
use object_store::path::Path;

use super::format::{Checkpoint, Entry, Name, decode};
use super::store::Store;
use super::{MISSING, PushLog};
use crate::source::SourceError;

impl PushLog {
    /// Gives each object that the log has or needs, with what is wrong with it. Reading resumes at `committed`.
    pub async fn verify(
        objects: Arc<dyn ObjectStore>,
        prefix: Path,
        committed: Option<Position>,
    ) -> Result<Vec<(Path, Result<(), String>)>, SourceError> {
        let store = &Store { objects, prefix };
        let read = |(name, _)| async move {
            let check = |object| match name {
                Name::Entry(_) => decode::<Entry>(&object).map(drop),
                Name::Checkpoint(_) => decode::<Checkpoint>(&object).map(drop),
            };
            Ok::<_, SourceError>(store.bytes(name).await?.map(|object| (name, check(object))))
        };
        let mut found: Vec<_> = futures::stream::iter(store.list().await?).map(read).buffered(8).try_collect().await?;

        // Listed again, as the owner may have trimmed or added entries meanwhile.
        let mut needed = store.untrimmed().await?;
        if let Some(Position::Push { next_entry }) = committed {
            needed = needed.start.min(next_entry)..needed.end.max(next_entry);
        }
        let stored: HashSet<_> = store.list().await?.into_iter().map(|(name, _)| name).collect();
        // Only the first, as a lost checkpoint would show as every entry that it stood for.
        let missing = needed.map(Name::Entry).find(|name| !stored.contains(name));
        found.push(missing.map(|name| (name, Err(MISSING.to_owned()))));
        Ok(found.into_iter().flatten().map(|(name, outcome)| (name.path(&store.prefix), outcome)).collect())
    }
}
