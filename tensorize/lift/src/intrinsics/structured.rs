//! The matrices that fast Fourier transforms factorise into. A product with one of them never builds the matrix.

use std::f64::consts::TAU;

use fxla_fir::names::module_function;
use fxla_ir::{Binary, Compare, Function, Graph, Reducer, Routine, Type, Value};

use super::context::Context;
use super::module::{apply_routine, promoted, swapped};
use crate::fir::{Node, Ssa};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View, offset, subscripts_at, tabulate};

/// A matrix, by the way in which it was made.
#[derive(Clone)]
enum Factor {
    Dense(View),
    Identity(Value),
    Fourier(Value),
    /// A diagonal matrix. With the diagonal as an array of this shape, element (j, i) is `exp(-2πi · i · j / n)`.
    Twiddle([Value; 2]),
    /// The permutation that reads a vector as an array of this shape, and transposes the array.
    Stride([Value; 2]),
    Kron(Box<[Factor; 2]>),
    Product(Box<[Factor; 2]>),
}

impl Factor {
    /// The numbers of rows and of columns.
    fn shape(&self, graph: &mut Graph) -> [Value; 2] {
        match self {
            Self::Dense(view) => [view.over[0].extent, view.over[1].extent],
            Self::Identity(n) | Self::Fourier(n) => [*n; 2],
            Self::Twiddle([a, b]) | Self::Stride([a, b]) => [graph.mul(*a, *b); 2],
            Self::Kron(pair) => {
                let [a, b] = pair.each_ref().map(|factor| factor.shape(graph));
                [graph.mul(a[0], b[0]), graph.mul(a[1], b[1])]
            }
            Self::Product(pair) => [pair[0].shape(graph)[0], pair[1].shape(graph)[1]],
        }
    }

    fn transposed(&self, graph: &mut Graph) -> Outcome<Self> {
        Ok(match self {
            Self::Dense(view) => Self::Dense(turned(graph, view)?),
            Self::Stride([a, b]) => Self::Stride([*b, *a]),
            Self::Kron(pair) => Self::Kron([pair[0].transposed(graph)?, pair[1].transposed(graph)?].into()),
            Self::Product(pair) => Self::Product([pair[1].transposed(graph)?, pair[0].transposed(graph)?].into()),
            symmetric => symmetric.clone(),
        })
    }
}

/// Swaps the first two dimensions, if there are two.
fn turned(graph: &mut Graph, view: &View) -> Outcome<View> {
    let second = graph.int(2);
    swapped(graph, view, second)
}

/// Reads the first dimension of `x` as two dimensions of this shape.
fn split(graph: &mut Graph, x: &View, shape: [Value; 2]) -> Outcome<View> {
    tabulate(graph, &[&shape, &x.extents()[1..]].concat(), |graph, mut here| {
        here[1] = offset(graph, &here[..2], &shape);
        x.at(graph, &here[1..])
    })
}

/// Makes one dimension of the first `count` dimensions of `x`, in a routine, so that `x` is computed only once.
fn joined(graph: &mut Graph, x: View, count: usize) -> Outcome<View> {
    let extents = [&[graph.volume(&x.over[..count])], &x.extents()[count..]].concat();
    apply_routine(graph, Routine::Reshape, 0, &[x], &extents)
}

