//! The code that lays out a directive's items on the stack, as the runtime's `RawEntry` and `RawBounds` arrays.

use fxla_abi::MapFlags;
use fxla_fir::operands::{DECLARE_LENGTHS, DECLARE_SHAPE};
use fxla_fir::types::{self, unwrap_type};
use fxla_fir::{Value, origin};
use itertools::Itertools;

use super::code::Code;
use super::items::{Item, Storage};
use crate::constructs::paths::Component;
use crate::runtime::{POINTER, Runtime};

/// The size of the runtime's `RawEntry`, in 64-bit words.
pub const ENTRY_WORDS: usize = 7;

/// The size of the runtime's `RawBounds`.
const BOUNDS_WORDS: usize = 4;

/// The address of the imaginary structure in which offsets are measured. Arithmetic on a null address is undefined.
const DUMMY_ADDRESS: i64 = 4096;

/// An array of words on the stack: an entry for each item, and then the bounds of all entries.
pub struct List {
    slot: String,
    words: usize,
    entries: usize,
}

impl Code {
    /// Fills a new list with the entries and bounds of `items`.
    pub fn list(&mut self, items: &[Item], runtime: &mut Runtime) -> List {
        let ranks = items.iter().map(rank).collect_vec();
        let words = (ENTRY_WORDS * items.len() + BOUNDS_WORDS * ranks.iter().sum::<usize>()).max(1);
        let list = List { slot: self.slot(&format!("!fir.array<{words}xi64>")), words, entries: items.len() };
        let names: String = items.iter().map(|item| format!("{}\0", item.name)).collect();
        self.line(runtime.address_of_constant("names", format!("{names}\0").as_bytes()));
        let names = self.convert("%names", POINTER, "i64");
        let mut next_bounds = ENTRY_WORDS * items.len();
        let mut next_name = 0;
        for (position, (item, rank)) in items.iter().zip(ranks).enumerate() {
            let first_bounds = self.word_of(&list, next_bounds.min(words - 1));
            let first_bounds = self.convert(&first_bounds, "!fir.ref<i64>", "i64");
            let name = self.constant(next_name);
            let name = self.define(format_args!("arith.addi {names}, {name} : i64"));
            let entry = self.entry(item, rank).into_iter().chain([first_bounds, name]);
            for (position, value) in
                (ENTRY_WORDS * position..).zip(entry).chain((next_bounds..).zip(self.bounds(item, rank)))
            {
                let word = self.word_of(&list, position);
                self.line(format_args!("fir.store {value} to {word} : !fir.ref<i64>"));
            }
            next_bounds += BOUNDS_WORDS * rank;
            next_name += item.name.len() as i64 + 1;
        }
        list
    }

    /// The address of one word of a list.
    pub fn word_of(&mut self, List { slot, words, .. }: &List, position: usize) -> String {
        let position = self.constant(position as i64);
        self.define(format_args!(
            "fir.coordinate_of {slot}, {position} : (!fir.ref<!fir.array<{words}xi64>>, i64) -> !fir.ref<i64>"
        ))
    }

    /// The address of a list's entries, and their number.
    pub fn arguments(&mut self, List { slot, words, entries }: &List) -> (String, String) {
        (self.convert(slot, &format!("!fir.ref<!fir.array<{words}xi64>>"), POINTER), self.constant(*entries as i64))
    }

    /// Defines the value that replaces `original` in the construct's body, from the `address` that the runtime gave for
    /// the item. A null address keeps `original`.
    pub fn moved(&mut self, item: &Item, original: Value, address: &str) -> String {
        let ty = original.ty();
        let name = self.name(original);
        if let Storage::Pointee(_) = item.storage {
            return self.unless_null(address, (&name, &ty), |code| {
                let slot = code.slot("i64");
                code.line(format_args!("fir.store {address} to {slot} : !fir.ref<i64>"));
                code.convert(&slot, "!fir.ref<i64>", &ty)
            });
        }
        self.unless_null(address, (&name, &ty), |code| {
            if types::is_descriptor(&ty) {
                return code.load(address, &ty);
            }
            code.convert(address, "i64", &ty)
        })
    }

    /// The offset in bytes of a `part`, of type `ty`, within the type `whole`.
    fn offset(&mut self, whole: &str, (part, part_type): (&str, &str), ty: &str) -> String {
        let origin = self.constant(DUMMY_ADDRESS);
        let base = self.convert(&origin, "i64", &format!("!fir.ref<{whole}>"));
        let part = self.define(format_args!(
            "fir.coordinate_of {base}, {part} : (!fir.ref<{whole}>{part_type}) -> !fir.ref<{ty}>"
        ));
        let part = self.convert(&part, &format!("!fir.ref<{ty}>"), "i64");
        self.define(format_args!("arith.subi {part}, {origin} : i64"))
    }

