//! Pinot's JSON reply to a query.

use std::sync::atomic::Ordering;

use futures::StreamExt;
use serde::Serialize;

use crate::render::Row;
use crate::{ErrorCode, QueryError, QueryStats, Running};

/// The longest reply. Larger results are for the streaming interfaces.
pub const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// A whole reply, whether the query succeeded or not.
#[derive(Debug)]
pub struct Response {
    pub json: Vec<u8>,
    pub rows: u64,
    pub error: Option<QueryError>,
}

impl Response {
    /// Runs the query to its end. A query that fails part of the way gives no rows.
    pub async fn read(running: &mut Running, request_id: u64) -> Self {
        Self::read_up_to(running, request_id, MAX_RESPONSE_BYTES).await
    }

    pub(crate) async fn read_up_to(running: &mut Running, request_id: u64, max_bytes: usize) -> Self {
        let mut json = Vec::with_capacity(2048);
        match write_table(running, max_bytes, &mut json).await {
            Ok(rows) => Self::finish(json, rows, None, &running.stats(), request_id),
            Err(error) => Self::finish(Vec::new(), 0, Some(error), &running.stats(), request_id),
        }
    }

    /// The reply to a query that did not start.
    pub fn failed(error: QueryError, request_id: u64) -> Self {
        Self::finish(Vec::new(), 0, Some(error), &QueryStats::default(), request_id)
    }

    /// The reply without its `resultTable`, for rows that travel apart from it.
    pub fn without_table(rows: u64, error: Option<QueryError>, stats: &QueryStats, request_id: u64) -> Self {
        Self::finish(Vec::new(), rows, error, stats, request_id)
    }

    /// `json` is empty, or an object left open after its `resultTable`.
    fn finish(mut json: Vec<u8>, rows: u64, error: Option<QueryError>, stats: &QueryStats, request_id: u64) -> Self {
        let exception = error.as_ref().map(|error| Exception {
            error_code: error.code as u16,
            message: error.to_string(),
            line: error.span.map(|span| span.line),
            column: error.span.map(|span| span.column),
        });
        let nodes = stats.scan.nodes_asked.load(Ordering::Relaxed).max(1);
        let summary = Summary {
            exceptions: exception.as_slice(),
            num_rows_result_set: rows,
            partial_result: error.is_some(),
            num_groups_limit_reached: false,
            groups_trimmed: false,
            request_id: request_id.to_string(),
            broker_id: "gamay",
            num_servers_queried: nodes,
            num_servers_responded: nodes,
            trace_info: NoTrace {},
            stats,
        };
        let table_end = json.len();
        write(&mut json, &summary);
        if table_end > 0 {
            json[table_end] = b',';
        }
        Self { json, rows, error }
    }
}

async fn write_table(running: &mut Running, max_bytes: usize, json: &mut Vec<u8>) -> Result<u64, QueryError> {
    let schema = running.schema();
    json.extend_from_slice(br#"{"resultTable":{"dataSchema":{"columnNames":"#);
    write(json, &schema.names().collect::<Vec<_>>());
    json.extend_from_slice(br#","columnDataTypes":"#);
    write(json, &schema.types);
    json.extend_from_slice(br#"},"rows":["#);
    let mut rows = 0;
    while let Some(batch) = running.next().await.transpose()? {
        running.cpu().measure(|| {
            (0..batch.num_rows()).try_for_each(|row| {
                if rows > 0 {
                    json.push(b',');
                }
                rows += 1;
                write(json, &Row(&batch, row));
                if json.len() > max_bytes { Err(too_large(max_bytes)) } else { Ok(()) }
            })
        })?;
    }
    json.extend_from_slice(b"]}");
    Ok(rows)
}

fn too_large(max_bytes: usize) -> QueryError {
    let mebibytes = max_bytes >> 20;
    let message =
        format!("the result is over {mebibytes} MiB of JSON: add a LIMIT, or stream it over gRPC or Flight SQL");
    QueryError::new(ErrorCode::ResourceLimit, message)
}

fn write(json: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(json, value).expect("plain values serialize into memory");
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    exceptions: &'a [Exception],
    num_rows_result_set: u64,
    partial_result: bool,
    num_groups_limit_reached: bool,
    groups_trimmed: bool,
    request_id: String,
    broker_id: &'static str,
    num_servers_queried: u64,
    num_servers_responded: u64,
    trace_info: NoTrace,
    #[serde(flatten)]
    stats: &'a QueryStats,
}

#[derive(Serialize)]
struct NoTrace {}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Exception {
    error_code: u16,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u64>,
}
