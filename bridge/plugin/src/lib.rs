//! The pass that runs inside flang: it finds regions, has them lifted, and rewrites the host code around them.
//! This file has the entry points that `front_end/` calls. Those that return `bool` return false if the compile must
//! fail. Start reading at `pass.rs`.
//!
//! The modules are in layers, lowest first. A module imports only from those that are listed before it.
//! Below them all is the crate `fxla-fir`, which reads and edits operations.
//!
//! | Layer | Modules | Knows of |
//! |---|---|---|
//! | Services | `options`, `panics`, `diagnostics`, `prescan`, `functions`, `captures`, `entity`, `repetition`, `mend`, `alignment`, `runtime`, `turns` | One job each; no regions |
//! | Host OpenMP | `omp`, `region` | The host's constructs, and which of them are regions |
//! | Device directives | `constructs`, `mapping`, `target`, `teams`, `lowering` | Reading directives, and lowering them to host code |
//! | Lifting | `remarks`, `lifting`, `procedures` | Turning regions and pure procedures into kernels |
//! | Host code | `spans`, `guard`, `workshare`, `sharing`, `rewrite`, `native`, `module_calls`, `host_loops` | What runs around and instead of kernels |
//! | Device code | `device_code` | The loop form of `target` constructs and their callees |
//! | Drivers | `pass`, `translate` | The order of work |

mod alignment;
mod captures;
mod constructs;
mod device_code;
mod diagnostics;
mod entity;
mod functions;
mod guard;
mod host_loops;
mod lifting;
mod lowering;
mod mapping;
mod mend;
mod module_calls;
mod native;
mod omp;
mod options;
mod panics;
mod pass;
mod prescan;
mod procedures;
mod region;
mod remarks;
mod repetition;
mod rewrite;
mod runtime;
mod sharing;
mod spans;
mod target;
mod teams;
mod translate;
mod turns;
mod workshare;

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fxla_abi::report::Report;
use fxla_fir::{Op, Place};

use crate::diagnostics::Diagnostics;
use crate::lifting::automatic;
use crate::options::Options;

/// The directives that [`fxla_scan_source`] found.
#[repr(C)]
pub struct Scan {
    /// The first `workdistribute` directive, or null.
    first_region: *const u8,
    has_device_directive: bool,
}

/// Reads the directives in prescanned source.
///
/// # Safety
/// `cooked` points to `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_scan_source(cooked: *const u8, length: usize) -> Scan {
    // SAFETY: the caller's promise.
    let cooked = if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(cooked, length) } };
    let first_region = prescan::find_workdistribute(cooked).map_or(std::ptr::null(), <[u8]>::as_ptr);
    Scan { first_region, has_device_directive: prescan::has_device_directive(cooked) }
}

/// Warns that a file has `workdistribute` regions, the first at this place, and is compiled without OpenMP.
///
/// # Safety
/// `file` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_warn_openmp_is_off(
    options: Options,
    file: *const c_char,
    line: u32,
    column: u32,
) -> bool {
    // SAFETY: the caller's promise.
    let file = unsafe { CStr::from_ptr(file) }.to_string_lossy().into_owned();
    Diagnostics::collect(options, |diagnostics| {
        let message = "OpenMP is off, so this file's workdistribute regions will not run on XLA; add -fopenmp";
        if !automatic::is_on() {
            diagnostics.warn(&Place { file, line, column }, message);
        }
        Ok(())
    })
}

/// Repairs a module that flang has just lowered, before anything verifies it or converts its `do concurrent` loops.
///
/// # Safety
/// `module` is an `mlir::Operation` that nothing else uses during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_mend_lowering(module: *mut c_void, offloads_concurrent_loops: bool) -> bool {
    // SAFETY: the caller's promise.
    let module = unsafe { Op::from_pointer(module) };
    let mend = || {
        mend::reductions::rename_all(module);
        if offloads_concurrent_loops {
            constructs::concurrent::enclose_all(module);
        }
    };
    panics::contain(mend).inspect_err(|bug| eprintln!("error: {bug}")).is_ok()
}

/// Prepares a module for code generation.
///
/// # Safety
/// `module` is an `mlir::Operation` that nothing else uses during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_rewrite_module(options: Options, module: *mut c_void) -> bool {
    // SAFETY: the caller's promise.
    let module = unsafe { Op::from_pointer(module) };
    Diagnostics::collect(options, |diagnostics| pass::run(module, options, diagnostics, None))
}

/// Writes a module's regions and kernels to `path`, as JSON. With `as_compiled` they are the ones that a compile
/// makes, and otherwise the ones for `fxla translate`.
///
/// # Safety
/// `module` is an `mlir::Operation` that nothing else uses during the call, and `path` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_report_module(
    options: Options,
    module: *mut c_void,
    path: *const c_char,
    as_compiled: bool,
) -> bool {
    // SAFETY: the caller's promise.
    let (module, path) = unsafe { (Op::from_pointer(module), CStr::from_ptr(path)) };
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    Diagnostics::collect(options, |diagnostics| {
        let mut report = Report::default();
        if as_compiled {
            pass::run(module, options, diagnostics, Some(&mut report))?;
        } else {
            report = translate::report(module, options, diagnostics)?;
        }
        let json = serde_json::to_vec(&report).map_err(|error| error.to_string())?;
        std::fs::write(path, json).map_err(|error| format!("cannot write the report to '{}': {error}", path.display()))
    })
}
