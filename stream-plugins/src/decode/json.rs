//! Reads JSON text in one pass, without building a tree.
//!
//! The scanner is our own because no pull parser lets its caller guess the next key, return to a position, or set the
//! depth limit. Escapes, which are rare and subtle, are left to jiter.

use jiter::Jiter;

use super::reader::{Key, Name, Nested, Reader, Token};
use super::value::Value;
use super::{BadRecord, MAX_DEPTH};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotJson {
    #[error("invalid JSON at byte {at}: expected {expected}")]
    Syntax { at: usize, expected: &'static str },
    #[error("a value is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
}

impl From<NotJson> for BadRecord {
    #[cold]
    fn from(error: NotJson) -> Self {
        Self::new(error)
    }
}

/// The JSON value that is all of `text`, without the space around it.
pub(crate) fn validate(text: &str) -> Result<&str, NotJson> {
    let mut scratch = Scratch::default();
    let mut reader = JsonReader::of_text(text, &mut scratch);
    reader.raw_value()?;
    reader.end()?;
    Ok(text.trim_ascii())
}

/// Buffers that outlive a record.
#[derive(Default)]
pub(crate) struct Scratch {
    tape: Vec<u8>,
    unescaped: String,
}

pub(crate) struct JsonReader<'a> {
    text: &'a str,
    position: usize,
    scratch: &'a mut Scratch,
}

/// JSON describes itself, so its nodes hold nothing.
#[derive(Clone, Copy)]
pub(crate) struct Node;

#[derive(Clone, Copy)]
pub(crate) struct Members {
    /// The reader still stands at the opening bracket.
    at_start: bool,
}

impl<'a> JsonReader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], scratch: &'a mut Scratch) -> Result<Self, BadRecord> {
        let text = str::from_utf8(bytes)
            .map_err(|error| NotJson::Syntax { at: error.valid_up_to(), expected: "text in UTF-8" })?;
        Ok(Self::of_text(text, scratch))
    }

    #[inline]
    pub fn of_text(text: &'a str, scratch: &'a mut Scratch) -> Self {
        Self { text, position: 0, scratch }
    }

    /// Checks that only space is left.
    #[inline]
    fn end(&mut self) -> Result<(), NotJson> {
        self.peek();
        if self.position == self.text.len() { Ok(()) } else { Err(self.expected("nothing after the value")) }
    }

    /// Passes over `json`, a whole object that is known to be valid, if it comes next.
    pub fn skip_known(&mut self, json: &str) -> bool {
        self.peek();
        self.take(json)
    }

    /// Checks the next value, and gives its text.
    #[inline]
    pub fn raw_value(&mut self) -> Result<&'a str, NotJson> {
        self.peek();
        let start = self.position;
        self.position = Scanner { bytes: self.text.as_bytes(), scratch: self.scratch }.value_end(start)?;
        Ok(&self.text[start..self.position])
    }

    /// Passes over space. The end of the text reads as 0.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        peek(self.text.as_bytes(), &mut self.position)
    }

    #[inline(always)]
    fn take(&mut self, text: &str) -> bool {
        let found = self.text.as_bytes()[self.position..].starts_with(text.as_bytes());
        if found {
            self.position += text.len();
        }
        found
    }

    #[cold]
    fn expected(&self, expected: &'static str) -> NotJson {
        NotJson::Syntax { at: self.position, expected }
    }

    /// Reads the string at whose quote the reader stands. `None` means that it is in `scratch.unescaped`.
    #[inline(always)]
    fn string(&mut self) -> Result<Option<&'a str>, NotJson> {
        let (bytes, start) = (self.text.as_bytes(), self.position);
        let end = plain_text_end(bytes, start + 1);
        if bytes.get(end) == Some(&b'"') {
            self.position = end + 1;
            return Ok(Some(&self.text[start + 1..end]));
        }
        self.position = self.scratch.unescape(bytes, start)?;
        Ok(None)
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Value<'a>, NotJson> {
        const DIGITS_THAT_FIT: usize = 18;
        let (bytes, start) = (self.text.as_bytes(), self.position);
        let negative = bytes[start] == b'-';
        let first = start + usize::from(negative);
        let (mut end, mut int) = (first, 0_i64);
        while let Some(digit @ 0..=9) = bytes.get(end).map(|byte| byte.wrapping_sub(b'0')) {
            int = int.wrapping_mul(10).wrapping_add(digit.into());
            end += 1;
        }
        if end == first && self.take("-Infinity") {
            return Ok(Value::Double(f64::NEG_INFINITY));
        }
        self.position = number_end(bytes, first, end)?;
        let text = || &self.text[start..self.position];
        Ok(match self.position == end {
            true if end - first <= DIGITS_THAT_FIT => Value::Int(if negative { -int } else { int }),
            true => text().parse().map_or(Value::Number(text()), Value::Int),
            false => Value::Number(text()),
        })
    }

    /// Passes the bracket or comma before a member. False at the closing bracket, which it passes too.
    #[inline(always)]
    fn step(&mut self, members: &mut Members, close: u8) -> Result<bool, NotJson> {
        if std::mem::take(&mut members.at_start) {
            self.position += 1;
            if self.peek() != close {
                return Ok(true);
            }
        }
        let byte = self.peek();
        if byte != b',' && byte != close {
            return Err(self.expected("a comma or a closing bracket"));
        }
        self.position += 1;
        Ok(byte == b',')
    }

    #[inline(never)]
    fn key(&mut self) -> Result<&str, NotJson> {
        if self.peek() != b'"' {
            return Err(self.expected("a name in quotes"));
        }
        let name = self.string()?;
        if self.peek() != b':' {
            return Err(self.expected("a colon"));
        }
        self.position += 1;
        Ok(name.unwrap_or(&self.scratch.unescaped))
    }
}

