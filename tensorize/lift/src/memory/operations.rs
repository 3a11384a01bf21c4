//! Evaluates the operations that neither store nor branch: addresses, descriptors, shapes, loads and scalar arithmetic.

use fxla_fir::types::{Element, Form};
use fxla_ir::{Storage, Unary, Value};
use itertools::Itertools;

use super::Memory;
use crate::fir::{Node, quoted, shape_operand};
use crate::intrinsics::{is_scalar_operation, scalar_operation};
use crate::refusal::{Outcome, refuse, unknown_operation};
use crate::symbolic::{Shape, Symbol, View, cast, choose, either};

impl Memory<'_> {
    /// The symbols of an operation's results. An operation that memory does not know is refused.
    pub fn evaluate(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        if self.is_for_host(node)? {
            return node.results().into_iter().map(|result| self.ask_host(result)).collect();
        }
        let symbol = match node.name() {
            "hlfir.declare" | "fir.declare" => return Ok(vec![self.declare(node)?; 2]),
            "hlfir.associate" => return self.associate(node),
            "fir.box_dims" => return self.box_dims(node),
            "fir.alloca" | "fir.allocmem" => self.allocate(node)?,
            "fir.absent" => Symbol::Absent,
            // Bufferisation leaves behind pairs that nothing reads.
            "fir.undefined" | "fir.insert_value" if node.result().ty().starts_with("tuple<") => Symbol::Unknown,
            "fir.zero_bits" | "fir.undefined" => self.blank(node)?,
            "fir.load" => self.load(node)?,
            "fir.convert" => self.convert(node)?,
            "fir.shape" | "fir.shape_shift" | "fir.shift" => self.make_shape(node)?,
            "fir.embox" | "fir.rebox" => self.embox(node)?,
            "fir.box_addr" => self.symbol(node.operand(0))?,
            "fir.is_present" => self.is_present(node)?,
            // The operation that uses a slice reads the slice's operands.
            "fir.slice" => Symbol::Unknown,
            "fir.array_coor" => self.element_address(node)?,
            "fir.coordinate_of" => self.coordinate(node)?,
            "hlfir.designate" => self.designate(node)?,
            "hlfir.apply" => self.apply(node)?,
            "hlfir.as_expr" | "hlfir.no_reassoc" | "fir.no_reassoc" => self.snapshot(node.operand(0))?,
            "hlfir.shape_of" => self.shape_of(node)?,
            "hlfir.get_extent" => self.get_extent(node)?,
            "arith.select" => self.select(node)?,
            name if is_scalar_operation(name) => Symbol::Scalar(self.arithmetic(node)?),
            name => return refuse(unknown_operation(name)),
        };
        Ok(vec![symbol])
    }

    /// A temporary of the statement: a local for a scalar or a descriptor, and an array of the kernel otherwise.
    pub(super) fn allocate(&mut self, node: Node) -> Outcome<Symbol> {
        let ty = self.module.type_of(node.result());
        if ty.rank() == 0 || ty.form == Form::DescriptorAddress {
            return Ok(Symbol::Local(self.new_local(None)));
        }
        let element = self.module.element_type(node.result())?;
        let Some(extents) = self.allocated_extents(node)?.filter(|_| self.around.depth == 0) else {
            return refuse("it needs a temporary array for each element");
        };
        let array = self.builder.kernel.add_array("a temporary", element, extents, Storage::Temporary);
        Ok(Symbol::View(self.builder.whole(array)))
    }

    /// The extents of the array that `allocation` makes. `None` unless its type and its operands give them all.
    pub fn allocated_extents(&mut self, allocation: Node) -> Outcome<Option<Vec<Value>>> {
        let ty = self.module.type_of(allocation.result());
        let mut given = self.indices(&allocation.operand_group(1))?.into_iter();
        Ok(ty.extents.iter().map(|fixed| fixed.map(|n| self.graph().int(n)).or_else(|| given.next())).collect())
    }

    /// A null address, or a number whose parts are yet to be filled in.
    fn blank(&mut self, node: Node) -> Outcome<Symbol> {
        let ty = self.module.type_of(node.result());
        if ty.form != Form::Value {
            return Ok(Symbol::Absent);
        }
        let element = self.module.element_type(node.result())?;
        if ty.rank() > 0 {
            return refuse("it builds an array value in place");
        }
        Ok(Symbol::Scalar(self.graph().number(element, 0)))
    }

    fn make_shape(&mut self, node: Node) -> Outcome<Symbol> {
        let values = self.indices(&node.operands())?;
        let (lower, extents) = match node.name() {
            "fir.shape" => (Vec::new(), values),
            "fir.shift" => (values, Vec::new()),
            _ => values.into_iter().tuples().unzip(),
        };
        Ok(Symbol::Shape(Shape { lower, extents }))
    }

    fn shape_of(&mut self, node: Node) -> Outcome<Symbol> {
        Ok(Symbol::Shape(Shape { lower: Vec::new(), extents: self.view(node.operand(0))?.extents() }))
    }

    fn get_extent(&mut self, node: Node) -> Outcome<Symbol> {
        let extents = self.shape(node.operand(0))?.extents;
        let extent = node.integer("dim").and_then(|dim| extents.get(dim as usize));
        extent
            .map_or_else(|| refuse("it asks for an extent that the shape lacks"), |&extent| Ok(Symbol::Scalar(extent)))
    }

    fn declare(&mut self, node: Node) -> Outcome<Symbol> {
        match self.symbol(node.operand(0))? {
            Symbol::View(view) => {
                let shape = self.optional_shape(shape_operand(node))?;
                view.with_shape(self.graph(), &shape).map(Symbol::View)
            }
            other => Ok(other),
        }
    }

    fn embox(&mut self, node: Node) -> Outcome<Symbol> {
        match node.optional_operand(2) {
            Some(slice) => self.sliced(node, slice),
            None => self.declare(node),
        }
    }

    /// Gives a value an address, as passing it for an argument requires.
    fn associate(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let mut view = View { variable: false, ..self.view(node.operand(0))? };
        if let Some(shape) = node.optional_operand(1) {
            let shape = Shape { extents: Vec::new(), ..self.shape(shape)? };
            view = view.with_shape(self.graph(), &shape)?;
        }
        Ok(vec![Symbol::View(view); 2])
    }

    /// A dimension's lower bound and extent. A kernel has no strides, so a statement that uses the stride is refused.
    fn box_dims(&mut self, node: Node) -> Outcome<Vec<Symbol>> {
        let view = self.view(node.operand(0))?;
        let dim = self.index(node.operand(1))?;
        if view.over.is_empty() || node.results()[2].is_used() {
            return refuse(format!("it depends on how {} lies in memory", quoted(node.operand(0))));
        }
        Ok([view.lower.clone(), view.extents()].map(|all| Symbol::Scalar(choose(self.graph(), dim, &all))).into())
    }

    fn is_present(&mut self, node: Node) -> Outcome<Symbol> {
        Ok(Symbol::Scalar(match self.symbol(node.operand(0))? {
            Symbol::Absent => self.graph().bool(false),
            Symbol::Local(_) => self.graph().bool(true),
            _ => self.view(node.operand(0))?.present,
        }))
    }

    fn load(&mut self, node: Node) -> Outcome<Symbol> {
        match self.symbol(node.operand(0))? {
            Symbol::Local(local) => self.read_local(local),
            Symbol::Allocatable(view) => Ok(Symbol::View(view)),
            _ => self.scalar(node.operand(0)).map(Symbol::Scalar),
        }
    }

    fn convert(&mut self, node: Node) -> Outcome<Symbol> {
        let (source, result) = (node.operand(0), node.result());
        let (from, to) = (self.module.type_of(source), self.module.type_of(result));
        let same_form = from.form == to.form;
        match self.symbol(source)? {
            Symbol::Scalar(value) if to.form == Form::Value => {
                let ty = self.module.element_type(result)?;
                cast(self.graph(), value, from.element, to.element, ty).map(Symbol::Scalar)
            }
            Symbol::View(view) if from.form == Form::Address && to.form == Form::Value => {
                Ok(Symbol::NotNull(view.present))
            }
            Symbol::Absent if same_form => Ok(Symbol::Absent),
            symbol if same_form && (from.element == to.element || to.element == Element::Untyped) => Ok(symbol),
            // The operation that uses the result can give a better reason for the refusal.
            _ => Ok(Symbol::Unknown),
        }
    }

    fn select(&mut self, node: Node) -> Outcome<Symbol> {
        let condition = self.scalar(node.operand(0))?;
        let (a, b) = (self.symbol(node.operand(1))?, self.symbol(node.operand(2))?);
        either(self.graph(), condition, a, b)
    }

    fn arithmetic(&mut self, node: Node) -> Outcome<Value> {
        let unknown = || refuse(unknown_operation(node.name()));
        let [result] = node.results()[..] else { return unknown() };
        let ty = self.module.element_type(result)?;
        if self.module.type_of(result).rank() > 0 {
            return unknown();
        }
        if let Some(test) = self.null_test(node)? {
            return Ok(test);
        }
        let args = node.operands().into_iter().map(|operand| self.scalar(operand)).collect::<Outcome<Vec<_>>>()?;
        scalar_operation(self.graph(), node, ty, &args).map_or_else(unknown, Ok)
    }

    /// `allocated` and `associated`, which flang writes as a comparison of an address with zero.
    fn null_test(&mut self, node: Node) -> Outcome<Option<Value>> {
        if node.name() != "arith.cmpi" {
            return Ok(None);
        }
        let Symbol::NotNull(present) = self.symbol(node.operand(0))? else { return Ok(None) };
        let other = self.scalar(node.operand(1))?;
        match (node.integer("predicate"), self.graph().as_int(other)) {
            (Some(0), Some(0)) => Ok(Some(self.graph().unary(Unary::Not, present))),
            (Some(1), Some(0)) => Ok(Some(present)),
            _ => refuse("it compares addresses"),
        }
    }
}
