//! Regions, the pieces of a program that are offered to the lifter, and how to find the array regions that directives
//! mark.

use fxla_fir::names::unmangle;
use fxla_fir::{Op, Place};

use crate::omp::parallel::is_parallel_workshare;

/// The attribute of a `taskgroup` that stands in for a `workdistribute` construct.
const WORKDISTRIBUTE: &str = "fxla.workdistribute";

/// What comes between a procedure's name and a number, in the names of its target regions' functions.
pub const TARGET_INFIX: &str = ".target.";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Workdistribute,
    Workshare,
    /// An OpenMP loop in a `target` region, with the constructs around it.
    Loop,
    /// The statements of a `target` region that are outside its loop constructs and array regions. The `construct` is
    /// the first of those statements.
    Serial,
    /// A run of statements that `--fxla-auto` found. The `construct` is the run's first operation.
    Automatic,
}

impl Kind {
    /// The name in reports.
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
    /// The source's name for the enclosing procedure.
    pub procedure: String,
    /// The function made from the enclosing `target` construct.
    pub target: Option<Op>,
    /// The `parallel` construct of a `parallel workshare`.
    pub team: Option<Op>,
}

/// A module's `workdistribute` and `workshare` regions, in the order of the text.
pub fn find(module: Op) -> Vec<Region> {
    let region = |construct: Op| Region {
        kind: if construct.is("omp.workshare") { Kind::Workshare } else { Kind::Workdistribute },
        construct,
        place: construct.place(),
        procedure: procedure_name(construct),
        target: construct.ancestors().find(|op| is_target_function(*op)),
        team: construct.ancestors().next().filter(|op| is_parallel_workshare(*op)),
    };
    module.walk().into_iter().filter(|op| is_region(*op)).map(region).collect()
}

/// Whether `op` is a function that was made from a `target` construct.
pub fn is_target_function(op: Op) -> bool {
    op.string("sym_name").is_some_and(|name| name.contains(TARGET_INFIX))
}

pub fn mark_as_workdistribute(stand_in: Op) {
    stand_in.set_attribute(WORKDISTRIBUTE, "unit");
}

/// Whether `op` is a marked stand-in or flang's own operation. The latter appears only in MLIR files that `fxla
/// translate` reads, and in files compiled for flang's offloading.
pub fn is_workdistribute(op: Op) -> bool {
    op.is("omp.taskgroup") && op.attribute(WORKDISTRIBUTE).is_some() || op.is("omp.workdistribute")
}

/// Whether `op` is the construct of an array region.
pub fn is_region(op: Op) -> bool {
    is_workdistribute(op) || op.is("omp.workshare")
}

/// The source's name for the procedure that holds `op`.
pub fn procedure_name(op: Op) -> String {
    op.ancestors().find(|op| op.is("func.func")).map(function_name).unwrap_or_default()
}

/// The source's name for a function. The function of a `target` construct goes by the name of its procedure.
pub fn function_name(function: Op) -> String {
    let symbol = function.string("fir.internal_name").or(function.string("sym_name")).unwrap_or_default();
    match symbol {
        "_QQmain" => function.string("fir.bindc_name").unwrap_or("main").to_lowercase(),
        _ => symbol.split_once(TARGET_INFIX).map_or(unmangle(symbol), |(procedure, _)| procedure).into(),
    }
}
