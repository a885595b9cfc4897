//! Pinot's schema and table config JSON in, validated types out; ids and stream positions. No I/O.

mod position;
mod schema;
mod table;

pub use position::*;
pub use schema::*;
pub use table::*;
