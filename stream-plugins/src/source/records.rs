//! A reusable batch of undecoded records.

use std::fmt::{Display, Write};
use std::ops::Range;

/// Records copied out of a client into a few flat buffers, which [`Records::clear`] keeps.
#[derive(Clone, Debug, Default)]
pub struct Records {
    entries: Vec<Entry>,
    values: Vec<u8>,
    /// Keys, and the names and values of headers.
    extras: Vec<u8>,
    headers: Vec<Header>,
    ids: String,
}

#[derive(Clone, Debug)]
struct Entry {
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    timestamp_ms: i64,
    headers: Range<usize>,
    origin: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    Unknown,
    Offset(i64),
    Id(Range<usize>),
}

#[derive(Clone, Debug)]
struct Header {
    name: Range<usize>,
    value: Option<Range<usize>>,
}

/// One record of a batch. A null value (a tombstone) is not an empty one.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: i64,
    headers: &'a [Header],
    extras: &'a [u8],
}

impl<'a> Record<'a> {
    /// The size of the key, value and headers.
    pub fn bytes(&self) -> usize {
        let size = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        size(self.key) + size(self.value) + self.headers().map(|(name, value)| name.len() + size(value)).sum::<usize>()
    }

    /// Names and values, in the producer's order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let extras = self.extras;
        self.headers.iter().map(|header| (&extras[header.name.clone()], slice(extras, &header.value)))
    }

    /// The last value of the header called `name`.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }
}

impl Records {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.values.clear();
        self.extras.clear();
        self.headers.clear();
        self.ids.clear();
    }

    /// The size of all keys, values and headers.
    pub fn bytes(&self) -> usize {
        self.values.len() + self.extras.len()
    }

    /// The bytes in use, bookkeeping included.
    pub(super) fn memory(&self) -> usize {
        self.bytes() + self.ids.len() + size_of_val(&*self.entries) + size_of_val(&*self.headers)
    }

    /// Whether the buffers are mostly unused, having grown for a larger batch.
    pub(super) fn is_oversized(&self) -> bool {
        self.values.len() < self.values.capacity() / 4
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let entry = &self.entries[index];
        Record {
            key: slice(&self.extras, &entry.key),
            value: slice(&self.values, &entry.value),
            timestamp_ms: entry.timestamp_ms,
            headers: &self.headers[entry.headers.clone()],
            extras: &self.extras,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The record's offset, sequence number or message id; failing those, its place in this batch.
    pub fn position_of(&self, index: usize) -> String {
        match &self.entries[index].origin {
            Origin::Unknown => index.to_string(),
            Origin::Offset(offset) => offset.to_string(),
            Origin::Id(id) => self.ids[id.clone()].to_owned(),
        }
    }

    pub fn offset_of(&self, index: usize) -> Option<i64> {
        match self.entries[index].origin {
            Origin::Offset(offset) => Some(offset),
            Origin::Unknown | Origin::Id(_) => None,
        }
    }

    /// Appends a record. Its position and headers can be added through the result.
    #[inline]
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, timestamp_ms: i64) -> Pushed<'_> {
        let index = self.len();
        self.entries.push(Entry {
            key: key.map(|key| append(&mut self.extras, key)),
            value: value.map(|value| append(&mut self.values, value)),
            timestamp_ms,
            headers: self.headers.len()..self.headers.len(),
            origin: Origin::Unknown,
        });
        Pushed { records: self, index }
    }

    /// Appends a copy of one of `other`'s records.
    pub fn push_from(&mut self, other: &Self, index: usize) {
        let record = other.get(index);
        let mut copy = self.push(record.key, record.value, record.timestamp_ms);
        match &other.entries[index].origin {
            Origin::Unknown => &mut copy,
            Origin::Offset(offset) => copy.offset(*offset),
            Origin::Id(id) => copy.id(&other.ids[id.clone()]),
        };
        for (name, value) in record.headers() {
            copy.header(name, value);
        }
    }
}

/// The record that was just pushed.
pub struct Pushed<'a> {
    records: &'a mut Records,
    index: usize,
}

impl Pushed<'_> {
    #[inline]
    pub fn offset(&mut self, offset: i64) -> &mut Self {
        self.records.entries[self.index].origin = Origin::Offset(offset);
        self
    }

    /// Names the record, in a stream that has no offsets.
    pub fn id(&mut self, id: impl Display) -> &mut Self {
        let Records { entries, ids, .. } = &mut *self.records;
        let start = ids.len();
        write!(ids, "{id}").expect("writing to a string cannot fail");
        entries[self.index].origin = Origin::Id(start..ids.len());
        self
    }

    pub fn header(&mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) -> &mut Self {
        let Records { entries, extras, headers, .. } = &mut *self.records;
        headers.push(Header { name: append(extras, name.as_ref()), value: value.map(|value| append(extras, value)) });
        entries[self.index].headers.end = headers.len();
        self
    }
}

#[inline]
fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    let start = buffer.len();
    buffer.extend_from_slice(bytes);
    start..buffer.len()
}

#[inline]
fn slice<'a>(buffer: &'a [u8], range: &Option<Range<usize>>) -> Option<&'a [u8]> {
    range.clone().map(|range| &buffer[range])
}
