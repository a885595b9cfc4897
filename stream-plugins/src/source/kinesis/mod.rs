//! Amazon Kinesis Data Streams. A partition's number is the one in its shard's id.

mod aggregate;
mod reader;

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::Credentials;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use gamay_spec::{KinesisCursor, KinesisRecordId, Position, Start};
use tokio::sync::{Mutex, Semaphore};

use self::reader::Reader;
use super::{
    Lag, Partition, PartitionReader, REQUEST_TIMEOUT, Source, SourceError, age_ms, lag_of_each, now_ms, start_time_ms,
};

/// A shard allows five reads a second. One is left for measuring lag.
const POLLS_PER_SECOND: u32 = 4;
/// Bounds the memory of replies in flight, however many shards there are.
const MOST_REQUESTS: usize = 32;
/// An account may describe streams only 20 times a second, so the shards of a table share one answer.
const DESCRIPTION_LIFE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Kinesis {
    client: Client,
    stream: Arc<str>,
    most_records: usize,
    poll_interval: Duration,
    requests: Arc<Semaphore>,
    description: Arc<Mutex<Option<(Instant, Answer)>>>,
}

type Answer = Result<Description, SourceError>;

#[derive(Clone, Copy)]
struct Description {
    created_ms: i64,
    retention_ms: i64,
}

impl Kinesis {
    pub async fn connect(stream: &str, settings: &gamay_spec::Kinesis) -> Result<Self, SourceError> {
        let source = Self {
            client: client(stream, settings).await?,
            stream: stream.into(),
            most_records: settings.max_records_per_fetch.max(1) as usize,
            poll_interval: Duration::from_secs(1) / settings.requests_per_second.unwrap_or(POLLS_PER_SECOND).max(1),
            requests: Arc::new(Semaphore::new(MOST_REQUESTS)),
            description: Arc::default(),
        };
        source.describe(Duration::ZERO).await?;
        Ok(source)
    }

    async fn describe(&self, oldest: Duration) -> Answer {
        let asked = Instant::now();
        let mut cached = self.description.lock().await;
        if let Some((_, answer)) = cached.as_ref().filter(|(answered, _)| *answered + oldest > asked) {
            return answer.clone();
        }
        let reply = self.client.describe_stream_summary().stream_name(&*self.stream).send().await;
        let answer = reply.map_err(|error| self.error(error)).and_then(|reply| {
            let summary = reply.stream_description_summary;
            let summary = summary.ok_or_else(|| SourceError::NotFound { stream: self.stream.to_string() })?;
            Ok(Description {
                created_ms: summary.stream_creation_timestamp.to_millis().unwrap_or_default(),
                retention_ms: i64::from(summary.retention_period_hours) * 3_600_000,
            })
        });
        cached.insert((Instant::now(), answer)).1.clone()
    }

    fn check_created(&self, created_ms: i64, stream: Description) -> Result<(), SourceError> {
        if created_ms != stream.created_ms {
            return Err(SourceError::Recreated { stream: self.stream.to_string() });
        }
        Ok(())
    }

    async fn position(&self, cursor: KinesisCursor) -> Result<Position, SourceError> {
        let created_ms = self.describe(DESCRIPTION_LIFE).await?.created_ms;
        Ok(Position::Kinesis { created_ms, cursor, time_ms: now_ms() })
    }

    async fn reader(&self, shard: u32, position: Position) -> Result<Reader, SourceError> {
        let Position::Kinesis { created_ms, cursor, time_ms } = position else {
            return Err(SourceError::foreign_position(&self.stream, &position));
        };
        let stream = self.describe(DESCRIPTION_LIFE).await?;
        self.check_created(created_ms, stream)?;
        // Kinesis itself would skip to the oldest record that it still has.
        if cursor != KinesisCursor::End && age_ms(time_ms) > stream.retention_ms {
            return Err(self.expired(shard, &cursor));
        }
        Ok(Reader::new(self.clone(), shard, created_ms, cursor, time_ms))
    }

    fn expired(&self, partition: u32, cursor: &KinesisCursor) -> SourceError {
        let lost = format!("any records between {cursor} and the start of its retention period");
        SourceError::Expired { stream: self.stream.to_string(), partition, lost }
    }

    fn error(&self, error: impl ProvideErrorMetadata + Error + 'static) -> SourceError {
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let reason = match (error.code(), error.message()) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            _ => causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
        };
        let stream = self.stream.to_string();
        match error.code() {
            Some("ResourceNotFoundException") => SourceError::NotFound { stream },
            Some("ValidationException") => SourceError::Config { stream, reason },
            Some(
                "AccessDeniedException"
                | "KMSAccessDeniedException"
                | "UnrecognizedClientException"
                | "InvalidSignatureException"
                | "ExpiredTokenException",
            ) => SourceError::Denied { stream, reason },
            _ => SourceError::Unavailable { stream, reason },
        }
    }
}

