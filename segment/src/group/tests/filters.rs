//! Every type under every index and storage, consuming and sealed, against a plain evaluator.
//!
//! A row holds *ranks* in a sorted pool of its type's values, so that the evaluator only compares integers.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, take};
use arrow::datatypes::i256;
use gamay_spec::{Codec, Column, DataType, Indexing, Mode};
use itertools::{Itertools, iproduct};
use rand::prelude::*;

use super::layout_of;
use super::node::{Node, lists};
use crate::cells::is_word;
use crate::{Expression, Filter, PAGE_ROWS, Result, RowSet, Segment, SegmentBatches, ValueTest};

const ROWS: usize = 2 * PAGE_ROWS + 300;
const POOL: i64 = 500;

/// Distinct values, ascending where ranges apply, with the type's extremes at the ends.
fn pool(data_type: DataType) -> ArrayRef {
    let middle = || (2..POOL).map(|rank| (rank - POOL / 2).pow(3));
    let integers = |min, max| Int64Array::from_iter_values([min].into_iter().chain(middle()).chain([max]));
    let text = |rank: i64| format!("{}{rank}", "é".repeat(rank as usize % 17));
    let texts = || [String::new()].into_iter().chain((1..POOL).map(text));
    let values: ArrayRef = match data_type {
        DataType::Int => Arc::new(integers(i32::MIN.into(), i32::MAX.into())),
        DataType::Long | DataType::Timestamp => Arc::new(integers(i64::MIN, i64::MAX)),
        DataType::Float | DataType::Double => {
            let fractions = middle().map(|n| n as f64 / if n > 1_000_000 { 7.0 } else { 100.0 });
            Arc::new(Float64Array::from_iter_values([-f64::INFINITY].into_iter().chain(fractions).chain([1e38])))
        }
        DataType::Boolean => Arc::new(BooleanArray::from(vec![false, true])),
        DataType::BigDecimal { scale } => {
            let wide = |n: i64| i256::from(n).wrapping_pow(9);
            let decimals = Decimal256Array::from_iter_values(middle().map(wide));
            Arc::new(decimals.with_precision_and_scale(DataType::DECIMAL_PRECISION, scale).unwrap())
        }
        DataType::Bytes => {
            Arc::new(BinaryArray::from_iter_values((0..POOL).map(|n| vec![n as u8; n as usize / 20]).unique()))
        }
        _ => Arc::new(StringArray::from_iter_values(texts())),
    };
    cast(&values, &data_type.arrow()).unwrap()
}

fn indexings() -> [Indexing; 8] {
    let plain = Indexing::default;
    [
        plain(),
        Indexing { inverted: true, ..plain() },
        Indexing { range: true, ..plain() },
        Indexing { bloom: true, raw: Some(Codec::None), ..plain() },
        Indexing { raw: Some(Codec::Lz4), ..plain() },
        Indexing { raw: Some(Codec::Snappy), ..plain() },
        Indexing { raw: Some(Codec::Zstd), bloom: true, range: true, ..plain() },
        Indexing { inverted: true, range: true, bloom: true, ..plain() },
    ]
}

/// Runs of rows that are all NULL, constant, ascending, narrow or wide, since pages are packed by what they hold.
fn random_ranks(rng: &mut StdRng, pool: u32, multi_value: bool) -> Vec<Vec<u32>> {
    let mut rows = Vec::new();
    while rows.len() < ROWS {
        let (run, base, shape) = (rng.random_range(1..6000), rng.random_range(0..pool), rng.random_range(0..5));
        let null_share = *[0.0, 0.0, 0.05, 0.05, 0.6, 1.0].choose(rng).unwrap();
        for at in 0..run {
            let count = if multi_value { rng.random_range(1..4) } else { 1 } * u32::from(!rng.random_bool(null_share));
            let rank = |_| match shape {
                0 => base,
                1 => at * pool / run,
                2 => (base + rng.random_range(0..9)) % pool,
                _ => rng.random_range(0..pool),
            };
            rows.push((0..count).map(rank).collect());
        }
    }
    rows.truncate(ROWS);
    rows
}

