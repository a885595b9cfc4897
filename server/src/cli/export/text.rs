//! Rows as CSV and JSON lines, spelt so that an import reads back the same values.

use std::io::{self, Write};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMillisecondType;
use gamay_query::render::{self, Value};
use serde::Serializer;

/// What an import takes for NULL, besides an empty field.
const NULL: &str = r"\N";

fn value(column: &dyn Array, row: usize) -> Value<'_> {
    match (render::value(column, row), column.as_primitive_opt::<TimestampMillisecondType>()) {
        // A year before 0 has no text that reads back.
        (Value::Text(text), Some(millis)) if text.starts_with('-') => Value::Integer(millis.value(row)),
        (value, _) => value,
    }
}

pub fn write_json_lines(out: &mut impl Write, names: &[&str], batch: &RecordBatch) -> io::Result<()> {
    (0..batch.num_rows()).try_for_each(|row| {
        let values = batch.columns().iter().map(|column| value(column, row));
        serde_json::Serializer::new(&mut *out).collect_map(names.iter().zip(values))?;
        out.write_all(b"\n")
    })
}

pub fn write_csv_header(out: &mut impl Write, names: &[&str]) -> io::Result<()> {
    write_line(out, names.iter().map(|&name| Value::Text(name.into())))
}

pub fn write_csv(out: &mut impl Write, batch: &RecordBatch) -> io::Result<()> {
    let mut values = Vec::new();
    for row in 0..batch.num_rows() {
        values.extend(batch.columns().iter().map(|column| value(column, row)));
        // An import passes over a line of empty fields.
        if values.iter().all(|value| *value == Value::Null) {
            out.write_all(NULL.as_bytes())?;
        }
        write_line(out, values.drain(..))?;
    }
    Ok(())
}

fn write_line<'a>(out: &mut impl Write, values: impl Iterator<Item = Value<'a>>) -> io::Result<()> {
    for (place, value) in values.enumerate() {
        if place > 0 {
            out.write_all(b",")?;
        }
        match value {
            Value::Null => {}
            Value::Text(text) => write_text(out, &text)?,
            Value::List(_) => write_text(out, &serde_json::to_string(&value)?)?,
            plain => serde_json::to_writer(&mut *out, &plain)?,
        }
    }
    out.write_all(b"\n")
}

fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    let is_special = |byte| matches!(byte, b',' | b';' | b'\t' | b'"' | b'\n' | b'\r');
    if text.is_empty() || text == NULL || text.starts_with(' ') || text.ends_with(' ') || text.bytes().any(is_special) {
        write!(out, "\"{}\"", text.replace('"', "\"\""))
    } else {
        out.write_all(text.as_bytes())
    }
}
