//! Memory that is reserved before it is used, by work that can wait its turn.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const UNIT_BYTES: usize = 4 << 10;

pub(crate) struct Reservable {
    pub limit: usize,
    units: Arc<Semaphore>,
}

/// Given back on drop.
pub(crate) struct Reservation(OwnedSemaphorePermit);

impl Reservable {
    pub fn new(bytes: usize) -> Self {
        let units = (bytes / UNIT_BYTES).clamp(1, u32::MAX as usize);
        Self { limit: units * UNIT_BYTES, units: Arc::new(Semaphore::new(units)) }
    }

    pub fn used(&self) -> usize {
        self.limit - self.units.available_permits() * UNIT_BYTES
    }

    /// First come, first served. Work that needs more than there is gets all of it, and so runs alone.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let units = self.units.clone().acquire_many_owned(self.units_for(bytes));
        Reservation(units.await.expect("the semaphore is never closed"))
    }

    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.units.clone().try_acquire_many_owned(self.units_for(bytes)).ok().map(Reservation)
    }

    fn units_for(&self, bytes: usize) -> u32 {
        bytes.min(self.limit).div_ceil(UNIT_BYTES) as u32
    }
}

impl Reservation {
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes.div_ceil(UNIT_BYTES))));
    }
}
