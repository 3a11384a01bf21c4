//! Shorthands for building expressions.

use super::graph::Graph;
use super::names::{Range, Value, Var};
use super::op::{Input, Loop, Op};
use super::operators::{Binary, Compare, Function, Reducer, Unary};
use super::routine::Apply;
use super::scalar::Scalar;
use super::types::Type;

macro_rules! binary_shorthands {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&mut self, a: Value, b: Value) -> Value {
            self.binary(Binary::$op, a, b)
        }
    )*};
}

impl Graph {
    pub fn constant(&mut self, scalar: Scalar) -> Value {
        self.insert(Op::Const(scalar))
    }

    /// A whole number in any type.
    pub fn number(&mut self, ty: Type, n: i64) -> Value {
        self.constant(Scalar::of(ty, n))
    }

    /// An `i64`, the type of subscripts and extents.
    pub fn int(&mut self, n: i64) -> Value {
        self.number(Type::I64, n)
    }

    pub fn real(&mut self, ty: Type, x: f64) -> Value {
        self.constant(Scalar::real(ty, x))
    }

    pub fn bool(&mut self, truth: bool) -> Value {
        self.constant(Scalar::bool(truth))
    }

    /// A range over a new variable.
    pub fn range(&mut self, extent: Value) -> Range {
        Range { var: self.fresh_var(), extent }
    }

    /// The value of a range's variable.
    pub fn index(&mut self, var: Var) -> Value {
        self.insert(Op::Var(var, Type::I64))
    }

    pub fn input(&mut self, input: Input) -> Value {
        self.insert(Op::Input(input))
    }

    /// The real and the imaginary part.
    pub fn parts(&mut self, z: Value) -> [Value; 2] {
        [Unary::Re, Unary::Im].map(|part| self.unary(part, z))
    }

    /// The element of a routine's result at each point of `over`.
    pub fn element_over(&mut self, apply: Apply, over: &[Range]) -> Value {
        let here = over.iter().map(|range| self.index(range.var)).collect();
        let of = self.insert(Op::Apply(Box::new(apply)));
        self.insert(Op::Element(of, here))
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.insert(Op::Unary(op, a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.insert(Op::Binary(op, a, b))
    }

    binary_shorthands!(add Add, sub Sub, mul Mul, div Div, rem Rem, min Min, max Max, and And, or Or, xor Xor);

    /// `a op n`, with `n` in the type of `a`.
    pub fn with(&mut self, a: Value, op: Binary, n: i64) -> Value {
        let b = self.number(self.ty(a), n);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.insert(Op::Compare(op, a, b))
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.insert(Op::Select(condition, a, b))
    }

    pub fn convert(&mut self, ty: Type, a: Value) -> Value {
        self.insert(Op::Convert(ty, a))
    }

    pub fn bitcast(&mut self, ty: Type, a: Value) -> Value {
        self.insert(Op::Bitcast(ty, a))
    }

    pub fn math(&mut self, function: Function, args: &[Value]) -> Value {
        self.insert(Op::Math(function, args.to_vec()))
    }

    pub fn reduce(&mut self, reducer: Reducer, over: &[Range], body: Value) -> Value {
        self.insert(Op::Reduce(reducer, over.to_vec(), body))
    }

    /// The last values of a loop's variables.
    pub fn run_loop(&mut self, while_loop: Loop) -> Vec<Value> {
        let count = while_loop.vars.len() as u32;
        let of = self.insert(Op::Loop(Box::new(while_loop)));
        (0..count).map(|position| self.insert(Op::Exit(of, position))).collect()
    }

    /// `value`, with its loops and calls changed to run only where `mask` holds. A device also evaluates the masked-out
    /// elements, for which a loop may never end. Subexpressions without variables are left as they are.
    pub fn only_if(&mut self, value: Value, mask: Value) -> Value {
        let varies = |graph: &Self, part| !graph.free(part).is_empty();
        let mut masked = rustc_hash::FxHashMap::default();
        for part in self.reachable_through([value], |part| varies(self, part)) {
            if varies(self, part) {
                let mut op = self.op(part).map(|input| masked.get(&input).copied().unwrap_or(input));
                self.restrict(&mut op, mask);
                masked.insert(part, self.insert(op));
            }
        }
        masked.get(&value).copied().unwrap_or(value)
    }

    /// Makes a loop or a call run only where `mask` holds.
    pub(crate) fn restrict(&mut self, op: &mut Op, mask: Value) {
        match op {
            Op::Loop(while_loop) => while_loop.proceed = self.and(while_loop.proceed, mask),
            Op::Call(call) => call.reached = self.and(call.reached, mask),
            _ => {}
        }
    }

    /// `value` with `var` replaced by the constant `position`.
    pub fn at(&mut self, value: Value, var: Var, position: i64) -> Value {
        let position = self.int(position);
        self.substitute(value, &[(var, position)])
    }

    /// `choices[var]`, as a chain of selects.
    pub fn choose(&mut self, var: Var, choices: &[Value]) -> Value {
        let index = self.index(var);
        choices.iter().enumerate().rev().skip(1).fold(choices[choices.len() - 1], |later, (position, choice)| {
            let position = self.int(position as i64);
            let is_here = self.compare(Compare::Eq, index, position);
            self.select(is_here, *choice, later)
        })
    }

    /// The number of points in `over`.
    pub fn volume(&mut self, over: &[Range]) -> Value {
        over.iter().fold(self.int(1), |volume, range| {
            let extent = self.with(range.extent, Binary::Max, 0);
            self.mul(volume, extent)
        })
    }
}
