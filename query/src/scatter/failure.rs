//! Errors as they pass between nodes.

use std::fmt::Display;

use datafusion::common::DataFusionError;

use super::proto::{Failure, KeyGroup};
use crate::{ErrorCode, QueryError};

impl Failure {
    /// `node` cannot answer for `groups` now, and another holder may.
    pub(super) fn missing(node: &str, groups: &[KeyGroup], cause: impl Display) -> Self {
        let subject = groups.first().map_or_else(|| "a key group".to_owned(), KeyGroup::title);
        let message = format!("{subject} is not available on node `{node}`: {cause}");
        Self { code: ErrorCode::Unavailable as u32, message, node: node.to_owned(), groups: groups.to_vec() }
    }

    /// The error that one node would give, which arose as `node` read `groups`.
    pub(super) fn of(node: &str, groups: &[KeyGroup], error: QueryError) -> Self {
        Self { code: error.code as u32, message: error.message, node: node.to_owned(), groups: groups.to_vec() }
    }

    pub(super) fn of_datafusion(node: &str, groups: &[KeyGroup], error: &DataFusionError) -> Self {
        Self::of(node, groups, QueryError::from_datafusion(error, ErrorCode::Execution))
    }
}

impl From<Failure> for QueryError {
    fn from(failure: Failure) -> Self {
        use ErrorCode::*;
        let codes = [Execution, ResourceLimit, Timeout, Unavailable, Cancelled, Validation, Planning];
        Self::new(codes.into_iter().find(|&code| code as u32 == failure.code).unwrap_or(Internal), failure.message)
    }
}

impl KeyGroup {
    pub(super) fn title(&self) -> String {
        format!("key group {} of `{}`", self.number, self.table_name)
    }
}
