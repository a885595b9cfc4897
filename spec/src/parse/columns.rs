//! Finds the columns that a config names.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use super::Result;
use super::node::{Node, nearest};
use crate::Column;

/// No two names differ only by case, so lookups ignore it.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    columns: Vec<Column>,
    places: HashMap<String, usize>,
}

impl Columns {
    pub fn push(&mut self, column: Column) {
        self.places.insert(column.name.to_lowercase(), self.columns.len());
        self.columns.push(column);
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.places.get(&name.to_lowercase()).copied()
    }

    /// The column `name`, which the config mentions at `node`.
    pub fn named(&self, name: &str, node: &Node) -> Result<usize> {
        self.find(name).ok_or_else(|| match nearest(name, self.iter().map(|column| column.name.as_str())) {
            Some(nearest) => node.invalid(format!("the schema has no column `{name}`; did you mean `{nearest}`?")),
            None => node.invalid(format!("the schema has no column `{name}`; add it there, or remove it here")),
        })
    }

    /// The column whose name is the value of `node`.
    pub fn at(&self, node: &Node) -> Result<usize> {
        self.named(&node.text()?, node)
    }

    /// As [`Self::at`], for a column that must hold one value of a type that `fits`, described as `kind`.
    pub fn single_at(&self, node: &Node, kind: &str, fits: impl Fn(crate::DataType) -> bool) -> Result<usize> {
        let place = self.at(node)?;
        let Column { name, data_type, multi_value, .. } = &self[place];
        node.require(!multi_value && fits(*data_type), format_args!("`{name}` must be a single-value {kind}"))?;
        Ok(place)
    }

    /// Reads a list of columns with `read`, refusing repeats.
    pub fn distinct(&self, list: &Node, read: impl Fn(&Node) -> Result<usize>) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for node in list.one_or_more() {
            let place = read(&node)?;
            node.require(
                !places.contains(&place),
                format_args!("`{}` is listed twice; list it once", self[place].name),
            )?;
            places.push(place);
        }
        Ok(places)
    }

    pub fn into_vec(self) -> Vec<Column> {
        self.columns
    }
}

impl Deref for Columns {
    type Target = [Column];

    fn deref(&self) -> &[Column] {
        &self.columns
    }
}

impl DerefMut for Columns {
    fn deref_mut(&mut self) -> &mut [Column] {
        &mut self.columns
    }
}
