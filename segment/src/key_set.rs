//! Primary keys to look up in the key map.

use arrow::array::{ArrayRef, BinaryArray};
use gamay_spec::{Mode, Table};

use crate::cells::{Cells, Flat};
use crate::error::Result;
use crate::filter::{Filter, ValueSet, ValueTest};

/// More keys than this are scanned for, so that a lookup never holds up ingestion for long.
const MOST_KEYS: usize = 20_000;

pub struct KeySet {
    pub(crate) columns: Vec<Cells>,
}

impl KeySet {
    /// Takes an array for each column of the primary key.
    pub fn new(columns: &[ArrayRef]) -> Result<Self> {
        Ok(Self { columns: columns.iter().map(|array| Cells::from_arrow(array)).collect::<Result<_, _>>()? })
    }

    /// Takes out of `filter` the conditions that list values for every key column, if it has them all.
    pub fn take_from(filter: &mut Filter, table: &Table) -> Option<Self> {
        let (Filter::All(parts), Mode::Upsert(_) | Mode::Dedup { ttl: None }) = (filter, &table.mode) else {
            return None;
        };
        let listing = |key_column: &usize| {
            parts.iter().enumerate().find_map(|(place, part)| match part {
                Filter::Values { column, test: ValueTest::OneOf(set), negated: false } if column == key_column => {
                    Some((place, set))
                }
                _ => None,
            })
        };
        let (places, sets): (Vec<_>, Vec<_>) = table.primary_key.iter().map(listing).collect::<Option<_>>()?;
        let count = sets.iter().try_fold(1usize, |count, set| count.checked_mul(set.iter().count()))?;
        if !(1..=MOST_KEYS).contains(&count) {
            return None;
        }
        let mut run = count;
        let combinations = |set: &&ValueSet| {
            let len = set.iter().count();
            run /= len;
            let picks = (0..count).map(|key| key / run % len);
            let values = match set {
                ValueSet::Words(words) => Flat::Words(picks.map(|at| words[at]).collect()),
                ValueSet::Bytes(values) => Flat::Bytes(BinaryArray::from_iter_values(picks.map(|at| &values[at]))),
            };
            Cells { nulls: None, offsets: None, values }
        };
        let columns = sets.iter().map(combinations).collect();
        let mut place = 0..;
        parts.retain(|_| place.next().is_some_and(|place| !places.contains(&place)));
        Some(Self { columns })
    }
}
