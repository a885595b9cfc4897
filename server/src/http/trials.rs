//! Routes that try real records and store nothing: inferring a table, and checking a config.

use actix_multipart::Multipart;
use actix_web::HttpRequest;
use actix_web::web::{Json, Payload, ThinData};
use gamay_actors::Right::Admin;
use gamay_actors::{Checked, Inferred, Node, Upload};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::body;
use super::error::{ApiError, Result};
use super::files::{forward, next};
use super::route::{JSON, Need, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/tables/infer", Need::Node(Admin), "Proposes a schema and a config for a stream or files", infer)
            .takes(
                JSON,
                "`tableName` and `streamConfigs`; for files, a multipart form with this as its part `request`",
            ),
        Route::post("/tables/check", Need::Node(Admin), "Tries a config on real records, and stores nothing", check)
            .takes(JSON, "`schema` and `config`; for files, a multipart form with this as its part `request`"),
    ]
}

async fn infer(node: ThinData<Node>, request: HttpRequest, payload: Payload) -> Result<Json<Inferred>> {
    run(request, payload, async |asked, upload| node.infer(asked, upload).await).await
}

async fn check(node: ThinData<Node>, request: HttpRequest, payload: Payload) -> Result<Json<Checked>> {
    run(request, payload, async |asked, upload| node.check(asked, upload).await).await
}

/// The body is the request, or a form of the request and then files.
async fn run<Asked: DeserializeOwned, Reply>(
    request: HttpRequest,
    payload: Payload,
    trial: impl AsyncFnOnce(Asked, Option<mpsc::Receiver<Upload>>) -> gamay_actors::Result<Reply>,
) -> Result<Json<Reply>> {
    if !body::is_form(&request) {
        let body = body::read(&request, payload, body::MAX_JSON_BYTES).await?;
        return Ok(Json(trial(body::parse(&body)?, None).await?));
    }
    let mut form = Multipart::new(request.headers(), payload);
    let first = next(&mut form).await?.filter(|part| part.name() == Some("request"));
    let first = first.ok_or_else(|| ApiError::bad_request("the form's first part must be `request`"))?;
    let body = body::collect(&request, first, None, body::MAX_JSON_BYTES).await?;
    let (sender, upload) = mpsc::channel(16);
    let reply = async { Ok::<_, ApiError>(trial(body::parse(&body)?, Some(upload)).await?) };
    // The upload is read to its end in any case, as many clients read no reply until they have sent all.
    let (sent, reply) = tokio::join!(forward(form, sender), reply);
    sent.and(reply).map(Json)
}
