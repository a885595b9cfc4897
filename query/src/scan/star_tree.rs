//! Answers the first phase of an aggregation from a segment's star-tree, where its filter, groups and aggregates fit.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeBinaryArray, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::PhysicalExpr;
use gamay_segment::{Question, RowSet, Segment, SegmentBatches, SegmentView, Summary};
use gamay_spec::{Dimension, Table};
use itertools::Itertools;
use tokio::sync::Semaphore;

use super::aggregate::{Aggregate, Aggregator, Input};
use super::reader::{Projected, Selection};
use super::time_buckets::{dimensions_of, dimensions_of_filter};
use super::{add, from_segment};

/// A tree that costs more than scanning this many rows may lose to a selective filter, which is then tried first.
const ALWAYS_CHEAP: usize = 4096;

/// Trees are rebuilt one at a time, so that they take one core at most.
static REBUILDING: Semaphore = Semaphore::const_new(1);

/// How an aggregate is read from the totals of a measure.
#[derive(Clone)]
enum Reading {
    Count,
    /// As DataFusion's `sum` takes it, in a LONG or a DOUBLE.
    Sum(DataType),
    SumLong,
    Average,
    /// Its function is given the least values, the greatest or both, in this type.
    Extremes(&'static [bool], DataType),
}

enum Part {
    Rows,
    /// With the measure's place in the question.
    Measure(usize, Reading),
    /// It reads only dimensions, and repeated values do not change it. So it is given one row of each cell.
    Dimensions(Projected),
}

pub(super) struct StarTreePlan {
    table: Arc<Table>,
    question: Question,
    /// For each aggregate, with its `FILTER`.
    parts: Vec<(Part, Option<Projected>)>,
}

impl StarTreePlan {
    /// `None` unless one of the table's trees fits. The expressions are as `Aggregation::new` takes them.
    pub fn new(
        selection: &Selection,
        keys: &[Arc<dyn PhysicalExpr>],
        aggregates: &[Aggregate],
        input: &Schema,
        places: &[usize],
    ) -> Option<Self> {
        let table = &selection.table;
        if table.star_trees.is_empty() || selection.every_version || selection.key_rows.is_some() {
            return None;
        }
        let mut question = Question { dimensions: dimensions_of_filter(&selection.filter), ..Question::default() };
        question.dimensions.extend(keys.iter().flat_map(|key| dimensions_of(key, places)));
        let over_dimensions = |expressions: &[Arc<dyn PhysicalExpr>], question: &mut Question| {
            question.dimensions.extend(expressions.iter().flat_map(|expr| dimensions_of(expr, places)));
            let is_stable = !expressions.iter().any(is_volatile);
            Projected::new(expressions, input, |column| places[column]).ok().filter(|_| is_stable)
        };
        let is_measure = |column: &usize| table.star_trees.iter().any(|tree| tree.measures.contains(column));
        let mut parts = Vec::new();
        for aggregate in aggregates {
            let part = match reading(aggregate, input, places).filter(|(column, _)| is_measure(column)) {
                _ if aggregate.counts_rows() => Part::Rows,
                Some((column, reading)) => {
                    question.extremes.extend(matches!(reading, Reading::Extremes(..)).then_some(column));
                    let place = question.measures.iter().position(|&had| had == column).unwrap_or_else(|| {
                        question.measures.push(column);
                        question.measures.len() - 1
                    });
                    Part::Measure(place, reading)
                }
                None if ignores_repeats(aggregate) => {
                    Part::Dimensions(over_dimensions(&aggregate.function.expressions(), &mut question)?)
                }
                None => return None,
            };
            let filter = match &aggregate.filter {
                Some(filter) => Some(over_dimensions(std::slice::from_ref(filter), &mut question)?),
                None => None,
            };
            parts.push((part, filter));
        }
        let fits = table.star_trees.iter().any(|tree| question.fits(tree));
        fits.then(|| Self { table: table.clone(), question, parts })
    }

    /// Gives `aggregator` what the segment's tree holds, and returns the rows that are left to scan.
    pub fn aggregate(&self, selection: &Selection, place: usize, aggregator: &mut Aggregator) -> Result<RowSet> {
        let (view, filter) = (&selection.snapshot.segments[place], &selection.filter);
        let read = view.read_star_tree(&self.question).map_err(from_segment)?;
        rebuild_if_stale(view);
        let may_lose = !selection.conditions.is_empty() && read.as_ref().is_some_and(|read| read.cost > ALWAYS_CHEAP);
        let selected = may_lose.then(|| selection.rows(place)).transpose()?;
        let read = read.filter(|read| selected.as_ref().is_none_or(|rows| rows.count() > read.cost));
        let Some(mut summary) = read.map_or(Ok(None), |read| read.summarise()).map_err(from_segment)? else {
            return selected.map_or_else(|| selection.rows(place), Ok);
        };
        let mut rows = summary.rows();
        // A cell's row may no longer be live, but a live row has its values, so the filter fails on no new ones.
        let tested = [&mut rows, &mut summary.rest].map(|rows| filter.narrow(&view.segment, rows));
        let scanned = tested.into_iter().sum::<Result<u64, _>>().map_err(from_segment)?;
        if selected.is_none() {
            selection.note_processed(place, !rows.is_empty() || !summary.rest.is_empty(), scanned);
        }
        aggregator.start_groups(&view.segment, rows.count())?;
        let columns = self.question.dimensions.iter().map(|dimension| dimension.column).collect_vec();
        let mut batches = SegmentBatches::new(rows);
        while let Some(rows) = batches.next(&view.segment, &columns).map_err(from_segment)? {
            add(&selection.stats.num_docs_scanned, rows.len());
            let cells = Cells { selection, segment: &view.segment, summary: &summary, rows: &rows };
            aggregator.feed(&view.segment, &rows, cells.inputs(&self.parts)?)?;
        }
        Ok(summary.rest)
    }
}

impl fmt::Display for StarTreePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |dimension: &Dimension| dimension.name(&self.table.columns);
        let trees = self.table.star_trees.iter().filter(|tree| self.question.fits(tree));
        let trees = trees.map(|tree| format!("star_tree({})", tree.dimensions.iter().map(name).format(", ")));
        write!(f, "{}", trees.format(" or "))
    }
}

