//! Compiles the protocol, without needing `protoc`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=fxla.proto");
    let files = protox::compile(["fxla.proto"], ["."])?;
    std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("fxla.bin"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(files)?)
}
