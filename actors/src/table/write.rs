//! The write API: check every row, append the request to the push log, and wait until queries see it.
//!
//! Each key group has its own log. Where a request has keys of several, all check their rows before any takes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use gamay_segment::{KeyGroups, Rejected};
use gamay_spec::{Decoder, PartitionId, Position};
use gamay_stream_plugins::decode::{BadBody, split_json_rows};
use gamay_stream_plugins::source::{AppendError, Records};
use serde::{Deserialize, Serialize};

use super::pipeline::{Pipeline, Prepared};
use super::run::Run;
use super::scope::groups_of;
use super::{Call, Definition, KeyGroup, Table};
use crate::error::{NodeError, Result};
use crate::faults::step;

const PATIENCE: Duration = Duration::from_secs(30);
/// A replica that is later than this does not hold a write up.
const REPLICA_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    pub rows: usize,
    /// The idempotency key was used before with the same rows, so nothing was added.
    pub duplicate: bool,
}

/// JSON lines, or one JSON array.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct JsonRows {
    #[serde(skip)]
    pub body: Bytes,
    /// Where they are part of a request: the line that each row has in that.
    lines: Option<Vec<u32>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Appended {
    rows: usize,
    duplicate: bool,
    /// `None` without rows.
    position_after: Option<Position>,
    /// False if the group changed owners first.
    is_shown: bool,
}

impl Table {
    /// Takes JSON lines or one JSON array. On `Ok` the rows are durable and visible, and in each key group they
    /// became so all at once.
    pub async fn write(&self, body: Bytes, idempotency_key: Option<&str>) -> Result<Written> {
        let groups = self.key_groups();
        if !groups.go_by_key() {
            // A retry must reach the log that knows its key.
            let choice = idempotency_key
                .map_or_else(|| uuid::Uuid::new_v4().as_fields().0, |key| crc32fast::hash(key.as_bytes()));
            return self.write_to(choice % groups.count(), JsonRows { body, lines: None }, idempotency_key).await;
        }
        let definition = self.definition();
        let (rows, parts) = tokio::task::spawn_blocking(move || split(definition, &groups, &body)).await??;
        if parts.len() > 1 {
            let checks = parts.iter().map(|(&group, rows)| {
                self.ask::<()>(group, Call::Check { rows: rows.clone(), key: idempotency_key.map(str::to_owned) })
            });
            join_all(checks).await.into_iter().collect::<Result<()>>()?;
        }
        let writes = join_all(parts.into_iter().map(|(group, rows)| self.write_to(group, rows, idempotency_key))).await;
        let is_partly_new = writes.iter().any(|write| write.as_ref().is_ok_and(|written| !written.duplicate));
        match writes.into_iter().collect::<Result<Vec<_>>>() {
            Ok(_) => Ok(Written { rows, duplicate: rows > 0 && !is_partly_new }),
            Err(cause) if is_partly_new => Err(NodeError::PartlyWritten(Box::new(cause))),
            Err(error) => Err(error),
        }
    }

    async fn write_to(&self, group: u32, rows: JsonRows, key: Option<&str>) -> Result<Written> {
        let written = self.ask(group, Call::Write { rows, key: key.map(str::to_owned) }).await;
        let Appended { rows, duplicate, position_after, is_shown } = written.map_err(|error| match error {
            NodeError::Unreachable { may_have_arrived: true, .. } => NodeError::WriteInDoubt(Box::new(error)),
            other => other,
        })?;
        if let Some(shown) = position_after.map(Call::Shown) {
            if !is_shown {
                let late =
                    |cause| NodeError::NotVisibleYet { table: self.spec().name.clone(), cause: format!(": {cause}") };
                self.ask::<()>(group, shown.clone()).await.map_err(late)?;
            }
            // A query may be tried on a replica, and one of those may be the owner by now.
            let holders = self.holders(group);
            if holders.len() > 1 {
                let each = holders.iter().map(|holder| self.ask_holder::<()>(holder, group, shown.clone()));
                _ = tokio::time::timeout(REPLICA_PATIENCE, join_all(each)).await;
            }
        }
        Ok(Written { rows, duplicate })
    }
}

impl KeyGroup {
    pub(super) async fn check(&self, rows: JsonRows, idempotency_key: Option<&str>) -> Result<()> {
        let (run, checking) = self.shared.run().map(|run| (run.clone(), run))?;
        let records = tokio::task::spawn_blocking(move || check(&checking, rows)).await??;
        Ok(idempotency_key.map_or(Ok(()), |key| run.push_log.check_key(key, &records))?)
    }

