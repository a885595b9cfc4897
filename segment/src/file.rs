//! The file of a sealed segment: a header, a section for each column and each star-tree, and a footer that lists them.
//!
//! ```text
//! "GAMAYSEG" | version: u64 | sections… | footer: JSON | footer length: u32 | footer CRC-32: u32
//! ```

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use bytes::{Buf, Bytes};
use gamay_spec::DataType;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::column::{Column, ColumnBuilder};
use crate::encoding::{SectionReader, SectionWriter};
use crate::error::{Malformed, Result, SegmentError};
use crate::evolution::is_stored_alike;
use crate::index::IndexSizes;
use crate::layout::{Storage, StoredColumn};

const MAGIC: &[u8; 8] = b"GAMAYSEG";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 16;
const TRAILER_BYTES: usize = 8;

#[derive(Serialize, Deserialize)]
struct Footer {
    rows: u32,
    columns: Vec<Section>,
    #[serde(default)]
    notes: Notes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared: Vec<SharedSection>,
}

/// A section that belongs to no one column.
#[derive(Serialize, Deserialize)]
pub(crate) struct SharedSection {
    pub name: String,
    offset: u64,
    pub bytes: u64,
    checksum: u32,
}

/// What has been done to a file's rows, so that it is not done again.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// The width of the one time bucket that its rows were merged in, or 0.
    pub merged_bucket_ms: i64,
    /// Tombstones that were written without their values.
    pub blank_rows: usize,
}

/// A column's encoding and indexes.
#[derive(PartialEq, Serialize, Deserialize)]
struct Build {
    storage: Storage,
    inverted: bool,
    range: bool,
    bloom: bool,
    json: bool,
    /// Of a text index, whether it heeds case.
    text: Option<bool>,
    /// Of an H3 index, its resolution.
    h3: Option<u8>,
    #[serde(default)]
    order: bool,
    #[serde(default)]
    sorted: bool,
    #[serde(default)]
    time_buckets: Vec<i64>,
    #[serde(default)]
    fst: bool,
}

