//! The running parts: consumers, commits, recovery and queries.
