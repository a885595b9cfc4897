//! Debezium's change events: what happened, and where the row is.

mod placeholder;
mod profile;
mod schemas;
mod types;

use std::borrow::Cow;
use std::sync::LazyLock;

pub(super) use profile::Profiler;
use regex::bytes::{Captures, Regex};
pub(super) use schemas::Schemas;
pub(super) use types::Types;

use super::BadRecord;
use super::reader::{Bookmark, Reader, Token};
use super::value::Value;

/// On the create half of a key change.
pub(super) const OLD_KEY_HEADER: &str = "__debezium.oldkey";
/// On the delete half of a key change.
pub(super) const NEW_KEY_HEADER: &str = "__debezium.newkey";

/// The fields of a flattened row that say what happened to it, and are not among its values.
pub(super) const OWN_FIELDS: [&str; 2] = ["__deleted", "__op"];

/// A key in a header as JSON. Kafka Connect's default header converter writes JSON, but for bare dates and times.
pub(super) fn header_as_json(header: &[u8]) -> Cow<'_, [u8]> {
    static STRING_OR_TIME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|:([0-9]+[-:][-0-9:.TZ]+)"#).expect("the pattern is valid"));
    STRING_OR_TIME.replace_all(header, |found: &Captures| match found.get(2) {
        Some(time) => [b":\"", time.as_bytes(), b"\""].concat(),
        None => found[0].to_vec(),
    })
}

pub(super) enum Event<Node> {
    Put(Bookmark<Node>),
    /// Only the key can be trusted in this row.
    Delete(Bookmark<Node>),
    Truncate,
    /// A null that the converter has wrapped.
    Tombstone,
    /// A heartbeat or a logical message.
    Nothing,
}

/// Reads an envelope or a flattened row to its end. Also gives when it was emitted, in microseconds, if it says.
pub(super) fn read_event<R: Reader>(reader: &mut R, node: R::Node) -> Result<(Event<R::Node>, Option<i64>), BadRecord> {
    let whole = reader.bookmark(node.clone());
    if let Token::Value(Value::Null) = reader.open(node)? {
        return Ok((Event::Tombstone, None));
    }
    let node = reader.resume(&whole);
    let top = TopLevel::read(reader, node)?;
    reader.finish()?;
    let Some(op) = top.op.filter(|_| top.has_source || top.before.is_some() || top.after.is_some()) else {
        let event = match top.fields {
            1 if top.ts_ms.is_some() => Event::Nothing,
            _ if top.is_deleted => Event::Delete(whole),
            _ => Event::Put(whole),
        };
        return Ok((event, None));
    };
    let lacks = |image| BadRecord::new(format_args!("a change event with op `{op}` has no row in `{image}`"));
    let event = match op {
        'c' | 'u' | 'r' => Event::Put(top.after.ok_or_else(|| lacks("after"))?),
        'd' => top.before.map_or(Event::Tombstone, Event::Delete),
        't' => Event::Truncate,
        'm' => Event::Nothing,
        _ => return Err(BadRecord::new("a change event's `op` is not one of c, u, r, d, t and m")),
    };
    Ok((event, top.ts_us.or(top.ts_ms.map(|millis| millis.saturating_mul(1000)))))
}

/// The fields that tell an envelope from a flattened row, whose columns may have the same names but are no objects.
struct TopLevel<Node> {
    fields: usize,
    op: Option<char>,
    has_source: bool,
    before: Option<Bookmark<Node>>,
    after: Option<Bookmark<Node>>,
    ts_ms: Option<i64>,
    ts_us: Option<i64>,
    is_deleted: bool,
}

impl<Node: Clone> TopLevel<Node> {
    fn read<R: Reader<Node = Node>>(reader: &mut R, node: Node) -> Result<Self, BadRecord> {
        const KNOWN: [&str; 8] = ["before", "after", "source", "op", "ts_ms", "ts_us", "__deleted", "__op"];
        let mut top = Self {
            fields: 0,
            op: None,
            has_source: false,
            before: None,
            after: None,
            ts_ms: None,
            ts_us: None,
            is_deleted: false,
        };
        let mut members = reader.open_object(node)?;
        while let Some((name, node)) = reader.next_named_field(&mut members)? {
            top.fields += 1;
            let name = KNOWN.into_iter().find(|&known| known == name).unwrap_or_default();
            let start = reader.bookmark(node.clone());
            match (name, reader.open(node)?) {
                (_, Token::Nested(nested)) => {
                    match name {
                        "before" if nested.is_object => top.before = Some(start),
                        "after" if nested.is_object => top.after = Some(start),
                        "source" => top.has_source = nested.is_object,
                        _ => {}
                    }
                    reader.skip_nested(nested)?;
                }
                ("op", Token::Value(Value::Text(op))) => top.op = Some(op.parse().unwrap_or('?')),
                ("ts_ms", Token::Value(Value::Int(millis))) => top.ts_ms = Some(millis),
                ("ts_us", Token::Value(Value::Int(micros))) => top.ts_us = Some(micros),
                ("__deleted", Token::Value(Value::Text("true") | Value::Bool(true)))
                | ("__op", Token::Value(Value::Text("d"))) => top.is_deleted = true,
                _ => {}
            }
        }
        Ok(top)
    }
}
