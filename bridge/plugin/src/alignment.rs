//! Aligns the program's static arrays. The globals that fxla adds shift those arrays, and a vector load that straddles
//! a page can halve a small loop's speed.

use fxla_fir::Op;

pub fn align_static_arrays(module: Op) {
    for global in module.body().operations().into_iter().filter(|op| op.is("fir.global")) {
        let is_array = global.attribute("type").is_some_and(|ty| ty.starts_with("!fir.array<"));
        let is_plain = global.attribute("constant").is_none() && global.attribute("alignment").is_none();
        if is_array
            && is_plain
            && global.string("linkName").is_none_or(|linkage| linkage == "internal")
            && !global.blocks(0).is_empty()
        {
            global.set_attribute("alignment", "64 : i64");
        }
    }
}
