//! Routes that create, show, change and drop tables.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::web::{Json, Payload, Query, ReqData, ThinData};
use actix_web::{FromRequest, HttpRequest, dev};
use gamay_actors::Right::{Admin, Read};
use gamay_actors::{Caller, Node, NodeError, Table};
use gamay_spec::{TableType, normalized_config, redacted_config};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::route::{JSON, Need, Route};
use super::schemas::with_ignored;
use super::{Reply, body, done};

pub fn routes() -> Vec<Route> {
    let config = "A table config, which may also be the one part of a form";
    // A config can read the server's variables and files, and make it connect to any host.
    let configures = Need::Node(Admin);
    vec![
        Route::get("/tables", Need::SignedIn, "Lists the tables' names", list).query("type", "`REALTIME` or `OFFLINE`"),
        Route::post("/tables", configures, "Creates a table", create).takes(JSON, config),
        Route::post("/tables/validate", configures, "Checks a config without connecting", validate).takes(JSON, config),
        Route::get("/tables/{table}", Need::Table(Read), "Shows a config, with its secrets masked", show),
        Route::put("/tables/{table}", configures, "Changes a config", update).takes(JSON, config),
        Route::delete("/tables/{table}", Need::Table(Admin), "Drops a table and deletes its data", drop_table),
        Route::get("/tables/{table}/schema", Need::Table(Read), "Shows the table's schema", schema),
        Route::get("/tables/{table}/size", Need::Table(Read), "Gives the bytes of sealed segments", size),
        Route::get("/tables/{table}/metadata", Need::Table(Read), "Counts segments and stored rows", metadata),
        Route::get("/segments/{table}", Need::Table(Read), "Lists the segments' names", segments),
    ]
}

/// The tables that the path names, of the `type` that the URL may ask for: one, or both sides of a hybrid table.
pub struct AllNamed(pub Vec<Arc<Table>>);

/// Of a hybrid table, the REALTIME side.
pub struct Named(pub Arc<Table>);

fn named_by(request: &HttpRequest) -> Result<Vec<Arc<Table>>> {
    let node: &ThinData<Node> = request.app_data().expect("the guard has added the node");
    let (wanted, mut tables) = (wanted_type(request)?, node.tables_named(request.match_info().query("table"))?);
    let name = tables[0].spec().name.clone();
    tables.retain(|table| wanted.is_none_or(|wanted| table.spec().table_type == wanted));
    match wanted.filter(|_| tables.is_empty()) {
        Some(wanted) => Err(NodeError::NoSuchTable(format!("{name}_{wanted}")).into()),
        None => Ok(tables),
    }
}

impl FromRequest for AllNamed {
    type Error = ApiError;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        ready(named_by(request).map(Self))
    }
}

impl FromRequest for Named {
    type Error = ApiError;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        ready(named_by(request).map(|mut tables| Self(tables.remove(tables.len() - 1))))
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
async fn list(node: ThinData<Node>, caller: ReqData<Caller>, request: HttpRequest) -> Reply {
    let wanted = wanted_type(&request)?;
    let names = node.tables_read_by(&caller).into_iter().map(|table| table.spec()).filter_map(|spec| match wanted {
        Some(wanted) => (spec.table_type == wanted).then(|| spec.name_with_type()),
        None => Some(spec.name.clone()),
    });
    let mut names: Vec<_> = names.collect();
    names.dedup();
    Ok(Json(json!({"tables": names})))
}

async fn create(node: ThinData<Node>, request: HttpRequest, payload: Payload) -> Reply {
    let accepted = node.create_table(body::document(&request, payload).await?).await.map_err(config_error)?;
    Ok(with_ignored(done(format!("Table {} successfully added", accepted.name_with_type)), &accepted.ignored))
}

async fn update(node: ThinData<Node>, AllNamed(tables): AllNamed, request: HttpRequest, payload: Payload) -> Reply {
    let config = body::document(&request, payload).await?;
    let name = if let [only] = &tables[..] { only.spec().name_with_type() } else { tables[0].spec().name.clone() };
    let accepted = node.update_table(&name, config).await.map_err(config_error)?;
    Ok(with_ignored(done(format!("Table config updated for {}", accepted.name_with_type)), &accepted.ignored))
}

async fn validate(node: ThinData<Node>, request: HttpRequest, payload: Payload) -> Reply {
    let config = body::document(&request, payload).await?;
    let accepted = node.validate_table(&config).map_err(config_error)?;
    let shown = redacted_config(&normalized_config(&config).map_err(NodeError::from)?);
    let table_type = shown["tableType"].as_str().unwrap_or_default().to_owned();
    Ok(with_ignored(Json(json!({table_type: shown})), &accepted.ignored))
}

/// A schema that is missing is a fault of the config, not of the URL.
fn config_error(error: NodeError) -> ApiError {
    match error {
        NodeError::NoSuchSchema(_) => ApiError::bad_request(error.to_string()),
        other => other.into(),
    }
}

async fn show(AllNamed(tables): AllNamed) -> Json<Value> {
    Json(tables.iter().map(|table| (table.spec().table_type.to_string(), table.config())).collect())
}

async fn schema(Named(table): Named) -> Json<Value> {
    Json(table.schema())
}

async fn drop_table(node: ThinData<Node>, AllNamed(tables): AllNamed) -> Reply {
    let names: Vec<_> = tables.iter().map(|table| table.spec().name_with_type()).collect();
    for name in &names {
        node.drop_table(name).await?;
    }
    Ok(done(format!("Tables: [{}] deleted", names.join(", "))))
}

/// Consuming segments are not on disk, and so have no size.
async fn size(AllNamed(tables): AllNamed) -> Reply {
    let sizes = |bytes: u64| json!({"reportedSizeInBytes": bytes, "estimatedSizeInBytes": bytes});
    let (mut total, mut sides) = (0, [Value::Null, Value::Null]);
    for table in &tables {
        let sealed: Vec<_> = table.segments().await?.into_iter().filter(|segment| segment.sealed).collect();
        let (bytes, side) =
            (sealed.iter().map(|segment| segment.bytes).sum(), &mut sides[table.spec().table_type as usize]);
        (total, *side) = (total + bytes, sizes(bytes));
        side["missingSegments"] = 0.into();
        side["segments"] = sealed.iter().map(|segment| (&*segment.name, sizes(segment.bytes))).collect();
    }
    let mut reply = sizes(total);
    reply["tableName"] = tables[0].spec().name.as_str().into();
    reply["offlineSegments"] = sides[TableType::Offline as usize].take();
    reply["realtimeSegments"] = sides[TableType::Realtime as usize].take();
    Ok(Json(reply))
}

async fn metadata(Named(table): Named) -> Reply {
    let segments = table.segments().await?;
    Ok(Json(json!({
        "tableName": table.spec().name_with_type(),
        "diskSizeInBytes": segments.iter().filter(|segment| segment.sealed).map(|segment| segment.bytes).sum::<u64>(),
        "numSegments": segments.len(),
        "numRows": segments.iter().map(|segment| segment.stored_rows).sum::<u64>(),
    })))
}

async fn segments(AllNamed(tables): AllNamed) -> Reply {
    let mut sides = Vec::new();
    for table in tables {
        sides.push(json!({table.spec().table_type.to_string(): segment_names(&table).await?}));
    }
    Ok(Json(sides.into()))
}

pub async fn segment_names(table: &Table) -> Result<Vec<String>> {
    Ok(table.segments().await?.into_iter().map(|segment| segment.name).collect())
}
