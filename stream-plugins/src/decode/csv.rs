//! Reads lines of CSV into rows, from messages and from files.
//!
//! The tokenizer is our own because CSV libraries do not tell `""` from nothing, and accept broken quoting in silence.

use std::borrow::Cow;

use gamay_spec::{Csv, DataType};

use super::column::Cell;
use super::json::{self, JsonReader, Scratch};
use super::routes::{Route, Routes};
use super::rows::Rows;
use super::spelling::Spelling;
use super::value::Value;
use super::writer::{Dialect, Writer};
use super::{BadRecord, MAX_ROWS_PER_RECORD};
use crate::infer::Profile;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Syntax {
    /// ASCII.
    pub delimiter: u8,
    /// Spaces outside quotes are dropped from both ends of a field.
    pub trims: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadQuoting {
    #[error("a quote is opened and never closed")]
    Unclosed,
    #[error("text follows a closing quote; inside quotes, write a quote twice")]
    TextAfter,
}

#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    /// Inside the quotes, if there are any.
    raw: &'a str,
    is_quoted: bool,
    has_escapes: bool,
}

impl<'a> Field<'a> {
    #[inline]
    pub fn text(&self) -> Cow<'a, str> {
        if self.has_escapes { self.raw.replace("\"\"", "\"").into() } else { self.raw.into() }
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.raw.is_empty() && !self.is_quoted
    }

    #[inline]
    pub fn is(&self, text: &str) -> bool {
        self.raw == text
    }
}

/// Lines end with LF, CRLF or CR. A quote opens a field only at its start, and elsewhere is text.
pub(crate) struct Lines<'a> {
    text: &'a str,
    syntax: Syntax,
    at: usize,
    /// Of the line that was last read.
    pub start: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str, syntax: Syntax) -> Self {
        Self { text, syntax, at: 0, start: 0 }
    }

    /// After the last line, or after an error at the start of the bad field.
    pub fn position(&self) -> usize {
        self.at
    }

    pub fn skip_line(&mut self) {
        self.at = self.text[self.at..].find(['\n', '\r']).map_or(self.text.len(), |end| self.at + end);
    }

    /// Passes over empty lines. False at the end of the text.
    #[inline]
    pub fn read(&mut self, fields: &mut Vec<Field<'a>>) -> Result<bool, BadQuoting> {
        let (bytes, Syntax { delimiter, trims }) = (self.text.as_bytes(), self.syntax);
        let skip_spaces = |mut at: usize| {
            while trims && bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            at
        };
        fields.clear();
        while matches!(bytes.get(self.at), Some(b'\n' | b'\r')) {
            self.at += 1;
        }
        self.start = self.at;
        if self.at == bytes.len() {
            return Ok(false);
        }
        loop {
            let start = skip_spaces(self.at);
            let end = if bytes.get(start) == Some(&b'"') {
                let (mut close, mut has_escapes) = (start + 1, false);
                loop {
                    close += memchr::memchr(b'"', &bytes[close..]).ok_or(BadQuoting::Unclosed)?;
                    if bytes.get(close + 1) != Some(&b'"') {
                        break;
                    }
                    (close, has_escapes) = (close + 2, true);
                }
                let end = skip_spaces(close + 1);
                if bytes.get(end).is_some_and(|&byte| ![delimiter, b'\n', b'\r'].contains(&byte)) {
                    return Err(BadQuoting::TextAfter);
                }
                fields.push(Field { raw: &self.text[start + 1..close], is_quoted: true, has_escapes });
                end
            } else {
                let end = field_end(bytes, start, delimiter);
                let raw = &self.text[start..end];
                let raw = if trims && raw.ends_with(' ') { raw.trim_end_matches(' ') } else { raw };
                fields.push(Field { raw, is_quoted: false, has_escapes: false });
                end
            };
            if bytes.get(end) != Some(&delimiter) {
                self.at = if bytes[end..].starts_with(b"\r\n") { end + 2 } else { bytes.len().min(end + 1) };
                return Ok(true);
            }
            self.at = end + 1;
        }
    }
}

/// Finds the next delimiter or line break, eight bytes at a time.
#[inline(always)]
fn field_end(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(chunk) = bytes.get(at..at + 8) {
        let word = u64::from_le_bytes(chunk.try_into().expect("eight bytes"));
        // A borrow can raise false flags, but only above a true one.
        let equals = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let found = (equals(delimiter) | equals(b'\n') | equals(b'\r')) & !word & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|byte| ![delimiter, b'\n', b'\r'].contains(byte)) {
        at += 1;
    }
    at
}

