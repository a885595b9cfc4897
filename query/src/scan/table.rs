//! One table, as one query sees it.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use gamay_segment::{KeySet, Snapshot};
use gamay_spec::{Mode, Table};
use parking_lot::Mutex;

use super::exec::{Output, ScanExec};
use super::predicate::Translator;
use super::reader::Selection;
use super::{ScanOptions, ScanStats, TableData, add, from_segment};
use crate::scatter::{Attempt, Scan};

/// They follow the table's own columns, and `*` leaves them out.
pub const VIRTUAL_COLUMNS: [(&str, DataType); 3] =
    [("$docId", DataType::Int32), ("$segmentName", DataType::Utf8), ("$hostName", DataType::Utf8)];

pub struct SnapshotTable {
    source: Arc<dyn TableData>,
    spec: Arc<Table>,
    schema: SchemaRef,
    stats: Arc<ScanStats>,
    every_version: bool,
    /// Pinned by the first scan, so that a self-join reads one instant.
    snapshot: Mutex<Option<Arc<Snapshot>>>,
    /// Set if the query reads its tables from the holders of their key groups.
    attempt: Mutex<Option<Arc<Attempt>>>,
}

impl SnapshotTable {
    pub fn new(source: Arc<dyn TableData>, stats: Arc<ScanStats>, options: ScanOptions) -> Self {
        let spec = source.spec();
        let own = spec.columns.iter().map(|column| Field::new(&column.name, column.arrow_type(), true));
        let fields = own.chain(VIRTUAL_COLUMNS.map(|(name, data_type)| Field::new(name, data_type, false)));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let every_version = options.skip_upsert && matches!(spec.mode, Mode::Upsert(_));
        Self { source, spec, schema, stats, every_version, snapshot: Mutex::default(), attempt: Mutex::default() }
    }

    pub(crate) fn is_here(&self) -> bool {
        self.source.is_here()
    }

    /// Whether it has the same key groups as `other`.
    pub(crate) fn reads(&self, other: &dyn TableData) -> bool {
        self.source.key_groups(None) == other.key_groups(None)
    }

    /// Forgets what was pinned, and plans its scans for `attempt` from now on.
    pub(crate) fn start_over(&self, attempt: Arc<Attempt>) {
        (*self.snapshot.lock(), *self.attempt.lock()) = (None, Some(attempt));
    }

    /// Gives it a snapshot that was pinned before, and in which it can look no keys up.
    pub(crate) fn read_from(&self, snapshot: Snapshot) {
        *self.snapshot.lock() = Some(Arc::new(snapshot));
    }

    /// Whether a scan can apply `filter` by itself.
    pub(crate) fn takes(filter: &Expr) -> bool {
        let is_virtual = |name: &str| VIRTUAL_COLUMNS.iter().any(|(known, _)| *known == name);
        let needs_more = |expr: &Expr| {
            Ok(match expr {
                Expr::Column(column) => is_virtual(&column.name),
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..) => {
                    true
                }
                other => other.is_volatile_node(),
            })
        };
        matches!(datafusion::common::tree_node::TreeNode::exists(filter, needs_more), Ok(false))
    }

    fn plan_scan(
        &self,
        columns: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
        properties: &ExecutionProps,
        threads: usize,
    ) -> Result<ScanExec> {
        let mut filter = Translator { table: &self.spec, schema: &self.schema, properties }.all(filters)?;
        let mut pinned = self.snapshot.lock();
        let may_look_up = pinned.is_none() && !self.every_version;
        let keys = may_look_up.then(|| KeySet::take_from(&mut filter, &self.spec)).flatten();
        let mut key_rows = None;
        let snapshot = match &*pinned {
            Some(snapshot) => snapshot.clone(),
            None => {
                let mut snapshot = self.source.pin(keys.as_ref()).map_err(from_segment)?;
                key_rows = snapshot.key_rows.take();
                add(&self.stats.total_docs, snapshot.segments.iter().map(|view| view.segment.rows()).sum());
                pinned.insert(Arc::new(snapshot)).clone()
            }
        };
        let selection = Selection {
            table: self.spec.clone(),
            snapshot,
            key_rows,
            every_version: self.every_version,
            filter,
            conditions: filters.to_vec(),
            stats: self.stats.clone(),
        };
        let schema = Arc::new(self.schema.project(&columns)?);
        Ok(ScanExec::new(Arc::new(selection), schema, Output::Rows { columns, limit, top: None }, threads))
    }
}

impl fmt::Debug for SnapshotTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spec.name)
    }
}

#[async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if Self::takes(filter) { Exact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        if let Some(attempt) = self.attempt.lock().as_ref() {
            let translator =
                Translator { table: &self.spec, schema: &self.schema, properties: state.execution_props() };
            let keys = KeySet::take_from(&mut translator.all(filters)?, &self.spec);
            if let Some(groups) = self.source.key_groups(keys.as_ref()) {
                let (table, schema, skip_upsert) = (&self.spec.name, &self.schema, self.every_version);
                let is_lookup = keys.is_some();
                return Scan { table, schema, columns, filters, limit, skip_upsert, groups, is_lookup }
                    .scattered(attempt);
            }
        }
        let threads = state.config().target_partitions();
        Ok(Arc::new(self.plan_scan(columns, filters, limit, state.execution_props(), threads)?))
    }
}
