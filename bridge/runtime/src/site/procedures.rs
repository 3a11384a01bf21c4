//! The kernels in object files, and the pure procedures from other files that they call.
//!
//! Invariant: a `Code` or a `Record` is a constant that the plugin wrote, and lasts as long as the sites that name it.

use std::collections::HashMap;
use std::ffi::c_void;

use fxla_ir::demangle;
use fxla_ir::{DecodeError, Kernel};

use crate::host::loader::is_overridden;
use crate::host::messages::guarded;

/// An encoded kernel in an object file.
#[repr(C)]
pub(crate) struct Code {
    kernel: *const u8,
    kernel_bytes: i64,
    /// A weak reference for each of the kernel's callees that is left to link.
    callees: *const *const Record,
    callee_count: i64,
}

/// A pure procedure. The record is followed by the kernel or, if lifting failed, by the reason.
#[repr(C)]
#[derive(Clone, Copy)]
struct Record {
    variables: Option<Supply>,
    callees: *const *const Record,
    callee_count: i64,
    kernel_bytes: i64,
}

/// Calls its first argument, once, with its second and the variables of the procedure's kernel.
type Supply = unsafe extern "C" fn(Receive, *mut c_void);
type Receive = unsafe extern "C" fn(*mut c_void, *const *mut c_void);

/// The source of some of a linked kernel's variables.
pub(crate) struct Provider {
    supply: Supply,
    pub count: usize,
}

impl Code {
    pub fn new(kernel: &'static [u8]) -> Self {
        Self { kernel: kernel.as_ptr(), kernel_bytes: kernel.len() as i64, callees: std::ptr::null(), callee_count: 0 }
    }

    pub fn decode(&self) -> Result<Kernel, String> {
        // SAFETY: the invariant.
        let bytes = unsafe { std::slice::from_raw_parts(self.kernel, self.kernel_bytes as usize) };
        Kernel::decode(bytes).map_err(|error| match error {
            DecodeError::NotAKernel => String::from_utf8_lossy(bytes).into_owned(),
            other => other.to_string(),
        })
    }

    /// What the linker found for each callee. `kernel` is what [`Self::decode`] gave.
    fn records(&self, kernel: &Kernel) -> Result<Vec<(String, Option<Supply>, Self)>, String> {
        let mut records = Vec::new();
        for (position, symbol) in kernel.callees.iter().enumerate() {
            // SAFETY: the invariant.
            let record = (position < self.callee_count as usize).then(|| unsafe { *self.callees.add(position) });
            if is_overridden(symbol, record.map_or(self.kernel.cast(), <*const Record>::cast)) {
                let name = demangle(symbol).unwrap_or(symbol);
                return Err(format!("`{name}` is in a shared library, and the program overrides it"));
            }
            if let Some(address) = record.filter(|address| !address.is_null()) {
                // SAFETY: the invariant.
                let Record { variables, callees, callee_count, kernel_bytes } = unsafe { *address };
                let kernel = address.wrapping_add(1).cast();
                records.push((symbol.clone(), variables, Self { kernel, kernel_bytes, callees, callee_count }));
            }
        }
        Ok(records)
    }

    /// Inlines all that `kernel` calls, directly or not. `kernel` is what [`Self::decode`] gave.
    pub fn link(&self, kernel: Kernel) -> Result<(Kernel, Vec<Provider>), String> {
        let mut procedures = Vec::new();
        let mut providers = Vec::new();
        let mut pending = self.records(&kernel)?;
        let mut refusals = HashMap::new();
        while let Some((symbol, variables, code)) = pending.pop() {
            if refusals.contains_key(&symbol) {
                continue;
            }
            let procedure = code.decode();
            refusals.insert(symbol.clone(), procedure.as_ref().err().cloned());
            if let Ok(procedure) = procedure {
                pending.extend(code.records(&procedure)?);
                providers.extend(variables.map(|supply| Provider { supply, count: procedure.variables().count() }));
                procedures.push((symbol, procedure));
            }
        }
        let linked = kernel.link(&procedures).map_err(|error| {
            let name = demangle(error.symbol()).unwrap_or(error.symbol());
            match refusals.get(error.symbol()) {
                Some(Some(reason)) => format!("`{name}` cannot be lifted: {reason}"),
                _ => format!("`{name}` {error}"),
            }
        })?;
        Ok((linked, providers))
    }
}

/// Calls `run` with the providers' variables after `pointers`. Their descriptors last only as long as that call.
pub(crate) fn with_variables(
    providers: &[Provider],
    mut pointers: Vec<*mut c_void>,
    run: &dyn Fn(Vec<*mut c_void>) -> bool,
) -> bool {
    type Next<'n> = &'n mut dyn FnMut(*const *mut c_void);
    unsafe extern "C" fn receive(next: *mut c_void, variables: *const *mut c_void) {
        // SAFETY: this is the pointer that was passed below.
        guarded(|| unsafe { (*next.cast::<Next>())(variables) });
    }
    let Some((provider, rest)) = providers.split_first() else { return run(pointers) };
    let mut ran = false;
    let mut next: Next = &mut |variables| {
        // SAFETY: the invariant: the list has an entry for each variable of the procedure's kernel.
        pointers.extend((0..provider.count).map(|position| unsafe { *variables.add(position) }));
        ran = with_variables(rest, std::mem::take(&mut pointers), run);
    };
    // SAFETY: the invariant.
    unsafe { (provider.supply)(receive, (&raw mut next).cast()) };
    ran
}
