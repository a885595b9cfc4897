//! A run of whole records from one file, and their way into columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use gamay_spec::{DataType, Table};
use prost_reflect::MessageDescriptor;

use super::findings::{Findings, list};
use super::input::place_after;
use super::{Fault, FileError, FileOptions, Place, avro, columnar, csv, json, protobuf};
use crate::decode::column::Cell;
use crate::decode::reader::Reader;
use crate::decode::spelling::Spelling;
use crate::decode::writer::Writer;
use crate::decode::{self, BadRecord, Decoded, Rejected, SourceField};

pub struct Chunk {
    pub(super) file: Arc<str>,
    /// Of its first record.
    pub(super) start: Place,
    pub(super) body: Body,
}

impl Chunk {
    /// Places a fault that came after this many of the chunk's records.
    pub(super) fn placed(&self, Fault(place, reason): Fault, records_read: u64) -> FileError {
        let place = match (self.start, place) {
            (Place::Record(first), Place::Record(within)) => Place::Record(first + within),
            (Place::Record(first), _) => Place::Record(first + records_read),
            _ => place,
        };
        Fault(place, reason).in_file(&self.file)
    }
}

pub(super) enum Body {
    Csv(Vec<u8>, Arc<super::header::Header>),
    Json(Vec<u8>, json::Framing),
    Avro {
        datums: Vec<u8>,
        count: usize,
        schema: Arc<decode::avro::Schema>,
    },
    /// Each message follows its length.
    Protobuf(Vec<u8>, MessageDescriptor),
    Columns {
        batch: RecordBatch,
        unread: Arc<[String]>,
    },
}

/// Turns the records of a decoded chunk into places in their file.
pub struct DecodedChunk {
    chunk: Chunk,
    /// For text, where each record starts.
    offsets: Vec<u32>,
}

impl DecodedChunk {
    pub fn error_at(&self, record: u32, reason: String) -> FileError {
        Fault(self.place_of(record), reason).in_file(&self.chunk.file)
    }

    /// Where a record is, and its text if the format has any.
    pub fn describe(&self, record: u32) -> (String, &[u8]) {
        let offset = |record: u32| self.offsets.get(record as usize).map(|&offset| offset as usize);
        let text = match (&self.chunk.body, offset(record)) {
            (Body::Csv(text, _) | Body::Json(text, _), Some(start)) => {
                &text[start..offset(record + 1).unwrap_or(text.len())]
            }
            _ => &[],
        };
        (format!("{}{}", self.chunk.file, self.place_of(record)), text.trim_ascii_end())
    }

    fn place_of(&self, record: u32) -> Place {
        match (self.chunk.start, &self.chunk.body) {
            (Place::Record(first), _) => Place::Record(first + u64::from(record)),
            (start, Body::Csv(text, _) | Body::Json(text, _)) => {
                Place::Line(place_after(start, &text[..self.offsets[record as usize] as usize]).0)
            }
            _ => Place::File,
        }
    }
}

pub struct ChunkDecoder {
    pub(super) writer: Writer,
    pub(super) spelling: Spelling,
    table_columns: usize,
    /// For each of the writer's columns, whether a transform gives it, so that files need not.
    is_computed: Vec<bool>,
    /// For each finished row, its record.
    records: Vec<u32>,
    record_count: u32,
    pub(super) offsets: Vec<u32>,
    pub(super) findings: Findings,
    /// `None` where the first bad record ends the reading.
    pub(super) rejects: Option<Vec<Rejected>>,
}

impl ChunkDecoder {
    pub fn new(table: &Table, source_fields: &[SourceField], options: &FileOptions) -> Self {
        let writer = Writer::new(table, source_fields);
        let has_transform = |name: &str| table.ingestion.transforms.iter().any(|transform| transform.column == name);
        Self {
            is_computed: writer.rows.columns().iter().map(|column| has_transform(&column.name)).collect(),
            writer,
            spelling: options.spelling.clone(),
            table_columns: table.columns.len(),
            records: Vec::new(),
            record_count: 0,
            offsets: Vec::new(),
            findings: Findings::default(),
            rejects: None,
        }
    }

    /// Goes on past records whose values do not fit. A rejected record of Parquet or ORC may keep its row.
    pub fn with_rejects(self) -> Self {
        Self { rejects: Some(Vec::new()), ..self }
    }

