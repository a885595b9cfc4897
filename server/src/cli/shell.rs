//! The interactive SQL shell.

use anyhow::{Result, anyhow};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use super::client::Client;
use super::interrupt::Interrupts;
use super::output::{Format, say};
use super::statements::Script;
use super::{report, sql, table};

const HISTORY_FILE: &str = ".gamay_history";
const HISTORY_ENTRIES: usize = 1000;
const HELP: &str = r"End a query with `;`. \d lists tables, \d TABLE its columns, and \q or Ctrl-D leaves.";

pub fn run(client: &Client, format: Format) -> Result<()> {
    let tables = table::names(client)?;
    say(format!("Connected to {}. Tables: {}.", client.origin(), tables.len()))?;
    say(HELP)?;

    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(HISTORY_ENTRIES)?.build())?;
    // The shell works without a history file, as on first use or with a read-only home.
    let history = std::env::home_dir().unwrap_or_default().join(HISTORY_FILE);
    editor.load_history(&history).ok();

    let (mut entry, interrupts) = (String::new(), Interrupts::catch()?);
    loop {
        match editor.readline(if entry.is_empty() { "gamay> " } else { "  ...> " }) {
            Ok(line) => entry.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => entry.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let script = Script::split(&entry);
        let outcome = match entry.trim_end().trim_end_matches(';').split_whitespace().collect::<Vec<_>>()[..] {
            [r"\q" | "quit" | "exit"] => return Ok(()),
            [r"\?" | "help"] => say(HELP).map_err(Into::into),
            [r"\d"] => table::list(client, format),
            [r"\d", name] => table::describe(client, name, format),
            [command, ..] if command.starts_with('\\') => Err(anyhow!("unknown command `{}`. {HELP}", entry.trim())),
            _ if script.rest.is_some() => continue,
            _ => interrupts.run(client, |client| {
                script
                    .queries
                    .iter()
                    .try_for_each(|query| sql::show(client, query, format).map(|timing| eprintln!("{timing}")))
            }),
        };
        outcome.unwrap_or_else(|error| report(&error));
        editor.add_history_entry(entry.trim())?;
        editor.append_history(&history).ok();
        entry.clear();
    }
}
