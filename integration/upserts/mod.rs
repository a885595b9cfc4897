//! The rules of upsert, through the built binary and real Kafka.

mod readers;
mod rejects;
mod rules;
mod storage;
