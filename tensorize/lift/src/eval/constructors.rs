//! Array constructors. flang fills a buffer item by item, itself or through its runtime; here the items become one
//! expression that chooses among them by position, so a constructor needs no memory and may give a shape.

use fxla_ir::{Binary, Compare, Graph, Type, Value};
use rustc_hash::FxHashSet;

use super::symbol::{Symbol, View, ranges, volume};
use super::{Evaluator, Outcome, linear, refuse};
use crate::mlir::{Node, Ssa};

const BUFFER: &str = ".tmp.arrayctor";
const RUNTIME_STATE: &str = ".rt.arrayctor.vector";

/// An implied `do` with at most this many trips is unrolled if its items may change their size.
const MOST_UNROLLED: i64 = 16;

/// The items so far of a constructor, or of one trip of an implied `do`. Each has rank one.
pub struct Items {
    ty: Type,
    views: Vec<View>,
}

impl<'m> Evaluator<'_, 'm> {
    /// Evaluates the operation if it is part of a constructor.
    pub(super) fn construct(&mut self, node: Node<'m>) -> Outcome<Option<Vec<Symbol>>> {
        match node.name() {
            "fir.allocmem" if node.text("bindc_name") == Some(BUFFER) => {}
            "fir.convert" if is_slot(node.operand(0), RUNTIME_STATE) => {}
            "hlfir.designate" if is_buffer(node.operand(0)) => {}
            "hlfir.declare" if is_buffer(node.result(0)) => {
                // A buffer that gets a descriptor is filled by the runtime, which starts it with a call.
                if node.result(1).users().next().is_none() {
                    self.begin(node.result(0))?;
                }
            }
            "fir.call" if node.text("callee") == Some("_FortranAInitArrayConstructorVector") => {
                self.begin(node.operand(1).unconverted())?;
            }
            "fir.do_loop" if is_implied_do(node) => self.implied_do(node)?,
            "hlfir.as_expr" if is_buffer(node.operand(0)) => return Ok(Some(vec![Symbol::View(self.end()?)])),
            _ => {
                let Some((_, item)) = pushed(node) else { return Ok(None) };
                let item = self.view(item)?;
                self.push(item)?;
            }
        }
        Ok(Some(vec![Symbol::Unknown; node.results().len()]))
    }

    fn begin(&mut self, buffer: Ssa<'m>) -> Outcome<()> {
        self.constructors.push(Items { ty: self.element_type(buffer)?, views: Vec::new() });
        Ok(())
    }

    fn items(&mut self) -> Outcome<&mut Items> {
        self.constructors.last_mut().map_or_else(|| refuse("an earlier statement started its array constructor"), Ok)
    }

    fn push(&mut self, item: View) -> Outcome<()> {
        let (ty, mut item) = (self.items()?.ty, item.flattened(self.graph())?);
        item.element = self.promote(item.element, ty);
        self.items()?.views.push(item);
        Ok(())
    }

    fn end(&mut self) -> Outcome<View> {
        let (ty, views) = (self.items()?.ty, std::mem::take(&mut self.items()?.views));
        self.constructors.pop();
        let graph = self.graph();
        let (mut length, mut placed) = (graph.int(0), Vec::new());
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

    fn implied_do(&mut self, node: Node<'m>) -> Outcome<()> {
        let [first, last, step] = [0, 1, 2].map(|position| self.index(node.operand(position)));
        let (first, last, step) = (first?, last?, step?);
        let graph = self.graph();
        let trips = linear::trips(graph, first, last, step);
        let trips = graph.with(trips, Binary::Max, 0);
        let may_vary = |inner: Node| {
            inner.name() == "fir.do_loop" || inner.text("callee") == Some("_FortranAPushArrayConstructorValue")
        };
        if let Some(count) = graph.as_int(trips).filter(|&count| count <= MOST_UNROLLED && node.body(0).any(may_vary)) {
            return (0..count).try_for_each(|trip| {
                let trip = self.graph().int(trip);
                self.trip(node, first, step, trip)
            });
        }

        let over = ranges(graph, &[trips]);
        let (trip, ty, faults) = (graph.index(over[0].var), self.items()?.ty, self.faults.len());
        self.constructors.push(Items { ty, views: Vec::new() });
        self.trip(node, first, step, trip)?;
        self.faults_anywhere(faults, &over);
        let mut all = self.end()?;
        if self.kernel.graph.as_int(all.over[0].extent) == Some(1) {
            all.element = self.kernel.graph.at(all.element, all.over.remove(0).var, 0);
        }
        let all = View::value(self.graph(), [all.over, over].concat(), all.element);
        self.push(all)
    }

    fn trip(&mut self, node: Node<'m>, first: Value, step: Value, trip: Value) -> Outcome<()> {
        let distance = self.graph().mul(trip, step);
        let counter = linear::add(self.graph(), first, distance);
        self.bind(node.arguments(0)[0], Symbol::Scalar(counter));
        self.region_of_loop(node)
    }
}

/// The element at `position` among items that each come with their start.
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

fn is_slot(value: Ssa, name: &str) -> bool {
    value.defined_by("fir.alloca").is_some_and(|slot| slot.text("bindc_name") == Some(name))
}

/// Whether `value` is a constructor's buffer, of a size that is known at the start or that the runtime finds.
fn is_buffer(value: Ssa) -> bool {
    value.defined_by("hlfir.declare").is_some_and(|node| node.text("uniq_name") == Some(BUFFER))
        || value.defined_by("fir.load").is_some_and(|load| is_slot(load.operand(0), BUFFER))
}

/// The constructor and the item, if the operation adds one.
fn pushed(node: Node) -> Option<(Ssa, Ssa)> {
    match node.name() {
        "hlfir.assign" => {
            let buffer = node.operand(1).defined_by("hlfir.designate")?.operand(0);
            is_buffer(buffer).then(|| (buffer, node.operand(0)))
        }
        "fir.call" if node.text("callee")?.starts_with("_FortranAPushArrayConstructor") => {
            Some((node.operand(0), node.operand(1).unconverted()))
        }
        _ => None,
    }
}

/// Whether a loop adds to a constructor that started before it.
fn is_implied_do(node: Node) -> bool {
    let inside: FxHashSet<Node> = node.walk().into_iter().collect();
    let mut constructors = inside.iter().filter_map(|&inner| pushed(inner)?.0.definition());
    constructors.any(|start| !inside.contains(&start))
}
