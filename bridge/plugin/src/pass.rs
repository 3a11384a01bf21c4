//! The order of work on a module.

use std::collections::{HashMap, HashSet};

use fxla_abi::report::{self, Part, Report};
use fxla_lift::{Lifter, Mode, Native, Piece};
use itertools::Itertools;

use crate::calls::Functions;
use crate::constructs::{self, Lowered, Purpose, edit};
use crate::diagnostics::Diagnostics;
use crate::guard::{self, Setting};
use crate::lifting::Lifting;
use crate::mlir::{Op, Value};
use crate::native::Finisher;
use crate::private::Privatisers;
use crate::region::{self, Kind, Region};
use crate::runtime::Runtime;
use crate::{Options, automatic, host_loops, mapping, mend, module_calls, procedures, remarks, workshare};

/// Also describes the regions, if there is a `report`.
pub fn rewrite(
    module: Op,
    options: Options,
    diagnostics: &mut Diagnostics,
    report: Option<&mut Report>,
) -> Result<(), String> {
    let mut has_regions = false;
    if !uses_flangs_offloading(module) {
        refuse_flangs_constructs(module)?;
        has_regions = run_on_host(module, options, diagnostics, report)?;
        mapping::globals::announce_requirements(module);
        host_loops::watch_all(module);
    } else if let Some(first) = region::find(module).first() {
        let message = "this file is compiled for flang's own offloading, so its regions will not run on XLA; \
                       remove --offload-arch and -fopenmp-targets";
        diagnostics.warn(&first.place, message);
    }
    if has_regions || automatic::is_on() {
        align_static_arrays(module);
    }
    mend::cshift::expand_all(module);
    mend::targets::mark_all(module);
    if !uses_flangs_offloading(module) {
        mapping::globals::find_device_copies(module);
    }
    if module.is_valid() { Ok(()) } else { Err("a bug in fxla: the rewritten program is invalid".into()) }
}

/// Our own globals shift the program's, and a vector that straddles a page can halve a small loop's speed.
fn align_static_arrays(module: Op) {
    for global in module.body().operations().into_iter().filter(|op| op.is("fir.global")) {
        let is_array = global.attribute("type").is_some_and(|ty| ty.starts_with("!fir.array<"));
        let is_plain = global.attribute("constant").is_none() && global.attribute("alignment").is_none();
        if is_array
            && is_plain
            && global.string("linkName").is_none_or(|linkage| linkage == "internal")
            && !global.blocks(0).is_empty()
        {
            global.set_attribute("alignment", "64 : i64");
        }
    }
}

fn uses_flangs_offloading(module: Op) -> bool {
    module.attribute("omp.target_triples").is_some_and(|triples| triples != "[]")
        || module.has_flag("omp.is_target_device", "true")
}

/// flang's own lowering of a device directive has lost some of what the directive said.
fn refuse_flangs_constructs(module: Op) -> Result<(), String> {
    let is_for_devices =
        |op: &Op| ["omp.target", "omp.teams", "omp.distribute"].iter().any(|name| op.name().starts_with(name));
    let Some(place) = module.walk().into_iter().find(is_for_devices).map(Op::place) else { return Ok(()) };
    Err(format!("{}:{}: fxla compiles device directives only from well-formed Fortran source", place.file, place.line))
}

/// Returns whether the module has regions that directives mark.
fn run_on_host(
    module: Op,
    options: Options,
    diagnostics: &mut Diagnostics,
    mut report: Option<&mut Report>,
) -> Result<bool, String> {
    let globals = mapping::globals::declared_globals(module);
    let procedures = procedures::find(module);
    let unmarked = automatic::functions(module);
    let others = [&globals, &procedures, &unmarked, &module_calls::find(module), &module.find_all("omp.workshare")];
    if !constructs::are_present(module) && others.iter().all(|found| found.is_empty()) {
        return Ok(false);
    }
    let mut runtime = Runtime::declare(module);
    let functions = Functions::new(module);
    let privatisers = Privatisers::new(module);
    mapping::globals::declare(&globals, &mut runtime);
    let Lowered { mut targets, teams } =
        constructs::lower(module, Purpose::Compile, &functions, &privatisers, &mut runtime, diagnostics)?;
    let marked = region::find(module).into_iter().chain(targets.iter().flat_map(region::find_in_target)).collect_vec();

    // Everything is lifted before anything is rewritten, since a kernel may inline any procedure.
    let lifter = Lifter::new(module.0, Mode::Run);
    procedures::embed(&procedures, &lifter, options, &mut runtime);
    let mut lifting = Lifting { lifter: &lifter, options, diagnostics };
    let mut all = marked.iter().map(|region| (region.clone(), lifting.marked(region, &teams))).collect_vec();
    all.extend(unmarked.into_iter().flat_map(|function| lifting.automatic(function)));
    let mut lifted = HashSet::new();
    for piece in all.iter().flat_map(|(_, pieces)| pieces) {
        if let Piece::Lifted(segment) = piece {
            lifted.extend(segment.operations.iter().map(|op| Op(*op).id()));
        }
    }
    targets.iter_mut().for_each(|target| target.map_data(&lifted, &mut runtime));

    let conditions: HashMap<_, _> = targets.iter().map(|target| (target.function.id(), target.condition)).collect();
    let mut work = HashMap::new();
    for (region, pieces) in all {
        if let Some(report) = &mut report {
            report.regions.push(describe(&region, &pieces));
        }
        let condition = region.target.and_then(|target| conditions[&target.id()]);
        let setting = Setting { kind: region.kind, in_target: region.target.is_some(), condition };
        let estimate = rewrite_region(&region, &pieces, setting, &mut runtime, diagnostics);
        work.extend(estimate.filter(|_| region.kind == Kind::Loop).map(|work| (region.construct.id(), work)));
    }
    Finisher { functions: &functions, privatisers: &privatisers, diagnostics }.finish(teams, &targets, &work, &runtime);
    module_calls::announce_all(module, &mut runtime);
    report.into_iter().for_each(|report| report.regions.sort_by_key(|region| (region.file.clone(), region.line)));
    Ok(!marked.is_empty())
}

