//! A file's bytes after decompression, in a window that splitters fill and cut chunks from.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::Path;

use super::options::Format;
use super::{CHUNK_BYTES, Fault, Place};
use crate::decode::MAX_RECORD_BYTES;

pub(super) struct Input<'a> {
    reader: Box<dyn Read + 'a>,
    pub window: Vec<u8>,
    /// The window holds all that is left.
    pub is_at_end: bool,
}

impl<'a> Input<'a> {
    /// Every compressed format names itself in its first bytes.
    pub fn decompressing(mut reader: impl Read + 'a) -> Result<Self, Fault> {
        let mut magic = Vec::new();
        reader.by_ref().take(10).read_to_end(&mut magic)?;
        let whole = Cursor::new(magic.clone()).chain(reader);
        let reader: Box<dyn Read> = match &magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => Box::new(zstd::Decoder::new(whole)?),
            [b'B', b'Z', b'h', _, rest @ ..] if rest == b"1AY&SY" => Box::new(bzip2::read::MultiBzDecoder::new(whole)),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                Box::new(lzma_rust2::XzReader::new(io::BufReader::new(whole), true))
            }
            b"\xff\x06\0\0sNaPpY" => Box::new(snap::read::FrameDecoder::new(whole)),
            [b'P', b'K', 3, 4, ..] => {
                return Err(Fault::new("it is a ZIP archive or a spreadsheet; unpack it, or save it as CSV"));
            }
            _ => Box::new(whole),
        };
        let mut input = Self { reader, window: Vec::new(), is_at_end: false };
        input.fill(CHUNK_BYTES)?;
        Ok(input)
    }

    /// For a file whose name does not say.
    pub fn format(&self) -> Result<Format, Fault> {
        let text = self.window.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.window).trim_ascii_start();
        Ok(match text {
            [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
            [b'O', b'b', b'j', 1, ..] => Format::Avro,
            [b'O', b'R', b'C', ..] if text.contains(&0) => Format::Orc,
            [b'{' | b'[', ..] => Format::Json,
            _ if text.contains(&0) => return Err(Fault::new("its format is not known; name it with --format")),
            _ => Format::Csv,
        })
    }

    /// Reads until the window has `bytes`, or the file ends.
    pub fn fill(&mut self, bytes: usize) -> Result<(), Fault> {
        let wanted = bytes.saturating_sub(self.window.len());
        self.window.reserve(wanted);
        self.is_at_end |= self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.window)? < wanted;
        Ok(())
    }

    /// Widens a window in which no record ends. `hint` says what else could be wrong.
    pub fn grow(&mut self, place: Place, hint: &str) -> Result<(), Fault> {
        if self.window.len() > MAX_RECORD_BYTES {
            return Err(Fault::too_large(place, hint));
        }
        self.fill((self.window.len() * 2).min(MAX_RECORD_BYTES + 1))
    }

    /// Takes the first `bytes` out of the window, and fills it again.
    pub fn cut(&mut self, bytes: usize) -> Result<Vec<u8>, Fault> {
        let mut rest = Vec::with_capacity(CHUNK_BYTES);
        rest.extend_from_slice(&self.window[bytes..]);
        self.window.truncate(bytes);
        let taken = std::mem::replace(&mut self.window, rest);
        self.fill(CHUNK_BYTES)?;
        Ok(taken)
    }

    pub fn drop_byte_order_mark(&mut self) -> Result<(), Fault> {
        if self.window.starts_with(BYTE_ORDER_MARK) {
            self.cut(BYTE_ORDER_MARK.len())?;
        }
        Ok(())
    }

    pub fn into_reader(self) -> impl Read + 'a {
        io::BufReader::new(Cursor::new(self.window).chain(self.reader))
    }

    /// Copies all to a file that has no name, and so goes when it is closed.
    pub fn spool(mut self, directory: &Path) -> Result<File, Fault> {
        let no_room = |error| Fault::new(format_args!("the server cannot keep a copy while it reads it: {error}"));
        let mut file =
            std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory)).map_err(no_room)?;
        while !self.window.is_empty() {
            file.write_all(&self.window).map_err(no_room)?;
            self.window.clear();
            self.fill(CHUNK_BYTES)?;
        }
        file.rewind()?;
        Ok(file)
    }
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The line and character after `text`, which starts at `start`. Old Macs end lines with CR alone.
pub(super) fn place_after(start: Place, text: &[u8]) -> (u64, u64) {
    let (line, column) = match start {
        Place::Column(line, column) => (line, column),
        Place::Line(line) => (line, 1),
        Place::File | Place::Record(_) => (1, 1),
    };
    let ending = if memchr::memchr(b'\n', text).is_some() { b'\n' } else { b'\r' };
    let characters = |text: &[u8]| text.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() as u64;
    match memchr::memrchr(ending, text) {
        Some(last) => (line + memchr::memchr_iter(ending, text).count() as u64, 1 + characters(&text[last + 1..])),
        None => (line, column + characters(text)),
    }
}

pub(super) fn utf8(start: Place, bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|error| {
        let (line, _) = place_after(start, &bytes[..error.valid_up_to()]);
        Fault(Place::Line(line), "the text is not UTF-8; save it as UTF-8, or convert it with iconv".to_owned())
    })
}
