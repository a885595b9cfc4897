//! `min` and `max`: DataFusion's, but for floats in groups. There it starts from the largest finite number, which an
//! infinity never replaces, and lets the order of the rows decide whether NaN wins.

use std::sync::Arc;

use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float32Type, Float64Type};
use datafusion::common::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, SetMonotonicity, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

pub(super) fn functions() -> [Arc<AggregateUDF>; 2] {
    [min_udaf(), max_udaf()].map(|function| Arc::new(Extreme(function).into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme(Arc<AggregateUDF>);

impl Extreme {
    fn in_total_order<T: ArrowPrimitiveType + Send>(&self) -> Box<dyn GroupsAccumulator> {
        let least = |held: &mut T::Native, new: T::Native| *held = if new.is_lt(*held) { new } else { *held };
        let greatest = |held: &mut T::Native, new: T::Native| *held = if new.is_gt(*held) { new } else { *held };
        let (bottom, top) = (T::Native::MIN_TOTAL_ORDER, T::Native::MAX_TOTAL_ORDER);
        match self.is_descending() {
            Some(true) => {
                Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, greatest).with_starting_value(bottom))
            }
            _ => Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, least).with_starting_value(top)),
        }
    }
}

impl AggregateUDFImpl for Extreme {
    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match args.return_type() {
            DataType::Float32 => Ok(self.in_total_order::<Float32Type>()),
            DataType::Float64 => Ok(self.in_total_order::<Float64Type>()),
            _ => self.0.create_groups_accumulator(args),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.create_sliding_accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn is_descending(&self) -> Option<bool> {
        self.0.is_descending()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn set_monotonicity(&self, data_type: &DataType) -> SetMonotonicity {
        self.0.inner().set_monotonicity(data_type)
    }
}
