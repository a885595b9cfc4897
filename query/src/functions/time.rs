//! Date and time functions. They take epoch milliseconds, a TIMESTAMP or its text, and mostly give a LONG.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType::{self, Int32, Int64, Utf8};
use arrow::datatypes::Int64Type;
use chrono::{Datelike, NaiveDateTime, Timelike};
use datafusion::common::Result;
use gamay_spec::time::{DateTimeFormat, EpochUnit, Granularity, Pattern, TimeUnit, Zone, parse_iso_duration};

use super::calendar::{Span, floor_fixed, floor_on_clock, offset_millis};
use super::call::{Call, Row, collect};
use super::convert::{self, TIMESTAMP};
use super::parameter::Param::{Any, Long, Setting, Text, Time};
use super::parameter::Settings;
use super::scalar::{Returns, Scalar, scalar};
use super::{Meanings, fail};

const MILLIS: TimeUnit = TimeUnit::Milliseconds;

pub(super) fn functions(meanings: Meanings) -> Vec<Scalar> {
    let instant = || if meanings == Meanings::MultiStage { TIMESTAMP } else { Int64 };
    let mut functions = vec![
        scalar("now", &[], instant(), |call| call.rows(|_| call.now())).reads_clock(),
        scalar("ago", &[Setting], Int64, ago).reads_clock(),
        scalar("dateTrunc", &[Setting, Time], Int64, date_trunc).optional(&[Setting; 3]).monotone(truncated_to),
        scalar("timestampTrunc", &[Setting, Time], TIMESTAMP, date_trunc).monotone(truncated_to),
        scalar("dateTimeConvert", &[Any, Setting, Setting, Setting], Returns::Depends(converted_type), convert_format)
            .optional(&[Setting]),
        scalar("timeConvert", &[Time, Setting, Setting], Int64, |call| {
            let (from, to): (TimeUnit, EpochUnit) = (call.settings.parse(1)?, call.settings.parse(2)?);
            match to {
                EpochUnit::Fixed(to) => call.longs(0, |time| from.convert(time, to)),
                _ => call.longs(0, |time| to.count(from.to_millis(time)?)),
            }
        }),
        scalar("toDateTime", &[Time, Setting], Utf8, |call| {
            let format = text_format(&call.settings)?;
            call.rows(|row| write(&format, row.long(0)))
        })
        .optional(&[Setting]),
        scalar("fromDateTime", &[Text, Setting], instant(), |call| {
            let format = text_format(&call.settings)?;
            let parse = |row: Row| match format.text_to_millis(row.text(0)) {
                Err(_) if row.has(3) => Ok(row.long(3)),
                parsed => parsed.map_err(fail),
            };
            call.all_rows(|row| row.has(0).then(|| parse(row)).transpose())
        })
        .optional(&[Setting, Time]),
        scalar("toIso8601", &[Time], Utf8, |call| {
            let format = DateTimeFormat::Text { pattern: None, zone: Zone::UTC };
            call.rows(|row| Ok(write(&format, row.long(0))?.replace(".000Z", "Z")))
        }),
        scalar("fromIso8601", &[Time], Int64, |call| call.array(0)),
        scalar("toTimestamp", &[Time], TIMESTAMP, |call| call.array(0)),
        scalar("fromTimestamp", &[Time], Int64, |call| call.array(0)),
        scalar("timestampAdd", &[Setting, Long, Time], instant(), |call| {
            let span: Span = call.settings.parse(0)?;
            call.rows(|row| in_range(span.add(row.long(2), row.long(1))))
        })
        .also(["dateAdd"]),
        scalar("timestampDiff", &[Setting, Time, Time], Int64, |call| {
            let span: Span = call.settings.parse(0)?;
            call.rows(|row| in_range(span.between(row.long(1), row.long(2))))
        })
        .also(["dateDiff"]),
        zone_offset("timezoneHour", |minutes| minutes / 60),
        zone_offset("timezoneMinute", |minutes| minutes % 60),
        field("year", |time| time.year().into()),
        field("yearOfWeek", |time| time.iso_week().year().into()).also(["yow"]),
        field("quarter", |time| (time.month0() / 3 + 1).into()),
        field("month", |time| time.month().into()).also(["monthOfYear"]),
        field("week", |time| time.iso_week().week().into()).also(["weekOfYear"]),
        field("dayOfYear", |time| time.ordinal().into()).also(["doy"]),
        field("day", |time| time.day().into()).also(["dayOfMonth"]),
        field("dayOfWeek", |time| time.weekday().number_from_monday().into()).also(["dow"]),
        field("hour", |time| time.hour().into()),
        field("minute", |time| time.minute().into()),
        field("second", |time| time.second().into()),
        field("millisecond", |time| (time.nanosecond() / 1_000_000).into()),
    ];
    functions.extend(epoch_functions::<1000>("Seconds"));
    functions.extend(epoch_functions::<60_000>("Minutes"));
    functions.extend(epoch_functions::<3_600_000>("Hours"));
    functions.extend(epoch_functions::<86_400_000>("Days"));
    functions
}

