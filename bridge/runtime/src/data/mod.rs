//! OpenMP's data environment, for a device with memory of its own.
//!
//! Each mapping has a *shadow*: host memory that stands for the device's copy. Inside a target region a variable's
//! address is its shadow's, so kernels find their buffers by address, and native code works on the device's data
//! once the mapping is *pinned* there. Until then a shadow is address space that nothing has touched.

mod abi;
mod api;
mod attachments;
mod counts;
mod declared;
mod directive;
mod entry;
mod host_loops;
mod icv;
mod mapping;
mod offsets;
mod raw;
mod region;
mod sections;
mod shadow;
mod spans;
mod table;

pub(crate) use mapping::Mapping;
pub(crate) use region::Region;
use table::table;

/// Our one device. The host's number is the next.
const OUR_DEVICE: i64 = 0;

/// Whether any of this host memory is mapped.
pub(crate) fn is_mapped(footprint: impl FnOnce() -> Option<fxla_ir::Footprint>) -> bool {
    !table::is_empty() && footprint().is_some_and(|footprint| table().present(&footprint).is_some())
}

/// Call before freeing the array at `address`, which may be mapped. False if the address is a shadow's.
pub(crate) fn release(address: i64) -> bool {
    table::is_empty() || {
        let mut table = table();
        table.forget(address..address + 1);
        table.with_shadow(address).is_none()
    }
}
