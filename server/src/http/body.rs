//! Reads request bodies, whatever their `Content-Type`, up to a limit and within `--memory`.

use std::time::Duration;

use actix_multipart::Multipart;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use actix_web::web::{Bytes, Payload, ThinData};
use actix_web::{HttpMessage, HttpRequest};
use bytesize::ByteSize;
use futures::{Stream, TryStreamExt, future, stream};
use gamay_actors::{BodyMemory, Node};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, Result};

/// Holds the longest SQL even when JSON escapes lengthen it, and the widest schema.
pub const MAX_JSON_BYTES: usize = 16 << 20;
pub const MAX_ROWS_BYTES: usize = 64 << 20;
/// A connection's own buffers are as large, and a query must not wait behind writes.
const UNCOUNTED_BYTES: usize = 64 << 10;
/// Of a client that holds memory which others may be waiting for.
const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// The body counts against `--memory` until its last clone is dropped.
pub async fn read(request: &HttpRequest, payload: Payload, limit: usize) -> Result<Bytes> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if let Some(encoding) = header(CONTENT_ENCODING).filter(|encoding| !encoding.eq_ignore_ascii_case("identity")) {
        let message = format!("the body is encoded as `{encoding}`; send it uncompressed");
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    collect(request, payload, header(CONTENT_LENGTH).and_then(|length| length.parse().ok()), limit).await
}

/// Reads a body or a part of one, of the `declared` length if that is known.
pub async fn collect(
    request: &HttpRequest,
    mut payload: impl Stream<Item = std::result::Result<Bytes, impl std::fmt::Display>> + Unpin,
    declared: Option<usize>,
    limit: usize,
) -> Result<Bytes> {
    let node: &ThinData<Node> = request.app_data().expect("every app has the node");
    let most = limit.min(node.largest_body());
    let check_size = |bytes: usize| {
        let message = match ByteSize(most as u64) {
            _ if bytes <= most => return Ok(()),
            size if most == limit => format!("the body is over this route's limit of {size}; send less"),
            size => format!("the body is over {size}, a quarter of the server's --memory; send less, or raise that"),
        };
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    };
    check_size(declared.unwrap_or(0))?;

    let (mut body, mut memory) = (Vec::new(), None);
    loop {
        let chunk = match memory {
            Some(_) => tokio::time::timeout(LONGEST_SILENCE, payload.try_next()).await.map_err(|_| silent())?,
            None => payload.try_next().await,
        };
        let Some(chunk) = chunk.map_err(unreadable)? else { break };
        let length = body.len() + chunk.len();
        if declared == Some(chunk.len()) && length <= UNCOUNTED_BYTES {
            return Ok(chunk);
        }
        check_size(length)?;
        if memory.is_none() && length > UNCOUNTED_BYTES {
            // All at once, as two bodies that each waited for more could wait for each other.
            memory = Some(node.reserve_for_body(declared.unwrap_or(most)).await?);
            body.reserve_exact(declared.unwrap_or(0).saturating_sub(body.len()));
        }
        body.extend_from_slice(&chunk);
    }
    memory.iter_mut().for_each(|memory| memory.shrink_to(body.len()));
    Ok(Bytes::from_owner(Counted { body, _memory: memory }))
}

struct Counted {
    body: Vec<u8>,
    _memory: Option<BodyMemory>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

fn silent() -> ApiError {
    ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("no more of the body came for {LONGEST_SILENCE:?}"))
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| ApiError::bad_request(format!("the body is not the JSON that this route takes: {error}")))
}

pub fn is_form(request: &HttpRequest) -> bool {
    request.content_type().eq_ignore_ascii_case("multipart/form-data")
}

/// A schema or a table config: the body itself, or the one part of a multipart form.
pub async fn document(request: &HttpRequest, payload: Payload) -> Result<Value> {
    let body = read(request, payload, MAX_JSON_BYTES).await?;
    if !is_form(request) {
        return parse(&body);
    }
    // The parser buffers only so much at a time.
    let chunks: Vec<_> = body.chunks(16 << 10).map(|chunk| Ok(body.slice_ref(chunk))).collect();
    let form = Multipart::new(request.headers(), stream::iter(chunks));
    let parts = form.and_then(|part| {
        part.try_fold(Vec::new(), |mut content, chunk| {
            content.extend_from_slice(&chunk);
            future::ok(content)
        })
    });
    match &parts.try_collect::<Vec<_>>().await.map_err(unreadable)?[..] {
        [part] => parse(part),
        parts => Err(ApiError::bad_request(format!("the form has {} parts; send exactly one", parts.len()))),
    }
}

fn unreadable(error: impl std::fmt::Display) -> ApiError {
    ApiError::bad_request(format!("the body cannot be read: {error}"))
}
