//! CSV files: cuts at line ends outside quotes, and decodes the lines.

use std::sync::Arc;

use super::chunk::{Body, ChunkDecoder};
use super::header::{Header, read_header};
use super::input::{Input, place_after, utf8};
use super::{Emit, Fault, FileOptions, Place};
use crate::decode::csv::{Field, Lines, Syntax, profile_line};
use crate::infer::Profile;

const OPEN_QUOTE: &str = "; is a quote left open?";

pub(super) fn split(
    mut input: Input,
    options: &FileOptions,
    delimiter: Option<u8>,
    decoder: Option<&mut ChunkDecoder>,
    emit: Emit,
) -> Result<(), Fault> {
    input.drop_byte_order_mark()?;
    while !input.is_at_end && memchr::memchr2_iter(b'\n', b'\r', &input.window).nth(options.skip_lines).is_none() {
        input.grow(Place::Line(1), "")?;
    }
    let whole_lines = if input.is_at_end { None } else { memchr::memrchr2(b'\n', b'\r', &input.window) };
    let text = utf8(Place::Line(1), &input.window[..whole_lines.map_or(input.window.len(), |end| end + 1)])?;
    let (header, end) = read_header(text, options, delimiter, decoder)?;
    let (header, mut start) = (Arc::new(header), Place::Line(1));
    start = Place::Line(place_after(start, &input.cut(end)?).0);
    loop {
        let end =
            if input.is_at_end { Some(input.window.len()) } else { last_line_end(&input.window, header.layout.syntax) };
        let Some(end) = end else {
            input.grow(start, OPEN_QUOTE)?;
            continue;
        };
        let text = input.cut(end)?;
        let next = Place::Line(place_after(start, &text).0);
        if !emit(std::mem::replace(&mut start, next), Body::Csv(text, header.clone())) || input.window.is_empty() {
            return Ok(());
        }
    }
}

/// Goes from quote to quote, by the rules of [`Lines`]: only a quote that starts a field opens it.
fn last_line_end(bytes: &[u8], syntax: Syntax) -> Option<usize> {
    // The last byte may be the CR of a CRLF, or the first of two quotes.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let (mut outside, mut opened, mut closed) = (Vec::new(), None, 0);
    for quote in memchr::memchr_iter(b'"', bytes) {
        if opened.take().is_some() {
            closed = quote + 1;
            continue;
        }
        let before = bytes[closed..quote].iter().rev().find(|&&byte| !(syntax.trims && byte == b' '));
        if before.is_none_or(|&byte| byte == syntax.delimiter || byte == b'\n' || byte == b'\r') {
            outside.push(closed..quote);
            opened = Some(quote);
        }
    }
    outside.extend(opened.is_none().then_some(closed..bytes.len()));
    outside.into_iter().rev().find_map(|span| Some(span.start + memchr::memrchr2(b'\n', b'\r', &bytes[span])? + 1))
}

/// Gives `take` the fields and the offset of each line that holds a row. Returns how many lines were empty.
#[inline]
fn for_each_row(
    bytes: &[u8],
    Header { layout, names, .. }: &Header,
    start: Place,
    mut take: impl FnMut(&[Field], usize) -> Result<(), (Option<usize>, String)>,
) -> Result<u64, Fault> {
    let (mut lines, mut fields, mut empty_rows) = (Lines::new(utf8(start, bytes)?, layout.syntax), Vec::new(), 0);
    let fault = |offset: usize, field: Option<usize>, reason: String| {
        let line = place_after(start, &bytes[..offset]).0;
        Fault(field.map_or(Place::Line(line), |field| Place::Column(line, field as u64 + 1)), reason)
    };
    while lines.read(&mut fields).map_err(|error| fault(lines.position(), Some(fields.len()), error.to_string()))? {
        if fields.iter().all(Field::is_blank) {
            empty_rows += 1;
            continue;
        }
        // Spreadsheets pad lines to the widest.
        if fields.get(names.len()..).is_some_and(|extra| extra.iter().all(|field| field.text().is_empty())) {
            fields.truncate(names.len());
        }
        if names.len() > 1 && fields.len() == names.len() && fields.iter().zip(names).all(|(a, b)| a.is(b)) {
            let reason = "the line repeats the header; remove it, or import the parts as files of their own";
            return Err(fault(lines.start, None, reason.to_owned()));
        }
        take(&fields, lines.start).map_err(|(field, reason)| fault(lines.start, field, reason))?;
    }
    Ok(empty_rows)
}

pub(super) fn profile(profile: &mut Profile, bytes: &[u8], header: &Header, start: Place) -> Result<(), Fault> {
    let Header { layout, names, title_lines } = header;
    if *title_lines > 0 {
        profile.note(format!("lines skipped above the header: {title_lines}"));
    }
    let take = |fields: &[Field], _| {
        profile_line(profile, names, fields, layout.null_string.as_deref(), &layout.spelling)
            .map_err(|bad| (None, *bad.0))
    };
    for_each_row(bytes, header, start, take).map(drop)
}

pub(super) fn decode(decoder: &mut ChunkDecoder, bytes: &[u8], header: &Header, start: Place) -> Result<(), Fault> {
    let Header { layout, names, title_lines } = header;
    let empty_rows = for_each_row(bytes, header, start, |fields, offset| {
        let first_row = decoder.writer.rows.len();
        if let Err(bad) = layout.write_row(fields, &mut decoder.writer) {
            let column = decoder.writer.rows.faulty_column();
            let field = column.and_then(|_| layout.routes.iter().position(|route| route.column == column));
            decoder.reject(first_row, decoder.with_remedy(bad)).map_err(|bad| (field, *bad.0))?;
        }
        decoder.offsets.push(offset as u32);
        decoder.end_record();
        Ok(())
    })?;
    decoder.findings.empty_rows = empty_rows;
    let unread = names.iter().zip(&layout.routes).enumerate().filter(|(_, (_, route))| !route.is_read());
    let name = |(place, (name, _)): (usize, (&String, _))| match name.is_empty() {
        true => format!("unnamed field {}", place + 1),
        false => name.clone(),
    };
    decoder.findings.unread_fields.extend(unread.map(name));
    decoder.findings.title_lines = *title_lines;
    Ok(())
}
