//! The host side of PJRT: a safe wrapper over its C API, plugin discovery, the disk cache of executables, the
//! [`Device`] trait, and the devices of this machine.

mod ahead;
mod bundle;
mod cache;
mod choice;
mod device;
mod environment;
mod error;
mod gemm;
mod gpu;
mod handlers;
mod host;
mod local;
mod locate;
mod loops;
mod observer;
mod pjrt;
mod routines;
mod signals;
mod threads;
mod uncached;
mod xla_flags;

pub use ahead::{Ahead, BUNDLE_VARIABLE, RECORD_VARIABLE, bundle_beside};
pub use bundle::Bundle;
pub use cache::{Cache, Usage};
pub use choice::{Choice, shards_from_env};
pub use device::{Device, Handle, Home, HostAddresses, LoopLaunch, Object, Origin, OwnMemory, Variables};
pub use error::{Error, Result, Source};
pub use gpu::{GpuCompiler, Vendor};
pub use host::DefaultArithmetic;
pub use local::{Heap, InPlace, LoopPlan, LoopStage, Mail, Separate};
pub use locate::{cpu_plugin, setup_folder};
pub use loops::{LocalMemory, LoopRunner};
pub use observer::{Happening, Observer};
pub use pjrt::{Access, Buffer, Client, ClientOption, CompileOptions, Event, Executable, Flag, Plugin, Topology};
pub use signals::{HeldSignals, write_stderr};
