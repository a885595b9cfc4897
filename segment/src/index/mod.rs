//! Indexes over a column. The range index is a second layout of a page, so it lives in `encoding`.

mod bloom;
mod json;
mod postings;

pub(crate) use bloom::{Bloom, BloomBuilder};
pub use json::{JsonCondition, JsonFilter, JsonStep, JsonTest};
pub(crate) use json::{JsonIndex, JsonIndexBuilder};
pub(crate) use postings::{Postings, PostingsBuilder};
