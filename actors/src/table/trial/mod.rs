//! Trials on real records that store nothing: inferring a table from them, and checking a config against them.

mod check;
mod infer;

use std::sync::Arc;

pub use check::{CheckRequest, Checked};
use gamay_spec::{Start, Stream};
use gamay_stream_plugins::files::{Chunk, ChunkDecoder, FileOptions};
use gamay_stream_plugins::source::{FetchLimit, Records, connect, sample};
pub use infer::{InferRequest, Inferred};
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::import::{Upload, upload};
use crate::error::{NodeError, Result};
use crate::node::Services;

const SAMPLE: FetchLimit = FetchLimit { records: 1000, bytes: 16 << 20 };
const MOST_SAMPLED_RECORDS: usize = 100_000;

/// By partition. A stream that is to be read from its end has no records there yet, so its oldest stand in.
async fn sample_stream(services: &Services, stream: &Stream, records: Option<usize>) -> Result<Vec<(u32, Records)>> {
    let records = records.unwrap_or(SAMPLE.records);
    if !(1..=MOST_SAMPLED_RECORDS).contains(&records) {
        return Err(NodeError::Sample(format!(
            "a stream's sample has 1 to {MOST_SAMPLED_RECORDS} records, not {records}"
        )));
    }
    let start = if stream.start == Start::Latest { Start::Earliest } else { stream.start };
    let source = connect(stream, &services.memory.fetches).await?;
    Ok(sample(&*source, start, FetchLimit { records, ..SAMPLE }).await?)
}

fn file_options(settings: &Map<String, Value>) -> Result<FileOptions> {
    FileOptions::parse(settings).map_err(|error| NodeError::Sample(error.to_string()))
}

/// Gives `state` back once `take` has had each chunk of an upload, or has returned false.
async fn read_files<State: Send + 'static>(
    services: &Arc<Services>,
    upload: mpsc::Receiver<Upload>,
    (options, mut decoder): (FileOptions, Option<ChunkDecoder>),
    mut state: State,
    take: impl Fn(&mut State, Chunk) -> Result<bool> + Send + 'static,
) -> Result<State> {
    let ((sender, mut chunks), spool_dir) = (mpsc::channel(1), services.spill_dir.clone());
    let splitter =
        tokio::task::spawn_blocking(move || upload::split(upload, &options, decoder.as_mut(), &spool_dir, sender));
    let taker = tokio::task::spawn_blocking(move || {
        while let Some(chunk) = chunks.blocking_recv() {
            if !take(&mut state, chunk)? {
                return Ok((state, false));
            }
        }
        Ok::<_, NodeError>((state, true))
    });
    let read = async {
        let (state, is_at_end) = taker.await??;
        if is_at_end {
            splitter.await??;
        }
        Ok(state)
    };
    read.await.map_err(|error| match error {
        NodeError::BadFile(cause) => NodeError::Sample(cause.to_string()),
        other => other,
    })
}
