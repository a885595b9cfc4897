//! The server's log, on standard error.

use std::io::{self, IsTerminal};
use std::panic;

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogOptions {
    /// What to log: a level such as `debug`, or a filter such as `warn,gamay_actors=debug`
    #[arg(long, env = "GAMAY_LOG", value_name = "FILTER")]
    log: Option<String>,
    /// Lines of text, or one JSON object on each line
    #[arg(long, env = "GAMAY_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogOptions {
    pub fn start(&self, default_level: &str) -> Result<()> {
        let filter = self.log.clone().unwrap_or_else(|| format!("warn,gamay={default_level}"));
        let filter = EnvFilter::try_new(filter).context("--log is no level or filter")?;
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
        match self.log_format {
            Format::Text => log.with_ansi(io::stderr().is_terminal()).init(),
            Format::Json => {
                log.json().flatten_event(true).init();
                panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a bug in Gamay")));
            }
        }
        Ok(())
    }
}
