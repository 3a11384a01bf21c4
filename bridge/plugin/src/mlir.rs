//! Handles for reading and editing flang's module, over melior and the parts of MLIR's C API that it leaves out.
//!
//! Every `unsafe` block here rests on one rule: a handle is used only while the entry point that received the module
//! is running, and not after what it names has been erased.

use std::ffi::c_void;
use std::iter::successors;

use itertools::Itertools;
use melior::StringRef;
use melior::ir::attribute::{ArrayAttribute, DenseI32ArrayAttribute, FlatSymbolRefAttribute, StringAttribute};
use melior::ir::operation::{OperationBuilder, OperationLike, OperationPrintingFlags, OperationResult};
use melior::ir::{
    Attribute, AttributeLike, BlockLike, BlockRef, Location, Module, OperationRef, RegionLike, Type, TypeLike,
    ValueLike,
};
use mlir_sys as sys;

use crate::diagnostics::Place;

#[derive(Clone, Copy)]
pub struct Op(pub OperationRef<'static, 'static>);

#[derive(Clone, Copy, PartialEq)]
pub struct Value(pub melior::ir::Value<'static, 'static>);

#[derive(Clone, Copy)]
pub struct Block(BlockRef<'static, 'static>);

/// melior's own comparison is of contents.
impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl PartialEq for Block {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Op {
    /// # Safety
    /// `pointer` is an `mlir::Operation`, and the module's rule holds for it.
    pub unsafe fn from_pointer(pointer: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { OperationRef::from_raw(sys::MlirOperation { ptr: pointer }) })
    }

    pub fn id(self) -> usize {
        self.raw().ptr as usize
    }

    fn raw(self) -> sys::MlirOperation {
        self.0.to_raw()
    }

    fn context(self) -> sys::MlirContext {
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationGetContext(self.raw()) }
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

    /// The operands of one clause, by its position in the operation's definition.
    pub fn operand_group(self, group: usize) -> Vec<Value> {
        let sizes = self.0.attribute("operandSegmentSizes").and_then(DenseI32ArrayAttribute::try_from);
        let sizes = sizes.expect("the operation has groups of operands");
        let size = |group| sizes.element(group).expect("the operation has this group") as usize;
        self.operands().into_iter().skip((0..group).map(size).sum()).take(size(group)).collect()
    }

    /// Replaces the operands of one clause.
    pub fn set_operand_group(self, group: usize, operands: &[Value]) {
        let count = self.attribute("operandSegmentSizes").unwrap_or_default().split(',').count();
        let mut groups = (0..count).map(|group| self.operand_group(group)).collect_vec();
        groups[group] = operands.to_vec();
        self.set_operands(&groups.concat());
        self.set_attribute("operandSegmentSizes", &format!("array<i32: {}>", groups.iter().map(Vec::len).join(", ")));
    }

    pub fn replace_operand(self, old: Value, new: Value) {
        self.set_operands(
            &self.operands().into_iter().map(|value| if value == old { new } else { value }).collect_vec(),
        );
    }

    pub fn results(self) -> Vec<Value> {
        self.0.results().map(|result| Value(result.into())).collect()
    }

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
        // SAFETY: the module's rule, and it is a string.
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

    /// Whether an attribute that lists flags has this one.
    pub fn has_flag(self, attribute: &str, flag: &str) -> bool {
        let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
        self.attribute(attribute).is_some_and(|flags| flags.split(is_separator).contains(&flag))
    }

    pub fn place(self) -> Place {
        let mut location = self.0.location();
        // An included line is fused with the lines that include it, and comes first.
        while location.is_fused() && location.fused_num_locations() > 0 {
            location = location.fused_location(0);
        }
        if !location.is_file_line_col_range() {
            return Place::default();
        }
        let name = location.file_line_col_range_filename();
        let name = name.as_string_ref().to_raw();
        // SAFETY: the context owns these bytes, which need not be UTF-8.
        let name = unsafe { std::slice::from_raw_parts(name.data.cast(), name.length) };
        Place {
            file: String::from_utf8_lossy(name).into_owned(),
            line: location.file_line_col_range_start_line() as u32,
            column: location.file_line_col_range_start_column() as u32,
        }
    }

    pub fn block(self) -> Block {
        Block(self.0.block().expect("the operation is in a block"))
    }

    /// Innermost first.
    pub fn ancestors(self) -> impl Iterator<Item = Op> {
        successors(self.0.parent_operation(), OperationLike::parent_operation).map(Op)
    }

    pub fn is_inside(self, other: Op) -> bool {
        self.ancestors().contains(&other)
    }

    /// The operation after this one, which is not a terminator.
    pub fn next(self) -> Op {
        self.onwards().nth(1).expect("a terminator follows")
    }

    /// The blocks that a terminator may jump to.
    pub fn successors(self) -> Vec<Block> {
        // SAFETY: the module's rule.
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

    /// This operation and all inside it, in the order of the text.
    pub fn walk(self) -> Vec<Op> {
        unsafe extern "C" fn add(op: sys::MlirOperation, found: *mut c_void) -> sys::MlirWalkResult {
            // SAFETY: the module's rule, and `found` is the vector below.
            unsafe { (*found.cast::<Vec<Op>>()).push(Op::from_pointer(op.ptr)) };
            sys::MlirWalkResult_MlirWalkResultAdvance
        }
        let mut found = Vec::new();
        let order = sys::MlirWalkOrder_MlirWalkPreOrder;
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationWalk(self.raw(), Some(add), (&raw mut found).cast(), order) };
        found
    }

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

    pub fn set_attribute(self, name: &str, text: &str) {
        let attribute = self.parse_attribute(text);
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationSetAttributeByName(self.raw(), StringRef::new(name).to_raw(), attribute.to_raw()) }
    }

    pub fn remove_attribute(self, name: &str) {
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationRemoveAttributeByName(self.raw(), StringRef::new(name).to_raw()) };
    }

    /// A type's full text. MLIR prints a derived type without its components where it is inside itself.
    pub fn spell_out(self, ty: &str) -> String {
        // SAFETY: the module's rule.
        let parsed =
            with_c_string(ty, |text| unsafe { Type::from_option_raw(sys::mlirTypeParseGet(self.context(), text)) });
        parsed.unwrap_or_else(|| panic!("{ty} is not a type")).to_string()
    }

    fn parse_attribute(self, text: &str) -> Attribute<'static> {
        // SAFETY: the module's rule.
        let parsed = with_c_string(text, |text| unsafe {
            Attribute::from_option_raw(sys::mlirAttributeParseGet(self.context(), text))
        });
        parsed.unwrap_or_else(|| panic!("{text} is not an attribute"))
    }

    pub fn set_operands(self, values: &[Value]) {
        let raw = values.iter().map(|value| value.raw()).collect_vec();
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationSetOperands(self.raw(), raw.len() as isize, raw.as_ptr()) }
    }

    pub fn move_before(self, other: Op) {
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationMoveBefore(self.raw(), other.raw()) }
    }

    /// Replaces the first region's blocks with those of `other`.
    pub fn take_body(self, other: Op) {
        // SAFETY: the module's rule, and both have a region.
        unsafe {
            sys::mlirRegionTakeBody(
                sys::mlirOperationGetRegion(self.raw(), 0),
                sys::mlirOperationGetRegion(other.raw(), 0),
            );
        }
    }

    /// Gives the first region, which is empty, a block that holds only a terminator of this name.
    pub fn add_body(self, terminator: &str) -> Block {
        let terminator = OperationBuilder::new(terminator, self.0.location()).build().expect("it has no results");
        let block = self.0.first_region().expect("it has a region").append_block(melior::ir::Block::new(&[]));
        block.append_operation(terminator);
        self.body()
    }

    pub fn erase(self) {
        assert!(self.results().iter().all(|result| !result.is_used()), "{} is still in use", self.name());
        // SAFETY: the module's rule, and nothing uses the results.
        unsafe { sys::mlirOperationDestroy(self.raw()) }
    }

    /// Inserts an operation with no results before this one. Attributes are in MLIR's syntax.
    pub fn insert(self, name: &str, operands: &[Value], attributes: &[(&str, &str)]) -> Op {
        self.build(OperationBuilder::new(name, self.0.location()), operands, attributes)
    }

    /// As `insert`, with one result of the type of `model`.
    pub fn insert_with_result(
        self,
        name: &str,
        operands: &[Value],
        attributes: &[(&str, &str)],
        model: Value,
    ) -> Value {
        let builder = OperationBuilder::new(name, self.0.location()).add_results(&[model.0.r#type()]);
        self.build(builder, operands, attributes).result()
    }

    fn build(self, builder: OperationBuilder<'static>, operands: &[Value], attributes: &[(&str, &str)]) -> Op {
        let built = builder.add_operands(&operands.iter().map(|value| value.0).collect_vec()).build();
        let op = Op(self.block().0.insert_operation_before(self.0, built.expect("no result type is inferred")));
        attributes.iter().for_each(|(name, text)| op.set_attribute(name, text));
        op
    }

    pub fn insert_copy_of(self, model: Op) -> Op {
        Op(self.block().0.insert_operation_before(self.0, (*model.0).clone()))
    }

    /// Inserts operations, given as text, before this one and at its source location. Returns the last.
    /// The text calls `values` by their names.
    pub fn splice(self, values: &[(&str, Value)], text: &str) -> Op {
        let parameters = values.iter().map(|(name, value)| format!("%{name}: {}", value.ty())).join(", ");
        let module = self.parse(&format!("func.func @snippet({parameters}) {{\n{text}\nreturn\n}}"));
        let body = first_in(&module).body();
        for (parameter, (_, value)) in body.arguments().into_iter().zip(values) {
            parameter.replace_with(*value);
        }
        self.adopt(&body.statements())
    }

    /// Inserts functions and globals, given as text, before this member of the module. Returns the last.
    pub fn splice_symbols(self, text: &str, location_of: Op) -> Op {
        let module = self.parse(text);
        let symbols = first_in(&module).block().operations();
        let last = self.adopt(&symbols);
        symbols.iter().for_each(|symbol| symbol.relocate(location_of.0.location()));
        last
    }

    fn parse(self, text: &str) -> Module<'static> {
        // SAFETY: the module's rule.
        let parsed = with_c_string(text, |text| unsafe {
            Module::from_option_raw(sys::mlirModuleCreateParse(self.context(), text))
        });
        parsed.unwrap_or_else(|| panic!("generated code does not parse: {text:.2000}"))
    }

    fn adopt(self, operations: &[Op]) -> Op {
        for op in operations {
            op.relocate(self.0.location());
            op.move_before(self);
        }
        *operations.last().expect("the text has an operation")
    }

    pub fn take_location(self, other: Op) {
        // SAFETY: the module's rule.
        unsafe { sys::mlirOperationSetLocation(self.raw(), other.0.location().to_raw()) }
    }

    fn relocate(self, location: Location) {
        for op in self.walk() {
            // SAFETY: the module's rule.
            unsafe { sys::mlirOperationSetLocation(op.raw(), location.to_raw()) }
        }
    }
}

