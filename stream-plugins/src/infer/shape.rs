//! What has been seen of one field, and the type that loses none of it.

use std::sync::LazyLock;

use gamay_spec::DataType;
use gamay_spec::time::parse_timestamp;
use regex::Regex;

use super::Declared;
use crate::decode::spelling::Spelling;
use crate::decode::value::{TimeKind, Unit, Value};

/// For decimals that do not say their scale, so that later values have room.
const ROOMY_SCALE: i64 = 20;
const LARGEST_EXACT_DOUBLE: u64 = 1 << 53;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Boolean,
    Number,
    Time,
    Bytes,
    Text,
}

#[derive(Default)]
pub(crate) struct Shape {
    pub has_scalars: bool,
    /// Or arrays inside arrays.
    pub has_objects: bool,
    pub has_arrays: bool,
    pub has_empty_arrays: bool,
    pub has_null_elements: bool,
    declared: Option<Declared>,
    /// Each with its first value.
    kinds: Vec<(Kind, String)>,
    numbers: Numbers,
    /// A time with digits past the millisecond.
    fine_time: Option<String>,
    /// The source counts in a unit below the millisecond.
    may_be_fine: bool,
    has_zones: bool,
}

/// The types that have been ruled out, and the digits that a decimal needs.
#[derive(Default)]
struct Numbers {
    not_long: bool,
    not_float: bool,
    not_double: bool,
    /// The source has a decimal type, of this scale.
    declared_scale: Option<i64>,
    whole_digits: i64,
    fraction_digits: i64,
    /// NaN or an infinity.
    not_decimal: bool,
    has_nan: bool,
}

impl Shape {
    /// Of two versions of a schema, the one that holds the other's values counts.
    pub fn declare(&mut self, new: Declared) {
        self.declared = Some(match self.declared {
            None => new,
            Some(old) if old.is_array != new.is_array => Declared { data_type: DataType::Json, is_array: false },
            Some(old) if old.data_type == new.data_type || old.data_type.widens_to(new.data_type) => new,
            Some(old) if new.data_type.widens_to(old.data_type) => old,
            Some(old) => Declared { data_type: DataType::String, ..old },
        });
    }

