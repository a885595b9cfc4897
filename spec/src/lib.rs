//! Schemas, table configs, ids and stream positions.
