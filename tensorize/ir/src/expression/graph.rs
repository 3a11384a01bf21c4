//! The graph that holds a kernel's expressions.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::names::{Value, Var};
use super::op::{Input, Op};
use super::operators::{Binary, Unary};
use super::routine::Apply;
use super::scalar::Scalar;
use super::types::Type;
use crate::stack::descend;

/// Expressions, each named by a [`Value`]. Equal expressions are one value, and inputs come before their users.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<Op>", try_from = "Vec<Op>")]
pub struct Graph {
    nodes: Vec<Node>,
    known: FxHashMap<Op, Value>,
    next_var: u32,
}

#[derive(Clone, Debug)]
struct Node {
    op: Op,
    ty: Type,
    /// The free variables, sorted.
    free: Arc<[Var]>,
}

impl Graph {
    #[inline]
    pub fn op(&self, value: Value) -> &Op {
        &self.nodes[value.0 as usize].op
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Type {
        self.nodes[value.0 as usize].ty
    }

    /// The variables that `value` uses and does not bind itself.
    #[inline]
    pub fn free(&self, value: Value) -> &[Var] {
        &self.nodes[value.0 as usize].free
    }

    pub fn uses(&self, value: Value, var: Var) -> bool {
        self.free(value).contains(&var)
    }

    pub fn as_const(&self, value: Value) -> Option<Scalar> {
        if let Op::Const(scalar) = self.op(value) { Some(*scalar) } else { None }
    }

    pub fn as_int(&self, value: Value) -> Option<i64> {
        self.as_const(value).filter(|scalar| scalar.ty.is_integer()).map(Scalar::as_i64)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        (0..self.nodes.len() as u32).map(Value)
    }

    pub fn variable_count(&self) -> u32 {
        self.next_var
    }

    pub fn fresh_var(&mut self) -> Var {
        self.next_var += 1;
        Var(self.next_var - 1)
    }

    /// Adds `op` unless the graph has it already, and returns its value. Folds `op` where that changes no bit of the
    /// result.
    pub fn insert(&mut self, op: Op) -> Value {
        if let Some(&value) = self.known.get(&op) {
            return value;
        }
        self.fold(&op).unwrap_or_else(|| self.push(op))
    }

    /// The value of `op`, if the graph has it.
    pub fn find(&self, op: &Op) -> Option<Value> {
        self.known.get(op).copied()
    }

    /// As [`Self::insert`], without folding.
    pub(crate) fn insert_unfolded(&mut self, op: Op) -> Value {
        self.find(&op).unwrap_or_else(|| self.push(op))
    }

    fn push(&mut self, op: Op) -> Value {
        let value = Value(self.nodes.len() as u32);
        self.nodes.push(Node { ty: self.result_type(&op), free: self.free_in(&op), op: op.clone() });
        self.known.insert(op, value);
        value
    }

    fn result_type(&self, op: &Op) -> Type {
        match op {
            Op::Const(scalar) => scalar.ty,
            Op::Call(call) => call.ty,
            Op::Var(_, ty) | Op::Load(_, ty, _) | Op::Convert(ty, _) | Op::Bitcast(ty, _) => *ty,
            Op::Trip(_) | Op::Input(_) | Op::Extent(..) | Op::Lower(..) => Type::I64,
            Op::Present(_) | Op::Compare(..) | Op::Loop(_) => Type::Bool,
            Op::Unary(Unary::Re | Unary::Im, a) => self.ty(*a).part(),
            Op::Binary(Binary::Complex, a, _) => self.ty(*a).complex(),
            Op::Unary(_, a) | Op::Binary(_, a, _) | Op::Select(_, a, _) | Op::Rarely(_, a, _) => self.ty(*a),
            Op::Reduce(_, _, body) | Op::Prefix { body, .. } => self.ty(*body),
            // The verifier refuses the operations that take these defaults.
            Op::Math(_, args) => args.first().map_or(Type::Bool, |a| self.ty(*a)),
            Op::Apply(apply) => self.signature(apply).map_or(Type::Bool, |(ty, _)| ty),
            Op::Element(of, _) => self.ty(*of),
            Op::Exit(of, position) => match self.op(*of) {
                Op::Loop(while_loop) => {
                    while_loop.first.get(*position as usize).map_or(Type::Bool, |first| self.ty(*first))
                }
                _ => Type::Bool,
            },
        }
    }

    /// The type and rank of a routine's result, or `None` if the routine does not take these operands.
    pub(crate) fn signature(&self, apply: &Apply) -> Option<(Type, usize)> {
        let operands = apply.operands.iter().map(|(over, element)| (self.ty(*element), over.len())).collect_vec();
        apply.routine.result(apply.rank.into(), &operands)
    }

    fn free_in(&self, op: &Op) -> Arc<[Var]> {
        if let Op::Var(var, _) = op {
            return [*var].into();
        }
        let bound = op.binds();
        let outside: &[Value] = match op {
            Op::Prefix { count, .. } => std::slice::from_ref(count),
            Op::Loop(while_loop) => &while_loop.first,
            _ => &[],
        };
        let inside = op.inputs().into_iter().flat_map(|input| self.free(input)).filter(|var| !bound.contains(var));
        inside.chain(outside.iter().flat_map(|input| self.free(*input))).copied().sorted().dedup().collect()
    }

    /// `roots` and all their subexpressions, with inputs before their users.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Value>) -> Vec<Value> {
        self.reachable_through(roots, |_| true)
    }

