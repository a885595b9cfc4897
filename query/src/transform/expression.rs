//! One SQL expression, planned once and evaluated on batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use chrono::Utc;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, DataFusionError, TableReference};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;

use crate::dialect::convert;
use crate::planner::{logical_expression, physical_expression};
use crate::result_schema::result_type;
use crate::{ErrorCode, QueryError};

#[derive(Debug)]
pub struct Expression {
    plan: Plan,
    data_type: DataType,
    inputs: Vec<usize>,
}

#[derive(Debug)]
enum Plan {
    Ready(Arc<dyn PhysicalExpr>),
    /// Finished for each batch, so that `now()` moves on.
    ReadsClock(Box<Expr>, DFSchemaRef),
}

/// Plans `sql` over batches with the schema `input`, as a query with single-stage meanings would.
///
/// Fields named `old.x` and `new.x` are written just so, with or without quotes.
pub fn compile(sql: &str, input: &Schema) -> Result<Expression, QueryError> {
    let fields = input.fields().iter().map(|field| (None::<TableReference>, field.clone())).collect();
    let schema = Arc::new(DFSchema::new_with_metadata(fields, Default::default()).map_err(invalid)?);
    let expr = logical_expression(sql, &schema)?;
    let data_type = result_type(&expr.get_type(&*schema).map_err(invalid)?);
    let mut inputs: Vec<_> = expr.column_refs().iter().filter_map(|it| schema.maybe_index_of_column(it)).collect();
    inputs.sort_unstable();
    let reads_clock = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable))
    };
    let plan = match expr.exists(reads_clock).map_err(invalid)? {
        true => Plan::ReadsClock(Box::new(expr), schema),
        false => Plan::Ready(physical_expression(&expr, &schema).map_err(invalid)?),
    };
    let expression = Expression { plan, data_type, inputs };
    // A bad pattern or unit fails here, rather than on every row.
    expression.run(&RecordBatch::new_empty(Arc::new(input.clone()))).map_err(invalid)?;
    Ok(expression)
}

fn invalid(error: DataFusionError) -> QueryError {
    QueryError::invalid(QueryError::from_datafusion(&error, ErrorCode::Validation).message)
}

impl Expression {
    /// The type of the results: that of some column, or `Null`.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The places of the fields that it reads, ascending.
    pub fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    /// A value for each row. One bad row fails the batch.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef, QueryError> {
        self.run(rows).map_err(|error| QueryError::from_datafusion(&error, ErrorCode::Execution))
    }

    fn run(&self, rows: &RecordBatch) -> Result<ArrayRef, DataFusionError> {
        let values = match &self.plan {
            Plan::Ready(expr) => expr.evaluate(rows)?,
            Plan::ReadsClock(expr, schema) => {
                let context = SimplifyContext::builder().with_schema(schema.clone());
                let simplifier = ExprSimplifier::new(context.with_query_execution_start_time(Some(Utc::now())).build());
                physical_expression(&simplifier.simplify(Expr::clone(expr))?, schema)?.evaluate(rows)?
            }
        };
        convert(&values.into_array(rows.num_rows())?, &self.data_type)
    }
}
