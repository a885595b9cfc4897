//! Streaming upserts, queried in SQL.
fn main() {}