    /// A value of a format that has types, in which text can still be a time.
    pub fn observe(&mut self, value: Value, spelling: &Spelling) {
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => Kind::Boolean,
            Value::Bytes(_) => Kind::Bytes,
            Value::Text(text) if self.observe_time_text(text, spelling) => Kind::Time,
            Value::Text(_) | Value::Json(_) | Value::Time(_, TimeKind::OfDay(_)) => Kind::Text,
            Value::Time(count, kind) => {
                let (may_be_fine, rest) = match kind {
                    TimeKind::Timestamp(unit) => (unit as i64 > Unit::Millis as i64, unit.to_nanos(count) % 1_000_000),
                    TimeKind::MillisAnd { nanos } => (true, nanos.into()),
                    TimeKind::Date | TimeKind::OfDay(_) => (false, 0),
                };
                self.may_be_fine |= may_be_fine;
                self.fine_time = self.fine_time.take().or_else(|| (rest != 0).then(|| value.excerpt()));
                Kind::Time
            }
            Value::Int(_) | Value::Float(_) | Value::Double(_) | Value::Number(_) | Value::Decimal { .. } => {
                self.numbers.observe(value);
                Kind::Number
            }
        };
        if self.example(kind).is_none() {
            self.kinds.push((kind, value.excerpt()));
        }
    }

    /// A field of CSV, where all is text.
    pub fn observe_untyped(&mut self, text: &str, spelling: &Spelling) {
        self.has_scalars = true;
        let mut respelt = String::new();
        let value = match spelling.number(text, &mut respelt).ok().filter(|number| is_plain_number(number)) {
            Some(number) => number.parse().map_or(Value::Number(number), Value::Int),
            None if text.eq_ignore_ascii_case("true") => Value::Bool(true),
            None if text.eq_ignore_ascii_case("false") => Value::Bool(false),
            None => Value::Text(text),
        };
        self.observe(value, spelling);
    }

    /// Whether the text is a time. A bare number is not, as it may be a code.
    fn observe_time_text(&mut self, text: &str, spelling: &Spelling) -> bool {
        // Stricter than what a column takes, so that no code or version number passes for a date.
        static ISO: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:]+([.,][0-9]+)?( ?(Z|UTC|[-+][0-9:]+)(\[.*\])?)?)?$")
                .expect("the pattern is valid")
        });
        static FINE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r":[0-9]{2}[.,][0-9]{3}0*[1-9]").expect("the pattern is valid"));
        static OFFSET: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r":[0-9.,]+ ?[-+][0:]*[1-9]").expect("the pattern is valid"));
        let is_spelt = |format: &gamay_spec::time::DateTimeFormat| format.text_to_millis(text).is_ok();
        let is_time = (ISO.is_match(text) && parse_timestamp(text).is_some())
            || (spelling.date_format.as_ref().is_some_and(is_spelt) && text.parse::<f64>().is_err());
        if is_time {
            self.has_zones = self.has_zones || OFFSET.is_match(text);
            self.fine_time = self.fine_time.take().or_else(|| FINE.is_match(text).then(|| Value::Text(text).excerpt()));
        }
        is_time
    }

    fn example(&self, wanted: Kind) -> Option<&str> {
        self.kinds.iter().find(|(kind, _)| *kind == wanted).map(|(_, example)| example.as_str())
    }

    /// The type, whether it is multi-value, and remarks that follow the field's name.
    pub fn choose(&self) -> (DataType, bool, Vec<String>) {
        let json = |remark: Option<&str>| (DataType::Json, false, remark.map(str::to_owned).into_iter().collect());
        let is_array = self.declared.map_or(self.has_arrays, |declared| declared.is_array);
        let is_nested = match self.declared {
            Some(declared) => declared.data_type == DataType::Json,
            None => self.has_objects || (is_array && self.has_scalars),
        };
        // Times and text are all text to their producer.
        let sorts = self.kinds.iter().filter(|(kind, _)| *kind != Kind::Time || self.example(Kind::Text).is_none());
        if is_nested {
            let is_mixed = self.declared.is_none() && self.has_scalars;
            return json(is_mixed.then_some("is JSON, as it holds both single values and nested ones"));
        } else if is_array && self.has_null_elements {
            return json(Some("is JSON, as a multi-value column would drop the nulls in its arrays"));
        } else if is_array && self.declared.is_none() && sorts.count() != 1 {
            return json(Some("is JSON, as its arrays are all empty or hold values of several types"));
        }
        let mut remarks = Vec::new();
        let data_type = match (self.declared, &self.kinds[..]) {
            (Some(Declared { data_type: DataType::Timestamp, .. }), _) | (None, [(Kind::Time, _)]) => {
                self.time_type(&mut remarks)
            }
            (Some(declared), _) => declared.data_type,
            (None, [(Kind::Number, _)]) => self.numbers.choose(&mut remarks),
            (None, [(Kind::Boolean, _)]) => DataType::Boolean,
            (None, [(Kind::Bytes, _)]) => DataType::Bytes,
            (None, _) => {
                remarks.extend(self.why_text());
                DataType::String
            }
        };
        if self.numbers.has_nan && data_type.is_numeric() {
            remarks.push(format!("is {data_type}, where NaN is NULL; to tell the two apart, make it STRING"));
        }
        if is_array && self.has_empty_arrays {
            remarks
                .push("is multi-value, where an empty array is NULL; to tell the two apart, make it JSON".to_owned());
        }
        (data_type, is_array, remarks)
    }

    fn time_type(&self, remarks: &mut Vec<String>) -> DataType {
        if let Some(time) = &self.fine_time {
            remarks.push(format!(
                "is STRING, as TIMESTAMP would cut {time} to the millisecond; make it TIMESTAMP if that is fine"
            ));
            return DataType::String;
        }
        if self.may_be_fine {
            let remark = "is TIMESTAMP, as no time seen is finer than a millisecond; if others may be, make it STRING";
            remarks.push(remark.to_owned());
        }
        if self.has_zones {
            remarks.push("is TIMESTAMP, which keeps each instant and shows it in UTC, without its offset".to_owned());
        }
        DataType::Timestamp
    }

    fn why_text(&self) -> Option<String> {
        static HINTS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
            [
                (r#"^"[-+]?0[0-9]+"$"#, "a number would drop its leading zeros"),
                (
                    r#"^"([0-9]{1,4}[-./ ]([0-9]{1,2}|[A-Za-z]{3,9})[-./ ]|[A-Za-z]{3,9} [0-9]{1,2}, )[0-9]{2,4}([ T].*)?"$"#,
                    "if that is a date in a file, give its spelling with --date-format",
                ),
                (
                    r#"^"-?[0-9]+([.,'\s][0-9]+)+"$"#,
                    "if that is a number in a file, give --decimal-separator or --thousands-separator",
                ),
            ]
            .map(|(pattern, hint)| (Regex::new(pattern).expect("the pattern is valid"), hint))
        });
        let text = self.example(Kind::Text).unwrap_or_default();
        let hint = HINTS.iter().find(|(pattern, _)| pattern.is_match(text)).map(|(_, hint)| format!("; {hint}"));
        let examples: Vec<_> = self.kinds.iter().map(|(_, example)| example.as_str()).collect();
        match examples[..] {
            [] => Some("is STRING, as no record seen has a value for it".to_owned()),
            [only] => hint.map(|hint| format!("is STRING, as it holds text such as {only}{hint}")),
            _ => Some(format!("is STRING, as it holds both {}{}", examples.join(" and "), hint.unwrap_or_default())),
        }
    }
}

