//! A file's `declare target` variables and its `requires` directive. Constructors tell the runtime of both when the
//! program starts.

use std::collections::{HashMap, HashSet};

use fxla_abi::MapFlags;
use fxla_fir::Op;
use fxla_fir::names::unmangle;

use super::calls::{Call, DirectiveKind};
use super::items::Item;
use crate::runtime::Runtime;

/// The attribute that the front end puts on a module variable whose own module says `declare target`.
const MARK: &str = "fxla.declared";

const CONSTRUCTOR: &str = r#"
    llvm.func internal @fxla.start() {
      fir.call @fxla.declare() : () -> ()
      llvm.return
    }
    llvm.mlir.global_ctors ctors = [@fxla.start], priorities = [65535 : i32], data = [#llvm.zero]
    func.func private @fxla.declare() attributes {llvm.linkage = #llvm.linkage<internal>} { return }"#;

fn is_declared(global: Op) -> bool {
    global.attribute("omp.declare_target").is_some() && !global.has_flag("omp.declare_target", "host")
}

/// Whether [`find_device_copies`] redirects the uses of a global. That is right only if every file that can name the
/// global knows it to be `declare target`.
fn is_found_by_offset(global: Op) -> bool {
    let is_modules = global.string("sym_name").is_some_and(|symbol| symbol.starts_with("_QM") && !symbol.contains('F'));
    let is_variable = global.is("fir.global") && global.attribute("constant").is_none();
    is_variable && (global.attribute(MARK).is_some() || is_declared(global) && !is_modules)
}

/// Makes each procedure that names a `declare target` variable use the device's copy while running for a target region.
/// The code adds an offset to the host's address, so that flang still knows which variable an address lies in.
pub fn find_device_copies(module: Op) {
    let members = module.body().operations();
    let globals = members.iter().copied().filter(|op| is_found_by_offset(*op));
    let symbols: HashSet<&str> = globals.filter_map(|global| global.string("sym_name")).collect();
    members.iter().for_each(|op| op.remove_attribute(MARK));
    let is_procedure =
        |op: &&Op| op.is("func.func") && !matches!(op.string("sym_name"), Some("fxla.declare" | "_QQmain"));
    let procedures = members.iter().filter(is_procedure).filter(|_| !symbols.is_empty());
    let names_declared = |op: &Op| op.string("symbol").is_some_and(|symbol| symbols.contains(symbol));
    let uses: Vec<Op> =
        procedures.flat_map(|function| function.find_all("fir.address_of")).filter(names_declared).collect();
    let Some(first) = uses.first() else { return };
    let declarations = "fir.global @fxla_pinned_globals target : i32
                        func.func private @fxla_device_offset(i64) -> i64 attributes {fir.runtime}";
    members[0].splice_symbols(declarations, *first);

    for address in uses.into_iter().map(Op::result) {
        let users: Vec<Op> = address.users().collect();
        let ty = address.ty();
        let text = format!(
            "%counter = fir.address_of(@fxla_pinned_globals) : !fir.ref<i32>
             %count = fir.load %counter : !fir.ref<i32>
             %none = arith.constant 0 : i32
             %may_be_on_device = arith.cmpi ne, %count, %none : i32
             %offset = fir.if %may_be_on_device -> i64 {{
               %word = fir.convert %address : ({ty}) -> i64
               %found = fir.call @fxla_device_offset(%word) : (i64) -> i64
               fir.result %found : i64
             }} else {{
               %zero = arith.constant 0 : i64
               fir.result %zero : i64
             }}
             %bytes = fir.convert %address : ({ty}) -> !fir.ref<!fir.array<?xi8>>
             %start = fir.coordinate_of %bytes, %offset : (!fir.ref<!fir.array<?xi8>>, i64) -> !fir.ref<i8>
             %copy = fir.convert %start : (!fir.ref<i8>) -> {ty}"
        );
        let copy = address.owner().next().splice(&[("address", address)], &text).result();
        users.into_iter().for_each(|user| user.replace_operand(address, copy));
    }
}

fn defined(module: Op) -> impl Iterator<Item = Op> {
    let is_defined = |op: &Op| op.is("fir.global") && (!op.blocks(0).is_empty() || op.has_attribute("initVal"));
    module.body().operations().into_iter().filter(is_defined)
}

/// The `declare target` variables that this file defines. Constants are left out, being the same on every device.
pub fn declared_globals(module: Op) -> Vec<Op> {
    defined(module).filter(|op| is_declared(*op) && op.attribute("constant").is_none()).collect()
}

/// Whether each global is `declare target`, by symbol, for the globals of which this file can tell. An undeclared
/// common block is left out, since another file may declare it.
pub fn known(module: Op) -> HashMap<&'static str, bool> {
    let known = defined(module).filter(|op| is_declared(*op) || op.string("linkName") != Some("common"));
    known.filter_map(|global| Some((global.string("sym_name")?, is_declared(global)))).collect()
}

/// Adds a constructor for `requires unified_shared_memory`. If another file's variables were declared earlier, the
/// runtime drops their device copies.
pub fn announce_requirements(module: Op) {
    const CONSTRUCTOR: &str = "
        llvm.func @fxla_require_unified_memory()
        llvm.mlir.global_ctors ctors = [@fxla.require], priorities = [101 : i32], data = [#llvm.zero]
        llvm.func internal @fxla.require() {
          llvm.call @fxla_require_unified_memory() : () -> ()
          llvm.return
        }";
    if module.has_flag("omp.requires", "unified_shared_memory")
        && let Some(first) = module.body().operations().first()
    {
        first.splice_symbols(CONSTRUCTOR, *first);
    }
}

/// Adds the constructor that tells the runtime of these `declare target` variables.
pub fn declare(globals: &[Op], runtime: &mut Runtime) {
    let Some(first) = globals.first() else { return };
    let end = first.splice_symbols(CONSTRUCTOR, *first).body().terminator();
    let mut directive = Call::default();
    for global in globals {
        let [symbol, ty] = ["symref", "type"].map(|name| global.attribute(name).expect("a global has it"));
        let address = end.splice(&[], &format!("%address = fir.address_of({symbol}) : !fir.ref<{ty}>")).result();
        let mut flags = if global.has_flag("omp.declare_target", "link") { MapFlags::LINK } else { MapFlags::TO };
        flags.set(MapFlags::IS_FOUND_BY_OFFSET, is_found_by_offset(*global));
        directive.items.0.push(Item::whole(address, unmangle(global.string("sym_name").unwrap_or_default()), flags));
    }
    directive.begin(DirectiveKind::Declare, &[], runtime, end);
}
