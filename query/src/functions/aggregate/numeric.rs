//! Aggregates whose state is a few numbers: sums, moments and histograms.

use arrow::array::Float64Array;
use arrow::datatypes::DataType::{self, Decimal256, Float64, Int64};
use arrow::datatypes::{Decimal256Type, DecimalType, i256};
use bytemuck::Pod;
use datafusion::common::{Result, ScalarValue};
use itertools::Itertools;

use super::summary::{Groups, Item, Summary};
use super::values::list;
use super::{Aggregate, Setup, Traits, aggregate};
use crate::functions::parameter::Param::{Any, Decimal, Double, Long, Number, Setting};
use crate::functions::scalar::Returns;
use crate::functions::{convert, fail};

const MAX_BINS: usize = 10_000;

pub(super) fn functions() -> Vec<Aggregate> {
    let distinct = Traits { distinct: true, ..Traits::default() };
    vec![
        aggregate("sumLong", &[Long], Int64, |_| Ok(SumLong.boxed())).also("sumInt"),
        aggregate("sumMV", &[Number], Returns::FIRST_ARGUMENT, sum),
        aggregate("distinctSum", &[Number], Returns::FIRST_ARGUMENT, sum).with(distinct),
        aggregate("sumPrecision", &[Decimal], Returns::FIRST_ARGUMENT, sum),
        aggregate("avgMV", &[Double], Float64, average),
        aggregate("distinctAvg", &[Double], Float64, average).with(distinct),
        aggregate("countMV", &[Any], Int64, |_| {
            let merge = |count: &mut i64, other| *count += other;
            Ok(Fold { start: 0, one: |_: Item| 1, merge, finish: |count| Ok(ScalarValue::Int64(Some(count))) }.boxed())
        })
        .counts(),
        aggregate("minMaxRange", &[Double], Float64, |_| {
            let merge = |range: &mut [f64; 2], [low, high]: [f64; 2]| *range = [range[0].min(low), range[1].max(high)];
            let finish = |[low, high]: [f64; 2]| Ok((low <= high).then_some(high - low).into());
            let start = [f64::INFINITY, f64::NEG_INFINITY];
            Ok(Fold { start, one: |item: Item| [item.double(); 2], merge, finish }.boxed())
        }),
        aggregate("skewness", &[Double], Float64, |_| {
            moments(3.0, |[n, _, m2, m3, _]| n * m3 / ((n - 1.0) * (n - 2.0) * (m2 / (n - 1.0)).powf(1.5)))
        }),
        aggregate("kurtosis", &[Double], Float64, |_| {
            moments(4.0, |[n, _, m2, _, m4]| {
                (n - 1.0) * (n * (n + 1.0) * m4 / (m2 * m2) - 3.0 * (n - 1.0)) / ((n - 2.0) * (n - 3.0))
            })
        }),
        aggregate("histogram", &[Double, Setting], DataType::new_list(Float64, true), histogram)
            .optional(&[Setting, Setting]),
    ]
}

/// A summary whose state is plain data, and to which a value adds as the state of that one value would.
struct Fold<T, One, Merge, Finish> {
    start: T,
    one: One,
    merge: Merge,
    finish: Finish,
}

impl<T, One, Merge, Finish> Summary for Fold<T, One, Merge, Finish>
where
    T: Pod + Send + Sync,
    One: Fn(Item) -> T + Send + Sync + 'static,
    Merge: Fn(&mut T, T) + Send + Sync + 'static,
    Finish: Fn(T) -> Result<ScalarValue> + Send + Sync + 'static,
{
    type State = T;

    fn start(&self) -> Result<T> {
        Ok(self.start)
    }

    #[inline]
    fn add(&self, state: &mut T, item: Item) -> Result<()> {
        (self.merge)(state, (self.one)(item));
        Ok(())
    }

    fn save(&self, state: &mut T, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(bytemuck::bytes_of(state));
        Ok(())
    }

    fn merge(&self, state: &mut T, saved: &[u8]) -> Result<()> {
        (self.merge)(state, bytemuck::try_pod_read_unaligned(saved).map_err(fail)?);
        Ok(())
    }

    fn finish(&self, state: &mut T) -> Result<ScalarValue> {
        (self.finish)(*state)
    }
}

