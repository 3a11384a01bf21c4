//! Finds the values that a construct's body uses from outside, and turns them into arguments of the body.

use std::collections::{HashMap, HashSet};

use fxla_fir::origin::{self, Base};
use fxla_fir::{Op, Value, emit, names};
use itertools::Itertools;

/// Operations that are copied into the body instead of being passed: they cost nothing, or their results cannot be
/// arguments.
const REPEATED: &[&str] = &[
    "arith.constant",
    "fir.absent",
    "fir.address_of",
    "fir.assumed_size_extent",
    "fir.convert",
    "fir.dummy_scope",
    "fir.emboxproc",
    "fir.shape",
    "fir.shape_shift",
    "fir.shift",
    "fir.undefined",
    "fir.zero_bits",
];

/// A value that crosses into a construct.
pub struct Capture {
    /// The value outside.
    pub actual: Value,
    /// The body's argument that stands for `actual`.
    pub argument: Value,
    /// For a variable, its declarations outside and inside.
    pub declarations: Option<(Op, Op)>,
}

/// Each operation in a construct that uses a value from outside it, with that value.
pub fn outside_uses(construct: Op) -> Vec<(Op, Value)> {
    let inside = construct.walk();
    let ids: HashSet<usize> = inside.iter().map(|op| op.id()).collect();
    let uses = inside[1..].iter().flat_map(|op| op.operands().into_iter().map(|value| (*op, value)));
    uses.filter(|(_, value)| !ids.contains(&value.owner().id())).collect()
}

fn is_variable(op: Op) -> bool {
    let is_table = matches!(origin::trace(op.result()).base, Base::Global(symbol) if names::is_constant(symbol));
    origin::is_declaration(op) && !op.declares("parameter") && !is_table
}

/// The declarations of the variables that a construct's body names.
pub fn variables(construct: Op) -> Vec<Op> {
    let definitions = outside_uses(construct).into_iter().filter_map(|(_, value)| value.definition());
    definitions.filter(|op| is_variable(*op)).unique_by(|op| op.id()).collect()
}

/// The values, other than variables, that a construct's body uses from outside.
pub fn values(construct: Op) -> Vec<Value> {
    let values = outside_uses(construct).into_iter().map(|(_, value)| value);
    values.filter(|value| !value.definition().is_some_and(is_variable)).unique_by(|value| value.id()).collect()
}

/// Gives a construct's body an argument for everything that it uses from outside. The body must have no arguments yet.
pub fn isolate(construct: Op) -> Vec<Capture> {
    let start = construct.body().first();
    let mut importer = Importer { construct, start, imported: HashMap::new(), captures: Vec::new() };
    for (user, value) in outside_uses(construct) {
        user.replace_operand(value, importer.import(value));
    }
    importer.captures
}

struct Importer {
    construct: Op,
    /// Imported operations go ahead of this one.
    start: Op,
    /// The value inside the construct for each value outside, by `Value::id`.
    imported: HashMap<usize, Value>,
    captures: Vec<Capture>,
}

impl Importer {
    fn import(&mut self, value: Value) -> Value {
        if !self.imported.contains_key(&value.id()) {
            match value.definition() {
                Some(op) if is_variable(op) => {
                    let position = self.add_argument(origin::variable(op));
                    let argument = self.captures[position].argument;
                    let start = self.start;
                    let inner = emit::redeclare(op, argument, start, |value| self.import(value));
                    self.captures[position].declarations = Some((op, inner));
                    self.record(op, inner);
                }
                Some(op) if origin::is_declaration(op) || REPEATED.contains(&op.name()) => {
                    let operands = op.operands().into_iter().map(|operand| self.import(operand)).collect_vec();
                    let copy = self.start.insert_copy_of(op);
                    copy.set_operands(&operands);
                    self.record(op, copy);
                }
                _ => {
                    let position = self.add_argument(value);
                    self.imported.insert(value.id(), self.captures[position].argument);
                }
            }
        }
        self.imported[&value.id()]
    }

    fn add_argument(&mut self, actual: Value) -> usize {
        let position = self.captures.len();
        let argument = self.construct.body().insert_argument_like(position, actual);
        self.captures.push(Capture { actual, argument, declarations: None });
        position
    }

    fn record(&mut self, op: Op, copy: Op) {
        self.imported.extend(op.results().into_iter().map(Value::id).zip(copy.results()));
    }
}
