//! Elementary functions as primitive operations, because XLA's own are inaccurate or, on the CPU, scalar.
//!
//! Every expansion holds whether or not a product is contracted with a sum, and needs nothing else to be
//! reassociated. `docs/arithmetic.md` has the measured errors.

mod circular;
mod complex;
mod exponential;
mod logarithm;
mod number;
mod pair;
mod remainder;
mod special;
mod tables;

use std::cell::RefCell;

use fxla_ir::{Binary, Function, Graph, Op, Value};
pub use number::Flavour;
use number::{Builder, Number};

/// Rewrites `root` so that the only `Op::Math` left are real `Exp`, `Log`, `Pow`, `Sin`, `Cos`, `Tan` and `Atan2`.
/// `Flavour::Scalar` leaves every real function.
///
/// Do not expand a value twice: `Flavour::Vector` leaves `Sin`, `Cos`, `Tan` and real remainders of huge arguments in a
/// rare branch.
pub fn expand(graph: &mut Graph, root: Value, flavour: Flavour) -> Value {
    graph.rewrite(root, |graph, _, op| {
        let (function, args) = match op {
            Op::Binary(Binary::Rem, x, y) if flavour == Flavour::Vector && graph.ty(x).is_real() => (None, vec![x, y]),
            // A power is looked at for a constant exponent.
            Op::Math(function, args)
                if flavour != Flavour::Scalar || !graph.ty(args[0]).is_real() || function == Function::Pow =>
            {
                (Some(function), args)
            }
            op => return graph.insert(op),
        };
        let builder = Builder { graph: RefCell::new(std::mem::take(graph)), flavour };
        let x = builder.number(args[0]);
        let y = builder.number(args[args.len() - 1]);
        let result = match function {
            None => remainder::remainder(x, y).value,
            Some(function) if x.ty().is_complex() => complex::apply(function, x, y).value,
            Some(function) => apply(function, x, y).value,
        };
        *graph = builder.graph.into_inner();
        result
    })
}

/// `function` of real arguments. A function of one argument ignores `y`.
fn apply<'a>(function: Function, x: Number<'a>, y: Number<'a>) -> Number<'a> {
    match function {
        Function::Exp => exponential::exp(x),
        Function::Pow => exponential::pow(x, y),
        Function::Sinh => exponential::sinh(x),
        Function::Cosh => exponential::cosh(x),
        Function::Tanh => exponential::tanh(x),
        Function::Log => logarithm::log(x),
        Function::Log10 => logarithm::log10(x),
        Function::Asinh => logarithm::asinh(x),
        Function::Acosh => logarithm::acosh(x),
        Function::Atanh => logarithm::atanh(x),
        Function::Sin => circular::sin(x),
        Function::Cos => circular::cos(x),
        Function::Tan => circular::tan(x),
        Function::Asin => circular::asin(x),
        Function::Acos => circular::acos(x),
        Function::Atan => circular::atan(x),
        Function::Atan2 => circular::atan2(x, y),
        Function::Hypot => circular::hypot(x, y),
        Function::Erf => special::erf(x),
        Function::Erfc => special::erfc(x),
        Function::Gamma => x.in_double(special::gamma),
        Function::LogGamma => x.in_double(special::log_gamma),
        Function::Sqrt => x.sqrt(),
        Function::Divide => x / y,
    }
}
