//! The code that hands a directive's items to the runtime.

use std::fmt::Display;

use itertools::Itertools;

use super::items::{Flags, Item, Items, Storage};
use super::paths::Component;
use super::types;
use crate::mlir::{Op, Value};
use crate::origin;
use crate::runtime::{POINTER, Runtime};

/// The runtime's `RawEntry` and `RawBounds`, in words.
const ENTRY: usize = 7;
const BOUNDS: usize = 4;

/// Where offsets are measured from. Arithmetic on a null address is undefined.
const ORIGIN: i64 = 4096;

#[derive(Clone, Copy)]
pub enum Kind {
    Data,
    Enter,
    Exit,
    Update,
    Declare,
    Target { has_native_code: bool, uses_globals: bool },
}

impl Kind {
    fn code(self) -> i32 {
        match self {
            Self::Data => 0,
            Self::Enter => 1,
            Self::Exit => 2,
            Self::Update => 3,
            Self::Declare => 4,
            Self::Target { has_native_code, uses_globals } => {
                8 + i32::from(has_native_code) + 2 * i32::from(uses_globals)
            }
        }
    }
}

#[derive(Default)]
pub struct Call {
    pub items: Items,
    pub device: Option<Value>,
    pub condition: Option<Value>,
    /// Whether the runtime must hear of it even when memory is shared.
    pub always_calls: bool,
}

impl Call {
    /// Carries out the directive, or starts the construct. Each of `passed` is an item's position and the value that
    /// the body would get on the host. Returns what [`end`] needs, and the values that the body must get.
    pub fn begin(
        &self,
        kind: Kind,
        passed: &[(usize, Value)],
        runtime: &mut Runtime,
        before: Op,
    ) -> (Value, Vec<Value>) {
        let mut code = Code::new(before);
        code.line(runtime.add_directive(kind.code(), &before.place()));
        let is_needed = self.is_needed(&mut code);
        let types = ["i64".into()].into_iter().chain(passed.iter().map(|(_, value)| value.ty())).join(", ");
        code.line(format_args!("%results:{} = fir.if {is_needed} -> ({types}) {{", passed.len() + 1));

        let list = code.list(&self.items.0, runtime);
        let (entries, count) = code.arguments(&list);
        let device = self.device(&mut code);
        let construct = code.define(format_args!(
            "fir.call @fxla_map_begin(%directive, {device}, {entries}, {count}) : ({POINTER}, i64, {POINTER}, i64) -> {POINTER}"
        ));
        let mut results = vec![code.convert(&construct, POINTER, "i64")];
        for (position, original) in passed {
            let word = code.word_of(&list, ENTRY * position);
            let address = code.define(format_args!("fir.load {word} : !fir.ref<i64>"));
            results.push(code.moved(&self.items.0[*position], *original, &address));
        }
        code.line(format_args!("fir.result {} : {types}\n}} else {{", results.join(", ")));
        let originals =
            [code.constant(0)].into_iter().chain(passed.iter().map(|(_, value)| code.name(*value))).join(", ");
        code.line(format_args!("fir.result {originals} : {types}\n}}"));

        let mut results = code.insert(before).results();
        (results.remove(0), results)
    }

    fn is_needed(&self, code: &mut Code) -> String {
        let flag = code.convert("%directive", POINTER, "!fir.ref<i32>");
        let is_idle = code.define(format_args!("fir.load {flag} : !fir.ref<i32>"));
        let mut is_needed = match self.always_calls {
            true => code.define("arith.constant true"),
            false => {
                let zero = code.define("arith.constant 0 : i32");
                code.define(format_args!("arith.cmpi eq, {is_idle}, {zero} : i32"))
            }
        };
        // The runtime checks any other device's number.
        if let Some(device) = self.device {
            let device = code.word(device);
            let is_other = code.is_nonzero(&device);
            is_needed = code.define(format_args!("arith.ori {is_needed}, {is_other} : i1"));
        }
        is_needed
    }

    fn device(&self, code: &mut Code) -> String {
        const DEFAULT: i64 = i64::MIN;
        const HOST: i64 = -1;
        let device = match self.device {
            Some(device) => code.word(device),
            None => code.constant(DEFAULT),
        };
        let Some(condition) = self.condition else { return device };
        let (condition, host) = (code.name(condition), code.constant(HOST));
        code.define(format_args!("arith.select {condition}, {device}, {host} : i64"))
    }
}

