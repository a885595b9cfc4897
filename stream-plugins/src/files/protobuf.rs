//! Protobuf files: messages that each follow their length, as `writeDelimitedTo` writes them.

use prost_reflect::MessageDescriptor;

use super::chunk::{Body, Sink};
use super::input::Input;
use super::{Emit, Fault, Place, SchemaFile};
use crate::decode::protobuf::{self, Node, ProtobufReader};

pub(super) fn split(mut input: Input, schema: &SchemaFile, message: Option<&str>, emit: Emit) -> Result<(), Fault> {
    let pool = match schema.name.ends_with(".proto") {
        true => protobuf::compile(schema.text()?, &[]).map_err(|error| schema.unusable(error))?.parent_pool().clone(),
        false => protobuf::descriptor_set(&schema.content).map_err(|reason| schema.unusable(reason))?,
    };
    let descriptor = protobuf::find_message(&pool, message).map_err(|reason| schema.unusable(reason))?;
    let mut first = 1;
    while !input.window.is_empty() {
        let mut rest = &input.window[..];
        let count = std::iter::from_fn(|| next_message(&mut rest)).count();
        let end = input.window.len() - rest.len();
        if count > 0 {
            if !emit(Place::Record(first), Body::Protobuf(input.cut(end)?, descriptor.clone())) {
                break;
            }
            first += count as u64;
        } else if input.is_at_end {
            return Err(Fault(Place::Record(first), "the file ends in the middle of a message".to_owned()));
        } else {
            input.grow(Place::Record(first), "; does each message follow its length?")?;
        }
    }
    Ok(())
}

/// Leaves `bytes` as they are unless a whole message comes next.
fn next_message<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *bytes;
    let length = prost::decode_length_delimiter(&mut rest).ok()?;
    let message = rest.split_off(..length)?;
    *bytes = rest;
    Some(message)
}

pub(super) fn decode(sink: &mut impl Sink, mut bytes: &[u8], descriptor: &MessageDescriptor) -> Result<(), Fault> {
    while let Some(message) = next_message(&mut bytes) {
        let message = protobuf::parse(descriptor.clone(), message)?;
        sink.read_record(&mut ProtobufReader::default(), Node::Message(&message))?;
    }
    Ok(())
}
