//! A query's condition, resolved against one segment to the rows for which it is true.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::slice;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use itertools::{Either, Itertools};

use crate::Expression;
use crate::cells::{Cell, Cells, is_word};
use crate::error::Result;
use crate::index::{Found, IndexBuilder, JsonFilter, JsonIndex, JsonIndexBuilder, Search};
use crate::row_set::RowSet;
use crate::segment::{Segment, SegmentBatches};
use crate::snapshot::SegmentView;

/// Distinct values of one type, ascending.
#[derive(Clone)]
pub enum ValueSet {
    Words(Vec<i64>),
    Bytes(Vec<Vec<u8>>),
}

impl ValueSet {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Cell<'_>> {
        match self {
            Self::Words(words) => Either::Left(words.iter().map(|&word| Cell::Word(word))),
            Self::Bytes(values) => Either::Right(values.iter().map(|bytes| Cell::Bytes(bytes))),
        }
    }

    pub(crate) fn words(&self) -> &[i64] {
        if let Self::Words(words) = self { words } else { &[] }
    }

    pub(crate) fn contains(&self, value: Cell) -> bool {
        match (self, value) {
            (Self::Bytes(values), Cell::Bytes(bytes)) => values.binary_search_by(|other| other[..].cmp(bytes)).is_ok(),
            (_, Cell::Word(word)) => self.words().binary_search(&word).is_ok(),
            _ => false,
        }
    }
}

impl<'a> FromIterator<Cell<'a>> for ValueSet {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(values: I) -> Self {
        let (words, bytes): (Vec<_>, Vec<_>) = values.into_iter().sorted().dedup().partition_map(|value| match value {
            Cell::Word(word) => Either::Left(word),
            Cell::Bytes(bytes) => Either::Right(bytes.to_vec()),
        });
        if bytes.is_empty() { Self::Words(words) } else { Self::Bytes(bytes) }
    }
}

#[derive(Clone)]
pub enum ValueTest {
    OneOf(ValueSet),
    /// Inclusive, on [`Column::words`](crate::Column::words).
    Between(i64, i64),
    /// For a column that is not of words.
    Within(Bound<Vec<u8>>, Bound<Vec<u8>>),
}

impl ValueTest {
    /// `values` has the type of one of the column's values. NULLs among them match nothing.
    pub fn one_of(values: &dyn Array) -> Result<Self> {
        let cells = Cells::from_arrow(values)?;
        Ok(Self::OneOf((0..cells.rows()).filter_map(|at| cells.get(at)).collect()))
    }

    /// Each end is one value of the column's type. `None` if one is NULL.
    pub fn between(low: Bound<&dyn Array>, high: Bound<&dyn Array>) -> Option<Self> {
        Self::between_words(low, high).or_else(|| {
            let bytes = |value| Some(Cells::from_arrow(value).ok()?.get(0)?.with_bytes(<[u8]>::to_vec));
            let [low, high] = [low, high].map(|end| match end {
                Bound::Included(value) => bytes(value).map(Bound::Included),
                Bound::Excluded(value) => bytes(value).map(Bound::Excluded),
                Bound::Unbounded => Some(Bound::Unbounded),
            });
            Some(Self::Within(low?, high?))
        })
    }

    pub(crate) fn passes(&self, value: Cell) -> bool {
        match self {
            Self::OneOf(values) => values.contains(value),
            &Self::Between(low, high) => (Cell::Word(low)..=Cell::Word(high)).contains(&value),
            Self::Within(low, high) => {
                let [low, high] = [low, high].map(|end| end.as_ref().map(|bytes| Cell::Bytes(bytes)));
                (low, high).contains(&value)
            }
        }
    }

    fn between_words(low: Bound<&dyn Array>, high: Bound<&dyn Array>) -> Option<Self> {
        let end = |bound: Bound<&dyn Array>, open: i64, inward: i128| {
            let (value, step) = match bound {
                Bound::Unbounded => return Some(i128::from(open)),
                Bound::Included(value) => (value, 0),
                Bound::Excluded(value) => (value, inward),
            };
            let Cell::Word(word) = Cells::from_arrow(value).ok()?.get(0)? else { return None };
            Some(i128::from(word) + step)
        };
        let (low, high) = (end(low, i64::MIN, 1)?, end(high, i64::MAX, -1)?);
        Some(if low > high { Self::OneOf(ValueSet::Words(Vec::new())) } else { Self::Between(low as i64, high as i64) })
    }
}

