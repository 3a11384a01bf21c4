//! `maxloc`, `minloc` and `findloc`: the least or greatest position among the elements that match.

use fxla_ir::{Binary, Compare, Reducer, Type, Unary, Value};

use super::reductions::Walk;
use super::symbol::{Symbol, View, offset, point, ranges, subscripts_at};
use super::{Evaluator, Outcome};
use crate::mlir::{Node, Ssa};
use crate::types::Element;

/// The arguments that the three intrinsics share.
pub struct Search<'m> {
    pub array: Ssa<'m>,
    pub dim: Option<Ssa<'m>>,
    pub mask: Option<Ssa<'m>>,
    pub back: Option<Ssa<'m>>,
    /// The type of the result.
    pub ty: Type,
}

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn extremum_location(&mut self, node: Node<'m>, reducer: Reducer) -> Outcome<Symbol> {
        let (dim, mask, back) = (node.optional(1), node.optional(2), node.optional(3));
        let search = Search { array: node.operand(0), dim, mask, back, ty: self.element_type(node.result(0))? };
        let found = self.locate(&search, |evaluator, walk, element, passes| {
            let graph = evaluator.graph();
            let neutral = graph.constant(reducer.identity(graph.ty(element)));
            let again: Vec<_> = walk.reduced.iter().map(|range| graph.range(range.extent)).collect();
            let renamed: Vec<_> = walk.reduced.iter().map(|range| range.var).zip(point(graph, &again)).collect();
            let candidate = graph.select(passes, element, neutral);
            let candidate = graph.substitute(candidate, &renamed);
            let extremum = graph.reduce(reducer, &again, candidate);
            // Where there are only NaNs, each of them matches.
            let (equal, no_number) =
                (graph.compare(Compare::Eq, element, extremum), graph.compare(Compare::Ne, extremum, extremum));
            graph.or(equal, no_number)
        })?;
        Ok(Symbol::array(self.graph(), found.over, found.element))
    }

    pub(super) fn findloc(&mut self, search: &Search<'m>, wanted: Ssa<'m>) -> Outcome<View> {
        let logical = matches!(self.type_of(wanted.unconverted()).element, Element::Logical(_));
        let wanted = self.scalar(wanted)?;
        self.locate(search, |evaluator, _, element, _| {
            let graph = &evaluator.kernel.graph;
            let ty = if logical { Type::Bool } else { common_type(graph.ty(element), graph.ty(wanted)) };
            let (element, wanted) = (evaluator.promote(element, ty), evaluator.promote(wanted, ty));
            evaluator.graph().compare(Compare::Eq, element, wanted)
        })
    }

    /// `matches` gets an element, and whether the mask lets it through.
    fn locate(
        &mut self,
        search: &Search<'m>,
        matches: impl FnOnce(&mut Self, &Walk, Value, Value) -> Value,
    ) -> Outcome<View> {
        let array = self.searched_view(search.array, search.mask)?;
        let walk = self.walk(&array, search.dim)?;
        let (element, passes) =
            (array.at(self.graph(), &walk.subscripts)?, self.mask_at(search.mask, &walk.subscripts)?);
        let matches = matches(self, &walk, element, passes);
        let back = match self.given(search.back)? {
            Some(back) => {
                let truth = self.graph().convert(Type::Bool, back.element);
                back.or_else(self.graph(), truth, 0)
            }
            None => self.graph().bool(false),
        };

        // Negated, the last position is the least.
        let graph = self.graph();
        let extents: Vec<Value> = walk.reduced.iter().map(|range| range.extent).collect();
        let here = point(graph, &walk.reduced);
        let forward = offset(graph, &here, &extents);
        let (backward, nowhere) = (graph.unary(Unary::Neg, forward), graph.int(i64::MAX));
        let (key, counts) = (graph.select(back, backward, forward), graph.and(passes, matches));
        let key = graph.select(counts, key, nowhere);
        let least = graph.reduce(Reducer::Min, &walk.reduced, key);

        let (found, position) = (graph.compare(Compare::Ne, least, nowhere), graph.unary(Unary::Abs, least));
        let (over, subscript) = if search.dim.is_some() {
            (walk.kept, position)
        } else {
            let (rank, subscripts) = (graph.int(extents.len() as i64), subscripts_at(graph, position, &extents));
            let over = ranges(graph, &[rank]);
            let subscript = graph.choose(over[0].var, &subscripts);
            (over, subscript)
        };
        let (from_one, zero) = (graph.with(subscript, Binary::Add, 1), graph.int(0));
        let location = graph.select(found, from_one, zero);
        let location = graph.convert(search.ty, location);
        Ok(View::value(graph, over, location))
    }
}

/// The type in which Fortran compares two numbers.
fn common_type(a: Type, b: Type) -> Type {
    let part = std::cmp::max_by_key(a.part(), b.part(), |ty| (ty.is_real(), ty.bytes()));
    if a.is_complex() || b.is_complex() { part.complex() } else { part }
}
