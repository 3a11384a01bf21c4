use fxla_ir::Type;
use fxla_pjrt::{Access, CompileOptions, Error, Plugin};

use crate::{Aligned, CLIENT, DOUBLE, bytes_of};

#[test]
fn wrapped_memory_is_updated_in_place_on_any_device() {
    let executable =
        CLIENT.compile(DOUBLE, &CompileOptions::default().with("xla_disable_hlo_passes", "algsimp")).unwrap();
    assert_eq!(executable.temporary_bytes().unwrap(), 0);
    let mut array = Aligned([1.5_f64; 8]);
    let start = (&raw mut array.0).cast::<u8>();
    for device in 0..CLIENT.device_count() {
        // SAFETY: the array outlives the buffers and is not touched meanwhile.
        let buffer = unsafe { CLIENT.wrap(device, Type::F64, start, 8, Access::Write) }.unwrap();
        let results = CLIENT.run(&executable, device, &[buffer]).unwrap();
        assert_eq!(results[0].address().unwrap(), start);
    }
    assert_eq!(array.0, [6.0; 8]);
}

#[test]
fn uploads_are_copies_and_come_back_whole_or_in_part() {
    let saved = CLIENT.compile(DOUBLE, &CompileOptions::default()).unwrap().serialize().unwrap();
    // SAFETY: the same client has just serialised it.
    let executable = unsafe { CLIENT.deserialize(&saved) }.unwrap();
    let buffer = CLIENT.upload(1, Type::F64, &[8], &bytes_of(&[0., 1., 2., 3., 4., 5., 6., 7.])).unwrap();
    let result = CLIENT.run(&executable, 1, &[&buffer]).unwrap().remove(0);
    let mut whole = [0; 64];
    result.download(&mut whole).unwrap();
    assert_eq!(whole[..], bytes_of(&[0., 2., 4., 6., 8., 10., 12., 14.]));
    let mut part = [0; 16];
    result.download_range(24, &mut part).unwrap();
    assert_eq!(part[..], bytes_of(&[6., 8.]));
    assert!(result.download_range(56, &mut part).is_err());
    assert!(result.download(&mut part).is_err());
    assert!(buffer.download(&mut whole).is_err(), "the launch used it up");
}

#[test]
fn an_allocation_can_be_launched_on() {
    let executable = CLIENT.compile(DOUBLE, &CompileOptions::default()).unwrap();
    let buffer = CLIENT.allocate(0, Type::F64, &[8]).unwrap();
    let address = buffer.address().unwrap();
    assert_eq!(CLIENT.run(&executable, 0, &[buffer]).unwrap()[0].address().unwrap(), address);
}

#[test]
fn mistakes_are_errors() {
    let message = CLIENT.compile("func.func @main(", &CompileOptions::default()).err().unwrap().to_string();
    assert!(message.starts_with("PJRT_Client_Compile: "), "{message}");
    assert!(CLIENT.compile(DOUBLE, &CompileOptions::default().with("xla_no_such_flag", true)).is_err());
    assert!(matches!(CLIENT.upload(0, Type::F32, &[3], &[0; 8]), Err(Error::WrongSize { given: 8, needed: 12 })));
    assert!(matches!(CLIENT.allocate(2, Type::F32, &[3]), Err(Error::NoSuchDevice { index: 2, count: 2 })));
    assert!(matches!(Plugin::load("Cargo.toml".as_ref()), Err(Error::Load { .. })));
}
