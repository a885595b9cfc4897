//! Aggregates that keep values of any type. They hold rows in Arrow's row format, whose bytes sort as the rows do.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType::{self, Float64, Int64, Utf8};
use arrow::datatypes::Float64Type;
use arrow::row::RowConverter;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::summary::{Batch, Groups, Item, Summary};
use super::{Aggregate, Setup, Traits, aggregate};
use crate::functions::call::check_batch_size;
use crate::functions::parameter::Param::{Any, Long, Setting, Text, Time};
use crate::functions::scalar::Returns;
use crate::functions::{convert, fail};

pub(super) fn functions() -> Vec<Aggregate> {
    let ordered = Traits { ordered: true, ..Traits::default() };
    let least = |name, params| aggregate(name, params, Returns::FIRST_ARGUMENT, |setup| extreme(setup, Ordering::Less));
    let most =
        |name, params| aggregate(name, params, Returns::FIRST_ARGUMENT, |setup| extreme(setup, Ordering::Greater));
    let double_if_numeric =
        Returns::Depends(|types, _| Ok(if types[0].is_numeric() { Float64 } else { types[0].clone() }));
    let array = Returns::Depends(|types, _| Ok(DataType::new_list(types[0].clone(), true)));
    vec![
        least("minMV", &[Any]),
        most("maxMV", &[Any]),
        least("minLong", &[Long]),
        most("maxLong", &[Long]),
        least("minString", &[Text]),
        most("maxString", &[Text]),
        least("firstWithTime", &[Any, Time]).optional(&[Setting]),
        most("lastWithTime", &[Any, Time]).optional(&[Setting]),
        aggregate("distinctCount", &[Any], Int64, |setup| tally(setup, |_, counts| Ok((counts.len() as i64).into())))
            .optional(&[Setting])
            .with(Traits { counts: true, counts_distinct: true, ..Traits::default() })
            .also("distinctCountBitmap")
            .also("distinctCountSmartHLL")
            .also("segmentPartitionedDistinctCount"),
        aggregate("mode", &[Any], double_if_numeric, mode).optional(&[Setting]),
        aggregate("arrayAgg", &[Any], array, |setup| sequence(setup, |values| Ok(list(values))))
            .optional(&[Setting, Setting])
            .with(ordered),
        aggregate("listAgg", &[Text, Setting], Utf8, list_agg).optional(&[Setting]).with(ordered),
    ]
}

/// An array as one value. An empty one is NULL, as there were no values to aggregate.
pub(super) fn list(values: ArrayRef) -> ScalarValue {
    if values.is_empty() { ScalarValue::Null } else { SingleRowListArrayBuilder::new(values).build_list_scalar() }
}

fn encoder(setup: &Setup) -> Result<RowConverter> {
    Ok(RowConverter::new(setup.fields.clone())?)
}

fn decode<'a>(encoder: &RowConverter, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
    let parser = encoder.parser();
    Ok(encoder.convert_rows(rows.into_iter().map(|row| parser.parse(row)))?)
}

/// The value of each row, without its keys.
fn decode_values<'a>(encoder: &RowConverter, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<ArrayRef> {
    decode(encoder, rows)?.pop().ok_or_else(|| fail("a row has no value"))
}

fn write_entry(out: &mut Vec<u8>, entry: &[u8]) {
    out.extend_from_slice(&(entry.len() as u32).to_le_bytes());
    out.extend_from_slice(entry);
}

fn read_entries(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let entry;
        (entry, bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(entry)
    })
}

/// The value of the least or the greatest row. Ties in a time go by the value, not by the order of reading.
struct Extreme {
    encoder: RowConverter,
    better: Ordering,
}

fn extreme(setup: &Setup, better: Ordering) -> Result<Box<dyn Groups>> {
    Ok(Extreme { encoder: encoder(setup)?, better }.boxed())
}

