//! A sequence of words in packed pages. Its last page stays plain until it fills or is written to a file.

use std::io;
use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use bytemuck::cast_slice;

use super::page::{Header, Page, bounds};
use super::{AppendVec, SectionReader, SectionWriter};
use crate::PAGE_ROWS;
use crate::error::Malformed;
use crate::row_set::{RowSet, count_ones, retain_bits};

const NO_BOUNDS: (i64, i64) = (i64::MAX, i64::MIN);

#[derive(Clone, Copy, Default)]
pub(crate) struct Packing {
    /// The words are doubles.
    pub doubles: bool,
    /// Keep a bit-sliced range index too.
    pub sliced: bool,
}

pub(crate) struct NumbersBuilder {
    packing: Packing,
    headers: AppendVec<u64>,
    packed: AppendVec<u64>,
    slices: AppendVec<u64>,
    tail: AppendVec<u64>,
    packed_len: usize,
    packed_bounds: (i64, i64),
    tail_bounds: (i64, i64),
}

impl Default for NumbersBuilder {
    fn default() -> Self {
        Self::new(Packing::default())
    }
}

impl NumbersBuilder {
    pub fn new(packing: Packing) -> Self {
        let (headers, packed, slices, tail) = Default::default();
        Self { packing, headers, packed, slices, tail, packed_len: 0, packed_bounds: NO_BOUNDS, tail_bounds: NO_BOUNDS }
    }

    pub fn len(&self) -> usize {
        self.packed_len + self.tail.len()
    }

    #[inline]
    pub fn push(&mut self, word: i64) {
        self.tail.extend(&[word as u64]);
        self.tail_bounds = widen(self.tail_bounds, (word, word));
        if self.tail.len() == PAGE_ROWS {
            self.pack_tail();
        }
    }

    pub fn extend(&mut self, mut words: &[i64]) {
        while !words.is_empty() {
            let (fitting, rest) = words.split_at(words.len().min(PAGE_ROWS - self.tail.len()));
            self.tail.extend(cast_slice(fitting));
            self.tail_bounds = widen(self.tail_bounds, bounds(fitting));
            if self.tail.len() == PAGE_ROWS {
                self.pack_tail();
            }
            words = rest;
        }
    }

