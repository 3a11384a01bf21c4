//! How a launch tells a sweep how many trips to make, and the scalars of each.

use fxla_ir::{Binary, Graph, Input, Op, Value};

/// The trips of a sweep. They differ only in some of the kernel's operands, which must be no size and no offset.
#[derive(Clone, PartialEq)]
pub struct Trips {
    /// The most trips that one launch makes.
    pub most: usize,
    /// How many operands one trip has.
    pub operands: usize,
    /// The positions of the operands that change from trip to trip.
    pub varying: Vec<usize>,
}

impl Trips {
    /// A single trip, whose launch has only the kernel's own operands.
    pub const ONE: Self = Self { most: 1, operands: 0, varying: Vec::new() };

    /// A launch's operands, given those of each of its trips: the last trip's, the number of trips, and then each
    /// trip's varying operands.
    pub fn operands(&self, trips: &[Vec<i64>]) -> Vec<i64> {
        assert!((1..=self.most).contains(&trips.len()), "a sweep makes from one to its most trips");
        let mut all = trips[trips.len() - 1].clone();
        all.push(trips.len() as i64);
        all.extend(trips.iter().flat_map(|trip| self.varying.iter().map(|position| trip[*position])));
        all.resize(self.operands + 1 + self.most * self.varying.len(), 0);
        all
    }

    pub(super) fn count(&self, graph: &mut Graph) -> Value {
        if self.most == 1 { graph.int(1) } else { operand(graph, self.operands) }
    }

    pub(super) fn last(&self, graph: &mut Graph) -> Value {
        let count = self.count(graph);
        graph.with(count, Binary::Sub, 1)
    }

    /// The varying operands of one trip.
    pub(super) fn scalars(&self, graph: &mut Graph, trip: Value) -> Vec<Value> {
        let var = graph.fresh_var();
        let scalar = |which| {
            let position = |trip| self.operands + 1 + trip * self.varying.len() + which;
            let choices: Vec<Value> = (0..self.most).map(|trip| operand(graph, position(trip))).collect();
            let choice = graph.choose(var, &choices);
            graph.substitute(choice, &[(var, trip)])
        };
        (0..self.varying.len()).map(scalar).collect()
    }

    /// Puts `scalars` in the place of the varying operands.
    pub(super) fn replace_scalars(&self, graph: &mut Graph, roots: &mut [&mut Value], scalars: &[Value]) {
        graph.rewrite_all(roots, |graph, _, op| {
            let is_this = |position: &usize| op == Op::Input(Input::Operand(*position as u32));
            self.varying.iter().position(is_this).map_or_else(|| graph.insert(op.clone()), |which| scalars[which])
        });
    }
}

fn operand(graph: &mut Graph, position: usize) -> Value {
    graph.input(Input::Operand(position as u32))
}
