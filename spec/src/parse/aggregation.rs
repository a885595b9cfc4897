//! Reads aggregation at ingest, which is a partial upsert whose key is every column that is not a metric.

use super::columns::Columns;
use super::node::Node;
use super::{Result, ingestion, keys};
use crate::{Column, Ingestion, Mode, Role, Strategy, Transform, Upsert};

/// Gives the key and the mode, and adds to `ingestion` what computes each metric from one record.
pub fn read(
    configs: &Node,
    sum_all: &Node,
    columns: &Columns,
    mode: &Mode,
    ingestion: &mut Ingestion,
) -> Result<Option<(Vec<usize>, Mode)>> {
    let sums_all = sum_all.flag_or(false)?;
    if !sums_all && !configs.asks_for_something() {
        return Ok(None);
    }
    let node = if sums_all { sum_all } else { configs };
    node.require(!sums_all || !configs.asks_for_something(), "cannot stand beside aggregationConfigs; keep one")?;
    node.require(*mode == Mode::Append, "an upsert or dedup table cannot also aggregate; remove one of the two")?;

    let mut strategies = vec![None; columns.len()];
    let mut arguments = Vec::new();
    for item in configs.items()? {
        let item = item.section(&keys::AGGREGATION)?;
        let (target, function) = (item.get("columnName"), item.get("aggregationFunction"));
        let (place, (strategy, expression)) = (columns.at(&target)?, read_function(&function)?);
        let Column { name, role, .. } = &columns[place];
        target.require(*role == Role::Metric, "only a metric is aggregated; move the column to metricFieldSpecs")?;
        target.require(strategies[place].replace(strategy).is_none(), "is aggregated twice; keep one")?;
        let source = columns.find(expression.trim_matches('"'));
        if source != Some(place) {
            let is_free = ingestion.transforms.iter().all(|transform| transform.column != *name);
            target.require(is_free, "has a transform too; aggregate the column itself, or drop the transform")?;
            ingestion.transforms.push(Transform { column: name.clone(), expression });
            ingestion.overriding.push(name.clone());
            arguments.extend(source.map(|source| (function, &columns[source].name)));
        }
    }
    for (function, name) in arguments {
        let problem = format_args!("reads `{name}`, which is another aggregate's column; rename that column");
        function.require(!ingestion.overriding.contains(name), problem)?;
    }

    let mut key = Vec::new();
    for (place, Column { name, role, data_type, multi_value, .. }) in columns.iter().enumerate() {
        node.require(!multi_value, format_args!("cannot group by the multi-value column `{name}`"))?;
        if *role != Role::Metric {
            key.push(place);
            strategies[place] = Some(Strategy::Overwrite);
            continue;
        }
        node.require(data_type.is_numeric(), format_args!("cannot aggregate the {data_type} metric `{name}`"))?;
        node.require(
            sums_all || strategies[place].is_some(),
            format_args!("needs a function for the metric `{name}`"),
        )?;
    }
    node.require(!key.is_empty(), "needs a dimension or a dateTime field to group by")?;
    ingestion.aggregates = true;
    let partial = strategies.into_iter().map(|strategy| strategy.unwrap_or(Strategy::Increment)).collect();
    Ok(Some((key, Mode::Upsert(Upsert { partial: Some(partial), ..Upsert::default() }))))
}

/// How two values combine, and the SQL that gives one record's value.
fn read_function(node: &Node) -> Result<(Strategy, String)> {
    let text = ingestion::expression(node)?;
    let call = text.strip_suffix(')').and_then(|call| call.split_once('('));
    let (name, argument) = call.ok_or_else(|| node.invalid("must be a call such as `SUM(price)`"))?;
    let (name, argument) = (name.trim().replace('_', "").to_ascii_lowercase(), argument.trim());
    let known = ingestion::AGGREGATES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
    // The column's own scale stands in for SUM_PRECISION's other arguments.
    let without_precision = argument.trim_end_matches(|char: char| char.is_ascii_digit() || ", ".contains(char));
    let precision = argument[without_precision.len()..].find(',').map(|comma| without_precision.len() + comma);
    match (name.as_str(), known) {
        ("count", _) if argument == "*" => Ok((Strategy::Increment, "1".to_owned())),
        ("count", _) => Ok((Strategy::Increment, format!("CASE WHEN ({argument}) IS NULL THEN 0 ELSE 1 END"))),
        ("sumprecision", _) => Ok((Strategy::Increment, argument[..precision.unwrap_or(argument.len())].to_owned())),
        (_, Some((_, strategy))) => Ok((strategy, argument.to_owned())),
        _ => Err(node.unsupported("use SUM, SUM_PRECISION, MIN, MAX or COUNT")),
    }
}
