//! What the daemon's worker does with a client's bytes before XLA sees them.

#![no_main]

use fxla_ir::FlatKernel;
use fxla_passes::confine;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut kernel) = FlatKernel::decode(bytes) else { return };
    if kernel.verify().is_ok() {
        FlatKernel::decode(&kernel.encode()).expect("an encoded kernel decodes").verify().expect("and is still valid");
    }
    if let Ok(contract) = confine(&mut kernel) {
        contract.accepts(&[0, 1, -1, i64::MAX, i64::MIN, 7, 64, 1 << 40]);
    }
});
