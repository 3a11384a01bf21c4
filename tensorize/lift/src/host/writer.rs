//! Writes FIR operations at one place in a block. Types are given in MLIR's syntax.

use fxla_fir::types::FirType;
use fxla_fir::{emit, types};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::root::{LoopBounds, Root};
use crate::fir::{Node, Ssa};

// Predicates of `arith.cmpi`.
const EQUAL: i64 = 0;
const AT_MOST: i64 = 3;

/// The attribute that gives the length of each list of operands.
const GROUPS: &str = "operandSegmentSizes";

pub struct Writer {
    pub before: Node,
    /// For each value of a recipe, the copy that this writer has made.
    copies: FxHashMap<Ssa, Ssa>,
}

/// The type of a descriptor for what `address` points to.
fn descriptor_type(address: Ssa) -> String {
    format!("!fir.box<{}>", types::loaded(&address.ty()).expect("the value is an address"))
}

impl Writer {
    pub fn before(before: Node) -> Self {
        Self { before, copies: FxHashMap::default() }
    }

    fn write(&self, name: &str, operands: &[Ssa], attributes: &[(&str, &str)], result: &str) -> Ssa {
        self.before.insert_with_results(name, operands, attributes, &[result]).result()
    }

    /// The result of an operation that needs no attributes.
    pub fn value(&self, name: &str, operands: &[Ssa], result: &str) -> Ssa {
        self.write(name, operands, &[], result)
    }

    pub fn constant(&self, n: i64, ty: &str) -> Ssa {
        self.write("arith.constant", &[], &[("value", &format!("{n} : {ty}"))], ty)
    }

    pub fn convert(&self, value: Ssa, ty: &str) -> Ssa {
        value.converted(ty, self.before)
    }

    /// The address of new stack memory.
    pub fn slot(&self, ty: &str) -> Ssa {
        self.write("fir.alloca", &[], &[("in_type", ty), (GROUPS, "array<i32: 0, 0>")], &format!("!fir.ref<{ty}>"))
    }

    pub fn load(&self, address: Ssa) -> Ssa {
        emit::load(address, self.before)
    }

    pub fn store(&self, value: Ssa, address: Ssa) {
        emit::store(value, address, self.before);
    }

    pub fn base_address(&self, descriptor: Ssa) -> Ssa {
        let ty = descriptor.ty();
        let inner = types::boxed(&ty).expect("the value is a descriptor");
        let address = if types::is_address(inner) { inner } else { &format!("!fir.ref<{inner}>") };
        self.value("fir.box_addr", &[descriptor], address)
    }

    fn embox(&self, address: Ssa, shape: Option<Ssa>, ty: &str) -> Ssa {
        let groups = format!("array<i32: 1, {}, 0, 0, 0>", usize::from(shape.is_some()));
        self.write("fir.embox", &[&[address], shape.as_slice()].concat(), &[(GROUPS, &groups)], ty)
    }

    /// A descriptor for the array at `address`.
    pub fn describe(&self, address: Ssa, shape: Option<Ssa>, ty: &FirType) -> Ssa {
        let shape = shape.unwrap_or_else(|| self.shape(ty.extents.iter().flatten().copied()));
        self.embox(address, Some(shape), &descriptor_type(address))
    }

    fn shape(&self, extents: impl Iterator<Item = i64>) -> Ssa {
        let extents: Vec<Ssa> = extents.map(|extent| self.constant(extent, "index")).collect();
        self.value("fir.shape", &extents, &format!("!fir.shape<{}>", extents.len()))
    }

    /// The address of a whole component of the structure at `address`.
    pub fn component(&self, address: Ssa, name: &str, extents: &[i64], element: &str) -> Ssa {
        let mut operands = vec![address];
        let mut ty = element.to_owned();
        if !extents.is_empty() {
            operands.push(self.shape(extents.iter().copied()));
            ty = format!("!fir.array<{}x{element}>", extents.iter().join("x"));
        }
        let name = format!("{name:?}");
        let groups = format!("array<i32: 1, 0, 0, 0, {}, 0>", operands.len() - 1);
        let attributes = [("component", &*name), ("is_triplet", "array<i1>"), (GROUPS, &groups)];
        self.write("hlfir.designate", &operands, &attributes, &format!("!fir.ref<{ty}>"))
    }

    /// The size in bytes of the scalar at `address`.
    pub fn size_of(&self, address: Ssa) -> Ssa {
        let descriptor = self.embox(address, None, &descriptor_type(address));
        self.value("fir.box_elesize", &[descriptor], "i64")
    }

