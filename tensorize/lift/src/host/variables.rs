//! Hands a kernel its variables, each as one pointer.

use fxla_fir::types::Form;

use super::components::describe_component;
use super::root::Root;
use super::writer::Writer;
use crate::fir::{Node, Ssa};

const POINTER: &str = "!fir.llvm_ptr<i8>";

/// Writes the code behind `Lifted::emit_variables`.
pub fn pass_variables(roots: &[Option<Root>], before: Node, slots_before: Node) -> Vec<Ssa> {
    let mut writer = Writer::before(before);
    let slots = Writer::before(slots_before);
    for root in roots.iter().flatten().filter(|root| root.allocates) {
        let descriptor = writer.reach(root).0;
        writer.allocate_scalar(descriptor);
    }
    let null = |writer: &Writer| writer.value("fir.zero_bits", &[], POINTER);
    let if_present = |writer: &mut Writer, root: &Root| {
        let (value, shape) = writer.reach(root);
        if !root.optional {
            return pointer(writer, &slots, root, value, shape);
        }
        let present = writer.value("fir.is_present", &[value], "i1");
        writer.choose(present, POINTER, |writer| pointer(writer, &slots, root, value, shape), null)
    };
    let if_needed = |root: &Root| {
        if root.loops.is_empty() {
            return if_present(&mut writer, root);
        }
        let needed = writer.all_run(&root.loops);
        writer.choose(needed, POINTER, |inner| if_present(&mut Writer::before(inner.before), root), null)
    };
    roots.iter().flatten().map(if_needed).collect()
}

/// The pointer for a variable that is present. `slots` writes where stack memory can be reserved.
fn pointer(writer: &Writer, slots: &Writer, root: &Root, value: Ssa, shape: Option<Ssa>) -> Ssa {
    let in_memory = |value: Ssa| {
        let slot = slots.slot(&value.ty());
        writer.store(value, slot);
        slot
    };
    let address = match (root.ty.form, root.ty.rank()) {
        _ if !root.path.is_empty() => describe_component(writer, slots, root, value),
        (Form::Value, _) => in_memory(match &*value.ty() {
            "index" => writer.convert(value, "i64"),
            "i1" => writer.convert(value, "i8"),
            _ => value,
        }),
        (Form::Address, 0) | (Form::DescriptorAddress, 1..) => value,
        (Form::Descriptor, 0) => writer.base_address(value),
        (Form::DescriptorAddress, 0) => writer.base_address(writer.load(value)),
        (Form::Descriptor, 1..) => in_memory(value),
        (Form::Address, 1..) => in_memory(writer.describe(value, shape, &root.ty)),
    };
    writer.convert(address, POINTER)
}
