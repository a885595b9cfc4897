//! What is kept, and where. The deep store is the truth:
//!
//! ```text
//! probe                                           in a cloud: tests conditional puts, and that it is up
//! cluster.json                                    the id and token of the nodes that share this store
//! schemas/{name}.json
//! tables/{name}.json                              id, config and whether it is paused
//! dropped/{id}                                    a drop that has yet to remove all its files
//! data/{id}/log/…                                 the push log of a table with one key group
//! data/{id}/group-{n}/log/…                       those of a table with several
//! data/{id}/group-{n}/manifests/{number}.json     one for each commit
//! data/{id}/group-{n}/files/{epoch}-{serial}.seg  sealed segments
//! data/{id}/group-{n}/files/{epoch}-{serial}.live which of their rows are winners
//! ```

mod cache;
mod catalog;
mod cloud;
mod deep_store;
mod definitions;
mod files;
mod manifest;
mod mapped;
mod remote;
mod verify;

pub(crate) use cache::Cache;
pub(crate) use catalog::Catalog;
pub use catalog::{CommitJob, JobState};
pub use cloud::bucket;
pub(crate) use deep_store::{DeepStore, Document};
pub(crate) use definitions::TableEntry;
pub(crate) use files::{FileName, GroupFiles};
pub(crate) use manifest::{Manifest, Manifests, SegmentEntry, WinnersEntry};
pub use verify::{Verified, verify};
