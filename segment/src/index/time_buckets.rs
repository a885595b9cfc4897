//! The timestamp index: each row's second, minute, hour or day as a small number, which grouping takes as its code.

use super::{Index, IndexBuilder};
use crate::cells::{Cell, Cells};
use crate::column::Column;
use crate::encoding::{Numbers, NumbersBuilder, SectionReader, SectionWriter};
use crate::error::{Malformed, Result};

pub(super) struct TimeBucketsBuilder {
    by_width: Vec<(i64, NumbersBuilder)>,
    /// A NULL repeats a neighbour, so that it does not widen the bounds.
    last: Option<i64>,
}

impl TimeBucketsBuilder {
    pub fn new(widths: &[i64]) -> Self {
        Self { by_width: widths.iter().map(|&width| (width, NumbersBuilder::default())).collect(), last: None }
    }
}

impl IndexBuilder for TimeBucketsBuilder {
    fn extend(&mut self, _: u32, cells: &Cells) {
        let time = |row| if let Some(Cell::Word(time)) = cells.get(row) { Some(time) } else { None };
        self.last = self.last.or_else(|| (0..cells.rows()).find_map(time));
        let filled = |row| {
            self.last = time(row).or(self.last);
            self.last.unwrap_or(0)
        };
        let times: Vec<_> = (0..cells.rows()).map(filled).collect();
        for (width, buckets) in &mut self.by_width {
            buckets.extend(&times.iter().map(|time| time.div_euclid(*width)).collect::<Vec<_>>());
        }
    }

    fn freeze(&self) -> Option<Index> {
        Some(Box::new(TimeBuckets(self.by_width.iter().map(|(width, buckets)| (*width, buckets.freeze())).collect())))
    }

    fn heap_bytes(&self) -> usize {
        self.by_width.iter().map(|(_, buckets)| buckets.heap_bytes()).sum()
    }

    fn write(self: Box<Self>, _: &Column, _: usize, out: &mut SectionWriter) -> Result<()> {
        out.number(self.by_width.len())?;
        for (width, buckets) in self.by_width {
            out.number(width as usize)?;
            buckets.write(out)?;
        }
        Ok(())
    }
}

/// By their widths in milliseconds, ascending.
pub(crate) struct TimeBuckets(Vec<(i64, Numbers)>);

impl TimeBuckets {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        let each = (0..from.number()?).map(|_| Ok((from.number()? as i64, Numbers::read(from)?)));
        each.collect::<Result<_, _>>().map(Self)
    }

    /// The widest buckets that those of `width` are made of.
    pub fn within(&self, width: i64) -> Option<(i64, &Numbers)> {
        self.0.iter().rev().find(|(own, _)| width % own == 0).map(|(own, buckets)| (*own, buckets))
    }
}
