//! The order of work on a module that is being compiled.

use std::collections::{HashMap, HashSet};

use fxla_abi::report::Report;
use fxla_fir::Op;
use fxla_lift::{Lifter, Mode, Piece};
use itertools::Itertools;

use crate::device_code::{self, DeviceCode};
use crate::diagnostics::Diagnostics;
use crate::functions::Functions;
use crate::guard::Surroundings;
use crate::lifting::{Lifting, automatic};
use crate::lowering::{self, Lowered, Purpose};
use crate::native::Finisher;
use crate::omp::private::Privatisers;
use crate::options::Options;
use crate::region::{self, Region};
use crate::repetition::Calls;
use crate::runtime::Runtime;
use crate::sharing::Sharing;
use crate::target::Outlined;
use crate::{alignment, host_loops, mapping, mend, module_calls, procedures, remarks, rewrite, spans, target};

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
    let others = [
        &globals,
        &procedures,
        &unmarked,
        &module_calls::find(module),
        &module.find_all("omp.workshare"),
        &device_code::exported(module),
    ];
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

    let device_code = DeviceCode::new(module, &targets, &teams, options, diagnostics);

    // Everything is lifted before anything is rewritten, since a kernel may inline any procedure.
    let lifter = Lifter::new(module, Mode::Run);
    procedures::embed(&procedures, &lifter, options, &mut runtime);
    let mut lifting = Lifting { lifter: &lifter, options, diagnostics };
    let loop_form = |region: &Region| device_code.outcome(region.target?);
    let lift = |region: &Region| (region.clone(), lifting.marked(region, &teams, loop_form(region)));
    let mut all = marked.iter().map(lift).collect_vec();
    all.extend(unmarked.into_iter().flat_map(|function| lifting.automatic(function)));
    let mut calls = Calls::new(module);
    let most_calls = all.iter().map(|(region, _)| calls.most_runs(region.construct)).collect_vec();
    let conditions: HashMap<_, _> = targets.iter().map(|target| (target.function.id(), target.condition)).collect();
    spans::mark_all(module, &functions, &all, |target| conditions[&target.id()].is_some(), &mut runtime, diagnostics);
    call_targets(&mut targets, &all, &device_code, module, &mut runtime);

    let sharing = Sharing::new(module, &functions, &privatisers);
    let mut is_large = HashMap::new();
    for ((region, pieces), most_calls) in all.into_iter().zip(most_calls) {
        if let Some(report) = &mut report {
            report.regions.push(remarks::describe_region(
                &region,
                &pieces,
                loop_form(&region).is_some_and(|it| it.is_ok()),
            ));
        }
        let condition = region.target.and_then(|target| conditions[&target.id()]);
        let surroundings =
            Surroundings { kind: region.kind, in_target: region.target.is_some(), most_calls, condition };
        let test = rewrite::host_code(&region, &pieces, surroundings, &sharing, &mut runtime, diagnostics);
        is_large.extend(test.map(|test| (region.construct.id(), test)));
    }
    Finisher { functions: &functions, privatisers: &privatisers, diagnostics }
        .finish(teams, &targets, &is_large, &runtime);
    module_calls::announce_all(module, &mut runtime);
    report.into_iter().for_each(|report| report.regions.sort_by_key(|region| (region.file.clone(), region.line)));
    Ok(!marked.is_empty())
}

/// Surrounds the call of each `target` construct's function with the mapping of its data, and tries its loop form first.
fn call_targets(
    targets: &mut [Outlined],
    regions: &[(Region, Vec<Piece>)],
    device_code: &DeviceCode,
    module: Op,
    runtime: &mut Runtime,
) {
    let mut lifted = HashSet::new();
    let mut tensors: HashMap<Op, Vec<_>> = HashMap::new();
    for (region, piece) in regions.iter().flat_map(|(region, pieces)| pieces.iter().map(move |piece| (region, piece))) {
        if let (Some(function), Piece::Lifted(segment)) = (region.target, piece) {
            lifted.extend(segment.operations.iter().map(|op| op.id()));
            tensors.entry(function).or_default().push(&segment.kernel);
        }
    }
    let embedded = device_code.embed(module, runtime);
    for target in targets {
        let has_native_code = target.has_native_code(&lifted);
        let loop_form = embedded.as_ref().zip(device_code.outcome(target.function).and_then(Result::ok));
        target.map_data(has_native_code && loop_form.is_none(), runtime);
        if let Some((embedded, symbol)) = loop_form {
            embedded.guard(
                target,
                symbol,
                &tensors.remove(&target.function).unwrap_or_default(),
                has_native_code,
                runtime,
            );
        }
    }
}
