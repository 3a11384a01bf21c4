//! Whole structures, and components such as `p(i)%v(j)` whose subscripts only the kernel knows. Each becomes one root
//! that has the dimensions of all its parts.

use std::iter::successors;

use fxla_fir::operands::DESIGNATE_COMPONENT_SHAPE;
use fxla_fir::types::{self, FirType, Form};
use fxla_ir::{Range, Type};

use super::Memory;
use crate::fir::{Node, Ssa, is_optional, quoted, shape_operand};
use crate::host::{Part, Root};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Shape, Symbol, View};

impl Memory<'_> {
    /// The symbol of a designator whose address the host cannot compute before the launch.
    pub(super) fn component(&mut self, value: Ssa, element: Type) -> Outcome<Symbol> {
        self.follow_parts(value, element, false).map(|(view, _)| Symbol::View(view))
    }

    /// The two sides of an assignment of whole structures, as the integers that the structures are made of, and the
    /// range that runs through the integers of one structure.
    pub fn structure_words(&mut self, source: Ssa, target: Ssa) -> Outcome<([View; 2], Range)> {
        let ty = target.ty();
        if !self.module.is_plain_data(&ty) {
            return refuse(format!(
                "{} has allocatable or pointer components, or type-bound procedures",
                quoted(target)
            ));
        }
        // A structure's size is a multiple of its widest number's.
        let word = match widest_number(&ty) {
            8 => Type::I64,
            4 => Type::I32,
            _ => Type::I8,
        };
        let (mut value, from) = self.follow_parts(source, word, true)?;
        let (place, to) = self.follow_parts(target, word, true)?;
        let position = self.graph().index(to[0].var);
        value.element = self.graph().substitute(value.element, &[(from[0].var, position)]);
        Ok(([value, place], to[0]))
    }

    /// The elements of a designator. With `as_words`, each element is a structure that is read as integers of the type
    /// `element`, and the range over those integers is returned too.
    fn follow_parts(&mut self, value: Ssa, element: Type, as_words: bool) -> Outcome<(View, Vec<Range>)> {
        let part = |value: Ssa| value.defined_by("hlfir.designate").filter(|_| self.is_inside(value));
        let mut chain: Vec<Node> = successors(part(value), |node| part(self.actual(node.operand(0)))).collect();
        chain.reverse();
        let base = self.actual(chain.first().map_or(value, |node| node.operand(0)));
        let ty = self.module.type_of(base);
        let name = quoted(value);
        if ty.form != Form::Descriptor && (ty.form != Form::Address || ty.extents.contains(&None)) {
            return refuse(format!("where {name} lies is not known before the statement runs"));
        }
        let recipe = self.recipe(vec![base])?;

        let mut path = Vec::new();
        let mut shapes = Vec::new();
        for &node in &chain {
            let mut shape = Shape::default();
            if let Some(component) = node.string("component") {
                let whole = shape_operand(node).filter(|_| self.module.type_of(node.operand(0)).rank() == 0);
                shape = node
                    .optional_operand(DESIGNATE_COMPONENT_SHAPE)
                    .or(whole)
                    .map_or(Ok(shape), |shape| self.shape(shape))?;
                let Some(extents) =
                    shape.extents.iter().map(|&extent| self.builder.kernel.graph.as_int(extent)).collect()
                else {
                    return refuse(format!("the shape of {name} is not known"));
                };
                let mut element = types::contents(&node.result().ty()).1.to_owned();
                if node.has_attribute("complex_part") {
                    element = format!("complex<{element}>");
                }
                path.push(Part::Component { name: component, extents, element });
            }
            if node.has_attribute("complex_part") {
                path.push(Part::Bytes(if node.has_flag("complex_part", "true") { element.bytes() as i64 } else { 0 }));
            }
            shapes.push(shape);
        }
        path.extend(as_words.then_some(Part::Words(element.bytes() as i64)));
        let words = usize::from(as_words);
        let rank = words + ty.rank() + shapes.iter().map(|shape| shape.extents.len()).sum::<usize>();
        if rank > 15 {
            return refuse(format!("the parts of {name} have more than 15 dimensions together"));
        }
        let root = Root { path, optional: is_optional(base), ..Root::new(base, ty.clone(), recipe) };
        let array = self.component_root(value, root, element, rank)?;

        let whole = self.builder.whole(array);
        let dimensions = |first: usize, count: usize, element| View {
            over: whole.over[first..first + count].to_vec(),
            lower: whole.lower[first..first + count].to_vec(),
            element,
            ..whole.clone()
        };
        let mut view = dimensions(words, ty.rank(), whole.element);
        let mut next = words + ty.rank();
        for (node, shape) in chain.into_iter().zip(shapes) {
            if shape.extents.is_empty() {
                view = self.subscripted(node, view)?;
            } else {
                let own = dimensions(next, shape.extents.len(), view.element);
                next += shape.extents.len();
                let own = own.with_shape(self.graph(), &Shape { extents: Vec::new(), ..shape })?;
                let own = self.subscripted(node, own)?;
                view = View { over: [view.over, own.over].concat(), ..own };
            }
            let lower = self.optional_shape(shape_operand(node))?.lower;
            view = view.with_shape(self.graph(), &Shape { lower, extents: Vec::new() })?;
        }
        Ok((view, whole.over[..words].to_vec()))
    }
}

/// The size in bytes of the widest integer, logical or real in a type. Zero if it has none that kernels know.
fn widest_number(ty: &str) -> usize {
    let element = types::contents(ty).1;
    let own = FirType::parse(element).element.stored().map_or(0, |ty| ty.part().bytes());
    types::components(element).into_iter().map(|(_, ty)| widest_number(ty)).fold(own, usize::max)
}
