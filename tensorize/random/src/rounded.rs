//! Random uses of elementary functions and routines. The last bits of their results may differ between devices, so the
//! results are rounded to whole numbers, from values that are nowhere near a tie.

use fxla_ir::{Apply, Binary, Compare, Function, Op, Range, Reducer, Routine, Type, Unary, Value};
use proptest::prelude::RngExt;

use super::{Generator, SIZES};

const EITHER: [Function; 15] = {
    use Function::{Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Exp, Log, Pow, Sin, Sinh, Tan, Tanh};
    [Exp, Log, Pow, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh]
};
const REAL: [Function; 7] = {
    use Function::{Atan2, Erf, Erfc, Gamma, Hypot, Log10, LogGamma};
    [Log10, Atan2, Hypot, Erf, Erfc, Gamma, LogGamma]
};
const COMPLEX: [Function; 2] = [Function::Sqrt, Function::Divide];

/// A routine's array: its element at each point of its ranges.
type Operand = (Vec<Range>, Value);

impl Generator {
    fn each_part(&mut self, value: Value, mut change: impl FnMut(&mut Self, Value) -> Value) -> Value {
        if !self.graph().ty(value).is_complex() {
            return change(self, value);
        }
        let [re, im] = [Unary::Re, Unary::Im].map(|part| {
            let part = self.graph().unary(part, value);
            change(self, part)
        });
        self.graph().binary(Binary::Complex, re, im)
    }

    /// `scale * value + offset` in each part.
    fn scaled(&mut self, value: Value, scale: f64, offset: f64) -> Value {
        self.each_part(value, |this, part| {
            let graph = this.graph();
            let [scale, offset] = [scale, offset].map(|number| graph.real(graph.ty(part), number));
            let product = graph.mul(part, scale);
            graph.add(product, offset)
        })
    }

    /// The whole part of `scale * value + offset`, made small and of type `ty`.
    fn whole(&mut self, ty: Type, value: Value, scale: f64, offset: f64) -> Value {
        let scaled = self.scaled(value, scale, offset);
        let whole = self.each_part(scaled, |this, part| {
            let ty = this.graph().ty(part);
            let integer = this.graph().convert(Type::I32, part);
            this.graph().convert(ty, integer)
        });
        let small = self.bounded(whole);
        self.converted(ty, small)
    }

    pub(super) fn elementary(&mut self, ty: Type, depth: u32) -> Value {
        let own = self.pick(&[Type::F32, Type::F64, Type::F32, Type::F64, Type::C32, Type::C64]);
        let function = self.pick(&[&EITHER[..], if own.is_complex() { &COMPLEX } else { &REAL }].concat());
        let value = self.value(own, depth - 1);
        let small = self.bounded(value);
        // Between 0 and 1, or 1 and 2, where the function is defined.
        let argument = self.scaled(small, 1.0 / 16.0, if function == Function::Acosh { 1.5 } else { 0.5 });
        let has_two = matches!(function, Function::Pow | Function::Atan2 | Function::Hypot | Function::Divide);
        let second = has_two.then(|| self.scaled(argument, 0.5, 0.8125));
        let result = self.graph().math(function, &[argument].into_iter().chain(second).collect::<Vec<_>>());
        self.whole(ty, result, 4.0, 0.3719)
    }

    /// A short range, since the interpreter takes quadratic time over a transform.
    fn short_range(&mut self, size: usize) -> Range {
        let graph = &mut self.kernel.graph;
        let last = graph.with(self.sizes[size], Binary::Min, 5);
        let extent = graph.with(last, Binary::Add, 1);
        graph.range(extent)
    }

    fn operand(&mut self, ty: Type, sizes: &[usize]) -> Operand {
        let over: Vec<Range> = sizes.iter().map(|size| self.short_range(*size)).collect();
        let (array, shape) = self.shapes[self.random.random_range(0..self.shapes.len())].clone();
        let graph = self.graph();
        let subscript = |size| match sizes.iter().position(|own| *own == size) {
            Some(dim) => graph.index(over[dim].var),
            None => graph.int(1),
        };
        let subscripts = shape.into_iter().map(subscript).collect();
        let load = self.kernel.load(array, subscripts);
        let value = self.converted(ty, load);
        let position = self.graph().index(over[over.len() - 1].var);
        let position = self.converted(ty, position);
        let varied = self.graph().add(value, position);
        (over, self.bounded(varied))
    }

