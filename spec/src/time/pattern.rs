//! Joda date-time patterns, such as `yyyy-MM-dd'T'HH:mm:ss.SSSZ`.

use std::fmt::{self, Write};
use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeZone, Timelike, Weekday};

use super::cursor::Cursor;
use super::zone::write_offset;
use super::{TimeError, Zone};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// Abbreviations that name one offset, in hours.
const ZONE_NAMES: [(&str, i32); 8] =
    [("EST", -5), ("EDT", -4), ("CST", -6), ("CDT", -5), ("MST", -7), ("MDT", -6), ("PST", -8), ("PDT", -7)];
/// Two-digit years are read as this year or one of the 99 after it.
const FIRST_TWO_DIGIT_YEAR: i32 = 1970;

/// A compiled pattern. Names of months and days are English.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    source: String,
    items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Item {
    Literal(String),
    Number { field: Field, width: usize },
    TwoDigitYear(Field),
    Name { field: Field, names: &'static [&'static str], short: bool },
    Fraction { width: usize },
    Offset { separator: &'static str, zero_as_z: bool },
    ZoneId,
    ZoneName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Field {
    Era,
    Year,
    WeekYear,
    Week,
    Weekday,
    Month,
    Day,
    DayOfYear,
    HalfDay,
    Hour,
    ClockHour,
    HourOfHalfDay,
    ClockHourOfHalfDay,
    Minute,
    Second,
}

impl Field {
    const COUNT: usize = Self::Second as usize + 1;

    /// Fields that have names count from one.
    fn of(self, time: &NaiveDateTime) -> i32 {
        let unsigned = match self {
            Self::Year => return time.year(),
            Self::WeekYear => return time.iso_week().year(),
            Self::Era => 1 + u32::from(time.year() > 0),
            Self::Week => time.iso_week().week(),
            Self::Weekday => time.weekday().number_from_monday(),
            Self::Month => time.month(),
            Self::Day => time.day(),
            Self::DayOfYear => time.ordinal(),
            Self::HalfDay => 1 + time.hour() / 12,
            Self::Hour => time.hour(),
            Self::ClockHour => (time.hour() + 23) % 24 + 1,
            Self::HourOfHalfDay => time.hour() % 12,
            Self::ClockHourOfHalfDay => time.hour12().1,
            Self::Minute => time.minute(),
            Self::Second => time.second(),
        };
        unsigned as i32
    }

    fn most_digits(self) -> usize {
        match self {
            Self::Year | Self::WeekYear => 9,
            Self::DayOfYear => 3,
            Self::Weekday => 1,
            _ => 2,
        }
    }
}

impl Item {
    fn for_letter(letter: char, width: usize) -> Option<Self> {
        let number = |field| Self::Number { field, width };
        let name = |field, names| Self::Name { field, names, short: width < 4 };
        Some(match (letter, width) {
            ('y' | 'Y' | 'u', 2) => Self::TwoDigitYear(Field::Year),
            ('y' | 'Y' | 'u', _) => number(Field::Year),
            ('x', 2) => Self::TwoDigitYear(Field::WeekYear),
            ('x', _) => number(Field::WeekYear),
            ('G', _) => name(Field::Era, &["BC", "AD"]),
            ('w', _) => number(Field::Week),
            ('e', _) => number(Field::Weekday),
            ('E', _) => name(Field::Weekday, &WEEKDAYS),
            ('M', 1 | 2) => number(Field::Month),
            ('M', _) => name(Field::Month, &MONTHS),
            ('d', _) => number(Field::Day),
            ('D', _) => number(Field::DayOfYear),
            ('a', _) => name(Field::HalfDay, &["AM", "PM"]),
            ('H', _) => number(Field::Hour),
            ('k', _) => number(Field::ClockHour),
            ('K', _) => number(Field::HourOfHalfDay),
            ('h', _) => number(Field::ClockHourOfHalfDay),
            ('m', _) => number(Field::Minute),
            ('s', _) => number(Field::Second),
            ('S', _) => Self::Fraction { width },
            ('Z', 1) | ('X', 1 | 2) => Self::Offset { separator: "", zero_as_z: letter == 'X' },
            ('Z', 2) | ('X', _) => Self::Offset { separator: ":", zero_as_z: letter == 'X' },
            ('Z', _) => Self::ZoneId,
            ('z', _) => Self::ZoneName,
            _ => return None,
        })
    }

    fn is_numeric(&self) -> bool {
        matches!(self, Self::Number { .. } | Self::TwoDigitYear(_) | Self::Fraction { .. })
    }
}

impl FromStr for Pattern {
    type Err = TimeError;

    fn from_str(source: &str) -> Result<Self, TimeError> {
        let invalid = |reason: String| TimeError::Pattern { pattern: source.to_owned(), reason };
        let mut items = Vec::new();
        let mut quoted = false;
        let mut chars = source.chars().peekable();
        while let Some(char) = chars.next() {
            if char == '\'' && chars.next_if_eq(&'\'').is_none() {
                quoted = !quoted;
            } else if char.is_ascii_alphabetic() && !quoted {
                let width = 1 + std::iter::from_fn(|| chars.next_if_eq(&char)).count();
                let unknown = || invalid(format!("`{char}` is no pattern letter; put literal text in single quotes"));
                items.push(Item::for_letter(char, width).ok_or_else(unknown)?);
            } else if let Some(Item::Literal(text)) = items.last_mut() {
                text.push(char);
            } else {
                items.push(Item::Literal(char.into()));
            }
        }
        if quoted {
            return Err(invalid("a quote is not closed".to_owned()));
        }
        if items.is_empty() {
            return Err(invalid("it is empty".to_owned()));
        }
        Ok(Self { source: source.to_owned(), items })
    }
}

impl Pattern {
    /// Appends the wall-clock time in `zone` to `out`.
    pub fn format(&self, millis: i64, zone: Zone, out: &mut impl Write) -> Result<(), TimeError> {
        let local = zone.to_local(millis).ok_or(TimeError::OutOfRange(millis))?;
        self.write(millis, &local, zone, out).map_err(|_| TimeError::OutOfRange(millis))
    }

    fn write(&self, millis: i64, local: &NaiveDateTime, zone: Zone, out: &mut impl Write) -> fmt::Result {
        self.items.iter().try_for_each(|item| match *item {
            Item::Literal(ref text) => out.write_str(text),
            Item::Number { field, width } => write_number(out, field.of(local), width),
            Item::TwoDigitYear(field) => write_number(out, field.of(local).rem_euclid(100), 2),
            Item::Name { field, names, short } => {
                let name = names[field.of(local) as usize - 1];
                out.write_str(if short { abbreviated(name) } else { name })
            }
            Item::Fraction { width } => {
                let kept = width.min(3);
                write_number(out, millis.rem_euclid(1000) as i32 / 10_i32.pow(3 - kept as u32), kept)?;
                (kept..width).try_for_each(|_| out.write_char('0'))
            }
            Item::Offset { separator, zero_as_z } => match (local.and_utc().timestamp_millis() - millis) / 1000 {
                0 if zero_as_z => out.write_char('Z'),
                seconds => write_offset(out, seconds as i32, separator),
            },
            Item::ZoneId | Item::ZoneName => match (item, zone, DateTime::from_timestamp_millis(millis)) {
                (Item::ZoneName, Zone::Named(zone), Some(utc)) => {
                    write!(out, "{}", zone.offset_from_utc_datetime(&utc.naive_utc()))
                }
                _ => write!(out, "{zone}"),
            },
        })
    }

    /// The epoch milliseconds of `text`. `zone` applies where the text names none.
    pub fn parse(&self, text: &str, zone: Zone) -> Result<i64, TimeError> {
        self.read(text, zone).ok_or_else(|| TimeError::Mismatch { text: text.to_owned(), format: self.source.clone() })
    }

    fn read(&self, text: &str, mut zone: Zone) -> Option<i64> {
        let mut cursor = Cursor::new(text);
        let mut fields = Fields([None; Field::COUNT]);
        let mut milli = 0;
        for (index, item) in self.items.iter().enumerate() {
            // Only the width tells where a number ends when another follows it.
            let abutting = self.items.get(index + 1).is_some_and(Item::is_numeric);
            match *item {
                Item::Literal(ref text) => cursor.eat_word(text).then_some(())?,
                Item::Number { field, width } => {
                    let is_year = matches!(field, Field::Year | Field::WeekYear);
                    let sign = if is_year { cursor.sign().unwrap_or(1) } else { 1 };
                    let most = if is_year && abutting { width } else { field.most_digits().max(width) };
                    fields.set(field, sign * cursor.number(1, most)? as i32);
                }
                Item::TwoDigitYear(field) => {
                    let year = cursor.number(2, 2)? as i32;
                    fields.set(field, FIRST_TWO_DIGIT_YEAR + (year - FIRST_TWO_DIGIT_YEAR).rem_euclid(100));
                }
                Item::Name { field, names, .. } => {
                    let place =
                        names.iter().position(|name| cursor.eat_word(name) || cursor.eat_word(abbreviated(name)));
                    fields.set(field, place? as i32 + 1);
                }
                Item::Fraction { width } => milli = cursor.fraction_as_millis(if abutting { width } else { 18 })?,
                Item::Offset { .. } => zone = Zone::Fixed(cursor.offset()?),
                Item::ZoneId | Item::ZoneName => {
                    let name = cursor.take_while(64, |byte| byte.is_ascii_alphanumeric() || b"/_+-:".contains(byte));
                    zone = match ZONE_NAMES.iter().find(|(known, _)| known.as_bytes() == name) {
                        Some((_, hours)) => Zone::Fixed(hours * 3600),
                        None => str::from_utf8(name).ok()?.parse().ok()?,
                    };
                }
            }
        }
        let [minute, second] = [Field::Minute, Field::Second].map(|field| fields.get(field).unwrap_or(0));
        let local = fields.date()?.and_hms_milli_opt(fields.hour()?, minute, second, milli)?;
        cursor.is_done().then(|| zone.to_millis(local))
    }
}

/// What a text gave; the rest is as at the epoch.
struct Fields([Option<i32>; Field::COUNT]);

impl Fields {
    fn set(&mut self, field: Field, value: i32) {
        self.0[field as usize] = Some(value);
    }

    fn get(&self, field: Field) -> Option<u32> {
        self.0[field as usize].map(i32::unsigned_abs)
    }

    fn date(&self) -> Option<NaiveDate> {
        let year = self.0[Field::Year as usize].or(self.0[Field::WeekYear as usize]).unwrap_or(1970);
        match (self.get(Field::Month), self.get(Field::DayOfYear), self.get(Field::Week)) {
            (None, Some(day), _) => NaiveDate::from_yo_opt(year, day),
            (None, None, Some(week)) => {
                let weekday = self.get(Field::Weekday).unwrap_or(1).checked_sub(1)?;
                NaiveDate::from_isoywd_opt(year, week, Weekday::try_from(u8::try_from(weekday).ok()?).ok()?)
            }
            (month, ..) => NaiveDate::from_ymd_opt(year, month.unwrap_or(1), self.get(Field::Day).unwrap_or(1)),
        }
    }

    fn hour(&self) -> Option<u32> {
        let afternoon = 12 * (self.get(Field::HalfDay).unwrap_or(1) - 1);
        if let Some(hour) = self.get(Field::Hour) {
            Some(hour)
        } else if let Some(hour) = self.get(Field::ClockHour) {
            (1..=24).contains(&hour).then_some(hour % 24)
        } else if let Some(hour) = self.get(Field::ClockHourOfHalfDay) {
            (1..=12).contains(&hour).then_some(hour % 12 + afternoon)
        } else {
            let hour = self.get(Field::HourOfHalfDay).unwrap_or(0);
            (hour < 12).then_some(hour + afternoon)
        }
    }
}

fn abbreviated(name: &str) -> &str {
    name.get(..3).unwrap_or(name)
}

fn write_number(out: &mut impl Write, value: i32, width: usize) -> fmt::Result {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    if value < 0 {
        out.write_char('-')?;
    }
    (digits.len()..width).try_for_each(|_| out.write_char('0'))?;
    out.write_str(digits)
}
