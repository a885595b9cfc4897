//! The protocol's frames. The `pulsar` crate's codec checksums a byte at a time, which took a tenth of all ingest CPU.
//!
//! ```text
//! size | command's size | command | [0x0e01 | CRC-32C of the rest] | metadata's size | metadata | data
//! ```

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use pulsar::message::proto::BaseCommand;
use pulsar::message::{Message, Metadata, Payload};
use pulsar_prost::Message as _;
use tokio_util::codec::{Decoder, Encoder};

const CHECKSUM_MARK: &[u8] = &[0x0e, 0x01];

pub struct Frames;

impl Encoder<BaseCommand> for Frames {
    type Error = io::Error;

    fn encode(&mut self, command: BaseCommand, into: &mut BytesMut) -> io::Result<()> {
        let size = command.encoded_len() as u32;
        into.put_u32(size + 4);
        into.put_u32(size);
        Ok(command.encode(into)?)
    }
}

impl Decoder for Frames {
    type Item = Message;
    type Error = io::Error;

    fn decode(&mut self, from: &mut BytesMut) -> io::Result<Option<Message>> {
        let Ok(mut frame) = sized(&mut &from[..]) else { return Ok(None) };
        let size = frame.len() + 4;
        let command = BaseCommand::decode(sized(&mut frame)?)?;
        let payload = (!frame.is_empty()).then(|| payload(frame)).transpose()?;
        from.advance(size);
        Ok(Some(Message { command, payload }))
    }
}

fn payload(mut bytes: &[u8]) -> io::Result<Payload> {
    if let Some(checked) = bytes.strip_prefix(CHECKSUM_MARK) {
        bytes = checked;
        if bytes.try_get_u32()? != crc_fast::crc32_iscsi(bytes) {
            return Err(io::Error::other("a message's checksum does not match"));
        }
    }
    Ok(Payload { metadata: Metadata::decode(sized(&mut bytes)?)?, data: bytes.to_vec() })
}

/// Takes a size, and then that many bytes.
fn sized<'a>(bytes: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let size = bytes.try_get_u32()? as usize;
    bytes.split_off(..size).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_the_crate_writes_once_it_is_whole_and_unchanged() {
        let (payload, mut frame) = (Payload { metadata: Metadata::default(), data: b"rows".to_vec() }, BytesMut::new());
        let message = Message { command: BaseCommand { r#type: 9, ..Default::default() }, payload: Some(payload) };
        pulsar::message::Codec.encode(message, &mut frame).unwrap();
        assert!((0..frame.len()).all(|len| Frames.decode(&mut frame[..len].into()).unwrap().is_none()));

        let mut flipped = frame.clone();
        *flipped.last_mut().unwrap() ^= 1;
        assert!(Frames.decode(&mut flipped).is_err_and(|error| error.to_string().contains("checksum")));
        assert_eq!(Frames.decode(&mut frame).unwrap().unwrap().payload.unwrap().data, b"rows");
        assert!(frame.is_empty());
    }
}
