//! Why a query failed, under Pinot's error codes.

use std::any::Any;
use std::fmt;

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer;
use itertools::Itertools;

use crate::result_schema::pinot_name;

/// The message that a panic was raised with.
pub fn panic_text(payload: &(dyn Any + Send)) -> &str {
    payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(payload.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}

/// Pinot's error codes. `code as u16` is the number that clients see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    Request = 100,
    Parse = 150,
    AccessDenied = 180,
    NoSuchTable = 190,
    Execution = 200,
    ResourceLimit = 245,
    Timeout = 250,
    Unavailable = 305,
    Quota = 429,
    Internal = 450,
    Cancelled = 503,
    Validation = 700,
    UnknownColumn = 710,
    Planning = 720,
}

/// A place in the SQL text. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub line: u64,
    pub column: u64,
}

/// Displays as its message, followed by its place in the SQL if it has one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct QueryError {
    pub code: ErrorCode,
    pub message: String,
    pub span: Option<Span>,
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.span.map_or(Ok(()), |Span { line, column }| write!(f, " (line {line}, column {column})"))
    }
}

impl QueryError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), span: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Validation, message)
    }

    pub(crate) fn at(mut self, span: tokenizer::Span) -> Self {
        let tokenizer::Location { line, column } = span.start;
        self.span = (line > 0).then_some(Span { line, column });
        self
    }

    /// Says that there is no such table, column or function, and suggests the nearest of `known`.
    pub(crate) fn unknown<S: AsRef<str>>(
        code: ErrorCode,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        let wanted = name.to_lowercase();
        let tolerance = (wanted.len() / 3).max(1);
        let nearest = known
            .into_iter()
            .filter(|candidate| candidate.as_ref().len().abs_diff(wanted.len()) <= tolerance)
            .map(|candidate| candidate.as_ref().to_owned())
            .map(|candidate| (strsim::osa_distance(&wanted, &candidate.to_lowercase()), candidate))
            .filter(|(distance, _)| (1..=tolerance).contains(distance))
            .min();
        let hint = nearest.map(|(_, nearest)| format!("; did you mean `{nearest}`?")).unwrap_or_default();
        Self::new(code, format!("unknown {kind} `{name}`{hint}"))
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        Self::new(ErrorCode::Internal, format!("the query hit a bug in Gamay: {}", panic_text(&*payload)))
    }

    /// DataFusion's error without its wrappers, under `code` unless its cause has a code of its own.
    pub(crate) fn from_datafusion(error: &DataFusionError, code: ErrorCode) -> Self {
        match error.find_root() {
            DataFusionError::External(cause) => {
                cause.downcast_ref().cloned().unwrap_or_else(|| Self::new(code, cause.to_string()))
            }
            DataFusionError::ResourcesExhausted(detail) => Self::new(
                ErrorCode::ResourceLimit,
                format!("the query needs more memory than is free: narrow it, or raise `--memory` ({detail})"),
            ),
            DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
                ArrowError::DivideByZero => Self::new(code, "division by zero: guard the divisor with NULLIF(x, 0)"),
                ArrowError::ArithmeticOverflow(detail) => {
                    Self::new(code, format!("arithmetic overflow: cast an operand to DOUBLE ({detail})"))
                }
                other => Self::new(code, other.to_string()),
            },
            DataFusionError::Plan(text) if let Some(call) = mismatched_call(text) => Self::invalid(call),
            DataFusionError::Internal(detail) => Self::new(ErrorCode::Internal, detail),
            DataFusionError::NotImplemented(what) => Self::new(ErrorCode::Planning, format!("not supported: {what}")),
            other => Self::new(code, other.message().replace("While expanding wildcard, ", "")),
        }
    }
}

/// Restates DataFusion's report that a function has no signature for its arguments, which exists only as text.
fn mismatched_call(report: &str) -> Option<String> {
    let (_, call) = report.rsplit_once("No function matches the given name and argument types '")?;
    let (function, types) = call.split_once(")'. You might")?.0.split_once('(')?;
    let mut depth = 0;
    let types = types.split(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    });
    let name = |text: &str| text.parse::<DataType>().map_or_else(|_| text.to_owned(), |parsed| pinot_name(&parsed));
    let types = types.map(str::trim).map(name).join(", ");
    Some(format!("{function} cannot take ({types}): check the number of arguments, or CAST them"))
}

/// Lets our own errors pass through DataFusion with their codes.
impl From<QueryError> for DataFusionError {
    fn from(error: QueryError) -> Self {
        Self::External(Box::new(error))
    }
}
