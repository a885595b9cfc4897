//! Reads `upsertConfig` and `dedupConfig`.

use super::columns::Columns;
use super::node::Node;
use super::{Result, Schema, ingestion, keys};
use crate::{Column, DataType, Mode, Role, Strategy, Upsert};

const STRATEGIES: [(&str, Strategy); 9] = [
    ("OVERWRITE", Strategy::Overwrite),
    ("FORCE_OVERWRITE", Strategy::ForceOverwrite),
    ("IGNORE", Strategy::Ignore),
    ("INCREMENT", Strategy::Increment),
    ("APPEND", Strategy::Append),
    ("UNION", Strategy::Union),
    ("MAX", Strategy::Max),
    ("MIN", Strategy::Min),
    ("MERGE_PATCH", Strategy::MergePatch),
];

#[derive(Clone, Copy, PartialEq)]
enum UpsertMode {
    None,
    Full,
    Partial,
}

/// A Debezium stream (`is_change_stream`) implies full upsert, in stream order.
pub fn read(config: &Node, schema: &Schema, time_column: Option<usize>, is_change_stream: bool) -> Result<Mode> {
    let upsert = config.get("upsertConfig").section(&keys::UPSERT)?;
    let dedup = config.get("dedupConfig").section(&keys::DEDUP)?;
    let modes = [("FULL", UpsertMode::Full), ("PARTIAL", UpsertMode::Partial), ("NONE", UpsertMode::None)];
    let implied = if upsert.is_set() || is_change_stream { UpsertMode::Full } else { UpsertMode::None };
    let mode = upsert.get("mode").optional(|node| node.choice(&modes))?.unwrap_or(implied);
    let is_dedup = dedup.get("dedupEnabled").flag_or(dedup.is_set())?;
    let need_key = |node: &Node| {
        node.require(!schema.primary_key.is_empty(), "needs a primary key; add primaryKeyColumns to the schema")
    };

    if mode != UpsertMode::None {
        need_key(&upsert)?;
        dedup.require(!is_dedup, "an upsert table cannot also dedup; remove one of the two")?;
        return read_upsert(&upsert, mode, schema, time_column, is_change_stream).map(Mode::Upsert);
    }
    upsert.get("mode").require(!is_change_stream, "a Debezium stream updates and deletes rows; set it to FULL")?;
    upsert.ignore("its mode is NONE");
    if !is_dedup {
        dedup.ignore("it is turned off");
        return Ok(Mode::Append);
    }
    need_key(&dedup)?;
    let (ttl, clock) = (dedup.get("metadataTTL"), dedup.get("dedupTimeColumn"));
    let clock_column = clock.optional(|node| schema.columns.at(node))?.or(time_column);
    let ttl = read_ttl(&ttl, &schema.columns, clock_column.as_slice(), "dedupTimeColumn")?;
    if ttl.is_none() {
        clock.ignore("it only matters with a metadataTTL");
    }
    Ok(Mode::Dedup { ttl: clock_column.zip(ttl) })
}

pub fn comparable_column(columns: &Columns, node: &Node) -> Result<usize> {
    columns.single_at(node, "column that is not JSON or MAP", |data_type| !data_type.is_document())
}

