//! Tests of the built binary against real services and clients.

mod sql;
mod support;
