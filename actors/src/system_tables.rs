//! The tables that SQL can name: the node's own, and those of `system`, which show its state.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use arrow::array::new_empty_array;
use futures::future::join_all;
use gamay_query::scan::TableData;
use gamay_query::{Catalog, ErrorCode, QueryError, ScalarValue};
use gamay_segment::{KeySet, SegmentError, Snapshot, rejects_layout, system_table};
use gamay_spec::{self as spec, Column, DataType};

use crate::access::{Caller, Denied, EVERYTHING, Right};
use crate::cluster::{CopyStatus, NodeStatus, Role};
use crate::error::NodeError;
use crate::node::Node;
use crate::table::Table;

type Rows = Vec<Vec<ScalarValue>>;

enum Content {
    Rejects,
    /// It shows a caller only what that one may read.
    Computed(fn(&View) -> Result<Rows, NodeError>),
}

static SYSTEM_TABLES: LazyLock<[(Arc<spec::Table>, Content); 7]> = LazyLock::new(|| {
    use DataType::{Boolean, Double, Long, String as Text, Timestamp};
    let table = |name, columns: &[(&str, DataType)], rows: fn(&View) -> _| {
        let columns = columns.iter().map(|&(name, data_type)| Column::new(name, data_type)).collect();
        (Arc::new(system_table(name, columns)), Content::Computed(rows))
    };
    let partition_columns = [
        ("table_name", Text),
        ("stream", Text),
        ("partition", Long),
        ("state", Text),
        ("position", Text),
        ("committed_position", Text),
        ("end_position", Text),
        ("records", Long),
        ("lag_records", Long),
        ("lag_ms", Long),
        ("error", Text),
        ("key_group", Long),
    ];
    let query_columns = [
        ("id", Long),
        ("sql", Text),
        ("interface", Text),
        ("state", Text),
        ("started_at", Timestamp),
        ("elapsed_ms", Double),
        ("cpu_ms", Double),
        ("rows", Long),
        ("docs_scanned", Long),
        ("entries_scanned_in_filter", Long),
        ("error", Text),
        ("user_name", Text),
    ];
    let segment_columns = [
        ("table_name", Text),
        ("segment_name", Text),
        ("sealed", Boolean),
        ("stored_rows", Long),
        ("live_rows", Long),
        ("tombstones", Long),
        ("bytes", Long),
        ("table_type", Text),
        ("key_group", Long),
    ];
    let node_columns = [
        ("node", Text),
        ("http", Text),
        ("grpc", Text),
        ("tags", Text),
        ("state", Text),
        ("version", Text),
        ("protocol", Long),
        ("groups_owned", Long),
        ("groups_replicated", Long),
    ];
    let placement_columns = [
        ("table_name", Text),
        ("key_group", Long),
        ("node", Text),
        ("role", Text),
        ("state", Text),
        ("keys", Long),
        ("rows", Long),
    ];
    let size_columns = [
        ("table_name", Text),
        ("table_type", Text),
        ("column_name", Text),
        ("data_type", Text),
        ("part", Text),
        ("bytes", Long),
    ];
    [
        table("columns", &size_columns, columns),
        table("nodes", &node_columns, nodes),
        table("partitions", &partition_columns, partitions),
        table("placement", &placement_columns, placement),
        table("queries", &query_columns, queries),
        (rejects_layout().table.clone(), Content::Rejects),
        table("segments", &segment_columns, segments),
    ]
});

fn long(number: impl Into<Option<u64>>) -> ScalarValue {
    ScalarValue::Int64(number.into().map(|number| number as i64))
}

fn text(text: impl Into<Option<String>>) -> ScalarValue {
    ScalarValue::Utf8(text.into())
}

/// Answers come from streams and other nodes, and planning is not async.
fn wait_for<F: Future>(answers: impl Iterator<Item = F>) -> Vec<F::Output> {
    tokio::task::block_in_place(|| futures::executor::block_on(join_all(answers)))
}

