//! Tells when two values that the host computes are the same variable, so that they share one root.

use rustc_hash::FxHashMap;

use super::Memory;
use crate::fir::{Node, Ssa, before_mapping};
use crate::host::Part;

/// A key that is equal for two values that the host computes in the same way.
#[derive(PartialEq, Eq, Hash)]
pub enum Identity {
    Value(Ssa),
    /// The same components of every element of an array.
    Components(usize, Vec<Part>),
    /// A value that exists only if loops with these bounds run.
    InLoops(usize, Vec<Ssa>),
    Result {
        operation: &'static str,
        attributes: Vec<usize>,
        operands: Vec<usize>,
        position: usize,
        ty: String,
    },
}

/// Gives each identity a number, by which everything else refers to it.
#[derive(Default)]
pub struct Identities {
    numbers: FxHashMap<Identity, usize>,
    by_value: FxHashMap<Ssa, usize>,
}

impl Identities {
    pub fn number(&mut self, identity: Identity) -> usize {
        let next = self.numbers.len();
        *self.numbers.entry(identity).or_insert(next)
    }
}

impl Memory<'_> {
    pub(super) fn identity(&mut self, value: Ssa) -> usize {
        let value = self.actual(value);
        if let Some(&known) = self.roots.identities.by_value.get(&value) {
            return known;
        }
        let identity = match value.definition() {
            Some(node) if self.is_inside(value) || node.is("fir.address_of") => Identity::Result {
                operation: node.name(),
                attributes: node.attribute_ids(),
                operands: node.operands().into_iter().map(|operand| self.identity(operand)).collect(),
                position: value.position(),
                ty: value.ty(),
            },
            // A `target` region declares its variables again.
            Some(node) if node.is("hlfir.declare") => {
                let mapped = Some(before_mapping(node.operand(0))).filter(|&mapped| mapped != node.operand(0));
                Identity::Value(mapped.and_then(|mapped| mapped.defined_by("hlfir.declare")).unwrap_or(node).result())
            }
            _ => Identity::Value(value),
        };
        let number = self.roots.identities.number(identity);
        self.roots.identities.by_value.insert(value, number);
        number
    }

    /// Forgets the identities of an inlined procedure's values, which mean something else in the next call.
    pub fn forget_identities(&mut self, nodes: &[Node]) {
        for value in nodes.iter().flat_map(|node| node.results()) {
            self.roots.identities.by_value.remove(&value);
        }
    }
}
