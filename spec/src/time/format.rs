//! Pinot's date-time format strings and granularities.

use std::fmt::Write;
use std::str::FromStr;

use chrono::Datelike;

use super::cursor::parse_iso;
use super::{Pattern, TimeError, TimeUnit, Zone, parse_timestamp};

const ISO_PATTERN: &str = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX";
const TIMESTAMP_PATTERN: &str = "yyyy-MM-dd HH:mm:ss.SSS";

/// How a value stands for an instant: `1:HOURS:EPOCH`, `EPOCH|SECONDS`, `SIMPLE_DATE_FORMAT|yyyyMMdd|Asia/Tokyo`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DateTimeFormat {
    /// A count of spans of `size` units since the epoch.
    Epoch {
        size: i64,
        unit: EpochUnit,
    },
    Timestamp,
    /// With no pattern, ISO 8601.
    Text {
        pattern: Option<Pattern>,
        zone: Zone,
    },
}

/// Weeks, months and years are only ever the result of a conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EpochUnit {
    Fixed(TimeUnit),
    Weeks,
    Months,
    Years,
}

impl EpochUnit {
    /// The whole units from the epoch to an instant. `None` on overflow.
    #[inline]
    pub fn count(self, millis: i64) -> Option<i64> {
        let months =
            || Zone::UTC.to_local(millis).map(|utc| i64::from(utc.year() - 1970) * 12 + i64::from(utc.month0()));
        match self {
            Self::Fixed(unit) => TimeUnit::Milliseconds.convert(millis, unit),
            Self::Weeks => Some(TimeUnit::Milliseconds.convert(millis, TimeUnit::Days)? / 7),
            Self::Months => months(),
            Self::Years => Some(months()?.div_euclid(12)),
        }
    }
}

impl FromStr for EpochUnit {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        match text.to_ascii_uppercase().as_str() {
            "WEEKS" => Ok(Self::Weeks),
            "MONTHS" => Ok(Self::Months),
            "YEARS" => Ok(Self::Years),
            _ => text.parse().map(Self::Fixed),
        }
    }
}

impl DateTimeFormat {
    /// The instant of a value that is a number, such as `19723` days or the date `20240101`.
    #[inline]
    pub fn to_millis(&self, value: i64) -> Result<i64, TimeError> {
        match *self {
            Self::Epoch { size, unit: EpochUnit::Fixed(unit) } => {
                value.checked_mul(size).and_then(|value| unit.to_millis(value)).ok_or(TimeError::OutOfRange(value))
            }
            Self::Epoch { .. } => Err(TimeError::OutputOnlyUnit),
            Self::Timestamp => Ok(value),
            Self::Text { .. } => self.text_to_millis(itoa::Buffer::new().format(value)),
        }
    }

    /// The instant of a value that is text.
    pub fn text_to_millis(&self, text: &str) -> Result<i64, TimeError> {
        let mismatch = |format: &str| TimeError::Mismatch { text: text.to_owned(), format: format.to_owned() };
        match self {
            Self::Epoch { .. } => self.to_millis(text.trim().parse().map_err(|_| mismatch("EPOCH"))?),
            Self::Timestamp => parse_timestamp(text).ok_or_else(|| mismatch(TIMESTAMP_PATTERN)),
            Self::Text { pattern: Some(pattern), zone } => pattern.parse(text, *zone),
            Self::Text { pattern: None, zone } => parse_iso(text, *zone).ok_or_else(|| mismatch(ISO_PATTERN)),
        }
    }

