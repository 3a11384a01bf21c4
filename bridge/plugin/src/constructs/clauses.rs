//! What a device directive's clauses say about its data and where it runs.

use fxla_abi::MapFlags;
use fxla_fir::types::{self, is_intrinsic_scalar, pointee};
use fxla_fir::{Op, Value, origin};

use super::notes::{Directive, Note};
use super::paths::Path;

/// An item of a `map`, `to` or `from` clause.
pub struct ClauseItem {
    pub path: Path,
    pub flags: MapFlags,
    /// The name in a `mapper` modifier.
    pub mapper: Option<&'static str>,
}

/// The clauses of one directive.
#[derive(Default)]
pub struct Clauses {
    pub maps: Vec<ClauseItem>,
    /// The items of clauses that give or ask for device addresses. The flag says that the item is a `c_ptr` whose value
    /// is the address.
    pub addresses: Vec<(ClauseItem, bool)>,
    /// Variables that are private or firstprivate in some part of the directive.
    private: Vec<Value>,
    /// Variables that a part of the directive reduces or leaves a last value in.
    results: Vec<Value>,
    /// Each `defaultmap` clause's behaviour and category.
    defaults: Vec<(&'static str, &'static str)>,
    pub device: Option<Value>,
    /// The `if` clause.
    pub condition: Option<Value>,
    /// Whether the condition is also that of the directive's `parallel` part.
    pub condition_limits_threads: bool,
    pub num_teams: Option<Value>,
    pub thread_limit: Option<Value>,
}

/// How a variable gets into a target region.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// A clause maps the variable or a part of it. Any other parts that the region uses are mapped with these flags.
    Named(MapFlags),
    /// No `map` clause names the variable, and it is mapped with these flags.
    Implicit(MapFlags),
    /// A scalar that no clause names. The region gets a copy of its value.
    ImplicitFirstprivate,
    /// The variable is private or firstprivate, so the region makes its own copy.
    Private,
    /// No clause names the variable, though `defaultmap(none)` asks for one.
    Missing,
}

impl Clauses {
    /// Reads a directive's notes, and erases them.
    pub fn read(directive: &Directive) -> Result<Self, String> {
        let mut clauses = Self::default();
        for note in &directive.clauses {
            match note.words[..] {
                ["map" | "to" | "from", ..] => {
                    let (flags, mapper) = motion(directive, note)?;
                    clauses.maps.extend(take_path(directive, note)?.map(|path| ClauseItem { path, flags, mapper }));
                }
                [clause @ ("use_device_addr" | "use_device_ptr" | "has_device_addr" | "is_device_ptr")] => {
                    let Some(path) = take_path(directive, note)? else { continue };
                    if path.steps.len() > 1 {
                        return Err(directive.error(format_args!("`{clause}` cannot name a component")));
                    }
                    let is_wanted = clause.starts_with("use");
                    let flags = if is_wanted { MapFlags::WANTS_DEVICE_ADDRESS } else { MapFlags::HAS_DEVICE_ADDRESS };
                    let is_pointer = clause.ends_with("ptr") && types::is_c_pointer(&path.variable.ty());
                    clauses.addresses.push((ClauseItem { path, flags, mapper: None }, is_pointer));
                }
                ["private"] => clauses.private.extend(take_path(directive, note)?.map(|path| path.variable)),
                ["result"] => clauses.results.extend(take_path(directive, note)?.map(|path| path.variable)),
                ["defaultmap", behaviour, ref category @ ..] => {
                    clauses.defaults.push((behaviour, category.first().unwrap_or(&"all")));
                    note.erase();
                }
                ["device"] | ["device", "device_num"] => clauses.device = Some(directive.take_value(note, "i64")?),
                ["if", ref parts @ ..] => {
                    clauses.condition = Some(directive.take_value(note, "i1")?);
                    clauses.condition_limits_threads = !parts.is_empty();
                }
                ["num_teams"] => clauses.num_teams = Some(directive.take_value(note, "i32")?),
                ["thread_limit"] => clauses.thread_limit = Some(directive.take_value(note, "i32")?),
                _ => return Err(directive.unsupported(note)),
            }
        }
        Ok(clauses)
    }

