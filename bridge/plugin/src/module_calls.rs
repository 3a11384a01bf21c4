//! Tells the runtime the source line of each call into the Fortran module `fxla`, so that an error there can name the
//! caller.

use fxla_fir::Op;
use fxla_fir::names::module_function;

use crate::runtime::{POINTER, Runtime};

pub fn find(module: Op) -> Vec<Op> {
    let is_ours = |call: &Op| call.string("callee").and_then(module_function).is_some();
    module.find_all("fir.call").into_iter().filter(is_ours).collect()
}

pub fn announce_all(module: Op, runtime: &mut Runtime) {
    let calls = find(module);
    if !calls.is_empty() {
        runtime
            .add_symbols(&format!("func.func private @fxla_calling_from({POINTER}, i32) attributes {{fir.runtime}}"));
    }
    for call in calls {
        let place = call.place();
        let file = runtime.address_of_constant("file", format!("{}\0", place.file).as_bytes());
        let text = format!(
            "{file}
             %line = arith.constant {} : i32
             fir.call @fxla_calling_from(%file, %line) : ({POINTER}, i32) -> ()",
            place.line
        );
        call.splice(&[], &text);
    }
}
