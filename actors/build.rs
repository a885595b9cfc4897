//! Generates the gRPC services that nodes offer each other.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(["peer.proto"], ["proto"])?)?)
}
