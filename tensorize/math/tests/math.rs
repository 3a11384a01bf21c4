//! The expanded elementary functions against the C library's long double ones.
//!
//! `FXLA_MATH_SAMPLES=300000 cargo test --release -p fxla-math --test math -- --nocapture` prints the figures of the
//! table in `docs/arithmetic.md`.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI};
use std::fs::{self, File};
use std::process::Command;
use std::sync::LazyLock;

use fxla_ir::Function::{self, *};
use fxla_ir::{Binary, Graph, Input, Op, Scalar, Type, Value};
use fxla_math::{Flavour, expand};
use itertools::{Itertools, iproduct};
use num_complex::Complex64;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const COMMON: [Function; 15] = [Exp, Log, Pow, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh];
const REAL_ONLY: [Function; 7] = [Log10, Atan2, Hypot, Erf, Erfc, Gamma, LogGamma];
const COMPLEX_ONLY: [Function; 2] = [Sqrt, Divide];

type Arguments = [Scalar; 2];

/// The operands of a sum that may fuse with it if they are products, in order of preference.
type Contraction = &'static [usize];
const CONTRACTIONS: [Contraction; 3] = [&[], &[0, 1], &[1, 0]];

/// An expanded function: operations, with the positions of their inputs.
struct Expansion(Vec<(Op, Vec<usize>)>);

impl Expansion {
    /// An argument becomes the operand of its position, unless `constants` gives it.
    fn new(function: Function, ty: Type, flavour: Flavour, constants: [Option<f64>; 2]) -> Self {
        let mut graph = Graph::default();
        let args = constants.map(|constant| {
            let var = graph.fresh_var();
            graph.insert(constant.map_or(Op::Var(var, ty), |c| Op::Const(Scalar::real(ty, c))))
        });
        let call = graph.math(function, &args[..function.arity()]);
        Self::of(graph, call, args[0], flavour)
    }

    fn of(mut graph: Graph, call: Value, first_argument: Value, flavour: Flavour) -> Self {
        let root = expand(&mut graph, call, flavour);
        let values = graph.reachable([root]);
        let step = |value| match graph.op(value) {
            Op::Var(..) => (Op::Input(Input::Operand(u32::from(value != first_argument))), Vec::new()),
            op => (op.clone(), op.inputs().iter().map(|input| values.binary_search(input).unwrap()).collect()),
        };
        Self(values.iter().copied().map(step).collect())
    }

    fn evaluate(&self, args: Arguments, contraction: Contraction) -> Scalar {
        let mut known: Vec<Scalar> = Vec::with_capacity(self.0.len());
        for (op, inputs) in &self.0 {
            let input = |i: usize| known[inputs[i]];
            known.push(match *op {
                Op::Const(scalar) => scalar,
                Op::Input(Input::Operand(position)) => args[position as usize],
                Op::Unary(op, _) => input(0).unary(op),
                Op::Binary(op, ..) => {
                    self.contracted(op, inputs, &known, contraction).unwrap_or_else(|| input(0).binary(op, input(1)))
                }
                Op::Compare(op, ..) => Scalar::bool(input(0).compare(op, input(1))),
                Op::Select(..) | Op::Rarely(..) => input(if input(0).is_true() { 1 } else { 2 }),
                Op::Convert(ty, _) => input(0).convert(ty),
                Op::Bitcast(ty, _) => Scalar::from_bits(ty, input(0).bits()),
                Op::Math(function @ (Exp | Log | Pow | Sin | Cos | Tan | Atan2), _) if input(0).ty.is_real() => {
                    Scalar::math(function, &[input(0), input(inputs.len() - 1)][..inputs.len()])
                }
                _ => panic!("{op:?} is left in an expansion"),
            });
        }
        known[known.len() - 1]
    }

