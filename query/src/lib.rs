//! Pinot's SQL on DataFusion, over snapshots.
//!
//! [`Engine::start`] takes a [`Request`] and a [`Catalog`] of tables, and gives a [`Running`] stream of batches.
//! [`Response`] reads that into Pinot's JSON reply, and [`render`] gives the same values one by one.
//!
//! | Module | Answers |
//! |---|---|
//! | `dialect` | What does this SQL mean in Pinot? |
//! | [`functions`] | What does each function compute? |
//! | [`planner`] | Which operators will run? |
//! | [`scan`] | Which rows of a snapshot match, and how are they read? |
//! | [`scatter`] | What runs on which node? |

mod cpu;
mod deadline;
mod dialect;
mod engine;
mod error;
mod explain;
pub mod functions;
mod options;
pub mod planner;
mod quota;
pub mod render;
mod response;
mod result_schema;
mod running;
pub mod scan;
pub mod scatter;
#[cfg(test)]
mod tests;
pub mod transform;

pub use datafusion::common::ScalarValue;
pub use dialect::parse::MAX_SQL_BYTES;
pub use engine::{Catalog, DEFAULT_TIMEOUT, Description, Engine, Limits, Request};
pub use error::{ErrorCode, QueryError, Span, panic_text};
pub use functions::Meanings;
pub use response::{MAX_RESPONSE_BYTES, Response};
pub use result_schema::ResultSchema;
pub use running::{Progress, QueryStats, Running};
