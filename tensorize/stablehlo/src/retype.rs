//! Changes the type of a device's buffer.

use std::cmp::Ordering;

use fxla_ir::Type;

use crate::mlir::Writer;
use crate::module::{Entry, module};

/// A module that gives `count` elements of one type back as another, in the same memory.
pub fn retype(from: Type, count: i64, to: Type) -> String {
    let mut out = Writer::default();
    let (old, new) = (from.bytes() as i64, to.bytes() as i64);
    let parameter = out.fresh(from, &[count]);
    let (before, after) = match old.cmp(&new) {
        Ordering::Less => (vec![count * old / new, new / old], vec![count * old / new]),
        Ordering::Equal => (vec![count], vec![count]),
        Ordering::Greater => (vec![count], vec![count, old / new]),
    };
    let grouped = out.reshape(&parameter, &before);
    let cast = out.bitcast(&grouped, to, &after);
    let result = out.reshape(&cast, &[cast.elements()]);
    module(out, "retype", &[(parameter, true)], vec![result], Entry::Plain)
}
