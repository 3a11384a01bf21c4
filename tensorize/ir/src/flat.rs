//! The edits that passes make to a flat kernel: replacing its stores, and keeping values in temporaries.

use crate::expression::{ArrayId, Binary, Op, Range, Type, Value};
use crate::level::FlatKernel;
use crate::program::{Action, Statement, Storage, Store};

impl FlatKernel {
    /// As [`Self::rewrite_stores`], but leaves routines alone.
    pub fn rewrite_plain_stores(&mut self, mut rewrite: impl FnMut(&mut Self, u32, Store)) {
        self.rewrite_stores(|kernel, line, store| match store.routine(&kernel.graph) {
            Some(_) => kernel.push(line, store),
            None => rewrite(kernel, line, store),
        });
    }

    /// Replaces the statements by what `rewrite` pushes for each.
    pub fn rewrite_stores(&mut self, mut rewrite: impl FnMut(&mut Self, u32, Store)) {
        for Statement { line, action } in std::mem::take(&mut self.statements) {
            match action {
                Action::Store(store) => rewrite(self, line, store),
                action => self.statements.push(Statement { line, action }),
            }
        }
    }

    /// Appends a store.
    pub fn push(&mut self, line: u32, store: Store) {
        self.statements.push(Statement { line, action: Action::Store(store) });
    }

    /// A new flat temporary with room for one `ty` at each point of `over`, and the address of that point's.
    pub fn flat_temporary(&mut self, over: &[Range], ty: Type) -> (ArrayId, Value) {
        let (address, length) = self.packed_address(over, ty);
        (self.add_array("a temporary", ty.part(), vec![length], Storage::Temporary), address)
    }

    /// The address of each point of `over` when the points lie side by side, and the units that they take in all.
    pub fn packed_address(&mut self, over: &[Range], ty: Type) -> (Value, Value) {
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
    pub fn keep(&mut self, around: &[Range], value: Value) -> (Store, Value) {
        let over = around.iter().copied().filter(|range| self.graph.uses(value, range.var)).collect();
        self.keep_over(over, value)
    }

    /// As [`Self::keep`], over all of the ranges.
    pub fn keep_over(&mut self, over: Vec<Range>, value: Value) -> (Store, Value) {
        let ty = self.graph.ty(value);
        let (array, address) = self.flat_temporary(&over, ty);
        (Store::new(over, array, vec![address], value), self.graph.insert(Op::Load(array, ty, vec![address])))
    }
}
