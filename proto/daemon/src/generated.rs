//! The server's side of `fxla.proto`. The messages are in [`fxla_remote::wire`].

tonic::include_proto!("fxla.v1");

pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("fxla");