    fn contracted(&self, op: Binary, inputs: &[usize], known: &[Scalar], contraction: Contraction) -> Option<Scalar> {
        let ty = known[inputs[0]].ty;
        if !ty.is_real() || !matches!(op, Binary::Add | Binary::Sub) {
            return None;
        }
        let side = *contraction.iter().find(|side| matches!(self.0[inputs[**side]].0, Op::Binary(Binary::Mul, ..)))?;
        let signs = [1.0, if op == Binary::Sub { -1.0 } else { 1.0 }];
        let factors = &self.0[inputs[side]].1;
        let (a, b) = (signs[side] * known[factors[0]].as_f64(), known[factors[1]].as_f64());
        let c = signs[1 - side] * known[inputs[1 - side]].as_f64();
        let single = || (a as f32).mul_add(b as f32, c as f32).into();
        Some(Scalar::real(ty, if ty == Type::F32 { single() } else { a.mul_add(b, c) }))
    }
}

/// The true results: the nearest doubles, and what is left over.
fn yardstick(function: Function, samples: &[Arguments]) -> Vec<(Complex64, Complex64)> {
    static PROGRAM: LazyLock<&str> = LazyLock::new(|| {
        let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/long_double");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/long_double.c");
        assert!(Command::new("cc").args([source, "-o", program, "-lm"]).status().unwrap().success());
        program
    });
    let input = tempfile::NamedTempFile::new().unwrap();
    let parts = samples.iter().flatten().flat_map(|arg| [arg.as_complex().re, arg.as_complex().im]);
    fs::write(&input, parts.flat_map(f64::to_ne_bytes).collect_vec()).unwrap();
    let domain = if samples[0][0].ty.is_complex() { "complex" } else { "real" };
    let mut command = Command::new(*PROGRAM);
    let output = command.args([&format!("{function:?}"), domain]).stdin(File::open(&input).unwrap()).output().unwrap();
    let doubles = output.stdout.as_chunks().0.iter().copied().map(f64::from_ne_bytes);
    doubles.tuples().map(|(re, im)| Complex64::new(re, im)).tuples().collect()
}

/// The bits of precision, and the exponents of the smallest number and of infinity.
fn format(ty: Type) -> (f64, f64, f64) {
    if ty.part() == Type::F32 { (24.0, -149.0, 128.0) } else { (53.0, -1074.0, 1024.0) }
}

/// The error in units of the last place of the larger finite part. A wrong infinity, NaN or sign of zero counts as an
/// infinite error.
fn error(function: Function, args: Arguments, got: Scalar, (near, rest): (Complex64, Complex64)) -> f64 {
    let ty = got.ty;
    let (precision, lowest, _) = format(got.ty);
    let got = got.as_complex();
    let rounded = Scalar::real(ty.part(), near.re).as_f64();
    let parts =
        [(got.re, rounded, near.re, rest.re), (got.im, Scalar::real(ty.part(), near.im).as_f64(), near.im, rest.im)];
    let [z, w] = args.map(Scalar::as_complex);
    let mut size = parts.iter().filter(|part| part.1.is_finite()).map(|part| part.2.abs()).fold(0.0, f64::max);
    if function == LogGamma && ty == Type::F64 && z.re < 0.0 {
        size = size.max(1.0 / 256.0);
    }
    let exponent = ((size.to_bits() >> 52) as f64 - 1023.0 + 1.0 - precision).max(lowest);
    // C counts a quotient with one infinite part as infinite, whatever the other part is.

    if function == Divide && parts.iter().any(|(got, rounded, ..)| got.is_infinite() && got == rounded) {
        return 0.0;
    }
    // C leaves some signs open where a complex argument is not finite.
    let signs_count = ty.is_real() || (z.is_finite() && function.arity() == 1);
    let errors = parts.into_iter().take(1 + usize::from(ty.is_complex())).map(|(got, rounded, near, rest)| {
        if !rounded.is_finite() || !got.is_finite() || (near == 0.0 && got == 0.0) {
            let same = if signs_count { got.to_bits() == rounded.to_bits() } else { got.abs() == rounded.abs() };
            if same || (got.is_nan() && rounded.is_nan()) { 0.0 } else { f64::INFINITY }
        } else if !signs_count && !z.is_finite() {
            (got.abs() - rounded.abs()).abs() / exponent.exp2()
        } else {
            ((got - near) - rest).abs() / exponent.exp2()
        }
    });
    let condition = if function == Pow && ty == Type::C64 { (w * z.ln()).norm().max(1.0) } else { 1.0 };
    errors.fold(0.0, f64::max) / condition.min(f64::MAX)
}

