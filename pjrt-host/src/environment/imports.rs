//! Binds one loaded library's calls of an imported function to another function, as the loader itself binds them: by
//! storing an address in the library's global offset table. No other library is affected. A constant that points to a
//! text can be changed in the same way.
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
    // SAFETY: the caller's promise.
    unsafe { replace(path, |library| library.import_slots(name), replacement.expose_provenance()) }
}

/// Makes the library's constants that point to the text `old` point to `new`.
///
/// # Safety
/// `new` can stand for `old` wherever the library uses such a constant. No other thread is in this module.
pub(super) unsafe fn rename(path: &Path, old: &CStr, new: &'static CStr) {
    // SAFETY: the caller's promise.
    unsafe { replace(path, |library| library.text_slots(old), new.as_ptr().expose_provenance()) }
}

/// # Safety
/// `address` can stand for what the `slots` hold. No other thread is in this module.
unsafe fn replace(path: &Path, slots: impl Fn(&Loaded) -> Option<Vec<usize>>, address: usize) {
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
            for slot in slots(&library).unwrap_or_default() {
                library.store(slot, address);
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

    /// An entry of the dynamic segment.
    fn value(&self, tag: DynamicTag) -> Option<usize> {
        let (dynamic, bytes) = self.segment(libc::PT_DYNAMIC)?;
        // SAFETY: the module's invariant.
        let dynamic: &[[usize; 2]] = unsafe { table(dynamic, bytes) };
        dynamic.iter().find(|[own, _]| *own == tag.0 as usize).map(|[_, value]| *value)
    }

    /// glibc has added the base to such an entry, unless the segment is read-only.
    fn address(&self, tag: DynamicTag) -> Option<usize> {
        self.value(tag).map(|value| if value < self.base { self.base + value } else { value })
    }

    /// The addresses that the loader filled in for some of the library's relocations.
    fn slots(&self, is_wanted: impl Fn(&&Elf64_Rela) -> bool) -> Vec<usize> {
        // SAFETY: the module's invariant.
        let relocations = |(start, bytes)| Some(unsafe { table(self.address(start)?, self.value(bytes)?) });
        let tables = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
        let all = tables.into_iter().filter_map(relocations).flatten();
        all.filter(is_wanted).map(|relocation| self.base + relocation.r_offset as usize).collect()
    }

    /// Where the library keeps the address of the import `name`.
    fn import_slots(&self, name: &CStr) -> Option<Vec<usize>> {
        let symbols = with_exposed_provenance::<Elf64_Sym>(self.address(elf::DT_SYMTAB)?);
        let strings = self.address(elf::DT_STRTAB)?;
        let is_wanted = |relocation: &&Elf64_Rela| {
            // SAFETY: the module's invariant. Both kinds of relocation name a symbol.
            matches!(RelocationType(relocation.r_info as u32), elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT)
                && unsafe {
                    let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
                    CStr::from_ptr(with_exposed_provenance(strings + symbol.st_name as usize)) == name
                }
        };
        Some(self.slots(is_wanted))
    }

    /// Where the library keeps the address of its own constant `text`.
    fn text_slots(&self, text: &CStr) -> Option<Vec<usize>> {
        let is_constant = |segment: &&Elf64_Phdr| segment.p_type == libc::PT_LOAD && segment.p_flags == libc::PF_R;
        let segment = self.segments.iter().find(is_constant)?;
        // SAFETY: the module's invariant, and nothing writes this segment.
        let constants: &[u8] = unsafe { table(self.base + segment.p_vaddr as usize, segment.p_memsz as usize) };
        Some(self.slots(|relocation| {
            let target = constants.get((relocation.r_addend as u64).wrapping_sub(segment.p_vaddr) as usize..);
            RelocationType(relocation.r_info as u32) == elf::R_X86_64_RELATIVE
                && target.is_some_and(|target| target.starts_with(text.to_bytes_with_nul()))
        }))
    }

    /// # Safety
    /// `slot` is one of [`Self::slots`], and `address` can stand for what it holds.
    unsafe fn store(&self, slot: usize, address: usize) {
        let page = slot / PAGE;
        // After relocating, the loader protects this segment's pages, except a last one that the segment does not fill.
        let is_protected = self
            .segment(libc::PT_GNU_RELRO)
            .is_some_and(|(start, bytes)| (start / PAGE..(start + bytes) / PAGE).contains(&page));
        // SAFETY: the page stays readable, and gets its protection back.
        let allow = |access| unsafe { libc::mprotect(with_exposed_provenance_mut(page * PAGE), PAGE, access) } == 0;
        if !is_protected || allow(libc::PROT_READ | libc::PROT_WRITE) {
            // SAFETY: the slot is an aligned word, which other threads only read.
            unsafe { AtomicUsize::from_ptr(with_exposed_provenance_mut(slot)) }.store(address, Ordering::Release);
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
