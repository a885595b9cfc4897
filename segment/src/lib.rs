//! Columns, indexes, segments, the key map and the rules of upsert. Nothing here is async or knows SQL.
//!
//! A [`Group`] takes [`Batch`]es of rows from a table's partitions and hands out [`Snapshot`]s. A [`Cut`] is a snapshot
//! after which new consuming segments start; its [`Rewrite`]s write the old ones to files, which the group installs
//! in their place. Queries narrow a segment's live rows with a [`Filter`] and read what is left from each [`Column`].

mod bisect;
mod cells;
mod clock;
mod column;
mod compaction;
mod encoding;
mod error;
mod evolution;
mod file;
mod filter;
mod group;
mod index;
mod key_groups;
mod key_set;
mod layout;
mod liveness;
mod rewrite;
mod rollup;
mod row_set;
mod segment;
mod snapshot;
mod sorting;
mod star_tree;
mod verify;

use arrow::array::ArrayRef;

pub use bisect::bisect;
pub use column::{Codes, Column};
pub use compaction::{plan_blanking, plan_compaction};
pub use error::{Result, SegmentError};
pub use evolution::{checked_cast, halfway_type};
pub use file::FileSource;
pub use filter::{Access, Filter, ValueSet, ValueTest, match_json};
pub use group::*;
pub use index::{
    Area, Found, GEOGRAPHY, JsonCondition, JsonFilter, JsonStep, JsonTest, Pattern, Region, Search, TextQuery,
    TextQueryError, angle_between, decode_point, extract_json, is_on_globe,
};
pub use key_groups::KeyGroups;
pub use key_set::KeySet;
pub use layout::{Layout, MergeFunctions};
pub use liveness::Liveness;
pub use rewrite::{Rewrite, Rewritten};
pub use rollup::plan_merge;
pub use row_set::RowSet;
pub use segment::{ColumnRef, Segment, SegmentBatches, SegmentId};
pub use snapshot::{SegmentView, Snapshot};
pub use star_tree::{Question, StarTreeRead, Summary, Totals};
pub use verify::{verify_segment, verify_winners};

/// The unit of packing, of min/max pruning, of copy-on-write liveness and of row addresses.
pub const PAGE_ROWS: usize = 4096;

/// A vectorised function of some columns, supplied by the layer that knows SQL.
pub trait Expression: Send + Sync {
    /// Which columns it reads, in the order in which `evaluate` takes them.
    fn inputs(&self) -> &[usize];

    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef>;
}
