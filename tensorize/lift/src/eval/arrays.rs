//! Array values: elementwise expressions, and the intrinsics that only move elements about.

use fxla_ir::{Binary, Compare, Graph, Op, Range, Storage, Type, Value};

use super::outside::origin;
use super::symbol::{Shape, Symbol, View, offset, point, ranges, volume};
use super::{Evaluator, Outcome, linear, refuse, unknown_operation};
use crate::mlir::{Node, Ssa};

/// What `cshift` and `eoshift` share.
struct Shift {
    source: View,
    /// The result's ranges.
    over: Vec<Range>,
    dim: Value,
    /// An element's subscripts in the other dimensions.
    others: Vec<Value>,
    distance: Value,
}

impl Shift {
    /// The source's element where `moved` takes a position along `dim`, given that dimension's extent.
    fn element(&self, graph: &mut Graph, moved: impl Fn(&mut Graph, Value, Value) -> Value) -> Outcome<Value> {
        let subscript = |(at, range): (usize, &Range)| {
            let (position, at) = (graph.index(range.var), graph.int(at as i64));
            let (chosen, shifted) = (graph.compare(Compare::Eq, self.dim, at), moved(graph, position, range.extent));
            graph.select(chosen, shifted, position)
        };
        let subscripts: Vec<Value> = self.over.iter().enumerate().map(subscript).collect();
        self.source.at(graph, &subscripts)
    }
}

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn elemental(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        self.element_type(node.result(0))?;
        let extents = self.shape(node.operand(0))?.extents;
        let over = ranges(self.graph(), &extents);
        for (argument, position) in node.arguments(0).into_iter().zip(point(self.graph(), &over)) {
            let subscript = self.graph().with(position, Binary::Add, 1);
            self.bind(argument, Symbol::Scalar(subscript));
        }
        // No element may see what another left in a local, nor may the code that follows.
        let before = self.locals.clone();
        let faults = self.faults.len();
        let yielded = self.region(node, 0)?;
        self.faults_under_mask(faults, node, &over)?;
        self.faults_anywhere(faults, &over);
        self.conform_operands(node, &extents)?;
        for (now, before) in self.locals.iter_mut().zip(before) {
            match (&now, before) {
                (Some(now), Some(before)) if now.symbol == before.symbol => {}
                (_, None) => *now = None,
                _ => return refuse("its elements depend on each other"),
            }
        }
        match yielded[..] {
            [Symbol::Scalar(element)] => Ok(Symbol::array(self.graph(), over, element)),
            _ => refuse("its elements are not numbers"),
        }
    }

    pub(super) fn apply(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (view, indices) = (self.view(node.operand(0))?, self.indices(&node.group(1))?);
        let subscripts: Vec<Value> =
            indices.into_iter().map(|index| self.graph().with(index, Binary::Sub, 1)).collect();
        view.at(self.graph(), &subscripts).map(Symbol::Scalar)
    }

    /// An array's element at subscripts that count from zero, as flang writes for `lbound` and `ieee_value`.
    pub(super) fn coordinate(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        if let Some(class) = self.ieee_class(node.operand(0)) {
            return Ok(Symbol::Scalar(self.graph().number(Type::I8, class)));
        }
        let (array, subscripts) = (self.view(node.operand(0))?, self.indices(&node.operands()[1..])?);
        if array.over.is_empty() {
            return refuse(unknown_operation(node.name()));
        }
        array.pick(self.graph(), Vec::new(), &subscripts).map(Symbol::View)
    }

    /// The number inside a constant such as `ieee_quiet_nan`.
    fn ieee_class(&self, constant: Ssa<'m>) -> Option<i64> {
        let address = origin(constant.defined_by("hlfir.declare")?.operand(0)).defined_by("fir.address_of")?;
        let global =
            self.lifter.symbol(address.text("symbol")?).filter(|global| global.attribute("constant").is_some())?;
        let is_class = constant.ty().to_string().starts_with("!fir.ref<!fir.type<_QMieee_arithmeticTieee_class_type{");
        global.body(0).find(|node| is_class && node.name() == "arith.constant")?.integer("value")
    }

    /// The value that a variable or an expression has now.
    pub(super) fn snapshot(&mut self, value: Ssa<'m>) -> Outcome<Symbol> {
        let view = self.view(value)?;
        Ok(Symbol::array(self.graph(), view.over, view.element))
    }

    pub(super) fn shape_of(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        Ok(Symbol::Shape(Shape { lower: Vec::new(), extents: self.view(node.operand(0))?.extents() }))
    }

    pub(super) fn get_extent(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let extents = self.shape(node.operand(0))?.extents;
        let extent = node.integer("dim").and_then(|dim| extents.get(dim as usize));
        extent
            .map_or_else(|| refuse("it asks for an extent that the shape lacks"), |&extent| Ok(Symbol::Scalar(extent)))
    }

    pub(super) fn transpose(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let mut view = self.view(node.operand(0))?;
        view.over.reverse();
        Ok(Symbol::array(self.graph(), view.over, view.element))
    }

    /// An optional argument, unless it is certainly absent.
    pub(super) fn given(&mut self, argument: Option<Ssa<'m>>) -> Outcome<Option<View>> {
        match argument {
            Some(argument) if self.symbol(argument)? != Symbol::Absent => self.view(argument).map(Some),
            _ => Ok(None),
        }
    }

    fn shift(&mut self, node: Node<'m>, dim: Option<Ssa<'m>>) -> Outcome<Shift> {
        let (source, distances) = (self.view(node.operand(0))?, self.view(node.operand(1))?);
        let dim = match dim {
            Some(dim) => self.dimension(dim, source.over.len())?,
            None => self.graph().int(0),
        };
        let (over, across) = (ranges(self.graph(), &source.extents()), self.without(&source.extents(), dim));
        self.conform(&distances.extents(), &across, || "the shifts do not fit the shape of their array".into());
        let here = point(self.graph(), &over);
        let others = self.without(&here, dim);
        let distance = distances.at(self.graph(), &others)?;
        Ok(Shift { source, over, dim, others, distance: self.graph().convert(Type::I64, distance) })
    }

    pub(super) fn cshift(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let shift = self.shift(node, node.operands().get(2).copied())?;
        let element = shift.element(self.graph(), |graph, position, extent| {
            let period = graph.with(extent, Binary::Max, 1);
            let remainder = graph.rem(shift.distance, period);
            let positive = graph.add(remainder, period);
            let forward = graph.rem(positive, period);
            let (ahead, seam) = (linear::add(graph, position, forward), linear::sub(graph, extent, forward));
            let (wrapped, before_seam) =
                (linear::sub(graph, ahead, extent), graph.compare(Compare::Lt, position, seam));
            graph.select(before_seam, ahead, wrapped)
        })?;
        Ok(Symbol::array(self.graph(), shift.over, element))
    }

    pub(super) fn eoshift(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (shift, boundary) = (self.shift(node, node.optional(3))?, self.given(node.optional(2))?);
        let here = point(self.graph(), &shift.over);
        let (position, extent) = (self.choose(shift.dim, &here), self.choose(shift.dim, &shift.source.extents()));
        let graph = self.graph();
        // No array is this long, and the sums below cannot wrap.
        let distance = graph.with(shift.distance, Binary::Min, 1 << 61);
        let distance = graph.with(distance, Binary::Max, -1 << 61);
        let element = shift.element(graph, |graph, position, _| linear::add(graph, position, distance))?;
        let zero = graph.int(0);
        let (first, end) = (linear::sub(graph, zero, distance), linear::sub(graph, extent, distance));
        let (from, to) = (graph.compare(Compare::Ge, position, first), graph.compare(Compare::Lt, position, end));
        let filler = match boundary {
            Some(boundary) => {
                let given = boundary.at(graph, &shift.others)?;
                let given = graph.convert(graph.ty(element), given);
                boundary.or_else(graph, given, 0)
            }
            None => graph.number(graph.ty(element), 0),
        };
        let inside = graph.and(from, to);
        let element = graph.select(inside, element, filler);
        Ok(Symbol::array(graph, shift.over, element))
    }

    pub(super) fn reshape(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let (source, shape) = (self.view(node.operand(0))?, self.view(node.operand(1))?);
        let (pad, order) = (self.given(node.optional(2))?, self.given(node.optional(3))?);
        let rank = self.type_of(node.result(0)).rank() as i64;
        let extents = (0..rank).map(|dim| self.entry(&shape, dim)).collect::<Outcome<Vec<_>>>()?;
        let graph = self.graph();
        let (zero, available, needed) = (graph.int(0), volume(graph, &source.extents()), volume(graph, &extents));
        let least = extents.iter().fold(zero, |least, &extent| graph.min(least, extent));
        let padding = pad.as_ref().map_or(zero, |pad| {
            let size = volume(graph, &pad.extents());
            pad.or_else(graph, size, 0)
        });
        let (too_few, unpadded) =
            (graph.compare(Compare::Lt, available, needed), graph.compare(Compare::Eq, padding, zero));
        let (negative, too_few) = (graph.compare(Compare::Lt, least, zero), graph.and(too_few, unpadded));
        self.fault(negative, "the shape of `reshape` has a negative extent".to_owned());
        self.fault(too_few, "the source of `reshape` has too few elements, and there is no `pad`".to_owned());
        if pad.is_none() && order.is_none() {
            let view = source.with_shape(self.graph(), &Shape { lower: Vec::new(), extents })?;
            return Ok(Symbol::array(self.graph(), view.over, view.element));
        }

        let over = ranges(self.graph(), &extents);
        let (mut here, mut extents) = (point(self.graph(), &over), extents);
        if let Some(order) = order {
            let order = self.permutation(&order, rank)?;
            [here, extents] = [here, extents].map(|all| order.iter().map(|&dim| self.choose(dim, &all)).collect());
        }
        let graph = self.graph();
        let position = offset(graph, &here, &extents);
        let mut element = source.flattened(graph)?.at(graph, &[position])?;
        if let Some(pad) = pad {
            let (beyond, period) = (linear::sub(graph, position, available), graph.with(padding, Binary::Max, 1));
            let (within, is_source) = (graph.rem(beyond, period), graph.compare(Compare::Lt, position, available));
            let filler = pad.flattened(graph)?.at(graph, &[within])?;
            element = graph.select(is_source, element, filler);
        }
        Ok(Symbol::array(graph, over, element))
    }

    /// The dimensions that `order` lists, counted from zero.
    fn permutation(&mut self, order: &View, rank: i64) -> Outcome<Vec<Value>> {
        let (mut dims, mut seen) = (Vec::new(), self.graph().int(0));
        for at in 0..rank {
            let given = self.entry(order, at)?;
            let graph = self.graph();
            let (dim, one) = (order.or_else(graph, given, at + 1), graph.int(1));
            let dim = graph.sub(dim, one);
            let bit = graph.binary(Binary::ShiftLeft, one, dim);
            seen = graph.or(seen, bit);
            dims.push(dim);
        }
        let all = self.graph().int((1 << rank) - 1);
        let wrong = self.graph().compare(Compare::Ne, seen, all);
        self.fault(wrong, "the order of `reshape` does not name each dimension once".to_owned());
        Ok(dims)
    }

    /// An element of a short list of integers, as a constant if the list is one.
    fn entry(&mut self, list: &View, position: i64) -> Outcome<Value> {
        let position = self.graph().int(position);
        let mut entry = list.at(self.graph(), &[position])?;
        if let Op::Load(array, _, subscripts) = self.kernel.graph.op(entry)
            && let (Storage::Table(contents), &[subscript]) = (&self.kernel.array(*array).storage, &subscripts[..])
            && let Some(&known) = self.kernel.graph.as_int(subscript).and_then(|at| contents.get(at as usize))
        {
            entry = self.graph().constant(known);
        }
        Ok(self.graph().convert(Type::I64, entry))
    }

    pub(super) fn spread(&mut self, source: Ssa<'m>, dim: Ssa<'m>, copies: Ssa<'m>) -> Outcome<View> {
        let (source, copies) = (self.view(source)?, self.index(copies)?);
        let dim = self.dimension(dim, source.over.len() + 1)?;
        let copies = self.graph().with(copies, Binary::Max, 0);
        let extents = self.with_inserted(&source.extents(), dim, copies);
        let over = ranges(self.graph(), &extents);
        let here = point(self.graph(), &over);
        let subscripts = self.without(&here, dim);
        let element = source.at(self.graph(), &subscripts)?;
        Ok(View::value(self.graph(), over, element))
    }

    /// A `dim` argument, counted from zero. One that is known only at launch is checked then.
    pub(super) fn dimension(&mut self, dim: Ssa<'m>, rank: usize) -> Outcome<Value> {
        let dim = self.index(dim)?;
        let graph = self.graph();
        let (first, last) = (graph.int(1), graph.int(rank as i64));
        let (below, above) = (graph.compare(Compare::Lt, dim, first), graph.compare(Compare::Gt, dim, last));
        let fault = graph.or(below, above);
        self.fault(fault, format!("`dim` must be between 1 and {rank}"));
        Ok(if rank == 1 { self.graph().int(0) } else { self.graph().sub(dim, first) })
    }

    /// `items` without the one at `position`.
    pub(super) fn without(&mut self, items: &[Value], position: Value) -> Vec<Value> {
        let graph = self.graph();
        let pick = |(at, pair): (usize, &[Value])| {
            let at = graph.int(at as i64);
            let earlier = graph.compare(Compare::Lt, at, position);
            graph.select(earlier, pair[0], pair[1])
        };
        items.windows(2).enumerate().map(pick).collect()
    }

    /// `items` with one more at `position`.
    pub(super) fn with_inserted(&mut self, items: &[Value], position: Value, item: Value) -> Vec<Value> {
        let pick = |at: usize| {
            let options: Vec<Value> = (0..=items.len())
                .map(|inserted| if inserted == at { item } else { items[at - usize::from(inserted < at)] })
                .collect();
            self.choose(position, &options)
        };
        (0..=items.len()).map(pick).collect()
    }
}
