//! Stream settings and their secrets.

use std::time::Duration;

use super::*;
use crate::time::TimeUnit;
use crate::{
    AvroSchema, BasicAuth, Csv, Decoder, Flush, Mode, ProtobufSchema, PulsarAuth, Registry, Secret, Service, Start,
    Stream, Upsert, redacted_config, restore_secrets,
};

/// In the keys of `changes`, `~` stands for `stream.TYPE.`.
fn settings(stream_type: &str, changes: Value) -> Value {
    let mut base = json!({"streamType": stream_type, "~topic.name": "trips", "~decoder.class.name": "json"});
    if stream_type == "kafka" {
        base["~broker.list"] = "127.0.0.1:9092".into();
    }
    serde_json::from_str(&with(base, changes).to_string().replace('~', &format!("stream.{stream_type}."))).unwrap()
}

fn streaming(maps: &[Value]) -> Value {
    config(json!({"ingestionConfig": {"streamIngestionConfig": {"streamConfigMaps": maps}}}))
}

fn reading(stream_type: &str, changes: Value) -> Result<Table, SpecError> {
    parse(&schema_json(), &streaming(&[settings(stream_type, changes)]))
}

fn stream(stream_type: &str, changes: Value) -> Stream {
    reading(stream_type, changes).unwrap().streams.remove(0)
}

