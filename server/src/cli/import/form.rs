//! A multipart form that opens and reads its files only as it is sent.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use super::sources::Source;
use crate::cli::progress::Progress;

pub struct Form {
    boundary: String,
    /// Each with its field's name. `None` once the closing boundary is under way.
    waiting: Option<VecDeque<(&'static str, Source)>>,
    /// The part that is being sent, and its file's name.
    current: (Box<dyn Read>, String),
    sent: u64,
    total: u64,
    progress: Progress,
    failure: Option<anyhow::Error>,
}

impl Form {
    pub fn new(schemas: Vec<Source>, files: Vec<Source>) -> Self {
        let field = |name| move |source| (name, source);
        let parts: VecDeque<(_, Source)> =
            schemas.into_iter().map(field("schema")).chain(files.into_iter().map(field("file"))).collect();
        Self {
            boundary: format!("{:032x}", rand::random::<u128>()),
            total: parts.iter().map(|(_, source)| source.bytes).sum(),
            waiting: Some(parts),
            current: (Box::new(io::empty()), String::new()),
            sent: 0,
            progress: Progress::start(),
            failure: None,
        }
    }

    pub fn content_type(&self) -> String {
        format!("multipart/form-data; boundary={}", self.boundary)
    }

    /// Fails if a file could not be read, which the HTTP client would blame on the server.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), |failure| Err(failure.context("nothing was imported")))
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            let count = self.current.0.read(buffer).with_context(|| format!("cannot read `{}`", self.current.1))?;
            let Some(waiting) = self.waiting.as_mut().filter(|_| count == 0) else { return Ok(count) };
            let Some((field, source)) = waiting.pop_front() else {
                (self.waiting, self.current.0) = (None, Box::new(Cursor::new(format!("--{}--\r\n", self.boundary))));
                self.progress.show("committing");
                continue;
            };
            let name = source.name.replace(|char: char| char.is_control() || matches!(char, '"' | '\\'), "_");
            let head = format!(
                "--{}\r\nContent-Disposition: form-data; name=\"{field}\"; filename=\"{name}\"\r\n\r\n",
                self.boundary
            );
            let content = source.open().with_context(|| format!("cannot open `{}`", source.name))?;
            self.current = (Box::new(Cursor::new(head).chain(content).chain(&b"\r\n"[..])), source.name);
        }
    }
}

impl Read for Form {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill(buffer).map_err(|failure| io::Error::other(self.failure.insert(failure).to_string()))?;
        self.sent += count as u64;
        let (sent, total) = (self.sent, self.total);
        self.progress.update(|| match sent < total {
            true => format!("sent {} of {} ({}%)", ByteSize(sent), ByteSize(total), sent * 100 / total),
            false => format!("sent {}", ByteSize(sent)),
        });
        Ok(count)
    }
}