    /// As [`Self::reachable`], but looks inside only the values that `enter` accepts.
    pub fn reachable_through(
        &self,
        roots: impl IntoIterator<Item = Value>,
        mut enter: impl FnMut(Value) -> bool,
    ) -> Vec<Value> {
        let mut seen = FxHashSet::default();
        let mut pending: Vec<Value> = roots.into_iter().collect();
        while let Some(value) = pending.pop() {
            if seen.insert(value) && enter(value) {
                pending.extend(self.op(value).inputs());
            }
        }
        seen.into_iter().sorted().collect()
    }

    /// Whether any subexpression of `roots` is control flow, as [`Self::is_control`] defines it.
    pub fn has_control(&self, roots: impl IntoIterator<Item = Value>) -> bool {
        self.reachable(roots).into_iter().any(|value| self.is_control(value))
    }

    /// Whether `value` needs a loop or a branch: it is a reduction, a prefix sum, a loop or a rare choice.
    pub fn is_control(&self, value: Value) -> bool {
        matches!(self.op(value), Op::Reduce(..) | Op::Prefix { .. } | Op::Loop(_) | Op::Rarely(..))
    }

    /// The subexpressions of `roots` that are evaluated when no rare branch is taken. A reduction outside this set
    /// should not be run ahead of its statement.
    pub fn usual(&self, roots: impl IntoIterator<Item = Value>) -> FxHashSet<Value> {
        let mut usual = FxHashSet::default();
        let mut pending = roots.into_iter().collect_vec();
        while let Some(value) = pending.pop() {
            match *self.op(value) {
                _ if !usual.insert(value) => {}
                Op::Rarely(condition, _, otherwise) => pending.extend([condition, otherwise]),
                ref op => pending.extend(op.inputs()),
            }
        }
        usual
    }

    /// The inputs that `roots` need from the host, in order.
    pub fn inputs(&self, roots: impl IntoIterator<Item = Value>) -> Vec<Input> {
        let input = |value| if let Op::Input(input) = self.op(value) { Some(*input) } else { None };
        self.reachable(roots).into_iter().filter_map(input).sorted().collect()
    }

    /// Replaces each operation in place. `relabel` must keep an operation's type and inputs, and must not make two
    /// operations equal.
    pub(crate) fn relabel(&mut self, relabel: impl Fn(Op) -> Op) {
        self.nodes.iter_mut().for_each(|node| node.op = relabel(node.op.clone()));
        self.known = self.values().map(|value| (self.op(value).clone(), value)).collect();
    }

