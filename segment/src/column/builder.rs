//! Appends batches to one column and its indexes, and writes them to a file.

use std::io;

use gamay_spec::DataType;

use super::{Column, Inverted, Values, tag};
use crate::cells::{Cells, Flat};
use crate::encoding::{Chunks, DictionaryBuilder, NumbersBuilder, Packing, SectionWriter, StringsBuilder};
use crate::error::Result;
use crate::index::{IndexBuilders, IndexSizes, PostingsBuilder};
use crate::layout::{Storage, StoredColumn};

enum ValuesBuilder {
    Words(NumbersBuilder),
    Coded(NumbersBuilder, DictionaryBuilder),
    Plain(StringsBuilder),
}

struct InvertedBuilder {
    /// Only for words: strings use the column's own dictionary.
    terms: Option<DictionaryBuilder>,
    postings: PostingsBuilder,
}

pub(crate) struct ColumnBuilder {
    data_type: DataType,
    storage: Storage,
    rows: usize,
    widest_row: usize,
    nulls: Option<NumbersBuilder>,
    offsets: Option<NumbersBuilder>,
    values: ValuesBuilder,
    inverted: Option<InvertedBuilder>,
    indexes: IndexBuilders,
}

impl ColumnBuilder {
    pub fn new(stored: &StoredColumn) -> Self {
        let StoredColumn { spec, storage, .. } = stored;
        let packing = Packing { doubles: spec.data_type == DataType::Double, sliced: spec.indexing.range };
        let values = match storage {
            Storage::Words => ValuesBuilder::Words(NumbersBuilder::new(packing)),
            Storage::Dictionary if spec.indexing.fst => {
                ValuesBuilder::Coded(NumbersBuilder::default(), DictionaryBuilder::with_sorted_runs())
            }
            Storage::Dictionary => ValuesBuilder::Coded(NumbersBuilder::default(), DictionaryBuilder::default()),
            Storage::Plain | Storage::Compressed(_) => ValuesBuilder::Plain(StringsBuilder::default()),
        };
        let inverted = || InvertedBuilder {
            terms: (*storage == Storage::Words).then(DictionaryBuilder::default),
            postings: PostingsBuilder::default(),
        };
        Self {
            data_type: spec.data_type,
            storage: *storage,
            rows: 0,
            widest_row: 0,
            nulls: None,
            offsets: spec.multi_value.then(|| [0].into_iter().collect()),
            values,
            inverted: spec.indexing.inverted.then(inverted),
            indexes: IndexBuilders::new(stored),
        }
    }

    /// `cells` must have the column's type.
    pub fn append(&mut self, cells: &Cells) {
        self.append_shape(cells);
        let terms = match (&mut self.values, &cells.values) {
            (ValuesBuilder::Words(numbers), Flat::Words(words)) => {
                match cells.nulls.as_ref().filter(|_| cells.offsets.is_none()) {
                    None => numbers.extend(words),
                    // A NULL repeats a neighbour, so that it widens neither the packing nor the page's bounds.
                    Some(nulls) => {
                        let before = numbers.len().checked_sub(1).map_or(0, |last| numbers.get(last));
                        let mut last = nulls.valid_indices().next().map_or(before, |first| words[first]);
                        let mut filled = words.to_vec();
                        for at in (!nulls.inner()).set_indices() {
                            last = at.checked_sub(1).map_or(last, |before| filled[before]);
                            filled[at] = last;
                        }
                        numbers.extend(&filled);
                    }
                }
                let terms = self.inverted.as_mut().and_then(|inverted| inverted.terms.as_mut());
                // What lies under a NULL may be a purged row's value.
                let term = |(at, &word): (_, &i64)| if cells.offsets.is_none() && cells.is_null(at) { 0 } else { word };
                terms.map(|terms| terms.intern(words.iter().enumerate().map(term).map(i64::to_be_bytes)))
            }
            (ValuesBuilder::Coded(ids, dictionary), Flat::Bytes(bytes)) => {
                let interned = dictionary.intern((0..cells.values.len()).map(|at| bytes.value(at)));
                ids.extend(&interned);
                Some(interned)
            }
            (ValuesBuilder::Plain(strings), Flat::Bytes(bytes)) => {
                strings.extend(bytes);
                None
            }
            _ => unreachable!("a batch's types are checked against the layout"),
        };
        let first = self.rows as u32;
        if let (Some(inverted), Some(terms)) = (&mut self.inverted, &terms) {
            let of_row = |row| cells.span(row).map(move |at| (terms[at], first + row as u32));
            match cells.nulls.is_none() && cells.offsets.is_none() {
                true => inverted.postings.extend(terms.iter().copied().zip(first..)),
                false => inverted.postings.extend((0..cells.rows()).flat_map(of_row)),
            }
        }
        self.indexes.extend(first, cells);
        self.rows += cells.rows();
    }

