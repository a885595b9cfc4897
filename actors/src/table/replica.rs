//! A replica's side of replication: it loads each commit that the owner makes, and replays the batches since.
//!
//! The copy that queries read takes every batch at once. Beside it the next commit is loaded, catches up from the
//! batches kept since its cut, and takes its place.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt};
use gamay_segment::{Group, Published};
use gamay_spec::Schema;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::feed::Update;
use super::run::open_commit;
use super::{Call, Definition, Shared};
use crate::cluster::wire::Frame;
use crate::cluster::{Cluster, Peer, Request};
use crate::error::{NodeError, Result};
use crate::memory::{Pressure, Share};
use crate::runtime::catching_panics;
use crate::storage::{GroupFiles, Manifest};

/// How long a replica answers after it last heard from the owner. It outlasts a failover.
const TRUST: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(100);
/// An owner sends a heartbeat every second.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3);
/// How long it works before the consumers on its thread get a turn.
const TURN: Duration = Duration::from_millis(10);
const BETWEEN_COMMIT_REQUESTS: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    stop: CancellationToken,
    stopped: oneshot::Receiver<()>,
}

impl Replica {
    pub fn start(shared: Arc<Shared>, cluster: Arc<Cluster>, stop: CancellationToken) -> Self {
        let ((running, stopped), until) = (oneshot::channel(), stop.clone());
        shared.services.threads.next_consumer().clone().spawn(async move {
            until.run_until_cancelled(follow_owners(&shared, &cluster)).await;
            shared.is_following.store(false, Relaxed);
            drop(running);
        });
        Self { stop, stopped }
    }

    /// Returns once it can no longer change what queries read.
    pub async fn stop(self) {
        self.stop.cancel();
        _ = self.stopped.await;
    }
}

async fn follow_owners(shared: &Arc<Shared>, cluster: &Arc<Cluster>) {
    let (memory, mut last_error) = (Share::new(shared.services.memory.clone()), String::new());
    loop {
        let view = cluster.view();
        let owner = view.holders(shared.target()).and_then(|holders| view.peer(holders.owner.as_ref()?));
        let mut pause = RETRY;
        if let Some(owner) = owner.filter(|owner| owner.name != cluster.name)
            && let Err(error) = catching_panics(follow(shared, cluster, &owner, &memory)).await
            && !error.may_pass_with_failover()
        {
            // Each attempt costs the owner a commit.
            pause = PAUSE_AFTER_FAILURE;
            if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                tracing::error!(%error, table = shared.entry.load().name, "cannot follow a key group's owner");
            }
        }
        shared.is_following.store(false, Relaxed);
        if !shared.is_trusted() {
            shared.serving.store(None);
            memory.update(Default::default());
        }
        tokio::time::sleep(pause).await;
    }
}

/// The batches since one cut, and that cut's commit once it is made.
#[derive(Default)]
struct Tail {
    manifest: Option<Manifest>,
    batches: Vec<Arc<Published>>,
    bytes: usize,
}

struct Following<'a> {
    shared: &'a Arc<Shared>,
    definition: Arc<Definition>,
    /// With the number of the commit that it started from.
    copy: Option<(Arc<Group>, u64)>,
    /// Oldest first. `loading` is for the first.
    tails: VecDeque<Tail>,
    loading: Option<BoxFuture<'static, Result<Group>>>,
}

