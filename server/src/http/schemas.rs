//! Routes that add, show, change and delete schemas.

use actix_web::HttpRequest;
use actix_web::web::{Json, Path, Payload, Query, ReqData, ThinData};
use gamay_actors::Right::{Admin, Read};
use gamay_actors::{Caller, Node, NodeError};
use gamay_spec::{Ignored, Schema};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, Result};
use super::route::{JSON, Need, Route};
use super::{Reply, body, done};

pub fn routes() -> Vec<Route> {
    let schema = "A schema, which may also be the one part of a form";
    vec![
        Route::get("/schemas", Need::SignedIn, "Lists the schemas' names", list),
        Route::post("/schemas", Need::Node(Admin), "Adds a schema, or changes it and its tables", add)
            .query("override", "`false` refuses to change a schema that exists")
            .takes(JSON, schema),
        Route::post("/schemas/validate", Need::SignedIn, "Checks a schema", validate).takes(JSON, schema),
        Route::get("/schemas/{schema}", Need::Schema(Read), "Shows a schema", show),
        Route::put("/schemas/{schema}", Need::Node(Admin), "Changes a schema and its tables", update)
            .takes(JSON, schema),
        Route::delete("/schemas/{schema}", Need::Node(Admin), "Deletes a schema that no table uses", delete),
    ]
}

/// Adds the keys that have no effect to a reply: under Pinot's name for them, and with the reasons.
pub fn with_ignored(Json(mut reply): Json<Value>, ignored: &[Ignored]) -> Json<Value> {
    reply["unrecognizedProperties"] = Value::from_iter(ignored.iter().map(|key| (&*key.path, &*key.reason)));
    Json(reply)
}

async fn list(node: ThinData<Node>, caller: ReqData<Caller>) -> Json<Vec<String>> {
    Json(node.schema_names().into_iter().filter(|name| caller.require_on_schema(Read, name).is_ok()).collect())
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
