//! The matrices that fast Fourier transforms factorise into. A product with one never builds it.

use std::f64::consts::TAU;

use fxla_ir::{Binary, Compare, Function, Graph, Reducer, Routine, Type, Value};

use super::module::{apply, swapped, tabulate};
use super::symbol::{Symbol, View, offset, subscripts_at};
use super::{Evaluator, Outcome, refuse};
use crate::mlir::{Node, Ssa};
use crate::names::module_function;

#[derive(Clone)]
enum Factor {
    Dense(View),
    Identity(Value),
    Fourier(Value),
    /// With its diagonal as an array of this shape, element (j, i) is `exp(-2πi · i · j / n)`.
    Twiddle([Value; 2]),
    /// Reads a vector as an array of this shape, and transposes that.
    Stride([Value; 2]),
    Kron(Box<[Factor; 2]>),
    Product(Box<[Factor; 2]>),
}

impl Factor {
    /// Its rows and its columns.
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

/// Reads the first dimension as two.
fn split(graph: &mut Graph, x: &View, shape: [Value; 2]) -> Outcome<View> {
    tabulate(graph, &[&shape, &x.extents()[1..]].concat(), |graph, mut here| {
        here[1] = offset(graph, &here[..2], &shape);
        x.at(graph, &here[1..])
    })
}

/// Computes `x` once, and makes one dimension of its first `count`.
fn joined(graph: &mut Graph, x: View, count: usize) -> Outcome<View> {
    let extents = [&[graph.volume(&x.over[..count])], &x.extents()[count..]].concat();
    apply(graph, Routine::Reshape, 0, &[x], &extents)
}

impl<'m> Evaluator<'_, 'm> {
    /// `None` unless a function of the module gives a factor of `value`.
    fn factor(&mut self, value: Ssa<'m>) -> Outcome<Option<Factor>> {
        let Some(node) = value.definition() else { return Ok(None) };
        Ok(match node.name() {
            "hlfir.eval_in_mem" => match node.body(0).find(|inner| inner.name() == "fir.save_result") {
                Some(save) => self.factor(save.operand(0))?,
                None => None,
            },
            "fir.embox" if node.optional(2).is_none() => self.factor(node.operand(0))?,
            "fir.convert" | "hlfir.associate" | "hlfir.as_expr" => self.factor(node.operand(0))?,
            // Parentheses.
            "hlfir.elemental" => match node.body(0).collect::<Vec<_>>()[..] {
                [element, same, _]
                    if [element.name(), same.name()] == ["hlfir.apply", "hlfir.no_reassoc"]
                        && element.group(1) == node.arguments(0) =>
                {
                    self.factor(element.operand(0))?
                }
                _ => None,
            },
            "hlfir.transpose" => {
                self.factor(node.operand(0))?.map(|factor| factor.transposed(self.graph())).transpose()?
            }
            "hlfir.matmul" if self.type_of(value).rank() == 2 => {
                match [self.factor(node.operand(0))?, self.factor(node.operand(1))?] {
                    [Some(a), Some(b)] => Some(Factor::Product([a, b].into())),
                    _ => None,
                }
            }
            "fir.call" => match node.text("callee").and_then(module_function) {
                Some("kron") => {
                    Some(Factor::Kron([self.any_factor(node.operand(0))?, self.any_factor(node.operand(1))?].into()))
                }
                Some("eye") => Some(Factor::Identity(self.order(node)?)),
                Some("dft_matrix") => Some(Factor::Fourier(self.order(node)?)),
                Some("twiddle") => Some(Factor::Twiddle(self.division(node)?)),
                Some("stride_permutation") => Some(Factor::Stride(self.division(node)?)),
                _ => None,
            },
            _ => None,
        })
    }

    fn any_factor(&mut self, value: Ssa<'m>) -> Outcome<Factor> {
        self.factor(value)?.map_or_else(|| self.view(value).map(Factor::Dense), Ok)
    }

    fn order(&mut self, call: Node<'m>) -> Outcome<Value> {
        let n = self.index(call.operand(0))?;
        Ok(self.graph().with(n, Binary::Max, 0))
    }

    /// The second argument, and how often it goes into the first.
    fn division(&mut self, call: Node<'m>) -> Outcome<[Value; 2]> {
        let (n, part) = (self.order(call)?, self.index(call.operand(1))?);
        let part = self.graph().with(part, Binary::Max, 1);
        Ok([part, self.graph().div(n, part)])
    }

