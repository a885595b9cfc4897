//! Starts a node with its interfaces, and stops them in order.

use std::io::{self, IsTerminal};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::{fs, process};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use gamay_actors::{Node, NodeOptions};
use serde::Serialize;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use crate::{grpc, http};

const ADDRESSES_FILE: &str = "addresses.json";
const SMALLEST_SIZE: ByteSize = ByteSize::mib(1);

#[derive(clap::Args)]
pub struct ServeOptions {
    /// Where commits are kept: a folder, or an s3://, gs:// or az:// URL [default: DIR/deep-store]
    #[arg(long, env = "GAMAY_DEEP_STORE", value_name = "URL", hide_env_values = true)]
    deep_store: Option<String>,
    /// The address of the HTTP API; port 0 takes a free one
    #[arg(long, env = "GAMAY_HTTP", value_name = "HOST:PORT", default_value = "127.0.0.1:9000")]
    http: String,
    /// The address of gRPC and Flight SQL; port 0 takes a free one
    #[arg(long, env = "GAMAY_GRPC", value_name = "HOST:PORT", default_value = "127.0.0.1:8090")]
    grpc: String,
    /// Memory for tables and queries, such as 4GiB [default: half of the machine's or the container's]
    #[arg(long, env = "GAMAY_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Disk space for local copies of a remote deep store's segments
    #[arg(long, env = "GAMAY_CACHE", value_name = "SIZE", value_parser = size, default_value = "100GiB")]
    cache: u64,
    /// What to log: a level such as `debug`, or a filter such as `warn,gamay_actors=debug`
    #[arg(long, env = "GAMAY_LOG", value_name = "FILTER")]
    log: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Addresses {
    pub http: SocketAddr,
    pub grpc: SocketAddr,
}

/// Serves until a signal comes or `beside`, which starts once the node is ready, ends.
pub fn run(
    data_dir: &Path,
    options: ServeOptions,
    default_log_level: &str,
    beside: impl AsyncFnOnce(Addresses) -> Result<()>,
) -> Result<()> {
    let filter = options.log.clone().unwrap_or_else(|| format!("warn,gamay={default_log_level}"));
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter).context("--log is no level or filter")?)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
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
    let (http_listener, grpc_listener) = (bind(&options.http, "--http")?, bind(&options.grpc, "--grpc")?);
    let addresses = Addresses { http: http_listener.local_addr()?, grpc: grpc_listener.local_addr()? };
    if !(addresses.http.ip().is_loopback() && addresses.grpc.ip().is_loopback()) {
        warn!("listening beyond loopback with no authentication: whoever can connect can read and drop tables");
    }

    let memory_bytes = match options.memory {
        Some(bytes) => bytes,
        None => available_memory().context("cannot tell how much memory there is (give --memory)")? / 2,
    };
    let node = Node::open(NodeOptions {
        data_dir: data_dir.to_owned(),
        deep_store: options.deep_store,
        memory_bytes: memory_bytes.try_into()?,
        cache_bytes: options.cache,
    })
    .await?;
    tokio::spawn(crate::allocator::release_periodically());

    let mut signals = StopSignals::listen()?;
    let stop = CancellationToken::new();
    let http = http::serve(node.clone(), http_listener)?;
    let (http_handle, http) = (http.handle(), actix::spawn(http));
    let grpc = spawn_grpc(node.clone(), grpc_listener, stop.clone());
    let addresses_file = data_dir.join(ADDRESSES_FILE);
    publish(addresses, &addresses_file).with_context(|| format!("cannot write {}", addresses_file.display()))?;
    info!(http = %addresses.http, grpc = %addresses.grpc, memory = %ByteSize(memory_bytes), "ready");

    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        outcome = beside(addresses) => outcome,
    };
    info!("stopping: finishing requests, then committing");
    actix::spawn(async move {
        signals.next().await;
        warn!("stopping at once: the next start reads again what was not committed");
        process::exit(1);
    });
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
fn spawn_grpc(node: Node, listener: TcpListener, stop: CancellationToken) -> oneshot::Receiver<Result<()>> {
    let (outcome, ended) = oneshot::channel();
    actix::Arbiter::new().spawn_fn(|| {
        actix::spawn(async { outcome.send(grpc::serve(node, listener, stop.cancelled_owned()).await) });
    });
    ended
}

fn bind(address: &str, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on `{address}` (choose another with {flag})"))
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