/// The structure of the matrix `value`. `None` unless a function of the module `fxla` has a part in the matrix.
fn factor_of(cx: &mut dyn Context, value: Ssa) -> Outcome<Option<Factor>> {
    let Some(node) = value.definition() else { return Ok(None) };
    Ok(match node.name() {
        "hlfir.eval_in_mem" => match node.operations(0).find(|inner| inner.is("fir.save_result")) {
            Some(save) => factor_of(cx, save.operand(0))?,
            None => None,
        },
        "fir.embox" if node.optional_operand(2).is_none() => factor_of(cx, node.operand(0))?,
        "fir.convert" | "hlfir.associate" | "hlfir.as_expr" => factor_of(cx, node.operand(0))?,
        // Parentheses.
        "hlfir.elemental" => match node.operations(0).collect::<Vec<_>>()[..] {
            [element, same, _]
                if [element.name(), same.name()] == ["hlfir.apply", "hlfir.no_reassoc"]
                    && element.operand_group(1) == node.arguments(0) =>
            {
                factor_of(cx, element.operand(0))?
            }
            _ => None,
        },
        "hlfir.transpose" => factor_of(cx, node.operand(0))?.map(|factor| factor.transposed(cx.graph())).transpose()?,
        "hlfir.matmul" if cx.type_of(value).rank() == 2 => {
            match [factor_of(cx, node.operand(0))?, factor_of(cx, node.operand(1))?] {
                [Some(a), Some(b)] => Some(Factor::Product([a, b].into())),
                _ => None,
            }
        }
        "fir.call" => match node.string("callee").and_then(module_function) {
            Some("kron") => {
                Some(Factor::Kron([any_factor(cx, node.operand(0))?, any_factor(cx, node.operand(1))?].into()))
            }
            Some("eye") => Some(Factor::Identity(matrix_order(cx, node)?)),
            Some("dft_matrix") => Some(Factor::Fourier(matrix_order(cx, node)?)),
            Some("twiddle") => Some(Factor::Twiddle(division(cx, node)?)),
            Some("stride_permutation") => Some(Factor::Stride(division(cx, node)?)),
            _ => None,
        },
        _ => None,
    })
}

fn any_factor(cx: &mut dyn Context, value: Ssa) -> Outcome<Factor> {
    factor_of(cx, value)?.map_or_else(|| cx.view(value).map(Factor::Dense), Ok)
}

/// The first argument of a call: the order of the matrix.
fn matrix_order(cx: &mut dyn Context, call: Node) -> Outcome<Value> {
    let n = cx.index(call.operand(0))?;
    Ok(cx.graph().with(n, Binary::Max, 0))
}

/// The second argument, and how often it goes into the first.
fn division(cx: &mut dyn Context, call: Node) -> Outcome<[Value; 2]> {
    let n = matrix_order(cx, call)?;
    let part = cx.index(call.operand(1))?;
    let part = cx.graph().with(part, Binary::Max, 1);
    Ok([part, cx.graph().div(n, part)])
}

/// The elements of the matrix that a call gives, for any use but a product.
pub fn structured_matrix(cx: &mut dyn Context, call: Node, name: &str) -> Outcome<View> {
    let Some(factor) = factor_of(cx, call.result())? else { return refuse(format!("`{name}` is not lifted")) };
    let ty = cx.element_type(call.result())?;
    let shape = factor.shape(cx.graph());
    if let Factor::Twiddle([part, _]) | Factor::Stride([part, _]) = factor {
        let message = format!("the second argument of `{name}` does not divide the first");
        let n = matrix_order(cx, call)?;
        let given = cx.index(call.operand(1))?;
        cx.builder().require_equal(n, shape[0], &message);
        cx.builder().require_equal(part, given, &message);
    }
    if let Factor::Kron(_) = factor {
        let (a, b) = (cx.view(call.operand(0))?, cx.view(call.operand(1))?);
        let (a, b) = (promoted(cx.graph(), a, ty), promoted(cx.graph(), b, ty));
        return tabulate(cx.graph(), &shape, |graph, here| {
            let [row, column] =
                [0, 1].map(|dim| subscripts_at(graph, here[dim], &[b.over[dim].extent, a.over[dim].extent]));
            let (a, b) = (a.at(graph, &[row[1], column[1]])?, b.at(graph, &[row[0], column[0]])?);
            Ok(graph.mul(a, b))
        });
    }
    let identity = tabulate(cx.graph(), &shape, |graph, here| {
        let is_diagonal = graph.compare(Compare::Eq, here[0], here[1]);
        let one = graph.number(ty, 1);
        let zero = graph.number(ty, 0);
        Ok(graph.select(is_diagonal, one, zero))
    })?;
    times(cx, &factor, identity)
}

