//! The text form of a schedule. Expressions and arrays are written as in [`fxla_ir::text`].

use std::fmt::{self, Display, Formatter};

use fxla_ir::text::Printer;
use itertools::Itertools;

use crate::schedule::{Body, Lanes, Phase, Product, RoutineCall, Schedule, Step, Strided};

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "schedule {:?}", self.procedure)?;
        Printer::new(&self.graph, &self.arrays).declare_arrays(f)?;
        self.phases.iter().try_for_each(|phase| write_phase(f, &mut Printer::new(&self.graph, &self.arrays), phase))
    }
}

fn write_phase(f: &mut Formatter, printer: &mut Printer, phase: &Phase) -> fmt::Result {
    writeln!(
        f,
        "  phase of line {}, on {}:",
        phase.line,
        if phase.is_parallel { "all threads" } else { "one thread" }
    )?;
    let mut roots = phase.body.tensors().iter().flat_map(Strided::values).collect_vec();
    match &phase.body {
        Body::Steps(steps) => write_steps(f, printer, 4, steps),
        Body::Product(Product { matrices, is_conjugated, scale, accumulates }) => {
            roots.push(*scale);
            printer.define(f, 6, &roots)?;
            let [left, right] = [0, 1].map(|side| {
                let matrix = strided(printer, &matrices[side]);
                if is_conjugated[side] { format!("conjugate({matrix})") } else { matrix }
            });
            let sign = if *accumulates { "+=" } else { "=" };
            writeln!(
                f,
                "    {} {sign} gemm({}, {left}, {right})",
                strided(printer, &matrices[2]),
                printer.value(*scale)
            )
        }
        Body::Routine(RoutineCall { routine, rank, tensors }) => {
            printer.define(f, 6, &roots)?;
            let mut tensors = tensors.iter().map(|tensor| strided(printer, tensor));
            let result = tensors.next_back().unwrap_or_default();
            writeln!(f, "    {result} = {routine} {rank} ({})", tensors.join(", "))
        }
    }
}

fn strided(printer: &Printer, Strided { array, ty, offset, dims }: &Strided) -> String {
    let mut dims =
        dims.iter().map(|(extent, stride)| format!("{} by {}", printer.value(*extent), printer.value(*stride)));
    format!("{array}:{ty}[from {}: {}]", printer.value(*offset), dims.join(", "))
}

fn write_steps(f: &mut Formatter, printer: &mut Printer, indent: usize, steps: &[Step]) -> fmt::Result {
    for step in steps {
        printer.define(f, indent + 2, &step.values())?;
        let text = match step {
            Step::For { var, from, to, .. } => {
                format!("for {} from {} below {}:", printer.var(*var), printer.value(*from), printer.value(*to))
            }
            Step::While { proceed, .. } => format!("while {}:", printer.value(*proceed)),
            Step::Write { lanes, array, start, value } => {
                let lanes = lanes_text(printer, lanes);
                format!("{array}[from {}] = {lanes}{}", printer.value(*start), printer.value(*value))
            }
            Step::WriteApart { lanes, array, start, stride, value } => {
                let lanes = lanes_text(printer, lanes);
                format!("{array}[from {} by {stride}] = {lanes}{}", printer.value(*start), printer.value(*value))
            }
            Step::WriteUncached { local, array, start } => {
                format!("{array}[from {}] = uncached {local}", printer.value(*start))
            }
            Step::Fold { lanes, reducer, array, value } => {
                format!("{array}[0] {reducer}= {}{}", lanes_text(printer, lanes), printer.value(*value))
            }
        };
        writeln!(f, "{:indent$}{text}", "")?;
        write_steps(f, printer, indent + 4, step.body())?;
    }
    Ok(())
}

fn lanes_text(printer: &mut Printer, lanes: &Lanes) -> String {
    match lanes.iter().map(|(var, extent)| format!("{} < {extent}", printer.var(*var))).join(", ") {
        none if none.is_empty() => none,
        lanes => format!("lanes {{{lanes}}} "),
    }
}
