//! Warns when a target region leaves a result in a scalar that is implicitly firstprivate. The host never sees that
//! result.

use std::collections::HashMap;

use fxla_fir::operands::{private_variables, reduced_variables};
use fxla_fir::origin::{self, Base};
use fxla_fir::{Op, Value, names};
use itertools::Itertools;

use crate::constructs::Target;
use crate::constructs::clauses::Sharing;
use crate::diagnostics::Diagnostics;
use crate::{captures, mapping, region};

pub fn warn(module: Op, targets: &[Target], diagnostics: &mut Diagnostics) {
    if targets.is_empty() {
        return;
    }
    let positions = module.walk().into_iter().enumerate().map(|(position, op)| (op.id(), position)).collect();
    let by_construct = targets.iter().map(|target| (target.directive.construct.id(), target)).collect();
    let program = Program { positions, targets: by_construct };
    let is_declared = mapping::globals::known(module);
    for target in targets {
        let construct = target.directive.construct;
        for declaration in captures::variables(construct) {
            let base = origin::trace(declaration.result()).base;
            if !matches!(target.clauses.sharing(declaration), Sharing::ImplicitFirstprivate)
                || matches!(&base, Base::Global(symbol) if is_declared.get(symbol) != Some(&false))
            {
                continue;
            }
            let accesses = program.accesses(declaration);
            let inside = accesses.iter().filter(|access| access.op.is_inside(construct)).collect_vec();
            let Some(result) = inside.iter().rfind(|access| access.kind != AccessKind::Read) else { continue };
            let is_result = result.kind == AccessKind::Reduction || result.op.ancestors().any(region::is_region);
            let feeds_later_statement = inside.last().is_some_and(|access| access.kind == AccessKind::Read);
            if !is_result || feeds_later_statement && !program.is_wanted_after(declaration, &accesses, construct) {
                continue;
            }
            let name = names::variable_name(declaration);
            let direction = if inside[0].kind == AccessKind::Write { "from" } else { "tofrom" };
            let message = format!(
                "the value assigned to '{name}' is lost when the target region ends, because the scalar is \
                 firstprivate; add map({direction}: {name}) to the directive"
            );
            diagnostics.warn(&result.op.place(), &message);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum AccessKind {
    Read,
    Write,
    Reduction,
}

struct Access {
    op: Op,
    position: usize,
    kind: AccessKind,
}

struct Program<'a> {
    /// Each operation's position in the module's text.
    positions: HashMap<usize, usize>,
    /// By the id of each `target` construct's stand-in.
    targets: HashMap<usize, &'a Target>,
}

impl Program<'_> {
    /// The accesses to a variable, in the order of the text.
    fn accesses(&self, declaration: Op) -> Vec<Access> {
        let access = |(op, address): (Op, Value)| {
            let names = |variables: Vec<(Value, Value)>| variables.iter().any(|(variable, _)| *variable == address);
            let kind = match op.name() {
                "omp.parallel" | "omp.wsloop" | "omp.simd" if names(reduced_variables(op)) => AccessKind::Reduction,
                "omp.parallel" | "omp.wsloop" | "omp.simd" if names(private_variables(op)) => return None,
                _ if origin::assigns(op, address) => AccessKind::Write,
                _ => AccessKind::Read,
            };
            Some(Access { op, position: self.positions[&op.id()], kind })
        };
        let accesses = origin::accesses(declaration.results()).into_iter().filter_map(access);
        accesses.sorted_by_key(|access| access.position).collect()
    }

    /// The id of the `target` construct around `op` that has its own copy of the variable.
    fn copying_target(&self, op: Op, declaration: Op) -> Option<usize> {
        let copies = |target: &&Target| {
            matches!(target.clauses.sharing(declaration), Sharing::ImplicitFirstprivate | Sharing::Private)
        };
        op.ancestors().map(Op::id).find(|outer| self.targets.get(outer).is_some_and(copies))
    }

    /// Whether the program may read the variable after `target` without assigning the variable first.
    fn is_wanted_after(&self, declaration: Op, accesses: &[Access], target: Op) -> bool {
        // A region with its own copy reads the host's variable only if the region's first access is a read.
        let by_region = accesses.iter().chunk_by(|access| self.copying_target(access.op, declaration));
        let of_host = by_region.into_iter().flat_map(|(copying_target, mut accesses)| match copying_target {
            None => accesses.collect_vec(),
            Some(copying_target) => accesses
                .next()
                .filter(|first| first.kind != AccessKind::Write && copying_target != target.id())
                .into_iter()
                .collect(),
        });
        let position = |op: Op| self.positions[&op.id()];
        let (earlier, later): (Vec<_>, Vec<_>) = of_host.partition(|access| access.position < position(target));
        if let Some(next) = later.first() {
            return next.kind != AccessKind::Write;
        }
        let outlives_call = match origin::trace(declaration.result()).base {
            // Saved locals and the main program's variables are named after their procedure.
            Base::Global(symbol) => !symbol.starts_with("_QF"),
            Base::Value(base) => !base.owner().is("fir.alloca"),
        };
        let outermost_loop = target.ancestors().filter(|op| op.is("fir.do_loop")).last();
        let repeats_from = outermost_loop.map_or(usize::MAX, position);
        let next_trip = earlier.iter().find(|access| access.position > repeats_from);
        outlives_call || next_trip.is_some_and(|next| next.kind != AccessKind::Write)
    }
}
