//! The user's names for what flang has mangled.

pub use fxla_ir::demangle;

use crate::mlir::Ssa;

/// The designator that leads to `value`, without its subscripts.
pub fn designator(value: Ssa) -> Option<String> {
    let node = value.definition()?;
    match node.name() {
        "hlfir.declare" | "fir.declare" => demangle(node.text("uniq_name")?).map(String::from),
        "fir.address_of" => demangle(node.text("symbol")?).map(String::from),
        "hlfir.designate" => {
            let part =
                node.attribute("complex_part").map(|_| if node.has_flag("complex_part", "true") { "im" } else { "re" });
            let path = node.text("component").into_iter().chain(part);
            Some(path.fold(designator(node.operand(0))?, |base, component| format!("{base}%{component}")))
        }
        "fir.load" | "fir.convert" | "fir.box_addr" | "fir.embox" | "fir.rebox" => designator(node.operand(0)),
        _ => None,
    }
}

/// A name for `value` in a message.
pub fn quoted(value: Ssa) -> String {
    designator(value).map_or_else(|| "a value".to_owned(), |name| format!("`{name}`"))
}

/// The function of the module `fxla` that a symbol is, or is a specific of.
pub fn module_function(symbol: &str) -> Option<&str> {
    const GENERIC: [&str; 7] = ["fft", "ifft", "rfft", "irfft", "cholesky", "solve_triangular", "kron"];
    let name = symbol.strip_prefix("_QMfxlaP")?;
    match name.split_once("_of_") {
        Some((generic, _)) => GENERIC.contains(&generic).then_some(generic),
        None => ["eye", "dft_matrix", "twiddle", "stride_permutation"].contains(&name).then_some(name),
    }
}