/// Exact: only a final sum that a LONG cannot hold is an error.
struct SumLong;

impl Summary for SumLong {
    /// The sum, and the count of values.
    type State = (i128, u64);

    const REMOVES: bool = true;

    fn start(&self) -> Result<Self::State> {
        Ok((0, 0))
    }

    #[inline]
    fn add(&self, (sum, count): &mut Self::State, item: Item) -> Result<()> {
        (*sum, *count) = (*sum + i128::from(item.long()), *count + 1);
        Ok(())
    }

    fn remove(&self, (sum, count): &mut Self::State, item: Item) -> Result<()> {
        (*sum, *count) = (*sum - i128::from(item.long()), *count - 1);
        Ok(())
    }

    fn save(&self, (sum, count): &mut Self::State, out: &mut Vec<u8>) -> Result<()> {
        out.extend((*count > 0).then(|| sum.to_le_bytes()).into_iter().flatten());
        Ok(())
    }

    fn merge(&self, (sum, count): &mut Self::State, saved: &[u8]) -> Result<()> {
        if let Ok(other) = saved.try_into() {
            (*sum, *count) = (*sum + i128::from_le_bytes(other), *count + 1);
        }
        Ok(())
    }

    fn finish(&self, &mut (sum, count): &mut Self::State) -> Result<ScalarValue> {
        let overflow = |_| fail(format!("the sum {sum} overflows a LONG; cast the values to DOUBLE or BIG_DECIMAL"));
        Ok((count > 0).then(|| i64::try_from(sum).map_err(overflow)).transpose()?.into())
    }
}

fn sum(setup: &Setup) -> Result<Box<dyn Groups>> {
    match setup.value_type {
        Int64 => Ok(SumLong.boxed()),
        Decimal256(precision, scale) => Ok(sum_decimals(precision, scale)),
        _ => Ok(sum_doubles(|sum, _| sum)),
    }
}

fn average(_: &Setup) -> Result<Box<dyn Groups>> {
    Ok(sum_doubles(|sum, count| sum / count))
}

fn sum_doubles(finish: fn(f64, f64) -> f64) -> Box<dyn Groups> {
    let merge = |total: &mut [f64; 2], [sum, count]: [f64; 2]| *total = [total[0] + sum, total[1] + count];
    let finish = move |[sum, count]: [f64; 2]| Ok((count > 0.0).then(|| finish(sum, count)).into());
    Fold { start: [0.0; 2], one: |item: Item| [item.double(), 1.0], merge, finish }.boxed()
}

/// The state is the sum's two halves and a mark, which is 0 for no values and saturates on overflow.
fn sum_decimals(precision: u8, scale: i8) -> Box<dyn Groups> {
    const OVERFLOWED: i128 = 2;
    let pack = |sum: i256, mark| [sum.to_parts().0.cast_signed(), sum.to_parts().1, mark];
    let unpack = |[low, high, _]: [i128; 3]| i256::from_parts(low.cast_unsigned(), high);
    let one = move |item: Item| if let Item::Decimal(number) = item { pack(number, 1) } else { [0; 3] };
    let merge = move |total: &mut [i128; 3], other: [i128; 3]| {
        let sum = unpack(*total).checked_add(unpack(other));
        *total = sum.map_or([0, 0, OVERFLOWED], |sum| pack(sum, total[2].max(other[2])));
    };
    let finish = move |total: [i128; 3]| {
        if total[2] == OVERFLOWED || !Decimal256Type::is_valid_decimal_precision(unpack(total), precision) {
            return Err(fail(format!("the sum overflows a {}", convert::type_name(&Decimal256(precision, scale)))));
        }
        Ok(ScalarValue::Decimal256((total[2] > 0).then(|| unpack(total)), precision, scale))
    };
    Fold { start: [0; 3], one, merge, finish }.boxed()
}

