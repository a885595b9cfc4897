//! Builds one Arrow column from values of any format.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Decimal256Type, Field, Float32Type, Float64Type, Int32Type, Int64Type,
    TimestampMillisecondType, i256,
};
use gamay_spec::DataType;

use super::coercion::{self, Misfit, TextKind};
use super::value::Value;

/// What a record said of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell {
    Absent,
    Null,
    Set,
    Unchanged,
}

pub(crate) struct ColumnBuilder {
    pub name: String,
    pub data_type: DataType,
    cells: Vec<Cell>,
    /// One for each row, or for each element in a multi-value column.
    values: Values,
    /// Where each row's elements start and end, in a multi-value column.
    lists: Option<Vec<i32>>,
}

impl ColumnBuilder {
    pub fn new(name: &str, data_type: DataType, multi_value: bool) -> Self {
        let text = |kind| Values::Text(kind, vec![0], String::new());
        let values = match data_type {
            DataType::Int => Values::Int(Vec::new()),
            DataType::Long => Values::Long(Vec::new()),
            DataType::Float => Values::Float(Vec::new()),
            DataType::Double => Values::Double(Vec::new()),
            DataType::BigDecimal { scale } => Values::Decimal(Vec::new(), scale),
            DataType::Boolean => Values::Boolean(Vec::new()),
            DataType::Timestamp => Values::Timestamp(Vec::new()),
            DataType::String => text(TextKind::String),
            DataType::Json => text(TextKind::Json),
            DataType::Uuid => text(TextKind::Uuid),
            DataType::Map => text(TextKind::Map),
            DataType::Bytes => Values::Bytes(vec![0], Vec::new()),
        };
        Self { name: name.to_owned(), data_type, cells: Vec::new(), values, lists: multi_value.then(|| vec![0]) }
    }

    /// Makes a JSON column hold each value's own JSON text, as a source field must.
    pub fn keeping_any_value(mut self) -> Self {
        if let Values::Text(kind @ TextKind::Json, ..) = &mut self.values {
            *kind = TextKind::AnyValue;
        }
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn cell(&self, row: usize) -> Cell {
        self.cells.get(row).copied().unwrap_or(Cell::Absent)
    }

    pub fn is_multi_value(&self) -> bool {
        self.lists.is_some()
    }

    /// Whether an array is one value to this column, and not a list of them.
    #[inline]
    pub fn takes_arrays_whole(&self) -> bool {
        self.lists.is_none() && self.data_type == DataType::Json
    }

    /// Adds a row that holds `value`, or NULL if the value does not fit.
    #[inline(always)]
    pub fn push(&mut self, value: &Value) -> Result<(), Misfit> {
        if self.lists.is_some() {
            self.push_empty(Cell::Null);
            return self.push_element(0, value);
        }
        let pushed = self.values.push(value);
        match pushed {
            Ok(true) => self.cells.push(Cell::Set),
            _ => self.push_empty(Cell::Null),
        }
        pushed.map(drop)
    }

    /// Adds a row that holds NULL.
    #[inline]
    pub fn push_empty(&mut self, cell: Cell) {
        self.cells.push(cell);
        match &mut self.lists {
            Some(lists) => lists.push(self.values.len() as i32),
            None => self.values.resize(self.cells.len()),
        }
    }

    /// Adds an array's element at `index` to the last row, which began as NULL.
    pub fn push_element(&mut self, index: usize, value: &Value) -> Result<(), Misfit> {
        let row = self.len() - 1;
        match &mut self.lists {
            Some(lists) => {
                if self.values.push(value)? {
                    lists[row + 1] += 1;
                    self.cells[row] = Cell::Set;
                }
                Ok(())
            }
            None if index == 0 => {
                self.resize(row);
                self.push(value)
            }
            None => Err(Misfit::SeveralValues),
        }
    }

    /// Adds a copy of `row`, and returns its size in bytes.
    pub fn repeat(&mut self, row: usize) -> usize {
        self.cells.push(self.cells[row]);
        let elements = self.lists.as_ref().map_or(row..row + 1, |lists| span(lists, row));
        let bytes = elements.map(|element| self.values.repeat(element)).sum();
        if let Some(lists) = &mut self.lists {
            lists.push(self.values.len() as i32);
        }
        bytes
    }

    /// Drops the last rows, or adds rows in which the column is absent.
    pub fn resize(&mut self, rows: usize) {
        self.cells.resize(rows, Cell::Absent);
        match &mut self.lists {
            Some(lists) => self.values.resize(resize_offsets(lists, rows)),
            None => self.values.resize(rows),
        }
    }

    pub fn rows_where(&self, test: impl Fn(Cell) -> bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.cells.len(), |row| test(self.cells[row]))
    }

