//! Who may call a service, and the node that admitted calls reach.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use gamay_actors::{Caller, Node, Queries};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::credentials::{Credentials, Unidentified};
use crate::health::Health;

pub const AUTHORIZATION: &str = "authorization";

/// What every call of a service needs.
#[derive(Clone)]
pub enum Need {
    /// Any user's credentials. The service gets the user from [`caller`].
    SignedIn(Arc<Credentials>),
    /// The service calls [`identify`] itself, as its clients send credentials inside their messages.
    SignedInByMessage,
    Public,
}

impl Interceptor for Need {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        // Over TLS, a browser can post a gRPC message.
        if request.metadata().contains_key("origin") {
            return Err(Status::permission_denied("a web page may not call this port"));
        }
        if let Self::SignedIn(credentials) = self {
            let caller = identify(credentials, authorization(request.metadata()))?;
            request.extensions_mut().insert(caller);
        }
        Ok(request)
    }
}

pub fn authorization(headers: &MetadataMap) -> Option<&[u8]> {
    headers.get(AUTHORIZATION).map(MetadataValue::as_encoded_bytes)
}

pub fn identify(credentials: &Credentials, authorization: Option<&[u8]>) -> Result<Caller, Status> {
    credentials.identify(authorization).map_err(unauthenticated)
}

pub fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    request.extensions().get().cloned().ok_or_else(|| unauthenticated(Unidentified::Missing))
}

fn unauthenticated(cause: Unidentified) -> Status {
    Status::unauthenticated(cause.to_string())
}

/// The node and its query actor. Calls that come during recovery wait for them.
#[derive(Clone)]
pub struct Backend(Shared<BoxFuture<'static, Option<(Node, Queries)>>>);

impl Backend {
    /// Call it on an actix arbiter, where the query actor will run.
    pub fn start(health: Health) -> Self {
        let started = actix::spawn(async move {
            let node = health.node().await;
            (node.clone(), node.queries())
        });
        Self(started.map(Result::ok).boxed().shared())
    }

    pub async fn node(&self) -> Result<Node, Status> {
        Ok(self.started().await?.0)
    }

    pub async fn queries(&self) -> Result<Queries, Status> {
        Ok(self.started().await?.1)
    }

    async fn started(&self) -> Result<(Node, Queries), Status> {
        self.0.clone().await.ok_or_else(|| Status::unavailable("the server stopped before it had recovered"))
    }
}
