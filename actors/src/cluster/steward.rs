//! The actor that makes this node hold the key groups that etcd gives it, and reports which it can answer for. On
//! the member of longest standing it also plans for all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::plan::{Demand, plan};
use super::session::LEASE;
use super::view::{Placements, View};
use super::{Cluster, Role, Target};
use crate::error::{NodeError, Result};
use crate::node::Registry;
use crate::registrar::{ReadDefinitions, Registrar};
use crate::runtime::{Behaviour, Handles, Serial, Threads, Tick};
use crate::table::Table;

/// How long a node that is told to stop waits for others to take its key groups.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(25);

pub(crate) struct Steward {
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    registrar: Serial<Registrar>,
}

impl Steward {
    pub fn start(threads: &Threads, cluster: Arc<Cluster>, registry: Arc<Registry>, registrar: Serial<Registrar>) {
        let (mut view, stop) = (cluster.view.subscribe(), cluster.stop.clone());
        let steward = Serial::start(&threads.control, Self { cluster, registry, registrar }, stop);
        threads.control.spawn(async move {
            while view.changed().await.is_ok() && !matches!(steward.ask(Tick).await, Err(NodeError::Stopped)) {}
        });
    }

    fn hold_own_groups(&self, tables: &[Arc<Table>]) {
        let (mut owning, mut following) = (Vec::new(), Vec::new());
        for (target, role) in tables.iter().flat_map(|table| table.take_up_roles()) {
            if role == Role::Owner { &mut owning } else { &mut following }.push(target);
        }
        let ready = (owning.into_iter().collect(), following.into_iter().collect());
        self.cluster.member.send_if_modified(|member| {
            let is_news = (&member.owning, &member.following) != (&ready.0, &ready.1);
            (member.owning, member.following) = ready;
            is_news
        });
    }

    /// After an outage of etcd, the first node back must not take the others for dead.
    fn may_plan(&self, view: &View) -> bool {
        let holders = || view.placements.values().flatten().flat_map(|group| group.all());
        let has_waited = self.cluster.lease.lock().as_ref().is_some_and(|lease| lease.granted_at.elapsed() > LEASE);
        view.planner.as_ref() == Some(&self.cluster.name)
            && self.cluster.holds_lease()
            && (has_waited || holders().all(|node| view.members.contains_key(node)))
    }
}

fn plan_for(view: &View, registry: &Registry) -> Placements {
    let demand = |table: Arc<Table>| {
        let entry = table.entry();
        Demand { table: entry.id, groups: entry.key_groups.count(), placement: Some(table.spec().placement.clone()) }
    };
    let mut demands: Vec<_> = registry.tables().into_iter().map(demand).collect();
    demands.extend(registry.unreadable.iter().map(|it| Demand {
        table: *it.key(),
        groups: *it.value(),
        placement: None,
    }));
    plan(view, &demands)
}

impl Behaviour for Steward {
    const PERIOD: Duration = Duration::from_millis(200);
}

impl Handles<Tick> for Steward {
    type Reply = ();

    async fn handle(&mut self, _: Tick) -> Result<()> {
        let view = self.cluster.view();
        let knows_all_tables = self.registry.has_read(self.cluster.changes());
        if !knows_all_tables {
            self.registrar.hint(ReadDefinitions::IfChanged);
        }
        self.hold_own_groups(&self.registry.tables());
        if !self.may_plan(&view) {
            return Ok(());
        }
        let planned = plan_for(&view, &self.registry);
        let is_stored =
            |table, groups| view.revisions.contains_key(table) && view.placements.get(table) == Some(groups);
        for (&table, groups) in planned.iter().filter(|&(table, groups)| !is_stored(table, groups)) {
            self.cluster.place(&view, table, Some(groups)).await?;
        }
        for &dropped in view.revisions.keys().filter(|table| knows_all_tables && !planned.contains_key(table)) {
            self.cluster.place(&view, dropped, None).await?;
        }
        Ok(())
    }
}

impl Cluster {
    /// Asks for this node's key groups to be moved, and waits until those that can be have new owners.
    pub async fn hand_over(&self, registry: &Registry) {
        self.member.send_modify(|member| member.is_leaving = true);
        let started = Instant::now();
        while self.holds_lease() && started.elapsed() < HANDOVER_PATIENCE && self.is_needed(registry) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    fn is_needed(&self, registry: &Registry) -> bool {
        let view = self.view();
        let is_moving = |(table, groups): (_, Vec<super::Holders>)| {
            (0..).zip(groups).any(|(group, holders)| {
                let has_moved =
                    |owner: &String| *owner != self.name && view.is_ready(owner, Role::Owner, Target { table, group });
                holders.role_of(&self.name).is_some()
                    && holders.all().any(|node| view.is_fit(node))
                    && !holders.owner.iter().any(has_moved)
            })
        };
        view.is_fit(&self.name) || plan_for(&view, registry).into_iter().any(is_moving)
    }
}
