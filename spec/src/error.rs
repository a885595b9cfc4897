//! What reading a schema or table config has to say about it.

use std::fmt;

use serde::Serialize;

use crate::DataType;

/// `path` is the place in the JSON, such as `fieldConfigList[0].name`. No message holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("{path}: {problem}")]
    Invalid { path: String, problem: String },
    #[error("{path}: unknown key; {}", nearest.as_ref().map_or("remove it".to_owned(), |key| format!("did you mean `{key}`?")))]
    UnknownKey { path: String, nearest: Option<String> },
    #[error("{path}: not supported; {remedy}")]
    Unsupported { path: String, remedy: String },
    #[error("{what} cannot change, as stored rows depend on it; create a new table instead")]
    Unchangeable { what: String },
    #[error(
        "the dataType or scale of the column `{column}` can only widen, and this {to} does not hold every value of \
         its {from}; add a column with a transform instead"
    )]
    NotWider { column: String, from: DataType, to: DataType },
}

/// A key that was accepted and has no effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ignored {
    pub path: String,
    pub reason: String,
}

impl fmt::Display for Ignored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)
    }
}
