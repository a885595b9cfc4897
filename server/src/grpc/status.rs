//! Errors as gRPC statuses.

use std::fmt::Display;

use gamay_query::{ErrorCode, QueryError};
use tonic::{Code, Status};

/// A status travels percent-encoded in the trailers, which clients cap at 8 KiB.
const MAX_MESSAGE_BYTES: usize = 2000;

/// Pinot's number for the error goes along, in the trailer `x-pinot-error-code`.
pub fn failed(error: QueryError) -> Status {
    let code = match error.code {
        ErrorCode::Request
        | ErrorCode::Parse
        | ErrorCode::Validation
        | ErrorCode::UnknownColumn
        | ErrorCode::Planning => Code::InvalidArgument,
        // Overflow, a zero divisor or a failed cast: the SQL is sound, and these rows break it.
        ErrorCode::Execution => Code::FailedPrecondition,
        ErrorCode::AccessDenied => Code::PermissionDenied,
        ErrorCode::NoSuchTable => Code::NotFound,
        ErrorCode::ResourceLimit | ErrorCode::Quota => Code::ResourceExhausted,
        ErrorCode::Timeout => Code::DeadlineExceeded,
        ErrorCode::Unavailable => Code::Unavailable,
        ErrorCode::Cancelled => Code::Cancelled,
        ErrorCode::Internal => Code::Internal,
    };
    let mut status = Status::new(code, shortened(error.to_string()));
    status.metadata_mut().insert("x-pinot-error-code", (error.code as u16).into());
    status
}

/// For a message that we could not encode.
pub fn bug(cause: impl Display) -> QueryError {
    QueryError::new(ErrorCode::Internal, format!("cannot encode the result: {cause}"))
}

/// Drops the middle, which quotes the user's text. The cause and the remedy are at the ends.
fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        let kept = MAX_MESSAGE_BYTES / 2;
        let middle = message.floor_char_boundary(kept)..message.ceil_char_boundary(message.len() - kept);
        message.replace_range(middle, "…");
    }
    message
}
