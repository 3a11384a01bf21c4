//! Expressions as text. The text depends on their structure alone, never on the order in which a graph got them.

use std::fmt::{self, Formatter};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::spelling::{INFIXES, Infix, quoted};
use crate::expression::{Apply, Call, Graph, Input, Loop, Op, Query, Range, Type, Value, Var};
use crate::program::{Array, Storage};
use crate::stack::descend;

/// An expression whose text is longer than this is abbreviated on a line of its own.
const LONGEST_INLINE: usize = 64;
/// The same limit for an expression that is used more than once.
const LONGEST_REPEATED: usize = 14;
/// How tightly anything but an infix operator binds.
const ATOM: u8 = u8::MAX;

/// Turns expressions into text, one statement at a time.
pub struct Printer<'a> {
    graph: &'a Graph,
    arrays: &'a [Array],
    /// Variables are numbered as they are met.
    vars: FxHashMap<Var, usize>,
    /// For the current statement: each value's text, and how tightly the text binds.
    texts: FxHashMap<Value, (String, u8)>,
    /// The lines `vN = ...` that abbreviate values of the current statement.
    definitions: Vec<String>,
}

impl<'a> Printer<'a> {
    pub fn new(graph: &'a Graph, arrays: &'a [Array]) -> Self {
        Self { graph, arrays, vars: FxHashMap::default(), texts: FxHashMap::default(), definitions: Vec::new() }
    }

    /// Starts a statement that is made of `roots`, and writes the abbreviations for it.
    pub fn define(&mut self, f: &mut Formatter, indent: usize, roots: &[Value]) -> fmt::Result {
        self.prepare(roots);
        self.definitions.iter().try_for_each(|line| writeln!(f, "{:indent$}{line}", ""))
    }

    /// The text of a root that was given to [`Self::define`], or of one of its subexpressions.
    pub fn value(&self, value: Value) -> &str {
        &self.texts[&value].0
    }

    pub fn values(&self, values: &[Value]) -> String {
        values.iter().map(|value| self.value(*value)).join(", ")
    }

    pub fn var(&mut self, var: Var) -> String {
        let next = self.vars.len();
        format!("k{}", self.vars.entry(var).or_insert(next))
    }

    pub fn ranges(&mut self, over: &[Range]) -> String {
        let ranges = over.iter().map(|range| format!("{} < {}", self.var(range.var), self.tighter(range.extent, 1)));
        format!("{{{}}}", ranges.collect_vec().join(", "))
    }

    /// Writes the line that declares each array.
    pub fn declare_arrays(&mut self, f: &mut Formatter) -> fmt::Result {
        for (position, Array { name, element, extents, storage }) in self.arrays.iter().enumerate() {
            self.define(f, 4, extents)?;
            write!(f, "  a{position} {}: {element}[{}] ", quoted(name), self.values(extents))?;
            match storage {
                Storage::Table(values) => writeln!(f, "table({})", values.iter().join(", ")),
                Storage::Argument(position) => writeln!(f, "argument {position}"),
                other => writeln!(f, "{}", format!("{other:?}").to_lowercase()),
            }?;
        }
        Ok(())
    }

    /// The outermost operations of `value`, for a message.
    pub fn abridged(mut self, value: Value) -> String {
        self.prepare(&[value]);
        self.spell(value).0
    }

    fn prepare(&mut self, roots: &[Value]) {
        let parts = self.graph.reachable(roots.iter().copied());
        let uses =
            parts.into_iter().flat_map(|part| self.graph.op(part).inputs()).chain(roots.iter().copied()).counts();
        self.texts.clear();
        self.definitions.clear();
        roots.iter().for_each(|root| self.visit(*root, &|value| uses[&value] > 1));
    }

    fn visit(&mut self, value: Value, is_repeated: &dyn Fn(Value) -> bool) {
        if self.texts.contains_key(&value) {
            return;
        }
        let op = self.graph.op(value);
        op.inputs().into_iter().for_each(|input| descend(|| self.visit(input, is_repeated)));
        let (mut text, mut binding) = self.spell(value);
        let longest = if is_repeated(value) { LONGEST_REPEATED } else { LONGEST_INLINE };
        let has_keywords = op.is_aggregate() || matches!(op, Op::Call(_));
        if has_keywords || text.len() > longest && !op.inputs().is_empty() {
            let name = format!("v{}", self.definitions.len());
            self.definitions.push(format!("{name} = {text}"));
            (text, binding) = (name, ATOM);
        }
        self.texts.insert(value, (text, binding));
    }

