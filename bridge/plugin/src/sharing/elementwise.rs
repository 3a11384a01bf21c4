//! Writes an array assignment or a `where` construct as one loop, which does all of the work for one element at a time.

use fxla_fir::types::{self, is_intrinsic_scalar};
use fxla_fir::{Op, Value, emit, origin};
use itertools::Itertools;

use crate::entity::Entity;
use crate::mend::cshift;
use crate::omp::edit;

/// A statement that has become a `parallel do`. That is right only if no point stores what another point uses.
pub struct Elementwise {
    pub parallel: Op,
    /// The `hlfir.designate` of each element that the loop stores.
    pub stores: Vec<Op>,
    pub points: Value,
    /// For an allocatable, whether it has the value's shape already.
    pub conforms: Option<Value>,
}

impl Elementwise {
    /// Replaces a statement, whose operations are all those of their block. After `None`, the block is in ruins.
    pub fn new(operations: &[Op]) -> Option<Self> {
        let block = operations[0].block();
        let is_action = |op: &&Op| op.is("hlfir.assign") || op.is("hlfir.where");
        let action = *operations.iter().filter(is_action).exactly_one().ok()?;
        cshift::expand_all(block.terminator().parent()?);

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
        let extents = extents(shaped, action);
        let one = action.splice(&[], "%one = arith.constant 1 : i64").result();
        let times = |a, b: &Value| action.splice(&[("a", a), ("b", *b)], "%product = arith.muli %a, %b : i64").result();
        let points = extents.iter().fold(one, times);

        let (parallel, nest) = parallel_do(&extents, one, action);
        let end = nest.body().terminator();
        let indices = nest.body().arguments().into_iter().rev().map(|index| index.converted("index", end)).collect();
        let mut body = Body { indices, stores: Vec::new() };
        body.write(action, end)?;
        action.erase();
        inline_expressions(nest)?;
        erase_expressions(block.statements())?;
        Some(Self { parallel, stores: body.stores, points, conforms })
    }
}

/// The body of the loop, while it is being written.
struct Body {
    /// From one, fastest first.
    indices: Vec<Value>,
    stores: Vec<Op>,
}

impl Body {
    fn write(&mut self, action: Op, before: Op) -> Option<()> {
        match action.name() {
            "hlfir.assign" => self.assign(action.operand(0), action.operand(1), before),
            "hlfir.region_assign" => self.assign(yielded(action, 0)?, yielded(action, 1)?, before),
            "hlfir.where" | "hlfir.elsewhere" => {
                let mut ends = [before; 2];
                if action.has_region(0) {
                    let mask = self.element(yielded(action, 0)?, before)?.converted("i1", before);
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
        let new = self.element(value, before)?;
        let old = self.element(array, before)?.defined_by("fir.load")?;
        before.insert("hlfir.assign", &[new.converted(&old.result().ty(), before), old.operand(0)], &[]);
        self.stores.push(old.operand(0).defined_by("hlfir.designate")?);
        old.erase();
        Some(())
    }

    fn element(&self, value: Value, before: Op) -> Option<Value> {
        let entity = Entity::new("array", value);
        let rank = entity.extents.len();
        if !is_intrinsic_scalar(&entity.element) || rank != 0 && rank != self.indices.len() || !has_extents(value) {
            return None;
        }
        let names = (0..rank).map(|dim| format!("i{dim}")).collect_vec();
        let values = names.iter().map(String::as_str).zip(self.indices.clone()).chain([("array", value)]).collect_vec();
        let bounds = if types::is_descriptor(&value.ty()) { entity.bounds() } else { String::new() };
        let element = entity.element_at(&names.iter().map(|name| format!("%{name}")).collect_vec());
        Some(before.splice(&values, &format!("%one = arith.constant 1 : index\n{bounds}\n{element}")).result())
    }
}

/// False for a bare address whose type does not give the array's extents.
pub fn has_extents(value: Value) -> bool {
    let ty = value.ty();
    !types::is_address(&ty) || !types::is_described(&ty) && types::contents(&ty).0.iter().all(Option::is_some)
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

/// As `i64`, fastest first.
fn extents(array: Value, before: Op) -> Vec<Value> {
    let entity = Entity::new("array", array);
    let extent = |dim| {
        let text = format!("{}\n%extent = fir.convert %array_extent{dim} : (index) -> i64", entity.bounds());
        before.splice(&[("array", array)], &text).result()
    };
    (0..entity.extents.len()).map(extent).collect()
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

/// Inserts an empty `parallel do` over all the extents. Returns the construct and its loop nest.
fn parallel_do(extents: &[Value], one: Value, before: Op) -> (Op, Op) {
    let rank = extents.len();
    let names = (0..rank).map(|dim| format!("extent{dim}")).collect_vec();
    let values = names.iter().map(String::as_str).zip(extents.iter().copied()).chain([("one", one)]).collect_vec();
    let indices = (0..rank).map(|level| format!("%index{level}")).join(", ");
    let lasts = names.iter().rev().map(|name| format!("%{name}")).join(", ");
    let ones = vec!["%one"; rank].join(", ");
    let text = format!(
        "omp.parallel {{
           omp.wsloop nowait {{
             omp.loop_nest ({indices}) : i64 = ({ones}) to ({lasts}) inclusive step ({ones}) collapse({rank}) {{
               omp.yield
             }}
           }}
           omp.terminator
         }}"
    );
    let parallel = before.splice(&values, &text);
    (parallel, edit::loop_nest(parallel))
}

fn elemental(expression: Value) -> Option<Op> {
    match expression.defined_by("hlfir.no_reassoc") {
        Some(parentheses) => elemental(parentheses.operand(0)),
        None => expression.defined_by("hlfir.elemental"),
    }
}

/// Replaces each element of an expression in `root` with the code that computes the element.
fn inline_expressions(root: Op) -> Option<()> {
    for apply in root.find_all("hlfir.apply") {
        let copy = apply.insert_copy_of(elemental(apply.operand(0))?);
        inline_expressions(copy)?;
        for (parameter, index) in copy.body().arguments().into_iter().zip(&apply.operands()[1..]) {
            parameter.replace_with(index.converted("index", copy));
        }
        copy.body().statements().into_iter().for_each(|op| op.move_before(apply));
        apply.result().replace_with(copy.body().terminator().operand(0).converted(&apply.result().ty(), apply));
        copy.erase();
        apply.erase();
    }
    Some(())
}

/// `None` if something still needs an expression as a whole.
fn erase_expressions(operations: Vec<Op>) -> Option<()> {
    for op in operations.into_iter().rev() {
        if op.is("hlfir.shape_of") {
            op.result().replace_with(elemental(op.operand(0))?.operand(0));
            op.erase();
        } else if op.is("hlfir.destroy") {
            op.erase();
        } else if op.results().iter().any(|result| result.ty().starts_with("!hlfir.expr")) {
            (!op.result().is_used()).then(|| op.erase())?;
        }
    }
    Some(())
}
