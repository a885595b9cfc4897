//! Times as Pinot's configs and SQL write them. Compile a format once, then apply it to each value.

mod cursor;
mod format;
mod pattern;
#[cfg(test)]
mod tests;
mod unit;
mod zone;

pub use cursor::parse_timestamp;
pub use format::{DateTimeFormat, EpochUnit, Granularity};
pub use pattern::Pattern;
pub use unit::{TimeUnit, parse_iso_duration, parse_period};
pub use zone::Zone;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error("`{0}` is no time unit; use one of NANOSECONDS, MICROSECONDS, MILLISECONDS, SECONDS, MINUTES, HOURS, DAYS")]
    Unit(String),
    #[error("`{0}` is no time zone; use a name such as `Europe/Paris` or an offset such as `+05:30`")]
    Zone(String),
    #[error("`{pattern}` is no date-time pattern: {reason}")]
    Pattern { pattern: String, reason: String },
    #[error("`{0}` is no date-time format; write it like `1:SECONDS:EPOCH` or `SIMPLE_DATE_FORMAT|yyyy-MM-dd`")]
    Format(String),
    #[error("`{0}` is no granularity; write it like `15:MINUTES`")]
    Granularity(String),
    #[error("`{text}` does not match the format `{format}`")]
    Mismatch { text: String, format: String },
    #[error("the time {0} is out of range")]
    OutOfRange(i64),
    #[error("WEEKS, MONTHS and YEARS can only be an output unit; give the input in DAYS or a smaller unit")]
    OutputOnlyUnit,
}
