//! Pinot's query routes. A client that leaves drops its handler, which cancels the query.

use actix_web::http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::web::{self, Payload, ReqData, ThinData};
use actix_web::{HttpRequest, HttpResponse};
use gamay_actors::{Caller, Queries};
use gamay_query::{ErrorCode, Meanings, Request};
use serde::Deserialize;

use super::body;
use super::error::{ApiError, Result};
use super::route::{JSON, Need, Route};

const ERROR_CODE: HeaderName = HeaderName::from_static("x-pinot-error-code");
const USE_HTTP_STATUS: HeaderName = HeaderName::from_static("pinot-use-http-status-for-errors");

pub fn routes() -> Vec<Route> {
    let paths = [
        ("/query/sql", Meanings::SingleStage, "Runs SQL, with single-stage meanings"),
        ("/query", Meanings::MultiStage, "Runs SQL, with multi-stage meanings"),
        ("/sql", Meanings::SingleStage, "The same as /query/sql"),
    ];
    let routes = paths.into_iter().flat_map(|(path, meanings, summary)| {
        let handler = move |queries, caller, request, payload| query(queries, caller, request, payload, meanings);
        [
            Route::post(path, Need::SignedIn, summary, handler).takes(JSON, "`sql`, and any `queryOptions`"),
            Route::get(path, Need::SignedIn, summary, handler)
                .required_query("sql", "The query")
                .query("queryOptions", "Such as `timeoutMs=500;skipUpsert=true`"),
        ]
    });
    routes.map(|route| route.header("Pinot-Use-Http-Status-For-Errors", "`true`: a failed query is no 200")).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = r#"an object like {"sql": "SELECT 1"}"#)]
struct Asked {
    sql: String,
    query_options: Option<String>,
}

async fn query(
    queries: ThinData<Queries>,
    caller: ReqData<Caller>,
    request: HttpRequest,
    payload: Payload,
    meanings: Meanings,
) -> Result<HttpResponse> {
    let Asked { sql, query_options } = if request.method() == Method::GET {
        web::Query::<Asked>::from_query(request.query_string())?.into_inner()
    } else {
        body::parse(&body::read(&request, payload, body::MAX_JSON_BYTES).await?)?
    };
    let query = Request { sql, options: query_options.unwrap_or_default(), meanings, parameters: Vec::new() };
    let response = queries.json(query, &caller, "http").await;
    // As in Pinot, this is a refusal of the request, not a failed query.
    if let Some(denied) = response.error.as_ref().filter(|error| error.code == ErrorCode::AccessDenied) {
        return Err(ApiError::new(status_of(denied.code), &denied.message));
    }

    let code = response.error.map(|error| error.code);
    let wants_status =
        || request.headers().get(USE_HTTP_STATUS).is_some_and(|on| on.as_bytes().eq_ignore_ascii_case(b"true"));
    Ok(HttpResponse::build(code.filter(|_| wants_status()).map_or(StatusCode::OK, status_of))
        .insert_header((CONTENT_TYPE, HeaderValue::from_static("application/json")))
        .insert_header((ERROR_CODE, code.map_or(HeaderValue::from_static("-1"), |code| (code as u16).into())))
        .body(response.json))
}

pub fn status_of(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::Request
        | ErrorCode::Parse
        | ErrorCode::Validation
        | ErrorCode::UnknownColumn
        | ErrorCode::Planning
        | ErrorCode::Execution
        | ErrorCode::ResourceLimit => StatusCode::BAD_REQUEST,
        ErrorCode::AccessDenied => StatusCode::FORBIDDEN,
        ErrorCode::NoSuchTable => StatusCode::NOT_FOUND,
        ErrorCode::Timeout => StatusCode::REQUEST_TIMEOUT,
        ErrorCode::Quota => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Unavailable | ErrorCode::Cancelled => StatusCode::SERVICE_UNAVAILABLE,
        ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
