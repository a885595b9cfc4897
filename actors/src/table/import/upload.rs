//! Turns the pieces of an upload, as they arrive, into chunks of records.

use std::io::{self, Read};
use std::path::Path;

use bytes::{Buf, Bytes};
use gamay_stream_plugins::files::{self, Chunk, ChunkDecoder, FileOptions, Reading, SchemaFile};
use tokio::sync::mpsc;

use crate::error::{NodeError, Result};

#[derive(Debug)]
pub enum Upload {
    /// Starts the Protobuf or Thrift schema of the files after it. It has the schema file's name.
    Schema(String),
    /// Starts a file with this name.
    File(String),
    Bytes(Bytes),
    /// An upload that stops without this was cut off.
    End,
}

/// Reads as far as the start of the next part.
struct Parts {
    upload: mpsc::Receiver<Upload>,
    bytes: Bytes,
    next: Option<Upload>,
}

impl Parts {
    fn next_part(&mut self) -> Result<Upload> {
        io::copy(self, &mut io::sink()).ok().and(self.next.take()).ok_or(NodeError::Stopped)
    }
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.bytes.is_empty() && self.next.is_none() {
            match self.upload.blocking_recv().ok_or_else(|| io::Error::other("the upload was cut off"))? {
                Upload::Bytes(bytes) => self.bytes = bytes,
                part => self.next = Some(part),
            }
        }
        let count = buffer.len().min(self.bytes.len());
        self.bytes.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

/// Blocks. Returns how many files there were.
pub(in crate::table) fn split(
    upload: mpsc::Receiver<Upload>,
    options: &FileOptions,
    mut decoder: Option<&mut ChunkDecoder>,
    spool_dir: &Path,
    chunks: mpsc::Sender<Chunk>,
) -> Result<usize> {
    let (mut parts, mut schema, mut count) = (Parts { upload, bytes: Bytes::new(), next: None }, None, 0);
    while !chunks.is_closed() {
        match parts.next_part()? {
            Upload::Schema(name) => schema = Some(SchemaFile::read(&name, &mut parts)?),
            Upload::File(name) => {
                let reading = Reading { options, schema: schema.as_ref(), decoder: decoder.as_deref_mut(), spool_dir };
                files::split(&name, &mut parts, reading, |chunk| chunks.blocking_send(chunk).is_ok())?;
                count += 1;
            }
            Upload::Bytes(_) => unreachable!("reading takes all bytes"),
            Upload::End => return Ok(count),
        }
    }
    Err(NodeError::Stopped)
}
