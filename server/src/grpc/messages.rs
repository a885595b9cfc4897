//! Cuts batches into messages that clients accept with their default settings.

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, stream};
use gamay_query::QueryError;
use prost::Message;

/// gRPC clients refuse more than 4 MiB by default. Only a message of one row is ever larger than this.
const MAX_BYTES: usize = 3 << 20;
const TARGET_BYTES: usize = 1 << 20;

/// Encodes every row of `batches`, in order, at most `max_rows` to a message.
///
/// No estimate holds for every encoding and for skewed rows. So the size of each message decides how many rows the
/// next one takes, and one that comes out too large is encoded again with fewer.
pub fn encode<M: Message>(
    batches: impl Stream<Item = Result<RecordBatch, QueryError>> + Unpin,
    max_rows: usize,
    encode: impl FnMut(&RecordBatch) -> Result<M, QueryError>,
) -> impl Stream<Item = Result<M, QueryError>> {
    let cutter = Cutter { batches, encode, rest: None, rows: max_rows, max_rows };
    stream::try_unfold(cutter, |mut cutter| async { Ok(cutter.next().await?.map(|message| (message, cutter))) })
}

struct Cutter<S, E> {
    batches: S,
    encode: E,
    /// What is left of the last batch.
    rest: Option<RecordBatch>,
    /// How many rows the next message takes.
    rows: usize,
    max_rows: usize,
}

impl<S, E, M> Cutter<S, E>
where
    S: Stream<Item = Result<RecordBatch, QueryError>> + Unpin,
    E: FnMut(&RecordBatch) -> Result<M, QueryError>,
    M: Message,
{
    async fn next(&mut self) -> Result<Option<M>, QueryError> {
        loop {
            let Some(rest) = self.rest.as_ref().filter(|rest| rest.num_rows() > 0) else {
                let Some(batch) = self.batches.next().await else { return Ok(None) };
                self.rest = Some(batch?);
                continue;
            };
            let rows = self.rows.min(rest.num_rows());
            let message = (self.encode)(&rest.slice(0, rows))?;
            let bytes = message.encoded_len();
            self.rows = (rows * TARGET_BYTES / bytes.max(1)).clamp(1, self.max_rows);
            if bytes <= MAX_BYTES || rows == 1 {
                self.rest = Some(rest.slice(rows, rest.num_rows() - rows));
                return Ok(Some(message));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, StringArray};
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn every_row_arrives_in_order_and_only_a_lone_row_overflows() {
        let cases = [
            ("small", vec![1; 100], 7),
            ("even", vec![10_000; 1000], usize::MAX),
            ("skewed", [vec![1; 5000], vec![900_000; 9], vec![1; 5000]].concat(), usize::MAX),
            ("one huge", vec![1, 2 * MAX_BYTES, 1], usize::MAX),
        ];
        for (name, lengths, max_rows) in cases {
            let rows: Vec<_> = lengths.iter().enumerate().map(|(at, &n)| format!("{at}{}\n", "x".repeat(n))).collect();
            let batch = RecordBatch::try_from_iter([("row", Arc::new(StringArray::from(rows.clone())) as _)]).unwrap();
            let batches = stream::iter([Ok(batch.slice(0, 0)), Ok(batch)]);
            let join = |batch: &RecordBatch| Ok(batch.column(0).as_string::<i32>().iter().flatten().collect());
            let messages: Vec<String> = encode(batches, max_rows, join).try_collect().await.unwrap();

            assert!(messages.concat() == rows.concat(), "{name}");
            for message in messages {
                let rows = message.lines().count();
                assert!((1..=max_rows).contains(&rows) && (message.len() <= MAX_BYTES || rows == 1), "{name}");
            }
        }
    }
}
