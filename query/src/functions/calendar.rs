//! Arithmetic on epoch milliseconds in units from a millisecond to a year, in a time zone.

use std::str::FromStr;

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use gamay_spec::time::{Granularity, TimeUnit, Zone};

const DAY: i64 = 86_400_000;
const WEEK: i64 = 7 * DAY;
/// The epoch fell on a Thursday.
const MONDAY_TO_EPOCH: i64 = 3 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    Millis(i64),
    Months(u32),
}

#[derive(Debug, thiserror::Error)]
#[error("use one of millisecond, second, minute, hour, day, week, month, quarter, year")]
pub(super) struct UnknownSpan;

impl FromStr for Span {
    type Err = UnknownSpan;

    fn from_str(text: &str) -> Result<Self, UnknownSpan> {
        Ok(match text.to_ascii_lowercase().trim_end_matches('s') {
            "week" => Self::Millis(WEEK),
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => {
                let millis = text.parse::<TimeUnit>().ok().and_then(|unit| unit.to_millis(1));
                Self::Millis(millis.filter(|&millis| millis > 0).ok_or(UnknownSpan)?)
            }
        })
    }
}

/// The start of the span of `width` that holds `millis`, on a clock `offset` milliseconds ahead of UTC.
#[inline(always)]
pub(super) fn floor_fixed(millis: i64, width: i64, offset: i64) -> Option<i64> {
    let shift = if width == WEEK { offset + MONDAY_TO_EPOCH } else { offset };
    millis.checked_sub(millis.checked_add(shift)?.rem_euclid(width))
}

impl Span {
    /// The start of the span that holds `millis`. Weeks start on Monday.
    #[inline]
    pub fn floor(self, millis: i64, zone: Zone) -> Option<i64> {
        match (self, zone) {
            (Self::Millis(width), Zone::Fixed(seconds)) => floor_fixed(millis, width, i64::from(seconds) * 1000),
            // The instant's own offset keeps apart the two hours that share a name when clocks go back.
            (Self::Millis(width), _) if width < DAY => floor_fixed(millis, width, offset_millis(millis, zone)?),
            (Self::Millis(width), _) => {
                let local = floor_fixed(millis + offset_millis(millis, zone)?, width, 0)?;
                Some(zone.to_millis(utc(local)?))
            }
            (Self::Months(months), _) => {
                let local = zone.to_local(millis)?;
                let first = NaiveDate::from_ymd_opt(local.year(), local.month0() / months * months + 1, 1)?;
                Some(zone.to_millis(first.and_time(NaiveTime::MIN)))
            }
        }
    }

    /// `count` spans after `millis`, in UTC. A day that the month lacks becomes its last.
    pub fn add(self, millis: i64, count: i64) -> Option<i64> {
        match self {
            Self::Millis(width) => millis.checked_add(count.checked_mul(width)?),
            Self::Months(months) => {
                let months = Months::new(u32::try_from(count.unsigned_abs()).ok()?.checked_mul(months)?);
                let start = utc(millis)?;
                let end = if count < 0 { start.checked_sub_months(months) } else { start.checked_add_months(months) };
                Some(end?.and_utc().timestamp_millis())
            }
        }
    }

    /// The whole spans from one instant to another, in UTC.
    pub fn between(self, from: i64, to: i64) -> Option<i64> {
        match self {
            Self::Millis(width) => Some(to.checked_sub(from)? / width),
            Self::Months(_) if to < from => self.between(to, from).map(|count| -count),
            Self::Months(months) => {
                let month = |millis| utc(millis).map(|time| i64::from(time.year()) * 12 + i64::from(time.month0()));
                let begun = month(to)? - month(from)?;
                let whole = begun - i64::from(Self::Months(1).add(from, begun)? > to);
                Some(whole / i64::from(months))
            }
        }
    }
}

/// The start of a bucket on the wall clock: minutes count from the hour, hours from midnight, days from the 1st.
pub(super) fn floor_on_clock(millis: i64, granularity: Granularity, zone: Zone) -> Option<i64> {
    let parent = match granularity.unit {
        TimeUnit::Days => Span::Months(1),
        TimeUnit::Hours => Span::Millis(DAY),
        TimeUnit::Minutes => Span::Millis(3_600_000),
        TimeUnit::Seconds => Span::Millis(60_000),
        _ => Span::Millis(1000),
    };
    let offset = offset_millis(millis, zone)?;
    let into_bucket = (millis + offset - parent.floor(millis + offset, Zone::UTC)?) % granularity.millis();
    let start = millis - into_bucket;
    if offset_millis(start, zone)? == offset {
        return Some(start);
    }
    Some(zone.to_millis(zone.to_local(millis)?.checked_sub_signed(TimeDelta::milliseconds(into_bucket))?))
}

pub(super) fn offset_millis(millis: i64, zone: Zone) -> Option<i64> {
    Some(i64::from(zone.offset_at(utc(millis)?)) * 1000)
}

fn utc(millis: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_millis(millis).map(|time| time.naive_utc())
}
