//! JSON files: objects one after another, on a line each or not, or one array of them.

use super::chunk::{Body, Sink};
use super::input::{Input, place_after, utf8};
use super::{Emit, Fault, Place};
use crate::decode::BadRecord;
use crate::decode::json::{JsonReader, Node, NotJson, Scratch};
use crate::decode::reader::Reader;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Sequence,
    /// Elements of the array, each with its comma.
    Elements,
    /// Its last elements, and its closing bracket.
    LastElements,
}

pub(super) fn split(mut input: Input, emit: Emit) -> Result<(), Fault> {
    input.drop_byte_order_mark()?;
    let advance = |start, text: &[u8]| {
        let (line, column) = place_after(start, text);
        Place::Column(line, column)
    };
    let mut start = Place::Column(1, 1);
    let first = input.window.len() - input.window.trim_ascii_start().len();
    let is_array = input.window.get(first) == Some(&b'[');
    if is_array {
        start = advance(start, &input.cut(first + 1)?);
    }
    loop {
        let (end, framing) = match (is_array, input.is_at_end) {
            (false, false) => (last_object_start(&input.window), Framing::Sequence),
            (false, true) => (Some(input.window.len()), Framing::Sequence),
            (true, false) => (last_element_start(&input.window), Framing::Elements),
            (true, true) => (Some(input.window.len()), Framing::LastElements),
        };
        let Some(end) = end else {
            input.grow(start, "; is a bracket or a quote left open?")?;
            continue;
        };
        let (is_last, text) = (input.is_at_end, input.cut(end)?);
        let next = advance(start, &text);
        if !emit(std::mem::replace(&mut start, next), Body::Json(text, framing)) || is_last {
            return Ok(());
        }
    }
}

/// No string holds a line break, and inside a value a comma comes between two objects.
fn last_object_start(bytes: &[u8]) -> Option<usize> {
    let is_between =
        |&at: &usize| bytes[..at].trim_ascii_end().ends_with(b"}") && bytes[at..].trim_ascii_start().starts_with(b"{");
    let mut last_filled = memchr::memrchr2_iter(b'\n', b'\r', bytes)
        .filter(|&at| bytes.get(at + 1).is_some_and(|next| !b"\r\n".contains(next)));
    last_filled.find(is_between).map(|at| at + 1)
}

fn last_element_start(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth, mut found) = (0, 0_isize, None);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => loop {
                let Some(next) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else {
                    return found;
                };
                at += next + 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b',' if depth <= 0 => found = Some(at),
            _ => {}
        }
    }
    found
}

pub(super) fn decode(sink: &mut impl Sink, bytes: &[u8], framing: Framing, start: Place) -> Result<(), Fault> {
    let mut scratch = Scratch::default();
    let reader = &mut JsonReader::of_text(utf8(start, bytes)?, &mut scratch);
    let fault = |offset: usize, reason: String| {
        let (line, column) = place_after(start, &bytes[..offset.min(bytes.len())]);
        Fault(if matches!(start, Place::Record(_)) { Place::File } else { Place::Column(line, column) }, reason)
    };
    let expected = |at, what: &str| fault(at, format!("invalid JSON: expected {what}"));
    let next = |reader: &mut JsonReader| {
        let rest = bytes[reader.position()..].trim_ascii_start();
        reader.seek(bytes.len() - rest.len());
        (reader.position(), rest.first().copied())
    };
    loop {
        let at = match (next(reader), framing) {
            ((at, None), Framing::LastElements) => return Err(expected(at, "the array's closing bracket")),
            ((_, None), _) => return Ok(()),
            ((at, Some(b']')), Framing::Elements | Framing::LastElements) => {
                reader.seek(at + 1);
                return match next(reader) {
                    (_, None) => Ok(()),
                    (at, _) => Err(expected(at, "nothing after the array")),
                };
            }
            ((at, _), _) => at,
        };
        sink.record_starts_at(at);
        if let Err(BadRecord(reason)) = sink.read_record(reader, Node) {
            reader.seek(at);
            return Err(match reader.raw_value() {
                Err(NotJson::Syntax { at, expected: what }) if reason.starts_with("invalid JSON") => expected(at, what),
                _ => fault(at, *reason),
            });
        }
        match next(reader) {
            _ if framing == Framing::Sequence => {}
            (at, Some(b',')) => reader.seek(at + 1),
            (_, Some(b']')) => {}
            (at, _) => return Err(expected(at, "a comma or a closing bracket")),
        }
    }
}
