//! Starts a node with its interfaces, and stops them in order.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;
use std::{fs, io, process};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use gamay_actors::{Node, NodeOptions};
use serde::Serialize;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::exposure::{ExposureOptions, Protection};
use crate::health::Health;
use crate::logging::LogOptions;
use crate::membership::MembershipOptions;
use crate::{grpc, http};

const ADDRESSES_FILE: &str = "addresses.json";
const SMALLEST_SIZE: ByteSize = ByteSize::mib(1);

#[derive(clap::Args)]
pub struct ServeOptions {
    /// Where commits are kept: a folder, or an s3://, gs:// or az:// URL [default: DIR/deep-store]
    #[arg(long, env = "GAMAY_DEEP_STORE", value_name = "URL", hide_env_values = true)]
    deep_store: Option<String>,
    /// Memory for tables and queries, such as 4GiB [default: half of the machine's or the container's]
    #[arg(long, env = "GAMAY_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Disk space for local copies of a remote deep store's segments
    #[arg(long, env = "GAMAY_CACHE", value_name = "SIZE", value_parser = size, default_value = "100GiB")]
    cache: u64,
    /// How long to go on serving after a signal to stop, while readiness fails, such as 10s
    #[arg(long, env = "GAMAY_STOP_DELAY", value_name = "TIME", value_parser = duration, default_value = "0s")]
    stop_delay: Duration,
    #[command(flatten)]
    exposure: ExposureOptions,
    #[command(flatten)]
    membership: MembershipOptions,
    #[command(flatten)]
    logging: LogOptions,
    /// Log each query that takes this long, such as 500ms
    #[arg(long, env = "GAMAY_SLOW_QUERY", value_name = "TIME", value_parser = duration, help_heading = "Logging")]
    slow_query: Option<Duration>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Addresses {
    pub http: SocketAddr,
    pub grpc: SocketAddr,
    pub tls: bool,
}

/// Serves until a signal comes or `beside`, which starts once the node is ready, ends.
pub fn run(
    data_dir: &Path,
    options: ServeOptions,
    default_log_level: &str,
    beside: impl AsyncFnOnce(Addresses) -> Result<()>,
) -> Result<()> {
    options.logging.start(default_log_level)?;
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!(%error, "cannot raise the limit on open files");
    }
    actix::System::new().block_on(serve(data_dir, options, beside))
}

async fn serve(
    data_dir: &Path,
    options: ServeOptions,
    beside: impl AsyncFnOnce(Addresses) -> Result<()>,
) -> Result<()> {
    // Opening the node fences the deep store's last owner, so a taken port must fail before that.
    let (listeners, protection) = options.exposure.listen()?;
    let (http, grpc) = (listeners.http.local_addr()?, listeners.grpc.local_addr()?);
    let addresses = Addresses { http, grpc, tls: protection.tls.is_some() };
    let cluster = options.membership.resolve(addresses, protection.tls.as_ref())?;
    let (health, stop) = (Health::default(), CancellationToken::new());
    let http = http::serve(health.clone(), listeners.http, protection.clone())?;
    let (http_handle, http) = (http.handle(), actix::spawn(http));
    let grpc = spawn_grpc(health.clone(), listeners.grpc, protection, stop.clone());
    info!(http = %addresses.http, grpc = %addresses.grpc, tls = addresses.tls, "recovering");
    // Lets the HTTP server start its threads before recovery can block this one.
    tokio::task::yield_now().await;

    let memory_bytes = match options.memory {
        Some(bytes) => bytes,
        None => available_memory().context("cannot tell how much memory there is (give --memory)")? / 2,
    };
    crate::allocator::fit(memory_bytes);
    let node = Node::open(NodeOptions {
        data_dir: data_dir.to_owned(),
        deep_store: options.deep_store,
        memory_bytes: memory_bytes.try_into()?,
        cluster,
        cache_bytes: options.cache,
        slow_query: options.slow_query,
    })
    .await?;
    tokio::spawn(crate::allocator::release_periodically());

    let mut signals = StopSignals::listen()?;
    health.set_recovered(node.clone());
    let addresses_file = data_dir.join(ADDRESSES_FILE);
    publish(addresses, &addresses_file).with_context(|| format!("cannot write {}", addresses_file.display()))?;
    info!(http = %addresses.http, grpc = %addresses.grpc, memory = %ByteSize(memory_bytes), "ready");

    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        outcome = beside(addresses) => outcome,
    };
    health.set_stopping();
    info!("stopping: finishing requests, then committing");
    actix::spawn(async move {
        signals.next().await;
        warn!("stopping at once: the next start reads again what was not committed");
        process::exit(1);
    });
    tokio::join!(tokio::time::sleep(options.stop_delay), node.hand_over());
    stop.cancel();
    let ((), http, grpc) = tokio::join!(http_handle.stop(true), http, grpc);
    fs::remove_file(addresses_file).ok();
    node.shutdown().await?;
    http?.context("the HTTP server failed")?;
    grpc?.context("the gRPC server failed")?;
    info!("stopped");
    outcome
}

/// gRPC has a thread to itself.
fn spawn_grpc(
    health: Health,
    listener: TcpListener,
    protection: Protection,
    stop: CancellationToken,
) -> oneshot::Receiver<Result<()>> {
    let (outcome, ended) = oneshot::channel();
    actix::Arbiter::new().spawn_fn(|| {
        actix::spawn(async { outcome.send(grpc::serve(health, listener, protection, stop.cancelled_owned()).await) });
    });
    ended
}

/// Whoever waits for the file never sees half of it.
fn publish(addresses: Addresses, file: &Path) -> io::Result<()> {
    let partial = file.with_extension("partial");
    fs::write(&partial, serde_json::to_vec(&addresses)?)?;
    fs::rename(partial, file)
}

fn size(text: &str) -> Result<u64> {
    let size: ByteSize = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(size >= SMALLEST_SIZE, "that is only {size}; give a unit, as in 4GiB");
    Ok(size.as_u64())
}

fn duration(text: &str) -> Result<Duration> {
    let parsed = match text.strip_suffix("ms") {
        Some(millis) => millis.parse().ok().map(Duration::from_millis),
        None => gamay_spec::time::parse_period(text),
    };
    parsed.context("give a time with its unit, as in 500ms, 10s or 2m")
}

/// The machine's memory, or the limit of this process's cgroup.
fn available_memory() -> Result<u64> {
    let (mut system, pid) = (System::new()?, sysinfo::Pid::from_u32(process::id()));
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let cgroups = [system.cgroup_limits(), system.process(pid).and_then(sysinfo::Process::cgroup_limits)];
    Ok(cgroups.into_iter().flatten().map(|cgroup| cgroup.total_memory).fold(system.total_memory(), u64::min))
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