    fn pack_tail(&mut self) {
        let header = Header::pack(cast_slice(&self.tail), self.tail_bounds, self.packing.doubles, &mut self.packed);
        if self.packing.sliced {
            Page::new(&header, &self.packed).slice_bits(&mut self.slices);
        }
        self.headers.extend(cast_slice(&[header]));
        self.packed_len += self.tail.len();
        self.packed_bounds = widen(self.packed_bounds, std::mem::replace(&mut self.tail_bounds, NO_BOUNDS));
        self.tail = AppendVec::with_capacity(PAGE_ROWS);
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> i64 {
        match cast_slice::<u64, Header>(&self.headers).get(at / PAGE_ROWS) {
            Some(header) => Page::new(header, &self.packed).get(at % PAGE_ROWS),
            None => self.tail[at % PAGE_ROWS] as i64,
        }
    }

    pub fn freeze(&self) -> Numbers {
        let tail_header = Header::plain(self.tail.len(), self.tail_bounds);
        Numbers {
            headers: self.headers.freeze(),
            packed: self.packed.freeze(),
            slices: self.packing.sliced.then(|| self.slices.freeze()),
            tail: self.tail.freeze(),
            tail_header,
            len: self.len(),
            bounds: widen(self.packed_bounds, self.tail_bounds),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        [&self.headers, &self.packed, &self.slices, &self.tail].iter().map(|part| part.heap_bytes()).sum()
    }

    pub fn write(mut self, out: &mut SectionWriter) -> io::Result<()> {
        if !self.tail.is_empty() {
            self.pack_tail();
        }
        out.number(self.packed_len)?;
        out.slice(&self.headers)?;
        out.slice(&self.packed)?;
        out.optional(self.packing.sliced.then_some(&*self.slices), |slices, out| out.slice(slices))
    }
}

impl FromIterator<i64> for NumbersBuilder {
    fn from_iter<I: IntoIterator<Item = i64>>(words: I) -> Self {
        let mut builder = Self::default();
        words.into_iter().for_each(|word| builder.push(word));
        builder
    }
}

#[inline]
fn widen((min, max): (i64, i64), (low, high): (i64, i64)) -> (i64, i64) {
    (min.min(low), max.max(high))
}

#[derive(Clone)]
pub(crate) struct Numbers {
    headers: ScalarBuffer<u64>,
    packed: ScalarBuffer<u64>,
    slices: Option<ScalarBuffer<u64>>,
    tail: ScalarBuffer<u64>,
    tail_header: Header,
    len: usize,
    bounds: (i64, i64),
}

impl Numbers {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        let (len, headers, packed) = (from.number()?, from.slice()?, from.slice()?);
        let pages: &[Header] =
            bytemuck::try_cast_slice(&headers).map_err(|_| Malformed("a page table is cut short"))?;
        let bounds = pages.iter().map(|page| (page.min, page.max)).fold(NO_BOUNDS, widen);
        let (slices, tail_header) = (from.optional(SectionReader::slice)?, Header::plain(0, NO_BOUNDS));
        Ok(Self { headers, packed, slices, tail: Vec::new().into(), tail_header, len, bounds })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bounds(&self) -> (i64, i64) {
        self.bounds
    }

    pub fn page_bounds(&self, page: usize) -> (i64, i64) {
        let header = self.page(page).header;
        (header.min, header.max)
    }

    #[inline]
    fn packed_headers(&self) -> &[Header] {
        cast_slice(&self.headers)
    }

    #[inline(always)]
    fn page(&self, page: usize) -> Page<'_> {
        match self.packed_headers().get(page) {
            Some(header) => Page::new(header, &self.packed),
            None => Page::new(&self.tail_header, &self.tail),
        }
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> i64 {
        self.page(at / PAGE_ROWS).get(at % PAGE_ROWS)
    }

    /// Reads these numbers as offsets: from the one at `at` to the next.
    #[inline(always)]
    pub fn span(&self, at: usize) -> Range<usize> {
        self.get(at) as usize..self.get(at + 1) as usize
    }

    /// The words at `positions`, which do not descend.
    pub fn gather(&self, mut positions: &[u32]) -> Vec<i64> {
        // With no branch on what is read, the cache misses of scattered positions overlap.
        if positions
            .first()
            .zip(positions.last())
            .is_some_and(|(first, last)| (last - first) as usize / 32 >= positions.len())
        {
            return positions.iter().map(|&at| self.get(at as usize)).collect();
        }
        let mut words = Vec::with_capacity(positions.len());
        while let Some(&first) = positions.first() {
            let page = first as usize / PAGE_ROWS;
            let count = positions.partition_point(|&at| at as usize / PAGE_ROWS == page);
            self.page(page).gather(&positions[..count], &mut words);
            positions = &positions[count..];
        }
        words
    }

    /// [`Numbers::span`] for many positions, which do not descend.
    pub fn spans(&self, positions: &[u32]) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        let ends = self.gather(&positions.iter().map(|at| at + 1).collect::<Vec<_>>());
        self.gather(positions).into_iter().zip(ends).map(|(start, end)| start as usize..end as usize)
    }

    /// Reads these numbers as offsets, and gives the spans that hold any of `positions`.
    pub fn owners(&self, positions: &RowSet) -> RowSet {
        let spans = self.len - 1;
        let mut owners = RowSet::empty(spans);
        let mut positions = positions.batches().flatten().map(i64::from).peekable();
        for first in (0..spans).step_by(PAGE_ROWS) {
            let last = spans.min(first + PAGE_ROWS);
            let end = self.get(last);
            if positions.peek().is_none_or(|&next| next >= end) {
                continue;
            }
            let starts = self.gather(&(first as u32..last as u32).collect::<Vec<_>>());
            let average_len = (end - starts[0]) as f32 / starts.len() as f32;
            owners.extend(std::iter::from_fn(|| positions.next_if(|&next| next < end)).map(|position| {
                // Spans are often alike, which makes this guess right.
                let guess = ((position - starts[0]) as f32 / average_len) as usize;
                let span = match starts.get(guess..guess + 2) {
                    Some(&[start, next]) if (start..next).contains(&position) => guess,
                    _ => starts.partition_point(|&start| start <= position) - 1,
                };
                (first + span) as u32
            }));
        }
        owners
    }

    /// Keeps the positions whose word is in `low..=high`. Returns how many it had to look at one by one.
    pub fn keep_between(&self, low: i64, high: i64, positions: &mut RowSet) -> u64 {
        let mut scanned = 0;
        for (number, mask) in positions.pages_mut().enumerate() {
            let page = self.page(number);
            let Header { min, max, .. } = *page.header;
            if low > high || high < min || low > max {
                mask.fill(0);
            } else if low > min || high < max {
                let candidates = count_ones(mask);
                let index = self.slices.as_ref().filter(|_| number < self.packed_headers().len());
                scanned += if index.is_some() { 0 } else { candidates as u64 };
                if index.is_none() && candidates < PAGE_ROWS / 32 {
                    retain_bits(mask, |at| (low..=high).contains(&page.get(at)));
                } else if candidates > 0 {
                    page.keep_between(low, high, index.map(|index| page.slices_in(index)), mask);
                }
            }
        }
        scanned
    }
}

#[cfg(test)]
mod tests {
    use arrow::buffer::Buffer;
    use rand::prelude::*;

