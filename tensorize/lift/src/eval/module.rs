//! Calls of the module `fxla`, whose transforms and solves become routines.

use fxla_ir::{Apply, Binary, Compare, Graph, Op, Reducer, Routine, Type, Unary, Value};
use itertools::Itertools;

use super::symbol::{Symbol, View, point, ranges};
use super::{Evaluator, Outcome, linear, refuse};
use crate::mlir::Node;
use crate::names::module_function;

/// The array of these extents whose element at each point `element` gives.
pub fn tabulate(
    graph: &mut Graph,
    extents: &[Value],
    element: impl FnOnce(&mut Graph, Vec<Value>) -> Outcome<Value>,
) -> Outcome<View> {
    let over = ranges(graph, extents);
    let here = point(graph, &over);
    let element = element(graph, here)?;
    Ok(View::value(graph, over, element))
}

pub fn apply(graph: &mut Graph, routine: Routine, rank: usize, operands: &[View], extents: &[Value]) -> Outcome<View> {
    let own = |view: &View| {
        let own = tabulate(graph, &view.extents(), |graph, here| view.at(graph, &here))?;
        Ok((own.over, own.element))
    };
    let (operands, result) = (operands.iter().map(own).collect::<Outcome<_>>()?, ranges(graph, extents));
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
            let is_it = graph.compare(Compare::Eq, dim, number);
            let choice = graph.convert(Type::I64, is_it);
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

impl<'m> Evaluator<'_, 'm> {
    /// `None` for a call of anything else.
    pub(super) fn module_call(&mut self, call: Node<'m>) -> Outcome<Option<Symbol>> {
        let Some(name) = call.text("callee").and_then(module_function) else { return Ok(None) };
        let result = match name {
            "fft" | "ifft" | "rfft" | "irfft" => self.transform(call, name)?,
            "cholesky" => self.cholesky(call)?,
            "solve_triangular" => self.solve_triangular(call)?,
            _ => self.structured_matrix(call, name)?,
        };
        Ok(Some(Symbol::View(result)))
    }

    pub(super) fn promoted(&mut self, view: View, ty: Type) -> View {
        View { element: self.promote(view.element, ty), variable: false, ..view }
    }

    fn transform(&mut self, call: Node<'m>, name: &str) -> Outcome<View> {
        let (mut x, mut numbers) = (self.view(call.operand(0))?, self.indices(&call.operands()[1..])?);
        let (length, dim) = ((name == "irfft").then(|| numbers.remove(0)), numbers.pop());
        if let Some(dim) = dim {
            let graph = self.graph();
            let (position, rank) = (graph.with(dim, Binary::Sub, 1), graph.int(x.over.len() as i64));
            let outside = super::sections::is_beyond(graph, position, rank);
            x = swapped(graph, &x, dim)?;
            self.fault(outside, format!("`dim` is not a dimension of the argument of `{name}`"));
        }
        let (mut extents, rank) = (x.extents(), if dim.is_some() { 1 } else { x.over.len() });
        let halved = |graph: &mut Graph, n| {
            let half = graph.with(n, Binary::Div, 2);
            let kept = graph.with(half, Binary::Add, 1);
            graph.min(kept, n)
        };
        let routine = match (name, length) {
            (_, Some(length)) => {
                let (given, graph) = (extents[0], self.graph());
                extents[0] = halved(graph, length);
                x = tabulate(graph, &extents, |graph, here| {
                    let (is_given, element) = (graph.compare(Compare::Lt, here[0], given), x.at(graph, &here)?);
                    let zero = graph.number(graph.ty(element), 0);
                    Ok(graph.select(is_given, element, zero))
                })?;
                extents[0] = length;
                Routine::InverseRealFft
            }
            ("rfft", _) => {
                extents[0] = halved(self.graph(), extents[0]);
                Routine::RealFft
            }
            _ => {
                x = self.promoted(x, self.element_type(call.result(0))?);
                if name == "fft" { Routine::Fft } else { Routine::InverseFft }
            }
        };
        let result = apply(self.graph(), routine, rank, &[x], &extents)?;
        dim.map_or(Ok(result.clone()), |dim| swapped(self.graph(), &result, dim))
    }

    fn square(&mut self, call: Node<'m>, name: &str) -> Outcome<(View, Value)> {
        let a = self.view(call.operand(0))?;
        let n = a.over[0].extent;
        self.require_equal(n, a.over[1].extent, &format!("the matrix of `{name}` is not square"));
        Ok((tabulate(self.graph(), &[n, n], |graph, here| a.at(graph, &here))?, n))
    }

    fn cholesky(&mut self, call: Node<'m>) -> Outcome<View> {
        let (a, n) = self.square(call, "cholesky")?;
        let mut factor = apply(self.graph(), Routine::Cholesky, 2, &[a], &[n, n])?;
        // The check is a statement of its own, which would factorise again unless it reads the factor from memory.
        let is_run_once = self.depth == 1 && self.inlining.frames.is_empty() && !self.is_in_nest();
        if is_run_once && self.space.over.is_empty() && self.space.elements.is_none() {
            let mut users = call.parent().into_iter().flat_map(|value| value.result(0).users());
            if users.any(|user| self.assigned_factor(user) == Some(call)) {
                return Ok(factor);
            }
            self.check_faults();
            factor.element = self.kernel.materialise(self.line, &factor.over, factor.element);
        }
        self.require_positive_diagonal(&factor, n)?;
        Ok(factor)
    }

    /// The call of `cholesky` whose result an assignment stores as it is.
    fn assigned_factor(&self, node: Node<'m>) -> Option<Node<'m>> {
        let value = Some(node).filter(|node| node.name() == "hlfir.assign")?.operand(0);
        let is_it = |call: &Node| call.text("callee").and_then(module_function) == Some("cholesky");
        let call = value.defined_by("hlfir.eval_in_mem")?.body(0).find(is_it)?;
        (self.type_of(value).element == self.type_of(node.operand(1)).element).then_some(call)
    }

    pub(super) fn check_assigned_factor(&mut self, assignment: Node<'m>) -> Outcome<()> {
        if self.assigned_factor(assignment).is_none() {
            return Ok(());
        }
        let factor = self.view(assignment.operand(1))?;
        self.require_positive_diagonal(&factor, factor.over[0].extent)
    }

    fn require_positive_diagonal(&mut self, factor: &View, n: Value) -> Outcome<()> {
        let graph = self.graph();
        let diagonal = tabulate(graph, &[n], |graph, here| factor.at(graph, &[here[0]; 2]))?;
        let is_complex = graph.ty(diagonal.element).is_complex();
        let pivot = if is_complex { graph.unary(Unary::Re, diagonal.element) } else { diagonal.element };
        let zero = graph.number(graph.ty(pivot), 0);
        let is_positive = graph.compare(Compare::Gt, pivot, zero);
        let is_bad = graph.unary(Unary::Not, is_positive);
        let any = graph.reduce(Reducer::Or, &diagonal.over, is_bad);
        self.fault(any, "the matrix of `cholesky` is not positive definite".to_owned());
        Ok(())
    }

    fn solve_triangular(&mut self, call: Node<'m>) -> Outcome<View> {
        let ((a, n), b) = (self.square(call, "solve_triangular")?, self.view(call.operand(1))?);
        self.require_equal(n, b.over[0].extent, "the arguments of `solve_triangular` differ in their number of rows");
        let (lower, graph) = (self.scalar(call.operand(2))?, self.graph());
        let lower = graph.convert(Type::Bool, lower);
        // Read backwards, an upper triangle is a lower one. That serves a choice which only the run makes.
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
        let (rank, extents) = (b.over.len(), [n, b.over.get(1).map_or(graph.int(1), |columns| columns.extent)]);
        let b = tabulate(graph, &extents, |graph, here| {
            let there = [turn(graph, here[0]), here[1]];
            b.at(graph, &there[..rank])
        })?;
        let x = apply(graph, routine, 2, &[a, b], &extents)?;
        tabulate(graph, &extents[..rank], |graph, here| {
            let there = [turn(graph, here[0]), here.get(1).copied().unwrap_or(graph.int(0))];
            x.at(graph, &there)
        })
    }
}