    /// An entry's first word. For a component, that is its offset in the parent.
    fn address(&mut self, item: &Item) -> String {
        match &item.storage {
            Storage::Component(Component { of, field, ty }) => self.offset(of, (field, ""), ty),
            Storage::Mapper(function) => {
                let ty = format!("({POINTER}, {POINTER}) -> ()");
                let address = self.define(format_args!("fir.address_of({function}) : {ty}"));
                self.convert(&address, &ty, "i64")
            }
            Storage::Pointee(pointer) => {
                let pointer = self.word(*pointer);
                self.unless_null(&pointer, (&pointer, "i64"), |code| code.load(&pointer, "i64"))
            }
            Storage::Variable(variable) => match variable.ty() {
                ty if types::is_descriptor(&ty) => {
                    let descriptor = self.name(*variable);
                    let slot = self.slot(&ty);
                    let null = self.constant(0);
                    let is_present = self.define(format_args!("fir.is_present {descriptor} : ({ty}) -> i1"));
                    self.line(format_args!(
                        "fir.if {is_present} {{ fir.store {descriptor} to {slot} : !fir.ref<{ty}> }}"
                    ));
                    let slot = self.convert(&slot, &format!("!fir.ref<{ty}>"), "i64");
                    self.define(format_args!("arith.select {is_present}, {slot}, {null} : i64"))
                }
                _ => self.word(*variable),
            },
        }
    }

    fn element_bytes(&mut self, item: &Item, element: &str) -> String {
        if !types::has_variable_length(element) {
            let one = self.constant(1);
            return self.offset(&format!("!fir.array<2x{element}>"), (&one, ", i64"), element);
        }
        let length = match declared(item, DECLARE_LENGTHS).pop() {
            Some(length) => self.word(length),
            None => self.constant(0),
        };
        let kind = self.constant(scalar_size_code(element).into());
        self.define(format_args!("arith.muli {length}, {kind} : i64"))
    }

    /// The words of an entry, without the last two, which point to its bounds and its name.
    fn entry(&mut self, item: &Item, rank: usize) -> [String; ENTRY_WORDS - 2] {
        let ty = item.ty();
        let element = types::contents(&ty).1;
        let mut flags = item.flags;
        let element_bytes = if types::is_described(&ty) { self.constant(0) } else { self.element_bytes(item, element) };
        flags.set(MapFlags::DESCRIBED, types::is_described(&ty));
        let flags_and_unit = self.constant(i64::from(flags.bits()) | i64::from(scalar_size_code(element)) << 32);
        let parent = self.constant(item.parent.map_or(-1, |parent| parent as i64));
        [self.address(item), flags_and_unit, element_bytes, parent, self.constant(rank as i64)]
    }

    /// The first position, last position, step and extent of each dimension.
    fn bounds(&mut self, item: &Item, rank: usize) -> Vec<String> {
        let ty = item.ty();
        let shape = declared(item, DECLARE_SHAPE).pop().and_then(Value::definition);
        let declared = match shape {
            Some(shape) if shape.is("fir.shape") => shape.operands(),
            Some(shape) if shape.is("fir.shape_shift") => shape.operands().into_iter().skip(1).step_by(2).collect(),
            _ => Vec::new(),
        };
        let mut words = Vec::new();
        for (dim, constant) in types::contents(&ty).0.into_iter().take(rank).enumerate() {
            words.extend(match item.bounds.get(dim) {
                Some(bounds) => bounds.map(|bound| self.name(bound)),
                None => [(); 3].map(|()| self.constant(0)),
            });
            words.push(match (constant, declared.get(dim).copied()) {
                (None, Some(extent)) => self.word(extent),
                _ => self.constant(constant.unwrap_or(0)),
            });
        }
        words
    }
}

/// How many dimensions of an item have bounds in the list.
fn rank(item: &Item) -> usize {
    let ty = item.ty();
    let rank = types::contents(&ty).0.len();
    if types::is_described(&ty) { rank.min(item.bounds.len()) } else { rank }
}

/// One operand group of the declaration of an item's variable. Empty if the item is not a declared variable.
fn declared(item: &Item, group: usize) -> Vec<Value> {
    let Storage::Variable(variable) = item.storage else { return Vec::new() };
    variable.definition().filter(|op| origin::is_declaration(*op)).map_or(Vec::new(), |op| op.operand_group(group))
}

/// The size in bytes of the scalars that make up an element, at most 8. The size is negated for the reals that kernels
/// support, and zero for a derived type.
fn scalar_size_code(element: &str) -> i32 {
    let kinded = ["!fir.logical", "!fir.char"].iter().find_map(|name| unwrap_type(element, name));
    match unwrap_type(element, "complex").unwrap_or(element) {
        "f32" => -4,
        "f64" => -8,
        "i8" | "ui8" => 1,
        "i16" | "ui16" | "f16" | "bf16" => 2,
        "i32" | "ui32" => 4,
        "i64" | "ui64" | "i128" | "ui128" | "f80" | "f128" => 8,
        _ => kinded.and_then(|kind| kind.split(',').next()?.parse().ok()).unwrap_or(0),
    }
}