/// Hands a mapper's items to the runtime, which gave the mapper `members`.
pub fn list_members(items: &Items, members: Value, runtime: &mut Runtime, before: Op) {
    let mut code = Code::new(before);
    let list = code.list(&items.0, runtime);
    let (entries, count) = code.arguments(&list);
    let members = code.name(members);
    code.line(format_args!(
        "fir.call @fxla_map_members({members}, {entries}, {count}) : ({POINTER}, {POINTER}, i64) -> ()"
    ));
    code.insert(before);
}

/// Ends a construct after `last`.
pub fn end(construct: Value, last: Op) {
    let text = format!(
        "%zero = arith.constant 0 : i64
         %has_begun = arith.cmpi ne, %construct, %zero : i64
         fir.if %has_begun {{
           %pointer = fir.convert %construct : (i64) -> {POINTER}
           fir.call @fxla_map_end(%pointer) : ({POINTER}) -> ()
         }}"
    );
    last.next().splice(&[("construct", construct)], &text);
}

/// How many bounds an item has.
fn rank(item: &Item) -> usize {
    let ty = item.ty();
    let rank = types::contents(&ty).0.len();
    if types::is_described(&ty) { rank.min(item.bounds.len()) } else { rank }
}

/// The operands of the declaration that gives a variable its extents (1) or its length (2).
fn declared(item: &Item, group: usize) -> Vec<Value> {
    let Storage::Variable(variable) = item.storage else { return Vec::new() };
    variable.definition().filter(|op| origin::is_declaration(*op)).map_or(Vec::new(), |op| op.operand_group(group))
}

/// MLIR text in the making. Its methods return the names of the values that they define.
struct Code {
    text: String,
    values: Vec<Value>,
    count: usize,
    frame: Op,
}

/// An array of words on the stack: the runtime's entries, and then their bounds.
struct List {
    slot: String,
    words: usize,
    entries: usize,
}

impl Code {
    fn new(before: Op) -> Self {
        Self { text: String::new(), values: Vec::new(), count: 0, frame: crate::guard::stack_frame(before) }
    }

    /// Returns the last operation.
    fn insert(self, before: Op) -> Op {
        let names = (0..self.values.len()).map(|position| format!("given{position}")).collect_vec();
        before.splice(&names.iter().map(String::as_str).zip(self.values).collect_vec(), &self.text)
    }

    fn list(&mut self, items: &[Item], runtime: &mut Runtime) -> List {
        let ranks = items.iter().map(rank).collect_vec();
        let words = (ENTRY * items.len() + BOUNDS * ranks.iter().sum::<usize>()).max(1);
        let list = List { slot: self.slot(&format!("!fir.array<{words}xi64>")), words, entries: items.len() };
        let names: String = items.iter().map(|item| format!("{}\0", item.name)).collect();
        self.line(runtime.address_of_constant("names", format!("{names}\0").as_bytes()));
        let names = self.convert("%names", POINTER, "i64");
        let mut next_bounds = ENTRY * items.len();
        let mut next_name = 0;
        for (position, (item, rank)) in items.iter().zip(ranks).enumerate() {
            let first_bounds = self.word_of(&list, next_bounds.min(words - 1));
            let first_bounds = self.convert(&first_bounds, "!fir.ref<i64>", "i64");
            let name = self.constant(next_name);
            let name = self.define(format_args!("arith.addi {names}, {name} : i64"));
            let entry = self.entry(item, rank).into_iter().chain([first_bounds, name]);
            for (position, value) in (ENTRY * position..).zip(entry).chain((next_bounds..).zip(self.bounds(item, rank)))
            {
                let word = self.word_of(&list, position);
                self.line(format_args!("fir.store {value} to {word} : !fir.ref<i64>"));
            }
            next_bounds += BOUNDS * rank;
            next_name += item.name.len() as i64 + 1;
        }
        list
    }

    fn word_of(&mut self, List { slot, words, .. }: &List, position: usize) -> String {
        let position = self.constant(position as i64);
        self.define(format_args!(
            "fir.coordinate_of {slot}, {position} : (!fir.ref<!fir.array<{words}xi64>>, i64) -> !fir.ref<i64>"
        ))
    }

