//! The flags that compiled code passes to the runtime.
//!
//! Object files hold these bits, and every later runtime must read them. Add flags at the end, and never renumber one.

bitflags::bitflags! {
    /// How to treat one item of a data directive or a `target` construct. The first five flags are OpenMP's map types
    /// and modifiers.
    #[derive(Clone, Copy)]
    pub struct MapFlags: u32 {
        const TO = 1;
        const FROM = 1 << 1;
        const ALWAYS = 1 << 2;
        const DELETE = 1 << 3;
        const PRESENT = 1 << 4;
        /// No clause names the item.
        const IMPLICIT = 1 << 5;
        /// The item's address is that of the variable's descriptor, and not of its data.
        const DESCRIBED = 1 << 6;
        /// A structure that is listed only as the parent of mapped members.
        const PARTIAL = 1 << 7;
        /// The compiler has proved that the region does not change the item.
        const UNCHANGED = 1 << 8;
        /// `use_device_addr` or `use_device_ptr`: the body wants the address in the device's own memory.
        const WANTS_DEVICE_ADDRESS = 1 << 9;
        /// `has_device_addr` or `is_device_ptr`: the item's address is already in the device's own memory.
        const HAS_DEVICE_ADDRESS = 1 << 10;
        /// The item is a component of every element of its parent. Its address is the offset within an element.
        const IN_EACH_ELEMENT = 1 << 11;
        /// `declare target link`: procedures reach the variable by name whenever it is mapped.
        const LINK = 1 << 12;
        /// A module's scalar that the region copies: from the device if it is `declare target`, else from the host.
        const FIRSTPRIVATE = 1 << 13;
        /// The item's address is that of a function, which lists what to map for each element of the parent.
        const MAPPER = 1 << 14;
        /// With `FIRSTPRIVATE`: a `declare target` scalar is mapped instead, and any other is given a null address.
        const SHARED_IF_DECLARED = 1 << 15;
        /// A `declare target` variable whose device copy native code finds through `fxla_device_offset`.
        const IS_FOUND_BY_OFFSET = 1 << 16;
    }
}

bitflags::bitflags! {
    /// What the runtime needs to place a site: one kernel in the program, with a native copy of its statements.
    /// The higher bits hold a bound on its calls, and a [`NativeCode`](crate::NativeCode) for each line.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct SiteFlags: i64 {
        /// The site is outside every `target` region.
        const ON_HOST = 1;
        /// The native copy is threaded, and faster than what the CPU's schedule would make of the kernel. Only the
        /// object files of earlier releases have this.
        const IS_BETTER_NATIVE = 1 << 1;
        /// `--fxla-auto` found the statements, which have no directive.
        const IS_AUTOMATIC = 1 << 2;
    }
}

bitflags::bitflags! {
    /// How to read the number of threads that a native `parallel` construct asks for.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct ThreadFlags: i32 {
        /// The program can tell how many threads there are. Otherwise the count is only an upper bound.
        const IS_EXACT = 1;
        /// Each thread stands for one team of a league.
        const IS_LEAGUE = 1 << 1;
    }
}

bitflags::bitflags! {
    /// What the runtime needs to choose between a `target` construct's loop form and the construct's own function.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct LoopFlags: i64 {
        /// The function has code that no tensor kernel replaces, and needs the device's data brought to the host.
        const HAS_NATIVE_CODE = 1;
        /// The function's tensor kernels are the faster on a device.
        const PREFERS_TENSORS = 1 << 1;
        /// The function is the better for arrays that are not mapped: it copies less of them, or knows their true size.
        const NEEDS_RESIDENT_DATA = 1 << 2;
    }
}

bitflags::bitflags! {
    /// What the runtime needs to know of a span: code whose segments may run late.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct SpanFlags: i64 {
        /// Native code in the span touches no scalar that a kernel stores, and those scalars outlive the span.
        const RESULTS_MAY_WAIT = 1;
    }
}

/// Whether the spans of an object file are worth their calls of the runtime.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum SpanState {
    Untried = 0,
    /// A span has ended, and no guard has met large work. The program begins no more spans.
    Idle = 1,
    /// A guard has met large work.
    Wanted = 2,
}
