//! Reads a table config against its schema.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::Value;

use super::columns::Columns;
use super::node::Node;
use super::stored::Identity;
use super::{
    Env, MAX_KEY_GROUPS, Result, Schema, aggregation, default_value, indexes, ingestion, keys, lifecycle, mode,
    star_tree, stream,
};
use crate::{Decoder, Mode, Table, TableType};

impl Table {
    /// `config` may be wrapped as Pinot exports it. `env` resolves `${NAME}` references in stream settings.
    pub fn parse(schema: &Schema, config: &Value, env: Env) -> Result<Self> {
        let ignored = RefCell::default();
        let Identity { config, name, table_type, schema_name } = Identity::read(Node::root(config, &ignored))?;
        let config = config.section(&keys::TABLE)?;
        config.get("tableName").require(
            schema_name == schema.name,
            format_args!("this table needs the schema `{schema_name}`, not `{}`; give both one name", schema.name),
        )?;
        let segments = config.get("segmentsConfig").section(&keys::SEGMENTS)?;
        let indexing = config.get("tableIndexConfig").section(&keys::INDEXING)?;
        let intake = config.get("ingestionConfig").section(&keys::INGESTION)?;
        let quota = config.get("quota").section(&keys::QUOTA)?;
        let query = config.get("query").section(&keys::QUERY)?;
        config.get("dimensionTableConfig").section(&keys::DIMENSION_TABLE)?;

        let stream_maps = intake.get("streamIngestionConfig").section(&keys::STREAM_INGESTION)?.get("streamConfigMaps");
        let stream_maps = stream_maps.or(indexing.get("streamConfigs"));
        stream_maps.require(
            table_type == TableType::Realtime || !stream_maps.asks_for_something(),
            "an OFFLINE table reads no stream; set tableType to REALTIME",
        )?;
        let (streams, flush) = stream::read_all(&stream_maps, env)?;

        let time_column = segments.get("timeColumnName");
        let time_column = time_column.optional(|node| mode::comparable_column(&schema.columns, node))?;
        let is_change_stream = streams.iter().any(|stream| matches!(stream.decoder, Decoder::Debezium(_)));
        let mode = mode::read(&config, schema, time_column, is_change_stream)?;
        let mut ingestion = ingestion::read(&intake, &segments, schema)?;
        let (functions, sum_all) = (intake.get("aggregationConfigs"), indexing.get("aggregateMetrics"));
        let aggregation = aggregation::read(&functions, &sum_all, &schema.columns, &mode, &mut ingestion)?;
        let (primary_key, mode) = aggregation.unwrap_or_else(|| (schema.primary_key.clone(), mode));
        let lifecycle = lifecycle::read(&config, &schema.columns, time_column, &mode, ingestion.is_refresh)?;

        let mut columns = schema.columns.clone();
        indexes::read(&indexing, &config.get("fieldConfigList"), &mut columns)?;
        let star_trees = star_tree::read(&indexing, &columns)?;
        if !indexing.get("nullHandlingEnabled").flag_or(false)? && !schema.column_based_nulls {
            add_implicit_defaults(&mut columns, &schema.primary_key, &mode);
        }

        let is_dimension_table = config.get("isDimTable").flag_or(false)?;
        config.get("isDimTable").require(
            !is_dimension_table || (table_type == TableType::Offline && !schema.primary_key.is_empty()),
            "a dimension table must be OFFLINE, and its schema must have primaryKeyColumns",
        )?;
        let key_groups = segments.get("keyGroups").optional(|node| node.whole(1..=MAX_KEY_GROUPS))?.unwrap_or(1);
        let is_split_by_key = key_groups > 1 && mode != Mode::Append && !ingestion.aggregates && !is_change_stream;
        let key = primary_key.iter().filter(|_| is_split_by_key).map(|&place| &schema.columns[place]);
        let placement = super::placement::read(&config, &key.collect::<Vec<_>>());
        let timeout_ms = query.get("timeoutMs").optional(|node| node.whole(1..=u32::MAX))?;
        Ok(Self {
            name,
            table_type,
            columns: columns.into_vec(),
            primary_key,
            time_column,
            mode,
            streams,
            flush,
            ingestion,
            lifecycle,
            is_dimension_table,
            key_groups,
            placement,
            query_timeout: timeout_ms.map(|millis| Duration::from_millis(millis.into())),
            max_queries_per_second: quota.get("maxQueriesPerSecond").limit()?,
            star_trees,
            ignored: ignored.take(),
        })
    }
}

/// A made-up value must not stand in for a key or a version, or take part in a merge.
fn add_implicit_defaults(columns: &mut Columns, primary_key: &[usize], mode: &Mode) {
    let versions = match mode {
        Mode::Upsert(upsert) if upsert.partial.is_some() => return,
        Mode::Upsert(upsert) => upsert.comparison_columns.as_slice(),
        _ => &[],
    };
    for (place, column) in columns.iter_mut().enumerate() {
        if column.default.is_none() && !primary_key.contains(&place) && !versions.contains(&place) {
            column.default = default_value::implicit(column);
        }
    }
}
