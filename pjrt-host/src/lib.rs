//! The host side of PJRT: a safe wrapper over its C API, plugin discovery, and the disk cache of executables.

mod ahead;
mod bundle;
mod cache;
mod choice;
mod device;
mod error;
mod gemm;
mod gpu;
mod handlers;
mod host;
mod local;
mod locate;
mod pjrt;
mod routines;
mod signals;
mod xla_flags;

pub use ahead::{Ahead, BUNDLE_VARIABLE, RECORD_VARIABLE, bundle_beside};
pub use bundle::Bundle;
pub use cache::{Cache, Origin, Usage};
pub use choice::{Choice, shards_from_env};
pub use device::{Device, Handle};
pub use error::{Error, Result};
pub use fxla_library::Team;
pub use gpu::Vendor;
pub use host::DefaultArithmetic;
pub use local::{Heap, InPlace, InPlaceExecutable, Prepared, Separate};
pub use locate::{cpu_plugin, setup_folder};
pub use pjrt::{Access, Buffer, Client, ClientOption, CompileOptions, Event, Executable, Flag, Plugin};
pub use signals::{HeldSignals, write_stderr};
