//! Writes a nested Avro value out as JSON.
//!
//! Most of the time that a record with a JSON column takes is spent here. Unlike the walk that serves any reader, this
//! one has the fields' names ready as JSON, and checks UTF-8 once, at the end.

use super::{AvroReader, Members, Type, TypeId};
use crate::decode::reader::{Nested, Reader, Token, check_depth};
use crate::decode::value::{self, Value};
use crate::decode::{BadRecord, MAX_EXPANDED_BYTES};

impl<'a> AvroReader<'a> {
    pub(super) fn write_members(
        &mut self,
        nested: Nested<Members<'a>>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), BadRecord> {
        check_depth(depth)?;
        out.push(if nested.is_object { b'{' } else { b'[' });
        match nested.members {
            Members::Fields(fields) => {
                for (name, id) in fields {
                    out.extend_from_slice(name.json.as_bytes());
                    self.write_member(*id, depth, out)?;
                }
            }
            Members::Block { item, mut remaining } => {
                while self.next_item(&mut remaining)? {
                    if nested.is_object {
                        self.write_string(out)?;
                        out.push(b':');
                    }
                    self.write_member(item, depth, out)?;
                }
            }
        }
        out.pop_if(|last| *last == b',');
        out.push(if nested.is_object { b'}' } else { b']' });
        Ok(())
    }

    #[inline(always)]
    fn write_member(&mut self, id: TypeId, depth: usize, out: &mut Vec<u8>) -> Result<(), BadRecord> {
        let id = self.branch(id)?;
        match self.schema.get(id) {
            Type::String => self.write_string(out)?,
            _ => match self.open(id)? {
                Token::Nested(inner) => self.write_members(inner, depth + 1, out)?,
                Token::Value(Value::Int(digit @ 0..=9)) => out.push(b'0' + digit as u8),
                Token::Value(Value::Int(int)) => out.extend_from_slice(itoa::Buffer::new().format(int).as_bytes()),
                Token::Value(value) => write_value(value, out),
            },
        }
        out.push(b',');
        if out.len() > MAX_EXPANDED_BYTES { Err(BadRecord::expands_too_far()) } else { Ok(()) }
    }

    #[inline(always)]
    fn write_string(&mut self, out: &mut Vec<u8>) -> Result<(), BadRecord> {
        let bytes = self.input.bytes()?;
        if value::needs_escapes(bytes) {
            write_value(Value::Text(self.input.utf8(bytes)?), out);
        } else {
            out.push(b'"');
            out.extend_from_slice(bytes);
            out.push(b'"');
        }
        Ok(())
    }
}

#[inline(never)]
fn write_value(value: Value, out: &mut Vec<u8>) {
    let mut json = String::new();
    value.write_json(&mut json);
    out.extend_from_slice(json.as_bytes());
}
