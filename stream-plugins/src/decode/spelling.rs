//! Dates and numbers as a file spells them, where that differs from what columns take.

use gamay_spec::DataType;
use gamay_spec::time::{DateTimeFormat, parse_timestamp};

use super::BadRecord;
use super::reader::{Reader, Token};
use super::rows::Rows;
use super::value::Value;
use super::writer::{Dialect, Writer};

#[derive(Clone, Debug, Default)]
pub(crate) struct Spelling {
    /// For TIMESTAMP columns.
    pub date_format: Option<DateTimeFormat>,
    pub decimal_mark: Option<char>,
    /// Comes with a decimal mark.
    pub thousands_mark: Option<char>,
    /// `1.234` could be over a thousand, and is refused.
    pub doubts_dots: bool,
}

impl Spelling {
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.date_format.is_none() && self.decimal_mark.is_none() && !self.doubts_dots
    }

    #[inline(always)]
    pub fn set(&self, rows: &mut Rows, column: usize, value: &Value) {
        if self.is_plain() { rows.set(column, value) } else { self.respell(rows, column, None, *value) }
    }

    /// Sets the column, or adds the element with this index to it.
    #[inline(never)]
    pub fn respell(&self, rows: &mut Rows, column: usize, element: Option<usize>, value: Value) {
        let (data_type, number) = (rows.columns()[column].data_type, &mut String::new());
        let plain = match (data_type, value, &self.date_format) {
            (DataType::Timestamp, Value::Int(count), Some(format)) => {
                format.to_millis(count).map(Value::Int).map_err(|error| error.to_string())
            }
            // ISO 8601 needs no telling, so other columns may have it.
            (DataType::Timestamp, Value::Text(text), Some(format)) => format
                .text_to_millis(text)
                .or_else(|error| parse_timestamp(text).filter(|_| text.parse::<i64>().is_err()).ok_or(error))
                .map(Value::Int)
                .map_err(|error| error.to_string()),
            (_, Value::Text(text), _) if data_type.is_numeric() => self.number(text, number).map(Value::Text),
            _ => Ok(value),
        };
        match (plain, element) {
            (Ok(plain), None) => rows.set(column, &plain),
            (Ok(plain), Some(index)) => rows.push_element(column, index, &plain),
            (Err(reason), None) => rows.refuse(column, value, reason),
            (Err(reason), Some(_)) => rows.fault(column, value, reason),
        }
    }

    /// The text as a number column takes it, which may be left in `plain`.
    pub fn number<'a>(&self, text: &'a str, plain: &'a mut String) -> Result<&'a str, String> {
        let Some(decimal_mark) = self.decimal_mark else {
            let doubt =
                "the dot may mark a fraction or thousands; give --decimal-separator . or --thousands-separator .";
            let is_doubtful = self.doubts_dots && text.matches('.').count() == 1 && is_grouped(text, '.');
            return if is_doubtful { Err(doubt.to_owned()) } else { Ok(text) };
        };
        let (whole, fraction) = text.split_once(decimal_mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
        let thousands_mark = self.thousands_mark.filter(|&mark| is_grouped(whole, mark));
        plain.extend(whole.chars().filter(|&char| Some(char) != thousands_mark));
        if plain.contains('.') {
            return Err("it is not a number".to_owned());
        }
        plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        Ok(plain)
    }
}

/// Like `-12,345,678`.
fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.trim_start_matches(['-', '+']).split(mark);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

impl Dialect for Spelling {
    #[inline(always)]
    fn store<R: Reader>(
        &self,
        writer: &mut Writer,
        reader: &mut R,
        node: R::Node,
        column: usize,
    ) -> Result<(), BadRecord> {
        match reader.open(node)? {
            Token::Value(ref value) => self.set(&mut writer.rows, column, value),
            Token::Nested(nested) => writer.store_nested(reader, nested, column)?,
        }
        Ok(())
    }
}
