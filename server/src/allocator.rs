//! The allocator, and when it gives memory back.

#![allow(unsafe_code)]

use std::time::Duration;

use libmimalloc_sys::{mi_collect, mi_option_purge_delay, mi_option_set_default};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each round of consuming segments then reuses the memory of the one before, which the kernel need not clear again.
const KEEP_FREED_MEMORY: Duration = Duration::from_secs(4);
/// Huge pages round each thread's heap up, by tens of MiB in all, which a smaller budget cannot spare.
const LEAST_MEMORY_FOR_HUGE_PAGES: u64 = 512 << 20;
const RELEASE_PERIOD: Duration = Duration::from_secs(30);

/// Call it before any other thread starts.
pub fn configure() {
    // SAFETY: options may be set while no other thread runs.
    unsafe { mi_option_set_default(mi_option_purge_delay, KEEP_FREED_MEMORY.as_millis() as _) }
}

/// Call it before the node's threads start.
pub fn fit(memory_bytes: u64) {
    if memory_bytes < LEAST_MEMORY_FOR_HUGE_PAGES {
        #[cfg(target_os = "linux")]
        // SAFETY: it takes only numbers, and changes only how the kernel backs this process's memory.
        unsafe {
            libc::prctl(libc::PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize);
        }
    }
}

/// The allocator releases memory only while it is in use, so an idle node would keep what recovery or a burst freed.
pub async fn release_periodically() {
    let mut period = tokio::time::interval(RELEASE_PERIOD);
    loop {
        period.tick().await;
        // SAFETY: it may be called from any thread at any time.
        unsafe { mi_collect(true) }
    }
}