impl Summary for Extreme {
    /// Empty until the first row.
    type State = Vec<u8>;

    fn start(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn add(&self, best: &mut Vec<u8>, item: Item) -> Result<()> {
        self.merge(best, item.bytes())
    }

    fn save(&self, best: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        out.append(best);
        Ok(())
    }

    fn merge(&self, best: &mut Vec<u8>, row: &[u8]) -> Result<()> {
        if best.is_empty() || (!row.is_empty() && row.cmp(best) == self.better) {
            row.clone_into(best);
        }
        Ok(())
    }

    fn finish(&self, best: &mut Vec<u8>) -> Result<ScalarValue> {
        if best.is_empty() {
            return Ok(ScalarValue::Null);
        }
        ScalarValue::try_from_array(&decode_values(&self.encoder, [best.as_slice()])?, 0)
    }

    fn heap_bytes(best: &Vec<u8>) -> usize {
        best.capacity()
    }

    fn encoder(&self) -> Option<&RowConverter> {
        Some(&self.encoder)
    }
}

type Counts = HashMap<Box<[u8]>, u64>;

/// How often each row occurs.
struct Tally<Finish> {
    encoder: RowConverter,
    finish: Finish,
}

#[derive(Default)]
struct Tallied {
    counts: Counts,
    row_bytes: usize,
}

impl Tallied {
    fn add(&mut self, row: &[u8], times: u64) {
        match self.counts.get_mut(row) {
            Some(count) => *count += times,
            None => {
                self.counts.insert(row.into(), times);
                self.row_bytes += row.len();
            }
        }
    }
}

fn tally(
    setup: &Setup,
    finish: impl Fn(&RowConverter, &Counts) -> Result<ScalarValue> + Send + Sync + 'static,
) -> Result<Box<dyn Groups>> {
    Ok(Tally { encoder: encoder(setup)?, finish }.boxed())
}

impl<Finish: Fn(&RowConverter, &Counts) -> Result<ScalarValue> + Send + Sync + 'static> Summary for Tally<Finish> {
    type State = Tallied;

    fn start(&self) -> Result<Tallied> {
        Ok(Tallied::default())
    }

    fn add(&self, tallied: &mut Tallied, item: Item) -> Result<()> {
        tallied.add(item.bytes(), 1);
        Ok(())
    }

    fn save(&self, tallied: &mut Tallied, out: &mut Vec<u8>) -> Result<()> {
        for (row, count) in &tallied.counts {
            write_entry(out, row);
            write_entry(out, &count.to_le_bytes());
        }
        Ok(())
    }

    fn merge(&self, tallied: &mut Tallied, saved: &[u8]) -> Result<()> {
        for (row, count) in read_entries(saved).tuples() {
            tallied.add(row, u64::from_le_bytes(count.try_into().map_err(fail)?));
        }
        Ok(())
    }

    fn finish(&self, tallied: &mut Tallied) -> Result<ScalarValue> {
        (self.finish)(&self.encoder, &tallied.counts)
    }

    fn heap_bytes(tallied: &Tallied) -> usize {
        tallied.counts.allocation_size() + tallied.row_bytes
    }

    fn encoder(&self) -> Option<&RowConverter> {
        Some(&self.encoder)
    }
}

/// Feeds each distinct row to `inner` once, in sorted order so that the result is repeatable.
pub(super) fn distinct(inner: Box<dyn Groups>, setup: &Setup) -> Result<Box<dyn Groups>> {
    let returns = setup.returns.clone();
    tally(setup, move |encoder, counts| {
        let columns = decode(encoder, counts.keys().map(AsRef::as_ref).sorted_unstable())?;
        let mut group = inner.fresh();
        group.grow(1)?;
        group.add(&Batch { columns: &columns, present: None, groups: None })?;
        group.peek(&returns)
    })
}

