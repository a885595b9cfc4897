//! Tests of the built binary against real services and clients.

mod api;
mod cli;
mod clients;
mod cluster;
mod console;
mod crashes;
mod damage;
mod debezium;
mod deep_store;
mod docs;
mod files;
mod fixtures;
mod index_twins;
mod lifecycle;
mod limits;
mod monitoring;
mod proxy;
mod recovery;
mod scans;
mod searches;
mod security;
mod sql;
mod streams;
mod support;
mod trials;
mod upserts;
