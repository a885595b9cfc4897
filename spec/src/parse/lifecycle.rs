//! Reads retention, tiers and the tasks that purge and merge rows.

use std::collections::BTreeSet;
use std::time::Duration;

use super::columns::Columns;
use super::node::Node;
use super::{Result, ingestion, keys};
use crate::time::{DateTimeFormat, EpochUnit, TimeError, TimeUnit, parse_period};
use crate::{Column, DataType, Lifecycle, MergeLevel, Mode, Purge, Role, Strategy};

const DAY: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_SEGMENT_ROWS: usize = 5_000_000;
const AGGREGATION_SUFFIX: &str = "aggregationType";

#[derive(Clone, Copy, PartialEq)]
enum MergeType {
    Concat,
    Rollup,
    Dedup,
}

struct Reader<'a> {
    columns: &'a Columns,
    time_column: Option<usize>,
    mode: &'a Mode,
    is_refresh: bool,
}

pub fn read(
    config: &Node,
    columns: &Columns,
    time_column: Option<usize>,
    mode: &Mode,
    is_refresh: bool,
) -> Result<Lifecycle> {
    let (segments, batch) = (config.get("segmentsConfig"), config.get("ingestionConfig").get("batchIngestionConfig"));
    let frequency = batch.get("segmentIngestionFrequency").or(segments.get("segmentPushFrequency"));
    let reader = Reader { columns, time_column, mode, is_refresh };
    let tasks = config.get("task").section(&keys::TASK)?.get("taskTypeConfigsMap").section(&keys::TASK_TYPES)?;
    let to_offline = tasks.get("RealtimeToOfflineSegmentsTask");
    let mut merge_levels = reader.merge_levels(&tasks.get("MergeRollupTask"), None)?;
    merge_levels.extend(reader.merge_levels(&to_offline, Some((DAY, 2 * DAY)))?);
    merge_levels.sort_by_key(|level| level.bucket_ms);
    let are_nested =
        |pair: &[MergeLevel]| pair[0].bucket_ms < pair[1].bucket_ms && pair[1].bucket_ms % pair[0].bucket_ms == 0;
    tasks.require(
        merge_levels.windows(2).all(are_nested),
        "each bucketTimePeriod must be a larger multiple of the one below it",
    )?;
    Ok(Lifecycle {
        retention: reader.retention(&segments, to_offline.is_set())?,
        purge: read_purge(tasks.get("PurgeTask"))?,
        merge_levels,
        cold_after: reader.cold_after(&config.get("tierConfigs"))?,
        is_pushed_hourly: frequency.choice(&[("HOURLY", ())]).is_ok(),
    })
}

