//! Which rows a scan covers, and how their columns are read.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int32Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use gamay_segment::{Access, Expression, Filter, RowSet, Segment, SegmentError, Snapshot};
use gamay_spec::Table;
use itertools::Itertools;

use super::{ScanStats, add, from_segment};

static HOST_NAME: LazyLock<String> = LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

/// The rows of a snapshot that pass a filter.
pub(super) struct Selection {
    pub table: Arc<Table>,
    pub snapshot: Arc<Snapshot>,
    /// Where the key map has narrowed the scan: the only rows to consider.
    pub key_rows: Option<Vec<(usize, u32)>>,
    pub every_version: bool,
    pub filter: Filter,
    /// The filter as it was written, for EXPLAIN.
    pub conditions: Vec<Expr>,
    pub stats: Arc<ScanStats>,
}

impl Selection {
    pub fn segment(&self, place: usize) -> &Arc<Segment> {
        &self.snapshot.segments[place].segment
    }

    /// No more rows than this pass.
    pub fn most_rows(&self) -> usize {
        let live = || self.snapshot.segments.iter().map(|view| view.live.count()).sum();
        self.key_rows.as_ref().map_or_else(live, Vec::len)
    }

    /// The places of the segments that may hold a match.
    pub fn prune(&self) -> Result<Vec<usize>> {
        let (segments, stats) = (&self.snapshot.segments, &self.stats);
        let candidates = match &self.key_rows {
            Some(rows) => rows.iter().map(|(place, _)| *place).dedup().collect_vec(),
            None => {
                (0..segments.len()).filter(|&place| self.every_version || segments[place].live.count() > 0).collect()
            }
        };
        let mut places = Vec::new();
        for place in candidates {
            places.extend(self.filter.may_match(self.segment(place)).map_err(from_segment)?.then_some(place));
        }
        add(&stats.num_segments_queried, segments.len());
        add(&stats.num_consuming_segments_queried, segments.iter().filter(|view| !view.segment.is_sealed()).count());
        add(&stats.num_segments_pruned_by_server, segments.len() - places.len());
        add(&stats.num_segments_pruned_by_value, segments.len() - places.len());
        Ok(places)
    }

    pub fn rows(&self, place: usize) -> Result<RowSet> {
        let view = &self.snapshot.segments[place];
        let narrow = |mut rows| self.filter.narrow(&view.segment, &mut rows).map(|scanned| (rows, scanned));
        let selected = match &self.key_rows {
            Some(rows) => {
                narrow(RowSet::of(view.segment.rows(), rows.iter().filter(|row| row.0 == place).map(|row| row.1)))
            }
            None if self.every_version => narrow(RowSet::full(view.segment.rows())),
            None => self.filter.select(view),
        };
        let (rows, scanned) = selected.map_err(from_segment)?;
        self.note_processed(place, !rows.is_empty(), scanned);
        Ok(rows)
    }

    pub fn note_processed(&self, place: usize, matched: bool, scanned: u64) {
        let (consuming, matched, stats) = (usize::from(!self.segment(place).is_sealed()), matched.into(), &self.stats);
        add(&stats.num_entries_scanned_in_filter, scanned as usize);
        add(&stats.num_segments_processed, 1);
        add(&stats.num_segments_matched, matched);
        add(&stats.num_consuming_segments_processed, consuming);
        add(&stats.num_consuming_segments_matched, consuming * matched);
    }

    /// `columns` are places in the table's schema, virtual columns included.
    pub fn read(&self, segment: &Segment, columns: &[usize], schema: &SchemaRef, rows: &[u32]) -> Result<RecordBatch> {
        let read = |&column: &usize| -> Result<ArrayRef> {
            Ok(match column.checked_sub(self.table.columns.len()) {
                None => segment.column(column).and_then(|column| column.read(rows)).map_err(from_segment)?,
                Some(0) => Arc::new(Int32Array::from_iter_values(rows.iter().map(|&row| row as i32))),
                Some(1) => Arc::new(StringArray::new_repeated(segment.name(), rows.len())),
                Some(_) => Arc::new(StringArray::new_repeated(&*HOST_NAME, rows.len())),
            })
        };
        add(&self.stats.num_entries_scanned_post_filter, rows.len() * columns.len());
        batch_of(schema, columns.iter().map(read).try_collect()?, rows.len())
    }

