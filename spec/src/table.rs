//! A table: its schema and config, checked against each other.

use std::fmt;
use std::time::Duration;

use crate::{Column, Ignored, Lifecycle, Placement, StarTree, Stream};

/// Columns are named by their place in [`Table::columns`].
#[derive(Clone, Debug)]
pub struct Table {
    /// Without the `_REALTIME` or `_OFFLINE` suffix.
    pub name: String,
    pub table_type: TableType,
    /// In the schema's order.
    pub columns: Vec<Column>,
    /// Where the table aggregates at ingest, the columns that it groups by, which may be NULL.
    pub primary_key: Vec<usize>,
    pub time_column: Option<usize>,
    pub mode: Mode,
    pub streams: Vec<Stream>,
    pub flush: Flush,
    pub ingestion: Ingestion,
    pub lifecycle: Lifecycle,
    pub is_dimension_table: bool,
    pub key_groups: u32,
    pub placement: Placement,
    pub query_timeout: Option<Duration>,
    pub max_queries_per_second: Option<f64>,
    pub star_trees: Vec<StarTree>,
    /// The config's keys that have no effect.
    pub ignored: Vec<Ignored>,
}

impl Table {
    /// Such as `orders_REALTIME`.
    pub fn name_with_type(&self) -> String {
        format!("{}_{}", self.name, self.table_type)
    }

    pub fn sorted_column(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.indexing.sorted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TableType {
    Offline,
    Realtime,
}

impl fmt::Display for TableType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Offline => "OFFLINE",
            Self::Realtime => "REALTIME",
        })
    }
}

/// What a row does to earlier rows with its key.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Append,
    /// The first row of a key wins.
    Dedup {
        /// A row this much later than the key's first, in the time column's units, counts as new.
        ttl: Option<(usize, f64)>,
    },
    Upsert(Upsert),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upsert {
    /// Empty where stream order alone decides.
    pub comparison_columns: Vec<usize>,
    pub delete_column: Option<usize>,
    /// One entry a column, for partial upsert. Key, comparison and delete columns have `Overwrite`.
    pub partial: Option<Vec<Strategy>>,
    pub drop_out_of_order: bool,
    pub out_of_order_column: Option<usize>,
    /// In the units of the one comparison column.
    pub deleted_keys_ttl: Option<f64>,
    pub post_merge_transforms: Vec<Transform>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Strategy {
    Overwrite,
    ForceOverwrite,
    Ignore,
    Increment,
    Append,
    Union,
    Max,
    Min,
    MergePatch,
    /// A SQL expression over `old.column` and `new.column`.
    Custom(String),
}

/// Sets `column`, a schema column or a name that later transforms read, to a SQL expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transform {
    pub column: String,
    pub expression: String,
}

/// What happens to a record between decoding and storing.
#[derive(Clone, Debug, Default)]
pub struct Ingestion {
    pub transforms: Vec<Transform>,
    /// A row for which this is true is dropped.
    pub filter: Option<String>,
    /// With this, nested objects are flattened before the transforms run.
    pub complex_types: Option<ComplexTypes>,
    /// Pinot's REFRESH: an import replaces the table's rows.
    pub is_refresh: bool,
    /// Records that agree in every column but the metrics become one row.
    pub aggregates: bool,
    /// The columns whose transform runs even where the record has a field of their name.
    pub overriding: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComplexTypes {
    /// Arrays that give a row for each element, by flattened name; parents come before their children.
    pub fields_to_unnest: Vec<String>,
    /// Joins the names of nested fields.
    pub delimiter: String,
    pub collections_to_json: CollectionsToJson,
    /// A flattened name that starts with the first text has it replaced by the second.
    pub prefixes_to_rename: Vec<(String, String)>,
    /// The JSON text in the first field is flattened and unnested as if it were a field with the second name.
    pub json_fields: Vec<(String, String)>,
}

/// Which of the arrays that are not unnested become JSON text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CollectionsToJson {
    None,
    #[default]
    NonPrimitive,
    All,
}

/// When consuming segments are committed: at whichever limit comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    pub rows_per_partition: Option<u64>,
    /// Pinot's `threshold.rows`, which its partitions share.
    pub rows_per_table: Option<u64>,
    pub bytes_per_partition: Option<u64>,
    pub age: Duration,
}

impl Default for Flush {
    fn default() -> Self {
        let age = Duration::from_secs(6 * 3600);
        Self { rows_per_partition: None, rows_per_table: Some(5_000_000), bytes_per_partition: None, age }
    }
}
