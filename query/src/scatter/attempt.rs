//! One try at a query, on the node that was asked: where it reads each group, and the snapshots that it holds there.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use futures::future::{join_all, try_join_all};
use itertools::Itertools;
use parking_lot::Mutex;
use tonic::Streaming;
use uuid::Uuid;

use super::proto::{Explanation, Failure, KeyGroup, Part, PinReply, PinRequest, Pinned, Role, SettleRequest};
use super::query::{Query, Terms, Visit};
use super::{Holder, Plan, ScatterExec, shuffle};
use crate::scan::rows_passing;
use crate::{ErrorCode, QueryError};

pub(crate) struct Attempt {
    pub(super) query: Arc<Query>,
    pub(super) explanation: Explanation,
    /// Of the attempts before this one.
    failures: Vec<Failure>,
    /// Each group's node.
    routes: Mutex<HashMap<KeyGroup, String>>,
    pins: Mutex<Pins>,
}

/// Dropping them releases the snapshots, here and on the other nodes.
#[derive(Default)]
struct Pins {
    parts: Vec<Part>,
    has_mixed_builds: bool,
    _here: Option<Visit>,
    _elsewhere: Vec<Streaming<PinReply>>,
}

impl Attempt {
    pub(super) fn new(holder: Arc<Holder>, terms: Terms, explanation: Explanation, failures: Vec<Failure>) -> Self {
        let query = Query::new(Uuid::new_v4().to_string(), holder, terms);
        Self { query, explanation, failures, routes: Mutex::default(), pins: Mutex::default() }
    }

    /// Picks for each group the first of its holders that have failed this query least often.
    pub(super) fn route(&self, groups: impl IntoIterator<Item = KeyGroup>) -> Result<Vec<Part>, QueryError> {
        let (mut routes, mut parts) = (self.routes.lock(), BTreeMap::<_, Vec<_>>::new());
        for group in groups {
            let failures = |node: &String| {
                self.failures.iter().filter(|it| it.node == *node && it.groups.contains(&group)).count()
            };
            let best = || self.query.holder.nodes.holders(&group).into_iter().min_by_key(failures);
            let node = routes.get(&group).cloned().or_else(best).ok_or_else(|| {
                let message = format!("{} is not available: no node holds it now", group.title());
                QueryError::new(ErrorCode::Unavailable, message)
            })?;
            routes.insert(group.clone(), node.clone());
            parts.entry(node).or_default().push(group);
        }
        self.query.terms.stats.nodes_asked.store(routes.values().unique().count() as u64, Ordering::Relaxed);
        Ok(parts.into_iter().map(|(node, groups)| Part { node, groups, task: 0 }).collect())
    }

    /// Pins the groups of the scans that need it: those of a hybrid table, for its boundary; those that share a group,
    /// to read one instant; and, if `wants_sizes`, those that are not known to be small.
    pub(super) async fn pin_scans(&self, plan: Plan, wants_sizes: bool) -> Result<Plan> {
        let scans = ScatterExec::all_in(&plan);
        let shared = scans.iter().flat_map(|scan| scan.groups()).duplicates().cloned().collect_vec();
        let needs_pins = |scan: &ScatterExec| {
            (wants_sizes && !scan.estimate.is_lookup)
                || scan.groups().any(|group| group.role() == Role::Offline || shared.contains(group))
        };
        let groups = scans.iter().filter(|scan| needs_pins(scan)).flat_map(|scan| scan.groups());
        let groups = groups.unique().cloned().collect_vec();
        if groups.is_empty() {
            return Ok(plan);
        }
        let pinned = self.pin(groups).await?;
        let with_pins = plan.transform_up(|plan| {
            let Some(mut scan) = plan.downcast_ref::<ScatterExec>().filter(|scan| needs_pins(scan)).cloned() else {
                return Ok(Transformed::no(plan));
            };
            let groups = scan.groups().filter_map(|group| pinned.get(group)).collect_vec();
            scan.fragment.pinned_by = Some(self.query.id.clone());
            scan.fragment.time_boundary_ms = groups.iter().filter_map(|group| group.time_boundary_ms).max();
            if !scan.estimate.is_lookup {
                let live = groups.iter().map(|group| group.live_rows as usize).sum();
                scan.estimate.rows = rows_passing(live, scan.fragment.filters.len());
            }
            Ok(Transformed::yes(Arc::new(scan) as Plan))
        });
        with_pins.data()
    }

