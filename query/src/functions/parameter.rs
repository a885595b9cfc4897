//! What a function takes, and the settings that it reads once rather than for each row.

use std::fmt::Display;
use std::str::FromStr;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use itertools::Itertools;

use super::{convert, fail};
use crate::dialect::DEFAULT_SCALE;

/// The kind of an argument. The function converts what it is given, so no cast hides a column from the scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Param {
    Long,
    Double,
    Decimal,
    /// LONG, DOUBLE or BIG_DECIMAL, whichever is nearest.
    Number,
    /// Epoch milliseconds, from a number, a TIMESTAMP or its text.
    Time,
    Text,
    /// Text is read as hex.
    Bytes,
    Boolean,
    /// JSON text.
    Json,
    /// A single value stands for an array of one.
    Array,
    Any,
    /// A unit, pattern, path or the like, which is parsed once for many rows.
    Setting,
}

impl Param {
    /// The type in which a function sees an argument of the type `given`.
    pub(super) fn type_for(self, given: &DataType) -> DataType {
        match (self, given) {
            (_, DataType::Dictionary(_, values)) => self.type_for(values),
            (Self::Long | Self::Time, _) => DataType::Int64,
            (Self::Double, _) => DataType::Float64,
            (Self::Number | Self::Decimal, _) if given.is_decimal() => convert::plain_type(given),
            (Self::Decimal, _) => convert::decimal(if given.is_integer() { 0 } else { DEFAULT_SCALE }),
            (Self::Number, _) if given.is_floating() || given.is_string() => DataType::Float64,
            (Self::Number, _) => DataType::Int64,
            (Self::Text | Self::Json | Self::Setting, _) => DataType::Utf8,
            (Self::Bytes, _) => DataType::Binary,
            (Self::Boolean, _) => DataType::Boolean,
            (Self::Array, _) => DataType::new_list(convert::plain_type(convert::element(given).unwrap_or(given)), true),
            (Self::Any, _) => convert::plain_type(given),
        }
    }

    pub(super) fn convert(self, values: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::Time => convert::to_millis(values),
            Self::Json | Self::Setting => convert::to_json(values),
            Self::Array => convert::to_lists(values, &self.type_for(values.data_type())),
            _ => convert::to(values, &self.type_for(values.data_type())),
        }
    }

    fn accepts(self, given: &DataType) -> bool {
        match self {
            Self::Array | Self::Any | Self::Json | Self::Setting => true,
            Self::Text | Self::Bytes => !given.is_nested(),
            _ => !given.is_nested() && !given.is_binary(),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Long => "integer",
            Self::Double | Self::Decimal | Self::Number => "number",
            Self::Time => "time",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::Boolean => "boolean",
            Self::Json => "json",
            Self::Array => "array",
            Self::Any => "value",
            Self::Setting => "setting",
        }
    }
}

/// The parameters of one function.
#[derive(Clone, Debug)]
pub(super) struct Params {
    kinds: Vec<Param>,
    required: usize,
    last_repeats: bool,
}

impl Params {
    pub fn new(required: &[Param]) -> Self {
        Self { kinds: required.to_vec(), required: required.len(), last_repeats: false }
    }

    pub fn add_optional(&mut self, optional: &[Param]) {
        self.kinds.extend(optional);
    }

    pub fn repeat_last(&mut self) {
        self.last_repeats = true;
    }

    pub fn get(&self, index: usize) -> Param {
        self.kinds.get(index).or(self.kinds.last().filter(|_| self.last_repeats)).copied().unwrap_or(Param::Any)
    }

    pub fn check(&self, function: &str, given: &[DataType]) -> Result<()> {
        let count_fits = given.len() >= self.required && (self.last_repeats || given.len() <= self.kinds.len());
        if count_fits && given.iter().enumerate().all(|(index, given)| self.get(index).accepts(given)) {
            return Ok(());
        }
        let labels = self.kinds.iter().enumerate().map(|(index, kind)| match index < self.required {
            true => kind.label().to_owned(),
            false => format!("[{}]", kind.label()),
        });
        let usage = labels.chain(self.last_repeats.then(|| "...".to_owned())).join(", ");
        let given = given.iter().map(convert::type_name).join(", ");
        plan_err!("{function} takes ({usage}), but was given ({given})")
    }

    /// The settings among a call's arguments, of which `constants` gives those that are known.
    pub fn settings<'a>(&self, constants: impl IntoIterator<Item = Option<&'a ScalarValue>>) -> Result<Settings> {
        let read = |(index, constant): (usize, Option<&ScalarValue>)| match constant {
            Some(value) if self.get(index) == Param::Setting && !value.is_null() => {
                Ok(Some(Param::Setting.convert(&value.to_array()?)?.as_string::<i32>().value(0).to_owned()))
            }
            _ => Ok(None),
        };
        constants.into_iter().enumerate().map(read).collect::<Result<_>>().map(Settings)
    }
}

/// The text of each [`Param::Setting`], by its place among the arguments.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings(pub Vec<Option<String>>);

impl Settings {
    pub fn get(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    pub fn text(&self, index: usize) -> Result<&str> {
        self.get(index).ok_or_else(|| DataFusionError::Plan(format!("argument {} must be a constant", index + 1)))
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, index: usize) -> Result<T> {
        let text = self.text(index)?;
        text.parse().map_err(|error| fail(format!("argument {} cannot be `{text}`: {error}", index + 1)))
    }

    pub fn parse_or<T: FromStr<Err: Display>>(&self, index: usize, default: T) -> Result<T> {
        if self.get(index).is_some() { self.parse(index) } else { Ok(default) }
    }

    /// One value of a setting written as `key=value;key=value`. Keys ignore case.
    pub fn option<T: FromStr<Err: Display>>(&self, index: usize, key: &str) -> Result<Option<T>> {
        let mut pairs = self.get(index).unwrap_or_default().split(';').filter_map(|pair| pair.split_once('='));
        let Some((_, text)) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)) else { return Ok(None) };
        text.trim().parse().map(Some).map_err(|error| fail(format!("{key} cannot be `{text}`: {error}")))
    }
}
