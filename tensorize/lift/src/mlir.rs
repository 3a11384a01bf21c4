//! Handles on operations and values that can be copied, hashed and walked in both directions.
//!
//! Invariant: every handle names an object of a module that, with its context, outlives `'m`. Handles come only from
//! melior's references and from what MLIR returns for other handles, and this crate erases nothing.

use std::hash::{Hash, Hasher};
use std::iter::successors;

use melior::Context;
use melior::ir::attribute::{
    ArrayAttribute, DenseElementsAttribute, DenseI32ArrayAttribute, FlatSymbolRefAttribute, IntegerAttribute,
    StringAttribute,
};
use melior::ir::block::BlockArgument;
use melior::ir::operation::{OperationLike, OperationResult};
use melior::ir::{Attribute, AttributeLike, BlockLike, BlockRef, Location, RegionLike, Type, Value, ValueLike};
use mlir_sys as c;
use rustc_hash::FxHashMap;

use crate::Operation;

/// An operation.
#[derive(Clone, Copy)]
pub struct Node<'m>(pub Operation<'m>);

/// An operation's result or a block's argument.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ssa<'m>(pub Value<'m, 'm>);

impl<'m> From<Operation<'m>> for Node<'m> {
    fn from(operation: Operation<'m>) -> Self {
        Self(operation)
    }
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_raw().ptr == other.0.to_raw().ptr
    }
}

impl Eq for Node<'_> {}

impl Hash for Node<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_raw().ptr.hash(state);
    }
}

impl Hash for Ssa<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_raw().ptr.hash(state);
    }
}

impl<'m> Node<'m> {
    pub fn with_context<T>(self, run: impl FnOnce(&'m Context) -> T) -> T {
        let context = OperationLike::context(&self.0);
        // SAFETY: the reference points into `context`. Callers only pass it to constructors, which copy the handle.
        run(unsafe { context.to_ref() })
    }

    pub fn name(self) -> &'m str {
        // SAFETY: the context owns the name's bytes.
        let bytes = unsafe {
            let name = c::mlirIdentifierStr(c::mlirOperationGetName(self.0.to_raw()));
            std::slice::from_raw_parts(name.data.cast::<u8>(), name.length)
        };
        str::from_utf8(bytes).unwrap_or_default()
    }

