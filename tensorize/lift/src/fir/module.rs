//! The module that is being lifted: its symbols, its constants and its types, each looked up once.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use fxla_fir::types::{self, FirType, Form};
use fxla_ir::Type;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::quoted;
use super::provenance::before_mapping;
use super::{Node, Ssa};
use crate::refusal::{Outcome, refuse};

/// flang's module, with what has been learnt about it.
pub struct Module {
    node: Node,
    /// By `Ssa::type_id`.
    types: RefCell<FxHashMap<usize, Rc<FirType>>>,
    symbols: OnceCell<FxHashMap<&'static str, Node>>,
    /// The mangled names of the dummy arrays of explicit shape or assumed size.
    sequence_dummies: OnceCell<FxHashSet<&'static str>>,
}

impl Module {
    pub fn new(node: Node) -> Self {
        Self { node, types: RefCell::default(), symbols: OnceCell::new(), sequence_dummies: OnceCell::new() }
    }

    pub fn type_of(&self, value: Ssa) -> Rc<FirType> {
        self.types.borrow_mut().entry(value.type_id()).or_insert_with(|| Rc::new(FirType::parse(&value.ty()))).clone()
    }

    /// The type that the elements of `value` have in the kernel.
    pub fn element_type(&self, value: Ssa) -> Outcome<Type> {
        self.type_of(value).element.stored().or_else(|what| refuse(format!("{} is {what}", quoted(value))))
    }

    /// The procedure, global or other symbol of this name.
    pub fn symbol(&self, name: &str) -> Option<Node> {
        let index = || self.node.operations(0).filter_map(|node| Some((node.string("sym_name")?, node))).collect();
        self.symbols.get_or_init(index).get(name).copied()
    }

    /// The procedure that `call` calls, if its body is in this module.
    pub fn callee_body(&self, call: Node) -> Option<Node> {
        self.symbol(call.string("callee")?).filter(|callee| callee.has_region(0))
    }

    /// The global whose address `address` is.
    fn global(&self, address: Ssa) -> Option<Node> {
        self.symbol(address.defined_by("fir.address_of")?.string("symbol")?)
    }

    /// The global whose address `address` is, if that global is a constant.
    pub fn constant(&self, address: Ssa) -> Option<Node> {
        self.global(address).filter(|global| global.has_attribute("constant"))
    }

    /// The text of the string constant at `address`.
    pub fn literal(&self, address: Ssa) -> Option<&'static str> {
        self.global(address)?.operations(0).next()?.string("value")
    }

    /// The number inside a declared constant such as `ieee_quiet_nan`.
    pub fn ieee_class(&self, constant: Ssa) -> Option<i64> {
        let global = self.constant(before_mapping(constant.defined_by("hlfir.declare")?.operand(0)))?;
        let is_class = constant.ty().starts_with("!fir.ref<!fir.type<_QMieee_arithmeticTieee_class_type{");
        global.operations(0).find(|node| is_class && node.is("arith.constant"))?.integer("value")
    }

    /// Whether a structure of this type can be copied as bytes: no part of it is a descriptor, is finalised, or has
    /// type-bound procedures.
    pub fn is_plain_data(&self, ty: &str) -> bool {
        let fields = types::contents(ty).1;
        let is_plain = |rest: &str| {
            let info = rest.split(['{', '(', '>']).next().and_then(|name| self.symbol(name));
            info.is_some_and(|info| info.has_attribute("no_final") && info.operations(0).next().is_none())
        };
        !fields.contains("!fir.box") && !ty.contains("!fir.class") && fields.split("!fir.type<").skip(1).all(is_plain)
    }

    /// Whether `value` declares a dummy array of explicit shape or assumed size. Target regions and contained
    /// procedures declare the array again, and then only its name shows that it is a dummy.
    pub fn is_sequence_dummy(&self, value: Ssa) -> bool {
        let is_sequence = |declaration: &Node| {
            let given = declaration.operand(0);
            let ty = self.type_of(given);
            // A contiguous array of assumed shape is declared by an address too, but is passed by a descriptor.
            given.unconverted().definition().is_none() && ty.form == Form::Address && ty.rank() > 0
        };
        let index = || {
            let functions = self.node.operations(0).filter(|node| node.is("func.func"));
            let scopes =
                functions.filter_map(|function| function.operations(0).find(|node| node.is("fir.dummy_scope")));
            let declarations = scopes.flat_map(|scope| scope.result().users()).filter(is_sequence);
            declarations.filter_map(|declaration| declaration.string("uniq_name")).collect()
        };
        let name = value.defined_by("hlfir.declare").and_then(|declaration| declaration.string("uniq_name"));
        name.is_some_and(|name| self.sequence_dummies.get_or_init(index).contains(name))
    }
}
