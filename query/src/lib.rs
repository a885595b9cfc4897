//! Pinot's SQL on DataFusion, over snapshots.