    pub fn operands(self) -> Vec<Ssa<'m>> {
        (0..self.0.operand_count()).map(|position| self.operand(position)).collect()
    }

    /// An operand that MLIR's verifier requires of this operation.
    pub fn operand(self, position: usize) -> Ssa<'m> {
        Ssa(OperationLike::operand(&self.0, position).expect("the operation has this operand"))
    }

    pub fn set_operands(self, operands: &[Ssa<'m>]) {
        let raw: Vec<c::MlirValue> = operands.iter().map(|operand| operand.0.to_raw()).collect();
        // SAFETY: the operation and the values are alive, and no Rust reference points into the operation.
        unsafe { c::mlirOperationSetOperands(self.0.to_raw(), raw.len() as isize, raw.as_ptr()) }
    }

    /// One of the lists of operands of an operation that has several.
    pub fn group(self, position: usize) -> Vec<Ssa<'m>> {
        let sizes = self.attribute("operandSegmentSizes").and_then(|a| DenseI32ArrayAttribute::try_from(a).ok());
        let size = |group| sizes.and_then(|sizes| sizes.element(group).ok()).unwrap_or(0) as usize;
        let start: usize = (0..position).map(size).sum();
        (start..start + size(position)).map(|position| self.operand(position)).collect()
    }

    /// The operand of a list that holds at most one.
    pub fn optional(self, position: usize) -> Option<Ssa<'m>> {
        self.group(position).pop()
    }

    pub fn results(self) -> Vec<Ssa<'m>> {
        (0..self.0.result_count()).map(|position| self.result(position)).collect()
    }

    /// A result that MLIR's verifier requires of this operation.
    pub fn result(self, position: usize) -> Ssa<'m> {
        Ssa(self.0.result(position).expect("the operation has this result").into())
    }

    pub fn attribute(self, name: &str) -> Option<Attribute<'m>> {
        OperationLike::attribute(&self.0, name).ok()
    }

    /// Tells operations with different attributes apart.
    pub fn attribute_addresses(self) -> Vec<usize> {
        let address = |position| self.0.attribute_at(position).map_or(0, |(_, value)| value.to_raw().ptr as usize);
        (0..self.0.attribute_count()).map(address).collect()
    }

    /// A string attribute, or the name that a symbol attribute refers to.
    pub fn text(self, name: &str) -> Option<&'m str> {
        let attribute = self.attribute(name)?;
        let string = StringAttribute::try_from(attribute).map(|string| string.value());
        string.or_else(|_| FlatSymbolRefAttribute::try_from(attribute).map(|symbol| symbol.value())).ok()
    }

    pub fn integer(self, name: &str) -> Option<i64> {
        let attribute = IntegerAttribute::try_from(self.attribute(name)?).ok()?;
        Some(if attribute.r#type().to_string().starts_with("ui") {
            attribute.unsigned_value() as i64
        } else {
            attribute.value()
        })
    }

    /// The words in the printed form of an attribute that is a list of flags, or none if it is missing.
    pub fn words(self, name: &str) -> Vec<String> {
        let text = self.attribute(name).map(|attribute| attribute.to_string()).unwrap_or_default();
        text.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect()
    }

    pub fn has_flag(self, name: &str, flag: &str) -> bool {
        self.words(name).iter().any(|word| word == flag)
    }

    /// The bytes of each element of a dense attribute, if its elements have this size.
    pub fn dense(self, name: &str, size: usize, size_of: impl Fn(Type<'m>) -> usize) -> Option<Vec<&'m [u8]>> {
        let dense = DenseElementsAttribute::try_from(self.attribute(name)?).ok()?;
        // SAFETY: a dense attribute has a shaped type.
        let element =
            unsafe { Type::from_raw(c::mlirShapedTypeGetElementType(c::mlirAttributeGetType(dense.to_raw()))) };
        if size_of(element) != size {
            return None;
        }
        let step = if dense.is_splat() { 0 } else { size };
        // SAFETY: the context owns one element of a splat, and otherwise all the elements, `size` bytes each.
        let bytes = |position: usize| unsafe {
            std::slice::from_raw_parts(dense.raw_data().cast::<u8>().add(position * step), size)
        };
        Some((0..dense.len()).map(bytes).collect())
    }

    /// The blocks of a region.
    pub fn blocks(self, region: usize) -> impl Iterator<Item = BlockRef<'m, 'm>> {
        // Asking melior for a region that is not there prints the operation, which verifies the whole module.
        let first = OperationLike::regions(&self.0).nth(region).and_then(|region| RegionLike::first_block(&region));
        successors(first, BlockLike::next_in_region)
    }

    /// The operations of a region, terminators included.
    pub fn body(self, region: usize) -> impl Iterator<Item = Self> {
        self.blocks(region)
            .flat_map(|block| successors(BlockLike::first_operation(&block), OperationLike::next_in_block))
            .map(Self)
    }

    /// The operations of each block of a region, and the positions of the blocks that it may jump to.
    pub fn flow(self, region: usize) -> Vec<(Vec<Self>, Vec<usize>)> {
        let positions: FxHashMap<_, _> = self.blocks(region).map(|block| block.to_raw().ptr).zip(0..).collect();
        let describe = |block: BlockRef<'m, 'm>| {
            let nodes: Vec<Self> =
                successors(BlockLike::first_operation(&block), OperationLike::next_in_block).map(Self).collect();
            let targets = nodes.last().into_iter().flat_map(|end| {
                (0..end.0.successor_count()).filter_map(|at| OperationLike::successor(&end.0, at).ok())
            });
            let targets = targets.map(|target| positions[&target.to_raw().ptr]).collect();
            (nodes, targets)
        };
        self.blocks(region).map(describe).collect()
    }

    /// The arguments of a region's first block.
    pub fn arguments(self, region: usize) -> Vec<Ssa<'m>> {
        let Some(block) = self.blocks(region).next() else { return Vec::new() };
        (0..block.argument_count())
            .filter_map(|position| BlockLike::argument(&block, position).ok())
            .map(|a| Ssa(a.into()))
            .collect()
    }

    /// This operation and all that it holds, parents first.
    pub fn walk(self) -> Vec<Self> {
        let mut all = vec![self];
        let mut next = 0;
        while let Some(&node) = all.get(next) {
            all.extend((0..node.0.region_count()).flat_map(|region| node.body(region)));
            next += 1;
        }
        all
    }

    pub fn parent(self) -> Option<Self> {
        OperationLike::parent_operation(&self.0).map(Self)
    }

    /// Whether `other` is this operation, or inside it.
    pub fn holds(self, other: Self) -> bool {
        successors(Some(other), |node| node.parent()).any(|node| node == self)
    }

    /// Whether this comes earlier than `other` in the same block.
    pub fn precedes(self, other: Self) -> bool {
        let block = |node: Self| OperationLike::block(&node.0).map(|block| block.to_raw().ptr);
        block(self) == block(other) && OperationLike::is_before_in_block(&self.0, other.0)
    }

    /// The names in an array of symbol references.
    pub fn symbols(self, name: &str) -> Vec<&'m str> {
        let Some(array) = self.attribute(name).and_then(|array| ArrayAttribute::try_from(array).ok()) else {
            return Vec::new();
        };
        (0..array.len())
            .flat_map(|at| array.element(at).and_then(FlatSymbolRefAttribute::try_from))
            .map(|symbol| symbol.value())
            .collect()
    }

    pub fn location(self) -> Location<'m> {
        OperationLike::location(&self.0)
    }

    /// The file and line in the source, which are empty and zero if unknown.
    pub fn position(self) -> (String, u32) {
        let mut location = self.location();
        while !location.is_file_line_col_range() {
            location = match location {
                l if l.is_fused() && l.fused_num_locations() > 0 => l.fused_location(0),
                l if l.is_call_site() => l.call_site_callee(),
                l if l.is_name() => l.name_child_location(),
                _ => return (String::new(), 0),
            };
        }
        let file = location.file_line_col_range_filename();
        let name = file.as_string_ref().to_raw();
        // SAFETY: the context owns the name's bytes, which need not be UTF-8.
        let bytes = unsafe { std::slice::from_raw_parts(name.data.cast::<u8>(), name.length) };
        (String::from_utf8_lossy(bytes).into_owned(), location.file_line_col_range_start_line() as u32)
    }
}

