//! Steps through the numbers of a shape in bytes.

use geo::Coord;

/// Each method gives `None` where the bytes run out.
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    pub is_little_endian: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, is_little_endian: false }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    fn big_endian<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut bytes: [u8; N] = self.rest.split_off(..N)?.try_into().ok()?;
        if self.is_little_endian {
            bytes.reverse();
        }
        Some(bytes)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.big_endian().map(u8::from_be_bytes)
    }

    pub fn count(&mut self) -> Option<u32> {
        self.big_endian().map(u32::from_be_bytes)
    }

    pub fn double(&mut self) -> Option<f64> {
        self.big_endian().map(f64::from_be_bytes)
    }

    pub fn coordinate(&mut self) -> Option<Coord> {
        Some(Coord { x: self.double()?, y: self.double()? })
    }

    /// A count, then that many items. Nothing is reserved for a count that the bytes do not bear out.
    pub fn counted<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.count()?).map(|_| read(self)).collect()
    }
}
