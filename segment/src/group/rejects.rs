//! A table's rejects are rows of an append-only table of their own, so they are stored, committed and queried as
//! any rows are.

use std::sync::{Arc, LazyLock};
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{ArrayRef, BinaryArray, StringArray, TimestampMillisecondArray};
use gamay_spec::{Codec, Column, DataType, Table};

use super::batch::{Batch, Rejected};
use crate::cells::Cells;
use crate::error::Result;
use crate::layout::{Layout, MergeFunctions};

/// An append-only table that no config describes.
pub fn system_table(name: &str, columns: Vec<Column>) -> Table {
    Table {
        name: name.to_owned(),
        table_type: gamay_spec::TableType::Realtime,
        columns,
        primary_key: Vec::new(),
        time_column: None,
        mode: Default::default(),
        streams: Vec::new(),
        flush: Default::default(),
        ingestion: Default::default(),
        lifecycle: Default::default(),
        is_dimension_table: false,
        key_groups: 1,
        placement: Default::default(),
        query_timeout: None,
        max_queries_per_second: None,
        star_trees: Vec::new(),
        ignored: Vec::new(),
    }
}

/// The layout of `system.rejects`.
pub fn rejects_layout() -> &'static Arc<Layout> {
    static LAYOUT: LazyLock<Arc<Layout>> = LazyLock::new(|| {
        let raw = |name, data_type| {
            let mut column = Column::new(name, data_type);
            column.indexing.raw = Some(Codec::Lz4);
            column
        };
        let columns = vec![
            Column::new("table_name", DataType::String),
            Column::new("partition", DataType::String),
            raw("position", DataType::String),
            raw("reason", DataType::String),
            raw("payload", DataType::String),
            // Set only where the payload is not text, so that `payload` cannot show it exactly.
            raw("payload_bytes", DataType::Bytes),
            Column::new("rejected_at", DataType::Timestamp),
        ];
        Arc::new(Layout::new(Arc::new(system_table("rejects", columns)), Vec::new(), MergeFunctions::default()))
    });
    &LAYOUT
}

pub(super) fn to_cells(table: &str, batch: &Batch, mut rejected: Vec<Rejected>) -> Result<Vec<Cells>> {
    rejected.sort();
    rejected.dedup();
    let (positions, payloads): (Vec<_>, Vec<_>) = rejected.iter().map(|(record, _)| (batch.describe)(*record)).unzip();
    let repeated = |text: &str| Arc::new(StringArray::from(vec![text; rejected.len()]));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let columns: [ArrayRef; _] = [
        repeated(table),
        repeated(&batch.partition.to_string()),
        Arc::new(StringArray::from(positions)),
        Arc::new(StringArray::from_iter_values(rejected.iter().map(|(_, reason)| reason))),
        Arc::new(StringArray::from_iter_values(payloads.iter().map(|payload| String::from_utf8_lossy(payload)))),
        Arc::new(BinaryArray::from_iter(
            payloads.iter().map(|payload| str::from_utf8(payload).is_err().then_some(payload)),
        )),
        Arc::new(TimestampMillisecondArray::from_value(now, rejected.len())),
    ];
    columns.iter().map(|column| Ok(Cells::from_arrow(column)?)).collect()
}
