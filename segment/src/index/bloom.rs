//! A bloom filter over a sealed column, so that `=` and `IN` skip the segments that lack their values.

use arrow::buffer::ScalarBuffer;

use super::IndexBuilder;
use crate::cells::Cell;
use crate::column::Column;
use crate::encoding::{SectionReader, SectionWriter};
use crate::error::{Malformed, Result};
use crate::row_set::RowSet;

/// With five bits in one word for each value, about one lookup in 200 is a false hit.
const VALUES_PER_WORD: usize = 4;

pub(super) struct BloomBuilder;

impl IndexBuilder for BloomBuilder {
    fn write(self: Box<Self>, column: &Column, rows: usize, out: &mut SectionWriter) -> Result<()> {
        let mut hashes = Vec::new();
        column.for_each_batch(&RowSet::full(rows), |_, cells| {
            hashes.extend((0..cells.rows()).flat_map(|row| cells.span(row)).map(|at| hash(cells.values.get(at))));
            Ok(())
        })?;
        hashes.sort_unstable();
        hashes.dedup();
        let mut words = vec![0u64; hashes.len() / VALUES_PER_WORD + 1];
        for hash in hashes {
            let (word, bits) = locate(hash, words.len());
            words[word] |= bits;
        }
        Ok(out.slice(&words)?)
    }
}

#[derive(Clone)]
pub(crate) struct Bloom(ScalarBuffer<u64>);

impl Bloom {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        from.slice().map(Self)
    }

    pub fn may_contain(&self, value: Cell) -> bool {
        let (word, bits) = locate(hash(value), self.0.len());
        self.0[word] & bits == bits
    }
}

/// Part of the file format: it must never change.
fn hash(value: Cell) -> u32 {
    value.with_bytes(crc32fast::hash)
}

fn locate(hash: u32, words: usize) -> (usize, u64) {
    let mixed = u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (0..5).fold(0, |bits, probe| bits | 1 << (mixed >> (34 + 6 * probe) & 63));
    (((u64::from(hash) * words as u64) >> 32) as usize, bits)
}