impl Reader for JsonReader<'_> {
    type Node = Node;
    type Members = Members;

    #[inline(always)]
    fn open(&mut self, _: Node) -> Result<Token<'_, Members>, BadRecord> {
        Ok(Token::Value(match self.peek() {
            b'"' => Value::Text(self.string()?.unwrap_or(&self.scratch.unescaped)),
            b'-' | b'0'..=b'9' => self.number()?,
            bracket @ (b'{' | b'[') => {
                return Ok(Token::Nested(Nested { is_object: bracket == b'{', members: Members { at_start: true } }));
            }
            b'f' if self.take("false") => Value::Bool(false),
            b't' if self.take("true") => Value::Bool(true),
            b'n' if self.take("null") => Value::Null,
            // Not JSON, but Python writes them.
            b'N' if self.take("NaN") => Value::Double(f64::NAN),
            b'I' if self.take("Infinity") => Value::Double(f64::INFINITY),
            _ => return Err(self.expected("a value").into()),
        }))
    }

    #[inline(always)]
    fn next_field(
        &mut self,
        members: &mut Members,
        expected: Option<&Name>,
    ) -> Result<Option<(Key<'_>, Node)>, BadRecord> {
        if !self.step(members, b'}')? {
            return Ok(None);
        }
        self.peek();
        if expected.is_some_and(|name| self.take(&name.json)) {
            return Ok(Some((Key::Expected, Node)));
        }
        Ok(Some((Key::Other(self.key()?), Node)))
    }

    #[inline(always)]
    fn next_element(&mut self, members: &mut Members) -> Result<Option<Node>, BadRecord> {
        Ok(self.step(members, b']')?.then_some(Node))
    }

    #[inline]
    fn finish(&mut self) -> Result<(), BadRecord> {
        Ok(self.end()?)
    }

    fn position(&self) -> usize {
        self.position
    }

    fn seek(&mut self, position: usize) {
        self.position = position;
    }

    #[inline]
    fn skip_nested(&mut self, _: Nested<Members>) -> Result<(), BadRecord> {
        Ok(self.raw_value().map(drop)?)
    }

    #[inline]
    fn json<'s>(&'s mut self, _: Nested<Members>, _: &'s mut String) -> Result<&'s str, BadRecord> {
        Ok(self.raw_value()?)
    }
}

impl Scratch {
    /// Reads the string at `start` into `unescaped`, and returns its end.
    #[cold]
    fn unescape(&mut self, bytes: &[u8], start: usize) -> Result<usize, NotJson> {
        let mut jiter = Jiter::with_tape(&bytes[start..], std::mem::take(&mut self.tape));
        let text = jiter.known_str().map_err(|error| NotJson::Syntax {
            at: start + error.index,
            expected: "a closed string with valid escapes and no control characters",
        })?;
        text.clone_into(&mut self.unescaped);
        let end = start + jiter.current_index();
        self.tape = jiter.into_tape();
        Ok(end)
    }
}

/// Checks values without reading them.
struct Scanner<'a> {
    bytes: &'a [u8],
    scratch: &'a mut Scratch,
}

