//! `COUNT(DISTINCT integer)` with no groups. Values pile up and are made distinct in bulk, through a bitmap where
//! they lie close together, which is several times as fast as a hash set.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, Expr, ExprSchemable, Signature, SimpleAggregateUDF, Volatility,
};
use gamay_segment::RowSet;

/// Below this, piling up costs less memory than it saves time.
const LEAST_PILE: usize = 1 << 20;

pub(crate) fn count_distinct_integers() -> Arc<AggregateUDF> {
    static FUNCTION: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
        let state = Field::new("values", DataType::new_large_list(DataType::Int64, true), true);
        let function = SimpleAggregateUDF::new_with_signature(
            "count_distinct_integers",
            Signature::any(1, Volatility::Immutable),
            DataType::Int64,
            Arc::new(|_| Ok(Box::<DistinctIntegers>::default())),
            vec![Arc::new(state)],
        );
        Arc::new(function.into())
    });
    FUNCTION.clone()
}

/// The faster form of `call`, if it has one.
pub(crate) fn counting_distinct_integers(call: &Expr, input: &DFSchema) -> Option<Expr> {
    let AggregateFunction { func, params } = match call {
        Expr::Alias(alias) => return counting_distinct_integers(&alias.expr, input),
        Expr::AggregateFunction(call) => call,
        _ => return None,
    };
    let [argument] = &params.args[..] else { return None };
    let is_integer = matches!(argument.get_type(input).ok()?, DataType::Int32 | DataType::Int64);
    let faster = || {
        AggregateFunction::new_udf(
            count_distinct_integers(),
            params.args.clone(),
            false,
            params.filter.clone(),
            Vec::new(),
            None,
        )
    };
    (func.name() == "count" && params.distinct && is_integer).then(|| Expr::AggregateFunction(faster()))
}

#[derive(Debug, Default)]
struct DistinctIntegers {
    values: Vec<i64>,
    /// How many there were when they were last made distinct.
    distinct: usize,
}

impl DistinctIntegers {
    fn add(&mut self, values: &Int64Array) {
        match values.nulls() {
            None => self.values.extend_from_slice(values.values()),
            Some(_) => self.values.extend(values.iter().flatten()),
        }
        if self.values.len() > LEAST_PILE.max(2 * self.distinct) {
            self.make_distinct(self.bounds());
        }
    }

    fn bounds(&self) -> (i64, i64) {
        self.values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)))
    }

    fn make_distinct(&mut self, (min, max): (i64, i64)) {
        if max.abs_diff(min) < (self.values.len() as u64 * 64).min(u32::MAX.into()) {
            let present = RowSet::of((max - min) as usize + 1, self.values.drain(..).map(|value| (value - min) as u32));
            present
                .batches()
                .for_each(|batch| self.values.extend(batch.into_iter().map(|offset| min + i64::from(offset))));
        } else {
            self.values.sort_unstable();
            self.values.dedup();
        }
        self.distinct = self.values.len();
    }
}

impl Accumulator for DistinctIntegers {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(cast(&values[0], &DataType::Int64)?.as_primitive());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i64>().iter().flatten().for_each(|values| self.add(values.as_primitive::<Int64Type>()));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        // A state may cross the network, so it sheds its repeats where they are sure to be most of it.
        let (min, max) = self.bounds();
        if max.abs_diff(min) < self.values.len() as u64 / 2 {
            self.make_distinct((min, max));
        }
        let (item, values) =
            (Field::new_list_field(DataType::Int64, true), Int64Array::from(std::mem::take(self).values));
        let list =
            LargeListArray::new(Arc::new(item), OffsetBuffer::from_lengths([values.len()]), Arc::new(values), None);
        Ok(vec![ScalarValue::LargeList(Arc::new(list))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.make_distinct(self.bounds());
        Ok(ScalarValue::Int64(Some(self.distinct as i64)))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<i64>()
    }
}
