//! Tests of the built binary against real services and clients.

mod clients;
mod sql;
mod support;
mod debezium;
mod recovery;
mod scans;
mod upserts;
mod api;
mod cli;
mod deep_store;
mod lifecycle;
mod proxy;
mod streams;
