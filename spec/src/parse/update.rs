//! What may not change once a table has rows.

use std::collections::HashMap;

use super::{Result, Schema};
use crate::{Column, DataType, Mode, SpecError, Table};

impl Schema {
    /// Columns may be added or widened, and a primary key added where there was none.
    pub fn check_update(old: &Self, new: &Self) -> Result<()> {
        keep("the schema's name", &old.name, &new.name)?;
        check_columns(&old.columns, &new.columns)?;
        check_primary_key(names(&old.columns, &old.primary_key), names(&new.columns, &new.primary_key))
    }
}

impl Table {
    pub fn check_update(old: &Self, new: &Self) -> Result<()> {
        keep("the table's name or type", old.name_with_type(), new.name_with_type())?;
        check_columns(&old.columns, &new.columns)?;
        keep("the upsert, dedup or aggregation mode", mode_name(old), mode_name(new))?;
        let (old_key, mut new_key) = (names(&old.columns, &old.primary_key), names(&new.columns, &new.primary_key));
        if new.ingestion.aggregates {
            // Rows that were apart stay apart under one more dimension.
            new_key.retain(|name| old.columns.iter().any(|column| column.name == *name));
        }
        check_primary_key(old_key, new_key)?;
        check_deciding_types(old, new)?;
        keep("segmentsConfig.keyGroups", old.key_groups, new.key_groups)?;
        let (Mode::Upsert(before), Mode::Upsert(after)) = (&old.mode, &new.mode) else { return Ok(()) };
        let keep_columns = |what, before, after| keep(what, names(&old.columns, before), names(&new.columns, after));
        keep_columns("upsertConfig.comparisonColumns", &before.comparison_columns, &after.comparison_columns)?;
        keep_columns("upsertConfig.deleteRecordColumn", before.delete_column.as_slice(), after.delete_column.as_slice())
    }

    /// Whether two tables of one name can be read as one.
    pub fn check_hybrid(&self, other: &Self, shares_schema: bool) -> Result<()> {
        let refuse = |problem: &str| {
            let (path, other) = ("segmentsConfig".to_owned(), other.name_with_type());
            Err(SpecError::Invalid { path, problem: format!("to form a hybrid table with `{other}`, {problem}") })
        };
        match self.time_column.map(|place| &self.columns[place]) {
            _ if self.name != other.name => refuse("write the name in the same letter case"),
            _ if !shares_schema => refuse("use its schema"),
            Some(column) if column.time_format.is_some() && self.time_column == other.time_column => Ok(()),
            _ => refuse("both need the same timeColumnName, from dateTimeFieldSpecs"),
        }
    }

    /// The same names and types, in the same order.
    pub fn has_columns_of(&self, other: &Self) -> bool {
        fn shape(column: &Column) -> (&str, DataType, bool) {
            (&column.name, column.data_type, column.multi_value)
        }
        self.columns.iter().map(shape).eq(other.columns.iter().map(shape))
    }
}

fn check_columns(old: &[Column], new: &[Column]) -> Result<()> {
    let shapes: HashMap<_, _> =
        new.iter().map(|column| (&column.name, (column.data_type, column.multi_value))).collect();
    old.iter().try_for_each(|Column { name, data_type, multi_value, .. }| {
        let dropped = || SpecError::Unchangeable { what: format!("the presence of the column `{name}`") };
        let (new_type, new_multi_value) = shapes.get(name).ok_or_else(dropped)?;
        if data_type != new_type && !data_type.widens_to(*new_type) {
            return Err(SpecError::NotWider { column: name.clone(), from: *data_type, to: *new_type });
        }
        keep(&format!("the singleValueField of the column `{name}`"), multi_value, new_multi_value)
    })
}

/// Keys and versions are hashed and remembered as they are stored, which is the same only for INT and LONG.
fn check_deciding_types(old: &Table, new: &Table) -> Result<()> {
    let versions = match &old.mode {
        Mode::Append => return Ok(()),
        Mode::Dedup { .. } => &[][..],
        Mode::Upsert(upsert) => &upsert.comparison_columns,
    };
    old.primary_key.iter().chain(versions).try_for_each(|&place| {
        let stored_as =
            |column: &Column| if column.data_type == DataType::Int { DataType::Long } else { column.data_type };
        let (before, name) = (&old.columns[place], &old.columns[place].name);
        let after = new.columns.iter().find(|column| column.name == *name).map(stored_as);
        keep(
            &format!("the type of the key or comparison column `{name}`, but for INT to LONG,"),
            Some(stored_as(before)),
            after,
        )
    })
}

fn check_primary_key(old: Vec<&str>, new: Vec<&str>) -> Result<()> {
    if old.is_empty() { Ok(()) } else { keep("primaryKeyColumns", old, new) }
}

fn mode_name(table: &Table) -> &'static str {
    match &table.mode {
        _ if table.ingestion.aggregates => "aggregation",
        Mode::Append => "append",
        Mode::Dedup { .. } => "dedup",
        Mode::Upsert(upsert) if upsert.partial.is_some() => "partial",
        Mode::Upsert(_) => "full",
    }
}

/// Places shift when a column is added, so names are what is compared.
fn names<'a>(columns: &'a [Column], places: &[usize]) -> Vec<&'a str> {
    places.iter().map(|&place| columns[place].name.as_str()).collect()
}

fn keep<T: PartialEq>(what: &str, old: T, new: T) -> Result<()> {
    if old == new { Ok(()) } else { Err(SpecError::Unchangeable { what: what.to_owned() }) }
}
