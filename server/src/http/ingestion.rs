//! Routes that write rows, and that watch and steer a table's consumption.

use std::collections::BTreeMap;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::web::{Json, Path, Payload, Query, ReqData, ThinData};
use gamay_actors::Right::{Admin, Read, Write};
use gamay_actors::{Caller, JobState, Node, PartitionStatus, Resume, Table, TableStatus, Written};
use gamay_spec::Start;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::lifecycle::job_for;
use super::route::{JSON, Need, Route};
use super::tables::Named;
use super::topology::Instance;
use super::{Reply, body};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

pub fn routes() -> Vec<Route> {
    let (reads, steers) = (Need::Table(Read), Need::Table(Admin));
    vec![
        Route::post("/tables/{table}/rows", Need::Table(Write), "Writes rows, durably and all at once", write)
            .header("Idempotency-Key", "The same key with the same rows adds nothing")
            .takes(JSON, "JSON lines, or an array of objects"),
        Route::get("/tables/{table}/status", reads, "Gives the state, errors, counts and partitions", status),
        Route::get("/tables/{table}/consumingSegmentsInfo", reads, "Gives positions and lag", consuming_segments_info),
        Route::get("/debug/tables/{table}", reads, "Lists the partitions that have an error", debug),
        Route::post("/tables/{table}/forceCommit", steers, "Starts to commit all that is consumed", force_commit),
        Route::get("/tables/forceCommitStatus/{job}", Need::SignedIn, "Follows a commit", force_commit_status),
        Route::post("/tables/{table}/pauseConsumption", steers, "Stops reading the streams, and commits", pause),
        Route::post("/tables/{table}/resumeConsumption", steers, "Goes on reading the streams", resume)
            .query("consumeFrom", "`lastConsumed`, `earliest`, `latest`, a period such as `2h`, or a timestamp")
            .takes(JSON, "Nothing, or new `positions` by partition"),
        Route::get("/tables/{table}/pauseStatus", reads, "Says whether it is paused", async |Named(table)| {
            pause_status(&table).await
        }),
    ]
}

async fn write(Named(table): Named, request: HttpRequest, payload: Payload) -> Reply {
    let key = idempotency_key(&request)?;
    let rows = body::read(&request, payload, body::MAX_ROWS_BYTES).await?;
    // The clone keeps the memory reserved for what is made of the body.
    let Written { rows, duplicate } = table.write(rows.clone(), key).await?;
    Ok(Json(json!({"rows": rows, "duplicate": duplicate})))
}

fn idempotency_key(request: &HttpRequest) -> Result<Option<&str>> {
    let Some(key) = request.headers().get("idempotency-key") else { return Ok(None) };
    match key.to_str() {
        Ok(key) if (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) => Ok(Some(key)),
        _ => Err(ApiError::bad_request(format!(
            "Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters, such as a UUID"
        ))),
    }
}

async fn status(Named(table): Named) -> Json<Value> {
    let status = table.status().await;
    let mut reply = json!(status);
    reply["ingestionStatus"] = ingestion_status(&status);
    Json(reply)
}

fn ingestion_status(status: &TableStatus) -> Value {
    let state = if status.errors.is_empty() { "HEALTHY" } else { "UNHEALTHY" };
    json!({"ingestionState": state, "errorMessage": status.errors.join("; ")})
}

/// Pinot's tools watch partitions through their consuming segments, so each partition has a lasting name as one.
fn as_segment_name(table: &TableStatus, partition: &PartitionStatus) -> String {
    let group = if partition.key_group > 0 { format!("__group{}", partition.key_group) } else { String::new() };
    format!("{}__{}__{}{group}", table.name, partition.partition, partition.stream)
}

async fn consuming_segments_info(Named(table): Named, request: HttpRequest) -> Json<Value> {
    let (status, server) = (table.status().await, Instance::reached_by(&request).id("Server"));
    let segments = status.partitions.iter().map(|partition| {
        let of_partition =
            |value: Option<String>| json!({partition.partition.to_string(): value.as_deref().unwrap_or("UNKNOWN")});
        let position = of_partition(Some(partition.position.clone()));
        let info = json!([{
            "serverName": server,
            "consumerState": if partition.state == "consuming" { "CONSUMING" } else { "NOT_CONSUMING" },
            "lastConsumedTimestamp": partition.last_record_time_ms.unwrap_or(-1),
            "partitionToOffsetMap": position,
            "partitionOffsetInfo": {
                "currentOffsetsMap": position,
                "latestUpstreamOffsetMap": of_partition(partition.end_position.clone()),
                "recordsLagMap": of_partition(partition.lag_records.map(|lag| lag.to_string())),
                "availabilityLagMsMap": of_partition(partition.lag_ms.map(|lag| lag.to_string())),
            },
        }]);
        (as_segment_name(&status, partition), info)
    });
    Json(json!({
        "serversFailingToRespond": 0,
        "serversUnparsableRespond": 0,
        "_segmentToConsumingInfoMap": Value::from_iter(segments),
    }))
}

