//! Indexes over a column, and the interface that they plug into.
//!
//! An index is an [`IndexBuilder`] and a line in [`KINDS`]. A [`Search`] finds it with [`Column::index`], and does
//! without it where a segment has none. Two indexes are part of the column itself: the inverted index shares its
//! dictionary, and the range index is a second layout of its pages.

mod bloom;
mod h3;
mod json;
mod order;
mod pattern;
mod postings;
mod search;
mod text;
mod time_buckets;

use std::any::Any;

pub(crate) use bloom::Bloom;
pub use h3::{Area, GEOGRAPHY, Region, angle_between, decode_point, is_on_globe};
pub use json::{JsonCondition, JsonFilter, JsonStep, JsonTest, extract_json};
pub(crate) use json::{JsonIndex, JsonIndexBuilder};
pub(crate) use order::Order;
pub(crate) use pattern::FstIndex;
pub use pattern::Pattern;
pub(crate) use postings::{Postings, PostingsBuilder};
pub use search::{Found, Search};
pub use text::{TextQuery, TextQueryError};
pub(crate) use time_buckets::TimeBuckets;

use self::bloom::BloomBuilder;
use self::h3::{H3Index, H3IndexBuilder};
use self::order::OrderBuilder;
use self::pattern::FstIndexBuilder;
use self::text::{TextIndex, TextIndexBuilder};
use self::time_buckets::TimeBucketsBuilder;
use crate::cells::Cells;
use crate::column::Column;
use crate::encoding::{SectionReader, SectionWriter};
use crate::error::{Malformed, Result};
use crate::layout::StoredColumn;

/// An index as queries read it, whether it is still growing or lies in a file.
pub(crate) type Index = Box<dyn Any + Send + Sync>;

/// An index that grows with its column. One that only files have needs nothing but `write`.
pub(crate) trait IndexBuilder: Send + Sync {
    fn extend(&mut self, _first_row: u32, _cells: &Cells) {}

    /// It may also know rows that are added later, so its answers are masked by the segment's length.
    fn freeze(&self) -> Option<Index> {
        None
    }

    fn heap_bytes(&self) -> usize {
        0
    }

    /// `column` has all its `rows`.
    fn write(self: Box<Self>, column: &Column, rows: usize, out: &mut SectionWriter) -> Result<()>;
}

struct Kind {
    name: &'static str,
    /// Gives nothing for a column that has no such index.
    builder: fn(&StoredColumn) -> Option<Box<dyn IndexBuilder>>,
    read: fn(&mut SectionReader) -> Result<Index, Malformed>,
}

/// In their order in a column's section, so a new kind goes last.
const KINDS: &[Kind] = &[
    Kind {
        name: "json",
        builder: |column| column.spec.indexing.json.then(|| Box::<JsonIndexBuilder>::default() as _),
        read: |from| Ok(Box::new(JsonIndex::read(from)?)),
    },
    Kind {
        name: "bloom",
        builder: |column| column.bloom.then(|| Box::new(BloomBuilder) as _),
        read: |from| Ok(Box::new(Bloom::read(from)?)),
    },
    Kind {
        name: "text",
        builder: |column| Some(Box::new(TextIndexBuilder::new(column.spec.indexing.text.as_ref()?.case_sensitive))),
        read: |from| Ok(Box::new(TextIndex::read(from)?)),
    },
    Kind {
        name: "h3",
        builder: |column| Some(Box::new(H3IndexBuilder::new(column.spec.indexing.h3?))),
        read: |from| Ok(Box::new(H3Index::read(from)?)),
    },
    Kind {
        name: "order",
        builder: |column| column.has_order().then(|| Box::new(OrderBuilder) as _),
        read: |from| Ok(Box::new(Order::read(from)?)),
    },
    Kind {
        name: "timestamp",
        builder: |column| {
            let widths = &column.spec.indexing.time_buckets;
            (!widths.is_empty()).then(|| Box::new(TimeBucketsBuilder::new(widths)) as _)
        },
        read: |from| Ok(Box::new(TimeBuckets::read(from)?)),
    },
    Kind {
        name: "fst",
        builder: |column| {
            (column.spec.indexing.fst && !column.spec.indexing.inverted).then(|| Box::new(FstIndexBuilder) as _)
        },
        read: |from| Ok(Box::new(FstIndex(Postings::read(from)?))),
    },
];

/// A section ends after the last kind that its writer knew.
pub(crate) fn read_all(from: &mut SectionReader) -> Result<Vec<Index>, Malformed> {
    let mut indexes = Vec::new();
    for kind in KINDS {
        if !from.is_at_end() {
            indexes.extend(from.optional(kind.read)?);
        }
    }
    Ok(indexes)
}

/// The bytes that each of a column's indexes takes in a file, by its name.
pub(crate) type IndexSizes = Vec<(String, u64)>;

/// The indexes of one column, each with its place in [`KINDS`].
pub(crate) struct IndexBuilders(Vec<(usize, Box<dyn IndexBuilder>)>);

impl IndexBuilders {
    pub fn new(column: &StoredColumn) -> Self {
        Self(KINDS.iter().enumerate().filter_map(|(at, kind)| Some((at, (kind.builder)(column)?))).collect())
    }

    pub fn extend(&mut self, first_row: u32, cells: &Cells) {
        self.0.iter_mut().for_each(|(_, builder)| builder.extend(first_row, cells));
    }

    pub fn freeze(&self) -> Vec<Index> {
        self.0.iter().filter_map(|(_, builder)| builder.freeze()).collect()
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.iter().map(|(_, builder)| builder.heap_bytes()).sum()
    }

    /// Read back by [`read_all`].
    pub fn write(self, column: &Column, rows: usize, out: &mut SectionWriter) -> Result<IndexSizes> {
        let (mut builders, mut sizes) = (self.0.into_iter().peekable(), IndexSizes::new());
        for (at, kind) in KINDS.iter().enumerate() {
            let builder = builders.next_if(|(place, _)| *place == at);
            out.number(builder.is_some().into())?;
            if let Some((_, builder)) = builder {
                let start = out.len();
                builder.write(column, rows, out)?;
                sizes.push((kind.name.to_owned(), out.len() - start));
            }
        }
        Ok(sizes)
    }
}