/// There is no NOT: callers push it down to the leaves, which settles SQL's third truth value.
#[derive(Clone)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    /// Some value of the row passes `test`; if `negated`, the row has values and none passes.
    Values {
        column: usize,
        test: ValueTest,
        negated: bool,
    },
    Null {
        column: usize,
        negated: bool,
    },
    /// NULL counts as an empty document.
    Json {
        column: usize,
        filter: JsonFilter,
    },
    /// The rows that `search` finds or, if `negated`, the others that have a value. `scan` is the same condition, with
    /// its negation, for the rows that no index decides.
    Search {
        column: usize,
        search: Arc<dyn Search>,
        negated: bool,
        scan: Arc<dyn Expression>,
    },
    Expression(Arc<dyn Expression>),
}

/// How a condition is answered, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    NullBitmap,
    SortedColumn,
    InvertedIndex,
    JsonIndex,
    TextIndex,
    FstIndex,
    RangeIndex,
    PackedScan,
    BloomFilterThenScan,
    /// It tests the rows near its area's edge, which can fail, so it follows what a scan would.
    H3Index,
    Scan,
}

impl Filter {
    /// All of `parts`, cheapest first, with ranges on one column joined into one.
    pub fn all(parts: Vec<Self>, columns: &[gamay_spec::Column]) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::All(inner) = part { inner } else { vec![part] });
        let (mut parts, mut ranges) = (Vec::new(), BTreeMap::new());
        for part in flat {
            match part {
                // In a multi-value column, each range may be met by another element.
                Self::Values { column, test: ValueTest::Between(low, high), negated: false }
                    if !columns[column].multi_value =>
                {
                    let range = ranges.entry(column).or_insert((low, high));
                    *range = (low.max(range.0), high.min(range.1));
                }
                other => parts.push(other),
            }
        }
        let range =
            |(column, (low, high))| Self::Values { column, test: ValueTest::Between(low, high), negated: false };
        parts.extend(ranges.into_iter().map(range));
        parts.sort_by_cached_key(|part| part.access(columns));
        Self::All(parts)
    }

    /// Any of `parts`, cheapest first, with the values wanted from one column joined into one set.
    pub fn any(parts: Vec<Self>, columns: &[gamay_spec::Column]) -> Self {
        let flat = parts.into_iter().flat_map(|part| if let Self::Any(inner) = part { inner } else { vec![part] });
        let (mut parts, mut sets) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for part in flat {
            match part {
                Self::Values { column, test: ValueTest::OneOf(set), negated: false } => {
                    sets.entry(column).or_default().push(set);
                }
                other => parts.push(other),
            }
        }
        let one_of = |(column, sets): (_, Vec<ValueSet>)| {
            let test = ValueTest::OneOf(sets.iter().flat_map(ValueSet::iter).collect());
            Self::Values { column, test, negated: false }
        };
        parts.extend(sets.into_iter().map(one_of));
        parts.sort_by_cached_key(|part| part.access(columns));
        if parts.len() == 1 { parts.remove(0) } else { Self::Any(parts) }
    }

    /// The slowest means that any part of the filter needs, in a segment with the indexes that `columns` ask for.
    pub fn access(&self, columns: &[gamay_spec::Column]) -> Access {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().map(|part| part.access(columns)).max().unwrap_or(Access::NullBitmap)
            }
            Self::Values { column, test, .. } => {
                let gamay_spec::Column { indexing, data_type, .. } = &columns[*column];
                match test {
                    _ if indexing.sorted => Access::SortedColumn,
                    ValueTest::OneOf(_) if indexing.inverted => Access::InvertedIndex,
                    ValueTest::OneOf(set) if indexing.range && set.words().len() == 1 => Access::RangeIndex,
                    ValueTest::OneOf(_) if indexing.bloom => Access::BloomFilterThenScan,
                    ValueTest::Between(..) if indexing.range => Access::RangeIndex,
                    _ if is_word(*data_type) || indexing.raw.is_none() => Access::PackedScan,
                    _ => Access::Scan,
                }
            }
            Self::Null { .. } => Access::NullBitmap,
            Self::Json { column, .. } if columns[*column].indexing.json => Access::JsonIndex,
            Self::Search { column, search, .. } => search.access(&columns[*column].indexing).unwrap_or(Access::Scan),
            Self::Json { .. } | Self::Expression(_) => Access::Scan,
        }
    }

    /// False if bounds or bloom filters show that no row of the segment matches.
    pub fn may_match(&self, segment: &Segment) -> Result<bool> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.may_match(segment)).collect::<Result<Vec<_>>>();
        Ok(match self {
            Self::All(parts) => !each(parts)?.contains(&false),
            Self::Any(parts) => each(parts)?.contains(&true),
            Self::Values { column, test, negated: false } => segment.column(*column)?.may_pass(test),
            Self::Null { column, negated: false } => segment.column(*column)?.has_nulls(),
            _ => true,
        })
    }

    /// The live rows that match, and how many values it read one by one.
    pub fn select(&self, view: &SegmentView) -> Result<(RowSet, u64)> {
        let (segment, parts) =
            (&view.segment, if let Self::All(parts) = self { &parts[..] } else { slice::from_ref(self) });
        // What an index finds is often sparse, and then most of the liveness need not be read.
        let found = match parts.first() {
            Some(Self::Values { column, test, negated: false }) => {
                segment.column(*column)?.look_up(test, segment.rows(), || segment.rows())
            }
            Some(Self::Json { column, filter }) => {
                segment.column(*column)?.index::<JsonIndex>().map(|index| filter.matching(index, segment.rows()))
            }
            _ => None,
        };
        let rest = &parts[usize::from(found.is_some())..];
        let mut rows = found.map_or_else(|| view.live_rows(), |found| view.live.within(found));
        let scanned = rest.iter().map(|part| part.narrow(segment, &mut rows)).sum::<Result<_>>()?;
        Ok((rows, scanned))
    }

    /// Removes the rows that do not match, trying parts in their order. Returns how many values it read one by one.
    pub fn narrow(&self, segment: &Segment, rows: &mut RowSet) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        match self {
            Self::All(parts) => parts.iter().map(|part| part.narrow(segment, rows)).sum(),
            Self::Any(parts) => {
                let (mut unmatched, mut scanned) = (rows.clone(), 0);
                for part in parts {
                    let mut matched = unmatched.clone();
                    scanned += part.narrow(segment, &mut matched)?;
                    unmatched.subtract(&matched);
                }
                rows.subtract(&unmatched);
                Ok(scanned)
            }
            Self::Values { column, test, negated: false } => segment.column(*column)?.keep_passing(test, rows),
            Self::Values { column, test, negated: true } => {
                let (column, mut passing) = (segment.column(*column)?, rows.clone());
                let scanned = column.keep_passing(test, &mut passing)?;
                rows.subtract(&passing);
                column.keep_nulls(false, rows);
                Ok(scanned)
            }
            Self::Null { column, negated } => {
                segment.column(*column)?.keep_nulls(!negated, rows);
                Ok(0)
            }
            Self::Json { column, filter } => {
                let column = segment.column(*column)?;
                if let Some(index) = column.index::<JsonIndex>() {
                    rows.intersect(&filter.matching(index, rows.capacity()));
                    return Ok(0);
                }
                let candidates = rows.clone();
                column.for_each_batch(&candidates, |batch, documents| {
                    let matching = match_documents(filter, &documents);
                    rows.retain_each(batch, (0..batch.len() as u32).map(|at| matching.contains(at)));
                    Ok(())
                })?;
                Ok(candidates.count() as u64)
            }
            Self::Search { column, search, negated, scan } => {
                let column = segment.column(*column)?;
                let Some(Found { matching, mut doubtful }) = search.look_up(&column, rows) else {
                    return narrow_by_expression(&**scan, segment, rows);
                };
                if let Some(doubtful) = &mut doubtful {
                    doubtful.intersect(rows);
                    rows.subtract(doubtful);
                }
                if *negated {
                    rows.subtract(&matching)
                } else {
                    rows.intersect(&matching)
                }
                column.keep_nulls(false, rows);
                let Some(mut doubtful) = doubtful.filter(|doubtful| !doubtful.is_empty()) else { return Ok(0) };
                let scanned = narrow_by_expression(&**scan, segment, &mut doubtful)?;
                rows.unite(&doubtful);
                Ok(scanned)
            }
            Self::Expression(predicate) => narrow_by_expression(&**predicate, segment, rows),
        }
    }
}

