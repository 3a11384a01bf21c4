//! Writes an array assignment or a `where` construct as one loop, which does all of the work for one element at a time.

use fxla_fir::types::{self, is_intrinsic_scalar};
use fxla_fir::{Op, Value, emit, origin};

use super::points::{PointLoop, extents, inline_expressions};

/// A statement that has become a `parallel do`. That is right only if no point stores what another point uses.
pub struct Elementwise {
    pub each: PointLoop,
    /// The `hlfir.designate` of each element that the loop stores.
    pub stores: Vec<Op>,
    /// For an allocatable, whether it has the value's shape already.
    pub conforms: Option<Value>,
}

impl Elementwise {
    /// Replaces an array assignment or a `where` construct. After `None`, its statement is in ruins.
    pub fn new(action: Op) -> Option<Self> {
        let mut conforms = None;
        let shaped = if action.is("hlfir.where") {
            hoist_operands(action)?;
            yielded(action, 0)?
        } else if types::is_allocatable(types::pointee(&action.operand(1).ty()).unwrap_or_default()) {
            let array = emit::load(action.operand(1), action);
            conforms = Some(has_shape_of(array, action.operand(0), action));
            action.set_operands(&[action.operand(0), array]);
            array
        } else {
            action.operand(1)
        };
        let each = PointLoop::new(shaped, action);
        let mut body = Body { each: &each, stores: Vec::new() };
        body.write(action, each.nest.body().terminator())?;
        action.erase();
        inline_expressions(each.nest)?;
        Some(Self { stores: body.stores, each, conforms })
    }
}

/// The body of the loop, while it is being written.
struct Body<'a> {
    each: &'a PointLoop,
    stores: Vec<Op>,
}

impl Body<'_> {
    fn write(&mut self, action: Op, before: Op) -> Option<()> {
        match action.name() {
            "hlfir.assign" => self.assign(action.operand(0), action.operand(1), before),
            "hlfir.region_assign" => self.assign(yielded(action, 0)?, yielded(action, 1)?, before),
            "hlfir.where" | "hlfir.elsewhere" => {
                let mut ends = [before; 2];
                if action.has_region(0) {
                    let mask = self.each.element(yielded(action, 0)?, before)?.converted("i1", before);
                    let branch = before.insert_branch(mask, &[]);
                    ends = [0, 1].map(|arm| branch.blocks(arm)[0].terminator());
                }
                let mut inner = action.operations(1).filter(|op| !op.is("fir.end"));
                inner.try_for_each(|op| self.write(op, ends[usize::from(op.is("hlfir.elsewhere"))]))
            }
            _ => None,
        }
    }

    fn assign(&mut self, value: Value, array: Value, before: Op) -> Option<()> {
        let new = self.each.element(value, before)?;
        let old = self.each.element(array, before)?.defined_by("fir.load")?;
        before.insert("hlfir.assign", &[new.converted(&old.result().ty(), before), old.operand(0)], &[]);
        self.stores.push(old.operand(0).defined_by("hlfir.designate")?);
        old.erase();
        Some(())
    }
}

/// The value that a region of a `where` construct computes.
fn yielded(op: Op, region: usize) -> Option<Value> {
    Some(op.operations(region).last().filter(|end| end.is("hlfir.yield"))?.operand(0))
}

/// Moves the code of a `where` construct's masks and operands ahead of it. Elementals are still to be evaluated, but a
/// scalar is read now, so it must not be an element that an earlier assignment of the construct may store.
fn hoist_operands(construct: Op) -> Option<()> {
    let inside = construct.walk();
    let has_steps = inside.iter().filter(|op| op.is("hlfir.region_assign") || op.is("hlfir.elsewhere")).count() > 1;
    let may_be_element = |address: Value| {
        let is_scalar = types::loaded(&address.ty()).is_some_and(is_intrinsic_scalar);
        let is_in_array = || origin::views(address).any(|view| view.ty().contains("!fir.array<"));
        is_scalar && (is_in_array() || origin::trace(address).may_alias())
    };
    for end in inside.into_iter().filter(|op| op.is("hlfir.yield")) {
        for op in end.block().statements() {
            if has_steps && !op.is("hlfir.designate") && op.operands().into_iter().any(may_be_element) {
                return None;
            }
            op.move_before(construct);
        }
    }
    Some(())
}

/// Whether an allocatable is allocated, with the extents of `value` unless that is a scalar.
fn has_shape_of(array: Value, value: Value, before: Op) -> Value {
    let ty = array.ty();
    let heap = types::boxed(&ty).expect("an allocatable has a descriptor");
    let text = format!(
        "%address = fir.box_addr %array : ({ty}) -> {heap}
         %number = fir.convert %address : ({heap}) -> i64
         %null = arith.constant 0 : i64
         %is_allocated = arith.cmpi ne, %number, %null : i64"
    );
    let is_allocated = before.splice(&[("array", array)], &text).result();
    extents(array, before).into_iter().zip(extents(value, before)).fold(is_allocated, |all, (own, wanted)| {
        let is_equal =
            before.splice(&[("own", own), ("wanted", wanted)], "%equal = arith.cmpi eq, %own, %wanted : i64");
        emit::and_condition(is_equal.result(), Some(all), before)
    })
}
