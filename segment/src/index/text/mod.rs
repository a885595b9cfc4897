//! The text index: which rows hold a word, and each row's words in order, for phrases.
//!
//! Stop words are stored like any other and left out of queries, so changing them needs no reload.

mod parse;
mod query;

pub use parse::TextQueryError;
pub use query::TextQuery;
use unicode_segmentation::UnicodeSegmentation;

use super::{Index, IndexBuilder, Postings, PostingsBuilder};
use crate::cells::{Cell, Cells};
use crate::column::Column;
use crate::encoding::{Dictionary, DictionaryBuilder, Numbers, NumbersBuilder, SectionReader, SectionWriter};
use crate::error::{Malformed, Result};

/// Words as Unicode defines their boundaries, which is what Lucene's standard analyzer follows.
fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.unicode_words()
}

/// Letter by letter, so that a prefix folds as it does within its word.
#[inline]
fn push_folded(word: &str, case_sensitive: bool, out: &mut String) {
    let start = out.len();
    if case_sensitive {
        out.push_str(word);
    } else if word.is_ascii() {
        out.push_str(word);
        out[start..].make_ascii_lowercase();
    } else {
        out.extend(word.chars().filter_map(|letter| letter.to_lowercase().next()));
    }
}

pub(super) struct TextIndex {
    case_sensitive: bool,
    terms: Dictionary,
    postings: Postings,
    /// The term of every word of every row.
    words: Numbers,
    /// Where each row's words start.
    offsets: Numbers,
}

impl TextIndex {
    pub fn read(from: &mut SectionReader) -> Result<Self, Malformed> {
        Ok(Self {
            case_sensitive: from.number()? != 0,
            terms: Dictionary::read(from)?,
            postings: Postings::read(from)?,
            words: Numbers::read(from)?,
            offsets: Numbers::read(from)?,
        })
    }
}

pub(super) struct TextIndexBuilder {
    case_sensitive: bool,
    terms: DictionaryBuilder,
    postings: PostingsBuilder,
    words: NumbersBuilder,
    offsets: NumbersBuilder,
}

impl TextIndexBuilder {
    pub fn new(case_sensitive: bool) -> Self {
        let (terms, postings, words) = Default::default();
        Self { case_sensitive, terms, postings, words, offsets: [0].into_iter().collect() }
    }

    fn index(&self) -> TextIndex {
        TextIndex {
            case_sensitive: self.case_sensitive,
            terms: self.terms.freeze(),
            postings: self.postings.freeze(),
            words: self.words.freeze(),
            offsets: self.offsets.freeze(),
        }
    }
}

impl IndexBuilder for TextIndexBuilder {
    /// The values of a multi-value row make one text.
    fn extend(&mut self, first_row: u32, cells: &Cells) {
        let (mut folded, mut ends, mut rows) = (String::new(), Vec::new(), Vec::new());
        for row in 0..cells.rows() {
            for at in cells.span(row) {
                let Cell::Bytes(text) = cells.values.get(at) else { continue };
                for word in words_of(str::from_utf8(text).unwrap_or_default()) {
                    push_folded(word, self.case_sensitive, &mut folded);
                    ends.push(folded.len());
                }
            }
            rows.resize(ends.len(), first_row + row as u32);
            self.offsets.push((self.words.len() + ends.len()) as i64);
        }
        let mut start = 0;
        let words = ends.iter().map(|&end| &folded.as_bytes()[std::mem::replace(&mut start, end)..end]);
        let terms = self.terms.intern(words);
        self.words.extend(&terms);
        self.postings.extend(terms.into_iter().zip(rows));
    }

    fn freeze(&self) -> Option<Index> {
        Some(Box::new(self.index()))
    }

    fn heap_bytes(&self) -> usize {
        self.terms.heap_bytes() + self.postings.heap_bytes() + self.words.heap_bytes() + self.offsets.heap_bytes()
    }

    fn write(self: Box<Self>, _: &Column, _: usize, out: &mut SectionWriter) -> Result<()> {
        out.number(self.case_sensitive.into())?;
        self.terms.write(out)?;
        self.postings.write(out)?;
        self.words.write(out)?;
        Ok(self.offsets.write(out)?)
    }
}
