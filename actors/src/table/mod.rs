//! A table: the handle that others hold, the key groups of it that this node holds, and the actors behind those.

mod calls;
mod cleanup;
mod column_sizes;
mod committer;
mod compactor;
mod consumer;
mod definition;
mod evolution;
mod feed;
mod import;
mod key_changes;
mod key_group;
mod lifecycle;
mod overview;
mod pipeline;
mod positions;
mod replica;
mod run;
mod scope;
mod status;
mod supervisor;
mod trial;
mod unread;
mod upkeep;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
pub(crate) use calls::{Call, Holder};
pub(crate) use definition::Definition;
use futures::future::join_all;
use gamay_segment::{Group, KeyGroups};
use gamay_stream_plugins::source::Source;
pub use import::{Imported, Upload};
pub(crate) use key_group::KeyGroup;
use key_group::Shared;
use parking_lot::RwLock;
pub use positions::Resume;
use serde_json::Value;
pub use status::{PartitionStatus, SegmentStatus, TableState, TableStatus};
pub(crate) use supervisor::Hold;
use tokio_util::sync::CancellationToken;
pub use trial::{CheckRequest, Checked, InferRequest, Inferred};
pub use write::Written;

use crate::cluster::{Role, Target};
use crate::error::{NodeError, Result};
use crate::metrics::TableCounters;
use crate::node::Services;
use crate::storage::TableEntry;

/// By topic.
pub(crate) type Sources = BTreeMap<String, Arc<dyn Source>>;

/// Every node has one for every table, whether or not it holds any of its rows.
pub struct Table {
    services: Arc<Services>,
    entry: ArcSwap<TableEntry>,
    definition: ArcSwap<Definition>,
    /// Those that this node holds, by number: all of them, outside a cluster.
    groups: RwLock<BTreeMap<u32, Arc<KeyGroup>>>,
    counters: TableCounters,
    stop: CancellationToken,
}

impl Table {
    pub(crate) fn new(services: Arc<Services>, entry: TableEntry, definition: Definition) -> Arc<Self> {
        Arc::new(Self {
            counters: services.metrics.add_table(&entry.name),
            entry: ArcSwap::from_pointee(entry),
            definition: ArcSwap::from_pointee(definition),
            groups: RwLock::default(),
            stop: CancellationToken::new(),
            services,
        })
    }

    fn numbers(&self) -> std::ops::Range<u32> {
        0..self.entry.load().key_groups.count()
    }

    fn target(&self, group: u32) -> Target {
        Target { table: self.entry.load().id, group }
    }

    fn held(&self) -> Vec<Arc<KeyGroup>> {
        self.groups.read().values().cloned().collect()
    }

    /// The lock keeps a change of definition from passing a new group by.
    fn hold(&self, number: u32) -> Arc<KeyGroup> {
        self.groups.write().entry(number).or_insert_with(|| KeyGroup::new(self, number)).clone()
    }

    /// Outside a cluster, starts every key group. Given `sources`, it waits until start positions are committed.
    pub(crate) async fn start(&self, sources: Option<Sources>) -> Result<()> {
        if self.services.cluster.is_some() {
            return Ok(());
        }
        let groups: Vec<_> = self.numbers().map(|number| self.hold(number)).collect();
        join_all(groups.iter().map(|group| group.start(self.for_one_group(&sources)))).await.into_iter().collect()
    }

    /// A source serves one reader for each partition, so several groups connect for themselves.
    fn for_one_group(&self, sources: &Option<Sources>) -> Option<Sources> {
        sources.as_ref().map(|sources| if self.numbers().len() == 1 { sources.clone() } else { Sources::new() })
    }

    /// Takes on and lets go of key groups as the cluster's view says, and gives those that can answer in their role.
    pub(crate) fn take_up_roles(&self) -> Vec<(Target, Role)> {
        let Some(cluster) = self.services.cluster.as_ref().filter(|_| !self.stop.is_cancelled()) else {
            return Vec::new();
        };
        let take_up = |number| {
            let Some(role) = cluster.role(self.target(number)) else {
                if let Some(group) = self.groups.write().remove(&number) {
                    tokio::spawn(async move { group.release_for_good().await });
                }
                return None;
            };
            self.hold(number).take_up(role).then_some((self.target(number), role))
        };
        self.numbers().filter_map(take_up).collect()
    }

    /// Takes up what is now in the deep store. `definition` is given if it has changed.
    pub(crate) async fn refresh(&self, entry: TableEntry, definition: Option<Definition>, sources: Option<Sources>) {
        self.entry.store(Arc::new(entry));
        definition.into_iter().for_each(|definition| self.definition.store(Arc::new(definition)));
        let groups = self.held();
        let each = groups.iter().map(|it| it.refresh(self.entry(), self.definition(), self.for_one_group(&sources)));
        join_all(each).await;
    }

    /// What cannot be committed in time is read again at the next start.
    pub(crate) async fn close(&self, commit: bool) {
        join_all(self.held().iter().filter(|_| commit).map(|group| group.drain())).await;
        self.stop.cancel();
    }

    pub(crate) fn entry(&self) -> Arc<TableEntry> {
        self.entry.load_full()
    }

    pub(crate) fn definition(&self) -> Arc<Definition> {
        self.definition.load_full()
    }

    pub(crate) fn key_groups(&self) -> KeyGroups {
        self.entry.load().key_groups.clone()
    }

    pub(crate) fn local(&self, group: u32) -> Result<Arc<KeyGroup>> {
        self.groups.read().get(&group).cloned().ok_or_else(|| self.no_owner(group))
    }

    fn no_owner(&self, group: u32) -> NodeError {
        NodeError::NoOwner { table: self.entry.load().name.clone(), group }
    }

    /// This node's copy of a key group, if it may answer for it now.
    pub(crate) fn serving(&self, group: u32) -> Result<Arc<Group>> {
        self.local(group)?.serving()
    }

    /// Whether it has rows to show. A table whose stream is down still has.
    /// In a cluster a key group that is down is down through every node, so it counts against none.
    pub fn can_answer(&self) -> bool {
        self.services.cluster.is_some() || self.numbers().all(|group| self.serving(group).is_ok())
    }

    pub fn spec(&self) -> Arc<gamay_spec::Table> {
        self.definition().spec.clone()
    }

    /// With its secrets masked.
    pub fn config(&self) -> Value {
        gamay_spec::redacted_config(&self.definition().config)
    }

    pub fn schema(&self) -> Value {
        self.definition().schema.to_json()
    }

    pub fn is_paused(&self) -> bool {
        self.entry().paused
    }

    /// Returns once all that has been consumed is durable.
    pub async fn commit(&self) -> Result<()> {
        self.tell_all(Call::Commit).await
    }
}
