//! An aggregate as what it does with one value, and the loops that apply that to groups of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Decimal256Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMillisecondType, i256,
};
use arrow::row::RowConverter;
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::EmitTo;

use crate::functions::call::check_batch_size;
use crate::functions::convert;

/// One value that is not NULL.
#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i256),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// Each getter is for an argument of the matching parameter kind.
impl<'a> Item<'a> {
    #[inline]
    pub fn long(self) -> i64 {
        if let Self::Long(number) = self { number } else { unreachable!("the parameter is an integer") }
    }

    #[inline]
    pub fn double(self) -> f64 {
        if let Self::Double(number) = self { number } else { unreachable!("the parameter is a double") }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        if let Self::Bytes(bytes) = self { bytes } else { unreachable!("the summary has an encoder") }
    }
}

/// An aggregate with its settings. Its state travels between partitions as bytes.
pub(super) trait Summary: Send + Sync + 'static {
    type State: Send + Sync;

    /// Whether [`Self::remove`] works, which spares a sliding window from starting anew for each row.
    const REMOVES: bool = false;

    fn start(&self) -> Result<Self::State>;
    fn add(&self, state: &mut Self::State, item: Item) -> Result<()>;
    fn save(&self, state: &mut Self::State, out: &mut Vec<u8>) -> Result<()>;
    /// Takes in what [`Self::save`] wrote.
    fn merge(&self, state: &mut Self::State, saved: &[u8]) -> Result<()>;
    /// The result so far, or `ScalarValue::Null`. More values may follow.
    fn finish(&self, state: &mut Self::State) -> Result<ScalarValue>;

    fn remove(&self, _state: &mut Self::State, _item: Item) -> Result<()> {
        internal_err!("this aggregate cannot remove values")
    }

    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }

    /// With an encoder, each item is [`Item::Bytes`]: a whole row, in bytes that sort as the row does.
    fn encoder(&self) -> Option<&RowConverter> {
        None
    }

    fn boxed(self) -> Box<dyn Groups>
    where
        Self: Sized,
    {
        Box::new(States { summary: Arc::new(self), states: Vec::new(), heap_bytes: 0 })
    }
}

/// Converted arguments: sort keys first, and the value last.
pub(super) struct Batch<'a> {
    pub columns: &'a [ArrayRef],
    /// The rows that count, if not all.
    pub present: Option<&'a NullBuffer>,
    /// Each row's group, if there is more than one.
    pub groups: Option<&'a [usize]>,
}

/// The states of any summary, by group.
pub(super) trait Groups: Send + Sync {
    /// The same aggregate, with no groups.
    fn fresh(&self) -> Box<dyn Groups>;
    fn grow(&mut self, group_count: usize) -> Result<()>;
    fn add(&mut self, batch: &Batch) -> Result<()>;
    fn removes(&self) -> bool;
    fn remove(&mut self, batch: &Batch) -> Result<()>;
    fn merge(&mut self, saved: &LargeBinaryArray, groups: Option<&[usize]>) -> Result<()>;
    /// Takes groups out, as saved states.
    fn save(&mut self, emit: EmitTo) -> Result<ArrayRef>;
    /// Takes groups out, as results.
    fn finish(&mut self, emit: EmitTo, returns: &DataType) -> Result<ArrayRef>;
    /// The result so far of the first group, which stays.
    fn peek(&mut self, returns: &DataType) -> Result<ScalarValue>;
    fn size(&self) -> usize;
}

struct States<S: Summary> {
    summary: Arc<S>,
    states: Vec<S::State>,
    heap_bytes: usize,
}

