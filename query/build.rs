//! Generates the gRPC service by which nodes scan for each other.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["scatter.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(files)?)
}