/// A row for each part of each column: its `values`, an index, or what is still `consuming`.
fn columns(view: &View) -> Result<Rows, NodeError> {
    let tables = view.tables();
    let mut rows = Rows::new();
    for (table, sizes) in tables.iter().zip(wait_for(tables.iter().map(|table| table.column_sizes()))) {
        let (spec, mut sizes) = (table.spec(), sizes?);
        for column in &spec.columns {
            let mut parts = sizes.remove(&column.name).unwrap_or_default();
            parts.entry("values".to_owned()).or_default();
            let names =
                [spec.name.clone(), spec.table_type.to_string(), column.name.clone(), column.type_name()].map(text);
            rows.extend(parts.into_iter().map(|(part, bytes)| [&names[..], &[text(part), long(bytes)]].concat()));
        }
        for (part, bytes) in sizes.remove("").unwrap_or_default() {
            let (name, table_type) = (text(spec.name.clone()), text(spec.table_type.to_string()));
            rows.push(vec![name, table_type, text(None), text(None), text(part), long(bytes)]);
        }
    }
    Ok(rows)
}

fn partitions(view: &View) -> Result<Rows, NodeError> {
    let tables = view.tables();
    let statuses = wait_for(tables.iter().map(|table| table.status()));
    let rows = statuses.into_iter().flat_map(|table| {
        table.partitions.into_iter().map(move |partition| {
            vec![
                text(table.name.clone()),
                text(partition.stream),
                long(u64::from(partition.partition)),
                text(partition.state),
                text(partition.position),
                text(partition.committed_position),
                text(partition.end_position),
                long(partition.records),
                long(partition.lag_records),
                partition.lag_ms.into(),
                text(partition.error),
                long(u64::from(partition.key_group)),
            ]
        })
    });
    Ok(rows.collect())
}

/// SQL holds values, so only the node's admins see that of others.
fn queries(View { node, caller }: &View) -> Result<Rows, NodeError> {
    let sees_all = caller.may(Right::Admin, EVERYTHING);
    let seen = node.query_log.queries().into_iter().filter(|query| sees_all || query.caller.name() == caller.name());
    let rows = seen.map(|query| {
        let (stats, end) = (query.stats(), query.end.get());
        vec![
            long(query.id),
            text(query.sql.clone()),
            query.interface.into(),
            end.map_or("running", |end| end.outcome).into(),
            ScalarValue::TimestampMillisecond(Some(query.started_ms), None),
            (end.map_or(query.started.elapsed(), |end| end.elapsed).as_secs_f64() * 1e3).into(),
            (stats.cpu.as_secs_f64() * 1e3).into(),
            long(end.map(|end| end.rows)),
            long(stats.scan.num_docs_scanned.load(Ordering::Relaxed)),
            long(stats.scan.num_entries_scanned_in_filter.load(Ordering::Relaxed)),
            text(end.and_then(|end| end.error.clone())),
            text(query.caller.name().map(str::to_owned)),
        ]
    });
    Ok(rows.collect())
}

fn segments(view: &View) -> Result<Rows, NodeError> {
    let (tables, mut rows) = (view.tables(), Rows::new());
    for (table, segments) in tables.iter().zip(wait_for(tables.iter().map(|table| table.segments()))) {
        for segment in segments? {
            let names = [text(table.spec().name.clone()), text(segment.name), segment.sealed.into()];
            let counts = [segment.stored_rows, segment.live_rows, segment.tombstones, segment.bytes].map(long);
            let place = [text(table.spec().table_type.to_string()), long(u64::from(segment.key_group))];
            rows.push([&names[..], &counts, &place].concat());
        }
    }
    Ok(rows)
}

fn nodes(View { node, caller }: &View) -> Result<Rows, NodeError> {
    let row = |NodeStatus { node, http, grpc, tags, state, version, protocol, groups_owned, groups_replicated }| {
        let texts = [node, http, grpc, tags.join(","), state.to_owned(), version].map(text);
        texts.into_iter().chain([protocol.into(), groups_owned, groups_replicated].map(long)).collect()
    };
    Ok(node.nodes().into_iter().filter(|_| caller.may(Right::Read, EVERYTHING)).map(row).collect())
}

