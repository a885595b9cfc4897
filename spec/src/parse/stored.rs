//! A table config as JSON: its names, the form that is stored, and the form that is shown.

use std::cell::RefCell;

use serde_json::Value;

use super::node::Node;
use super::stream::{holds_secret, topic_of};
use super::{MAX_TABLE_NAME_BYTES, Result};
use crate::{Secret, TableType};

const TABLE_TYPES: [(&str, TableType); 2] = [("OFFLINE", TableType::Offline), ("REALTIME", TableType::Realtime)];

/// The parts of a config that hold free-form settings, where credentials may be.
const FREE_FORM: [&str; 6] =
    ["streamConfigs", "streamConfigMaps", "batchIngestionConfig", "task", "tierConfigs", "metadata"];

/// `orders_REALTIME` gives `("orders", Some(Realtime))`, and `orders` gives `("orders", None)`.
pub fn split_table_name(name: &str) -> (&str, Option<TableType>) {
    let split = |&(suffix, table_type)| Some((name.strip_suffix::<&str>(suffix)?.strip_suffix('_')?, Some(table_type)));
    TABLE_TYPES.iter().find_map(split).unwrap_or((name, None))
}

/// The name of the schema that a table config goes with.
pub fn schema_name_of(config: &Value) -> Result<String> {
    let ignored = RefCell::default();
    Ok(Identity::read(Node::root(config, &ignored))?.schema_name)
}

/// The config as it is stored: without the wrapper of an export, and with the type in its name.
pub fn normalized_config(config: &Value) -> Result<Value> {
    let ignored = RefCell::default();
    let Identity { config, name, table_type, .. } = Identity::read(Node::root(config, &ignored))?;
    let mut config = config.value.clone();
    config["tableName"] = format!("{name}_{table_type}").into();
    config["tableType"] = table_type.to_string().into();
    Ok(config)
}

/// The config as it is shown: secrets are masked, but for `${NAME}` references.
pub fn redacted_config(config: &Value) -> Value {
    let mut config = config.clone();
    redact("", &mut config, false);
    config
}

fn redact(key: &str, value: &mut Value, free_form: bool) {
    let free_form = free_form || FREE_FORM.contains(&key);
    match value {
        Value::Object(entries) => entries.iter_mut().for_each(|(key, value)| redact(key, value, free_form)),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(key, item, free_form)),
        Value::Null => {}
        scalar => {
            if free_form && holds_secret(key, scalar.as_str().unwrap_or_default()) {
                *scalar = Secret::MASK.into();
            }
        }
    }
}

/// `new`, with each masked value taken from the same place in `stored`, so that a config can be fetched, edited and
/// sent back. A stream's mask that matches nothing stays, and [`crate::Table::parse`] refuses it.
pub fn restore_secrets(new: &Value, stored: &Value) -> Value {
    match new {
        Value::String(text) if text == Secret::MASK && !stored.is_null() => stored.clone(),
        Value::Object(entries) => {
            let restore = |(key, value): (&String, _)| {
                let is_wrapper = TABLE_TYPES.iter().any(|(name, _)| name == key);
                let stored = stored.get(key).unwrap_or(if is_wrapper { stored } else { &Value::Null });
                (key.clone(), restore_secrets(value, stored))
            };
            Value::Object(entries.iter().map(restore).collect())
        }
        Value::Array(items) => {
            // Streams may have been reordered, so their topics pair them first.
            let same_topic = |item| {
                let topic = topic_of(item)?;
                stored.as_array()?.iter().find(|old| topic_of(old) == Some(topic))
            };
            let restore = |(index, item)| restore_secrets(item, same_topic(item).unwrap_or(&stored[index]));
            items.iter().enumerate().map(restore).collect()
        }
        _ => new.clone(),
    }
}

/// Which table a config describes.
pub(super) struct Identity<'a> {
    /// Inside the wrapper, if there was one.
    pub config: Node<'a>,
    pub name: String,
    pub table_type: TableType,
    pub schema_name: String,
}

impl<'a> Identity<'a> {
    pub fn read(root: Node<'a>) -> Result<Self> {
        let keys = root.entries()?;
        let wrapped = TABLE_TYPES.iter().find(|(key, _)| root.get(key).is_set());
        let config = match wrapped {
            Some((wrapper, _)) => {
                for (key, node) in &keys {
                    let is_stray = key != wrapper && *key != "unrecognizedProperties" && node.is_set();
                    node.require(!is_stray, format_args!("must not stand beside {wrapper}; send one table at a time"))?;
                }
                root.with(&root.value[wrapper])
            }
            None => root,
        };
        let (name_node, type_node) = (config.get("tableName"), config.get("tableType"));
        let full_name = name_node.text()?;
        let (name, suffix) = split_table_name(&full_name);
        check_name(name, &name_node)?;

        let implied = [suffix, wrapped.map(|&(_, table_type)| table_type)];
        let table_type = match implied.iter().flatten().next() {
            Some(&table_type) if !type_node.is_set() => table_type,
            _ => type_node.choice(&TABLE_TYPES)?,
        };
        let agree = implied.iter().flatten().all(|&implied| implied == table_type);
        type_node.require(agree, "differs from the type in the table's name or wrapper; make them agree")?;

        let schema_node = config.get("segmentsConfig").get("schemaName");
        let schema_name = schema_node.optional(Node::text)?.unwrap_or_else(|| name.to_owned());
        check_name(&schema_name, &schema_node)?;
        Ok(Self { config, name: name.to_owned(), table_type, schema_name })
    }
}

/// Table and schema names become parts of file paths and URLs.
pub(super) fn check_name(name: &str, node: &Node) -> Result<()> {
    let is_safe = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    node.require(
        is_safe && (1..=MAX_TABLE_NAME_BYTES).contains(&name.len()) && !name.starts_with('-'),
        format_args!("must be 1 to {MAX_TABLE_NAME_BYTES} ASCII letters, digits, `_` or `-`, and not start with `-`"),
    )?;
    node.require(split_table_name(name).1.is_none(), "must not end in a table type of its own; rename it")
}