fn narrow_by_expression(predicate: &dyn Expression, segment: &Segment, rows: &mut RowSet) -> Result<u64> {
    if let &[column] = predicate.inputs()
        && let Some(scanned) = segment.column(column)?.keep_by_dictionary(predicate, rows)
    {
        return Ok(scanned);
    }
    let candidates = rows.clone();
    let mut batches = SegmentBatches::new(&candidates);
    while let Some(batch) = batches.next(segment, predicate.inputs())? {
        let holds = predicate.evaluate(segment.read(predicate.inputs(), &batch)?, batch.len())?;
        rows.retain_each(&batch, holds.as_boolean().iter().map(|holds| holds == Some(true)));
    }
    Ok((candidates.count() * predicate.inputs().len()) as u64)
}

/// Documents with no index get a passing one, so that a filter has one meaning.
fn match_documents(filter: &JsonFilter, documents: &Cells) -> RowSet {
    let mut index = JsonIndexBuilder::default();
    index.extend(0, documents);
    filter.matching(&index.index(), documents.rows())
}

/// Which of an array's JSON texts match.
pub fn match_json(filter: &JsonFilter, documents: &dyn Array) -> Result<BooleanArray> {
    let matching = match_documents(filter, &Cells::from_arrow(documents)?);
    Ok(BooleanBuffer::collect_bool(documents.len(), |row| matching.contains(row as u32)).into())
}