    /// Rebuilds `root` from the leaves up. `rule` gets each old value with its operation on the rebuilt inputs.
    pub fn rewrite(&mut self, mut root: Value, rule: impl FnMut(&mut Self, Value, Op) -> Value) -> Value {
        self.rewrite_all(&mut [&mut root], rule);
        root
    }

    /// As [`Self::rewrite`], for several roots. `rule` sees a shared subexpression only once.
    pub fn rewrite_all(&mut self, roots: &mut [&mut Value], rule: impl FnMut(&mut Self, Value, Op) -> Value) {
        rewrite_within(self, |graph| graph, roots, rule);
    }

    /// `root` with its free variables replaced, all at once. No replacement may use a variable that `root` binds.
    pub fn substitute(&mut self, root: Value, bindings: &[(Var, Value)]) -> Value {
        self.substitute_once(root, bindings, &mut FxHashMap::default())
    }

    fn substitute_once(
        &mut self,
        value: Value,
        bindings: &[(Var, Value)],
        done: &mut FxHashMap<Value, Value>,
    ) -> Value {
        let relevant: Vec<(Var, Value)> = bindings.iter().copied().filter(|(var, _)| self.uses(value, *var)).collect();
        let op = match (self.op(value), relevant.first(), done.get(&value)) {
            (_, None, _) => return value,
            (Op::Var(..), Some((_, replacement)), _) | (_, _, Some(replacement)) => return *replacement,
            (op, ..) => op.clone(),
        };
        // An operation that binds variables may hide some of the bindings, so its inputs need their own cache.
        let mut inner = FxHashMap::default();
        let scope = if op.binds().is_empty() { &mut *done } else { &mut inner };
        let op = descend(|| op.map(|input| self.substitute_once(input, &relevant, scope)));
        let result = self.insert(op);
        done.insert(value, result);
        result
    }

    /// Keeps only what `roots` use, and renumbers them.
    pub(crate) fn retain(&mut self, roots: Vec<&mut Value>) {
        let mut kept = Graph { next_var: self.next_var, ..Graph::default() };
        let mut moved = FxHashMap::default();
        for value in self.reachable(roots.iter().map(|root| **root)) {
            let op = self.op(value).map(|input| moved[&input]);
            moved.insert(value, kept.push(op));
        }
        roots.into_iter().for_each(|root| *root = moved[root]);
        *self = kept;
    }

    /// Keeps [`Self::fresh_var`] clear of a variable that came from a stored kernel.
    pub(crate) fn reserve(&mut self, var: Var) {
        self.next_var = self.next_var.max(var.0.saturating_add(1));
    }
}

/// [`Graph::rewrite_all`] for a rule that needs the graph's owner too.
pub(crate) fn rewrite_within<Owner>(
    owner: &mut Owner,
    graph: fn(&Owner) -> &Graph,
    roots: &mut [&mut Value],
    mut rule: impl FnMut(&mut Owner, Value, Op) -> Value,
) {
    let mut rebuilt = FxHashMap::default();
    for value in graph(owner).reachable(roots.iter().map(|root| **root)) {
        let op = graph(owner).op(value).map(|input| rebuilt[&input]);
        rebuilt.insert(value, rule(owner, value, op));
    }
    roots.iter_mut().for_each(|root| **root = rebuilt[*root]);
}

impl From<Graph> for Vec<Op> {
    fn from(graph: Graph) -> Self {
        graph.nodes.into_iter().map(|node| node.op).collect()
    }
}

impl TryFrom<Vec<Op>> for Graph {
    type Error = &'static str;

    fn try_from(ops: Vec<Op>) -> Result<Self, Self::Error> {
        let mut graph = Graph::default();
        for op in ops {
            if op.inputs().iter().any(|input| input.0 as usize >= graph.nodes.len()) {
                return Err("an expression uses a later one");
            }
            let named = if let Op::Var(var, _) = op { vec![var] } else { op.binds() };
            named.into_iter().for_each(|var| graph.reserve(var));
            graph.push(op);
        }
        Ok(graph)
    }
}
