//! Removes the manifests before the last, and the files that the last does not name and nothing here reads.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use object_store::path::Path;

use crate::error::Result;
use crate::faults::step;
use crate::storage::{GroupFiles, Manifest, Manifests};

/// Lets another process that has just read a manifest open its files.
const GRACE: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_secs(3);

pub(super) struct Cleanup {
    /// `None` while there is nothing to look for, so that an idle table lists nothing.
    due: Option<Instant>,
    unneeded_since: HashMap<Path, Instant>,
}

impl Default for Cleanup {
    /// An earlier owner may have left files behind.
    fn default() -> Self {
        Self { due: Some(Instant::now() + PERIOD), unneeded_since: HashMap::new() }
    }
}

impl Cleanup {
    pub fn expect_garbage(&mut self) {
        let soon = Instant::now() + PERIOD;
        self.due = Some(self.due.map_or(soon, |due| due.min(soon)));
    }

    pub async fn run_if_due(&mut self, files: &GroupFiles, manifests: &Manifests, last: &Manifest) -> Result<()> {
        let now = Instant::now();
        if self.due.is_none_or(|due| now < due) {
            return Ok(());
        }
        self.due = Some(now + GRACE);
        let named: HashSet<_> = last.files().collect();
        let unnamed = files.list().await?.into_iter().filter(|(name, _)| !named.contains(name));
        let earlier = manifests.numbers_after(0).await?.into_iter().filter(|&number| number < last.number);
        let unneeded = unnamed
            .map(|(name, in_use)| (files.path(&name), in_use))
            .chain(earlier.map(|n| (manifests.path(n), false)));
        let (mut waiting, mut expired) = (HashMap::new(), Vec::new());
        for (path, in_use) in unneeded {
            match self.unneeded_since.get(&path).copied().unwrap_or(now) {
                since if now >= since + GRACE && !in_use => expired.push(path),
                since => _ = waiting.insert(path, since),
            }
        }
        expired.first().map_or(Ok(()), |_| step("cleanup.delete"))?;
        files.delete(expired).await?;
        self.due = waiting.values().min().map(|&since| (since + GRACE).max(now + PERIOD));
        self.unneeded_since = waiting;
        Ok(())
    }
}
