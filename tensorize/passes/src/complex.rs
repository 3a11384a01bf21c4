//! Spells complex arithmetic out in reals, leaving `Complex(re, im)` only where a value is stored.

use itertools::Itertools;

use fxla_ir::analysis::Product;
use fxla_ir::{Binary, Compare, Graph, Loop, Op, Range, Reducer, Type, Unary, Value, Var};

/// Inserts `op` without complex arithmetic. Its inputs are already expanded, and the caller expands loads and
/// functions.
pub(crate) fn expand(graph: &mut Graph, op: Op, ranges: &[Range]) -> Value {
    let is_complex = |value: &Value| graph.ty(*value).is_complex();
    let [re, im] = match op {
        Op::Unary(Unary::Neg, z) if is_complex(&z) => graph.parts(z).map(|x| graph.unary(Unary::Neg, x)),
        Op::Convert(ty, z) if ty.is_complex() => graph.parts(z).map(|x| graph.convert(ty.part(), x)),
        Op::Binary(Binary::Mul, z, w) if is_complex(&z) => multiply(graph, z, w),
        Op::Binary(op @ (Binary::Add | Binary::Sub), z, w) if is_complex(&z) => {
            pairwise(graph, z, w, |x, y| Op::Binary(op, x, y))
        }
        Op::Select(c, z, w) if is_complex(&z) => pairwise(graph, z, w, |x, y| Op::Select(c, x, y)),
        Op::Rarely(c, z, w) if is_complex(&z) => pairwise(graph, z, w, |x, y| Op::Rarely(c, x, y)),
        Op::Compare(op, z, w) if is_complex(&z) => {
            let [re, im] = pairwise(graph, z, w, |x, y| Op::Compare(op, x, y));
            return if op == Compare::Eq { graph.and(re, im) } else { graph.or(re, im) };
        }
        Op::Reduce(Reducer::Sum, over, z) if is_complex(&z) => graph.parts(z).map(|x| sum(graph, &over, x, ranges)),
        Op::Reduce(_, over, z) if is_complex(&z) => running_product(graph, &over, z),
        op => return graph.insert(op),
    };
    graph.binary(Binary::Complex, re, im)
}

fn pairwise(graph: &mut Graph, z: Value, w: Value, op: impl Fn(Value, Value) -> Op) -> [Value; 2] {
    let (z, w) = (graph.parts(z), graph.parts(w));
    [0, 1].map(|part| graph.insert(op(z[part], w[part])))
}

fn multiply(graph: &mut Graph, z: Value, w: Value) -> [Value; 2] {
    let ([a, b], [c, d]) = (graph.parts(z), graph.parts(w));
    let [ac, bd, ad, bc] = [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| graph.mul(x, y));
    [graph.sub(ac, bd), graph.add(ad, bc)]
}

/// Sums one part of a complex term. A part of a complex matrix product is split into two real products, which a device
/// can recognise.
fn sum(graph: &mut Graph, over: &[Range], part: Value, ranges: &[Range]) -> Value {
    if let Op::Binary(op @ (Binary::Add | Binary::Sub), a, b) = *graph.op(part) {
        let sums = [a, b].map(|term| graph.reduce(Reducer::Sum, over, term));
        if sums.iter().all(|sum| Product::of(graph, *sum, ranges).is_some()) {
            return graph.binary(op, sums[0], sums[1]);
        }
    }
    graph.reduce(Reducer::Sum, over, part)
}

/// The product of `z` over the ranges. Each step mixes the real and imaginary parts, so the reduction has to become a
/// loop.
fn running_product(graph: &mut Graph, over: &[Range], z: Value) -> [Value; 2] {
    let Some((slowest, rest)) = over.split_last() else { return graph.parts(z) };
    let [re, im] = running_product(graph, rest, z);
    let factor = graph.binary(Binary::Complex, re, im);
    let ty = graph.ty(re);
    let vars = vec![slowest.var, graph.fresh_var(), graph.fresh_var()];
    let [re, im] = [1, 2].map(|part| graph.insert(Op::Var(vars[part], ty)));
    let so_far = graph.binary(Binary::Complex, re, im);
    let index = graph.index(slowest.var);
    let [re, im] = multiply(graph, so_far, factor);
    let first = vec![graph.int(0), graph.number(ty, 1), graph.number(ty, 0)];
    let proceed = graph.compare(Compare::Lt, index, slowest.extent);
    let next = vec![graph.with(index, Binary::Add, 1), re, im];
    let last = graph.run_loop(Loop { vars, first, proceed, next });
    [last[1], last[2]]
}

/// A complex variable of a loop as two real ones.
pub(crate) fn split_variable(graph: &mut Graph, var: Var, ty: Type, imaginary: &mut Vec<(Var, Var)>) -> Value {
    let [re, im] = [var, imaginary_name(graph, var, imaginary)].map(|var| graph.insert(Op::Var(var, ty.part())));
    graph.binary(Binary::Complex, re, im)
}

fn imaginary_name(graph: &mut Graph, var: Var, names: &mut Vec<(Var, Var)>) -> Var {
    let known = names.iter().find(|(real, _)| *real == var).map(|(_, imaginary)| *imaginary);
    known.unwrap_or_else(|| {
        names.push((var, graph.fresh_var()));
        names[names.len() - 1].1
    })
}

/// Inserts the loop with each complex variable split in two. The imaginary parts become further variables, after all
/// the others.
pub(crate) fn split_loop(graph: &mut Graph, mut while_loop: Loop, imaginary: &mut Vec<(Var, Var)>) -> Value {
    for position in
        (0..while_loop.vars.len()).filter(|&position| graph.ty(while_loop.first[position]).is_complex()).collect_vec()
    {
        while_loop.vars.push(imaginary_name(graph, while_loop.vars[position], imaginary));
        for values in [&mut while_loop.first, &mut while_loop.next] {
            let [re, im] = graph.parts(values[position]);
            values[position] = re;
            values.push(im);
        }
    }
    graph.insert(Op::Loop(Box::new(while_loop)))
}

/// The result at `position` of a split loop, whose variables had the types `was`.
pub(crate) fn split_exit(graph: &mut Graph, of: Value, position: u32, was: &[Type]) -> Value {
    let re = graph.insert(Op::Exit(of, position));
    if !was[position as usize].is_complex() {
        return re;
    }
    let earlier = was[..position as usize].iter().filter(|ty| ty.is_complex()).count();
    let im = graph.insert(Op::Exit(of, (was.len() + earlier) as u32));
    graph.binary(Binary::Complex, re, im)
}
