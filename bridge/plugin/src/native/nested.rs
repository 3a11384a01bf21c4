//! The `parallel` constructs inside one that has threads. They get one thread, since the outer construct already uses
//! the whole machine, unless the program can tell the difference.

use fxla_fir::Op;
use fxla_fir::operands::PARALLEL_THREADS;
use itertools::Itertools;

use super::{Finisher, counts};
use crate::omp::edit;
use crate::omp::parallel::deactivate;
use crate::teams::{Threaded, can_tell_threads};

/// Constructs that one thread can run without a team of its own around them.
const INDEPENDENT: &[&str] = &["omp.simd", "omp.loop_nest", "omp.yield", "omp.terminator", "omp.critical", "omp.flush"];

impl Finisher<'_> {
    pub(super) fn finish_nested(&mut self, outer: &Threaded) {
        for parallel in outer.parallel.find_all("omp.parallel").into_iter().skip(1).rev().collect_vec() {
            let wanted = parallel.operand_group(PARALLEL_THREADS).pop();
            let is_in_team =
                parallel.ancestors().find(|op| op.is("omp.parallel")) == Some(outer.parallel) && outer.is_league;
            if is_in_team && wanted.is_some() && can_tell_threads(parallel, self.functions) {
                let thread_limit = outer.thread_limit;
                let team = Threaded {
                    parallel,
                    is_league: false,
                    wanted,
                    thread_limit,
                    needs_exact_count: true,
                    condition: None,
                    is_serial: false,
                };
                self.finish_team(team, None);
                counts::join_team(
                    parallel,
                    parallel.splice(&[], "%team = fir.call @fxla_current_team() : () -> i64").result(),
                );
            } else if self.needs_team(parallel) {
                deactivate(parallel);
            } else {
                self.serialise(parallel);
            }
        }
    }

    /// Replaces a `parallel` construct that needs no team with plain code.
    pub(super) fn serialise(&self, parallel: Op) {
        edit::shared_loops(parallel).into_iter().for_each(|inner| edit::serialise_loop(inner, self.privatisers));
        edit::inline(parallel, self.privatisers);
    }

    /// Whether a `parallel` construct must stay, because something inside would otherwise bind to the enclosing team.
    pub(super) fn needs_team(&self, parallel: Op) -> bool {
        let binds = |op: &Op| {
            let name = op.name();
            name.starts_with("omp.")
                && name != "omp.wsloop"
                && !name.starts_with("omp.atomic")
                && !INDEPENDENT.contains(&name)
        };
        self.functions.has_impure_call(parallel) || parallel.walk().iter().skip(1).any(binds)
    }
}

/// Wraps the body of a `distribute` loop in a `parallel` construct with one thread. Procedures that the body calls then
/// see a team of one, and not the threads that pose as the league's teams.
pub fn run_body_alone(nest: Op) {
    let alone = nest.splice(&[], "%false = arith.constant false\n omp.parallel if(%false) { omp.terminator }");
    alone.take_body(nest);
    edit::replace_terminators(alone, "omp.terminator");
    let body = nest.add_block(0, "omp.yield");
    for (position, index) in alone.body().arguments().into_iter().enumerate() {
        alone.body().replace_argument(index, body.insert_argument_like(position, index));
    }
    [alone.operand(0).owner(), alone].into_iter().for_each(|op| op.move_before(body.terminator()));
}
