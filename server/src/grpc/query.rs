//! `gamay.v1.QueryService`: results as rows of plain values.

use std::collections::HashMap;
use std::future::ready;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use gamay_query::render::{self, Value};
use gamay_query::{ErrorCode, QueryError, QueryStats, ResultSchema};
use prost_types::value::Kind;
use prost_types::{ListValue, NullValue};
use tonic::{Request, Response, Status};

use self::proto::query_service_server::QueryService;
pub use self::proto::query_service_server::QueryServiceServer;
use self::proto::{Column, QueryRequest, QueryResponse, Statistics};
use super::guard::{self, Backend};
use super::{messages, status};

mod proto {
    tonic::include_proto!("gamay.v1");
}

pub struct Rows {
    pub backend: Backend,
}

#[tonic::async_trait]
impl QueryService for Rows {
    type QueryStream = BoxStream<'static, Result<QueryResponse, Status>>;

    async fn query(&self, request: Request<QueryRequest>) -> Result<Response<Self::QueryStream>, Status> {
        let (caller, queries) = (guard::caller(&request)?, self.backend.queries().await?);
        let QueryRequest { sql, options } = request.into_inner();
        let options = listed(&options).map_err(status::failed)?;
        let request = gamay_query::Request { sql, options, ..Default::default() };
        let result = queries.stream(request, &caller, "grpc").await.map_err(status::failed)?;

        let first = QueryResponse { columns: columns(result.schema()), ..Default::default() };
        let progress = result.progress().clone();
        let rows = messages::encode(result, usize::MAX, |batch| Ok(rows(batch)));
        let mut sent = 0;
        let rest = rows.map_ok(Some).chain(stream::once(ready(Ok(None)))).map_ok(move |message| match message {
            Some(message) => {
                sent += message.rows.len() as u64;
                message
            }
            None => QueryResponse { statistics: Some(statistics(sent, progress.stats())), ..Default::default() },
        });
        Ok(Response::new(stream::once(ready(Ok(first))).chain(rest.map_err(status::failed)).boxed()))
    }
}

/// The options as `a=1;b=2`.
fn listed(options: &HashMap<String, String>) -> Result<String, QueryError> {
    let pair = |(key, value): (&String, &String)| match key.contains([';', '=']) || value.contains(';') {
        true => {
            Err(QueryError::new(ErrorCode::Request, format!("give each option its own entry, not `{key}: {value}`")))
        }
        false => Ok(format!("{key}={value};")),
    };
    options.iter().map(pair).collect()
}

fn columns(schema: &ResultSchema) -> Vec<Column> {
    schema.names().zip(&schema.types).map(|(name, kind)| Column { name: name.into(), r#type: kind.clone() }).collect()
}

fn rows(batch: &RecordBatch) -> QueryResponse {
    let row = |row| {
        let values = batch.columns().iter().map(|column| plain(render::value(column, row), column.data_type()));
        ListValue { values: values.collect() }
    };
    QueryResponse { rows: (0..batch.num_rows()).map(row).collect(), ..Default::default() }
}

/// Protobuf's only number is a double, so a LONG goes as text, as int64 does in protobuf's own JSON.
fn plain(value: Value, data_type: &DataType) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(NullValue::NullValue.into()),
        Value::Boolean(flag) => Kind::BoolValue(flag),
        Value::Integer(number) if *data_type == DataType::Int64 => Kind::StringValue(number.to_string()),
        Value::Integer(number) => Kind::NumberValue(number as f64),
        // Through its digits, or 0.1 would show as 0.10000000149011612.
        Value::Float(number) => Kind::NumberValue(number.to_string().parse().expect("a float's digits parse")),
        Value::Double(number) => Kind::NumberValue(number),
        Value::Text(text) => Kind::StringValue(text.into_owned()),
        Value::List(elements) => {
            let DataType::List(element) = data_type else { unreachable!("only lists render as lists") };
            let values = elements.into_iter().map(|value| plain(value, element.data_type()));
            Kind::ListValue(ListValue { values: values.collect() })
        }
    };
    kind.into()
}

fn statistics(rows: u64, QueryStats { tables, elapsed, cpu, scan }: QueryStats) -> Statistics {
    Statistics {
        rows,
        time_used_ms: elapsed.as_micros() as f64 / 1000.0,
        cpu_time_ms: cpu.as_micros() as f64 / 1000.0,
        tables_queried: tables,
        total_docs: scan.total_docs.load(Relaxed),
        num_docs_scanned: scan.num_docs_scanned.load(Relaxed),
        num_entries_scanned_in_filter: scan.num_entries_scanned_in_filter.load(Relaxed),
        num_entries_scanned_post_filter: scan.num_entries_scanned_post_filter.load(Relaxed),
        num_segments_queried: scan.num_segments_queried.load(Relaxed),
        num_segments_processed: scan.num_segments_processed.load(Relaxed),
        num_segments_matched: scan.num_segments_matched.load(Relaxed),
    }
}
