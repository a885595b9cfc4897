//! The version of an update, and how a partial-upsert row remembers those of its older columns.
//!
//! A row's `$versions` is a run of groups: `kind: u8`, a stamp unless the kind is `UNSET`, `count: u16`, and that many
//! column ids as `u16`. It lists only the columns that the row's own stamp and NULLs do not already tell.

use itertools::Itertools;

use crate::cells::Cell;
use crate::group::Order;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    /// The table has no comparison column.
    None,
    Word(i64),
    Bytes(Box<[u8]>),
}

impl From<Cell<'_>> for Version {
    fn from(cell: Cell) -> Self {
        match cell {
            Cell::Word(word) => Self::Word(word),
            Cell::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    /// Which comparison column the version is from. Stamps of different lanes do not compare.
    pub lane: u8,
    pub version: Version,
    pub order: Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StampId(u32);

/// The stamps in play during one merge.
#[derive(Default)]
pub(super) struct Stamps(Vec<Stamp>);

/// In place of a column id: the row's last delete, before which no update counts.
pub(super) const FLOOR: u16 = u16::MAX;

const UNSET: u8 = 0;
const NO_VERSION: u8 = 1;
const WORD: u8 = 2;
const BYTES: u8 = 3;

impl std::ops::Index<StampId> for Stamps {
    type Output = Stamp;

    fn index(&self, id: StampId) -> &Stamp {
        &self.0[id.0 as usize]
    }
}

impl Stamps {
    pub fn add(&mut self, stamp: Stamp) -> StampId {
        self.0.push(stamp);
        StampId(self.0.len() as u32 - 1)
    }

    /// `None` where the two are of different lanes.
    #[inline]
    pub fn is_before(&self, a: StampId, b: StampId) -> Option<bool> {
        (self[a].lane == self[b].lane).then(|| self[a] < self[b])
    }

    /// A column without a stamp has never been set.
    pub fn encode(&self, columns: &mut [(Option<StampId>, u16)], out: &mut Vec<u8>) {
        columns.sort_by_key(|(stamp, _)| *stamp);
        for group in columns.chunk_by(|a, b| a.0 == b.0) {
            match group[0].0.map(|id| &self[id]) {
                None => out.push(UNSET),
                Some(Stamp { lane, version, order }) => {
                    match version {
                        Version::None => out.push(NO_VERSION),
                        Version::Word(word) => out.extend([WORD].into_iter().chain(word.to_le_bytes())),
                        Version::Bytes(bytes) => {
                            out.extend([BYTES].into_iter().chain((bytes.len() as u32).to_le_bytes()));
                            out.extend_from_slice(bytes);
                        }
                    }
                    out.push(*lane);
                    out.extend([order.time_us, order.source].map(i64::to_le_bytes).as_flattened());
                }
            }
            out.extend((group.len() as u16).to_le_bytes());
            out.extend(group.iter().flat_map(|(_, column)| column.to_le_bytes()));
        }
    }

    /// The bytes have passed their column's checksum, so they end only where a group does.
    pub fn decode(&mut self, mut bytes: &[u8], mut column: impl FnMut(u16, Option<StampId>)) -> Option<()> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let bytes = &mut bytes;
        let word = |bytes: &mut &[u8]| take(bytes).map(i64::from_le_bytes);
        loop {
            let version = match take(bytes)? {
                [UNSET] => None,
                [NO_VERSION] => Some(Version::None),
                [WORD] => Some(Version::Word(word(bytes)?)),
                _ => {
                    let len = u32::from_le_bytes(take(bytes)?);
                    Some(Version::Bytes(bytes.split_off(..len as usize)?.into()))
                }
            };
            let mut stamp = None;
            if let Some(version) = version {
                let ([lane], order) = (take(bytes)?, Order { time_us: word(bytes)?, source: word(bytes)? });
                stamp = Some(self.add(Stamp { lane, version, order }));
            }
            let count = usize::from(u16::from_le_bytes(take(bytes)?));
            bytes
                .split_off(..count * 2)?
                .iter()
                .tuples()
                .for_each(|(&a, &b)| column(u16::from_le_bytes([a, b]), stamp));
        }
    }
}
