//! Thrift files: structs in the binary protocol, one after another. Finding a struct's end takes a walk through it,
//! so that walk writes it out as JSON for the decoder.

mod idl;

use std::io::Read;

use idl::{Definition, Idl, Type};

use super::chunk::Body;
use super::input::Input;
use super::json::Framing;
use super::{CHUNK_BYTES, Emit, Fault, Place, SchemaFile};
use crate::decode::MAX_RECORD_BYTES;
use crate::decode::reader::check_depth;
use crate::decode::value::{Value, write_json_string};

/// The protocol's type ids.
mod wire {
    pub const STOP: u8 = 0;
    pub const BOOL: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const DOUBLE: u8 = 4;
    pub const I16: u8 = 6;
    pub const I32: u8 = 8;
    pub const I64: u8 = 10;
    pub const STRING: u8 = 11;
    pub const STRUCT: u8 = 12;
    pub const MAP: u8 = 13;
    pub const SET: u8 = 14;
    pub const LIST: u8 = 15;
    pub const UUID: u8 = 16;
}

pub(super) fn split(input: Input, schema: &SchemaFile, name: Option<&str>, emit: Emit) -> Result<(), Fault> {
    let idl = Idl::parse(schema.text()?).map_err(|reason| schema.unusable(reason))?;
    let root =
        Type { name: name.map(str::to_owned).or(idl.last_struct.clone()).unwrap_or_default(), arguments: Vec::new() };
    if !matches!(idl.resolve(&root), (_, Some(Definition::Struct(_)))) {
        return Err(schema.unusable(format_args!("it has no struct `{}`; name one with --message", root.name)));
    }
    let mut transcoder = Transcoder { file: input.into_reader(), idl: &idl, json: String::new(), limit: 0 };
    let (mut first, mut next) = (1, 1);
    loop {
        let mut lead = [0];
        let is_at_end = transcoder.file.read(&mut lead)? == 0;
        if !is_at_end {
            transcoder.limit = transcoder.json.len() + MAX_RECORD_BYTES;
            let written = transcoder.fields(lead[0], idl.resolve(&root).1, 0);
            written.map_err(|Fault(_, reason)| Fault(Place::Record(next), reason))?;
            next += 1;
        }
        if is_at_end || transcoder.json.len() >= CHUNK_BYTES {
            let body = Body::Json(std::mem::take(&mut transcoder.json).into_bytes(), Framing::Sequence);
            if !emit(Place::Record(std::mem::replace(&mut first, next)), body) || is_at_end {
                return Ok(());
            }
        }
    }
}

struct Transcoder<'a, R> {
    file: R,
    idl: &'a Idl,
    json: String,
    /// The length of `json` at which the record is too large.
    limit: usize,
}

impl<'a, R: Read> Transcoder<'a, R> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn length(&mut self) -> Result<usize, Fault> {
        match u32::from_be_bytes(self.array()?) as usize {
            length @ 0..=MAX_RECORD_BYTES => Ok(length),
            _ => Err(Fault::too_large(Place::File, "")),
        }
    }

    /// Fields that the IDL does not have are named by their ids, and so reported as unread.
    fn fields(&mut self, mut kind: u8, definition: Option<&'a Definition>, depth: usize) -> Result<(), Fault> {
        self.json.push('{');
        while kind != wire::STOP {
            let id = i16::from_be_bytes(self.array()?);
            let field = if let Some(Definition::Struct(fields)) = definition { fields.get(&id) } else { None };
            write_json_string(&field.map_or_else(|| format!("#{id}"), |(name, _)| name.clone()), &mut self.json);
            self.json.push(':');
            self.value(kind, field.map(|(_, data_type)| data_type), depth + 1)?;
            self.json.push(',');
            [kind] = self.array()?;
        }
        self.close('}');
        Ok(())
    }

    fn close(&mut self, bracket: char) {
        if self.json.ends_with(',') {
            self.json.pop();
        }
        self.json.push(bracket);
    }

    fn value(&mut self, kind: u8, declared: Option<&'a Type>, depth: usize) -> Result<(), Fault> {
        check_depth(depth)?;
        if self.json.len() > self.limit {
            return Err(Fault::too_large(Place::File, ""));
        }
        let (declared, definition) = declared.map(|declared| self.idl.resolve(declared)).unzip();
        let (definition, argument) = (definition.flatten(), |at: usize| declared?.arguments.get(at));
        let (mut bytes, text);
        let value = match kind {
            wire::BOOL => Value::Bool(self.array()? != [0]),
            wire::BYTE => Value::Int(i8::from_be_bytes(self.array()?).into()),
            wire::I16 => Value::Int(i16::from_be_bytes(self.array()?).into()),
            wire::I64 => Value::Int(i64::from_be_bytes(self.array()?)),
            wire::DOUBLE => Value::Double(f64::from_be_bytes(self.array()?)),
            wire::I32 => match (i32::from_be_bytes(self.array()?).into(), definition) {
                (number, Some(Definition::Enum(symbols))) if symbols.contains_key(&number) => {
                    Value::Text(&symbols[&number])
                }
                (number, _) => Value::Int(number),
            },
            wire::UUID => {
                text = uuid::Uuid::from_bytes(self.array()?).to_string();
                Value::Text(&text)
            }
            wire::STRING => {
                bytes = vec![0; self.length()?];
                self.file.read_exact(&mut bytes)?;
                match declared.is_some_and(|declared| declared.name == "string") {
                    true => Value::Text(str::from_utf8(&bytes).map_err(|_| Fault::new("a string is not UTF-8"))?),
                    false => Value::Bytes(&bytes),
                }
            }
            wire::STRUCT => {
                let [first] = self.array()?;
                return self.fields(first, definition, depth);
            }
            wire::LIST | wire::SET => {
                let [element] = self.array()?;
                self.json.push('[');
                for _ in 0..self.length()? {
                    self.value(element, argument(0), depth + 1)?;
                    self.json.push(',');
                }
                self.close(']');
                return Ok(());
            }
            wire::MAP => {
                let [key, value] = self.array()?;
                self.json.push('{');
                for _ in 0..self.length()? {
                    let start = self.json.len();
                    self.value(key, argument(0), depth + 1)?;
                    if !self.json[start..].starts_with('"') {
                        write_json_string(&self.json.split_off(start), &mut self.json);
                    }
                    self.json.push(':');
                    self.value(value, argument(1), depth + 1)?;
                    self.json.push(',');
                }
                self.close('}');
                return Ok(());
            }
            _ => return Err(Fault::new("it is not in Thrift's binary protocol")),
        };
        value.write_json(&mut self.json);
        Ok(())
    }
}
