//! Stands in for the scan over segments until that is written.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ScalarUDF, TableProviderFilterPushDown, TableType, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;

use super::{ScanOptions, ScanStats, TableData};

#[derive(Debug)]
pub struct SnapshotTable(SchemaRef, Vec<arrow::array::RecordBatch>);

impl SnapshotTable {
    pub fn new(source: Arc<dyn TableData>, _: Arc<ScanStats>, _: ScanOptions) -> Self {
        let fields: Vec<_> = source.spec().columns.iter().map(|c| Field::new(&c.name, c.arrow_type(), true)).collect();
        Self(Arc::new(Schema::new(fields)), source.batches())
    }
}

#[async_trait::async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Exact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut partitions = vec![Vec::new(); session.config().target_partitions().min(self.1.len().max(1))];
        for (at, batch) in self.1.iter().enumerate() {
            let batch = match conjunction(filters.to_vec()) {
                Some(filter) => datafusion::physical_plan::filter::batch_filter(
                    batch,
                    &crate::planner::physical_expression(&filter, &DFSchema::try_from(self.0.clone())?)?,
                )?,
                None => batch.clone(),
            };
            let count = partitions.len();
            partitions[at % count].push(batch);
        }
        Ok(MemorySourceConfig::try_new_exec(&partitions, self.0.clone(), projection.cloned())?)
    }
}

pub fn json_match_udf() -> Arc<ScalarUDF> {
    let run = Arc::new(|_: &_| not_impl_err!("JSON_MATCH"));
    Arc::new(create_udf("json_match", vec![DataType::Utf8; 2], DataType::Boolean, Volatility::Immutable, run))
}
