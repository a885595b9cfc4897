//! A place in a JSON document, which knows its path and so can word its own errors.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::Value;

use super::keys::{self, Section, Verdict};
use super::{MAX_COLUMN_NAME_BYTES, Result};
use crate::{Ignored, SpecError};

/// An absent key and a JSON null are the same: a node that is not [`Node::is_set`].
#[derive(Clone)]
pub struct Node<'a> {
    pub value: &'a Value,
    path: String,
    ignored: &'a RefCell<Vec<Ignored>>,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value, ignored: &'a RefCell<Vec<Ignored>>) -> Self {
        Self { value, path: String::new(), ignored }
    }

    /// The same place with another value, such as its text with references resolved.
    pub fn with<'b>(&self, value: &'b Value) -> Node<'b>
    where
        'a: 'b,
    {
        Node { value, path: self.path.clone(), ignored: self.ignored }
    }

    pub fn get(&self, key: &str) -> Self {
        let path = match (key.chars().all(|char| char.is_alphanumeric() || char == '_'), self.path.as_str()) {
            (true, "") => key.to_owned(),
            (true, parent) => format!("{parent}.{key}"),
            (false, parent) => format!("{parent}[{key:?}]"),
        };
        Self { value: &self.value[key], path, ignored: self.ignored }
    }

    /// Opens an object, and settles each of its keys that `section` does not honour.
    pub fn section(self, section: &Section) -> Result<Self> {
        for (key, node) in self.entries()? {
            node.settle(key, section)?;
        }
        Ok(self)
    }

    /// Whether `section` honours `key`, of which this is the value. If not, it is listed as ignored or refused.
    pub fn settle(&self, key: &str, section: &Section) -> Result<bool> {
        match section.verdict(key) {
            Some(Verdict::Honoured) => return Ok(true),
            Some(Verdict::Ignored(reason)) => self.ignore(reason),
            Some(Verdict::Refused(remedy)) if self.asks_for_something() => return Err(self.unsupported(remedy)),
            Some(Verdict::Refused(_)) => self.ignore("it is turned off"),
            None => match keys::home_of(key).filter(|_| section.is_of_table_config()) {
                Some(home) => self.ignore(format!("it has no effect here; it belongs in {home}")),
                None => return Err(self.unknown(key, section.keys())),
            },
        }
        Ok(false)
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn if_set(self) -> Option<Self> {
        self.is_set().then_some(self)
    }

    /// This node, or `other` if only that one is set.
    pub fn or(self, other: Self) -> Self {
        if !self.is_set() && other.is_set() {
            return other;
        }
        other.ignore(format!("{} is used instead", self.path));
        self
    }

    /// Whether the value is more than an export's way of saying "off".
    pub fn asks_for_something(&self) -> bool {
        match self.value {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => !text.is_empty() && !text.eq_ignore_ascii_case("false"),
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        }
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(entries) => Ok(entries.keys().map(|key| (key.as_str(), self.get(key))).collect()),
            _ => Err(self.expected("a JSON object")),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path), ignored: self.ignored };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.expected("a JSON array")),
        }
    }

    /// An array's items, or a lone value as the only item.
    pub fn one_or_more(&self) -> Vec<Self> {
        self.items().unwrap_or_else(|_| vec![self.clone()])
    }

    /// Reads the value if there is one.
    pub fn optional<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.is_set().then(|| read(self)).transpose()
    }

    /// Any scalar, as text.
    pub fn text(&self) -> Result<String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Bool(_) | Value::Number(_) => Ok(self.value.to_string()),
            _ => Err(self.expected("a string")),
        }
    }

    pub fn filled_text(&self) -> Result<String> {
        self.read("a string that is not empty", |text| (!text.is_empty()).then(|| text.to_owned()))
    }

    /// Reads a scalar's trimmed text. The error says what was `expected`, and never what was found: it may be secret.
    pub fn read<T>(&self, expected: impl Display, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.text().ok().and_then(|text| parse(text.trim())).ok_or_else(|| self.expected(expected))
    }

    pub fn flag_or(&self, default: bool) -> Result<bool> {
        let flag = self.optional(|node| node.read("true or false", |text| text.to_ascii_lowercase().parse().ok()))?;
        Ok(flag.unwrap_or(default))
    }

    pub fn whole<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(expected, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    /// Pinot turns a limit off with zero or a negative number.
    pub fn limit(&self) -> Result<Option<f64>> {
        let finite = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        Ok(self.optional(|node| node.read("a number", finite))?.filter(|number| *number > 0.0))
    }

    /// One of `choices`, named in any case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        self.read(format_args!("one of {}", names.join(", ")), |text| {
            choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, choice)| choice.clone())
        })
    }

    /// Lists this key as ignored, if it is set.
    pub fn ignore(&self, reason: impl Into<String>) {
        if self.is_set() {
            self.ignored.borrow_mut().push(Ignored { path: self.path.clone(), reason: reason.into() });
        }
    }

    /// Refuses the value unless `holds`.
    pub fn require(&self, holds: bool, problem: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(problem)) }
    }

    pub fn invalid(&self, problem: impl Display) -> SpecError {
        let path = if self.path.is_empty() { "$" } else { &self.path };
        SpecError::Invalid { path: path.to_owned(), problem: problem.to_string() }
    }

    pub fn unsupported(&self, remedy: impl Into<String>) -> SpecError {
        SpecError::Unsupported { path: self.path.clone(), remedy: remedy.into() }
    }

    pub fn unknown<'k>(&self, key: &str, known: impl Iterator<Item = &'k str>) -> SpecError {
        SpecError::UnknownKey { path: self.path.clone(), nearest: nearest(key, known).map(str::to_owned) }
    }

    fn expected(&self, what: impl Display) -> SpecError {
        match self.is_set() {
            true => self.invalid(format_args!("must be {what}")),
            false => self.invalid(format_args!("is missing; set it to {what}")),
        }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'k>(word: &str, candidates: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    if word.len() > MAX_COLUMN_NAME_BYTES {
        return None;
    }
    let word = word.to_lowercase();
    let distances = candidates.map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 4)).map(|(_, candidate)| candidate)
}
