//! One column of one segment, frozen. Consuming and sealed segments are read through this same type.

mod builder;
mod search;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
pub(crate) use builder::ColumnBuilder;
use gamay_spec::DataType;

use crate::cells::{Cell, Cells, Flat};
use crate::encoding::{Chunks, Dictionary, Numbers, SectionReader, Strings};
use crate::error::{Malformed, Result};
use crate::index::{self, Index, Postings, TimeBuckets};
use crate::row_set::RowSet;

/// The most that one read of one column returns, unless a single row is larger.
const BATCH_BYTES: usize = 8 << 20;

mod tag {
    pub const WORDS: usize = 0;
    pub const CODED: usize = 1;
    pub const PLAIN: usize = 2;
    pub const COMPRESSED: usize = 3;
}

enum Values {
    Words(Numbers),
    Coded(Numbers, Box<Dictionary>),
    Plain(Strings),
    Compressed(Chunks),
}

struct Inverted {
    terms: Option<Dictionary>,
    postings: Postings,
}

/// Integers that are equal exactly where the rows' values, or their time buckets, are. Those of a column of numbers
/// mean the same in every segment, given the same `width`.
pub struct Codes<'a> {
    column: &'a Column,
    numbers: &'a Numbers,
    pub width: i64,
}

impl Codes<'_> {
    pub fn bounds(&self) -> (i64, i64) {
        self.numbers.bounds()
    }

    /// With `null` for NULL.
    pub fn of(&self, rows: &[u32], null: i64) -> Vec<i64> {
        let mut codes = self.numbers.gather(rows);
        if let Some(nulls) = self.column.nulls_of(rows) {
            (!nulls.inner()).set_indices().for_each(|at| codes[at] = null);
        }
        codes
    }
}

/// Lists of rows that its methods take must not descend.
pub struct Column {
    data_type: DataType,
    /// No row takes more bytes than this.
    widest_row: usize,
    /// 1 for NULL; absent if no row is.
    nulls: Option<Numbers>,
    /// Where the values of each row of a multi-value column start.
    offsets: Option<Numbers>,
    values: Values,
    inverted: Option<Box<Inverted>>,
    indexes: Vec<Index>,
}

impl Column {
    pub(crate) fn from_section(data_type: DataType, from: &mut SectionReader) -> Result<Self, Malformed> {
        let inverted = |from: &mut SectionReader| {
            Ok(Box::new(Inverted { terms: from.optional(Dictionary::read)?, postings: Postings::read(from)? }))
        };
        Ok(Self {
            data_type,
            widest_row: from.number()?,
            nulls: from.optional(Numbers::read)?,
            offsets: from.optional(Numbers::read)?,
            values: match from.number()? {
                tag::WORDS => Values::Words(Numbers::read(from)?),
                tag::CODED => Values::Coded(Numbers::read(from)?, Box::new(Dictionary::read(from)?)),
                tag::PLAIN => Values::Plain(Strings::read(from)?),
                tag::COMPRESSED => Values::Compressed(Chunks::read(from)?),
                _ => return Err(Malformed("its encoding is unknown")),
            },
            inverted: from.optional(inverted)?,
            indexes: index::read_all(from)?,
        })
    }

