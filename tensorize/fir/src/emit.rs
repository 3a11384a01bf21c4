//! Small pieces of FIR that many rewrites need. Each function inserts its code ahead of the operation `before`.

use crate::handles::{Op, Value};
use crate::operands::{DECLARE_LENGTHS, DECLARE_SHAPE};
use crate::types::{loaded, pointee};

pub fn load(address: Value, before: Op) -> Value {
    let ty = address.ty();
    before.insert_with_results("fir.load", &[address], &[], &[loaded(&ty).expect("the value is an address")]).result()
}

pub fn store(value: Value, address: Value, before: Op) {
    before.insert("fir.store", &[value, address], &[]);
}

/// Copies the value at one address to another.
pub fn copy(from: Value, to: Value, before: Op) {
    store(load(from, before), to, before);
}

/// Whether `test` holds, and so does `condition` if there is one.
pub fn and_condition(test: Value, condition: Option<Value>, before: Op) -> Value {
    let both = |clause| before.splice(&[("test", test), ("clause", clause)], "%both = arith.andi %test, %clause : i1");
    condition.map_or(test, |clause| both(clause).result())
}

/// Casts an address or a descriptor to the type `wanted`, unless it has that type already.
pub fn convert(address: Value, wanted: &str, before: Op) -> Value {
    let given = address.ty();
    let cast = match given.ends_with(", volatile>") == wanted.ends_with(", volatile>") {
        _ if given == wanted => return address,
        _ if given.starts_with("!fir.box<") && pointee(wanted).is_some() => "fir.box_addr",
        true => "fir.convert",
        false => "fir.volatile_cast",
    };
    before.splice(&[("address", address)], &format!("%cast = {cast} %address : ({given}) -> {wanted}")).result()
}

/// The address of a new copy of a declared scalar. An absent scalar stays absent.
pub fn copy_scalar(declaration: Op, address: Value, before: Op) -> Value {
    let ty = address.ty();
    let scalar = pointee(&ty).expect("a scalar is passed by address");
    let slot = before.splice(&[], &format!("%slot = fir.alloca {scalar}")).result();
    let copy = convert(slot, &ty, before);
    if !declaration.declares("optional") {
        store(load(address, before), copy, before);
        return copy;
    }
    let text = format!(
        "%present = fir.is_present %address : ({ty}) -> i1
         fir.if %present {{
           %value = fir.load %address : {ty}
           fir.store %value to %copy : {ty}
         }}
         %optional = arith.select %present, %copy, %address : {ty}"
    );
    before.splice(&[("address", address), ("copy", copy)], &text).result()
}

/// Declares the same variable at another address. `import` maps each operand of the shape and length to a value that is
/// visible at `before`.
pub fn redeclare(declaration: Op, address: Value, before: Op, mut import: impl FnMut(Value) -> Value) -> Op {
    let [shape, lengths] = [DECLARE_SHAPE, DECLARE_LENGTHS]
        .map(|group| declaration.operand_group(group).into_iter().map(&mut import).collect());
    let copy = before.insert_copy_of(declaration);
    // The last two groups, left empty, would tie the copy to the procedure's dummy arguments and to a common block.
    for (group, operands) in [vec![address], shape, lengths, Vec::new(), Vec::new()].iter().enumerate() {
        copy.set_operand_group(group, operands);
    }
    copy.remove_attribute("dummy_arg_no");
    copy.set_attribute("storage_offset", "0 : ui64");
    copy
}
