//! The order of work on a module that is being compiled.

use std::collections::{HashMap, HashSet};

use fxla_abi::report::Report;
use fxla_fir::Op;
use fxla_lift::{Lifter, Mode, Piece};
use itertools::Itertools;

use crate::diagnostics::Diagnostics;
use crate::functions::Functions;
use crate::guard::Surroundings;
use crate::lifting::{Lifting, automatic};
use crate::lowering::{self, Lowered, Purpose};
use crate::native::Finisher;
use crate::omp::private::Privatisers;
use crate::options::Options;
use crate::region::{self, Kind};
use crate::runtime::Runtime;
use crate::{alignment, host_loops, mapping, mend, module_calls, procedures, remarks, rewrite, target};

/// Rewrites a module for code generation, and describes its regions in `report` if one is given.
pub fn run(
    module: Op,
    options: Options,
    diagnostics: &mut Diagnostics,
    report: Option<&mut Report>,
) -> Result<(), String> {
    let mut has_regions = false;
    if !uses_flangs_offloading(module) {
        refuse_flangs_constructs(module)?;
        has_regions = lower_and_lift(module, options, diagnostics, report)?;
        mapping::globals::announce_requirements(module);
        host_loops::watch_all(module);
    } else if let Some(first) = region::find(module).first() {
        let message = "this file is compiled for flang's own offloading, so its regions will not run on XLA; \
                       remove --offload-arch and -fopenmp-targets";
        diagnostics.warn(&first.place, message);
    }
    if has_regions || automatic::is_on() {
        alignment::align_static_arrays(module);
    }
    mend::cshift::expand_all(module);
    mend::targets::mark_all(module);
    if !uses_flangs_offloading(module) {
        mapping::globals::find_device_copies(module);
    }
    if module.is_valid() { Ok(()) } else { Err("a bug in fxla: the rewritten program is invalid".into()) }
}

fn uses_flangs_offloading(module: Op) -> bool {
    module.attribute("omp.target_triples").is_some_and(|triples| triples != "[]")
        || module.has_flag("omp.is_target_device", "true")
}

/// Fails if flang itself lowered a device directive, which loses some of what the directive said.
fn refuse_flangs_constructs(module: Op) -> Result<(), String> {
    let is_for_devices =
        |op: &Op| ["omp.target", "omp.teams", "omp.distribute"].iter().any(|name| op.name().starts_with(name));
    let Some(place) = module.walk().into_iter().find(is_for_devices).map(Op::place) else { return Ok(()) };
    Err(format!("{}:{}: fxla compiles device directives only from well-formed Fortran source", place.file, place.line))
}

/// Lowers device directives, lifts regions, guards their kernels and finishes the native code. Returns whether the
/// module has regions that directives mark.
fn lower_and_lift(
    module: Op,
    options: Options,
    diagnostics: &mut Diagnostics,
    mut report: Option<&mut Report>,
) -> Result<bool, String> {
    let globals = mapping::globals::declared_globals(module);
    let procedures = procedures::find(module);
    let unmarked = automatic::functions(module);
    let others = [&globals, &procedures, &unmarked, &module_calls::find(module), &module.find_all("omp.workshare")];
    if !lowering::is_needed(module) && others.iter().all(|found| found.is_empty()) {
        return Ok(false);
    }
    let mut runtime = Runtime::declare(module);
    let functions = Functions::new(module);
    let privatisers = Privatisers::new(module);
    mapping::globals::declare(&globals, &mut runtime);
    let Lowered { mut targets, teams } =
        lowering::lower(module, Purpose::Compile, &functions, &privatisers, &mut runtime, diagnostics)?;
    let marked = region::find(module).into_iter().chain(targets.iter().flat_map(target::regions::find)).collect_vec();

    // Everything is lifted before anything is rewritten, since a kernel may inline any procedure.
    let lifter = Lifter::new(module, Mode::Run);
    procedures::embed(&procedures, &lifter, options, &mut runtime);
    let mut lifting = Lifting { lifter: &lifter, options, diagnostics };
    let mut all = marked.iter().map(|region| (region.clone(), lifting.marked(region, &teams))).collect_vec();
    all.extend(unmarked.into_iter().flat_map(|function| lifting.automatic(function)));
    let mut lifted = HashSet::new();
    for piece in all.iter().flat_map(|(_, pieces)| pieces) {
        if let Piece::Lifted(segment) = piece {
            lifted.extend(segment.operations.iter().map(|op| op.id()));
        }
    }
    targets.iter_mut().for_each(|target| target.map_data(&lifted, &mut runtime));

    let conditions: HashMap<_, _> = targets.iter().map(|target| (target.function.id(), target.condition)).collect();
    let mut work = HashMap::new();
    for (region, pieces) in all {
        if let Some(report) = &mut report {
            report.regions.push(remarks::describe_region(&region, &pieces));
        }
        let condition = region.target.and_then(|target| conditions[&target.id()]);
        let surroundings = Surroundings { kind: region.kind, in_target: region.target.is_some(), condition };
        let estimate = rewrite::host_code(&region, &pieces, surroundings, &mut runtime, diagnostics);
        work.extend(estimate.filter(|_| region.kind == Kind::Loop).map(|work| (region.construct.id(), work)));
    }
    Finisher { functions: &functions, privatisers: &privatisers, diagnostics }.finish(teams, &targets, &work, &runtime);
    module_calls::announce_all(module, &mut runtime);
    report.into_iter().for_each(|report| report.regions.sort_by_key(|region| (region.file.clone(), region.line)));
    Ok(!marked.is_empty())
}
