//! What can be told from one file about the procedures that its code calls.

use std::collections::HashMap;

use fxla_fir::Op;

/// OpenMP's routines that tell code how many teams and threads run it.
const THREAD_INQUIRIES: &[&str] = &[
    "omp_get_team_num",
    "omp_get_num_teams",
    "omp_get_thread_num",
    "omp_get_num_threads",
    "omp_get_thread_limit",
    "omp_in_parallel",
];

/// A module's functions, as flang lowered them, before fxla adds any.
pub struct Functions {
    by_symbol: HashMap<&'static str, Op>,
    /// The module refers to one of `THREAD_INQUIRIES`.
    asks_for_threads: bool,
}

impl Functions {
    pub fn new(module: Op) -> Self {
        let functions = module.body().operations().into_iter().filter(|op| op.is("func.func"));
        let by_symbol: HashMap<_, _> = functions.filter_map(|op| Some((op.string("sym_name")?, op))).collect();
        let asks_for_threads = by_symbol.keys().any(|symbol| THREAD_INQUIRIES.iter().any(|name| symbol.contains(name)));
        Self { by_symbol, asks_for_threads }
    }

    pub fn callee(&self, call: Op) -> Option<Op> {
        self.by_symbol.get(call.string("callee").filter(|_| call.is("fir.call"))?).copied()
    }

    /// Whether `op` calls one of the program's own procedures. Routines of flang's runtime, libm and fxla do not count,
    /// since they reach none of the program's variables by name.
    pub fn is_user_call(&self, op: Op) -> bool {
        let is_library = |symbol: &str| {
            symbol.starts_with("llvm.")
                || self.by_symbol.get(symbol).is_none_or(|function| function.attribute("fir.runtime").is_some())
        };
        op.is("fir.dispatch") || op.is("fir.call") && !op.string("callee").is_some_and(is_library)
    }

    /// Whether `op` calls an impure procedure of the program. Only those may hold OpenMP's constructs or call OpenMP's
    /// routines.
    pub fn is_impure_call(&self, op: Op) -> bool {
        self.is_user_call(op) && !op.has_flag("procedure_attrs", "pure")
    }

    pub fn has_impure_call(&self, construct: Op) -> bool {
        construct.walk().into_iter().any(|op| self.is_impure_call(op))
    }

    /// Whether code in a construct may ask which team or thread runs it, as far as this file shows.
    pub fn may_count_threads(&self, construct: Op) -> bool {
        self.asks_for_threads && self.has_impure_call(construct)
    }
}
