//! Routes that reload, purge and drop a table's stored rows.

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::web::{self, Json, Path, Payload, ReqData, ThinData};
use gamay_actors::Right::{Admin, Read};
use gamay_actors::{Caller, CommitJob, JobState, Node, NodeError, Table};
use serde::Deserialize;
use serde_json::{Map, json};

use super::error::{ApiError, Result};
use super::route::{JSON, Need, Route};
use super::tables::{AllNamed, segment_names};
use super::{Reply, body, done};

pub fn routes() -> Vec<Route> {
    let admin = Need::Table(Admin);
    vec![
        Route::get("/segments/segmentReloadStatus/{job}", Need::SignedIn, "Follows a reload", reload_status),
        Route::post("/segments/{table}/reload", admin, "Starts to apply new indexes to all segments", reload),
        Route::post("/segments/{table}/{segment}/reload", admin, "Starts to apply new indexes to a segment", reload),
        Route::delete("/segments/{table}", admin, "Removes the rows of all segments", drop_segments),
        Route::delete("/segments/{table}/{segment}", admin, "Removes the rows of a segment", drop_segments),
        Route::post("/tables/{table}/purge", admin, "Removes the rows that match", purge)
            .takes(JSON, "A SQL `predicate`"),
    ]
}

/// The job of a table that the caller may not read is as good as missing.
pub async fn job_for(caller: &Caller, node: &Node, id: &str) -> Result<CommitJob> {
    let job = node.commit_job(id).await?;
    if caller.may(Read, &job.table) { Ok(job) } else { Err(NodeError::NoSuchJob(id.to_owned()).into()) }
}

/// The segment that the path may name, and the tables left once those without it are set aside.
async fn narrow(
    AllNamed(tables): AllNamed,
    request: &HttpRequest,
) -> Result<(Option<String>, Vec<std::sync::Arc<Table>>)> {
    let Some(name) = request.match_info().get("segment") else { return Ok((None, tables)) };
    let mut holders = Vec::new();
    for table in tables {
        holders.extend(segment_names(&table).await?.iter().any(|known| known == name).then_some(table));
    }
    match holders.len() {
        0 => Err(NodeError::NoSuchSegment(name.to_owned()).into()),
        1 => Ok((Some(name.to_owned()), holders)),
        _ => Err(ApiError::bad_request(format!(
            "both tables have a segment `{name}`; add `?type=OFFLINE` or `?type=REALTIME`"
        ))),
    }
}

async fn reload(node: ThinData<Node>, tables: AllNamed, request: HttpRequest) -> Reply {
    let ((segment, tables), mut jobs) = (narrow(tables, &request).await?, Map::new());
    for table in tables {
        let job = node.reload(table, segment.clone()).await?;
        jobs.insert(
            job.table,
            json!({"reloadJobId": job.id, "reloadJobMetaZKStorageStatus": "SUCCESS", "numMessagesSent": "1"}),
        );
    }
    Ok(done(json!(jobs).to_string()))
}

async fn reload_status(node: ThinData<Node>, caller: ReqData<Caller>, id: Path<String>) -> Reply {
    let job = job_for(&caller, &node, &id).await?;
    let (state, reloaded) = match &job.state {
        JobState::Running => ("IN_PROGRESS", node.reloaded_so_far(&job).await),
        JobState::Done => ("COMPLETED", job.segments.len()),
        JobState::Failed(cause) => {
            return Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the reload failed: {cause}")));
        }
    };
    Ok(Json(json!({
        "status": state,
        "totalSegmentCount": job.segments.len(),
        "successCount": reloaded,
        "totalServersQueried": 1,
        "totalServerCallsFailed": 0,
        "metadata": {
            "jobId": job.id,
            "jobType": "RELOAD_SEGMENT",
            "tableName": job.table,
            "submissionTimeMs": job.submitted_ms.to_string(),
        },
    })))
}

async fn drop_segments(tables: AllNamed, request: HttpRequest) -> Reply {
    // Pinot takes a list here, which must not be mistaken for all.
    if web::Query::<Map<_, _>>::from_query(request.query_string())?.contains_key("segments") {
        return Err(ApiError::bad_request("name each segment in the path: `DELETE /segments/{table}/{segment}`"));
    }
    let ((segment, tables), mut names) = (narrow(tables, &request).await?, Vec::new());
    for table in tables {
        table.drop_segments(segment.clone()).await?;
        names.push(table.spec().name_with_type());
    }
    Ok(done(segment.map_or_else(
        || format!("All segments of table {} deleted", names.join(", ")),
        |_| "Segment deleted".to_owned(),
    )))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PurgeBody {
    predicate: String,
}

async fn purge(AllNamed(tables): AllNamed, request: HttpRequest, payload: Payload) -> Reply {
    let PurgeBody { predicate } = body::parse(&body::read(&request, payload, body::MAX_JSON_BYTES).await?)?;
    let mut rows = 0;
    for table in tables {
        rows += table.purge(&predicate).await?;
    }
    Ok(Json(json!({"rows": rows})))
}
