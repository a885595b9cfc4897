//! Routes that add, show, change and delete schemas.

use actix_web::HttpRequest;
use actix_web::web::{Json, Path, Payload, Query, ServiceConfig, ThinData};
use gamay_actors::{Node, NodeError};
use gamay_spec::{Ignored, Schema};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, Result};
use super::{Reply, body, done, resource};

pub fn routes(config: &mut ServiceConfig) {
    config
        .service(resource("/schemas").get(list).post(add))
        .route("/schemas/validate", actix_web::web::post().to(validate))
        .service(resource("/schemas/{name}").get(show).put(update).delete(delete));
}

/// Adds the keys that have no effect to a reply: under Pinot's name for them, and with the reasons.
pub fn with_ignored(Json(mut reply): Json<Value>, ignored: &[Ignored]) -> Json<Value> {
    reply["unrecognizedProperties"] = Value::from_iter(ignored.iter().map(|key| (&*key.path, &*key.reason)));
    Json(reply)
}

async fn list(node: ThinData<Node>) -> Json<Vec<String>> {
    Json(node.schema_names())
}

#[derive(Deserialize)]
struct AddOptions {
    #[serde(rename = "override")]
    replace: Option<bool>,
}

async fn add(node: ThinData<Node>, options: Query<AddOptions>, request: HttpRequest, payload: Payload) -> Reply {
    put(&node, read(&request, payload).await?, options.replace.unwrap_or(true)).await
}

async fn update(node: ThinData<Node>, name: Path<String>, request: HttpRequest, payload: Payload) -> Reply {
    node.schema(&name)?;
    let (json, schema) = read(&request, payload).await?;
    if !schema.name.eq_ignore_ascii_case(&name) {
        return Err(ApiError::bad_request(format!("the body is schema `{}`, not `{name}`", schema.name)));
    }
    put(&node, (json, schema), true).await
}

async fn put(node: &Node, (json, schema): (Value, Schema), replace: bool) -> Reply {
    let ignored = node.put_schema(json, replace).await?;
    Ok(with_ignored(done(format!("{} successfully added", schema.name)), &ignored))
}

async fn validate(request: HttpRequest, payload: Payload) -> Reply {
    let (_, schema) = read(&request, payload).await?;
    Ok(with_ignored(Json(schema.to_json()), &schema.ignored))
}

async fn read(request: &HttpRequest, payload: Payload) -> Result<(Value, Schema)> {
    let json = body::document(request, payload).await?;
    let schema = Schema::parse(&json).map_err(NodeError::from)?;
    Ok((json, schema))
}

async fn show(node: ThinData<Node>, name: Path<String>) -> Reply {
    Ok(Json(node.schema(&name)?))
}

async fn delete(node: ThinData<Node>, name: Path<String>) -> Reply {
    node.delete_schema(&name).await?;
    Ok(done(format!("Schema {name} deleted")))
}
