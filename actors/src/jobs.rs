//! Commits and reloads that a client starts and then polls. Any node tells of a job, by asking the one that runs it.

use std::sync::Arc;

use crate::cluster::Request;
use crate::error::{NodeError, Result};
use crate::node::Node;
use crate::storage::{CommitJob, JobState};
use crate::table::Table;

impl Node {
    /// Starts to commit all that the table has consumed. Follow it with [`Node::commit_job`].
    pub async fn force_commit(&self, name: &str) -> Result<CommitJob> {
        let table = self.table(name)?;
        let consuming = table.segments().await?.into_iter().filter(|segment| !segment.sealed).map(|it| it.name);
        self.start_job(table.spec().name_with_type(), consuming.collect(), async move { table.commit().await })
    }

    /// Starts to bring a table's segments, or one of them, in line with its config. [`Node::commit_job`] follows it.
    pub async fn reload(&self, table: Arc<Table>, segment: Option<String>) -> Result<CommitJob> {
        let segments = match &segment {
            Some(name) => vec![name.clone()],
            None => table.segments().await?.into_iter().map(|segment| segment.name).collect(),
        };
        self.start_job(table.spec().name_with_type(), segments, async move { table.reload(segment).await })
    }

    /// How many of a running reload's segments are up to date. Clients take all of them for the end, so never that.
    pub async fn reloaded_so_far(&self, job: &CommitJob) -> usize {
        let Ok(segments) = async { self.table(&job.table)?.segments().await }.await else { return 0 };
        let waiting = segments.iter().filter(|segment| segment.outdated && job.segments.contains(&segment.name));
        job.segments.len().saturating_sub(waiting.count().max(1))
    }

    fn start_job(
        &self,
        table: String,
        segments: Vec<String>,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<CommitJob> {
        let (node, services) = (self.cluster().map(|cluster| cluster.name.as_str()), self.services.clone());
        let job = services.catalog.new_job(node, table, segments)?;
        let mut finished = job.clone();
        self.services.threads.control.spawn(async move {
            finished.state = work.await.map_or_else(|error| JobState::Failed(error.to_string()), |()| JobState::Done);
            if let Err(error) = services.catalog.save_job(&finished) {
                tracing::warn!(%error, job = finished.id, "cannot record a job's end");
            }
        });
        Ok(job)
    }

    pub async fn commit_job(&self, id: &str) -> Result<CommitJob> {
        match (self.cluster(), id.split_once('-')) {
            (Some(cluster), Some((_, node))) if node != cluster.name => {
                let peer = cluster.view().peer(node).ok_or_else(|| NodeError::NoSuchJob(id.to_owned()))?;
                cluster.ask(&peer, Request::Job(id.to_owned())).await
            }
            _ => self.services.catalog.job(id),
        }
    }
}
