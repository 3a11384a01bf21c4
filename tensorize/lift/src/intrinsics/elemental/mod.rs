//! The table of elemental intrinsics: functions from scalars to a scalar, which see only the graph.

mod expansions;
mod model;
mod powers;

use fxla_ir::{Function, Graph, Type, Unary, Value};
use itertools::Itertools;

pub use self::expansions::remainder;
pub use self::model::huge;

/// The arguments to which a row applies.
#[derive(Clone, Copy)]
enum Takes {
    /// Reals of one kind.
    Real,
    /// Complex numbers of one kind.
    Complex,
    /// Reals of one kind, or complex numbers of one kind.
    Floating,
    /// Integers of one kind.
    Integer,
    /// Any number, and then an integer.
    ThenInteger,
}

/// How a row computes its result.
#[derive(Clone, Copy)]
enum Rule {
    /// One of the kernel's elementary functions.
    Math(Function),
    /// One of the kernel's unary operators.
    Operator(Unary),
    OfOne(fn(&mut Graph, Value) -> Value),
    OfTwo(fn(&mut Graph, Value, Value) -> Value),
    OfFour(fn(&mut Graph, [Value; 4]) -> Value),
    /// A function of one argument that is also given the type of its result.
    Converts(fn(&mut Graph, Type, Value) -> Value),
}

/// The first row that has the name and takes the arguments applies. A row lists each name that flang may use:
///
/// | flang writes | The name is |
/// |---|---|
/// | `math.sin`, `complex.sin`, `llvm.intr.sin` | `sin` |
/// | a call of `sinf`, `sin`, `csinf`, `csin` or `llvm.sin.f32` | `sin` |
/// | a call of `_FortranASpacing8` | `Spacing` |
#[rustfmt::skip]
const ELEMENTALS: &[(&[&str], Takes, Rule)] = {
    use Rule::{Converts, Math, OfFour, OfOne, OfTwo, Operator};
    use Takes::{Complex, Floating, Integer, Real, ThenInteger};
    &[
        (&["exp"], Floating, Math(Function::Exp)),
        (&["log"], Floating, Math(Function::Log)),
        (&["log10"], Real, Math(Function::Log10)),
        (&["sin"], Floating, Math(Function::Sin)),
        (&["cos"], Floating, Math(Function::Cos)),
        (&["tan"], Floating, Math(Function::Tan)),
        (&["asin"], Floating, Math(Function::Asin)),
        (&["acos"], Floating, Math(Function::Acos)),
        (&["atan"], Floating, Math(Function::Atan)),
        (&["atan2"], Real, Math(Function::Atan2)),
        (&["sinh"], Floating, Math(Function::Sinh)),
        (&["cosh"], Floating, Math(Function::Cosh)),
        (&["tanh"], Floating, Math(Function::Tanh)),
        (&["asinh"], Floating, Math(Function::Asinh)),
        (&["acosh"], Floating, Math(Function::Acosh)),
        (&["atanh"], Floating, Math(Function::Atanh)),
        (&["hypot"], Real, Math(Function::Hypot)),
        (&["erf"], Real, Math(Function::Erf)),
        (&["erfc"], Real, Math(Function::Erfc)),
        (&["ErfcScaled"], Real, OfOne(expansions::erfc_scaled)),
        (&["tgamma"], Real, Math(Function::Gamma)),
        (&["lgamma"], Real, Math(Function::LogGamma)),

        (&["sqrt"], Real, Operator(Unary::Sqrt)),
        (&["sqrt"], Complex, Math(Function::Sqrt)),
        (&["pow", "powf"], Floating, OfTwo(powers::general)),
        (&["powi", "ipowi", "fpowi", "cpowi", "zpowi", "cpowk", "zpowk"], ThenInteger, OfTwo(powers::whole)),
        (&["FPow4i", "FPow8i", "FPow4k", "FPow8k"], ThenInteger, OfTwo(powers::whole)),
        (&["__divsc3", "__divdc3"], Real, OfFour(expansions::complex_quotient)),

        (&["absi"], Integer, Operator(Unary::Abs)),
        (&["absf", "fabs"], Real, Operator(Unary::Abs)),
        (&["abs"], Complex, OfOne(expansions::modulus)),
        (&["copysign"], Real, OfTwo(expansions::copy_sign)),
        (&["floor"], Real, Operator(Unary::Floor)),
        (&["ceil"], Real, Operator(Unary::Ceil)),
        (&["round"], Real, Operator(Unary::Round)),
        (&["roundeven"], Real, Operator(Unary::RoundEven)),
        (&["trunc"], Real, OfOne(expansions::toward_zero)),
        (&["lround", "llround"], Real, Converts(expansions::nearest_integer)),

        (&["ctpop"], Integer, Operator(Unary::PopCount)),
        (&["ctlz"], Integer, Operator(Unary::LeadingZeros)),
        (&["cttz"], Integer, OfOne(expansions::trailing_zeros)),

        (&["Exponent"], Real, Converts(model::exponent)),
        (&["Fraction"], Real, OfOne(model::fraction)),
        (&["Scale"], ThenInteger, OfTwo(model::scale)),
        (&["SetExponent"], ThenInteger, OfTwo(model::set_exponent)),
        (&["Spacing"], Real, OfOne(model::spacing)),
        (&["RRSpacing"], Real, OfOne(model::reciprocal_spacing)),
    ]
};

impl Takes {
    fn accepts(self, types: &[Type]) -> bool {
        let common = types.iter().all_equal_value().ok();
        match self {
            Self::Real => common.is_some_and(|ty| ty.is_real()),
            Self::Complex => common.is_some_and(|ty| ty.is_complex()),
            Self::Floating => common.is_some_and(|ty| ty.part().is_real()),
            Self::Integer => common.is_some_and(|ty| ty.is_integer()),
            Self::ThenInteger => matches!(types, [_, second] if second.is_integer()),
        }
    }
}

/// The intrinsic `name` of `args`. `None` unless a row takes these arguments and gives a result of the type `ty`.
pub fn apply(graph: &mut Graph, name: &str, ty: Type, args: &[Value]) -> Option<Value> {
    let types = args.iter().map(|&arg| graph.ty(arg)).collect_vec();
    let &(_, _, rule) = ELEMENTALS.iter().find(|(names, takes, _)| names.contains(&name) && takes.accepts(&types))?;
    let result = match (rule, args) {
        (Rule::Math(function), _) if function.arity() == args.len() => graph.math(function, args),
        (Rule::Operator(op), &[x]) => graph.unary(op, x),
        (Rule::OfOne(function), &[x]) => function(graph, x),
        (Rule::OfTwo(function), &[x, y]) => function(graph, x, y),
        (Rule::OfFour(function), &[a, b, c, d]) => function(graph, [a, b, c, d]),
        (Rule::Converts(function), &[x]) => function(graph, ty, x),
        _ => return None,
    };
    (graph.ty(result) == ty).then_some(result)
}