struct Sampler {
    random: TestRng,
    ty: Type,
}

impl Sampler {
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.random.next_u64() >> 11) as f64 / 2f64.powi(53))
    }

    /// A number of either sign, with each exponent from `low` to `high` equally likely.
    fn binades(&mut self, low: f64, high: f64) -> f64 {
        (self.between(1.0, 2.0) * self.between(low, high).floor().exp2()).copysign(self.between(-1.0, 1.0))
    }

    fn real(&mut self) -> f64 {
        let (precision, lowest, highest) = format(self.ty);
        let x = match self.random.next_u32() % 9 {
            0 | 1 => self.binades(lowest, highest),
            2 | 3 => self.binades(-3.0, 2.0),
            4 => self.binades(-30.0, 30.0),
            5 => self.binades(0.0, 10.0),
            6 => self.binades(-1.0, 4.0).round() + self.binades(-precision, 0.0),
            7 => self.binades(0.0, 26.0).round() * FRAC_PI_2,
            _ => 0.693 * if self.between(-1.0, 1.0) < 0.0 { lowest } else { highest } + self.binades(-4.0, 4.0),
        };
        Scalar::real(self.ty.part(), x).as_f64()
    }

    fn arguments(&mut self, function: Function) -> [Complex64; 2] {
        let (_, lowest, highest) = format(self.ty);
        let x = self.real();
        let mut related = |x: f64| if self.between(0.0, 1.0) < 0.5 { self.real() } else { x * self.binades(-3.0, 3.0) };
        let y = related(x);
        let (z, w) = (Complex64::new(x, related(x)), Complex64::new(y, related(y)));
        match function {
            Pow if self.ty.is_complex() => [z, Complex64::new(self.binades(-9.0, 0.0), self.binades(-9.0, 3.0))],
            Pow if self.between(0.0, 1.0) < 0.7 => {
                let y = self.between(lowest - 2.0, highest + 2.0) / x.abs().log2();
                [z, if x < 0.0 { y.round() } else { y }.into()]
            }
            _ => [z, w],
        }
    }
}

fn edges(ty: Type) -> Vec<f64> {
    let (precision, lowest, highest) = format(ty);
    let largest = if ty.part() == Type::F32 { f32::MAX.into() } else { f64::MAX };
    let ends = [lowest, lowest + precision - 1.0, highest / 2.0, precision - 1.0, precision].map(f64::exp2);
    let odd = precision.exp2() - 1.0;
    let plain = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 8.0, 171.5, 200.5, odd, largest, f64::INFINITY, f64::NAN];
    ends.into_iter().chain(plain).flat_map(|x| [x, -x]).collect()
}

