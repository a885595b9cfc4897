//! Where each partition starts: when a table is created, when a partition appears, and when an operator moves one.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use gamay_spec::{Mode, PartitionId, Position, Progress, Start, Strategy, Stream};
use gamay_stream_plugins::source::{Partition, Source};

use super::run::{Run, starting_at};
use crate::error::{NodeError, Result};

/// Where a table goes on from.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Resume {
    /// For every partition. While some are stopped by a gap or a re-created topic, it moves none of the others back.
    pub from: Option<Start>,
    /// For single partitions, named `TOPIC/NUMBER` or, in a table of one topic, `NUMBER`. These beat `from`.
    pub positions: Vec<(String, String)>,
}

/// A [`Resume`] as one key group is asked for it.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Resumption {
    pub(super) resume: Resume,
    /// In any key group.
    pub(super) any_stopped: bool,
    /// Only to learn whether it would be refused.
    pub(super) is_trial: bool,
}

impl Resume {
    pub(super) fn moves(&self) -> bool {
        self.from.is_some() || !self.positions.is_empty()
    }
}

fn id(stream: &Stream, number: u32) -> PartitionId {
    PartitionId { stream: stream.topic.clone(), number }
}

async fn positions_at(source: &dyn Source, partitions: &[&Partition], start: Start) -> Result<Vec<Position>> {
    let each = partitions.iter().map(|partition| source.position_at(partition.number, start)).collect::<Vec<_>>();
    Ok(futures::stream::iter(each).buffered(16).try_collect().await?)
}

/// Gives the stream's new partitions a position, and returns those that can be read now: the open ones whose parents
/// have ended. The configured start counts only while the table knows none of the stream's partitions.
pub(super) async fn discover(run: &Run, stream: &Stream, source: &dyn Source) -> Result<Vec<PartitionId>> {
    let (listed, known) = (source.partitions().await?, run.group.progress());
    let is_first = known.keys().all(|partition| partition.stream != stream.topic);
    let new: Vec<_> = listed.iter().filter(|partition| !known.contains_key(&id(stream, partition.number))).collect();
    let positions = positions_at(source, &new, if is_first { stream.start } else { Start::Earliest }).await?;
    let mut readable = Vec::new();
    run.group.edit_progress(|all| {
        // Other groups' partitions are recorded as finished, so that a group that reads none yet knows a new one.
        for (id, position) in new.iter().map(|partition| id(stream, partition.number)).zip(positions) {
            all.insert(id.clone(), Progress { finished: !run.scope.reads(&id), ..starting_at(position) });
        }
        for partition in &listed {
            let parents: Vec<_> =
                partition.parents.iter().filter_map(|&parent| all.get(&id(stream, parent)).cloned()).collect();
            let Some(own) = all.get_mut(&id(stream, partition.number)).filter(|own| !own.finished) else { continue };
            if parents.iter().all(|parent| parent.finished) {
                // A child's rows come after all of its parents'.
                for parent in parents {
                    (own.depth, own.max_time_us) =
                        (own.depth.max(parent.depth + 1), own.max_time_us.max(parent.max_time_us));
                }
                readable.push(id(stream, partition.number));
            }
        }
    });
    if is_first {
        run.commit().await?;
    }
    Ok(readable)
}

/// Moves partitions, all or none. Nothing may be consuming the table's streams.
pub(super) async fn reposition(run: &Run, Resumption { resume, any_stopped, is_trial }: &Resumption) -> Result<()> {
    let stopped = run.problems.stopped();
    let (spec, sources) = (&run.definition.spec, run.sources.lock().clone());
    let (known, mut moves, mut gone) = (run.group.progress(), BTreeMap::new(), Vec::new());
    for (stream, start) in spec.streams.iter().filter_map(|stream| Some((stream, resume.from?))) {
        let source = &*sources[&stream.topic];
        let listed = source.partitions().await?;
        for (partition, position) in
            listed.iter().zip(positions_at(source, &listed.iter().collect::<Vec<_>>(), start).await?)
        {
            let partition = id(stream, partition.number);
            let goes_back = known.get(&partition).is_some_and(|now| position.is_before(&now.position) == Some(true));
            if !goes_back || !any_stopped || stopped.contains(&partition) {
                moves.insert(partition, position);
            }
        }
        let is_gone =
            |known: &&PartitionId| known.stream == stream.topic && listed.iter().all(|it| it.number != known.number);
        gone.extend(known.keys().filter(is_gone).cloned());
    }
    for (name, position) in &resume.positions {
        let is_named = |known: &&PartitionId| {
            sources.contains_key(&known.stream)
                && (known.to_string() == *name || (sources.len() == 1 && known.number.to_string() == *name))
        };
        let unknown = || NodeError::NoSuchPartition { table: spec.name.clone(), partition: name.clone() };
        let partition = known.keys().find(is_named).ok_or_else(unknown)?;
        moves.insert(partition.clone(), sources[&partition.stream].parse_position(partition.number, position).await?);
    }
    moves.retain(|partition, _| run.scope.reads(partition));
    moves.iter().try_for_each(|(partition, to)| check_rewind(run, partition, known.get(partition), to))?;
    if *is_trial {
        return Ok(());
    }
    run.group.edit_progress(|all| {
        all.retain(|partition, _| !gone.contains(partition));
        for (partition, position) in moves {
            let progress = all.entry(partition).or_insert_with(|| starting_at(position.clone()));
            (progress.position, progress.finished) = (position, false);
        }
    });
    Ok(())
}

/// Reading records again is harmless unless some column accumulates them.
fn check_rewind(run: &Run, partition: &PartitionId, from: Option<&Progress>, to: &Position) -> Result<()> {
    let spec = &run.definition.spec;
    let (Mode::Upsert(upsert), Some(from)) = (&spec.mode, from) else { return Ok(()) };
    let accumulates =
        |strategy: &Strategy| matches!(strategy, Strategy::Increment | Strategy::Append | Strategy::Custom(_));
    match upsert.partial.iter().flatten().position(accumulates) {
        Some(column) if from.records > 0 && to.is_before(&from.position) == Some(true) => Err(NodeError::Rewind {
            partition: partition.to_string(),
            from: from.position.to_string(),
            to: to.to_string(),
            column: spec.columns[column].name.clone(),
        }),
        _ => Ok(()),
    }
}