fn read_upsert(
    config: &Node,
    mode: UpsertMode,
    schema: &Schema,
    time_column: Option<usize>,
    is_change_stream: bool,
) -> Result<Upsert> {
    let columns = &schema.columns;
    let comparison = config.get("comparisonColumns").or(config.get("comparisonColumn"));
    let mut comparison_columns = columns.distinct(&comparison, |node| comparable_column(columns, node))?;
    if is_change_stream {
        comparison.ignore("Debezium changes apply in stream order");
        comparison_columns.clear();
    } else if comparison_columns.is_empty() {
        comparison_columns.extend(time_column);
    }

    // The columns that say what a row means to the table, which no merge may touch.
    let mut reserved = [schema.primary_key.as_slice(), &comparison_columns].concat();
    let mut flag_column = |key, kind, fits: fn(DataType) -> bool| {
        config.get(key).optional(|node| {
            let place = columns.single_at(node, kind, fits)?;
            node.require(!reserved.contains(&place), "is already a key, comparison or delete column; use another")?;
            reserved.push(place);
            Ok(place)
        })
    };
    let delete_column = flag_column("deleteRecordColumn", "BOOLEAN, STRING or numeric column", |data_type| {
        data_type.is_numeric() || matches!(data_type, DataType::Boolean | DataType::String)
    })?;
    let out_of_order_column =
        flag_column("outOfOrderRecordColumn", "BOOLEAN column", |data_type| data_type == DataType::Boolean)?;
    let drop_out_of_order = config.get("dropOutOfOrderRecord").flag_or(false)?;
    config.get("dropOutOfOrderRecord").require(
        !drop_out_of_order || out_of_order_column.is_none(),
        "a late row is either dropped or marked in outOfOrderRecordColumn; remove one of the two",
    )?;

    let mut upsert = Upsert {
        deleted_keys_ttl: read_ttl(&config.get("deletedKeysTTL"), columns, &comparison_columns, "comparison column")?,
        comparison_columns,
        delete_column,
        drop_out_of_order,
        out_of_order_column,
        ..Upsert::default()
    };
    let [strategies, default, transforms] =
        ["partialUpsertStrategies", "defaultPartialUpsertStrategy", "postPartialUpsertTransformConfigs"]
            .map(|key| config.get(key));
    if mode == UpsertMode::Full {
        [strategies, default, transforms].iter().for_each(|node| node.ignore("only PARTIAL upsert merges rows"));
        return Ok(upsert);
    }
    upsert.partial = Some(read_strategies(&strategies, &default, columns, &reserved)?);
    for (node, transform) in ingestion::read_transforms(&transforms, columns)? {
        node.require(!reserved.contains(&columns.at(&node)?), NOT_MERGED)?;
        upsert.post_merge_transforms.push(transform);
    }
    Ok(upsert)
}

const NOT_MERGED: &str = "key, comparison, delete and out-of-order columns are not merged; remove this entry";

fn read_ttl(node: &Node, columns: &Columns, clocks: &[usize], clock_name: &str) -> Result<Option<f64>> {
    let ttl = node.limit()?;
    let counts = |Column { data_type, multi_value, .. }: &Column| {
        !multi_value && (data_type.is_numeric() || *data_type == DataType::Timestamp)
    };
    node.require(
        ttl.is_none() || matches!(clocks, [clock] if counts(&columns[*clock])),
        format_args!("needs one numeric or TIMESTAMP {clock_name} to count in; give one, or set this to 0"),
    )?;
    Ok(ttl)
}

fn read_strategies(listed: &Node, default: &Node, columns: &Columns, reserved: &[usize]) -> Result<Vec<Strategy>> {
    let mut strategies = vec![None; columns.len()];
    reserved.iter().for_each(|&place| strategies[place] = Some(Strategy::Overwrite));
    for (name, node) in listed.entries()? {
        let (place, strategy) = (columns.named(name, &node)?, read_strategy(&node)?);
        node.require(!reserved.contains(&place) || strategy == Strategy::Overwrite, NOT_MERGED)?;
        strategies[place] = Some(fitted(strategy, &columns[place], &node)?);
    }
    let fallback = default.optional(|node| node.choice(&STRATEGIES))?.unwrap_or(Strategy::Overwrite);
    let complete =
        |(strategy, column): (Option<_>, _)| strategy.map_or_else(|| fitted(fallback.clone(), column, default), Ok);
    strategies.into_iter().zip(columns.iter()).map(complete).collect()
}

fn read_strategy(node: &Node) -> Result<Strategy> {
    let text = node.filled_text()?;
    match text.split_once('(') {
        Some((word, rest)) if word.trim().eq_ignore_ascii_case("SQL") => {
            let sql = rest.strip_suffix(')').ok_or_else(|| node.invalid("must be `SQL(expression)`; close it"))?;
            ingestion::expression(&node.with(&sql.into())).map(Strategy::Custom)
        }
        _ => node.choice(&STRATEGIES),
    }
}

fn fitted(strategy: Strategy, column: &Column, node: &Node) -> Result<Strategy> {
    let Column { name, data_type, multi_value, role, .. } = column;
    let (fits, needs) = match strategy {
        Strategy::Increment => (
            !multi_value && data_type.is_numeric() && *role != Role::DateTime,
            "a single-value number that is not a dateTime field",
        ),
        Strategy::Append | Strategy::Union => (*multi_value, "multi-value"),
        Strategy::Max | Strategy::Min => {
            (!multi_value && !data_type.is_document(), "single-value, and not JSON or MAP")
        }
        Strategy::MergePatch => (data_type.is_document(), "JSON or MAP"),
        Strategy::Overwrite | Strategy::ForceOverwrite | Strategy::Ignore | Strategy::Custom(_) => (true, ""),
    };
    node.require(fits, format_args!("this strategy needs `{name}` to be {needs}; give that column another"))?;
    Ok(strategy)
}