    /// The text of `value`, in parentheses unless it binds more tightly than `binding`.
    fn tighter(&self, value: Value, binding: u8) -> String {
        let (text, own) = &self.texts[&value];
        if *own > binding { text.clone() } else { format!("({text})") }
    }

    fn spell(&mut self, value: Value) -> (String, u8) {
        let op = self.graph.op(value);
        let inputs = op.inputs();
        let infix = match *op {
            Op::Binary(op, ..) => Some(Infix::Binary(op)),
            Op::Compare(op, ..) => Some(Infix::Compare(op)),
            _ => None,
        };
        if let Some((sign, _, binding)) = INFIXES.into_iter().find(|(_, known, _)| Some(*known) == infix) {
            let (left, right) = (self.tighter(inputs[0], (binding - 1).max(1)), self.tighter(inputs[1], binding));
            return (format!("{left} {sign} {right}"), binding);
        }
        let arguments = self.values(&inputs);
        let text = match op {
            Op::Const(scalar) => scalar.to_string(),
            Op::Var(var, Type::I64) => self.var(*var),
            Op::Var(var, ty) => format!("{}_{ty}", self.var(*var)),
            Op::Trip(repeat) => format!("trip({repeat})"),
            Op::Input(input) => spell_input(*input),
            Op::Extent(array, dim) => format!("extent({array}, {dim})"),
            Op::Lower(array, dim) => format!("lower({array}, {dim})"),
            Op::Present(array) => format!("present({array})"),
            Op::Load(array, ty, _) if self.arrays.get(array.0 as usize).is_some_and(|own| own.element == *ty) => {
                format!("{array}[{arguments}]")
            }
            Op::Load(array, ty, _) => format!("{array}:{ty}[{arguments}]"),
            Op::Unary(op, _) => format!("{op}({arguments})"),
            Op::Binary(op, ..) => format!("{op}({arguments})"),
            Op::Compare(op, ..) => format!("{op}({arguments})"),
            Op::Math(function, _) => format!("{function}({arguments})"),
            Op::Select(..) => format!("select({arguments})"),
            Op::Rarely(..) => format!("rarely({arguments})"),
            Op::Convert(ty, _) => format!("{ty}({arguments})"),
            Op::Bitcast(ty, _) => format!("bitcast({ty}, {arguments})"),
            Op::Reduce(reducer, over, body) => format!("{reducer}{}({})", self.ranges(over), self.value(*body)),
            Op::Prefix { over, body, count } => {
                format!("prefix{}({})", self.ranges(&[*over]), self.values(&[*body, *count]))
            }
            Op::Exit(_, position) => format!("exit({arguments}, {position})"),
            Op::Element(..) => format!("element({arguments})"),
            Op::Loop(while_loop) => self.spell_loop(while_loop),
            Op::Apply(apply) => self.spell_routine(apply),
            Op::Call(call) => self.spell_call(call),
        };
        (text, ATOM)
    }

    fn spell_loop(&mut self, Loop { vars, first, proceed, next }: &Loop) -> String {
        let state = vars.iter().zip(first).map(|(var, first)| format!("{} = {}", self.var(*var), self.value(*first)));
        let state = state.collect_vec().join(", ");
        format!("loop{{{state}}} while {} next ({})", self.value(*proceed), self.values(next))
    }

    fn spell_routine(&mut self, Apply { routine, rank, operands, result }: &Apply) -> String {
        let operands = operands.iter().map(|(over, element)| format!("{} {}", self.ranges(over), self.value(*element)));
        let operands = operands.collect_vec().join(", ");
        format!("apply {routine} {rank} ({operands}) to {}", self.ranges(result))
    }

    fn spell_call(&mut self, Call { callee, arguments, reached, query, ty, at }: &Call) -> String {
        let arguments = arguments.iter().map(|argument| {
            let over = self.ranges(&argument.over);
            format!("{over} {} if {}", self.value(argument.element), self.value(argument.present))
        });
        let arguments = arguments.collect_vec().join(", ");
        let query = match query {
            Query::Argument(position) => format!("argument {position}"),
            Query::Assigns(position) => format!("assigns {position}"),
            other => format!("{other:?}").to_lowercase(),
        };
        format!("call {callee} ({arguments}) if {} for {query} {ty}[{}]", self.value(*reached), self.values(at))
    }
}

fn spell_input(input: Input) -> String {
    match input {
        Input::OpaqueZero => "opaque_zero".into(),
        Input::Operand(position) => format!("operand({position})"),
        Input::Start(array) => format!("start({array})"),
        Input::Parts => "parts".into(),
        Input::Part => "part".into(),
        Input::Limit(array) => format!("limit({array})"),
    }
}