fn samples(function: Function, ty: Type) -> Vec<Arguments> {
    let count = std::env::var("FXLA_MATH_SAMPLES").map_or(3000, |count| count.parse().unwrap());
    let mut sampler = Sampler { random: TestRng::deterministic_rng(RngAlgorithm::XorShift), ty };
    let mut all = (0..count).map(|_| sampler.arguments(function)).collect_vec();
    let pairs = iproduct!(edges(ty), edges(ty));
    if ty.is_real() && function.arity() == 1 {
        all.extend(edges(ty).into_iter().map(|x| [x.into(); 2]));
    } else if ty.is_real() {
        all.extend(pairs.map(|(x, y)| [x.into(), y.into()]));
    } else if function.arity() == 1 {
        all.extend(pairs.map(|(x, y)| [Complex64::new(x, y); 2]));
    } else if function == Divide {
        let few = [0.0, -1.0, 3.0, format(ty).1.exp2(), -(format(ty).2 - 1.0).exp2(), f64::INFINITY, f64::NAN];
        all.extend(iproduct!(few, few, few, few).map(|(a, b, c, d)| [Complex64::new(a, b), Complex64::new(c, d)]));
    }
    if ty == Type::F32 && matches!(function, Sin | Cos | Tan) {
        all.extend((0..8300).map(|n| [(f64::from(n) * FRAC_PI_2).into(); 2]));
    }
    let scalar = |z: Complex64| if ty.is_real() { Scalar::real(ty, z.re) } else { Scalar::complex(ty, z) };
    all.into_iter().map(|args| args.map(scalar)).collect()
}

/// The largest error over the samples, with a description of where it is.
fn worst(function: Function, expansions: &[Expansion], samples: &[Arguments]) -> (f64, String) {
    let cases = iproduct!(samples.iter().zip_eq(yardstick(function, samples)), expansions, CONTRACTIONS);
    let errors = cases.map(|((args, truth), expansion, contraction)| {
        let got = expansion.evaluate(*args, contraction);
        (error(function, *args, got, truth), args, got, truth.0)
    });
    let (error, args, got, want) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    let args = args[..function.arity()].iter().map(|arg| format!("{:e}", arg.as_complex())).join(", ");
    (error, format!("{function:?}({args}) in {:?} is {:e}, not {want:e}: {error:.1} ulp", got.ty, got.as_complex()))
}

