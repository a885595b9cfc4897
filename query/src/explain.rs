//! `EXPLAIN`: a plan's operators as rows, in Pinot's layout.

use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use futures::{TryStreamExt, stream};

use crate::ResultSchema;
use crate::dialect::parse::Explain;
use crate::planner::Executable;
use crate::scatter::ScatterExec;

pub(crate) fn schema() -> ResultSchema {
    let columns = [("Operator", &DataType::Utf8), ("Operator_Id", &DataType::Int32), ("Parent_Id", &DataType::Int32)];
    ResultSchema::new(columns.map(|(name, data_type)| (name, data_type, None)))
}

/// The plan's rows or, for an `EXPLAIN`, its operators.
pub(crate) fn run(kind: Option<Explain>, executable: Executable) -> Result<SendableRecordBatchStream> {
    match kind {
        Some(kind) => operators(kind, executable),
        None => executable.execute(),
    }
}

/// The operators of a plan without branches, from the top down.
pub(crate) fn texts(plan: &Arc<dyn ExecutionPlan>, kind: Explain) -> Vec<String> {
    let mut texts = Vec::new();
    describe(plan.as_ref(), 0, kind, &mut texts, &mut Vec::new());
    texts
}

/// `EXPLAIN ANALYZE` first runs the query, and drops its rows.
fn operators(kind: Explain, executable: Executable) -> Result<SendableRecordBatchStream> {
    let rows = (kind == Explain::Analyze).then(|| executable.execute()).transpose()?;
    let batch = async move {
        if let Some(mut rows) = rows {
            while rows.try_next().await?.is_some() {}
        }
        for scan in ScatterExec::all_in(&executable.plan) {
            scan.fetch_operators().await?;
        }
        let (mut texts, mut parents) = (Vec::new(), Vec::new());
        describe(executable.plan.as_ref(), 0, kind, &mut texts, &mut parents);
        let ids = Int32Array::from_iter_values(1..=texts.len() as i32);
        let columns =
            vec![Arc::new(StringArray::from(texts)) as _, Arc::new(ids) as _, Arc::new(Int32Array::from(parents)) as _];
        Ok(RecordBatch::try_new(schema().arrow, columns)?)
    };
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema().arrow, stream::once(batch))))
}

fn describe(node: &dyn ExecutionPlan, mut parent: i32, kind: Explain, texts: &mut Vec<String>, parents: &mut Vec<i32>) {
    if !node.is::<CooperativeExec>() {
        let mut text = displayable(node).one_line().to_string().trim_end().to_owned();
        if let Some(metrics) = node.metrics().filter(|_| kind == Explain::Analyze) {
            text += &format!(", metrics=[{}]", metrics.aggregate_by_name().sorted_for_display().timestamps_removed());
        }
        texts.push(text);
        parents.push(parent);
        parent = texts.len() as i32;
    }
    for branch in node.downcast_ref::<ScatterExec>().into_iter().flat_map(ScatterExec::branches) {
        let mut above = parent;
        for text in branch {
            texts.push(text);
            parents.push(std::mem::replace(&mut above, texts.len() as i32));
        }
    }
    for child in node.children() {
        describe(child.as_ref(), parent, kind, texts, parents);
    }
}
