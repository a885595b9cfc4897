//! What may not change once a table has rows.

use std::collections::HashMap;

use super::{Result, Schema};
use crate::{Column, Mode, SpecError, Table};

impl Schema {
    /// Columns may be added, and a primary key where there was none.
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
        check_primary_key(names(&old.columns, &old.primary_key), names(&new.columns, &new.primary_key))?;
        keep("the upsert or dedup mode", mode_name(&old.mode), mode_name(&new.mode))?;
        keep("segmentsConfig.keyGroups", old.key_groups, new.key_groups)?;
        let (Mode::Upsert(before), Mode::Upsert(after)) = (&old.mode, &new.mode) else { return Ok(()) };
        let keep_columns = |what, before, after| keep(what, names(&old.columns, before), names(&new.columns, after));
        keep_columns("upsertConfig.comparisonColumns", &before.comparison_columns, &after.comparison_columns)?;
        keep_columns("upsertConfig.deleteRecordColumn", before.delete_column.as_slice(), after.delete_column.as_slice())
    }
}

fn check_columns(old: &[Column], new: &[Column]) -> Result<()> {
    let shapes: HashMap<_, _> =
        new.iter().map(|column| (&column.name, (column.data_type, column.multi_value))).collect();
    old.iter().try_for_each(|Column { name, data_type, multi_value, .. }| {
        let dropped = || SpecError::Unchangeable { what: format!("the presence of the column `{name}`") };
        let (new_type, new_multi_value) = shapes.get(name).ok_or_else(dropped)?;
        keep(&format!("the dataType or scale of the column `{name}`"), data_type, new_type)?;
        keep(&format!("the singleValueField of the column `{name}`"), multi_value, new_multi_value)
    })
}

fn check_primary_key(old: Vec<&str>, new: Vec<&str>) -> Result<()> {
    if old.is_empty() { Ok(()) } else { keep("primaryKeyColumns", old, new) }
}

fn mode_name(mode: &Mode) -> &'static str {
    match mode {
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