    /// Whether values are best written with [`Self::write_text`], not [`Self::from_millis`].
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text { .. })
    }

    /// An instant as a number of this format.
    #[inline]
    pub fn from_millis(&self, millis: i64) -> Result<i64, TimeError> {
        match *self {
            Self::Epoch { size, unit } => Ok(unit.count(millis).ok_or(TimeError::OutOfRange(millis))? / size),
            Self::Timestamp => Ok(millis),
            Self::Text { .. } => {
                let mut text = String::new();
                self.write_text(millis, &mut text)?;
                text.parse().map_err(|_| TimeError::Mismatch { text, format: "a whole number".to_owned() })
            }
        }
    }

    /// Appends an instant as text of this format.
    pub fn write_text(&self, millis: i64, out: &mut impl Write) -> Result<(), TimeError> {
        static ISO: std::sync::LazyLock<Pattern> =
            std::sync::LazyLock::new(|| ISO_PATTERN.parse().expect("the ISO pattern is valid"));
        match self {
            Self::Text { pattern, zone } => pattern.as_ref().unwrap_or_else(|| &ISO).format(millis, *zone, out),
            _ => write!(out, "{}", self.from_millis(millis)?).map_err(|_| TimeError::OutOfRange(millis)),
        }
    }

    fn text(pattern: Option<&str>, zone: Option<&str>) -> Result<Self, TimeError> {
        let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(str::parse).transpose()?;
        Ok(Self::Text { pattern, zone: zone.map_or(Ok(Zone::UTC), str::parse)? })
    }
}

impl FromStr for DateTimeFormat {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let invalid = || TimeError::Format(text.to_owned());
        let is = |word: &str, name: &str| word.trim().eq_ignore_ascii_case(name);
        let epoch = |size: &str, unit: &str| {
            Ok(Self::Epoch { size: parse_size(size).ok_or_else(invalid)?, unit: unit.trim().parse()? })
        };
        let colon_form = text.starts_with(|char: char| char.is_ascii_digit());
        let parts: Vec<&str> = if colon_form { text.splitn(4, ':').collect() } else { text.splitn(3, '|').collect() };
        match (colon_form, parts.as_slice()) {
            (true, [size, unit, kind]) | (false, [kind, unit, size]) if is(kind, "EPOCH") => epoch(size, unit),
            (false, [kind, unit]) if is(kind, "EPOCH") => epoch("1", unit),
            (false, [kind]) if is(kind, "EPOCH") => epoch("1", "MILLISECONDS"),
            (true, [_, _, kind]) | (false, [kind]) if is(kind, "TIMESTAMP") => Ok(Self::Timestamp),
            (true, [size, unit, kind, rest @ ..]) if is(kind, "SIMPLE_DATE_FORMAT") => {
                epoch(size, unit)?;
                let pattern = rest.first().map(|pattern| pattern.trim());
                match pattern.and_then(|pattern| pattern.strip_suffix(')')?.rsplit_once("tz(")) {
                    Some((pattern, zone)) => Self::text(Some(pattern.trim_end()), Some(zone)),
                    None => Self::text(pattern, None),
                }
            }
            (false, [kind, rest @ ..]) if is(kind, "SIMPLE_DATE_FORMAT") => {
                Self::text(rest.first().copied(), rest.get(1).copied())
            }
            _ => Err(invalid()),
        }
    }
}

/// The width of a time bucket: `15:MINUTES`, or `MINUTES|15`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Granularity {
    /// Above zero.
    pub size: i64,
    pub unit: TimeUnit,
}

impl Granularity {
    /// At least one.
    pub fn millis(self) -> i64 {
        self.unit.to_millis(self.size).unwrap_or(i64::MAX).max(1)
    }
}

impl FromStr for Granularity {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let pipe_form = || text.split_once('|').map(|(unit, size)| (size, unit));
        let (size, unit) = text.split_once(':').or_else(pipe_form).unwrap_or(("1", text));
        let parsed = parse_size(size).zip(unit.trim().parse().ok());
        parsed.map(|(size, unit)| Self { size, unit }).ok_or_else(|| TimeError::Granularity(text.to_owned()))
    }
}

fn parse_size(text: &str) -> Option<i64> {
    text.trim().parse().ok().filter(|size| *size > 0)
}
