//! Checks stored bytes without knowing their table.

use bytes::Bytes;

use crate::error::Result;
use crate::file::SegmentFile;
use crate::snapshot::decode_winners;

/// Checks every checksum of a segment's file, and gives its number of rows.
pub fn verify_segment(name: &str, file: Bytes) -> Result<usize> {
    let file = SegmentFile::open(name, Box::new(file))?;
    file.check_sections(name).map(|()| file.rows)
}

/// Checks the record of the winners of a segment with that many rows.
pub fn verify_winners(segment: &str, rows: usize, winners: &[u8]) -> Result<()> {
    decode_winners(segment, rows, winners).map(drop)
}
