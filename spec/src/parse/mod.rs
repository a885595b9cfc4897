//! Reads Pinot's JSON into the validated types. Every key is honoured, listed as ignored, or refused.

mod aggregation;
mod columns;
mod default_value;
mod indexes;
mod ingestion;
mod keys;
mod lifecycle;
mod mode;
mod node;
mod placement;
mod schema;
mod search_settings;
mod star_tree;
mod stored;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod update;

pub use schema::Schema;
pub use stored::{normalized_config, redacted_config, restore_secrets, schema_name_of, split_table_name};

/// Looks up the variable that a `${NAME}` reference names.
type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

type Result<T> = std::result::Result<T, crate::SpecError>;

pub const MAX_COLUMNS: usize = 10_000;
pub const MAX_COLUMN_NAME_BYTES: usize = 255;
pub const MAX_TABLE_NAME_BYTES: usize = 128;
pub const MAX_STREAMS: usize = 256;
pub const MAX_KEY_GROUPS: u32 = 1024;
