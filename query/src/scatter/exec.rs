//! The operator that runs a fragment on the holders of some key groups, and gives what they send.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, StatisticsArgs,
};
use datafusion_distributed::DistributedTaskContext;
use datafusion_proto::protobuf;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use prost::Message;
use prost::bytes::Bytes;

use super::codec::unreadable;
use super::proto::scatter_client::ScatterClient;
use super::proto::{Explanation, Failure, Fragment, KeyGroup, Leaf, Part, ScanRequest};
use super::query::Query;
use super::{Channel, Plan};
use crate::dialect::parse::Explain;
use crate::explain;

type Batches = BoxStream<'static, Result<RecordBatch, Failure>>;

#[derive(Clone)]
pub(crate) struct ScatterExec {
    pub(super) query: Arc<Query>,
    pub(super) fragment: Fragment,
    pub(super) parts: Vec<Part>,
    pub(super) estimate: Estimate,
    pub(super) table: String,
    pub(super) explanation: Explanation,
    /// By node.
    operators: Arc<Mutex<HashMap<String, Vec<String>>>>,
    properties: Arc<PlanProperties>,
}

/// What the planning node knows of a scan's size.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    /// That pass the filters. Known once the groups are pinned.
    pub rows: usize,
    pub is_lookup: bool,
    /// Whether an aggregate or a limit leaves few of them.
    pub is_reduced: bool,
}

impl ScatterExec {
    pub(super) fn new(query: Arc<Query>, fragment: Fragment, parts: Vec<Part>, schema: SchemaRef) -> Self {
        let (estimate, table, explanation, operators) = Default::default();
        Self { query, fragment, parts, estimate, table, explanation, operators, properties: properties(schema, 1) }
    }

    /// Only one partition can run. More are a promise that the caller keeps by repartitioning.
    pub(super) fn with_output(self, schema: SchemaRef, partitions: usize) -> Self {
        Self { properties: properties(schema, partitions), ..self }
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &KeyGroup> {
        self.parts.iter().flat_map(|part| &part.groups)
    }

    /// Every one in `plan`.
    pub fn all_in(plan: &Plan) -> Vec<&Self> {
        let below = plan.children().into_iter().flat_map(Self::all_in);
        plan.downcast_ref::<Self>().into_iter().chain(below).collect()
    }

    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let schema = protobuf::Schema::try_from(self.schema().as_ref())?.encode_to_vec().into();
        Ok(Leaf { fragment: Some(self.fragment.clone()), parts: self.parts.clone(), schema }.encode_to_vec())
    }

    pub(super) fn from_bytes(query: Arc<Query>, bytes: &[u8]) -> Result<Self> {
        let Leaf { fragment, parts, schema } = Leaf::decode(bytes).map_err(unreadable)?;
        let schema = Arc::new((&protobuf::Schema::decode(schema).map_err(unreadable)?).try_into()?);
        Ok(Self::new(query, fragment.unwrap_or_default(), parts, schema))
    }

    /// Asks for the operators of the holders that have not sent them with their rows.
    pub async fn fetch_operators(&self) -> Result<()> {
        let scan = Arc::new(Self { explanation: Explanation::Plan, ..self.clone() });
        for part in &self.parts {
            if !self.operators.lock().contains_key(&part.node) {
                scan.read(part).try_next().await.map_err(|failure| self.query.fail(failure))?;
            }
        }
        Ok(())
    }

    /// For each holder, its groups and then its operators from the top down.
    pub fn branches(&self) -> impl Iterator<Item = Vec<String>> {
        self.parts.iter().map(|Part { node, groups, .. }| {
            let groups = groups.iter().map(|group| format!("{}#{}", group.table_name, group.number)).join(", ");
            let operators = self.operators.lock().get(node).cloned().unwrap_or_default();
            [format!("Holder: node={node}, key_groups=[{groups}]")].into_iter().chain(operators).collect()
        })
    }

    fn is_here(&self, part: &Part) -> bool {
        part.node == self.query.holder.nodes.name()
    }

    fn read(self: &Arc<Self>, part: &Part) -> Batches {
        match self.is_here(part) {
            true => self.clone().read_here(part.clone()).try_flatten_stream().boxed(),
            false => self.clone().read_there(part.clone()).try_flatten_stream().boxed(),
        }
    }

