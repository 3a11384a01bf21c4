//! How often a program can run a piece of code.

use std::collections::HashMap;

use fxla_fir::Op;
use itertools::Itertools;

/// Of a `fir.do_loop`.
pub fn constant_trips(do_loop: Op) -> Option<f64> {
    let [first, last, step] = [0, 1, 2].map(|at| do_loop.operand(at).integer().map(|bound| bound as f64));
    Some(((last? - first?) / step? + 1.0).floor().max(0.0))
}

/// The function that holds `op`, and the most times that one call of that function reaches `op`.
fn within_function(op: Op) -> Option<(Op, f64)> {
    let outer = op.parent()?;
    let trips = match outer.name() {
        // Code in a later block may be in a loop that is made of branches.
        "func.func" => return op.precedes(outer.body().terminator()).then_some((outer, 1.0)),
        "fir.if" | "omp.parallel" | "omp.taskgroup" => 1.0,
        "fir.do_loop" => constant_trips(outer)?,
        _ => return None,
    };
    within_function(outer).map(|(function, times)| (function, times * trips))
}

fn is_main(function: Op) -> bool {
    function.string("sym_name") == Some("_QQmain")
}

/// Whether `op` is one of the main program's own statements, outside its loops.
pub fn is_once_in_main(op: Op) -> bool {
    within_function(op).is_some_and(|(function, times)| is_main(function) && times <= 1.0)
}

pub struct Calls {
    by_callee: HashMap<&'static str, Vec<Op>>,
    /// The most calls of each function that has been asked about.
    counts: HashMap<&'static str, Option<f64>>,
}

impl Calls {
    pub fn new(module: Op) -> Self {
        let calls = module.find_all("fir.call").into_iter().filter_map(|op| Some((op.string("callee")?, op)));
        Self { by_callee: calls.into_group_map(), counts: HashMap::new() }
    }

    /// The most times that the main program reaches `op` through this file's calls. Other files may add to that.
    pub fn most_runs(&mut self, op: Op) -> Option<f64> {
        let (function, times) = within_function(op)?;
        if is_main(function) {
            return Some(times);
        }
        let name = function.string("sym_name")?;
        if !self.counts.contains_key(name) {
            // A recursive call finds this, and so has no bound.
            self.counts.insert(name, None);
            let calls = self.by_callee.get(name)?.clone();
            let count = calls.into_iter().map(|call| self.most_runs(call)).sum();
            self.counts.insert(name, count);
        }
        Some(self.counts[name]? * times)
    }
}
