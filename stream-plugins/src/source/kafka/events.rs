//! What librdkafka reports only through its log and its error callback.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

#[derive(Default)]
pub struct Events {
    topic_id: Mutex<Option<String>>,
    failure: Mutex<Option<(RDKafkaErrorCode, String)>>,
}

impl Events {
    /// Whether the client is fetching from another topic of the same name than the one with this id.
    ///
    /// librdkafka follows a re-created topic at the old offsets, and says so only in its `metadata` debug log.
    pub fn fetches_other_than(&self, id: &str) -> bool {
        self.topic_id.lock().as_ref().is_some_and(|fetched| fetched != id)
    }

    /// Why a connection last failed. The request that needed it only times out.
    pub fn take_failure(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.failure.lock().take()
    }
}

impl ClientContext for Events {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if let Some((_, id)) = message.split_once(" changed id from ").and_then(|(_, ids)| ids.split_once(" to ")) {
            *self.topic_id.lock() = Some(id.to_owned());
        }
        tracing::debug!(facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // "All brokers are down" follows the error that says why.
        if let Some(code) = error.rdkafka_error_code().filter(|&code| code != RDKafkaErrorCode::AllBrokersDown) {
            *self.failure.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Events {}
