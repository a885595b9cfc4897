//! Writes the rows of records that are more than plain puts: tombstones and Debezium's events.

use arrow::array::RecordBatch;
use gamay_spec::{Debezium, Mode, Table};

use super::column::Cell;
use super::debezium::{self, Event, NEW_KEY_HEADER, OLD_KEY_HEADER, Schemas, Types};
use super::format::{Format, Message, with_reader};
use super::json::Scratch;
use super::metadata::set_raw;
use super::reader::{Nested, Reader, Token};
use super::rows::Rows;
use super::writer::{Dialect, Writer};
use super::{BadRecord, ChangeKind, Changes, DecodeError, SourceField};
use crate::source::Record;

pub(super) struct ChangeWriter {
    /// The primary key's columns, each with the fields that it is made from. Empty unless the table is an upsert
    /// table, as no other can delete a row.
    key: Vec<(usize, Vec<usize>)>,
    /// The field that a bare value in a message's key stands for, if the primary key is made from just one.
    sole_field: Option<usize>,
    is_debezium: bool,
    schemas: Schemas,
    scratch: Scratch,
    /// The rows that are not puts.
    kinds: Vec<(usize, ChangeKind)>,
    /// The other keys of key changes, up to the last row that has one.
    other_keys: Writer,
    emitted_us: Vec<i64>,
}

impl ChangeWriter {
    pub fn new(
        table: &Table,
        source_fields: &[SourceField],
        origins: &[Vec<usize>],
        debezium: Option<&Debezium>,
        writer: &mut Writer,
    ) -> Result<Self, DecodeError> {
        let columns = table.primary_key.iter().filter(|_| matches!(table.mode, Mode::Upsert(_)));
        let key: Vec<_> = columns.map(|&column| (column, origins[column].clone())).collect();
        let mut fields = key.iter().flat_map(|(_, fields)| fields).copied();
        Ok(Self {
            sole_field: fields.next().filter(|&first| fields.all(|field| field == first)),
            key,
            is_debezium: debezium.is_some(),
            schemas: Schemas::new(debezium, writer)?,
            scratch: Scratch::default(),
            kinds: Vec::new(),
            other_keys: Writer::new(table, source_fields),
            emitted_us: Vec::new(),
        })
    }

