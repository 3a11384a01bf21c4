//! Sections, elements and aliases of a wanted shape. A variable that the region already has is used again if it fits.

use itertools::Itertools;

use super::builder::Builder;
use super::values::{Class, Expression, Magnitude, Number, Type, points};
use super::variables::Variable;

/// Arrays get no spare elements past this size.
const MAX_PADDED_POINTS: i64 = 300_000;

/// A dimension that a reference walks: by a section, or by the subscript `index`, which runs from 1 to `extent`.
#[derive(Clone)]
pub struct Axis {
    pub extent: Number,
    pub index: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Load,
    Store,
    PointAt,
}

/// A designator, such as `a1(2:n3, i4)%re`.
pub struct Reference {
    pub text: String,
    storage: usize,
    is_complex_part: bool,
}

impl Builder {
    pub fn load(&mut self, ty: Type, shape: &[Number]) -> Expression {
        let Reference { text, storage, .. } = self.reference(ty, shape, Use::Load);
        Expression { text, magnitude: self.contents[storage] }
    }

    /// The left side of an assignment. No element is named twice, even over all values of the enclosing indices.
    pub fn destination(&mut self, ty: Type, shape: &[Number]) -> Reference {
        self.reference(ty, shape, Use::Store)
    }

    /// Records that `value` is stored. `None` if the variable's contents might then be inexact.
    pub fn store(&mut self, ty: Type, destination: &Reference, value: Magnitude) -> Option<()> {
        let content = &mut self.contents[destination.storage];
        *content = if destination.is_complex_part { content.plus(value) } else { content.either(value) };
        ty.holds(*content).then_some(())
    }

    fn reference(&mut self, ty: Type, shape: &[Number], usage: Use) -> Reference {
        let mut axes = shape.iter().map(|extent| Axis { extent: extent.clone(), index: None }).collect_vec();
        for index in self.indices.iter().filter(|_| usage == Use::Store || self.chance(75)) {
            axes.insert(self.below(axes.len() + 1), index.clone());
        }
        self.has_array_work |= !shape.is_empty() || !self.indices.is_empty();
        let reuses = self.chance(if usage == Use::Load { 80 } else { 50 });
        for variable in self.shuffled(self.variables.clone()).into_iter().filter(|_| reuses) {
            let is_complex_part = ty.class == Class::Real && variable.ty == Type { class: Class::Complex, ..ty };
            let suits = variable.ty == ty || is_complex_part && self.chance(50);
            if suits && let Some(mut text) = self.attempt(|this| this.part_or_alias(&variable, &axes, usage)) {
                text += if is_complex_part { self.pick(&["%re", "%im"]) } else { "" };
                return Reference { text, storage: variable.storage, is_complex_part };
            }
        }
        let is_scalar = axes.is_empty() && self.chance(80);
        let variable = if is_scalar { self.new_scalar(ty) } else { self.new_array(ty, &self.room_for(&axes)) };
        let text = self.part_or_alias(&variable, &axes, usage).expect("the variable was made to fit");
        Reference { text, storage: variable.storage, is_complex_part: false }
    }

    /// A shape for a new array that `axes` can walk, often with spare elements or an extra dimension.
    fn room_for(&self, axes: &[Axis]) -> Vec<Number> {
        let mut shape = axes.iter().map(|axis| axis.extent.clone()).collect_vec();
        if shape.is_empty() || self.chance(65) {
            for position in 0..shape.len() {
                if points(&shape) * 3 <= MAX_PADDED_POINTS {
                    shape[position] = shape[position].times(self.pick(&[1, 1, 2, 3])).plus(self.between(0..=3));
                }
            }
            if shape.is_empty() || points(&shape) * 3 <= MAX_PADDED_POINTS && self.chance(25) {
                shape.insert(self.below(shape.len() + 1), self.between(1..=3).into());
            }
        }
        shape
    }

