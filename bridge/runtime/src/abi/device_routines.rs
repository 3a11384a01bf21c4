//! OpenMP's device routines. The program is linked so that these come before libomp's, which know no device.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use fxla_ir::{Footprint, Type};
use fxla_pjrt::DefaultArithmetic;

use crate::data::icv::{Icv, OUR_DEVICE, is_host, is_offloading};
use crate::data::table::{FOREVER, Table, table};
use crate::data::{Mapping, declared};
use crate::device::Failure;
use crate::host::messages::{Place, guarded, warn};
use crate::host::window::Window;

const FAILED: c_int = -1;

/// What messages and the profile call the mappings that these routines make.
const ALLOCATED: &str = "memory from omp_target_alloc";
const ASSOCIATED: &str = "memory from omp_target_associate_ptr";

unsafe extern "C" {
    safe fn GOMP_taskwait();
}

/// Whether the device has memory of its own; `None` if there is no such device.
fn is_separate(device: c_int) -> Option<bool> {
    if is_host(device.into()) { Some(false) } else { (i64::from(device) == OUR_DEVICE).then(declared::has_two_copies) }
}

fn address(pointer: *const c_void) -> i64 {
    pointer.expose_provenance() as i64
}

fn pointer(address: Option<i64>) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address.unwrap_or(0) as usize)
}

/// Runs a routine that reports failure by its result, and says why it failed.
fn attempt<T>(routine: &'static str, run: impl FnOnce(Place) -> Result<T, Failure>) -> Option<T> {
    let place = Place { file: routine, line: 0 };
    let _arithmetic = DefaultArithmetic::enter();
    guarded(|| run(place).map_err(|failure| warn(Some(place), failure.cause)).ok())
}

/// Defines each inquiry under its C name, and under the one that Fortran uses without `bind(c)`. The second fills the
/// whole register, for callers whose default integer is wide.
macro_rules! inquiries {
    ($($routine:ident => $answer:expr,)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $routine() -> c_int {
            $answer
        }

        const _: () = {
            #[unsafe(export_name = concat!(stringify!($routine), "_"))]
            pub extern "C" fn fortran() -> i64 {
                let answer: c_int = $answer;
                answer.into()
            }
        };
    )*};
}

