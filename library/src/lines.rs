//! Runs a function on each line of a tensor along one dimension, through buffers that stay in cache.

use std::slice;

use num_traits::Zero;

use crate::team::{Team, divide};
use crate::tensor::{Dim, Tensor, zeros};

/// Strided lines are moved this many bytes abreast, so that whole cache lines are used.
const ABREAST: usize = 256;
/// Keeps the lines in a buffer off each other's cache sets.
const PADDING: usize = 8;

/// One pass over the lines along `dim`. Each is cut or padded with zeros to `length`.
pub(crate) struct Lines<'a> {
    pub from: &'a Tensor,
    pub to: &'a Tensor,
    pub dim: usize,
    pub length: usize,
}

impl Lines<'_> {
    /// `start` gives each thread the function that makes a line of the result. That function gets three
    /// slices: the input line where it lies, if it can be read there; a buffer, which otherwise holds the input line
    /// and may always be overwritten; and the output line.
    ///
    /// # Safety
    /// As for [`crate::apply`], with elements of `S` and `D`, and with equal extents in the other dimensions.
    pub unsafe fn run<S: Copy + Zero, D: Copy + Zero, F: FnMut(Option<&[S]>, &mut [S], &mut [D])>(
        &self,
        team: &dyn Team,
        start: impl Fn() -> F + Sync,
    ) {
        let (from, to) = (self.from.dims[self.dim], self.to.dims[self.dim]);
        let from = Dim { extent: from.extent.min(self.length), ..from };
        let others = (0..self.to.dims.len()).filter(|dim| *dim != self.dim && self.to.dims[*dim].extent > 1);
        let mut others: Vec<[Dim; 2]> = others.map(|dim| [self.from.dims[dim], self.to.dims[dim]]).collect();
        others.sort_by_key(|[from, to]| from.stride.abs().min(to.stride.abs()));
        let nearest = if others.is_empty() { [Dim { extent: 1, stride: 0 }; 2] } else { others.remove(0) };
        let is_direct = to.stride == 1 && self.to.address.is_multiple_of(align_of::<D>());
        let is_lent = is_direct
            && (from.stride, from.extent) == (1, self.length)
            && self.from.address != self.to.address
            && self.from.address.is_multiple_of(align_of::<S>());
        let abreast = if from.stride == 1 && is_direct { 1 } else { (ABREAST / size_of::<D>()).min(nearest[1].extent) };
        let outer: usize = others.iter().map(|[_, to]| to.extent).product();
        let lines = outer * nearest[1].extent;
        let longest = to.extent.max(self.length);

        divide(team, 40 * lines * longest, lines, |part, parts| {
            let mut transform = start();
            let pitch = longest.next_multiple_of(2 * PADDING) + PADDING;
            let mut inputs = zeros::<S>(abreast * pitch);
            let mut outputs = zeros::<D>(if is_direct { 0 } else { abreast * pitch });
            let (mut line, end) = (lines * part / parts, lines * (part + 1) / parts);
            while line < end {
                // Lent lines take no room, so they go on until the next change of stride.
                let count = if is_lent { end - line } else { abreast.min(end - line) };
                let count = count.min(nearest[1].extent - line % nearest[1].extent);
                let offset = |side: usize| {
                    let step = |(rest, offset): (usize, isize), dims: &[Dim; 2]| {
                        (rest / dims[1].extent, offset + (rest % dims[1].extent) as isize * dims[side].stride)
                    };
                    [&nearest].into_iter().chain(&others).fold((line, 0), step).1
                };
                let source = std::ptr::with_exposed_provenance::<S>(self.from.address).wrapping_offset(offset(0));
                let target = std::ptr::with_exposed_provenance_mut::<D>(self.to.address).wrapping_offset(offset(1));
                // SAFETY: the caller's promise. These lines are this thread's, and are read before they are stored.
                unsafe {
                    let strides = [[from.stride, nearest[0].stride], [1, pitch as isize]];

                    if !is_lent {
                        copy(source, inputs.as_mut_ptr(), [from.extent, count], strides);
                    }
                    for lane in 0..count {
                        let input = &mut inputs[if is_lent { 0 } else { lane * pitch }..];
                        let lent = is_lent.then(|| {
                            slice::from_raw_parts(source.offset(lane as isize * nearest[0].stride), self.length)
                        });
                        let output = match is_direct {
                            true => {
                                slice::from_raw_parts_mut(target.offset(lane as isize * nearest[1].stride), to.extent)
                            }
                            false => &mut outputs[lane * pitch..][..to.extent],
                        };
                        input[from.extent..self.length].fill(S::zero());
                        transform(lent, &mut input[..self.length], output);
                    }
                    if !is_direct {
                        copy(
                            outputs.as_ptr(),
                            target,
                            [to.extent, count],
                            [[1, pitch as isize], [to.stride, nearest[1].stride]],
                        );
                    }
                }
                line += count;
            }
        });
    }
}

/// Copies `lanes` lines. Each side has its strides along and across them.
///
/// # Safety
/// Both sides are live and apart.
pub(crate) unsafe fn copy<T>(
    from: *const T,
    to: *mut T,
    [length, lanes]: [usize; 2],
    [source, target]: [[isize; 2]; 2],
) {
    // SAFETY: the caller's promise.
    unsafe {
        if source[0] == target[0] && source[0].abs() == 1 && length > 0 {
            let lowest = source[0].min(0) * (length as isize - 1);
            for lane in 0..lanes as isize {
                let (from, to) = (from.offset(lowest + lane * source[1]), to.offset(lowest + lane * target[1]));
                to.cast::<u8>().copy_from_nonoverlapping(from.cast(), length * size_of::<T>());
            }
            return;
        }
        for along in 0..length as isize {
            for lane in 0..lanes as isize {
                let element = from.offset(along * source[0] + lane * source[1]).read_unaligned();
                to.offset(along * target[0] + lane * target[1]).write_unaligned(element);
            }
        }
    }
}
