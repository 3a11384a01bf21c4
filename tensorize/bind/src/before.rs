//! Memory as it is before a stage runs. The host evaluates the stage's extents and subscripts from this state.

use crate::bound::{BoundStatement, is_internal};
use crate::bounds_check::Stray;
use crate::host::Host;
use crate::template::Template;
use fxla_ir::evaluate::Source;
use fxla_ir::{ArrayId, Dim, Footprint, Input, Scalar, Storage, Type, View};

/// The most that the last extent of an open array is believed to reach, if no mapping limits it.
const LONGEST_OPEN: i64 = 1 << 36;

/// The [`Source`] that binding evaluates from. It notices a load of something that the stage has yet to store.
pub(crate) struct MemoryBefore<'b> {
    pub template: &'b Template,
    pub views: &'b mut [Option<View>],
    /// For each open array, how much of its last dimension the program is known to use.
    pub used: &'b mut [i64],
    pub host: &'b mut dyn Host,
    /// The statements that the stage has so far, none of which has run.
    pub earlier: &'b [BoundStatement],
    /// The trips that each enclosing repeat has finished.
    pub trips: &'b [i64],
    /// Whether a load has read an element that one of `earlier` may store. Values computed since then may be wrong.
    pub is_stale: bool,
    /// Whether later statements are being sized too, from memory that earlier ones will change.
    pub is_estimate: bool,
    /// Why the program must stop.
    pub failure: Option<String>,
}

impl MemoryBefore<'_> {
    fn last_dim(&self, array: ArrayId) -> Option<(i64, Dim)> {
        self.view(array).and_then(|view| Some((view.address, *view.dims.last()?)))
    }

    /// Whether the array is *open*: a dummy argument of explicit shape or assumed size, whose memory may go on past its
    /// last extent.
    pub fn is_open(&self, array: ArrayId) -> bool {
        let is_dummy = self.template.kernel.array(array).storage == Storage::Dummy;
        self.last_dim(array).is_some_and(|(_, last)| is_dummy || last.extent < 0)
    }

    /// The last extent that the array's device buffer has room for, if the array is mapped.
    fn mapped_extent(&self, array: ArrayId) -> Option<i64> {
        let (address, last) = self.last_dim(array).filter(|(_, last)| last.stride > 0)?;
        Some((self.host.resident(address..address + 1)?.span.end - address + last.stride - 1) / last.stride)
    }

    /// How much of an array's last dimension certainly exists. A device may access that much even where the program
    /// does not.
    pub fn limit(&self, array: ArrayId) -> i64 {
        let extent = self.last_dim(array).map_or(0, |(_, last)| last.extent);
        let mapped = if extent < 0 { self.mapped_extent(array) } else { None };
        mapped.unwrap_or(extent).max(self.used[array.0 as usize])
    }

    /// Records that the program uses `extent` of an array's last dimension. False if the array cannot be that long.
    pub fn extend(&mut self, array: ArrayId, extent: i64) -> bool {
        if extent <= self.limit(array) {
            return true;
        } else if !self.is_open(array) {
            return false;
        }
        let most = self.mapped_extent(array).unwrap_or(LONGEST_OPEN);
        if !self.is_stale {
            self.used[array.0 as usize] = extent.min(most);
        }
        extent <= most
    }

    /// The message for a subscript that is out of range.
    pub fn describe(&self, Stray { array, dim, subscript }: Stray) -> String {
        let name = &self.template.kernel.array(array).name;
        let Some(view) = self.view(array) else { return format!("{name} is absent or not allocated") };
        let Dim { lower, extent, .. } = view.dims[dim];
        let is_open_end = subscript >= 0 && dim + 1 == view.dims.len() && self.is_open(array);
        let place = match extent {
            _ if is_open_end && self.mapped_extent(array).is_some() => "past the part that is mapped".to_owned(),
            ..0 => format!("outside its bounds {lower}:*"),
            _ => format!("outside its bounds {lower}:{}", lower + extent - 1),
        };
        format!("subscript {} of {name} reaches {}, {place}", dim + 1, subscript.saturating_add(lower))
    }

    fn address_of(&self, array: ArrayId, subscripts: &[i64]) -> Option<i64> {
        let view = self.view(array)?;
        if !self.is_open(array) || self.last_dim(array).is_some_and(|(_, last)| last.extent == self.limit(array)) {
            return view.address_of(subscripts);
        }
        view.with_last_extent(self.limit(array)).address_of(subscripts)
    }
}

impl Source for MemoryBefore<'_> {
    fn view(&self, array: ArrayId) -> Option<&View> {
        self.views[array.0 as usize].as_ref()
    }

    /// A load out of range gives zero. The error is reported later, when the same load is checked as an access.
    fn load(&mut self, array: ArrayId, ty: Type, subscripts: &[i64]) -> Scalar {
        let mut bytes = [0; 16];
        if let Some((view, address)) = self.view(array).zip(self.address_of(array, subscripts)) {
            if let Storage::Table(values) = &self.template.kernel.array(array).storage {
                return values[(address - view.address) as usize / ty.bytes()];
            }
            let element = Footprint::new(address, ty.bytes() as i64, []);
            let touches = self.earlier.iter().flat_map(|statement| statement.touches.iter().flatten());
            self.is_stale |= touches.filter(|touch| touch.is_store).any(|store| store.footprint.may_meet(&element));
            if !self.is_stale && !is_internal(address) {
                self.failure = self.failure.take().or(self
                    .host
                    .read(address, &self.template.kernel.array(array).name, &mut bytes[..ty.bytes()])
                    .err());
            }
        }
        Scalar::from_bytes(ty, &bytes)
    }

    fn input(&self, input: Input) -> i64 {
        let Input::Limit(array) = input else { unreachable!("a template has no {input:?}") };
        self.limit(array)
    }

    fn trips(&self) -> &[i64] {
        self.trips
    }

    fn is_exact(&self) -> bool {
        !self.is_stale && !self.is_estimate
    }
}
