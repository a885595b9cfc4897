//! A set of row numbers as one flat bitmap: what filters narrow and scans walk.

use multiversion::multiversion;

use crate::PAGE_ROWS;

pub(crate) const PAGE_WORDS: usize = PAGE_ROWS / 64;

/// Bits at or past `len` are always clear.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowSet {
    words: Vec<u64>,
    len: usize,
}

impl RowSet {
    pub fn empty(len: usize) -> Self {
        Self { words: vec![0; len.div_ceil(64)], len }
    }

    pub fn full(len: usize) -> Self {
        Self::from_words(vec![!0; len.div_ceil(64)], len)
    }

    /// Rows past `len` are left out.
    pub fn of(len: usize, rows: impl IntoIterator<Item = u32>) -> Self {
        let mut set = Self::empty(len);
        set.extend(rows);
        set
    }

    pub(crate) fn from_words(mut words: Vec<u64>, len: usize) -> Self {
        words.resize(len.div_ceil(64), 0);
        let mut set = Self { words, len };
        set.trim();
        set
    }

    fn trim(&mut self) {
        if let Some(last) = self.words.get_mut(self.len / 64) {
            *last &= (1 << (self.len % 64)) - 1;
        }
    }

    /// One past the highest row that the set can hold.
    pub fn capacity(&self) -> usize {
        self.len
    }

    pub fn count(&self) -> usize {
        count_ones(&self.words)
    }

    pub fn is_empty(&self) -> bool {
        self.pages().all(is_clear)
    }

    #[inline]
    pub fn contains(&self, row: u32) -> bool {
        self.words.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 != 0)
    }

    /// Rows past the capacity are left out.
    pub fn extend(&mut self, rows: impl IntoIterator<Item = u32>) {
        rows.into_iter().for_each(|row| {
            if let Some(word) = self.words.get_mut(row as usize / 64) {
                *word |= 1 << (row % 64);
            }
        });
        self.trim();
    }

    /// Rows past the capacity are left out.
    pub(crate) fn add_range(&mut self, rows: std::ops::Range<usize>) {
        let below = |row: usize, word: usize| !u64::MAX.unbounded_shl(row.saturating_sub(word * 64).min(64) as u32);
        for (at, word) in self.words.iter_mut().enumerate().take(rows.end.div_ceil(64)).skip(rows.start / 64) {
            *word |= below(rows.end, at) & !below(rows.start, at);
        }
        self.trim();
    }

    /// Adds the rows of a little-endian bitmap that starts at row `first`, a multiple of 64.
    pub(crate) fn add_bitmap(&mut self, first: usize, bitmap: &[u8]) {
        let words = self.words.iter_mut().skip(first / 64);
        words.zip(bitmap.as_chunks().0).for_each(|(word, bytes)| *word |= u64::from_le_bytes(*bytes));
        self.trim();
    }

    pub fn clear(&mut self) {
        self.words.fill(0);
    }

    pub fn intersect(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    pub fn unite(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= !other);
    }

    /// Removes each of `rows` for which `keep` says no.
    pub fn retain_each(&mut self, rows: &[u32], keep: impl IntoIterator<Item = bool>) {
        for (&row, keep) in rows.iter().zip(keep) {
            self.words[row as usize / 64] &= !(u64::from(!keep) << (row % 64));
        }
    }

    pub(crate) fn pages(&self) -> std::slice::Chunks<'_, u64> {
        self.words.chunks(PAGE_WORDS)
    }

    pub(crate) fn pages_mut(&mut self) -> std::slice::ChunksMut<'_, u64> {
        self.words.chunks_mut(PAGE_WORDS)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.words.iter().enumerate().flat_map(|(at, &word)| ones(word).map(move |bit| at as u32 * 64 + bit))
    }

    /// Appends the rows that lie in one page.
    pub fn rows_in_page(&self, page: usize, rows: &mut Vec<u32>) {
        if let Some(words) = self.pages().nth(page).filter(|words| !is_clear(words)) {
            list_ones(words, (page * PAGE_ROWS) as u32, rows);
        }
    }

    /// The next rows from `*page` on, about a page's worth; none at the end.
    pub fn next_batch(&self, page: &mut usize) -> Option<Vec<u32>> {
        let mut rows = Vec::new();
        while rows.len() < PAGE_ROWS / 2 && *page * PAGE_ROWS < self.len {
            self.rows_in_page(*page, &mut rows);
            *page += 1;
        }
        (!rows.is_empty()).then_some(rows)
    }

    pub fn batches(&self) -> impl Iterator<Item = Vec<u32>> + '_ {
        let mut page = 0;
        std::iter::from_fn(move || self.next_batch(&mut page))
    }
}

#[inline]
fn ones(mut word: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}

#[inline]
pub(crate) fn is_clear(words: &[u64]) -> bool {
    words.iter().fold(0, |any, word| any | word) == 0
}

#[multiversion(targets = "simd")]
pub(crate) fn count_ones(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}

#[inline]
pub(crate) fn retain_bits(words: &mut [u64], keep: impl Fn(usize) -> bool) {
    for (at, word) in words.iter_mut().enumerate() {
        ones(*word).for_each(|bit| *word &= !(u64::from(!keep(at * 64 + bit as usize)) << bit));
    }
}

/// For each byte, the places of its set bits.
const ONES_IN_BYTE: [[u8; 8]; 256] = {
    let (mut table, mut byte) = ([[0; 8]; 256], 0);
    while byte < 256 {
        let (mut rest, mut count) = (byte as u8, 0);
        while rest != 0 {
            table[byte][count] = rest.trailing_zeros() as u8;
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        byte += 1;
    }
    table
};

/// Dense pages go a byte at a time with no branch, writing eight rows and keeping those that count.
#[multiversion(targets = "simd")]
fn list_ones(words: &[u64], first: u32, rows: &mut Vec<u32>) {
    let count: usize = words.iter().map(|word| word.count_ones() as usize).sum();
    if count < words.len() {
        let mut occupied = words.iter().enumerate().fold(0u64, |bits, (at, &word)| bits | u64::from(word != 0) << at);
        while occupied != 0 {
            let at = occupied.trailing_zeros();
            ones(words[at as usize]).for_each(|bit| rows.push(first + at * 64 + bit));
            occupied &= occupied - 1;
        }
        return;
    }
    let mut end = rows.len();
    rows.resize(end + count + 8, 0);
    for (at, &byte) in bytemuck::cast_slice::<u64, u8>(words).iter().enumerate() {
        let (base, bits) = (first + at as u32 * 8, &ONES_IN_BYTE[usize::from(byte)]);
        rows[end..end + 8].iter_mut().zip(bits).for_each(|(row, &bit)| *row = base + u32::from(bit));
        end += byte.count_ones() as usize;
    }
    rows.truncate(end);
}