impl Build {
    fn of(stored @ &StoredColumn { ref spec, storage, bloom }: &StoredColumn) -> Self {
        let gamay_spec::Indexing { inverted, range, json, h3, sorted, fst, .. } = spec.indexing;
        let (order, time_buckets) = (stored.has_order(), spec.indexing.time_buckets.clone());
        let text = spec.indexing.text.as_ref().map(|options| options.case_sensitive);
        Self {
            storage,
            inverted,
            range: range && storage == Storage::Words,
            bloom,
            json,
            text,
            h3,
            order,
            sorted,
            time_buckets,
            fst,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Section {
    name: String,
    data_type: DataType,
    multi_value: bool,
    build: Option<Build>,
    offset: u64,
    bytes: u64,
    checksum: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    index_bytes: IndexSizes,
}

/// Takes the columns one at a time, so that only one need be in memory.
pub(crate) struct FileWriter<'a> {
    out: &'a mut dyn Write,
    footer: Footer,
    offset: u64,
}

impl<'a> FileWriter<'a> {
    pub fn new(rows: usize, notes: Notes, out: &'a mut dyn Write) -> Result<Self> {
        out.write_all(MAGIC)?;
        out.write_all(&u64::from(VERSION).to_le_bytes())?;
        let footer = Footer { rows: rows as u32, columns: Vec::new(), notes, shared: Vec::new() };
        Ok(Self { out, footer, offset: HEADER_BYTES })
    }

    pub fn column(&mut self, stored: &StoredColumn, builder: ColumnBuilder) -> Result<()> {
        let (mut section, offset) = (SectionWriter::new(self.out), self.offset);
        let index_bytes = builder.write(&mut section)?;
        let (bytes, checksum) = section.finish();
        let (spec, build) = (&stored.spec, Some(Build::of(stored)));
        let (name, data_type, multi_value) = (spec.name.clone(), spec.data_type, spec.multi_value);
        self.footer.columns.push(Section { name, data_type, multi_value, build, offset, bytes, checksum, index_bytes });
        self.offset += bytes;
        Ok(())
    }

    pub fn shared(&mut self, name: String, write: impl FnOnce(&mut SectionWriter) -> io::Result<()>) -> Result<()> {
        let mut section = SectionWriter::new(self.out);
        write(&mut section)?;
        let (bytes, checksum) = section.finish();
        self.footer.shared.push(SharedSection { name, offset: self.offset, bytes, checksum });
        self.offset += bytes;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let footer = serde_json::to_vec(&self.footer).map_err(io::Error::from)?;
        self.out.write_all(&footer)?;
        self.out.write_all(&(footer.len() as u32).to_le_bytes())?;
        Ok(self.out.write_all(&crc32fast::hash(&footer).to_le_bytes())?)
    }
}

/// The bytes of a sealed segment's file, which need not all be on this machine.
pub trait FileSource: Send + Sync {
    fn size(&self) -> usize;

    /// `range` lies within the file. This may block.
    fn read(&self, range: Range<usize>) -> io::Result<Bytes>;

    /// What was read failed its checksum. Returns whether reading again may give something else.
    fn discard(&self, _range: Range<usize>) -> bool {
        false
    }

    /// Whether an open column should stay open as long as its segment. If not, it stays open only while it is in
    /// use, or while [`FileSource::touch`] keeps a clone of it.
    fn keeps_columns_open(&self) -> bool {
        true
    }

    /// Called at each use of a column that was opened from `range`.
    fn touch(&self, _range: Range<usize>, _column: &Arc<Column>) {}
}

/// A whole file, usually a memory map.
impl FileSource for Bytes {
    fn size(&self) -> usize {
        self.len()
    }

    fn read(&self, range: Range<usize>) -> io::Result<Bytes> {
        Ok(self.slice(range))
    }
}

pub(crate) struct SegmentFile {
    pub source: Box<dyn FileSource>,
    pub rows: usize,
    pub notes: Notes,
    pub shared: Vec<SharedSection>,
    sections: HashMap<String, Section>,
}

impl SegmentFile {
    pub fn open(name: &str, source: Box<dyn FileSource>) -> Result<Self> {
        let (damaged, size) = (|cause: &str| damaged(name, cause.to_owned()), source.size());
        let header = source.read(0..size.min(HEADER_BYTES as usize))?;
        let version = header.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk());
        let found = u32::from_le_bytes(*version.ok_or_else(|| damaged("it does not start as a segment file does"))?);
        if found > VERSION {
            return Err(SegmentError::NewerFormat { segment: name.to_owned(), found, supported: VERSION });
        }
        let trailer = source.read(size - TRAILER_BYTES..size)?;
        let (len, checksum) = ((&trailer[..4]).get_u32_le() as usize, (&trailer[4..]).get_u32_le());
        let footer = source.read((size - TRAILER_BYTES).saturating_sub(len)..size - TRAILER_BYTES)?;
        if len == 0 || crc32fast::hash(&footer) != checksum {
            return Err(damaged("it is cut short, or its footer has changed"));
        }
        let footer: Footer = serde_json::from_slice(&footer).map_err(|error| damaged(&error.to_string()))?;
        let places = footer.columns.iter().map(|section| (section.offset, section.bytes));
        let mut places = places.chain(footer.shared.iter().map(|section| (section.offset, section.bytes)));
        if places.any(|(offset, bytes)| offset.saturating_add(bytes) > size as u64) {
            return Err(damaged("a column lies outside the file"));
        }
        let sections = footer.columns.into_iter().map(|section| (section.name.clone(), section)).collect();
        Ok(Self { source, rows: footer.rows as usize, notes: footer.notes, shared: footer.shared, sections })
    }

    /// Reads the whole file, which opening it does not.
    pub fn check_sections(&self, segment: &str) -> Result<()> {
        for section in self.sections.values() {
            let checked = self.checked(section.range(), section.checksum)?;
            checked.map_err(|cause| damaged(segment, format!("column `{}`: {cause}", section.name)))?;
        }
        self.shared.iter().try_for_each(|section| self.shared_section(segment, &section.name, |_| Ok(())).map(drop))
    }

    /// Where a column is, if the file has it.
    pub fn range_of(&self, column: &str) -> Option<Range<usize>> {
        self.sections.get(column).map(Section::range)
    }

    /// The bytes of a column's `values`, then those of each index that the footer lists.
    pub fn sizes_of(&self, column: &str) -> Option<Vec<(String, u64)>> {
        let Section { bytes, index_bytes, .. } = self.sections.get(column)?;
        let values = bytes.saturating_sub(index_bytes.iter().map(|(_, bytes)| bytes).sum());
        Some([("values".to_owned(), values)].into_iter().chain(index_bytes.iter().cloned()).collect())
    }

    pub fn type_of(&self, column: &str) -> Option<DataType> {
        self.sections.get(column).map(|section| section.data_type)
    }

    /// Whether the file holds the column as it would be written now.
    pub fn matches(&self, stored: &StoredColumn) -> bool {
        self.sections.get(&stored.spec.name).is_some_and(|section| {
            is_stored_alike(section.data_type, stored.spec.data_type) && section.build == Some(Build::of(stored))
        })
    }

    /// Opens a column that the file has, as `data_type`.
    pub fn column(&self, segment: &str, spec: &gamay_spec::Column, data_type: DataType) -> Result<Column> {
        let section = &self.sections[&spec.name];
        let damaged = |cause: &dyn std::fmt::Display| damaged(segment, format!("column `{}`: {cause}", spec.name));
        if !is_stored_alike(section.data_type, data_type) || section.multi_value != spec.multi_value {
            return Err(damaged(&"its type is not the schema's"));
        }
        let checked = self.checked(section.range(), section.checksum)?;
        let column = checked.and_then(|mut section| Column::from_section(data_type, &mut section));
        column.map_err(|cause| damaged(&cause))
    }

    /// Reads the shared section of that name, if the file has it.
    pub fn shared_section<T>(
        &self,
        segment: &str,
        name: &str,
        read: impl FnOnce(&mut SectionReader) -> Result<T, Malformed>,
    ) -> Result<Option<T>> {
        let Some(section) = self.shared.iter().find(|section| section.name == name) else { return Ok(None) };
        let checked =
            self.checked(section.offset as usize..(section.offset + section.bytes) as usize, section.checksum)?;
        let content = checked.and_then(|mut section| read(&mut section));
        content.map(Some).map_err(|cause| damaged(segment, format!("{name}: {cause}")))
    }

    fn checked(&self, range: Range<usize>, checksum: u32) -> io::Result<Result<SectionReader, Malformed>> {
        let read = || {
            let bytes = self.source.read(range.clone())?;
            // A map is always aligned; bytes that were read into memory may not be.
            let bytes = if bytes.as_ptr().align_offset(8) == 0 { bytes.into() } else { Buffer::from_slice_ref(&bytes) };
            Ok(SectionReader::new(bytes, checksum))
        };
        match read()? {
            Err(_) if self.source.discard(range.clone()) => read(),
            checked => Ok(checked),
        }
    }
}

impl Section {
    fn range(&self) -> Range<usize> {
        self.offset as usize..(self.offset + self.bytes) as usize
    }
}

fn damaged(segment: &str, cause: String) -> SegmentError {
    SegmentError::Damaged { segment: segment.to_owned(), cause }
}
