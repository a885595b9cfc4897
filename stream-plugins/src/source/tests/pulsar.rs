//! Pulsar: the Java client's encodings, interleaved chunks, ledgers, tokens and TLS.

use ::pulsar::message::proto::base_command::Type;
use ::pulsar::message::proto::*;
use ::pulsar::message::{Codec, Message, Payload};
use ::pulsar::{ProducerOptions, TokioExecutor};
use futures::{SinkExt, StreamExt};
use gamay_spec::{PulsarAuth, Secret};
use serde_json::json;

use super::conformance::{Broker, Fixture, conformance};
use super::proxy::{Proxy, as_text, scripted};
use super::*;

const PORT: u16 = 16650;

fn settings(port: u16) -> gamay_spec::Pulsar {
    gamay_spec::Pulsar { service_url: format!("pulsar://127.0.0.1:{port}"), auth: None, tls_trust_certs_file: None }
}

struct Topic {
    name: String,
    is_partitioned: bool,
    client: ::pulsar::Pulsar<TokioExecutor>,
    proxy: Proxy,
}

impl Topic {
    async fn new(is_partitioned: bool) -> Self {
        service(&["up", "pulsar"]).await;
        let client = ::pulsar::Pulsar::builder(settings(PORT).service_url, TokioExecutor).build().await.unwrap();
        let topic = Self { name: unique_name(), is_partitioned, client, proxy: Proxy::start(PORT, as_text).await };
        if is_partitioned { topic.admin("PUT", "/partitions", "1") } else { topic.admin("PUT", "", "") }.unwrap();
        topic
    }

    fn admin(&self, method: &str, path: &str, body: &str) -> Result<(), ureq::Error> {
        let url = format!("http://127.0.0.1:18080/admin/v2/persistent/public/default/{}{path}", self.name);
        let request = ureq::http::Request::builder().method(method).uri(url).header("content-type", "application/json");
        ureq::run(request.body(body)?).map(drop)
    }

    fn stream(&self, settings: gamay_spec::Pulsar) -> Stream {
        stream(&self.name, Service::Pulsar(settings))
    }

