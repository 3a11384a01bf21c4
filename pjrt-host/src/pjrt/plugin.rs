//! Loading a plugin, and calling through its table of functions.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::{sys, text};
use crate::environment::{self, with_variable};
use crate::error::loaders_words;
use crate::host::DefaultArithmetic;
use crate::{Error, Result};

/// A plugin's table of functions. An older plugin's table is shorter than the header's, so it is never read whole.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Api(pub(super) *const sys::PJRT_Api);

// SAFETY: the table is constant and lives as long as the process.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

impl Api {
    /// # Safety
    /// `offset` is that of a table entry that takes `Args`, and `args` is valid for it.
    pub(super) unsafe fn invoke<Args>(self, call: &'static str, offset: usize, args: &mut Args) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.invoke_in(self.0.cast(), call, offset, args) }
    }

    /// # Safety
    /// As for `invoke`, in any of this plugin's tables. Each starts with its own size.
    pub(super) unsafe fn invoke_in<Args>(
        self,
        table: *const usize,
        call: &'static str,
        offset: usize,
        args: &mut Args,
    ) -> Result<()> {
        type Entry<Args> = Option<unsafe extern "C" fn(*mut Args) -> *mut sys::PJRT_Error>;
        // SAFETY: the entry is read only if the table reaches that far; the rest is the caller's promise.
        unsafe {
            let entry = if offset < *table { *table.byte_add(offset).cast::<Entry<Args>>() } else { None };
            let error = entry.ok_or(Error::Unsupported(call))?(args);
            if error.is_null() { Ok(()) } else { Err(Error::Plugin { call, message: self.take_message(error) }) }
        }
    }

    /// # Safety
    /// `error` is this plugin's, and is not used again.
    #[cold]
    unsafe fn take_message(self, error: *mut sys::PJRT_Error) -> String {
        let struct_size = sys::PJRT_Error_Message_Args_STRUCT_SIZE as usize;
        let mut message = sys::PJRT_Error_Message_Args { struct_size, error, ..Default::default() };
        let struct_size = sys::PJRT_Error_Destroy_Args_STRUCT_SIZE as usize;
        let mut destroy = sys::PJRT_Error_Destroy_Args { struct_size, error, ..Default::default() };
        // SAFETY: every version's table starts with these two entries, and the message is copied before it is freed.
        unsafe {
            (*self.0).PJRT_Error_Message.inspect(|read| read(&mut message));
            let copy = text(message.message, message.message_size);
            (*self.0).PJRT_Error_Destroy.inspect(|free| free(&mut destroy));
            copy
        }
    }
}

/// A loaded PJRT plugin. It stays loaded until the process ends.
#[derive(Clone)]
pub struct Plugin {
    pub(super) api: Api,
    path: PathBuf,
    identity: String,
}

impl Plugin {
    pub fn load(path: &Path) -> Result<Self> {
        static INITIALISED: Mutex<Vec<Api>> = Mutex::new(Vec::new());
        let mut initialised = INITIALISED.lock().unwrap_or_else(PoisonError::into_inner);
        let failure = |reason: String| Error::Load { path: path.to_owned(), reason };
        // An absolute path keeps the loader from searching for a bare name.
        let path = std::path::absolute(path).map_err(|error| failure(error.to_string()))?;
        let identity = identify(&path).map_err(|error| failure(error.to_string()))?;
        let _arithmetic = DefaultArithmetic::enter();
        // SAFETY: whoever names a plugin vouches for its code; PJRT fixes the type of `GetPjrtApi`.
        let table = unsafe {
            // XLA reads its log level as it loads. Failures reach us as errors, so only a fatal one needs its log.
            let library = with_variable("TF_CPP_MIN_LOG_LEVEL", "3", || environment::load(&path));
            let library = std::mem::ManuallyDrop::new(library.map_err(|error| failure(loaders_words(&error)))?);
            let get = library.get::<unsafe extern "C" fn() -> *const sys::PJRT_Api>(b"GetPjrtApi\0");
            get.map_err(|_| failure("it does not export GetPjrtApi".into()))?()
        };
        if table.is_null() {
            return Err(failure("GetPjrtApi returned nothing".into()));
        }
        let plugin = Self { api: Api(table), path, identity };
        let (major, minor) = plugin.api_version();
        if major != sys::PJRT_API_MAJOR as i32 {
            return Err(failure(format!("its API is {major}.{minor}, and fxla speaks {}.x", sys::PJRT_API_MAJOR)));
        }
        if !initialised.contains(&plugin.api) {
            // SAFETY: the call has no arguments.
            unsafe { call!(plugin.api, PJRT_Plugin_Initialize {}) }?;
            initialised.push(plugin.api);
        }
        Ok(plugin)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    pub fn api_version(&self) -> (i32, i32) {
        // SAFETY: every version's table has this field.
        let version = unsafe { (*self.api.0).pjrt_api_version };
        (version.major_version, version.minor_version)
    }
}

/// Tells builds of a plugin apart, and not copies, without reading hundreds of megabytes. XLA's have no ELF build id,
/// but start with the addresses of their functions.
fn identify(path: &Path) -> std::io::Result<String> {
    let file = std::fs::File::open(path)?;
    let start = blake3::Hasher::new().update_reader((&file).take(1 << 20))?.finalize();
    Ok(format!("{} bytes, starting {:.16}", file.metadata()?.len(), start.to_hex()))
}
