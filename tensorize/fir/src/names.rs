//! Reads flang's mangled names, such as `_QMgridFstepEu` for the variable `u` of procedure `step` in module `grid`.
//! The rule itself is [`demangle`], which lives in `fxla-ir` because the runtime needs it without MLIR.

pub use fxla_ir::demangle;

use crate::handles::{Op, Value};
use crate::origin::is_declaration;

/// The source's name in a symbol, or the symbol itself if the source has no name for it.
pub fn unmangle(symbol: &str) -> &str {
    demangle(symbol).unwrap_or(symbol)
}

/// The name of a declared variable.
pub fn variable_name(declaration: Op) -> &'static str {
    unmangle(declaration.string("uniq_name").unwrap_or_default())
}

/// The designator that leads to `value`, without its subscripts, as in `t%u`. `None` for what the compiler made.
pub fn designator(value: Value) -> Option<String> {
    let op = value.definition()?;
    match op.name() {
        _ if is_declaration(op) => demangle(op.string("uniq_name")?).map(String::from),
        "fir.address_of" => demangle(op.string("symbol")?).map(String::from),
        "hlfir.designate" => {
            let part =
                op.attribute("complex_part").map(|is_imaginary| if is_imaginary == "true" { "im" } else { "re" });
            let path = op.string("component").into_iter().chain(part);
            Some(path.fold(designator(op.operand(0))?, |base, component| format!("{base}%{component}")))
        }
        "fir.load" | "fir.convert" | "fir.box_addr" | "fir.embox" | "fir.rebox" => designator(op.operand(0)),
        _ => None,
    }
}

/// Whether a mangled name is that of a literal, a named constant or a table that flang generated.
pub fn is_constant(symbol: &str) -> bool {
    let name = unmangle(symbol);
    symbol.starts_with("_QQ")
        || symbol.contains("E.")
        || symbol.strip_suffix(name).is_some_and(|scope| scope.ends_with("EC"))
}

/// The function of the Fortran module `fxla` that a symbol is, or is a specific of.
pub fn module_function(symbol: &str) -> Option<&str> {
    const GENERIC: [&str; 7] = ["fft", "ifft", "rfft", "irfft", "cholesky", "solve_triangular", "kron"];
    let name = symbol.strip_prefix("_QMfxlaP")?;
    match name.split_once("_of_") {
        Some((generic, _)) => GENERIC.contains(&generic).then_some(generic),
        None => ["eye", "dft_matrix", "twiddle", "stride_permutation"].contains(&name).then_some(name),
    }
}
