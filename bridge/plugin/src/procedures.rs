//! Embeds the kernel of each pure procedure in the procedure's own object file, where callers in other files find the
//! kernel at run time. A caller cannot keep a copy, since a `.mod` file does not change when a procedure's body does.

use std::collections::HashMap;

use fxla_fir::Op;
use fxla_lift::{Lifted, Lifter};
use itertools::Itertools;

use crate::options::Options;
use crate::panics::contain;
use crate::runtime::{POINTER, Runtime, record_symbol};

/// The pure procedures that the module defines and other files may call.
pub fn find(module: Op) -> Vec<Op> {
    let is_exported = |op: &Op| {
        op.is("func.func")
            && op.has_flag("fir.proc_attrs", "pure")
            && op.attribute("llvm.linkage").is_none()
            && !op.blocks(0).is_empty()
    };
    module.body().operations().into_iter().filter(is_exported).collect()
}

/// Adds the runtime's `Record` for each procedure: its kernel, or the reason why it has none. No record refers to a
/// symbol of the runtime. A record takes as few operations as it can, since flang's time grows with their number.
pub fn embed(procedures: &[Op], lifter: &Lifter, options: Options, runtime: &mut Runtime) {
    let mut suppliers = HashMap::new();
    let mut records = String::new();
    for &procedure in procedures {
        let symbol = record_symbol(procedure.string("sym_name").unwrap_or_default());
        records += &match contain(|| lifter.lift_procedure(procedure)).flatten() {
            Ok(mut lifted) => {
                lifted.kernel.contract = options.contract;
                let variables = add_supplier(&lifted, &mut suppliers, runtime);
                record(&symbol, variables, lifted.kernel.callees_to_link(), &lifted.kernel.encode(), runtime)
            }
            Err(reason) => record(&symbol, None, &[], reason.as_bytes(), runtime),
        };
    }
    if !records.is_empty() {
        runtime.add_symbols(&records);
    }
}

/// The text of a record's global. `variables` is code that defines `%variables`.
fn record(symbol: &str, variables: Option<String>, callees: &[String], kernel: &[u8], runtime: &mut Runtime) -> String {
    let escaped =
        |bytes: &[u8]| bytes.iter().format_with("", |byte, write| write(&format_args!("\\{byte:02X}"))).to_string();
    let counts = [callees.len(), kernel.len()].map(|count| (count as u64).to_ne_bytes());
    let tail = [counts.as_flattened(), kernel].concat();
    let length = tail.len();
    let tail = escaped(&tail);
    let callees = (!callees.is_empty()).then(|| runtime.records(callees));
    if variables.is_none() && callees.is_none() {
        let nulls = escaped(&[0; 2 * size_of::<usize>()]);
        return format!("llvm.mlir.global external constant {symbol}(\"{nulls}{tail}\") {{alignment = 8 : i64}}\n");
    }
    let tail_type = format!("!fir.char<1,{length}>");
    let ty = format!("tuple<{POINTER}, {POINTER}, {tail_type}>");
    let tail = Some(format!("%tail = fir.string_lit \"{tail}\"({length}) : {tail_type}"));
    let fields = [("variables", POINTER, variables), ("callees", POINTER, callees), ("tail", &tail_type, tail)];
    let mut text = format!("%with_nothing = fir.zero_bits {ty}\n");
    let mut last = "nothing";
    for (at, (name, field_type, definition)) in fields.into_iter().enumerate() {
        let Some(definition) = definition else { continue };
        text += &format!(
            "{definition}
             %with_{name} = fir.insert_value %with_{last}, %{name}, [{at} : index] : ({ty}, {field_type}) -> {ty}\n"
        );
        last = name;
    }
    format!("fir.global {symbol} constant : {ty} {{ {text} fir.has_value %with_tail : {ty} }}\n")
}

/// Adds a *supplier*, the function that hands the runtime the module variables that a procedure reads, and returns code
/// that defines `%variables` as its address. `None` if the procedure reads none. Procedures that read the same
/// variables share a supplier: `suppliers` maps each one's text to its name.
fn add_supplier(lifted: &Lifted, suppliers: &mut HashMap<String, String>, runtime: &Runtime) -> Option<String> {
    lifted.kernel.variables().next()?;
    let receiver = format!("({POINTER}, {POINTER}) -> ()");
    let function = runtime.add_symbols(&format!(
        "func.func private @fxla.variables(%receive: {receiver}, %context: {POINTER})
             attributes {{llvm.linkage = #llvm.linkage<internal>}} {{
           fir.call %receive(%context, %context) : {receiver}
           return
         }}"
    ));
    let call = function.body().first();
    let variables = lifted.emit_variables(call, call);
    call.set_operands(&[call.operand(0), call.operand(1), Runtime::list(&variables, call, call)]);
    let fresh = format!("fxla.variables.{}", suppliers.len());
    let name = suppliers.entry(function.text()).or_insert_with(|| fresh.clone());
    if *name == fresh {
        function.set_attribute("sym_name", &format!("\"{name}\""));
    } else {
        function.erase();
    }
    let ty = format!("({receiver}, {POINTER}) -> ()");
    Some(format!(
        "%supplier = fir.address_of(@{name}) : {ty}
         %variables = fir.convert %supplier : ({ty}) -> {POINTER}"
    ))
}