    fn apply(&mut self, routine: Routine, rank: usize, operands: Vec<Operand>, extents: &[Value]) -> Operand {
        let graph = self.graph();
        let [result, over] = [(); 2].map(|()| extents.iter().map(|extent| graph.range(*extent)).collect::<Vec<_>>());
        let of = graph.insert(Op::Apply(Box::new(Apply { routine, rank: rank as u8, operands, result })));
        let here = over.iter().map(|range| graph.index(range.var)).collect();
        (over, graph.insert(Op::Element(of, here)))
    }

    fn at(&mut self, (over, element): &Operand, subscripts: &[Value]) -> Value {
        let bindings: Vec<_> = over.iter().map(|range| range.var).zip(subscripts.iter().copied()).collect();
        self.graph().substitute(*element, &bindings)
    }

    /// An element of a random routine's result. The routine is chosen so that the exact elements are whole numbers.
    pub(super) fn routine(&mut self, ty: Type) -> Value {
        let own = self.pick(&[Type::F32, Type::F64, Type::C32, Type::C64]);
        let result = if self.chance(2) { self.convolution(own) } else { self.solution(own) };
        let subscript = |(dim, range): (usize, &Range)| match self.scope.get(dim) {
            Some((outer, _)) => {
                let index = self.kernel.graph.index(outer.var);
                self.kernel.graph.rem(index, range.extent)
            }
            None => self.kernel.graph.with(range.extent, Binary::Sub, 1),
        };
        let subscripts: Vec<Value> = result.0.iter().enumerate().map(subscript).collect();
        let element = self.at(&result, &subscripts);
        self.whole(ty, element, 1.0, 70_000.5)
    }

    fn convolution(&mut self, ty: Type) -> Operand {
        let sizes = self.pick(&[&[0][..], &[1], &[0, 1], &[1, 2], &[2, 0, 1]]);
        let rank = self.random.random_range(1..=sizes.len().min(2));
        let operands = [(); 2].map(|()| self.operand(ty, sizes));
        let extents: Vec<Value> = operands[0].0.iter().map(|range| range.extent).collect();
        let mut routines = [Routine::Fft, Routine::InverseFft];
        let mut spectral = extents.clone();
        if ty.is_real() {
            let half = self.graph().with(extents[0], Binary::Div, 2);
            (routines, spectral[0]) =
                ([Routine::RealFft, Routine::InverseRealFft], self.graph().with(half, Binary::Add, 1));
        }
        let [(over, a), b] = operands.map(|operand| self.apply(routines[0], rank, vec![operand], &spectral));
        let here: Vec<Value> = over.iter().map(|range| self.graph().index(range.var)).collect();
        let b = self.at(&b, &here);
        let product = self.graph().mul(a, b);
        self.apply(routines[1], rank, vec![(over, product)], &extents)
    }

    /// A solve with a triangle of small numbers and a diagonal of ones, or that triangle as a Cholesky factor.
    fn solution(&mut self, ty: Type) -> Operand {
        let sizes = [(); 2].map(|()| self.random.random_range(0..SIZES));
        let (over, element) = self.operand(ty, &[sizes[0]; 2]);
        let element = self.each_part(element, |this, part| this.graph().with(part, Binary::Rem, 2));
        let graph = self.graph();
        let n = over[0].extent;
        let [row, column] = [0, 1].map(|dim| graph.index(over[dim].var));
        let is_diagonal = graph.compare(Compare::Eq, row, column);
        let one = graph.number(ty, 1);
        let matrix = graph.select(is_diagonal, one, element);
        if self.chance(3) {
            let graph = self.graph();
            let is_lower = graph.compare(Compare::Ge, row, column);
            let zero = graph.number(ty, 0);
            let inner = graph.range(n);
            let factor = (over.clone(), graph.select(is_lower, matrix, zero));
            let k = graph.index(inner.var);
            let [a, mut b] = [row, column].map(|at| self.at(&factor, &[at, k]));
            let graph = self.graph();
            if ty.is_complex() {
                let [re, im] = [Unary::Re, Unary::Im].map(|part| graph.unary(part, b));
                let im = graph.unary(Unary::Neg, im);
                b = graph.binary(Binary::Complex, re, im);
            }
            let term = graph.mul(a, b);
            let square = graph.reduce(Reducer::Sum, &[inner], term);
            return self.apply(Routine::Cholesky, 2, vec![(over, square)], &[n, n]);
        }
        let routine = self.pick(&[Routine::SolveLower, Routine::SolveUpper]);
        let sides = self.operand(ty, &sizes);
        let extents = [n, sides.0[1].extent];
        let solved = self.apply(routine, 2, vec![(over, matrix), sides], &extents);
        if self.chance(2) { solved } else { self.apply(Routine::Reshape, 2, vec![solved], &[extents[1], n]) }
    }
}
