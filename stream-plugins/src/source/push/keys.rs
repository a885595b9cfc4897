//! The idempotency keys of recent write requests.

use std::collections::{HashMap, VecDeque};

use sha2::{Digest, Sha256};

use super::format::{Entry, Fingerprint, UsedKey};
use crate::source::Records;

/// A key is remembered for a day, or until this many newer ones have been used.
const MOST_KEYS: usize = 100_000;
const WINDOW_MS: i64 = 24 * 60 * 60 * 1000;

impl Fingerprint {
    pub fn new(key: &str, rows: &Records) -> Self {
        let mut digest = Sha256::new();
        for part in rows.iter().flat_map(|row| [row.key, row.value]) {
            digest.update(part.map_or(u64::MAX, |part| part.len() as u64).to_le_bytes());
            digest.update(part.unwrap_or_default());
        }
        let word = |digest: &[u8], index: usize| u64::from_le_bytes(digest.as_chunks().0[index]);
        let key = Sha256::digest(key);
        Self { key_high: word(&key, 0), key_low: word(&key, 1), rows: word(&digest.finalize(), 0) }
    }

    pub fn key(&self) -> (u64, u64) {
        (self.key_high, self.key_low)
    }
}

#[derive(Default)]
pub struct Keys {
    oldest_first: VecDeque<UsedKey>,
    /// Each key's rows and entry.
    by_key: HashMap<(u64, u64), (u64, u64)>,
}

impl Keys {
    /// The digest of the rows that first came with this key, and their entry.
    pub fn get(&self, fingerprint: &Fingerprint) -> Option<(u64, u64)> {
        self.by_key.get(&fingerprint.key()).copied()
    }

    pub fn insert(&mut self, used: UsedKey) {
        while let Some(old) = self.oldest_first.front()
            && (self.oldest_first.len() >= MOST_KEYS || used.time_ms - old.time_ms > WINDOW_MS)
        {
            self.by_key.remove(&old.fingerprint.key());
            self.oldest_first.pop_front();
        }
        self.by_key.insert(used.fingerprint.key(), (used.fingerprint.rows, used.entry));
        self.oldest_first.push_back(used);
    }

    pub fn insert_all(&mut self, number: u64, entry: &Entry) {
        for fingerprint in entry.requests.iter().filter_map(|request| request.fingerprint) {
            self.insert(UsedKey { fingerprint, entry: number, time_ms: entry.time_ms });
        }
    }

    pub fn before(&self, entry: u64) -> Vec<UsedKey> {
        self.oldest_first.iter().take_while(|used| used.entry < entry).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_forgotten_by_count_and_by_age() {
        let fingerprint = |key| Fingerprint { key_high: key, key_low: 0, rows: 0 };
        let mut keys = Keys::default();
        for key in 0..=MOST_KEYS as u64 {
            keys.insert(UsedKey { fingerprint: fingerprint(key), entry: key, time_ms: key as i64 });
        }
        assert_eq!([0, 1].map(|key| keys.get(&fingerprint(key))), [None, Some((0, 1))]);
        keys.insert(UsedKey { fingerprint: fingerprint(0), entry: 0, time_ms: WINDOW_MS + 10 });
        assert_eq!([9, 10].map(|key| keys.get(&fingerprint(key))), [None, Some((0, 10))]);
    }
}
