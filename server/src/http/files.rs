//! Routes that move files' worth of rows, streamed: Pinot's `/ingestFromFile` in, and Arrow batches out.

use std::time::Duration;

use actix_multipart::Multipart;
use actix_web::http::StatusCode;
use actix_web::web::{Bytes, Json, Payload, Query, ReqData, ThinData};
use actix_web::{HttpRequest, HttpResponse};
use arrow::ipc::writer::StreamWriter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use gamay_actors::Right::Write;
use gamay_actors::{Caller, Imported, Node, Queries, Upload};
use gamay_query::{Meanings, QueryError, Request};
use serde::Deserialize;
use serde_json::{Map, json};
use tokio::sync::mpsc;

use super::error::{ApiError, Result};
use super::query::status_of;
use super::route::{JSON, Need, Route};
use super::{Reply, body};

pub const QUERY_ID: &str = "x-gamay-query-id";
const TABLE: &str = "tableNameWithType";
const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
/// An import holds its table's turn, so a client may not go silent for good.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// An export lasts as long as its rows take, unless its SQL sets a timeout.
const EXPORT_OPTIONS: &str = "timeoutMs=604800000";

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/ingestFromFile", Need::TableIn(TABLE, Write), "Imports files, all or nothing", import)
            .required_query(TABLE, "The table")
            .query("batchConfigMapStr", "How to read the files, as a JSON object")
            .takes("multipart/form-data", "A part for each file, after any parts called `schema`"),
        Route::post("/query/arrow", Need::SignedIn, "Streams a query's rows as Arrow batches", export)
            .takes(JSON, "`sql`")
            .gives(ARROW_STREAM),
    ]
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImportParameters {
    table_name_with_type: String,
    batch_config_map_str: Option<String>,
}

async fn import(node: ThinData<Node>, asked: Query<ImportParameters>, request: HttpRequest, payload: Payload) -> Reply {
    let (sender, upload) = mpsc::channel(16);
    let import = async {
        let settings = asked.batch_config_map_str.as_deref().map_or(Ok(Map::new()), serde_json::from_str);
        let settings =
            settings.map_err(|error| ApiError::bad_request(format!("batchConfigMapStr is no JSON object: {error}")))?;
        // Of a hybrid table, files go to the OFFLINE side.
        Ok::<_, ApiError>(node.tables_named(&asked.table_name_with_type)?.remove(0).import(settings, upload).await?)
    };
    // A refused upload is still read to its end, as many clients read no reply until they have sent all.
    let (sent, imported) = tokio::join!(forward(Multipart::new(request.headers(), payload), sender), import);
    let Imported { files, rows, notes } = sent.and(imported)?;
    let status = format!("Successfully ingested file into table: {}", asked.table_name_with_type);
    Ok(Json(json!({"status": status, "files": files, "rows": rows, "notes": notes})))
}

pub async fn forward(mut form: Multipart, sender: mpsc::Sender<Upload>) -> Result<()> {
    while let Some(mut part) = next(&mut form).await? {
        let field = part.name().unwrap_or_default().to_owned();
        let name = part.content_disposition().and_then(|it| it.get_filename()).unwrap_or(&field).to_owned();
        _ = sender.send(if field == "schema" { Upload::Schema(name) } else { Upload::File(name) }).await;
        while let Some(bytes) = next(&mut part).await? {
            _ = sender.send(Upload::Bytes(bytes)).await;
        }
    }
    _ = sender.send(Upload::End).await;
    Ok(())
}

pub async fn next<T>(
    items: &mut (impl Stream<Item = std::result::Result<T, impl std::fmt::Display>> + Unpin),
) -> Result<Option<T>> {
    let silent = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("nothing came for {LONGEST_SILENCE:?}"));
    let item = tokio::time::timeout(LONGEST_SILENCE, items.try_next()).await.map_err(silent)?;
    item.map_err(|error| ApiError::bad_request(format!("the body is not a whole multipart/form-data form: {error}")))
}

#[derive(Deserialize)]
#[serde(expecting = r#"an object like {"sql": "SELECT 1"}"#)]
struct Export {
    sql: String,
}

/// A query that fails after its first rows breaks the connection. `system.queries` then has the reason, by its id.
async fn export(
    queries: ThinData<Queries>,
    caller: ReqData<Caller>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let Export { sql } = body::parse(&body::read(&request, payload, body::MAX_JSON_BYTES).await?)?;
    let query =
        Request { sql, options: EXPORT_OPTIONS.to_owned(), meanings: Meanings::SingleStage, parameters: Vec::new() };
    let refusal = |error: QueryError| ApiError::new(status_of(error.code), error.message);
    let mut batches = queries.stream(query, &caller, "http").await.map_err(refusal)?;
    let (id, first) = (batches.id(), batches.try_next().await.map_err(refusal)?);
    let mut writer = StreamWriter::try_new(Vec::new(), &batches.schema().arrow).map_err(unwritable)?;
    let batches = stream::iter(first.map(Ok)).chain(batches).map_ok(Some).chain(stream::iter([Ok(None)]));
    let encoded = batches.map(move |batch| {
        match batch.map_err(refusal)? {
            Some(batch) => writer.write(&batch).map_err(unwritable)?,
            None => writer.finish().map_err(unwritable)?,
        }
        Ok::<_, ApiError>(Bytes::from(std::mem::take(writer.get_mut())))
    });
    Ok(HttpResponse::Ok().content_type(ARROW_STREAM).insert_header((QUERY_ID, id)).streaming(encoded))
}

fn unwritable(error: arrow::error::ArrowError) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}
