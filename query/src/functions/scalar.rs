//! Makes a DataFusion scalar function out of a list of parameters and a closure.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow::compute::{concat, partition};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::call::{Call, Operand, check_batch_size};
use super::parameter::{Param, Params, Settings};
use super::{convert, within};

type Kernel = dyn Fn(&Call) -> Result<ArrayRef> + Send + Sync;
type Preimage = dyn Fn(&Settings, i64) -> Option<Range<i64>> + Send + Sync;

/// The type of a function's result. What its kernel returns is converted to it.
#[derive(Clone)]
pub(super) enum Returns {
    Always(DataType),
    /// From the types of the converted arguments, and the settings that are literals.
    Depends(fn(&[DataType], &Settings) -> Result<DataType>),
}

impl Returns {
    pub const FIRST_ARGUMENT: Self = Self::Depends(|types, _| Ok(types[0].clone()));

    pub fn resolve(&self, types: &[DataType], settings: &Settings) -> Result<DataType> {
        match self {
            Self::Always(data_type) => Ok(data_type.clone()),
            Self::Depends(resolve) => resolve(types, settings),
        }
    }
}

impl From<DataType> for Returns {
    fn from(data_type: DataType) -> Self {
        Self::Always(data_type)
    }
}

#[derive(Clone)]
pub(super) struct Scalar {
    pub name: String,
    pub other_names: Vec<String>,
    pub params: Params,
    returns: Returns,
    kernel: Arc<Kernel>,
    preimage: Option<Arc<Preimage>>,
    now: Option<i64>,
    signature: Signature,
}

