//! The operations of an expression. Stored kernels encode variants by position: add new ones at the end.

use serde::{Deserialize, Serialize};

use super::names::{ArrayId, Range, Value, Var};
use super::operators::{Binary, Compare, Function, Reducer, Unary};
use super::routine::Apply;
use super::scalar::Scalar;
use super::types::Type;

/// One node of an expression. [`Level`](crate::Level) says which operations each level allows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Const(Scalar),
    Var(Var, Type),
    /// How many trips an enclosing `Repeat` has finished. The outermost repeat is number zero.
    Trip(u32),
    /// An array's extent in a dimension counted from zero. Zero if the array is absent; -1 for an assumed size.
    Extent(ArrayId, u8),
    /// The lower bound of a dimension, from the array's descriptor.
    Lower(ArrayId, u8),
    /// Whether a variable is present, allocated or associated.
    Present(ArrayId),
    /// An element, with the value that it had when the statement started. Subscripts are `i64` and count from zero. In
    /// an array of rank one, a type wider than the array's reads several consecutive elements.
    Load(ArrayId, Type, Vec<Value>),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Compare(Compare, Value, Value),
    /// Only the chosen branch counts as evaluated: the other may load out of range.
    Select(Value, Value, Value),
    /// `Select`, with a first branch so rare and costly that a schedule should skip it when no element takes it.
    Rarely(Value, Value, Value),
    /// Integers extend their sign or wrap. Reals truncate and saturate to integers, NaN giving zero.
    /// `Bool` converts to 0 or 1, and from "is not zero". Complex types convert only to each other.
    Convert(Type, Value),
    /// Between integers and reals of one size.
    Bitcast(Type, Value),
    /// An elementary function of real or complex arguments, all of one type.
    Math(Function, Vec<Value>),
    /// Combines the body over the ranges, in any order.
    Reduce(Reducer, Vec<Range>, Value),
    /// The sum of the integer `body` over the first `count` positions of the range; `count` is in `0..=extent`.
    Prefix {
        over: Range,
        body: Value,
        count: Value,
    },
    /// Has no value of its own; `Exit` reads its results.
    Loop(Box<Loop>),
    /// The last value of a loop's variable, by position.
    Exit(Value, u32),
    /// An answer from a pure procedure in another file. [`Kernel::link`](crate::Kernel::link) inlines the procedure in
    /// its place.
    Call(Box<Call>),
    /// Has no value of its own; `Element` reads its result.
    Apply(Box<Apply>),
    /// An element of the result of an `Apply`, by its subscripts.
    Element(Value, Vec<Value>),
    Input(Input),
}

/// An `i64` that the host supplies while a kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Input {
    /// Zero, which no compiler can know. It keeps XLA and LLVM from rewriting the arithmetic around it.
    OpaqueZero,
    /// One of the numbers that a launch is given: a size, an offset or the bits of a scalar.
    Operand(u32),
    /// The position of an array's first element within its StableHLO parameter.
    Start(ArrayId),
    /// How many parts the threads cut a phase into.
    Parts,
    /// The part that this thread runs, from zero.
    Part,
    /// How much of an array's last dimension certainly exists. For a dummy argument, the limit may exceed the declared
    /// extent.
    Limit(ArrayId),
}

impl Input {
    /// The value of an input of a flat kernel, in a launch with these `operands`.
    pub fn given(self, operands: &[i64]) -> i64 {
        match self {
            Self::OpaqueZero => 0,
            Self::Operand(position) => operands[position as usize],
            _ => unreachable!("a flat kernel has no {self:?}"),
        }
    }
}

/// A call of a procedure in another file. Its value is the answer to one [`Query`] about the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// A position in the kernel's `callees`.
    pub callee: u32,
    pub arguments: Vec<Argument>,
    /// Whether the program makes the call. The callee's loops run only where this is true.
    pub reached: Value,
    pub query: Query,
    /// The type of the answer.
    pub ty: Type,
    /// The answer's subscripts, if it is an element of an array.
    pub at: Vec<Value>,
}

/// An actual argument of a [`Call`]: `element` at each point of `over`. A scalar has no ranges.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Argument {
    pub over: Vec<Range>,
    pub element: Value,
    pub present: Value,
}

