//! Distinct byte strings, numbered in order of first appearance. Ids are never reordered, so a seal rewrites none.

use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::RwLock;

use super::{Numbers, NumbersBuilder, SectionReader, SectionWriter, Strings, StringsBuilder};
use crate::error::Malformed;

const LONGEST_INLINE: usize = 11;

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
}

impl DictionaryBuilder {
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
        values.map(intern).collect()
    }

    pub fn freeze(&self) -> Dictionary {
        Dictionary { values: self.values.freeze(), lookup: Lookup::Hashed(self.ids.clone()) }
    }

    pub fn heap_bytes(&self) -> usize {
        self.values.heap_bytes() + self.ids.read().table.allocation_size()
    }

    pub fn write(self, out: &mut SectionWriter) -> io::Result<()> {
        let mut sorted: Vec<_> = (0..self.values.len()).map(|id| (head(self.values.get(id)), id)).collect();
        sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| self.values.get(a.1).cmp(self.values.get(b.1))));
        sorted.iter().map(|&(_, id)| id as i64).collect::<NumbersBuilder>().write(out)?;
        self.values.write(out)
    }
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
    Hashed(Arc<RwLock<Ids>>),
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
            Lookup::Hashed(ids) => ids.read().find(value, holds_value),
            Lookup::Sorted(order) => self.sorted_from(order, value).next(),
        };
        found.filter(|&id| holds_value(id))
    }

    pub fn starting_with(&self, prefix: &[u8]) -> Vec<u32> {
        let matches = |id: &u32| self.values.get(*id as usize).starts_with(prefix);
        match &self.lookup {
            Lookup::Hashed(_) => (0..self.len() as u32).filter(matches).collect(),
            Lookup::Sorted(order) => self.sorted_from(order, prefix).take_while(matches).collect(),
        }
    }

    fn sorted_from<'a>(&self, order: &'a Numbers, least: &[u8]) -> impl Iterator<Item = u32> + use<'a> {
        let (mut low, mut high) = (0, order.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.values.get(order.get(middle) as usize) < least { low = middle + 1 } else { high = middle }
        }
        (low..order.len()).map(|rank| order.get(rank) as u32)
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