    /// The index of that type, if the column has it in this segment.
    pub(crate) fn index<T: 'static>(&self) -> Option<&T> {
        self.indexes.iter().find_map(|index| index.downcast_ref())
    }

    #[inline]
    pub fn is_null(&self, row: u32) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.get(row as usize) != 0)
    }

    /// One value of a single-value column that is stored for random access.
    #[inline(always)]
    pub(crate) fn cell(&self, row: u32) -> Option<Cell<'_>> {
        let at = row as usize;
        (!self.is_null(row)).then(|| match &self.values {
            Values::Words(words) => Cell::Word(words.get(at)),
            Values::Coded(ids, dictionary) => Cell::Bytes(dictionary.values.get(ids.get(at) as usize)),
            Values::Plain(strings) => Cell::Bytes(strings.get(at)),
            Values::Compressed(_) => unreachable!("the layout stores keys and versions for random access"),
        })
    }

    pub fn read(&self, rows: &[u32]) -> Result<ArrayRef> {
        Ok(self.cells(rows)?.into_arrow(self.data_type)?)
    }

    pub(crate) fn cells(&self, rows: &[u32]) -> Result<Cells> {
        let Some(offsets) = &self.offsets else {
            return Ok(Cells { nulls: self.nulls_of(rows), offsets: None, values: self.values_at(rows)? });
        };
        let spans = offsets.spans(rows);
        let positions: Vec<_> = spans.clone().flatten().map(|at| at as u32).collect();
        Ok(Cells::lists(OffsetBuffer::from_lengths(spans.map(|span| span.len())), self.values_at(&positions)?))
    }

    pub(crate) fn nulls_of(&self, rows: &[u32]) -> Option<NullBuffer> {
        let flags = self.nulls.as_ref()?.gather(rows);
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| flags[at] == 0));
        (nulls.null_count() > 0).then_some(nulls)
    }

    fn values_at(&self, positions: &[u32]) -> Result<Flat> {
        Ok(match &self.values {
            Values::Words(words) => Flat::Words(words.gather(positions).into()),
            Values::Coded(ids, dictionary) => Flat::Bytes(dictionary.values.take(&ids.gather(positions))),
            Values::Plain(strings) => Flat::Bytes(strings.gather(positions)),
            Values::Compressed(chunks) => Flat::Bytes(chunks.gather(positions)?),
        })
    }

    fn span(&self, row: u32) -> Range<usize> {
        let at = row as usize;
        self.offsets.as_ref().map_or(at..at + 1, |offsets| offsets.span(at))
    }

    /// How many of the first `rows` make a read of bounded size; at least one.
    pub fn rows_in_one_read(&self, rows: &[u32]) -> usize {
        if self.widest_row.saturating_mul(rows.len()) <= BATCH_BYTES {
            return rows.len();
        }
        let value_bytes = |at| match &self.values {
            Values::Words(_) => size_of::<i64>(),
            Values::Coded(ids, dictionary) => dictionary.values.get(ids.get(at) as usize).len(),
            Values::Plain(strings) => strings.get(at).len(),
            Values::Compressed(chunks) => chunks.value_len(at),
        };
        let mut bytes = 0;
        let fits = |&&row: &&u32| {
            bytes += self.span(row).map(value_bytes).sum::<usize>();
            bytes <= BATCH_BYTES
        };
        rows.iter().take_while(fits).count().max(1)
    }

    pub(crate) fn for_each_batch(
        &self,
        rows: &RowSet,
        mut take: impl FnMut(&[u32], Cells) -> Result<()>,
    ) -> Result<()> {
        for batch in rows.batches() {
            let mut rest = &batch[..];
            while !rest.is_empty() {
                let rows;
                (rows, rest) = rest.split_at(self.rows_in_one_read(rest));
                take(rows, self.cells(rows)?)?;
            }
        }
        Ok(())
    }

    fn single_words(&self) -> Option<&Numbers> {
        if let (None, Values::Words(words)) = (&self.offsets, &self.values) { Some(words) } else { None }
    }

    /// The codes of a single-value column that has any. Times in one bucket of `width` milliseconds may share one.
    pub fn codes(&self, width: i64) -> Option<Codes<'_>> {
        let (None, Values::Words(own) | Values::Coded(own, _)) = (&self.offsets, &self.values) else { return None };
        let buckets = (width > 1).then(|| self.index::<TimeBuckets>()?.within(width)).flatten();
        let (width, numbers) = buckets.unwrap_or((1, own));
        Some(Codes { column: self, numbers, width })
    }

    /// For a single-value column of numbers, integers that sort as its values do. Those of NULLs mean nothing.
    pub fn words(&self, rows: &[u32]) -> Option<Vec<i64>> {
        Some(self.single_words()?.gather(rows))
    }

    /// Bounds on [`Column::words`], in one page or in all.
    pub fn word_bounds(&self, page: Option<usize>) -> Option<(i64, i64)> {
        let words = self.single_words()?;
        Some(page.map_or(words.bounds(), |page| words.page_bounds(page)))
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }
}
