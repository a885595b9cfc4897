//! Several nodes on one deep store. etcd holds who is alive and who holds each key group; nothing else, so it can be
//! lost and start empty. Its word is never the fence: that is the key group's chain of manifests.
//!
//! | Module | Answers |
//! |---|---|
//! | `session` | How does this node stay a member, and learn of changes? |
//! | `view` | What does etcd hold? |
//! | `plan` | Who should hold each key group? |
//! | `steward` | Who acts on that? |
//! | `peers`, `service` | How do nodes reach each other? |

mod overview;
mod peers;
mod plan;
mod service;
mod session;
mod steward;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use etcd_client::{Client, Compare, CompareOp, ConnectOptions, LockOptions, Txn, TxnOp};
use futures::future::join_all;
pub use overview::{CopyStatus, NodeStatus};
use parking_lot::Mutex;
use peers::Peers;
pub(crate) use peers::{Peer, Request, Target, wire};
use serde::{Deserialize, Serialize};
pub(crate) use steward::Steward;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;
use tonic::transport::ClientTlsConfig;
use uuid::Uuid;
pub use view::Role;
pub(crate) use view::{Holders, View};
use view::{Key, Member};

use crate::error::{NodeError, Result};
use crate::runtime::io_thread;
use crate::storage::{DeepStore, Document};

const ETCD_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a change of definitions waits for another node's to end, and for each node to take it up.
const CHANGE_PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// Any of them may hold `user:password@`.
    pub etcd: Vec<url::Url>,
    pub name: String,
    /// The tenants whose tables this node may hold.
    pub tags: Vec<String>,
    /// The URLs at which others reach this node.
    pub http: String,
    pub grpc: String,
    /// For the nodes and the etcd servers whose URLs are `https`.
    pub tls: ClientTlsConfig,
}

/// It is kept in the deep store, so the nodes that share one are a cluster, and only they know its token.
#[derive(Serialize, Deserialize)]
struct Identity {
    id: Uuid,
    token: String,
}

impl Document for Identity {}

struct Lease {
    id: i64,
    granted_at: Instant,
    /// etcd cannot have ended it before this.
    valid_until: Instant,
}

pub(crate) struct Cluster {
    pub name: String,
    prefix: String,
    etcd: Client,
    peers: Peers,
    view: watch::Sender<Arc<View>>,
    /// What this node says of itself.
    member: watch::Sender<Member>,
    lease: Mutex<Option<Lease>>,
    /// Rises whenever the deep store's definitions may have changed.
    changes: AtomicU64,
    /// etcd's lock tells leases apart, not the requests of one node.
    changing: Arc<tokio::sync::Mutex<()>>,
    stop: CancellationToken,
}

/// The right to change schemas and tables. Its end, however it comes, makes every node read them again.
pub(crate) struct ChangeLock {
    cluster: Arc<Cluster>,
    lease: i64,
    local: Option<OwnedMutexGuard<()>>,
}

async fn in_time<T>(request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    let late = |_| NodeError::Etcd(format!("no answer in {} seconds", ETCD_TIMEOUT.as_secs()));
    Ok(tokio::time::timeout(ETCD_TIMEOUT, request).await.map_err(late)??)
}

impl Cluster {
    /// Returns once this node is a member.
    pub async fn join(options: ClusterOptions, store: &DeepStore) -> Result<Arc<Self>> {
        let (path, [id, token]) = ("cluster.json".into(), [Uuid::new_v4(), Uuid::new_v4()]);
        store.create(&path, &Identity { id, token: token.simple().to_string() }).await?;
        let Identity { id, token } = store.get(&path).await?;
        // Renewing the lease must not queue behind other traffic.
        let (_, thread) = io_thread().await?;
        let etcd = thread.spawn(connect(options.etcd.clone(), options.tls.clone())).await??;
        let cluster = Arc::new(Self {
            name: options.name.clone(),
            prefix: format!("/gamay/{id}/"),
            peers: Peers::start(&token, options.tls.clone()).await?,
            member: watch::Sender::new(Member::new(options)),
            view: Default::default(),
            lease: Default::default(),
            changes: Default::default(),
            changing: Default::default(),
            stop: Default::default(),
            etcd,
        });
        let attending = cluster.attend_first().await?;
        let (stop, member) = (cluster.stop.clone(), cluster.clone());
        thread.spawn(async move { stop.run_until_cancelled(member.stay(attending)).await });
        Ok(cluster)
    }

    /// Ends the membership at once, so that no node waits for the lease to run out.
    pub async fn quit(&self) {
        self.stop.cancel();
        let Some(lease) = self.lease.lock().take() else { return };
        _ = in_time(self.etcd.lease_client().revoke(lease.id)).await;
    }

