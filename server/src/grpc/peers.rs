//! The services between nodes. They come with the node, which is opened after the port is.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::OnceCell;
use tonic::codegen::Service;
use tonic::service::{AxumBody, Routes};

use crate::health::Health;

/// Takes every call that no other service does. Each of the node's services checks the cluster's token itself.
pub fn routes(health: Health) -> Routes {
    let services = Arc::new(OnceCell::new());
    let pass_on = move |request: http::Request<AxumBody>| {
        let (health, services) = (health.clone(), services.clone());
        async move {
            let services = services.get_or_init(async || health.node().await.peer_services().prepare()).await;
            Ok::<_, Infallible>(services.clone().call(request).await.unwrap_or_else(|never| match never {}))
        }
    };
    Routes::default().into_axum_router().fallback_service(tower::service_fn(pass_on)).into()
}
