//! Finds the regions that directives mark, and takes the OpenMP constructs off array statements.

use crate::diagnostics::Place;
use crate::mlir::{Op, Value};
use crate::workshare;

// Positions of the operand groups of `omp.teams`.
const FEWEST_TEAMS: usize = 3;
const MOST_TEAMS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Workdistribute,
    Workshare,
    /// An OpenMP loop in a `target` region, with the constructs around it.
    Loop,
    /// A run of statements that `--fxla-auto` found. Its construct is its first operation.
    Automatic,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Workdistribute => "workdistribute",
            Self::Workshare => "workshare",
            Self::Loop => "loop",
            Self::Automatic => "automatic",
        }
    }

    pub fn is_array_region(self) -> bool {
        matches!(self, Self::Workdistribute | Self::Workshare)
    }
}

#[derive(Clone)]
pub struct Region {
    pub kind: Kind,
    pub construct: Op,
    pub place: Place,
    pub procedure: String,
    pub target: Option<Op>,
    /// The parallel construct of a `parallel workshare`.
    pub team: Option<Op>,
}

pub fn find(module: Op) -> Vec<Region> {
    let region = |construct: Op| Region {
        kind: if construct.is("omp.workshare") { Kind::Workshare } else { Kind::Workdistribute },
        construct,
        place: construct.place(),
        procedure: procedure_name(construct),
        target: construct.ancestors().find(|op| op.is("omp.target")),
        team: construct.ancestors().next().filter(|op| workshare::is_parallel_workshare(*op)),
    };
    module.walk().into_iter().filter(|op| is_region(*op)).map(region).collect()
}

pub fn find_target_loops(targets: &[Op]) -> Vec<Region> {
    let is_loop = |op: &Op| {
        let inside = op.walk();
        op.name().starts_with("omp.")
            && inside.iter().any(|op| op.is("omp.loop_nest"))
            && !inside.into_iter().any(is_region)
    };
    let of_target = |&target: &Op| {
        let loops = target.blocks(0).into_iter().flat_map(|block| block.statements()).filter(is_loop);
        loops.map(move |construct| Region {
            kind: Kind::Loop,
            construct,
            place: construct.place(),
            procedure: procedure_name(target),
            target: Some(target),
            team: None,
        })
    };
    targets.iter().flat_map(of_target).collect()
}

pub fn is_region(op: Op) -> bool {
    op.is("omp.workdistribute") || op.is("omp.workshare")
}

/// Leaves only the user's statements in a region, each apart from the others and at its own line.
pub fn tidy(region: &Region) {
    open_blocks(region.construct);
    if region.team.is_some() {
        workshare::hoist_private_copies(region.construct);
    }
    // flang gives these the place of the statement before.
    let is_misplaced = |op: &Op| ["hlfir.where", "hlfir.elsewhere", "omp.critical"].contains(&op.name());
    for op in region.construct.walk().into_iter().filter(is_misplaced) {
        if let Some(first) = op.walk().get(1) {
            op.take_location(*first);
        }
    }
}

/// A `block` construct saves and restores the stack, which would tie its statements together. Doing that outside the
/// region frees the same memory.
fn open_blocks(construct: Op) {
    let [body] = construct.blocks(0)[..] else { return };
    for restore in body.statements().into_iter().filter(|op| op.is("llvm.intr.stackrestore")) {
        let save = restore.operand(0).definition().expect("the stack was saved");
        // The pair around a call has that call's place.
        if save.place() != restore.place() && save.ancestors().next() == Some(construct) {
            save.move_before(construct);
            restore.move_before(construct.onwards().nth(1).expect("a terminator follows"));
        }
    }
}

/// The source's name for the procedure that holds `op`.
pub fn procedure_name(op: Op) -> String {
    op.ancestors().find(|op| op.is("func.func")).map(function_name).unwrap_or_default()
}

pub fn function_name(function: Op) -> String {
    let symbol = function.string("fir.internal_name").or(function.string("sym_name")).unwrap_or_default();
    match symbol {
        "_QQmain" => function.string("fir.bindc_name").unwrap_or("main").to_lowercase(),
        _ => unmangle(symbol).into(),
    }
}

/// The last part of a mangled name. Capitals introduce the parts.
pub fn unmangle(symbol: &str) -> &str {
    let last_part = symbol.rsplit(|letter: char| letter.is_ascii_uppercase()).next();
    last_part.filter(|_| symbol.starts_with("_Q")).unwrap_or(symbol)
}

/// Leaves a `workdistribute` region's plain statements, so that each runs once.
pub fn unwrap(region: &Region) {
    let teams = region.construct.ancestors().find(|op| op.is("omp.teams"));
    dissolve(region.construct);
    let Some(teams) = teams else { return };
    let inside = &teams.walk()[1..];
    if inside.iter().any(|op| op.is("omp.workdistribute")) {
        // The last region of the construct deals with it.
        return;
    }
    let has_other_constructs = inside.iter().any(|op| op.name().starts_with("omp.") && !op.is("omp.terminator"));
    if has_other_constructs || !teams.body().arguments().is_empty() {
        keep_one_team(teams);
        return;
    }
    dissolve_with_stack(teams);
}

/// Dissolves a construct that has a stack frame: private arrays are in it, and the construct may be in a loop.
pub fn dissolve_with_stack(construct: Op) {
    if construct.find_all("fir.alloca").iter().any(|op| !op.operands().is_empty()) {
        let top = construct.splice(&[], "%top = llvm.intr.stacksave : !llvm.ptr").result();
        for exit in exits(construct) {
            exit.splice(&[("top", top)], "llvm.intr.stackrestore %top : !llvm.ptr");
        }
    }
    dissolve(construct);
}

fn keep_one_team(teams: Op) {
    let one = teams.splice(&[], "%one = arith.constant 1 : i32").result();
    set_operand_group(teams, FEWEST_TEAMS, &[]);
    set_operand_group(teams, MOST_TEAMS, &[one]);
}

/// Replaces the operands of one clause.
pub fn set_operand_group(construct: Op, group: usize, operands: &[Value]) {
    let count = construct.attribute("operandSegmentSizes").unwrap_or_default().split(',').count();
    let mut groups: Vec<_> = (0..count).map(|group| construct.operand_group(group)).collect();
    groups[group] = operands.to_vec();
    let sizes: Vec<_> = groups.iter().map(|group| group.len().to_string()).collect();
    construct.set_operands(&groups.concat());
    construct.set_attribute("operandSegmentSizes", &format!("array<i32: {}>", sizes.join(", ")));
}

/// Replaces a construct by its body, which must not use its arguments.
pub fn dissolve(construct: Op) {
    if let [body] = construct.blocks(0)[..] {
        body.statements().into_iter().for_each(|op| op.move_before(construct));
    } else {
        // The body has branches, and what holds the construct may allow only one block.
        construct.body().prune_arguments();
        replace_terminators(construct, "scf.yield");
        construct.splice(&[], "scf.execute_region { scf.yield }").take_body(construct);
    }
    construct.erase();
}

pub fn replace_terminators(construct: Op, name: &str) {
    for exit in exits(construct) {
        exit.insert(name, &[], &[]);
        exit.erase();
    }
}

pub fn exits(construct: Op) -> Vec<Op> {
    construct.blocks(0).into_iter().map(|block| block.terminator()).filter(|op| op.is("omp.terminator")).collect()
}
