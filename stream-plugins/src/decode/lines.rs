//! Splits the body of a write request into records.

use super::json::{JsonReader, Node, NotJson, Scratch};
use super::reader::{Nested, Reader, Token};
use super::{BadBody, BadRecord};
use crate::source::Records;

/// Splits JSON lines, or one JSON array, into a record for each row, and gives the line on which each starts.
///
/// A body that is one object may span lines. Lines are not parsed here: a bad one is the decoder's reject.
pub fn split_json_rows(body: &[u8]) -> Result<(Records, Vec<u32>), BadBody> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut rows = Split { body, records: Records::default(), lines: Vec::new(), counted_to: 0, line: 1 };
    let start = body.len() - body.trim_ascii_start().len();
    if body.get(start) == Some(&b'[') {
        rows.split_array()?;
    } else if JsonReader::new(body, &mut Scratch::default()).is_ok_and(is_one_value) {
        rows.push(start, body.trim_ascii());
    } else {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', body).chain([body.len()]) {
            let line = body[start..end].trim_ascii();
            if !line.is_empty() {
                rows.push(start, line);
            }
            start = end + 1;
        }
    }
    Ok((rows.records, rows.lines))
}

fn is_one_value(mut reader: JsonReader) -> bool {
    reader.raw_value().is_ok() && reader.finish().is_ok()
}

struct Split<'a> {
    body: &'a [u8],
    records: Records,
    lines: Vec<u32>,
    counted_to: usize,
    line: u32,
}

impl Split<'_> {
    /// Positions must come in order.
    fn line_at(&mut self, position: usize) -> u32 {
        self.line += memchr::memchr_iter(b'\n', &self.body[self.counted_to..position]).count() as u32;
        self.counted_to = position;
        self.line
    }

    fn push(&mut self, position: usize, row: &[u8]) {
        let line = self.line_at(position);
        self.lines.push(line);
        self.records.push(None, Some(row), 0);
    }

    fn split_array(&mut self) -> Result<(), BadBody> {
        let mut scratch = Scratch::default();
        let mut reader = JsonReader::new(self.body, &mut scratch).map_err(|BadRecord(reason)| {
            let valid = self.body.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
            BadBody { line: self.line_at(valid), reason: *reason }
        })?;
        self.read_array(&mut reader)
            .map_err(|BadRecord(reason)| BadBody { line: self.line_at(reader.position()), reason: *reason })
    }

    /// Leaves the reader at the error, if there is one.
    fn read_array(&mut self, reader: &mut JsonReader) -> Result<(), BadRecord> {
        if let Token::Nested(Nested { mut members, .. }) = reader.open(Node)? {
            while reader.next_element(&mut members)?.is_some() {
                let row = reader.raw_value().inspect_err(|error| {
                    if let NotJson::Syntax { at, .. } = *error {
                        reader.seek(at.min(self.body.len()));
                    }
                })?;
                self.push(reader.position() - row.len(), row.as_bytes());
            }
        }
        reader.finish()
    }
}
