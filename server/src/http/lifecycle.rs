//! Routes that reload, purge and drop a table's stored rows.

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::web::{self, Json, Path, Payload, ServiceConfig, ThinData};
use gamay_actors::{JobState, Node, NodeError, Table};
use serde::Deserialize;
use serde_json::{Map, json};

use super::error::{ApiError, Result};
use super::tables::AllNamed;
use super::{Reply, body, done, resource};

pub fn routes(config: &mut ServiceConfig) {
    config
        .route("/segments/segmentReloadStatus/{job}", web::get().to(reload_status))
        .route("/segments/{table}/reload", web::post().to(reload))
        .route("/segments/{table}", web::delete().to(drop_segments))
        .service(resource("/segments/{table}/{segment}").delete(drop_segments))
        .service(resource("/segments/{table}/{segment}/reload").post(reload))
        .service(resource("/tables/{table}/purge").post(purge));
}

/// The segment that the path may name, and the tables left once those without it are set aside.
fn narrow(
    AllNamed(mut tables): AllNamed,
    request: &HttpRequest,
) -> Result<(Option<String>, Vec<std::sync::Arc<Table>>)> {
    let Some(name) = request.match_info().get("segment") else { return Ok((None, tables)) };
    tables.retain(|table| table.segments().iter().any(|segment| segment.name == name));
    match tables.len() {
        0 => Err(NodeError::NoSuchSegment(name.to_owned()).into()),
        1 => Ok((Some(name.to_owned()), tables)),
        _ => Err(ApiError::bad_request(format!(
            "both tables have a segment `{name}`; add `?type=OFFLINE` or `?type=REALTIME`"
        ))),
    }
}

async fn reload(node: ThinData<Node>, tables: AllNamed, request: HttpRequest) -> Reply {
    let ((segment, tables), mut jobs) = (narrow(tables, &request)?, Map::new());
    for table in tables {
        let job = node.reload(table, segment.clone())?;
        jobs.insert(
            job.table,
            json!({"reloadJobId": job.id, "reloadJobMetaZKStorageStatus": "SUCCESS", "numMessagesSent": "1"}),
        );
    }
    Ok(done(json!(jobs).to_string()))
}

async fn reload_status(node: ThinData<Node>, id: Path<String>) -> Reply {
    let job = node.commit_job(&id)?;
    let (state, reloaded) = match &job.state {
        JobState::Running => ("IN_PROGRESS", node.reloaded_so_far(&job)),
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
    let ((segment, tables), mut names) = (narrow(tables, &request)?, Vec::new());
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