#[inline]
fn check_width(found: usize, expected: usize) -> Result<(), BadRecord> {
    match found == expected {
        true => Ok(()),
        false => Err(BadRecord::new(format_args!("a line has {found} fields, and the header has {expected}"))),
    }
}

pub(crate) fn profile_line(
    profile: &mut Profile,
    names: &[String],
    fields: &[Field],
    null_string: Option<&str>,
    spelling: &Spelling,
) -> Result<(), BadRecord> {
    check_width(fields.len(), names.len())?;
    for (name, text) in names.iter().zip(fields.iter().map(Field::text)) {
        let shape = profile.shape(name)?;
        if !text.is_empty() && null_string != Some(&text) {
            shape.observe_untyped(&text, spelling);
        }
    }
    profile.records += 1;
    Ok(())
}

/// What the fields of a line mean.
pub(crate) struct Layout {
    pub syntax: Syntax,
    /// One for each field.
    pub routes: Vec<Route>,
    pub multi_value_delimiter: u8,
    pub null_string: Option<String>,
    pub spelling: Spelling,
}

impl Layout {
    pub fn of_stream(settings: &Csv, routes: &mut Routes) -> Self {
        Self {
            syntax: Syntax { delimiter: settings.delimiter, trims: false },
            routes: routes.find_all(settings.header.as_deref().unwrap_or_default()),
            multi_value_delimiter: settings.multi_value_delimiter,
            null_string: settings.null_string.clone(),
            spelling: Spelling::default(),
        }
    }

    /// Writes the rows of each line. `begin_row` is called before each.
    pub fn read_message(
        &self,
        bytes: &[u8],
        writer: &mut Writer,
        begin_row: impl Fn(&mut Rows),
    ) -> Result<(), BadRecord> {
        let invalid = |error: &dyn std::fmt::Display| BadRecord::new(format_args!("invalid CSV: {error}"));
        let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
        let mut lines = Lines::new(text.strip_prefix('\u{feff}').unwrap_or(text), self.syntax);
        let (mut fields, first_row) = (Vec::with_capacity(self.routes.len()), writer.rows.len());
        while lines.read(&mut fields).map_err(|error| invalid(&error))? {
            if writer.rows.len() - first_row >= MAX_ROWS_PER_RECORD {
                return Err(BadRecord::expands_too_far());
            }
            begin_row(&mut writer.rows);
            self.write_row(&fields, writer)?;
        }
        if writer.rows.len() > first_row { Ok(()) } else { Err(BadRecord::new("the message is empty")) }
    }

    #[inline]
    pub fn write_row(&self, fields: &[Field], writer: &mut Writer) -> Result<(), BadRecord> {
        check_width(fields.len(), self.routes.len())?;
        writer.embedded.clear();
        for (field, route) in fields.iter().zip(&self.routes) {
            let text = field.text();
            let is_null = self.is_null(&text);
            if let Some(json_field) = route.json_field.filter(|_| !is_null) {
                writer.embed(json_field, &text)?;
            }
            let Some(column) = route.column else { continue };
            let builder = &writer.rows.columns()[column];
            // Writers that quote every field give `""` for NULL too, and only text and bytes can be empty.
            let may_be_empty = || field.is_quoted && matches!(builder.data_type, DataType::String | DataType::Bytes);
            if builder.is_multi_value() {
                self.store_list(&text, column, writer)?;
            } else if is_null && !may_be_empty() {
                writer.rows.set_empty(column, Cell::Null);
            } else {
                self.spelling.set(&mut writer.rows, column, &Value::Text(&text));
            }
        }
        writer.end_flat_rows(&self.spelling)
    }

    #[inline(always)]
    fn is_null(&self, text: &str) -> bool {
        text.is_empty() || self.null_string.as_deref() == Some(text)
    }

    /// A JSON array can hold any elements, where a delimiter cannot.
    fn store_list(&self, text: &str, column: usize, writer: &mut Writer) -> Result<(), BadRecord> {
        if text.starts_with('[') && json::validate(text).is_ok() {
            return self.spelling.store(
                writer,
                &mut JsonReader::of_text(text, &mut Scratch::default()),
                json::Node,
                column,
            );
        }
        writer.rows.set_empty(column, Cell::Null);
        let elements = text.split(char::from(self.multi_value_delimiter)).filter(|text| !self.is_null(text));
        for (index, element) in elements.enumerate() {
            self.spelling.respell(&mut writer.rows, column, Some(index), Value::Text(element));
        }
        Ok(())
    }
}
