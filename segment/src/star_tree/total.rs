//! The total of one column over some rows. Its sum is an exact integer, so a row can be taken out again without a trace.

use bytemuck::{Pod, Zeroable};
use gamay_spec::DataType;

use crate::cells::number_of_word;

const FRACTION_BITS: u32 = 52;
/// A mantissa that is shifted by less than this can be added 2^32 times within an `i128`.
const WINDOW: usize = 42;
/// The exponents that a window can start at: its unit is a normal number, and none of its sums is infinite.
const WINDOW_STARTS: std::ops::Range<usize> = 53..2046 - 32 - WINDOW;

/// How a column's words become integers. Floats are multiples of one power of two, which covers 12 decimal orders of
/// magnitude; the others, NaN and the infinities have no integer.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub data_type: DataType,
    /// For floats, the least biased exponent that has integers.
    pub least_exponent: usize,
}

impl Scale {
    /// The scale that has integers for the most of `words`.
    pub fn fitting(data_type: DataType, words: impl Iterator<Item = i64>) -> Self {
        let mut scale = Self { data_type, least_exponent: WINDOW_STARTS.start };
        if !scale.is_exact() {
            let mut counts = [0usize; 2048];
            words.for_each(|word| counts[exponent_of(number_of_word(word, data_type))] += 1);
            let best = WINDOW_STARTS.max_by_key(|&start| counts[start..start + WINDOW].iter().sum::<usize>());
            scale.least_exponent = best.unwrap_or(WINDOW_STARTS.start);
        }
        scale
    }

    /// Whether the words are their own integers.
    pub fn is_exact(self) -> bool {
        !matches!(self.data_type, DataType::Float | DataType::Double)
    }

    #[inline]
    pub fn integer(self, word: i64) -> Option<i128> {
        if self.is_exact() || word == 0 {
            return Some(word.into());
        }
        let value = number_of_word(word, self.data_type);
        let shift = exponent_of(value).checked_sub(self.least_exponent).filter(|&shift| shift < WINDOW)?;
        let magnitude = i128::from((value.to_bits() & ((1 << FRACTION_BITS) - 1)) | (1 << FRACTION_BITS)) << shift;
        Some(if value < 0.0 { -magnitude } else { magnitude })
    }

    /// The nearest double.
    pub fn double(self, integer: i128) -> f64 {
        let unit = f64::from_bits((self.least_exponent as u64 - u64::from(FRACTION_BITS)) << FRACTION_BITS);
        integer as f64 * if self.is_exact() { 1.0 } else { unit }
    }
}

#[inline]
fn exponent_of(value: f64) -> usize {
    (value.to_bits() >> FRACTION_BITS) as usize & 0x7ff
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Total {
    /// Of the values that are not NULL.
    pub count: i64,
    /// An `i128`, which a file does not align.
    sum: [u64; 2],
    /// Words. One that is no longer known lies at the far end of the range.
    pub min: i64,
    pub max: i64,
}

impl Total {
    pub const EMPTY: Self = Self { count: 0, sum: [0; 2], min: i64::MAX, max: i64::MIN };

    #[inline]
    pub fn of(word: i64, integer: i128) -> Self {
        Self { count: 1, sum: bytemuck::cast(integer), min: word, max: word }
    }

    #[inline]
    pub fn sum(&self) -> i128 {
        bytemuck::cast(self.sum)
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        (self.count, self.sum) = (self.count + other.count, bytemuck::cast(self.sum() + other.sum()));
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
    }

    #[inline]
    pub fn subtract(&mut self, other: &Self) {
        (self.count, self.sum) = (self.count - other.count, bytemuck::cast(self.sum() - other.sum()));
        self.min = if other.min == self.min { i64::MIN } else { self.min };
        self.max = if other.max == self.max { i64::MAX } else { self.max };
    }

    pub fn knows_extremes(&self) -> bool {
        self.count == 0 || (self.min > i64::MIN && self.max < i64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::word_of_double;

    #[test]
    fn the_commonest_magnitudes_have_exact_integers_and_the_rest_none() {
        let (usual, odd) = ([0.0, 0.01, -0.1, 7.3, 99_999.99, -1e9], [1e300, 5e-324, f64::NAN, f64::NEG_INFINITY]);
        let scale = Scale::fitting(DataType::Double, usual.into_iter().chain(odd).map(word_of_double));
        let round_trip = |value| scale.integer(word_of_double(value)).map(|integer| scale.double(integer));
        assert_eq!(usual.map(round_trip), usual.map(Some));
        assert_eq!(odd.map(round_trip), [None; 4]);
    }
}