inquiries! {
    omp_get_num_devices => is_offloading().into(),
    omp_get_initial_device => is_offloading().into(),
    omp_is_initial_device => (!Icv::current().is_on_device).into(),
    omp_get_device_num => if Icv::current().is_on_device { OUR_DEVICE as c_int } else { is_offloading().into() },
    omp_get_default_device => Icv::current().default_device,
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_set_default_device(default_device: c_int) {
    Icv { default_device, ..Icv::current() }.set();
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_set_default_device_(&default_device: &c_int) {
    Icv { default_device, ..Icv::current() }.set();
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_is_present(host: *const c_void, device: c_int) -> c_int {
    let is_mapped = || table().present(&Footprint::new(address(host), 1, [])).is_some();
    is_separate(device).is_some_and(|is_separate| !is_separate || is_mapped()).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_is_accessible(_: *const c_void, _: usize, device: c_int) -> c_int {
    (is_separate(device) == Some(false)).into()
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_get_mapped_ptr(host: *const c_void, device: c_int) -> *mut c_void {
    let on_device = || {
        let mapping = table().present(&Footprint::new(address(host), 1, []))?;
        let start = attempt("omp_get_mapped_ptr", |place| table().expose(&mapping, place))?;
        Some(start + (address(host) - mapping.host.span().start))
    };
    pointer(is_separate(device).and_then(|is_separate| if is_separate { on_device() } else { Some(address(host)) }))
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_alloc(size: usize, device: c_int) -> *mut c_void {
    match is_separate(device).filter(|_| (1..1 << 48).contains(&size)) {
        None => pointer(None),
        // SAFETY: `malloc` takes any size.
        Some(false) => unsafe { libc::malloc(size) },
        Some(true) => pointer(attempt("omp_target_alloc", |place| {
            let mapping = Mapping::without_host(ALLOCATED, size.next_multiple_of(8) as i64, Type::F64);
            let mapping = Arc::new(mapping.map_err(Failure::before_storing)?);
            let mut table = table();
            let address = table.expose(&mapping, place)?;
            table.insert(mapping);
            Ok(address)
        })),
    }
}

/// # Safety
/// `memory` is null or came from [`omp_target_alloc`] for this device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_free(memory: *mut c_void, device: c_int) {
    match is_separate(device) {
        None => {}
        // SAFETY: the caller's promise.
        Some(false) => unsafe { libc::free(memory) },
        Some(true) => {
            let mut table = table();
            table.at_device_address(address(memory)).into_iter().for_each(|(mapping, _)| table.remove(&mapping));
        }
    }
}

/// The mapping that holds a range of a device's memory, and the range's start in its shadow. `None` for host memory.
fn on_device(start: i64, length: i64, device: c_int) -> Result<Option<(Arc<Mapping>, i64)>, Failure> {
    match is_separate(device) {
        None => Err(Failure::before_storing(format_args!("there is no device {device}"))),
        Some(is_separate) if !is_separate || length == 0 => Ok(None),
        Some(_) => {
            let found = table().at_device_address(start);
            let found = found.filter(|(mapping, shadow)| shadow + length <= mapping.shadow().end);
            found.map(Some).ok_or_else(|| Failure::before_storing("the range is not in memory of the device"))
        }
    }
}

/// Returns `memory`, or null after a failure.
///
/// # Safety
/// The range is valid on its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset(
    memory: *mut c_void,
    value: c_int,
    length: usize,
    device: c_int,
) -> *mut c_void {
    let start = address(memory);
    pointer(attempt("omp_target_memset", |place| {
        match on_device(start, length as i64, device)? {
            Some((mapping, shadow)) => mapping.lock().write(shadow, &vec![value as u8; length], place)?,
            // SAFETY: the caller's promise.
            None => unsafe { Window::new(start..start + length as i64) }.all_mut().fill(value as u8),
        }
        Ok(start)
    }))
}

/// # Safety
/// As for [`omp_target_memset`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memset_async(
    memory: *mut c_void,
    value: c_int,
    length: usize,
    device: c_int,
    dependences: c_int,
) -> *mut c_void {
    if dependences > 0 {
        GOMP_taskwait();
    }
    // SAFETY: the caller's promise.
    unsafe { omp_target_memset(memory, value, length, device) }
}

/// # Safety
/// Both ranges are valid on their devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy(
    to: *mut c_void,
    from: *const c_void,
    length: usize,
    to_offset: usize,
    from_offset: usize,
    to_device: c_int,
    from_device: c_int,
) -> c_int {
    let (to, from) = (address(to) + to_offset as i64, address(from) + from_offset as i64);
    let length = length as i64;
    let run = |place: Place| {
        let target = on_device(to, length, to_device)?;
        let source = on_device(from, length, from_device)?;
        // SAFETY: the caller's promise, and this is called only for a range on the host.
        let host = |start: i64| unsafe { Window::new(start..start + length) };
        match (source, target) {
            (None, None) => host(to).copy_from(to, &host(from), from..from + length),
            (None, Some((mapping, shadow))) => mapping.lock().write(shadow, host(from).all(), place)?,
            (Some((mapping, shadow)), target) => {
                let mut staged = vec![0; length as usize];
                mapping.lock().read(shadow, &mut staged, place)?;
                match target {
                    Some((mapping, shadow)) => mapping.lock().write(shadow, &staged, place)?,
                    None => host(to).write(to, &staged),
                }
            }
        }
        Ok(0)
    };
    attempt("omp_target_memcpy", run).unwrap_or(FAILED)
}

/// The copy is over when this returns, as OpenMP allows. Waiting for all child tasks meets any dependence.
///
/// # Safety
/// As for [`omp_target_memcpy`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_async(
    to: *mut c_void,
    from: *const c_void,
    length: usize,
    to_offset: usize,
    from_offset: usize,
    to_device: c_int,
    from_device: c_int,
    dependences: c_int,
) -> c_int {
    if dependences > 0 {
        GOMP_taskwait();
    }
    // SAFETY: the caller's promise.
    unsafe { omp_target_memcpy(to, from, length, to_offset, from_offset, to_device, from_device) }
}

/// # Safety
/// Each list has `rank` numbers, slowest dimension first, and both arrays are valid on their devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect(
    to: *mut c_void,
    from: *const c_void,
    element_bytes: usize,
    rank: c_int,
    volume: *const usize,
    to_offsets: *const usize,
    from_offsets: *const usize,
    to_extents: *const usize,
    from_extents: *const usize,
    to_device: c_int,
    from_device: c_int,
) -> c_int {
    if to.is_null() && from.is_null() {
        // That asks for the highest rank.
        return c_int::MAX;
    } else if rank < 1 {
        return FAILED;
    }
    // SAFETY: the caller's promise.
    let list = |numbers| unsafe { std::slice::from_raw_parts(numbers, rank as usize) };
    let volume = list(volume);
    let last = rank as usize - 1;
    let offset = |mut row: usize, offsets: &[usize], extents: &[usize]| {
        let mut offset = offsets[last];
        let mut stride = extents[last];
        for dim in (0..last).rev() {
            offset += (offsets[dim] + row % volume[dim]) * stride;
            row /= volume[dim];
            stride *= extents[dim];
        }
        offset * element_bytes
    };
    let copy_row = |row| {
        let (to_offset, from_offset) =
            (offset(row, list(to_offsets), list(to_extents)), offset(row, list(from_offsets), list(from_extents)));
        // SAFETY: the caller's promise.
        unsafe {
            omp_target_memcpy(to, from, volume[last] * element_bytes, to_offset, from_offset, to_device, from_device)
        }
    };
    (0..volume[..last].iter().product()).map(copy_row).find(|result| *result != 0).unwrap_or(0)
}

