//! Estimates a kernel's work on the host. The guard compares the estimate with a threshold before it calls the runtime.

use std::collections::BTreeMap;

use fxla_fir::types::Form;
use fxla_ir::{Action, ArrayId, Binary, Kernel, Op, Range, Value};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::root::Root;
use super::writer::Writer;
use crate::fir::{Node, Ssa};

/// Stands for work that the host cannot count, which leaves the choice to the runtime.
const UNKNOWN: i64 = i64::MAX;

/// The most operations in an extent that is worth evaluating in a guard.
const LONGEST_EXTENT: usize = 200;

/// Writes code ahead of `before` that counts the points of all the kernel's loop nests.
pub fn estimate_work(kernel: &Kernel, roots: &[Option<Root>], before: Node) -> Ssa {
    let stores = kernel.statements.iter().filter_map(|statement| match &statement.action {
        Action::Store(store) => Some(store.array),
        _ => None,
    });
    let mut host =
        Host { kernel, roots, stored: stores.collect(), writer: Writer::before(before), known: FxHashMap::default() };
    host.total().unwrap_or_else(|| host.writer.constant(UNKNOWN, "i64"))
}

/// Each set of extents among the kernel's loop nests, with the number of nests that have those extents.
fn nests(kernel: &Kernel) -> BTreeMap<Vec<Value>, i64> {
    let graph = &kernel.graph;
    let mut nests = BTreeMap::new();
    for statement in &kernel.statements {
        let Action::Store(store) = &statement.action else { continue };
        let reductions = graph.reachable(store.values()).into_iter().filter_map(|value| match graph.op(value) {
            Op::Reduce(_, over, _) => Some((graph.free(value), over)),
            Op::Apply(apply) => Some((&[][..], &apply.operands[0].0)),
            _ => None,
        });
        let loops = reductions.chain([(&[][..], &store.over)]).collect_vec();
        let ranges = loops.iter().flat_map(|(_, over)| *over);
        let extents: FxHashMap<_, _> = ranges.map(|&Range { var, extent }| (var, extent)).collect();
        for (outer, over) in loops {
            let outer = outer.iter().filter_map(|var| extents.get(var).copied());
            *nests.entry(outer.chain(over.iter().map(|range| range.extent)).sorted().collect()).or_default() += 1;
        }
    }
    nests
}

/// Evaluates a kernel's integers on the host, all as `i64`.
struct Host<'a> {
    kernel: &'a Kernel,
    roots: &'a [Option<Root>],
    /// The arrays that the kernel stores to, whose contents the host cannot know in advance.
    stored: FxHashSet<ArrayId>,
    writer: Writer,
    known: FxHashMap<Value, Ssa>,
}

impl<'a> Host<'a> {
    fn total(&mut self) -> Option<Ssa> {
        let mut total = self.writer.constant(0, "i64");
        for (extents, count) in nests(self.kernel) {
            let mut points = self.writer.constant(count, "i64");
            for extent in extents {
                let extent = self.extent(extent)?;
                points = self.writer.value("arith.muli", &[points, extent], "i64");
            }
            total = self.writer.value("arith.addi", &[total, points], "i64");
        }
        Some(total)
    }

    fn extent(&mut self, extent: Value) -> Option<Ssa> {
        let parts = self.kernel.graph.reachable_through([extent], |value| !self.known.contains_key(&value));
        if parts.len() > LONGEST_EXTENT {
            return None;
        }
        for part in parts {
            if !self.known.contains_key(&part) {
                let value = self.integer(part)?;
                self.known.insert(part, value);
            }
        }
        Some(self.known[&extent])
    }

    /// Evaluates one operation, whose inputs are already in `known`.
    fn integer(&mut self, value: Value) -> Option<Ssa> {
        let graph = &self.kernel.graph;
        if !graph.ty(value).is_integer() {
            return None;
        }
        Some(match *graph.op(value) {
            Op::Const(n) => self.writer.constant(n.as_i64(), "i64"),
            Op::Convert(_, a) => self.known[&a],
            Op::Lower(array, dim) => self.bound(array, dim, 0)?,
            Op::Extent(array, dim) => self.bound(array, dim, 1)?,
            Op::Load(array, _, ref subscripts) if subscripts.is_empty() && !self.stored.contains(&array) => {
                let root = self.root(array)?;
                let value = match (root.ty.form, self.writer.reach(root).0) {
                    (Form::Value, value) => value,
                    (Form::Address, address) => self.writer.load(address),
                    _ => return None,
                };
                self.writer.convert(value, "i64")
            }
            Op::Binary(op, a, b) => {
                let name = match op {
                    Binary::Add => "arith.addi",
                    Binary::Sub => "arith.subi",
                    Binary::Mul => "arith.muli",
                    Binary::Min => "arith.minsi",
                    Binary::Max => "arith.maxsi",
                    Binary::Div => return Some(self.quotient(self.known[&a], self.known[&b], graph.as_int(b))),
                    _ => return None,
                };
                self.writer.value(name, &[self.known[&a], self.known[&b]], "i64")
            }
            _ => return None,
        })
    }

    /// A division that cannot trap, even by a stride of zero.
    fn quotient(&self, a: Ssa, b: Ssa, constant: Option<i64>) -> Ssa {
        let writer = &self.writer;
        if constant.is_some_and(|n| n != 0) {
            return writer.value("arith.divsi", &[a, b], "i64");
        }
        let divisor = writer.value("arith.maxui", &[b, writer.constant(1, "i64")], "i64");
        writer.value("arith.divsi", &[a, divisor], "i64")
    }

    /// The root of an array, if the variable is certain to exist.
    fn root(&self, array: ArrayId) -> Option<&'a Root> {
        self.roots[array.0 as usize]
            .as_ref()
            .filter(|root| !root.optional && root.path.is_empty() && root.loops.is_empty())
    }

    /// A dimension's lower bound (0) or extent (1).
    fn bound(&mut self, array: ArrayId, dim: u8, which: usize) -> Option<Ssa> {
        let root = self.root(array)?;
        let (value, shape) = self.writer.reach(root);
        let bound = match root.ty.form {
            Form::Descriptor => self.writer.bounds(value, dim)[which],
            Form::DescriptorAddress => self.writer.bounds(self.writer.load(value), dim)[which],
            Form::Address | Form::Value => match (shape?.definition()?, usize::from(dim)) {
                (shape, dim) if shape.is("fir.shape_shift") => shape.operand(2 * dim + which),
                (shape, dim) if shape.is("fir.shape") && which == 1 => shape.operand(dim),
                _ => return None,
            },
        };
        Some(self.writer.convert(bound, "i64"))
    }
}
