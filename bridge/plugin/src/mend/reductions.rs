//! flang gives the recipes for `reduce` on `do concurrent` and for OpenMP's `reduction` the same names. In a file with
//! both, it then finds neither again, and writes a new one for each loop.

use std::collections::HashSet;

use itertools::Itertools;

use crate::mlir::Op;

const SUFFIX: &str = ".concurrent";

/// Leaves one recipe of each kind for each name, and gives those of `do concurrent` names of their own.
pub fn rename_all(module: Op) {
    let mut seen = HashSet::new();
    let is_recipe = |op: &Op| op.is("fir.declare_reduction") || op.is("omp.declare_reduction");
    for recipe in module.body().operations().into_iter().filter(is_recipe) {
        let name = recipe.string("sym_name").unwrap_or_default();
        if !seen.insert((recipe.name(), name)) {
            recipe.erase();
        } else if recipe.is("fir.declare_reduction") {
            recipe.set_attribute("sym_name", &format!("\"{name}{SUFFIX}\""));
        }
    }
    for concurrent in module.find_all("fir.do_concurrent.loop") {
        let names = concurrent.symbols("reduce_syms");
        if !names.is_empty() {
            let renamed = names.iter().map(|name| format!("@\"{name}{SUFFIX}\"")).join(", ");
            concurrent.set_attribute("reduce_syms", &format!("[{renamed}]"));
        }
    }
}