    /// Which rows are NULL, how many values each has, and how large they get.
    fn append_shape(&mut self, cells: &Cells) {
        if cells.nulls.is_some() || self.nulls.is_some() {
            let nulls = self.nulls.get_or_insert_with(|| std::iter::repeat_n(0, self.rows).collect());
            let mut flags = vec![0; cells.rows()];
            cells.nulls.iter().for_each(|valid| (!valid.inner()).set_indices().for_each(|row| flags[row] = 1));
            nulls.extend(&flags);
        }
        if let (Some(offsets), Some(added)) = (&mut self.offsets, &cells.offsets) {
            let base = offsets.get(self.rows);
            offsets.extend(&added[1..].iter().map(|&end| base + i64::from(end)).collect::<Vec<_>>());
        }
        let longest = |offsets: &[i32]| offsets.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0) as usize;
        let widest_value = if let Flat::Bytes(bytes) = &cells.values { longest(bytes.value_offsets()) } else { 0 };
        let most_values = cells.offsets.as_ref().map_or(1, |offsets| longest(offsets));
        self.widest_row = self.widest_row.max((widest_value + size_of::<i64>()) * most_values);
    }

    pub fn freeze(&self) -> Column {
        let inverted = |InvertedBuilder { terms, postings }: &_| Inverted {
            terms: terms.as_ref().map(DictionaryBuilder::freeze),
            postings: postings.freeze(),
        };
        Column {
            data_type: self.data_type,
            widest_row: self.widest_row,
            nulls: self.nulls.as_ref().map(NumbersBuilder::freeze),
            offsets: self.offsets.as_ref().map(NumbersBuilder::freeze),
            values: match &self.values {
                ValuesBuilder::Words(words) => Values::Words(words.freeze()),
                ValuesBuilder::Coded(ids, dictionary) => Values::Coded(ids.freeze(), Box::new(dictionary.freeze())),
                ValuesBuilder::Plain(strings) => Values::Plain(strings.freeze()),
            },
            inverted: self.inverted.as_ref().map(inverted).map(Box::new),
            indexes: self.indexes.freeze(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let values = match &self.values {
            ValuesBuilder::Words(words) => words.heap_bytes(),
            ValuesBuilder::Coded(ids, dictionary) => ids.heap_bytes() + dictionary.heap_bytes(),
            ValuesBuilder::Plain(strings) => strings.heap_bytes(),
        };
        let shape: usize = self.nulls.iter().chain(&self.offsets).map(NumbersBuilder::heap_bytes).sum();
        let inverted = self.inverted.as_ref().map_or(0, |InvertedBuilder { terms, postings }| {
            postings.heap_bytes() + terms.as_ref().map_or(0, DictionaryBuilder::heap_bytes)
        });
        values + shape + inverted + self.indexes.heap_bytes()
    }

    /// Read back by [`Column::from_section`].
    pub fn write(self, out: &mut SectionWriter) -> Result<IndexSizes> {
        let column = self.freeze();
        out.number(self.widest_row)?;
        out.optional(self.nulls, NumbersBuilder::write)?;
        out.optional(self.offsets, NumbersBuilder::write)?;
        write_values(self.values, self.storage, out)?;
        let start = out.len();
        out.optional(self.inverted, |inverted, out| {
            out.optional(inverted.terms, DictionaryBuilder::write)?;
            inverted.postings.write(out)
        })?;
        let inverted = column.inverted.is_some().then(|| ("inverted".to_owned(), out.len() - start));
        Ok(inverted.into_iter().chain(self.indexes.write(&column, self.rows, out)?).collect())
    }
}

fn write_values(values: ValuesBuilder, storage: Storage, out: &mut SectionWriter) -> io::Result<()> {
    match (values, storage) {
        (ValuesBuilder::Words(words), _) => out.number(tag::WORDS).and_then(|()| words.write(out)),
        (ValuesBuilder::Coded(ids, dictionary), _) => {
            out.number(tag::CODED)?;
            ids.write(out)?;
            dictionary.write(out)
        }
        (ValuesBuilder::Plain(strings), Storage::Compressed(codec)) => {
            out.number(tag::COMPRESSED).and_then(|()| Chunks::write(strings, codec, out))
        }
        (ValuesBuilder::Plain(strings), _) => out.number(tag::PLAIN).and_then(|()| strings.write(out)),
    }
}