impl Numbers {
    fn observe(&mut self, value: Value) {
        self.not_long |= !matches!(value, Value::Int(_));
        self.not_float |= !matches!(value, Value::Float(_));
        let text = match value {
            Value::Int(int) => {
                self.not_double |= int.unsigned_abs() > LARGEST_EXACT_DOUBLE;
                self.whole_digits = self.whole_digits.max(int.unsigned_abs().checked_ilog10().unwrap_or(0) as i64 + 1);
                return;
            }
            other => other.to_string(),
        };
        let Some((digits, exponent)) = significant(&text) else {
            (self.not_decimal, self.has_nan) = (true, self.has_nan || text == "NaN");
            return;
        };
        self.whole_digits = self.whole_digits.max(digits.len() as i64 + exponent);
        self.fraction_digits = self.fraction_digits.max(-exponent);
        match value {
            Value::Decimal { scale, .. } => self.declared_scale = self.declared_scale.max(Some(scale.max(0).into())),
            // A double holds a number if it prints as that number again. A whole number is meant to be exact.
            Value::Number(_) => {
                let printed = text.parse::<f64>().ok().and_then(|double| significant(&format!("{double:e}")));
                self.not_double |= !text.contains(['.', 'e', 'E']) || printed != Some((digits, exponent));
            }
            _ => {}
        }
    }

    fn choose(&self, remarks: &mut Vec<String>) -> DataType {
        if !self.not_long {
            return DataType::Long;
        } else if !self.not_float {
            return DataType::Float;
        } else if !self.not_double && self.declared_scale.is_none() {
            return DataType::Double;
        }
        let room = i64::from(DataType::DECIMAL_PRECISION) - self.whole_digits.max(0);
        let wanted = self.declared_scale.unwrap_or(if self.fraction_digits == 0 { 0 } else { ROOMY_SCALE });
        if self.not_decimal || self.fraction_digits > room {
            remarks.push("is STRING, as no numeric type holds all of its numbers exactly".to_owned());
            return DataType::String;
        }
        if self.declared_scale.is_none() {
            remarks.push("is BIG_DECIMAL, as it has numbers with more digits than LONG or DOUBLE keeps".to_owned());
        }
        DataType::BigDecimal { scale: wanted.max(self.fraction_digits).min(room) as i8 }
    }
}

/// A finite number's digits without the zeros around them, and the power of ten that they are multiplied by.
fn significant(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = format!("{whole}{fraction}");
    let kept = digits.trim_end_matches('0');
    let exponent =
        i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + (digits.len() - kept.len()) as i64;
    let is_number = kept.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| (kept.trim_start_matches('0').to_owned(), if kept.is_empty() { 0 } else { exponent }))
}

/// `007`, `+44` and `1e5` read as numbers too, but are more often codes.
fn is_plain_number(text: &str) -> bool {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^-?((0|[1-9][0-9]*)([eE][-+][0-9]+)?|(0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]+)?)$")
            .expect("the pattern is valid")
    });
    NUMBER.is_match(text)
}