    /// As last heard. It stays as it is while etcd is out of reach.
    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// While this holds, no key group leaves this node without its being told.
    pub fn holds_lease(&self) -> bool {
        self.lease.lock().as_ref().is_some_and(|lease| Instant::now() < lease.valid_until)
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    pub fn role(&self, target: Target) -> Option<Role> {
        self.view.borrow().holders(target)?.role_of(&self.name)
    }

    /// The other members.
    pub fn peers(&self) -> Vec<Peer> {
        let view = self.view();
        view.members.keys().filter(|name| **name != self.name).filter_map(|name| view.peer(name)).collect()
    }

    fn key(&self, key: &Key) -> String {
        format!("{}{key}", self.prefix)
    }

    /// Asks etcd itself whether this node is to own the group, and if so gives its other holders.
    pub async fn confirm_owner(&self, target: Target) -> Result<Option<Vec<Peer>>> {
        let stored = in_time(self.etcd.kv_client().get(self.key(&Key::Placement(target.table)), None)).await?;
        let groups: Vec<Holders> = stored.kvs().first().and_then(|it| view::parse(it.value())).unwrap_or_default();
        let (view, holders) = (self.view(), groups.get(target.group as usize));
        let owned = holders.filter(|holders| holders.role_of(&self.name) == Some(Role::Owner));
        Ok(owned.map(|holders| holders.replicas.iter().filter_map(|name| view.peer(name)).collect()))
    }

    /// Does nothing if another node has changed the placement since `view`. `None` removes it.
    async fn place(&self, view: &View, table: Uuid, groups: Option<&Vec<Holders>>) -> Result<()> {
        let (key, seen) = (self.key(&Key::Placement(table)), view.revisions.get(&table).copied().unwrap_or(0));
        let change = match groups {
            Some(groups) => TxnOp::put(key.as_str(), wire::json(groups), None),
            None => TxnOp::delete(key.as_str(), None),
        };
        let change = Txn::new().when([Compare::mod_revision(key, CompareOp::Equal, seen)]).and_then([change]);
        in_time(self.etcd.kv_client().txn(change)).await.map(drop)
    }

    /// Returns once this node's view shows it.
    async fn switch(&self, key: Key, on: bool) -> Result<()> {
        let (mut etcd, key) = (self.etcd.kv_client(), self.key(&key));
        let header = match on {
            true => in_time(etcd.put(key, "", None)).await?.take_header(),
            false => in_time(etcd.delete(key, None)).await?.take_header(),
        };
        let (revision, mut view) = (header.map_or(0, |header| header.revision()), self.view.subscribe());
        _ = tokio::time::timeout(ETCD_TIMEOUT, view.wait_for(|view| view.revision >= revision)).await;
        Ok(())
    }

    pub async fn lock_for_change(self: &Arc<Self>) -> Result<ChangeLock> {
        let out_of_reach = || NodeError::Etcd("this node cannot reach it".to_owned());
        let lock = async {
            let local = Some(self.changing.clone().lock_owned().await);
            let lease = self.lease.lock().as_ref().map(|lease| lease.id).ok_or_else(out_of_reach)?;
            let (lock, name) =
                (ChangeLock { cluster: self.clone(), lease, local }, format!("{}{}", self.prefix, view::LOCK));
            self.etcd.lock_client().lock(name, Some(LockOptions::new().with_lease(lease))).await?;
            Ok(lock)
        };
        // Waiting for the lock would otherwise last as long as an outage of etcd.
        let lapsed = async {
            while self.holds_lease() {
                tokio::time::sleep(session::RETRY).await;
            }
        };
        tokio::select! {
            biased;
            () = lapsed => Err(out_of_reach()),
            locked = tokio::time::timeout(CHANGE_PATIENCE, lock) => locked.map_err(|_| NodeError::ChangeUnderWay)?,
        }
    }

    /// Returns once each node that can be reached has taken up the deep store's definitions.
    pub async fn announce_change(&self) {
        let tell = async |peer: Peer| {
            let told = tokio::time::timeout(CHANGE_PATIENCE, self.ask::<()>(&peer, Request::ReadDefinitions)).await;
            if let Ok(Err(error)) = told {
                tracing::warn!(%error, node = peer.name, "a node will learn of a change only later");
            }
        };
        join_all(self.peers().into_iter().map(tell)).await;
    }
}

impl Drop for ChangeLock {
    /// The lease may outlive an outage of etcd, so the lock is let go until that works.
    fn drop(&mut self) {
        let (cluster, local) = (self.cluster.clone(), self.local.take());
        let key = format!("{}{}/{:x}", cluster.prefix, view::LOCK, self.lease);
        tokio::spawn(async move {
            while in_time(cluster.etcd.kv_client().delete(key.as_str(), None)).await.is_err() {
                tokio::time::sleep(session::RETRY).await;
            }
            drop(local);
        });
    }
}

async fn connect(mut urls: Vec<url::Url>, tls: ClientTlsConfig) -> Result<Client> {
    let mut options = ConnectOptions::new()
        .with_connect_timeout(ETCD_TIMEOUT)
        // etcd drops a client that pings more often than every five seconds.
        .with_keep_alive(Duration::from_secs(6), ETCD_TIMEOUT)
        .with_require_leader(true);
    if urls.iter().any(|url| url.scheme() == "https") {
        options = options.with_tls(tls);
    }
    for url in &mut urls {
        if let Some(password) = url.password() {
            let plain = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = options.with_user(plain(url.username()), plain(password)).with_auto_token_refresh(true);
        }
        _ = (url.set_password(None), url.set_username(""));
    }
    in_time(Client::connect(urls, Some(options))).await
}
