//! The file of a sealed segment: a header, one section for each column, and a footer that lists them.
//!
//! ```text
//! "GAMAYSEG" | version: u64 | sections… | footer: JSON | footer length: u32 | footer CRC-32: u32
//! ```

use std::io::Write;

use arrow::buffer::Buffer;
use bytes::Bytes;
use gamay_spec::DataType;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::column::{Column, ColumnBuilder};
use crate::encoding::{SectionReader, SectionWriter};
use crate::error::{Result, SegmentError};

const MAGIC: &[u8; 8] = b"GAMAYSEG";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 16;

#[derive(Serialize, Deserialize)]
struct Footer {
    rows: u32,
    columns: Vec<Section>,
}

#[derive(Serialize, Deserialize)]
struct Section {
    name: String,
    data_type: DataType,
    multi_value: bool,
    offset: u64,
    bytes: u64,
    checksum: u32,
}

/// Takes the columns one at a time, so that only one need be in memory.
pub(crate) fn write_segment<'a>(
    rows: usize,
    columns: impl Iterator<Item = Result<(&'a gamay_spec::Column, ColumnBuilder)>>,
    out: &mut dyn Write,
) -> Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&u64::from(VERSION).to_le_bytes())?;
    let (mut footer, mut offset) = (Footer { rows: rows as u32, columns: Vec::new() }, HEADER_BYTES);
    for column in columns {
        let ((spec, builder), mut section) = (column?, SectionWriter::new(out));
        builder.write(&mut section)?;
        let (bytes, checksum) = section.finish();
        let (name, data_type, multi_value) = (spec.name.clone(), spec.data_type, spec.multi_value);
        footer.columns.push(Section { name, data_type, multi_value, offset, bytes, checksum });
        offset += bytes;
    }
    let footer = serde_json::to_vec(&footer).map_err(std::io::Error::from)?;
    out.write_all(&footer)?;
    out.write_all(&(footer.len() as u32).to_le_bytes())?;
    Ok(out.write_all(&crc32fast::hash(&footer).to_le_bytes())?)
}

pub(crate) struct SegmentFile {
    bytes: Buffer,
    rows: usize,
    sections: HashMap<String, Section>,
}

impl SegmentFile {
    pub fn open(name: &str, bytes: Bytes) -> Result<Self> {
        let damaged = |cause: &str| damaged(name, cause.to_owned());
        let version = bytes.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk());
        let found = u32::from_le_bytes(*version.ok_or_else(|| damaged("it does not start as a segment file does"))?);
        if found > VERSION {
            return Err(SegmentError::NewerFormat { segment: name.to_owned(), found, supported: VERSION });
        }
        let footer = checked_footer(&bytes).ok_or_else(|| damaged("it is cut short, or its footer has changed"))?;
        let footer: Footer = serde_json::from_slice(footer).map_err(|error| damaged(&error.to_string()))?;
        let sections = footer.columns.into_iter().map(|section| (section.name.clone(), section)).collect();
        // A map is always aligned; a file that was read into memory may not be.
        let bytes = if bytes.as_ptr().align_offset(8) == 0 { bytes.into() } else { Buffer::from_slice_ref(&bytes) };
        Ok(Self { bytes, rows: footer.rows as usize, sections })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn column(&self, segment: &str, spec: &gamay_spec::Column) -> Result<Option<Column>> {
        let Some(section) = self.sections.get(&spec.name) else { return Ok(None) };
        let damaged = |cause: &dyn std::fmt::Display| damaged(segment, format!("column `{}`: {cause}", spec.name));
        if (section.data_type, section.multi_value) != (spec.data_type, spec.multi_value) {
            return Err(damaged(&"its type is not the schema's"));
        }
        if section.offset % 8 != 0 || section.offset.saturating_add(section.bytes) > self.bytes.len() as u64 {
            return Err(damaged(&"it lies outside the file"));
        }
        let bytes = self.bytes.slice_with_length(section.offset as usize, section.bytes as usize);
        SectionReader::new(bytes, section.checksum)
            .and_then(|mut section| Column::from_section(spec.data_type, &mut section).map(Some))
            .map_err(|cause| damaged(&cause))
    }
}

fn checked_footer(file: &[u8]) -> Option<&[u8]> {
    let (rest, checksum) = file.split_last_chunk()?;
    let (rest, len) = rest.split_last_chunk()?;
    let footer = rest.get(rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?..)?;
    (crc32fast::hash(footer) == u32::from_le_bytes(*checksum)).then_some(footer)
}

fn damaged(segment: &str, cause: String) -> SegmentError {
    SegmentError::Damaged { segment: segment.to_owned(), cause }
}
