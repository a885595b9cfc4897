//! For each term of a dictionary, the rows that hold it: plain lists while they grow, roaring bitmaps in a file.

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use roaring::RoaringBitmap;

use crate::encoding::{SectionReader, SectionWriter, Strings, StringsBuilder};
use crate::error::Malformed;
use crate::row_set::RowSet;

/// Shorter lists are stored as they are, which takes less room than a bitmap's headers.
const SHORTEST_BITMAP: usize = 32;
const LIST: u8 = 0;
const BITMAP: u8 = 1;

#[derive(Default)]
pub(crate) struct PostingsBuilder {
    lists: Arc<RwLock<Vec<Vec<u32>>>>,
    entries: usize,
}

impl PostingsBuilder {
    /// Takes pairs of term and row. The rows of one term must not descend.
    pub fn extend(&mut self, pairs: impl Iterator<Item = (i64, u32)>) {
        let mut lists = self.lists.write();
        pairs.for_each(|(term, row)| {
            if term as usize >= lists.len() {
                // A list that starts small is copied again and again.
                lists.resize_with(term as usize + 1, || Vec::with_capacity(8));
            }
            lists[term as usize].push(row);
            self.entries += 1;
        });
    }

    pub fn rows_of(&self, term: u32) -> Vec<u32> {
        self.lists.read()[term as usize].clone()
    }

    pub fn freeze(&self) -> Postings {
        Postings::Growing(self.lists.clone())
    }

    pub fn heap_bytes(&self) -> usize {
        // Lists double, so on average a third of each is spare.
        self.entries * 6 + self.lists.read().capacity() * (size_of::<Vec<u32>>() + 32)
    }

    pub fn write(self, out: &mut SectionWriter) -> io::Result<()> {
        let (mut stored, mut bytes) = (StringsBuilder::default(), Vec::new());
        for rows in self.lists.write().iter_mut() {
            rows.dedup();
            bytes.clear();
            if rows.len() < SHORTEST_BITMAP {
                bytes.push(LIST);
                bytes.extend_from_slice(bytemuck::cast_slice(rows));
            } else {
                bytes.push(BITMAP);
                let bitmap = RoaringBitmap::from_sorted_iter(rows.iter().copied()).map_err(io::Error::other)?;
                bitmap.serialize_into(&mut bytes)?;
            }
            stored.push(&bytes);
        }
        stored.write(out)
    }
}

#[derive(Clone)]
pub(crate) enum Postings {
    /// Shared with the builder, so it may list rows past the end of a snapshot.
    Growing(Arc<RwLock<Vec<Vec<u32>>>>),
    Stored(Strings),
}

impl Postings {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        Strings::read(from).map(Self::Stored)
    }

    /// The rows below `len` that hold any of `terms`.
    pub fn rows(&self, terms: &[u32], len: usize) -> RowSet {
        let mut rows = RowSet::empty(len);
        for term in terms.iter().map(|&term| term as usize) {
            match self {
                Self::Growing(lists) => rows.extend(lists.read().get(term).into_iter().flatten().copied()),
                Self::Stored(stored) if term >= stored.len() => {}
                Self::Stored(stored) => match stored.get(term).split_first() {
                    Some((&BITMAP, bitmap)) => add_roaring(bitmap, &mut rows),
                    Some((_, list)) => rows.extend(list.as_chunks().0.iter().map(|&row| u32::from_le_bytes(row))),
                    None => {}
                },
            }
        }
        rows
    }
}

/// Reads roaring's portable format (without runs, which we never write) in place. The crate would copy it, and then
/// give a dense container's rows one by one.
fn add_roaring(bytes: &[u8], rows: &mut RowSet) {
    const LONGEST_ARRAY: usize = 4096;
    let short = |at: usize| usize::from(u16::from_le_bytes([bytes[at], bytes[at + 1]]));
    let containers = short(4) | short(6) << 16;
    let mut body = &bytes[8 + containers * 8..];
    for container in 0..containers {
        let (first, count) = (short(8 + container * 4) << 16, short(10 + container * 4) + 1);
        let content;
        (content, body) = body.split_at(count.min(LONGEST_ARRAY) * 2);
        if count > LONGEST_ARRAY {
            rows.add_bitmap(first, content);
        } else {
            rows.extend(content.as_chunks().0.iter().map(|&low| first as u32 + u32::from(u16::from_le_bytes(low))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_roaring_writes() {
        let shapes: [Vec<u32>; 5] = [
            (0..4096).collect(),
            (0..4097).collect(),
            (0..200_000).collect(),
            (0..200_000).step_by(100).collect(),
            (0..70_000).step_by(3).chain([199_999]).collect(),
        ];
        for expected in shapes {
            let (mut bytes, mut rows) = (Vec::new(), RowSet::empty(200_000));
            RoaringBitmap::from_sorted_iter(expected.iter().copied()).unwrap().serialize_into(&mut bytes).unwrap();
            add_roaring(&bytes, &mut rows);
            assert_eq!(rows.batches().flatten().collect::<Vec<_>>(), expected);
        }
    }
}
