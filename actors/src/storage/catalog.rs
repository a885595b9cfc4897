//! The node's own notes, in sled. Its flush is no fsync, so nothing here is needed to bring a table back.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::{NodeError, Result};

/// sled's lock can outlast a process that has just been killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const KEPT_JOBS: u64 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitJob {
    pub id: String,
    pub table: String,
    pub submitted_ms: i64,
    /// The consuming segments that it commits.
    pub segments: Vec<String>,
    pub state: JobState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Done,
    Failed(String),
}

pub(crate) struct Catalog {
    database: sled::Db,
    /// By table id and key group: the last commit that this node made.
    commits: sled::Tree,
    /// By a rising number.
    jobs: sled::Tree,
    cached: sled::Tree,
}

/// By file name: when each cached piece was last used.
pub(crate) struct CacheUses(sled::Tree);

impl CacheUses {
    pub fn take_all(&self) -> Result<HashMap<String, u64>> {
        let read = |(name, time): (sled::IVec, sled::IVec)| {
            Some((String::from_utf8(name.to_vec()).ok()?, u64::from_be_bytes(*time.first_chunk()?)))
        };
        let uses = self.0.iter().flatten().filter_map(read).collect();
        Ok(self.0.clear().map(|()| uses)?)
    }

    /// `None` for a piece that is gone. A note that is lost only changes what is evicted first after a restart.
    pub fn note(&self, name: &str, used_at: Option<u64>) {
        _ = used_at.map_or_else(|| self.0.remove(name), |time| self.0.insert(name, &time.to_be_bytes()));
    }
}

fn commit_key(table: Uuid, group: u32) -> Vec<u8> {
    [table.as_bytes(), &group.to_be_bytes()[..]].concat()
}

impl Catalog {
    /// Also locks the data directory.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let (folder, started) = (data_dir.join("catalog"), Instant::now());
        let config = sled::Config::new().path(&folder).cache_capacity(4 << 20).segment_size(64 << 10);
        let database = loop {
            match config.open() {
                Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {
                    if started.elapsed() > LOCK_PATIENCE {
                        return Err(NodeError::DataDirInUse(data_dir.to_owned()));
                    }
                    std::thread::sleep(Duration::from_millis(50));
                }
                Err(error @ (sled::Error::Corruption { .. } | sled::Error::Unsupported(_))) => {
                    tracing::warn!(%error, "starting a new local catalog");
                    std::fs::remove_dir_all(&folder).map_err(NodeError::file(&folder))?;
                    break config.open()?;
                }
                result => break result?,
            }
        };
        let [commits, jobs, cached] = ["commits", "jobs", "cached"].map(|name| database.open_tree(name));
        let catalog = Self { commits: commits?, jobs: jobs?, cached: cached?, database };
        let jobs = catalog.jobs.iter().values().filter_map(|job| serde_json::from_slice::<CommitJob>(&job.ok()?).ok());
        for job in jobs.filter(|job| job.state == JobState::Running) {
            catalog.save_job(&CommitJob { state: JobState::Failed(NodeError::Stopped.to_string()), ..job })?;
        }
        Ok(catalog)
    }

    pub fn cache_uses(&self) -> CacheUses {
        CacheUses(self.cached.clone())
    }

    /// 0 if this node knows of none.
    pub fn last_commit(&self, table: Uuid, group: u32) -> Result<u64> {
        let number = self.commits.get(commit_key(table, group))?.and_then(|bytes| bytes.as_ref().try_into().ok());
        Ok(number.map_or(0, u64::from_be_bytes))
    }

    pub fn note_commit(&self, table: Uuid, group: u32, number: u64) -> Result<()> {
        Ok(self.commits.insert(commit_key(table, group), &number.to_be_bytes()).map(drop)?)
    }

    pub fn forget_table(&self, table: Uuid) -> Result<()> {
        Ok(self.commits.scan_prefix(table).keys().try_for_each(|key| self.commits.remove(key?).map(drop))?)
    }

    /// Older jobs make room for it. In a cluster its id names the node that runs it.
    pub fn new_job(&self, node: Option<&str>, table: String, segments: Vec<String>) -> Result<CommitJob> {
        if self.jobs.len() as u64 >= KEPT_JOBS {
            self.jobs.pop_min()?;
        }
        let id =
            format!("{:016x}{}", self.database.generate_id()?, node.map(|it| format!("-{it}")).unwrap_or_default());
        let job = CommitJob {
            id,
            table,
            submitted_ms: chrono::Utc::now().timestamp_millis(),
            segments,
            state: JobState::Running,
        };
        self.save_job(&job).map(|()| job)
    }

    pub fn save_job(&self, job: &CommitJob) -> Result<()> {
        Ok(self.jobs.insert(&job.id, serde_json::to_vec(job).unwrap_or_default()).map(drop)?)
    }

    pub fn job(&self, id: &str) -> Result<CommitJob> {
        let job = self.jobs.get(id)?.and_then(|job| serde_json::from_slice(&job).ok());
        job.ok_or_else(|| NodeError::NoSuchJob(id.to_owned()))
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.database.flush().map(drop)?)
    }
}
