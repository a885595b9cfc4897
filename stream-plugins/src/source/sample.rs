//! Reads some of a stream's records without a table, and leaves no trace on the stream.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use gamay_spec::{Position, Start};
use tokio::time::Instant;

use super::{FetchLimit, Records, Source, SourceError};

const MOST_PARTITIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(20);

/// The first records from `start` on, by partition, shared evenly among the partitions that have any.
pub async fn sample(source: &dyn Source, start: Start, limit: FetchLimit) -> Result<Vec<(u32, Records)>, SourceError> {
    let numbers: Vec<_> = source.partitions().await?.into_iter().map(|partition| partition.number).collect();
    let mut filled = Vec::new();
    for numbers in numbers.chunks(MOST_PARTITIONS) {
        let starts: Vec<_> = numbers.iter().map(|&number| source.position_at(number, start)).collect();
        let starts: Vec<_> = numbers.iter().copied().zip(futures::future::try_join_all(starts).await?).collect();
        let lags = source.lag(&starts).await?;
        filled.extend(starts.into_iter().zip(lags).filter(|(_, lag)| lag.records != Some(0)).map(|(start, _)| start));
        if filled.len() >= MOST_PARTITIONS {
            break;
        }
    }
    filled.truncate(MOST_PARTITIONS.min(limit.records));
    let (count, deadline) = (filled.len(), Instant::now() + PATIENCE);
    let read = |(place, (number, position))| {
        let share = FetchLimit { records: (limit.records + place) / count, bytes: limit.bytes / count };
        read_partition(source, number, position, share, deadline)
    };
    let reads: Vec<_> = filled.into_iter().enumerate().map(read).collect();
    futures::stream::iter(reads).buffered(MOST_PARTITIONS).try_collect().await
}

async fn read_partition(
    source: &dyn Source,
    number: u32,
    position: Position,
    limit: FetchLimit,
    deadline: Instant,
) -> Result<(u32, Records), SourceError> {
    let (mut reader, mut fetched, mut all) =
        (source.open(number, position).await?, Records::default(), Records::default());
    while let Ok(outcome) = tokio::time::timeout_at(deadline, reader.fetch(limit, &mut fetched)).await {
        let outcome = outcome?;
        for index in 0..fetched.len() {
            if !limit.is_reached(&all) {
                all.push_from(&fetched, index);
            }
        }
        // A fetch at the end of a partition would wait for its next record.
        if limit.is_reached(&all)
            || outcome.finished
            || source.lag(&[(number, outcome.position)]).await?[0].records == Some(0)
        {
            break;
        }
    }
    Ok((number, all))
}
