//! The H3 index: for each hexagon at one resolution, the rows whose point lies in it.
//!
//! A *key* is the kind of point, then its cell's base cell and digits. The descendants of a cell are one range of keys.

mod region;

use geo::Coord;
use h3o::{CellIndex, LatLng, Resolution};
pub use region::{Area, Region, angle_between};

use super::{Index, IndexBuilder, Postings, PostingsBuilder};
use crate::cells::{Cell, Cells};
use crate::column::Column;
use crate::encoding::{Dictionary, DictionaryBuilder, SectionReader, SectionWriter};
use crate::error::{Malformed, Result};

/// Set in the first byte of a shape whose coordinates are on the sphere.
pub const GEOGRAPHY: u8 = 0x80;
/// Of an H3 index, those that hold the base cell and the digits.
const CELL_BITS: u32 = 52;
/// The key of a value that is no point on the globe. It is tested by every search.
const UNPLACED: u64 = 2 << CELL_BITS;

/// A point in Pinot's bytes, and whether it is geography: a zero with that flag, then two big-endian doubles.
#[inline]
pub fn decode_point(bytes: &[u8]) -> Option<(Coord, bool)> {
    let (&kind, coordinates) = bytes.split_first()?;
    let (0, (&[x, y], [])) = (kind & !GEOGRAPHY, coordinates.as_chunks()) else { return None };
    Some((Coord { x: f64::from_be_bytes(x), y: f64::from_be_bytes(y) }, kind == GEOGRAPHY))
}

/// Whether `x` is a longitude and `y` a latitude.
#[inline]
pub fn is_on_globe(Coord { x, y }: Coord) -> bool {
    x.abs() <= 180.0 && y.abs() <= 90.0
}

fn key_of(cell: CellIndex, is_geography: bool) -> u64 {
    u64::from(is_geography) << CELL_BITS | u64::from(cell) & ((1 << CELL_BITS) - 1)
}

pub(super) struct H3Index {
    resolution: Resolution,
    /// Big-endian, so that they sort as numbers.
    keys: Dictionary,
    postings: Postings,
}

impl H3Index {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        let resolution =
            Resolution::try_from(from.number()? as u8).map_err(|_| Malformed("its resolution is unknown"))?;
        Ok(Self { resolution, keys: Dictionary::read(from)?, postings: Postings::read(from)? })
    }
}

pub(super) struct H3IndexBuilder {
    resolution: Resolution,
    keys: DictionaryBuilder,
    postings: PostingsBuilder,
}

impl H3IndexBuilder {
    pub fn new(resolution: u8) -> Self {
        let resolution = Resolution::try_from(resolution).expect("a config's resolution is checked");
        Self { resolution, keys: DictionaryBuilder::default(), postings: PostingsBuilder::default() }
    }

    fn key(&self, value: Cell) -> Option<u64> {
        let (point, is_geography) = value.with_bytes(decode_point).filter(|(point, _)| is_on_globe(*point))?;
        Some(key_of(LatLng::new(point.y, point.x).ok()?.to_cell(self.resolution), is_geography))
    }
}

impl IndexBuilder for H3IndexBuilder {
    fn extend(&mut self, first_row: u32, cells: &Cells) {
        let key = |row| Some((self.key(cells.get(row)?).unwrap_or(UNPLACED).to_be_bytes(), first_row + row as u32));
        let (keys, rows): (Vec<_>, Vec<_>) = (0..cells.rows()).filter_map(key).unzip();
        self.postings.extend(self.keys.intern(keys.iter()).into_iter().zip(rows));
    }

    fn freeze(&self) -> Option<Index> {
        let (keys, postings) = (self.keys.freeze(), self.postings.freeze());
        Some(Box::new(H3Index { resolution: self.resolution, keys, postings }))
    }

    fn heap_bytes(&self) -> usize {
        self.keys.heap_bytes() + self.postings.heap_bytes()
    }

    fn write(self: Box<Self>, _: &Column, _: usize, out: &mut SectionWriter) -> Result<()> {
        out.number(u8::from(self.resolution).into())?;
        self.keys.write(out)?;
        Ok(self.postings.write(out)?)
    }
}
