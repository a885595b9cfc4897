//! How a table's rows are stored: its own columns, then hidden ones for the rules of upsert.

use std::borrow::Cow;
use std::sync::Arc;

use gamay_spec::{Codec, Column, DataType, Mode, Table, Upsert};
use serde::{Deserialize, Serialize};

use crate::Expression;
use crate::cells::is_word;
use crate::clock::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Storage {
    Words,
    Dictionary,
    Plain,
    /// Plain until it is sealed.
    Compressed(Codec),
}

#[derive(Clone)]
pub(crate) struct StoredColumn {
    pub spec: Column,
    pub storage: Storage,
    pub bloom: bool,
}

impl StoredColumn {
    /// Whether a file lists its rows by value.
    pub fn has_order(&self) -> bool {
        let Column { indexing, multi_value, .. } = &self.spec;
        indexing.sorted || (indexing.range && self.storage == Storage::Words && !multi_value)
    }

    /// Rows are sorted only when they are sealed. Until then the sorted column has a range or an inverted index.
    pub fn while_consuming(&self) -> Cow<'_, Self> {
        let mut stored = Cow::Borrowed(self);
        if self.spec.indexing.sorted {
            let indexing = &mut stored.to_mut().spec.indexing;
            indexing.range |= self.storage == Storage::Words;
            indexing.inverted |= self.storage == Storage::Dictionary;
        }
        stored
    }
}

/// The SQL in a table's merge rules, compiled. Each gives the type of the column that it is paired with.
#[derive(Default)]
pub struct MergeFunctions {
    /// Their inputs number the old row's columns first, then the new row's.
    pub custom: Vec<(usize, Arc<dyn Expression>)>,
    pub post_merge: Vec<(usize, Arc<dyn Expression>)>,
}

pub struct Layout {
    pub table: Arc<Table>,
    /// For upsert, the table's columns are followed by the two parts of a row's [`Order`](crate::Order), and for
    /// partial upsert by the versions of the columns that are older than their row.
    pub(crate) columns: Vec<StoredColumn>,
    /// Empty for an append-only table.
    pub(crate) key: Vec<usize>,
    /// What decides between two rows of one key, most significant first.
    pub(crate) rank: Vec<usize>,
    pub(crate) functions: MergeFunctions,
    /// Each table column's place in `column_history`.
    pub(crate) column_ids: Vec<u16>,
    column_history: Vec<String>,
    pub(crate) clock: Option<Clock>,
    derived: Vec<(usize, Arc<dyn Expression>)>,
    /// What its segments' names start with.
    pub segment_prefix: String,
}

impl Layout {
    /// `column_history` is what the table's previous layout gave, so that column ids stay as they were.
    pub fn new(table: Arc<Table>, mut column_history: Vec<String>, functions: MergeFunctions) -> Self {
        let count = table.columns.len();
        let hidden_long = |name| Column::new(name, DataType::Long);
        let (mut hidden, mut rank) = (Vec::new(), Vec::new());
        match &table.mode {
            Mode::Append => {}
            Mode::Dedup { ttl } => rank.extend(ttl.map(|(column, _)| column)),
            Mode::Upsert(upsert) => {
                hidden.extend([hidden_long("$order_time"), hidden_long("$order_source")]);
                hidden.extend(upsert.partial.is_some().then(|| Column::new("$versions", DataType::Bytes)));
                rank.extend(upsert.comparison_columns.iter().chain(&[count, count + 1]));
            }
        }
        let key = if table.mode == Mode::Append { Vec::new() } else { table.primary_key.clone() };
        let merges = matches!(&table.mode, Mode::Upsert(Upsert { partial: Some(_), .. }));
        let columns = table.columns.iter().chain(&hidden).enumerate().map(|(at, spec)| {
            let is_sole_key = key == [at];
            // An H3 index leaves scattered rows to test, and coordinates hardly compress.
            let random_access = merges || spec.indexing.h3.is_some() || key.contains(&at) || rank.contains(&at);
            let storage = choose_storage(spec, is_sole_key || at >= count, random_access);
            // A dictionary, or the key map, already tells exactly whether a value is there.
            let bloom =
                spec.indexing.bloom && storage != Storage::Dictionary && !spec.indexing.inverted && !is_sole_key;
            StoredColumn { spec: spec.clone(), storage, bloom }
        });
        let columns = columns.collect();
        let id_of = |column: &Column| {
            let known = column_history.iter().position(|name| *name == column.name);
            known.unwrap_or_else(|| {
                column_history.push(column.name.clone());
                column_history.len() - 1
            }) as u16
        };
        let column_ids = table.columns.iter().map(id_of).collect();
        let (clock, derived) = (Clock::of(&table), Vec::new());
        Self {
            segment_prefix: table.name.clone(),
            table,
            columns,
            key,
            rank,
            functions,
            column_ids,
            column_history,
            clock,
            derived,
        }
    }

    /// How to compute a column from the others, for the files that lack it.
    pub fn with_derived(self, derived: Vec<(usize, Arc<dyn Expression>)>) -> Self {
        Self { derived, ..self }
    }

    /// Keeps the names of one key group's segments apart from the other groups'.
    pub fn in_key_group(self, number: u32) -> Self {
        Self { segment_prefix: format!("{}__group{number}", self.table.name), ..self }
    }

    pub(crate) fn derivation(&self, column: usize) -> Option<&dyn Expression> {
        self.derived.iter().find(|(at, _)| *at == column).map(|(_, expression)| &**expression)
    }

    /// Whether it is a key, comparison or hidden column.
    pub(crate) fn decides_winners(&self, column: usize) -> bool {
        column >= self.table.columns.len() || self.key.contains(&column) || self.rank.contains(&column)
    }

    /// The key, comparison and hidden columns, which a segment never lets go of.
    pub fn resident_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&column| self.decides_winners(column))
    }

    /// The name of every column that the table has had, oldest first.
    pub fn column_history(&self) -> &[String] {
        &self.column_history
    }

    pub fn upsert(&self) -> Option<&Upsert> {
        if let Mode::Upsert(upsert) = &self.table.mode { Some(upsert) } else { None }
    }

    pub(crate) fn order_time_column(&self) -> usize {
        self.table.columns.len()
    }

    pub(crate) fn versions_column(&self) -> usize {
        self.table.columns.len() + 2
    }
}

fn choose_storage(spec: &Column, distinct: bool, random_access: bool) -> Storage {
    let documents = matches!(spec.data_type, DataType::Json | DataType::Map);
    match spec.indexing.raw.or(documents.then_some(Codec::Lz4)) {
        _ if is_word(spec.data_type) => Storage::Words,
        _ if spec.indexing.inverted || spec.indexing.fst || (spec.indexing.sorted && !distinct) => Storage::Dictionary,
        _ if distinct || matches!(spec.data_type, DataType::BigDecimal { .. }) => Storage::Plain,
        None => Storage::Dictionary,
        Some(codec) if random_access || codec == Codec::None => Storage::Plain,
        Some(codec) => Storage::Compressed(codec),
    }
}
