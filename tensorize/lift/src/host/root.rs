//! How the host finds a kernel's variables before a launch.

use std::rc::Rc;

use fxla_fir::types::FirType;
use rustc_hash::FxHashMap;

use crate::fir::{Node, Ssa};

/// How the host reaches one of a kernel's variables.
pub struct Root {
    /// A scalar value, an address, a descriptor, or the address of a descriptor.
    pub value: Ssa,
    pub ty: Rc<FirType>,
    /// The bounds of an array of which `value` is the plain address, unless `ty` has them.
    pub shape: Option<Ssa>,
    /// Whether the variable is an optional dummy argument.
    pub optional: bool,
    /// The lifted operations that compute `value` and `shape`, in order. The host runs copies of them.
    pub recipe: Vec<Node>,
    /// What the dummy arguments in the recipe stand for, if part of the recipe comes from an inlined procedure.
    pub actuals: FxHashMap<Ssa, Ssa>,
    /// Leads from each element of `value` to the variable. Empty if the variable is `value` itself.
    pub path: Vec<Part>,
    /// Whether the variable is an allocatable scalar that the host must allocate if it is not yet allocated.
    pub allocates: bool,
    /// The variable need not exist unless all these loops run. Otherwise the host passes it as absent.
    pub loops: Vec<LoopBounds>,
}

impl Root {
    pub fn new(value: Ssa, ty: Rc<FirType>, recipe: Vec<Node>) -> Self {
        Self {
            value,
            ty,
            shape: None,
            optional: false,
            recipe,
            path: Vec::new(),
            allocates: false,
            loops: Vec::new(),
            actuals: FxHashMap::default(),
        }
    }
}

/// A loop's bounds, and the lifted operations that compute them.
#[derive(Clone)]
pub struct LoopBounds {
    pub first: Ssa,
    pub last: Ssa,
    pub step: Option<Ssa>,
    pub recipe: Vec<Node>,
}

/// One step from a structure or a complex number to a part of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Part {
    /// `element` is the printed type of the component's elements.
    Component { name: &'static str, extents: Vec<i64>, element: String },
    /// The offset of one part of a complex number.
    Bytes(i64),
    /// A whole structure as integers of this many bytes, which make the first dimension.
    Words(i64),
}
