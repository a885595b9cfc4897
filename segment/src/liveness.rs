//! A set of rows in copy-on-write pages: a clone is a snapshot, and a change after it copies one page.

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::PAGE_ROWS;
use crate::row_set::{PAGE_WORDS, RowSet, is_clear};

#[derive(Clone, Default)]
pub struct Liveness {
    pages: Arc<Vec<Arc<[u64; PAGE_WORDS]>>>,
    count: usize,
}

impl Liveness {
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn contains(&self, row: u32) -> bool {
        let (page, word, bit) = locate(row);
        self.pages.get(page).is_some_and(|page| page[word] & bit != 0)
    }

    /// Returns whether the row was there.
    #[inline]
    pub(crate) fn remove(&mut self, row: u32) -> bool {
        let present = self.contains(row);
        if present {
            let (page, word, bit) = locate(row);
            Arc::make_mut(&mut Arc::make_mut(&mut self.pages)[page])[word] &= !bit;
            self.count -= 1;
        }
        present
    }

    pub(crate) fn subtract(&mut self, rows: &RowSet) {
        for (number, gone) in rows.pages().enumerate().take(self.pages.len()) {
            let common = self.pages[number].iter().zip(gone).map(|(word, gone)| (word & gone).count_ones() as usize);
            if let common @ 1.. = common.sum::<usize>() {
                let page = Arc::make_mut(&mut Arc::make_mut(&mut self.pages)[number]);
                page.iter_mut().zip(gone).for_each(|(word, gone)| *word &= !gone);
                self.count -= common;
            }
        }
    }

    /// Adds rows that ascend and are not there yet.
    pub(crate) fn extend(&mut self, rows: impl IntoIterator<Item = u32>) {
        let mut rows = rows.into_iter().map(locate).peekable();
        while let Some(&(number, ..)) = rows.peek() {
            let pages = Arc::make_mut(&mut self.pages);
            pages.resize_with(pages.len().max(number + 1), || Arc::new([0; PAGE_WORDS]));
            let page = Arc::make_mut(&mut pages[number]);
            while let Some((_, word, bit)) = rows.next_if(|&(page, ..)| page == number) {
                page[word] |= bit;
                self.count += 1;
            }
        }
    }

    pub fn to_row_set(&self, rows: usize) -> RowSet {
        let mut words = Vec::with_capacity(rows.div_ceil(PAGE_ROWS) * PAGE_WORDS);
        self.pages.iter().for_each(|page| words.extend_from_slice(&**page));
        RowSet::from_words(words, rows)
    }

    /// Those of `rows` that are here.
    pub(crate) fn within(&self, mut rows: RowSet) -> RowSet {
        for (number, mask) in rows.pages_mut().enumerate().filter(|(_, mask)| !is_clear(mask)) {
            let page = self.pages.get(number).map_or(&[0; PAGE_WORDS], Arc::as_ref);
            mask.iter_mut().zip(page).for_each(|(word, here)| *word &= here);
        }
        rows
    }

    pub(crate) fn to_roaring(&self) -> RoaringBitmap {
        let bytes: Vec<u8> = self.pages.iter().flat_map(|page| bytemuck::bytes_of(&**page)).copied().collect();
        let mut bitmap = RoaringBitmap::from_lsb0_bytes(0, &bytes);
        bitmap.optimize();
        bitmap
    }
}

impl FromIterator<u32> for Liveness {
    fn from_iter<I: IntoIterator<Item = u32>>(rows: I) -> Self {
        let mut liveness = Self::default();
        liveness.extend(rows);
        liveness
    }
}

#[inline]
fn locate(row: u32) -> (usize, usize, u64) {
    (row as usize / PAGE_ROWS, row as usize % PAGE_ROWS / 64, 1 << (row % 64))
}
