//! Reads the pieces of a date or time from text, and whole timestamps.

use chrono::{NaiveDate, NaiveTime};

use super::Zone;

/// The epoch milliseconds of a TIMESTAMP's text: a whole number of milliseconds, `yyyy-MM-dd[ HH:mm[:ss[.f]]]` or
/// ISO 8601. Text with no zone is UTC, and digits past the millisecond are dropped.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    let text = text.trim_ascii();
    parse_iso(text, Zone::UTC).or_else(|| text.parse().ok())
}

/// `zone` applies where the text names none.
pub(super) fn parse_iso(text: &str, zone: Zone) -> Option<i64> {
    let mut cursor = Cursor::new(text);
    let sign = cursor.sign().unwrap_or(1);
    let year = sign * cursor.number(4, 6)? as i32;
    let month = cursor.number_after(b'-', 1)?;
    let date = NaiveDate::from_ymd_opt(year, month, cursor.number_after(b'-', 1)?)?;
    let mut time = NaiveTime::MIN;
    if cursor.eat(b' ') || cursor.eat_word("T") {
        let hour = cursor.number(1, 2)?;
        let minute = cursor.number_after(b':', 2)?;
        let second = if cursor.eat(b':') { cursor.number(2, 2)? } else { 0 };
        let milli = if cursor.eat(b'.') || cursor.eat(b',') { cursor.fraction_as_millis(9)? } else { 0 };
        time = NaiveTime::from_hms_milli_opt(hour, minute, second, milli)?;
    }
    let zone = match cursor.rest() {
        [] => zone,
        b"Z" => Zone::UTC,
        // Java writes `+01:00[Europe/Paris]`, where the offset decides.
        rest => text[text.len() - rest.len()..].split('[').next()?.parse().ok()?,
    };
    Some(zone.to_millis(date.and_time(time)))
}

pub(super) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text.as_bytes())
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    /// Ignores case.
    #[inline]
    pub fn eat_word(&mut self, word: &str) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(head, _)| head.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    #[inline]
    pub fn take_while(&mut self, most: usize, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take(most).take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    pub fn sign(&mut self) -> Option<i32> {
        if self.eat(b'-') { Some(-1) } else { self.eat(b'+').then_some(1) }
    }

    /// A number of `fewest` to `most` digits, and never more than nine.
    #[inline]
    pub fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let digits = self.take_while(most.min(9), u8::is_ascii_digit);
        (digits.len() >= fewest).then(|| value_of(digits))
    }

    #[inline]
    fn number_after(&mut self, separator: u8, fewest: usize) -> Option<u32> {
        self.eat(separator).then(|| self.number(fewest, 2))?
    }

    #[inline]
    pub fn fraction_as_millis(&mut self, most: usize) -> Option<u32> {
        let digits = self.take_while(most, u8::is_ascii_digit);
        let kept = digits.len().min(3);
        (kept > 0).then(|| value_of(&digits[..kept]) * 10_u32.pow(3 - kept as u32))
    }

    /// `Z`, `+5`, `+0530` or `-05:30`, in seconds.
    pub fn offset(&mut self) -> Option<i32> {
        if self.eat_word("Z") {
            return Some(0);
        }
        let sign = self.sign()?;
        let hours = self.number(1, 2)?;
        let has_minutes = self.eat(b':') || self.0.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.number(2, 2)? } else { 0 };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}

#[inline]
fn value_of(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}
