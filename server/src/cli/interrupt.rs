//! Makes Ctrl-C cancel a request in place of ending the process.

use anyhow::{Result, bail};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::client::Client;

pub struct Interrupts(Runtime);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        // The handler stays in place when its listener is dropped.
        drop(runtime.block_on(async { signal(SignalKind::interrupt()) })?);
        Ok(Self(runtime))
    }

    /// Ctrl-C closes the connections of `work`, upon which the server cancels their queries.
    pub fn run(&self, client: &Client, work: impl FnOnce(&Client) -> Result<()> + Send) -> Result<()> {
        let (client, (done, outcome)) = (client.with_own_connections(), oneshot::channel());
        std::thread::scope(|scope| {
            self.0.block_on(async {
                // The runtime has been at rest, and may have a signal left over from earlier.
                tokio::task::yield_now().await;
                let mut interrupt = signal(SignalKind::interrupt())?;
                scope.spawn(|| done.send(work(&client)));
                tokio::select! {
                    outcome = outcome => outcome?,
                    _ = interrupt.recv() => {
                        client.close();
                        bail!("cancelled")
                    }
                }
            })
        })
    }
}
