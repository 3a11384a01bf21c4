//! Loop nests whose bodies store: OpenMP's loops, `do concurrent`, and FIR's unordered loops.
//!
//! Each assignment in the body becomes one store over all the iterations. Private variables, and the scalars that the
//! body assigns, need no memory: they are locals, as in a procedure.

use fxla_fir::operands::{may_have_copies, private_variables, reduced_variables};
use fxla_fir::origin::is_store;
use fxla_fir::types::Form;
use fxla_ir::{Action, ArrayId, Graph, Op, Storage, Unary, Value, Var};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Evaluator;
use super::iterations::Level;
use super::space::Changes;
use crate::fir::{
    Node, Provenance, Ssa, is_harmless, is_live_after, is_own_global, is_temporary_slot, quoted, target_of, wholes,
};
use crate::memory::NestStores;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View};

/// The loop nest that is being lifted. Empty outside a nest.
#[derive(Default)]
pub struct Nest {
    pub operations: FxHashSet<Node>,
    /// The declarations of the scalars that the nest assigns and does not privatise, each with its local.
    pub shared: Vec<(Node, usize)>,
    /// Each variable stands for what a local held when an enclosing iteration began.
    pub incoming: Vec<Var>,
    /// The variables of the enclosing loops that the source runs in order.
    pub ordered: Vec<Var>,
    /// How many enclosing loops the kernel runs in order too.
    pub repeats: u32,
}

impl Nest {
    /// Whether the iterations share this local, and therefore assign it in no particular order.
    pub fn shares(&self, local: usize) -> bool {
        self.shared.iter().any(|(_, shared)| *shared == local)
    }
}

fn is_construct(node: Node) -> bool {
    ["omp.parallel", "omp.wsloop", "omp.simd", "fir.do_concurrent"].contains(&node.name())
}

/// The arrays that `values` load.
fn loaded(graph: &Graph, values: Vec<Value>) -> impl Iterator<Item = ArrayId> {
    graph
        .reachable(values)
        .into_iter()
        .filter_map(|value| if let Op::Load(array, ..) = graph.op(value) { Some(*array) } else { None })
}

