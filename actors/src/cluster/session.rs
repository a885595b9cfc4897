//! Keeps this node's lease and record in etcd, and its view up to date, through any outage.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use etcd_client::{
    Compare, CompareOp, EventType, GetOptions, PutOptions, Txn, TxnOp, WatchOptions, WatchResponse, WatchStream,
};

use super::peers::{OLDEST_PROTOCOL, PROTOCOL};
use super::view::{Key, LOCK, View};
use super::{Cluster, Lease, in_time, wire};
use crate::error::{NodeError, Result};

/// How long a silent node keeps its key groups.
pub(super) const LEASE: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_millis(500);
pub(super) const RETRY: Duration = Duration::from_millis(200);
/// Outlasts the lease of an earlier process with this node's name.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);
/// How long after a new lease a placement that etcd lacks still counts. The planner stores it well before.
const MEMORY: Duration = Duration::from_secs(30);
const MOST_VIEW_BYTES: usize = 256 << 20;

pub(super) struct Attending {
    lease: i64,
    events: WatchStream,
}

impl Cluster {
    pub(super) async fn attend_first(&self) -> Result<Attending> {
        let started = Instant::now();
        loop {
            match self.attend().await {
                Err(NodeError::Etcd(_) | NodeError::NameTaken(_)) if started.elapsed() < JOIN_PATIENCE => {}
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    pub(super) async fn stay(&self, mut attending: Attending) -> Infallible {
        loop {
            let Attending { lease, events } = attending;
            let Err(error) = tokio::select! {
                ended = self.renew(lease) => ended,
                ended = self.report(lease) => ended,
                ended = self.listen(events) => ended,
            };
            tracing::warn!(%error, "out of touch with the cluster; trying again");
            attending = loop {
                match self.attend().await {
                    Ok(attending) => break attending,
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            };
            tracing::info!("in touch with the cluster again");
        }
    }

    /// Goes on with the old lease if etcd still has it, as it does after its own restart.
    async fn attend(&self) -> Result<Attending> {
        let (mut leases, old) = (self.etcd.lease_client(), self.lease.lock().as_ref().map(|lease| lease.id));
        self.check_protocols(&self.read_view().await?)?;
        let mut left = Duration::ZERO;
        let asked_at = Instant::now();
        if let Some(id) = old {
            left = Duration::from_secs(in_time(leases.time_to_live(id, None)).await?.ttl().max(0) as u64);
        }
        let (id, left) = match old.filter(|_| !left.is_zero()) {
            Some(id) => (id, left),
            None => {
                let id = in_time(leases.grant(LEASE.as_secs() as i64, None)).await?.id();
                *self.lease.lock() = Some(Lease { id, granted_at: asked_at, valid_until: asked_at });
                (id, LEASE)
            }
        };
        self.register(id).await?;
        let view = self.read_view().await?;
        let from_now = WatchOptions::new().with_prefix().with_start_revision(view.revision + 1);
        let mut watches = self.etcd.watch_client().max_decoding_message_size(MOST_VIEW_BYTES);
        let events = in_time(watches.watch(self.prefix.as_str(), Some(from_now))).await?;
        // The lease vouches for the view, so it counts only once the view is new.
        self.changes.fetch_add(1, Relaxed);
        self.show(view);
        self.extend_lease(asked_at + left);
        Ok(Attending { lease: id, events })
    }

    fn check_protocols(&self, view: &View) -> Result<()> {
        let mut others = view.members.iter().filter(|(name, _)| **name != self.name);
        match others.find(|(_, other)| other.protocol < OLDEST_PROTOCOL || other.oldest_protocol > PROTOCOL) {
            Some((name, other)) => Err(NodeError::OtherProtocol {
                node: name.clone(),
                version: other.version.clone(),
                theirs: other.oldest_protocol..=other.protocol,
                ours: OLDEST_PROTOCOL..=PROTOCOL,
            }),
            None => Ok(()),
        }
    }

    fn extend_lease(&self, until: Instant) {
        self.lease.lock().iter_mut().for_each(|lease| lease.valid_until = until);
    }

    /// Writes this node's record, unless another process has its name.
    async fn register(&self, lease: i64) -> Result<()> {
        let (key, record) = (self.key(&Key::Member(self.name.clone())), wire::json(&*self.member.borrow()));
        // A key that is not there has lease 0.
        for holder in [lease, 0] {
            let put = TxnOp::put(key.as_str(), record.as_str(), Some(PutOptions::new().with_lease(lease)));
            let put = Txn::new().when([Compare::lease(key.as_str(), CompareOp::Equal, holder)]).and_then([put]);
            if in_time(self.etcd.kv_client().txn(put)).await?.succeeded() {
                return Ok(());
            }
        }
        Err(NodeError::NameTaken(self.name.clone()))
    }

    async fn read_view(&self) -> Result<View> {
        let mut etcd = self.etcd.kv_client().max_decoding_message_size(MOST_VIEW_BYTES);
        let mut stored = in_time(etcd.get(self.prefix.as_str(), Some(GetOptions::new().with_prefix()))).await?;
        Ok(View::of(&self.prefix, stored.header().map_or(0, |header| header.revision()), stored.take_kvs()))
    }

    /// An etcd that has started empty is filled again from the placements that the nodes remember.
    fn show(&self, mut view: View) {
        let (old, is_new_lease) =
            (self.view(), self.lease.lock().as_ref().is_some_and(|it| it.granted_at.elapsed() < MEMORY));
        for (table, groups) in old.placements.iter().filter(|_| is_new_lease) {
            if !old.revisions.contains_key(table) || !self.holds_lease() {
                view.placements.entry(*table).or_insert_with(|| groups.clone());
            }
        }
        self.peers.forget_all_but(&view);
        self.view.send_replace(Arc::new(view));
    }

    async fn renew(&self, lease: i64) -> Result<Infallible> {
        let (mut keeper, mut replies) = in_time(self.etcd.lease_client().keep_alive(lease)).await?;
        loop {
            let asked_at = Instant::now();
            in_time(keeper.keep_alive()).await?;
            let seconds = in_time(replies.message()).await?.map_or(0, |reply| reply.ttl());
            if seconds <= 0 {
                return Err(NodeError::Etcd("this node's lease has run out".to_owned()));
            }
            self.extend_lease(asked_at + Duration::from_secs(seconds as u64));
            tokio::time::sleep(RENEWAL).await;
        }
    }

    async fn report(&self, lease: i64) -> Result<Infallible> {
        let mut member = self.member.subscribe();
        loop {
            self.register(lease).await?;
            member.changed().await.map_err(|_| NodeError::Stopped)?;
        }
    }

    async fn listen(&self, mut events: WatchStream) -> Result<Infallible> {
        let lock = format!("{}{LOCK}/", self.prefix);
        loop {
            let reply = events.message().await?.filter(|reply: &WatchResponse| !reply.canceled());
            let reply = reply.ok_or_else(|| NodeError::Etcd("it ended the watch".to_owned()))?;
            let mut newest = 0;
            for (kind, entry) in reply.events().iter().filter_map(|event| Some((event.event_type(), event.kv()?))) {
                newest = newest.max(entry.mod_revision());
                if kind == EventType::Delete && entry.key().starts_with(lock.as_bytes()) {
                    self.changes.fetch_add(1, Relaxed);
                }
            }
            if newest > self.view().revision {
                self.show(self.read_view().await?);
            }
        }
    }
}
