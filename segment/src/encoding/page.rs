//! One page of numbers: bit-packed distances from a base, or plain 64-bit words where they lie too far apart.
//!
//! A *word* is a value as an `i64` with the same order. A *code* is what is packed; it rises with the word.

use bitpacking::{BitPacker, BitPacker4x};
use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use multiversion::multiversion;

use super::AppendVec;
use crate::PAGE_ROWS;

const BLOCK: usize = BitPacker4x::BLOCK_LEN;
const PLAIN: u8 = 64;
const UNSCALED: u8 = u8::MAX;
const POWERS_OF_TEN: [f64; 13] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12];

#[inline]
pub(crate) fn word_of_double(value: f64) -> i64 {
    flip_negative(value.to_bits() as i64)
}

#[inline]
pub(crate) fn double_of(word: i64) -> f64 {
    f64::from_bits(flip_negative(word) as u64)
}

#[inline]
fn flip_negative(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct Header {
    pub min: i64,
    pub max: i64,
    base: i64,
    /// Where the page starts in the packed data, in 8-byte units.
    start: u32,
    len: u16,
    width: u8,
    /// Doubles that are all `n / 10^scale`, as prices are, are packed as `n`.
    scale: u8,
}

impl Header {
    /// Appends `words`, which have the given bounds, to `packed`.
    pub fn pack(words: &[i64], (min, max): (i64, i64), doubles: bool, packed: &mut AppendVec<u64>) -> Self {
        let scaled = doubles.then(|| scale_doubles(words)).flatten();
        let (scale, integers) = scaled.as_ref().map_or((UNSCALED, words), |(scale, integers)| (*scale, integers));
        let (base, top) = if scaled.is_some() { bounds(integers) } else { (min, max) };
        let width = (u64::BITS - top.abs_diff(base).leading_zeros()) as u8;
        let header = Self { min, max, base, start: packed.len() as u32, len: words.len() as u16, width, scale };
        if width > 32 {
            packed.extend(cast_slice(words));
            return Self { width: PLAIN, scale: UNSCALED, ..header };
        }
        let (packer, mut out) = (BitPacker4x::new(), [0u64; BLOCK / 2]);
        for block in integers.chunks(BLOCK).filter(|_| width > 0) {
            let mut codes = [0; BLOCK];
            codes.iter_mut().zip(block).for_each(|(code, integer)| *code = integer.wrapping_sub(base) as u32);
            let bytes = packer.compress(&codes, cast_slice_mut(&mut out), width);
            packed.extend(&out[..bytes / 8]);
        }
        header
    }

    pub fn plain(len: usize, (min, max): (i64, i64)) -> Self {
        Self { min, max, base: 0, start: 0, len: len as u16, width: PLAIN, scale: UNSCALED }
    }
}

#[multiversion(targets = "simd")]
pub(super) fn bounds(words: &[i64]) -> (i64, i64) {
    words.iter().fold((i64::MAX, i64::MIN), |(min, max), &word| (min.min(word), max.max(word)))
}

/// The doubles as integers, at the least scale that gives each of them back exactly.
#[multiversion(targets = "simd")]
fn scale_doubles(words: &[i64]) -> Option<(u8, Vec<i64>)> {
    let mut integers = vec![0; words.len()];
    for (scale, power) in (0..).zip(POWERS_OF_TEN) {
        // Adding this leaves a double no fraction, and the integer in its low bits.
        const ROUNDER: f64 = (3u64 << 51) as f64;
        // The first few rule most scales out, and the loop over the rest has no branch.
        let mut fits = true;
        for count in [words.len().min(16), words.len()] {
            for (integer, &word) in integers.iter_mut().zip(&words[..if fits { count } else { 0 }]) {
                let shifted = double_of(word) * power + ROUNDER;
                *integer = (shifted.to_bits() as i64).wrapping_sub(ROUNDER.to_bits() as i64);
                fits &= ((shifted - ROUNDER).abs() < 1e15) & (word_of_double((shifted - ROUNDER) / power) == word);
            }
        }
        if fits {
            return Some((scale, integers));
        }
    }
    None
}

#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub header: &'a Header,
    data: &'a [u64],
}