    /// `columns` without the virtual ones.
    pub fn stored(&self, columns: impl IntoIterator<Item = usize>) -> Vec<usize> {
        columns.into_iter().filter(|&column| column < self.table.columns.len()).collect()
    }

    fn describe(&self, filter: &Filter) -> String {
        let name = |column: &usize| &self.table.columns[*column].name;
        let subject = match filter {
            Filter::All(parts) => return parts.iter().map(|part| self.describe(part)).join(" AND "),
            Filter::Any(parts) => return format!("({})", parts.iter().map(|part| self.describe(part)).join(" OR ")),
            Filter::Values { column, .. }
            | Filter::Null { column, .. }
            | Filter::Json { column, .. }
            | Filter::Search { column, .. } => name(column).clone(),
            Filter::Expression(predicate) => predicate.inputs().iter().map(name).join(", "),
        };
        let means = match filter.access(&self.table.columns) {
            Access::NullBitmap => "null_bitmap",
            Access::SortedColumn => "sorted_column",
            Access::InvertedIndex => "inverted_index",
            Access::JsonIndex => "json_index",
            Access::TextIndex => "text_index",
            Access::FstIndex => "fst_index",
            Access::H3Index => "h3_index",
            Access::RangeIndex => "range_index",
            Access::PackedScan => "packed_scan",
            Access::BloomFilterThenScan => "bloom_filter_then_scan",
            Access::Scan => "scan",
        };
        format!("{means}({subject})")
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={}, segments={}", self.table.name, self.snapshot.segments.len())?;
        if self.conditions.is_empty() {
            return Ok(());
        }
        let key = self.table.primary_key.iter().map(|&column| &self.table.columns[column].name);
        let lookup = self.key_rows.as_ref().map(|_| format!("key_map({})", key.format(", ")));
        let means = lookup.into_iter().chain([self.describe(&self.filter)]).filter(|means| !means.is_empty());
        write!(f, ", filter=[{}], by=[{}]", self.conditions.iter().format(" AND "), means.format(" AND "))
    }
}

pub(super) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Expressions over just the columns that they read.
pub(super) struct Projected {
    /// Places in the table's schema.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    pub expressions: Vec<Arc<dyn PhysicalExpr>>,
}

impl Projected {
    /// `place_of` leads from a column of `input`, which the expressions are written over, to the table's.
    pub fn new(
        expressions: &[Arc<dyn PhysicalExpr>],
        input: &Schema,
        place_of: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let used = expressions.iter().flat_map(collect_columns).map(|column| column.index());
        let used = used.sorted_unstable().dedup().collect_vec();
        let renumber = |node: Arc<dyn PhysicalExpr>| {
            let Some(column) = node.downcast_ref::<Column>() else { return Ok(Transformed::no(node)) };
            let place = used.partition_point(|&earlier| earlier < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), place)) as _))
        };
        Ok(Self {
            expressions: expressions.iter().map(|expr| expr.clone().transform_up(renumber).data()).try_collect()?,
            schema: Arc::new(input.project(&used)?),
            columns: used.iter().copied().map(place_of).collect(),
        })
    }

    pub fn evaluate_all(&self, selection: &Selection, segment: &Segment, rows: &[u32]) -> Result<Vec<ArrayRef>> {
        let batch = selection.read(segment, &self.columns, &self.schema, rows)?;
        self.expressions.iter().map(|expr| expr.evaluate(&batch)?.into_array(rows.len())).collect()
    }
}

/// As a filter, it holds one expression.
impl Expression for Projected {
    fn inputs(&self) -> &[usize] {
        &self.columns
    }

    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef, SegmentError> {
        let evaluate = || {
            let holds = self.expressions[0].evaluate(&batch_of(&self.schema, inputs, rows)?)?.into_array(rows)?;
            Ok(arrow::compute::cast(&holds, &arrow::datatypes::DataType::Boolean)?)
        };
        evaluate().map_err(|error: datafusion::error::DataFusionError| SegmentError::Expression(error.into()))
    }
}
