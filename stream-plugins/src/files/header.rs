//! Finds a CSV file's header and delimiter.

use std::cmp::Reverse;

use gamay_spec::DataType;
use gamay_spec::time::parse_timestamp;

use super::chunk::ChunkDecoder;
use super::input::place_after;
use super::{Fault, FileOptions, Place};
use crate::decode::csv::{Layout, Lines, Syntax};
use crate::decode::routes::Routes;
use crate::decode::spelling::Spelling;

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header is looked for.
const MOST_TITLE_LINES: usize = 30;

pub(super) struct Header {
    pub layout: Layout,
    pub names: Vec<String>,
    pub title_lines: u64,
}

/// A line that may be the header.
struct Candidate {
    syntax: Syntax,
    /// Without the empty ones at the end.
    names: Vec<String>,
    /// How many fields it has, with those.
    width: usize,
    filled: usize,
    start: usize,
    end: usize,
    /// The most filled fields in any line above.
    widest_above: usize,
}

fn candidates(source: &str, syntax: Syntax) -> Vec<Candidate> {
    let (mut lines, mut fields, mut widest_above, mut found) = (Lines::new(source, syntax), Vec::new(), 0, Vec::new());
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
        let (width, filled) = (fields.len(), names.iter().filter(|name| !name.is_empty()).count());
        found.push(Candidate { syntax, names, width, filled, start: lines.start, end: lines.position(), widest_above });
        widest_above = widest_above.max(filled);
    }
    found
}

/// The first of the lines, under any delimiter, that names the most columns.
fn by_columns(readings: Vec<Vec<Candidate>>, routes: &mut Routes) -> Option<Candidate> {
    let matches = |line: &Candidate| Reverse(routes.find_all(&line.names).iter().filter(|to| to.is_read()).count());
    readings.into_iter().flatten().min_by_key(matches)
}

/// With no table, the delimiter is the one that gives the most lines one width, and the header is the first line
/// that is mostly filled, and as long as any of those.
fn by_shape(readings: Vec<Vec<Candidate>>) -> Option<Candidate> {
    let commonest = |lines: &[Candidate]| {
        let count = |line: &Candidate| lines.iter().filter(|other| other.width == line.width).count();
        lines.iter().map(|line| (line.width > 1, count(line), line.width)).max()
    };
    let lines = readings.into_iter().min_by_key(|lines| Reverse(commonest(lines)))?;
    let (_, _, width) = commonest(&lines)?;
    let usual = lines.iter().filter(|line| line.width == width);
    let (length, filled) = usual.fold((0, 0), |most, line| (line.names.len().max(most.0), line.filled.max(most.1)));
    lines.into_iter().find(|line| line.names.len() >= length && line.filled * 2 > filled)
}

/// Gives the header and its end.
pub(super) fn read_header(
    text: &str,
    options: &FileOptions,
    delimiter: Option<u8>,
    mut decoder: Option<&mut ChunkDecoder>,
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
    let reading = |delimiter| candidates(source, Syntax { delimiter, trims: options.trims && delimiter != b' ' });
    let readings = delimiter.or(declared).map_or(DELIMITERS.to_vec(), |given| vec![given]).into_iter().map(reading);
    let best = match &mut decoder {
        Some(decoder) => by_columns(readings.collect(), &mut decoder.writer.routes),
        None => by_shape(readings.collect()),
    };
    let best = best.ok_or_else(|| Fault::new("it has no header line"))?;
    let (above, end) = if options.header.is_some() { (first, first) } else { (first + best.start, first + best.end) };
    let line = place_after(Place::Line(1), &text.as_bytes()[..above]).0;
    let refuse = |reason: String| Err(Fault(Place::Line(line), reason));
    let routes = match &mut decoder {
        Some(decoder) => decoder.writer.routes.find_all(&best.names),
        // Every name is to be a column.
        None => Routes::new(best.names.iter().map(String::as_str).filter(|name| !name.is_empty()), None)
            .find_all(&best.names),
    };
    if let Some(decoder) = decoder.as_ref().filter(|_| !routes.iter().any(|route| route.is_read())) {
        let reason = decoder.nothing_matches(&best.names).0;
        return refuse(format!("{reason}; if the file has no header, give one with --header"));
    }
    let is_value = |name: &&String| {
        name.starts_with(|first: char| first.is_ascii_digit() || first == '-')
            && (name.parse::<f64>().is_ok() || parse_timestamp(name).is_some())
    };
    if let Some(value) = best.names.iter().find(is_value).filter(|_| decoder.is_none() && options.header.is_none()) {
        return refuse(format!(
            "this looks like a row and not a header, as it has `{value}`; name the fields with --header, \
             and if this is the header, also give --skip-lines {line}"
        ));
    }
    if best.widest_above >= best.names.len().max(2) {
        return refuse(format!("this looks like the header, and rows lie above it; give --skip-lines {}", line - 1));
    }
    let mut fed = foldhash::HashSet::default();
    if let Some((name, _)) = best.names.iter().zip(&routes).find(|(_, to)| to.column.is_some_and(|c| !fed.insert(c))) {
        return refuse(format!("the header names `{name}` twice; rename one"));
    }
    // Where semicolons separate fields, a comma is usually the decimal mark and a dot groups thousands.
    let doubts_dots = best.syntax.delimiter == b';' && delimiter.is_none() && options.spelling.decimal_mark.is_none();
    let layout = Layout {
        syntax: best.syntax,
        routes,
        multi_value_delimiter: options.multi_value_delimiter,
        null_string: Some(options.null_string.clone()),
        spelling: Spelling { doubts_dots, ..options.spelling.clone() },
    };
    let header = Header { layout, names: best.names, title_lines: text[first..above].lines().count() as u64 };
    decoder.map_or(Ok(()), |decoder| check_bare_times(&header, text, end, decoder))?;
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