impl<'a> Page<'a> {
    #[inline]
    pub fn new(header: &'a Header, packed: &'a [u64]) -> Self {
        Self { header, data: &packed[header.start as usize..] }
    }

    pub fn len(self) -> usize {
        self.header.len.into()
    }

    #[inline(always)]
    pub fn get(self, at: usize) -> i64 {
        match self.header.width {
            PLAIN => self.data[at] as i64,
            _ => self.word(self.code(at)),
        }
    }

    /// A block deals its values to four 32-bit lanes, whose words are interleaved.
    #[inline(always)]
    fn code(self, at: usize) -> u32 {
        let width = usize::from(self.header.width);
        if width == 0 {
            return 0;
        }
        let lanes: &[u32] = cast_slice(self.data);
        let bit = at / 4 * width;
        let first = bit / 32 * 4 + at % 4;
        let pair = u64::from(lanes[first]) | u64::from(lanes.get(first + 4).copied().unwrap_or(0)) << 32;
        ((pair >> (bit % 32)) & ((1 << width) - 1)) as u32
    }

    #[inline(always)]
    fn word(self, code: u32) -> i64 {
        let integer = self.header.base.wrapping_add(code.into());
        match self.header.scale {
            UNSCALED => integer,
            scale => word_of_double(integer as f64 / POWERS_OF_TEN[usize::from(scale)]),
        }
    }

    fn unpack(self) -> [u32; PAGE_ROWS] {
        let (packer, width, mut codes) = (BitPacker4x::new(), self.header.width, [0; PAGE_ROWS]);
        let (bytes, stride): (&[u8], _) = (cast_slice(self.data), usize::from(width) * BLOCK / 8);
        for (block, out) in codes.chunks_exact_mut(BLOCK).take(self.len().div_ceil(BLOCK)).enumerate() {
            packer.decompress(&bytes[block * stride..], out, width);
        }
        codes
    }

    /// Appends the words at `positions`, which all lie in this page.
    pub fn gather(self, positions: &[u32], out: &mut Vec<i64>) {
        let header = self.header;
        if header.min == header.max {
            out.resize(out.len() + positions.len(), header.min);
        } else if header.width == PLAIN || positions.len() < PAGE_ROWS / 16 {
            out.extend(positions.iter().map(|&at| self.get(at as usize % PAGE_ROWS)));
        } else {
            let power = POWERS_OF_TEN.get(usize::from(header.scale)).copied();
            decode(&self.unpack(), positions, header.base, power, out);
        }
    }

    /// The codes of the words in `low..=high`, which overlaps the page's bounds.
    fn code_range(self, low: i64, high: i64) -> Option<(u64, u64)> {
        let Header { min, max, scale, width, .. } = *self.header;
        if scale == UNSCALED {
            return Some((low.max(min).abs_diff(min), high.min(max).abs_diff(min)));
        }
        let count_while = |holds: &dyn Fn(i64) -> bool| {
            (0..=width).rev().fold(0u64, |count, bit| {
                let more = count + (1 << bit);
                if more <= 1 << width && holds(self.word((more - 1) as u32)) { more } else { count }
            })
        };
        let (first, end) = (count_while(&|word| word < low), count_while(&|word| word <= high));
        (first < end).then(|| (first, end - 1))
    }

    /// Clears the bits of `mask` whose words are outside `low..=high`, which overlaps the page's bounds.
    pub fn keep_between(self, low: i64, high: i64, slices: Option<&[u64]>, mask: &mut [u64]) {
        match (self.code_range(low, high), slices) {
            (None, _) => mask.fill(0),
            (Some((low, high)), Some(slices)) => keep_sliced(slices, low, high, mask),
            _ if self.header.width == PLAIN => keep_within(&self.data[..self.len()], low as u64, high as u64, mask),
            (Some((low, high)), None) => keep_within(&self.unpack()[..self.len()], low as u32, high as u32, mask),
        }
    }

