//! Units of time, and lengths of time written as text.

use std::str::FromStr;
use std::time::Duration;

use super::TimeError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TimeUnit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
}

impl TimeUnit {
    const NAMES: [(&str, Self); 7] = [
        ("NANOSECONDS", Self::Nanoseconds),
        ("MICROSECONDS", Self::Microseconds),
        ("MILLISECONDS", Self::Milliseconds),
        ("SECONDS", Self::Seconds),
        ("MINUTES", Self::Minutes),
        ("HOURS", Self::Hours),
        ("DAYS", Self::Days),
    ];

    pub const fn nanos(self) -> i64 {
        match self {
            Self::Nanoseconds => 1,
            Self::Microseconds => 1_000,
            Self::Milliseconds => 1_000_000,
            Self::Seconds => 1_000_000_000,
            Self::Minutes => 60_000_000_000,
            Self::Hours => 3_600_000_000_000,
            Self::Days => 86_400_000_000_000,
        }
    }

    /// `value` of this unit in the unit `to`, cut toward zero as Pinot does. `None` on overflow.
    #[inline]
    pub fn convert(self, value: i64, to: Self) -> Option<i64> {
        match self >= to {
            true => value.checked_mul(self.nanos() / to.nanos()),
            false => Some(value / (to.nanos() / self.nanos())),
        }
    }

    #[inline]
    pub fn to_millis(self, value: i64) -> Option<i64> {
        self.convert(value, Self::Milliseconds)
    }
}

impl FromStr for TimeUnit {
    type Err = TimeError;

    /// In any case, singular or plural.
    fn from_str(text: &str) -> Result<Self, TimeError> {
        let singular = text.strip_suffix(['s', 'S']).unwrap_or(text);
        let found = Self::NAMES.iter().find(|(name, _)| name[..name.len() - 1].eq_ignore_ascii_case(singular));
        found.map(|&(_, unit)| unit).ok_or_else(|| TimeError::Unit(text.to_owned()))
    }
}

const DAY: (&str, TimeUnit) = ("D", TimeUnit::Days);
const CLOCK: [(&str, TimeUnit); 3] = [("H", TimeUnit::Hours), ("M", TimeUnit::Minutes), ("S", TimeUnit::Seconds)];

/// A period such as `6h`, `2d` or `1d12h30m15s`.
pub fn parse_period(text: &str) -> Option<Duration> {
    let nanos = sum_of_parts(&text.trim().to_ascii_uppercase(), &[DAY, CLOCK[0], CLOCK[1], CLOCK[2]])?;
    u64::try_from(nanos / 1_000_000).ok().map(Duration::from_millis)
}

/// The milliseconds in an ISO 8601 duration such as `PT1H`, `P2DT0.5S`, `P1W` or `-PT6H`.
pub fn parse_iso_duration(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_uppercase();
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let body = text.strip_prefix(['-', '+']).unwrap_or(&text).strip_prefix('P')?;
    let nanos = match body.split_once('T') {
        Some(("", clock)) => sum_of_parts(clock, &CLOCK)?,
        Some((days, clock)) => sum_of_parts(days, &[DAY])? + sum_of_parts(clock, &CLOCK)?,
        None => sum_of_parts(body, &[DAY]).or_else(|| Some(7 * sum_of_parts(body, &[("W", TimeUnit::Days)])?))?,
    };
    i64::try_from(sign * nanos / 1_000_000).ok()
}

/// The nanoseconds in one or more numbers, each followed by one of `units`, in that order.
fn sum_of_parts(mut text: &str, units: &[(&str, TimeUnit)]) -> Option<i128> {
    let mut total = None;
    for (letter, unit) in units {
        let Some((number, rest)) = text.split_once(letter) else { continue };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.len() > 9 || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        whole.parse::<i64>().ok()?;
        let scaled: i128 = format!("{whole}{fraction}").parse().ok()?;
        let nanos = scaled.checked_mul(unit.nanos().into())? / 10_i128.pow(fraction.len() as u32);
        total = Some(total.unwrap_or(0) + nanos);
        text = rest;
    }
    total.filter(|_| text.is_empty())
}
