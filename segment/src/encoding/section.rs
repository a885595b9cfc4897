//! A checksummed run of 8-byte-aligned fields, read back in the order in which they were written.

use std::io::{self, Write};

use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, ToByteSlice};

use crate::error::Malformed;

const _: () = assert!(cfg!(target_endian = "little"), "files are mapped as they are, and are little-endian");

pub(crate) struct SectionWriter<'a> {
    out: &'a mut dyn Write,
    checksum: crc32fast::Hasher,
    bytes: u64,
}

impl<'a> SectionWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { out, checksum: crc32fast::Hasher::new(), bytes: 0 }
    }

    fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.bytes += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    pub fn number(&mut self, number: usize) -> io::Result<()> {
        self.raw(&(number as u64).to_le_bytes())
    }

    pub fn slice<T: ArrowNativeType>(&mut self, values: &[T]) -> io::Result<()> {
        let bytes = values.to_byte_slice();
        self.number(bytes.len())?;
        self.raw(bytes)?;
        self.raw(&[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()])
    }

    pub fn optional<T>(
        &mut self,
        value: Option<T>,
        write: impl FnOnce(T, &mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.number(value.is_some().into())?;
        value.map_or(Ok(()), |value| write(value, self))
    }

    pub fn len(&self) -> u64 {
        self.bytes
    }

    /// The section's length and checksum.
    pub fn finish(self) -> (u64, u32) {
        (self.bytes, self.checksum.finalize())
    }
}

pub(crate) struct SectionReader(Buffer);

impl SectionReader {
    pub fn new(section: Buffer, checksum: u32) -> Result<Self, Malformed> {
        match crc32fast::hash(&section) == checksum {
            true => Ok(Self(section)),
            false => Err(Malformed("its checksum does not match")),
        }
    }

    fn take<T: ArrowNativeType>(&mut self, bytes: usize) -> Result<ScalarBuffer<T>, Malformed> {
        let padded = bytes.checked_next_multiple_of(8).filter(|&padded| padded <= self.0.len());
        let padded = padded.ok_or(Malformed("a field runs past its section"))?;
        let taken = ScalarBuffer::new(self.0.clone(), 0, bytes / size_of::<T>());
        self.0.advance(padded);
        Ok(taken)
    }

    pub fn is_at_end(&self) -> bool {
        self.0.is_empty()
    }

    pub fn number(&mut self) -> Result<usize, Malformed> {
        Ok(self.take::<u64>(8)?[0] as usize)
    }

    pub fn slice<T: ArrowNativeType>(&mut self) -> Result<ScalarBuffer<T>, Malformed> {
        let bytes = self.number()?;
        self.take(bytes)
    }

    pub fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        (self.number()? != 0).then(|| read(self)).transpose()
    }
}