    /// The elements of the matrix that a call gives, for any use but a product.
    pub(super) fn structured_matrix(&mut self, call: Node<'m>, name: &str) -> Outcome<View> {
        let Some(factor) = self.factor(call.result(0))? else { return refuse(format!("`{name}` is not lifted")) };
        let (ty, shape) = (self.element_type(call.result(0))?, factor.shape(self.graph()));
        if let Factor::Twiddle([part, _]) | Factor::Stride([part, _]) = factor {
            let message = format!("the second argument of `{name}` does not divide the first");
            let (n, given) = (self.order(call)?, self.index(call.operand(1))?);
            self.require_equal(n, shape[0], &message);
            self.require_equal(part, given, &message);
        }
        if let Factor::Kron(_) = factor {
            let (a, b) = (self.view(call.operand(0))?, self.view(call.operand(1))?);
            let (a, b) = (self.promoted(a, ty), self.promoted(b, ty));
            return tabulate(self.graph(), &shape, |graph, here| {
                let [row, column] =
                    [0, 1].map(|dim| subscripts_at(graph, here[dim], &[b.over[dim].extent, a.over[dim].extent]));
                let (a, b) = (a.at(graph, &[row[1], column[1]])?, b.at(graph, &[row[0], column[0]])?);
                Ok(graph.mul(a, b))
            });
        }
        let identity = tabulate(self.graph(), &shape, |graph, here| {
            let (is_diagonal, one, zero) =
                (graph.compare(Compare::Eq, here[0], here[1]), graph.number(ty, 1), graph.number(ty, 0));
            Ok(graph.select(is_diagonal, one, zero))
        })?;
        self.times(&factor, identity)
    }

    /// `None` unless an argument of the `matmul` is structured.
    pub(super) fn structured_product(&mut self, node: Node<'m>) -> Outcome<Option<Symbol>> {
        let (factor, side) = match (self.factor(node.operand(0))?, self.factor(node.operand(1))?) {
            (Some(left), _) => (left, 1),
            (None, Some(right)) => (right.transposed(self.graph())?, 0),
            _ => return Ok(None),
        };
        let turn = |this: &mut Self, view: View| if side == 0 { turned(this.graph(), &view) } else { Ok(view) };
        let x = self.view(node.operand(side))?;
        let (x, [_, columns]) = (turn(self, x)?, factor.shape(self.graph()));
        self.require_equal(columns, x.over[0].extent, "the inner extents of `matmul` differ");
        let x = self.promoted(x, self.element_type(node.result(0))?);
        let mut product = self.times(&factor, x)?;
        // The runtime knows by a reshape what native code would cost.
        if matches!(factor, Factor::Identity(_) | Factor::Fourier(_) | Factor::Product(_)) {
            product = joined(self.graph(), product, 1)?;
        }
        turn(self, product).map(|product| Some(Symbol::View(product)))
    }

    /// Multiplies each line along the first dimension of `x`, which has the product's type.
    fn times(&mut self, factor: &Factor, x: View) -> Outcome<View> {
        let ty = self.kernel.graph.ty(x.element);
        match factor {
            Factor::Identity(_) => Ok(x),
            Factor::Fourier(_) => apply(self.graph(), Routine::Fft, 1, std::slice::from_ref(&x), &x.extents()),
            Factor::Product(pair) => self.times(&pair[1], x).and_then(|x| self.times(&pair[0], x)),
            Factor::Dense(a) => {
                let (a, graph) = (self.promoted(a.clone(), ty), self.graph());
                let product =
                    tabulate(graph, &[&[a.over[0].extent], &x.extents()[1..]].concat(), |graph, mut here| {
                        let inner = graph.range(a.over[1].extent);
                        let row = std::mem::replace(&mut here[0], graph.index(inner.var));
                        let (a, x) = (a.at(graph, &[row, here[0]])?, x.at(graph, &here)?);
                        let term = graph.mul(a, x);
                        Ok(graph.reduce(Reducer::Sum, &[inner], term))
                    })?;
                joined(graph, product, 1)
            }
            Factor::Stride(shape) => {
                let graph = self.graph();
                let x = split(graph, &x, *shape).and_then(|x| turned(graph, &x))?;
                joined(graph, x, 2)
            }
            Factor::Twiddle(shape) => {
                let graph = self.graph();
                let x = split(graph, &x, *shape)?;
                let scaled = tabulate(graph, &x.extents(), |graph, here| {
                    let (element, root) = (x.at(graph, &here)?, root_of_unity(graph, [here[0], here[1]], *shape));
                    let root = graph.convert(ty, root);
                    Ok(graph.mul(root, element))
                })?;
                joined(graph, scaled, 2)
            }
            Factor::Kron(pair) => {
                let columns = [1, 0].map(|side| pair[side].shape(self.graph())[1]);
                let mut x = split(self.graph(), &x, columns)?;
                for factor in pair.iter().rev() {
                    x = self.times(factor, x).and_then(|x| turned(self.graph(), &x))?;
                }
                joined(self.graph(), x, 2)
            }
        }
    }
}

fn root_of_unity(graph: &mut Graph, at: [Value; 2], shape: [Value; 2]) -> Value {
    let [[i, j], [a, b]] = [at, shape].map(|pair| pair.map(|n| graph.convert(Type::F64, n)));
    let (power, n, turn) = (graph.mul(i, j), graph.mul(a, b), graph.real(Type::F64, -TAU));
    let step = graph.div(turn, n);
    let angle = graph.mul(power, step);
    let [re, im] = [Function::Cos, Function::Sin].map(|part| graph.math(part, &[angle]));
    graph.binary(Binary::Complex, re, im)
}
