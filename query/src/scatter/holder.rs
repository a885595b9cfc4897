//! A node's work on the groups that it holds, for its own queries and for those of others.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use gamay_segment::{KeySet, SegmentError, Snapshot};
use gamay_spec::Table;
use itertools::Itertools;
use tokio::runtime::Handle;

use super::codec::Codec;
use super::proto::{Failure, Fragment, KeyGroup, Pinned, Role};
use super::query::{Queries, Query, Terms};
use super::{Nodes, shuffle};
use crate::planner::{Executable, Planner};
use crate::running::Threads;
use crate::scan::{ScanOptions, SnapshotTable, TableData, from_segment, fused, hybrid};

pub(crate) struct Holder {
    pub(super) nodes: Arc<dyn Nodes>,
    pub(super) planner: Arc<Planner>,
    pub(super) threads: Arc<Threads>,
    pub(super) runtime: Handle,
    pub(super) queries: Queries,
    pub(super) stages: datafusion_distributed::Worker,
}

impl Holder {
    pub fn new(nodes: Arc<dyn Nodes>, planner: Arc<Planner>, threads: Arc<Threads>, runtime: Handle) -> Self {
        let queries = Queries::default();
        Self { stages: shuffle::worker(queries.clone(), &planner), nodes, planner, threads, runtime, queries }
    }

    /// Keeps the groups as they are now, for all of the query's scans.
    pub(super) fn pin(&self, query: &Query, groups: &[KeyGroup]) -> Result<Vec<Pinned>, Failure> {
        let pin = |(group, copy): (&KeyGroup, Arc<dyn TableData>)| {
            let (spec, snapshot) = (copy.spec(), copy.pin(None)?);
            let is_offline = group.role() == Role::Offline;
            let pinned = Pinned {
                stored_rows: snapshot.segments.iter().map(|view| view.segment.rows() as u64).sum(),
                live_rows: snapshot.segments.iter().map(|view| view.live.count() as u64).sum(),
                time_boundary_ms: if is_offline { hybrid::time_boundary_ms(&spec, &snapshot)? } else { None },
            };
            query.pins.lock().insert(group.clone(), Arc::new(Frozen { spec, snapshot }));
            Ok(pinned)
        };
        let pinned = groups.iter().zip(self.copies(groups, None)?).map(pin).collect::<Result<_, SegmentError>>();
        pinned.map_err(|error| Failure::missing(self.nodes.name(), groups, error))
    }

    /// The operators that run a fragment over groups of this node.
    pub(super) async fn bind(
        &self,
        fragment: &Fragment,
        groups: &[KeyGroup],
        terms: &Terms,
    ) -> Result<Executable, Failure> {
        let failed = |error| Failure::of_datafusion(self.nodes.name(), groups, &error);
        let in_change = || Failure::missing(self.nodes.name(), groups, "it has yet to take the table's new schema");
        let copies = self.copies(groups, fragment.pinned_by.as_deref())?;
        // Segments are read by the places of their columns, so all must have the same.
        let spec = copies.last().map(|copy| copy.spec()).ok_or_else(in_change)?;
        if !copies.iter().all(|copy| copy.spec().has_columns_of(&spec)) {
            return Err(in_change());
        }
        let copies = groups.iter().map(KeyGroup::role).zip(copies).collect();
        let source = Arc::new(Gathered { spec, copies, time_boundary_ms: fragment.time_boundary_ms });
        let options = ScanOptions { skip_upsert: fragment.skip_upsert };
        let table = SnapshotTable::new(source.clone(), terms.stats.clone(), options);
        if fragment.pinned_by.is_some() {
            table.read_from(source.pin(None).map_err(from_segment).map_err(failed)?);
        }

        let (session, codec) = (self.planner.session(terms.threads), || Codec::new(terms.deadline));
        let filters = fragment.filters.iter().map(|filter| codec().read_filter(filter, &session.task));
        let filters = filters.collect::<Result<Vec<_>>>().map_err(failed)?;
        let columns = places(&table.schema(), fragment).ok_or_else(in_change)?;
        let limit = fragment.limit.map(|limit| limit as usize);
        let scan = table.scan(&session.state, Some(&columns), &filters, limit).await.map_err(failed)?;
        let plan = fragment.steps.iter().try_fold(scan, |input, step| {
            let step = codec().read_step(step, input, &session.task)?;
            Ok(fused(&step)?.unwrap_or(step))
        });
        Ok(Executable { plan: plan.map_err(failed)?, task: session.task.clone() })
    }

    /// Fails with all the groups that are missing, so that one more attempt can be enough.
    fn copies(&self, groups: &[KeyGroup], pinned_by: Option<&str>) -> Result<Vec<Arc<dyn TableData>>, Failure> {
        let query = pinned_by.map(|id| self.queries.get(id));
        let copy = |group: &KeyGroup| match &query {
            None => self.nodes.serving(group),
            Some(query) => {
                let pinned = query.as_ref().and_then(|query| query.pins.lock().get(group).cloned());
                pinned.ok_or_else(|| "the query's snapshot is gone".to_owned())
            }
        };
        let found = groups.iter().map(|group| copy(group).map_err(|cause| (group.clone(), cause)));
        let (copies, missing): (Vec<_>, Vec<_>) = found.partition_result();
        let (missing, causes): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
        causes.first().map_or(Ok(copies), |cause| Err(Failure::missing(self.nodes.name(), &missing, cause)))
    }
}

/// Where the fragment's columns are in `schema`, if it has all that are read with the planned types. A partial aggregate
/// would hide a difference, such as a decimal's scale.
fn places(schema: &Schema, fragment: &Fragment) -> Option<Vec<usize>> {
    let has_type = |(name, planned): (&String, &String)| {
        schema.column_with_name(name).is_some_and(|(_, field)| field.data_type().to_string() == *planned)
    };
    let places = fragment.columns.iter().map(|name| schema.column_with_name(name).map(|(place, _)| place));
    places.collect::<Option<_>>().filter(|_| fragment.types.iter().all(has_type))
}

/// A group as it was when a query pinned it. It cannot look keys up.
struct Frozen {
    spec: Arc<Table>,
    snapshot: Snapshot,
}

impl TableData for Frozen {
    fn spec(&self) -> Arc<Table> {
        self.spec.clone()
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        Ok(self.snapshot.clone())
    }
}

/// Several groups as one table, so that one scan shares its threads, groups and top rows among them.
struct Gathered {
    spec: Arc<Table>,
    copies: Vec<(Role, Arc<dyn TableData>)>,
    time_boundary_ms: Option<i64>,
}

impl TableData for Gathered {
    fn spec(&self) -> Arc<Table> {
        self.spec.clone()
    }

    fn pin(&self, keys: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        let mut all = Snapshot::default();
        for (role, copy) in &self.copies {
            let mut snapshot = copy.pin(keys)?;
            hybrid::keep_side(&mut snapshot, *role, self.time_boundary_ms)?;
            if let Some(rows) = snapshot.key_rows {
                let before = all.segments.len();
                all.key_rows.get_or_insert_default().extend(rows.into_iter().map(|(place, row)| (before + place, row)));
            }
            all.segments.append(&mut snapshot.segments);
        }
        Ok(all)
    }
}