impl<S: Summary> States<S> {
    /// Changes the state of each row's group, and keeps count of memory.
    #[inline]
    fn visit<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        (present, groups): (Option<&NullBuffer>, Option<&[usize]>),
        change: impl Fn(&S, &mut S::State, T) -> Result<()>,
    ) -> Result<()> {
        let at_start = self.heap_bytes;
        for (row, item) in items.enumerate() {
            if present.is_some_and(|present| present.is_null(row)) {
                continue;
            }
            let state = &mut self.states[groups.map_or(0, |groups| groups[row])];
            let before = S::heap_bytes(state);
            change(&self.summary, state, item)?;
            let after = S::heap_bytes(state);
            if after != before {
                self.heap_bytes = (self.heap_bytes + after).saturating_sub(before);
                // The query's memory limit is only consulted between batches. A vector may double within one.
                check_batch_size(self.heap_bytes.saturating_sub(at_start.saturating_mul(2)).saturating_sub(after))?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, batch: &Batch, change: impl Fn(&S, &mut S::State, Item) -> Result<()>) -> Result<()> {
        let rows = (batch.present, batch.groups);
        if let Some(encoder) = self.summary.encoder() {
            let encoded = encoder.convert_columns(batch.columns)?;
            return self.visit(encoded.iter().map(|row| Item::Bytes(row.data())), rows, change);
        }
        let Some(values) = batch.columns.last() else { return Ok(()) };
        macro_rules! numbers {
            ($arrow:ty, $item:path) => {
                self.visit(values.as_primitive::<$arrow>().values().iter().map(|&v| $item(v.into())), rows, change)
            };
        }
        match values.data_type() {
            DataType::Null => Ok(()),
            DataType::Int32 => numbers!(Int32Type, Item::Long),
            DataType::Int64 => numbers!(Int64Type, Item::Long),
            DataType::Timestamp(..) => numbers!(TimestampMillisecondType, Item::Long),
            DataType::Float32 => numbers!(Float32Type, Item::Float),
            DataType::Float64 => numbers!(Float64Type, Item::Double),
            DataType::Decimal256(..) => numbers!(Decimal256Type, Item::Decimal),
            DataType::Boolean => {
                self.visit(values.as_boolean().values().iter().map(|flag| Item::Long(flag.into())), rows, change)
            }
            DataType::Utf8 => {
                let texts = values.as_string::<i32>().iter();
                self.visit(texts.map(|text| Item::Text(text.unwrap_or_default())), rows, change)
            }
            DataType::Binary => {
                let blobs = values.as_binary::<i32>().iter();
                self.visit(blobs.map(|bytes| Item::Bytes(bytes.unwrap_or_default())), rows, change)
            }
            other => exec_err!("cannot aggregate values of type {}", convert::type_name(other)),
        }
    }

    fn take(&mut self, emit: EmitTo) -> Vec<S::State> {
        let taken = emit.take_needed(&mut self.states);
        self.heap_bytes = self.heap_bytes.saturating_sub(taken.iter().map(S::heap_bytes).sum());
        taken
    }
}

fn typed(result: ScalarValue, returns: &DataType) -> Result<ScalarValue> {
    if result == ScalarValue::Null { returns.try_into() } else { Ok(result) }
}

impl<S: Summary> Groups for States<S> {
    fn fresh(&self) -> Box<dyn Groups> {
        Box::new(Self { summary: self.summary.clone(), states: Vec::new(), heap_bytes: 0 })
    }

    fn grow(&mut self, group_count: usize) -> Result<()> {
        while self.states.len() < group_count {
            let state = self.summary.start()?;
            self.heap_bytes += S::heap_bytes(&state);
            self.states.push(state);
        }
        Ok(())
    }

    fn add(&mut self, batch: &Batch) -> Result<()> {
        self.apply(batch, S::add)
    }

    fn removes(&self) -> bool {
        S::REMOVES
    }

    fn remove(&mut self, batch: &Batch) -> Result<()> {
        if S::REMOVES { self.apply(batch, S::remove) } else { internal_err!("this aggregate cannot remove values") }
    }

    fn merge(&mut self, saved: &LargeBinaryArray, groups: Option<&[usize]>) -> Result<()> {
        self.visit(saved.iter().map(Option::unwrap_or_default), (saved.nulls(), groups), S::merge)
    }

    fn save(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for mut state in self.take(emit) {
            self.summary.save(&mut state, &mut bytes)?;
            offsets.push(bytes.len() as i64);
        }
        Ok(Arc::new(LargeBinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?))
    }

    fn finish(&mut self, emit: EmitTo, returns: &DataType) -> Result<ArrayRef> {
        let (mut results, mut heap_bytes) = (Vec::new(), 0);
        for mut state in self.take(emit) {
            let result = typed(self.summary.finish(&mut state)?, returns)?;
            if !returns.is_primitive() {
                heap_bytes += result.size() - size_of::<ScalarValue>();
                check_batch_size(heap_bytes)?;
            }
            results.push(result);
        }
        if results.is_empty() { Ok(new_empty_array(returns)) } else { ScalarValue::iter_to_array(results) }
    }

    fn peek(&mut self, returns: &DataType) -> Result<ScalarValue> {
        self.grow(1)?;
        typed(self.summary.finish(&mut self.states[0])?, returns)
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<S::State>() + self.heap_bytes
    }
}
