//! The operations of an expression. Stored kernels encode variants by position: add new ones at the end.

use serde::{Deserialize, Serialize};

use crate::{Apply, ArrayId, Scalar, Type};

/// A scalar expression in a [`Graph`](crate::Graph).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value(pub(crate) u32);

/// A name that a range or a loop binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Var(pub(crate) u32);

/// Binds `var`, an `i64`, to each of `0..extent`. The extent uses no variable; below zero it counts as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub var: Var,
    pub extent: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Const(Scalar),
    Var(Var, Type),
    /// A word that is given at each launch. Outside a specialised kernel it counts the trips of a `Repeat`.
    Operand(u32),
    /// An array's extent in a dimension counted from zero. Zero if the array is absent; -1 for an assumed size.
    Extent(ArrayId, u8),
    /// The lower bound in an array's descriptor.
    Lower(ArrayId, u8),
    /// Whether a variable is present, allocated or associated.
    Present(ArrayId),
    /// An element as it is when the statement that uses it starts. Subscripts are `i64` and count from zero.
    /// In a vector, a type other than the array's reads as many elements as it is wide.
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
    /// What a pure procedure from another file gives. [`Kernel::link`](crate::Kernel::link) replaces it.
    Call(Box<Call>),
    /// Has no value of its own; `Element` reads its result.
    Apply(Box<Apply>),
    /// An element of what a routine gives.
    Element(Value, Vec<Value>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// A position in the kernel's `callees`.
    pub callee: u32,
    pub arguments: Vec<Argument>,
    /// Whether the program makes the call. Where it does not, the callee's loops do not run.
    pub reached: Value,
    pub query: Query,
    /// The type of the answer, and its subscripts if it is an element of an array.
    pub ty: Type,
    pub at: Vec<Value>,
}

/// An array, as its element at each point of `over`, or a scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Argument {
    pub over: Vec<Range>,
    pub element: Value,
    pub present: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Query {
    Result,
    /// What the argument at this position holds after the call.
    Argument(u32),
    /// Whether the callee may assign that argument: a constant, once linked.
    Assigns(u32),
    /// Whether the call stops the program. A check whose message is the callee's symbol takes the callee's messages.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unary {
    Neg,
    /// Logical, or bit by bit.
    Not,
    /// Of an integer or a real; see [`Function::Hypot`] for a complex value.
    Abs,
    /// Of a real, correctly rounded.
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest whole real, ties away from zero.
    Round,
    /// To the nearest whole real, ties to even.
    RoundEven,
    PopCount,
    LeadingZeros,
    Re,
    Im,
}

/// Both operands have one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Binary {
    Add,
    Sub,
    /// Complex values multiply by the schoolbook formula.
    Mul,
    /// Integers truncate, and give -1 when divided by zero. See [`Function::Divide`] for complex values.
    Div,
    /// With the sign of the dividend, and exact for reals. An integer's remainder by zero is itself.
    Rem,
    /// For reals, a NaN loses to any number, and the first of two equal operands wins.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// A count outside `0..bits` shifts every bit out.
    ShiftLeft,
    ShiftRightLogical,
    ShiftRightArithmetic,
    /// From real and imaginary parts.
    Complex,
}

/// Integers compare as signed. With a NaN only `Ne` holds. Complex values and `Bool` have only `Eq` and `Ne`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reducer {
    Sum,
    Product,
    /// Over reals, NaN only if there is no number, so an empty range gives NaN.
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// Functions with the meaning that C gives them. The result has the type of the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Function {
    // Real or complex.
    Exp,
    Log,
    Pow,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    // Real.
    Log10,
    Atan2,
    Hypot,
    Erf,
    Erfc,
    Gamma,
    LogGamma,
    // Complex.
    Sqrt,
    Divide,
}

impl Function {
    pub fn arity(self) -> usize {
        1 + usize::from(matches!(self, Self::Pow | Self::Atan2 | Self::Hypot | Self::Divide))
    }
}

impl Reducer {
    pub fn combiner(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
            Self::And => Binary::And,
            Self::Or => Binary::Or,
            Self::Xor => Binary::Xor,
        }
    }

    /// The result over an empty range, and so what a masked-out element should contribute.
    pub fn identity(self, ty: Type) -> Scalar {
        match self {
            Self::Sum | Self::Or | Self::Xor => Scalar::of(ty, 0),
            Self::Product => Scalar::of(ty, 1),
            Self::And => Scalar::of(ty, -1),
            Self::Min | Self::Max if ty.is_real() => Scalar::real(ty, f64::NAN),
            Self::Min => Scalar::of(ty, i64::MAX >> (64 - ty.bits())),
            Self::Max => Scalar::of(ty, i64::MIN >> (64 - ty.bits())),
        }
    }
}

impl Op {
    /// The same operation on other values, extents included.
    pub fn map(&self, mut f: impl FnMut(Value) -> Value) -> Op {
        let mut op = self.clone();
        match &mut op {
            Op::Const(_) | Op::Var(..) | Op::Operand(_) | Op::Extent(..) | Op::Lower(..) | Op::Present(_) => {}
            Op::Unary(_, a) | Op::Convert(_, a) | Op::Bitcast(_, a) | Op::Exit(a, _) => *a = f(*a),
            Op::Binary(_, a, b) | Op::Compare(_, a, b) => (*a, *b) = (f(*a), f(*b)),
            Op::Select(c, a, b) | Op::Rarely(c, a, b) => (*c, *a, *b) = (f(*c), f(*a), f(*b)),
            Op::Load(_, _, values) | Op::Math(_, values) => values.iter_mut().for_each(|v| *v = f(*v)),
            Op::Reduce(_, over, body) => {
                over.iter_mut().for_each(|range| range.extent = f(range.extent));
                *body = f(*body);
            }
            Op::Prefix { over, body, count } => (over.extent, *body, *count) = (f(over.extent), f(*body), f(*count)),
            Op::Loop(l) => l.first.iter_mut().chain([&mut l.proceed]).chain(&mut l.next).for_each(|v| *v = f(*v)),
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

    /// Whether it has several results, which only `Exit` or `Element` can read.
    pub fn is_aggregate(&self) -> bool {
        matches!(self, Op::Loop(_) | Op::Apply(_))
    }

    /// The variables that this operation names or binds.
    pub(crate) fn variables_mut(&mut self) -> Vec<&mut Var> {
        match self {
            Op::Var(var, _) => vec![var],
            Op::Reduce(_, over, _) => over.iter_mut().map(|range| &mut range.var).collect(),
            Op::Prefix { over, .. } => vec![&mut over.var],
            Op::Loop(l) => l.vars.iter_mut().collect(),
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
            Op::Loop(l) => l.vars.clone(),
            Op::Apply(apply) => apply.ranges().map(|range| range.var).collect(),
            Op::Call(call) => {
                call.arguments.iter().flat_map(|argument| &argument.over).map(|range| range.var).collect()
            }
            _ => Vec::new(),
        }
    }
}
