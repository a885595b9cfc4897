//! Reads a table's time column as epoch milliseconds, whatever its format.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType as ArrowType, Int64Type};
use gamay_spec::time::{DateTimeFormat, EpochUnit, TimeUnit};
use gamay_spec::{DataType, Table};

use crate::error::Result;
use crate::filter::ValueTest;
use crate::row_set::RowSet;
use crate::segment::Segment;

/// A row whose time is NULL, or does not match the format, has no time.
pub(crate) struct Clock {
    pub column: usize,
    data_type: DataType,
    format: DateTimeFormat,
}

impl Clock {
    pub fn of(table: &Table) -> Option<Self> {
        let (column, spec) = table.time_column.map(|at| (at, &table.columns[at]))?;
        Some(Self { column, data_type: spec.data_type, format: spec.time_format.clone()? })
    }

    pub fn millis(&self, values: &ArrayRef) -> Result<Vec<Option<i64>>> {
        // Dates come in runs, and parsing one costs far more than comparing it.
        fn each<T: Copy + PartialEq>(
            values: impl Iterator<Item = Option<T>>,
            read: impl Fn(T) -> Option<i64>,
        ) -> Vec<Option<i64>> {
            let mut last = (None, None);
            let read_once = |value: Option<T>| {
                if value != last.0 {
                    last = (value, value.and_then(&read));
                }
                last.1
            };
            values.map(read_once).collect()
        }
        Ok(match values.as_string_opt::<i32>() {
            Some(texts) => each(texts.iter(), |text| self.format.text_to_millis(text).ok()),
            None => {
                let numbers = cast(values, &ArrowType::Int64)?;
                each(numbers.as_primitive::<Int64Type>().iter(), |number| self.format.to_millis(number).ok())
            }
        })
    }

    /// Moves each time back to a multiple of `step_ms`. One that the format could not then hold stays as it is.
    pub fn round(&self, values: &ArrayRef, step_ms: i64) -> Result<ArrayRef> {
        let wanted = self.millis(values)?.into_iter().map(|time| time?.checked_sub(time?.rem_euclid(step_ms)));
        let wanted: Vec<_> = wanted.collect();
        let text = |millis: i64| {
            let mut text = String::new();
            self.format.write_text(millis, &mut text).ok().map(|()| text)
        };
        let rounded: ArrayRef = match values.data_type() {
            ArrowType::Utf8 => Arc::new(wanted.iter().map(|&time| text(time?)).collect::<StringArray>()),
            _ => Arc::new(wanted.iter().map(|&time| self.format.from_millis(time?).ok()).collect::<Int64Array>()),
        };
        let rounded = cast(&rounded, values.data_type())?;
        let is_exact =
            self.millis(&rounded)?.into_iter().zip(wanted).map(|(held, wanted)| held.is_some() && held == wanted);
        Ok(arrow::compute::kernels::zip::zip(&is_exact.collect::<Vec<_>>().into(), &rounded, values)?)
    }

    pub fn for_each_batch(
        &self,
        segment: &Segment,
        rows: &RowSet,
        mut take: impl FnMut(&[u32], Vec<Option<i64>>),
    ) -> Result<()> {
        segment.column(self.column)?.for_each_batch(rows, |batch, cells| {
            take(batch, self.millis(&cells.into_arrow(self.data_type)?)?);
            Ok(())
        })
    }

    pub fn span(&self, segment: &Segment) -> Result<TimeSpan> {
        let column = segment.column(self.column)?;
        if let Some((first, last)) = column.word_bounds(None).filter(|_| self.counts_time() && !column.has_nulls())
            && let (Ok(first), Ok(last)) = (self.format.to_millis(first), self.format.to_millis(last))
        {
            return Ok(TimeSpan { first, last, is_whole: true });
        }
        let mut span = TimeSpan { is_whole: true, ..TimeSpan::NONE };
        self.for_each_batch(segment, &RowSet::full(segment.rows()), |_, times| {
            span.is_whole &= !times.contains(&None);
            for time in times.into_iter().flatten() {
                (span.first, span.last) = (span.first.min(time), span.last.max(time));
            }
        })?;
        Ok(span)
    }

    /// The same range on the stored numbers, where they count whole milliseconds or more.
    fn words_between(&self, times: &RangeInclusive<i64>) -> Option<ValueTest> {
        let step = match self.format {
            _ if !self.counts_time() => return None,
            DateTimeFormat::Epoch { unit: EpochUnit::Fixed(unit), .. } if unit < TimeUnit::Milliseconds => return None,
            _ => self.format.to_millis(1).ok()?,
        };
        let first = times.start().div_euclid(step) + i64::from(times.start().rem_euclid(step) != 0);
        let last = times.end().div_euclid(step);
        (first <= last).then_some(ValueTest::Between(first, last))
    }

    /// Whether the stored numbers rise with the time.
    fn counts_time(&self) -> bool {
        matches!(self.data_type, DataType::Int | DataType::Long | DataType::Timestamp) && !self.format.is_text()
    }
}

/// The times of a segment's rows, superseded ones included. If none has a time, `first` is after `last`.
#[derive(Clone, Copy)]
pub(crate) struct TimeSpan {
    pub first: i64,
    pub last: i64,
    /// Every row has a time.
    pub is_whole: bool,
}

impl TimeSpan {
    pub const NONE: Self = Self { first: i64::MAX, last: i64::MIN, is_whole: false };
}

impl Segment {
    /// The time of its newest row, in epoch milliseconds.
    pub fn end_time(&self) -> Result<Option<i64>> {
        self.time_span().map(|span| (span.first <= span.last).then_some(span.last))
    }

    pub(crate) fn may_hold(&self, times: &RangeInclusive<i64>) -> Result<bool> {
        self.time_span().map(|span| span.first.max(*times.start()) <= span.last.min(*times.end()))
    }

    /// Keeps the rows whose time, in epoch milliseconds, is among `times`.
    pub fn keep_between(&self, times: &RangeInclusive<i64>, rows: &mut RowSet) -> Result<()> {
        let span = self.time_span()?;
        match self.layout().clock.as_ref() {
            _ if span.is_whole && times.contains(&span.first) && times.contains(&span.last) => {}
            Some(clock) if self.may_hold(times)? => match clock.words_between(times) {
                Some(test) => _ = self.column(clock.column)?.keep_passing(&test, rows)?,
                None => clock.for_each_batch(self, &rows.clone(), |batch, found| {
                    rows.retain_each(batch, found.iter().map(|time| time.is_some_and(|time| times.contains(&time))));
                })?,
            },
            _ => rows.clear(),
        }
        Ok(())
    }
}
