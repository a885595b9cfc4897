//! A multipart form that opens and reads its files only as it is sent.

use std::collections::VecDeque;
use std::io::{self, BufReader, Cursor, Read};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::SendBody;
use ureq::http::Method;
use url::Url;

use super::sources::Source;
use crate::cli::client::Client;
use crate::cli::progress;

pub struct Form {
    boundary: String,
    /// Each with its field's name. `None` once the closing boundary is under way.
    waiting: Option<VecDeque<(&'static str, Source)>>,
    /// The part that is being sent, and its file's name.
    current: (Box<dyn Read>, String),
    progress: ProgressBar,
    /// What the server does once it has all.
    last_step: &'static str,
    failure: Option<anyhow::Error>,
}

impl Form {
    pub fn new(schemas: Vec<Source>, files: Vec<Source>, last_step: &'static str) -> Self {
        let field = |name| move |source| (name, source);
        let parts: VecDeque<(_, Source)> =
            schemas.into_iter().map(field("schema")).chain(files.into_iter().map(field("file"))).collect();
        let total = parts.iter().map(|(_, source)| source.bytes).sum();
        Self {
            boundary: format!("{:032x}", rand::random::<u128>()),
            waiting: Some(parts),
            current: (Box::new(io::empty()), String::new()),
            progress: progress::bytes("sending", (total > 0).then_some(total)),
            last_step,
            failure: None,
        }
    }

    pub fn starting_with(mut self, field: &str, value: &Value) -> Self {
        let part =
            format!("--{}\r\nContent-Disposition: form-data; name=\"{field}\"\r\n\r\n{value}\r\n", self.boundary);
        self.current.0 = Box::new(Cursor::new(part));
        self
    }

    pub fn send<T: DeserializeOwned>(mut self, client: &Client, url: Url) -> Result<T> {
        let content_type = format!("multipart/form-data; boundary={}", self.boundary);
        let reply = client.exchange(Method::POST, url, &content_type, SendBody::from_reader(&mut self));
        // The HTTP client would blame the server for a file that cannot be read.
        if let Some(failure) = self.failure {
            return Err(failure.context("nothing was imported"));
        }
        Ok(serde_json::from_reader(BufReader::new(reply?.into_body().into_reader()))?)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            let count = self.current.0.read(buffer).with_context(|| format!("cannot read `{}`", self.current.1))?;
            let Some(waiting) = self.waiting.as_mut().filter(|_| count == 0) else { return Ok(count) };
            let Some((field, source)) = waiting.pop_front() else {
                (self.waiting, self.current.0) = (None, Box::new(Cursor::new(format!("--{}--\r\n", self.boundary))));
                self.progress.finish_and_clear();
                self.progress = progress::waiting(self.last_step);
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
        self.progress.inc(count as u64);
        Ok(count)
    }
}