/// What a [`Call`] asks about its procedure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Query {
    Result,
    /// What the argument at this position holds after the call.
    Argument(u32),
    /// Whether the callee may assign that argument: a constant, once linked.
    Assigns(u32),
    /// Whether the call stops the program. Linking gives the callee's messages to a check whose message is the callee's
    /// symbol.
    Stops,
    /// The exit status, as an `i32`, if the call stops the program.
    Status,
}

/// `vars = first; while proceed { vars = next }`, where `proceed` and `next` see `vars`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Loop {
    pub vars: Vec<Var>,
    pub first: Vec<Value>,
    pub proceed: Value,
    pub next: Vec<Value>,
}

impl Op {
    /// A copy of the operation with `f` applied to each input. The extents of ranges count as inputs.
    pub fn map(&self, mut f: impl FnMut(Value) -> Value) -> Op {
        let mut op = self.clone();
        match &mut op {
            Op::Const(_) | Op::Var(..) | Op::Trip(_) | Op::Input(_) => {}
            Op::Extent(..) | Op::Lower(..) | Op::Present(_) => {}
            Op::Unary(_, a) | Op::Convert(_, a) | Op::Bitcast(_, a) | Op::Exit(a, _) => *a = f(*a),
            Op::Binary(_, a, b) | Op::Compare(_, a, b) => (*a, *b) = (f(*a), f(*b)),
            Op::Select(c, a, b) | Op::Rarely(c, a, b) => (*c, *a, *b) = (f(*c), f(*a), f(*b)),
            Op::Load(_, _, values) | Op::Math(_, values) => values.iter_mut().for_each(|v| *v = f(*v)),
            Op::Reduce(_, over, body) => {
                over.iter_mut().for_each(|range| range.extent = f(range.extent));
                *body = f(*body);
            }
            Op::Prefix { over, body, count } => (over.extent, *body, *count) = (f(over.extent), f(*body), f(*count)),
            Op::Loop(while_loop) => while_loop
                .first
                .iter_mut()
                .chain([&mut while_loop.proceed])
                .chain(&mut while_loop.next)
                .for_each(|v| *v = f(*v)),
            Op::Apply(apply) => {
                apply.ranges_mut().for_each(|range| range.extent = f(range.extent));
                apply.operands.iter_mut().for_each(|(_, element)| *element = f(*element));
            }
            Op::Element(of, at) => [of].into_iter().chain(at).for_each(|v| *v = f(*v)),
            Op::Call(call) => {
                for Argument { over, element, present } in &mut call.arguments {
                    over.iter_mut().map(|range| &mut range.extent).chain([element, present]).for_each(|v| *v = f(*v));
                }
                call.at.iter_mut().chain([&mut call.reached]).for_each(|v| *v = f(*v));
            }
        }
        op
    }

    pub fn inputs(&self) -> Vec<Value> {
        let mut inputs = Vec::new();
        self.map(|value| {
            inputs.push(value);
            value
        });
        inputs
    }

    /// Whether the operation has several results, which only `Exit` or `Element` can read.
    pub fn is_aggregate(&self) -> bool {
        matches!(self, Op::Loop(_) | Op::Apply(_))
    }

    /// The variables that this operation names or binds.
    pub fn variables_mut(&mut self) -> Vec<&mut Var> {
        match self {
            Op::Var(var, _) => vec![var],
            Op::Reduce(_, over, _) => over.iter_mut().map(|range| &mut range.var).collect(),
            Op::Prefix { over, .. } => vec![&mut over.var],
            Op::Loop(while_loop) => while_loop.vars.iter_mut().collect(),
            Op::Call(call) => call.arguments.iter_mut().flat_map(|a| &mut a.over).map(|range| &mut range.var).collect(),
            Op::Apply(apply) => apply.ranges_mut().map(|range| &mut range.var).collect(),
            _ => Vec::new(),
        }
    }

    /// The variables that this operation binds.
    pub fn binds(&self) -> Vec<Var> {
        match self {
            Op::Reduce(_, over, _) => over.iter().map(|range| range.var).collect(),
            Op::Prefix { over, .. } => vec![over.var],
            Op::Loop(while_loop) => while_loop.vars.clone(),
            Op::Apply(apply) => apply.ranges().map(|range| range.var).collect(),
            Op::Call(call) => {
                call.arguments.iter().flat_map(|argument| &argument.over).map(|range| range.var).collect()
            }
            _ => Vec::new(),
        }
    }
}
