//! What is asked of a supervisor: to start, to hold still for a change, to take the change up, and to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gamay_spec::PartitionId;
use serde::{Deserialize, Serialize};

use super::{Supervisor, connected};
use crate::cluster::Role;
use crate::error::{NodeError, Result};
use crate::runtime::{Backoff, Handles};
use crate::storage::TableEntry;
use crate::table::positions::{Resumption, reposition};
use crate::table::{Definition, Sources};

/// A hold ends by itself, as the node that asked for it may die.
const LONGEST_HOLD: Duration = Duration::from_secs(60);

pub(in crate::table) struct Start(pub Option<Sources>);

impl Handles<Start> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, Start(sources): Start) -> Result<()> {
        self.start(sources).await
    }
}

/// Fails if a stream cannot be read.
pub(in crate::table) struct ReadStreams;

impl Handles<ReadStreams> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, _: ReadStreams) -> Result<()> {
        self.read_streams(&self.shared.run()?).await
    }
}

/// Stops reading and commits, until a [`Refresh`] or an [`EndHold`].
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Hold {
    /// For a pause.
    Streams,
    /// The push log too. For a new definition, so that no record is ever read under both.
    All,
}

impl Handles<Hold> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, hold: Hold) -> Result<()> {
        if self.role != Some(Role::Owner) {
            return Err(self.shared.not_running());
        } else if self.is_fenced() {
            return Err(NodeError::Fenced);
        }
        self.held = Some(Instant::now() + LONGEST_HOLD);
        self.stop_consumers(|partition| hold == Hold::All || *partition != PartitionId::push()).await;
        // A new definition may be what a failing table needs.
        if hold == Hold::All && self.shared.run().is_err() { Ok(()) } else { self.commit().await }
    }
}

pub(in crate::table) struct EndHold;

impl Handles<EndHold> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, _: EndHold) -> Result<()> {
        self.end_hold();
        Ok(())
    }
}

/// What the deep store now says of the table.
pub(in crate::table) struct Refresh {
    pub entry: Arc<TableEntry>,
    pub definition: Arc<Definition>,
    pub sources: Option<Sources>,
}

impl Handles<Refresh> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, Refresh { entry, definition, sources }: Refresh) -> Result<()> {
        let (is_paused, old) = (entry.paused, self.shared.run().ok());
        self.shared.entry.store(entry);
        let is_redefined = !Arc::ptr_eq(&self.shared.definition.swap(definition.clone()), &definition);
        if self.role != Some(Role::Owner) {
            return Ok(());
        } else if !is_redefined {
            self.end_hold();
            self.stop_consumers(|partition| is_paused && *partition != PartitionId::push()).await;
            return match old {
                Some(run) if !is_paused => self.read_streams(&run).await,
                _ => Ok(()),
            };
        }
        // An owner that took over since the hold has not been asked for one.
        if self.held.is_none() && old.is_some() {
            self.stop_consumers(|_| true).await;
            _ = self.commit().await;
        }
        self.backoff = Backoff::default();
        self.start(sources.or_else(|| old.map(|run| run.sources.lock().clone()))).await
    }
}

pub(in crate::table) struct Drain;

impl Handles<Drain> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, _: Drain) -> Result<()> {
        if self.role == Some(Role::Owner) { self.handle(Hold::Streams).await } else { Ok(()) }
    }
}

/// The streams are read again once the table's entry says so.
impl Handles<Resumption> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, asked: Resumption) -> Result<()> {
        let run = self.shared.run()?;
        self.stop_consumers(|partition| !asked.is_trial && *partition != PartitionId::push()).await;
        if asked.resume.moves() {
            for stream in &run.definition.spec.streams {
                connected(&run, stream).await?;
            }
            reposition(&run, &asked).await?;
        }
        if !asked.is_trial {
            self.commit().await?;
            run.problems.clear_partitions();
        }
        Ok(())
    }
}
