//! Several servers on one etcd and one S3 bucket.

use std::ops::{Deref, DerefMut};

use serde_json::json;

use super::{Server, service};
use crate::deep_store::Bucket;

pub const ETCD_PORT: u16 = 12379;

/// Reads as its nodes, which are called `n0`, `n1` and so on.
pub struct Cluster {
    nodes: Vec<Server>,
    bucket: Bucket,
}

impl Cluster {
    pub fn start(nodes: usize) -> Self {
        service("etcd");
        let mut cluster = Self { nodes: Vec::new(), bucket: Bucket::new() };
        (0..nodes).for_each(|_| cluster.add(ETCD_PORT, &[]));
        cluster
    }

    /// Starts one more node, with more flags for `gamay serve`.
    pub fn add(&mut self, etcd_port: u16, flags: &[&str]) {
        let (etcd, name) = (format!("http://127.0.0.1:{etcd_port}"), format!("n{}", self.nodes.len()));
        self.nodes.push(self.bucket.node_with(&[&["--etcd", &etcd, "--node", &name], flags].concat()));
    }

    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    /// Waits until node `asked` sees that many nodes, and that many copies of key groups, each able to answer.
    #[track_caller]
    pub fn await_settled(&self, asked: usize, nodes: usize, copies: usize) {
        let sql = "SELECT (SELECT COUNT(*) FROM system.nodes), COUNT(*), COUNT(*) FILTER (WHERE state = 'serving')
                   FROM system.placement";
        self[asked].await_rows(sql, json!([[nodes, copies, copies]]));
    }

    /// The node that owns a key group, as node `asked` sees it.
    #[track_caller]
    pub fn owner(&self, asked: usize, table: &str, group: u32) -> usize {
        let of_group = format!("table_name = '{table}' AND key_group = {group}");
        let rows = self[asked].rows(&format!("SELECT node FROM system.placement WHERE {of_group} AND role = 'owner'"));
        rows[0][0].as_str().unwrap()[1..].parse().unwrap()
    }
}

impl Deref for Cluster {
    type Target = [Server];

    fn deref(&self) -> &[Server] {
        &self.nodes
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Server] {
        &mut self.nodes
    }
}
