//! Distinct byte strings, numbered in order of first appearance. Ids are never reordered, so a seal rewrites none.

use std::hash::BuildHasher;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::RwLock;

use super::{Numbers, NumbersBuilder, SectionReader, SectionWriter, Strings, StringsBuilder};
use crate::error::Malformed;

const LONGEST_INLINE: usize = 11;
/// One packed page.
const RUN_VALUES: usize = crate::PAGE_ROWS;

/// A short value itself, so that a lookup touches one cache line; for a long one, its hash.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Fingerprint(u64, u32);

#[derive(Default)]
struct Ids {
    table: HashTable<(Fingerprint, u32)>,
    hasher: foldhash::fast::RandomState,
}

impl Ids {
    #[inline]
    fn fingerprint(&self, value: &[u8]) -> Fingerprint {
        let len = value.len();
        let four = |at: usize| u32::from_le_bytes(value[at..at + 4].try_into().expect("four bytes"));
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let tag = (len as u32) << 24;
        match len {
            0 => Fingerprint(0, 0),
            1..4 => Fingerprint(u32::from_le_bytes([value[0], value[len / 2], value[len - 1], 0]).into(), tag),
            4..=8 => Fingerprint(pair(four(0), four(len - 4)), tag),
            9..=LONGEST_INLINE => Fingerprint(pair(four(0), four(4)), tag | four(len - 4) >> 8),
            _ => Fingerprint(self.hasher.hash_one(value), u32::MAX),
        }
    }

    #[inline]
    fn hash(hasher: &impl BuildHasher, Fingerprint(low, high): Fingerprint) -> u64 {
        hasher.hash_one((low, high))
    }

    #[inline]
    fn find(&self, value: &[u8], holds_value: impl Fn(u32) -> bool) -> Option<u32> {
        let wanted = self.fingerprint(value);
        let matches = |&(found, id): &_| found == wanted && (value.len() <= LONGEST_INLINE || holds_value(id));
        self.table.find(Self::hash(&self.hasher, wanted), matches).map(|&(_, id)| id)
    }

    #[cold]
    fn insert(&mut self, value: &[u8], id: u32) {
        let (fingerprint, hasher) = (self.fingerprint(value), &self.hasher);
        let rehash = |&(fingerprint, _): &_| Self::hash(hasher, fingerprint);
        self.table.insert_unique(Self::hash(hasher, fingerprint), (fingerprint, id), rehash);
    }
}

#[derive(Default)]
pub(crate) struct DictionaryBuilder {
    values: StringsBuilder,
    ids: Arc<RwLock<Ids>>,
    /// For each full run of [`RUN_VALUES`] ids, those ids in the order of their values.
    runs: Option<Arc<Vec<Numbers>>>,
}

impl DictionaryBuilder {
    /// One that can be searched by prefix while it grows.
    pub fn with_sorted_runs() -> Self {
        Self { runs: Some(Arc::default()), ..Self::default() }
    }

    /// The id of each value, adding those that are new.
    pub fn intern<V: AsRef<[u8]>>(&mut self, values: impl Iterator<Item = V>) -> Vec<i64> {
        let mut ids = self.ids.write();
        let intern = |value: V| {
            let value = value.as_ref();
            let found = ids.find(value, |id| self.values.get(id as usize) == value);
            i64::from(found.unwrap_or_else(|| {
                let id = self.values.len() as u32;
                ids.insert(value, id);
                self.values.push(value);
                id
            }))
        };
        let interned = values.map(intern).collect();
        drop(ids);
        while let Some(runs) = self.runs.as_mut().filter(|runs| (runs.len() + 1) * RUN_VALUES <= self.values.len()) {
            let first = runs.len() * RUN_VALUES;
            Arc::make_mut(runs).push(in_order(&self.values, first..first + RUN_VALUES).freeze());
        }
        interned
    }

    pub fn freeze(&self) -> Dictionary {
        Dictionary { values: self.values.freeze(), lookup: Lookup::Hashed(self.ids.clone(), self.runs.clone()) }
    }

    pub fn heap_bytes(&self) -> usize {
        let runs = self.runs.as_ref().map_or(0, |runs| runs.len() * RUN_VALUES * size_of::<u16>());
        self.values.heap_bytes() + self.ids.read().table.allocation_size() + runs
    }

    pub fn write(self, out: &mut SectionWriter) -> io::Result<()> {
        in_order(&self.values, 0..self.values.len()).write(out)?;
        self.values.write(out)
    }
}

fn in_order(values: &StringsBuilder, ids: Range<usize>) -> NumbersBuilder {
    let mut sorted: Vec<_> = ids.map(|id| (head(values.get(id)), id)).collect();
    sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| values.get(a.1).cmp(values.get(b.1))));
    sorted.iter().map(|&(_, id)| id as i64).collect()
}