fn array_of(pool: &ArrayRef, rows: &[Vec<u32>], multi_value: bool) -> ArrayRef {
    if !multi_value {
        return take(pool, &rows.iter().map(|ranks| ranks.first().copied()).collect::<UInt32Array>(), None).unwrap();
    }
    lists(take(pool, &UInt32Array::from(rows.concat()), None).unwrap(), &rows.iter().map(Vec::len).collect_vec())
}

#[derive(Debug)]
enum Condition {
    OneOf {
        ranks: Vec<u32>,
        negated: bool,
    },
    Between {
        low: Bound<u32>,
        high: Bound<u32>,
        negated: bool,
    },
    Null {
        negated: bool,
    },
    /// Answered by an expression, which may run on the dictionary.
    IsAbove(u32),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

struct IsAbove([usize; 1], ArrayRef);

impl Expression for IsAbove {
    fn inputs(&self) -> &[usize] {
        &self.0
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, _: usize) -> Result<ArrayRef> {
        Ok(Arc::new(arrow::compute::kernels::cmp::gt(&inputs[0], &Scalar::new(&self.1))?))
    }
}

impl Condition {
    fn random(rng: &mut StdRng, column: &Column, ranks: Range<u32>, depth: u32) -> Self {
        let (negated, count, kind) = (rng.random_ratio(1, 3), rng.random_range(1..4), rng.random_range(0..9));
        let mut rank = || match rng.random_range(0..8) {
            0 => 0,
            1 => ranks.end - 1,
            _ => rng.random_range(ranks.clone()),
        };
        match kind {
            0 => Self::Null { negated },
            1..4 if is_word(column.data_type) => {
                let [low, high] = [rank(), rank()]
                    .map(|rank| *[Bound::Included(rank), Bound::Excluded(rank), Bound::Unbounded].choose(rng).unwrap());
                Self::Between { low, high, negated }
            }
            4 if !column.multi_value => Self::IsAbove(rank()),
            5 | 6 if depth > 0 => {
                let parts = (0..=count).map(|_| Self::random(rng, column, ranks.clone(), depth - 1)).collect();
                if kind == 5 { Self::All(parts) } else { Self::Any(parts) }
            }
            _ => Self::OneOf { ranks: (0..count * count).map(|_| rank()).collect(), negated },
        }
    }

    /// Some element passes; if negated, there are elements and none passes.
    fn holds(&self, row: &[u32]) -> bool {
        let some = |passes: &dyn Fn(&u32) -> bool, negated: bool| !row.is_empty() && row.iter().any(passes) != negated;
        match self {
            Self::OneOf { ranks, negated } => some(&|rank| ranks.contains(rank), *negated),
            Self::Between { low, high, negated } => some(&|rank| (*low, *high).contains(rank), *negated),
            Self::Null { negated } => row.is_empty() != *negated,
            Self::IsAbove(least) => some(&|rank| rank > least, false),
            Self::All(parts) => parts.iter().all(|part| part.holds(row)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(row)),
        }
    }

