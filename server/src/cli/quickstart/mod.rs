//! `gamay quickstart`: a server, a demo stream through the write API, and a tour of queries.

mod orders;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::sync::oneshot;

use self::orders::Orders;
use super::client::{Client, DEFAULT_SERVER, Login};
use super::output::Format;
use super::sql;
use super::table::Definition;
use crate::serve::{self, Addresses, ServeOptions};

const SCHEMA: &str = include_str!("schema.json");
const CONFIG: &str = include_str!("table.json");
const TABLE: &str = "orders";

const FIRST_CHANGES: usize = 20_000;
const CHANGES_PER_TICK: usize = 50;
const TICK: Duration = Duration::from_millis(250);

const TOUR: [(&str, &str); 4] = [
    (
        "Each order counts once, under its newest status",
        "SELECT status, COUNT(*) AS orders, ROUND(SUM(amount), 2) AS amount FROM orders GROUP BY status ORDER BY 2 DESC",
    ),
    ("A lookup by primary key", "SELECT order_id, city, status, updated_at FROM orders WHERE order_id = 42"),
    (
        "The versions that the last one replaced",
        "SET skipUpsert = true; SELECT status, updated_at FROM orders WHERE order_id = 42 ORDER BY updated_at",
    ),
    (
        "A search inside JSON, answered by its index",
        "SELECT city, COUNT(*) AS orders FROM orders\n\
         WHERE JSON_MATCH(details, '\"$.items[*].dish\" = ''ramen''') GROUP BY city ORDER BY 2 DESC LIMIT 3",
    ),
];

pub fn run(data_dir: Option<PathBuf>, options: ServeOptions, login: Login) -> Result<()> {
    let scratch;
    let data_dir = match &data_dir {
        Some(given) => given,
        None => {
            scratch = tempfile::TempDir::with_prefix("gamay-quickstart-")?;
            scratch.path()
        }
    };
    serve::run(data_dir, options, "warn", async move |addresses| {
        let (outcome, ended) = oneshot::channel();
        // Nothing joins this thread: it ends with the process.
        thread::spawn(move || outcome.send(demo(addresses, &login)));
        ended.await?
    })
}

/// Ends only with an error.
fn demo(Addresses { mut http, grpc, tls }: Addresses, login: &Login) -> Result<()> {
    if http.ip().is_unspecified() {
        http.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let client = Client::new(format!("{}://{http}", if tls { "https" } else { "http" }).parse()?, login)?;
    create_table(&client)?;
    let mut orders = Orders::default();
    let mut send = |count| client.post::<Value>(&["tables", TABLE, "rows"], &orders.changes(count));
    send(FIRST_CHANGES)?;

    let mut out = io::stdout();
    writeln!(out, "Wrote {FIRST_CHANGES} changes to the table `{TABLE}`, which keeps the newest row of each order.")?;
    for (title, query) in TOUR {
        writeln!(out, "\n-- {title}\n{query};")?;
        writeln!(out, "{}", sql::show(&client, query, Format::Table)?)?;
    }

    let server = client.origin();
    let program = std::env::args().next().unwrap_or_default();
    let flag = if server == DEFAULT_SERVER { String::new() } else { format!(" --server {server}") };
    writeln!(
        out,
        "\nOrders keep changing. The console and the API are at {server}, and gRPC at {grpc}.\n\
         In another terminal, try:\n\n  \
         {program} sql{flag}\n  \
         {program} table status {TABLE}{flag}\n  \
         curl {server}/query/sql -d '{{\"sql\": \"SELECT COUNT(*) FROM {TABLE}\"}}'\n\n\
         Ctrl-C stops the server."
    )?;
    loop {
        thread::sleep(TICK);
        send(CHANGES_PER_TICK)?;
    }
}

/// A data directory that is used again has the table already. Someone else's table of that name is left alone.
fn create_table(client: &Client) -> Result<()> {
    let demo = Definition::new(serde_json::from_str(SCHEMA)?, serde_json::from_str(CONFIG)?)?;
    let is_taken = demo.has_same_schema(client)? == Some(false);
    ensure!(!is_taken, "there is a schema `{TABLE}` that is not the demo's; use another --data-dir and --deep-store");
    if !demo.exists(client)? {
        demo.create(client)?;
    }
    Ok(())
}
