//! The local arrays of procedures. Each has an array in the kernel, which gives its parts names but never reaches a
//! statement: its contents are an expression, and an assignment selects by position between the new and the old.

use fxla_ir::{ArrayId, Binary, Compare, Graph, Op, Storage, Type, Unary, Value, Var};
use itertools::Itertools;

use super::symbol::{Symbol, View, point, ranges};
use super::{Evaluator, Outcome, linear, refuse};
use crate::mlir::Node;
use crate::names::quoted;

/// A loop keeps each element of an array up to this size in a variable of its own.
const MOST_ELEMENTS: i64 = 64;

/// A subscript `first + step * var`.
pub struct Stride {
    first: Value,
    step: i64,
}

impl Stride {
    pub fn of(graph: &mut Graph, subscript: Value, var: Var) -> Option<Self> {
        let (first, second) = (graph.at(subscript, var, 0), graph.at(subscript, var, 1));
        let step = linear::sub(graph, second, first);
        let (step, position) = (graph.as_int(step).filter(|&step| step != 0)?, graph.index(var));
        let distance = graph.with(position, Binary::Mul, step);
        let first = linear::sub(graph, subscript, distance);
        (!graph.uses(first, var)).then_some(Self { first, step })
    }

    /// The value of the variable that gives `position`, which is below `extent`, and whether it is one of `count`.
    pub fn solve(&self, graph: &mut Graph, position: Value, count: Value, extent: Value) -> (Value, Value) {
        let (distance, zero) = (linear::sub(graph, position, self.first), graph.int(0));
        if (self.first, self.step, count) == (zero, 1, extent) {
            return (position, graph.bool(true));
        }
        let (steps, rest) =
            (graph.with(distance, Binary::Div, self.step), graph.with(distance, Binary::Rem, self.step));
        let tests = [(Compare::Eq, rest, zero), (Compare::Ge, steps, zero), (Compare::Lt, steps, count)];
        let within = tests.into_iter().fold(graph.bool(true), |all, (order, a, b)| {
            let holds = graph.compare(order, a, b);
            graph.and(all, holds)
        });
        (steps, within)
    }
}

/// The subscripts of each element of a small array of known shape.
fn positions(graph: &mut Graph, view: &View) -> Option<Vec<Vec<Value>>> {
    let extents: Vec<i64> = view.over.iter().map(|range| graph.as_int(range.extent)).collect::<Option<_>>()?;
    let size = extents.iter().try_fold(1_i64, |size, &extent| size.checked_mul(extent))?;
    let all = extents.into_iter().map(|extent| 0..extent).multi_cartesian_product();
    (1..=MOST_ELEMENTS).contains(&size).then(|| all.map(|at| at.into_iter().map(|n| graph.int(n)).collect()).collect())
}

pub fn elements(graph: &mut Graph, view: &View) -> Option<Vec<Value>> {
    positions(graph, view)?.iter().map(|position| view.at(graph, position).ok()).collect()
}

