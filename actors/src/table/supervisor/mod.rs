//! The actor that keeps a key group running: it recovers it, starts a consumer for each partition, and after a failure
//! starts over from the last commit, with backoff.

mod requests;
mod roles;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use actix::Addr;
use futures::future::join_all;
use gamay_spec::{Decoder, PartitionId, Position, Start as StartAt, Stream};
use gamay_stream_plugins::source::{Source, connect};
pub(crate) use requests::Hold;
pub(super) use requests::{Drain, EndHold, ReadStreams, Refresh, Start};
pub(super) use roles::Release;
use tokio_util::sync::CancellationToken;

use super::consumer::{Assignment, Consumer, Pacer};
use super::positions::discover;
use super::replica::Replica;
use super::run::Run;
use super::status::Subject;
use super::{Shared, Sources};
use crate::cluster::Role;
use crate::error::{NodeError, Result};
use crate::runtime::{Backoff, Behaviour, Handles, Tick};

const DISCOVERY_PERIOD: Duration = Duration::from_secs(2);
/// How long an operator's request waits for a commit, or for the push log to be read again.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a new owner with no copy to answer from reads the streams before it answers, if their end is further off.
const CATCH_UP: Duration = Duration::from_secs(10);
/// A run that has lasted this long ends the backoff.
const STEADY_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    stop: CancellationToken,
    role: Option<Role>,
    replica: Option<Replica>,
    /// Of the last run.
    epoch: Option<u64>,
    /// When the hold lapses.
    held: Option<Instant>,
    /// An entry stays when its consumer has ended, so that only [`Resume`] starts it again.
    consumers: BTreeMap<PartitionId, Addr<Consumer>>,
    topic_pacers: HashMap<String, Arc<Pacer>>,
    backoff: Backoff,
    started_at: Instant,
    restart_at: Option<Instant>,
    discover_at: Instant,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>, stop: CancellationToken) -> Self {
        let (consumers, topic_pacers, backoff, replica, epoch, held, restart_at) = Default::default();
        let (now, role) = (Instant::now(), shared.services.cluster.is_none().then_some(Role::Owner));
        Self {
            shared,
            stop,
            role,
            replica,
            epoch,
            held,
            consumers,
            topic_pacers,
            backoff,
            restart_at,
            started_at: now,
            discover_at: now,
        }
    }

    /// Ends the run, if there is one, and starts another from the last commit.
    async fn start(&mut self, sources: Option<Sources>) -> Result<()> {
        let shared = self.shared.clone();
        if self.role != Some(Role::Owner) {
            return Err(shared.not_running());
        }
        let handover = shared.handover.write().await;
        if let Some(old) = shared.run.swap(None) {
            old.stop.cancel();
        }
        self.stop_consumers(|_| true).await;
        self.topic_pacers.clear();
        (self.started_at, self.restart_at, self.discover_at) = (Instant::now(), None, Instant::now());
        self.held = None;
        let run = async {
            if let Some(cluster) = &shared.services.cluster {
                self.claim(cluster).await?;
            }
            Run::recover(&shared, self.stop.child_token()).await
        };
        let run = run.await;
        let run = run.inspect_err(|error| shared.problems.set(Subject::Table, error))?;
        self.epoch = Some(run.files.epoch);
        shared.problems.clear_all();
        shared.run.store(Some(run.clone()));
        drop(handover);

        // Acknowledged writes were visible, and so was all that the old group held.
        let mut shown = shared.serving.load().as_ref().map(|old| old.progress()).unwrap_or_default();
        shown.retain(|partition, _| run.definition.spec.streams.iter().any(|stream| stream.topic == partition.stream));
        let mut targets: Vec<_> =
            shown.into_iter().map(|(partition, progress)| (partition, progress.position)).collect();
        // The fence that a new owner appends holds no rows, and a table that is out of memory would never read it.
        let read = run.committed.lock().progress[&PartitionId::push()].position.clone();
        let unread = async {
            let has_rows = run.push_log.lag(&[(0, read)]).await?[0].records != Some(0);
            let end = run.push_log.position_at(0, StartAt::Latest).await?;
            Ok::<_, NodeError>(has_rows.then_some((PartitionId::push(), end)))
        };
        targets.extend(unread.await.inspect_err(|error| run.fail(error))?);
        let (is_in_cluster, catching_up) = (shared.services.cluster.is_some(), run.clone());
        let caught_up = tokio::spawn(async move {
            if is_in_cluster && shared.serving.load().is_none() {
                let ends = async { catch_up(&shared, &catching_up, roles::ends_of_streams(&catching_up).await).await };
                _ = tokio::time::timeout(CATCH_UP, ends).await;
            }
            catch_up(&shared, &catching_up, targets).await;
            if !catching_up.stop.is_cancelled() {
                shared.serving.store(Some(catching_up.group.clone()));
                shared.writes_shown.send_replace(());
            }
        });
        self.consume(&run, PartitionId::push(), run.push_log.clone(), None);
        if let Some(sources) = sources.or_else(|| is_in_cluster.then(Sources::new)) {
            *run.sources.lock() = sources;
            self.read_streams(&run).await?;
        }
        if self.shared.serving.load().is_none() || self.backoff.is_fresh() {
            _ = tokio::time::timeout(PATIENCE, caught_up).await;
        }
        Ok(())
    }

    fn consume(&mut self, run: &Arc<Run>, partition: PartitionId, source: Arc<dyn Source>, stream: Option<&Stream>) {
        let limit = stream.map(|stream| stream.rate_limit).unwrap_or_default();
        let groups = &run.scope.groups;
        let shared = limit
            .per_topic
            .map(|rate| if groups.share_partitions() { rate } else { rate / f64::from(groups.count()) })
            .map(|rate| self.topic_pacers.entry(partition.stream.clone()).or_insert_with(|| Pacer::new(rate)).clone());
        let pacers = shared.into_iter().chain(limit.per_partition.map(Pacer::new)).collect();
        let format = stream.map_or(Decoder::Json, |stream| stream.decoder.clone());
        let assignment = Assignment { run: run.clone(), partition: partition.clone(), source, format, pacers };
        self.consumers.insert(partition, Consumer::start(assignment));
    }

    async fn stop_consumers(&mut self, chosen: impl Fn(&PartitionId) -> bool) {
        let stopping = self.consumers.extract_if(.., |partition, _| chosen(partition));
        join_all(stopping.map(|(_, consumer)| Consumer::stop(consumer)).collect::<Vec<_>>()).await;
    }

    fn end_hold(&mut self) {
        self.held = None;
        if let Some(run) = self.shared.run().ok().filter(|_| !self.consumers.contains_key(&PartitionId::push())) {
            self.consume(&run, PartitionId::push(), run.push_log.clone(), None);
        }
    }

    /// Starts the consumers that are missing. One stream's outage does not hold the others up.
    async fn read_streams(&mut self, run: &Arc<Run>) -> Result<()> {
        let mut outcome = Ok(());
        for stream in &run.definition.spec.streams {
            let (subject, result) = (Subject::Stream(stream.topic.clone()), self.read_stream(run, stream).await);
            match &result {
                Ok(()) => run.problems.clear(&subject),
                Err(error) => run.problems.set(subject, error),
            }
            outcome = outcome.and(result);
        }
        self.discover_at = Instant::now() + DISCOVERY_PERIOD;
        outcome
    }

    async fn read_stream(&mut self, run: &Arc<Run>, stream: &Stream) -> Result<()> {
        let source = connected(run, stream).await?;
        let mut readable = discover(run, stream, &*source).await?;
        readable.retain(|partition| !self.shared.entry.load().paused && !self.consumers.contains_key(partition));
        let reading =
            self.consumers.iter().filter(|(id, consumer)| **id != PartitionId::push() && consumer.connected());
        run.partitions.store(reading.count() + readable.len(), Relaxed);
        readable.into_iter().for_each(|partition| self.consume(run, partition, source.clone(), Some(stream)));
        Ok(())
    }

    fn is_fenced(&self) -> bool {
        self.shared.run.load().as_ref().is_some_and(|run| run.is_fenced.load(Relaxed))
    }

    async fn commit(&self) -> Result<()> {
        let committed = tokio::time::timeout(PATIENCE, self.shared.run()?.commit()).await;
        committed.map_err(|_| self.shared.not_running())?
    }
}

