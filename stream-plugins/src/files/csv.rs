//! CSV files: finds the header and the delimiter, cuts at line ends outside quotes, and decodes the lines.

use std::sync::Arc;

use gamay_spec::DataType;

use super::chunk::{Body, ChunkDecoder};
use super::input::{Input, place_after, utf8};
use super::{Emit, Fault, FileOptions, Place};
use crate::decode::csv::{Field, Layout, Lines, Syntax};
use crate::decode::routes::Route;
use crate::decode::spelling::Spelling;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header is looked for.
const MOST_TITLE_LINES: usize = 30;
const OPEN_QUOTE: &str = "; is a quote left open?";

pub(super) struct Header {
    layout: Layout,
    names: Vec<String>,
    title_lines: u64,
}

pub(super) fn split(
    mut input: Input,
    options: &FileOptions,
    delimiter: Option<u8>,
    decoder: &mut ChunkDecoder,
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

/// A line that may be the header.
struct Candidate {
    syntax: Syntax,
    names: Vec<String>,
    routes: Vec<Route>,
    start: usize,
    end: usize,
    /// The most filled fields in any line above.
    widest_above: usize,
}

impl Candidate {
    fn matches(&self) -> usize {
        self.routes.iter().filter(|route| route.is_read()).count()
    }
}

/// Gives the header and its end. It is the first of the lines, under any delimiter, that names the most columns.
fn read_header(
    text: &str,
    options: &FileOptions,
    delimiter: Option<u8>,
    decoder: &mut ChunkDecoder,
) -> Result<(Header, usize), Fault> {
    let line_end = |start: usize| {
        let end = text[start..].find(['\n', '\r']).map_or(text.len(), |end| start + end + 1);
        end + usize::from(text[..end].ends_with('\r') && text[end..].starts_with('\n'))
    };
    let mut first = (0..options.skip_lines).fold(0, |start, _| line_end(start));
    // Excel's way to name the delimiter.
    let declared = match text[first..line_end(first)].trim_end_matches(['\r', '\n']).trim_matches('"').as_bytes() {
        [b's', b'e', b'p', b'=', declared] => Some(*declared).inspect(|_| first = line_end(first)),
        _ => None,
    };
    let source = options.header.as_deref().unwrap_or(&text[first..]);
    let mut best: Option<Candidate> = None;
    for delimiter in delimiter.or(declared).map_or(DELIMITERS.to_vec(), |given| vec![given]) {
        let syntax = Syntax { delimiter, trims: options.trims && delimiter != b' ' };
        let (mut lines, mut fields, mut widest_above) = (Lines::new(source, syntax), Vec::new(), 0);
        for _ in 0..MOST_TITLE_LINES {
            match lines.read(&mut fields) {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) => {
                    lines.skip_line();
                    continue;
                }
            }
            let mut names: Vec<_> = fields.iter().map(|field| field.text().trim().to_owned()).collect();
            names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
            let filled = names.iter().filter(|name| !name.is_empty()).count();
            let routes = decoder.writer.routes.find_all(&names);
            let candidate =
                Candidate { syntax, names, routes, start: lines.start, end: lines.position(), widest_above };
            if best.as_ref().is_none_or(|best| candidate.matches() > best.matches()) {
                best = Some(candidate);
            }
            widest_above = widest_above.max(filled);
        }
    }
    let best = best.ok_or_else(|| Fault::new("it has no header line"))?;
    let (above, end) = if options.header.is_some() { (first, first) } else { (first + best.start, first + best.end) };
    let line = place_after(Place::Line(1), &text.as_bytes()[..above]).0;
    let refuse = |reason: String| Err(Fault(Place::Line(line), reason));
    if best.matches() == 0 {
        let reason = decoder.nothing_matches(&best.names).0;
        return refuse(format!("{reason}; if the file has no header, give one with --header"));
    }
    if best.widest_above >= best.names.len().max(2) {
        return refuse(format!("this looks like the header, and rows lie above it; give --skip-lines {}", line - 1));
    }
    let mut fed = foldhash::HashSet::default();
    if let Some((name, _)) =
        best.names.iter().zip(&best.routes).find(|(_, to)| to.column.is_some_and(|c| !fed.insert(c)))
    {
        return refuse(format!("the header names `{name}` twice; rename one"));
    }
    // Where semicolons separate fields, a comma is usually the decimal mark and a dot groups thousands.
    let doubts_dots = best.syntax.delimiter == b';' && delimiter.is_none() && options.spelling.decimal_mark.is_none();
    let layout = Layout {
        syntax: best.syntax,
        routes: best.routes,
        multi_value_delimiter: options.multi_value_delimiter,
        null_string: Some(options.null_string.clone()),
        spelling: Spelling { doubts_dots, ..options.spelling.clone() },
    };
    let header = Header { layout, names: best.names, title_lines: text[first..above].lines().count() as u64 };
    check_bare_times(&header, text, end, decoder)?;
    Ok((header, end))
}

