//! Array constructors. The items become one expression that chooses among them by position, so a constructor needs no
//! memory, and may give a shape.

use fxla_ir::{Binary, Compare, Graph, Type, Value};

use super::Evaluator;
use crate::fir::{ConstructorPart, Node};
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View, linear, promote, ranges, volume};

/// An implied `do` with at most this many trips is unrolled if its items may change their size.
const MOST_UNROLLED: i64 = 16;

/// The items so far of a constructor, or of one trip of an implied `do`. Each item has rank one.
pub struct Items {
    ty: Type,
    views: Vec<View>,
}

impl Evaluator<'_> {
    /// Evaluates an operation that is part of a constructor.
    pub(super) fn construct(&mut self, node: Node, part: ConstructorPart) -> Outcome<Vec<Symbol>> {
        match part {
            ConstructorPart::Begin(buffer) => {
                self.constructors.push(Items { ty: self.module.element_type(buffer)?, views: Vec::new() })
            }
            ConstructorPart::Item(item) => {
                let item = self.memory.view(item)?;
                self.push_item(item)?;
            }
            ConstructorPart::ImpliedDo => self.implied_do(node)?,
            ConstructorPart::End => return Ok(vec![Symbol::View(self.join_items()?)]),
            ConstructorPart::Housekeeping => {}
        }
        Ok(vec![Symbol::Unknown; node.results().len()])
    }

    fn items(&mut self) -> Outcome<&mut Items> {
        self.constructors.last_mut().map_or_else(|| refuse("an earlier statement started its array constructor"), Ok)
    }

    fn push_item(&mut self, item: View) -> Outcome<()> {
        let ty = self.items()?.ty;
        let mut item = item.flattened(self.graph())?;
        item.element = promote(self.graph(), item.element, ty);
        self.items()?.views.push(item);
        Ok(())
    }

    /// Ends the innermost constructor or implied `do`, and returns its items as one array.
    fn join_items(&mut self) -> Outcome<View> {
        let ty = self.items()?.ty;
        let views = std::mem::take(&mut self.items()?.views);
        self.constructors.pop();
        let graph = self.graph();
        let mut length = graph.int(0);
        let mut placed = Vec::new();
        for view in views {
            let size = volume(graph, &view.extents());
            placed.push((length, view));
            length = linear::add(graph, length, size);
        }
        let over = graph.range(length);
        let position = graph.index(over.var);
        let element = item_at(graph, ty, &placed, position)?;
        Ok(View::value(graph, vec![over], element))
    }

    fn implied_do(&mut self, node: Node) -> Outcome<()> {
        let [first, last, step] = [0, 1, 2].map(|position| self.memory.index(node.operand(position)));
        let first = first?;
        let last = last?;
        let step = step?;
        let graph = self.graph();
        let trips = linear::trips(graph, first, last, step);
        let trips = graph.with(trips, Binary::Max, 0);
        let may_vary = |inner: Node| {
            inner.is("fir.do_loop") || inner.string("callee") == Some("_FortranAPushArrayConstructorValue")
        };
        if let Some(count) =
            graph.as_int(trips).filter(|&count| count <= MOST_UNROLLED && node.operations(0).any(may_vary))
        {
            return (0..count).try_for_each(|trip| {
                let trip = self.graph().int(trip);
                self.implied_trip(node, first, step, trip)
            });
        }

        let over = ranges(graph, &[trips]);
        let trip = graph.index(over[0].var);
        let ty = self.items()?.ty;
        let faults = self.memory.builder.faults.len();
        self.constructors.push(Items { ty, views: Vec::new() });
        self.implied_trip(node, first, step, trip)?;
        self.memory.builder.faults_anywhere(faults, &over);
        let mut all = self.join_items()?;
        if self.memory.builder.kernel.graph.as_int(all.over[0].extent) == Some(1) {
            all.element = self.memory.builder.kernel.graph.at(all.element, all.over.remove(0).var, 0);
        }
        let all = View::value(self.graph(), [all.over, over].concat(), all.element);
        self.push_item(all)
    }

    fn implied_trip(&mut self, node: Node, first: Value, step: Value, trip: Value) -> Outcome<()> {
        let distance = self.graph().mul(trip, step);
        let counter = linear::add(self.graph(), first, distance);
        self.memory.bind(node.arguments(0)[0], Symbol::Scalar(counter));
        self.region_of_loop(node)
    }
}

/// The element at `position` among `items`, each of which is paired with the position at which it starts.
fn item_at(graph: &mut Graph, ty: Type, items: &[(Value, View)], position: Value) -> Outcome<Value> {
    match items {
        [] => Ok(graph.number(ty, 0)),
        [(start, item)] => {
            let within = linear::sub(graph, position, *start);
            item.at(graph, &[within])
        }
        _ => {
            let (earlier, later) = items.split_at(items.len() / 2);
            let is_earlier = graph.compare(Compare::Lt, position, later[0].0);
            let (earlier, later) = (item_at(graph, ty, earlier, position)?, item_at(graph, ty, later, position)?);
            Ok(graph.select(is_earlier, earlier, later))
        }
    }
}
