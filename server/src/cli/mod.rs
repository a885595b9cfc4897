//! The command line. Every command but `serve` and `verify` is a client of the HTTP API.

mod client;
mod cluster;
mod export;
mod import;
mod interrupt;
mod output;
mod progress;
mod quickstart;
mod shell;
mod sql;
mod statements;
mod table;
mod trials;
mod verify;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use self::client::Login;
use crate::serve::{self, ServeOptions};

/// Streaming upserts, queried in SQL.
#[derive(Parser)]
#[command(name = "gamay", version)]
pub enum Command {
    /// Run a server with a built-in demo stream, and show some queries on it
    Quickstart {
        /// Where to keep the data [default: a temporary folder]
        #[arg(long, env = "GAMAY_DATA_DIR", value_name = "DIR")]
        data_dir: Option<PathBuf>,
        #[command(flatten)]
        options: ServeOptions,
        #[command(flatten)]
        login: Login,
    },
    /// Run the server
    Serve {
        /// The node's own folder; it is created if missing
        #[arg(long, env = "GAMAY_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
        #[command(flatten)]
        options: ServeOptions,
    },
    /// Run a query, the queries on standard input, or a shell
    Sql(sql::Sql),
    /// Create, inspect and control tables
    Table(table::Table),
    /// Show a cluster, drain its nodes, and hold its rebalancing off
    Cluster(cluster::Cluster),
    /// Load files into a table, all or nothing
    Import(Box<import::Import>),
    /// Write a table or a query's rows to a file
    Export(export::Export),
    /// Check every file of a deep store, without changing it
    Verify(verify::Verify),
    /// Print the script that completes gamay's commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Quickstart { data_dir, options, login } => quickstart::run(data_dir, options, login),
            Self::Serve { data_dir, options } => serve::run(&data_dir, options, "info", |_| std::future::pending()),
            Self::Sql(command) => command.run(),
            Self::Table(command) => command.run(),
            Self::Cluster(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "gamay", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
        }
    }
}

/// Shows an error on standard error. It may quote a server or a file, so it cannot steer the terminal either.
pub fn report(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(output::printable).collect();
    eprintln!("error: {}", lines.join("\n"));
}