impl Scanner<'_> {
    fn value_end(&mut self, mut at: usize) -> Result<usize, NotJson> {
        const _: () = assert!(MAX_DEPTH <= u128::BITS as usize);
        let bytes = self.bytes;
        // One bit for each open bracket, set for an object; the innermost is the lowest.
        let (mut objects, mut depth) = (0_u128, 0);
        loop {
            match peek(bytes, &mut at) {
                b'"' => at = self.string_end(at)?,
                first @ (b'-' | b'0'..=b'9') => {
                    let first = at + usize::from(first == b'-');
                    at = number_end(bytes, first, digits_end(bytes, first))?;
                }
                b'{' | b'[' if depth == MAX_DEPTH => return Err(NotJson::TooDeep),
                bracket @ (b'{' | b'[') => {
                    at += 1;
                    if peek(bytes, &mut at) != closing(bracket == b'{') {
                        (objects, depth) = (objects << 1 | u128::from(bracket == b'{'), depth + 1);
                        if bracket == b'{' {
                            at = self.key_end(at)?;
                        }
                        continue;
                    }
                    at += 1;
                }
                b't' if bytes[at..].starts_with(b"true") => at += 4,
                b'f' if bytes[at..].starts_with(b"false") => at += 5,
                b'n' if bytes[at..].starts_with(b"null") => at += 4,
                _ => return Err(NotJson::Syntax { at, expected: "a value" }),
            }
            loop {
                if depth == 0 {
                    return Ok(at);
                }
                let in_object = objects & 1 == 1;
                let byte = peek(bytes, &mut at);
                if byte == b',' {
                    at = if in_object { self.key_end(at + 1)? } else { at + 1 };
                    break;
                }
                if byte != closing(in_object) {
                    return Err(NotJson::Syntax { at, expected: "a comma or a closing bracket" });
                }
                (objects, depth, at) = (objects >> 1, depth - 1, at + 1);
            }
        }
    }

    #[inline(always)]
    fn string_end(&mut self, start: usize) -> Result<usize, NotJson> {
        let end = plain_text_end(self.bytes, start + 1);
        if self.bytes.get(end) == Some(&b'"') { Ok(end + 1) } else { self.scratch.unescape(self.bytes, start) }
    }

    /// The end of a name and its colon.
    #[inline(always)]
    fn key_end(&mut self, mut at: usize) -> Result<usize, NotJson> {
        if peek(self.bytes, &mut at) != b'"' {
            return Err(NotJson::Syntax { at, expected: "a name in quotes" });
        }
        at = self.string_end(at)?;
        if peek(self.bytes, &mut at) == b':' { Ok(at + 1) } else { Err(NotJson::Syntax { at, expected: "a colon" }) }
    }
}

fn closing(is_object: bool) -> u8 {
    if is_object { b'}' } else { b']' }
}

#[inline(always)]
fn peek(bytes: &[u8], at: &mut usize) -> u8 {
    loop {
        match bytes.get(*at) {
            Some(&byte) if byte > b' ' => return byte,
            Some(b' ' | b'\n' | b'\r' | b'\t') => *at += 1,
            _ => return 0,
        }
    }
}

/// Finds the next quote, backslash or control character, eight bytes at a time.
#[inline(always)]
fn plain_text_end(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(chunk) = bytes.get(at..at + 8) {
        let word = u64::from_le_bytes(chunk.try_into().expect("eight bytes"));
        // Flipping bit 1 puts the quote right after the control characters. A borrow can raise false flags, but only
        // above a true one.
        let low = (word ^ (ONES * 0x02)).wrapping_sub(ONES * 0x21);
        let backslash = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
        let found = (low | backslash) & !word & (ONES * 0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while bytes.get(at).is_some_and(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}

#[inline(always)]
fn digits_end(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    at
}

/// The end of a number whose whole part is the digits from `first` to `end`.
#[inline(always)]
fn number_end(bytes: &[u8], first: usize, mut end: usize) -> Result<usize, NotJson> {
    let some_digits = |at| match digits_end(bytes, at) {
        end if end > at => Ok(end),
        _ => Err(NotJson::Syntax { at, expected: "a digit" }),
    };
    if end == first || (bytes[first] == b'0' && end > first + 1) {
        return Err(NotJson::Syntax { at: first, expected: "a number without leading zeros" });
    }
    if bytes.get(end) == Some(&b'.') {
        end = some_digits(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = some_digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Ok(end)
}
