//! Finds the regions that directives mark.

use crate::diagnostics::Place;
use crate::mapping::body;
use crate::mlir::Op;
use crate::target::{self, Outlined};
use crate::workshare;

/// The attribute of a `taskgroup` that stands in for a `workdistribute` construct.
const WORKDISTRIBUTE: &str = "fxla.workdistribute";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Workdistribute,
    Workshare,
    /// An OpenMP loop in a `target` region, with the constructs around it.
    Loop,
    /// The statements of a `target` region that are in neither. Its construct is the first of them.
    Serial,
    /// A run of statements that `--fxla-auto` found. Its construct is its first operation.
    Automatic,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Workdistribute => "workdistribute",
            Self::Workshare => "workshare",
            Self::Loop => "loop",
            Self::Serial => "target",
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
    /// The function of the target region that holds it.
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
        target: construct.ancestors().find(|op| op.string("sym_name").is_some_and(|name| name.contains(target::INFIX))),
        team: construct.ancestors().next().filter(|op| workshare::is_parallel_workshare(*op)),
    };
    module.walk().into_iter().filter(|op| is_region(*op)).map(region).collect()
}

/// A target region's loop constructs, and the first of its other statements that touch mapped data.
pub fn find_in_target(target: &Outlined) -> Vec<Region> {
    let function = target.function;
    let is_loop = |op: &Op| {
        let inside = op.walk();
        op.name().starts_with("omp.")
            && inside.iter().any(|op| op.is("omp.loop_nest"))
            && !inside.into_iter().any(is_region)
    };
    let statements = function.blocks(0).into_iter().flat_map(|block| block.statements());
    let (loops, others): (Vec<_>, Vec<_>) = statements.partition(is_loop);
    let mapped = target.mapped_arguments();
    // What has the directive's own line sets up private variables.
    let is_statement = |op: &Op| op.place().file != function.place().file || op.place().line > function.place().line;
    let is_marked = |op: &Op| is_region(*op) || op.ancestors().any(is_region);
    let does_work =
        |op: &Op| op.walk().iter().any(|op| !body::is_harmless(*op, &mapped) && !is_marked(op) && is_statement(op));
    let serial = others.into_iter().find(does_work);

    let region = |kind, construct: Op| Region {
        kind,
        construct,
        place: if kind == Kind::Loop { construct.place() } else { function.place() },
        procedure: function_name(function),
        target: Some(function),
        team: None,
    };
    let loops = loops.into_iter().map(|construct| region(Kind::Loop, construct));
    loops.chain(serial.map(|first| region(Kind::Serial, first))).collect()
}

pub fn mark_as_workdistribute(stand_in: Op) {
    stand_in.set_attribute(WORKDISTRIBUTE, "unit");
}

/// flang's own operation comes from the MLIR that `fxla translate` reads, and from files for flang's offloading.
pub fn is_workdistribute(op: Op) -> bool {
    op.is("omp.taskgroup") && op.attribute(WORKDISTRIBUTE).is_some() || op.is("omp.workdistribute")
}

pub fn is_region(op: Op) -> bool {
    is_workdistribute(op) || op.is("omp.workshare")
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
            restore.move_before(construct.next());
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
        _ => symbol.split_once(target::INFIX).map_or(unmangle(symbol), |(procedure, _)| procedure).into(),
    }
}

/// The last part of a mangled name. Capitals introduce the parts.
pub fn unmangle(symbol: &str) -> &str {
    let last_part = symbol.rsplit(|letter: char| letter.is_ascii_uppercase()).next();
    last_part.filter(|_| symbol.starts_with("_Q")).unwrap_or(symbol)
}
