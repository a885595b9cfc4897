//! The first phase of an aggregation, inside segments. It feeds DataFusion's own accumulators, and gives their
//! states to DataFusion's final phase, which merges threads and spills.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, filter};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_plan::PhysicalExpr;
use gamay_segment::{RowSet, Segment};
use itertools::Itertools;

use super::grouping::Grouping;
use super::predicate::keeps_order;
use super::reader::{Projected, Selection, batch_of};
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
}

impl Aggregation {
    /// The expressions are written over `input`, whose columns are at `places` in the table's schema.
    pub fn new(
        keys: &[Arc<dyn PhysicalExpr>],
        aggregates: Vec<Aggregate>,
        input: &Schema,
        places: &[usize],
    ) -> Result<Self> {
        let arguments =
            aggregates.iter().flat_map(|each| each.function.expressions().into_iter().chain(each.filter.clone()));
        let arguments = Projected::new(&arguments.collect_vec(), input, |column| places[column])?;
        let shortcuts = aggregates.iter().map(|aggregate| aggregate.shortcut(input, places)).collect::<Option<_>>();
        let shortcuts = shortcuts.filter(|_| keys.is_empty()).unwrap_or_default();
        Ok(Self { keys: Projected::new(keys, input, |column| places[column])?, arguments, aggregates, shortcuts })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.keys.columns.iter().chain(&self.arguments.columns).copied()
    }

    /// Splits evaluated `arguments` into each aggregate's values and filter.
    fn split<'a>(&'a self, mut arrays: &'a [ArrayRef]) -> impl Iterator<Item = (&'a [ArrayRef], Option<&'a ArrayRef>)> {
        self.aggregates.iter().map(move |aggregate| {
            let values = arrays.split_off(..aggregate.function.expressions().len()).unwrap_or_default();
            (values, aggregate.filter.as_ref().and_then(|_| arrays.split_off_first()))
        })
    }
}

impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.aggregates.iter().map(|aggregate| aggregate.function.name());
        write!(f, "group_by=[{}], aggregate=[{}]", self.keys.expressions.iter().format(", "), names.format(", "))?;
        f.write_str(if self.shortcuts.is_empty() { "" } else { " from bitmaps and page bounds" })
    }
}

impl Aggregate {
    fn shortcut(&self, input: &Schema, places: &[usize]) -> Option<Shortcut> {
        let [argument] = &self.function.expressions()[..] else { return None };
        let descending = match (self.function.fun().name(), &self.filter) {
            ("count", None) if !self.function.is_distinct() => {
                return argument
                    .downcast_ref::<Literal>()
                    .filter(|one| !one.value().is_null())
                    .map(|_| Shortcut::Count);
            }
            ("min", None) => false,
            ("max", None) => true,
            _ => return None,
        };
        let column = argument.downcast_ref::<CastExpr>().map_or(argument, CastExpr::expr).downcast_ref::<Column>()?;
        let (stored, result) = (input.field(column.index()), argument.data_type(input).ok()?);
        let options = SortOptions { descending, nulls_first: false };
        let top = TopN { column: places[column.index()], options, count: 1, keeps_ties: false };
        (super::fuse::has_words(stored) && keeps_order(stored.data_type(), &result)).then_some(Shortcut::Extreme(top))
    }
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
                let grouping = Grouping::new(Arc::new(Schema::new(schema.fields()[..keys].to_vec())))?;
                Accumulators::Grouped(grouping, functions.map(groups_accumulator).try_collect()?)
            }
        };
        Ok(Self { aggregation, selection, schema, accumulators, memory })
    }

    /// Returns whether the segment's rows must still be fed to [`Aggregator::update`].
    pub fn start_segment(&mut self, segment: &Segment, rows: &RowSet) -> Result<bool> {
        let Self { aggregation, selection, .. } = self;
        let accumulators = match &mut self.accumulators {
            Accumulators::Grouped(grouping, _) => {
                return grouping.start_segment(&aggregation.keys, selection, segment, rows.count()).map(|()| true);
            }
            Accumulators::Single(_) if aggregation.shortcuts.is_empty() => return Ok(true),
            Accumulators::Single(accumulators) => accumulators,
        };
        let count = rows.count();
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
        let Self { aggregation, selection, .. } = self;
        let arguments = aggregation.arguments.evaluate_all(selection, segment, rows)?;
        match &mut self.accumulators {
            Accumulators::Single(accumulators) => {
                for (accumulator, (values, wanted)) in accumulators.iter_mut().zip(aggregation.split(&arguments)) {
                    let keep = |values: &ArrayRef| {
                        wanted.map_or(Ok(values.clone()), |wanted| filter(values, wanted.as_boolean()))
                    };
                    accumulator.update_batch(&values.iter().map(keep).collect::<Result<Vec<_>, _>>()?)?;
                }
                Ok(true)
            }
            Accumulators::Grouped(grouping, accumulators) => {
                grouping.assign(&aggregation.keys, selection, segment, rows)?;
                for (accumulator, (values, wanted)) in accumulators.iter_mut().zip(aggregation.split(&arguments)) {
                    let wanted = wanted.map(AsArray::as_boolean);
                    accumulator.update_batch(values, &grouping.numbers, wanted, grouping.len())?;
                }
                Ok(!accumulators.is_empty() || !grouping.has_seen_every_code())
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