    pub fn is_all_set(&self) -> bool {
        self.cells.iter().fold(true, |all, &cell| all & (cell == Cell::Set))
    }

    pub fn mismatch(&self, value: Value, reason: impl std::fmt::Display) -> String {
        let type_name = match self.data_type {
            DataType::BigDecimal { scale } => format!("BIG_DECIMAL with scale {scale}"),
            other => format!("{other:?}").to_uppercase(),
        };
        format!("column `{}` ({type_name}) cannot hold {}: {reason}", self.name, value.excerpt())
    }

    /// Hands over the rows, and leaves room for as many again.
    pub fn finish(&mut self) -> ArrayRef {
        let nulls = (!self.is_all_set()).then(|| NullBuffer::new(self.rows_where(|cell| cell == Cell::Set)));
        self.cells.clear();
        match &mut self.lists {
            Some(lists) => {
                let field = Arc::new(Field::new_list_field(self.data_type.arrow(), true));
                Arc::new(ListArray::new(field, take_offsets(lists), self.values.finish(self.data_type, None), nulls))
            }
            None => self.values.finish(self.data_type, nulls),
        }
    }
}

// An explicit tag is quicker to match on than one hidden in a field.
#[repr(u8)]
enum Values {
    Int(Vec<i32>),
    Long(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(Vec<i256>, i8),
    Boolean(Vec<bool>),
    Timestamp(Vec<i64>),
    Text(TextKind, Vec<i32>, String),
    Bytes(Vec<i32>, Vec<u8>),
}

/// Matches on [`Values`], with one arm for all the variants of fixed width.
macro_rules! match_values {
    ($this:expr, $values:ident => $fixed:expr, $($pattern:pat => $arm:expr),+ $(,)?) => {
        match $this {
            Values::Int($values) => $fixed,
            Values::Long($values) | Values::Timestamp($values) => $fixed,
            Values::Float($values) => $fixed,
            Values::Double($values) => $fixed,
            Values::Decimal($values, _) => $fixed,
            Values::Boolean($values) => $fixed,
            $($pattern => $arm),+
        }
    };
}

/// Half of what Arrow's offsets reach, which leaves room for the copies that one record's unnesting makes.
const MAX_BYTES: usize = 1 << 30;

impl Values {
    /// False where the value amounts to NULL, and nothing was added.
    #[inline(always)]
    fn push(&mut self, value: &Value) -> Result<bool, Misfit> {
        if matches!(value, Value::Null) {
            return Ok(false);
        }
        match self {
            Self::Int(values) => values.push(coercion::to_int(value)?),
            Self::Long(values) => values.push(coercion::to_long(value)?),
            Self::Float(values) => return Ok(coercion::to_float(value)?.map(|float| values.push(float)).is_some()),
            Self::Double(values) => return Ok(coercion::to_double(value)?.map(|float| values.push(float)).is_some()),
            Self::Decimal(values, scale) => values.push(coercion::to_decimal(*value, *scale)?),
            Self::Boolean(values) => values.push(coercion::to_boolean(value)?),
            Self::Timestamp(values) => values.push(coercion::to_timestamp(value)?),
            Self::Text(kind, offsets, data) => {
                let start = data.len();
                coercion::write_text(*kind, value, data)?;
                push_offset(offsets, data.len()).inspect_err(|_| data.truncate(start))?;
            }
            Self::Bytes(offsets, data) => {
                let start = data.len();
                coercion::write_bytes(*value, data)?;
                push_offset(offsets, data.len()).inspect_err(|_| data.truncate(start))?;
            }
        }
        Ok(true)
    }

