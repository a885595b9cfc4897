//! A stream's flat map of settings: which have been read, their `${NAME}` references, and which are secret.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;

use super::jaas;
use crate::Secret;
use crate::parse::keys::{Section, Verdict};
use crate::parse::node::{Node, nearest};
use crate::parse::{Env, Result};

/// How the keys of secrets end, in lower case and without punctuation.
const SECRET_ENDINGS: [&str; 15] = [
    "password",
    "passphrase",
    "secret",
    "token",
    "secretkey",
    "accesskey",
    "accountkey",
    "apikey",
    "jsonkey",
    "keystorekey",
    "keypem",
    "userinfo",
    "externalid",
    "credsfilepath",
    "jaasconfig",
];

/// Whether a setting, as written, would give a secret away.
pub fn holds_secret(key: &str, written: &str) -> bool {
    let letters: String = key.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase();
    if !SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending)) {
        // A password may hold a slash, and a query a signature.
        return written.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']));
    }
    match jaas::options(written).filter(|_| key.ends_with("jaas.config")) {
        Some(options) => options.iter().any(|(name, value)| *name != "username" && !is_reference(value)),
        None => !is_reference(written),
    }
}

/// Whether `text` is a URL of the form `scheme://user:password@host`.
pub fn has_user_info(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|authority| authority.contains('@')))
}

/// A reference with a default does not count, as the default is a literal.
pub fn is_reference(text: &str) -> bool {
    text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).is_some_and(is_variable_name)
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|char| char.is_ascii_alphanumeric() || "_.-".contains(char))
}

pub struct Settings<'a> {
    map: Node<'a>,
    env: Env<'a>,
    /// `stream.kafka.` and its like. In the keys given to methods here, `~` stands for it.
    prefix: String,
    asked: RefCell<BTreeSet<String>>,
}

impl<'a> Settings<'a> {
    pub fn new(map: Node<'a>, env: Env<'a>, stream_type: &str) -> Self {
        Self { map, env, prefix: format!("stream.{stream_type}."), asked: RefCell::default() }
    }

    /// A setting as it is written, under the first of its spellings (separated by spaces) that is set.
    pub fn written(&self, spellings: &str) -> Node<'a> {
        let node = |key| {
            let key = self.full_key(key);
            let node = self.map.get(&key);
            self.asked.borrow_mut().insert(key);
            node
        };
        spellings.split(' ').map(node).reduce(Node::or).unwrap_or_else(|| self.map.clone())
    }

    /// Reads a setting with its references resolved. `read` also sees one that is not set.
    pub fn required<T>(&self, spellings: &str, read: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        let node = self.written(spellings);
        if !node.is_set() {
            self.check_misspelling(spellings)?;
            return read(&node);
        }
        read(&node.with(&Value::String(self.resolve(&node.text()?, &node)?)))
    }

    pub fn optional<T>(&self, spellings: &str, read: impl FnOnce(&Node) -> Result<T>) -> Result<Option<T>> {
        let node = self.written(spellings);
        node.optional(|node| read(&node.with(&Value::String(self.resolve(&node.text()?, node)?))))
    }

    pub fn text(&self, spellings: &str) -> Result<Option<String>> {
        self.optional(spellings, |node| node.filled_text())
    }

    pub fn secret(&self, spellings: &str) -> Result<Option<Secret>> {
        self.optional(spellings, |node| node.text().map(Secret::new))
    }

    pub fn flag(&self, spellings: &str) -> Result<bool> {
        Ok(self.optional(spellings, |node| node.flag_or(false))?.unwrap_or(false))
    }

    /// Reads each setting whose key is `start` and then a name.
    pub fn by_name<T, C>(&self, start: &str, read: impl Fn(&Node) -> Result<T>) -> Result<C>
    where
        C: FromIterator<(String, T)>,
    {
        let start = self.full_key(start);
        let entry = |(key, node): (&str, Node)| {
            let name = key.strip_prefix(&start)?.to_owned();
            self.asked.borrow_mut().insert(key.to_owned());
            let resolved = node.text().and_then(|text| self.resolve(&text, &node));
            Some(resolved.and_then(|text| Ok((name, read(&node.with(&text.into()))?))))
        };
        self.map.entries()?.into_iter().filter_map(entry).collect()
    }

    /// Replaces `${NAME}` and `${NAME:default}`. What a variable holds is not searched again.
    pub fn resolve(&self, mut written: &str, node: &Node) -> Result<String> {
        node.require(written != Secret::MASK, "is masked, and no stored value matches it; give the real one")?;
        let mut resolved = String::new();
        while let Some((before, rest)) = written.split_once("${") {
            let Some((reference, after)) = rest.split_once('}') else { break };
            let (name, default) =
                reference.split_once(':').map_or((reference, None), |(name, text)| (name, Some(text)));
            resolved.push_str(before);
            if is_variable_name(name) {
                let unset = || node.invalid(format!("the server has no environment variable `{name}`; set it there"));
                resolved.push_str(&(self.env)(name).or(default.map(str::to_owned)).ok_or_else(unset)?);
            } else {
                resolved.extend(["${", reference, "}"]);
            }
            written = after;
        }
        Ok(resolved + written)
    }

    /// Settles the settings that nothing asked for.
    pub fn finish(self, sections: &[&Section]) -> Result<()> {
        let asked = self.asked.borrow();
        for (key, node) in self.map.entries()?.into_iter().filter(|(key, _)| !asked.contains(*key)) {
            let short = key.strip_prefix(&self.prefix).map(|rest| match rest.strip_prefix("consumer.prop.") {
                Some(client_key) => client_key.to_owned(),
                None => format!("~{rest}"),
            });
            match sections.iter().find_map(|section| section.verdict(short.as_deref().unwrap_or(key))) {
                Some(Verdict::Ignored(reason)) => node.ignore(reason),
                Some(Verdict::Refused(remedy)) if node.asks_for_something() => return Err(node.unsupported(remedy)),
                Some(_) => node.ignore("it is turned off"),
                None => {
                    let listed = sections.iter().flat_map(|section| section.keys()).map(|key| self.full_key(key));
                    let known: Vec<_> = asked.iter().cloned().chain(listed).collect();
                    return Err(node.unknown(key, known.iter().map(String::as_str)));
                }
            }
        }
        Ok(())
    }

    /// A missing setting is better explained by the key that was meant to be it.
    fn check_misspelling(&self, spellings: &str) -> Result<()> {
        let wanted = self.full_key(spellings.split(' ').next().unwrap_or_default());
        let entries = self.map.entries()?;
        let unasked = entries.iter().map(|(key, _)| *key).filter(|key| !self.asked.borrow().contains(*key));
        match nearest(&wanted, unasked) {
            Some(key) => Err(self.map.get(key).unknown(key, std::iter::once(wanted.as_str()))),
            None => Ok(()),
        }
    }

    fn full_key(&self, key: &str) -> String {
        key.replacen('~', &self.prefix, 1)
    }
}
