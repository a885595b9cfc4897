//! The threads that actors run on, and what all of them share in how they run.

mod pool;
mod serial;

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use actix::{Arbiter, ArbiterHandle};
use futures::FutureExt;
pub(crate) use pool::Pool;
pub(crate) use serial::{Behaviour, Handles, Serial, Tick};
use tokio::runtime::Handle;

use crate::error::{NodeError, Result};

/// Their number follows the cores, not the tables or partitions.
pub(crate) struct Threads {
    /// For actors that mostly wait, and for the network. It never does heavy work.
    pub control: ArbiterHandle,
    control_runtime: Handle,
    consumers: Vec<ArbiterHandle>,
    next_consumer: AtomicUsize,
    /// Seals and recovery.
    pub background: Pool,
    /// One thread, so that compaction never takes more than a core.
    pub compaction: Pool,
}

impl Threads {
    pub async fn start(cores: usize) -> Result<Self> {
        let (control, control_runtime) = io_thread().await?;
        Ok(Self {
            control,
            control_runtime,
            consumers: (0..cores).map(|_| Arbiter::new().handle()).collect(),
            next_consumer: AtomicUsize::new(0),
            background: Pool::start("seal", cores.max(2))?,
            compaction: Pool::start("compact", 1)?,
        })
    }

    pub fn next_consumer(&self) -> &ArbiterHandle {
        &self.consumers[self.next_consumer.fetch_add(1, Ordering::Relaxed) % self.consumers.len()]
    }

    /// Runs `work` on the control thread, so that the connections that it opens do not depend on the caller's.
    pub async fn on_control<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        Ok(self.control_runtime.spawn(work).await?)
    }
}

/// Starts a thread for work that mostly waits.
pub(crate) async fn io_thread() -> Result<(ArbiterHandle, Handle)> {
    let (thread, (sender, runtime)) = (Arbiter::new().handle(), tokio::sync::oneshot::channel());
    thread.spawn_fn(|| _ = sender.send(Handle::current()));
    Ok((thread, runtime.await.map_err(|_| NodeError::Stopped)?))
}

/// actix would let a panic end the actor in silence.
pub(crate) async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(NodeError::panicked(panic)))
}

/// Pauses that double from a tenth of a second to ten.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(100), Duration::from_secs(10));
        self.0
    }

    pub fn is_fresh(&self) -> bool {
        self.0.is_zero()
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next()).await;
    }
}