/// MLIR's lexer reads up to a NUL.
fn with_c_string<T>(text: &str, parse: impl FnOnce(sys::MlirStringRef) -> T) -> T {
    parse(StringRef::new(&format!("{text}\0")[..text.len()]).to_raw())
}

fn first_in(module: &Module<'static>) -> Op {
    let first = module.body().first_operation().expect("the text has an operation");
    // SAFETY: callers move what they keep out of the module before it is dropped.
    unsafe { Op::from_pointer(first.to_raw().ptr) }
}

impl Block {
    pub fn id(self) -> usize {
        self.0.to_raw().ptr as usize
    }

    pub fn operations(self) -> Vec<Op> {
        successors(self.0.first_operation(), OperationLike::next_in_block).map(Op).collect()
    }

    /// The operations without the terminator.
    pub fn statements(self) -> Vec<Op> {
        let mut operations = self.operations();
        operations.pop();
        operations
    }

    pub fn first(self) -> Op {
        Op(self.0.first_operation().expect("the block is not empty"))
    }

    pub fn terminator(self) -> Op {
        Op(self.0.terminator().expect("the block has a terminator"))
    }

    pub fn arguments(self) -> Vec<Value> {
        let argument = |index| self.0.argument(index).expect("the index is in range");
        (0..self.0.argument_count()).map(|index| Value(argument(index).into())).collect()
    }

