//! Threads for long CPU work, which must stay off the threads that actors share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam::channel::{Sender, bounded};
use tokio::sync::{Semaphore, oneshot};

use crate::error::{NodeError, Result};

const QUEUE_LENGTH: usize = 64;

pub(crate) struct Pool {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    /// Lets callers wait for room in the queue without blocking their thread.
    room: Arc<Semaphore>,
}

impl Pool {
    pub fn start(name: &str, threads: usize) -> Result<Self> {
        let (jobs, queue) = bounded::<Box<dyn FnOnce() + Send>>(QUEUE_LENGTH);
        for queue in std::iter::repeat_n(queue, threads) {
            let thread = std::thread::Builder::new().name(name.to_owned());
            thread.spawn(move || queue.iter().for_each(|job| job())).map_err(NodeError::Threads)?;
        }
        Ok(Self { jobs, room: Arc::new(Semaphore::new(QUEUE_LENGTH)) })
    }

    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let place = self.room.clone().acquire_owned().await.map_err(|_| NodeError::Stopped)?;
        let (sender, result) = oneshot::channel();
        let job = move || {
            drop(place);
            if !sender.is_closed() {
                _ = sender
                    .send(catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|panic| Err(NodeError::panicked(panic))));
            }
        };
        self.jobs.send(Box::new(job)).map_err(|_| NodeError::Stopped)?;
        result.await.map_err(|_| NodeError::Stopped)?
    }
}