/// Returns the estimate of the last piece's work, if that piece is lifted.
fn rewrite_region(
    region: &Region,
    pieces: &[Piece<'static>],
    mut setting: Setting,
    runtime: &mut Runtime,
    diagnostics: &mut Diagnostics,
) -> Option<Value> {
    let construct = region.construct;
    let is_workshare = region.kind == Kind::Workshare;
    if is_workshare {
        workshare::serialise_nested(construct);
    }
    if let Some(clause) = region.team.and_then(workshare::condition) {
        setting.condition = Some(guard::both(clause, setting.condition, construct));
    } else if is_workshare && region.team.is_none() {
        workshare::bind_to_team(construct);
    }

    let mut work = None;
    for piece in pieces {
        work = match piece {
            Piece::Lifted(segment) => {
                let work = guard::guard(segment, setting, runtime).inspect_err(|bug| {
                    diagnostics.warn_of_bug(&region.place, bug);
                    let place = (region.place.file.as_str(), region.place.line);
                    if region.kind != Kind::Automatic {
                        guard::announce(place, bug, Op(segment.operations[0]), setting, runtime);
                    }
                });
                work.ok()
            }
            Piece::Native(Native { operations, file, line, reason: Some(reason), array_statement })
                if *array_statement || matches!(region.kind, Kind::Loop | Kind::Serial) =>
            {
                guard::announce((file, *line), reason, Op(operations[0]), setting, runtime);
                None
            }
            Piece::Native(_) => continue,
        };
        if region.team.is_some() {
            workshare::add_team(&piece.operations().iter().map(|op| Op(*op)).collect_vec(), work, setting.condition);
        }
    }

    if let Some(team) = region.team {
        let is_last = !construct.onwards().skip(1).any(region::is_region);
        edit::dissolve(construct);
        if is_last {
            workshare::remove_team(team);
        }
    } else if region.kind == Kind::Workdistribute {
        edit::dissolve(construct);
    }
    work
}

pub fn report(module: Op, options: Options, diagnostics: &mut Diagnostics) -> Result<Report, String> {
    mapping::restore_descriptor_arguments(module);
    if constructs::are_present(module) {
        let (functions, privatisers) = (Functions::new(module), Privatisers::new(module));
        let mut runtime = Runtime::declare(module);
        constructs::lower(module, Purpose::Translate, &functions, &privatisers, &mut runtime, diagnostics)?;
    }
    let lifter = Lifter::new(module.0, Mode::Translate);
    let mut lifting = Lifting { lifter: &lifter, options, diagnostics };
    let describe = |region| describe(region, &lifting.marked(region, &[]));
    Ok(Report { regions: region::find(module).iter().map(describe).collect() })
}

fn describe(region: &Region, pieces: &[Piece<'static>]) -> report::Region {
    let part = |piece: &Piece| match piece {
        Piece::Lifted(segment) => Some(Part::Lifted { kernel: segment.kernel.encode(), lines: segment.lines.clone() }),
        &Piece::Native(Native { line, ref reason, array_statement, .. }) => {
            reason.clone().map(|reason| Part::Native { line, reason, array_statement })
        }
    };
    report::Region {
        file: region.place.file.clone(),
        line: region.place.line,
        column: region.place.column,
        construct: region.kind.name().to_owned(),
        procedure: region.procedure.clone(),
        parts: pieces.iter().filter_map(part).collect(),
        statements: remarks::describe(pieces),
    }
}
