//! The host's side of a launch: code that hands a kernel its variables, and that estimates its work.

mod components;
mod work;
mod writer;

use std::rc::Rc;

use fxla_ir::ArrayId;
use melior::ir::Value;
use rustc_hash::FxHashMap;

use self::writer::Writer;
use crate::mlir::{Node, Ssa};
use crate::types::{FirType, Form};
use crate::{Lifted, Operation};

const POINTER: &str = "!fir.llvm_ptr<i8>";

/// How the host reaches one of a kernel's variables.
pub struct Root<'m> {
    /// A scalar value, an address, a descriptor, or the address of one.
    pub value: Ssa<'m>,
    pub ty: Rc<FirType>,
    /// The bounds of an array of which `value` is the plain address, unless its type has them.
    pub shape: Option<Ssa<'m>>,
    pub optional: bool,
    /// The operations of the piece that compute `value` and `shape`, in order. They have no side effects.
    pub recipe: Vec<Node<'m>>,
    /// What the dummy arguments in the recipe stand for, if part of it comes from an inlined procedure.
    pub actuals: FxHashMap<Ssa<'m>, Ssa<'m>>,
    /// Leads from each element of `value` to the variable, if that is not `value` itself.
    pub path: Vec<Part<'m>>,
    /// Whether this is an allocatable scalar that the host must allocate, unless it is already.
    pub allocates: bool,
    /// The variable need not exist unless all these loops run. It counts as absent otherwise.
    pub loops: Vec<Trip<'m>>,
}

/// A loop's bounds, and the operations of the piece that compute them.
#[derive(Clone)]
pub struct Trip<'m> {
    pub first: Ssa<'m>,
    pub last: Ssa<'m>,
    pub step: Option<Ssa<'m>>,
    pub recipe: Vec<Node<'m>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Part<'m> {
    /// `element` is the printed type of its elements.
    Component { name: &'m str, extents: Vec<i64>, element: String },
    /// The offset of one part of a complex number.
    Bytes(i64),
    /// A whole structure as integers of this many bytes, which make the first dimension.
    Words(i64),
}

impl<'m> Root<'m> {
    pub fn new(value: Ssa<'m>, ty: Rc<FirType>, recipe: Vec<Node<'m>>) -> Self {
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

impl<'m> Lifted<'m> {
    /// A variable's extent, if its type has it.
    pub fn declared_extent(&self, array: ArrayId, dim: usize) -> Option<i64> {
        let root = self.roots[array.0 as usize].as_ref().filter(|root| root.path.is_empty())?;
        *root.ty.extents.get(dim)?
    }

    /// Inserts cheap code ahead of `before` that estimates the kernel's work, and returns the `i64`.
    pub fn emit_work(&self, before: Operation<'m>) -> Value<'m, 'm> {
        work::estimate(self, &mut Writer::before(before.into())).0
    }

    /// Inserts code ahead of `before` that gives one `!fir.llvm_ptr<i8>` for each variable of the kernel, in order:
    /// a scalar's address, the address of an array's descriptor, or null for what is absent.
    /// Stack slots go ahead of `slots_before`, which must dominate `before` and lie outside every loop.
    pub fn emit_variables(&self, before: Operation<'m>, slots_before: Operation<'m>) -> Vec<Value<'m, 'm>> {
        let (mut writer, slots) = (Writer::before(before.into()), Writer::before(slots_before.into()));
        for root in self.roots.iter().flatten().filter(|root| root.allocates) {
            let descriptor = writer.reach(root).0;
            writer.allocate_scalar(descriptor);
        }
        let null = |writer: &Writer<'m>| writer.value("fir.zero_bits", &[], POINTER);
        let if_present = |writer: &mut Writer<'m>, root: &Root<'m>| {
            let (value, shape) = writer.reach(root);
            if !root.optional {
                return pointer(writer, &slots, root, value, shape);
            }
            let present = writer.value("fir.is_present", &[value], "i1");
            writer.choose(present, POINTER, |writer| pointer(writer, &slots, root, value, shape), null)
        };
        let pointer = |root: &Root<'m>| {
            if root.loops.is_empty() {
                return if_present(&mut writer, root).0;
            }
            let needed = writer.all_run(&root.loops);
            writer.choose(needed, POINTER, |inner| if_present(&mut Writer::before(inner.before), root), null).0
        };
        self.roots.iter().flatten().map(pointer).collect()
    }
}

fn pointer<'m>(
    writer: &Writer<'m>,
    slots: &Writer<'m>,
    root: &Root<'m>,
    value: Ssa<'m>,
    shape: Option<Ssa<'m>>,
) -> Ssa<'m> {
    let in_memory = |value: Ssa<'m>| {
        let slot = slots.slot(value.ty());
        writer.store(value, slot);
        slot
    };
    let address = match (root.ty.form, root.ty.rank()) {
        _ if !root.path.is_empty() => components::describe(writer, slots, root, value),
        (Form::Value, _) => in_memory(match &*value.ty().to_string() {
            "index" => writer.convert(value, "i64"),
            "i1" => writer.convert(value, "i8"),
            _ => value,
        }),
        (Form::Address, 0) | (Form::DescriptorAddress, 1..) => value,
        (Form::Descriptor, 0) => writer.base_address(value),
        (Form::DescriptorAddress, 0) => writer.base_address(writer.load(value)),
        (Form::Descriptor, 1..) => in_memory(value),
        (Form::Address, 1..) => in_memory(writer.describe(value, shape, &root.ty)),
    };
    writer.convert(address, POINTER)
}
