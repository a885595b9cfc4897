//! How a key group comes to this node and leaves it, in a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use gamay_spec::{PartitionId, Position, Start};

use super::{PATIENCE, Supervisor, connected};
use crate::cluster::{Cluster, Request, Role};
use crate::error::{NodeError, Result};
use crate::runtime::Handles;
use crate::storage::Manifests;
use crate::table::replica::Replica;
use crate::table::run::Run;
use crate::table::{Call, Sources};

/// How long an owner answers after etcd or the deep store last said that it is the owner.
const TRUST: Duration = Duration::from_secs(2);

impl Supervisor {
    /// Does nothing if the role is as it was.
    pub(super) async fn take_up_role(&mut self) -> Result<()> {
        let (role, Some(cluster)) = (self.shared.role(), self.shared.services.cluster.clone()) else { return Ok(()) };
        if role == self.role {
            return Ok(());
        }
        self.release().await;
        self.role = role;
        tracing::info!(table = self.shared.entry.load().name, key_group = self.shared.scope.number, ?role, "new role");
        match role {
            Some(Role::Owner) => self.start(Some(Sources::new())).await?,
            Some(Role::Replica) if self.replica.is_none() => {
                self.replica = Some(Replica::start(self.shared.clone(), cluster, self.stop.child_token()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends this node's time as the owner with a commit, so that the next has nothing to read again.
    async fn release(&mut self) {
        if self.role.take_if(|role| *role == Role::Owner).is_none() {
            return;
        }
        let shared = self.shared.clone();
        let _no_writes = shared.handover.write().await;
        self.stop_consumers(|_| true).await;
        if shared.run().is_ok()
            && let Err(error) = self.commit().await
        {
            tracing::warn!(%error, table = shared.entry.load().name, "giving a key group up without a last commit");
        }
        if let Some(run) = shared.run.swap(None) {
            run.stop.cancel();
            shared.serving.store(None);
        }
        shared.problems.clear_all();
        (self.backoff, self.held, self.epoch) = Default::default();
    }

    /// Comes before every takeover of the manifests, which would fence the rightful owner out.
    pub(super) async fn claim(&mut self, cluster: &Cluster) -> Result<()> {
        let (shared, target) = (self.shared.clone(), self.shared.target());
        let (entry, definition) = (shared.entry.load_full(), shared.definition.load_full());
        let no_owner = || NodeError::NoOwner { table: entry.name.clone(), group: target.group };
        let others = match cluster.confirm_owner(target).await {
            Ok(others) => others.ok_or_else(no_owner)?,
            // While etcd is away, an owner that nobody has fenced out may start over.
            Err(error) => {
                let latest =
                    Manifests::new(shared.services.store.clone(), &shared.scope.folder(&entry)).latest(0).await?;
                (Some(latest.epoch) == self.epoch).then(Vec::new).ok_or(error)?
            }
        };
        // Under an older definition than the files have, a rewrite would lose columns.
        if !shared.services.store.has_definition(&entry, &definition.schema).await? {
            return Err(NodeError::OutdatedDefinition);
        }
        let released = others.iter().map(|other| cluster.ask::<()>(other, Request::Group(target, Call::Release)));
        _ = tokio::time::timeout(PATIENCE, join_all(released)).await;
        if let Some(replica) = self.replica.take() {
            replica.stop().await;
        }
        Ok(())
    }

    /// Without a lease an owner goes on for as long as the deep store shows no later one, so queries outlast etcd.
    pub(super) async fn renew_trust(&self, run: &Run) {
        let Some(cluster) = &self.shared.services.cluster else { return };
        if cluster.holds_lease() {
            return self.shared.trust_for(TRUST);
        }
        match tokio::time::timeout(TRUST, run.manifests.latest(0)).await {
            Ok(Ok(latest)) if latest.epoch == run.files.epoch => self.shared.trust_for(TRUST),
            Ok(Ok(_)) => run.fail(&NodeError::Fenced),
            _ => {}
        }
    }
}

/// The last owner may have shown that much. A stream that is down is not waited for.
pub(super) async fn ends_of_streams(run: &Arc<Run>) -> Vec<(PartitionId, Position)> {
    let mut ends = Vec::new();
    for stream in &run.definition.spec.streams {
        let Ok(source) = connected(run, stream).await else { continue };
        let open = run.group.progress().into_iter().filter(|(id, it)| id.stream == stream.topic && !it.finished);
        let source = &source;
        let end_of = |id: PartitionId| async move {
            Some((id.clone(), source.position_at(id.number, Start::Latest).await.ok()?))
        };
        ends.extend(join_all(open.map(|(id, _)| end_of(id)).collect::<Vec<_>>()).await.into_iter().flatten());
    }
    ends
}

pub(in crate::table) struct Release;

impl Handles<Release> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, _: Release) -> Result<()> {
        self.release().await;
        Ok(())
    }
}
