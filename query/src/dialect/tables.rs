//! The tables of one query, and the scans that stand for them in its plan.

use std::sync::Arc;

use datafusion::common::{Column, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScanBuilder, TableSource};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, TableAlias, TableFactor};
use gamay_spec::Table;
use itertools::Itertools;

use super::names::Names;
use super::syntax::last_part;
use crate::scan::{ScanOptions, ScanStats, SnapshotTable};
use crate::{Catalog, ErrorCode, QueryError};

/// A quote that SQL cannot have. It marks a name as the number of a [`Reference`].
const REFERENCE_QUOTE: char = '[';

pub(crate) struct Tables<'a> {
    catalog: &'a dyn Catalog,
    stats: Arc<ScanStats>,
    options: ScanOptions,
    /// Each table once, however often the query names it, so that all of its scans share one snapshot.
    found: Vec<Found>,
    references: Vec<Reference>,
    /// Whether the query depends on columns that it does not name, as with `*`.
    pub(super) needs_all_columns: bool,
}

struct Found {
    spec: Arc<Table>,
    table: Arc<SnapshotTable>,
    source: Arc<dyn TableSource>,
}

struct Reference {
    table: usize,
    /// For `lookUp`: just these columns, named by [`lookup_column`].
    only: Option<Vec<usize>>,
}

pub(super) fn lookup_column(place: usize) -> String {
    format!("$lookup{place}")
}

impl<'a> Tables<'a> {
    pub fn new(catalog: &'a dyn Catalog, stats: Arc<ScanStats>, options: ScanOptions) -> Self {
        Self { catalog, stats, options, found: Vec::new(), references: Vec::new(), needs_all_columns: false }
    }

    pub fn specs(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.found.iter().map(|found| &found.spec)
    }

    /// All the tables if any is not whole on this node, and else none.
    pub fn scattered(&self) -> Vec<Arc<SnapshotTable>> {
        let tables = self.found.iter().map(|found| &found.table);
        if tables.clone().all(|table| table.is_here()) { Vec::new() } else { tables.cloned().collect() }
    }

    /// The schema of every table, virtual columns included.
    pub fn schemas(&self) -> Vec<arrow::datatypes::SchemaRef> {
        self.found.iter().map(|found| found.source.schema()).collect()
    }

    /// The table's place in [`Tables::specs`].
    pub(super) fn find(&mut self, name: &str) -> Result<usize, QueryError> {
        let Some(data) = self.catalog.table(name)? else {
            return Err(QueryError::unknown(ErrorCode::NoSuchTable, "table", name, self.catalog.table_names()));
        };
        let spec = data.spec();
        // A hybrid table has the name and the type of its REALTIME side.
        let known = self.found.iter().position(|known| {
            (&known.spec.name, known.spec.table_type) == (&spec.name, spec.table_type) && known.table.reads(&*data)
        });
        Ok(known.unwrap_or_else(|| {
            let table = Arc::new(SnapshotTable::new(data, self.stats.clone(), self.options));
            self.found.push(Found { spec, source: provider_as_source(table.clone()), table });
            self.found.len() - 1
        }))
    }

    pub(super) fn spec(&self, table: usize) -> &Arc<Table> {
        &self.found[table].spec
    }

    /// The table that `factor` reads, if [`Tables::reference`] wrote it.
    pub(super) fn referenced(&self, factor: &TableFactor) -> Option<Arc<Table>> {
        let TableFactor::Table { name, .. } = factor else { return None };
        Some(self.spec(self.references[reference_number(name)?].table).clone())
    }

    /// What to write in `FROM` to read the table.
    pub(super) fn reference(&mut self, table: usize, only: Option<Vec<usize>>, alias: TableAlias) -> TableFactor {
        let name = Ident::with_quote(REFERENCE_QUOTE, self.references.len().to_string()).into();
        self.references.push(Reference { table, only });
        TableFactor::Table {
            name,
            alias: Some(alias),
            args: None,
            with_hints: Vec::new(),
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        }
    }

    pub fn scans(&self, names: &Names) -> Scans {
        let scan = |Reference { table, only }: &Reference| {
            let Found { spec, source, .. } = &self.found[*table];
            let columns = match only {
                Some(only) => only.iter().enumerate().map(|(place, &column)| (column, lookup_column(place))).collect(),
                None => self.columns(spec, source.as_ref(), names),
            };
            Scan { name: format!("{}#{table}", spec.name), source: source.clone(), columns }
        };
        Scans(self.references.iter().map(scan).collect())
    }

    /// Only what the query can use, so that planning does not slow with the table's width. `*` sorts by name.
    fn columns(&self, spec: &Table, source: &dyn TableSource, names: &Names) -> Vec<(usize, String)> {
        let schema = source.schema();
        let column = |(at, field): (usize, &arrow::datatypes::FieldRef)| {
            let always = (self.needs_all_columns && at < spec.columns.len()).then_some(field.name().as_str());
            Some((at, names.spelling(field.name()).or(always)?.to_owned()))
        };
        let mut columns = schema.fields().iter().enumerate().filter_map(column).collect_vec();
        if self.needs_all_columns {
            columns.sort_by_key(|&(at, _)| schema.field(at).name());
        }
        columns
    }
}

/// The type of the columns called `name`, if the tables agree on it.
pub(crate) fn declared_type(tables: &[Arc<Table>], name: &str) -> Option<gamay_spec::DataType> {
    let columns = tables.iter().flat_map(|table| &table.columns).filter(|column| column.name == name);
    columns.map(|column| column.data_type).all_equal_value().ok()
}

/// The number of the reference, if `name` was written by [`Tables::reference`].
fn reference_number(name: &ObjectName) -> Option<usize> {
    let name = last_part(name);
    name.value.parse().ok().filter(|_| name.quote_style == Some(REFERENCE_QUOTE))
}

/// Plans each table reference of a query.
#[derive(Default)]
pub(crate) struct Scans(Vec<Scan>);

struct Scan {
    /// Differs between tables, as DataFusion takes scans with one name for the same.
    name: String,
    source: Arc<dyn TableSource>,
    /// Each with the name that the query knows it by.
    columns: Vec<(usize, String)>,
}

impl std::fmt::Debug for Scans {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|scan| &scan.name)).finish()
    }
}

impl RelationPlanner for Scans {
    fn plan_relation(&self, relation: TableFactor, _: &mut dyn RelationPlannerContext) -> Result<RelationPlanning> {
        let (scan, alias) = match &relation {
            TableFactor::Table { name, alias: Some(alias), .. } if let Some(number) = reference_number(name) => {
                (&self.0[number], alias)
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        let schema = scan.source.schema();
        let renames = scan.columns.iter().any(|(at, name)| schema.field(*at).name() != name);
        // A lone table goes by its alias, which spares the plan a node.
        let lone = self.0.len() == 1 && alias.columns.is_empty() && !renames;
        let name = TableReference::bare(if lone { alias.name.value.as_str() } else { scan.name.as_str() });
        let projection = scan.columns.iter().map(|(at, _)| *at).collect();
        let builder = TableScanBuilder::new(name.clone(), scan.source.clone()).with_projection(Some(projection));
        let mut plan = LogicalPlan::TableScan(builder.build()?);
        if renames {
            let column = |at| Expr::Column(Column::new(Some(name.clone()), schema.field(at).name()));
            let renamed = scan.columns.iter().map(|(at, name)| column(*at).alias(name));
            plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, (!lone).then(|| alias.clone())))))
    }
}
