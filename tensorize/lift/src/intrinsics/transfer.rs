//! `transfer`, which reads the bytes of one array as elements of another type.

use fxla_ir::{Binary, Compare, Graph, Type, Unary, Value};

use super::context::Context;
use crate::fir::Node;
use crate::refusal::Outcome;
use crate::symbolic::{View, complex, point, ranges, volume, zero_extend};

/// Bytes past the end of the source are zero.
pub fn transfer(cx: &mut dyn Context, call: Node) -> Outcome<View> {
    let result = call.operand(0).unconverted();
    let size = call.operands().get(5).copied();
    let source = cx.view(call.operand(1))?.flattened(cx.graph())?;
    let ty = cx.element_type(result)?;
    let size = size.map(|size| cx.index(size)).transpose()?;
    let is_array = cx.type_of(result).rank() > 0;
    let graph = cx.graph();
    let (from, to) = (graph.ty(source.element).bytes() as i64, ty.bytes() as i64);
    let elements = volume(graph, &source.extents());
    let length = match size {
        Some(size) => graph.with(size, Binary::Max, 0),
        None if from >= to => graph.with(elements, Binary::Mul, from / to),
        None => {
            let rounded_up = graph.with(elements, Binary::Add, to / from - 1);
            graph.with(rounded_up, Binary::Div, to / from)
        }
    };
    let over = ranges(graph, &[length][..usize::from(is_array)]);
    let position = point(graph, &over).pop().unwrap_or_else(|| graph.int(0));
    let may_overrun = size.is_some() || !is_array || from < to;
    let bytes = Bytes { source, end: may_overrun.then_some(elements) };
    let element = if ty.is_complex() {
        let re = graph.with(position, Binary::Mul, 2);
        let im = graph.with(re, Binary::Add, 1);
        let (re, im) = (bytes.read(graph, ty.part(), re)?, bytes.read(graph, ty.part(), im)?);
        complex(graph, re, im)
    } else {
        bytes.read(graph, ty, position)?
    };
    Ok(View::value(graph, over, element))
}

/// The little-endian memory of a sequence of elements.
struct Bytes {
    source: View,
    /// The number of elements, if a read may go past them.
    end: Option<Value>,
}

impl Bytes {
    /// The integer or real at a position counted in its own size.
    fn read(&self, graph: &mut Graph, ty: Type, position: Value) -> Outcome<Value> {
        let word = Type::integer(ty.bytes());
        let (from, to) = (i64::from(graph.ty(self.source.element).part().bits()), i64::from(word.bits()));
        let bits = if from >= to {
            let (whole, piece) =
                (graph.with(position, Binary::Div, from / to), graph.with(position, Binary::Rem, from / to));
            let whole = self.part(graph, whole)?;
            let shift = graph.with(piece, Binary::Mul, to);
            let shift = graph.convert(graph.ty(whole), shift);
            let low = if from == to { whole } else { graph.binary(Binary::ShiftRightLogical, whole, shift) };
            graph.convert(word, low)
        } else {
            let first = graph.with(position, Binary::Mul, to / from);
            (0..to / from).try_fold(graph.number(word, 0), |lower, piece| {
                let position = graph.with(first, Binary::Add, piece);
                let part = self.part(graph, position)?;
                let wide = zero_extend(graph, word, part);
                let placed = graph.with(wide, Binary::ShiftLeft, piece * from);
                Ok(graph.or(lower, placed))
            })?
        };
        Ok(graph.bitcast(ty, bits))
    }

    /// The bits of an element, or of one half of a complex element.
    fn part(&self, graph: &mut Graph, position: Value) -> Outcome<Value> {
        let ty = graph.ty(self.source.element);
        let index = graph.with(position, Binary::Div, if ty.is_complex() { 2 } else { 1 });
        let mut part = self.source.at(graph, &[index])?;
        if ty.is_complex() {
            let re = graph.unary(Unary::Re, part);
            let im = graph.unary(Unary::Im, part);
            let odd = graph.with(position, Binary::And, 1);
            let odd = graph.convert(Type::Bool, odd);
            part = graph.select(odd, im, re);
        }
        let word = Type::integer(ty.part().bytes());
        let bits = graph.bitcast(word, part);
        let zero = graph.number(word, 0);
        let Some(end) = self.end else { return Ok(bits) };
        let within = graph.compare(Compare::Lt, index, end);
        Ok(graph.select(within, bits, zero))
    }
}
