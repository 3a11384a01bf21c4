//! Loop nests whose bodies store: OpenMP's loops, `do concurrent`, and FIR's unordered loops.
//!
//! Each assignment in the body becomes one store over all the iterations. Private variables, and the scalars that the
//! body assigns, need no memory: they are locals, as in a procedure.

use fxla_ir::{Action, ArrayId, Graph, Op, Storage, Unary, Value, Var};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::iterations::Level;
use super::overlap::{Provenance, clauses, is_live_after, wholes};
use super::space::{Changes, is_harmless};
use super::symbol::{Symbol, View};
use super::{Evaluator, Outcome, refuse};
use crate::mlir::{Node, Ssa};
use crate::names::quoted;
use crate::statements::is_temporary_slot;
use crate::types::Form;

/// The nest in hand.
#[derive(Default)]
pub struct Nest<'m> {
    pub operations: FxHashSet<Node<'m>>,
    /// The memory that it stores into.
    targets: Vec<Provenance<'m>>,
    /// The declarations of the scalars that it assigns and does not privatise, each with its local.
    pub shared: Vec<(Node<'m>, usize)>,
    /// The arrays from this one on were made for the nest.
    pub first_array: usize,
    /// How many stores the kernel had made before it.
    pub first_store: usize,
    /// Each stands for what a local held when an enclosing iteration began.
    pub incoming: Vec<Var>,
    /// The ranges of loops that the source runs in order.
    pub ordered: Vec<Var>,
    /// How many enclosing loops the kernel runs in order too.
    pub repeats: u32,
}

impl Nest<'_> {
    /// Whether all iterations assign this local, and so in no particular order.
    pub fn shares(&self, local: usize) -> bool {
        self.shared.iter().any(|(_, shared)| *shared == local)
    }
}

fn is_construct(node: Node) -> bool {
    ["omp.parallel", "omp.wsloop", "omp.simd", "fir.do_concurrent"].contains(&node.name())
}

fn loaded(graph: &Graph, values: Vec<Value>) -> impl Iterator<Item = ArrayId> {
    graph
        .reachable(values)
        .into_iter()
        .filter_map(|value| if let Op::Load(array, ..) = graph.op(value) { Some(*array) } else { None })
}

pub fn is_store(node: &Node) -> bool {
    matches!(node.name(), "fir.store" | "hlfir.assign")
}

