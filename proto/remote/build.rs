//! Generates the protocol's messages and its client, without needing `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../fxla.proto");
    let files = protox::compile(["fxla.proto"], [".."])?;
    Ok(tonic_prost_build::configure().build_server(false).bytes(".").compile_fds(files)?)
}