    use super::*;
    use crate::encoding::word_of_double;

    fn through_a_file(builder: NumbersBuilder) -> Numbers {
        let mut bytes = Vec::new();
        let mut out = SectionWriter::new(&mut bytes);
        builder.write(&mut out).unwrap();
        let (_, checksum) = out.finish();
        Numbers::read(&mut SectionReader::new(Buffer::from_slice_ref(&bytes), checksum).unwrap()).unwrap()
    }

    #[test]
    fn every_width_reads_back_and_filters_like_a_plain_vector() {
        let mut rng = StdRng::seed_from_u64(1);
        for (width, doubles, sliced) in itertools::iproduct!((0..=34).chain([63]), [false, true], [false, true]) {
            let base = rng.random_range(-1000..1000) - (1i64 << width >> 1).abs();
            let word = |integer: i64| if doubles { word_of_double(integer as f64 / 100.0) } else { integer };
            let words: Vec<_> = (0..PAGE_ROWS + 300)
                .map(|_| word(base.wrapping_add(rng.random_range(0..1u64 << width) as i64)))
                .collect();
            let mut builder = NumbersBuilder::new(Packing { doubles, sliced });
            words.chunks(1500).for_each(|words| builder.extend(words));
            for numbers in [builder.freeze(), through_a_file(builder)] {
                assert!((0..words.len()).all(|at| numbers.get(at) == words[at]), "width {width}");
                assert_eq!(numbers.gather(&(0..words.len() as u32).collect::<Vec<_>>()), words);
                let ends = [*words.choose(&mut rng).unwrap(), *words.choose(&mut rng).unwrap()];
                let (low, high) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
                for (low, high) in [(low, high), (low + 1, high - 1), (i64::MIN, low), (high, i64::MAX)] {
                    let mut kept = RowSet::full(words.len());
                    numbers.keep_between(low, high, &mut kept);
                    let expected = (0..words.len() as u32).filter(|&at| (low..=high).contains(&words[at as usize]));
                    assert!(kept.iter().eq(expected), "width {width}, doubles {doubles}, sliced {sliced}");
                }
            }
        }
    }
}
