//! What operators see of a cluster, and what they can ask of it.

use std::sync::Arc;

use futures::future::join_all;
use serde::Serialize;

use super::view::Key;
use super::{Cluster, Role, Target};
use crate::error::{NodeError, Result};
use crate::node::Node;
use crate::table::Table;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub node: String,
    pub http: String,
    pub grpc: String,
    pub tags: Vec<String>,
    /// `active`, `draining`, `drained` or `leaving`.
    pub state: &'static str,
    pub version: String,
    pub protocol: u32,
    pub groups_owned: u64,
    pub groups_replicated: u64,
}

/// One node's copy of a key group.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyStatus {
    pub table: String,
    pub key_group: u32,
    /// `None` for a group that no node can take.
    pub node: Option<String>,
    pub role: Role,
    /// `serving`, `loading`, `unreachable` or `unplaced`.
    pub state: &'static str,
    pub keys: Option<u64>,
    pub rows: Option<u64>,
}

impl Node {
    fn in_cluster(&self) -> Result<&Arc<Cluster>> {
        self.cluster().ok_or(NodeError::NoCluster)
    }

    /// Empty on a single node.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let view = self.cluster().map(|cluster| cluster.view()).unwrap_or_default();
        let status = |(name, member): (&String, &super::view::Member)| {
            let groups = || view.placements.values().flatten();
            let count = |role| groups().filter(|group| group.role_of(name) == Some(role)).count() as u64;
            let (groups_owned, groups_replicated) = (count(Role::Owner), count(Role::Replica));
            NodeStatus {
                node: name.clone(),
                http: member.http.clone(),
                grpc: member.grpc.clone(),
                tags: member.tags.clone(),
                state: match view.drained.contains(name) {
                    _ if member.is_leaving => "leaving",
                    true if groups_owned + groups_replicated > 0 => "draining",
                    true => "drained",
                    false => "active",
                },
                version: member.version.clone(),
                protocol: member.protocol,
                groups_owned,
                groups_replicated,
            }
        };
        view.members.iter().map(status).collect()
    }

    /// Asks each holder of each of the table's key groups. Empty on a single node.
    pub async fn copies(&self, table: &Table) -> Vec<CopyStatus> {
        let Some(view) = self.cluster().map(|cluster| cluster.view()) else { return Vec::new() };
        let mut copies = Vec::new();
        for group in 0..table.key_groups().count() {
            let holders = view.holders(Target { table: table.entry().id, group }).cloned().unwrap_or_default();
            copies.push((group, holders.owner, Role::Owner));
            copies.extend(holders.replicas.into_iter().map(|node| (group, Some(node), Role::Replica)));
        }
        let status = async |(key_group, node, role): (u32, Option<String>, Role)| {
            let size = match &node {
                Some(node) => Some(table.size_at(node, key_group).await),
                None => None,
            };
            let target = Target { table: table.entry().id, group: key_group };
            let state = match (&size, &node) {
                (Some(Ok(_)), Some(node)) if view.is_ready(node, role, target) => "serving",
                (Some(Err(NodeError::Unreachable { .. })), _) => "unreachable",
                (Some(_), _) => "loading",
                (None, _) => "unplaced",
            };
            let (keys, rows) = size.and_then(Result::ok).unzip();
            CopyStatus { table: table.spec().name.clone(), key_group, node, role, state, keys, rows }
        };
        join_all(copies.into_iter().map(status)).await
    }

    pub fn is_rebalancing_held(&self) -> Result<bool> {
        Ok(self.in_cluster()?.view().is_held)
    }

    /// While it is held, no node is given a new copy of a key group, unless the group has none left.
    pub async fn hold_rebalancing(&self, hold: bool) -> Result<()> {
        self.in_cluster()?.switch(Key::Hold, hold).await
    }

    /// A drained node gives its key groups away and takes no others, across its restarts too.
    pub async fn drain(&self, node: &str, drain: bool) -> Result<()> {
        let (cluster, node) = (self.in_cluster()?, node.to_owned());
        if !cluster.view().members.contains_key(&node) && !cluster.view().drained.contains(&node) {
            return Err(NodeError::NoSuchNode(node));
        }
        cluster.switch(Key::Drained(node), drain).await
    }
}
