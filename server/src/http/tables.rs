//! Routes that create, show, change and drop tables.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::web::{self, Json, Payload, Query, ServiceConfig, ThinData};
use actix_web::{FromRequest, HttpRequest, dev};
use gamay_actors::{Accepted, Node, NodeError, Table};
use gamay_spec::{TableType, normalized_config, redacted_config};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::schemas::with_ignored;
use super::{Reply, body, done, resource};

pub fn routes(config: &mut ServiceConfig) {
    config
        .service(resource("/tables").get(list).post(create))
        .route("/tables/validate", web::post().to(validate))
        .service(resource("/tables/{table}").get(show).put(update).delete(drop_table))
        .service(resource("/tables/{table}/schema").get(async |Named(table)| Json(table.schema())))
        .service(resource("/tables/{table}/size").get(size))
        .service(resource("/tables/{table}/metadata").get(metadata))
        .service(resource("/segments/{table}").get(segments));
}

/// The table that the path names, if it is of the `type` that the URL may ask for.
pub struct Named(pub Arc<Table>);

impl FromRequest for Named {
    type Error = ApiError;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let node: &ThinData<Node> = request.app_data().expect("every app has the node");
        let name = request.match_info().query("table");
        ready(wanted_type(request).and_then(|wanted| match (node.table(name)?, wanted) {
            (table, Some(wanted)) if table.spec().table_type != wanted => {
                Err(NodeError::NoSuchTable(format!("{}_{wanted}", table.spec().name)).into())
            }
            (table, _) => Ok(Self(table)),
        }))
    }
}

#[derive(Deserialize)]
struct TypeOption {
    #[serde(rename = "type", default)]
    name: String,
}

fn wanted_type(request: &HttpRequest) -> Result<Option<TableType>> {
    let name = Query::<TypeOption>::from_query(request.query_string())?.into_inner().name;
    match name.to_ascii_uppercase().as_str() {
        "" => Ok(None),
        "OFFLINE" => Ok(Some(TableType::Offline)),
        "REALTIME" => Ok(Some(TableType::Realtime)),
        _ => Err(ApiError::bad_request(format!("`{name}` is no table type; use OFFLINE or REALTIME"))),
    }
}

/// As in Pinot, names carry their type only when one type is asked for.
async fn list(node: ThinData<Node>, request: HttpRequest) -> Reply {
    let wanted = wanted_type(&request)?;
    let names = node.tables().into_iter().map(|table| table.spec()).filter_map(|spec| match wanted {
        Some(wanted) => (spec.table_type == wanted).then(|| spec.name_with_type()),
        None => Some(spec.name.clone()),
    });
    Ok(Json(json!({"tables": Value::from_iter(names)})))
}

async fn create(node: ThinData<Node>, request: HttpRequest, payload: Payload) -> Reply {
    let accepted = node.create_table(body::document(&request, payload).await?).await.map_err(config_error)?;
    Ok(with_notes(done(format!("Table {} successfully added", accepted.name_with_type)), &accepted))
}

async fn update(node: ThinData<Node>, Named(table): Named, request: HttpRequest, payload: Payload) -> Reply {
    let config = body::document(&request, payload).await?;
    let accepted = node.update_table(&table.spec().name, config).await.map_err(config_error)?;
    Ok(with_notes(done(format!("Table config updated for {}", accepted.name_with_type)), &accepted))
}

async fn validate(node: ThinData<Node>, request: HttpRequest, payload: Payload) -> Reply {
    let config = body::document(&request, payload).await?;
    let accepted = node.validate_table(&config).map_err(config_error)?;
    let shown = redacted_config(&normalized_config(&config).map_err(NodeError::from)?);
    let table_type = shown["tableType"].as_str().unwrap_or_default().to_owned();
    Ok(with_notes(Json(json!({table_type: shown})), &accepted))
}

/// A schema that is missing is a fault of the config, not of the URL.
fn config_error(error: NodeError) -> ApiError {
    match error {
        NodeError::NoSuchSchema(_) => ApiError::bad_request(error.to_string()),
        other => other.into(),
    }
}

fn with_notes(reply: Json<Value>, accepted: &Accepted) -> Json<Value> {
    let mut reply = with_ignored(reply, &accepted.ignored);
    if !accepted.pending_indexes.is_empty() {
        reply["pendingIndexes"] = accepted.pending_indexes.iter().map(ToString::to_string).collect();
    }
    reply
}

async fn show(Named(table): Named) -> Json<Value> {
    Json(json!({table.spec().table_type.to_string(): table.config()}))
}

async fn drop_table(node: ThinData<Node>, Named(table): Named) -> Reply {
    let name = table.spec().name_with_type();
    node.drop_table(&name).await?;
    Ok(done(format!("Tables: [{name}] deleted")))
}

/// Consuming segments are not on disk, and so have no size.
async fn size(Named(table): Named) -> Json<Value> {
    let (spec, segments) = (table.spec(), table.segments());
    let sealed = segments.iter().filter(|segment| segment.sealed);
    let sizes = |bytes: u64| json!({"reportedSizeInBytes": bytes, "estimatedSizeInBytes": bytes});
    let mut reply = sizes(sealed.clone().map(|segment| segment.bytes).sum());
    let mut details = reply.clone();
    details["missingSegments"] = 0.into();
    details["segments"] = sealed.map(|segment| (&*segment.name, sizes(segment.bytes))).collect();
    reply["tableName"] = spec.name.as_str().into();
    for (key, table_type) in [("offlineSegments", TableType::Offline), ("realtimeSegments", TableType::Realtime)] {
        reply[key] = (spec.table_type == table_type).then(|| details.take()).into();
    }
    Json(reply)
}

async fn metadata(Named(table): Named) -> Json<Value> {
    let segments = table.segments();
    Json(json!({
        "tableName": table.spec().name_with_type(),
        "diskSizeInBytes": segments.iter().filter(|segment| segment.sealed).map(|segment| segment.bytes).sum::<u64>(),
        "numSegments": segments.len(),
        "numRows": segments.iter().map(|segment| segment.stored_rows).sum::<u64>(),
    }))
}

async fn segments(Named(table): Named) -> Json<Value> {
    Json(json!([{table.spec().table_type.to_string(): segment_names(&table)}]))
}

pub fn segment_names(table: &Table) -> Value {
    table.segments().into_iter().map(|segment| segment.name).collect()
}