    /// Fails at the first bad record, unless it is [`Self::with_rejects`].
    pub fn decode(&mut self, chunk: Chunk) -> Result<(Decoded, DecodedChunk, Findings), FileError> {
        self.writer.rows.resize(0);
        self.writer.routes.forget();
        (self.records, self.offsets, self.record_count) = Default::default();
        self.findings = Findings { file: chunk.file.clone(), ..Findings::default() };
        let whole = match &chunk.body {
            Body::Csv(text, header) => csv::decode(self, text, header, chunk.start).map(|()| None),
            Body::Json(text, framing) => json::decode(self, text, *framing, chunk.start).map(|()| None),
            Body::Avro { datums, count, schema } => avro::decode(self, datums, *count, schema).map(|()| None),
            Body::Protobuf(messages, descriptor) => protobuf::decode(self, messages, descriptor).map(|()| None),
            Body::Columns { batch, unread } => columnar::decode(self, batch, unread),
        };
        let whole = whole.map_err(|fault| chunk.placed(fault, self.record_count.into()))?;
        let (rows, mut present) = whole.unwrap_or_else(|| {
            let rows = &mut self.writer.rows;
            let present = rows.cells_where(rows.columns().len(), |cell| cell != Cell::Absent);
            (rows.finish(), present)
        });
        let mut records = std::mem::take(&mut self.records);
        // Columns that were taken whole have a row for each record.
        records.extend(records.len() as u32..rows.num_rows() as u32);
        let wanted = self.writer.rows.columns().iter().zip(&present).zip(&self.is_computed);
        let missing = wanted.filter(|((_, present), is_computed)| !**is_computed && present.count_set_bits() == 0);
        self.findings.missing_fields = missing.map(|((column, _), _)| column.name.clone()).collect();
        self.findings.unread_fields.extend(self.writer.routes.unread());
        present.truncate(self.table_columns);
        let rejects = self.rejects.as_mut().map(std::mem::take).unwrap_or_default();
        let decoded = Decoded { rows, present, records, changes: None, rejects, skipped: 0 };
        let offsets = std::mem::take(&mut self.offsets);
        Ok((decoded, DecodedChunk { chunk, offsets }, std::mem::take(&mut self.findings)))
    }

    /// Takes back the rows of a record whose values do not fit, or fails with it.
    #[cold]
    pub(super) fn reject(&mut self, first_row: usize, bad: BadRecord) -> Result<(), BadRecord> {
        let Some(rejects) = &mut self.rejects else { return Err(bad) };
        rejects.push(Rejected { record: self.record_count, reason: *bad.0 });
        self.writer.rows.resize(first_row);
        Ok(())
    }

    #[inline]
    pub(super) fn end_record(&mut self) {
        self.records.resize(self.writer.rows.len(), self.record_count);
        self.record_count += 1;
    }

    pub(super) fn nothing_matches(&self, fields: impl IntoIterator<Item = impl AsRef<str>>) -> BadRecord {
        let columns = list(self.writer.rows.columns().iter().map(|column| &column.name)).unwrap_or_default();
        let fields = list(fields).unwrap_or_else(|| "none".to_owned());
        BadRecord::new(format_args!(
            "no field matches a column: the fields are {fields}, and the table reads {columns}"
        ))
    }

    /// Names the options that could make the open row's value fit.
    #[cold]
    pub(super) fn with_remedy(&self, BadRecord(reason): BadRecord) -> BadRecord {
        let rows = &self.writer.rows;
        let remedy = match rows.faulty_column().map(|column| rows.columns()[column].data_type) {
            Some(DataType::Timestamp) => "; give the file's spelling with --date-format, such as 'dd/MM/yyyy HH:mm'",
            Some(number) if number.is_numeric() && reason.ends_with("not a number") => {
                "; for another spelling give --decimal-separator or --thousands-separator, and for a missing value --null"
            }
            _ => "",
        };
        BadRecord::new(format_args!("{reason}{remedy}"))
    }
}

/// Takes the records of a nested format.
pub(super) trait Sink {
    /// Of the next record, where the format is text.
    fn record_starts_at(&mut self, _offset: usize) {}

    /// Reads the object at `node`, and leaves the reader after it.
    fn read_record<R: Reader>(&mut self, reader: &mut R, node: R::Node) -> Result<(), BadRecord>;
}

impl Sink for ChunkDecoder {
    #[inline]
    fn record_starts_at(&mut self, offset: usize) {
        self.offsets.push(offset as u32);
    }

    #[inline]
    fn read_record<R: Reader>(&mut self, reader: &mut R, node: R::Node) -> Result<(), BadRecord> {
        let first_row = self.writer.rows.len();
        let arrays = self.writer.fill(reader, node, &self.spelling)?;
        let end = reader.position();
        if let Err(bad) = self.writer.end_rows(reader, &arrays, &self.spelling) {
            self.reject(first_row, self.with_remedy(bad))?;
        } else if self.writer.rows.columns().iter().all(|column| column.cell(first_row) == Cell::Absent) {
            self.reject(first_row, self.nothing_matches(self.writer.routes.unread()))?;
        }
        reader.seek(end);
        self.end_record();
        Ok(())
    }
}
