//! Calls a function after a library is mapped and relocated, and before the library's constructors run.
//!
//! `dlopen` has no hook there. A *starter* is a library without code, written to memory, that depends on the real
//! library and asks to be initialised first. Its one constructor is the function's address.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libloading::Library;
use object::elf;

use crate::HeldSignals;

/// Keeps the real library loaded until dropped.
pub(super) struct Starter {
    _library: Library,
    /// The loader knows the starter by this descriptor's number, so the file is closed last.
    _file: File,
}

impl Starter {
    /// # Safety
    /// The library's constructors are sound to run, and so is `first` while the loader holds its lock.
    pub unsafe fn load(library: &Path, first: extern "C" fn()) -> io::Result<Self> {
        // SAFETY: the name is a C string, and nothing else owns the new descriptor.
        let mut file = unsafe {
            match libc::memfd_create(c"fxla-starter".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        // A limit on file sizes holds for this file too.
        let held = HeldSignals::new();
        file.write_all(&image(library, first))?;
        drop(held);
        // A debugger opens the starter by this name, and would take `/proc/self` for itself.
        let name = fs::canonicalize("/proc/self/fd")?.join(file.as_raw_fd().to_string());
        // SAFETY: the caller's promise.
        let loaded = unsafe { Library::new(name) }.map_err(io::Error::other)?;
        Ok(Self { _library: loaded, _file: file })
    }
}

/// An ELF file for x86-64, in eight-byte words: header, segments, dynamic table, constructor, null symbol, strings.
fn image(library: &Path, constructor: extern "C" fn()) -> Vec<u8> {
    const SEGMENTS_AT: u64 = 64;
    const DYNAMIC_AT: u64 = SEGMENTS_AT + 3 * 56;
    const CONSTRUCTOR_AT: u64 = DYNAMIC_AT + 7 * 16;
    const SYMBOLS_AT: u64 = CONSTRUCTOR_AT + 8;
    const STRINGS_AT: u64 = SYMBOLS_AT + 24;

    let strings = [b"\0", library.as_os_str().as_bytes(), b"\0"].concat();
    let header = [
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), // 64 bits, little-endian, version 1
        0,
        u64::from(libc::ET_DYN) | u64::from(libc::EM_X86_64) << 16 | u64::from(libc::EV_CURRENT) << 32,
        0, // no entry point
        SEGMENTS_AT,
        0,                   // no sections
        64 << 32 | 56 << 48, // the sizes of this header and of a segment's
        3,                   // segments
    ];
    let segment = |kind: u32, start, bytes, alignment| {
        [u64::from(kind) | u64::from(libc::PF_R | libc::PF_W) << 32, start, start, start, bytes, bytes, alignment]
    };
    let segments = [
        segment(libc::PT_LOAD, 0, STRINGS_AT + strings.len() as u64, 4096),
        segment(libc::PT_DYNAMIC, DYNAMIC_AT, CONSTRUCTOR_AT - DYNAMIC_AT, 8),
        // Without this, the loader would make the process's stacks executable.
        segment(libc::PT_GNU_STACK, 0, 0, 16),
    ];
    let dynamic = [
        (elf::DT_NEEDED, 1), // the first string
        (elf::DT_STRTAB, STRINGS_AT),
        (elf::DT_SYMTAB, SYMBOLS_AT),
        (elf::DT_INIT_ARRAY, CONSTRUCTOR_AT),
        (elf::DT_INIT_ARRAYSZ, 8),
        (elf::DT_FLAGS_1, elf::DF_1_INITFIRST.0),
        (elf::DT_NULL, 0),
    ]
    .map(|(tag, value)| [tag.0 as u64, value]);
    let constructor = [(constructor as *const ()).expose_provenance() as u64];
    let words = [&header, segments.as_flattened(), dynamic.as_flattened(), &constructor, &[0; 3]].concat();
    words.into_iter().flat_map(u64::to_le_bytes).chain(strings).collect()
}
