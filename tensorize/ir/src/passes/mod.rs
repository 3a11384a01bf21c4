//! Rewrites of specialised kernels. Each keeps the interpreter's answer.

mod complex;
mod hoist;
mod lower;
mod routines;
mod separate;
mod simplify;

pub(crate) use hoist::{Gemm, Matrix, hoist};
pub(crate) use lower::{combine, from_key, is_extremum, key_extrema, lower, opaque, to_key, units_of};
pub(crate) use routines::{Isolated, isolate_routines};
pub(crate) use separate::{Rolling, hazards, separate};
pub(crate) use simplify::{decide_comparisons, simplify};

use crate::{Action, Apply, ArrayId, Binary, Kernel, Op, Range, Statement, Storage, Store, Type, Value};

pub type Pass = fn(&mut Kernel);

/// The passes before the tiled schedule, in order, with their names.
pub const TILED: [(&str, Pass); 4] = [
    ("simplify", simplify),
    ("isolate", |kernel| isolate_routines(kernel, true)),
    ("hoist", hoist),
    ("separate", separate),
];

impl Kernel {
    /// As [`Self::rewrite_stores`], but leaves routines alone.
    fn rewrite_plain_stores(&mut self, mut rewrite: impl FnMut(&mut Self, u32, Store)) {
        self.rewrite_stores(|kernel, line, store| match Apply::of(&kernel.graph, &store) {
            Some(_) => kernel.push(line, store),
            None => rewrite(kernel, line, store),
        });
    }

    /// Replaces the statements by what `rewrite` pushes for each.
    fn rewrite_stores(&mut self, mut rewrite: impl FnMut(&mut Self, u32, Store)) {
        for Statement { line, action } in std::mem::take(&mut self.statements) {
            match action {
                Action::Store(store) => rewrite(self, line, store),
                action => self.statements.push(Statement { line, action }),
            }
        }
    }

    fn push(&mut self, line: u32, store: Store) {
        self.statements.push(Statement { line, action: Action::Store(store) });
    }

    /// A new flat temporary with room for one `ty` at each point of `over`, and the address of that point's.
    pub(crate) fn flat_temporary(&mut self, over: &[Range], ty: Type) -> (ArrayId, Value) {
        let (address, length) = self.packed_address(over, ty);
        (self.add_array("a temporary", ty.part(), vec![length], Storage::Temporary), address)
    }

    /// The address of each point of `over` when they lie side by side, and the length of them all.
    pub(crate) fn packed_address(&mut self, over: &[Range], ty: Type) -> (Value, Value) {
        let graph = &mut self.graph;
        over.iter().fold(
            (graph.int(0), graph.int((ty.bytes() / ty.part().bytes()) as i64)),
            |(address, stride), range| {
                let index = graph.index(range.var);
                let term = graph.mul(index, stride);
                (graph.add(address, term), graph.binary(Binary::Mul, stride, range.extent))
            },
        )
    }

    /// A store of `value` into a new temporary, over those of the ranges that it uses, and the load that reads it back.
    pub(crate) fn keep(&mut self, around: &[Range], value: Value) -> (Store, Value) {
        let over = around.iter().copied().filter(|range| self.graph.uses(value, range.var)).collect();
        self.keep_over(over, value)
    }

    /// As [`Self::keep`], over all of the ranges.
    fn keep_over(&mut self, over: Vec<Range>, value: Value) -> (Store, Value) {
        let ty = self.graph.ty(value);
        let (array, address) = self.flat_temporary(&over, ty);
        (Store::new(over, array, vec![address], value), self.graph.insert(Op::Load(array, ty, vec![address])))
    }
}
