//! The bytes that each column takes, in its values and in each of its indexes.

use std::collections::BTreeMap;

use gamay_segment::Part;

use super::{Call, KeyGroup, Table};
use crate::error::Result;

/// By column, and then by part. What belongs to no one column is under the empty name.
type ColumnSizes = BTreeMap<String, BTreeMap<String, u64>>;

fn add(sizes: &mut ColumnSizes, column: &str, parts: impl IntoIterator<Item = (String, u64)>) {
    let sums = sizes.entry(column.to_owned()).or_default();
    parts.into_iter().for_each(|(part, bytes)| *sums.entry(part).or_default() += bytes);
}

impl KeyGroup {
    pub(super) fn column_sizes(&self) -> Result<ColumnSizes> {
        let (group, mut sizes) = (self.serving()?, ColumnSizes::new());
        let views = group.snapshot(Part::Rows)?.segments;
        for (at, column) in group.layout().table.columns.iter().enumerate() {
            add(&mut sizes, &column.name, views.iter().filter_map(|view| view.segment.column_sizes(at)).flatten());
        }
        let star_trees = views.iter().map(|view| view.segment.star_tree_bytes()).filter(|&bytes| bytes > 0);
        add(&mut sizes, "", star_trees.map(|bytes| ("star-tree".to_owned(), bytes)));
        Ok(sizes)
    }
}

impl Table {
    pub(crate) async fn column_sizes(&self) -> Result<ColumnSizes> {
        let mut sizes = ColumnSizes::new();
        for (column, parts) in self.ask_all::<ColumnSizes>(Call::ColumnSizes).await?.into_iter().flatten() {
            add(&mut sizes, &column, parts);
        }
        Ok(sizes)
    }
}
