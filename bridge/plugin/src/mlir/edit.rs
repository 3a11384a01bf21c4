//! Inserts, moves, changes and erases operations.

use itertools::Itertools;
use melior::StringRef;
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::{AttributeLike, BlockLike, RegionLike, ValueLike};
use mlir_sys as sys;

use super::{Block, Op, Value};

impl Op {
    pub fn set_operands(self, values: &[Value]) {
        let raw = values.iter().map(|value| value.raw()).collect_vec();
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationSetOperands(self.raw(), raw.len() as isize, raw.as_ptr()) }
    }

    /// Replaces the operands of one group, by the group's position in the operation's definition.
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

    /// `text` is in MLIR's syntax.
    pub fn set_attribute(self, name: &str, text: &str) {
        let attribute = self.parse_attribute(text);
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationSetAttributeByName(self.raw(), StringRef::new(name).to_raw(), attribute.to_raw()) }
    }

    pub fn remove_attribute(self, name: &str) {
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationRemoveAttributeByName(self.raw(), StringRef::new(name).to_raw()) };
    }

    /// Gives this operation, but not the operations inside it, the source location of `other`.
    pub fn take_location(self, other: Op) {
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationSetLocation(self.raw(), other.0.location().to_raw()) }
    }

    pub fn move_before(self, other: Op) {
        // SAFETY: the handle rule.
        unsafe { sys::mlirOperationMoveBefore(self.raw(), other.raw()) }
    }

    /// Replaces the first region's blocks with those of `other`.
    pub fn take_body(self, other: Op) {
        // SAFETY: the handle rule, and both have a region.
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
        // SAFETY: the handle rule, and nothing uses the results.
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

    /// Inserts a deep copy of `model` before this operation.
    pub fn insert_copy_of(self, model: Op) -> Op {
        Op(self.block().0.insert_operation_before(self.0, (*model.0).clone()))
    }
}
