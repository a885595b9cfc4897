//! Confluent's framing, against a stand-in for the registry's routes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::binary::{bytes, long, record};
use super::*;

/// Serves what it is given to the user `ann`, and knows no other schema.
pub struct StandIn {
    url: String,
    replies: Arc<Mutex<HashMap<String, (u16, Value)>>>,
}

impl StandIn {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stand_in = Self { url: format!("http://{}/", listener.local_addr().unwrap()), replies: Arc::default() };
        let replies = stand_in.replies.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                let (status, body) = match replies.lock().get(head.split([' ', '?']).nth(1).unwrap()) {
                    _ if !head.contains("Basic YW5uOnNlY3JldA==") => (401, json!({"error_code": 401})),
                    Some(reply) => reply.clone(),
                    None => (404, json!({"error_code": 40403, "message": "Schema not found"})),
                };
                let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}");
                stream.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        stand_in
    }

    fn reply(&self, path: &str, status: u16, body: Value) {
        self.replies.lock().insert(path.to_owned(), (status, body));
    }

    pub fn avro(&self, id: u32, schema: &Value) {
        self.reply(&format!("/schemas/ids/{id}"), 200, json!({"schema": schema.to_string()}));
    }

    pub fn table(&self, columns: &str, decoder_name: &str) -> Table {
        table(
            columns,
            decoder_name,
            json!({"schema.registry.rest.url": self.url, "basic.auth.user.info": "ann:secret"}),
        )
    }
}

pub fn framed(id: u32, parts: &[Vec<u8>]) -> Vec<u8> {
    [vec![0], id.to_be_bytes().into(), parts.concat()].concat()
}

#[tokio::test]
async fn each_avro_record_is_read_by_its_own_schema() {
    let registry = StandIn::start().await;
    registry.avro(1, &record("R", json!({"id": "int", "gone": "string"})));
    registry.avro(3, &json!("long"));
    let evolved = json!({
        "schema": record("R", json!({"place": "geo.Place", "id": "long"})).to_string(),
        "references": [{"name": "geo.Place", "subject": "geo/place", "version": 4}],
    });
    registry.reply("/schemas/ids/2", 200, evolved.clone());
    registry.reply("/schemas/guids/11111111-1111-1111-1111-111111111111", 200, evolved);
    let place = record("geo.Place", json!({"city": "string"}));
    registry.reply("/subjects/geo%2Fplace/versions/4", 200, json!({"schema": place.to_string()}));

    let mut records = values([
        framed(1, &[long(1), bytes("x")]),
        framed(2, &[bytes("Rome"), long(2)]),
        framed(1, &[long(3), bytes("x")]),
        framed(9, &[]),
        b"{}".to_vec(),
    ]);
    let guid = [[1].as_slice(), &[0x11; 16]].concat();
    records.push(None, Some(&[bytes(""), long(4)].concat()), 0).header("__value_schema_id", Some(&guid));
    for key in [framed(1, &[long(5), bytes("x")]), framed(3, &[long(6)]), b"7".to_vec(), framed(9, &[])] {
        records.push(Some(&key), None, 0);
    }
    let expected = [
        "id=1",
        r#"id=2 place={"city":"Rome"}"#,
        "id=3",
        "! schema 9: the registry does not know",
        "! no schema id",
        r#"id=4 place={"city":""}"#,
        "Delete id=5",
        "Delete id=6",
        "Delete id=7",
        "! schema 9",
    ];
    check_records(&registry.table("*id INT, place JSON", "avro"), &records, &expected).await;
}

#[tokio::test]
async fn protobuf_indexes_pick_the_message_type() {
    let registry = StandIn::start().await;
    let schema = json!({
        "schemaType": "PROTOBUF",
        "schema": r#"syntax = "proto3"; import "place.proto";
            message First { int32 id = 1; } message Outer { message Inner { Place place = 1; } }"#,
        "references": [{"name": "place.proto", "subject": "place", "version": 1}],
    });
    registry.reply("/schemas/ids/1", 200, schema);
    registry.reply("/schemas/ids/2", 200, json!({"schemaType": "PROTOBUF", "schema": "message {"}));
    registry.reply("/subjects/place/versions/1", 200, json!({"schema": "message Place { optional string city = 1; }"}));
    let cases = [
        (framed(1, &[long(0), b"\x08\x07".into()]), "id=7"),
        (framed(1, &[long(2), long(1), long(0), b"\x0a\x03\x0a\x01R".into()]), r#"place={"city":"R"}"#),
        (framed(1, &[long(1), long(5)]), "! no message type"),
        (framed(2, &[long(0)]), "! schema 2"),
    ];
    check(&registry.table("id INT, place JSON", "protobuf"), &cases).await;
}

#[tokio::test]
async fn json_schema_needs_only_its_framing() {
    let cases = [(framed(8, &[br#"{"id":1}"#.into()]), "id=1"), (br#"{"id":1}"#.into(), "! no schema id")];
    check(&StandIn::start().await.table("id INT", "json"), &cases).await;
}

#[tokio::test]
async fn an_outage_rejects_nothing() {
    let registry = StandIn::start().await;
    let mut decoder = decoder_of(&registry.table("id INT", "avro"));
    let records = values([framed(1, &[long(5)])]);
    assert_outcome(&outcomes(&mut *decoder, &records).await[0], "! does not know", "before it is registered");
    for status in [200, 401, 403, 404, 429, 500, 503] {
        registry.reply("/schemas/ids/1", status, json!({"error_code": status}));
        let error = decoder.decode(0, &records).await.unwrap_err().to_string();
        assert!(error.contains("/schemas/ids/1") && !error.contains("secret"), "{status}: {error}");
    }
    registry.avro(1, &record("R", json!({"id": "int"})));
    assert_eq!(outcomes(&mut *decoder, &records).await, ["id=5"]);
    registry.reply("/schemas/ids/1", 500, json!({}));
    assert_eq!(outcomes(&mut *decoder, &records).await, ["id=5"]);
}