/// The most frequent value. The second argument settles ties.
fn mode(setup: &Setup) -> Result<Box<dyn Groups>> {
    let reducer = setup.settings.get(1).unwrap_or("MIN").to_ascii_uppercase();
    let returns = setup.returns.clone();
    if !(reducer == "MIN" || reducer == "MAX" || reducer == "AVG" && returns == Float64) {
        return Err(fail(format!("`{reducer}` cannot settle ties; use MIN, MAX or, for numbers, AVG")));
    }
    tally(setup, move |encoder, counts| {
        let tied = counts.iter().max_set_by_key(|(_, count)| **count).into_iter().map(|(row, _)| row.as_ref());
        let tied = convert::to(&decode_values(encoder, tied.sorted_unstable())?, &returns)?;
        match reducer.as_str() {
            _ if tied.is_empty() => Ok(ScalarValue::Null),
            "MIN" => ScalarValue::try_from_array(&tied, 0),
            "MAX" => ScalarValue::try_from_array(&tied, tied.len() - 1),
            _ => Ok((tied.as_primitive::<Float64Type>().values().iter().sum::<f64>() / tied.len() as f64).into()),
        }
    })
}

/// Every value, in the order of the keys if there are any.
struct Sequence<Finish> {
    encoder: RowConverter,
    /// Encodes values alone, if repeats are to go.
    deduplicator: Option<RowConverter>,
    has_keys: bool,
    finish: Finish,
}

/// The third argument asks for distinct values.
fn sequence(
    setup: &Setup,
    finish: impl Fn(ArrayRef) -> Result<ScalarValue> + Send + Sync + 'static,
) -> Result<Box<dyn Groups>> {
    let key_count = setup.fields.len() - 1;
    let deduplicator = (setup.is_distinct || setup.settings.parse_or(2, false)?)
        .then(|| RowConverter::new(setup.fields[key_count..].to_vec()))
        .transpose()?;
    Ok(Sequence { encoder: encoder(setup)?, deduplicator, has_keys: key_count > 0, finish }.boxed())
}

fn list_agg(setup: &Setup) -> Result<Box<dyn Groups>> {
    let separator = setup.settings.text(1)?.to_owned();
    sequence(setup, move |texts| {
        check_batch_size(texts.len().saturating_mul(separator.len()))?;
        let joined = texts.as_string::<i32>().iter().flatten().join(&separator);
        Ok(ScalarValue::Utf8((!texts.is_empty()).then_some(joined)))
    })
}

impl<Finish: Fn(ArrayRef) -> Result<ScalarValue> + Send + Sync + 'static> Summary for Sequence<Finish> {
    type State = Vec<u8>;

    fn start(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn add(&self, entries: &mut Vec<u8>, item: Item) -> Result<()> {
        write_entry(entries, item.bytes());
        Ok(())
    }

    fn save(&self, entries: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        out.append(entries);
        Ok(())
    }

    fn merge(&self, entries: &mut Vec<u8>, saved: &[u8]) -> Result<()> {
        entries.extend_from_slice(saved);
        Ok(())
    }

    fn finish(&self, entries: &mut Vec<u8>) -> Result<ScalarValue> {
        check_batch_size(entries.len())?;
        let mut rows = read_entries(entries).collect_vec();
        if self.has_keys {
            rows.sort_unstable();
        }
        let mut values = decode_values(&self.encoder, rows)?;
        if let Some(deduplicator) = &self.deduplicator {
            let (encoded, mut seen) = (deduplicator.convert_columns(std::slice::from_ref(&values))?, HashSet::new());
            let firsts = encoded.iter().positions(|value| seen.insert(value)).map(|position| position as u32);
            values = take(&values, &UInt32Array::from_iter_values(firsts), None)?;
        }
        (self.finish)(values)
    }

    fn heap_bytes(entries: &Vec<u8>) -> usize {
        entries.capacity()
    }

    fn encoder(&self) -> Option<&RowConverter> {
        Some(&self.encoder)
    }
}
