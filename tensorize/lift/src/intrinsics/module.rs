//! The functions of the Fortran module `fxla`. Transforms and solves become the kernel's routines.

use fxla_fir::names::module_function;
use fxla_ir::{Apply, Binary, Compare, Graph, Op, Reducer, Routine, Type, Unary, Value};
use itertools::Itertools;

use super::context::Context;
use super::structured::structured_matrix;
use crate::fir::Node;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View, is_beyond, linear, promote, ranges, tabulate};

/// The result of a call of one of the module's functions. `None` for a call of anything else.
pub fn module_call(cx: &mut dyn Context, call: Node) -> Outcome<Option<Symbol>> {
    let Some(name) = call.string("callee").and_then(module_function) else { return Ok(None) };
    let result = match name {
        "fft" | "ifft" | "rfft" | "irfft" => transform(cx, call, name)?,
        "cholesky" => cholesky(cx, call)?,
        "solve_triangular" => solve_triangular(cx, call)?,
        _ => structured_matrix(cx, call, name)?,
    };
    Ok(Some(Symbol::View(result)))
}

/// The result, with these extents, of a routine that works on the first `rank` dimensions of its operands.
pub fn apply_routine(
    graph: &mut Graph,
    routine: Routine,
    rank: usize,
    operands: &[View],
    extents: &[Value],
) -> Outcome<View> {
    let own = |view: &View| {
        let own = tabulate(graph, &view.extents(), |graph, here| view.at(graph, &here))?;
        Ok((own.over, own.element))
    };
    let operands = operands.iter().map(own).collect::<Outcome<_>>()?;
    let result = ranges(graph, extents);
    let of = graph.insert(Op::Apply(Box::new(Apply { routine, rank: rank as u8, operands, result })));
    if !graph.free(of).is_empty() {
        return refuse("it makes a transform or a solve at each point of a loop; give it the whole array instead");
    }
    tabulate(graph, extents, |graph, here| Ok(graph.insert(Op::Element(of, here))))
}

/// `a` where `choice` is one and `b` where it is zero, in a form that keeps subscripts linear.
fn blend(graph: &mut Graph, choice: Value, a: Value, b: Value) -> Value {
    match graph.as_int(choice) {
        Some(0) => b,
        Some(_) => a,
        None => {
            let difference = linear::sub(graph, a, b);
            let part = graph.mul(choice, difference);
            linear::add(graph, b, part)
        }
    }
}

/// Swaps the first dimension with `dim`, which counts from one.
pub fn swapped(graph: &mut Graph, view: &View, dim: Value) -> Outcome<View> {
    let swap = |graph: &mut Graph, mut values: Vec<Value>| {
        let first = values[0];
        for other in 1..values.len() {
            let number = graph.int(other as i64 + 1);
            let is_chosen = graph.compare(Compare::Eq, dim, number);
            let choice = graph.convert(Type::I64, is_chosen);
            (values[0], values[other]) =
                (blend(graph, choice, values[other], values[0]), blend(graph, choice, first, values[other]));
        }
        values
    };
    let extents = swap(graph, view.extents());
    tabulate(graph, &extents, |graph, here| {
        let there = swap(graph, here);
        view.at(graph, &there)
    })
}

/// The value of `view`, with elements of the type `ty`.
pub fn promoted(graph: &mut Graph, view: View, ty: Type) -> View {
    View { element: promote(graph, view.element, ty), variable: false, ..view }
}

fn transform(cx: &mut dyn Context, call: Node, name: &str) -> Outcome<View> {
    let mut x = cx.view(call.operand(0))?;
    let mut numbers: Vec<Value> = call.operands()[1..].iter().map(|&number| cx.index(number)).try_collect()?;
    let length = (name == "irfft").then(|| numbers.remove(0));
    let dim = numbers.pop();
    if let Some(dim) = dim {
        let graph = cx.graph();
        let position = graph.with(dim, Binary::Sub, 1);
        let rank = graph.int(x.over.len() as i64);
        let outside = is_beyond(graph, position, rank);
        x = swapped(graph, &x, dim)?;
        cx.fault(outside, format!("`dim` is not a dimension of the argument of `{name}`"));
    }
    let mut extents = x.extents();
    let rank = if dim.is_some() { 1 } else { x.over.len() };
    let halved = |graph: &mut Graph, n| {
        let half = graph.with(n, Binary::Div, 2);
        let kept = graph.with(half, Binary::Add, 1);
        graph.min(kept, n)
    };
    let routine = match (name, length) {
        (_, Some(length)) => {
            let given = extents[0];
            let graph = cx.graph();
            extents[0] = halved(graph, length);
            x = tabulate(graph, &extents, |graph, here| {
                let is_given = graph.compare(Compare::Lt, here[0], given);
                let element = x.at(graph, &here)?;
                let zero = graph.number(graph.ty(element), 0);
                Ok(graph.select(is_given, element, zero))
            })?;
            extents[0] = length;
            Routine::InverseRealFft
        }
        ("rfft", _) => {
            extents[0] = halved(cx.graph(), extents[0]);
            Routine::RealFft
        }
        _ => {
            let ty = cx.element_type(call.result())?;
            x = promoted(cx.graph(), x, ty);
            if name == "fft" { Routine::Fft } else { Routine::InverseFft }
        }
    };
    let result = apply_routine(cx.graph(), routine, rank, &[x], &extents)?;
    dim.map_or(Ok(result.clone()), |dim| swapped(cx.graph(), &result, dim))
}

