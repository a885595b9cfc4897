//! Pinot's `PinotQueryBroker/Submit`.

mod block;

use std::iter::once;
use std::pin::pin;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use gamay_actors::QueryStream;
use gamay_query::{ErrorCode, MAX_RESPONSE_BYTES, QueryError};
use prost::Message;
use tonic::{Request, Response, Status};

use self::block::Format;
use self::proto::pinot_query_broker_server::PinotQueryBroker;
pub use self::proto::pinot_query_broker_server::PinotQueryBrokerServer;
use self::proto::{BrokerRequest, BrokerResponse};
use super::guard::{self, AUTHORIZATION, Backend};
use super::{messages, status};
use crate::credentials::Credentials;

mod proto {
    tonic::include_proto!("org.apache.pinot.common.proto");
}

pub struct Broker {
    pub backend: Backend,
    pub credentials: Arc<Credentials>,
}

#[tonic::async_trait]
impl PinotQueryBroker for Broker {
    type SubmitStream = BoxStream<'static, Result<BrokerResponse, Status>>;

    /// Pinot's clients look for a query's error in the first message, not in the status.
    async fn submit(&self, request: Request<BrokerRequest>) -> Result<Response<Self::SubmitStream>, Status> {
        let in_message = request.get_ref().metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(AUTHORIZATION));
        let authorization = guard::authorization(request.metadata()).or(in_message.map(|(_, value)| value.as_bytes()));
        let (caller, queries) = (guard::identify(&self.credentials, authorization)?, self.backend.queries().await?);
        let BrokerRequest { mut metadata, sql } = request.into_inner();
        let format = Format::new(&metadata).map_err(status::failed)?;
        let options = metadata.remove("queryOptions").unwrap_or_default();
        let request = gamay_query::Request { sql, options, ..Default::default() };
        let replies = match queries.stream(request, &caller, "pinot-grpc").await {
            Ok(result) => replies(result, format).await,
            Err(error) if error.code == ErrorCode::AccessDenied => return Err(status::failed(error)),
            Err(error) => vec![bare(gamay_query::Response::failed(error, 0).json)],
        };
        Ok(Response::new(stream::iter(replies).map(Ok).boxed()))
    }
}

/// The statistics come first, so the query has to end before anything is sent.
async fn replies(mut result: QueryStream, format: Format) -> Vec<BrokerResponse> {
    let (rows, error, table) = match blocks(&mut result, format).await {
        Ok((rows, blocks)) => (rows, None, once(bare(block::schema(result.schema()))).chain(blocks).collect()),
        Err(error) => (0, Some(error), Vec::new()),
    };
    let summary = gamay_query::Response::without_table(rows, error, &result.progress().stats(), result.id());
    once(bare(summary.json)).chain(table).collect()
}

/// The number of rows, and their blocks.
async fn blocks(result: &mut QueryStream, format: Format) -> Result<(u64, Vec<BrokerResponse>), QueryError> {
    let (mut rows, mut bytes, mut blocks) = (0, 0, Vec::new());
    let batches = result.inspect_ok(|batch| rows += batch.num_rows() as u64);
    {
        let mut encoded = pin!(messages::encode(batches, format.max_rows, |batch| format.block(batch)));
        while let Some(block) = encoded.try_next().await? {
            bytes += block.encoded_len();
            if bytes > MAX_RESPONSE_BYTES {
                let mebibytes = MAX_RESPONSE_BYTES >> 20;
                let message = format!(
                    "the result is over {mebibytes} MiB: add a LIMIT, or stream it from gamay.v1.QueryService or Flight SQL"
                );
                return Err(QueryError::new(ErrorCode::ResourceLimit, message));
            }
            blocks.push(block);
        }
    }
    Ok((rows, blocks))
}

fn bare(payload: Vec<u8>) -> BrokerResponse {
    BrokerResponse { payload, ..Default::default() }
}
