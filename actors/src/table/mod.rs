//! A table: the handle that others hold, and the actors behind it.

mod cleanup;
mod committer;
mod compactor;
mod consumer;
mod definition;
mod evolution;
mod import;
mod key_changes;
mod lifecycle;
mod pipeline;
mod positions;
mod run;
mod status;
mod supervisor;
mod unread;
mod upkeep;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
pub(crate) use definition::Definition;
pub(crate) use evolution::check_stored_values;
use gamay_segment::Group;
use gamay_stream_plugins::source::Source;
pub use import::{Imported, Upload};
pub use positions::Resume;
use run::Run;
use serde_json::Value;
use status::Problems;
pub use status::{PartitionStatus, SegmentStatus, TableState, TableStatus};
use supervisor::Supervisor;
use tokio_util::sync::CancellationToken;
pub use write::Written;

use crate::error::{NodeError, Result};
use crate::metrics::TableCounters;
use crate::node::Services;
use crate::runtime::Serial;
use crate::storage::TableEntry;

/// By topic.
pub(crate) type Sources = BTreeMap<String, Arc<dyn Source>>;

/// What outlasts a table's restarts. Only its supervisor replaces these.
struct Shared {
    services: Arc<Services>,
    entry: ArcSwap<TableEntry>,
    definition: ArcSwap<Definition>,
    run: ArcSwapOption<Run>,
    /// Shared by writes until they are in the push log, and held alone by a restart, so that it fails none of them.
    handover: tokio::sync::RwLock<()>,
    /// What queries read. After a restart it stays the old group until the new one has caught up with it, so that
    /// no reader sees time go backwards.
    serving: ArcSwapOption<Group>,
    problems: Arc<Problems>,
    counters: TableCounters,
}

impl Shared {
    fn not_running(&self) -> NodeError {
        NodeError::NotRunning { table: self.entry.load().name.clone(), cause: self.problems.as_cause() }
    }

    fn run(&self) -> Result<Arc<Run>> {
        self.run.load_full().filter(|run| !run.stop.is_cancelled()).ok_or_else(|| self.not_running())
    }
}

pub struct Table {
    shared: Arc<Shared>,
    supervisor: Serial<Supervisor>,
    /// An import holds it alone.
    imports: tokio::sync::RwLock<()>,
    stop: CancellationToken,
}

impl Table {
    pub(crate) fn new(services: Arc<Services>, entry: TableEntry, definition: Definition) -> Arc<Self> {
        let shared = Arc::new(Shared {
            counters: services.metrics.add_table(&entry.name),
            problems: Arc::new(Problems::new(&entry.name)),
            entry: ArcSwap::from_pointee(entry),
            definition: ArcSwap::from_pointee(definition),
            run: ArcSwapOption::empty(),
            handover: Default::default(),
            serving: ArcSwapOption::empty(),
            services,
        });
        let stop = CancellationToken::new();
        let supervisor = Supervisor::new(shared.clone(), stop.clone());
        Arc::new(Self {
            supervisor: Serial::start(&shared.services.threads.control, supervisor, stop.clone()),
            imports: Default::default(),
            shared,
            stop,
        })
    }

    /// Given `sources`, it also waits until their start positions are committed.
    pub(crate) async fn start(&self, sources: Option<Sources>) -> Result<()> {
        self.supervisor.ask(supervisor::Start(sources)).await
    }

    pub(crate) async fn redefine(&self, definition: Definition, sources: Option<Sources>) -> Result<()> {
        self.supervisor.ask(supervisor::Redefine { definition, sources }).await
    }

    /// What cannot be committed in time is read again at the next start.
    pub(crate) async fn close(&self, commit: bool) {
        if commit && let Err(error) = self.supervisor.ask(supervisor::Drain).await {
            tracing::warn!(%error, table = self.entry().name, "stopping without a last commit");
        }
        self.stop.cancel();
    }

    pub(crate) fn entry(&self) -> Arc<TableEntry> {
        self.shared.entry.load_full()
    }

    pub(crate) fn definition(&self) -> Arc<Definition> {
        self.shared.definition.load_full()
    }

    pub(crate) fn serving(&self) -> Result<Arc<Group>> {
        self.shared.serving.load_full().ok_or_else(|| self.shared.not_running())
    }

    /// Whether it has rows to show. A table whose stream is down still has.
    pub fn can_answer(&self) -> bool {
        self.serving().is_ok()
    }

    pub fn spec(&self) -> Arc<gamay_spec::Table> {
        self.definition().spec.clone()
    }

    /// With its secrets masked.
    pub fn config(&self) -> Value {
        gamay_spec::redacted_config(&self.definition().config)
    }

    pub fn schema(&self) -> Value {
        self.definition().schema.to_json()
    }

    pub fn is_paused(&self) -> bool {
        self.entry().paused
    }

    /// Returns once all that has been consumed is durable.
    pub async fn commit(&self) -> Result<()> {
        self.shared.run()?.commit().await
    }

    /// Stops reading the table's streams, and commits. The write API goes on working.
    pub async fn pause(&self) -> Result<()> {
        let _no_import = self.without_import()?;
        self.supervisor.ask(supervisor::Pause).await
    }

    /// Also starts the partitions that an error has stopped.
    pub async fn resume(&self, from: Resume) -> Result<()> {
        let moves = from.from.is_some() || !from.positions.is_empty();
        let _no_import = moves.then(|| self.without_import()).transpose()?;
        self.supervisor.ask(from).await
    }
}