fn check(functions: &[Function], types: [Type; 2], bound: f64) {
    let mut failures = Vec::new();
    for &function in functions {
        let [single, double] = types.map(|ty| {
            let flavours =
                [Flavour::Vector, Flavour::Library].map(|flavour| Expansion::new(function, ty, flavour, [None; 2]));
            let (error, place) = worst(function, &flavours, &samples(function, ty));
            failures.extend((error > bound).then_some(place));
            error
        });
        println!("| {function:?} {types:?} | {single:.1} | {double:.1} |");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn real_functions_are_within_4_ulp() {
    check(&[&COMMON[..], &REAL_ONLY].concat(), [Type::F32, Type::F64], 4.0);
}

#[test]
fn complex_functions_are_within_6_ulp_of_the_larger_part() {
    check(&[&COMMON[..], &COMPLEX_ONLY].concat(), [Type::C32, Type::C64], 6.0);
}

#[test]
fn powers_with_a_constant_argument_are_within_4_ulp() {
    let constants = [0.0, 1.0, 2.0, -1.0, 0.5, -0.5, 1.5, 3.0, 10.0, -2.0, 0.286];
    for (ty, constant, position) in iproduct!([Type::F32, Type::F64], constants, 0..2) {
        let mut samples = samples(Pow, ty);
        samples.iter_mut().for_each(|args| args[position] = Scalar::real(ty, constant));
        let expansion = Expansion::new(Pow, ty, Flavour::Vector, [0, 1].map(|i| (i == position).then_some(constant)));
        let (error, place) = worst(Pow, &[expansion], &samples);
        assert!(error <= 4.0, "{place}");
    }
}

#[test]
fn values_that_programs_rely_on_are_exact() {
    let mut cases = vec![(Atan, 1.0, 0.0, FRAC_PI_4), (Atan2, 1.0, 1.0, FRAC_PI_4), (Atan2, 0.0, -1.0, PI)];
    cases.extend([(Acos, -1.0, 0.0, PI), (Acos, 0.0, 0.0, FRAC_PI_2), (Asin, 1.0, 0.0, FRAC_PI_2)]);
    cases.extend([Exp, Cos, Cosh, Erfc].map(|function| (function, 0.0, 0.0, 1.0)));
    cases.extend(
        [Tanh, Erf].into_iter().flat_map(|function| [(function, 30.0, 0.0, 1.0), (function, -1e30, 0.0, -1.0)]),
    );
    cases.extend([(Sin, FRAC_PI_2, 0.0, 1.0), (Cos, PI, 0.0, -1.0), (Hypot, 3.0, 4.0, 5.0), (Erfc, -30.0, 0.0, 2.0)]);
    cases.extend((0..=22).map(|n| (Log10, 10f64.powi(n), 0.0, n.into())));
    cases.extend((1..=14).map(|n| (Gamma, n.into(), 0.0, (1..n).map(f64::from).product())));
    let powers = iproduct!(-300..300, 0..24).map(|(x, n)| (Pow, x.into(), n.into(), f64::from(x).powi(n)));
    cases.extend(powers.filter(|case| case.3.abs() < 16e6));
    cases.extend((-149..128).map(|n| (Pow, 2.0, n.into(), 2f64.powi(n))));
    for (ty, (function, cases)) in
        iproduct!([Type::F32, Type::F64], &cases.into_iter().into_group_map_by(|case| case.0))
    {
        let expansion = Expansion::new(*function, ty, Flavour::Vector, [None; 2]);
        for (&(_, x, y, want), contraction) in iproduct!(cases, CONTRACTIONS) {
            let got = expansion.evaluate([x, y].map(|x| Scalar::real(ty, x)), contraction);
            assert_eq!(got.as_f64(), Scalar::real(ty, want).as_f64(), "{function:?}({x}, {y}) in {ty:?}");
        }
    }
}

#[test]
fn the_reference_functions_agree_with_long_double() {
    let real = COMMON.iter().chain(&REAL_ONLY).map(|function| (*function, Type::F32));
    for (function, ty) in real.chain(COMMON.iter().chain(&COMPLEX_ONLY).map(|function| (*function, Type::C32))) {
        let samples = samples(function, ty);
        for (args, truth) in samples.iter().zip_eq(yardstick(function, &samples)) {
            let got = Scalar::math(function, &args[..function.arity()]);
            assert!(error(function, *args, got, truth) <= 1.0, "{function:?}{:?}", args.map(Scalar::as_complex));
        }
    }
}

#[test]
fn remainders_are_exact() {
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for ty in [Type::F32, Type::F64] {
        let mut graph = Graph::default();
        let [x, y] = [(); 2].map(|()| {
            let var = graph.fresh_var();
            graph.insert(Op::Var(var, ty))
        });
        let call = graph.binary(Binary::Rem, x, y);
        let expansion = Expansion::of(graph, call, x, Flavour::Vector);
        let edges = [0.0, -0.0, 1.0, -7.0, 0.1, 5e-324, 1e-45, 1e-310, 3.4e38, f64::MAX, f64::INFINITY, f64::NAN];
        let mut samples = iproduct!(edges, edges).map(|(x, y)| [x, y].map(|it| Scalar::real(ty, it))).collect_vec();
        for _ in 0..20_000 {
            // Dividends at and beside a multiple of the divisor are the hard ones.
            let divisor = Scalar::from_bits(ty, u128::from(rng.next_u64() >> (64 - ty.bits())));
            let multiple = Scalar::real(ty, divisor.as_f64() * (rng.next_u64() >> (rng.next_u32() % 64)) as f64);
            let beside = Scalar::from_bits(ty, multiple.bits() ^ u128::from(rng.next_u32() % 4));
            samples.push([beside, divisor]);
        }
        for (args, contraction) in iproduct!(samples, CONTRACTIONS) {
            let found = expansion.evaluate(args, contraction).as_f64();
            let exact = args[0].as_f64() % args[1].as_f64();
            assert!(found.to_bits() == exact.to_bits() || found.is_nan() && exact.is_nan(), "{args:?} gave {found}");
        }
    }
}
