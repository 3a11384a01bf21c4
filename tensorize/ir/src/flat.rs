//! The edits that passes make to a flat kernel: replacing its stores, and keeping values in temporaries.

use crate::expression::{ArrayId, Binary, Op, Range, Type, Value};
use crate::level::FlatKernel;
use crate::program::{Action, Statement, Storage, Store};

impl FlatKernel {
    /// As [`Self::rewrite_stores`], but a store of a routine's result is kept unchanged.
    pub fn rewrite_plain_stores(&mut self, mut rewrite: impl FnMut(&mut Self, u32, Store)) {
        self.rewrite_stores(|kernel, line, store| match store.routine(&kernel.graph) {
            Some(_) => kernel.push(line, store),
            None => rewrite(kernel, line, store),
        });
    }

    /// Replaces each store by the statements that `rewrite` pushes for it. `rewrite` is also given the store's line.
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

    /// Adds a temporary with room for one `ty` at each point of `over`. Returns it with the address of each point.
    pub fn flat_temporary(&mut self, over: &[Range], ty: Type) -> (ArrayId, Value) {
        let (address, length) = self.packed_address(over, ty);
        (self.add_array("a temporary", ty.part(), vec![length], Storage::Temporary), address)
    }

    /// Packs one `ty` for each point of `over`. Returns the address of each point and the total length, in units of
    /// `ty.part()`.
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

    /// Makes a temporary for `value`, over those ranges of `around` that `value` uses. Returns the store that fills the
    /// temporary, for the caller to push, and the load that reads it back.
    pub fn temporary_for(&mut self, around: &[Range], value: Value) -> (Store, Value) {
        let over = around.iter().copied().filter(|range| self.graph.uses(value, range.var)).collect();
        self.temporary_over(over, value)
    }

    /// As [`Self::temporary_for`], but over every range of `over`, used or not.
    pub fn temporary_over(&mut self, over: Vec<Range>, value: Value) -> (Store, Value) {
        let ty = self.graph.ty(value);
        let (array, address) = self.flat_temporary(&over, ty);
        (Store::new(over, array, vec![address], value), self.graph.insert(Op::Load(array, ty, vec![address])))
    }
}
