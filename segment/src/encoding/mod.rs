//! How sequences of values are laid out. Each layout is read the same way while it grows and once it is in a file.

mod append_vec;
mod chunks;
mod dictionary;
mod numbers;
mod page;
mod section;
mod strings;

pub(crate) use append_vec::AppendVec;
pub(crate) use chunks::Chunks;
pub(crate) use dictionary::{Dictionary, DictionaryBuilder};
pub(crate) use numbers::{Numbers, NumbersBuilder, Packing};
pub(crate) use page::{double_of, word_of_double};
pub(crate) use section::{SectionReader, SectionWriter};
pub(crate) use strings::{Strings, StringsBuilder};