    /// At most once in an attempt.
    async fn pin(&self, groups: Vec<KeyGroup>) -> Result<HashMap<KeyGroup, Pinned>> {
        let (parts, here) = (self.route(groups)?, self.query.holder.queries.admit(self.query.clone()));
        let replies = try_join_all(parts.iter().map(|part| self.pin_part(part))).await;
        let (replies, calls): (Vec<_>, Vec<_>) =
            replies.map_err(|failure| self.query.fail(failure))?.into_iter().unzip();
        let has_mixed_builds = replies.iter().any(|reply| reply.build != shuffle::build());
        let pinned = parts.iter().zip(replies).flat_map(|(part, reply)| part.groups.iter().cloned().zip(reply.groups));
        let pinned: HashMap<_, _> = pinned.collect();
        let stored = pinned.values().map(|group| group.stored_rows).sum();
        self.query.terms.stats.total_docs.fetch_add(stored, Ordering::Relaxed);
        *self.pins.lock() =
            Pins { parts, has_mixed_builds, _here: Some(here), _elsewhere: calls.into_iter().flatten().collect() };
        Ok(pinned)
    }

    async fn pin_part(&self, part: &Part) -> Result<(PinReply, Option<Streaming<PinReply>>), Failure> {
        let query = &self.query;
        if part.node == query.holder.nodes.name() {
            let groups = query.holder.pin(query, &part.groups)?;
            return Ok((PinReply { groups, failure: None, build: shuffle::build() }, None));
        }
        let request =
            PinRequest { query: query.id.clone(), groups: part.groups.clone(), budget: Some(query.terms.budget()) };
        let mut call = query.client(part)?.pin(request).await.map_err(|status| part.lost(&status))?.into_inner();
        let reply = call.message().await.map_err(|status| part.lost(&status))?;
        let reply = reply.ok_or_else(|| Failure::missing(&part.node, &part.groups, "it did not answer"))?;
        reply.failure.clone().map_or(Ok((reply, Some(call))), Err)
    }

    /// The nodes that can run the query's stages: those that hold its snapshots, if all are of this one's build.
    pub(super) fn stage_nodes(&self) -> Vec<String> {
        let pins = self.pins.lock();
        pins.parts.iter().filter(|_| !pins.has_mixed_builds).map(|part| part.node.clone()).collect()
    }

    /// Adds up what the stages cost on the other nodes, and fails if any of them went wrong.
    pub(super) async fn settle(&self) -> Result<()> {
        let (query, parts) = (&self.query, self.pins.lock().parts.clone());
        let others = parts.into_iter().filter(|part| part.node != query.holder.nodes.name()).map(|part| async move {
            let reply = query.client(&part)?.settle(SettleRequest { query: query.id.clone() }).await;
            let reply = reply.map_err(|status| part.lost(&status))?.into_inner();
            query.terms.charge(reply.cost.unwrap_or_default());
            reply.failure.map_or(Ok(()), Err)
        });
        let failure = join_all(others).await.into_iter().find_map(Result::err);
        query.failure_of_stages().or(failure).map_or(Ok(()), |failure| Err(query.fail(failure)))
    }
}

impl Holder {
    /// Of the hybrid table whose OFFLINE side has these groups.
    pub async fn time_boundary_ms(self: Arc<Self>, offline: Vec<KeyGroup>, terms: Terms) -> Result<Option<i64>> {
        let pinned = Attempt::new(self, terms, Explanation::None, Vec::new()).pin(offline).await?;
        Ok(pinned.values().filter_map(|group| group.time_boundary_ms).max())
    }
}
