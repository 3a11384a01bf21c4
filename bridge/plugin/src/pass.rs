//! The order of work on a module.

use std::collections::{HashMap, HashSet};

use fxla_ir::report::{self, Part, Report};
use fxla_lift::{Lifter, Mode, Native, Piece};
use itertools::Itertools;

use crate::diagnostics::Diagnostics;
use crate::guard::{self, Setting};
use crate::lifting::Lifting;
use crate::mlir::Op;
use crate::region::{self, Kind, Region};
use crate::runtime::Runtime;
use crate::target::Outliner;
use crate::{Options, automatic, lost_results, mapping, mend, module_calls, private, procedures, remarks, workshare};

/// Also describes the regions, if there is a `report`.
pub fn rewrite(
    module: Op,
    options: Options,
    diagnostics: &mut Diagnostics,
    report: Option<&mut Report>,
) -> Result<(), String> {
    let regions = region::find(module);
    if !uses_flangs_offloading(module) {
        lost_results::warn(module, &regions, diagnostics);
        private::refuse_unclear_clauses(module)?;
        run_on_host(module, &regions, options, diagnostics, report);
    } else if let Some(first) = regions.first() {
        let message = "this file is compiled for flang's own offloading, so its regions will not run on XLA; \
                       remove --offload-arch and -fopenmp-targets";
        diagnostics.warn(&first.place, message);
    }
    if !regions.is_empty() || automatic::is_on() {
        align_static_arrays(module);
    }
    mend::cshift::expand_all(module);
    mend::loop_variables::privatise_all(module);
    mend::targets::mark_all(module);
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

fn run_on_host(
    module: Op,
    regions: &[Region],
    options: Options,
    diagnostics: &mut Diagnostics,
    mut report: Option<&mut Report>,
) {
    let (directives, globals) = (mapping::data_directives(module), mapping::globals::declared_globals(module));
    let (targets, procedures) = (module.find_all("omp.target"), procedures::find(module));
    let functions = automatic::functions(module);
    if regions.is_empty()
        && [&directives, &globals, &targets, &procedures, &functions, &module_calls::find(module)]
            .iter()
            .all(|found| found.is_empty())
    {
        return;
    }
    let loops = region::find_target_loops(&targets);
    let mut runtime = Runtime::declare(module);
    mapping::globals::declare(&globals, &mut runtime);
    directives.into_iter().for_each(|directive| mapping::lower_data_directive(directive, &mut runtime));
    let mut outliner = Outliner::new(module);
    let outline = |target: &Op| outliner.outline(*target, &region::procedure_name(*target));
    let outlined = targets.iter().map(outline).collect_vec();
    let conditions: HashMap<_, _> = targets.iter().zip(&outlined).map(|(op, new)| (op.id(), new.condition)).collect();

    // Everything is lifted before anything is rewritten, since a kernel may inline any procedure.
    let lifter = Lifter::new(module.0, Mode::Run);
    procedures::embed(&procedures, &lifter, options, &mut runtime);
    let mut lifting = Lifting { lifter: &lifter, options, diagnostics };
    let mut all = regions.iter().map(|region| (region.clone(), lifting.region(region))).collect_vec();
    all.extend(loops.into_iter().map(|region| (region.clone(), lifting.target_loop(&region))));
    all.extend(functions.into_iter().flat_map(|function| lifting.automatic(function)));
    let mut lifted = HashSet::new();
    for piece in all.iter().flat_map(|(_, pieces)| pieces) {
        if let Piece::Lifted(segment) = piece {
            lifted.extend(segment.operations.iter().map(|op| Op(*op).id()));
        }
    }
    outlined.into_iter().for_each(|target| target.map_data(&lifted, &mut runtime));
    mapping::remove_unused_entries(module);

    for (region, pieces) in all {
        if let Some(report) = &mut report {
            report.regions.push(describe(&region, &pieces));
        }
        let condition = region.target.and_then(|target| conditions[&target.id()]);
        let setting = Setting { kind: region.kind, in_target: region.target.is_some(), condition };
        rewrite_region(&region, &pieces, setting, &mut runtime, diagnostics);
    }
    module_calls::announce_all(module, &mut runtime);
    report.into_iter().for_each(|report| report.regions.sort_by_key(|region| (region.file.clone(), region.line)));
}

fn rewrite_region(
    region: &Region,
    pieces: &[Piece<'static>],
    mut setting: Setting,
    runtime: &mut Runtime,
    diagnostics: &mut Diagnostics,
) {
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

    for piece in pieces {
        let (operations, work) = match piece {
            Piece::Lifted(segment) => {
                let work = guard::guard(segment, setting, runtime).inspect_err(|bug| {
                    diagnostics.warn_of_bug(&region.place, bug);
                    let place = (region.place.file.as_str(), region.place.line);
                    if region.kind.is_array_region() {
                        guard::announce(place, bug, Op(segment.operations[0]), setting, runtime);
                    }
                });
                (&segment.operations, work.ok())
            }
            Piece::Native(Native { operations, file, line, reason: Some(reason), array_statement: true }) => {
                guard::announce((file, *line), reason, Op(operations[0]), setting, runtime);
                (operations, None)
            }
            Piece::Native(_) => continue,
        };
        if region.team.is_some() {
            workshare::add_team(&operations.iter().map(|op| Op(*op)).collect_vec(), work, setting.condition);
        }
    }

    if let Some(team) = region.team {
        let is_last = !construct.onwards().skip(1).any(region::is_region);
        region::dissolve(construct);
        if is_last {
            workshare::remove_team(team);
        }
    } else if region.kind == Kind::Workdistribute {
        region::unwrap(region);
    }
}

pub fn report(module: Op, options: Options, diagnostics: &mut Diagnostics) -> Report {
    mapping::restore_descriptor_arguments(module);
    let regions = region::find(module);
    lost_results::warn(module, &regions, diagnostics);
    let lifter = Lifter::new(module.0, Mode::Translate);
    let mut lifting = Lifting { lifter: &lifter, options, diagnostics };
    let describe = |region| describe(region, &lifting.region(region));
    Report { regions: regions.iter().map(describe).collect() }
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
