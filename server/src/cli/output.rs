//! Prints rows as a table, CSV or JSON. What a cell holds stays text: never a terminal command, never a formula.

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serializer;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub fn print(format: Format, names: &[impl AsRef<str>], rows: &[Vec<Value>]) -> io::Result<()> {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    let is_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Table => writeln!(out, "{}", table(&names, rows))?,
        Format::Csv => write_csv(&mut out, &names, rows, is_terminal)?,
        Format::Json => write_json(&mut out, &names, rows)?,
    }
    out.flush()
}

/// Prints one line of a command's report.
pub fn say(line: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line.as_ref()))
}

pub fn notes(notes: &[String]) {
    notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
}

/// Spells out control characters, and those that reorder the text around them.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// `None` for NULL.
pub fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.into()),
        other => Some(other.to_string().into()),
    }
}

fn table(names: &[&str], rows: &[Vec<Value>]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::UTF8_FULL_CONDENSED).set_header(names.iter().map(|name| printable(name)));
    table.set_style(comfy_table::TableComponent::VerticalLines, '│');
    table.add_rows(rows.iter().map(|row| row.iter().map(|value| printable(text(value).as_deref().unwrap_or("NULL")))));
    for (place, column) in table.column_iter_mut().enumerate() {
        if rows.iter().any(|row| row.get(place).is_some_and(Value::is_number)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}

fn write_csv(out: &mut impl Write, names: &[&str], rows: &[Vec<Value>], is_terminal: bool) -> io::Result<()> {
    let mut write_line = |fields: Vec<String>| {
        let line = fields.join(",");
        writeln!(out, "{}", if is_terminal { printable(&line) } else { line })
    };
    write_line(names.iter().map(|name| csv_field(name)).collect())?;
    let field = |value| text(value).as_deref().map(csv_field).unwrap_or_default();
    rows.iter().try_for_each(|row| write_line(row.iter().map(field).collect()))
}

/// Empty text is quoted, which tells it from NULL. CSV libraries cannot quote one field alone.
fn csv_field(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    let guard = if is_formula { "'" } else { "" };
    if text.is_empty() || text.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

/// An array with one object a line, which the write API takes back.
fn write_json(out: &mut impl Write, names: &[&str], rows: &[Vec<Value>]) -> io::Result<()> {
    write!(out, "[")?;
    for (place, row) in rows.iter().enumerate() {
        write!(out, "{}\n  ", if place == 0 { "" } else { "," })?;
        serde_json::Serializer::new(&mut *out).collect_map(names.iter().zip(row))?;
    }
    writeln!(out, "\n]")
}
