//! What can be asked of a key group. A call takes one path, whether the group is on this node or on another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::join_all;
use gamay_segment::Part;
use gamay_spec::{Position, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::evolution::check_stored_values;
use super::positions::Resumption;
use super::supervisor::{self, Hold};
use super::write::JsonRows;
use super::{Definition, KeyGroup, Resume, Table};
use crate::cluster::{Peer, Request};
use crate::error::{NodeError, Result};

/// How long a call waits for a key group to have an owner again.
const FAILOVER: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Call {
    Status,
    Segments,
    ColumnSizes,
    /// Keys and rows. A replica answers it too.
    Size,
    /// Answered once start positions are committed and queries can read the group.
    Started,
    Commit,
    Hold(Hold),
    EndHold,
    /// Whether any partition waits for an operator.
    HasStopped,
    Resume(Resumption),
    /// From the group's next owner.
    Release,
    Check {
        rows: JsonRows,
        key: Option<String>,
    },
    Write {
        rows: JsonRows,
        key: Option<String>,
    },
    /// Answered once queries see the push log up to there. A replica answers it too.
    Shown(Position),
    Reload(Option<String>),
    Purge(String),
    DropSegments(Option<String>),
    CheckValues {
        schema: Value,
        config: Value,
    },
}

impl Call {
    pub fn body(&mut self) -> Option<&mut Bytes> {
        if let Self::Check { rows, .. } | Self::Write { rows, .. } = self { Some(&mut rows.body) } else { None }
    }

    fn may_repeat_after(&self, error: &NodeError) -> bool {
        match (self, error) {
            (Self::Write { key: None, .. }, NodeError::Unreachable { may_have_arrived, .. }) => !may_have_arrived,
            _ => error.may_pass_with_failover(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    Here,
    Peer(Peer),
}

impl KeyGroup {
    pub async fn answer(&self, call: Call) -> Result<Value> {
        let done = |outcome: Result<()>| outcome.map(|()| Value::Null);
        let is_down_alone = || self.shared.services.cluster.is_none() && self.serving().is_err();
        match call {
            Call::Status => Ok(json!(self.status().await)),
            // On one node, a table that has yet to recover shows nothing. In a cluster that would be part of a list.
            Call::Segments if is_down_alone() => Ok(json!([])),
            Call::ColumnSizes if is_down_alone() => Ok(json!({})),
            Call::Segments => self.serving().map(|_| json!(self.segments())),
            Call::ColumnSizes => Ok(json!(self.column_sizes()?)),
            Call::Size => Ok(json!((self.serving()?.usage().keys, self.live_rows(Part::Rows)))),
            Call::Started => {
                self.supervisor.ask(supervisor::ReadStreams).await?;
                done(self.shared.shown_run().map(drop))
            }
            Call::Commit => done(self.shared.run()?.commit().await),
            Call::Hold(hold) => {
                let _no_import = (hold == Hold::Streams).then(|| self.without_import()).transpose()?;
                done(self.supervisor.ask(hold).await)
            }
            Call::EndHold => done(self.supervisor.ask(supervisor::EndHold).await),
            Call::HasStopped => Ok(json!(!self.shared.problems.stopped().is_empty())),
            Call::Resume(from) => {
                let _no_import = from.resume.moves().then(|| self.without_import()).transpose()?;
                done(self.supervisor.ask(from).await)
            }
            Call::Release => done(self.supervisor.ask(supervisor::Release).await),
            Call::Check { rows, key } => done(self.check(rows, key.as_deref()).await),
            Call::Write { rows, key } => Ok(json!(self.write(rows, key.as_deref()).await?)),
            Call::Shown(position) => done(self.wait_until_shown(&position).await),
            Call::Reload(segment) => done(self.reload(segment).await),
            Call::Purge(predicate) => Ok(json!(self.purge(&predicate).await?)),
            Call::DropSegments(segment) => done(self.drop_segments(segment).await),
            Call::CheckValues { schema, config } => {
                let (group, new) = (self.serving()?, Definition::new(Arc::new(Schema::parse(&schema)?), &config)?);
                done(tokio::task::spawn_blocking(move || check_stored_values(&group, &new.spec)).await?)
            }
        }
    }
}

impl Table {
    fn holder(&self, node: &str) -> Option<Holder> {
        let cluster = self.services.cluster.as_ref()?;
        if cluster.name == node { Some(Holder::Here) } else { cluster.view().peer(node).map(Holder::Peer) }
    }

    /// Who can answer for a key group, as far as this node knows: its owner, and then its replicas.
    pub(crate) fn holders(&self, group: u32) -> Vec<Holder> {
        let Some(view) = self.services.cluster.as_ref().map(|cluster| cluster.view()) else {
            return vec![Holder::Here];
        };
        let names = view.holders(self.target(group)).into_iter().flat_map(|holders| holders.all());
        names.filter_map(|node| self.holder(node)).collect()
    }

    pub(super) fn owner(&self, group: u32) -> Result<Holder> {
        let Some(view) = self.services.cluster.as_ref().map(|cluster| cluster.view()) else { return Ok(Holder::Here) };
        let owner = view.holders(self.target(group)).and_then(|holders| holders.owner.as_ref());
        owner.and_then(|node| self.holder(node)).ok_or_else(|| self.no_owner(group))
    }

    pub(super) async fn ask_holder<T: DeserializeOwned>(&self, holder: &Holder, group: u32, call: Call) -> Result<T> {
        match (holder, &self.services.cluster) {
            (Holder::Peer(peer), Some(cluster)) => cluster.ask(peer, Request::Group(self.target(group), call)).await,
            _ => serde_json::from_value(self.local(group)?.answer(call).await?).map_err(NodeError::BadMessage),
        }
    }

    /// Asks the group's owner, and in a cluster waits out a failover.
    pub(super) async fn ask<T: DeserializeOwned>(&self, group: u32, call: Call) -> Result<T> {
        let once = || async { self.ask_holder(&self.owner(group)?, group, call.clone()).await };
        self.through_failover(once, |error| call.may_repeat_after(error)).await
    }

    pub(super) async fn through_failover<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
        may_repeat: impl Fn(&NodeError) -> bool,
    ) -> Result<T> {
        let started = Instant::now();
        let may_wait = || self.services.cluster.is_some() && started.elapsed() < FAILOVER && !self.stop.is_cancelled();
        loop {
            match attempt().await {
                Err(error) if may_wait() && may_repeat(&error) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Every call has ended when this returns, even if one has failed.
    pub(super) async fn ask_all<T: DeserializeOwned>(&self, call: Call) -> Result<Vec<T>> {
        join_all(self.numbers().map(|group| self.ask(group, call.clone()))).await.into_iter().collect()
    }

    pub(crate) async fn tell_all(&self, call: Call) -> Result<()> {
        self.ask_all::<()>(call).await.map(drop)
    }

    /// Makes `change` to the deep store while the table holds still, with all that it has consumed committed.
    /// That commit also proves that this process has not been fenced out.
    pub(crate) async fn while_held(&self, hold: Hold, change: impl Future<Output = Result<()>>) -> Result<()> {
        // A group that no node can take reads nothing, and it may be this change that lets one take it.
        let owned = || self.numbers().filter(|&group| self.owner(group).is_ok());
        let held = join_all(owned().map(|group| self.ask::<()>(group, Call::Hold(hold)))).await;
        let outcome = async { held.into_iter().collect::<Result<()>>().map(|()| change)?.await }.await;
        if outcome.is_err() {
            let end = async |group| self.ask_holder::<()>(&self.owner(group)?, group, Call::EndHold).await;
            join_all(owned().map(end)).await;
        }
        outcome
    }

    /// Moves partitions only once every key group has agreed to.
    pub(crate) async fn resume(&self, resume: Resume) -> Result<()> {
        let any_stopped = self.ask_all::<bool>(Call::HasStopped).await?.contains(&true);
        let call = |is_trial| Call::Resume(Resumption { resume: resume.clone(), any_stopped, is_trial });
        if resume.moves() && self.numbers().len() > 1 {
            self.tell_all(call(true)).await?;
        }
        self.tell_all(call(false)).await
    }

    pub(crate) async fn size_at(&self, node: &str, group: u32) -> Result<(u64, u64)> {
        self.ask_holder(&self.holder(node).ok_or_else(|| self.no_owner(group))?, group, Call::Size).await
    }
}