    fn part_or_alias(&mut self, variable: &Variable, axes: &[Axis], usage: Use) -> Option<String> {
        if !variable.is_target || axes.is_empty() || self.chance(60) {
            return self.part(variable, axes, usage);
        }
        let whole = axes.iter().map(|axis| Axis { index: None, ..axis.clone() }).collect_vec();
        let section = self.part(variable, &whole, Use::PointAt)?;
        let pointer = self.new_pointer(variable, &section, &whole.into_iter().map(|axis| axis.extent).collect_vec());
        self.part(&pointer, axes, usage)
    }

    /// The part of `variable` that `axes` walk, or `None` if the variable is too small.
    fn part(&mut self, variable: &Variable, axes: &[Axis], usage: Use) -> Option<String> {
        let Variable { name, component, shape, lower, .. } = variable;
        let is_whole = axes.iter().map(|axis| &axis.extent).eq(shape) && axes.iter().all(|axis| axis.index.is_none());
        if is_whole && (shape.is_empty() || lower.is_none() || self.chance(65)) {
            return Some(format!("{name}{component}"));
        }
        let fits = |walked: &Vec<usize>| {
            shape.iter().enumerate().all(|(dimension, extent)| match walked.iter().position(|d| *d == dimension) {
                Some(axis) => extent.minus(&axes[axis].extent).least() >= 0,
                None => extent.least() >= 1,
            })
        };
        let walked = self.shuffled((0..shape.len()).combinations(axes.len())).into_iter().find(fits)?;
        let mut subscripts = Vec::new();
        for (dimension, (lower, extent)) in lower.as_ref()?.iter().zip(shape).enumerate() {
            subscripts.push(match walked.iter().position(|d| *d == dimension) {
                Some(axis) => self.walk(&axes[axis], lower, extent, usage),
                None => lower.plus(self.offset(extent.least() - 1)).to_string(),
            });
        }
        Some(format!("{name}({}){component}", subscripts.join(", ")))
    }

    /// The subscript that takes `axis` along a dimension with these bounds.
    fn walk(&mut self, axis: &Axis, lower: &Number, extent: &Number, usage: Use) -> String {
        let count = &axis.extent;
        if usage != Use::PointAt && self.chance(7) {
            let vector = self.new_vector_subscript(count, lower, extent, usage == Use::Load);
            return axis.index.as_ref().map_or(vector.clone(), |index| format!("{vector}({index})"));
        }
        let slack = |step: i64| extent.minus(count.minus(1).times(step).plus(1)).least();
        let step = Some(self.pick(&[1, 1, 2, 2, 3])).filter(|step| slack(*step) >= 0).unwrap_or(1);
        let first = lower.plus(self.offset(slack(step)));
        let last = first.plus(count.minus(1).times(step));
        let (from, to, step) = if self.chance(22) { (last, first, -step) } else { (first, last, step) };
        let stride = if self.chance(25) { self.number(step..=step) } else { step.into() };
        match (&axis.index, stride.constant()) {
            (Some(index), _) => format!("{from} + ({index} - 1)*{stride}"),
            (None, Some(1)) if count == extent => ":".into(),
            (None, Some(1)) => format!("{from}:{to}"),
            (None, _) => format!("{from}:{to}:{stride}"),
        }
    }

    /// A number from 0 to `most`.
    /// Only its text is valid, and not its `values`: it may read a scalar that the region assigns.
    fn offset(&mut self, most: i64) -> Number {
        let is_integer_scalar = |variable: &&Variable| variable.shape.is_empty() && variable.ty.class == Class::Integer;
        let scalar = self.variables.iter().find(is_integer_scalar).filter(|_| most > 0 && self.chance(40));
        match scalar {
            Some(Variable { name, .. }) => {
                Number { text: Some(format!("int(modulo(int({name}, 8), {}_8))", most + 1)), ..0.into() }
            }
            None if most > 0 => self.number(0..=most),
            None => 0.into(),
        }
    }
}