/// # Safety
/// As for [`omp_target_memcpy_rect`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_memcpy_rect_async(
    to: *mut c_void,
    from: *const c_void,
    element_bytes: usize,
    rank: c_int,
    volume: *const usize,
    to_offsets: *const usize,
    from_offsets: *const usize,
    to_extents: *const usize,
    from_extents: *const usize,
    to_device: c_int,
    from_device: c_int,
    dependences: c_int,
) -> c_int {
    if dependences > 0 {
        GOMP_taskwait();
    }
    // SAFETY: the caller's promise.
    unsafe {
        omp_target_memcpy_rect(
            to,
            from,
            element_bytes,
            rank,
            volume,
            to_offsets,
            from_offsets,
            to_extents,
            from_extents,
            to_device,
            from_device,
        )
    }
}

/// Makes host memory present for good, with an allocation as its device copy. A mapping has a whole buffer to itself,
/// so a part of an allocation will not do.
///
/// # Safety
/// The `size` bytes at `host` stay live while they are associated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn omp_target_associate_ptr(
    host: *const c_void,
    memory: *const c_void,
    size: usize,
    offset: usize,
    device: c_int,
) -> c_int {
    let section = Footprint::new(address(host), size as i64, []);
    let memory = address(memory) + offset as i64;
    let run = |place: Place| {
        let Some((old, shadow)) = on_device(memory, size as i64, device)? else {
            return Err(Failure::before_storing("the device has no memory of its own"));
        };
        let mut table = table();
        if old.name == ASSOCIATED && old.host == section {
            return Ok(0);
        } else if old.name != ALLOCATED || old.shadow() != (shadow..shadow + size as i64) || address(host) % 8 != 0 {
            let cause = "this takes the whole of what omp_target_alloc gave, and an address and size in multiples of 8";
            return Err(Failure::before_storing(cause));
        } else if table.holding(&section).is_some() {
            return Err(Failure::before_storing("the host memory is already mapped"));
        }
        // SAFETY: the caller's promise.
        let new = unsafe { Mapping::new(ASSOCIATED, section.clone(), section.span(), Some(Type::F64), false) };
        hand_over(&mut table, &old, new, place)?;
        let storage = table.holding(&section).expect("it was just mapped");
        table.add_item(storage, &section);
        table.items.keys_meeting(&section).into_iter().for_each(|item| table.items[item].count = FOREVER);
        Ok(0)
    };
    attempt("omp_target_associate_ptr", run).unwrap_or(FAILED)
}

#[unsafe(no_mangle)]
pub extern "C" fn omp_target_disassociate_ptr(host: *const c_void, device: c_int) -> c_int {
    let run = |place: Place| {
        let mut table = table();
        let old = table.present(&Footprint::new(address(host), 1, []));
        let old = old.filter(|old| old.name == ASSOCIATED && is_separate(device) == Some(true));
        let old = old.ok_or_else(|| Failure::before_storing("the address is not associated"))?;
        hand_over(&mut table, &old, Mapping::without_host(ALLOCATED, old.len(), Type::F64), place).map(|()| 0)
    };
    attempt("omp_target_disassociate_ptr", run).unwrap_or(FAILED)
}

/// Replaces a mapping with one that has its buffer, at the same address on the device.
fn hand_over(table: &mut Table, old: &Arc<Mapping>, new: Result<Mapping, String>, place: Place) -> Result<(), Failure> {
    let new = Arc::new(new.map_err(Failure::before_storing)?);
    let mut locked = old.lock();
    if locked.is_pinned() {
        return Err(Failure::before_storing("a running region is using the memory"));
    }
    new.lock().take_buffer(&mut locked);
    drop(locked);
    table.remove(old);
    table.expose(&new, place)?;
    table.insert(new);
    Ok(())
}
