//! The first phase of an aggregation, inside segments. It feeds DataFusion's own accumulators, and gives their
//! states to DataFusion's final phase, which merges threads and spills.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, filter};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_plan::PhysicalExpr;
use gamay_segment::{RowSet, Segment};
use gamay_spec::Dimension;
use itertools::Itertools;

use super::grouping::Grouping;
use super::predicate::keeps_order;
use super::reader::{Projected, Selection, batch_of};
use super::star_tree::StarTreePlan;
use super::time_buckets::indexed_buckets;
use super::top::{Leaders, TopN};
use super::{add, from_segment};

/// A thread hands its groups on once they take this much, so that the final phase, which can spill, holds the rest.
const MOST_PARTIAL_BYTES: usize = 32 << 20;

pub(super) struct Aggregate {
    pub function: Arc<AggregateFunctionExpr>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
}

/// How an aggregate with no groups is answered without reading every row.
#[derive(Clone, Copy)]
enum Shortcut {
    Count,
    Extreme(TopN),
}

pub(super) struct Aggregation {
    keys: Projected,
    /// Each aggregate's arguments, then its filter if it has one.
    arguments: Projected,
    aggregates: Vec<Aggregate>,
    /// One for each aggregate, or none at all.
    shortcuts: Vec<Shortcut>,
    /// The key columns that a timestamp index groups, with their names.
    buckets: Vec<(Dimension, String)>,
    star_tree: Option<Arc<StarTreePlan>>,
}

impl Aggregation {
    /// The expressions are written over `input`, whose columns are at `places` in the table's schema.
    pub fn new(
        selection: &Selection,
        keys: &[Arc<dyn PhysicalExpr>],
        aggregates: Vec<Aggregate>,
        input: &Schema,
        places: &[usize],
    ) -> Result<Self> {
        let arguments =
            aggregates.iter().flat_map(|each| each.function.expressions().into_iter().chain(each.filter.clone()));
        let arguments = Projected::new(&arguments.collect_vec(), input, |column| places[column])?;
        let shortcuts = aggregates.iter().map(|aggregate| aggregate.shortcut(input, places)).collect::<Option<_>>();
        let shortcuts: Vec<_> = shortcuts.filter(|_| keys.is_empty()).unwrap_or_default();
        let is_instant = !shortcuts.is_empty() && selection.conditions.is_empty();
        let star_tree =
            StarTreePlan::new(selection, keys, &aggregates, input, places).filter(|_| !is_instant).map(Arc::new);
        let (buckets, keys) =
            (indexed_buckets(&selection.table, keys, places), Projected::new(keys, input, |column| places[column])?);
        Ok(Self { keys, arguments, aggregates, shortcuts, buckets, star_tree })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.keys.columns.iter().chain(&self.arguments.columns).copied()
    }

    /// Splits evaluated `arguments` into each aggregate's values and filter.
    fn split(&self, arrays: Vec<ArrayRef>) -> Vec<(usize, Input)> {
        let mut arrays = arrays.into_iter();
        let input = |aggregate: &Aggregate| {
            let values = arrays.by_ref().take(aggregate.function.expressions().len()).collect();
            Input::Values(values, aggregate.filter.as_ref().and_then(|_| arrays.next()))
        };
        self.aggregates.iter().map(input).enumerate().collect()
    }
}

impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.aggregates.iter().map(|aggregate| aggregate.function.name());
        write!(f, "group_by=[{}], aggregate=[{}]", self.keys.expressions.iter().format(", "), names.format(", "))?;
        self.buckets.iter().try_for_each(|(_, name)| write!(f, " by timestamp_index({name})"))?;
        match &self.star_tree {
            Some(star_tree) => write!(f, " from {star_tree}"),
            None => f.write_str(if self.shortcuts.is_empty() { "" } else { " from bitmaps and page bounds" }),
        }
    }
}

impl Aggregate {
    /// Whether it is `count(*)`, filtered or not.
    pub fn counts_rows(&self) -> bool {
        let is_constant = |argument: &Arc<dyn PhysicalExpr>| {
            argument.downcast_ref::<Literal>().is_some_and(|constant| !constant.value().is_null())
        };
        (self.function.fun().name(), self.function.is_distinct()) == ("count", false)
            && self.function.expressions().iter().all(is_constant)
    }