    /// The address of a list's entries, and their number.
    fn arguments(&mut self, List { slot, words, entries }: &List) -> (String, String) {
        (self.convert(slot, &format!("!fir.ref<!fir.array<{words}xi64>>"), POINTER), self.constant(*entries as i64))
    }

    fn line(&mut self, text: impl Display) {
        self.text += &format!("{text}\n");
    }

    fn define(&mut self, expression: impl Display) -> String {
        self.count += 1;
        let name = format!("%v{}", self.count);
        self.line(format_args!("{name} = {expression}"));
        name
    }

    fn name(&mut self, value: Value) -> String {
        self.values.push(value);
        format!("%given{}", self.values.len() - 1)
    }

    fn constant(&mut self, value: i64) -> String {
        self.define(format_args!("arith.constant {value} : i64"))
    }

    fn convert(&mut self, name: &str, from: &str, to: &str) -> String {
        self.define(format_args!("fir.convert {name} : ({from}) -> {to}"))
    }

    fn word(&mut self, value: Value) -> String {
        let name = self.name(value);
        self.convert(&name, &value.ty(), "i64")
    }

    fn is_nonzero(&mut self, word: &str) -> String {
        let zero = self.constant(0);
        self.define(format_args!("arith.cmpi ne, {word}, {zero} : i64"))
    }

    fn slot(&mut self, ty: &str) -> String {
        self.name(self.frame.body().first().splice(&[], &format!("%slot = fir.alloca {ty}")).result())
    }

    /// What `make` defines, or `otherwise` if the address is null.
    fn unless_null(
        &mut self,
        address: &str,
        (otherwise, ty): (&str, &str),
        make: impl FnOnce(&mut Self) -> String,
    ) -> String {
        let is_there = self.is_nonzero(address);
        let result = self.define(format_args!("fir.if {is_there} -> ({ty}) {{"));
        let made = make(self);
        self.line(format_args!("fir.result {made} : {ty}\n}} else {{ fir.result {otherwise} : {ty} }}"));
        result
    }

    fn load(&mut self, address: &str, ty: &str) -> String {
        let address = self.convert(address, "i64", &format!("!fir.ref<{ty}>"));
        self.define(format_args!("fir.load {address} : !fir.ref<{ty}>"))
    }

    /// The offset of a `part` of type `ty` in a `whole`.
    fn offset(&mut self, whole: &str, (part, part_type): (&str, &str), ty: &str) -> String {
        let origin = self.constant(ORIGIN);
        let base = self.convert(&origin, "i64", &format!("!fir.ref<{whole}>"));
        let part = self.define(format_args!(
            "fir.coordinate_of {base}, {part} : (!fir.ref<{whole}>{part_type}) -> !fir.ref<{ty}>"
        ));
        let part = self.convert(&part, &format!("!fir.ref<{ty}>"), "i64");
        self.define(format_args!("arith.subi {part}, {origin} : i64"))
    }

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
                    let (descriptor, slot, null) = (self.name(*variable), self.slot(&ty), self.constant(0));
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
        let length = match declared(item, 2).pop() {
            Some(length) => self.word(length),
            None => self.constant(0),
        };
        let kind = self.constant(types::unit(element).into());
        self.define(format_args!("arith.muli {length}, {kind} : i64"))
    }

    /// The words of an entry, up to its rank.
    fn entry(&mut self, item: &Item, rank: usize) -> [String; ENTRY - 2] {
        let ty = item.ty();
        let (element, mut flags) = (types::contents(&ty).1, item.flags);
        let element_bytes = if types::is_described(&ty) { self.constant(0) } else { self.element_bytes(item, element) };
        flags.set(Flags::DESCRIBED, types::is_described(&ty));
        let flags_and_unit = self.constant(i64::from(flags.bits()) | i64::from(types::unit(element)) << 32);
        let parent = self.constant(item.parent.map_or(-1, |parent| parent as i64));
        [self.address(item), flags_and_unit, element_bytes, parent, self.constant(rank as i64)]
    }

    fn bounds(&mut self, item: &Item, rank: usize) -> Vec<String> {
        let (ty, shape) = (item.ty(), declared(item, 1).pop().and_then(Value::definition));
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

    /// `original` as it is at the address that the runtime gave for its item.
    fn moved(&mut self, item: &Item, original: Value, address: &str) -> String {
        let (ty, name) = (original.ty(), self.name(original));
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
}