    /// The address of an element, counted from one, of a slot that holds `i64`s.
    pub fn word(&self, slot: Ssa, position: i64) -> Ssa {
        let shape = self.shape(types::contents(&slot.ty()).0.into_iter().flatten());
        let operands = [slot, shape, self.constant(position, "index")];
        self.write("fir.array_coor", &operands, &[(GROUPS, "array<i32: 1, 1, 0, 1, 0>")], "!fir.ref<i64>")
    }

    /// Allocates the scalar whose descriptor is at `address`, unless the scalar is allocated already.
    pub fn allocate_scalar(&self, address: Ssa) {
        let old = self.load(address);
        let is_null = self.compare(EQUAL, self.convert(self.base_address(old), "i64"), self.constant(0, "i64"));
        let allocate = |writer: &Self| {
            let ty = old.ty();
            let element = types::contents(&ty).1;
            let attributes = [("in_type", element), (GROUPS, "array<i32: 0, 0>")];
            let memory = writer.write("fir.allocmem", &[], &attributes, &format!("!fir.heap<{element}>"));
            writer.store(writer.embox(memory, None, &ty), address);
            is_null
        };
        self.choose(is_null, "i1", allocate, |_| is_null);
    }

    /// The lower bound, the extent and the stride in bytes of a dimension.
    pub fn bounds(&self, descriptor: Ssa, dim: u8) -> Vec<Ssa> {
        let dim = self.constant(dim.into(), "index");
        self.before.insert_with_results("fir.box_dims", &[descriptor, dim], &[], &["index"; 3]).results()
    }

    /// The value of one of two branches, of which only the chosen one runs.
    pub fn choose(
        &self,
        condition: Ssa,
        ty: &str,
        then: impl Fn(&Self) -> Ssa,
        otherwise: impl Fn(&Self) -> Ssa,
    ) -> Ssa {
        let branch = self.before.insert_branch(condition, &[ty]);
        for (region, fill) in [&then as &dyn Fn(&Self) -> Ssa, &otherwise].into_iter().enumerate() {
            let end = branch.blocks(region)[0].terminator();
            end.set_operands(&[fill(&Self::before(end))]);
        }
        branch.result()
    }

    fn compare(&self, predicate: i64, a: Ssa, b: Ssa) -> Ssa {
        self.write("arith.cmpi", &[a, b], &[("predicate", &format!("{predicate} : i64"))], "i1")
    }

    /// Whether each of the loops has an iteration.
    pub fn all_run(&mut self, loops: &[LoopBounds]) -> Ssa {
        loops.iter().fold(self.constant(1, "i1"), |all, trip| {
            self.copy(&trip.recipe, &FxHashMap::default());
            let wide = |bound| self.convert(self.here(bound), "i64");
            let first = wide(trip.first);
            let last = wide(trip.last);
            let one = self.constant(1, "i64");
            let ascends = self.compare(AT_MOST, one, trip.step.map_or(one, wide));
            let choices = [ascends, self.compare(AT_MOST, first, last), self.compare(AT_MOST, last, first)];
            self.value("arith.andi", &[all, self.value("arith.select", &choices, "i1")], "i1")
        })
    }

    /// A root's value and shape. If lifted operations compute them, the results of copies of those operations.
    pub fn reach(&mut self, root: &Root) -> (Ssa, Option<Ssa>) {
        // Each call of an inlined procedure gives its operations other operands, so no earlier copy can be reused.
        if !root.actuals.is_empty() {
            self.copies.clear();
        }
        self.copy(&root.recipe, &root.actuals);
        (self.here(root.value), root.shape.map(|shape| self.here(shape)))
    }

    fn copy(&mut self, recipe: &[Node], actuals: &FxHashMap<Ssa, Ssa>) {
        let actual = |value| actuals.get(&value).copied().unwrap_or(value);
        for &node in recipe {
            if !self.copies.contains_key(&node.result()) {
                let copy = self.before.insert_copy_of(node);
                copy.set_operands(&node.operands().into_iter().map(|operand| self.here(actual(operand))).collect_vec());
                self.copies.extend(node.results().into_iter().zip(copy.results()));
            }
        }
    }

    /// The value to use for `value` at the writer's place.
    fn here(&self, value: Ssa) -> Ssa {
        self.copies.get(&value).copied().unwrap_or(value)
    }
}
