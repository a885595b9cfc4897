//! The `gamay` binary: the command line, and the HTTP and gRPC interfaces of a node.

mod cli;
mod grpc;
mod http;
mod serve;

use std::io;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each round of consuming segments then reuses the memory of the one before, which the kernel need not clear again.
const KEEP_FREED_MEMORY_MS: std::ffi::c_long = 4000;

fn main() -> ExitCode {
    #[allow(unsafe_code)]
    // SAFETY: options may be set while no other thread runs.
    unsafe {
        libmimalloc_sys::mi_option_set_default(libmimalloc_sys::mi_option_purge_delay, KEEP_FREED_MEMORY_MS);
    }
    match cli::Command::parse().run() {
        Err(error) if !is_closed_pipe(&error) => {
            cli::report(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// The reader of our output has seen enough, as in `gamay sql … | head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
