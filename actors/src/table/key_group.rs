//! One key group as this node holds it: as its owner, which consumes and commits, or as a replica, which follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use gamay_segment::Group;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::run::Run;
use super::scope::Scope;
use super::status::Problems;
use super::supervisor::{self, Supervisor};
use super::{Definition, Sources, Table};
use crate::cluster::{Role, Target};
use crate::error::{NodeError, Result};
use crate::metrics::TableCounters;
use crate::node::Services;
use crate::runtime::Serial;
use crate::storage::TableEntry;

/// What outlasts a key group's restarts and changes of role. Only its supervisor and what that starts replace these.
pub(super) struct Shared {
    pub services: Arc<Services>,
    pub scope: Scope,
    pub entry: ArcSwap<TableEntry>,
    pub definition: ArcSwap<Definition>,
    /// Only an owner has one.
    pub run: ArcSwapOption<Run>,
    /// Shared by writes until they are in the push log, and held alone by a restart, so that it fails none of them.
    pub handover: tokio::sync::RwLock<()>,
    /// What queries read. After a restart or a promotion it stays the old group until the new one has caught up with
    /// it, so that no reader sees time go backwards.
    pub serving: ArcSwapOption<Group>,
    /// Signals each batch from the push log, and a group's going into service.
    pub writes_shown: watch::Sender<()>,
    /// In a cluster: until when `serving` may answer without a lease that says that this node is the owner.
    trusted_until: Mutex<Instant>,
    /// `serving` is a replica's copy of the owner's present run.
    pub is_following: AtomicBool,
    pub problems: Arc<Problems>,
    pub counters: TableCounters,
}

impl Shared {
    pub fn target(&self) -> Target {
        Target { table: self.entry.load().id, group: self.scope.number }
    }

    /// What this node should be now.
    pub fn role(&self) -> Option<Role> {
        self.services.cluster.as_ref().map_or(Some(Role::Owner), |cluster| cluster.role(self.target()))
    }

    pub fn not_running(&self) -> NodeError {
        let table = self.entry.load().name.clone();
        match self.problems.as_cause() {
            cause if cause.is_empty() && self.services.cluster.is_some() => {
                NodeError::NoOwner { table, group: self.scope.number }
            }
            cause => NodeError::NotRunning { table, cause },
        }
    }

    pub fn run(&self) -> Result<Arc<Run>> {
        self.run.load_full().filter(|run| !run.stop.is_cancelled()).ok_or_else(|| self.not_running())
    }

    /// The run, once queries read its group.
    pub fn shown_run(&self) -> Result<Arc<Run>> {
        let run = self.run()?;
        let is_shown = self.serving.load().as_ref().is_some_and(|group| Arc::ptr_eq(group, &run.group));
        is_shown.then_some(run).ok_or_else(|| self.not_running())
    }

    pub fn trust_for(&self, time: Duration) {
        *self.trusted_until.lock() = Instant::now() + time;
    }

    /// A node that was frozen or cut off may hold a copy that the rest of the cluster has long left behind.
    pub fn is_trusted(&self) -> bool {
        self.services.cluster.as_ref().is_none_or(|cluster| {
            Instant::now() < *self.trusted_until.lock() || (cluster.holds_lease() && self.role() == Some(Role::Owner))
        })
    }
}

pub(crate) struct KeyGroup {
    pub(super) shared: Arc<Shared>,
    pub(super) supervisor: Serial<Supervisor>,
    /// An import holds it alone.
    pub(super) imports: tokio::sync::RwLock<()>,
    /// The role that the supervisor was last told of.
    told: Mutex<Option<Role>>,
    pub(super) stop: CancellationToken,
}

impl KeyGroup {
    pub(super) fn new(table: &Table, number: u32) -> Arc<Self> {
        let (entry, stop) = (table.entry(), table.stop.child_token());
        let shared = Arc::new(Shared {
            services: table.services.clone(),
            scope: Scope { groups: entry.key_groups.clone(), number },
            problems: Arc::new(Problems::new(&entry.name)),
            entry: ArcSwap::new(entry),
            definition: ArcSwap::new(table.definition()),
            run: ArcSwapOption::empty(),
            handover: Default::default(),
            serving: ArcSwapOption::empty(),
            writes_shown: watch::Sender::new(()),
            is_following: AtomicBool::new(false),
            trusted_until: Mutex::new(Instant::now()),
            counters: table.counters.clone(),
        });
        let supervisor = Supervisor::new(shared.clone(), stop.clone());
        let supervisor = Serial::start(&shared.services.threads.control, supervisor, stop.clone());
        Arc::new(Self { shared, supervisor, imports: Default::default(), told: Mutex::default(), stop })
    }

    /// Given `sources`, it also waits until their start positions are committed.
    pub(super) async fn start(&self, sources: Option<Sources>) -> Result<()> {
        self.supervisor.ask(supervisor::Start(sources)).await
    }

    /// Returns whether it can answer in that role yet.
    pub(super) fn take_up(&self, role: Role) -> bool {
        if self.told.lock().replace(role) != Some(role) {
            self.supervisor.hint(crate::runtime::Tick);
        }
        match role {
            Role::Owner => self.shared.shown_run().is_ok(),
            Role::Replica => self.shared.is_following.load(Relaxed),
        }
    }

    pub(super) async fn release_for_good(&self) {
        _ = self.supervisor.ask(supervisor::Release).await;
        self.stop.cancel();
    }

    /// What keeps the group from running under a new definition shows in its status, and is tried again.
    pub(super) async fn refresh(&self, entry: Arc<TableEntry>, definition: Arc<Definition>, sources: Option<Sources>) {
        _ = self.supervisor.ask(supervisor::Refresh { entry, definition, sources }).await;
    }

    pub(super) async fn drain(&self) {
        if let Err(error) = self.supervisor.ask(supervisor::Drain).await {
            tracing::warn!(%error, table = self.shared.entry.load().name, "stopping without a last commit");
        }
    }

    pub(super) fn serving(&self) -> Result<Arc<Group>> {
        self.shared.serving.load_full().filter(|_| self.shared.is_trusted()).ok_or_else(|| self.shared.not_running())
    }
}
