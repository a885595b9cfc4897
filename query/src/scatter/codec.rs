//! Expressions and operators as bytes. What cannot be written stays on the node that planned it.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, TableReference, internal_datafusion_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::{LogicalExtensionCodec, from_proto, to_proto};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{LogicalExprNode, PhysicalPlanNode};
use parking_lot::Mutex;
use prost::Message;
use prost::bytes::Bytes;

use super::proto::Function;
use super::query::Query;
use super::{Plan, ScatterExec};
use crate::deadline::Deadline;

/// What a scan at the bottom of a plan stands for.
enum Leaves {
    /// The step before, which is not written.
    Input(Option<Plan>),
    /// Itself.
    Scans(Arc<Query>),
}

pub(super) struct Codec {
    deadline: Deadline,
    leaves: Leaves,
    /// Each function that was to be written, or `None` where it could not be.
    written: Mutex<Vec<Option<Function>>>,
}

impl Codec {
    /// For a fragment's filters and steps.
    pub fn new(deadline: Deadline) -> Self {
        Self { deadline, leaves: Leaves::Input(None), written: Mutex::default() }
    }

    /// For whole stages.
    pub fn of_query(query: Arc<Query>) -> Self {
        Self { deadline: query.terms.deadline, leaves: Leaves::Scans(query), written: Mutex::default() }
    }

    pub fn write_filter(self, filter: &Expr) -> Option<Bytes> {
        let bytes = to_proto::serialize_expr(filter, &self).ok()?.encode_to_vec().into();
        self.into_functions().and_then(|_| readable::<LogicalExprNode>(bytes))
    }

    pub fn read_filter(&self, bytes: &[u8], task: &TaskContext) -> Result<Expr> {
        Ok(from_proto::parse_expr(&LogicalExprNode::decode(bytes).map_err(unreadable)?, task, self)?)
    }

    /// `step` sits on a scan.
    pub fn write_step(self, step: &Plan) -> Option<Bytes> {
        let found = step.apply_expressions(&mut |expr| {
            let needs_subquery = expr.exists(|expr| Ok(expr.downcast_ref::<ScalarSubqueryExpr>().is_some()))?;
            Ok(if needs_subquery { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        found.ok().filter(|found| *found != TreeNodeRecursion::Stop)?;
        readable::<PhysicalPlanNode>(physical_plan_to_bytes_with_extension_codec(step.clone(), &self).ok()?)
    }

    pub fn read_step(self, bytes: &[u8], input: Plan, task: &TaskContext) -> Result<Plan> {
        physical_plan_from_bytes_with_extension_codec(bytes, task, &Self { leaves: Leaves::Input(Some(input)), ..self })
    }

    /// The functions that `plan` calls, if all of it can be written and read back.
    pub fn functions_of(self, plan: &Plan, task: &TaskContext) -> Option<Vec<Function>> {
        let bytes = physical_plan_to_bytes_with_extension_codec(plan.clone(), &self).ok()?;
        physical_plan_from_bytes_with_extension_codec(&bytes, task, &self).ok()?;
        self.into_functions()
    }

    fn into_functions(self) -> Option<Vec<Function>> {
        self.written.into_inner().into_iter().collect()
    }

    fn write_function(&self, name: &str, function: Option<Function>, out: &mut Vec<u8>) -> Result<()> {
        out.extend(function.iter().flat_map(Message::encode_to_vec));
        let result = function.as_ref().map(drop).ok_or_else(|| unknown(name));
        self.written.lock().push(function);
        result
    }

    fn read_scalar(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        Function::decode(bytes).map_err(unreadable)?.scalar(self.deadline).ok_or_else(|| unknown(name))
    }
}

/// Decoders refuse deep nesting, of which encoders know nothing.
fn readable<M: Message + Default>(bytes: Bytes) -> Option<Bytes> {
    M::decode(&bytes[..]).is_ok().then_some(bytes)
}

pub(super) fn unreadable(error: prost::DecodeError) -> DataFusionError {
    internal_datafusion_err!("cannot read another node's plan: {error}")
}

pub(super) fn unknown(function: &str) -> DataFusionError {
    DataFusionError::NotImplemented(format!("the function `{function}`, until every node has the same version"))
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, out: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        match (node.downcast_ref::<ScatterExec>(), &self.leaves) {
            (Some(_), Leaves::Input(_)) => Ok(()),
            (Some(scan), Leaves::Scans(_)) => scan.to_bytes().map(|bytes| out.extend(bytes)),
            (None, _) => not_impl_err!("{} on another node", node.name()),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match &self.leaves {
            Leaves::Input(input) => input.clone().ok_or_else(|| internal_datafusion_err!("a step has no input")),
            Leaves::Scans(query) => Ok(Arc::new(ScatterExec::from_bytes(query.clone(), bytes)?)),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        self.write_function(function.name(), Function::of_scalar(function, self.deadline), out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.read_scalar(name, bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        self.write_function(function.name(), Function::of_aggregate(function), out)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        Function::decode(bytes).map_err(unreadable)?.aggregate().ok_or_else(|| unknown(name))
    }
}

/// Only filters are sent in their logical form.
impl LogicalExtensionCodec for Codec {
    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        PhysicalExtensionCodec::try_encode_udf(self, function, out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.read_scalar(name, bytes)
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("a plan in a filter")
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        not_impl_err!("a plan in a filter")
    }

    fn try_encode_table_provider(&self, _: &TableReference, _: Arc<dyn TableProvider>, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("a table in a filter")
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        not_impl_err!("a table in a filter")
    }
}
