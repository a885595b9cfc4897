//! Reads Kafka's settings, turning the Java client's names into librdkafka's.

use std::collections::BTreeMap;

use super::jaas;
use super::settings::{Settings, is_reference};
use crate::Service;
use crate::parse::Result;
use crate::parse::keys::{Section, Verdict};

/// Passed on as they are. Properties that load libraries, run commands or would break exactly-once are not here.
const PASSED: &str = "client.id client.rack client.dns.lookup broker.address.family check.crcs
    fetch.min.bytes fetch.max.bytes max.partition.fetch.bytes fetch.message.max.bytes receive.message.max.bytes
    fetch.wait.max.ms queued.max.messages.kbytes queued.min.messages metadata.max.age.ms connections.max.idle.ms
    reconnect.backoff.ms reconnect.backoff.max.ms retry.backoff.ms retry.backoff.max.ms socket.timeout.ms
    socket.connection.setup.timeout.ms socket.keepalive.enable sasl.username sasl.password
    ssl.ca.location ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.key.location ssl.key.pem
    ssl.key.password ssl.keystore.password ssl.crl.location enable.ssl.certificate.verification";

const RENAMED: [(&str, &str); 4] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];

pub const OTHER_KEYS: Section = Section::new(&[
    (
        Verdict::Ignored("positions are committed with the rows, not in a consumer group"),
        "group.id group.instance.id enable.auto.commit auto.commit.interval.ms auto.offset.reset session.timeout.ms
         heartbeat.interval.ms max.poll.interval.ms partition.assignment.strategy ~zk.broker.url ~hlc.zk.connect.string
         ~hlc.bootstrap.server ~hlc.group.id",
    ),
    (
        Verdict::Ignored("it tunes Kafka's Java client"),
        "max.poll.records request.timeout.ms default.api.timeout.ms receive.buffer.bytes send.buffer.bytes
         key.deserializer value.deserializer ssl.protocol ssl.enabled.protocols ssl.cipher.suites ~buffer.size
         ~socket.timeout ~fetcher.size ~fetcher.minBytes",
    ),
    (Verdict::Ignored("a PEM trust store has no password"), "ssl.truststore.password"),
    (
        Verdict::Ignored("the decoder's own schema.registry.rest.url is used"),
        "schema.registry.url ~schema.registry.url",
    ),
    (
        Verdict::Refused("authenticate with SASL PLAIN, SCRAM or a client certificate"),
        "sasl.client.callback.handler.class sasl.login.callback.handler.class sasl.login.class
         sasl.kerberos.service.name sasl.oauthbearer.token.endpoint.url",
    ),
    (Verdict::Refused("a table reads every partition of its topic"), "~partition.ids"),
]);

type Properties = BTreeMap<String, String>;

pub fn read(settings: &Settings) -> Result<Service> {
    let brokers = settings.required("~broker.list bootstrap.servers", |node| node.filled_text())?;
    let mut properties = Properties::new();
    for (key, name) in PASSED.split_whitespace().map(|key| (key, key)).chain(RENAMED) {
        if let Some(value) = settings.optional(&spellings(key), |node| node.text())? {
            properties.insert(name.to_owned(), value);
        }
    }
    let choices: [(&str, &[&str]); 3] = [
        ("isolation.level", &["read_committed", "read_uncommitted"]),
        ("security.protocol", &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]),
        ("sasl.mechanism", &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]),
    ];
    for (key, names) in choices {
        let names: Vec<_> = names.iter().map(|name| (*name, *name)).collect();
        if let Some(name) = settings.optional(&spellings(key), |node| node.choice(&names))? {
            properties.insert(key.to_owned(), name.to_owned());
        }
    }
    // Java turns the host name check off with an empty value.
    let (key, algorithms) =
        ("ssl.endpoint.identification.algorithm", [("https", "https"), ("none", "none"), ("", "none")]);
    if let Some(algorithm) = settings.optional(&spellings(key), |node| node.choice(&algorithms))? {
        properties.insert(key.to_owned(), algorithm.to_owned());
    }
    read_login(settings, &mut properties)?;
    read_stores(settings, &mut properties)?;
    Ok(Service::Kafka { brokers, properties })
}

/// A client property is written bare, or behind either of Pinot's prefixes.
fn spellings(key: &str) -> String {
    format!("{key} ~{key} ~consumer.prop.{key}")
}

fn read_login(settings: &Settings, properties: &mut Properties) -> Result<()> {
    let node = settings.written(&spellings("sasl.jaas.config"));
    if let Some(written) = node.optional(|node| node.text())? {
        // References inside the text are resolved after it is split, so that a password may hold quotes.
        let is_whole = is_reference(&written) || jaas::options(&written).is_none();
        let text = if is_whole { settings.resolve(&written, &node)? } else { written };
        let options = jaas::options(&text).unwrap_or_default();
        for name in ["username", "password"] {
            let malformed = || node.invalid(r#"must read `…LoginModule required username="…" password="…";`"#);
            let (_, value) = options.iter().find(|(option, _)| *option == name).ok_or_else(malformed)?;
            let value = if is_whole { value.clone() } else { settings.resolve(value, &node)? };
            properties.insert(format!("sasl.{name}"), value);
        }
    }
    if properties.get("security.protocol").is_some_and(|protocol| protocol.starts_with("SASL")) {
        let has = |key| properties.contains_key(key);
        node.require(has("sasl.username") && has("sasl.password"), "is missing; SASL needs a user name and password")?;
        let missing = "is missing; set it to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";
        settings.written("sasl.mechanism").require(has("sasl.mechanism"), missing)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum StoreType {
    Pem,
    Pkcs12,
    Jks,
}

fn read_stores(settings: &Settings, properties: &mut Properties) -> Result<()> {
    use StoreType::{Jks, Pem, Pkcs12};
    for store in ["truststore", "keystore"] {
        let is_trust = store == "truststore";
        let types = [("PEM", Pem), ("PKCS12", Pkcs12), ("JKS", Jks)];
        let declared = settings.optional(&spellings(&format!("ssl.{store}.type")), |node| node.choice(&types))?;
        settings.optional(&spellings(&format!("ssl.{store}.location")), |node| {
            let path = node.filled_text()?;
            let by_extension = match path.rsplit('.').next() {
                Some("jks") => Jks,
                Some("p12" | "pfx") => Pkcs12,
                Some("pem") => Pem,
                _ if is_trust => Pem,
                _ => Pkcs12,
            };
            let names: &[&str] = match (declared.unwrap_or(by_extension), is_trust) {
                (Pem, true) => &["ssl.ca.location"],
                (Pem, false) => &["ssl.certificate.location", "ssl.key.location"],
                (Pkcs12, false) => &["ssl.keystore.location"],
                (Jks | Pkcs12, true) => {
                    return Err(node.unsupported(
                        "a trust store must be PEM, not JKS or PKCS12; export it with `keytool -exportcert -rfc` \
                         and set ssl.truststore.type to PEM",
                    ));
                }
                (Jks, false) => {
                    return Err(node.unsupported(
                        "a key store must be PKCS12 or PEM, not JKS; convert it with `keytool -importkeystore \
                         -deststoretype PKCS12` and set ssl.keystore.type to PKCS12",
                    ));
                }
            };
            properties.extend(names.iter().map(|name| ((*name).to_owned(), path.clone())));
            Ok(())
        })?;
    }
    Ok(())
}
