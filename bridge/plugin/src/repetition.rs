//! Which code a program runs only once.

use std::collections::HashMap;

use fxla_fir::Op;
use itertools::Itertools;

/// The function that holds `op`, if one call of that function reaches `op` at most once.
fn reached_once_by(op: Op) -> Option<Op> {
    let is_plain = |outer: &Op| ["fir.if", "omp.parallel", "omp.taskgroup"].contains(&outer.name());
    let outermost = op.ancestors().take_while(is_plain).last().unwrap_or(op);
    outermost.parent().filter(|function| function.is("func.func") && outermost.precedes(function.body().terminator()))
}

fn is_main(function: Op) -> bool {
    function.string("sym_name") == Some("_QQmain")
}

/// Whether `op` is one of the main program's own statements, outside its loops.
pub fn is_once_in_main(op: Op) -> bool {
    reached_once_by(op).is_some_and(is_main)
}

/// A module's calls, by callee.
pub struct Calls(HashMap<&'static str, Vec<Op>>);

impl Calls {
    pub fn new(module: Op) -> Self {
        Self(module.find_all("fir.call").into_iter().filter_map(|op| Some((op.string("callee")?, op))).into_group_map())
    }

    /// Whether the main program reaches `op` once, through single calls in this file. Other files may call it too.
    pub fn seems_to_run_once(&self, op: Op) -> bool {
        let caller = |function: &Op| match self.0.get(function.string("sym_name")?)?[..] {
            [call] => reached_once_by(call),
            _ => None,
        };
        std::iter::successors(reached_once_by(op), caller).take(self.0.len() + 1).any(is_main)
    }
}
