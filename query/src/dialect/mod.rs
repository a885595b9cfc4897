//! Pinot's SQL, turned into what DataFusion's planner takes.
//!
//! A statement is parsed ([`parse`]), checked against the limits while its tables are found ([`survey`]), given one
//! spelling for each name ([`names`]) and rewritten ([`rewrite`], [`select`]). The rules that depend on types
//! ([`typed`]) then run inside DataFusion's planner, so that every expression has its final type from the start.

mod aggregates;
mod any_element;
mod arithmetic;
mod compare;
mod connectives;
mod convert;
mod lookup;
pub(crate) mod names;
pub(crate) mod output_names;
pub(crate) mod parse;
pub(crate) mod rewrite;
mod select;
pub(crate) mod set_operations;
mod sources;
pub(crate) mod survey;
mod syntax;
pub(crate) mod tables;
mod text_match;
pub(crate) mod typed;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use compare::common_type;
pub(crate) use convert::{
    DEFAULT_SCALE, TIMESTAMP, TypeNames, conversion, conversion_target, convert, decimal, with_checked_casts,
};

/// The functions that the dialect writes into plans, but for conversions. SQL cannot name them.
pub(crate) fn written_functions() -> Vec<Arc<ScalarUDF>> {
    arithmetic::checked_operators()
        .chain([any_element::function(), Arc::new(arithmetic::UnsignedZero.into())])
        .collect()
}
