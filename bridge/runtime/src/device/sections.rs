//! Copies between a section of host memory and a device buffer. A strided section travels packed, and a kernel on
//! the device gathers or scatters it.

use std::ops::Range;

use fxla_bind::{Resident, section_copy};
use fxla_ir::{Footprint, Storage, Type};
use fxla_pjrt::{Handle, Variables};
use parking_lot::Mutex;

use super::{Failure, Transfer};
use crate::host::profile::{self, Activity};
use crate::host::window::Window;

const MAX_EXECUTABLES: usize = 256;
/// Once a buffer has this many kernels, a section of a new shape goes in pieces whose counts are powers of two, so
/// that changing shapes do not keep compiling.
const EXACT_SHAPES: usize = 16;

/// The kernels that gather or scatter a section, the most recently used first.
static EXECUTABLES: Mutex<Vec<(Shape, Handle)>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
struct Shape {
    unit: Type,
    /// The buffer's length, in units.
    length: i64,
    dims: Vec<(i64, i64)>,
    scatters: bool,
    is_exposed: bool,
}

impl Shape {
    fn new(at: &Resident, section: &Footprint, scatters: bool) -> Self {
        let unit = at.unit.unwrap_or(Type::I8);
        Self {
            unit,
            length: (at.span.end - at.span.start) / unit.bytes() as i64,
            dims: section.dims_in(unit),
            scatters,
            is_exposed: at.is_exposed,
        }
    }
}

/// `None` if the section goes in one piece.
fn split(at: &Resident, section: &Footprint, scatters: bool) -> Option<[Footprint; 2]> {
    let shape = Shape::new(at, section, scatters);
    let executables = EXECUTABLES.lock();
    let for_buffer = || executables.iter().map(|(known, _)| known).filter(|known| known.length == shape.length);
    if for_buffer().count() < EXACT_SHAPES || for_buffer().any(|known| *known == shape) {
        return None;
    }
    let dim = shape.dims.iter().position(|(_, count)| count.count_ones() > 1)?;
    let (stride, count) = shape.dims[dim];
    let bytes = shape.unit.bytes() as i64;
    let first = 1 << count.ilog2();
    Some([(0, first), (first, count - first)].map(|(skipped, count)| {
        let mut dims: Vec<_> = shape.dims.iter().map(|(stride, count)| (stride * bytes, *count)).collect();
        dims[dim].1 = count;
        Footprint::new(section.span().start + skipped * stride * bytes, bytes, dims)
    }))
}

/// Copies `section` into a buffer. Adding `distance` to an address in the section gives one in the buffer's span.
/// `bytes` gives each run of the section.
pub(crate) fn write<'a>(
    transfer: &Transfer,
    buffer: &Handle,
    at: &Resident,
    section: &Footprint,
    distance: i64,
    bytes: &dyn Fn(Range<i64>) -> &'a [u8],
) -> Result<(), Failure> {
    if let Some(pieces) = split(at, section, true) {
        return pieces.iter().try_for_each(|piece| write(transfer, buffer, at, piece, distance, bytes));
    }
    let unit = at.unit.unwrap_or(Type::I8);
    let packed = match section.is_contiguous() {
        true => transfer.upload(unit, bytes(section.span()))?,
        false => transfer.upload(unit, &section.runs().map(bytes).collect::<Vec<_>>().concat())?,
    };
    launch(transfer, [buffer.clone(), packed], at, section, distance, true)
}

/// The reverse of [`write`]. `section` lies in `host`.
pub(crate) fn read(
    transfer: &Transfer,
    buffer: &Handle,
    at: &Resident,
    section: &Footprint,
    distance: i64,
    host: &mut Window,
) -> Result<(), Failure> {
    if section.is_contiguous() {
        return transfer.read(
            buffer,
            (section.span().start + distance - at.span.start) as usize,
            host.get_mut(section.span()),
        );
    } else if let Some(pieces) = split(at, section, false) {
        return pieces.iter().try_for_each(|piece| read(transfer, buffer, at, piece, distance, host));
    }
    let mut packed = vec![0; section.size() as usize];
    let gathered = transfer.allocate(at.unit.unwrap_or(Type::I8), packed.len())?;
    launch(transfer, [buffer.clone(), gathered.clone()], at, section, distance, false)?;
    transfer.read(&gathered, 0, &mut packed)?;
    section.runs().fold(&packed[..], |packed, run| {
        let (these, rest) = packed.split_at((run.end - run.start) as usize);
        host.write(run.start, these);
        rest
    });
    Ok(())
}

fn launch(
    transfer: &Transfer,
    buffers: [Handle; 2],
    at: &Resident,
    section: &Footprint,
    distance: i64,
    scatters: bool,
) -> Result<(), Failure> {
    let shape = Shape::new(at, section, scatters);
    let unit = shape.unit;
    let mut executables = EXECUTABLES.lock();
    let executable = match executables.iter().position(|(known, _)| *known == shape) {
        Some(position) => executables.remove(position).1,
        None => {
            let mut kernel = section_copy(transfer.place.line, unit, shape.length, &shape.dims, scatters);
            if scatters && at.is_exposed {
                kernel.arrays[0].storage = Storage::Shared;
            }
            let activity = Activity::Compile { reason: "a section of a new shape" };
            profile::time(transfer.place, activity, || transfer.device.compile(kernel, 1))
                .map_err(|error| transfer.failure(error))?
                .0
        }
    };
    executables.insert(0, (shape, executable.clone()));
    executables.truncate(MAX_EXECUTABLES);
    drop(executables);
    let offset = (section.span().start + distance - at.span.start) / unit.bytes() as i64;
    transfer
        .device
        .launch(&executable, Variables::Buffers(&buffers), &[0, offset])
        .map_err(|error| transfer.failure(error))
}
