//! Writes a schema and a table config for a stream's or some files' records.

use futures::executor::block_on;
use gamay_spec::{self as spec, DataType, Decoder, PartitionId, Schema};
use gamay_stream_plugins::infer::{Profile, Proposed};
use gamay_stream_plugins::source::Records;
use gamay_stream_plugins::{decode, files};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::check::Trial;
use super::{file_options, read_files, sample_stream};
use crate::error::{NodeError, Result};
use crate::node::Node;
use crate::table::Upload;

const DECODER: &str = "decoder.class.name";
const START: &str = "consumer.prop.auto.offset.reset";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InferRequest {
    table_name: String,
    stream_configs: Option<Map<String, Value>>,
    #[serde(default)]
    file_options: Map<String, Value>,
    #[serde(default)]
    primary_key: Vec<String>,
    time_column: Option<String>,
    records: Option<usize>,
}

#[derive(Serialize)]
pub struct Inferred {
    schema: Value,
    config: Value,
    records: u64,
    notes: Vec<String>,
}

impl Node {
    /// The records come from `upload`, or else from the request's stream.
    pub async fn infer(&self, mut request: InferRequest, upload: Option<mpsc::Receiver<Upload>>) -> Result<Inferred> {
        let _reserved = self.services.memory.reserve_for_trial().await;
        match (upload, &mut request.stream_configs) {
            (Some(upload), None) => {
                let (options, most) = (file_options(&request.file_options)?, request.records.unwrap_or(usize::MAX));
                let reading = (options.clone(), None);
                let take = move |profile: &mut Profile, chunk| {
                    files::profile(&chunk, &options, profile)?;
                    Ok(profile.records < most as u64)
                };
                let inferred =
                    request.propose(read_files(&self.services, upload, reading, Profile::default(), take).await?)?;
                Trial::new(&inferred.schema, &inferred.config).map(|_| inferred)
            }
            (None, Some(settings)) => {
                let is_guess = set_unless_given(settings, DECODER, "json");
                if !settings.keys().any(|key| key.ends_with("shardIteratorType")) {
                    set_unless_given(settings, START, "smallest");
                }
                let samples = sample_stream(&self.services, &request.stream()?, request.records).await?;
                tokio::task::spawn_blocking(move || request.for_samples(&samples, is_guess)).await?
            }
            _ => Err(NodeError::Sample("give either `streamConfigs` or a file to infer the table from".to_owned())),
        }
    }
}

/// Returns whether it was set.
fn set_unless_given(settings: &mut Map<String, Value>, key: &str, value: &str) -> bool {
    let is_missing = !settings.keys().any(|given| given.ends_with(key));
    if is_missing {
        let service = settings.get("streamType").and_then(Value::as_str).unwrap_or_default().to_lowercase();
        settings.insert(format!("stream.{service}.{key}"), value.into());
    }
    is_missing
}

/// An envelope, or any row in Kafka Connect's wrapper.
fn looks_like_debezium(profile: &Profile) -> bool {
    let has_all = |names: &[&str]| names.iter().all(|name| profile.has_field(name));
    has_all(&["op", "source", "before", "after"]) || (has_all(&["schema", "payload"]) && profile.field_count() == 2)
}

impl InferRequest {
    fn config(&self) -> Value {
        let table_type = if self.stream_configs.is_some() { "REALTIME" } else { "OFFLINE" };
        let mut config = json!({"tableName": self.table_name, "tableType": table_type});
        if let Some(settings) = &self.stream_configs {
            config["ingestionConfig"] = json!({"streamIngestionConfig": {"streamConfigMaps": [settings]}});
        }
        config
    }

    /// Reads the stream's settings as a table would, with a stand-in for the schema.
    fn stream(&self) -> Result<spec::Stream> {
        let (name, fields) = (spec::split_table_name(&self.table_name).0, [json!({"name": "key", "dataType": "INT"})]);
        let schema = json!({"schemaName": name, "dimensionFieldSpecs": fields, "primaryKeyColumns": ["key"]});
        let table = spec::Table::parse(&Schema::parse(&schema)?, &self.config(), &|name| std::env::var(name).ok())?;
        table.streams.into_iter().next().ok_or_else(|| NodeError::Sample("`streamConfigs` names no stream".to_owned()))
    }

    /// This blocks.
    fn for_samples(mut self, samples: &[(u32, Records)], is_guess: bool) -> Result<Inferred> {
        let (mut all, stream) = (Records::default(), self.stream()?);
        samples.iter().for_each(|(_, records)| (0..records.len()).for_each(|index| all.push_from(records, index)));
        let (profile, unreadable) = block_on(decode::profile(&stream.decoder, &all))?;
        if let Some(settings) = self.stream_configs.as_mut().filter(|_| is_guess && looks_like_debezium(&profile)) {
            settings
                .iter_mut()
                .filter(|(key, _)| key.ends_with(DECODER))
                .for_each(|(_, name)| *name = "debezium".into());
            return self.for_samples(samples, false);
        }
        if let Some(first) = unreadable.first().filter(|_| profile.records == 0) {
            let (count, reason) = (unreadable.len(), &first.reason);
            return Err(NodeError::Sample(format!(
                "none of {count} records can be read, so check the stream's decoder (--decoder): {reason}"
            )));
        }
        if matches!(stream.decoder, Decoder::Debezium(_)) && self.primary_key.is_empty() {
            self.primary_key = profile.key.clone();
            if self.primary_key.is_empty() && profile.records > 0 {
                let problem = "a change stream needs a primary key, and its messages' keys name no field; give one (--primary-key)";
                return Err(NodeError::Sample(problem.to_owned()));
            }
        }
        let mut inferred = self.propose(profile)?;
        let mut trial = Trial::new(&inferred.schema, &inferred.config)?;
        for (number, records) in samples {
            trial.take_records(
                &PartitionId { stream: stream.topic.clone(), number: *number },
                &stream.decoder,
                records,
            )?;
        }
        let checked = trial.finish()?;
        inferred.notes.extend(checked.rejects.first().map(|first| {
            let (count, position, reason) = (checked.reject_count, &first.position, &first.reason);
            format!("{count} of {} records would be rejected, such as {position}: {reason}", all.len())
        }));
        Ok(inferred)
    }

    fn propose(&self, profile: Profile) -> Result<Inferred> {
        let records = profile.records;
        let (columns, notes) = profile.propose();
        if records == 0 || columns.is_empty() {
            return Err(NodeError::Sample("there is no record with a field to infer a table from".to_owned()));
        }
        let (name, mut config) = (spec::split_table_name(&self.table_name).0, self.config());
        let mut schema = json!({"schemaName": name, "enableColumnBasedNullHandling": true});
        if !self.primary_key.is_empty() {
            (schema["primaryKeyColumns"], config["upsertConfig"]) = (json!(self.primary_key), json!({"mode": "FULL"}));
        }
        if let Some(name) = &self.time_column {
            config["segmentsConfig"] = json!({"timeColumnName": name});
        }
        // One list keeps the source's order, and with real NULLs a field's role changes no value.
        schema["dimensionFieldSpecs"] = columns.iter().map(field_spec).collect();
        Ok(Inferred { schema, config, records, notes })
    }
}

fn field_spec(Proposed { name, data_type, multi_value }: &Proposed) -> Value {
    let mut field = json!({"name": name, "dataType": data_type.name()});
    if let DataType::BigDecimal { scale } = data_type {
        field["scale"] = json!(scale);
    }
    if *multi_value {
        field["singleValueField"] = false.into();
    }
    field
}
