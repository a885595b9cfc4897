//! The actor that reads one partition into the table's group, a batch at a time.
//!
//! A batch is applied with no `await` in it, so the actor can be stopped wherever it waits, and nothing is half done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::fut::wrap_future;
use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message};
use gamay_segment::{Batch, Change, Rejected, Rows};
use gamay_spec::{self as spec, PartitionId, Progress};
use gamay_stream_plugins::decode::DecodeError;
use gamay_stream_plugins::source::{Fetched, Records, Source};
use parking_lot::Mutex;

use super::key_changes::wait_for_turn;
use super::pipeline::{EventKind, Pipeline, Prepared};
use super::run::Run;
use super::status::Subject;
use crate::error::{NodeError, Result};
use crate::runtime::{Backoff, catching_panics};

/// Spaces batches out to a rate in records a second.
pub(super) struct Pacer {
    rate: f64,
    free_at: Mutex<Instant>,
}

impl Pacer {
    pub fn new(rate: f64) -> Arc<Self> {
        Arc::new(Self { rate, free_at: Mutex::new(Instant::now()) })
    }

    /// When that many records may go.
    fn reserve(&self, records: usize) -> Instant {
        let mut free_at = self.free_at.lock();
        let start = Instant::now().max(*free_at);
        *free_at = start + Duration::from_secs_f64((records as f64 / self.rate).min(86_400.0));
        start
    }
}

pub(super) struct Assignment {
    pub run: Arc<Run>,
    pub partition: PartitionId,
    pub source: Arc<dyn Source>,
    pub format: spec::Decoder,
    pub pacers: Vec<Arc<Pacer>>,
}

pub(super) struct Consumer {
    assignment: Option<Assignment>,
    task: Option<actix::SpawnHandle>,
}

impl Consumer {
    pub fn start(assignment: Assignment) -> Addr<Self> {
        let arbiter = assignment.run.services.threads.next_consumer().clone();
        Self::start_in_arbiter(&arbiter, |_| Self { assignment: Some(assignment), task: None })
    }

    /// Returns once it has let go of its partition.
    pub async fn stop(address: Addr<Self>) {
        _ = address.send(Stop).await;
        while address.connected() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Actor for Consumer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let Some(assignment) = self.assignment.take() else { return };
        let supervised = async move {
            let run = &assignment.run;
            if let Some(Err(error)) = run.stop.run_until_cancelled(catching_panics(assignment.consume())).await {
                run.fail(&error);
            }
        };
        self.task = Some(context.spawn(wrap_future::<_, Self>(supervised).map(|(), _, context| context.stop())));
    }
}

struct Stop;

impl Message for Stop {
    type Result = ();
}

impl Handler<Stop> for Consumer {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        self.task.take().map(|task| context.cancel_future(task));
        context.stop();
    }
}

impl Assignment {
    /// Rides out outages. It returns `Ok` at the end of a closed partition, and when one needs an operator.
    async fn consume(&self) -> Result<()> {
        let (subject, mut backoff) = (Subject::Partition(self.partition.clone()), Backoff::default());
        let mut pipeline = Pipeline::new(self.run.definition.clone(), &self.format)?;
        loop {
            let Err(error) = self.read(&mut pipeline, &mut backoff).await else { return Ok(()) };
            let is_outage = match &error {
                NodeError::Source(cause) => cause.is_transient(),
                NodeError::Decode(DecodeError::Registry { .. }) => true,
                NodeError::StrayKey { .. } => false,
                _ => return Err(error),
            };
            self.run.problems.set(subject.clone(), &error);
            if !is_outage {
                self.run.problems.mark_stopped(&self.partition);
                return Ok(());
            }
            backoff.wait().await;
        }
    }