/// The column that an aggregate totals, and how.
fn reading(aggregate: &Aggregate, input: &Schema, places: &[usize]) -> Option<(usize, Reading)> {
    let (column, argument) = aggregate.column_of_words(input).filter(|_| !aggregate.function.is_distinct())?;
    let reading = match (aggregate.function.fun().name(), &argument) {
        ("count", _) => Reading::Count,
        ("sum", DataType::Int64 | DataType::Float64) => Reading::Sum(argument),
        ("sumLong", DataType::Int32 | DataType::Int64) => Reading::SumLong,
        ("avg", DataType::Float64) => Reading::Average,
        ("min", _) => Reading::Extremes(&[false], argument),
        ("max", _) => Reading::Extremes(&[true], argument),
        ("minMaxRange", _) => Reading::Extremes(&[false, true], argument),
        _ => return None,
    };
    Some((places[column], reading))
}

fn ignores_repeats(Aggregate { function, .. }: &Aggregate) -> bool {
    let name = function.fun().name();
    function.is_distinct() || matches!(name, "min" | "max" | "minMaxRange") || name.contains("distinct")
}

/// The query that finds a tree stale does not wait for the new one.
fn rebuild_if_stale(view: &SegmentView) {
    if view.has_stale_star_tree()
        && let Ok(turn) = REBUILDING.try_acquire()
    {
        let view = view.clone();
        // It fails only if a column cannot be read, which any scan of that column reports.
        tokio::task::spawn_blocking(move || drop((view.rebuild_star_trees(), turn)));
    }
}

/// A batch of cells that passed the filter.
struct Cells<'a> {
    selection: &'a Selection,
    segment: &'a Segment,
    summary: &'a Summary,
    rows: &'a [u32],
}

impl Cells<'_> {
    /// What to give each aggregate, by its place.
    fn inputs(&self, parts: &[(Part, Option<Projected>)]) -> Result<Vec<(usize, Input)>> {
        let (cells, mut inputs) = (self.summary.cells_of(self.rows), Vec::new());
        let evaluate = |projected: &Projected| projected.evaluate_all(self.selection, self.segment, self.rows);
        for (place, (part, filter)) in parts.iter().enumerate() {
            let filter = filter.as_ref().map(evaluate).transpose()?.and_then(|mut arrays| arrays.pop());
            let holds = filter.as_ref().map(AsArray::as_boolean);
            let is_wanted = |at| holds.is_none_or(|holds| holds.is_valid(at) && holds.value(at));
            let (totals, reading) = match part {
                Part::Rows => {
                    let count = |(at, &cell)| if is_wanted(at) { self.summary.count(cell) } else { 0 };
                    let counts = Int64Array::from_iter_values(cells.iter().enumerate().map(count));
                    inputs.push((place, Input::States(vec![Arc::new(counts)])));
                    continue;
                }
                Part::Dimensions(arguments) => {
                    inputs.push((place, Input::Values(evaluate(arguments)?, filter.clone())));
                    continue;
                }
                Part::Measure(measure, reading) => (self.summary.totals(*measure, &cells, is_wanted), reading),
            };
            let states: Vec<ArrayRef> = match reading {
                Reading::Count => vec![Arc::new(Int64Array::from_iter_values(totals.counts()))],
                Reading::Sum(DataType::Int64) => {
                    vec![Arc::new(Int64Array::from_iter(totals.exact_sums().map(|sum| Some(sum? as i64))))]
                }
                Reading::Sum(_) => vec![Arc::new(totals.double_sums())],
                Reading::SumLong => {
                    let saved = |sum: Option<i128>| sum.map_or(Vec::new(), |sum| sum.to_le_bytes().to_vec());
                    vec![Arc::new(LargeBinaryArray::from_iter_values(totals.exact_sums().map(saved)))]
                }
                Reading::Average => {
                    let counts = UInt64Array::new(totals.counts().map(i64::cast_unsigned).collect(), totals.nulls());
                    vec![Arc::new(counts), Arc::new(totals.double_sums())]
                }
                Reading::Extremes(ends, data_type) => {
                    for &greatest in *ends {
                        let values = cast(&totals.extremes(greatest).map_err(from_segment)?, data_type)?;
                        inputs.push((place, Input::Values(vec![values], None)));
                    }
                    continue;
                }
            };
            inputs.push((place, Input::States(states)));
        }
        Ok(inputs)
    }
}
