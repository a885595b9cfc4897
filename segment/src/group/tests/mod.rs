//! The group against plain models, which follow the documented rules. Every run is seeded.

mod files;
mod filters;
mod full;
mod json;
mod node;
mod partial;
mod simulation;
mod sorted;
mod text;

use std::sync::Arc;

use gamay_spec::{Column, DataType, Mode, Table};

use crate::{Layout, MergeFunctions, system_table};

fn list_of(name: &str, data_type: DataType) -> Column {
    Column { multi_value: true, ..Column::new(name, data_type) }
}

fn table_of(columns: Vec<Column>, primary_key: &[usize], mode: Mode) -> Arc<Table> {
    Arc::new(Table { primary_key: primary_key.to_vec(), mode, ..system_table("test", columns) })
}

fn layout_of(columns: Vec<Column>, primary_key: &[usize], mode: Mode) -> Arc<Layout> {
    Arc::new(Layout::new(table_of(columns, primary_key, mode), Vec::new(), MergeFunctions::default()))
}
