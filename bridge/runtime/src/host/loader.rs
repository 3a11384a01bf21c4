//! Asks the dynamic loader where the program's calls go.

use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;

/// Whether `address` lies in a shared library, and calls of a procedure reach another file. `symbol` is flang's own.
pub(crate) fn is_overridden(symbol: &str, address: *const c_void) -> bool {
    // SAFETY: it only reads what the kernel gave the process.
    let program = file_at(std::ptr::without_provenance(unsafe { libc::getauxval(libc::AT_PHDR) } as usize));
    let Some(library) = file_at(address).filter(|own| Some(*own) != program) else { return false };
    // An external procedure is renamed for the linker, with an underscore unless `-fno-underscoring` is given.
    let called = match symbol.strip_prefix("_QP") {
        Some(name) => file_with(&format!("{name}_")).or_else(|| file_with(name)),
        None => file_with(symbol),
    };
    called.is_some_and(|called| called != library)
}

fn file_with(symbol: &str) -> Option<*mut c_void> {
    let symbol = CString::new(symbol).ok()?;
    // SAFETY: the name is a C string.
    file_at(unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) })
}

/// The start of the loaded file that holds an address.
fn file_at(address: *const c_void) -> Option<*mut c_void> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills `info` if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}