fn jaas(password: &str) -> String {
    format!(r#"org.example.ScramLoginModule required username = "ann" password="{password}";"#)
}

#[test]
fn start_positions() {
    let cases = [
        (json!(null), Start::Latest),
        (json!("Smallest"), Start::Earliest),
        (json!("${UNSET:earliest}"), Start::Earliest),
        (json!("1d12h"), Start::Ago(Duration::from_secs(36 * 3600))),
        (json!("1970-01-01T01:00:01+01:00"), Start::AtMillis(1000)),
    ];
    for (written, expected) in cases {
        assert_eq!(stream("kafka", json!({"~consumer.prop.auto.offset.reset": written})).start, expected);
    }
}

#[test]
fn the_first_flush_threshold_holds() {
    let unlimited = Flush { rows_per_table: None, ..Flush::default() };
    let cases = [
        (vec![], Flush::default()),
        (vec![("time", "90000")], Flush { age: Duration::from_secs(90), ..Flush::default() }),
        (vec![("size", "10"), ("segment.rows", "5")], Flush { rows_per_table: Some(10), ..unlimited }),
        (vec![("rows", "0"), ("segment.rows", "5")], Flush { rows_per_partition: Some(5), ..unlimited }),
        (vec![("rows", "0")], Flush { bytes_per_partition: Some(200 << 20), ..unlimited }),
        (vec![("segment.size", "1.5kb")], Flush { bytes_per_partition: Some(1536), ..unlimited }),
    ];
    for (thresholds, expected) in cases {
        let changes = thresholds.iter().map(|(key, value)| (format!("realtime.segment.flush.threshold.{key}"), *value));
        assert_eq!(reading("kafka", changes.collect()).unwrap().flush, expected, "{thresholds:?}");
    }
}

#[test]
fn java_client_keys_become_librdkafka_properties() {
    let cases = [
        (json!({"~isolation.level": "READ_UNCOMMITTED", "group.id": "g"}), "isolation.level=read_uncommitted"),
        (json!({"sasl.jaas.config": jaas(r#"a\"; b"#)}), r#"sasl.password=a"; b sasl.username=ann"#),
        (json!({"sasl.jaas.config": jaas("${PASSWORD}")}), r#"sasl.password=hunter"2 sasl.username=ann"#),
        (json!({"~consumer.prop.ssl.truststore.location": "/ca.crt"}), "ssl.ca.location=/ca.crt"),
        (json!({"ssl.keystore.location": "/me.p12"}), "ssl.keystore.location=/me.p12"),
        (
            json!({"ssl.keystore.location": "/me", "ssl.keystore.type": "pem"}),
            "ssl.certificate.location=/me ssl.key.location=/me",
        ),
        (json!({"ssl.endpoint.identification.algorithm": ""}), "ssl.endpoint.identification.algorithm=none"),
    ];
    for (changes, expected) in cases {
        let Service::Kafka { properties, .. } = stream("kafka", changes).service else { panic!("not Kafka") };
        assert_eq!(
            properties.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" "),
            expected
        );
    }
}

#[test]
fn kinesis_and_pulsar() {
    let changes = json!({
        "region": "eu-west-1", "accessKey": "a", "secretKey": "${PASSWORD}", "shardIteratorType": "TRIM_HORIZON",
        "iamRoleBasedAccessEnabled": "true", "roleArn": "arn:role", "partition.consumption.rate.limit": "2.5",
    });
    let Stream { service: Service::Kinesis(kinesis), start, rate_limit, .. } = stream("kinesis", changes) else {
        panic!("not Kinesis")
    };
    assert_eq!(kinesis.credentials.unwrap().secret_key.expose(), "hunter\"2");
    assert_eq!((kinesis.role.unwrap().arn.as_str(), start), ("arn:role", Start::Earliest));
    assert_eq!((rate_limit.per_partition, rate_limit.per_topic), (Some(2.5), None));

    let changes = json!({"~bootstrap.servers": "pulsar://127.0.0.1:6650", "~authenticationToken": "t"});
    let Service::Pulsar(pulsar) = stream("pulsar", changes).service else { panic!("not Pulsar") };
    assert_eq!(pulsar.auth, Some(PulsarAuth::Token(Secret::new("t"))));
}

#[test]
fn decoders() {
    let login = json!({"schema.registry.rest.url": "http://127.0.0.1:8081/", "basic.auth.user.info": "ann:a:b"});
    let registry = Registry {
        url: "http://127.0.0.1:8081".to_owned(),
        basic_auth: Some(BasicAuth { user: "ann".to_owned(), password: Secret::new("a:b") }),
    };
    let debezium = crate::Debezium {
        decimal_scales: [("fare".to_owned(), 2)].into(),
        time_units: [("at".to_owned(), TimeUnit::Microseconds)].into(),
        ..Default::default()
    };
    let cases = [
        ("any.package.KafkaJSONMessageDecoder", json!({}), Decoder::Json),
        ("json", login.clone(), Decoder::ConfluentJson),
        ("avro", json!({"schema": "\"long\""}), Decoder::Avro(AvroSchema::Inline("\"long\"".to_owned()))),
        ("KafkaConfluentSchemaRegistryAvroMessageDecoder", login, Decoder::Avro(AvroSchema::Registry(registry))),
        (
            "protobuf",
            json!({"descriptorFile": "file:///trip.desc"}),
            Decoder::Protobuf(ProtobufSchema::DescriptorFile { path: "/trip.desc".to_owned(), message: None }),
        ),
        (
            "csv",
            json!({"header": "id\tcity", "delimiter": "\t"}),
            Decoder::Csv(Csv { header: Some(vec!["id".into(), "city".into()]), delimiter: b'\t', ..Csv::default() }),
        ),
        ("debezium", json!({"decimal.scale.fare": 2, "time.unit.at": "microseconds"}), Decoder::Debezium(debezium)),
    ];
    for (name, properties, expected) in cases {
        let properties = properties.as_object().unwrap().iter();
        let changes = properties.map(|(key, value)| (format!("~decoder.prop.{key}"), value.clone())).collect();
        assert_eq!(stream("kafka", with(changes, json!({"~decoder.class.name": name}))).decoder, expected);
    }
}

#[test]
fn debezium_upserts_in_stream_order() {
    let table = reading("kafka", json!({"~decoder.class.name": "debezium"})).unwrap();
    assert_eq!(table.mode, Mode::Upsert(Upsert::default()));
}

#[test]
fn bad_settings_are_refused_by_path() {
    let cases = [
        (json!({"~topic.name": null}), r#"streamConfigMaps[0]["stream.kafka.topic.name"]: is missing"#),
        (json!({"~topic.name": null, "~topic.nmae": "t"}), "did you mean `stream.kafka.topic.name`?"),
        (json!({"security.protocl": "SSL"}), "did you mean `security.protocol`?"),
        (json!({"plugin.library.paths": "x"}), "unknown key"),
        (json!({"~broker.list": "${BROKERS}"}), "no environment variable `BROKERS`"),
        (json!({"~decoder.class.name": "com.example.Mine"}), "not supported; use json, avro"),
        (json!({"~decoder.class.name": "avro"}), "an Avro schema"),
        (json!({"~decoder.prop.schema.registry.rest.url": "http://a:b@127.0.0.1"}), "must not hold credentials"),
        (json!({"ssl.truststore.location": "/trust.jks"}), "must be PEM, not JKS"),
        (json!({"ssl.keystore.location": "/me", "ssl.keystore.type": "JKS"}), "PKCS12 or PEM, not JKS"),
        (json!({"security.protocol": "SASL_SSL"}), "SASL needs a user name"),
        (json!({"sasl.password": Secret::MASK}), "is masked"),
        (json!({"realtime.segment.flush.threshold.time": "soon"}), "must be a period"),
    ];
    for (changes, expected) in cases {
        assert_refused(reading("kafka", changes), expected);
    }
    let twice = streaming(&[settings("kafka", json!({})), settings("kafka", json!({}))]);
    assert_refused(parse(&schema_json(), &twice), "is read twice");
}

#[test]
fn secrets_stay_out_of_errors_and_debug_output() {
    let cases = [
        ("kafka", json!({"sasl.jaas.config": jaas("hunter2")})),
        ("kafka", json!({"sasl.jaas.config": "Module required password=\"hunter2"})),
        ("kafka", json!({"sasl.mechanism": "${PASSWORD}"})),
        ("kafka", json!({"sasl.pasword": "hunter2"})),
        ("kinesis", json!({"accessKey": "hunter2", "secretKey": "hunter2"})),
        ("pulsar", json!({"~bootstrap.servers": "pulsar://127.0.0.1", "~authenticationToken": "hunter2"})),
    ];
    for (stream_type, changes) in cases {
        let shown = format!("{:?}", reading(stream_type, changes));
        assert!(!shown.contains("hunter"), "{shown}");
    }
}

#[test]
fn literal_secrets_are_masked_and_references_shown() {
    let cases = [
        ("sasl.jaas.config", jaas("hunter2"), true),
        ("sasl.jaas.config", jaas("${PASSWORD}"), false),
        ("sasl.jaas.config", "${JAAS}".to_owned(), false),
        ("ssl.key.password", "${PASSWORD:hunter2}".to_owned(), true),
        ("ssl.keystore.key", "hunter2".to_owned(), true),
        ("secretKey", "${PASSWORD}".to_owned(), false),
        ("stream.kafka.decoder.prop.basic.auth.user.info", "ann:hunter2".to_owned(), true),
        ("stream.kafka.schema.registry.url", "http://ann:hunter2@127.0.0.1".to_owned(), true),
        ("ssl.keystore.location", "/me.p12".to_owned(), false),
    ];
    for (key, written, masked) in cases {
        let holding = |value: &str| streaming(&[json!({key: value})]);
        assert_eq!(redacted_config(&holding(&written)), holding(if masked { Secret::MASK } else { &written }), "{key}");
    }
    let column_named_like_a_secret = json!({"upsertConfig": {"partialUpsertStrategies": {"token": "IGNORE"}}});
    assert_eq!(redacted_config(&column_named_like_a_secret), column_named_like_a_secret);
}

#[test]
fn a_fetched_config_can_be_sent_back() {
    let map = |topic, password| settings("kafka", json!({"~topic.name": topic, "sasl.password": password}));
    let stored = streaming(&[map("a", "one"), map("b", "two")]);
    let fetched = json!({"REALTIME": redacted_config(&stored)});
    assert_eq!(restore_secrets(&fetched, &stored), json!({"REALTIME": stored}));

    let edited = streaming(&[map("b", Secret::MASK), map("a", "new"), map("c", Secret::MASK)]);
    assert_eq!(
        restore_secrets(&edited, &stored),
        streaming(&[map("b", "two"), map("a", "new"), map("c", Secret::MASK)])
    );
}
