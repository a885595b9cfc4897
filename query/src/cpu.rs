//! Measures a query's CPU time across every thread that works on it.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;

thread_local! {
    /// The meter of the query that this thread is working on.
    static CURRENT: RefCell<Option<CpuMeter>> = const { RefCell::new(None) };
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CpuMeter {
    readings: Arc<Readings>,
}

#[derive(Debug, Default)]
struct Readings {
    nanos: AtomicU64,
    saw_panic: AtomicBool,
}

impl CpuMeter {
    /// Makes every task spawned through DataFusion charge the meter of the code that spawned it.
    pub fn follow_spawned_tasks() {
        // Refused only if an earlier engine in this process has set the same tracer.
        let _ = set_join_set_tracer(&Inherit);
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.readings.nanos.load(Ordering::Relaxed))
    }

    pub fn add_nanos(&self, nanos: u64) {
        self.readings.nanos.fetch_add(nanos, Ordering::Relaxed);
    }

    pub fn take_nanos(&self) -> u64 {
        self.readings.nanos.swap(0, Ordering::Relaxed)
    }

    /// Whether any measured work has ended in a panic.
    pub fn saw_panic(&self) -> bool {
        self.readings.saw_panic.load(Ordering::SeqCst)
    }

    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        let _charge = Charge { meter: self, outer: CURRENT.replace(Some(self.clone())), since: thread_nanos() };
        work()
    }

    pub async fn measure_future<F: Future + Unpin>(&self, mut future: F) -> F::Output {
        poll_fn(|context| self.measure(|| future.poll_unpin(context))).await
    }
}

/// Settles when dropped, so that a panic leaves no meter behind on the thread.
struct Charge<'a> {
    meter: &'a CpuMeter,
    outer: Option<CpuMeter>,
    since: u64,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.meter.add_nanos(thread_nanos() - self.since);
        if std::thread::panicking() {
            self.meter.readings.saw_panic.store(true, Ordering::SeqCst);
        }
        CURRENT.set(self.outer.take());
    }
}

struct Inherit;

type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Inherit {
    fn trace_future(&self, future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        match CURRENT.with_borrow(Clone::clone) {
            Some(meter) => async move { meter.measure_future(future).await }.boxed(),
            None => future,
        }
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        match CURRENT.with_borrow(Clone::clone) {
            Some(meter) => Box::new(move || meter.measure(work)),
            None => work,
        }
    }
}

#[allow(unsafe_code)]
fn thread_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid, writable `timespec` for the length of the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