impl<'m> Evaluator<'_, 'm> {
    pub(super) fn is_in_nest(&self) -> bool {
        !self.nest.operations.is_empty()
    }

    pub(super) fn starts_nest(&self, node: Node<'m>) -> bool {
        self.depth == 0
            && !self.is_in_nest()
            && match node.name() {
                "fir.do_loop" => {
                    node.results().is_empty()
                        && node.attribute("unordered").is_some()
                        && node.walk().iter().any(is_store)
                }
                "fir.do_concurrent" => true,
                // Those inside an array region are meant to run natively.
                _ => is_construct(node) && node.parent().is_some_and(|parent| parent.name() == "func.func"),
            }
    }

    pub(super) fn loop_nest(&mut self, node: Node<'m>) -> Outcome<Vec<Symbol>> {
        let (all, first, locals) = (node.walk(), self.kernel.statements.len(), self.locals.len());
        self.nest = Nest {
            operations: all.iter().copied().collect(),
            first_array: self.kernel.arrays.len(),
            first_store: self.written.len(),
            ..Nest::default()
        };
        self.inside.extend(all.iter().filter(|inner| is_harmless(**inner)).map(|&inner| (inner, true)));
        let variables = self.localise_scalars(&all)?;
        let stores = self.stores_in(node);
        self.nest.targets = stores.iter().map(|store| Provenance::of(self.target_of(*store))).collect();
        self.storing(node)?;
        self.store_scalars(node, variables)?;
        self.locals.truncate(locals);
        self.drop_unused_temporaries(first, None);
        self.nest = Nest::default();
        Ok(Vec::new())
    }

    /// Gives a local to each scalar from outside that the nest assigns, and returns their variables.
    fn localise_scalars(&mut self, all: &[Node<'m>]) -> Outcome<Vec<View>> {
        let is_outside = |value: &Ssa<'m>| value.owner().is_none_or(|owner| !self.nest.operations.contains(&owner));
        let is_scalar =
            |value: &Ssa<'m>| self.type_of(*value).rank() == 0 && self.type_of(*value).form == Form::Address;
        let assigned = all.iter().filter(|node| is_store(node)).filter_map(|store| {
            let whole = wholes(store.operand(1)).take_while(is_scalar).find(is_outside)?;
            whole.defined_by("hlfir.declare").filter(|_| self.type_of(whole).element.stored().is_ok())
        });
        let (declarations, mut variables) = (assigned.unique().collect_vec(), Vec::new());
        let calls = all.iter().any(|node| {
            node.name() == "fir.call" && node.attribute("procedure_attrs").is_some() || self.has_body(*node)
        });
        for declaration in declarations {
            let (address, is) = (declaration.result(0), |flag| declaration.has_flag("fortran_attrs", flag));
            let is_global = wholes(address).last().is_some_and(|base| base.defined_by("fir.address_of").is_some());
            let is_renamed = wholes(address).skip(1).any(|whole| whole.defined_by("hlfir.declare").is_some());
            let is_hosted = is("internal_assoc") || is("host_assoc") || is_global && !self.is_own_global(address);
            if Provenance::of(address).is_exposed || is_renamed || is("optional") || calls && is_hosted {
                return refuse(format!("it assigns {}, which may have another name", quoted(address)));
            }
            let variable = self.view(address)?;
            let local = self.new_local(Some(Symbol::Scalar(variable.element)));
            declaration.results().into_iter().for_each(|result| self.bind(result, Symbol::Local(local)));
            self.nest.shared.push((declaration, local));
            variables.push(variable);
        }
        Ok(variables)
    }

    /// Whether a global is a saved local, which only its own procedure names.
    fn is_own_global(&self, address: Ssa<'m>) -> bool {
        let symbol = wholes(address).last().and_then(|base| base.definition()?.text("symbol"));
        let parent = address.definition().and_then(Node::parent);
        symbol.is_some_and(|symbol| symbol.starts_with("_QF"))
            && parent.is_some_and(|parent| parent.text("sym_name") != Some("_QQmain"))
    }

    fn store_scalars(&mut self, nest: Node<'m>, variables: Vec<View>) -> Outcome<()> {
        let mut stores = Vec::new();
        for ((declaration, local), variable) in self.nest.shared.clone().into_iter().zip(&variables) {
            declaration.results().into_iter().for_each(|result| drop(self.values.remove(&result)));
            if !is_live_after(declaration, nest) {
                continue;
            }
            let name = quoted(declaration.result(0));
            let (Some(_), Ok(Symbol::Scalar(value))) = (&self.locals[local], self.read_local(local)) else {
                return refuse(format!("what it leaves in {name} depends on the order of its iterations"));
            };
            let parts = self.kernel.graph.reachable([value]);
            if variables.iter().any(|other| other != variable && parts.contains(&other.element)) {
                return refuse(format!("what it leaves in {name} depends on another scalar that it assigns"));
            }
            stores.push((name, variable, View::value(self.graph(), Vec::new(), value)));
        }
        stores.into_iter().try_for_each(|(name, variable, value)| self.store(&name, variable, &value, false))
    }

    /// Locals are put in temporaries whether or not they are read again. What a local or `also` reads stays.
    pub(super) fn drop_unused_temporaries(&mut self, first: usize, also: Option<Value>) {
        let (kernel, made) = (&mut self.kernel, self.nest.first_array);
        let target = |action: &Action| match action {
            Action::Store(store)
                if store.array.0 as usize >= made && kernel.array(store.array).storage == Storage::Temporary =>
            {
                Some(store.array)
            }
            _ => None,
        };
        let statements = kernel.statements[first..].iter().chain(&self.last_checks);
        let mut uses = statements
            .map(|statement| (target(&statement.action), kernel.arrays_used(&statement.action)))
            .into_group_map();
        let (mut pending, mut needed) = (uses.remove(&None).unwrap_or_default().concat(), FxHashSet::default());
        let locals = self.locals.iter().flatten().flat_map(|dated| dated.symbol.values(&kernel.graph));
        pending.extend(loaded(&kernel.graph, locals.chain(also).collect()));
        while let Some(array) = pending.pop() {
            if needed.insert(array) {
                pending.extend(uses.remove(&Some(array)).unwrap_or_default().concat());
                pending.extend(loaded(&kernel.graph, kernel.array(array).extents.clone()));
            }
        }
        let is_kept = kernel.statements[first..]
            .iter()
            .map(|statement| target(&statement.action).is_none_or(|array| needed.contains(&array)));
        let mut is_kept = std::iter::repeat_n(true, first).chain(is_kept.collect_vec());
        kernel.statements.retain(|_| is_kept.next() == Some(true));
    }

    /// Whether nothing that the nest stores can change an array.
    pub(super) fn is_steady(&self, array: ArrayId) -> bool {
        self.is_in_nest()
            && match self.provenance(array) {
                Some(own) => self.nest.targets.iter().all(|target| !target.may_overlap(&own)),
                None => {
                    array.0 as usize >= self.nest.first_array || self.kernel.array(array).storage != Storage::Temporary
                }
            }
    }

    pub(super) fn provenance(&self, array: ArrayId) -> Option<Provenance<'m>> {
        let mut known = self.roots.provenances.borrow_mut();
        let root = self.roots.by_array.get(&array)?;
        Some(
            known
                .entry(array)
                .or_insert_with(|| Provenance::of(root.value).unless_inlined(!root.actuals.is_empty()))
                .clone(),
        )
    }

    /// The operations in `node` that store to memory, as opposed to locals.
    pub(super) fn stores_in(&self, node: Node<'m>) -> Vec<Node<'m>> {
        let is_local = |address: Ssa<'m>| {
            let base = wholes(address).last().unwrap_or(address);
            let is_own = base.owner().is_some_and(|owner| self.nest.operations.contains(&owner));
            let is_slot = is_temporary_slot(base) && self.type_of(base).rank() == 0
                || self.type_of(address).form == Form::DescriptorAddress && is_temporary_slot(base);
            is_own && base.defined_by("fir.address_of").is_none()
                || is_slot
                || wholes(address)
                    .any(|whole| self.nest.shared.iter().any(|(shared, _)| whole.definition() == Some(*shared)))
        };
        let stores = |node: &Node<'m>| {
            if is_store(node) { !is_local(node.operand(1)) } else { node.name() == "hlfir.region_assign" }
        };
        node.walk().into_iter().filter(stores).collect()
    }

    /// Whether an operation is more than an expression in the locals.
    pub(super) fn is_storing(&self, node: Node<'m>) -> bool {
        node.walk().iter().any(|inner| inner.name().starts_with("omp.loop_nest")) || !self.stores_in(node).is_empty()
    }

    pub(super) fn changes_of(&self, nodes: &[Node<'m>]) -> Changes {
        nodes.iter().flat_map(|node| self.stores_in(*node)).map(|store| self.changed_by(store)).collect()
    }

    /// Runs an operation at each active point.
    fn storing(&mut self, node: Node<'m>) -> Outcome<()> {
        let bounds = |loops: Node<'m>, groups: [Vec<Ssa<'m>>; 3]| {
            let indices = loops.arguments(0).into_iter().take(groups[0].len()).enumerate();
            indices.map(|(at, index)| Level { index, bounds: groups.each_ref().map(|group| group[at]) }).collect_vec()
        };
        match node.name() {
            "fir.if" if node.results().is_empty() => self.storing_branch(node),
            "omp.loop_nest" => {
                let operands = node.operands();
                let mut groups = operands.chunks(operands.len() / 3).map(<[Ssa]>::to_vec);
                let levels = bounds(node, [(); 3].map(|()| groups.next().unwrap_or_default()));
                let around = node.parent().into_iter().flat_map(|inner| [Some(inner), inner.parent()]).flatten();
                let is_shared = around.map(Node::name).any(|name| name == "omp.wsloop");
                if is_shared { self.independent_loops(node, &levels) } else { self.ordered_loops(node, &levels) }
            }
            "fir.do_concurrent.loop" => {
                self.privatise(node, "local_syms")?;
                self.independent_loops(node, &bounds(node, [0, 1, 2].map(|group| node.group(group))))
            }
            "fir.do_loop" => {
                let levels = bounds(node, [0, 1, 2].map(|position| vec![node.operand(position)]));
                if node.attribute("unordered").is_some() {
                    self.independent_loops(node, &levels)
                } else {
                    self.ordered_loops(node, &levels)
                }
            }
            _ if is_construct(node) => {
                if node.name() == "omp.parallel"
                    && node.body(0).any(|inner| !is_construct(inner) && self.is_storing(inner))
                {
                    return refuse("each of its threads stores by itself");
                }
                self.privatise(node, "private_syms")?;
                self.storing_body(node, 0)
            }
            _ => self.execute(node),
        }
    }

    fn privatise(&mut self, construct: Node<'m>, attribute: &str) -> Outcome<()> {
        let ([private, reduced], names) = (clauses(construct), construct.symbols(attribute));
        for (variable, copy) in reduced {
            if self.type_of(copy).rank() > 0 || self.type_of(copy).form != Form::Address {
                return refuse(format!("it reduces {}, which is not a plain scalar", quoted(variable)));
            }
            let symbol = self.symbol(variable)?;
            self.bind(copy, symbol);
        }
        for ((variable, copy), name) in private.into_iter().zip_eq(names) {
            let is_first = self.lifter.symbol(name).is_some_and(|privatiser| privatiser.blocks(1).next().is_some());
            let (ty, form) = (self.element_type(variable)?, self.type_of(copy).form);
            if copy.ty().to_string().contains("!fir.ptr<") {
                return refuse(format!("the pointer {} is private", quoted(variable)));
            }
            let symbol = if self.type_of(copy).rank() == 0 && form == Form::Address {
                let first = if is_first { self.scalar(variable)? } else { self.graph().number(ty, 0) };
                Symbol::Local(self.new_local(Some(Symbol::Scalar(first))))
            } else {
                let original = self.view(variable)?;
                let element = if is_first { original.element } else { self.graph().number(ty, 0) };
                let array = Symbol::View(self.local_copy(&View { element, ..original })?);
                if form == Form::DescriptorAddress { Symbol::Local(self.new_local(Some(array))) } else { array }
            };
            self.bind(copy, symbol);
        }
        Ok(())
    }

    pub(super) fn storing_body(&mut self, node: Node<'m>, region: usize) -> Outcome<()> {
        if node.blocks(region).count() > 1 {
            return self.follow_storing_jumps(node, region);
        }
        let is_end = |inner: &Node| ["fir.result", "omp.yield", "omp.terminator"].contains(&inner.name());
        self.storing_sequence(&node.body(region).filter(|inner| !is_end(inner)).collect_vec())
    }

    pub(super) fn storing_sequence(&mut self, body: &[Node<'m>]) -> Outcome<()> {
        let stores = body.iter().map(|&inner| self.stores_in(inner).len()).collect_vec();
        let changes = self.changes_of(body);
        // How many stores may have run by each value's last use.
        let (mut done, mut last_use) = (0, FxHashMap::default());
        for (inner, own) in body.iter().zip(&stores) {
            let seen = done + if is_store(inner) { 0 } else { *own };
            last_use.extend(inner.walk().into_iter().flat_map(Node::operands).map(|value| (value, seen)));
            done += own;
        }
        let mut done = 0;
        for (&inner, own) in body.iter().zip(stores) {
            done += own;
            if self.is_storing(inner) || inner.name() == "fir.do_concurrent.loop" {
                self.hold_locals(&self.changes_of(&[inner]));
                self.storing(inner)?;
            } else {
                self.execute_in_space(inner)?;
            }
            for value in inner.results().into_iter().filter(|value| last_use.get(value) > Some(&done)) {
                if let Ok(Symbol::Scalar(now)) = self.symbol(value) {
                    let kept = self.hold(&[], now, &changes);
                    self.bind(value, Symbol::Scalar(kept));
                }
            }
        }
        Ok(())
    }

    /// Makes the locals keep their values, whatever `changes` do.
    pub(super) fn hold_locals(&mut self, changes: &Changes) {
        for local in 0..self.locals.len() {
            let held = match self.read_local(local) {
                Ok(Symbol::Scalar(value)) => Symbol::Scalar(self.hold(&[], value, changes)),
                Ok(Symbol::View(view)) if !view.variable => {
                    Symbol::View(View { element: self.hold(&view.over, view.element, changes), ..view })
                }
                _ => continue,
            };
            self.locals[local] = Some(self.dated(held));
        }
    }

    fn storing_branch(&mut self, node: Node<'m>) -> Outcome<()> {
        let condition = self.scalar(node.operand(0))?;
        let inside = node.walk();
        let is_one_store = inside.iter().filter(|inner| is_store(inner) || inner.name().contains("loop")).count() == 1;
        let changes = if is_one_store { Changes::default() } else { self.changes_of(&[node]) };
        let condition = self.hold(&[], condition, &changes);
        let opposite = self.graph().unary(Unary::Not, condition);
        let side = |this: &mut Self, region, taken| {
            this.scoped(|this| {
                this.narrow(taken);
                this.storing_body(node, region)?;
                this.hold_locals(&changes);
                Ok(())
            })
        };
        let before = self.locals.clone();
        side(self, 0, condition)?;
        let then = self.restore(before);
        side(self, 1, opposite)?;
        self.merge_state(condition, then)
    }
}
