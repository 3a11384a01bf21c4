//! Finishes the *native copy*, the code that runs when no kernel does, of each `parallel` construct that has threads.
//! Kernels have been lifted by now, so nothing here changes what runs on XLA.

mod accesses;
mod counts;
pub mod nested;
mod results;
pub mod scalars;
mod size;
pub mod work_arrays;

use std::collections::HashMap;

use fxla_fir::{Op, Value};

use crate::diagnostics::Diagnostics;
use crate::functions::Functions;
use crate::omp::private::Privatisers;
use crate::omp::{descriptors, edit, runs};
use crate::runtime::Runtime;
use crate::target::Outlined;
use crate::teams::Threaded;

const DECLARATIONS: &str = "
    func.func private @fxla_thread_count(i32, i32, i32) -> i32 attributes {fir.runtime}
    func.func private @fxla_threads_begin(i32, i32) attributes {fir.runtime}
    func.func private @fxla_threads_end() attributes {fir.runtime}
    func.func private @fxla_team_of_thread() -> i64 attributes {fir.runtime}
    func.func private @fxla_current_team() -> i64 attributes {fir.runtime}
    func.func private @fxla_set_team(i64) -> i64 attributes {fir.runtime}
    func.func private @fxla_in_team() -> i32 attributes {fir.runtime}";

pub struct Finisher<'a> {
    pub functions: &'a Functions,
    pub privatisers: &'a Privatisers,
    pub diagnostics: &'a mut Diagnostics,
}

impl Finisher<'_> {
    /// `is_large` says whether the work of each `parallel` construct that a kernel can replace pays for threads, by the
    /// construct's id.
    pub fn finish(
        &mut self,
        teams: Vec<Threaded>,
        targets: &[Outlined],
        is_large: &HashMap<usize, Value>,
        runtime: &Runtime,
    ) {
        if teams.is_empty() && targets.is_empty() {
            return;
        }
        runtime.add_symbols(DECLARATIONS);
        for target in targets {
            self.detach_from_host_team(target);
        }
        for team in teams {
            let is_large = is_large.get(&team.parallel.id()).copied();
            self.finish_team(team, is_large);
        }
    }

    fn finish_team(&mut self, mut team: Threaded, is_large: Option<Value>) {
        let parallel = team.parallel;
        let may_count_threads = self.functions.may_count_threads(parallel);
        let has_impure_call = self.functions.has_impure_call(parallel);
        self.finish_nested(&team);
        let estimate = || if team.is_serial { None } else { size::is_large(parallel, self.functions) };
        let mut size_test = if team.needs_exact_count { None } else { estimate().or(is_large) };
        if let Some(is_large) = size_test.take_if(|_| !may_count_threads && !self.needs_team(parallel)) {
            self.add_plain_loop(parallel, is_large);
        }

        let loops = edit::shared_loops(parallel);
        // Without a barrier between two loops, the program may rely on which thread gets which iteration.
        let may_see_schedule = may_count_threads || loops.iter().rev().skip(1).any(|op| op.has_attribute("nowait"));
        for worksharing in &loops {
            let (last_values, carried) = scalars::privatise_all(*worksharing, parallel, self.functions);
            results::gather(*worksharing, parallel, &last_values, may_count_threads, self.privatisers);
            if let Some(name) = carried.or_else(|| work_arrays::find(*worksharing, parallel)) {
                team.is_serial |= !team.needs_exact_count;
                if is_large.is_none() && team.is_serial {
                    let reason =
                        format!("the loop runs on one thread: its iterations depend on each other through `{name}`");
                    self.diagnostics.remark_missed(&parallel.place(), &reason);
                }
            }
        }
        results::reduce_in_order(parallel, self.privatisers);
        if team.is_league && has_impure_call {
            let with_calls = loops.iter().copied().filter(|worksharing| self.functions.has_impure_call(*worksharing));
            with_calls.for_each(|worksharing| nested::run_body_alone(edit::loop_nest(worksharing)));
            counts::join_team(
                parallel,
                parallel.body().first().splice(&[], "%team = fir.call @fxla_team_of_thread() : () -> i64").result(),
            );
        }
        for worksharing in loops.into_iter().filter(|_| !may_see_schedule && !has_impure_call) {
            runs::cut(worksharing, self.privatisers);
        }
        descriptors::rebuild_inside(parallel);
        counts::set(&team, size_test, has_impure_call);
    }

    /// Even a team of one thread takes half a microsecond to start, so small calls get a copy with no construct.
    fn add_plain_loop(&self, parallel: Op, is_large: Value) {
        let branch = parallel.insert_branch(is_large, &[]);
        self.serialise(branch.blocks(1)[0].terminator().insert_copy_of(parallel));
        parallel.move_before(branch.body().terminator());
    }

    /// OpenMP starts a target region outside any team. If the calling thread is in a team, a `parallel` construct with
    /// one thread goes around the call, so that the region's constructs and callees do not bind to the caller's team.
    fn detach_from_host_team(&self, Outlined { function, call, thread_limit, .. }: &Outlined) {
        let may_bind = |op: Op| {
            let is_construct = op.name().starts_with("omp.")
                && !["omp.parallel", "omp.simd", "omp.loop_nest", "omp.yield"].contains(&op.name());
            (is_construct || self.functions.is_impure_call(op)) && !op.ancestors().any(|outer| outer.is("omp.parallel"))
        };
        if !function.walk().into_iter().any(may_bind) {
            return;
        }
        if let Some(limit) = thread_limit {
            let exits = function.find_all("func.return");
            counts::scope_settings(Some(*limit), false, limit.owner().next(), &exits);
        }
        let text = "%answer = fir.call @fxla_in_team() : () -> i32
                    %zero = arith.constant 0 : i32
                    %false = arith.constant false
                    %in_team = arith.cmpi ne, %answer, %zero : i32
                    fir.if %in_team { omp.parallel if(%false) { omp.terminator } } else { fir.result }";
        let branch = call.splice(&[], text);
        branch.body().first().body().terminator().insert_copy_of(*call);
        call.move_before(branch.blocks(1)[0].terminator());
    }
}
