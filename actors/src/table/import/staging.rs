//! Applies an import's chunks to a group that nothing else sees, on all cores, and seals it as it fills.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures::StreamExt;
use futures::future::try_join_all;
use gamay_segment::{Batch, Change, Checkpoint, Cut, Group, Part, Rewrite, Rows};
use gamay_spec::{Mode, PartitionId};
use gamay_stream_plugins::decode::Decoded;
use gamay_stream_plugins::files::{Chunk, ChunkDecoder, DecodedChunk, FileOptions, Findings, Survey};
use gamay_stream_plugins::source::PushLog;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Imported;
use super::upload::{self, Upload};
use crate::error::{NodeError, Result};
use crate::memory::{Pressure, Share};
use crate::table::pipeline::Pipeline;
use crate::table::run::{Run, starting_at};

/// No broker allows this as a topic name.
const STREAM: &str = "$import";

pub(super) struct Staging {
    run: Arc<Run>,
    group: Group,
    memory: Share,
    options: FileOptions,
    idle_lanes: Mutex<Vec<Lane>>,
    lane_count: AtomicU32,
    /// Where rows merge, or the first of a key wins, chunks are applied in order and only decoded at once.
    is_ordered: bool,
    /// Each chunk's rows are a microsecond later than those before, so that a later line wins a tie.
    started_us: i64,
}

/// A thread's decoder, and the number of its consuming segment.
struct Lane(ChunkDecoder, u32);

/// What came of a chunk.
struct Outcome {
    rows: u64,
    filtered: u64,
    findings: Findings,
    unapplied: Option<(Rows, DecodedChunk)>,
}

impl Staging {
    pub async fn start(run: Arc<Run>, base: Checkpoint, options: FileOptions) -> Result<Arc<Self>> {
        let layout = run.group.layout().clone();
        Ok(Arc::new(Self {
            group: run.services.threads.background.run(move || Ok(Group::restore(layout, base)?)).await?,
            memory: Share::new(run.services.memory.clone()),
            idle_lanes: Mutex::default(),
            lane_count: AtomicU32::new(0),
            is_ordered: match &run.definition.spec.mode {
                Mode::Append => false,
                Mode::Dedup { .. } => true,
                Mode::Upsert(upsert) => upsert.partial.is_some() || upsert.out_of_order_column.is_some(),
            },
            started_us: chrono::Utc::now().timestamp_micros(),
            options,
            run,
        }))
    }

    /// Gives the group with all its segments sealed and durable.
    pub async fn load(self: Arc<Self>, upload: mpsc::Receiver<Upload>) -> Result<(Checkpoint, Imported)> {
        let (in_flight, _reserved) = self.run.services.memory.reserve_for_import();
        let ((sender, mut chunks), this) = (mpsc::channel(in_flight), self.clone());
        let splitter = tokio::task::spawn_blocking(move || {
            upload::split(upload, &this.options, Some(&mut this.decoder()), &this.run.services.spill_dir, sender)
        });
        let (chunks, this) = (futures::stream::poll_fn(move |context| chunks.poll_recv(context)), self.clone());
        let work = move |(index, chunk)| this.clone().in_pool(move |this| this.process(index, chunk));
        // Outcomes come in order, so the first error is that of the first bad line.
        let mut outcomes = chunks.enumerate().map(work).buffered(in_flight);
        let (mut imported, mut survey, mut filtered, mut sealing) = (Imported::default(), Survey::default(), 0, None);
        while let Some(outcome) = outcomes.next().await.transpose()? {
            if let Some((rows, chunk)) = outcome.unapplied {
                self.clone().in_pool(move |this| this.apply(0, rows, &chunk)).await?;
            }
            (imported.rows, filtered) = (imported.rows + outcome.rows, filtered + outcome.filtered);
            survey.add(outcome.findings);
            self.memory.update(self.group.usage());
            match self.memory.pressure() {
                Pressure::None => {}
                Pressure::Wait => finish(&mut sealing).await?,
                Pressure::CommitDue => self.cut(&mut sealing).await?,
                Pressure::KeyMapsFull => return Err(NodeError::ImportKeysFull),
            }
        }
        imported.files = splitter.await??;
        imported.notes = survey.notes();
        imported.notes.extend((filtered > 0).then(|| format!("rows that the table's filter dropped: {filtered}")));
        self.cut(&mut sealing).await?;
        finish(&mut sealing).await?;
        Ok((self.in_pool(|this| Ok(this.group.cut()?.checkpoint)).await?, imported))
    }