    fn to_filter(&self, pool: &ArrayRef, column: usize, columns: &[Column]) -> Filter {
        let each = |parts: &[Self]| parts.iter().map(|part| part.to_filter(pool, column, columns)).collect();
        let value = |rank: u32| pool.slice(rank as usize, 1);
        match *self {
            Self::OneOf { ref ranks, negated } => {
                let values = take(pool, &UInt32Array::from(ranks.clone()), None).unwrap();
                Filter::Values { column, test: ValueTest::one_of(&values).unwrap(), negated }
            }
            Self::Between { low, high, negated } => {
                let (low, high) = (low.map(value), high.map(value));
                let test = ValueTest::between(low.as_ref().map(|v| &**v), high.as_ref().map(|v| &**v)).unwrap();
                Filter::Values { column, test, negated }
            }
            Self::Null { negated } => Filter::Null { column, negated },
            Self::IsAbove(least) => Filter::Expression(Arc::new(IsAbove([column], value(least)))),
            Self::All(ref parts) => Filter::all(each(parts), columns),
            Self::Any(ref parts) => Filter::any(each(parts), columns),
        }
    }
}

fn assert_reads_back(segment: &Segment, column: usize, source: &ArrayRef, rows: &RowSet, context: &str) {
    let mut batches = SegmentBatches::new(rows);
    while let Some(batch) = batches.next(segment, &[column]).unwrap() {
        let read = segment.column(column).unwrap().read(&batch).unwrap();
        assert!(read == take(source, &UInt32Array::from(batch), None).unwrap(), "values differ in {context}");
    }
}

fn check(data_type: DataType, multi_value: bool) {
    let rng = &mut StdRng::seed_from_u64(data_type.name().bytes().map(u64::from).sum::<u64>() + u64::from(multi_value));
    let pool = arrow::compute::sort(&pool(data_type), None).unwrap();
    let column = |(at, indexing)| Column { indexing, multi_value, ..Column::new(format!("c{at}"), data_type) };
    let columns = indexings().into_iter().enumerate().map(column).collect_vec();
    let ranks = random_ranks(rng, pool.len() as u32, multi_value);
    let source = array_of(&pool, &ranks, multi_value);

    let mut node = Node::new(layout_of(columns.clone(), &[], Mode::Append));
    let mut segment_after = |rows: Range<usize>, seal: bool| {
        node.append(0, &vec![source.slice(rows.start, rows.len()); columns.len()]);
        if seal {
            node.seal();
        }
        node.snapshot().segments.remove(0).segment
    };
    // The first is a prefix of a segment that has since grown.
    let split = PAGE_ROWS + 100;
    let segments = [segment_after(0..split, false), segment_after(split..ROWS, false), segment_after(0..0, true)];

    for _ in 0..16 {
        let condition = Condition::random(rng, &columns[0], 0..pool.len() as u32, 2);
        let share = *[1.0, 1.0, 0.5, 0.01].choose(rng).unwrap();
        let candidates = (0..ROWS as u32).filter(|_| rng.random_bool(share)).collect_vec();
        let matching = candidates.iter().copied().filter(|&row| condition.holds(&ranks[row as usize])).collect_vec();
        for segment in &segments {
            let within = |rows: &[u32]| rows[..rows.partition_point(|&row| (row as usize) < segment.rows())].to_vec();
            let [candidates, matching] = [&candidates, &matching].map(|rows| RowSet::of(segment.rows(), within(rows)));
            for (at, column) in columns.iter().enumerate() {
                let context = format!("{}, {:?}, {condition:?}", segment.name(), column.indexing);
                let (filter, mut rows) = (condition.to_filter(&pool, at, &columns), candidates.clone());
                filter.narrow(segment, &mut rows).unwrap();
                assert_eq!(rows.count(), matching.count(), "{context}");
                rows.subtract(&matching);
                assert!(rows.is_empty(), "wrong rows match in {context}");
                assert!(matching.is_empty() || filter.may_match(segment).unwrap(), "wrongly pruned {context}");
            }
        }
    }
    for (segment, at, step) in iproduct!(&segments[1..], 0..columns.len(), [1, 97]) {
        let rows = RowSet::of(ROWS, (0..ROWS as u32).step_by(step));
        assert_reads_back(segment, at, &source, &rows, &format!("{}, {:?}", segment.name(), columns[at].indexing));
    }
}

macro_rules! type_tests {
    ($($name:ident: $data_type:expr,)*) => {$(
        #[test]
        fn $name() {
            check($data_type, false);
            check($data_type, true);
        }
    )*};
}

type_tests! {
    ints: DataType::Int,
    longs: DataType::Long,
    floats: DataType::Float,
    doubles: DataType::Double,
    decimals: DataType::BigDecimal { scale: 20 },
    booleans: DataType::Boolean,
    timestamps: DataType::Timestamp,
    strings: DataType::String,
    bytes: DataType::Bytes,
}