impl<'m> Ssa<'m> {
    pub fn ty(self) -> Type<'m> {
        self.0.r#type()
    }

    /// The operation that has this value as a result.
    pub fn definition(self) -> Option<Node<'m>> {
        OperationResult::try_from(self.0).ok().map(|result| Node(result.owner()))
    }

    pub fn defined_by(self, name: &str) -> Option<Node<'m>> {
        self.definition().filter(|node| node.name() == name)
    }

    /// The value before flang converted it to the type of a runtime routine's argument.
    pub fn unconverted(self) -> Self {
        self.defined_by("fir.convert").map_or(self, |conversion| conversion.operand(0))
    }

    /// The operation that defines this value, or that holds the block whose argument it is.
    pub fn owner(self) -> Option<Node<'m>> {
        // SAFETY: a value that is not a result is a block's argument, and the block is alive.
        let holder = || unsafe {
            Operation::from_option_raw(c::mlirBlockGetParentOperation(c::mlirBlockArgumentGetOwner(self.0.to_raw())))
        };
        self.definition().or_else(|| holder().map(Node))
    }

    /// Which result or argument this is.
    pub fn position(self) -> usize {
        let result = OperationResult::try_from(self.0).map(|result| result.result_number());
        result.or_else(|_| BlockArgument::try_from(self.0).map(|argument| argument.argument_number())).unwrap_or(0)
    }

    /// The operation behind each use.
    pub fn users(self) -> impl Iterator<Item = Node<'m>> {
        let present = |using: c::MlirOpOperand| Some(using).filter(|using| !using.ptr.is_null());
        // SAFETY: the value is alive, and so is each use in its list.
        unsafe {
            successors(present(c::mlirValueGetFirstUse(self.0.to_raw())), move |&using| {
                present(c::mlirOpOperandGetNextUse(using))
            })
            .map(|using| Node(Operation::from_raw(c::mlirOpOperandGetOwner(using))))
        }
    }
}