/// The inverse of [`elements`], for an array shaped as `like`.
pub fn from_elements(graph: &mut Graph, like: &View, values: &[Value]) -> View {
    let here = point(graph, &like.over);
    let positions = positions(graph, like).unwrap_or_default();
    let element = positions.iter().zip(values).skip(1).fold(values[0], |others, (position, &value)| {
        let is_here = here.iter().zip(position).fold(graph.bool(true), |all, (&a, &b)| {
            let same = graph.compare(Compare::Eq, a, b);
            graph.and(all, same)
        });
        graph.select(is_here, value, others)
    });
    View { element, ..like.clone() }
}

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn blank_local_array(&mut self, ty: Type, extents: &[Value]) -> Outcome<View> {
        let graph = self.graph();
        let (over, zero) = (ranges(graph, extents), graph.number(ty, 0));
        let contents = View::value(graph, over, zero);
        self.local_copy(&contents)
    }

    /// A new local array with the bounds and the contents of `value`.
    pub(super) fn local_copy(&mut self, value: &View) -> Outcome<View> {
        let graph = self.graph();
        let over = ranges(graph, &value.extents());
        let here = point(graph, &over);
        let element = value.at(graph, &here)?;
        let (ty, contents) = (graph.ty(element), View::value(graph, over, element));
        let array = self.kernel.add_array("a local array", ty, value.extents(), Storage::Temporary);
        let local = self.new_local(Some(Symbol::View(contents)));
        self.inlining.arrays.insert(array, local);
        Ok(View { lower: value.lower.clone(), present: value.present, ..self.whole(array)? })
    }

    /// The local array that `view` is a part of, and the subscripts of its element.
    pub(super) fn part_of_local(&self, view: &View) -> Option<(ArrayId, Vec<Value>)> {
        match self.kernel.graph.op(view.element) {
            Op::Load(array, _, subscripts) if view.variable && self.inlining.arrays.contains_key(array) => {
                Some((*array, subscripts.clone()))
            }
            _ => None,
        }
    }

    fn contents(&self, array: ArrayId) -> Outcome<View> {
        let local = self.inlining.arrays[&array];
        match (local < self.locals.len()).then(|| self.read_local(local)).transpose()? {
            Some(Symbol::View(contents)) => Ok(contents),
            _ => refuse("it uses a local array after its procedure has ended"),
        }
    }

    /// What a part of a local array holds now. Any other view stays as it is.
    pub(super) fn read_local_array(&mut self, view: View) -> Outcome<View> {
        let Some((array, subscripts)) = self.part_of_local(&view) else { return Ok(view) };
        let element = self.contents(array)?.at(self.graph(), &subscripts)?;
        Ok(View { element, variable: false, ..view })
    }

    /// Makes an assignment if it is to a local array, and says whether it was.
    pub(super) fn assign_local_array(&mut self, node: Node<'m>) -> Outcome<bool> {
        let (source, target) = (node.operand(0), node.operand(1));
        let place = match self.symbol(target)? {
            Symbol::View(view) if self.part_of_local(&view).is_some() => Some(view),
            Symbol::Local(local) if node.attribute("realloc").is_some() => {
                let value = self.view(source)?;
                match self.read_local(local)? {
                    Symbol::View(old) if value.over.is_empty() || old.extents() == value.extents() => Some(old),
                    Symbol::View(old) if old.lower != value.lower => None,
                    _ => {
                        let lower = value.lbound(self.graph());
                        let array = self.blank_local_array(self.element_type(target)?, &value.extents())?;
                        let array = View { lower, ..array };
                        self.locals[local] = Some(self.dated(Symbol::View(array.clone())));
                        Some(array)
                    }
                }
            }
            _ => return Ok(false),
        };
        let Some(place) = place else { return refuse(format!("the bounds of {} are not known", quoted(target))) };
        let mut value = self.view(source)?;
        let (from, to) = (self.type_of(source).element, self.type_of(target).element);
        if from != to {
            value.element = self.cast(value.element, from, to, self.element_type(target)?)?;
        }
        self.store_local(&place, &value).map(|()| true)
    }

    pub(super) fn store_local(&mut self, place: &View, value: &View) -> Outcome<()> {
        let irregular = || refuse("it assigns to an irregular part of a local array");
        let Some((array, subscripts)) = self.part_of_local(place) else { return irregular() };
        let old = self.contents(array)?;
        let graph = &mut self.kernel.graph;
        let (mut source, mut is_assigned) = (vec![None; place.over.len()], graph.bool(true));
        for (range, &subscript) in old.over.iter().zip(&subscripts) {
            let position = graph.index(range.var);
            let moving = place.over.iter().positions(|along| graph.uses(subscript, along.var)).collect_vec();
            let within = match moving[..] {
                [] => graph.compare(Compare::Eq, position, subscript),
                [dim] if source[dim].is_none() => {
                    let Some(stride) = Stride::of(graph, subscript, place.over[dim].var) else { return irregular() };
                    let (from, within) = stride.solve(graph, position, place.over[dim].extent, range.extent);
                    source[dim] = Some(from);
                    within
                }
                _ => return irregular(),
            };
            is_assigned = graph.and(is_assigned, within);
        }
        let Some(source) = source.into_iter().collect::<Option<Vec<_>>>() else { return irregular() };
        let new = value.at(graph, &source)?;
        let contents = View { element: graph.select(is_assigned, new, old.element), ..old };
        self.locals[self.inlining.arrays[&array]] = Some(self.dated(Symbol::View(contents)));
        self.inlining.assignments.push((array, subscripts));
        Ok(())
    }

    /// A real or imaginary part. That of a local array is read at once.
    pub(super) fn complex_part(&mut self, view: View, part: Unary) -> Outcome<View> {
        let view = self.read_local_array(view)?;
        Ok(View { element: self.graph().unary(part, view.element), variable: false, ..view })
    }

    /// Refuses statements, from `first` on, that would read a local array from memory that nothing fills.
    pub(super) fn check_local_arrays_are_gone(&self, first: usize) -> Outcome<()> {
        let arrays = &self.inlining.arrays;
        let mut used = self.kernel.statements[first..].iter().flat_map(|s| self.kernel.arrays_used(&s.action));
        if !arrays.is_empty() && used.any(|array| arrays.contains_key(&array)) {
            return refuse("it uses a local array in a way that kernels cannot express");
        }
        Ok(())
    }
}
