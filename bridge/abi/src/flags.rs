//! What compiled programs tell the runtime about a segment, and about each item of a data directive.

bitflags::bitflags! {
    /// Part of the ABI.
    #[derive(Clone, Copy)]
    pub struct MapFlags: u32 {
        const TO = 1;
        const FROM = 1 << 1;
        const ALWAYS = 1 << 2;
        const DELETE = 1 << 3;
        const PRESENT = 1 << 4;
        /// No clause names it.
        const IMPLICIT = 1 << 5;
        /// The variable is given by its descriptor.
        const DESCRIBED = 1 << 6;
        /// A structure that is here only for its members' sake.
        const PARTIAL = 1 << 7;
        /// The region certainly does not change it.
        const UNCHANGED = 1 << 8;
        /// `use_device_addr` or `use_device_ptr`: the body wants the address in the device's own memory.
        const WANTS_DEVICE_ADDRESS = 1 << 9;
        /// `has_device_addr` or `is_device_ptr`: it already is such an address.
        const HAS_DEVICE_ADDRESS = 1 << 10;
        /// A component of each of its parent's elements, given by its offset.
        const IN_EACH_ELEMENT = 1 << 11;
        /// `declare target link`: procedures reach it by name whenever it is mapped.
        const LINK = 1 << 12;
        /// A module's scalar that the region copies: from the device if it is `declare target`, else from the host.
        const FIRSTPRIVATE = 1 << 13;
        /// The variable is a function that lists what to map for each of its parent's elements.
        const MAPPER = 1 << 14;
        /// With `FIRSTPRIVATE`: a `declare target` scalar is mapped instead, and any other is given a null address.
        const SHARED_IF_DECLARED = 1 << 15;
        /// A `declare target` variable whose device copy native code finds through `fxla_device_offset`.
        const IS_FOUND_BY_OFFSET = 1 << 16;
    }
}

bitflags::bitflags! {
    /// Part of the ABI.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct SiteFlags: i64 {
        /// It is in no `target` region.
        const ON_HOST = 1;
        /// Its native copy is threaded, and better than what the CPU's schedule would make.
        const IS_BETTER_NATIVE = 1 << 1;
        /// No directive asked for it.
        const IS_AUTOMATIC = 1 << 2;
    }
}

bitflags::bitflags! {
    /// Part of the ABI: how to read the count that a native `parallel` construct asks for.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct ThreadFlags: i32 {
        /// The program can tell how many threads there are. Otherwise the count is only an upper bound.
        const IS_EXACT = 1;
        /// Each thread stands for one team of a league.
        const IS_LEAGUE = 1 << 1;
    }
}
