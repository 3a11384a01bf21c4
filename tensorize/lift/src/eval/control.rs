//! Regions and branches. Both sides of a branch are evaluated, and their outcomes selected.

use fxla_ir::{Binary, Compare, Graph, Op, Unary, Value};

use super::symbol::{Symbol, View, point};
use super::{Dated, Evaluator, Outcome, refuse};
use crate::mlir::Node;

/// What the statement's own variables hold.
pub(super) type State = Vec<Option<Dated>>;

impl<'m> Evaluator<'_, 'm> {
    /// Runs a region that may run many times or never, and returns what its terminator yields.
    pub(super) fn region(&mut self, node: Node<'m>, region: usize) -> Outcome<Vec<Symbol>> {
        self.depth += 1;
        let end = if node.blocks(region).count() > 1 {
            Some(self.follow_jumps(node, region)?)
        } else {
            let mut body: Vec<Node> = node.body(region).collect();
            let end = body.pop();
            body.into_iter().try_for_each(|node| self.execute(node))?;
            end
        };
        self.depth -= 1;
        end.map(Node::operands).unwrap_or_default().into_iter().map(|value| self.symbol(value)).collect()
    }

    pub(super) fn branch(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let condition = self.scalar(node.operand(0))?;
        if let Some(known) = self.kernel.graph.as_const(condition) {
            return self.region(node, usize::from(!known.is_true()));
        }
        let before = self.locals.clone();
        let then = self.under(condition, |this| this.region(node, 0))?;
        let locals_then = self.restore(before);
        let opposite = self.graph().unary(Unary::Not, condition);
        let otherwise = self.under(opposite, |this| this.region(node, 1))?;
        self.merge_state(condition, locals_then)?;
        then.into_iter().zip(otherwise).map(|(a, b)| self.either(condition, a, b)).collect()
    }

    /// Evaluates what the program runs only where `condition` holds.
    pub(super) fn under<T>(&mut self, condition: Value, run: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let faults = self.faults.len();
        self.inlining.path.push(condition);
        let outcome = run(self)?;
        self.inlining.path.pop();
        self.faults_only_if(faults, condition, true);
        Ok(outcome)
    }

    /// Whether the program gets to the operation in hand. A device evaluates it either way, so its loops must know.
    pub(super) fn is_reached(&mut self) -> Value {
        let graph = &mut self.kernel.graph;
        let first = self.inlining.frames.first().map_or(self.faults.len(), |frame| frame.faults);
        let going: Vec<Value> = self.faults[first..].iter().map(|f| graph.unary(Unary::Not, f.condition)).collect();
        self.inlining.path.iter().chain(&going).fold(graph.bool(true), |all, &condition| graph.and(all, condition))
    }

    /// Goes back to an earlier state, in which later locals are not set, and returns the present one.
    pub(super) fn restore(&mut self, mut state: State) -> State {
        state.resize(self.locals.len(), None);
        std::mem::replace(&mut self.locals, state)
    }

    /// Takes `state` where `condition` holds. A local that only one side sets is not read after the other.
    pub(super) fn merge_state(&mut self, condition: Value, state: State) -> Outcome<()> {
        for (local, then) in state.into_iter().enumerate() {
            self.locals[local] = match (then, self.locals[local].take()) {
                (Some(lost), _) | (_, Some(lost)) if lost.symbol == Symbol::Unknown => Some(lost),
                (Some(a), Some(b)) if a.symbol != b.symbol => {
                    let (a, b) = (self.still_valid(&a)?, self.still_valid(&b)?);
                    let merged = self.either(condition, a, b)?;
                    Some(self.dated(merged))
                }
                (a, b) => a.into_iter().chain(b).min_by_key(|dated| dated.stores),
            };
        }
        Ok(())
    }

    pub(super) fn select(&mut self, node: Node<'m>) -> Outcome<Symbol> {
        let condition = self.scalar(node.operand(0))?;
        let (a, b) = (self.symbol(node.operand(1))?, self.symbol(node.operand(2))?);
        self.either(condition, a, b)
    }

    fn either(&mut self, condition: Value, a: Symbol, b: Symbol) -> Outcome<Symbol> {
        let graph = self.graph();
        Ok(match (a, b) {
            (a, b) if a == b => a,
            (Symbol::Scalar(a), Symbol::Scalar(b)) => {
                Symbol::Scalar(extremum(graph, condition, a, b).unwrap_or_else(|| graph.select(condition, a, b)))
            }
            (Symbol::View(a), Symbol::View(b))
                if !a.variable && !b.variable && a.extents() == b.extents() && a.lower == b.lower =>
            {
                let here = point(graph, &a.over);
                let otherwise = b.at(graph, &here)?;
                let (element, present) =
                    (graph.select(condition, a.element, otherwise), graph.select(condition, a.present, b.present));
                Symbol::View(View { element, present, ..a })
            }
            (Symbol::View(view), Symbol::Absent) => {
                Symbol::View(View { present: graph.and(condition, view.present), ..view })
            }
            (Symbol::Absent, view @ Symbol::View(_)) => {
                let opposite = graph.unary(Unary::Not, condition);
                return self.either(opposite, view, Symbol::Absent);
            }
            _ => return refuse("it chooses between variables while it runs"),
        })
    }

    /// `options[position]`, for a position that may be known only at launch.
    pub(super) fn choose(&mut self, position: Value, options: &[Value]) -> Value {
        let graph = self.graph();
        options.iter().enumerate().skip(1).fold(options[0], |earlier, (at, &option)| {
            let at = graph.int(at as i64);
            let here = graph.compare(Compare::Eq, position, at);
            graph.select(here, option, earlier)
        })
    }
}

/// The integer `max` or `min` that a selection spells out, as flang does for every extent.
fn extremum(graph: &mut Graph, condition: Value, a: Value, b: Value) -> Option<Value> {
    let &Op::Compare(order, left, right) = graph.op(condition) else { return None };
    let op = match order {
        _ if (left, right) != (a, b) || !graph.ty(a).is_integer() => return None,
        Compare::Gt | Compare::Ge => Binary::Max,
        Compare::Lt | Compare::Le => Binary::Min,
        Compare::Eq | Compare::Ne => return None,
    };
    let clamped_already = op == Binary::Max && matches!(graph.op(a), Op::Extent(..)) && graph.as_int(b) == Some(0);
    Some(if clamped_already { a } else { graph.binary(op, a, b) })
}
