//! Every source against its real service. The tests start the services that they need.

mod conformance;
mod kafka;
mod kinesis;
mod proxy;
mod pulsar;
mod push;

use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use gamay_spec::Decoder;

use super::*;

const LIMIT: FetchLimit = FetchLimit { records: 4096, bytes: 4 << 20 };
const ONE: FetchLimit = FetchLimit { records: 1, bytes: 4 << 20 };
/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(60);

async fn run(mut command: Command) -> String {
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn service(arguments: &[&str]) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/service"));
    command.args(arguments);
    run(command).await
}

async fn service_file(path: &str) -> String {
    PathBuf::from(service(&["home"]).await.trim()).join(path).display().to_string()
}

async fn connect(stream: &Stream) -> Result<std::sync::Arc<dyn Source>, SourceError> {
    super::connect(stream, &super::FetchBudget::new(usize::MAX)).await
}

fn unique_name() -> String {
    format!("source-test-{}", uuid::Uuid::new_v4().simple())
}

fn stream(name: &str, service: Service) -> Stream {
    Stream { populate_metadata: true, ..Stream::new(name, service, Start::Earliest, Decoder::Json) }
}

fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn values(records: &Records) -> Vec<String> {
    records.iter().map(|record| String::from_utf8_lossy(record.value.unwrap_or(b"NULL")).into_owned()).collect()
}

async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the wait should have ended")
}

/// Tries until `attempt` gives something.
async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    patiently(async {
        loop {
            match attempt().await {
                Some(result) => return result,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    })
    .await
}

/// A reader and the position that a table would save.
struct Cursor {
    reader: Box<dyn PartitionReader>,
    position: Position,
    finished: bool,
    records: Records,
}

impl Cursor {
    async fn open(source: &dyn Source, partition: u32, position: &Position) -> Result<Self, SourceError> {
        let saved = serde_json::to_string(position).unwrap();
        let reader = source.open(partition, serde_json::from_str(&saved).unwrap()).await?;
        Ok(Self { reader, position: position.clone(), finished: false, records: Records::default() })
    }

    async fn start(source: &dyn Source, partition: u32, start: Start) -> Self {
        Self::open(source, partition, &source.position_at(partition, start).await.unwrap()).await.unwrap()
    }

    async fn fetch(&mut self, limit: FetchLimit) -> Result<Vec<String>, SourceError> {
        let Fetched { position, finished } = patiently(self.reader.fetch(limit, &mut self.records)).await?;
        assert_eq!(position.is_before(&self.position), Some(false));
        (self.position, self.finished) = (position, finished);
        Ok(values(&self.records))
    }

    /// Reads at least `count` values, unless the partition ends.
    async fn read(&mut self, count: usize, limit: FetchLimit) -> Vec<String> {
        let mut read = Vec::new();
        while read.len() < count && !self.finished {
            read.extend(self.fetch(limit).await.unwrap());
        }
        read
    }

    /// Expects no more records, only an error.
    async fn failure(&mut self) -> SourceError {
        loop {
            match self.fetch(LIMIT).await {
                Ok(values) => assert_eq!(values, [""; 0]),
                Err(error) => return error,
            }
        }
    }
}

/// Reads as a table does, opening the partition again after each transient error.
async fn read_through_outage(source: &dyn Source, position: &Position, count: usize) -> Vec<String> {
    let (mut position, mut read) = (position.clone(), Vec::new());
    let mut attempt = async || {
        let mut cursor = Cursor::open(source, 0, &position).await?;
        while read.len() < count {
            read.extend(cursor.fetch(LIMIT).await?);
            position = cursor.position.clone();
        }
        Ok::<_, SourceError>(())
    };
    eventually(async || attempt().await.inspect_err(|error| assert!(error.is_transient(), "{error}")).ok()).await;
    read
}

async fn lag(source: &dyn Source, partition: u32, position: &Position) -> Lag {
    source.lag(&[(partition, position.clone())]).await.unwrap().remove(0)
}

async fn refusal(stream: &Stream) -> SourceError {
    patiently(connect(stream)).await.err().expect("connecting should fail")
}
