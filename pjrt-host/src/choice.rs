//! From `FXLA_DEVICE` to a working client.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use fxla_stablehlo::Shards;

use crate::environment::with_variable;
use crate::signals::warn;
use crate::{Client, ClientOption, Error, Plugin, Result, Vendor, cpu_plugin, handlers, xla_flags};

/// A value of `FXLA_DEVICE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A working GPU, else the CPU.
    Auto,
    Cpu,
    /// The CPU plugin, to be used as if its memory were its own.
    CpuDiscrete,
    Gpu(Vendor),
    Plugin(PathBuf),
    /// A `grpc://` or `grpcs://` address.
    Remote(String),
}

impl Choice {
    pub fn from_env() -> Result<Self> {
        Self::parse(&std::env::var_os("FXLA_DEVICE").unwrap_or_default())
    }

    pub fn parse(value: &OsStr) -> Result<Self> {
        let text = value.to_string_lossy();
        Ok(match text.trim().to_lowercase().as_str() {
            "" | "auto" => Self::Auto,
            "cpu" => Self::Cpu,
            "cpu-discrete" => Self::CpuDiscrete,
            "cuda" => Self::Gpu(Vendor::Cuda),
            "rocm" => Self::Gpu(Vendor::Rocm),
            url if url.starts_with("grpc://") || url.starts_with("grpcs://") => Self::Remote(text.trim().into()),
            path if !path.contains("://") && (path.contains('/') || path.ends_with(".so")) => {
                Self::Plugin(value.into())
            }
            _ => return Err(Error::UnknownDevice(text.into())),
        })
    }

    /// Whether this names the CPU, working in the program's own memory.
    pub fn is_cpu(&self) -> bool {
        match self {
            Self::Plugin(path) => path.file_name().unwrap_or_default().to_string_lossy().contains("cpu"),
            _ => *self == Self::Cpu,
        }
    }

    /// The GPU to try, if any. This does not load XLA.
    pub fn gpu(&self) -> Option<Vendor> {
        match self {
            Self::Auto => Vendor::ALL.into_iter().find(|vendor| vendor.has_driver() && vendor.is_installed()),
            Self::Gpu(vendor) => Some(*vendor),
            _ => None,
        }
    }

    /// Loads the plugin and starts its client. A CPU client has one device for each of `threads`, a GPU client one.
    pub fn open(&self, threads: usize) -> Result<Client> {
        self.open_several(threads, Shards(1))
    }

    /// As `open`, with a device for each shard at least.
    pub fn open_several(&self, threads: usize, Shards(cards): Shards) -> Result<Client> {
        let threads = threads.max(cards);
        match self {
            Self::Auto => match self.gpu().or_else(Vendor::with_usable_card).map(|vendor| vendor.open(None, cards)) {
                Some(Ok(client)) => Ok(client),
                // A job that was given no card is not a fault.
                None | Some(Err(Error::NoGpu(_))) => Self::Cpu.open(threads),
                Some(Err(fault)) => {
                    warn(format_args!("the GPU cannot be used: {fault}; using the CPU"));
                    Self::Cpu.open(threads)
                }
            },
            Self::Cpu | Self::CpuDiscrete => open_cpu(&cpu_plugin()?, threads),
            Self::Gpu(vendor) => vendor.open(None, cards),
            // Plugins refuse options that they do not know, and only a client tells its platform.
            Self::Plugin(path) => match path.file_name().unwrap_or_default().to_string_lossy() {
                name if name.contains("cpu") => open_cpu(path, threads),
                name => match Vendor::ALL.into_iter().find(|vendor| name.contains(vendor.name())) {
                    Some(vendor) => vendor.open(Some(path), cards),
                    None => xla_flags::with_known(path, &[], &[], || start(path, &[])),
                },
            },
            Self::Remote(address) => Err(Error::Other(format!("{address} is not on this machine"))),
        }
    }
}

/// How many devices a large array is spread over.
pub fn shards_from_env() -> Result<Shards> {
    let value = std::env::var_os("FXLA_SHARDS").unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(Shards(1)),
        text => {
            text.parse().ok().filter(|count| (1..=64).contains(count)).map(Shards).ok_or(Error::BadShards(text.into()))
        }
    }
}

/// LLVM unrolls a loop of up to about 40 trips before it can vectorise it, and then leaves a reduction scalar. An LLVM
/// that lacks this option ends the process at the first compile.
const SHORT_UNROLLING: &str = "--xla_backend_extra_options=-unroll-full-max-count=12";

fn open_cpu(path: &Path, threads: usize) -> Result<Client> {
    let threads = threads.max(1);
    let options = [("cpu_device_count", ClientOption::Int(threads as i64))];
    // Otherwise each of a node's MPI ranks gets pools as large as the node.
    let start = || with_variable("PJRT_NPROC", &threads.to_string(), || start(path, &options));
    xla_flags::with_known(path, &[SHORT_UNROLLING], &["--xla_gpu_", "--xla_tpu_"], start)
}

fn start(path: &Path, options: &[(&str, ClientOption)]) -> Result<Client> {
    let plugin = &Plugin::load(path)?;
    let client = Client::new(plugin, options)?;
    if client.is_cpu() {
        handlers::register(plugin)?;
    }
    Ok(client)
}
