//! Puts the rows of a rewrite in the order of the table's sorted column, a column at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use gamay_spec::DataType;
use itertools::Itertools;

use crate::PAGE_ROWS;
use crate::cells::Cells;
use crate::column::{Column, ColumnBuilder};
use crate::error::Result;

/// A column that is larger than this once decoded is read several times, for a part of its rows each time.
const MOST_HELD_BYTES: usize = if cfg!(test) { 64 << 10 } else { 128 << 20 };

/// Passes a column's values on in batches, in the order of the rewrite's inputs.
pub(crate) type Source<'a> = dyn Fn(&mut dyn FnMut(Cells) -> Result<()>) -> Result<()> + 'a;

pub(crate) struct Sorting {
    /// The new number of each row, in the order in which they come.
    pub places: Vec<u32>,
}

impl Sorting {
    /// Equal values keep their order. `None` if no row moves.
    pub fn by(column: &Column, rows: usize) -> Option<Self> {
        let order = column.rows_by_value(rows);
        if order.is_sorted() {
            return None;
        }
        let mut places = vec![0; rows];
        order.into_iter().zip(0..).for_each(|(row, place)| places[row as usize] = place);
        Some(Self { places })
    }

    pub fn append(&self, data_type: DataType, source: &Source, builder: &mut ColumnBuilder) -> Result<()> {
        let (mut start, end) = (0, self.places.len() as u32);
        while start < end {
            start = self.append_some(start..end, data_type, source, builder)?;
        }
        Ok(())
    }

    /// Appends as many of the first of the `wanted` rows as fit in memory, and returns where they end.
    fn append_some(
        &self,
        mut wanted: Range<u32>,
        data_type: DataType,
        source: &Source,
        builder: &mut ColumnBuilder,
    ) -> Result<u32> {
        let (mut held, mut bytes, mut places) = (Vec::new(), 0, &self.places[..]);
        source(&mut |cells| {
            let places = places.split_off(..cells.rows()).unwrap_or_default();
            let batch = Held { places: places.to_vec(), values: cells.into_arrow(data_type)? }.within(&wanted)?;
            bytes += batch.bytes()?;
            held.push(batch);
            while bytes > MOST_HELD_BYTES && wanted.len() > 1 {
                wanted.end = wanted.start.midpoint(wanted.end);
                held = held.drain(..).map(|batch| batch.within(&wanted)).try_collect()?;
                bytes = held.iter().map(Held::bytes).sum::<Result<_>>()?;
            }
            Ok(())
        })?;
        let mut picks = vec![0; wanted.len()];
        let places = held.iter().flat_map(|batch| &batch.places);
        places.zip(0..).for_each(|(place, at)| picks[(place - wanted.start) as usize] = at);
        let values = concat(&held.iter().map(|batch| &*batch.values).collect_vec())?;
        drop(held);
        for picks in picks.chunks(PAGE_ROWS) {
            builder.append(&Cells::from_arrow(&take(&values, &UInt32Array::from(picks.to_vec()), None)?)?);
        }
        Ok(wanted.end)
    }
}

/// Values, each with its new number.
struct Held {
    places: Vec<u32>,
    values: ArrayRef,
}

impl Held {
    fn within(self, wanted: &Range<u32>) -> Result<Self> {
        if self.places.iter().all(|place| wanted.contains(place)) {
            return Ok(self);
        }
        let kept = (0..).zip(self.places).filter(|(_, place)| wanted.contains(place));
        let (picks, places): (Vec<u32>, _) = kept.unzip();
        Ok(Self { places, values: take(&self.values, &UInt32Array::from(picks), None)? })
    }

    fn bytes(&self) -> Result<usize> {
        Ok(self.values.to_data().get_slice_memory_size()?)
    }
}