async fn debug(Named(table): Named, request: HttpRequest) -> Json<Value> {
    let (status, server) = (table.status().await, Instance::reached_by(&request).id("Server"));
    let failing = status.partitions.iter().filter(|partition| partition.error.is_some()).map(|partition| {
        let state = json!({&server: {"errorInfo": {"errorMessage": partition.error}}});
        json!({"segmentName": as_segment_name(&status, partition), "serverState": state})
    });
    Json(json!([{
        "tableName": table.spec().name_with_type(),
        "numSegments": status.segments,
        "numServers": 1,
        "numBrokers": 1,
        "segmentDebugInfos": Value::from_iter(failing),
        "serverDebugInfos": [],
        "brokerDebugInfos": [],
        "ingestionStatus": ingestion_status(&status),
    }]))
}

async fn force_commit(node: ThinData<Node>, Named(table): Named) -> Reply {
    let job = node.force_commit(&table.spec().name_with_type()).await?;
    Ok(Json(json!({"forceCommitStatus": "SUCCESS", "forceCommitJobId": job.id, "jobMetaZKWriteStatus": "SUCCESS"})))
}

async fn force_commit_status(node: ThinData<Node>, caller: ReqData<Caller>, id: Path<String>) -> Reply {
    let job = job_for(&caller, &node, &id).await?;
    // Positions are committed even without segments, and clients take a count of 0 for the end.
    let (waiting, count) = match &job.state {
        JobState::Running => (&job.segments[..], job.segments.len().max(1)),
        JobState::Done => (&[][..], 0),
        JobState::Failed(cause) => {
            return Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the commit failed: {cause}")));
        }
    };
    Ok(Json(json!({
        "jobId": job.id,
        "jobType": "FORCE_COMMIT",
        "tableName": job.table,
        "segmentsForceCommitted": json!(job.segments).to_string(),
        "segmentsYetToBeCommitted": waiting,
        "numberOfSegmentsYetToBeCommitted": count,
    })))
}

async fn pause(node: ThinData<Node>, Named(table): Named) -> Reply {
    node.pause(&table.spec().name_with_type()).await?;
    pause_status(&table).await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResumeOptions {
    consume_from: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ResumeBody {
    #[serde(default)]
    positions: BTreeMap<String, Value>,
}

async fn resume(
    node: ThinData<Node>,
    Named(table): Named,
    options: Query<ResumeOptions>,
    request: HttpRequest,
    payload: Payload,
) -> Reply {
    let from = options.consume_from.as_deref().filter(|from| !from.eq_ignore_ascii_case("lastConsumed"));
    let body = body::read(&request, payload, body::MAX_JSON_BYTES).await?;
    let ResumeBody { positions } = if body.is_empty() { ResumeBody::default() } else { body::parse(&body)? };
    let as_text = |position: Value| position.as_str().map_or_else(|| position.to_string(), str::to_owned);
    let positions = positions.into_iter().map(|(partition, position)| (partition, as_text(position))).collect();
    node.resume(&table.spec().name_with_type(), Resume { from: from.map(parse_start).transpose()?, positions }).await?;
    pause_status(&table).await
}

fn parse_start(text: &str) -> Result<Start> {
    Start::parse(text).ok_or_else(|| {
        ApiError::bad_request(format!(
            "cannot resume from `{text}`; give earliest, latest, a period such as `2d`, or a timestamp such as \
             `2024-01-31T00:00:00Z`"
        ))
    })
}

/// Pausing commits before it returns, and what is written after that does not hold a pause up.
async fn pause_status(table: &Table) -> Reply {
    let is_paused = table.is_paused();
    let consuming = table.segments().await?.into_iter().filter(|segment| !segment.sealed && !is_paused);
    Ok(Json(json!({
        "pauseFlag": is_paused,
        "consumingSegments": Value::from_iter(consuming.map(|segment| segment.name)),
        "reasonCode": is_paused.then_some("ADMINISTRATIVE"),
    })))
}