#[async_trait]
impl Source for Kinesis {
    async fn partitions(&self) -> Result<Vec<Partition>, SourceError> {
        let mut shards = Vec::new();
        let mut request = self.client.list_shards().stream_name(&*self.stream);
        loop {
            let page = request.send().await.map_err(|error| self.error(error))?;
            shards.extend(page.shards.unwrap_or_default());
            let Some(token) = page.next_token else { break };
            request = self.client.list_shards().next_token(token);
        }
        let number = |id: &String| {
            let number = id.strip_prefix("shardId-").and_then(|number| number.parse().ok());
            number.ok_or_else(|| SourceError::config(&self.stream, format!("the shard id `{id}` holds no number")))
        };
        // A parent that has aged out is no longer listed, and is not waited for.
        let listed: HashSet<_> = shards.iter().map(|shard| &shard.shard_id).collect();
        let mut partitions = Vec::with_capacity(shards.len());
        for shard in &shards {
            let parents = shard.parent_shard_id.iter().chain(&shard.adjacent_parent_shard_id);
            let parents = parents.filter(|parent| listed.contains(parent)).map(number).collect::<Result<_, _>>()?;
            partitions.push(Partition { number: number(&shard.shard_id)?, parents });
        }
        partitions.sort_by_key(|partition| partition.number);
        Ok(partitions)
    }

    async fn position_at(&self, partition: u32, start: Start) -> Result<Position, SourceError> {
        let earlier = partition.checked_sub(1).map(shard_id);
        let request = self.client.list_shards().stream_name(&*self.stream).set_exclusive_start_shard_id(earlier);
        let page = request.max_results(1).send().await.map_err(|error| self.error(error))?;
        let cursor = match page.shards().first() {
            None => return Err(SourceError::NoPartition { stream: self.stream.to_string(), partition }),
            // The shard has aged out.
            Some(next) if next.shard_id != shard_id(partition) => KinesisCursor::End,
            Some(_) if start == Start::Earliest => KinesisCursor::Oldest,
            // A `LATEST` iterator would mean something else each time that it was opened.
            Some(_) => KinesisCursor::Since(start_time_ms(start).unwrap_or(i64::MAX).clamp(0, now_ms())),
        };
        self.position(cursor).await
    }

    async fn parse_position(&self, _: u32, text: &str) -> Result<Position, SourceError> {
        let expected = "a sequence number to read after, with `:N` for a place in an aggregate";
        let cursor = parse_cursor(text).ok_or_else(|| SourceError::bad_position(&self.stream, text, expected))?;
        self.position(cursor).await
    }

    async fn open(&self, partition: u32, position: Position) -> Result<Box<dyn PartitionReader>, SourceError> {
        Ok(Box::new(self.reader(partition, position).await?))
    }

    async fn lag(&self, positions: &[(u32, Position)]) -> Result<Vec<Lag>, SourceError> {
        lag_of_each(positions, |shard, position| async move { self.reader(shard, position).await?.lag().await }).await
    }
}

fn shard_id(number: u32) -> String {
    format!("shardId-{number:012}")
}

fn parse_cursor(text: &str) -> Option<KinesisCursor> {
    let (sequence, part) = match text.split_once(':') {
        None if text == "earliest" => return Some(KinesisCursor::Oldest),
        None if text == "end" => return Some(KinesisCursor::End),
        None => (text, None),
        Some(("since", time)) => return time.parse().ok().map(KinesisCursor::Since),
        Some((sequence, part)) => (sequence, Some(part.parse().ok()?)),
    };
    let is_number = !sequence.is_empty() && sequence.bytes().all(|digit| digit.is_ascii_digit());
    is_number.then(|| KinesisCursor::After(KinesisRecordId { sequence: sequence.to_owned(), part }))
}

pub(super) async fn client(stream: &str, settings: &gamay_spec::Kinesis) -> Result<Client, SourceError> {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
    let timeouts = TimeoutConfig::builder().connect_timeout(REQUEST_TIMEOUT / 2).read_timeout(REQUEST_TIMEOUT);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http)
        .timeout_config(timeouts.build())
        .retry_config(RetryConfig::standard().with_max_attempts(2));
    if let Some(region) = &settings.region {
        loader = loader.region(Region::new(region.clone()));
    }
    if let Some(keys) = &settings.credentials {
        let (access, secret) = (keys.access_key.expose(), keys.secret_key.expose());
        loader = loader.credentials_provider(Credentials::new(access, secret, None, None, "table config"));
    }
    let shared = loader.load().await;
    if shared.region().is_none() {
        return Err(SourceError::config(stream, "no AWS region is set; add `region` to the stream's config"));
    }
    let mut config = aws_sdk_kinesis::config::Builder::from(&shared);
    if let Some(endpoint) = &settings.endpoint {
        config = config.endpoint_url(endpoint);
    }
    if let Some(role) = &settings.role {
        let name = role.session_name.as_deref().unwrap_or("gamay");
        let mut provider = AssumeRoleProvider::builder(&role.arn).configure(&shared).session_name(name);
        if let Some(id) = &role.external_id {
            provider = provider.external_id(id.expose());
        }
        if let Some(duration) = role.session_duration {
            provider = provider.session_length(duration);
        }
        config = config.credentials_provider(provider.build().await);
    }
    Ok(Client::from_conf(config.build()))
}
