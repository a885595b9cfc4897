//! Reads one partition through a subscription that lasts only as long as its connection.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use gamay_spec::{Position, PulsarMessageId};
use pulsar::message::proto::base_command::Type;
use pulsar::message::proto::command_ack::AckType;
use pulsar::message::proto::command_subscribe::InitialPosition;
use pulsar::message::proto::*;

use super::connection::{Cluster, Connection, command};
use super::entry::{self, Chunks, Message};
use crate::source::{FetchLimit, Fetched, PartitionReader, QUIET_SPELL, Records, SourceError, age_ms, now_ms};

/// Asked of the broker at a time. What has not been fetched waits in the socket, not in our memory.
const MOST_PERMITS: usize = 50_000;

pub enum From {
    /// The oldest message if there is no id.
    Message(Option<PulsarMessageId>),
    SecondsAgo(u64),
}

pub struct Reader {
    connection: Connection,
    stream: Arc<str>,
    partition: u32,
    /// The place after the partition's last message, when the reader opened.
    pub end: Option<PulsarMessageId>,
    next: Option<PulsarMessageId>,
    /// The entry that the broker must deliver first, unless it has dropped some.
    anchor: Option<PulsarMessageId>,
    chunks: Chunks,
    entry: Option<Entry>,
    last_received: Option<MessageIdData>,
    permits: i64,
}

/// What is left of the entry in hand.
struct Entry {
    id: PulsarMessageId,
    published_ms: i64,
    messages: std::vec::IntoIter<Message>,
    /// The first chunk of the oldest message that was unfinished before this entry.
    chunks_from: Option<PulsarMessageId>,
}

impl Reader {
    pub async fn subscribe(cluster: &Cluster, topic: String, partition: u32, from: From) -> Result<Self, SourceError> {
        let mut connection = cluster.connect_to_owner(&topic).await?;
        // Brokers differ on whether the start is inclusive, so it is set one entry early. Ids are signed to them.
        let (ledger_id, entry_id, rollback) = match from {
            From::Message(Some(id)) => (id.ledger, id.entry.wrapping_sub(1), None),
            From::Message(None) => (u64::MAX, u64::MAX, None),
            From::SecondsAgo(seconds) => (u64::MAX, u64::MAX, Some(seconds)),
        };
        let subscribe = CommandSubscribe {
            topic,
            subscription: format!("gamay-{}", uuid::Uuid::new_v4().simple()),
            durable: Some(false),
            force_topic_creation: Some(false),
            initial_position: Some(InitialPosition::Earliest as i32),
            start_message_id: Some(MessageIdData { ledger_id, entry_id, ..Default::default() }),
            start_message_rollback_duration_sec: rollback,
            ..Default::default()
        };
        connection.request(command!(Subscribe, subscribe: subscribe), |reply| reply.success).await?;
        let request = command!(GetLastMessageId, get_last_message_id: CommandGetLastMessageId::default());
        let last = connection.request(request, |reply| reply.get_last_message_id_response).await?.last_message_id;
        let end = PulsarMessageId { batch_index: last.batch_index().max(0) as u32 + 1, ..entry_id_of(&last) };
        Ok(Self {
            connection,
            stream: cluster.stream.clone(),
            partition,
            end: (last.entry_id != u64::MAX).then_some(end),
            next: None,
            anchor: None,
            chunks: Chunks::default(),
            entry: None,
            last_received: None,
            permits: 0,
        })
    }

    pub async fn open(cluster: &Cluster, topic: String, partition: u32, at: Position) -> Result<Self, SourceError> {
        let Position::Pulsar { next, chunks_from, quiet_at_ms } = at else {
            return Err(SourceError::foreign_position(&cluster.stream, &at));
        };
        let start = chunks_from.or(next);
        let mut reader = Self::subscribe(cluster, topic, partition, From::Message(start)).await?;
        if let Some((next, end)) = next.zip(reader.end).filter(|(next, end)| next.entry_start() > *end) {
            let (stream, position, end) = (cluster.stream.to_string(), next.to_string(), end.to_string());
            return Err(SourceError::PastEnd { stream, partition, position, end });
        }
        // On a quiet partition the last entry that was read ages out with nothing lost.
        let was_just_quiet = quiet_at_ms.is_some_and(|time| age_ms(time) < 3 * QUIET_SPELL.as_millis() as i64);
        (reader.next, reader.anchor) = (next, start.filter(|_| !was_just_quiet).map(PulsarMessageId::entry_start));
        Ok(reader)
    }

