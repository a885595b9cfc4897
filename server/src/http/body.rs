//! Reads request bodies, whatever their `Content-Type`, up to a limit.

use actix_multipart::Multipart;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use actix_web::web::{Bytes, BytesMut, Payload};
use actix_web::{HttpMessage, HttpRequest};
use bytesize::ByteSize;
use futures::{TryStreamExt, future, stream};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, Result};

/// Holds the longest SQL even when JSON escapes lengthen it, and the widest schema.
pub const MAX_JSON_BYTES: usize = 16 << 20;
pub const MAX_ROWS_BYTES: usize = 64 << 20;

pub async fn read(request: &HttpRequest, mut payload: Payload, limit: usize) -> Result<Bytes> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    if let Some(encoding) = header(CONTENT_ENCODING).filter(|encoding| !encoding.eq_ignore_ascii_case("identity")) {
        let message = format!("the body is encoded as `{encoding}`; send it uncompressed");
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let check_size = |bytes: usize| {
        let message = || format!("the body is over this route's limit of {}; send less", ByteSize(limit as u64));
        if bytes > limit { Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message())) } else { Ok(()) }
    };
    let declared = header(CONTENT_LENGTH).and_then(|length| length.parse().ok());
    check_size(declared.unwrap_or(0))?;

    let mut body = BytesMut::new();
    while let Some(chunk) = payload.try_next().await.map_err(unreadable)? {
        if declared == Some(chunk.len()) {
            return Ok(chunk);
        }
        check_size(body.len() + chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    Ok(body.freeze())
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|error| ApiError::bad_request(format!("the body is not the JSON that this route takes: {error}")))
}

/// A schema or a table config: the body itself, or the one part of a multipart form.
pub async fn document(request: &HttpRequest, payload: Payload) -> Result<Value> {
    let body = read(request, payload, MAX_JSON_BYTES).await?;
    if !request.content_type().eq_ignore_ascii_case("multipart/form-data") {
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
