//! Collects FIR as text, so that one long piece of code is parsed once.

use std::fmt::Display;

use fxla_fir::{Op, Value};
use itertools::Itertools;

use crate::omp::parallel::stack_frame;

/// FIR text that has yet to be inserted. Methods take and return the names of values in the text, such as `%v3`.
pub struct Code {
    text: String,
    /// The existing values that the text refers to, as `%given0`, `%given1` and so on.
    values: Vec<Value>,
    /// How many values the text has defined.
    count: usize,
    /// The function or construct whose stack holds the slots.
    frame: Op,
}

impl Code {
    pub fn new(before: Op) -> Self {
        Self { text: String::new(), values: Vec::new(), count: 0, frame: stack_frame(before) }
    }

    /// Inserts the code, and returns its last operation.
    pub fn insert(self, before: Op) -> Op {
        let names = (0..self.values.len()).map(|position| format!("given{position}")).collect_vec();
        before.splice(&names.iter().map(String::as_str).zip(self.values).collect_vec(), &self.text)
    }

    pub fn line(&mut self, text: impl Display) {
        self.text += &format!("{text}\n");
    }

    pub fn define(&mut self, expression: impl Display) -> String {
        self.count += 1;
        let name = format!("%v{}", self.count);
        self.line(format_args!("{name} = {expression}"));
        name
    }

    /// The name by which the text can refer to an existing value.
    pub fn name(&mut self, value: Value) -> String {
        self.values.push(value);
        format!("%given{}", self.values.len() - 1)
    }

    pub fn constant(&mut self, value: i64) -> String {
        self.define(format_args!("arith.constant {value} : i64"))
    }

    pub fn convert(&mut self, name: &str, from: &str, to: &str) -> String {
        self.define(format_args!("fir.convert {name} : ({from}) -> {to}"))
    }

    /// Converts an existing value to `i64`.
    pub fn word(&mut self, value: Value) -> String {
        let name = self.name(value);
        self.convert(&name, &value.ty(), "i64")
    }

    pub fn is_nonzero(&mut self, word: &str) -> String {
        let zero = self.constant(0);
        self.define(format_args!("arith.cmpi ne, {word}, {zero} : i64"))
    }

    /// Allocates a variable in the stack frame, and returns its address.
    pub fn slot(&mut self, ty: &str) -> String {
        self.name(self.frame.body().first().splice(&[], &format!("%slot = fir.alloca {ty}")).result())
    }

    /// Defines the value that `make` defines, or `otherwise` if `address` is null.
    pub fn unless_null(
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

    /// Loads a `ty` from an address that is given as an `i64`.
    pub fn load(&mut self, address: &str, ty: &str) -> String {
        let address = self.convert(address, "i64", &format!("!fir.ref<{ty}>"));
        self.define(format_args!("fir.load {address} : !fir.ref<{ty}>"))
    }
}
