//! What the daemon's worker does with a client's bytes before XLA sees them.

#![no_main]

use fxla_ir::Kernel;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut kernel) = Kernel::decode(bytes) else { return };
    if kernel.verify().is_ok() {
        Kernel::decode(&kernel.encode()).expect("an encoded kernel decodes").verify().expect("and is still valid");
    }
    if let Ok(contract) = kernel.confine() {
        contract.accepts(&[0, 1, -1, i64::MAX, i64::MIN, 7, 64, 1 << 40]);
    }
});