    async fn in_pool<T: Send + 'static>(
        self: Arc<Self>,
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let services = self.run.services.clone();
        services.threads.background.run(move || job(&self)).await
    }

    fn decoder(&self) -> ChunkDecoder {
        ChunkDecoder::new(&self.run.definition.spec, &self.run.definition.source_fields(), &self.options)
    }

    fn process(&self, index: usize, chunk: Chunk) -> Result<Outcome> {
        let idle = self.idle_lanes.lock().pop();
        let Lane(mut decoder, lane) =
            idle.unwrap_or_else(|| Lane(self.decoder(), self.lane_count.fetch_add(1, Relaxed)));
        let (Decoded { rows: batch, present, records, .. }, chunk, findings) = decoder.decode(chunk)?;
        let times_us = vec![self.started_us + index as i64; records.len()];
        let mut rows = Rows { columns: batch.columns().to_vec(), present, times_us, records, ..Rows::default() };
        let (mut rejected, mut filtered) = (Vec::new(), 0);
        if !self.run.definition.transforms.is_empty() {
            rows = Pipeline::transform(&self.run.definition, &batch, rows, &mut rejected, &mut filtered)?;
        }
        let faults = self.group.layout().faults(&rows)?;
        let rows = rows.without(faults, &mut rejected)?;
        // Of a record's reasons the first is kept, as a failed transform also leaves its column NULL.
        if let Some((record, reason)) = rejected.into_iter().min_by_key(|(record, _)| *record) {
            return Err(chunk.error_at(record, reason).into());
        }
        let rows = self.run.scope.keep_own(&self.run.definition.spec, rows)?;
        let mut outcome = Outcome { rows: rows.len() as u64, filtered, findings, unapplied: Some((rows, chunk)) };
        if let Some((rows, chunk)) = outcome.unapplied.take_if(|_| !self.is_ordered) {
            self.apply(lane, rows, &chunk)?;
        }
        self.idle_lanes.lock().push(Lane(decoder, lane));
        Ok(outcome)
    }

    fn apply(&self, lane: u32, rows: Rows, chunk: &DecodedChunk) -> Result<()> {
        // Only a merge can find more wrong with rows that have passed their checks.
        if matches!(&self.run.definition.spec.mode, Mode::Upsert(upsert) if upsert.partial.is_some())
            && let Some((record, reason)) = self.group.rehearse(rows.clone())?.into_iter().min()
        {
            return Err(chunk.error_at(record, reason).into());
        }
        self.group.apply(Batch {
            partition: &PartitionId { stream: STREAM.to_owned(), number: lane },
            change: Change::Rows(rows),
            rejected: Vec::new(),
            describe: &|_| (STREAM.to_owned(), &[]),
            progress: starting_at(PushLog::START),
        })?;
        Ok(())
    }

    /// Starts to seal what has been applied, once the seal before it is done.
    async fn cut(self: &Arc<Self>, sealing: &mut Option<JoinHandle<Result<()>>>) -> Result<()> {
        finish(sealing).await?;
        let Cut { seals, .. } = self.clone().in_pool(|this| Ok(this.group.cut()?)).await?;
        let seals: Vec<_> = seals.into_iter().map(|(part, rewrite)| self.clone().seal(part, rewrite)).collect();
        *sealing = Some(tokio::spawn(async { try_join_all(seals).await.map(drop) }));
        Ok(())
    }

    /// Unlike a commit it gives up at a failure, as the files can be sent again.
    async fn seal(self: Arc<Self>, part: Part, mut rewrite: Rewrite) -> Result<()> {
        let write = move |this: &Self| this.run.files.write_segment(this.group.layout_of(part), &mut rewrite);
        let (rewritten, segment) = self.clone().in_pool(write).await?;
        self.run.files.upload(&segment).await?;
        self.in_pool(move |this| Ok(this.group.install(part, &rewritten, segment)?)).await
    }
}

async fn finish(sealing: &mut Option<JoinHandle<Result<()>>>) -> Result<()> {
    match sealing.take() {
        Some(task) => task.await?,
        None => Ok(()),
    }
}
