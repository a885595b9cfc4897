//! The parts of librdkafka that the `rdkafka` crate does not wrap: batch reads without a consumer group, topic ids.
//!
//! # Safety
//! A [`Client`] owns every handle made from its consumer and destroys them before it. Messages borrow the client,
//! and are destroyed once, by their [`Batch`].
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::thread::Thread;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::events::Events;

const NO_ERROR: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

/// A librdkafka object and the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, RDKafkaErrorCode> {
        NonNull::new(object).map(|object| Self(object, destroy)).ok_or(RDKafkaErrorCode::InvalidArgument)
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and `new` was given the object's destructor.
        unsafe { (self.1)(self.get()) }
    }
}

/// A consumer of one topic, whose started partitions all feed one queue. Dropping it blocks.
pub struct Client {
    // Fields drop in order: the queue before the thread that its callback wakes, and all before the consumer.
    messages: Owned<rd_kafka_queue_t>,
    events: Owned<rd_kafka_queue_t>,
    topic: Owned<rd_kafka_topic_t>,
    consumer: BaseConsumer<Events>,
    waker: Box<OnceLock<Thread>>,
    name: CString,
    started: Vec<u32>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Client {}

#[derive(Clone, Debug)]
pub struct Topic {
    /// Brokers before 2.8 have none.
    pub id: Option<String>,
    pub partitions: u32,
}

impl Client {
    pub fn new(config: &ClientConfig, topic: &str) -> Result<Self, KafkaError> {
        let name = CString::new(topic)?;
        let consumer: BaseConsumer<Events> = config.create_with_context(Events::default())?;
        let handle = consumer.client().native_ptr();
        // SAFETY: the handle and the name are alive, and each object is paired with its destructor.
        let (messages, events, topic) = unsafe {
            (
                Owned::new(rd_kafka_queue_new(handle), rd_kafka_queue_destroy),
                Owned::new(rd_kafka_queue_get_main(handle), rd_kafka_queue_destroy),
                Owned::new(rd_kafka_topic_new(handle, name.as_ptr(), ptr::null_mut()), rd_kafka_topic_destroy),
            )
        };
        Ok(Self {
            messages: messages.map_err(KafkaError::Global)?,
            events: events.map_err(KafkaError::Global)?,
            topic: topic.map_err(KafkaError::Global)?,
            consumer,
            waker: Box::default(),
            name,
            started: Vec::new(),
        })
    }

    pub fn consumer(&self) -> &BaseConsumer<Events> {
        &self.consumer
    }

    fn handle(&self) -> *mut rd_kafka_t {
        self.consumer.client().native_ptr()
    }

    /// Hands waiting logs and errors to [`Events`].
    pub fn serve_events(&self) -> &Events {
        // SAFETY: the queue is alive.
        for _ in 0..unsafe { rd_kafka_queue_length(self.events.get()) } {
            self.consumer.poll(Duration::ZERO);
        }
        self.consumer.context()
    }

    /// Unparks the calling thread whenever the queue stops being empty.
    pub fn wake_this_thread(&self) {
        unsafe extern "C" fn wake(_: *mut rd_kafka_t, thread: *mut c_void) {
            // SAFETY: the thread is boxed, and outlives the consumer whose threads call this.
            unsafe { &*thread.cast::<Thread>() }.unpark();
        }
        let thread = ptr::from_ref(self.waker.get_or_init(std::thread::current));
        // SAFETY: the queue is alive; for the pointer, see `wake`.
        unsafe { rd_kafka_queue_cb_event_enable(self.messages.get(), Some(wake), thread.cast_mut().cast()) }
    }

    pub fn start(&mut self, partition: u32, offset: i64) -> Result<(), RDKafkaErrorCode> {
        self.stop(partition);
        // SAFETY: the topic and the queue are alive.
        if unsafe { rd_kafka_consume_start_queue(self.topic.get(), partition as i32, offset, self.messages.get()) } != 0
        {
            return Err(RDKafkaErrorCode::InvalidArgument);
        }
        self.started.push(partition);
        Ok(())
    }

    /// What the partition has in the queue or in flight is discarded.
    pub fn stop(&mut self, partition: u32) {
        if let Some(index) = self.started.iter().position(|&started| started == partition) {
            self.started.swap_remove(index);
            // SAFETY: the topic is alive and the partition was started.
            unsafe { rd_kafka_consume_stop(self.topic.get(), partition as i32) };
        }
    }

    pub fn started(&self) -> &[u32] {
        &self.started
    }

    pub fn queued(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { rd_kafka_queue_length(self.messages.get()) }
    }

    /// Returns once it has `most` messages or `wait` has passed.
    pub fn take(&self, most: usize, wait: Duration) -> Batch<'_> {
        let mut messages: Vec<Message> = Vec::with_capacity(most);
        // SAFETY: there is room for `most` pointers, of which the call sets as many as it returns.
        unsafe {
            let buffer = messages.as_mut_ptr().cast();
            let count = rd_kafka_consume_batch_queue(self.messages.get(), wait.as_millis() as i32, buffer, most);
            messages.set_len(count.max(0) as usize);
        }
        Batch { messages, _client: self }
    }

