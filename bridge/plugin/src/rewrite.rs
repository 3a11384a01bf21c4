//! Rewrites the host code of one lifted region: guards its kernels, and gives its native statements their threads.

use fxla_fir::{Value, emit};
use fxla_lift::{Native, Piece};

use crate::diagnostics::Diagnostics;
use crate::guard::{self, Surroundings};
use crate::omp::edit;
use crate::omp::parallel::if_clause;
use crate::region::{self, Kind, Region};
use crate::runtime::Runtime;
use crate::workshare;

/// Rewrites a region, piece by piece. Returns the estimate of the last piece's work, if that piece is lifted.
pub fn host_code(
    region: &Region,
    pieces: &[Piece],
    mut surroundings: Surroundings,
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

    let mut work = None;
    for piece in pieces {
        work = match piece {
            Piece::Lifted(segment) => {
                let work = guard::guard(segment, surroundings, runtime).inspect_err(|bug| {
                    diagnostics.warn_of_bug(&region.place, bug);
                    let place = (region.place.file.as_str(), region.place.line);
                    if region.kind != Kind::Automatic {
                        guard::announce_native(place, bug, segment.operations[0], surroundings, runtime);
                    }
                });
                work.ok()
            }
            Piece::Native(Native { operations, file, line, reason: Some(reason), array_statement })
                if *array_statement || matches!(region.kind, Kind::Loop | Kind::Serial) =>
            {
                guard::announce_native((file, *line), reason, operations[0], surroundings, runtime);
                None
            }
            Piece::Native(_) => continue,
        };
        if region.team.is_some() {
            workshare::add_team(piece.operations(), work, surroundings.condition);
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
