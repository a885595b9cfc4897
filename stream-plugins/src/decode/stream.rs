//! The decoder of a stream: takes each record to its format's reader, and keeps count of what came of it.

use async_trait::async_trait;
use gamay_spec as spec;

use super::changes::ChangeWriter;
use super::column::Cell;
use super::csv::Layout;
use super::format::{Format, with_reader};
use super::json::Scratch;
use super::metadata::Metadata;
use super::reader::Reader;
use super::writer::{Plain, Writer};
use super::{BadRecord, DecodeError, Decoded, Decoder, MAX_RECORD_BYTES, Rejected, SourceField, debezium};
use crate::source::Records;

pub(super) struct StreamDecoder {
    format: Format,
    csv: Option<Layout>,
    table_columns: usize,
    writer: Writer,
    metadata: Metadata,
    changes: ChangeWriter,
    scratch: Scratch,
}

impl StreamDecoder {
    pub fn new(
        settings: &spec::Decoder,
        table: &spec::Table,
        source_fields: &[SourceField],
        origins: &[Vec<usize>],
    ) -> Result<Self, DecodeError> {
        use spec::Decoder as Settings;
        let mut writer = Writer::new(table, source_fields);
        let debezium = if let Settings::Debezium(debezium) = settings { Some(debezium) } else { None };
        Ok(Self {
            format: Format::new(settings)?,
            csv: if let Settings::Csv(csv) = settings {
                Some(Layout::of_stream(csv, &mut writer.routes))
            } else {
                None
            },
            table_columns: table.columns.len(),
            metadata: Metadata::new(&writer.rows),
            changes: ChangeWriter::new(table, source_fields, origins, debezium, &mut writer)?,
            writer,
            scratch: Scratch::default(),
        })
    }

    fn decode_batch(&mut self, partition: u32, records: &Records) -> Decoded {
        self.writer.routes.trim();
        let (mut origins, mut rejects, mut skipped) = (Vec::with_capacity(records.len()), Vec::new(), 0);
        for index in 0..records.len() {
            let record = index as u32;
            match self.write_rows(partition, records, index) {
                Ok(()) if self.writer.rows.len() > origins.len() => {
                    origins.resize(self.writer.rows.len(), record);
                    continue;
                }
                Ok(()) => skipped += 1,
                Err(BadRecord(reason)) => rejects.push(Rejected { record, reason: *reason }),
            }
            self.writer.rows.resize(origins.len());
        }
        let rows = &mut self.writer.rows;
        let changes = self.changes.finish(rows);
        let present = rows.cells_where(self.table_columns, |cell| cell != Cell::Absent);
        Decoded { rows: rows.finish(), present, records: origins, changes, rejects, skipped }
    }

    #[inline]
    fn write_rows(&mut self, partition: u32, records: &Records, index: usize) -> Result<(), BadRecord> {
        let Self { format, writer, metadata, changes, .. } = self;
        let record = records.get(index);
        let size = record.value.or(record.key).map_or(0, <[u8]>::len);
        if size > MAX_RECORD_BYTES {
            return Err(BadRecord::new(format_args!(
                "the record has {size} bytes, and the limit is {MAX_RECORD_BYTES}"
            )));
        }
        if let (Some(csv), Some(bytes)) = (&self.csv, record.value) {
            return csv.read_message(bytes, writer, |rows| metadata.fill(rows, partition, records, index));
        }
        metadata.fill(&mut writer.rows, partition, records, index);
        match record.value {
            None => changes.tombstone(writer, format, &record),
            Some(bytes) if changes.is_debezium() => changes.event(writer, format, &record, bytes),
            Some(bytes) => with_reader!(format.value(&record, bytes)?, &mut self.scratch, |reader, node| {
                let arrays = writer.fill(reader, node, &Plain)?;
                reader.finish()?;
                writer.end_rows(reader, &arrays, &Plain)
            }),
        }
    }
}

#[async_trait]
impl Decoder for StreamDecoder {
    async fn decode(&mut self, partition: u32, records: &Records) -> Result<Decoded, DecodeError> {
        self.format.prepare(records, self.changes.can_delete()).await?;
        Ok(self.decode_batch(partition, records))
    }

    fn take_unread_fields(&mut self) -> Vec<String> {
        let mut names = std::mem::take(&mut self.writer.routes.newly_unread);
        names.retain(|name| !(self.changes.is_debezium() && debezium::OWN_FIELDS.contains(&name.as_str())));
        names
    }
}