/// A bare number is epoch milliseconds. A file whose first row has a date that only looks like that must say so.
fn check_bare_times(header: &Header, text: &str, start: usize, decoder: &ChunkDecoder) -> Result<(), Fault> {
    let (mut lines, mut fields) = (Lines::new(&text[start..], header.layout.syntax), Vec::new());
    if header.layout.spelling.date_format.is_some() || lines.read(&mut fields) != Ok(true) {
        return Ok(());
    }
    for (place, (field, route)) in fields.iter().zip(&header.layout.routes).enumerate() {
        let Some(column) = route.column.map(|column| &decoder.writer.rows.columns()[column]) else { continue };
        let (meaning, remedy) = match field.text().parse::<i64>() {
            _ if column.data_type != DataType::Timestamp => continue,
            Ok(36_526..=51_136) => ("a spreadsheet's day number", "format the cells as dates"),
            Ok(19_000_101..=21_001_231) => ("a date", "give --date-format yyyyMMdd"),
            Ok(900_000_000..=2_200_000_000) => ("seconds", "give --date-format 'EPOCH|SECONDS'"),
            Ok(19_000_101_000_000..=21_001_231_235_959) => ("a date and time", "give --date-format yyyyMMddHHmmss"),
            _ => continue,
        };
        let line = place_after(Place::Line(1), &text.as_bytes()[..start + lines.start]).0;
        let (value, name) = (field.text(), &column.name);
        let reason = format!(
            "{value} in column `{name}` (TIMESTAMP) looks like {meaning}: if so {remedy}, \
             and if it is milliseconds give --date-format EPOCH"
        );
        return Err(Fault(Place::Column(line, place as u64 + 1), reason));
    }
    Ok(())
}

pub(super) fn decode(decoder: &mut ChunkDecoder, bytes: &[u8], header: &Header, start: Place) -> Result<(), Fault> {
    let Header { layout, names, title_lines } = header;
    let (mut lines, mut fields) = (Lines::new(utf8(start, bytes)?, layout.syntax), Vec::new());
    let fault = |offset: usize, field: Option<usize>, reason: String| {
        let line = place_after(start, &bytes[..offset]).0;
        Fault(field.map_or(Place::Line(line), |field| Place::Column(line, field as u64 + 1)), reason)
    };
    while lines.read(&mut fields).map_err(|error| fault(lines.position(), Some(fields.len()), error.to_string()))? {
        if fields.iter().all(Field::is_blank) {
            decoder.findings.empty_rows += 1;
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
        if let Err(bad) = layout.write_row(&fields, &mut decoder.writer) {
            let column = decoder.writer.rows.faulty_column();
            let field = column.and_then(|_| layout.routes.iter().position(|route| route.column == column));
            return Err(fault(lines.start, field, *decoder.with_remedy(bad).0));
        }
        decoder.offsets.push(lines.start as u32);
        decoder.end_record();
    }
    let unread = names.iter().zip(&layout.routes).enumerate().filter(|(_, (_, route))| !route.is_read());
    let name = |(place, (name, _)): (usize, (&String, _))| match name.is_empty() {
        true => format!("unnamed field {}", place + 1),
        false => name.clone(),
    };
    decoder.findings.unread_fields.extend(unread.map(name));
    decoder.findings.title_lines = *title_lines;
    Ok(())
}
