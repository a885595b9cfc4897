//! A batch of one column in the two forms that segments store: words and byte strings. Both sort as the values do.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType as ArrowType, *};
use arrow::error::ArrowError;
use gamay_spec::DataType;

use crate::encoding::{double_of, word_of_double};

/// One value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cell<'a> {
    Word(i64),
    Bytes(&'a [u8]),
}

#[derive(Clone)]
pub(crate) enum Flat {
    Words(ScalarBuffer<i64>),
    Bytes(BinaryArray),
}

#[derive(Clone)]
pub(crate) struct Cells {
    /// `None` if no row is NULL.
    pub nulls: Option<NullBuffer>,
    /// For a multi-value column, where each row's values start, from 0. A NULL row has none.
    pub offsets: Option<OffsetBuffer<i32>>,
    pub values: Flat,
}

pub(crate) fn is_word(data_type: DataType) -> bool {
    use DataType::*;
    matches!(data_type, Int | Long | Float | Double | Boolean | Timestamp)
}

/// For arithmetic on versions and times.
pub(crate) fn number_of_word(word: i64, data_type: DataType) -> f64 {
    match data_type {
        DataType::Double => double_of(word),
        DataType::Float => float_of(word).into(),
        _ => word as f64,
    }
}

impl Cells {
    pub fn from_arrow(array: &dyn Array) -> Result<Self, ArrowError> {
        let Some(list) = array.as_list_opt::<i32>() else {
            let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
            return Ok(Self { nulls, offsets: None, values: Flat::from_arrow(array)? });
        };
        let span = |row: usize| list.offsets()[row] as u32..list.offsets()[row + 1] as u32;
        let spans = (0..list.len()).map(|row| if list.is_valid(row) { span(row) } else { 0..0 });
        let offsets = OffsetBuffer::from_lengths(spans.clone().map(|span| span.len()));
        let values = match offsets[list.len()] as usize == list.values().len() {
            true => list.values().clone(),
            false => arrow::compute::take(list.values(), &UInt32Array::from_iter_values(spans.flatten()), None)?,
        };
        Ok(Self::lists(offsets, Flat::from_arrow(&values)?))
    }

    pub fn lists(offsets: OffsetBuffer<i32>, values: Flat) -> Self {
        let filled = BooleanBuffer::collect_bool(offsets.len() - 1, |row| offsets[row] < offsets[row + 1]);
        let nulls = Some(NullBuffer::new(filled)).filter(|nulls| nulls.null_count() > 0);
        Self { nulls, offsets: Some(offsets), values }
    }

    pub fn words(words: Vec<i64>) -> Self {
        Self { nulls: None, offsets: None, values: Flat::Words(words.into()) }
    }

    pub fn into_arrow(self, data_type: DataType) -> Result<ArrayRef, ArrowError> {
        let Some(offsets) = self.offsets else { return self.values.into_arrow(data_type, self.nulls) };
        let item = Arc::new(Field::new_list_field(data_type.arrow(), true));
        Ok(Arc::new(ListArray::try_new(item, offsets, self.values.into_arrow(data_type, None)?, self.nulls)?))
    }

    pub fn rows(&self) -> usize {
        self.offsets.as_ref().map_or(self.values.len(), |offsets| offsets.len() - 1)
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The value of a single-value column.
    #[inline]
    pub fn get(&self, row: usize) -> Option<Cell<'_>> {
        (!self.is_null(row)).then(|| self.values.get(row))
    }

    /// Where a row's values are in `values`; nowhere for NULL.
    #[inline]
    pub fn span(&self, row: usize) -> Range<usize> {
        match &self.offsets {
            Some(offsets) => offsets[row] as usize..offsets[row + 1] as usize,
            None => row..row + usize::from(!self.is_null(row)),
        }
    }
}

