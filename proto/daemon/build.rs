//! Generates the protocol's server, over `fxla-remote`'s messages, and the descriptors that gRPC's reflection serves.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../fxla.proto");
    let files = protox::compile(["fxla.proto"], [".."])?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("fxla.bin"), files.encode_to_vec())?;
    let server = tonic_prost_build::configure().build_client(false).extern_path(".fxla.v1", "::fxla_remote::wire");
    Ok(server.compile_fds(files)?)
}