    pub(super) async fn write(&self, rows: JsonRows, idempotency_key: Option<&str>) -> Result<Appended> {
        let handover = self.shared.handover.read().await;
        // An import's commit ends the run just before the restart takes `handover`. Its log still takes writes.
        let is_importing = || self.imports.try_read().is_err() && !self.stop.is_cancelled();
        let run =
            self.shared.run().or_else(|error| self.shared.run.load_full().filter(|_| is_importing()).ok_or(error))?;
        let checking = run.clone();
        let records = tokio::task::spawn_blocking(move || check(&checking, rows)).await??;
        let rows = records.len();
        if rows == 0 {
            return Ok(Appended::default());
        }
        let appended = run.push_log.append(idempotency_key, records).await.inspect_err(|error| {
            if *error == AppendError::Fenced {
                run.fail(&NodeError::Fenced);
            }
        })?;
        drop(handover);
        step("write.appended")?;
        let is_shown = match self.wait_until_shown(&appended.position_after).await {
            Err(error @ NodeError::NotVisibleYet { .. }) => return Err(error),
            outcome => outcome.is_ok(),
        };
        Ok(Appended { rows, duplicate: appended.duplicate, position_after: Some(appended.position_after), is_shown })
    }

    /// Gives up at once if this node has no copy, and is not about to.
    pub(super) async fn wait_until_shown(&self, position: &Position) -> Result<()> {
        let (shared, mut shown) = (&self.shared, self.shared.writes_shown.subscribe());
        let wait = async {
            loop {
                match self.serving().map(|group| group.progress_of(&PartitionId::push())) {
                    Ok(Some(progress)) if progress.position.is_before(position) == Some(false) => return Ok(()),
                    Err(error) if shared.role() != Some(crate::cluster::Role::Owner) => return Err(error),
                    _ => _ = tokio::time::timeout(Duration::from_millis(50), shown.changed()).await,
                }
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.map_err(|_| NodeError::NotVisibleYet {
            table: shared.definition.load().spec.name.clone(),
            cause: shared.problems.as_cause(),
        })?
    }
}

fn prepare(definition: Arc<Definition>, records: &Records) -> Result<Prepared> {
    let (mut pipeline, now_us) = (Pipeline::new(definition, &Decoder::Json)?, chrono::Utc::now().timestamp_micros());
    futures::executor::block_on(pipeline.prepare(0, records, now_us))
}

fn refuse_first(rejected: Vec<Rejected>, lines: &[u32]) -> Result<()> {
    let first = rejected.into_iter().min();
    first.map_or(Ok(()), |(record, reason)| Err(BadBody { line: lines[record as usize], reason }.into()))
}

/// Takes the rows through all that the consumer will, short of storing them.
fn check(run: &Run, JsonRows { body, lines }: JsonRows) -> Result<Records> {
    let (records, own_lines) = split_json_rows(&body)?;
    let Prepared { rows, mut rejected, .. } = prepare(run.definition.clone(), &records)?;
    rejected.extend(run.group.rehearse(run.scope.keep_own(&run.definition.spec, rows)?)?);
    refuse_first(rejected, &lines.filter(|lines| lines.len() == records.len()).unwrap_or(own_lines))?;
    Ok(records)
}

/// How many records there are, and those for each key group. One that is unnested may be for several.
fn split(definition: Arc<Definition>, groups: &KeyGroups, body: &[u8]) -> Result<(usize, BTreeMap<u32, JsonRows>)> {
    let (records, lines) = split_json_rows(body)?;
    let Prepared { rows, mut rejected, .. } = prepare(definition.clone(), &records)?;
    let faults = definition.layout(Vec::new())?.faults(&rows)?;
    let rows = rows.without(faults, &mut rejected)?;
    refuse_first(rejected, &lines)?;
    let mut chosen = BTreeMap::<u32, Vec<u32>>::new();
    for (group, &record) in groups_of(groups, &definition.spec, &rows)?.into_iter().zip(&rows.records) {
        chosen.entry(group.unwrap_or(0)).or_default().push(record);
    }
    let as_array = |(group, mut chosen): (u32, Vec<u32>)| {
        chosen.dedup();
        let texts: Vec<_> = chosen.iter().filter_map(|&record| records.get(record as usize).value).collect();
        let lines = Some(chosen.iter().map(|&record| lines[record as usize]).collect());
        (group, JsonRows { body: [&b"["[..], &texts.join(&b','), b"]"].concat().into(), lines })
    };
    Ok((records.len(), chosen.into_iter().map(as_array).collect()))
}