/// The first argument, which must be a square matrix, and its order.
fn square_matrix(cx: &mut dyn Context, call: Node, name: &str) -> Outcome<(View, Value)> {
    let a = cx.view(call.operand(0))?;
    let n = a.over[0].extent;
    cx.builder().require_equal(n, a.over[1].extent, &format!("the matrix of `{name}` is not square"));
    Ok((tabulate(cx.graph(), &[n, n], |graph, here| a.at(graph, &here))?, n))
}

fn cholesky(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let (a, n) = square_matrix(cx, call, "cholesky")?;
    let mut factor = apply_routine(cx.graph(), Routine::Cholesky, 2, &[a], &[n, n])?;
    // The check is a statement of its own, and would factorise again unless the factor is in memory.
    if cx.is_unconditional_call() {
        let mut users = call.parent().into_iter().flat_map(|value| value.result().users());
        if users.any(|user| assigned_factor(cx, user) == Some(call)) {
            return Ok(factor);
        }
        cx.builder().check_faults();
        factor.element = cx.builder().materialise(&factor.over, factor.element);
    }
    require_positive_diagonal(cx, &factor, n)?;
    Ok(factor)
}

/// The call of `cholesky` whose result the assignment `node` stores unchanged.
fn assigned_factor(cx: &dyn Context, node: Node) -> Option<Node> {
    let value = Some(node).filter(|node| node.is("hlfir.assign"))?.operand(0);
    let is_cholesky = |call: &Node| call.string("callee").and_then(module_function) == Some("cholesky");
    let call = value.defined_by("hlfir.eval_in_mem")?.operations(0).find(is_cholesky)?;
    (cx.type_of(value).element == cx.type_of(node.operand(1)).element).then_some(call)
}

/// If an assignment has just stored a Cholesky factor, faults unless the factorisation succeeded.
pub fn check_assigned_factor(cx: &mut dyn Context, assignment: Node) -> Outcome<()> {
    if assigned_factor(cx, assignment).is_none() {
        return Ok(());
    }
    let factor = cx.view(assignment.operand(1))?;
    require_positive_diagonal(cx, &factor, factor.over[0].extent)
}

fn require_positive_diagonal(cx: &mut dyn Context, factor: &View, n: Value) -> Outcome<()> {
    let graph = cx.graph();
    let diagonal = tabulate(graph, &[n], |graph, here| factor.at(graph, &[here[0]; 2]))?;
    let is_complex = graph.ty(diagonal.element).is_complex();
    let pivot = if is_complex { graph.unary(Unary::Re, diagonal.element) } else { diagonal.element };
    let zero = graph.number(graph.ty(pivot), 0);
    let is_positive = graph.compare(Compare::Gt, pivot, zero);
    let is_bad = graph.unary(Unary::Not, is_positive);
    let any = graph.reduce(Reducer::Or, &diagonal.over, is_bad);
    cx.fault(any, "the matrix of `cholesky` is not positive definite".to_owned());
    Ok(())
}

fn solve_triangular(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let (a, n) = square_matrix(cx, call, "solve_triangular")?;
    let b = cx.view(call.operand(1))?;
    cx.builder().require_equal(
        n,
        b.over[0].extent,
        "the arguments of `solve_triangular` differ in their number of rows",
    );
    let lower = cx.scalar(call.operand(2))?;
    let graph = cx.graph();
    let lower = graph.convert(Type::Bool, lower);
    // Read backwards, an upper triangle is a lower one. So one routine serves if `lower` is not a constant.
    let (routine, is_forward) = match graph.as_const(lower) {
        Some(lower) => (if lower.is_true() { Routine::SolveLower } else { Routine::SolveUpper }, graph.int(1)),
        None => (Routine::SolveLower, graph.convert(Type::I64, lower)),
    };
    let last = graph.with(n, Binary::Sub, 1);
    let turn = |graph: &mut Graph, row| {
        let backwards = linear::sub(graph, last, row);
        blend(graph, is_forward, row, backwards)
    };
    let a = tabulate(graph, &[n, n], |graph, here| {
        let there = here.into_iter().map(|at| turn(graph, at)).collect_vec();
        a.at(graph, &there)
    })?;
    let rank = b.over.len();
    let extents = [n, b.over.get(1).map_or(graph.int(1), |columns| columns.extent)];
    let b = tabulate(graph, &extents, |graph, here| {
        let there = [turn(graph, here[0]), here[1]];
        b.at(graph, &there[..rank])
    })?;
    let x = apply_routine(graph, routine, 2, &[a, b], &extents)?;
    tabulate(graph, &extents[..rank], |graph, here| {
        let there = [turn(graph, here[0]), here.get(1).copied().unwrap_or(graph.int(0))];
        x.at(graph, &there)
    })
}
