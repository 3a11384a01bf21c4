//! Tells the runtime of a file's `declare target` variables, and of what it `requires`, when the program starts.

use std::collections::HashMap;

use melior::ir::operation::OperationLike;

use super::calls::{Call, Kind};
use super::items::{Flags, Item};
use crate::mlir::Op;
use crate::region::unmangle;
use crate::runtime::Runtime;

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

fn defined(module: Op) -> impl Iterator<Item = Op> {
    let is_defined = |op: &Op| op.is("fir.global") && (!op.blocks(0).is_empty() || op.0.has_attribute("initVal"));
    module.body().operations().into_iter().filter(is_defined)
}

/// Those that this file defines. Constants are the same everywhere.
pub fn declared_globals(module: Op) -> Vec<Op> {
    defined(module).filter(|op| is_declared(*op) && op.attribute("constant").is_none()).collect()
}

/// Whether each global is `declare target`, by symbol, where this file tells. Any file may declare a common block so.
pub fn known(module: Op) -> HashMap<String, bool> {
    let known = defined(module).filter(|op| is_declared(*op) || op.string("linkName") != Some("common"));
    known.filter_map(|global| Some((global.attribute("symref")?, is_declared(global)))).collect()
}

/// The runtime drops the device's copies of any variables that were declared first.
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

pub fn declare(globals: &[Op], runtime: &mut Runtime) {
    let Some(first) = globals.first() else { return };
    let end = first.splice_symbols(CONSTRUCTOR, *first).body().terminator();
    let mut directive = Call::default();
    for global in globals {
        let [symbol, ty] = ["symref", "type"].map(|name| global.attribute(name).expect("a global has it"));
        let address = end.splice(&[], &format!("%address = fir.address_of({symbol}) : !fir.ref<{ty}>")).result();
        let flags = if global.has_flag("omp.declare_target", "link") { Flags::LINK } else { Flags::TO };
        directive.items.0.push(Item::whole(address, unmangle(global.string("sym_name").unwrap_or_default()), flags));
    }
    directive.begin(Kind::Declare, &[], runtime, end);
}
