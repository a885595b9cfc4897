//! Time zones, and the step between epoch milliseconds and wall-clock time.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, LocalResult, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use super::TimeError;
use super::cursor::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zone {
    /// Seconds east of UTC.
    Fixed(i32),
    Named(Tz),
}

/// Java's short ids that the time zone database lacks.
const SHORT_IDS: [(&str, Tz); 7] = [
    ("PST", Tz::America__Los_Angeles),
    ("CST", Tz::America__Chicago),
    ("AST", Tz::America__Anchorage),
    ("IST", Tz::Asia__Kolkata),
    ("JST", Tz::Asia__Tokyo),
    ("CTT", Tz::Asia__Shanghai),
    ("AET", Tz::Australia__Sydney),
];

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(self, utc: NaiveDateTime) -> i32 {
        match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => zone.offset_from_utc_datetime(&utc).fix().local_minus_utc(),
        }
    }

    /// The wall clock at an instant. `None` beyond the years ±262,000.
    #[inline]
    pub fn to_local(self, millis: i64) -> Option<NaiveDateTime> {
        let utc = DateTime::from_timestamp_millis(millis)?.naive_utc();
        match self.offset_at(utc) {
            0 => Some(utc),
            seconds => utc.checked_add_signed(TimeDelta::seconds(seconds.into())),
        }
    }

    /// The instant of a wall-clock time. A time that occurs twice is the earlier; one that the clocks skipped moves
    /// forward by the length of the gap.
    #[inline]
    pub fn to_millis(self, local: NaiveDateTime) -> i64 {
        let offset = match self {
            Self::Fixed(seconds) => seconds,
            Self::Named(zone) => match zone.offset_from_local_datetime(&local) {
                LocalResult::Single(offset) | LocalResult::Ambiguous(offset, _) => offset.fix().local_minus_utc(),
                LocalResult::None => self.offset_at(local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local)),
            },
        };
        local.and_utc().timestamp_millis() - i64::from(offset) * 1000
    }
}

impl FromStr for Zone {
    type Err = TimeError;

    /// `UTC`, `Europe/Paris`, `+05:30` or `GMT-8`.
    fn from_str(text: &str) -> Result<Self, TimeError> {
        let text = text.trim();
        let mut cursor = Cursor::new(text);
        let named_utc = cursor.eat_word("UTC") || cursor.eat_word("GMT");
        let fixed = if named_utc && cursor.is_done() { Some(0) } else { cursor.offset().filter(|_| cursor.is_done()) };
        let named = || {
            let short = SHORT_IDS.iter().find(|(id, _)| *id == text).map(|&(_, zone)| zone);
            let any_case =
                || chrono_tz::TZ_VARIANTS.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(text));
            text.parse().ok().or(short).or_else(any_case)
        };
        fixed.map(Self::Fixed).or_else(|| named().map(Self::Named)).ok_or_else(|| TimeError::Zone(text.to_owned()))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fixed(0) => f.write_str("UTC"),
            Self::Fixed(seconds) => write_offset(f, seconds, ":"),
            Self::Named(zone) => f.write_str(zone.name()),
        }
    }
}

pub(super) fn write_offset(out: &mut impl fmt::Write, seconds: i32, separator: &str) -> fmt::Result {
    let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
    write!(out, "{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
}