fn placement(view: &View) -> Result<Rows, NodeError> {
    let row = |CopyStatus { table, key_group, node, role, state, keys, rows }| {
        let role = if role == Role::Owner { "owner" } else { "replica" };
        vec![text(table), long(u64::from(key_group)), text(node), role.into(), state.into(), long(keys), long(rows)]
    };
    Ok(wait_for(view.tables().iter().map(|table| view.node.copies(table))).into_iter().flatten().map(row).collect())
}

struct SystemTable {
    spec: Arc<spec::Table>,
    view: View,
    compute: fn(&View) -> Result<Rows, NodeError>,
}

impl TableData for SystemTable {
    fn spec(&self) -> Arc<spec::Table> {
        self.spec.clone()
    }

    fn pin(&self, _: Option<&KeySet>) -> Result<Snapshot, SegmentError> {
        let rows = (self.compute)(&self.view).map_err(|error| std::io::Error::other(error.to_string()))?;
        let column = |(at, column): (usize, &Column)| {
            ScalarValue::iter_to_array(rows.iter().map(|row| row[at].clone()))
                .unwrap_or_else(|_| new_empty_array(&column.arrow_type()))
        };
        Snapshot::of_columns(self.spec(), &self.spec.columns.iter().enumerate().map(column).collect::<Vec<_>>())
    }
}

impl Node {
    /// Without the `system.` before their names.
    pub fn system_tables(&self) -> impl Iterator<Item = Arc<spec::Table>> {
        SYSTEM_TABLES.iter().map(|(table, _)| table.clone())
    }

    pub fn tables_read_by(&self, caller: &Caller) -> Vec<Arc<Table>> {
        self.tables().into_iter().filter(|table| caller.may(Right::Read, &table.spec().name)).collect()
    }
}

/// The node as one caller may see it. Every table that a query names, however it does so, is found here.
#[derive(Clone)]
pub(crate) struct View {
    node: Node,
    caller: Caller,
}

impl View {
    pub fn catalog(node: Node, caller: Caller) -> Arc<dyn Catalog> {
        Arc::new(Self { node, caller })
    }

    fn system_table(self, (spec, content): &'static (Arc<spec::Table>, Content)) -> Arc<dyn TableData> {
        match *content {
            Content::Rejects => self.node.rejects_of(self.tables()),
            Content::Computed(compute) => Arc::new(SystemTable { spec: spec.clone(), view: self, compute }),
        }
    }

    fn tables(&self) -> Vec<Arc<Table>> {
        self.node.tables_read_by(&self.caller)
    }
}

impl Catalog for View {
    fn table(&self, name: &str) -> Result<Option<Arc<dyn TableData>>, QueryError> {
        if let Some((_, name)) = name.split_once('.').filter(|(schema, _)| schema.eq_ignore_ascii_case("system")) {
            let table = SYSTEM_TABLES.iter().find(|(table, _)| table.name.eq_ignore_ascii_case(name));
            return Ok(table.map(|table| self.clone().system_table(table)));
        }
        let denied = |denied: Denied| QueryError::new(ErrorCode::AccessDenied, denied.to_string());
        self.caller.require(Right::Read, name).map_err(denied)?;
        let data = self.node.registry.tables_named(name).ok().map(|tables| self.node.rows_of(tables));
        data.transpose().map_err(|error| QueryError::new(ErrorCode::Unavailable, error.to_string()))
    }

    fn table_names(&self) -> Vec<String> {
        let system = self.node.system_tables().map(|table| format!("system.{}", table.name));
        let own = self.node.tables_read_by(&self.caller);
        let mut names: Vec<_> = own.iter().map(|table| table.spec().name.clone()).chain(system).collect();
        names.dedup();
        names
    }
}
