//! The JSON index: which rows, or which array elements, hold a value at a path.
//!
//! A *path* has its array positions erased (`$.lines[*].sku`). A *term* is a path and the text of a scalar. A term's
//! postings are the elements of the innermost array on its path, or rows if there is none. Every element knows its
//! parent (an element or a row) and its position. So a document costs one entry for each leaf and element, and
//! conditions meet on one element without flattening sibling arrays into their cross product.

mod builder;
mod cursor;
mod extract;
mod filter;

pub(crate) use builder::JsonIndexBuilder;
pub use extract::extract_json;
pub use filter::{JsonCondition, JsonFilter, JsonStep, JsonTest};

use super::Postings;
use crate::encoding::{Dictionary, Numbers, SectionReader};
use crate::error::Malformed;

#[derive(Clone)]
pub(crate) struct JsonIndex {
    /// Each is its parent's number and one step. A path's number is its id plus one; the root is 0.
    paths: Dictionary,
    /// Each is a path's number and a scalar's text.
    terms: Dictionary,
    postings: Postings,
    parents: Numbers,
    positions: Numbers,
}

impl JsonIndex {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        Ok(Self {
            paths: Dictionary::read(from)?,
            terms: Dictionary::read(from)?,
            postings: Postings::read(from)?,
            parents: Numbers::read(from)?,
            positions: Numbers::read(from)?,
        })
    }
}

const ROOT: u32 = 0;

/// A varint, so that no path's number is a prefix of another's.
#[inline]
fn push_path(mut path: u32, bytes: &mut Vec<u8>) {
    while path >= 0x80 {
        bytes.push(path as u8 | 0x80);
        path >>= 7;
    }
    bytes.push(path as u8);
}

/// The entry in `paths` for a key of the object at `parent`, or for the elements of the array there.
fn path_entry(parent: u32, key: Option<&[u8]>) -> Vec<u8> {
    let mut entry = Vec::new();
    push_path(parent, &mut entry);
    if let Some(key) = key {
        entry.push(b'.');
        entry.extend_from_slice(key);
    }
    entry
}
