//! The code that hands a directive's items to the runtime.

use fxla_fir::{Op, Value};
use itertools::Itertools;

use super::code::Code;
use super::entries::ENTRY_WORDS;
use super::items::Items;
use crate::runtime::{POINTER, Runtime, UNLIKELY};

/// Which directive a call is for.
#[derive(Clone, Copy)]
pub enum DirectiveKind {
    Data,
    Enter,
    Exit,
    Update,
    Declare,
    Target { has_native_code: bool, uses_globals: bool },
}

impl DirectiveKind {
    /// The `kind` field of the runtime's `RawDirective`.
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

/// One directive's call of `fxla_map_begin`, before its code is written.
#[derive(Default)]
pub struct Call {
    pub items: Items,
    pub device: Option<Value>,
    pub condition: Option<Value>,
    /// Call the runtime even when the device shares the host's memory.
    pub always_calls: bool,
}

impl Call {
    /// Inserts the code that carries out the directive or starts the construct. Each of `passed` is an item's position
    /// and the value that the body would get on the host. Returns the handle for [`end`], and the values that the body
    /// must get instead.
    pub fn begin(
        &self,
        kind: DirectiveKind,
        passed: &[(usize, Value)],
        runtime: &mut Runtime,
        before: Op,
    ) -> (Value, Vec<Value>) {
        let mut code = Code::new(before);
        code.line(runtime.add_directive(kind.code(), &before.place()));
        let is_needed = self.is_needed(&mut code);
        let types = ["i64".into()].into_iter().chain(passed.iter().map(|(_, value)| value.ty())).join(", ");
        code.line(format_args!("%results:{} = fir.if {is_needed} {UNLIKELY} -> ({types}) {{", passed.len() + 1));

        let list = code.list(&self.items.0, runtime);
        let (entries, count) = code.arguments(&list);
        let device = self.device(&mut code);
        let construct = code.define(format_args!(
            "fir.call @fxla_map_begin(%directive, {device}, {entries}, {count}) : ({POINTER}, i64, {POINTER}, i64) -> {POINTER}"
        ));
        let mut results = vec![code.convert(&construct, POINTER, "i64")];
        for (position, original) in passed {
            let word = code.word_of(&list, ENTRY_WORDS * position);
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

    /// Defines whether the program must call the runtime.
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
        // A device number other than zero always goes to the runtime, which checks the number.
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
        let condition = code.name(condition);
        let host = code.constant(HOST);
        code.define(format_args!("arith.select {condition}, {device}, {host} : i64"))
    }
}

/// Inserts the call with which a mapper's function hands its items to the runtime. `members` is the handle that the
/// runtime passed to that function.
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

/// Inserts the end of a construct after `last`. `construct` is the handle from [`Call::begin`].
pub fn end(construct: Value, last: Op) {
    let text = format!(
        "%zero = arith.constant 0 : i64
         %has_begun = arith.cmpi ne, %construct, %zero : i64
         fir.if %has_begun {UNLIKELY} {{
           %pointer = fir.convert %construct : (i64) -> {POINTER}
           fir.call @fxla_map_end(%pointer) : ({POINTER}) -> ()
         }}"
    );
    last.next().splice(&[("construct", construct)], &text);
}
