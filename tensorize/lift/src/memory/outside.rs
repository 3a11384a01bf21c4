//! Imports the values that a statement uses and does not compute: declared variables, their bounds, and constants.

use fxla_fir::names::designator;
use fxla_fir::origin::is_declaration;
use fxla_fir::types::{Element, Form};
use fxla_ir::{ArrayId, Op, Value};

use super::Memory;
use crate::fir::{Node, Ssa, before_mapping, is_only_read, is_temporary_slot, quoted, shape_operand};
use crate::intrinsics::is_scalar_operation;
use crate::mode::Mode;
use crate::refusal::{Outcome, refuse};
use crate::symbolic::{Symbol, View};

/// How many operations are followed back from a value before the host is asked for it.
const LONGEST_CHAIN: usize = 64;

impl Memory<'_> {
    /// Imports the variables that `nodes` use. This comes first, so that an extent is always read from its descriptor.
    pub(super) fn meet_variables(&mut self, nodes: &[Node]) -> Outcome<()> {
        for value in nodes.iter().flat_map(|node| node.operands()) {
            if value.definition().is_some_and(is_declaration) && !self.is_inside(value) {
                if let Element::Unsupported(what) = self.module.type_of(value).element {
                    return refuse(format!("{} is {what}", quoted(value)));
                }
                self.import(value)?;
            }
        }
        Ok(())
    }

    pub(super) fn import(&mut self, value: Ssa) -> Outcome<Symbol> {
        self.import_within(value, LONGEST_CHAIN)
    }

    /// Follows at most `chain` operations back from `value`.
    fn import_within(&mut self, value: Ssa, chain: usize) -> Outcome<Symbol> {
        if let Some(symbol) = self.outside.get(&value) {
            return Ok(symbol.clone());
        }
        let symbol = match value.definition() {
            Some(slot) if is_temporary_slot(value) && value.users().all(|user| self.inside.contains_key(&user)) => {
                let symbol = self.allocate(slot)?;
                self.bind(value, symbol.clone());
                return Ok(symbol);
            }
            Some(node) if node.is("hlfir.declare") && value.position() == 1 => self.import(node.result())?,
            Some(node) if is_declaration(node) => self.declared(node)?,
            Some(node) if chain > 0 && self.is_followed(node) => {
                let operands = node.operands().into_iter().try_for_each(|v| self.import_within(v, chain - 1).map(drop));
                match operands.and_then(|()| self.evaluate(node)) {
                    Ok(mut symbols) => symbols.swap_remove(value.position()),
                    Err(_) => self.ask_host(value)?,
                }
            }
            Some(node) if node.is("fir.load") && self.builder.mode == Mode::Translate && chain > 0 => {
                self.trace_load(node, chain)?
            }
            _ => self.ask_host(value)?,
        };
        self.outside.insert(value, symbol.clone());
        Ok(symbol)
    }

    /// Whether the operation's result follows from its operands, whatever has been stored since.
    fn is_followed(&self, node: Node) -> bool {
        match node.name() {
            "fir.shape" | "fir.shape_shift" | "fir.shift" | "fir.box_dims" | "fir.absent" | "fir.undefined" => true,
            // In FIR form, descriptors are made once, next to the declarations.
            "fir.embox" | "fir.rebox" => {
                node.operand(0).defined_by("fir.declare").is_some() && node.optional_operand(2).is_none()
            }
            name => {
                let scalars =
                    node.operands().into_iter().all(|operand| self.module.type_of(operand).form == Form::Value);
                scalars && (name == "fir.convert" || is_scalar_operation(name))
            }
        }
    }

    /// The symbol of a variable that was declared before the statement.
    fn declared(&mut self, declaration: Node) -> Outcome<Symbol> {
        let shape = shape_operand(declaration);
        let constant = declaration.declares("parameter");
        if constant && let Some(table) = self.table(before_mapping(declaration.operand(0)))? {
            let shape = self.optional_shape(shape)?;
            return table.with_shape(self.graph(), &shape).map(Symbol::View);
        }
        let symbol = self.ask_host(declaration.result())?;
        let (Symbol::View(mut view), Some(shape)) = (symbol.clone(), shape.and_then(Ssa::definition)) else {
            return Ok(symbol);
        };
        let extents: Vec<Ssa> = match shape.name() {
            "fir.shape" => shape.operands(),
            "fir.shape_shift" => shape.operands().into_iter().skip(1).step_by(2).collect(),
            _ => Vec::new(),
        };
        // The extents of the declaration become those of the descriptor, unless the array may be absent. A constant
        // stays as it is, and may mark an assumed size.
        let always_present = self.builder.kernel.graph.as_const(view.present).is_some();
        for (dim, extent) in extents.into_iter().enumerate() {
            if self.builder.mode == Mode::Translate && self.declare_extent(&mut view, dim, extent)? {
                continue;
            }
            if always_present && extent.defined_by("arith.constant").is_none() {
                self.outside.insert(extent, Symbol::Scalar(view.over[dim].extent));
                self.outside.remove(&shape.result());
            }
        }
        Ok(Symbol::View(view))
    }

    /// Gives a variable its declared extent, if that can be written in terms of other variables. True if it can.
    fn declare_extent(&mut self, view: &mut View, dim: usize, extent: Ssa) -> Outcome<bool> {
        let extent = self.index(extent)?;
        let graph = &self.builder.kernel.graph;
        let named = |value: &Value| match graph.op(*value) {
            Op::Load(array, ..) => self.roots.unchanging.contains(array),
            _ => true,
        };
        let known = graph.reachable([extent]).iter().all(named) && graph.as_int(extent).is_none_or(|n| n >= 0);
        let Some(array) = self.array_of(view).filter(|_| known) else { return Ok(false) };
        self.builder.kernel.arrays[array.0 as usize].extents[dim] = extent;
        view.over[dim].extent = extent;
        Ok(true)
    }

    fn array_of(&self, view: &View) -> Option<ArrayId> {
        if let Op::Load(array, ..) = self.builder.kernel.graph.op(view.element) { Some(*array) } else { None }
    }

    /// The symbol of a scalar that was loaded before the region: the variable itself, if the variable never changes.
    fn trace_load(&mut self, load: Node, chain: usize) -> Outcome<Symbol> {
        let address = before_mapping(load.operand(0));
        if is_temporary_slot(address) {
            // flang hands bounds to a `target` region through slots that it writes once.
            let writers: Vec<Node> =
                address.users().filter(|user| !matches!(user.name(), "fir.load" | "omp.map.info")).collect();
            if let [store] = writers[..]
                && store.is("fir.store")
            {
                return self.import_within(store.operand(0), chain - 1);
            }
        } else if designator(address).is_some()
            && address.definition().is_some_and(|node| is_declaration(node) && is_only_read(node))
            && let Symbol::View(view) = self.import(address)?
            && let Some(array) = self.array_of(&view).filter(|_| view.over.is_empty())
        {
            self.roots.unchanging.insert(array);
            return Ok(Symbol::Scalar(view.element));
        }
        self.ask_host(load.result())
    }
}
