//! Fetches and compiles the schemas of a Confluent schema registry.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::{HashMap, HashSet};
use prost_reflect::FileDescriptor;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::{BadRecord, DecodeError, avro, protobuf};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

pub(super) enum Registered {
    Avro(Arc<avro::Schema>),
    Protobuf(FileDescriptor),
    Json,
}

pub(super) struct Registry {
    client: Arc<Client>,
    /// An error is why the schema's records are rejected.
    schemas: HashMap<SchemaId, Result<Registered, String>>,
}

impl Registry {
    pub fn new(settings: &gamay_spec::Registry) -> Result<Self, DecodeError> {
        let url = Url::parse(&settings.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| DecodeError::Setting {
            setting: "schema.registry.rest.url",
            reason: format!("`{}` is not an http or https URL", settings.url),
        })?;
        let authorization = settings.basic_auth.as_ref().map(|auth| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", auth.user, auth.password.expose())))
        });
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .tls_config(crate::tls::for_http());
        let client = Client { agent: config.build().into(), url, authorization };
        Ok(Self { client: Arc::new(client), schemas: HashMap::default() })
    }

    /// Makes sure that [`Self::get`] has an answer for each id.
    pub async fn load(&mut self, ids: impl Iterator<Item = SchemaId>) -> Result<(), DecodeError> {
        // An id that was unknown may have been registered since.
        self.schemas.retain(|_, schema| schema.is_ok());
        let missing: HashSet<_> = ids.filter(|id| !self.schemas.contains_key(id)).collect();
        for id in missing {
            let client = self.client.clone();
            let fetched = tokio::task::spawn_blocking(move || client.compile(id)).await;
            let schema = match fetched.unwrap_or_else(|error| Err(outage(&self.client.url, error))) {
                Ok(schema) => Ok(schema),
                Err(Failure::Unusable(reason)) => Err(format!("schema {id}: {reason}")),
                Err(Failure::Outage(error)) => return Err(error),
            };
            self.schemas.insert(id, schema);
        }
        Ok(())
    }

    #[inline]
    pub fn get(&self, id: SchemaId) -> Result<&Registered, BadRecord> {
        self.schemas.get(&id).expect("the batch's schemas were loaded").as_ref().map_err(BadRecord::new)
    }
}

enum Failure {
    /// Asking again would not help.
    Unusable(String),
    Outage(DecodeError),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaReply {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct ErrorReply {
    error_code: u32,
    #[serde(default)]
    message: String,
}

/// Its calls block.
struct Client {
    agent: ureq::Agent,
    url: Url,
    authorization: Option<String>,
}

impl Client {
    fn compile(&self, id: SchemaId) -> Result<Registered, Failure> {
        let route = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        let reply = self.get(self.url_of(&["schemas", route, &id.to_string()]))?;
        let schema_type = reply.schema_type.as_deref().unwrap_or("AVRO");
        if schema_type == "JSON" {
            return Ok(Registered::Json);
        }
        let mut imports = Vec::new();
        self.gather(&reply, &mut HashSet::default(), &mut imports)?;
        let compiled = match schema_type {
            "AVRO" => avro::Schema::parse(&reply.schema, imports.iter().map(|(_, text)| text.as_str()))
                .map(|schema| Registered::Avro(Arc::new(schema)))
                .map_err(|error| error.to_string()),
            "PROTOBUF" => {
                protobuf::compile(&reply.schema, &imports).map(Registered::Protobuf).map_err(|error| error.to_string())
            }
            other => Err(format!("its type is {other}, and not AVRO, PROTOBUF or JSON")),
        };
        compiled.map_err(Failure::Unusable)
    }

    /// Adds the names and texts of all that `schema` refers to, each after its own references.
    fn gather(
        &self,
        schema: &SchemaReply,
        seen: &mut HashSet<String>,
        found: &mut Vec<(String, String)>,
    ) -> Result<(), Failure> {
        for Reference { name, subject, version } in schema.references.iter().flatten() {
            if !seen.insert(name.clone()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Err(Failure::Unusable(format!("it has more than {MAX_REFERENCES} references")));
            }
            let mut url = self.url_of(&["subjects", subject, "versions", &version.to_string()]);
            // Old messages may refer to versions that were soft-deleted since.
            url.set_query(Some("deleted=true"));
            let reply = self.get(url)?;
            self.gather(&reply, seen, found)?;
            found.push((name.clone(), reply.schema));
        }
        Ok(())
    }

    fn url_of(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(segments);
        url
    }

    fn get(&self, url: Url) -> Result<SchemaReply, Failure> {
        let mut request = self.agent.get(url.as_str());
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call().map_err(|error| outage(&url, error))?;
        let status = response.status();
        if status.is_success() {
            return response.body_mut().read_json().map_err(|error| outage(&url, error));
        }
        // A bare 404 comes from a proxy or a wrong URL, and says nothing of the schema.
        Err(match response.body_mut().read_json() {
            Ok(ErrorReply { error_code: 40401..=40403, message }) => {
                Failure::Unusable(format!("the registry does not know {}: {message}", url.path()))
            }
            _ => outage(&url, status),
        })
    }
}

fn outage(url: &Url, reason: impl fmt::Display) -> Failure {
    Failure::Outage(DecodeError::Registry { url: url.to_string(), reason: reason.to_string() })
}
