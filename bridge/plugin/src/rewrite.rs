//! Rewrites the host code of one lifted region: guards its kernels, and gives its native statements their threads.

use fxla_fir::{Value, emit};
use fxla_lift::{Native, Piece};

use crate::diagnostics::Diagnostics;
use crate::guard::{self, Surroundings};
use crate::omp::edit;
use crate::omp::parallel::{if_clause, is_worth_sharing};
use crate::region::{self, Kind, Region};
use crate::runtime::Runtime;
use crate::sharing::Sharing;
use crate::workshare;

/// Rewrites a region, piece by piece. For a loop that is lifted, returns whether its work pays for threads.
pub fn host_code(
    region: &Region,
    pieces: &[Piece],
    mut surroundings: Surroundings,
    sharing: &Sharing,
    runtime: &mut Runtime,
    diagnostics: &mut Diagnostics,
) -> Option<Value> {
    let construct = region.construct;
    let is_workshare = region.kind == Kind::Workshare;
    if is_workshare {
        workshare::serialise_nested(construct);
    }
    if let Some(clause) = region.team.and_then(if_clause) {
        surroundings.condition = Some(emit::and_condition(clause, surroundings.condition, construct));
    } else if is_workshare && region.team.is_none() {
        workshare::bind_to_team(construct);
    }

    let mut is_large = None;
    for piece in pieces {
        match piece {
            Piece::Lifted(segment) => {
                let plan = sharing.plan(segment, region);
                match guard::guard(segment, &plan.by_line(), surroundings, runtime) {
                    Ok(points) if region.kind == Kind::Loop => {
                        let kernel = &segment.kernel;
                        let work_per_point =
                            kernel.likely_work_per_point().sum::<f64>() / kernel.statements.len() as f64;
                        is_large = Some(is_worth_sharing(points, work_per_point, segment.operations[0]));
                    }
                    Ok(points) => sharing.apply(plan, points, surroundings.condition),
                    Err(bug) => {
                        diagnostics.warn_of_bug(&region.place, &bug);
                        let place = (region.place.file.as_str(), region.place.line);
                        if region.kind != Kind::Automatic {
                            guard::announce_native(place, &bug, segment.operations[0], surroundings, runtime);
                        }
                    }
                }
            }
            Piece::Native(Native { operations, file, line, reason: Some(reason), array_statement })
                if *array_statement || matches!(region.kind, Kind::Loop | Kind::Serial) =>
            {
                guard::announce_native((file, *line), reason, operations[0], surroundings, runtime);
                if region.team.is_some() {
                    workshare::add_team(operations, surroundings.condition);
                }
            }
            Piece::Native(_) => {}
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
    is_large
}
