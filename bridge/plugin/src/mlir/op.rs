//! Reads an operation: its operands, attributes and regions, and its position among other operations.

use std::ffi::c_void;
use std::iter::successors;

use itertools::Itertools;
use melior::ir::attribute::{ArrayAttribute, DenseI32ArrayAttribute, FlatSymbolRefAttribute, StringAttribute};
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use melior::ir::{AttributeLike, BlockLike, BlockRef, OperationRef, RegionLike};
use mlir_sys as sys;

use super::{Block, Op, Value};

impl Op {
    /// # Safety
    /// `pointer` is an `mlir::Operation`, and the handle rule holds for it.
    pub unsafe fn from_pointer(pointer: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { OperationRef::from_raw(sys::MlirOperation { ptr: pointer }) })
    }

    /// A key for sets and maps, unique among live operations.
    pub fn id(self) -> usize {
        self.raw().ptr as usize
    }

    pub(super) fn raw(self) -> sys::MlirOperation {
        self.0.to_raw()
    }

    pub fn name(self) -> &'static str {
        self.0.name().as_string_ref().as_str().map_or("", |name| {
            // SAFETY: the context owns the name.
            unsafe { &*std::ptr::from_ref(name) }
        })
    }

    pub fn is(self, name: &str) -> bool {
        self.name() == name
    }

    pub fn operands(self) -> Vec<Value> {
        self.0.operands().map(Value).collect()
    }

    pub fn operand(self, index: usize) -> Value {
        Value(self.0.operand(index).expect("the operation has this operand"))
    }

    /// The operands of one group, such as a clause, by the group's position in the operation's definition.
    pub fn operand_group(self, group: usize) -> Vec<Value> {
        let sizes = self.0.attribute("operandSegmentSizes").and_then(DenseI32ArrayAttribute::try_from);
        let sizes = sizes.expect("the operation has groups of operands");
        let size = |group| sizes.element(group).expect("the operation has this group") as usize;
        self.operands().into_iter().skip((0..group).map(size).sum()).take(size(group)).collect()
    }

    pub fn results(self) -> Vec<Value> {
        self.0.results().map(|result| Value(result.into())).collect()
    }

    /// The first result.
    pub fn result(self) -> Value {
        self.results()[0]
    }

    /// An attribute in MLIR's syntax.
    pub fn attribute(self, name: &str) -> Option<String> {
        self.0.attribute(name).ok().map(|attribute| attribute.to_string())
    }

    /// The text of a string attribute, or the name in a symbol reference.
    pub fn string(self, name: &str) -> Option<&'static str> {
        let attribute = self.0.attribute(name).ok()?;
        // melior panics at an empty string.
        // SAFETY: the handle rule, and the attribute is a string.
        if attribute.is_string() && unsafe { sys::mlirStringAttrGetValue(attribute.to_raw()) }.length == 0 {
            return Some("");
        }
        let symbol = || FlatSymbolRefAttribute::try_from(attribute).map(|symbol| symbol.value());
        StringAttribute::try_from(attribute).map(|string| string.value()).or_else(|_| symbol()).ok()
    }

    /// The names in an array of symbol references.
    pub fn symbols(self, name: &str) -> Vec<&'static str> {
        let Ok(array) = self.0.attribute(name).and_then(ArrayAttribute::try_from) else { return Vec::new() };
        let symbol =
            |index| array.element(index).and_then(FlatSymbolRefAttribute::try_from).map(|symbol| symbol.value());
        (0..array.len()).map(|index| symbol(index).expect("the array holds symbols")).collect()
    }

    /// Whether `flag` is one of the words in an attribute's text.
    pub fn has_flag(self, attribute: &str, flag: &str) -> bool {
        let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
        self.attribute(attribute).is_some_and(|flags| flags.split(is_separator).contains(&flag))
    }

    pub fn block(self) -> Block {
        Block(self.0.block().expect("the operation is in a block"))
    }

    /// The operations that enclose this one, innermost first.
    pub fn ancestors(self) -> impl Iterator<Item = Op> {
        successors(self.0.parent_operation(), OperationLike::parent_operation).map(Op)
    }

    pub fn is_inside(self, other: Op) -> bool {
        self.ancestors().contains(&other)
    }

    /// The operation that follows in the block. `self` must not be a terminator.
    pub fn next(self) -> Op {
        self.onwards().nth(1).expect("a terminator follows")
    }

    /// The blocks that a terminator may jump to.
    pub fn successors(self) -> Vec<Block> {
        // SAFETY: the handle rule.
        let successor =
            |index| unsafe { BlockRef::from_raw(sys::mlirOperationGetSuccessor(self.raw(), index as isize)) };
        (0..self.0.successor_count()).map(successor).map(Block).collect()
    }

    /// This operation and those after it in its block.
    pub fn onwards(self) -> impl Iterator<Item = Op> {
        successors(Some(self.0), OperationLike::next_in_block).map(Op)
    }

    /// Whether this operation comes earlier than `other` in the same block.
    pub fn precedes(self, other: Op) -> bool {
        self.block() == other.block() && self.0.is_before_in_block(other.0)
    }

    pub fn blocks(self, region: usize) -> Vec<Block> {
        let first = self.0.regions().nth(region).and_then(|region| region.first_block());
        successors(first, BlockLike::next_in_region).map(Block).collect()
    }

    pub fn region_count(self) -> usize {
        self.0.region_count()
    }

    /// The first block of the first region.
    pub fn body(self) -> Block {
        Block(self.0.first_region().and_then(|region| region.first_block()).expect("the operation has a body"))
    }

    /// This operation and every operation inside it, in the order of the text.
    pub fn walk(self) -> Vec<Op> {
        unsafe extern "C" fn add(op: sys::MlirOperation, found: *mut c_void) -> sys::MlirWalkResult {
            // SAFETY: the handle rule, and `found` is the vector below.
            unsafe { (*found.cast::<Vec<Op>>()).push(Op::from_pointer(op.ptr)) };
            sys::MlirWalkResult_MlirWalkResultAdvance
        }
        let mut found = Vec::new();
        let order = sys::MlirWalkOrder_MlirWalkPreOrder;
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationWalk(self.raw(), Some(add), (&raw mut found).cast(), order) };
        found
    }

    /// The operations of `walk` that have this name.
    pub fn find_all(self, name: &str) -> Vec<Op> {
        self.walk().into_iter().filter(|op| op.is(name)).collect()
    }

    /// A function in MLIR's syntax, without source locations.
    pub fn text(self) -> String {
        // Without a local scope, MLIR goes through the whole module.
        let flags = OperationPrintingFlags::new().use_local_scope().print_generic_operation_form();
        self.0.to_string_with_flags(flags).expect("MLIR prints UTF-8")
    }

    pub fn is_valid(self) -> bool {
        self.0.verify()
    }
}