    pub fn can_delete(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn is_debezium(&self) -> bool {
        self.is_debezium
    }

    /// Writes a delete if the record's key holds the primary key, and else no row.
    pub fn tombstone(&mut self, writer: &mut Writer, format: &Format, record: &Record) -> Result<(), BadRecord> {
        let Some(key) = record.key.filter(|_| self.can_delete()) else { return Ok(()) };
        let names_its_fields = match (format.key(record, key)?, self.sole_field) {
            // The primary key is itself `__key`, or headers.
            _ if self.has_key(&writer.rows) => false,
            (Some(message), _) => {
                let (types, message) = self.schemas.unwrap(message, &mut writer.routes, &mut self.scratch)?;
                read_key(writer, message, self.sole_field, &self.schemas.or_declared(types), &mut self.scratch)?
            }
            (None, Some(column)) => {
                set_raw(&mut writer.rows, column, key);
                false
            }
            (None, None) => false,
        };
        self.keep_only_key(&mut writer.rows);
        // A key that names a column and does not fit it is a fault. One that names none may be about something else.
        if self.has_key(&writer.rows) || (names_its_fields && writer.rows.has_faults()) {
            writer.rows.end_row()?;
            self.kinds.push((writer.rows.len() - 1, ChangeKind::Delete));
            self.note_emitted(&writer.rows, record, None);
        }
        Ok(())
    }

    /// Writes the rows of a Debezium event.
    pub fn event(
        &mut self,
        writer: &mut Writer,
        format: &Format,
        record: &Record,
        bytes: &[u8],
    ) -> Result<(), BadRecord> {
        let first_row = writer.rows.len();
        let (types, message) =
            self.schemas.unwrap(format.value(record, bytes)?, &mut writer.routes, &mut self.scratch)?;
        let types = self.schemas.or_declared(types);
        let (kind, emitted_us) = with_reader!(message, &mut self.scratch, |reader, node| {
            let (event, emitted_us) = debezium::read_event(reader, node)?;
            (write_image(writer, reader, event, &types)?, emitted_us)
        });
        match kind {
            Written::Put => self.note_other_key(writer, record, OLD_KEY_HEADER, first_row, &types)?,
            Written::Nothing => {}
            Written::Tombstone => self.tombstone(writer, format, record)?,
            Written::Delete => {
                self.keep_only_key(&mut writer.rows);
                writer.rows.end_row()?;
                self.note_other_key(writer, record, NEW_KEY_HEADER, first_row, &types)?;
                let is_move = record.header(NEW_KEY_HEADER).is_some();
                self.kinds.push((first_row, if is_move { ChangeKind::MovedAway } else { ChangeKind::Delete }));
            }
            Written::Truncate => {
                writer.rows.resize(first_row);
                writer.rows.end_row()?;
                self.kinds.push((first_row, ChangeKind::Truncate));
            }
        }
        self.note_emitted(&writer.rows, record, emitted_us);
        Ok(())
    }

    /// Describes the finished rows, before they are taken.
    pub fn finish(&mut self, rows: &mut Rows) -> Option<Changes> {
        if self.kinds.is_empty() && self.emitted_us.is_empty() {
            return None;
        }
        let mut kinds = vec![ChangeKind::Put; rows.len()];
        self.kinds.drain(..).for_each(|(row, kind)| kinds[row] = kind);
        let unchanged = rows.cells_where(rows.columns().len(), |cell| cell == Cell::Unchanged);
        Some(Changes {
            kinds,
            unchanged: unchanged.into_iter().map(|rows| (rows.count_set_bits() > 0).then_some(rows)).collect(),
            other_keys: (self.other_keys.rows.len() > 0).then(|| self.take_other_keys(rows.len())),
            emitted_us: self.is_debezium.then(|| super::column::take(&mut self.emitted_us)),
        })
    }

    fn has_key(&self, rows: &Rows) -> bool {
        self.key.iter().all(|(column, fields)| rows.is_set(*column) || fields.iter().all(|&field| rows.is_set(field)))
    }

    fn keep_only_key(&self, rows: &mut Rows) {
        let is_kept = |at: &usize| self.key.iter().any(|(column, fields)| column == at || fields.contains(at));
        (0..rows.columns().len()).filter(|at| !is_kept(at)).for_each(|at| rows.unset(at));
    }

    fn note_emitted(&mut self, rows: &Rows, record: &Record, emitted_us: Option<i64>) {
        if self.is_debezium {
            self.emitted_us.resize(rows.len(), emitted_us.unwrap_or(record.timestamp_ms.saturating_mul(1000)));
        }
    }

    fn note_other_key(
        &mut self,
        writer: &mut Writer,
        record: &Record,
        name: &str,
        row: usize,
        row_types: &Types,
    ) -> Result<(), BadRecord> {
        let Some(header) = record.header(name).map(debezium::header_as_json) else { return Ok(()) };
        let before = self.other_keys.rows.len();
        self.other_keys.rows.resize(row);
        let mut read = || {
            // The default header converter writes no schema, and the row's has the key's fields too.
            let (types, message) =
                self.schemas.unwrap(Message::Json(&header), &mut writer.routes, &mut self.scratch)?;
            read_key(
                &mut self.other_keys,
                message,
                self.sole_field,
                types.as_deref().unwrap_or(row_types),
                &mut self.scratch,
            )?;
            self.other_keys.rows.end_row()
        };
        read().map_err(|BadRecord(reason)| {
            self.other_keys.rows.resize(before);
            BadRecord::new(format_args!("header `{name}`: {reason}"))
        })
    }

    fn take_other_keys(&mut self, len: usize) -> RecordBatch {
        self.other_keys.routes.trim();
        self.other_keys.rows.resize(len);
        self.other_keys.rows.finish()
    }
}

/// What an event has left in the writer: finished rows for a put, and an open row for a delete.
enum Written {
    Put,
    Delete,
    Truncate,
    Tombstone,
    Nothing,
}

fn write_image<R: Reader>(
    writer: &mut Writer,
    reader: &mut R,
    event: Event<R::Node>,
    types: &Types,
) -> Result<Written, BadRecord> {
    Ok(match event {
        Event::Put(row) => {
            let node = reader.resume(&row);
            let arrays = writer.fill(reader, node, types)?;
            writer.end_rows(reader, &arrays, types)?;
            Written::Put
        }
        Event::Delete(row) => {
            let node = reader.resume(&row);
            writer.fill(reader, node, types)?;
            Written::Delete
        }
        Event::Truncate => Written::Truncate,
        Event::Tombstone => Written::Tombstone,
        Event::Nothing => Written::Nothing,
    })
}

/// Reads a message's key into the open row. True if it was an object, and false if a bare value.
fn read_key(
    writer: &mut Writer,
    message: Message,
    sole_field: Option<usize>,
    types: &Types,
    scratch: &mut Scratch,
) -> Result<bool, BadRecord> {
    with_reader!(message, scratch, |reader, node| {
        let start = reader.bookmark(node);
        let node = reader.resume(&start);
        let is_object = matches!(reader.open(node)?, Token::Nested(Nested { is_object: true, .. }));
        let node = reader.resume(&start);
        if is_object {
            writer.fill(reader, node, types)?;
        } else if let Some(column) = sole_field {
            types.store(writer, reader, node, column)?;
        }
        Ok(is_object)
    })
}