fn in_range(millis: Option<i64>) -> Result<i64> {
    millis.ok_or_else(|| fail("the time is out of range"))
}

fn ago(call: &Call) -> Result<ArrayRef> {
    let text = call.settings.text(0)?;
    let millis = parse_iso_duration(text)
        .ok_or_else(|| fail(format!("`{text}` is no ISO 8601 duration; write it like `PT1H` or `P2D`")))?;
    call.rows(|_| in_range(call.now()?.checked_sub(millis)))
}

fn date_trunc(call: &Call) -> Result<ArrayRef> {
    let span: Span = call.settings.parse(0)?;
    let input = call.settings.parse_or(2, MILLIS)?;
    let (zone, output) = (call.settings.parse_or(3, Zone::UTC)?, call.settings.parse_or(4, input)?);
    match (span, zone, input, output) {
        // Division by a constant compiles to a multiplication.
        (Span::Millis(1000), Zone::UTC, MILLIS, MILLIS) => call.longs(1, |time| floor_fixed(time, 1000, 0)),
        (Span::Millis(60_000), Zone::UTC, MILLIS, MILLIS) => call.longs(1, |time| floor_fixed(time, 60_000, 0)),
        (Span::Millis(3_600_000), Zone::UTC, MILLIS, MILLIS) => call.longs(1, |time| floor_fixed(time, 3_600_000, 0)),
        (Span::Millis(86_400_000), Zone::UTC, MILLIS, MILLIS) => call.longs(1, |time| floor_fixed(time, 86_400_000, 0)),
        (_, _, MILLIS, MILLIS) => call.longs(1, |time| span.floor(time, zone)),
        _ => call.longs(1, |time| MILLIS.convert(span.floor(input.to_millis(time)?, zone)?, output)),
    }
}

/// The times that a two-argument `dateTrunc` cuts to `start`. If there are none, it is the empty range where they
/// would be, which comparisons with `start` need too.
fn truncated_to(settings: &Settings, start: i64) -> Option<Range<i64>> {
    let span: Span = settings.parse(0).ok().filter(|_| settings.get(2).is_none())?;
    let floor = span.floor(start, Zone::UTC)?;
    let end = span.add(floor, 1)?;
    Some(if floor == start { start..end } else { end..end })
}

fn converted_type(_: &[DataType], settings: &Settings) -> Result<DataType> {
    Ok(match settings.parse(2)? {
        DateTimeFormat::Text { .. } => Utf8,
        DateTimeFormat::Epoch { .. } | DateTimeFormat::Timestamp => Int64,
    })
}