    pub fn next(&self) -> Option<PulsarMessageId> {
        self.next
    }

    fn position(&self, quiet_at_ms: Option<i64>) -> Position {
        let chunks_from = self.entry.as_ref().map_or_else(|| self.chunks.oldest(), |entry| entry.chunks_from);
        let chunks_from = chunks_from.filter(|&first| Some(first) < self.next);
        Position::Pulsar { next: self.next, chunks_from, quiet_at_ms }
    }

    /// Keeps the broker sending, and lets it forget what it has sent.
    async fn grant(&mut self, limit: FetchLimit) -> Result<(), SourceError> {
        let window = limit.records.saturating_mul(4).clamp(4, MOST_PERMITS) as i64;
        if self.permits <= window / 2 {
            if let Some(id) = self.last_received.take() {
                let ack =
                    CommandAck { ack_type: AckType::Cumulative as i32, message_id: vec![id], ..Default::default() };
                self.connection.send(command!(Ack, ack: ack)).await?;
            }
            let flow = CommandFlow { consumer_id: 0, message_permits: (window - self.permits) as u32 };
            self.connection.send(command!(Flow, flow: flow)).await?;
            self.permits = window;
        }
        Ok(())
    }

    fn receive(&mut self, frame: pulsar::message::Message) -> Result<(), SourceError> {
        let (Some(message), Some(payload)) = (frame.command.message, frame.payload) else { return Ok(()) };
        let id = entry_id_of(&message.message_id);
        self.permits -= i64::from(payload.metadata.num_messages_in_batch());
        self.last_received = Some(MessageIdData { ledger_id: id.ledger, entry_id: id.entry, ..Default::default() });
        let (stream, partition) = (&self.stream, self.partition);
        // Brokers drop whole ledgers, and move on to the next without a word.
        if let Some(anchor) = self.anchor.take().filter(|anchor| id.ledger > anchor.ledger) {
            let lost = format!("any messages between {anchor} and {id}");
            return Err(SourceError::Expired { stream: stream.to_string(), partition, lost });
        }
        let unreadable = |reason| SourceError::Unreadable {
            stream: stream.to_string(),
            partition,
            position: id.to_string(),
            reason,
        };
        let (published_ms, chunks_from) = (payload.metadata.publish_time as i64, self.chunks.oldest());
        let is_read = |count: i32| Some(PulsarMessageId { batch_index: count.max(0) as u32, ..id }) <= self.next;
        match self.chunks.join(id, payload).map_err(unreadable)? {
            Some(whole) if !is_read(whole.metadata.num_messages_in_batch()) => {
                let messages = entry::unpack(whole).map_err(unreadable)?.into_iter();
                self.entry = Some(Entry { id, published_ms, messages, chunks_from });
            }
            _ => {}
        }
        Ok(())
    }

    fn deliver(&mut self, limit: FetchLimit, into: &mut Records) {
        let Some(Entry { id, published_ms, messages, .. }) = &mut self.entry else { return };
        while !limit.is_reached(into)
            && let Some(Message { key, value, properties }) = messages.next()
        {
            if Some(*id) >= self.next {
                let mut record = into.push(key.as_deref(), value.as_deref(), *published_ms);
                record.id(*id);
                for property in &properties {
                    record.header(&property.name, Some(&property.value));
                }
            }
            id.batch_index += 1;
            self.next = self.next.max(Some(*id));
        }
        self.entry.take_if(|entry| entry.messages.len() == 0);
    }
}

#[async_trait]
impl PartitionReader for Reader {
    async fn fetch(&mut self, limit: FetchLimit, into: &mut Records) -> Result<Fetched, SourceError> {
        into.clear();
        let began = Instant::now();
        loop {
            self.deliver(limit, into);
            if limit.is_reached(into) {
                break;
            }
            self.grant(limit).await?;
            let frame = match self.connection.receive_ready()? {
                Some(frame) => frame,
                None if !into.is_empty() => break,
                None if began.elapsed() > QUIET_SPELL && self.anchor.is_none() => {
                    return Ok(Fetched { position: self.position(Some(now_ms())), finished: false });
                }
                None => self.connection.receive().await?,
            };
            self.receive(frame)?;
        }
        Ok(Fetched { position: self.position(None), finished: false })
    }
}

fn entry_id_of(id: &MessageIdData) -> PulsarMessageId {
    PulsarMessageId { ledger: id.ledger_id, entry: id.entry_id, batch_index: 0 }
}
