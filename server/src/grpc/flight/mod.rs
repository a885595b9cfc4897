//! Arrow Flight SQL, read-only. Tickets and handles carry SQL and no rights, so the server keeps no sessions.

mod catalog;
mod server_info;
mod statement;

use std::future::ready;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command,
    DoPutPreparedStatementResult, ProstMessageExt, TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use gamay_query::QueryError;
use prost::Message;
use prost::bytes::Bytes;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Response, Status, Streaming};

use self::statement::Statement;
use super::guard::{self, AUTHORIZATION, Backend};
use super::{messages, status};
use crate::credentials::token_for;

/// Holds query options, like `timeoutMs=100;skipUpsert=true`.
const OPTIONS_HEADER: &str = "query-options";
const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";

type Replies<T> = BoxStream<'static, Result<T, Status>>;
type Reply<T> = Result<Response<T>, Status>;

pub struct FlightSql {
    pub backend: Backend,
}

impl FlightSql {
    /// The schema of a command's result, and the ticket that fetches it. No query runs yet.
    async fn plan(&self, request: &Request<FlightDescriptor>) -> Result<(Schema, Ticket), Status> {
        let (caller, encoded) = (guard::caller(request)?, &request.get_ref().cmd);
        let mut statement = match command(encoded)? {
            Command::CommandStatementQuery(command) => Statement::new(command.query),
            Command::CommandPreparedStatementQuery(command) => decode(&command.prepared_statement_handle)?,
            other => {
                let schema = catalog::answer(&self.backend.node().await?, &caller, other)?.schema();
                return Ok((Schema::clone(&schema), Ticket::new(encoded.clone())));
            }
        };
        statement.options = options(request.metadata())?;
        let (schema, _) = statement.describe(&self.backend.queries().await?, &caller).await?;
        let ticket = TicketStatementQuery { statement_handle: statement.encode_to_vec().into() };
        Ok((schema, Ticket::new(ticket.as_any().encode_to_vec())))
    }

    async fn prepare(&self, request: &Request<Action>) -> Result<ActionCreatePreparedStatementResult, Status> {
        let asked: ActionCreatePreparedStatementRequest = decode(&decode::<Any>(&request.get_ref().body)?.value)?;
        let mut statement = Statement::new(asked.query);
        statement.options = options(request.metadata())?;
        let (result, parameters) = statement.describe(&self.backend.queries().await?, &guard::caller(request)?).await?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: statement.encode_to_vec().into(),
            dataset_schema: schema_bytes(&result)?,
            parameter_schema: schema_bytes(&parameters)?,
        })
    }
}

#[tonic::async_trait]
impl FlightService for FlightSql {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// Trades a password for a token. A driver that was given a password insists on one even where none is needed.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let token = guard::authorization(request.metadata()).and_then(token_for);
        let bearer = format!("Bearer {}", token.as_deref().unwrap_or("anonymous"));
        let mut response = replies([HandshakeResponse::default()]);
        response.metadata_mut().insert(AUTHORIZATION, MetadataValue::try_from(bearer).map_err(malformed)?);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let (schema, ticket) = self.plan(&request).await?;
        let info = FlightInfo { schema: schema_bytes(&schema)?, ..FlightInfo::new() };
        let endpoint = FlightEndpoint::new().with_ticket(ticket);
        Ok(Response::new(info.with_descriptor(request.into_inner()).with_endpoint(endpoint)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let (schema, _) = self.plan(&request).await?;
        Ok(Response::new(SchemaResult { schema: schema_bytes(&schema)? }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let caller = guard::caller(&request)?;
        Ok(match command(&request.get_ref().ticket)? {
            Command::TicketStatementQuery(ticket) => {
                let statement: Statement = decode(&ticket.statement_handle)?;
                let (schema, batches) = statement.run(self.backend.queries().await?, caller).await?;
                flight_data(&schema, batches)
            }
            other => {
                let batch = catalog::answer(&self.backend.node().await?, &caller, other)?;
                flight_data(&batch.schema(), stream::iter([Ok(batch)]))
            }
        })
    }

    /// Binds parameters, by giving out a new handle that holds them.
    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let mut data = request.into_inner();
        let mut first = data.message().await?.unwrap_or_default();
        let mut statement: Statement = match command(&first.flight_descriptor.take().unwrap_or_default().cmd)? {
            Command::CommandPreparedStatementQuery(command) => decode(&command.prepared_statement_handle)?,
            other => return Err(unsupported(other.type_url())),
        };
        statement.bind(stream::iter([Ok(first)]).chain(data)).await?;
        let bound = DoPutPreparedStatementResult { prepared_statement_handle: Some(statement.encode_to_vec().into()) };
        Ok(replies([PutResult { app_metadata: bound.encode_to_vec().into() }]))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        match request.get_ref().r#type.as_str() {
            PREPARE => Ok(replies([arrow_flight::Result::new(self.prepare(&request).await?.as_any().encode_to_vec())])),
            CLOSE => Ok(replies([])),
            other => Err(unsupported(other)),
        }
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let actions = [(PREPARE, "Checks a query and gives its handle"), (CLOSE, "Ends the use of a handle")];
        Ok(replies(actions.map(|(name, text)| ActionType { r#type: name.into(), description: text.into() })))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(unsupported("ListFlights"))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Err(unsupported("PollFlightInfo"))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        Err(unsupported("DoExchange"))
    }
}

fn replies<T: Send + 'static, const N: usize>(messages: [T; N]) -> Response<Replies<T>> {
    Response::new(stream::iter(messages).map(Ok).boxed())
}

fn flight_data(
    schema: &Schema,
    batches: impl Stream<Item = Result<RecordBatch, QueryError>> + Unpin + Send + 'static,
) -> Response<Replies<FlightData>> {
    let (options, mut context) = (IpcWriteOptions::default(), IpcWriteContext::default());
    let first = FlightData::from(SchemaAsIpc::new(schema, &options));
    let rest = messages::encode(batches, usize::MAX, move |batch| {
        // Results have no dictionaries.
        let encoded =
            IpcDataGenerator::default().encode(batch, &mut DictionaryTracker::new(false), &options, &mut context);
        encoded.map(|(_, rows)| FlightData::from(rows)).map_err(status::bug)
    });
    Response::new(stream::once(ready(Ok(first))).chain(rest.map_err(status::failed)).boxed())
}

fn schema_bytes(schema: &Schema) -> Result<Bytes, Status> {
    let encoded = IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    encoded.map(|message| message.0).map_err(|cause| status::failed(status::bug(cause)))
}

fn options(headers: &MetadataMap) -> Result<String, Status> {
    let values: Result<Vec<_>, _> = headers.get_all(OPTIONS_HEADER).iter().map(MetadataValue::to_str).collect();
    let values =
        values.map_err(|_| Status::invalid_argument(format!("the header `{OPTIONS_HEADER}` must be ASCII")))?;
    Ok(values.join(";"))
}

fn command(bytes: &[u8]) -> Result<Command, Status> {
    Command::try_from(decode::<Any>(bytes)?).map_err(malformed)
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Status> {
    M::decode(bytes).map_err(malformed)
}

fn malformed(cause: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("not a valid Flight SQL request: {cause}"))
}

/// `name` may be a type URL.
fn unsupported(name: &str) -> Status {
    let name = name.rsplit('.').next().unwrap_or(name);
    Status::unimplemented(format!("`{name:.100}` is not supported: Gamay's Flight SQL serves queries and metadata"))
}
