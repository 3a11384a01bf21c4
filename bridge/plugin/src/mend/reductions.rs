//! flang gives the same names to the recipes for `reduce` on `do concurrent` and for OpenMP's `reduction`. In a file
//! with both, flang then fails to look up either recipe, and writes a duplicate for each loop.

use std::collections::HashSet;

use fxla_fir::Op;
use itertools::Itertools;

const SUFFIX: &str = ".concurrent";

/// Erases the duplicates, and gives the recipes of `do concurrent` names of their own.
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
