//! Columns, indexes, segments, the key map and snapshots.