    /// Makes the region's last value of a variable reach the host, as if a `reduction` clause named the variable.
    pub fn add_result(&mut self, variable: Value) {
        self.results.push(variable);
    }

    pub fn sharing(&self, declaration: Op) -> Sharing {
        let variable = origin::variable(declaration);
        let both_ways = MapFlags::TO | MapFlags::FROM | MapFlags::IMPLICIT;
        let mut named = self.maps.iter().chain(self.addresses.iter().map(|(named, _)| named));
        if named.any(|named| named.path.variable == variable) {
            return Sharing::Named(both_ways);
        } else if self.results.contains(&variable) {
            return Sharing::Implicit(both_ways);
        } else if self.private.contains(&variable) {
            return Sharing::Private;
        }
        let category = category(declaration);
        // Equivalenced variables have pointer types.
        let may_have_other_name = declaration.declares("target") || variable.ty().starts_with("!fir.ptr");
        let default = self.defaults.iter().find(|(_, named)| [category, "all"].contains(named));
        match default.map_or("default", |(behaviour, _)| behaviour) {
            "default" if category == "scalar" && !may_have_other_name => Sharing::ImplicitFirstprivate,
            "firstprivate" if category == "scalar" => Sharing::ImplicitFirstprivate,
            "firstprivate" => Sharing::Private,
            "none" => Sharing::Missing,
            "alloc" => Sharing::Implicit(MapFlags::IMPLICIT),
            "to" => Sharing::Implicit(MapFlags::IMPLICIT | MapFlags::TO),
            "from" => Sharing::Implicit(MapFlags::IMPLICIT | MapFlags::FROM),
            "present" => Sharing::Implicit(MapFlags::IMPLICIT | MapFlags::PRESENT),
            _ => Sharing::Implicit(both_ways),
        }
    }
}

/// A variable's category in a `defaultmap` clause.
pub fn category(declaration: Op) -> &'static str {
    let attribute = ["allocatable", "pointer"].into_iter().find(|name| declaration.declares(name));
    let is_scalar = || pointee(&origin::variable(declaration).ty()).is_some_and(is_intrinsic_scalar);
    attribute.unwrap_or_else(|| if is_scalar() { "scalar" } else { "aggregate" })
}

/// Reads a note's item and erases the note. `None` for a named constant, which is the same on every device.
fn take_path(directive: &Directive, note: &Note) -> Result<Option<Path>, String> {
    Path::take(note).map_err(|cause| directive.error(format_args!("an item of `{}` {cause}", note.words[0])))
}

/// The flags and the mapper of a `map`, `to` or `from` clause.
fn motion(directive: &Directive, note: &Note) -> Result<(MapFlags, Option<&'static str>), String> {
    let is_enter = directive.has("enter");
    let is_exit = directive.has("exit");
    let mut flags = MapFlags::empty();
    let mut direction = None;
    let mut mapper = None;
    let mut words = note.words.iter().copied();
    while let Some(word) = words.next() {
        match word {
            "map" | "close" | "ompx_hold" => {}
            "always" => flags |= MapFlags::ALWAYS,
            "present" => flags |= MapFlags::PRESENT,
            "mapper" => mapper = words.next().filter(|name| *name != "default"),
            "to" if !is_exit => direction = Some(MapFlags::TO),
            "from" if !is_enter => direction = Some(MapFlags::FROM),
            "tofrom" => direction = Some(MapFlags::TO | MapFlags::FROM),
            "alloc" | "storage" | "release" => direction = Some(MapFlags::empty()),
            "delete" if !is_enter => flags |= MapFlags::DELETE,
            "to" | "from" | "delete" => {
                return Err(
                    directive.error(format_args!("`{}` cannot have a map of type `{word}`", directive.words.join(" ")))
                );
            }
            _ => return Err(directive.unsupported(note)),
        }
    }
    let default = if flags.contains(MapFlags::DELETE) { MapFlags::empty() } else { MapFlags::TO | MapFlags::FROM };
    let mut direction = direction.unwrap_or(default);
    direction.remove(
        if is_enter { MapFlags::FROM } else { MapFlags::empty() }
            | if is_exit { MapFlags::TO } else { MapFlags::empty() },
    );
    Ok((flags | direction, mapper))
}
