//! What a group tells its replicas: each batch as it was resolved, and each cut, in the order of their effect.
//!
//! A replica restores a commit and replays what followed its cut. It merges nothing, so it cannot diverge.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use gamay_spec::{DataType, PartitionId, Progress};
use serde::{Deserialize, Serialize};

use super::apply::{Contest, Resolved, to_cells};
use super::{Group, Order};
use crate::cells::{Cells, Flat};
use crate::error::Result;

/// It is called under the group's lock, so it must only queue.
pub trait Journal: Send + Sync {
    fn published(&self, batch: &Arc<Published>);

    fn cut(&self);
}

/// A batch with nothing left to decide but which rows win.
pub struct Published {
    pub(super) partition: PartitionId,
    pub(super) progress: Progress,
    pub(super) rows: Option<Resolved>,
    pub(super) truncate: Option<Order>,
    pub(super) rejects: Option<Vec<Cells>>,
}

/// Arrow streams follow it: the rows, and then the rejects.
#[derive(Serialize, Deserialize)]
struct Header {
    partition: PartitionId,
    progress: Progress,
    truncate: Option<Order>,
    /// `None` without rows.
    contest: Option<ContestKind>,
    has_rejects: bool,
}

#[derive(Serialize, Deserialize)]
enum ContestKind {
    ByTheTablesRule,
    ByOrderAlone,
    Wins,
}

impl Group {
    /// Only the first journal counts.
    pub fn keep_journal(&self, journal: Arc<dyn Journal>) {
        self.journal.get_or_init(|| journal);
    }

    /// Applies a batch from the journal of a group that had the same layout and state.
    pub fn replay(&self, batch: &Arc<Published>) -> Result<()> {
        let _gate = self.gate.read();
        self.publish(batch, None).map(drop)
    }
}

impl Published {
    pub fn bytes(&self) -> usize {
        let columns = self.rows.iter().flat_map(|rows| &rows.cells).chain(self.rejects.iter().flatten());
        let bytes = |cells: &Cells| match &cells.values {
            Flat::Words(words) => size_of_val(&words[..]),
            Flat::Bytes(values) => values.value_data().len() + size_of_val(values.value_offsets()),
        };
        size_of::<Self>() + columns.map(bytes).sum::<usize>()
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let header = Header {
            partition: self.partition.clone(),
            progress: self.progress.clone(),
            truncate: self.truncate,
            contest: self.rows.as_ref().map(|rows| match rows.contest {
                Contest::ByTheTablesRule => ContestKind::ByTheTablesRule,
                Contest::ByOrderAlone => ContestKind::ByOrderAlone,
                Contest::Wins(_) => ContestKind::Wins,
            }),
            has_rejects: self.rejects.is_some(),
        };
        let mut bytes = Vec::with_capacity(self.bytes() + (16 << 10));
        serde_json::to_writer(&mut bytes, &header).map_err(std::io::Error::from)?;
        if let Some(Resolved { cells, deletes, contest }) = &self.rows {
            let wins = if let Contest::Wins(wins) = contest { Some(wins[..].into()) } else { None };
            write_columns(&mut bytes, cells, [deletes.clone()].into_iter().chain(wins))?;
        }
        self.rejects.iter().try_for_each(|cells| write_columns(&mut bytes, cells, []))?;
        Ok(bytes)
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self> {
        let header = Header::deserialize(&mut serde_json::Deserializer::from_reader(&mut bytes));
        let Header { partition, progress, truncate, contest, has_rejects } = header.map_err(std::io::Error::from)?;
        let read_rows = |contest| -> Result<_> {
            let mut columns = read_columns(&mut bytes)?;
            let mut flags =
                || columns.pop().and_then(|it| Some(it.as_boolean_opt()?.values().clone())).ok_or_else(cut_short);
            let contest = match contest {
                ContestKind::ByTheTablesRule => Contest::ByTheTablesRule,
                ContestKind::ByOrderAlone => Contest::ByOrderAlone,
                ContestKind::Wins => Contest::Wins(flags()?.iter().collect()),
            };
            Ok(Resolved { deletes: flags()?, cells: to_cells(&columns)?, contest })
        };
        let rows = contest.map(read_rows).transpose()?;
        let rejects = has_rejects.then(|| to_cells(&read_columns(&mut bytes)?)).transpose()?;
        Ok(Self { partition, progress, rows, truncate, rejects })
    }
}

/// Cells travel as they are stored, as words or bytes, whatever their column's type.
fn write_columns(to: &mut Vec<u8>, cells: &[Cells], flags: impl IntoIterator<Item = BooleanBuffer>) -> Result<()> {
    let stored_as = |cells: &Cells| if let Flat::Words(_) = cells.values { DataType::Long } else { DataType::Bytes };
    let mut columns = cells.iter().map(|it| it.clone().into_arrow(stored_as(it))).collect::<Result<Vec<_>, _>>()?;
    columns.extend(flags.into_iter().map(|flags| Arc::new(BooleanArray::new(flags, None)) as ArrayRef));
    let batch = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?;
    let mut writer = StreamWriter::try_new(to, batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.finish()?)
}

fn read_columns(from: &mut &[u8]) -> Result<Vec<ArrayRef>> {
    let batches = StreamReader::try_new(from, None)?.collect::<Result<Vec<_>, _>>()?;
    Ok(batches.first().ok_or_else(cut_short)?.columns().to_vec())
}

fn cut_short() -> ArrowError {
    ArrowError::IpcError("a batch from the key group's owner is not whole".to_owned())
}
