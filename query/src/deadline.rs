//! When a query must stop, and how the operators that could run on without a pause are made to notice.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;

use crate::{ErrorCode, QueryError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Deadline {
    pub started: Instant,
    pub timeout: Duration,
}

impl Deadline {
    pub fn remaining(self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    pub fn check(self) -> Result<(), QueryError> {
        if self.remaining().is_zero() { Err(self.error()) } else { Ok(()) }
    }

    pub fn error(self) -> QueryError {
        let millis = self.timeout.as_millis();
        let message = format!("the query timed out after {millis} ms: narrow it, or raise `timeoutMs`");
        QueryError::new(ErrorCode::Timeout, message)
    }

    /// A join whose filter rejects pair after pair reads and gives nothing for long, so the filter checks the time.
    pub fn checked_in_joins(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let checked = plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Join(mut join) if join.filter.is_some() => {
                join.filter = join.filter.map(|filter| ScalarUDF::from(self).call(Vec::new()).and(filter));
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(checked?.data)
    }
}

/// True, or an error once the time is up.
impl ScalarUDFImpl for Deadline {
    fn name(&self) -> &str {
        "in_time"
    }

    fn signature(&self) -> &Signature {
        static NO_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| Signature::nullary(Volatility::Volatile));
        &NO_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.check()?;
        Ok(ScalarValue::from(true).into())
    }
}

/// DataFusion yields by the batches that it reads, but a join can make any number of batches out of one.
pub(crate) fn with_yielding_joins(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrapped = plan.transform_up(|node| match node.name().ends_with("JoinExec") {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        false => Ok(Transformed::no(node)),
    });
    Ok(wrapped?.data)
}
