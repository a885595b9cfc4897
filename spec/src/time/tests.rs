//! Times in, times out.

use std::time::Duration;

use super::*;

/// Thursday 2024-02-29 15:04:05.067 UTC.
const INSTANT: i64 = 1_709_219_045_067;
const MIDNIGHT: i64 = 1_709_164_800_000;

#[test]
fn timestamps() {
    let cases = [
        ("1709219045067", Some(INSTANT)),
        ("-1", Some(-1)),
        ("2024-02-29", Some(MIDNIGHT)),
        ("2024-2-29 15:04", Some(INSTANT - 5067)),
        ("2024-02-29 15:04:05.0", Some(INSTANT - 67)),
        ("2024-02-29T15:04:05.067999999Z", Some(INSTANT)),
        ("2024-02-29T20:34:05.067+05:30", Some(INSTANT)),
        ("2024-02-29 07:04:05.067-08", Some(INSTANT)),
        ("2024-02-29T16:04:05.067+01:00[Europe/Paris]", Some(INSTANT)),
        ("1969-12-31 23:59:59.999", Some(-1)),
        ("2023-02-29", None),
        ("2024-02-29 24:00", None),
        ("2024-02-29 15:04:05 é", None),
        ("", None),
    ];
    for (text, expected) in cases {
        assert_eq!(parse_timestamp(text), expected, "{text}");
    }
}

#[test]
fn patterns_format_and_parse() {
    let cases = [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSZ", "UTC", "2024-02-29T15:04:05.067+0000", INSTANT),
        ("yyyyMMddHHmmssSSS", "Asia/Tokyo", "20240301000405067", INSTANT),
        ("yyyy-MM-dd HH:mm:ss.SSSSSS ZZ", "GMT-3:30", "2024-02-29 11:34:05.067000 -03:30", INSTANT),
        ("EEE, d MMM yy h:mm a z", "America/New_York", "Thu, 29 Feb 24 10:04 AM EST", INSTANT - 5067),
        ("EEEE MMMM d yyyy G, K 'o''clock' a", "UTC", "Thursday February 29 2024 AD, 3 o'clock PM", INSTANT - 245_067),
        ("yyyy-MM-dd kk ZZZ", "Europe/Paris", "2024-02-29 16 Europe/Paris", INSTANT - 245_067),
        ("xxxx-'W'ww-e", "UTC", "2024-W09-4", MIDNIGHT),
        ("yyyy年DDD XXX", "UTC", "2024年060 Z", MIDNIGHT),
    ];
    for (pattern, zone, text, parsed) in cases {
        let (pattern, zone): (Pattern, Zone) = (pattern.parse().unwrap(), zone.parse().unwrap());
        let mut formatted = String::new();
        pattern.format(INSTANT, zone, &mut formatted).unwrap();
        assert_eq!(formatted, text);
        assert_eq!(pattern.parse(text, zone), Ok(parsed), "{text}");
    }
}

#[test]
fn clock_changes() {
    let pattern: Pattern = "yyyy-MM-dd HH:mm".parse().unwrap();
    let cases = [("2024-03-31 02:30", "2024-03-31 01:30"), ("2024-10-27 02:30", "2024-10-27 00:30")];
    for (local, utc) in cases {
        assert_eq!(pattern.parse(local, "europe/paris".parse().unwrap()).ok(), parse_timestamp(utc), "{local}");
    }
}

#[test]
fn bad_patterns_and_values_are_errors() {
    for pattern in ["", "yyyy-MM-ddTHH", "yyyy 'open"] {
        assert!(matches!(pattern.parse::<Pattern>(), Err(TimeError::Pattern { .. })), "{pattern}");
    }
    let pattern: Pattern = "yyyy-MM-dd".parse().unwrap();
    for text in ["2024-13-01", "2024-01-01 ", "2024-01", "999999999-01-01"] {
        assert!(matches!(pattern.parse(text, Zone::UTC), Err(TimeError::Mismatch { .. })), "{text}");
    }
    assert_eq!(pattern.format(i64::MAX, Zone::UTC, &mut String::new()), Err(TimeError::OutOfRange(i64::MAX)));
    assert!("Mars/Olympus".parse::<Zone>().is_err());
}

#[test]
fn formats_convert_both_ways() {
    let cases = [
        ("1:MILLISECONDS:TIMESTAMP", "1709219045067", INSTANT),
        ("EPOCH", "1709219045067", INSTANT),
        ("EPOCH|nanoseconds", "1709219045067000000", INSTANT),
        ("1:DAYS:EPOCH", "19782", MIDNIGHT),
        ("EPOCH|HOURS|24", "19782", MIDNIGHT),
        ("1:DAYS:SIMPLE_DATE_FORMAT:yyyyMMdd", "20240229", MIDNIGHT),
        ("1:MINUTES:SIMPLE_DATE_FORMAT:yyyy-MM-dd HH:mm tz(Asia/Tokyo)", "2024-03-01 00:04", INSTANT - 5067),
        ("SIMPLE_DATE_FORMAT|yyyy-MM-dd|+01:00", "2024-02-29", MIDNIGHT - 3_600_000),
        ("SIMPLE_DATE_FORMAT", "2024-02-29T15:04:05.067Z", INSTANT),
    ];
    for (format, text, millis) in cases {
        let format: DateTimeFormat = format.parse().unwrap();
        let mut written = String::new();
        format.write_text(INSTANT, &mut written).unwrap();
        assert_eq!((written.as_str(), format.text_to_millis(text)), (text, Ok(millis)));
        if let Ok(number) = text.parse() {
            assert_eq!((format.from_millis(INSTANT), format.to_millis(number)), (Ok(number), Ok(millis)));
        }
    }
    let format = |text: &str| text.parse::<DateTimeFormat>();
    assert_eq!(format("1:MONTHS:EPOCH").unwrap().from_millis(INSTANT), Ok(54 * 12 + 1));
    assert_eq!(format("1:DAYS:EPOCH").unwrap().to_millis(i64::MAX), Err(TimeError::OutOfRange(i64::MAX)));
    assert!(["0:DAYS:EPOCH", "1:DAYS", "DAYS"].iter().all(|text| format(text).is_err()));
}

#[test]
fn lengths_of_time() {
    for (text, seconds) in
        [("6h", Some(21_600)), ("1D12h30m1s", Some(131_401)), ("1h1d", None), ("5", None), ("-1d", None)]
    {
        assert_eq!(parse_period(text), seconds.map(Duration::from_secs), "{text}");
    }
    let durations = [
        ("PT1H", Some(3_600_000)),
        ("-P1DT0.5S", Some(-86_400_500)),
        ("p1w", Some(604_800_000)),
        ("P1M", None),
        ("PT", None),
    ];
    for (text, millis) in durations {
        assert_eq!(parse_iso_duration(text), millis, "{text}");
    }
    for (text, millis) in
        [("15:MINUTES", Some(900_000)), ("SECONDS|2", Some(2000)), ("HOURS", Some(3_600_000)), ("0:DAYS", None)]
    {
        assert_eq!(text.parse().ok().map(Granularity::millis), millis, "{text}");
    }
}
