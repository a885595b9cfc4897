//! `gamay cluster`: shows a cluster, drains its nodes and holds its rebalancing off.

use anyhow::Result;
use serde_json::Value;
use ureq::http::Method;

use super::client::{Client, ServerOption};
use super::output::{self, Format, say};

#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: ServerOption,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the nodes, and where each key group is
    Status,
    /// Move every key group off a node, and give it no others
    Drain { node: String },
    /// Let a drained node take key groups again
    Undrain { node: String },
    /// Make no new copies of key groups, for maintenance; replicas still take over
    Hold,
    /// End a hold
    Release,
}

impl Cluster {
    pub fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let (method, path) = match &self.action {
            Action::Status => return status(&client),
            Action::Drain { node } => (Method::PUT, vec!["cluster", "nodes", node, "drain"]),
            Action::Undrain { node } => (Method::DELETE, vec!["cluster", "nodes", node, "drain"]),
            Action::Hold => (Method::PUT, vec!["cluster", "hold"]),
            Action::Release => (Method::DELETE, vec!["cluster", "hold"]),
        };
        let reply: Value = client.send(method, client.url(&path), "")?;
        Ok(say(reply["status"].as_str().unwrap_or_default())?)
    }
}

fn status(client: &Client) -> Result<()> {
    let cluster: Value = client.get(&["cluster"])?;
    let lists: [(_, &[_]); 2] = [
        ("nodes", &["node", "state", "http", "tags", "version", "groupsOwned", "groupsReplicated"]),
        ("placement", &["table", "keyGroup", "node", "role", "state", "keys", "rows"]),
    ];
    for (list, columns) in lists {
        let row = |item: &Value| columns.iter().map(|column| item[column].clone()).collect();
        let rows: Vec<_> = cluster[list].as_array().into_iter().flatten().map(row).collect();
        output::print(Format::Table, columns, &rows)?;
    }
    if cluster["rebalancingHeld"] == true {
        say("Rebalancing is held off; `gamay cluster release` ends that.")?;
    }
    Ok(())
}
