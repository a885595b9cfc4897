//! The source fields that no column or transform reads. Decoders note a name once, when they first look it up.

use std::collections::BTreeSet;

use gamay_stream_plugins::decode::MAX_UNREAD_FIELDS;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct UnreadFields(Mutex<BTreeSet<String>>);

impl UnreadFields {
    pub fn add(&self, names: impl IntoIterator<Item = String>) {
        for name in names {
            let mut known = self.0.lock();
            if known.len() == MAX_UNREAD_FIELDS {
                return;
            }
            known.insert(name);
        }
    }

    pub fn sorted(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}