async fn connected(run: &Run, stream: &Stream) -> Result<Arc<dyn Source>> {
    if let Some(source) = run.sources.lock().get(&stream.topic) {
        return Ok(source.clone());
    }
    let source = connect(stream, &run.services.memory.fetches).await?;
    run.sources.lock().insert(stream.topic.clone(), source.clone());
    Ok(source)
}

/// Also returns when the run ends.
async fn catch_up(shared: &Shared, run: &Run, mut targets: Vec<(PartitionId, Position)>) {
    let is_behind = |(partition, target): &(PartitionId, Position)| {
        run.group.progress_of(partition).is_none_or(|progress| progress.position.is_before(target) == Some(true))
    };
    loop {
        // A partition that is paused or stopped will not catch up, and must not freeze the others' rows.
        let stopped = run.problems.stopped();
        let is_awaited = |partition: &PartitionId| {
            *partition == PartitionId::push() || !(shared.entry.load().paused || stopped.contains(partition))
        };
        targets.retain(|target| is_awaited(&target.0) && is_behind(target));
        if run.stop.is_cancelled() || targets.is_empty() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Behaviour for Supervisor {
    const PERIOD: Duration = Duration::from_millis(500);
}

impl Handles<Tick> for Supervisor {
    type Reply = ();

    async fn handle(&mut self, _: Tick) -> Result<()> {
        self.take_up_role().await?;
        if self.role != Some(Role::Owner) {
            return Ok(());
        } else if self.held.is_some_and(|until| Instant::now() >= until) {
            self.end_hold();
        }
        if let Ok(run) = self.shared.run() {
            self.renew_trust(&run).await;
            if self.started_at.elapsed() > STEADY_AFTER {
                self.backoff = Backoff::default();
            }
            let is_due = self.held.is_none() && Instant::now() >= self.discover_at;
            return if is_due { self.read_streams(&run).await } else { Ok(()) };
        }
        if self.is_fenced() {
            self.shared.serving.store(None);
            // Only etcd can say that taking the group back would not start a fight with its new owner.
            if self.shared.services.cluster.is_none() {
                return Ok(());
            }
        }
        if Instant::now() >= *self.restart_at.get_or_insert_with(|| Instant::now() + self.backoff.next()) {
            self.shared.counters.restarts.inc();
            self.start(None).await?;
        }
        Ok(())
    }
}
