//! The `gamay` binary: the command line, and the HTTP and gRPC interfaces of a node.

mod allocator;
mod cli;
mod credentials;
mod exposure;
mod grpc;
mod health;
mod http;
mod logging;
mod membership;
mod serve;
mod tls;

use std::io;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    allocator::configure();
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