/// The result of a `matmul`. `None` unless one of its arguments is structured.
pub fn structured_product(cx: &mut dyn Context, node: Node) -> Outcome<Option<Symbol>> {
    let (factor, side) = match (factor_of(cx, node.operand(0))?, factor_of(cx, node.operand(1))?) {
        (Some(left), _) => (left, 1),
        (None, Some(right)) => (right.transposed(cx.graph())?, 0),
        _ => return Ok(None),
    };
    let turn = |graph: &mut Graph, view: View| if side == 0 { turned(graph, &view) } else { Ok(view) };
    let x = cx.view(node.operand(side))?;
    let x = turn(cx.graph(), x)?;
    let [_, columns] = factor.shape(cx.graph());
    cx.builder().require_equal(columns, x.over[0].extent, "the inner extents of `matmul` differ");
    let ty = cx.element_type(node.result())?;
    let x = promoted(cx.graph(), x, ty);
    let mut product = times(cx, &factor, x)?;
    // A reshape shows the runtime that native code would build the whole matrix, which counts in its estimate.
    if matches!(factor, Factor::Identity(_) | Factor::Fourier(_) | Factor::Product(_)) {
        product = joined(cx.graph(), product, 1)?;
    }
    turn(cx.graph(), product).map(|product| Some(Symbol::View(product)))
}

/// `factor` times each line along the first dimension of `x`. `x` already has the product's type.
fn times(cx: &mut dyn Context, factor: &Factor, x: View) -> Outcome<View> {
    let ty = cx.graph().ty(x.element);
    match factor {
        Factor::Identity(_) => Ok(x),
        Factor::Fourier(_) => apply_routine(cx.graph(), Routine::Fft, 1, std::slice::from_ref(&x), &x.extents()),
        Factor::Product(pair) => times(cx, &pair[1], x).and_then(|x| times(cx, &pair[0], x)),
        Factor::Dense(a) => {
            let a = promoted(cx.graph(), a.clone(), ty);
            let graph = cx.graph();
            let product = tabulate(graph, &[&[a.over[0].extent], &x.extents()[1..]].concat(), |graph, mut here| {
                let inner = graph.range(a.over[1].extent);
                let row = std::mem::replace(&mut here[0], graph.index(inner.var));
                let a = a.at(graph, &[row, here[0]])?;
                let x = x.at(graph, &here)?;
                let term = graph.mul(a, x);
                Ok(graph.reduce(Reducer::Sum, &[inner], term))
            })?;
            joined(graph, product, 1)
        }
        Factor::Stride(shape) => {
            let graph = cx.graph();
            let x = split(graph, &x, *shape).and_then(|x| turned(graph, &x))?;
            joined(graph, x, 2)
        }
        Factor::Twiddle(shape) => {
            let graph = cx.graph();
            let x = split(graph, &x, *shape)?;
            let scaled = tabulate(graph, &x.extents(), |graph, here| {
                let element = x.at(graph, &here)?;
                let root = root_of_unity(graph, [here[0], here[1]], *shape);
                let root = graph.convert(ty, root);
                Ok(graph.mul(root, element))
            })?;
            joined(graph, scaled, 2)
        }
        Factor::Kron(pair) => {
            let columns = [1, 0].map(|side| pair[side].shape(cx.graph())[1]);
            let mut x = split(cx.graph(), &x, columns)?;
            for factor in pair.iter().rev() {
                x = times(cx, factor, x).and_then(|x| turned(cx.graph(), &x))?;
            }
            joined(cx.graph(), x, 2)
        }
    }
}

fn root_of_unity(graph: &mut Graph, at: [Value; 2], shape: [Value; 2]) -> Value {
    let [[i, j], [a, b]] = [at, shape].map(|pair| pair.map(|n| graph.convert(Type::F64, n)));
    let power = graph.mul(i, j);
    let n = graph.mul(a, b);
    let turn = graph.real(Type::F64, -TAU);
    let step = graph.div(turn, n);
    let angle = graph.mul(power, step);
    let [re, im] = [Function::Cos, Function::Sin].map(|part| graph.math(part, &[angle]));
    graph.binary(Binary::Complex, re, im)
}
