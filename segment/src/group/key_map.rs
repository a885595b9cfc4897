//! Maps each primary key to the address of its winner, in 11 to 16 bytes a key whatever the key's length.
//!
//! An entry is 32 bits of the key's hash and the address. The caller confirms a match against the row itself, so the
//! map is exact. Shards grow one at a time, which keeps each pause and its extra memory small.

/// 32 bits of a key's hash; never zero, which marks an empty slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyHash(u32);

impl KeyHash {
    pub fn new(hash: u64) -> Self {
        Self(((hash >> 32) as u32).max(1))
    }

    /// As a hash for a table of the caller's own.
    pub fn spread(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }

    fn shard(self) -> usize {
        (self.0 >> (32 - SHARD_BITS)) as usize
    }
}

/// A row, by a number that is unique in its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address(pub u32);

const SHARD_BITS: u32 = 6;
const EMPTY: u64 = 0;

fn pack(hash: KeyHash, address: Address) -> u64 {
    u64::from(hash.0) << 32 | u64::from(address.0)
}

fn hash_of(entry: u64) -> KeyHash {
    KeyHash((entry >> 32) as u32)
}

/// Linear probing, at most three quarters full.
#[derive(Default)]
struct Shard {
    slots: Vec<u64>,
    len: usize,
}

impl Shard {
    #[inline]
    fn home(&self, hash: KeyHash) -> usize {
        ((u64::from(hash.0 << SHARD_BITS) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    /// The slot of the entry that `confirm` accepts, or else the empty slot where it would go.
    #[inline]
    fn probe(&self, hash: KeyHash, mut confirm: impl FnMut(Address) -> bool) -> Result<usize, usize> {
        let mut slot = self.home(hash);
        while let Some(&entry) = self.slots.get(slot).filter(|&&entry| entry != EMPTY) {
            if hash_of(entry) == hash && confirm(Address(entry as u32)) {
                return Ok(slot);
            }
            slot = self.next(slot);
        }
        Err(slot)
    }

    #[cold]
    fn resize(&mut self, keys: usize) {
        for entry in std::mem::replace(&mut self.slots, vec![EMPTY; keys * 2 + 8]) {
            if entry != EMPTY {
                let (Ok(slot) | Err(slot)) = self.probe(hash_of(entry), |_| false);
                self.slots[slot] = entry;
            }
        }
    }

    /// Moves later entries back, so that no probe stops short at the hole.
    fn remove(&mut self, mut hole: usize) {
        let mut slot = self.next(hole);
        while self.slots[slot] != EMPTY {
            let distance = |from: usize| (slot + self.slots.len() - from) % self.slots.len();
            if distance(self.home(hash_of(self.slots[slot]))) >= distance(hole) {
                self.slots[hole] = self.slots[slot];
                hole = slot;
            }
            slot = self.next(slot);
        }
        self.slots[hole] = EMPTY;
        self.len -= 1;
        if self.len * 8 + 8 < self.slots.len() {
            self.resize(self.len);
        }
    }
}

pub(super) struct KeyMap {
    shards: Box<[Shard; 1 << SHARD_BITS]>,
}

/// The place of one key in the map, whether it is there or not.
pub(super) struct Entry<'a> {
    shard: &'a mut Shard,
    hash: KeyHash,
    slot: Result<usize, usize>,
}

impl Entry<'_> {
    #[inline]
    pub fn get(&self) -> Option<Address> {
        self.slot.ok().map(|slot| Address(self.shard.slots[slot] as u32))
    }

    #[inline]
    pub fn set(self, address: Address) {
        let (Ok(slot) | Err(slot)) = self.slot;
        self.shard.slots[slot] = pack(self.hash, address);
        self.shard.len += usize::from(self.slot.is_err());
        if self.shard.len * 4 >= self.shard.slots.len() * 3 {
            self.shard.resize(self.shard.len);
        }
    }

    pub fn remove(self) {
        if let Ok(slot) = self.slot {
            self.shard.remove(slot);
        }
    }
}

impl KeyMap {
    pub fn with_capacity(keys: usize) -> Self {
        let shard = |_| Shard { slots: vec![EMPTY; (keys >> SHARD_BITS) * 8 / 5 + 8], len: 0 };
        Self { shards: Box::new(std::array::from_fn(shard)) }
    }

    /// Touches the slots of a batch in one loop, so that their cache misses overlap.
    pub fn prefetch(&self, hashes: &[KeyHash]) {
        let first_entry = |&hash: &KeyHash| {
            let shard = &self.shards[hash.shard()];
            shard.slots[shard.home(hash)]
        };
        std::hint::black_box(hashes.iter().map(first_entry).fold(0, |all, entry| all ^ entry));
    }

    #[inline]
    pub fn get(&self, hash: KeyHash, confirm: impl FnMut(Address) -> bool) -> Option<Address> {
        let shard = &self.shards[hash.shard()];
        shard.probe(hash, confirm).ok().map(|slot| Address(shard.slots[slot] as u32))
    }

    #[inline]
    pub fn entry(&mut self, hash: KeyHash, confirm: impl FnMut(Address) -> bool) -> Entry<'_> {
        let shard = &mut self.shards[hash.shard()];
        Entry { slot: shard.probe(hash, confirm), shard, hash }
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.len).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        self.shards.iter().map(|shard| size_of_val(&shard.slots[..])).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn agrees_with_a_set_under_colliding_hashes() {
        // A key is its own address, and every three keys share a hash.
        let hash = |key: u32| KeyHash::new(u64::from(key / 3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let (mut map, mut model, mut rng) = (KeyMap::with_capacity(0), HashSet::new(), StdRng::seed_from_u64(1));
        for step in 0..200_000 {
            let key = rng.random_range(0..20_000);
            let entry = map.entry(hash(key), |address| address.0 == key);
            assert_eq!(entry.get().is_some(), model.contains(&key));
            if rng.random_bool(if step < 100_000 { 0.9 } else { 0.05 }) {
                entry.set(Address(key));
                model.insert(key);
            } else {
                entry.remove();
                model.remove(&key);
            }
            if step == 99_999 {
                assert!(map.heap_bytes() <= 20 * model.len());
            }
        }
        assert_eq!(map.len(), model.len());
    }
}
