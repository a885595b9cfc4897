//! DataFusion's accumulators over a summary: for one group, for many, and for a sliding window.

use std::fmt;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, take, take_arrays};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::summary::{Batch, Groups};
use crate::functions::parameter::{Param, Params};
use crate::functions::{convert, within};

/// What one call of an aggregate takes and gives.
#[derive(Debug)]
pub(super) struct Shape {
    pub name: String,
    pub params: Params,
    /// Columns past these are the keys of an `ORDER BY`.
    pub argument_count: usize,
    pub returns: DataType,
}

pub(super) struct Accumulating {
    pub shape: Arc<Shape>,
    pub groups: Box<dyn Groups>,
}

impl Accumulating {
    fn fresh(&self) -> Self {
        Self { shape: self.shape.clone(), groups: self.groups.fresh() }
    }

    fn named<T>(&mut self, work: impl FnOnce(&mut dyn Groups, &Shape) -> Result<T>) -> Result<T> {
        work(&mut *self.groups, &self.shape).map_err(|error| within(&self.shape.name, error))
    }

    /// Converts the arguments, gives each element of a multi-value its own row, and leaves out rows with a NULL.
    fn feed(
        &mut self,
        arguments: &[ArrayRef],
        (groups, group_count): (Option<&[usize]>, usize),
        filter: Option<&BooleanArray>,
        change: fn(&mut dyn Groups, &Batch) -> Result<()>,
    ) -> Result<()> {
        self.named(|states, shape| {
            states.grow(group_count)?;
            let passed = filter.map(|filter| NullBuffer::new(filter.values().clone()));
            let mut present = NullBuffer::union(passed.as_ref(), filter.and_then(Array::nulls));
            let (mut values, mut keys) = (arguments[0].clone(), Vec::new());
            for (index, argument) in arguments.iter().enumerate().skip(1) {
                match shape.params.get(index) {
                    _ if index >= shape.argument_count => keys.push(argument.clone()),
                    Param::Setting => {}
                    param => {
                        present = NullBuffer::union(present.as_ref(), argument.logical_nulls().as_ref());
                        keys.push(param.convert(argument)?);
                    }
                }
            }
            let mut element_groups: Option<Vec<usize>> = None;
            if convert::element(values.data_type()).is_some() {
                let lists = Param::Array.convert(&values)?;
                let lists = lists.as_list::<i32>();
                let rows = (0..).zip(lists.offsets().lengths()).flat_map(|(row, length)| repeat_n(row, length));
                let rows = UInt32Array::from_iter_values(rows);
                element_groups = groups.map(|groups| rows.values().iter().map(|&row| groups[row as usize]).collect());
                present = NullBuffer::union(present.as_ref(), lists.nulls())
                    .map(|present| take(&BooleanArray::from(present.into_inner()), &rows, None))
                    .transpose()?
                    .map(|present| NullBuffer::new(present.as_boolean().values().clone()));
                (values, keys) = (lists.values().clone(), take_arrays(&keys, &rows, None)?);
            }
            present = NullBuffer::union(present.as_ref(), values.logical_nulls().as_ref());
            keys.push(shape.params.get(0).convert(&values)?);
            let groups = element_groups.as_deref().or(groups);
            change(states, &Batch { columns: &keys, present: present.as_ref(), groups })
        })
    }

    fn absorb(&mut self, saved: &[ArrayRef], groups: Option<&[usize]>, group_count: usize) -> Result<()> {
        self.named(|states, _| states.grow(group_count).and_then(|()| states.merge(saved[0].as_binary(), groups)))
    }
}

impl fmt::Debug for Accumulating {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape.fmt(f)
    }
}

impl Accumulator for Accumulating {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.feed(arguments, (None, 1), None, |states, batch| states.add(batch))
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.feed(arguments, (None, 1), None, |states, batch| states.remove(batch))
    }

    fn supports_retract_batch(&self) -> bool {
        self.groups.removes()
    }

    fn merge_batch(&mut self, saved: &[ArrayRef]) -> Result<()> {
        self.absorb(saved, None, 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.groups.grow(1)?;
        Ok(vec![ScalarValue::try_from_array(&self.groups.save(EmitTo::All)?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.named(|states, shape| states.peek(&shape.returns))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.groups.size()
    }
}

impl GroupsAccumulator for Accumulating {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.feed(arguments, (Some(groups), group_count), filter, |states, batch| states.add(batch))
    }

    fn merge_batch(&mut self, saved: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.absorb(saved, Some(groups), group_count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.groups.save(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.named(|states, shape| states.finish(emit, &shape.returns))
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each_row, rows) = (self.fresh(), (0..arguments[0].len()).collect::<Vec<_>>());
        GroupsAccumulator::update_batch(&mut each_row, arguments, &rows, filter, rows.len())?;
        GroupsAccumulator::state(&mut each_row, EmitTo::All)
    }

    fn size(&self) -> usize {
        Accumulator::size(self)
    }
}

/// Keeps the rows of a window's frame, for summaries that cannot remove a value.
#[derive(Debug)]
pub(super) struct Sliding {
    pub template: Accumulating,
    pub frame: Vec<ArrayRef>,
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.frame = match self.frame.is_empty() {
            true => arguments.to_vec(),
            false => {
                self.frame.iter().zip(arguments).map(|(old, new)| concat(&[old, new])).collect::<Result<_, _>>()?
            }
        };
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for (column, gone) in self.frame.iter_mut().zip(arguments) {
            *column = column.slice(gone.len(), column.len() - gone.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut framed = self.template.fresh();
        if !self.frame.is_empty() {
            Accumulator::update_batch(&mut framed, &self.frame)?;
        }
        Accumulator::evaluate(&mut framed)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        datafusion::common::internal_err!("a window's frame is never split between partitions")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.frame.iter().map(Array::get_array_memory_size).sum::<usize>()
    }
}
