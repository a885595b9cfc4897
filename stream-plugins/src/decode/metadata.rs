//! Fields that come from around a message: its key, headers and place in the stream.

use gamay_spec::DataType;

use super::coercion::Misfit;
use super::rows::Rows;
use super::value::Value;
use crate::source::{Record, Records};

enum Source {
    Key,
    Header(String),
    Offset,
    Partition,
    Timestamp,
}

/// The columns whose names ask for metadata.
pub(super) struct Metadata(Vec<(usize, Source)>);

impl Metadata {
    pub fn new(rows: &Rows) -> Self {
        let source = |name: &str| match name.to_ascii_lowercase().as_str() {
            "__key" => Some(Source::Key),
            "__metadata$offset" => Some(Source::Offset),
            "__metadata$partition" => Some(Source::Partition),
            "__metadata$recordtimestamp" => Some(Source::Timestamp),
            lowercase => {
                let header = lowercase.strip_prefix("__header$")?;
                Some(Source::Header(name[name.len() - header.len()..].to_owned()))
            }
        };
        let columns = rows.columns().iter().enumerate();
        Self(columns.filter_map(|(index, column)| Some((index, source(&column.name)?))).collect())
    }

    /// Sets the open row's metadata columns.
    #[inline]
    pub fn fill(&self, rows: &mut Rows, partition: u32, records: &Records, index: usize) {
        for (column, source) in &self.0 {
            let (column, record) = (*column, records.get(index));
            match source {
                Source::Key => record.key.into_iter().for_each(|key| set_raw(rows, column, key)),
                Source::Header(name) => {
                    header(&record, name).into_iter().for_each(|value| set_raw(rows, column, value))
                }
                Source::Offset => match records.offset_of(index) {
                    Some(offset) => rows.set(column, &Value::Int(offset)),
                    None => rows.set(column, &Value::Text(&records.position_of(index))),
                },
                Source::Partition => rows.set(column, &Value::Int(partition.into())),
                Source::Timestamp => rows.set(column, &Value::Int(record.timestamp_ms)),
            }
        }
    }
}

/// Like any field, by exact name and else ignoring case.
fn header<'a>(record: &Record<'a>, name: &str) -> Option<&'a [u8]> {
    let loose = || record.headers().filter(|(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).last()?.1;
    record.header(name).or_else(loose)
}

/// Sets a column from bytes that have no format: as they are in a BYTES column, and else as text.
pub(super) fn set_raw(rows: &mut Rows, column: usize, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        _ if rows.columns()[column].data_type == DataType::Bytes => rows.set(column, &Value::Bytes(bytes)),
        Ok(text) => rows.set(column, &Value::Text(text)),
        Err(_) => rows.refuse(column, Value::Bytes(bytes), Misfit::NotUtf8),
    }
}