    /// Appends the range index of this page: one bitmap for each bit of its codes, lowest first.
    pub fn slice_bits(self, out: &mut AppendVec<u64>) {
        let Header { min, width, .. } = *self.header;
        if width != PLAIN {
            return transpose(&self.unpack(), width, out);
        }
        for shift in [0, 32] {
            let mut half = [0; PAGE_ROWS];
            let codes = self.data[..self.len()].iter().map(|word| word.wrapping_sub(min as u64));
            half.iter_mut().zip(codes).for_each(|(half, code)| *half = (code >> shift) as u32);
            transpose(&half, 32, out);
        }
    }

    /// This page's part of a range index. All pages before it are full, so they are as long sliced as packed.
    pub fn slices_in(self, index: &[u64]) -> &[u64] {
        &index[self.header.start as usize..][..usize::from(self.header.width) * SLICE]
    }
}

#[multiversion(targets = "simd")]
fn decode(codes: &[u32; PAGE_ROWS], positions: &[u32], base: i64, power: Option<f64>, out: &mut Vec<i64>) {
    let start = out.len();
    let (first, word) = (positions[0] as usize % PAGE_ROWS, |code: u32| base.wrapping_add(code.into()));
    match positions.iter().zip(positions[0]..).fold(true, |all, (&at, next)| all & (at == next)) {
        true => out.extend(codes[first..][..positions.len()].iter().map(|&code| word(code))),
        false => out.extend(positions.iter().map(|&at| word(codes[at as usize % PAGE_ROWS]))),
    }
    if let Some(power) = power {
        out[start..].iter_mut().for_each(|word| *word = word_of_double(*word as f64 / power));
    }
}

#[multiversion(targets = "simd")]
fn keep_within<T>(codes: &[T], low: T, high: T, mask: &mut [u64])
where
    T: arrow::datatypes::ArrowNativeTypeOp,
{
    let span = high.sub_wrapping(low);
    let bit = |bits: u64, (at, code): (usize, &T)| bits | u64::from(code.sub_wrapping(low) <= span) << at;
    let (whole, rest) = codes.as_chunks::<64>();
    for (bits, codes) in mask.iter_mut().zip(whole) {
        *bits &= codes.iter().enumerate().fold(0, bit);
    }
    if let Some(bits) = mask.get_mut(whole.len()) {
        *bits &= rest.iter().enumerate().fold(0, bit);
    }
}

const SLICE: usize = PAGE_ROWS / 64;

#[multiversion(targets = "simd")]
fn transpose(codes: &[u32; PAGE_ROWS], width: u8, out: &mut AppendVec<u64>) {
    for bit in 0..width {
        let mut slice = [0; SLICE];
        for (bits, codes) in slice.iter_mut().zip(codes.as_chunks::<64>().0) {
            *bits = codes.iter().enumerate().fold(0, |bits, (at, code)| bits | u64::from(code & (1 << bit) != 0) << at);
        }
        out.extend(&slice);
    }
}

/// Compares 64 codes with both ends per operation, from the lowest bit up.
#[multiversion(targets = "simd")]
fn keep_sliced(slices: &[u64], low: u64, high: u64, mask: &mut [u64]) {
    let (mut at_least, mut at_most) = ([!0u64; SLICE], [!0u64; SLICE]);
    for (bit, slice) in slices.as_chunks::<SLICE>().0.iter().enumerate() {
        let (low, high) = ((low >> bit & 1).wrapping_neg(), (high >> bit & 1).wrapping_neg());
        for ((at_least, at_most), &ones) in at_least.iter_mut().zip(&mut at_most).zip(slice) {
            *at_least = (*at_least & ones) | (!low & (*at_least | ones));
            *at_most = (*at_most & !ones) | (high & (*at_most | !ones));
        }
    }
    mask.iter_mut().zip(at_least.iter().zip(&at_most)).for_each(|(bits, (low, high))| *bits &= low & high);
}
