//! A statement with its options and parameters. Its encoding is the client's handle.

use std::future::ready;
use std::pin::pin;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use gamay_actors::{Caller, Queries};
use gamay_query::{ErrorCode, QueryError, Request, ResultSchema, ScalarValue};
use prost::Message;
use tonic::Status;

use super::{catalog, malformed};
use crate::grpc::status;

const INTERFACE: &str = "flight-sql";

/// A `FlightInfo` holds the handle twice, and has to fit in a client's 4 MiB.
const MAX_PARAMETER_BYTES: usize = 1 << 20;
const MAX_PARAMETER_VALUES: usize = 100_000;

type Batches = BoxStream<'static, Result<RecordBatch, QueryError>>;

#[derive(Message)]
pub struct Statement {
    #[prost(string, tag = "1")]
    sql: String,
    #[prost(string, tag = "2")]
    pub options: String,
    /// As the client sent them.
    #[prost(message, repeated, tag = "3")]
    parameters: Vec<FlightData>,
}

impl Statement {
    pub fn new(sql: String) -> Self {
        Self { sql, ..Default::default() }
    }

    /// Replaces the parameters.
    pub async fn bind(&mut self, data: impl Stream<Item = Result<FlightData, Status>>) -> Result<(), Status> {
        let (mut data, mut bytes) = (pin!(data), 0);
        self.parameters.clear();
        while let Some(message) = data.try_next().await? {
            bytes += message.encoded_len();
            if bytes > MAX_PARAMETER_BYTES {
                return Err(too_many_parameters());
            }
            if !message.data_header.is_empty() {
                self.parameters.push(message);
            }
        }
        Ok(())
    }

    /// The schemas of the result and of the parameters. Bound values can decide the result's types, as in `SELECT ?`.
    pub async fn describe(&self, queries: &Queries, caller: &Caller) -> Result<(Schema, Schema), Status> {
        let parameters = self.parameter_rows().await?.into_iter().next().unwrap_or_default();
        let description = queries.describe(self.request(parameters), caller).await.map_err(status::failed)?;
        Ok((annotated(&description.result), bindable(&description.parameters)))
    }

    /// Runs one query for each row of parameters, one after the other, and joins their results.
    pub async fn run(self, queries: Queries, caller: Caller) -> Result<(Schema, Batches), Status> {
        let mut rows = self.parameter_rows().await?.into_iter();
        let Some(first) = rows.next() else {
            return Ok((self.describe(&queries, &caller).await?.0, stream::empty().boxed()));
        };
        let first = queries.stream(self.request(first), &caller, INTERFACE).await.map_err(status::failed)?;

        let (schema, types) = (annotated(first.schema()), first.schema().arrow.clone());
        let rest = stream::iter(rows).then(move |row| {
            let (request, queries, caller) = (self.request(row), queries.clone(), caller.clone());
            async move { queries.stream(request, &caller, INTERFACE).await }
        });
        let rest = rest.and_then(move |result| {
            let message = "the rows of parameters give results of different types: CAST the columns that differ";
            let alike = result.schema().arrow.fields().iter().map(|field| field.data_type());
            let alike = alike.eq(types.fields().iter().map(|field| field.data_type()));
            ready(alike.then_some(result).ok_or_else(|| QueryError::new(ErrorCode::Validation, message)))
        });
        Ok((schema, first.chain(rest.try_flatten()).boxed()))
    }

    fn request(&self, parameters: Vec<ScalarValue>) -> Request {
        Request { sql: self.sql.clone(), options: self.options.clone(), parameters, ..Default::default() }
    }

    /// With nothing bound, one row of no values.
    async fn parameter_rows(&self) -> Result<Vec<Vec<ScalarValue>>, Status> {
        let mut batches = FlightRecordBatchStream::new_from_flight_data(stream::iter(self.parameters.clone()).map(Ok));
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await.map_err(malformed)? {
            if batch.num_columns() == 0 {
                break;
            }
            if rows.len().saturating_add(batch.num_rows()) > MAX_PARAMETER_VALUES / batch.num_columns() {
                return Err(too_many_parameters());
            }
            for row in 0..batch.num_rows() {
                let values = batch.columns().iter().map(|column| ScalarValue::try_from_array(column, row));
                rows.push(values.collect::<Result<_, _>>().map_err(malformed)?);
            }
        }
        let bound = batches.schema().is_some_and(|schema| !schema.fields().is_empty());
        Ok(if bound { rows } else { vec![Vec::new()] })
    }
}

fn too_many_parameters() -> Status {
    let mebibytes = MAX_PARAMETER_BYTES >> 20;
    Status::invalid_argument(format!(
        "the parameters are over {mebibytes} MiB or {MAX_PARAMETER_VALUES} values: bind fewer rows at a time"
    ))
}

/// The JDBC driver binds only the declared type and cannot bind a Decimal256, so decimals are asked for as text.
fn bindable(parameters: &Schema) -> Schema {
    let fields = parameters.fields().iter().map(|field| match field.data_type() {
        DataType::Decimal256(..) => Field::clone(field).with_data_type(DataType::Utf8),
        _ => Field::clone(field),
    });
    Schema::new(fields.collect::<Vec<_>>())
}

fn annotated(result: &ResultSchema) -> Schema {
    let fields = result.arrow.fields().iter().zip(&result.types);
    Schema::new(fields.map(|(field, name)| catalog::annotated(Field::clone(field), name)).collect::<Vec<_>>())
}
