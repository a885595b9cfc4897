//! Byte strings end to end, for random access.

use std::io;

use arrow::array::BinaryArray;
use arrow::buffer::{OffsetBuffer, ScalarBuffer};

use super::{AppendVec, Numbers, NumbersBuilder, SectionReader, SectionWriter};
use crate::error::Malformed;

pub(crate) struct StringsBuilder {
    pub(super) offsets: NumbersBuilder,
    pub(super) bytes: AppendVec<u8>,
}

impl Default for StringsBuilder {
    fn default() -> Self {
        Self { offsets: [0].into_iter().collect(), bytes: AppendVec::default() }
    }
}

impl StringsBuilder {
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn push(&mut self, value: &[u8]) {
        self.bytes.extend(value);
        self.offsets.push(self.bytes.len() as i64);
    }

    pub fn extend(&mut self, values: &BinaryArray) {
        let offsets = values.value_offsets();
        let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
        let shift = self.bytes.len() as i64 - i64::from(first);
        self.offsets.extend(&offsets[1..].iter().map(|&end| i64::from(end) + shift).collect::<Vec<_>>());
        self.bytes.extend(&values.value_data()[first as usize..last as usize]);
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[self.offsets.get(at) as usize..self.offsets.get(at + 1) as usize]
    }

    pub fn freeze(&self) -> Strings {
        Strings { offsets: self.offsets.freeze(), bytes: self.bytes.freeze() }
    }

    pub fn heap_bytes(&self) -> usize {
        self.offsets.heap_bytes() + self.bytes.heap_bytes()
    }

    pub fn write(self, out: &mut SectionWriter) -> io::Result<()> {
        self.offsets.write(out)?;
        out.slice(&self.bytes)
    }
}

#[derive(Clone)]
pub(crate) struct Strings {
    offsets: Numbers,
    bytes: ScalarBuffer<u8>,
}

impl Strings {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        Ok(Self { offsets: Numbers::read(from)?, bytes: from.slice()? })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[self.offsets.span(at)]
    }

    /// The strings at `positions`, which do not descend.
    pub fn gather(&self, positions: &[u32]) -> BinaryArray {
        concatenate(&self.offsets.spans(positions).map(|span| &self.bytes[span]).collect::<Vec<_>>())
    }

    /// The strings at `positions`, in any order.
    pub fn take(&self, positions: &[i64]) -> BinaryArray {
        concatenate(&positions.iter().map(|&at| self.get(at as usize)).collect::<Vec<_>>())
    }
}

fn concatenate(values: &[&[u8]]) -> BinaryArray {
    BinaryArray::new(OffsetBuffer::from_lengths(values.iter().map(|value| value.len())), values.concat().into(), None)
}
