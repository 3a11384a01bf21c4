//! What the Fortran module `fxla` calls outside kernels.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use fxla_ir::{Routine, Type};
use fxla_library::{Dim, Tensor};

use crate::host::descriptor::Descriptor;
use crate::host::messages::{Place, guarded, stop};
use crate::host::team::OpenMp;

thread_local! {
    /// The file and line of this thread's latest call of the module.
    static CALLER: Cell<Option<(&'static CStr, u32)>> = const { Cell::new(None) };
}

/// Comes before each call of the module.
///
/// # Safety
/// `file` is a constant C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_calling_from(file: *const c_char, line: i32) {
    // SAFETY: the caller's promise.
    CALLER.set(Some((unsafe { CStr::from_ptr(file) }, line as u32)));
}

fn fail(message: &str) -> ! {
    let caller = CALLER.get().map(|(file, line)| (file.to_string_lossy(), line));
    stop(caller.as_ref().map(|(file, line)| Place { file, line: *line }), message)
}

/// # Safety
/// `message` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_fail(message: *const c_char) -> ! {
    // SAFETY: the caller's promise.
    fail(&unsafe { CStr::from_ptr(message) }.to_string_lossy())
}

#[unsafe(no_mangle)]
pub extern "C" fn fxla_require_memory(matrix: *const c_void) {
    if matrix.is_null() {
        fail("there is no memory for this matrix, which keeps its structure only in a lifted `matmul`");
    }
}

/// # Safety
/// `b`, `x` and, unless it is null, `a` are descriptors of contiguous arrays of reals or complex numbers of this kind.
/// `x` is apart from the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxla_apply(routine: i32, dim: i32, kind: i32, a: *mut c_void, b: *mut c_void, x: *mut c_void) {
    guarded(|| {
        let tensor = |descriptor| {
            // SAFETY: the caller's promise.
            let descriptor = unsafe { Descriptor::new(descriptor) };
            let bytes = descriptor.element_bytes();
            let real = if kind == 4 { Type::F32 } else { Type::F64 };
            let view = descriptor.elements();
            let own = |dim: &fxla_ir::Dim| Dim { extent: dim.extent as usize, stride: (dim.stride / bytes) as isize };
            let mut dims: Vec<Dim> = view.dims.iter().map(own).collect();
            dims.swap(0, (dim - 1).max(0) as usize);
            Tensor {
                address: view.address as usize,
                element: if bytes > kind.into() { real.complex() } else { real },
                dims,
            }
        };
        let operands: Vec<Tensor> = [a, b].into_iter().filter(|operand| !operand.is_null()).map(tensor).collect();
        let result = tensor(x);
        let rank = if dim > 0 { 1 } else { result.dims.len() };
        // SAFETY: the caller's promise.
        let outcome = unsafe { fxla_library::apply(Routine::ALL[routine as usize], rank, &operands, &result, &OpenMp) };
        outcome.unwrap_or_else(|cause| fail(&cause));
    });
}