impl Evaluator<'_> {
    pub(super) fn is_in_nest(&self) -> bool {
        !self.nest.operations.is_empty()
    }

    pub(super) fn starts_nest(&self, node: Node) -> bool {
        self.memory.around.depth == 0
            && !self.is_in_nest()
            && match node.name() {
                "fir.do_loop" => {
                    node.results().is_empty()
                        && node.has_attribute("unordered")
                        && node.walk_by_level().into_iter().any(is_store)
                }
                "fir.do_concurrent" => true,
                // An OpenMP construct inside an array region is meant to run natively.
                _ => is_construct(node) && node.parent().is_some_and(|parent| parent.is("func.func")),
            }
    }

    pub(super) fn loop_nest(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let all = node.walk_by_level();
        let first = self.memory.builder.kernel.statements.len();
        let locals = self.memory.locals.len();
        let first_array = self.memory.builder.kernel.arrays.len();
        let first_store = self.memory.builder.written().len();
        self.nest = Nest { operations: all.iter().copied().collect(), ..Nest::default() };
        for &inner in all.iter().filter(|inner| is_harmless(**inner)) {
            self.memory.include(inner, true);
        }
        let variables = self.localise_scalars(&all)?;
        let targets = self.stores_in(node).into_iter().map(|store| Provenance::of(target_of(store))).collect();
        self.memory.around.nest = Some(NestStores { targets, first_array, first_store });
        self.storing(node)?;
        self.store_scalars(node, variables)?;
        self.memory.locals.truncate(locals);
        self.drop_unused_temporaries(first, None);
        self.nest = Nest::default();
        self.memory.around.nest = None;
        Ok(Vec::new())
    }

    /// Gives a local to each scalar from outside that the nest assigns, and returns the views of those scalars.
    fn localise_scalars(&mut self, all: &[Node]) -> Outcome<Vec<View>> {
        let is_outside = |value: &Ssa| !self.nest.operations.contains(&value.owner());
        let is_scalar =
            |value: &Ssa| self.module.type_of(*value).rank() == 0 && self.module.type_of(*value).form == Form::Address;
        let assigned = all.iter().filter(|node| is_store(**node)).filter_map(|store| {
            let whole = wholes(store.operand(1)).take_while(is_scalar).find(is_outside)?;
            whole.defined_by("hlfir.declare").filter(|_| self.module.type_of(whole).element.stored().is_ok())
        });
        let declarations = assigned.unique().collect_vec();
        let mut variables = Vec::new();
        let calls = all.iter().any(|node| {
            node.is("fir.call") && node.has_attribute("procedure_attrs") || self.module.callee_body(*node).is_some()
        });
        for declaration in declarations {
            let address = declaration.result();
            let is = |flag| declaration.declares(flag);
            let is_global = wholes(address).last().is_some_and(|base| base.defined_by("fir.address_of").is_some());
            let is_renamed = wholes(address).skip(1).any(|whole| whole.defined_by("hlfir.declare").is_some());
            let is_hosted = is("internal_assoc") || is("host_assoc") || is_global && !is_own_global(address);
            if Provenance::of(address).is_exposed || is_renamed || is("optional") || calls && is_hosted {
                return refuse(format!("it assigns {}, which may have another name", quoted(address)));
            }
            let variable = self.memory.view(address)?;
            let local = self.memory.new_local(Some(Symbol::Scalar(variable.element)));
            declaration.results().into_iter().for_each(|result| self.memory.bind(result, Symbol::Local(local)));
            self.nest.shared.push((declaration, local));
            variables.push(variable);
        }
        Ok(variables)
    }

    /// Stores what the nest has left in the locals of its shared scalars, unless the program never reads a scalar
    /// again.
    fn store_scalars(&mut self, nest: Node, variables: Vec<View>) -> Outcome<()> {
        let mut stores = Vec::new();
        for ((declaration, local), variable) in self.nest.shared.clone().into_iter().zip(&variables) {
            declaration.results().into_iter().for_each(|result| self.memory.unbind(result));
            if !is_live_after(declaration, nest) {
                continue;
            }
            let name = quoted(declaration.result());
            let (Some(_), Ok(Symbol::Scalar(value))) = (&self.memory.locals[local], self.memory.read_local(local))
            else {
                return refuse(format!("what it leaves in {name} depends on the order of its iterations"));
            };
            let parts = self.memory.builder.kernel.graph.reachable([value]);
            if variables.iter().any(|other| other != variable && parts.contains(&other.element)) {
                return refuse(format!("what it leaves in {name} depends on another scalar that it assigns"));
            }
            stores.push((name, variable, View::value(self.graph(), Vec::new(), value)));
        }
        stores.into_iter().try_for_each(|(name, variable, value)| self.store(&name, variable, &value, false))
    }

    /// Drops the statements from `first` on that fill a temporary which no statement, no local and not `also` reads.
    /// Holding a local makes such a temporary whether or not the local is read again.
    pub(super) fn drop_unused_temporaries(&mut self, first: usize, also: Option<Value>) {
        let made = self.memory.around.nest.as_ref().map_or(0, |nest| nest.first_array);
        let kernel = &mut self.memory.builder.kernel;
        let target = |action: &Action| match action {
            Action::Store(store)
                if store.array.0 as usize >= made && kernel.array(store.array).storage == Storage::Temporary =>
            {
                Some(store.array)
            }
            _ => None,
        };
        let statements = kernel.statements[first..].iter().chain(&self.memory.builder.last_checks);
        let mut uses = statements
            .map(|statement| (target(&statement.action), kernel.arrays_used(&statement.action)))
            .into_group_map();
        let mut pending = uses.remove(&None).unwrap_or_default().concat();
        let mut needed = FxHashSet::default();
        let locals = self.memory.locals.iter().flatten().flat_map(|dated| dated.symbol.values(&kernel.graph));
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

    /// The operations in `node` that store to memory, as opposed to locals.
    fn stores_in(&self, node: Node) -> Vec<Node> {
        let is_local = |address: Ssa| {
            let base = wholes(address).last().unwrap_or(address);
            let is_own = self.nest.operations.contains(&base.owner());
            let is_slot = is_temporary_slot(base) && self.module.type_of(base).rank() == 0
                || self.module.type_of(address).form == Form::DescriptorAddress && is_temporary_slot(base);
            is_own && base.defined_by("fir.address_of").is_none()
                || is_slot
                || wholes(address)
                    .any(|whole| self.nest.shared.iter().any(|(shared, _)| whole.definition() == Some(*shared)))
        };
        let stores = |node: &Node| {
            if is_store(*node) { !is_local(node.operand(1)) } else { node.is("hlfir.region_assign") }
        };
        node.walk_by_level().into_iter().filter(stores).collect()
    }

    /// Whether an operation does more than compute with the locals.
    fn is_storing(&self, node: Node) -> bool {
        node.walk_by_level().iter().any(|inner| inner.name().starts_with("omp.loop_nest"))
            || !self.stores_in(node).is_empty()
    }

    pub(super) fn changes_of(&self, nodes: &[Node]) -> Changes {
        nodes.iter().flat_map(|node| self.stores_in(*node)).map(|store| self.changed_by(store)).collect()
    }

    /// Runs an operation that may store, at each active point.
    fn storing(&mut self, node: Node) -> Outcome<()> {
        let bounds = |loops: Node, groups: [Vec<Ssa>; 3]| {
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
                self.independent_loops(node, &bounds(node, [0, 1, 2].map(|group| node.operand_group(group))))
            }
            "fir.do_loop" => {
                let levels = bounds(node, [0, 1, 2].map(|position| vec![node.operand(position)]));
                if node.has_attribute("unordered") {
                    self.independent_loops(node, &levels)
                } else {
                    self.ordered_loops(node, &levels)
                }
            }
            _ if is_construct(node) => {
                if node.is("omp.parallel")
                    && node.operations(0).any(|inner| !is_construct(inner) && self.is_storing(inner))
                {
                    return refuse("each of its threads stores by itself");
                }
                self.privatise(node, "private_syms")?;
                self.storing_body(node, 0)
            }
            _ => self.execute(node),
        }
    }

    /// Binds a construct's private and reduced copies. `attribute` lists the symbols that say how each private copy
    /// starts.
    fn privatise(&mut self, construct: Node, attribute: &str) -> Outcome<()> {
        if !may_have_copies(construct) {
            return Ok(());
        }
        let names = construct.symbols(attribute);
        for (variable, copy) in reduced_variables(construct) {
            if self.module.type_of(copy).rank() > 0 || self.module.type_of(copy).form != Form::Address {
                return refuse(format!("it reduces {}, which is not a plain scalar", quoted(variable)));
            }
            let symbol = self.memory.symbol(variable)?;
            self.memory.bind(copy, symbol);
        }
        for ((variable, copy), name) in private_variables(construct).into_iter().zip_eq(names) {
            let is_first = self.module.symbol(name).is_some_and(|privatiser| privatiser.has_region(1));
            let ty = self.module.element_type(variable)?;
            let form = self.module.type_of(copy).form;
            if copy.ty().contains("!fir.ptr<") {
                return refuse(format!("the pointer {} is private", quoted(variable)));
            }
            let symbol = if self.module.type_of(copy).rank() == 0 && form == Form::Address {
                let first = if is_first { self.memory.scalar(variable)? } else { self.graph().number(ty, 0) };
                Symbol::Local(self.memory.new_local(Some(Symbol::Scalar(first))))
            } else {
                let original = self.memory.view(variable)?;
                let element = if is_first { original.element } else { self.graph().number(ty, 0) };
                let array = Symbol::View(self.memory.local_copy(&View { element, ..original })?);
                if form == Form::DescriptorAddress { Symbol::Local(self.memory.new_local(Some(array))) } else { array }
            };
            self.memory.bind(copy, symbol);
        }
        Ok(())
    }

    pub(super) fn storing_body(&mut self, node: Node, region: usize) -> Outcome<()> {
        if node.blocks(region).len() > 1 {
            return self.follow_storing_jumps(node, region);
        }
        let is_end = |inner: &Node| ["fir.result", "omp.yield", "omp.terminator"].contains(&inner.name());
        self.storing_sequence(&node.operations(region).filter(|inner| !is_end(inner)).collect_vec())
    }

    /// Runs operations that may store, and holds each value that is used after a later store.
    pub(super) fn storing_sequence(&mut self, body: &[Node]) -> Outcome<()> {
        let stores = body.iter().map(|&inner| self.stores_in(inner).len()).collect_vec();
        let changes = self.changes_of(body);
        // How many stores may have run by each value's last use.
        let mut done = 0;
        let mut last_use = FxHashMap::default();
        for (inner, own) in body.iter().zip(&stores) {
            let seen = done + if is_store(*inner) { 0 } else { *own };
            last_use.extend(inner.walk_by_level().into_iter().flat_map(Node::operands).map(|value| (value, seen)));
            done += own;
        }
        let mut done = 0;
        for (&inner, own) in body.iter().zip(stores) {
            done += own;
            if self.is_storing(inner) || inner.is("fir.do_concurrent.loop") {
                self.hold_locals(&self.changes_of(&[inner]));
                self.storing(inner)?;
            } else {
                self.execute_in_space(inner)?;
            }
            for value in inner.results().into_iter().filter(|value| last_use.get(value) > Some(&done)) {
                if let Ok(Symbol::Scalar(now)) = self.memory.symbol(value) {
                    let kept = self.hold(&[], now, &changes);
                    self.memory.bind(value, Symbol::Scalar(kept));
                }
            }
        }
        Ok(())
    }

    /// Makes the locals keep their values, whatever `changes` do.
    pub(super) fn hold_locals(&mut self, changes: &Changes) {
        for local in 0..self.memory.locals.len() {
            let held = match self.memory.read_local(local) {
                Ok(Symbol::Scalar(value)) => Symbol::Scalar(self.hold(&[], value, changes)),
                Ok(Symbol::View(view)) if !view.variable => {
                    Symbol::View(View { element: self.hold(&view.over, view.element, changes), ..view })
                }
                _ => continue,
            };
            self.memory.set_local(local, held);
        }
    }

    fn storing_branch(&mut self, node: Node) -> Outcome<()> {
        let condition = self.memory.scalar(node.operand(0))?;
        let inside = node.walk_by_level();
        let is_one_store =
            inside.iter().filter(|inner| is_store(**inner) || inner.name().contains("loop")).count() == 1;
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
        let before = self.memory.locals.clone();
        side(self, 0, condition)?;
        let then = self.memory.restore(before);
        side(self, 1, opposite)?;
        self.memory.merge_state(condition, then)
    }
}