/// Ends with the owner's run.
async fn follow(shared: &Arc<Shared>, cluster: &Arc<Cluster>, owner: &Peer, memory: &Share) -> Result<()> {
    let frames = cluster.client(owner)?.follow(Frame::of(&shared.target())).await;
    let mut frames = frames.map_err(|status| owner.failure(&status))?.into_inner();
    let (definition, mut asked_at) = (shared.definition.load_full(), Instant::now());
    let mut following = Following { shared, definition, copy: None, tails: VecDeque::new(), loading: None };
    let mut turn = Instant::now();
    loop {
        // Past this the owner has to wait for the load, or give this replica up.
        let has_room = following.loading.is_none() || following.tail_bytes() < shared.services.memory.budget / 4;
        let loading = OptionFuture::from(following.loading.as_mut());
        tokio::select! {
            Some(loaded) = loading => following.adopt(loaded?).await?,
            frame = tokio::time::timeout(LONGEST_SILENCE, frames.next()), if has_room => match frame {
                Ok(Some(frame)) => following.take(&frame.map_err(|status| owner.failure(&status))?)?,
                _ => return Ok(()),
            },
        }
        let mut usage = following.copy.as_ref().map(|(copy, _)| copy.usage()).unwrap_or_default();
        usage.consuming_bytes += following.tail_bytes();
        memory.update(usage);
        if following.copy.is_some() {
            shared.trust_for(TRUST);
            shared.writes_shown.send_replace(());
            // Only a commit frees this node's memory, and the owner may have more.
            let is_full = memory.pressure() == Pressure::CommitDue && following.tails.is_empty();
            if is_full && asked_at.elapsed() > BETWEEN_COMMIT_REQUESTS {
                let (cluster, owner, target) = (cluster.clone(), owner.clone(), shared.target());
                tokio::spawn(async move { cluster.ask::<()>(&owner, Request::Group(target, Call::Commit)).await });
                asked_at = Instant::now();
            }
        }
        share_thread(&mut turn).await;
    }
}

async fn share_thread(turn: &mut Instant) {
    if turn.elapsed() > TURN {
        tokio::task::yield_now().await;
        *turn = Instant::now();
    }
}

impl Following<'_> {
    /// The oldest tail holds every batch of the others.
    fn tail_bytes(&self) -> usize {
        self.tails.front().map_or(0, |tail| tail.bytes)
    }

    fn take(&mut self, frame: &Frame) -> Result<()> {
        match frame.outcome()? {
            Update::Definition { schema, config } => {
                self.definition = Arc::new(Definition::new(Arc::new(Schema::parse(&schema)?), &config)?);
            }
            Update::Batch => {
                let batch = Arc::new(Published::decode(&frame.body)?);
                self.copy.iter().try_for_each(|(copy, _)| copy.replay(&batch))?;
                for tail in &mut self.tails {
                    tail.bytes += frame.body.len();
                    tail.batches.push(batch.clone());
                }
            }
            Update::Cut => self.tails.push_back(Tail::default()),
            // The feed may have begun between a cut and its commit.
            Update::Committed(manifest) => {
                if let Some(tail) = self.tails.pop_back() {
                    self.tails.truncate(usize::from(self.loading.is_some()));
                    self.tails.push_back(Tail { manifest: Some(manifest), ..tail });
                    self.load_next();
                }
            }
            Update::Heartbeat => {}
        }
        Ok(())
    }

    fn load_next(&mut self) {
        let Some(manifest) = self.tails.front().and_then(|tail| tail.manifest.clone()) else { return };
        if self.loading.is_some() {
            return;
        } else if self.copy.as_ref().is_some_and(|(_, number)| *number == manifest.number) {
            return drop(self.tails.pop_front());
        }
        let (shared, definition) = (self.shared.clone(), self.definition.clone());
        let load = async move {
            let (services, folder) = (&shared.services, shared.scope.folder(&shared.entry.load()));
            let files = GroupFiles::new(services.store.clone(), &folder, manifest.epoch);
            let (layout, checkpoint) = open_commit(&shared, &definition, &files, &manifest).await?;
            // Listing drops from the cache what the owner has deleted.
            files.list().await?;
            services.threads.background.run(move || Ok(Group::restore(layout, checkpoint)?)).await
        };
        let services = self.shared.services.clone();
        self.loading = Some(async move { services.threads.on_control(load).await? }.boxed());
    }

    async fn adopt(&mut self, group: Group) -> Result<()> {
        let (Tail { manifest, batches, .. }, group) =
            (self.tails.pop_front().ok_or(NodeError::Stopped)?, Arc::new(group));
        let mut turn = Instant::now();
        for batch in batches {
            group.replay(&batch)?;
            share_thread(&mut turn).await;
        }
        self.shared.serving.store(Some(group.clone()));
        self.shared.trust_for(TRUST);
        self.shared.is_following.store(true, Relaxed);
        (self.copy, self.loading) = (manifest.map(|manifest| (group, manifest.number)), None);
        self.load_next();
        Ok(())
    }
}
