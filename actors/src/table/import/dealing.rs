//! Takes an upload to the owners of a table's key groups. All stage their part before any commits it.

use std::sync::Arc;

use futures::future::{join_all, ready};
use futures::stream::{BoxStream, select_all};
use futures::{StreamExt, TryStreamExt};
use gamay_stream_plugins::files::FileOptions;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::{Imported, Upload};
use crate::cluster::wire::Frame;
use crate::error::{NodeError, Result};
use crate::table::{Holder, Table};

/// What a key group is sent, after its target and the settings.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Schema(String),
    File(String),
    /// They are its frame's body.
    Bytes,
    End,
    Commit,
}

/// What a key group answers, in this order.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// It is this import's turn.
    Begun,
    Staged(Imported),
    /// With any further notes.
    Committed(Vec<String>),
}

/// One key group's part. Dropping it before the commit abandons that.
struct Part {
    orders: mpsc::Sender<Frame>,
    reports: BoxStream<'static, Result<Frame>>,
}

async fn next(reports: &mut BoxStream<'static, Result<Frame>>) -> Result<Report> {
    reports.try_next().await?.ok_or(NodeError::Stopped)?.outcome()
}

impl Table {
    /// Imports the files that `upload` brings, all or none. On `Ok` they are durable, and visible unless a note says
    /// otherwise. Dropping the future before the commit has begun leaves the table as it was.
    pub async fn import(
        self: Arc<Self>,
        settings: Map<String, Value>,
        upload: mpsc::Receiver<Upload>,
    ) -> Result<Imported> {
        FileOptions::parse(&settings).map_err(|error| NodeError::ImportSettings(error.to_string()))?;
        let (mut orders, mut reports) = (Vec::new(), Vec::new());
        // Turns are taken in order, so that no two imports wait for each other.
        for group in self.numbers() {
            let part =
                self.through_failover(|| self.begin(group, &settings), NodeError::may_pass_with_failover).await?;
            orders.push(part.orders);
            reports.push(part.reports);
        }
        // A group that has staged may still fail while another is at work.
        let stagings = select_all(&mut reports).and_then(|frame| ready(frame.outcome::<Report>())).take(orders.len());
        let (files, staged) =
            tokio::try_join!(deal(upload, &orders, self.key_groups().go_by_key()), stagings.try_collect::<Vec<_>>())?;
        if staged.len() < orders.len() {
            return Err(NodeError::Stopped);
        }
        let mut imported = Imported { files, ..Imported::default() };
        staged.into_iter().for_each(|report| imported.add(report));
        if self.spec().ingestion.is_refresh && imported.rows == 0 {
            return Err(NodeError::NothingToRefreshWith);
        }
        let commit = async move {
            join_all(orders.iter().map(|group| group.send(Frame::of(&Order::Commit))).collect::<Vec<_>>()).await;
            for report in join_all(reports.iter_mut().map(next).collect::<Vec<_>>()).await {
                imported.add(report.map_err(|cause| NodeError::ImportInDoubt(Box::new(cause)))?);
            }
            Ok(imported)
        };
        self.services.threads.on_control(commit).await?
    }

    async fn begin(&self, group: u32, settings: &Map<String, Value>) -> Result<Part> {
        let (orders, mut waiting) = mpsc::channel(16);
        let frames = futures::stream::poll_fn(move |context| waiting.poll_recv(context));
        let mut reports = match (self.owner(group)?, &self.services.cluster) {
            (Holder::Peer(peer), Some(cluster)) => {
                let frames = futures::stream::iter([Frame::of(&(self.target(group), settings))]).chain(frames);
                let reports = cluster.client(&peer)?.import(frames).await.map_err(|status| peer.failure(&status))?;
                reports.into_inner().map_err(move |status| peer.failure(&status)).boxed()
            }
            _ => self.local(group)?.import(settings, frames.boxed())?,
        };
        next(&mut reports).await?;
        Ok(Part { orders, reports })
    }
}

/// Where keys decide, every group reads every file and keeps its own. Else the files go round. Returns their count.
async fn deal(mut upload: mpsc::Receiver<Upload>, groups: &[mpsc::Sender<Frame>], by_key: bool) -> Result<usize> {
    let (first, mut files, mut takers) = (uuid::Uuid::new_v4().as_fields().0 as usize, 0, groups);
    loop {
        let piece = upload.recv().await.ok_or(NodeError::Stopped)?;
        let is_last = matches!(piece, Upload::End);
        let frame;
        (frame, takers) = match piece {
            Upload::Schema(name) => (Frame::of(&Order::Schema(name)), groups),
            Upload::File(name) => {
                files += 1;
                (
                    Frame::of(&Order::File(name)),
                    if by_key { groups } else { &groups[(first + files) % groups.len()..][..1] },
                )
            }
            Upload::Bytes(bytes) => (Frame::new(&Order::Bytes, bytes), takers),
            Upload::End if files == 0 => return Err(NodeError::NoFiles),
            Upload::End => (Frame::of(&Order::End), groups),
        };
        for group in takers {
            // A group that has failed says why in its report.
            _ = group.send(frame.clone()).await;
        }
        if is_last {
            return Ok(files);
        }
    }
}

impl Imported {
    fn add(&mut self, report: Report) {
        let notes = match report {
            Report::Begun => Vec::new(),
            Report::Committed(notes) => notes,
            Report::Staged(part) => {
                self.rows += part.rows;
                part.notes
            }
        };
        for note in notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}
