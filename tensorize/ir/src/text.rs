//! The text form of a kernel, for people and tests.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::{Action, ArrayId, Kernel, Op, Range, Scalar, Storage, Type, Value, Var};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Var {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "i{}", self.0)
    }
}

impl Display for ArrayId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "a{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&lower(self))
    }
}

impl Display for Scalar {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.ty {
            Type::Bool => write!(f, "{}", self.is_true()),
            Type::F32 | Type::F64 => write!(f, "{:?}", self.as_f64()),
            Type::C32 | Type::C64 => write!(f, "({:?}, {:?})", self.as_complex().re, self.as_complex().im),
            _ => write!(f, "{}", self.as_i64()),
        }
    }
}

fn lower(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

impl Kernel {
    /// Constants and variables stand in place of their names.
    fn show(&self, value: Value) -> String {
        match self.graph.op(value) {
            Op::Const(scalar) => scalar.to_string(),
            Op::Var(var, _) => var.to_string(),
            _ => value.to_string(),
        }
    }

    fn show_all(&self, values: &[Value]) -> String {
        values.iter().map(|value| self.show(*value)).join(", ")
    }

    fn show_ranges(&self, over: &[Range]) -> String {
        over.iter().map(|range| format!("{} < {}", range.var, self.show(range.extent))).join(", ")
    }

    fn show_op(&self, op: &Op) -> Option<String> {
        let inputs = self.show_all(&op.inputs());
        Some(match op {
            Op::Const(_) | Op::Var(..) => return None,
            Op::Operand(position) => format!("operand {position}"),
            Op::Extent(array, dim) => format!("extent {array}, {dim}"),
            Op::Lower(array, dim) => format!("lower {array}, {dim}"),
            Op::Present(array) => format!("present {array}"),
            Op::Load(array, ..) => format!("{array}[{inputs}]"),
            Op::Unary(op, _) => format!("{} {inputs}", lower(op)),
            Op::Binary(op, ..) => format!("{} {inputs}", lower(op)),
            Op::Compare(op, ..) => format!("{} {inputs}", lower(op)),
            Op::Math(function, _) => format!("{} {inputs}", lower(function)),
            Op::Select(..) => format!("select {inputs}"),
            Op::Rarely(..) => format!("rarely {inputs}"),
            Op::Convert(..) => format!("convert {inputs}"),
            Op::Bitcast(..) => format!("bitcast {inputs}"),
            Op::Reduce(reducer, over, body) => {
                format!("{} ({}) {}", lower(reducer), self.show_ranges(over), self.show(*body))
            }
            Op::Prefix { over, body, count } => {
                format!("prefix ({}) {}, {}", self.show_ranges(&[*over]), self.show(*body), self.show(*count))
            }
            Op::Loop(l) => {
                let (vars, first, next) = (l.vars.iter().join(", "), self.show_all(&l.first), self.show_all(&l.next));
                format!("loop ({vars}) = ({first}) while {} next ({next})", self.show(l.proceed))
            }
            Op::Apply(apply) => {
                let show =
                    |(over, element): &(Vec<_>, _)| format!("({}) {}", self.show_ranges(over), self.show(*element));
                let (operands, result) = (apply.operands.iter().map(show).join("; "), self.show_ranges(&apply.result));
                format!("{} {} ({result}) of {operands}", lower(apply.routine), apply.rank)
            }
            Op::Element(of, at) => format!("{}[{}]", self.show(*of), self.show_all(at)),
            Op::Call(call) => {
                let show = |a: &crate::Argument| {
                    format!("({}) {} if {}", self.show_ranges(&a.over), self.show(a.element), self.show(a.present))
                };
                let (arguments, at) = (call.arguments.iter().map(show).join("; "), self.show_all(&call.at));
                let callee = self.callees.get(call.callee as usize).map_or("", String::as_str);
                format!("{}[{at}] of {callee:?}({arguments}) if {}", lower(call.query), self.show(call.reached))
            }
            Op::Exit(_, position) => format!("exit {inputs}, {position}"),
        })
    }

    fn define(&self, f: &mut Formatter, roots: Vec<Value>, shown: &mut FxHashSet<Value>) -> fmt::Result {
        for value in self.graph.reachable_through(roots, |value| !shown.contains(&value)) {
            if let Some(op) = self.show_op(self.graph.op(value)).filter(|_| shown.insert(value)) {
                writeln!(f, "    {value}: {} = {op}", self.graph.ty(value))?;
            }
        }
        Ok(())
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "kernel {:?} in {:?}{}", self.procedure, self.file, if self.contract { " contract" } else { "" })?;
        let mut shown = FxHashSet::default();
        for (position, array) in self.arrays.iter().enumerate() {
            self.define(f, array.extents.clone(), &mut shown)?;
            let storage = match &array.storage {
                Storage::Table(values) => format!("table {}", values.iter().join(", ")),
                other => lower(other),
            };
            writeln!(
                f,
                "  a{position} {:?}: {}[{}] {storage}",
                array.name,
                array.element,
                self.show_all(&array.extents)
            )?;
        }
        for statement in &self.statements {
            self.define(f, statement.action.values(), &mut shown)?;
            write!(f, "  line {}: ", statement.line)?;
            match &statement.action {
                Action::Check { fault, message } => write!(f, "stop if {}: {message:?}", self.show(*fault))?,
                Action::Repeat { trips } => write!(f, "repeat {}", self.show(*trips))?,
                Action::Again => write!(f, "again")?,
                Action::Store(store) => {
                    let (over, subscripts) = (self.show_ranges(&store.over), self.show_all(&store.subscripts));
                    write!(f, "for ({over}) {}[{subscripts}] = {}", store.array, self.show(store.value))?;
                    store.mask.iter().try_for_each(|mask| write!(f, " where {}", self.show(*mask)))?;
                    store
                        .reallocate
                        .iter()
                        .try_for_each(|lower| write!(f, " reallocate ({})", self.show_all(lower)))?;
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