    /// The partition's high watermark as of the last fetch, which reports it even when it brings no records.
    pub fn last_seen_end(&self, partition: u32) -> i64 {
        let (mut low, mut high) = (-1, -1);
        // SAFETY: the handle and the name are alive, and the two outputs are valid.
        unsafe {
            rd_kafka_get_watermark_offsets(self.handle(), self.name.as_ptr(), partition as i32, &mut low, &mut high)
        };
        high
    }

    pub fn describe(&self, timeout: Duration) -> Result<Topic, RDKafkaErrorCode> {
        // SAFETY: every object is owned until the end of the block, and what the result points at lives as long as
        // its event. The request has a timeout, so the unbounded poll returns.
        unsafe {
            let handle = self.handle();
            let replies = Owned::new(rd_kafka_queue_new(handle), rd_kafka_queue_destroy)?;
            let names = rd_kafka_TopicCollection_of_topic_names(&mut self.name.as_ptr(), 1);
            let names = Owned::new(names, rd_kafka_TopicCollection_destroy)?;
            let options = rd_kafka_AdminOptions_new(handle, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
            let options = Owned::new(options, rd_kafka_AdminOptions_destroy)?;
            rd_kafka_AdminOptions_set_request_timeout(options.get(), timeout.as_millis() as i32, ptr::null_mut(), 0);
            rd_kafka_DescribeTopics(handle, names.get(), options.get(), replies.get());
            let event = Owned::new(rd_kafka_queue_poll(replies.get(), -1), rd_kafka_event_destroy)?;
            check(rd_kafka_event_error(event.get()))?;

            let mut count = 0;
            let result = rd_kafka_event_DescribeTopics_result(event.get());
            let topics = rd_kafka_DescribeTopics_result_topics(result, &mut count);
            if count == 0 {
                return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
            }
            check(rd_kafka_error_code(rd_kafka_TopicDescription_error(*topics)))?;
            rd_kafka_TopicDescription_partitions(*topics, &mut count);
            let id = rd_kafka_TopicDescription_topic_id(*topics);
            let has_id = rd_kafka_Uuid_most_significant_bits(id) | rd_kafka_Uuid_least_significant_bits(id) != 0;
            let id = has_id.then(|| CStr::from_ptr(rd_kafka_Uuid_base64str(id)).to_string_lossy().into_owned());
            Ok(Topic { id, partitions: count as u32 })
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        while let Some(&partition) = self.started.last() {
            self.stop(partition);
        }
    }
}

fn check(error: rd_kafka_resp_err_t) -> Result<(), RDKafkaErrorCode> {
    if error == NO_ERROR { Ok(()) } else { Err(error.into()) }
}

pub struct Batch<'a> {
    messages: Vec<Message>,
    _client: &'a Client,
}

impl Batch<'_> {
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        for message in &self.messages {
            // SAFETY: the batch owns its messages.
            unsafe { rd_kafka_message_destroy(message.0) }
        }
    }
}

/// A record, or news of a partition: an error, or that its end was reached.
#[repr(transparent)]
pub struct Message(*mut rd_kafka_message_t);

impl Message {
    fn fields(&self) -> &rd_kafka_message_t {
        // SAFETY: a message is only reachable through its batch, which keeps it alive.
        unsafe { &*self.0 }
    }

    /// # Safety
    /// Unless null, `data` must point at `len` bytes that this message owns.
    unsafe fn bytes(&self, data: *const c_void, len: usize) -> Option<&[u8]> {
        // SAFETY: the caller's promise.
        (!data.is_null()).then(|| unsafe { std::slice::from_raw_parts(data.cast(), len) })
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        check(self.fields().err).err()
    }

    pub fn partition(&self) -> u32 {
        self.fields().partition as u32
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message's own key.
        unsafe { self.bytes(self.fields().key, self.fields().key_len) }
    }

    /// For an error, its text.
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message's own payload.
        unsafe { self.bytes(self.fields().payload, self.fields().len) }
    }

    pub fn timestamp_ms(&self) -> i64 {
        // SAFETY: the message is alive, and the second output is optional.
        unsafe { rd_kafka_message_timestamp(self.0, ptr::null_mut()) }
    }

    /// Parsing allocates, even where there are no headers.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is alive, and owns the headers that this parses.
        let found = unsafe { rd_kafka_message_headers(self.0, &mut headers) } == NO_ERROR;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut len) = (ptr::null::<c_char>(), ptr::null(), 0);
            // SAFETY: on success the outputs point into the message's headers, and the name ends in a zero.
            unsafe {
                (found && rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len) == NO_ERROR)
                    .then(|| (CStr::from_ptr(name).to_bytes(), self.bytes(value, len)))
            }
        })
    }
}
