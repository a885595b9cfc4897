//! Takes records through all that a table would, into a group that nothing else sees.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::executor::block_on;
use gamay_query::render;
use gamay_segment::{Batch, Change, Checkpoint, Group, Part, Rejected, Rows, SegmentBatches};
use gamay_spec::{Decoder, PartitionId, Schema};
use gamay_stream_plugins::decode::{Decoded, split_json_rows};
use gamay_stream_plugins::files::{Chunk, ChunkDecoder, Survey};
use gamay_stream_plugins::source::{PushLog, Records};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{file_options, read_files, sample_stream};
use crate::error::{NodeError, Result};
use crate::node::Node;
use crate::table::pipeline::{Pipeline, Prepared};
use crate::table::run::starting_at;
use crate::table::{Definition, Upload};

const MOST_SHOWN: usize = 100;
const SHOWN_PAYLOAD_BYTES: usize = 4 << 10;
/// Later rows are checked, and not kept to be shown.
const MOST_KEPT_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckRequest {
    schema: Value,
    config: Value,
    #[serde(default)]
    file_options: Map<String, Value>,
    records: Option<usize>,
    /// JSON objects, to try in place of the table's streams.
    rows: Option<Box<RawValue>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    records: u64,
    /// Rows that the table would take, which later ones may replace.
    row_count: u64,
    deletes: u64,
    skipped: u64,
    pub(super) reject_count: u64,
    columns: Vec<ShownColumn>,
    /// Some of those that the table would hold.
    rows: Vec<Box<RawValue>>,
    pub(super) rejects: Vec<Reject>,
    unread_fields: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct ShownColumn {
    name: String,
    r#type: String,
}

#[derive(Serialize)]
pub(super) struct Reject {
    pub position: String,
    pub reason: String,
    payload: String,
}

pub(super) struct Trial {
    definition: Arc<Definition>,
    group: Group,
    survey: Survey,
    checked: Checked,
}

impl Node {
    /// The records come from `upload`, or else from the request's rows, or else from the table's streams.
    pub async fn check(&self, request: CheckRequest, upload: Option<mpsc::Receiver<Upload>>) -> Result<Checked> {
        let mut trial = Trial::new(&request.schema, &request.config)?;
        let (definition, _reserved) = (trial.definition.clone(), self.services.memory.reserve_for_trial().await);
        let mut samples = Vec::new();
        if let Some(upload) = upload {
            let options = file_options(&request.file_options)?;
            let decoder = || ChunkDecoder::new(&definition.spec, &definition.source_fields(), &options);
            let most = request.records.map_or(u64::MAX, |records| records as u64);
            let take = move |(trial, decoder): &mut (Trial, _), chunk| {
                trial.take_chunk(decoder, chunk, most - trial.checked.records)?;
                Ok(trial.checked.records < most)
            };
            let state = (trial, decoder().with_rejects());
            (trial, _) = read_files(&self.services, upload, (options.clone(), Some(decoder())), state, take).await?;
        } else if let Some(rows) = &request.rows {
            let (records, _) = split_json_rows(rows.get().as_bytes())?;
            samples.push((PartitionId::push(), Decoder::Json, records));
        } else if definition.spec.streams.is_empty() {
            return Err(NodeError::Sample(
                "the table reads no stream; give a file or rows to check it with".to_owned(),
            ));
        } else {
            for stream in &definition.spec.streams {
                for (number, records) in sample_stream(&self.services, stream, request.records).await? {
                    samples.push((
                        PartitionId { stream: stream.topic.clone(), number },
                        stream.decoder.clone(),
                        records,
                    ));
                }
            }
        }
        tokio::task::spawn_blocking(move || {
            samples
                .iter()
                .try_for_each(|(partition, format, records)| trial.take_records(partition, format, records))?;
            trial.finish()
        })
        .await?
    }
}

/// Its methods block.
impl Trial {
    pub fn new(schema: &Value, config: &Value) -> Result<Self> {
        let definition = Arc::new(Definition::new(Arc::new(Schema::parse(schema)?), config)?);
        let group = Group::restore(Arc::new(definition.layout(Vec::new())?), Checkpoint::default())?;
        Ok(Self { definition, group, survey: Survey::default(), checked: Checked::default() })
    }

    pub fn take_records(&mut self, partition: &PartitionId, format: &Decoder, records: &Records) -> Result<()> {
        let mut pipeline = Pipeline::new(self.definition.clone(), format)?;
        let Prepared { rows, rejected, skipped, .. } = block_on(pipeline.prepare(partition.number, records, 0))?;
        self.checked.records += records.len() as u64;
        self.checked.skipped += skipped;
        self.take(partition, rows, rejected, |record| {
            let (record, content) = (record as usize, records.get(record as usize));
            let position = match *partition == PartitionId::push() {
                true => format!("row {}", record + 1),
                false => format!("{partition} at {}", records.position_of(record)),
            };
            (position, content.value.or(content.key).unwrap_or_default())
        })
    }

    fn take_chunk(&mut self, decoder: &mut ChunkDecoder, chunk: Chunk, most_records: u64) -> Result<()> {
        let (Decoded { rows: batch, present, records, rejects, .. }, chunk, mut findings) = decoder.decode(chunk)?;
        self.definition.unread_fields.add(std::mem::take(&mut findings.unread_fields));
        self.survey.add(findings);
        let mut rejected: Vec<_> = rejects.into_iter().map(|reject| (reject.record, reject.reason)).collect();
        let last = records.last().into_iter().chain(rejected.iter().map(|(record, _)| record)).max();
        let count = last.map_or(0, |&last| u64::from(last) + 1).min(most_records);
        let times_us = vec![self.checked.records as i64; records.len()];
        let mut rows = Rows { columns: batch.columns().to_vec(), present, times_us, records, ..Rows::default() };
        if !self.definition.transforms.is_empty() {
            rows = Pipeline::transform(&self.definition, &batch, rows, &mut rejected, &mut self.checked.skipped)?;
        }
        rejected.retain(|(record, _)| u64::from(*record) < count);
        let (records, mut bad) = (rows.records.clone(), Vec::from_iter(rejected.iter().map(|(record, _)| *record)));
        bad.sort_unstable();
        let rows = rows.select(|row| u64::from(records[row]) < count && bad.binary_search(&records[row]).is_err())?;
        self.checked.records += count;
        self.take(&PartitionId::push(), rows, rejected, |record| chunk.describe(record))
    }

    fn take<'a>(
        &mut self,
        partition: &PartitionId,
        rows: Rows,
        mut rejected: Vec<Rejected>,
        describe: impl Fn(u32) -> (String, &'a [u8]),
    ) -> Result<()> {
        rejected.extend(self.group.rehearse(rows.clone())?);
        // Of a record's reasons the first is kept, as the others may follow from it.
        let reasons: BTreeMap<_, _> = rejected.into_iter().rev().collect();
        let checked = &mut self.checked;
        for row in (0..rows.len()).filter(|&row| !reasons.contains_key(&rows.records[row])) {
            let is_delete = rows.erases.as_ref().is_some_and(|erases| erases.value(row));
            *if is_delete { &mut checked.deletes } else { &mut checked.row_count } += 1;
        }
        checked.reject_count += reasons.len() as u64;
        for (record, reason) in reasons.into_iter().take(MOST_SHOWN - checked.rejects.len()) {
            let (position, payload) = describe(record);
            let payload = String::from_utf8_lossy(&payload[..payload.len().min(SHOWN_PAYLOAD_BYTES)]).into_owned();
            checked.rejects.push(Reject { position, reason, payload });
        }
        if self.group.usage().consuming_bytes < MOST_KEPT_BYTES {
            let (change, progress) = (Change::Rows(rows), starting_at(PushLog::START));
            self.group.apply(Batch {
                partition,
                change,
                rejected: Vec::new(),
                describe: &|_| (String::new(), &[]),
                progress,
            })?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Checked> {
        let Self { definition, group, survey, mut checked } = self;
        let all: Vec<_> = (0..definition.spec.columns.len()).collect();
        for view in group.snapshot(Part::Rows)?.segments {
            let mut batches = SegmentBatches::new(view.live_rows());
            while checked.rows.len() < MOST_SHOWN
                && let Some(mut rows) = batches.next(&view.segment, &all)?
            {
                rows.truncate(MOST_SHOWN - checked.rows.len());
                let columns = view.segment.read(&all, &rows)?;
                let values = |row| Vec::from_iter(columns.iter().map(|column| render::value(column, row)));
                checked.rows.extend((0..rows.len()).map(|row| to_raw_value(&values(row)).expect("values serialize")));
            }
        }
        let column =
            |column: &gamay_spec::Column| ShownColumn { name: column.name.clone(), r#type: column.type_name() };
        let ignored = definition.schema.ignored.iter().chain(&definition.spec.ignored);
        let notes = ignored.map(|key| format!("`{}` is ignored: {}", key.path, key.reason)).chain(survey.notes());
        Ok(Checked {
            columns: definition.spec.columns.iter().map(column).collect(),
            unread_fields: definition.unread_fields.sorted(),
            notes: notes.chain((checked.records == 0).then(|| "there were no records to try".to_owned())).collect(),
            ..checked
        })
    }
}
