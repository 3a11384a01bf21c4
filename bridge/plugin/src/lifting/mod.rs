//! Hands each kind of region to the lifter, and prints remarks on the outcome. The lifter cuts a region into *pieces*:
//! *segments*, which have a kernel, and statements that stay native.

pub mod automatic;
mod tidy;

use fxla_fir::{Op, Place};
use fxla_ir::Dump;
use fxla_lift::{Lifter, Native, Piece};
use fxla_transcribe::Refusal;
use itertools::Itertools;

use crate::diagnostics::Diagnostics;
use crate::options::Options;
use crate::panics::contain;
use crate::region::{self, Kind, Region};
use crate::teams::Threaded;
use crate::{remarks, repetition};

type Pieces = Vec<Piece>;

pub struct Lifting<'a> {
    pub lifter: &'a Lifter,
    pub options: Options,
    pub diagnostics: &'a mut Diagnostics,
}

impl Lifting<'_> {
    /// Lifts a region that a directive marks. `teams` are the `parallel` constructs that have threads.
    /// `loop_form` is what became of the device code of the region's `target` construct, if that was tried.
    pub fn marked(&mut self, region: &Region, teams: &[Threaded], loop_form: Option<Result<u32, &Refusal>>) -> Pieces {
        let construct = region.construct;
        let stays_native = |reason: &str| {
            let Place { file, line, .. } = construct.place();
            let operations = vec![construct];
            let reason = Some(reason.to_owned());
            vec![Piece::Native(Native { operations, file, line, reason, array_statement: false })]
        };
        let mut pieces = match region.kind {
            Kind::Serial if construct.find_all("omp.loop_nest").is_empty() => {
                stays_native("it is in neither a loop construct nor a workdistribute region")
            }
            Kind::Serial => stays_native("it holds a loop construct under other control flow"),
            Kind::Loop if teams.iter().any(|team| team.parallel == construct && team.needs_exact_count) => {
                stays_native("its result may depend on the number of its teams or threads")
            }
            Kind::Loop => self.lift(region, &[construct]),
            _ => self.array_region(region),
        };
        // Had the loop form been possible, the statement would run on a device whatever the tensor form lacks.
        for piece in &mut pieces {
            if let (Piece::Native(native), Some(Err(Refusal { place, reason }))) = (piece, loop_form) {
                let is_here = place.file == native.file && place.line == native.line;
                native.reason =
                    Some(if is_here { reason.clone() } else { format!("{reason} ({}:{})", place.file, place.line) });
            }
        }
        self.print_pieces(&pieces, loop_form.is_some_and(|outcome| outcome.is_ok()));
        pieces
    }

    fn array_region(&mut self, region: &Region) -> Pieces {
        tidy::array_region(region);
        let blocks = region.construct.blocks(0).into_iter().map(|block| block.statements());
        let mut pieces =
            blocks.filter(|block| !block.is_empty()).flat_map(|block| self.lift(region, &block)).collect_vec();
        for piece in &mut pieces {
            if let Piece::Native(native) = piece
                && native.operations.iter().any(|op| op.name().starts_with("omp."))
            {
                // Nested constructs are meant to run natively, so mandatory placement must not reject them.
                native.reason = Some("a nested OpenMP construct runs natively".into());
                native.array_statement = false;
            }
        }
        pieces
    }

    /// Lifts the runs of array statements that `--fxla-auto` finds in a function.
    pub fn automatic(&mut self, function: Op) -> Vec<(Region, Pieces)> {
        let lifter = self.lifter;
        let procedure = region::function_name(function);
        let region = |first: Op| Region {
            kind: Kind::Automatic,
            construct: first,
            place: first.place(),
            procedure: procedure.clone(),
            target: None,
            team: None,
        };
        let mut found = Vec::new();
        for block in function.blocks(0) {
            for mut pieces in automatic::lift_runs(block, lifter, &mut |run| self.lift(&region(run[0]), run)) {
                // Scalar statements between array statements are not worth a remark.
                pieces.retain(|piece| !matches!(piece, Piece::Native(Native { reason: None, .. })));
                let first = pieces.first().map(|piece| piece.operations()[0]);
                self.print_pieces(&pieces, false);
                found.extend(first.map(|first| (region(first), pieces)));
            }
        }
        found
    }

    /// Lifts consecutive operations of a region. A panic in the lifter leaves them native, with a warning.
    fn lift(&mut self, region: &Region, operations: &[Op]) -> Pieces {
        let native = |operations, line, reason| Native {
            operations,
            file: region.place.file.clone(),
            line,
            reason: Some(reason),
            array_statement: true,
        };
        let mut pieces = contain(|| self.lifter.lift(operations, &region.procedure)).unwrap_or_else(|bug| {
            self.diagnostics.warn_of_bug(&region.place, &bug);
            vec![Piece::Native(native(operations.to_vec(), region.place.line, bug))]
        });
        for piece in &mut pieces {
            match piece {
                Piece::Lifted(segment)
                    if region.kind == Kind::Automatic
                        && automatic::is_tiny(segment)
                        && !repetition::is_once_in_main(region.construct) =>
                {
                    let operations = std::mem::take(&mut segment.operations);
                    *piece = Piece::Native(native(operations, segment.lines[0], "its arrays are tiny".into()));
                }
                Piece::Lifted(segment) => segment.kernel.contract = self.options.contract,
                Piece::Native(_) => {}
            }
            // Only in an array region is staying native an error under mandatory placement.
            if let Piece::Native(native) = piece
                && !region.kind.is_array_region()
            {
                let is_array_statement = std::mem::take(&mut native.array_statement);
                native.reason.take_if(|_| !is_array_statement);
            }
        }
        pieces
    }

    /// Dumps the kernels and prints the remarks, if the user asked for either.
    fn print_pieces(&self, pieces: &[Piece], has_loop_form: bool) {
        for piece in pieces {
            if let Piece::Lifted(segment) = piece {
                Dump::start("lift", &segment.kernel);
            }
        }
        if self.options.remark_lifted || self.options.remark_native {
            remarks::describe(pieces, has_loop_form).iter().for_each(|statement| self.diagnostics.remark(statement));
        }
    }
}