    #[inline]
    fn len(&self) -> usize {
        match_values!(self, values => values.len(), Self::Text(_, offsets, _) | Self::Bytes(offsets, _) => offsets.len() - 1)
    }

    fn resize(&mut self, len: usize) {
        match_values!(self,
            values => values.resize(len, Default::default()),
            Self::Text(_, offsets, data) => data.truncate(resize_offsets(offsets, len)),
            Self::Bytes(offsets, data) => data.truncate(resize_offsets(offsets, len)),
        )
    }

    fn repeat(&mut self, index: usize) -> usize {
        let repeat_offset = |offsets: &mut Vec<i32>| {
            let bytes = span(offsets, index).len();
            offsets.push(offsets[offsets.len() - 1] + bytes as i32);
            bytes + size_of::<i32>()
        };
        match_values!(self,
            values => {
                values.push(values[index]);
                size_of_val(&values[index])
            },
            Self::Text(_, offsets, data) => {
                data.extend_from_within(span(offsets, index));
                repeat_offset(offsets)
            },
            Self::Bytes(offsets, data) => {
                data.extend_from_within(span(offsets, index));
                repeat_offset(offsets)
            },
        )
    }

    fn finish(&mut self, data_type: DataType, nulls: Option<NullBuffer>) -> ArrayRef {
        fn primitive<T: ArrowPrimitiveType>(
            values: &mut Vec<T::Native>,
            data_type: DataType,
            nulls: Option<NullBuffer>,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls).with_data_type(data_type.arrow()))
        }
        match self {
            Self::Int(values) => primitive::<Int32Type>(values, data_type, nulls),
            Self::Long(values) => primitive::<Int64Type>(values, data_type, nulls),
            Self::Float(values) => primitive::<Float32Type>(values, data_type, nulls),
            Self::Double(values) => primitive::<Float64Type>(values, data_type, nulls),
            Self::Decimal(values, _) => primitive::<Decimal256Type>(values, data_type, nulls),
            Self::Timestamp(values) => primitive::<TimestampMillisecondType>(values, data_type, nulls),
            Self::Boolean(values) => {
                let bits = BooleanBuffer::collect_bool(values.len(), |index| values[index]);
                values.clear();
                Arc::new(BooleanArray::new(bits, nulls))
            }
            Self::Text(_, offsets, data) => {
                let data = std::mem::replace(data, String::with_capacity(next_capacity(data.len())));
                Arc::new(StringArray::new(take_offsets(offsets), data.into_bytes().into(), nulls))
            }
            Self::Bytes(offsets, data) => Arc::new(BinaryArray::new(take_offsets(offsets), take(data).into(), nulls)),
        }
    }
}

#[inline]
fn push_offset(offsets: &mut Vec<i32>, end: usize) -> Result<(), Misfit> {
    if end > MAX_BYTES {
        return Err(Misfit::BatchTooLarge);
    }
    offsets.push(end as i32);
    Ok(())
}

fn span(offsets: &[i32], index: usize) -> Range<usize> {
    offsets[index] as usize..offsets[index + 1] as usize
}

/// Returns the new end.
fn resize_offsets(offsets: &mut Vec<i32>, len: usize) -> usize {
    offsets.resize(len + 1, offsets[offsets.len() - 1]);
    offsets[len] as usize
}

/// The next batch is likely to be about as large as the last.
fn next_capacity(len: usize) -> usize {
    len + len / 8
}

pub(crate) fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(values, Vec::with_capacity(next_capacity(values.len())))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}
