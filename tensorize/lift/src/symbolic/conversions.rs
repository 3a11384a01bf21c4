//! Conversions between types of numbers.

use fxla_fir::types::Element;
use fxla_ir::{Binary, Graph, Op, Type, Unary, Value};

use crate::refusal::{Outcome, refuse};

/// Fortran's conversion from the element `from` to the element `to`, which has the type `ty` in the kernel.
pub fn cast(graph: &mut Graph, value: Value, from: Element, to: Element, ty: Type) -> Outcome<Value> {
    if from != to && [from, to].iter().any(|element| matches!(element, Element::Logical(_))) {
        let truth = graph.convert(Type::Bool, value);
        return Ok(graph.convert(ty, truth));
    }
    match graph.ty(value) {
        source if source.is_complex() && !ty.is_complex() => refuse("it converts a complex number in an unknown way"),
        source if source.is_integer() && ty == Type::Bool => Ok(truncate(graph, ty, value)),
        _ => Ok(promote(graph, value, ty)),
    }
}

/// Converts a number. A real or an integer that becomes complex gets an imaginary part of zero.
pub fn promote(graph: &mut Graph, value: Value, ty: Type) -> Value {
    if !ty.is_complex() || graph.ty(value).is_complex() {
        return graph.convert(ty, value);
    }
    let (re, im) = (graph.convert(ty.part(), value), graph.number(ty.part(), 0));
    graph.binary(Binary::Complex, re, im)
}

/// Keeps an integer's low bits.
pub fn truncate(graph: &mut Graph, ty: Type, a: Value) -> Value {
    let low = if ty == Type::Bool { graph.with(a, Binary::And, 1) } else { a };
    graph.convert(ty, low)
}

pub fn zero_extend(graph: &mut Graph, ty: Type, a: Value) -> Value {
    let bits = graph.ty(a).bits();
    let wide = graph.convert(ty, a);
    graph.with(wide, Binary::And, (u64::MAX >> (64 - bits)) as i64)
}

/// A complex number. If the two parts were taken from one number, that number.
pub fn complex(graph: &mut Graph, re: Value, im: Value) -> Value {
    match (graph.op(re), graph.op(im)) {
        (&Op::Unary(Unary::Re, z), &Op::Unary(Unary::Im, same)) if z == same => z,
        _ => graph.binary(Binary::Complex, re, im),
    }
}
