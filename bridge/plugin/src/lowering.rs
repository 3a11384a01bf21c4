//! Gives OpenMP's device directives their meaning. Data directives become calls of the runtime, each `target` construct
//! a function, and `teams`, `distribute` and `loop` the host's own `parallel` and `do`.

use fxla_fir::Op;
use itertools::Itertools;

use crate::constructs::clauses::Clauses;
use crate::constructs::notes::{self, Directive};
use crate::constructs::{Target, concurrent};
use crate::diagnostics::Diagnostics;
use crate::functions::Functions;
use crate::mapping::mappers::Mappers;
use crate::omp::edit;
use crate::omp::private::Privatisers;
use crate::runtime::Runtime;
use crate::target::{Outlined, Outliner, lost_results};
use crate::teams::{self, Part, Threaded};
use crate::{mapping, region};

/// Why a module is being lowered.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Compile,
    /// For `fxla translate`. No `target` construct becomes a function, so a region's variables keep their declared
    /// extents.
    Translate,
}

/// The constructs that still need work after lifting.
pub struct Lowered {
    pub targets: Vec<Outlined>,
    pub teams: Vec<Threaded>,
}

/// Whether the module has anything for [`lower`] to do.
pub fn is_needed(module: Op) -> bool {
    module.walk().into_iter().any(|op| notes::is_note(op) || op.is("omp.declare_mapper") || concurrent::is_stand_in(op))
}

pub fn lower(
    module: Op,
    purpose: Purpose,
    functions: &Functions,
    privatisers: &Privatisers,
    runtime: &mut Runtime,
    diagnostics: &mut Diagnostics,
) -> Result<Lowered, String> {
    let mappers = Mappers::lower_all(module, runtime)?;
    let mut targets = Vec::new();
    let mut parts = Vec::new();
    // Outermost first, since `use_device_addr` changes what a name means in the directives inside.
    for directive in notes::read(module) {
        let clauses = Clauses::read(&directive)?;
        if directive.has("workdistribute") {
            region::mark_as_workdistribute(directive.construct);
        } else if directive.words == ["target"] {
            targets.push(Target { directive, clauses });
        } else if directive.has("target") {
            mapping::lower_data_directive(&directive, &clauses, &mappers, runtime)?;
        } else {
            let Directive { words, construct, .. } = directive;
            parts.push(Part { words, construct, num_teams: clauses.num_teams, thread_limit: clauses.thread_limit });
        }
    }
    targets.extend(concurrent::targets(module));
    lost_results::warn(module, &targets, diagnostics);

    // A target construct inside another is already on the device.
    let holders = targets.iter().map(|target| target.directive.construct).collect_vec();
    let (inner, outer): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| {
        purpose == Purpose::Translate || target.directive.construct.ancestors().any(|op| holders.contains(&op))
    });
    inner.iter().for_each(|target| edit::inline(target.directive.construct, privatisers));
    let mut outliner = Outliner::new(module, functions, privatisers, &mappers);
    let targets: Vec<Outlined> = outer.into_iter().map(|target| outliner.outline(target)).try_collect()?;

    let teams = teams::assign_threads(&parts, &targets, functions, privatisers);
    Ok(Lowered { targets, teams })
}