impl Flat {
    fn from_arrow(array: &dyn Array) -> Result<Self, ArrowError> {
        fn words<T: ArrowPrimitiveType>(array: &dyn Array, word: impl Fn(T::Native) -> i64) -> Flat {
            Flat::Words(array.as_primitive::<T>().values().iter().map(|&value| word(value)).collect())
        }
        Ok(match array.data_type() {
            ArrowType::Int32 => words::<Int32Type>(array, i64::from),
            ArrowType::Int64 => Self::Words(array.as_primitive::<Int64Type>().values().clone()),
            ArrowType::Timestamp(TimeUnit::Millisecond, _) => words::<TimestampMillisecondType>(array, |ms| ms),
            // Adding zero turns -0.0, which equals 0.0, into it.
            ArrowType::Float32 => {
                words::<Float32Type>(array, |value| flip_float((value + 0.0).to_bits() as i32).into())
            }
            ArrowType::Float64 => words::<Float64Type>(array, |value| word_of_double(value + 0.0)),
            ArrowType::Boolean => Self::Words(array.as_boolean().values().iter().map(i64::from).collect()),
            ArrowType::Utf8 => Self::Bytes(array.as_string::<i32>().clone().into()),
            ArrowType::Binary => Self::Bytes(array.as_binary::<i32>().clone()),
            ArrowType::Decimal256(..) => {
                let values = array.as_primitive::<Decimal256Type>().values();
                Self::Bytes(BinaryArray::from_iter_values(values.iter().map(|&value| encode_decimal(value))))
            }
            other => return Err(ArrowError::InvalidArgumentError(format!("a column cannot hold {other}"))),
        })
    }

    pub fn into_arrow(self, data_type: DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
        fn array<T: ArrowPrimitiveType>(values: ScalarBuffer<T::Native>, nulls: Option<NullBuffer>) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(values, nulls))
        }
        Ok(match (self, data_type) {
            (Self::Words(words), DataType::Int) => array::<Int32Type>(words.iter().map(|&w| w as i32).collect(), nulls),
            (Self::Words(words), DataType::Timestamp) => array::<TimestampMillisecondType>(words, nulls),
            (Self::Words(words), DataType::Float) => {
                array::<Float32Type>(words.iter().map(|&w| float_of(w)).collect(), nulls)
            }
            (Self::Words(words), DataType::Double) => {
                array::<Float64Type>(Vec::from(words).into_iter().map(double_of).collect::<Vec<_>>().into(), nulls)
            }
            (Self::Words(words), DataType::Boolean) => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(words.len(), |at| words[at] != 0), nulls))
            }
            (Self::Words(words), _) => array::<Int64Type>(words, nulls),
            (Self::Bytes(bytes), DataType::BigDecimal { .. }) => {
                let values = (0..bytes.len()).map(|at| decode_decimal(bytes.value(at))).collect();
                Arc::new(Decimal256Array::new(values, nulls).with_data_type(data_type.arrow()))
            }
            (Self::Bytes(bytes), _) => {
                let (offsets, values, _) = bytes.into_parts();
                match data_type {
                    DataType::Bytes => Arc::new(BinaryArray::try_new(offsets, values, nulls)?),
                    _ => Arc::new(StringArray::try_new(offsets, values, nulls)?),
                }
            }
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    #[inline]
    pub fn get(&self, at: usize) -> Cell<'_> {
        match self {
            Self::Words(words) => Cell::Word(words[at]),
            Self::Bytes(bytes) => Cell::Bytes(bytes.value(at)),
        }
    }
}

impl Cell<'_> {
    /// The value as indexes know it.
    #[inline]
    pub fn with_bytes<R>(self, with: impl FnOnce(&[u8]) -> R) -> R {
        match self {
            Self::Word(word) => with(&word.to_be_bytes()),
            Self::Bytes(bytes) => with(bytes),
        }
    }
}

fn float_of(word: i64) -> f32 {
    f32::from_bits(flip_float(word as i32) as u32)
}

fn flip_float(bits: i32) -> i32 {
    bits ^ (((bits >> 31) as u32) >> 1) as i32
}

/// A byte for sign and length, then the two's complement without the bytes that only repeat the sign.
fn encode_decimal(value: i256) -> Vec<u8> {
    let (bytes, fill) = (value.to_be_bytes(), if value.is_negative() { 0xff } else { 0 });
    let digits = &bytes[bytes.iter().take_while(|&&byte| byte == fill).count()..];
    [&[(0x80 + digits.len() as u8) ^ fill], digits].concat()
}

fn decode_decimal(encoded: &[u8]) -> i256 {
    let Some((&header, digits)) = encoded.split_first() else { return i256::ZERO };
    let mut bytes = [if header < 0x80 { 0xff } else { 0 }; 32];
    bytes[32 - digits.len()..].copy_from_slice(digits);
    i256::from_be_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_their_value_and_order() {
        let small = [-65537, -257, -256, -255, -2, -1, 0, 1, 127, 128, 255, 256, 65536].map(i256::from_i128);
        let values = [&[i256::MIN][..], &small, &[i256::MAX]].concat();
        let encoded: Vec<_> = values.iter().map(|&value| encode_decimal(value)).collect();
        assert!(encoded.is_sorted_by(|a, b| a < b));
        assert_eq!(encoded.iter().map(|bytes| decode_decimal(bytes)).collect::<Vec<_>>(), values);
    }
}