    pub fn insert_argument_like(self, position: usize, model: Value) -> Value {
        let (ty, location) = (model.0.r#type().to_raw(), model.0.location().to_raw());
        // SAFETY: the module's rule.
        Value(unsafe {
            melior::ir::Value::from_raw(sys::mlirBlockInsertArgument(self.0.to_raw(), position as isize, ty, location))
        })
    }

    /// Erases an argument, and gives its users `replacement`.
    pub fn replace_argument(self, argument: Value, replacement: Value) {
        let position = self.arguments().iter().position(|own| *own == argument).expect("the block has this argument");
        argument.replace_with(replacement);
        // SAFETY: the module's rule, and nothing uses the argument.
        unsafe { sys::mlirBlockEraseArgument(self.0.to_raw(), position as u32) }
    }
}

impl Value {
    fn raw(self) -> sys::MlirValue {
        self.0.to_raw()
    }

    pub fn id(self) -> usize {
        self.raw().ptr as usize
    }

    /// The type in MLIR's syntax: FIR's types have no C API.
    pub fn ty(self) -> String {
        self.0.r#type().to_string()
    }

    /// None for a block's argument.
    pub fn definition(self) -> Option<Op> {
        let result = OperationResult::try_from(self.0).ok()?;
        // SAFETY: the module's rule.
        Some(unsafe { Op::from_pointer(result.owner().to_raw().ptr) })
    }