    async fn read(&self, pipeline: &mut Pipeline, backoff: &mut Backoff) -> Result<()> {
        let Self { run, partition, source, .. } = self;
        let mut progress = run.group.progress_of(partition).ok_or(NodeError::Stopped)?;
        let (mut reader, mut records) =
            (source.open(partition.number, progress.position.clone()).await?, Records::default());
        let subject = Subject::Partition(partition.clone());
        while !progress.finished {
            let mut limit = run.room_for(partition).await;
            limit.records =
                self.pacers.iter().fold(limit.records, |most, pacer| most.min((pacer.rate / 10.0) as usize + 1));
            let fetched = run.problems.cleared_if_slow(&subject, reader.fetch(limit, &mut records)).await?;
            if let Some(start) = self.pacers.iter().map(|pacer| pacer.reserve(records.len())).max() {
                tokio::time::sleep_until(start.into()).await;
            }
            let prepared = pipeline.prepare(partition.number, &records, progress.max_time_us).await?;
            self.apply(&records, prepared, fetched, &mut progress).await?;
            run.counters.note_freshness(&records);
            run.problems.clear(&subject);
            *backoff = Backoff::default();
            // Other partitions share this thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Events split the batch, and each piece moves the position to the record after it.
    async fn apply(
        &self,
        records: &Records,
        mut prepared: Prepared,
        fetched: Fetched,
        progress: &mut Progress,
    ) -> Result<()> {
        let stray = self.run.scope.narrow(&self.run.definition.spec, &self.partition, &mut prepared)?;
        let Prepared { rows, events, rejected, skipped, max_time_us } = prepared;
        let mut rest = Rest { assignment: self, records, fetched, rows, rejected, first: 0, progress };
        self.run.counters.skipped.inc_by(skipped);
        for event in events {
            rest.apply_before(event.record, Change::Rows).await?;
            let _turn = match event.kind {
                EventKind::Truncate => None,
                _ => Some(wait_for_turn(&self.run, &*self.source, &self.partition, &event).await?),
            };
            rest.progress.max_time_us = rest.progress.max_time_us.max(event.time_us);
            let change = |rows: Rows| match event.kind {
                EventKind::Truncate => Change::Truncate { time_us: event.time_us },
                EventKind::MovedAway { new_key } if rows.len() == 1 => Change::MoveKey { delete: rows, new_key },
                _ => Change::Rows(rows),
            };
            rest.apply_before(event.record + 1, change).await?;
        }
        if let Some(record) = stray {
            rest.apply_before(record, Change::Rows).await?;
            return Err(NodeError::StrayKey { position: records.position_of(record as usize) });
        }
        rest.progress.max_time_us = rest.progress.max_time_us.max(max_time_us);
        rest.apply_before(records.len() as u32, Change::Rows).await
    }
}

/// What is left of a batch.
struct Rest<'a> {
    assignment: &'a Assignment,
    records: &'a Records,
    fetched: Fetched,
    rows: Rows,
    rejected: Vec<Rejected>,
    /// The first record that has not been applied.
    first: u32,
    progress: &'a mut Progress,
}

impl Rest<'_> {
    async fn apply_before(&mut self, end: u32, change: impl FnOnce(Rows) -> Change) -> Result<()> {
        let (Assignment { run, partition, source, .. }, records) = (self.assignment, self.records);
        let progress = &mut *self.progress;
        if (end as usize) < records.len() {
            progress.position = source.parse_position(partition.number, &records.position_of(end as usize)).await?;
        } else {
            (progress.position, progress.finished) = (self.fetched.position.clone(), self.fetched.finished);
        }
        let rows = self.rows.take_before(end);
        progress.records += u64::from(end.saturating_sub(std::mem::replace(&mut self.first, end)));
        progress.max_time_us = progress.max_time_us.max(rows.times_us.last().copied().unwrap_or(i64::MIN));
        let describe = |record: u32| {
            let content = records.get(record as usize);
            (records.position_of(record as usize), content.value.or(content.key).unwrap_or_default())
        };
        let rejected = self.rejected.extract_if(.., |(record, _)| *record < end).collect();
        let batch =
            Batch { partition, change: change(rows), rejected, describe: &describe, progress: progress.clone() };
        let applied = run.group.apply(batch)?;
        run.counters.rows.inc_by(applied.rows as u64);
        run.counters.late.inc_by(applied.late as u64);
        run.counters.rejected.inc_by(applied.rejected as u64);
        run.memory.update(run.group.usage());
        if partition.stream == PartitionId::PUSH_STREAM {
            run.writes_shown.send_replace(());
        }
        Ok(())
    }
}