/// A statistic of the count, the mean and the sums of the second to fourth powers of deviations (Pébay, 2008).
fn moments(fewest: f64, statistic: fn([f64; 5]) -> f64) -> Result<Box<dyn Groups>> {
    let merge = |state: &mut [f64; 5], [nb, mean_b, m2b, m3b, m4b]: [f64; 5]| {
        let [na, mean_a, m2a, m3a, m4a] = *state;
        let (n, delta) = (na + nb, mean_b - mean_a);
        let step = delta / n.max(1.0);
        let spread = delta * step * na * nb;
        *state = [
            n,
            mean_a + step * nb,
            m2a + m2b + spread,
            m3a + m3b + spread * step * (na - nb) + 3.0 * step * (na * m2b - nb * m2a),
            m4a + m4b
                + spread * step * step * (na * na - na * nb + nb * nb)
                + 6.0 * step * step * (na * na * m2b + nb * nb * m2a)
                + 4.0 * step * (na * m3b - nb * m3a),
        ];
    };
    let finish = move |state: [f64; 5]| {
        Ok((state[0] >= fewest).then(|| if state[2] == 0.0 { 0.0 } else { statistic(state) }).into())
    };
    Ok(Fold { start: [0.0; 5], one: |item: Item| [1.0, item.double(), 0.0, 0.0, 0.0], merge, finish }.boxed())
}

/// Each bin holds its lower edge, and the last its upper edge too.
struct Histogram {
    edges: Vec<f64>,
}

/// `histogram(x, low, high, bins)` or `histogram(x, ARRAY[edges])`.
fn histogram(Setup { settings, .. }: &Setup) -> Result<Box<dyn Groups>> {
    let edges: Vec<f64> = if settings.get(2).is_some() {
        let (low, high, bins): (f64, f64, usize) = (settings.parse(1)?, settings.parse(2)?, settings.parse(3)?);
        let inner = (0..bins.min(MAX_BINS + 1)).map(|bin| low + (high - low) * bin as f64 / bins as f64);
        inner.chain([high]).collect()
    } else {
        let edges = settings.text(1)?.trim_matches(['[', ']']).split(',');
        edges.map(|edge| edge.trim_matches(['"', '\\', ' ']).parse()).try_collect().map_err(fail)?
    };
    if !(2..=MAX_BINS + 1).contains(&edges.len()) || !edges.is_sorted_by(|low, high| low < high) {
        return Err(fail(format!("it needs from 1 to {MAX_BINS} bins, with edges that rise")));
    }
    Ok(Histogram { edges }.boxed())
}

impl Summary for Histogram {
    /// Empty until the first value.
    type State = Vec<f64>;

    fn start(&self) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    fn add(&self, counts: &mut Vec<f64>, item: Item) -> Result<()> {
        let (value, bins) = (item.double(), self.edges.len() - 1);
        counts.resize(bins, 0.0);
        if (self.edges[0]..=self.edges[bins]).contains(&value) {
            counts[self.edges[..bins].partition_point(|&edge| edge <= value) - 1] += 1.0;
        }
        Ok(())
    }

    fn save(&self, counts: &mut Vec<f64>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(bytemuck::cast_slice(counts));
        Ok(())
    }

    fn merge(&self, counts: &mut Vec<f64>, saved: &[u8]) -> Result<()> {
        let others: Vec<f64> = bytemuck::pod_collect_to_vec(saved);
        counts.resize(counts.len().max(others.len()), 0.0);
        counts.iter_mut().zip(others).for_each(|(count, other)| *count += other);
        Ok(())
    }

    fn finish(&self, counts: &mut Vec<f64>) -> Result<ScalarValue> {
        Ok(list(std::sync::Arc::new(Float64Array::from(counts.clone()))))
    }

    fn heap_bytes(counts: &Vec<f64>) -> usize {
        counts.capacity() * size_of::<f64>()
    }
}
