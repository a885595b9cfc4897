//! Pinot's `PinotQueryBroker/Submit`, read the way Pinot's Java client reads it.

use std::io::Read;

use arrow::array::AsArray;
use arrow::ipc::reader::StreamReader;
use futures::TryStreamExt;
use prost::bytes::Buf;
use serde_json::{Value, json};
use tonic::{Code, Status};

use self::proto::pinot_query_broker_client::PinotQueryBrokerClient;
use self::proto::{BrokerRequest, BrokerResponse};
use super::{ENDLESS, EVERY_TYPE, LARGE, await_endless, server};
use crate::support::Server;

mod proto {
    tonic::include_proto!("org.apache.pinot.common.proto");
}

async fn submit(address: String, sql: &str, metadata: &[(&str, &str)]) -> Result<Vec<BrokerResponse>, Status> {
    let mut client = PinotQueryBrokerClient::connect(format!("http://{address}")).await.unwrap();
    let metadata = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    client.submit(BrokerRequest { metadata, sql: sql.to_owned() }).await?.into_inner().try_collect().await
}

async fn replies(server: &Server, sql: &str, metadata: &[(&str, &str)]) -> Vec<BrokerResponse> {
    submit(server.grpc_address().to_owned(), sql, metadata).await.unwrap()
}

fn length_prefixed(mut bytes: &[u8]) -> Vec<String> {
    let mut texts = Vec::new();
    while bytes.has_remaining() {
        let length = bytes.get_u32() as usize;
        texts.push(String::from_utf8(bytes.copy_to_bytes(length).into()).unwrap());
    }
    texts
}

fn decompressed(block: &BrokerResponse) -> Vec<u8> {
    let read = |reader: &mut dyn Read| {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    };
    let mut payload = &block.payload[..];
    let bytes = match block.metadata["compression"].as_str() {
        "ZSTD" => {
            let length = payload.get_u32() as usize;
            zstd::bulk::decompress(payload, length).unwrap()
        }
        "LZ4" => {
            let mut bytes = vec![0; payload.get_u32() as usize];
            lz4_flex::block::decompress_into(payload, &mut bytes).unwrap();
            bytes
        }
        "SNAPPY" => snap::raw::Decoder::new().decompress_vec(payload).unwrap(),
        "DEFLATE" => read(&mut flate2::bufread::ZlibDecoder::new(payload)),
        "GZIP" => read(&mut flate2::bufread::GzDecoder::new(payload)),
        _ => payload.to_vec(),
    };
    assert_eq!(block.metadata["originalSize"], bytes.len().to_string());
    bytes
}

fn rows(blocks: &[BrokerResponse]) -> Value {
    let rows = blocks.iter().flat_map(|block| {
        let rows = length_prefixed(&decompressed(block));
        assert_eq!(block.metadata["rowSize"], rows.len().to_string());
        rows
    });
    rows.map(|row| serde_json::from_str::<Value>(&row).unwrap()).collect()
}

fn summary(replies: &[BrokerResponse]) -> Value {
    serde_json::from_slice(&replies[0].payload).unwrap()
}

#[tokio::test]
async fn every_compression_gives_what_http_gives() {
    let server = server();
    let table = server.query(EVERY_TYPE)["resultTable"].take();
    for compression in ["ZSTD", "lz4", "SNAPPY", "DEFLATE", "GZIP", "NONE"] {
        let replies = replies(&server, EVERY_TYPE, &[("compression", compression), ("blockRowSize", "1")]).await;
        assert_eq!(replies.len(), 4, "{compression}");
        let summary = summary(&replies);
        assert_eq!([&summary["exceptions"], &summary["numRowsResultSet"]], [&json!([]), &json!(2)]);

        let mut schema = &replies[1].payload[..];
        let (count, texts) = (schema.get_u32() as usize, length_prefixed(schema));
        assert_eq!(json!({"columnNames": texts[..count], "columnDataTypes": texts[count..]}), table["dataSchema"]);
        assert_eq!(rows(&replies[2..]), table["rows"], "{compression}");
    }
    let large = replies(&server, LARGE, &[("compression", "NONE")]).await;
    assert!(rows(&large[2..]) == server.rows(LARGE));
    let halved = replies(&server, "SELECT 7 / 2", &[("queryOptions", "useMultistageEngine=true")]).await;
    assert_eq!(rows(&halved[2..]), json!([[3]]));
}

#[tokio::test]
async fn arrow_blocks_have_text_where_pinot_has() {
    let replies = replies(&server(), EVERY_TYPE, &[("encoding", "ARROW")]).await;
    let batch = StreamReader::try_new(&decompressed(&replies[2])[..], None).unwrap().next().unwrap().unwrap();
    for (column, expected) in [("price", "12345678901234567890.05"), ("raw", "00ff"), ("ts", "2024-01-02 03:04:05.12")]
    {
        assert_eq!(batch[column].as_string::<i32>().value(0), expected);
    }
}

#[tokio::test]
async fn a_failed_query_is_one_message_with_exceptions() {
    let server = server();
    for (sql, code) in [("SELEC", 150), ("SELECT * FROM nope", 190), ("SELECT CAST(name AS INT) FROM things", 200)] {
        let replies = replies(&server, sql, &[]).await;
        assert_eq!((replies.len(), &summary(&replies)["exceptions"][0]["errorCode"]), (1, &json!(code)), "{sql}");
    }
    for (key, value) in [("blockRowSize", "0"), ("compression", "RAR"), ("encoding", "XML")] {
        let status = submit(server.grpc_address().to_owned(), "SELECT 1", &[(key, value)]).await.unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains(key), "{status}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_call_cancels_its_query() {
    let server = server();
    let call = tokio::spawn(submit(server.grpc_address().to_owned(), ENDLESS, &[]));
    await_endless(&server, "running");
    call.abort();
    await_endless(&server, "cancelled");
}
