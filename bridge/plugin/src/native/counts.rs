//! How many threads a `parallel` construct gets, and what OpenMP's routines answer inside it.

use fxla_abi::ThreadFlags;
use fxla_fir::operands::{PARALLEL_IF, PARALLEL_THREADS};
use fxla_fir::{Op, Value, emit};

use crate::omp::edit;
use crate::omp::parallel::deactivate;
use crate::teams::Threaded;

/// Sets the `if` and `num_threads` clauses of a team's `parallel` construct. `is_large` says whether the work pays for
/// threads, if there is an estimate.
pub fn set(team: &Threaded, is_large: Option<Value>, has_impure_call: bool) {
    let parallel = team.parallel;
    if team.needs_exact_count || has_impure_call && team.thread_limit.is_some() {
        // A league's `thread_limit` applies to the threads within each team, and must not limit the number of teams.
        let limit = team.thread_limit.filter(|_| !team.is_league);
        scope_settings(limit, team.needs_exact_count, parallel, &[parallel.next()]);
        if team.is_league && team.thread_limit.is_some() {
            scope_settings(team.thread_limit, false, parallel.body().first(), &edit::exits(parallel));
        }
    }
    if team.is_serial {
        return deactivate(parallel);
    }
    let conditions = [parallel.operand_group(PARALLEL_IF).pop(), team.condition, is_large].into_iter().flatten();
    let condition = conditions.reduce(|one, other| emit::and_condition(one, Some(other), parallel));
    parallel.set_operand_group(PARALLEL_IF, condition.as_slice());

    let mut flags = ThreadFlags::empty();
    flags.set(ThreadFlags::IS_EXACT, team.needs_exact_count);
    flags.set(ThreadFlags::IS_LEAGUE, team.is_league);
    let values = [("wanted", number(team.wanted, parallel)), ("limit", number(team.thread_limit, parallel))];
    let text = format!(
        "%flags = arith.constant {} : i32
         %count = fir.call @fxla_thread_count(%wanted, %limit, %flags) : (i32, i32, i32) -> i32",
        flags.bits()
    );
    parallel.set_operand_group(PARALLEL_THREADS, &[parallel.splice(&values, &text).result()]);
}

/// A clause's value as `i32`, or zero if the clause is absent.
fn number(clause: Option<Value>, before: Op) -> Value {
    clause.map_or_else(
        || before.splice(&[], "%none = arith.constant 0 : i32").result(),
        |value| value.converted("i32", before),
    )
}

/// From `start` to `ends`, limits the number of threads in new teams. With `may_nest`, a new team has threads even
/// inside an active one.
pub fn scope_settings(limit: Option<Value>, may_nest: bool, start: Op, ends: &[Op]) {
    let text = format!(
        "%may_nest = arith.constant {} : i32
         fir.call @fxla_threads_begin(%limit, %may_nest) : (i32, i32) -> ()",
        i32::from(may_nest)
    );
    start.splice(&[("limit", number(limit, start))], &text);
    for end in ends {
        end.splice(&[], "fir.call @fxla_threads_end() : () -> ()");
    }
}

/// Tells the runtime that each thread of a `parallel` construct belongs to `team` until the construct ends. `team` is
/// defined ahead of the construct or at the top of its body.
pub fn join_team(parallel: Op, team: Value) {
    let start = if team.owner().is_inside(parallel) { team.owner().next() } else { parallel.body().first() };
    let set = |team, before: Op| {
        before.splice(&[("team", team)], "%old = fir.call @fxla_set_team(%team) : (i64) -> i64").result()
    };
    let before = set(team, start);
    for exit in edit::exits(parallel) {
        set(before, exit);
    }
}