fn convert_format(call: &Call) -> Result<ArrayRef> {
    let (input, output): (DateTimeFormat, DateTimeFormat) = (call.settings.parse(1)?, call.settings.parse(2)?);
    let granularity: Granularity = call.settings.parse(3)?;
    let clock = match (&output, call.settings.get(4)) {
        (_, Some(_)) => Some(call.settings.parse(4)?),
        (DateTimeFormat::Text { zone, .. }, None) => Some(*zone),
        _ => None,
    };
    let width = granularity.millis();
    let bucket = |millis: i64| match clock {
        Some(zone) => in_range(floor_on_clock(millis, granularity, zone)),
        None => Ok(millis - millis % width),
    };
    let values = call.array(0)?;
    let times = if values.data_type().is_string() {
        let parse = |text: Option<&str>| text.map(|text| input.text_to_millis(text).map_err(fail)).transpose();
        collect(values.as_string::<i32>().iter().map(parse))?
    } else if matches!(input, DateTimeFormat::Epoch { size: 1, unit: EpochUnit::Fixed(MILLIS) }) {
        convert::to_millis(&values)?
    } else {
        convert::try_map_longs(&convert::to_millis(&values)?, |value| input.to_millis(value).map_err(fail))?
    };
    if !output.is_text() {
        return convert::try_map_longs(&times, |millis| output.from_millis(bucket(millis)?).map_err(fail));
    }
    let text = |millis: Option<i64>| millis.map(|millis| write(&output, bucket(millis)?)).transpose();
    collect(times.as_primitive::<Int64Type>().iter().map(text))
}

/// The pattern and zone that are the second and third arguments.
fn text_format(settings: &Settings) -> Result<DateTimeFormat> {
    Ok(DateTimeFormat::Text { pattern: Some(settings.parse::<Pattern>(1)?), zone: settings.parse_or(2, Zone::UTC)? })
}

fn write(format: &DateTimeFormat, millis: i64) -> Result<String> {
    let mut text = String::with_capacity(32);
    format.write_text(millis, &mut text).map_err(fail)?;
    Ok(text)
}

fn field(name: &str, read: impl Fn(NaiveDateTime) -> i64 + Send + Sync + 'static) -> Scalar {
    let kernel = move |call: &Call| {
        let zone = call.settings.parse_or(1, Zone::UTC)?;
        call.longs(0, |millis| zone.to_local(millis).map(&read))
    };
    scalar(name, &[Time], Int32, kernel).optional(&[Setting])
}

fn zone_offset(name: &str, part: fn(i64) -> i64) -> Scalar {
    let kernel = move |call: &Call| {
        let zone = call.settings.parse(0)?;
        call.rows(|row| Ok(part(in_range(offset_millis(row.long_or(1, 0), zone))? / 60_000)))
    };
    scalar(name, &[Setting], Int32, kernel).optional(&[Time])
}

/// The conversions to and from one unit, of `WIDTH` milliseconds.
fn epoch_functions<const WIDTH: i64>(unit: &str) -> [Scalar; 5] {
    let by_size = |name: String, param, map: fn(i64, i64) -> Option<i64>| {
        scalar(name, &[param, Setting], Int64, move |call| {
            let size = call.settings.parse::<std::num::NonZeroU32>(1)?.get().into();
            call.longs(0, |time| map(time, size))
        })
    };
    // Counts are cut toward zero, so only those above it stand for one whole unit.
    let preimage = |_: &Settings, count: i64| {
        let start = count.checked_mul(WIDTH).filter(|&start| start > 0)?;
        Some(start..start.checked_add(WIDTH)?)
    };
    [
        scalar(format!("toEpoch{unit}"), &[Time], Int64, |call| call.longs(0, |millis| Some(millis / WIDTH)))
            .monotone(preimage),
        scalar(format!("fromEpoch{unit}"), &[Long], Int64, |call| call.longs(0, |count| count.checked_mul(WIDTH))),
        by_size(format!("toEpoch{unit}Rounded"), Time, |millis, size| Some(millis / WIDTH / size * size)),
        by_size(format!("toEpoch{unit}Bucket"), Time, |millis, size| Some(millis / WIDTH / size)),
        by_size(format!("fromEpoch{unit}Bucket"), Long, |count, size| count.checked_mul(size)?.checked_mul(WIDTH)),
    ]
}
