//! Whether the node can answer. The interfaces listen before it can, so that probes see a live process.

use gamay_actors::Node;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Health(watch::Sender<State>);

#[derive(Default)]
struct State {
    node: Option<Node>,
    is_stopping: bool,
}

/// Anyone may read these, so they name no table.
#[derive(Debug, thiserror::Error)]
pub enum NotReady {
    #[error("not ready: the tables are recovering")]
    Recovering,
    #[error("not ready: {0} of the tables cannot answer; `gamay table list` shows which")]
    TablesDown(usize),
    #[error("not ready: the server is stopping")]
    Stopping,
}

impl Health {
    pub fn set_recovered(&self, node: Node) {
        self.0.send_modify(|state| state.node = Some(node));
    }

    pub fn set_stopping(&self) {
        self.0.send_modify(|state| state.is_stopping = true);
    }

    /// Waits for the end of recovery.
    pub async fn node(&self) -> Node {
        let mut states = self.0.subscribe();
        let recovered = states.wait_for(|state| state.node.is_some()).await;
        recovered.ok().and_then(|state| state.node.clone()).expect("the sender is alive, and has a node")
    }

    /// Ends at the next call of a `set_` method, counting from now.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut states = self.0.subscribe();
        async move { _ = states.changed().await }
    }

    pub fn readiness(&self) -> Result<(), NotReady> {
        match &*self.0.borrow() {
            State { is_stopping: true, .. } => Err(NotReady::Stopping),
            State { node: None, .. } => Err(NotReady::Recovering),
            State { node: Some(node), .. } => match node.tables().iter().filter(|table| !table.can_answer()).count() {
                0 => Ok(()),
                down => Err(NotReady::TablesDown(down)),
            },
        }
    }
}
