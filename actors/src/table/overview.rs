//! A table's status and segments, put together from its key groups'.

use std::collections::HashSet;

use futures::future::join_all;

use super::{Call, Holder, SegmentStatus, Table, TableState, TableStatus};
use crate::error::{NodeError, Result};

impl Table {
    /// Asks the streams for their lag, which takes a few seconds if they are down.
    pub async fn status(&self) -> TableStatus {
        self.status_of(self.numbers().collect()).await
    }

    /// Of the key groups that this node owns, so that the figures of all nodes add up.
    pub(crate) async fn own_status(&self) -> TableStatus {
        self.status_of(self.numbers().filter(|&group| matches!(self.owner(group), Ok(Holder::Here))).collect()).await
    }

    async fn status_of(&self, groups: Vec<u32>) -> TableStatus {
        let ask = |group| async move {
            let owner = self.owner(group)?;
            let status: TableStatus = self.ask_holder(&owner, group, Call::Status).await?;
            Ok::<_, NodeError>((owner, status))
        };
        let spec = self.spec();
        let mut whole = TableStatus {
            name: spec.name.clone(),
            state: if self.is_paused() { TableState::Paused } else { TableState::Healthy },
            ..TableStatus::default()
        };
        let mut counted = HashSet::new();
        for part in join_all(groups.into_iter().map(ask)).await {
            match part {
                Ok((owner, part)) => whole.add(part, counted.insert(owner)),
                Err(error) => whole.errors.push(error.to_string()),
            }
        }
        let mut said = HashSet::new();
        whole.errors.retain(|error| said.insert(error.clone()));
        if !whole.errors.is_empty() {
            whole.state = TableState::Unhealthy;
        }
        whole
    }

    /// By key group, and oldest first.
    pub async fn segments(&self) -> Result<Vec<SegmentStatus>> {
        Ok(self.ask_all::<Vec<_>>(Call::Segments).await?.concat())
    }
}

impl TableStatus {
    /// A node's groups share its counters, so only the first of them brings those.
    fn add(&mut self, part: Self, is_first_of_node: bool) {
        if part.state == TableState::Recovering {
            self.state = part.state;
        }
        self.errors.extend(part.errors);
        self.partitions.extend(part.partitions);
        self.unread_fields.extend(part.unread_fields);
        self.unread_fields.sort();
        self.unread_fields.dedup();
        self.unread_fields.truncate(gamay_stream_plugins::decode::MAX_UNREAD_FIELDS);
        self.rows += part.rows;
        self.keys += part.keys;
        self.segments += part.segments;
        self.stored_bytes += part.stored_bytes;
        self.memory_bytes += part.memory_bytes;
        self.rejected_records += part.rejected_records;
        if is_first_of_node {
            self.late_rows += part.late_rows;
            self.skipped_records += part.skipped_records;
        }
    }
}