/// Decides most comparisons without a visit to the values.
fn head(value: &[u8]) -> u128 {
    let (mut bytes, len) = ([0; 16], value.len().min(16));
    bytes[..len].copy_from_slice(&value[..len]);
    u128::from_be_bytes(bytes)
}

#[derive(Clone)]
pub(crate) struct Dictionary {
    pub values: Strings,
    lookup: Lookup,
}

#[derive(Clone)]
enum Lookup {
    /// Shared with the builder, so it may know ids past the end of `values`.
    Hashed(Arc<RwLock<Ids>>, Option<Arc<Vec<Numbers>>>),
    /// The ids, in the order of their values.
    Sorted(Numbers),
}

impl Dictionary {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        Ok(Self { lookup: Lookup::Sorted(Numbers::read(from)?), values: Strings::read(from)? })
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn find(&self, value: &[u8]) -> Option<u32> {
        let holds_value = |id: u32| (id as usize) < self.len() && self.values.get(id as usize) == value;
        let found = match &self.lookup {
            Lookup::Hashed(ids, _) => ids.read().find(value, holds_value),
            Lookup::Sorted(order) => SortedValues { order, values: &self.values }.ids_from(value).next(),
        };
        found.filter(|&id| holds_value(id))
    }

    pub fn starting_with(&self, prefix: &[u8]) -> Vec<u32> {
        match self.sorted() {
            None => self.ids_where(|value| value.starts_with(prefix)),
            Some(sorted) => {
                sorted.ids_from(prefix).take_while(|&id| self.values.get(id as usize).starts_with(prefix)).collect()
            }
        }
    }

    /// Tests every value.
    pub fn ids_where(&self, mut holds: impl FnMut(&[u8]) -> bool) -> Vec<u32> {
        (0..self.len() as u32).filter(|&id| holds(self.values.get(id as usize))).collect()
    }

    /// Runs of values that are each in order, and the ids that are in none.
    pub fn sorted_runs(&self) -> (impl Iterator<Item = SortedValues<'_>>, Range<usize>) {
        let runs = match &self.lookup {
            Lookup::Hashed(_, runs) => runs.as_deref().map_or(&[][..], Vec::as_slice),
            Lookup::Sorted(order) => std::slice::from_ref(order),
        };
        let rest = runs.iter().map(Numbers::len).sum::<usize>()..self.len();
        (runs.iter().map(|order| SortedValues { order, values: &self.values }), rest)
    }

    /// Only a dictionary in a file knows its values' order.
    pub fn sorted(&self) -> Option<SortedValues<'_>> {
        if let Lookup::Sorted(order) = &self.lookup { Some(SortedValues { order, values: &self.values }) } else { None }
    }
}

/// A dictionary's values by their ranks.
#[derive(Clone, Copy)]
pub(crate) struct SortedValues<'a> {
    order: &'a Numbers,
    values: &'a Strings,
}

impl<'a> SortedValues<'a> {
    pub fn len(self) -> usize {
        self.order.len()
    }

    pub fn id(self, rank: usize) -> u32 {
        self.order.get(rank) as u32
    }

    pub fn value(self, rank: usize) -> &'a [u8] {
        self.values.get(self.id(rank) as usize)
    }

    fn ids_from(self, least: &[u8]) -> impl Iterator<Item = u32> + use<'a> {
        (self.bisect(0, self.len(), |value| value < least)..self.len()).map(move |rank| self.id(rank))
    }

    /// The first rank from `start` on whose value does not belong. A short run takes few steps.
    pub fn end_of_run(self, start: usize, belongs: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut step) = (start, 1);
        while low + step <= self.len() && belongs(self.value(low + step - 1)) {
            (low, step) = (low + step, step * 8);
        }
        self.bisect(low, self.len().min(low + step - 1), belongs)
    }

    fn bisect(self, mut low: usize, mut high: usize, is_before: impl Fn(&[u8]) -> bool) -> usize {
        while low < high {
            let middle = low.midpoint(high);
            if is_before(self.value(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_differ_in_any_byte_get_their_own_ids() {
        let mut values = Vec::new();
        for len in 0..20 {
            values.push(vec![0; len]);
            values.extend((0..len).map(|at| (0..len).map(|byte| u8::from(byte == at)).collect()));
        }
        let mut builder = DictionaryBuilder::default();
        let expected: Vec<_> = (0..values.len() as i64).collect();
        assert_eq!(builder.intern(values.iter()), expected);
        assert_eq!(builder.intern(values.iter()), expected);
    }
}