impl Reader<'_> {
    /// Whether the setting at `node` can tell how old a row is. If not, it is listed as ignored.
    fn tells_age(&self, node: &Node) -> Result<bool> {
        let Some(Column { name, time_format, .. }) = self.time_column.map(|at| &self.columns[at]) else {
            node.ignore("rows have no age, as there is no segmentsConfig.timeColumnName");
            return Ok(false);
        };
        match time_format {
            None => Err(node.invalid(format!("needs a format for `{name}`; declare it in dateTimeFieldSpecs"))),
            Some(DateTimeFormat::Epoch { unit, .. }) if !matches!(unit, EpochUnit::Fixed(_)) => {
                Err(node.invalid(format!("cannot read `{name}`: {}", TimeError::OutputOnlyUnit)))
            }
            Some(_) => Ok(true),
        }
    }

    fn retention(&self, segments: &Node, moves_to_offline: bool) -> Result<Option<Duration>> {
        let (unit, value) = (segments.get("retentionTimeUnit"), segments.get("retentionTimeValue"));
        let obstacle = match () {
            () if !unit.asks_for_something() || !value.asks_for_something() => {
                "retention needs both retentionTimeUnit and retentionTimeValue"
            }
            () if value.limit()?.is_none() => "it is turned off",
            () if self.is_refresh => "a REFRESH table's rows do not expire",
            () if moves_to_offline => {
                "RealtimeToOfflineSegmentsTask keeps its rows in this table, so they do not expire"
            }
            () if !self.tells_age(&value)? => return Ok(None),
            () => {
                let unit: TimeUnit = unit.text()?.trim().parse().map_err(|error| unit.invalid(error))?;
                let millis = unit.to_millis(value.whole(1..=i64::MAX)?).unwrap_or(i64::MAX);
                return Ok(Some(Duration::from_millis(millis as u64)));
            }
        };
        value.if_set().unwrap_or(unit).ignore(obstacle);
        Ok(None)
    }

    /// Gamay has one tier below the local disk, so the lowest age counts.
    fn cold_after(&self, tiers: &Node) -> Result<Option<Duration>> {
        let mut ages = Vec::new();
        for tier in tiers.items()? {
            let tier = tier.section(&keys::TIER)?;
            if !tier.get("segmentSelectorType").choice(&[("time", true), ("fixed", false)])? {
                tier.ignore("segments move by their age, not by name");
            } else if self.tells_age(&tier)? {
                ages.push(period(&tier.get("segmentAge"))?);
            }
        }
        Ok(ages.into_iter().min())
    }

    /// A task with `default_periods` (bucket and buffer) has one level, whose keys have no prefix.
    fn merge_levels(&self, task: &Node, default_periods: Option<(Duration, Duration)>) -> Result<Vec<MergeLevel>> {
        if *self.mode != Mode::Append || self.is_refresh {
            task.ignore("rows are only merged in a table without upsert, dedup, aggregation or REFRESH");
            return Ok(Vec::new());
        } else if !task.is_set() || !self.tells_age(task)? {
            return Ok(Vec::new());
        }
        let mut prefixes = BTreeSet::from_iter(default_periods.map(|_| ""));
        let mut sums: Vec<_> =
            self.columns.iter().map(|it| (it.role == Role::Metric).then_some(Strategy::Increment)).collect();
        for (key, node) in task.entries()? {
            let (prefix, name) = key.split_at(key.rfind('.').map_or(0, |dot| dot + 1));
            if name == AGGREGATION_SUFFIX {
                let place = self.columns.named(prefix.trim_end_matches('.'), &node)?;
                node.require(
                    sums[place].is_some(),
                    "only a metric is aggregated; move the column to metricFieldSpecs",
                )?;
                sums[place] = Some(node.choice(&ingestion::AGGREGATES)?);
            } else if node.settle(name, &keys::MERGE_LEVEL)? {
                let hint = if default_periods.is_some() {
                    "takes no level; remove the prefix"
                } else {
                    "needs a level before it, as in `1day.mergeType`"
                };
                node.require(prefix.is_empty() == default_periods.is_some(), hint)?;
                prefixes.insert(prefix);
            }
        }
        let level =
            |prefix: &str| self.merge_level(&|name| task.get(&format!("{prefix}{name}")), default_periods, &sums);
        prefixes.into_iter().map(level).collect()
    }

    fn merge_level<'a>(
        &self,
        get: &dyn Fn(&str) -> Node<'a>,
        default_periods: Option<(Duration, Duration)>,
        aggregates: &[Option<Strategy>],
    ) -> Result<MergeLevel> {
        let period_or =
            |node: &Node, default: Option<_>| default.filter(|_| !node.is_set()).map_or_else(|| period(node), Ok);
        let millis = |node: &Node, default| {
            let millis = i64::try_from(period_or(node, default)?.as_millis()).unwrap_or_default();
            node.require(millis > 0, "must be longer than zero").map(|()| millis)
        };
        let (kind, round) = (get("mergeType").or(get("collectorType")), get("roundBucketTimePeriod"));
        let bucket_ms = millis(&get("bucketTimePeriod"), default_periods.map(|(bucket, _)| bucket))?;
        let round_ms = round.optional(|node| millis(node, None))?;
        round.require(round_ms.is_none_or(|round| bucket_ms % round == 0), "must divide bucketTimePeriod")?;
        let kinds = [("concat", MergeType::Concat), ("rollup", MergeType::Rollup), ("dedup", MergeType::Dedup)];
        let merge_type = kind.optional(|node| node.choice(&kinds))?.unwrap_or(MergeType::Concat);
        let sketch = self.columns.iter().find(|it| it.role == Role::Metric && it.data_type == DataType::Bytes);
        if let Some(Column { name, .. }) = sketch.filter(|_| merge_type == MergeType::Rollup) {
            return Err(kind.unsupported(format!("the BYTES metric `{name}` cannot be rolled up; use concat or dedup")));
        }
        let most_rows = get("maxNumRecordsPerSegment").optional(|node| node.whole(1..=i32::MAX as usize))?;
        Ok(MergeLevel {
            bucket_ms,
            buffer: period_or(&get("bufferTimePeriod"), default_periods.map(|(_, buffer)| buffer))?,
            round_ms,
            most_rows: most_rows.unwrap_or(DEFAULT_SEGMENT_ROWS),
            aggregates: match merge_type {
                MergeType::Concat => None,
                MergeType::Rollup => Some(aggregates.to_vec()),
                MergeType::Dedup => Some(vec![None; aggregates.len()]),
            },
        })
    }
}

fn read_purge(task: Node) -> Result<Option<Purge>> {
    if !task.get("predicate").is_set() {
        task.ignore("it has no `predicate`, the SQL that is true of the rows to purge");
        return Ok(None);
    }
    let task = task.section(&keys::PURGE)?;
    let period = task.get("lastPurgeTimeThresholdPeriod").optional(period)?.unwrap_or(14 * DAY);
    Ok(Some(Purge { predicate: ingestion::expression(&task.get("predicate"))?, period }))
}

fn period(node: &Node) -> Result<Duration> {
    node.read("a period such as `2d` or `1h30m`", parse_period)
}
