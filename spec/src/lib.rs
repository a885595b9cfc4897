//! Pinot's schema and table config JSON in, validated types out; ids and stream positions. No I/O.

mod error;
mod lifecycle;
mod parse;
mod placement;
mod position;
mod schema;
mod secret;
mod star_tree;
mod stream;
mod table;
mod text;
pub mod time;

pub use error::{Ignored, SpecError};
pub use lifecycle::*;
pub use parse::*;
pub use placement::*;
pub use position::*;
pub use schema::*;
pub use secret::Secret;
pub use star_tree::*;
pub use stream::*;
pub use table::*;
pub use text::{TextOptionError, TextOptions};