    /// The column of `input` that is its one argument, perhaps under a cast that keeps order, and the argument's type.
    pub fn column_of_words(&self, input: &Schema) -> Option<(usize, DataType)> {
        let [argument] = &self.function.expressions()[..] else { return None };
        let column = argument.downcast_ref::<CastExpr>().map_or(argument, CastExpr::expr).downcast_ref::<Column>()?;
        let (stored, result) = (input.field(column.index()), argument.data_type(input).ok()?);
        (super::fuse::has_words(stored) && keeps_order(stored.data_type(), &result)).then(|| (column.index(), result))
    }

    fn shortcut(&self, input: &Schema, places: &[usize]) -> Option<Shortcut> {
        let descending = match (self.function.fun().name(), &self.filter) {
            (_, None) if self.counts_rows() => return Some(Shortcut::Count),
            ("min", None) => false,
            ("max", None) => true,
            _ => return None,
        };
        let (column, options) =
            (places[self.column_of_words(input)?.0], SortOptions { descending, nulls_first: false });
        Some(Shortcut::Extreme(TopN { column, options, count: 1, keeps_ties: false }))
    }
}

/// What one aggregate is given for some rows.
pub(super) enum Input {
    /// Its arguments, and its filter.
    Values(Vec<ArrayRef>, Option<ArrayRef>),
    States(Vec<ArrayRef>),
}

enum Accumulators {
    Single(Vec<Box<dyn Accumulator>>),
    Grouped(Grouping, Vec<Box<dyn GroupsAccumulator>>),
}

/// One thread's share of an aggregation.
pub(super) struct Aggregator {
    aggregation: Arc<Aggregation>,
    selection: Arc<Selection>,
    schema: SchemaRef,
    accumulators: Accumulators,
    memory: MemoryReservation,
}

impl Aggregator {
    /// `schema` is that of the keys followed by the states.
    pub fn new(
        aggregation: Arc<Aggregation>,
        selection: Arc<Selection>,
        schema: SchemaRef,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let functions = aggregation.aggregates.iter().map(|aggregate| &aggregate.function);
        let accumulators = match aggregation.keys.expressions.len() {
            0 => Accumulators::Single(functions.map(|function| function.create_accumulator()).try_collect()?),
            keys => {
                let buckets = aggregation.buckets.iter().map(|&(time, _)| time).collect();
                let grouping = Grouping::new(Arc::new(Schema::new(schema.fields()[..keys].to_vec())), buckets)?;
                Accumulators::Grouped(grouping, functions.map(groups_accumulator).try_collect()?)
            }
        };
        Ok(Self { aggregation, selection, schema, accumulators, memory })
    }

    /// Takes what a star-tree holds of the segment at `place`, and gives the other rows that pass the filter.
    pub fn rows_to_scan(&mut self, place: usize) -> Result<RowSet> {
        match self.aggregation.star_tree.clone() {
            Some(star_tree) => star_tree.aggregate(&self.selection.clone(), place, self),
            None => self.selection.rows(place),
        }
    }

    /// Comes before that many rows of `segment` are fed.
    pub fn start_groups(&mut self, segment: &Segment, rows: usize) -> Result<()> {
        let Accumulators::Grouped(grouping, _) = &mut self.accumulators else { return Ok(()) };
        grouping.start_segment(&self.aggregation.keys, &self.selection, segment, rows)
    }

