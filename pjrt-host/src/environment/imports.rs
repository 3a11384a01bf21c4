//! Binds one loaded library's calls of an imported function to another function, as the loader itself binds them: by
//! storing an address in the library's global offset table. No other library is affected.
//!
//! Invariant: the loader keeps a library mapped while `dl_iterate_phdr` describes it, and has already used the tables
//! that are read here, so they are well formed.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, dl_phdr_info};
use object::elf::{self, DynamicTag, RelocationType};

const PAGE: usize = 4096;

/// Does nothing unless the file at `path` is loaded, under any name, and imports `name`.
///
/// # Safety
/// `replacement` is a function of the import's type, and lasts as long as the library. No other thread is in this
/// function.
pub(super) unsafe fn rebind(path: &Path, name: &CStr, replacement: *const ()) {
    type Visit<'a> = &'a dyn Fn(&dl_phdr_info);
    unsafe extern "C" fn each(library: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visit>())(&*library) };
        0
    }
    let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
    let Some(wanted) = identity(path) else { return };
    // SAFETY: the module's invariant, and the caller's promise.
    let mut visit: Visit = &|library| unsafe {
        if identity(OsStr::from_bytes(CStr::from_ptr(library.dlpi_name).to_bytes()).as_ref()) == Some(wanted) {
            let segments = slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
            let library = Loaded { base: library.dlpi_addr as usize, segments };
            for slot in library.slots(name).unwrap_or_default() {
                library.store(slot, replacement.expose_provenance());
            }
        }
    };
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// A library that the loader is describing.
struct Loaded<'a> {
    base: usize,
    segments: &'a [Elf64_Phdr],
}

impl Loaded<'_> {
    /// The address and length of the first segment of a kind.
    fn segment(&self, kind: u32) -> Option<(usize, usize)> {
        let segment = self.segments.iter().find(|segment| segment.p_type == kind)?;
        Some((self.base + segment.p_vaddr as usize, segment.p_memsz as usize))
    }

    /// The addresses at which the library keeps the address of the import `name`.
    fn slots(&self, name: &CStr) -> Option<Vec<usize>> {
        let (dynamic, bytes) = self.segment(libc::PT_DYNAMIC)?;
        // SAFETY: the module's invariant.
        let dynamic: &[[usize; 2]] = unsafe { table(dynamic, bytes) };
        let value = |tag: DynamicTag| dynamic.iter().find(|[own, _]| *own == tag.0 as usize).map(|[_, value]| *value);
        // glibc has added the base to these, unless the segment is read-only.
        let address = |tag| value(tag).map(|value| if value < self.base { self.base + value } else { value });
        let symbols = with_exposed_provenance::<Elf64_Sym>(address(elf::DT_SYMTAB)?);
        let strings = address(elf::DT_STRTAB)?;
        let is_wanted = |relocation: &&Elf64_Rela| {
            // SAFETY: the module's invariant. Both kinds of relocation name a symbol.
            matches!(RelocationType(relocation.r_info as u32), elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT)
                && unsafe {
                    let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
                    CStr::from_ptr(with_exposed_provenance(strings + symbol.st_name as usize)) == name
                }
        };
        // SAFETY: the module's invariant.
        let relocations = |(start, bytes)| Some(unsafe { table::<Elf64_Rela>(address(start)?, value(bytes)?) });
        let all = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)]
            .into_iter()
            .filter_map(relocations)
            .flatten();
        Some(all.filter(is_wanted).map(|relocation| self.base + relocation.r_offset as usize).collect())
    }

    /// # Safety
    /// `slot` is one of [`Self::slots`], and `function` can stand for its import.
    unsafe fn store(&self, slot: usize, function: usize) {
        let page = slot / PAGE;
        // After relocating, the loader protects this segment's pages, except a last one that the segment does not fill.
        let is_protected = self
            .segment(libc::PT_GNU_RELRO)
            .is_some_and(|(start, bytes)| (start / PAGE..(start + bytes) / PAGE).contains(&page));
        // SAFETY: the page stays readable, and gets its protection back.
        let allow = |access| unsafe { libc::mprotect(with_exposed_provenance_mut(page * PAGE), PAGE, access) } == 0;
        if !is_protected || allow(libc::PROT_READ | libc::PROT_WRITE) {
            // SAFETY: the slot is an aligned word, which other threads only jump through.
            unsafe { AtomicUsize::from_ptr(with_exposed_provenance_mut(slot)) }.store(function, Ordering::Release);
        }
        if is_protected {
            allow(libc::PROT_READ);
        }
    }
}

/// # Safety
/// The bytes are a table of `T`s that lasts for `'a`.
unsafe fn table<'a, T>(address: usize, bytes: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(with_exposed_provenance(address), bytes / size_of::<T>()) }
}