    async fn read_here(self: Arc<Self>, Part { node, groups, .. }: Part) -> Result<Batches, Failure> {
        let executable = self.query.holder.bind(&self.fragment, &groups, &self.query.terms).await?;
        let batches = match self.explanation {
            Explanation::Plan => stream::empty().boxed(),
            _ => stream::iter([executable.execute()]).try_flatten().boxed(),
        };
        let here = node.clone();
        let at_end = async move {
            self.operators.lock().insert(here, self.explanation.operators(&executable.plan));
        };
        let batches = batches.map_err(move |error| Failure::of_datafusion(&node, &groups, &error));
        Ok(batches.chain(stream::once(at_end).filter_map(|()| async { None })).boxed())
    }

    async fn read_there(self: Arc<Self>, part: Part) -> Result<Batches, Failure> {
        let request = ScanRequest {
            fragment: Some(self.fragment.clone()),
            groups: part.groups.clone(),
            budget: Some(self.query.terms.budget()),
            explanation: self.explanation as i32,
        };
        let replies = self.query.client(&part)?.scan(request).await.map_err(|status| part.lost(&status))?.into_inner();
        let batches =
            stream::try_unfold((self, part, replies, false), |(scan, part, mut replies, is_whole)| async move {
                let Some(reply) = replies.message().await.map_err(|status| part.lost(&status))? else {
                    let cut_short = || Failure::missing(&part.node, &part.groups, "its answer was cut short");
                    return if is_whole { Ok(None) } else { Err(cut_short()) };
                };
                scan.query.terms.charge(reply.cost.unwrap_or_default());
                reply.failure.map_or(Ok(()), Err)?;
                if !reply.operators.is_empty() {
                    scan.operators.lock().insert(part.node.clone(), reply.operators);
                }
                let batches =
                    unpack(reply.batches).map_err(|error| Failure::missing(&part.node, &part.groups, error))?;
                Ok(Some((stream::iter(batches).map(Ok), (scan, part, replies, reply.is_last))))
            });
        Ok(batches.try_flatten().boxed())
    }
}

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (equivalences, partitioning) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

fn unpack(bytes: Bytes) -> Result<Vec<RecordBatch>> {
    let (mut decoder, mut buffer, mut batches) = (StreamDecoder::new(), Buffer::from(bytes), Vec::new());
    while !buffer.is_empty() {
        batches.extend(decoder.decode(&mut buffer)?);
    }
    Ok(batches)
}

impl Query {
    pub(super) fn client(&self, part: &Part) -> Result<ScatterClient<Channel>, Failure> {
        let channel = self.holder.nodes.channel(&part.node);
        let channel = channel.map_err(|cause| Failure::missing(&part.node, &part.groups, cause))?;
        Ok(ScatterClient::new(channel).max_decoding_message_size(usize::MAX))
    }
}

impl Part {
    pub(super) fn lost(&self, status: &tonic::Status) -> Failure {
        Failure::missing(&self.node, &self.groups, status.message())
    }
}

impl Explanation {
    pub(super) fn operators(self, plan: &Plan) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            Self::Plan => explain::texts(plan, Explain::Plan),
            Self::Metrics => explain::texts(plan, Explain::Analyze),
        }
    }
}

impl fmt::Debug for ScatterExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScatterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (nodes, groups) = (self.parts.len(), self.groups().count());
        write!(f, "{}: table={}, nodes={nodes}, key_groups={groups}", self.name(), self.table)
    }
}

impl ExecutionPlan for ScatterExec {
    fn name(&self) -> &str {
        "Scatter"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.estimate.rows))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (scan, task) = (Arc::new(self.clone()), DistributedTaskContext::from_ctx(&context));
        let parts = self.parts.iter().filter(|part| part.task as usize % task.task_count == task.task_index);
        // The other nodes are asked before this one starts on its own part.
        let starts = parts.sorted_by_key(|part| self.is_here(part)).map(|part| {
            let mut batches = scan.read(part);
            async move { batches.try_next().await.map(|first| (first, batches)) }
        });
        let batches = try_join_all(starts).map_ok(|started| {
            let (firsts, rests): (Vec<_>, Vec<_>) = started.into_iter().unzip();
            let rests = rests.into_iter().zip(&firsts).filter_map(|(rest, first)| first.is_some().then_some(rest));
            let rests = stream::select_all(rests);
            stream::iter(firsts.into_iter().flatten()).map(Ok).chain(rests)
        });
        let batches = batches.try_flatten_stream().map(move |batch| {
            // This checks the types, whatever schema and version the holder has.
            let (_, columns, rows) = batch.map_err(|failure| scan.query.fail(failure))?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(scan.schema(), columns, &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
