//! `pack`, `unpack` and `transfer`, which take their arguments as sequences of elements.

use fxla_ir::{Action, Binary, Compare, Graph, Op, Reducer, Storage, Store, Type, Unary, Value};

use super::arithmetic::{complex, zero_extend};
use super::symbol::{View, offset, point, ranges, volume};
use super::{Evaluator, Outcome, refuse};
use crate::mlir::Ssa;

impl<'m> Evaluator<'_, 'm> {
    /// Scatters the chosen elements into a temporary, each to the place that the count of those before it gives.
    pub(super) fn pack(&mut self, array: Ssa<'m>, mask: Ssa<'m>, vector: Ssa<'m>) -> Outcome<View> {
        if self.depth > 0 {
            return refuse("it uses `pack` for each element, or in a branch");
        }
        let (array, mask, vector) = (self.view(array)?, self.view(mask)?, self.given(Some(vector))?);
        self.conform(&mask.extents(), &array.extents(), || {
            "the mask of `pack` has another shape than its array".into()
        });
        self.check_faults();
        let graph = &mut self.kernel.graph;
        let over = ranges(graph, &array.extents());
        let here = point(graph, &over);
        let (element, passes) = (array.at(graph, &here)?, mask.at(graph, &here)?);
        let passes = graph.convert(Type::Bool, passes);
        let mask = View::value(graph, over.clone(), passes);
        let (place, counted) = (count_before(graph, &mask, &here)?, graph.convert(Type::I64, passes));
        let (count, ty) = (graph.reduce(Reducer::Sum, &over, counted), graph.ty(element));
        let count = self.kernel.materialise(self.line, &[], count);
        let temporary = self.kernel.add_array("the result of pack", ty, vec![count], Storage::Temporary);
        let store = Store { mask: Some(passes), ..Store::new(over, temporary, vec![place], element) };
        self.check_sections(&store);
        self.emit(Action::Store(store));
        let packed = View { variable: false, ..self.whole(temporary)? };
        let Some(vector) = vector else { return Ok(packed) };

        let graph = self.graph();
        let length = graph.select(vector.present, vector.over[0].extent, count);
        let (over, too_short) = (ranges(graph, &[length]), graph.compare(Compare::Lt, length, count));
        let here = point(graph, &over);
        let (chosen, filler) = (packed.at(graph, &here)?, vector.at(graph, &here)?);
        let is_chosen = graph.compare(Compare::Lt, here[0], count);
        let element = graph.select(is_chosen, chosen, filler);
        self.fault(too_short, "the vector of `pack` is shorter than the count of its mask".to_owned());
        Ok(View::value(self.graph(), over, element))
    }

    pub(super) fn unpack(&mut self, vector: Ssa<'m>, mask: Ssa<'m>, field: Ssa<'m>) -> Outcome<View> {
        let (vector, mask, field) = (self.view(vector)?, self.view(mask)?, self.view(field)?);
        self.conform(&mask.extents(), &field.extents(), || {
            "the field of `unpack` has another shape than its mask".into()
        });
        let graph = self.graph();
        let passes = graph.convert(Type::Bool, mask.element);
        let (counted, mask) = (graph.convert(Type::I64, passes), View { element: passes, ..mask });
        let over = ranges(graph, &mask.extents());
        let here = point(graph, &over);
        let place = count_before(graph, &mask, &here)?;
        let (passes, chosen, filler) = (mask.at(graph, &here)?, vector.at(graph, &[place])?, field.at(graph, &here)?);
        let (element, count) = (graph.select(passes, chosen, filler), graph.reduce(Reducer::Sum, &mask.over, counted));
        let length = volume(graph, &vector.extents());
        let too_short = graph.compare(Compare::Lt, length, count);
        self.fault(too_short, "the vector of `unpack` is shorter than the count of its mask".to_owned());
        Ok(View::value(self.graph(), over, element))
    }

    /// The source's bytes as elements of the type of `result`. Bytes past the source's end are zero.
    pub(super) fn transfer(&mut self, source: Ssa<'m>, result: Ssa<'m>, size: Option<Ssa<'m>>) -> Outcome<View> {
        let (source, ty) = (self.view(source)?.flattened(self.graph())?, self.element_type(result)?);
        let (size, is_array) = (size.map(|size| self.index(size)).transpose()?, self.type_of(result).rank() > 0);
        let graph = self.graph();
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
}

/// How many elements of a `Bool` mask are true before the one at `subscripts`, in array element order.
fn count_before(graph: &mut Graph, mask: &View, subscripts: &[Value]) -> Outcome<Value> {
    let (sequence, count) = (mask.flattened(graph)?, offset(graph, subscripts, &mask.extents()));
    let body = graph.convert(Type::I64, sequence.element);
    Ok(graph.insert(Op::Prefix { over: sequence.over[0], body, count }))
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
            let (whole, shift) = (self.part(graph, whole)?, graph.with(piece, Binary::Mul, to));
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
            let (re, im, odd) =
                (graph.unary(Unary::Re, part), graph.unary(Unary::Im, part), graph.with(position, Binary::And, 1));
            let odd = graph.convert(Type::Bool, odd);
            part = graph.select(odd, im, re);
        }
        let word = Type::integer(ty.part().bytes());
        let (bits, zero) = (graph.bitcast(word, part), graph.number(word, 0));
        let Some(end) = self.end else { return Ok(bits) };
        let within = graph.compare(Compare::Lt, index, end);
        Ok(graph.select(within, bits, zero))
    }
}