    /// Sends chunks, each as (message, chunk, chunks in the message, data), in an order that clients leave to chance.
    async fn write_chunks(&self, chunks: &[(&str, i32, i32, &str)]) {
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", PORT)).await.unwrap();
        let mut frames = tokio_util::codec::Framed::new(socket, Codec);
        let mut request = async |kind: Type, command, payload| {
            frames.send(Message { command: BaseCommand { r#type: kind as i32, ..command }, payload }).await.unwrap();
            assert_eq!(frames.next().await.unwrap().unwrap().command.error, None);
        };
        let connect = Some(CommandConnect { protocol_version: Some(12), ..Default::default() });
        request(Type::Connect, BaseCommand { connect, ..Default::default() }, None).await;
        let producer = Some(CommandProducer { topic: self.name.clone(), ..Default::default() });
        request(Type::Producer, BaseCommand { producer, ..Default::default() }, None).await;
        for &(uuid, chunk, count, data) in chunks {
            let (uuid, chunk_id, num_chunks_from_msg) = (Some(uuid.into()), Some(chunk), Some(count));
            let metadata = MessageMetadata { uuid, chunk_id, num_chunks_from_msg, ..Default::default() };
            let send = BaseCommand { send: Some(CommandSend::default()), ..Default::default() };
            request(Type::Send, send, Some(Payload { metadata, data: data.into() })).await;
        }
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let _ = self.admin("DELETE", if self.is_partitioned { "/partitions?force=true" } else { "?force=true" }, "");
    }
}

impl Fixture for Topic {
    async fn create() -> Self {
        Self::new(true).await
    }

    async fn connect(&self) -> Arc<dyn Source> {
        connect(&self.stream(settings(self.proxy.port))).await.unwrap()
    }

    async fn write(&self, partition: u32, values: &[String]) {
        let suffix = if self.is_partitioned { format!("-partition-{partition}") } else { String::new() };
        let batch_size = (values.len() > 1).then_some(values.len() as u32);
        let producer = self.client.producer().with_topic(self.name.clone() + &suffix);
        let mut producer =
            producer.with_options(ProducerOptions { batch_size, ..Default::default() }).build().await.unwrap();
        for receipt in producer.send_all(values.to_vec()).await.unwrap() {
            receipt.await.unwrap();
        }
    }
}

impl Broker for Topic {
    fn set_down(&self, down: bool) {
        self.proxy.set_down(down);
    }

    async fn grow(&self) -> Partition {
        self.admin("POST", "/partitions", "2").unwrap();
        Partition { number: 1, parents: Vec::new() }
    }
}

conformance!(broker Topic);

#[tokio::test]
async fn reads_the_java_clients_codecs_batches_chunks_and_nulls() {
    let topic = Topic::new(false).await;
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", &service_file("pulsar/lib/*").await]);
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/source/tests/Produce.java"));
    java.args([&settings(PORT).service_url, &topic.name]);
    run(java).await;

    let mut cursor = Cursor::start(&*topic.connect().await, 0, Start::Earliest).await;
    for codec in ["none", "lz4", "zlib", "zstd", "snappy"] {
        for value in ["small", &"large ".repeat(2000)] {
            let expected =
                [(Some(&b"text"[..]), value, Some(&b"value"[..])), (Some(b"\0\xff"), "NULL", None), (None, "", None)];
            for (key, value, property) in expected {
                assert_eq!(cursor.read(1, ONE).await, [value], "{codec}");
                let record = cursor.records.get(0);
                assert_eq!((record.key, record.header("name")), (key, property), "{codec}");
            }
        }
    }
}

#[tokio::test]
async fn resumes_among_interleaved_chunks() {
    let topic = Topic::new(false).await;
    let source = topic.connect().await;
    let chunks = [
        ("a", 0, 3, "a1"),
        ("b", 0, 2, "b1"),
        ("a", 1, 3, "a2"),
        ("c", 0, 1, "c"),
        ("a", 1, 3, "a2"),
        ("a", 2, 3, "a3"),
        ("b", 1, 2, "b2"),
        ("d", 0, 1, "d"),
    ];
    topic.write_chunks(&chunks).await;
    let mut position = source.position_at(0, Start::Earliest).await.unwrap();
    for expected in ["c", "a1a2a3", "b1b2", "d"] {
        let mut cursor = Cursor::open(&*source, 0, &position).await.unwrap();
        assert_eq!(cursor.read(1, ONE).await, [expected]);
        position = cursor.position;
    }
}

#[tokio::test]
async fn follows_a_ledger_rollover_and_notices_dropped_ledgers() {
    let topic = Topic::new(false).await;
    for value in numbers(0..3) {
        topic.write(0, &[value]).await;
    }
    let source = topic.connect().await;
    let mut cursor = Cursor::start(&*source, 0, Start::Earliest).await;
    assert_eq!(cursor.read(3, LIMIT).await, numbers(0..3));
    topic.admin("PUT", "/unload", "").unwrap();
    assert!(cursor.failure().await.is_transient());
    topic.write(0, &numbers(3..5)).await;
    assert_eq!(read_through_outage(&*source, &cursor.position, 2).await, numbers(3..5));

    topic.admin("DELETE", "?force=true", "").unwrap();
    assert_eq!(refusal(&topic.stream(settings(PORT))).await, SourceError::NotFound { stream: topic.name.clone() });
    topic.admin("PUT", "", "").unwrap();
    topic.write(0, &numbers(5..6)).await;
    let error = Cursor::open(&*source, 0, &cursor.position).await.unwrap().failure().await;
    assert!(matches!(error, SourceError::Expired { .. }), "{error}");
    assert_eq!(Cursor::start(&*source, 0, Start::Earliest).await.read(1, LIMIT).await, ["5"]);
}

#[tokio::test]
async fn authenticates_over_tls() {
    let topic = Topic::new(false).await;
    topic.write(0, &numbers(0..1)).await;
    let token = std::fs::read_to_string(service_file("tls/token").await).unwrap();
    let authority = service_file("tls/ca.pem").await;
    let secured = |auth, authority: Option<&String>| {
        let service_url = "pulsar+ssl://127.0.0.1:16651".into();
        topic.stream(gamay_spec::Pulsar { service_url, auth: Some(auth), tls_trust_certs_file: authority.cloned() })
    };
    let issuer = scripted(|port| {
        vec![
            ("/.well-known/openid-configuration", json!({"token_endpoint": format!("http://127.0.0.1:{port}/token")})),
            ("client_id=me&client_secret=shh&audience=pulsar", json!({"access_token": token, "expires_in": 3600})),
        ]
    });
    let oauth = PulsarAuth::OAuth2 {
        issuer_url: format!("http://127.0.0.1:{}", issuer.await),
        credentials_url: Secret::new(r#"data:application/json,{"client_id":"me","client_secret":"shh"}"#),
        audience: Some("pulsar".into()),
    };
    for auth in [PulsarAuth::Token(Secret::new(&token)), oauth] {
        let source = connect(&secured(auth, Some(&authority))).await.unwrap();
        assert_eq!(Cursor::start(&*source, 0, Start::Earliest).await.read(1, LIMIT).await, ["0"]);
    }
    let error = refusal(&secured(PulsarAuth::Token(Secret::new("hunter2")), Some(&authority))).await;
    assert!(matches!(error, SourceError::Denied { .. }) && !error.to_string().contains("hunter2"), "{error}");
    let error = refusal(&secured(PulsarAuth::Token(Secret::new(token)), None)).await;
    assert!(error.to_string().contains("certificate"), "{error}");
}