    /// The operation that defines it, or whose block has it as an argument.
    pub fn owner(self) -> Op {
        // SAFETY: the module's rule, and a value that no operation defines is a block's argument.
        self.definition().unwrap_or_else(|| unsafe {
            Op::from_pointer(sys::mlirBlockGetParentOperation(sys::mlirBlockArgumentGetOwner(self.raw())).ptr)
        })
    }

    /// The value of an integer constant, through conversions.
    pub fn integer(self) -> Option<i64> {
        let op = self.definition()?;
        match op.name() {
            "fir.convert" => op.operand(0).integer(),
            "arith.constant" => op.attribute("value")?.split(' ').next()?.parse().ok(),
            _ => None,
        }
    }

    /// Converts a number, a logical or an address, ahead of `before`.
    pub fn converted(self, ty: &str, before: Op) -> Value {
        before.splice(&[("value", self)], &format!("%new = fir.convert %value : ({}) -> {ty}", self.ty())).result()
    }

    pub fn users(self) -> impl Iterator<Item = Op> {
        let present = |operand: sys::MlirOpOperand| (!operand.ptr.is_null()).then_some(operand);
        // SAFETY: the module's rule; callers do not edit while they iterate.
        unsafe {
            successors(present(sys::mlirValueGetFirstUse(self.raw())), move |operand| {
                present(sys::mlirOpOperandGetNextUse(*operand))
            })
            .map(|operand| Op::from_pointer(sys::mlirOpOperandGetOwner(operand).ptr))
        }
    }

    pub fn is_used(self) -> bool {
        self.users().next().is_some()
    }

    /// Replaces its uses by the operations inside `construct`.
    pub fn replace_inside(self, construct: Op, other: Value) {
        let users = self.users().filter(|user| user.is_inside(construct) && Some(*user) != other.definition());
        users.collect_vec().into_iter().for_each(|user| user.replace_operand(self, other));
    }

    pub fn replace_with(self, other: Value) {
        // SAFETY: the module's rule.
        unsafe { sys::mlirValueReplaceAllUsesOfWith(self.raw(), other.raw()) }
    }
}

/// `T` from the text `wrapper<T>`.
pub fn unwrap_type<'t>(ty: &'t str, wrapper: &str) -> Option<&'t str> {
    let inner = ty.strip_prefix(wrapper)?.strip_prefix('<')?.strip_suffix('>')?;
    Some(inner.strip_suffix(", volatile").unwrap_or(inner))
}

/// Whether a type is one number or logical.
pub fn is_intrinsic_scalar(ty: &str) -> bool {
    !ty.starts_with('!') || ty.starts_with("!fir.logical")
}

pub fn pointee(ty: &str) -> Option<&str> {
    unwrap_type(ty, "!fir.ref").or_else(|| unwrap_type(ty, "!fir.ptr"))
}
