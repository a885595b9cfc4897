//! What etcd holds for a cluster, at one revision.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use etcd_client::KeyValue;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::peers::{OLDEST_PROTOCOL, PROTOCOL};
use super::{ClusterOptions, Peer, Target};

/// etcd's lock service keeps its own keys below this.
pub(super) const LOCK: &str = "lock";

/// Below the cluster's prefix.
pub(super) enum Key {
    /// It ends with its node's lease.
    Member(String),
    Drained(String),
    Placement(Uuid),
    Hold,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(name) => write!(f, "members/{name}"),
            Self::Drained(name) => write!(f, "drained/{name}"),
            Self::Placement(table) => write!(f, "placement/{table}"),
            Self::Hold => f.write_str("hold"),
        }
    }
}

/// Any version can read this, so that nodes can tell whether they understand each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub http: String,
    pub grpc: String,
    pub tags: Vec<String>,
    pub version: String,
    pub protocol: u32,
    pub oldest_protocol: u32,
    /// It has been told to stop.
    pub is_leaving: bool,
    /// The key groups that it can answer for, as their owner and as a replica.
    pub owning: BTreeSet<Target>,
    pub following: BTreeSet<Target>,
}

impl Member {
    pub fn new(ClusterOptions { http, grpc, tags, .. }: ClusterOptions) -> Self {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self { http, grpc, tags, version, protocol: PROTOCOL, oldest_protocol: OLDEST_PROTOCOL, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Owner,
    Replica,
}

/// The nodes of one key group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holders {
    pub owner: Option<String>,
    pub replicas: Vec<String>,
    /// Those that it is on its way to, the owner first.
    pub wanted: Vec<String>,
}

impl Holders {
    /// The owner first.
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.owner.iter().chain(&self.replicas)
    }

    pub fn role_of(&self, node: &str) -> Option<Role> {
        let is_replica = || self.replicas.iter().any(|replica| replica == node).then_some(Role::Replica);
        (self.owner.as_deref() == Some(node)).then_some(Role::Owner).or_else(is_replica)
    }
}

/// By table, and then by key group.
pub(super) type Placements = BTreeMap<Uuid, Vec<Holders>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub revision: i64,
    pub members: BTreeMap<String, Member>,
    /// The member of longest standing. It alone changes placements.
    pub planner: Option<String>,
    pub drained: BTreeSet<String>,
    /// Rebalancing is held off.
    pub is_held: bool,
    pub placements: Placements,
    /// When each placement last changed.
    pub revisions: BTreeMap<Uuid, i64>,
}

pub(super) fn parse<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    serde_json::from_slice(value).inspect_err(|error| tracing::warn!(%error, "passing over a value in etcd")).ok()
}

impl View {
    /// Keys that a later version may add are passed over.
    pub fn of(prefix: &str, revision: i64, mut stored: Vec<KeyValue>) -> Self {
        let mut view = Self { revision, ..Self::default() };
        stored.sort_by_key(KeyValue::create_revision);
        for entry in &stored {
            let key = entry.key_str().ok().and_then(|key| key.strip_prefix(prefix)).unwrap_or_default();
            match key.split_once('/').unwrap_or((key, "")) {
                ("members", name) => {
                    view.members.extend(parse(entry.value()).map(|member| (name.to_owned(), member)));
                    view.planner.get_or_insert_with(|| name.to_owned());
                }
                ("drained", name) => _ = view.drained.insert(name.to_owned()),
                ("placement", table) => {
                    let Ok(table) = table.parse() else { continue };
                    view.placements.extend(parse(entry.value()).map(|groups| (table, groups)));
                    view.revisions.insert(table, entry.mod_revision());
                }
                ("hold", _) => view.is_held = true,
                _ => {}
            }
        }
        view
    }

    pub fn holders(&self, target: Target) -> Option<&Holders> {
        self.placements.get(&target.table)?.get(target.group as usize)
    }

    pub fn peer(&self, name: &str) -> Option<Peer> {
        let member = self.members.get(name)?;
        Some(Peer { name: name.to_owned(), url: member.grpc.clone(), protocol: member.protocol.min(PROTOCOL) })
    }

    /// Whether it is alive and may take on key groups.
    pub fn is_fit(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(|member| !member.is_leaving) && !self.drained.contains(name)
    }

    /// The fit nodes that have the tag.
    pub fn of_tenant<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = &'a String> {
        let tagged = self.members.iter().filter(move |(_, member)| member.tags.iter().any(|tag| tag == tenant));
        tagged.map(|(name, _)| name).filter(|name| self.is_fit(name))
    }

    /// Whether the node can answer for the group in that role.
    pub fn is_ready(&self, name: &str, role: Role, target: Target) -> bool {
        self.members.get(name).is_some_and(|member| match role {
            Role::Owner => member.owning.contains(&target),
            Role::Replica => member.following.contains(&target),
        })
    }
}