    /// Returns whether the segment's rows must still be fed to [`Aggregator::update`].
    pub fn start_segment(&mut self, segment: &Segment, rows: &RowSet) -> Result<bool> {
        let count = rows.count();
        if count == 0 {
            return Ok(false);
        }
        let Self { aggregation, selection, .. } = self;
        let accumulators = match &mut self.accumulators {
            Accumulators::Grouped(..) => return self.start_groups(segment, count).map(|()| true),
            Accumulators::Single(_) if aggregation.shortcuts.is_empty() => return Ok(true),
            Accumulators::Single(accumulators) => accumulators,
        };
        add(&selection.stats.num_docs_scanned, count);
        for (at, (accumulator, shortcut)) in accumulators.iter_mut().zip(&aggregation.shortcuts).enumerate() {
            match *shortcut {
                Shortcut::Count => accumulator.merge_batch(&[Arc::new(Int64Array::from(vec![count as i64]))])?,
                Shortcut::Extreme(top) => {
                    let best = Leaders::new(top).contenders(&*segment.column(top.column).map_err(from_segment)?, rows);
                    let arguments =
                        aggregation.arguments.evaluate_all(selection, segment, &best.iter().collect_vec())?;
                    accumulator.update_batch(&arguments[at..=at])?;
                }
            }
        }
        Ok(false)
    }

    /// Returns whether the rest of the segment can change the result.
    pub fn update(&mut self, segment: &Segment, rows: &[u32]) -> Result<bool> {
        let arguments = self.aggregation.arguments.evaluate_all(&self.selection, segment, rows)?;
        self.feed(segment, rows, self.aggregation.split(arguments))?;
        Ok(match &self.accumulators {
            Accumulators::Single(_) => true,
            Accumulators::Grouped(grouping, accumulators) => {
                !accumulators.is_empty() || !grouping.has_seen_every_code()
            }
        })
    }

    /// Gives aggregates, by their places, their inputs for `rows`. Each must get at least one.
    pub fn feed(&mut self, segment: &Segment, rows: &[u32], inputs: Vec<(usize, Input)>) -> Result<()> {
        match &mut self.accumulators {
            Accumulators::Single(accumulators) => inputs.into_iter().try_for_each(|(at, input)| match input {
                Input::Values(values, None) => accumulators[at].update_batch(&values),
                Input::Values(values, Some(wanted)) => {
                    let kept = values.iter().map(|values| filter(values, wanted.as_boolean()));
                    accumulators[at].update_batch(&kept.collect::<Result<Vec<_>, _>>()?)
                }
                Input::States(states) => accumulators[at].merge_batch(&states),
            }),
            Accumulators::Grouped(grouping, accumulators) => {
                grouping.assign(&self.aggregation.keys, &self.selection, segment, rows)?;
                let (groups, count) = (&grouping.numbers, grouping.len());
                inputs.into_iter().try_for_each(|(at, input)| match input {
                    Input::Values(values, wanted) => {
                        accumulators[at].update_batch(&values, groups, wanted.as_ref().map(AsArray::as_boolean), count)
                    }
                    Input::States(states) => accumulators[at].merge_batch(&states, groups, count),
                })
            }
        }
    }

    /// The states so far, if they have outgrown their memory.
    pub fn overflow(&mut self) -> Result<Option<RecordBatch>> {
        match &self.accumulators {
            Accumulators::Single(accumulators) => {
                self.memory.try_resize(accumulators.iter().map(|accumulator| accumulator.size()).sum())?;
                Ok(None)
            }
            Accumulators::Grouped(grouping, accumulators) => {
                let bytes =
                    grouping.heap_bytes() + accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>();
                if bytes <= MOST_PARTIAL_BYTES && self.memory.try_resize(bytes).is_ok() {
                    Ok(None)
                } else {
                    self.emit()
                }
            }
        }
    }

    pub fn emit(&mut self) -> Result<Option<RecordBatch>> {
        let (mut columns, mut rows) = (Vec::new(), 1);
        match &mut self.accumulators {
            Accumulators::Single(accumulators) => {
                for state in accumulators.iter_mut().map(|accumulator| accumulator.state()).flatten_ok() {
                    columns.push(state?.to_array()?);
                }
            }
            Accumulators::Grouped(grouping, _) if grouping.len() == 0 => return Ok(None),
            Accumulators::Grouped(grouping, accumulators) => {
                (rows, columns) = (grouping.len(), grouping.emit()?);
                for accumulator in accumulators {
                    columns.extend(accumulator.state(EmitTo::All)?);
                }
            }
        }
        self.memory.free();
        batch_of(&self.schema, columns, rows).map(Some)
    }
}

fn groups_accumulator(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if function.groups_accumulator_supported() {
        return function.create_groups_accumulator();
    }
    let function = function.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
}