pub(super) fn scalar(
    name: impl Into<String>,
    required: &[Param],
    returns: impl Into<Returns>,
    kernel: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Scalar {
    Scalar {
        name: name.into(),
        other_names: Vec::new(),
        params: Params::new(required),
        returns: returns.into(),
        kernel: Arc::new(kernel),
        preimage: None,
        now: None,
        signature: Signature::user_defined(Volatility::Immutable),
    }
}

impl Scalar {
    pub fn optional(mut self, optional: &[Param]) -> Self {
        self.params.add_optional(optional);
        self
    }

    pub fn variadic(mut self) -> Self {
        self.params.repeat_last();
        self
    }

    pub fn also(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.other_names.extend(names.into_iter().map(Into::into));
        self
    }

    /// The kernel reads [`Call::now`], which the optimizer fixes once for each query.
    pub fn reads_clock(mut self) -> Self {
        self.signature.volatility = Volatility::Stable;
        self
    }

    /// The function never falls as its time argument rises, and `preimage` gives the times that have one result.
    /// A filter on the result then becomes a range on the column, which prunes segments and uses indexes.
    pub fn monotone(mut self, preimage: impl Fn(&Settings, i64) -> Option<Range<i64>> + Send + Sync + 'static) -> Self {
        self.preimage = Some(Arc::new(preimage));
        self
    }

    fn at_time(&self, now_ms: i64) -> ScalarUDF {
        Self { now: Some(now_ms), signature: Signature::user_defined(Volatility::Immutable), ..self.clone() }.into()
    }

    fn time_argument(&self, count: usize) -> Option<usize> {
        (0..count).find(|&index| self.params.get(index) == Param::Time)
    }

    fn evaluate(&self, arguments: &[ColumnarValue], row_count: usize, returns: &DataType) -> Result<ArrayRef> {
        let mut operands = Vec::with_capacity(arguments.len());
        let mut varying_settings = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let constant = matches!(argument, ColumnarValue::Scalar(_));
            let param = self.params.get(index);
            let values = param.convert(&argument.to_array(1)?)?;
            if param == Param::Setting && !constant {
                varying_settings.push(values.clone());
            }
            operands.push(Operand { values, constant });
        }
        if varying_settings.is_empty() {
            return self.run(operands, row_count, returns);
        }
        let (mut results, mut bytes) = (vec![new_empty_array(returns)], 0);
        for rows in partition(&varying_settings)?.ranges() {
            let slice = |operand: &Operand| match operand.constant {
                true => operand.clone(),
                false => Operand { values: operand.values.slice(rows.start, rows.len()), constant: false },
            };
            let result = self.run(operands.iter().map(slice).collect(), rows.len(), returns)?;
            bytes += result.to_data().get_slice_memory_size()?;
            check_batch_size(bytes)?;
            results.push(result);
        }
        Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// Runs the kernel over rows that share their settings.
    fn run(&self, operands: Vec<Operand>, row_count: usize, returns: &DataType) -> Result<ArrayRef> {
        let mut constants = vec![None; operands.len()];
        for (index, operand) in operands.iter().enumerate() {
            if self.params.get(index) == Param::Setting {
                if operand.values.is_null(0) {
                    return Ok(new_null_array(returns, row_count));
                }
                constants[index] = Some(ScalarValue::try_from_array(&operand.values, 0)?);
            }
        }
        let settings = self.params.settings(constants.iter().map(Option::as_ref))?;
        let results = (self.kernel)(&Call { operands, settings, row_count, now: self.now })?;
        Ok(normalize_float_zero(&convert::to(&results, returns)?))
    }

    fn result_type(&self, given: &[DataType], settings: &Settings) -> Result<DataType> {
        self.params.check(&self.name, given)?;
        let types: Vec<_> = given.iter().enumerate().map(|(at, given)| self.params.get(at).type_for(given)).collect();
        self.returns.resolve(&types, settings).map_err(|error| within(&self.name, error))
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Arguments are checked with the result's type, where DataFusion passes the error on as it is.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.result_type(given, &Settings::default())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let given: Vec<_> = args.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let settings = match self.returns {
            Returns::Always(_) => Settings::default(),
            Returns::Depends(_) => self.params.settings(args.scalar_arguments.iter().copied())?,
        };
        Ok(Arc::new(Field::new(&self.name, self.result_type(&given, &settings)?, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let row_count = if constant { 1 } else { call.number_rows };
        let values =
            self.evaluate(&call.args, row_count, call.return_type()).map_err(|error| within(&self.name, error))?;
        Ok(if constant { ScalarValue::try_from_array(&values, 0)?.into() } else { values.into() })
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match context.query_execution_start_time() {
            Some(start) if self.signature.volatility == Volatility::Stable => {
                ExprSimplifyResult::Simplified(self.at_time(start.timestamp_millis()).call(args))
            }
            _ => ExprSimplifyResult::Original(args),
        })
    }

    fn preimage(&self, args: &[Expr], result: &Expr, context: &SimplifyContext) -> Result<PreimageResult> {
        let find = || {
            let (preimage, time) = (self.preimage.as_ref()?, self.time_argument(args.len())?);
            let (ScalarValue::Int64(Some(result)) | ScalarValue::TimestampMillisecond(Some(result), None)) =
                result.as_literal()?
            else {
                return None;
            };
            let is_known =
                |(index, arg): (usize, &Expr)| index == time || arg.as_literal().is_some_and(|v| !v.is_null());
            args.iter().enumerate().all(is_known).then_some(())?;
            let times = preimage(&self.params.settings(args.iter().map(Expr::as_literal)).ok()?, *result)?;
            let column_type = context.get_data_type(&args[time]).ok().filter(holds_millis)?;
            let bound = |millis: i64| ScalarValue::from(millis).cast_to(&column_type).ok();
            let interval = Box::new(Interval::try_new(bound(times.start)?, bound(times.end)?).ok()?);
            Some(PreimageResult::Range { expr: args[time].clone(), interval })
        };
        Ok(find().unwrap_or(PreimageResult::None))
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        // A further argument may be a zone whose clocks go back.
        Ok(match (self.time_argument(inputs.len()), inputs.split_last()) {
            (Some(index), Some((time, settings)))
                if self.preimage.is_some()
                    && index == settings.len()
                    && holds_millis(&time.range.data_type())
                    && settings.iter().all(|setting| setting.sort_properties == SortProperties::Singleton) =>
            {
                time.sort_properties
            }
            _ => SortProperties::Unordered,
        })
    }
}

/// The time that the optimizer has fixed for a function that reads the clock.
pub(crate) fn fixed_time(function: &ScalarUDF) -> Option<i64> {
    function.inner().downcast_ref::<Scalar>()?.now
}

/// `function` with that [`fixed_time`].
pub(crate) fn at_time(function: &ScalarUDF, now_ms: i64) -> Option<ScalarUDF> {
    Some(function.inner().downcast_ref::<Scalar>()?.at_time(now_ms))
}

fn holds_millis(data_type: &DataType) -> bool {
    [DataType::Int64, convert::TIMESTAMP].contains(data_type)
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kernel, &other.kernel) && self.now == other.now
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
