//! Stored tables as queries read them: on this node if they are whole here, and else from their key groups' holders.

use std::sync::Arc;

use gamay_query::scan::TableData;
use gamay_query::scatter::{Channel, KeyGroup, Nodes, Role};
use gamay_segment::{Group, KeySet, Part, SegmentError, Snapshot, rejects_layout};
use gamay_spec as spec;

use crate::cluster::Cluster;
use crate::error::{NodeError, Result};
use crate::hybrid::{self, Hybrid};
use crate::node::{Node, Registry};
use crate::table::{Holder, Table};

/// What a node outside any cluster is called in plans and errors.
const LONE_NODE: &str = "local";

impl Node {
    /// `tables` is one table, or both sides of a hybrid one.
    pub(crate) fn rows_of(&self, tables: Vec<Arc<Table>>) -> Result<Arc<dyn TableData>> {
        let is_whole = |table: &Arc<Table>| {
            table.key_groups().count() == 1 && matches!(table.holders(0).first(), Some(Holder::Here))
        };
        let here: Option<Result<_>> = tables.iter().all(is_whole).then(|| match &tables[..] {
            [offline, realtime] => Ok(Box::new(Hybrid::of(&self.registry, offline, realtime)?) as Box<dyn TableData>),
            tables => Ok(Box::new(GroupCopy(tables[0].serving(0)?, Part::Rows)) as _),
        });
        // In a cluster, a replica may answer while this node cannot.
        let here = if self.cluster().is_some() { here.and_then(Result::ok) } else { here.transpose()? };
        let (spec, roles): (_, &[_]) = match (here.as_ref().map(|here| here.spec()), &tables[..]) {
            (spec, [_, realtime]) => {
                (spec.unwrap_or_else(|| hybrid::spec_of_both(realtime.spec())), &[Role::Offline, Role::Realtime])
            }
            (spec, tables) => (spec.unwrap_or_else(|| tables[0].spec()), &[Role::Rows]),
        };
        Ok(Arc::new(Stored { spec, tables: tables.into_iter().zip(roles.iter().copied()).collect(), here }))
    }

    /// The rejects of every key group of `tables`.
    pub(crate) fn rejects_of(&self, tables: Vec<Arc<Table>>) -> Arc<dyn TableData> {
        if self.cluster().is_none() {
            return Arc::new(LocalRejects(tables));
        }
        let tables = tables.into_iter().map(|table| (table, Role::Rejects)).collect();
        Arc::new(Stored { spec: rejects_layout().table.clone(), tables, here: None })
    }
}

struct Stored {
    spec: Arc<spec::Table>,
    tables: Vec<(Arc<Table>, Role)>,
    here: Option<Box<dyn TableData>>,
}

impl TableData for Stored {
    fn spec(&self) -> Arc<spec::Table> {
        self.spec.clone()
    }

    fn pin(&self, keys: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        let elsewhere = || std::io::Error::other(format!("`{}` is not whole on this node", self.spec.name));
        self.here.as_ref().ok_or_else(elsewhere)?.pin(keys)
    }

    fn is_here(&self) -> bool {
        self.here.is_some()
    }

    fn key_groups(&self, keys: Option<&KeySet>) -> Option<Vec<KeyGroup>> {
        Some(self.tables.iter().flat_map(|(table, role)| groups_of(table, *role, keys)).collect())
    }
}

/// The groups of `table` that can hold the keys, or any row.
pub(crate) fn groups_of(table: &Table, role: Role, keys: Option<&KeySet>) -> Vec<KeyGroup> {
    let (entry, groups) = (table.entry(), table.key_groups());
    let numbers = keys.and_then(|keys| groups.of_keys(keys)).unwrap_or_else(|| (0..groups.count()).collect());
    let group =
        |number| KeyGroup { table_id: entry.id.to_string(), table_name: entry.name.clone(), number, role: role as i32 };
    numbers.into_iter().map(group).collect()
}

/// This node's copy of one key group.
struct GroupCopy(Arc<Group>, Part);

impl TableData for GroupCopy {
    fn spec(&self) -> Arc<spec::Table> {
        self.0.layout_of(self.1).table.clone()
    }

    fn pin(&self, keys: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        keys.map_or_else(|| self.0.snapshot(self.1), |keys| self.0.snapshot_of_keys(keys))
    }
}

/// Leaves out the tables that are not running, so that a broken one does not hide the rejects of the others.
struct LocalRejects(Vec<Arc<Table>>);

impl TableData for LocalRejects {
    fn spec(&self) -> Arc<spec::Table> {
        rejects_layout().table.clone()
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        let mut all = Snapshot::default();
        for table in &self.0 {
            for group in (0..table.key_groups().count()).filter_map(|group| table.serving(group).ok()) {
                all.segments.append(&mut group.snapshot(Part::Rejects)?.segments);
            }
        }
        Ok(all)
    }
}

/// Tells the query engine where key groups are.
pub(crate) struct Placement {
    pub registry: Arc<Registry>,
    pub cluster: Option<Arc<Cluster>>,
}

impl Placement {
    fn table(&self, group: &KeyGroup) -> Result<Arc<Table>> {
        let mut tables = self.registry.tables_named(&group.table_name)?.into_iter();
        let same = tables.find(|table| group.table_id.parse() == Ok(table.entry().id));
        same.ok_or_else(|| NodeError::NoSuchTable(group.table_name.clone()))
    }
}

impl Nodes for Placement {
    fn name(&self) -> &str {
        self.cluster.as_ref().map_or(LONE_NODE, |cluster| &cluster.name)
    }

    fn holders(&self, group: &KeyGroup) -> Vec<String> {
        let name = |holder| match holder {
            Holder::Here => self.name().to_owned(),
            Holder::Peer(peer) => peer.name,
        };
        self.table(group).iter().flat_map(|table| table.holders(group.number)).map(name).collect()
    }

    fn serving(&self, group: &KeyGroup) -> Result<Arc<dyn TableData>, String> {
        let copy =
            self.table(group).and_then(|table| table.serving(group.number)).map_err(|error| error.to_string())?;
        Ok(Arc::new(GroupCopy(copy, if group.role() == Role::Rejects { Part::Rejects } else { Part::Rows })))
    }

    fn channel(&self, node: &str) -> Result<Channel, String> {
        let found = self.cluster.as_ref().and_then(|cluster| Some((cluster, cluster.view().peer(node)?)));
        let (cluster, peer) = found.ok_or("it has left the cluster")?;
        cluster.channel(&peer).map(Channel::new).map_err(|error| error.to_string())
    }
}
