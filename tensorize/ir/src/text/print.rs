//! Kernels as text.

use std::fmt::{self, Display, Formatter};

use super::print_expression::Printer;
use super::spelling::quoted;
use crate::level::{Level, Marker};
use crate::program::{Action, Program, Statement, Store};

impl<L: Marker> Display for Program<L> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let level = if L::LEVEL == Level::Flat { "flat " } else { "" };
        let contract = if self.contract { " contract" } else { "" };
        writeln!(f, "{level}kernel {} in {}{contract}", quoted(&self.procedure), quoted(&self.file))?;
        self.callees.iter().try_for_each(|symbol| writeln!(f, "  callee {}", quoted(symbol)))?;
        Printer::new(&self.graph, &self.arrays).declare_arrays(f)?;
        for statement in &self.statements {
            write_statement(f, Printer::new(&self.graph, &self.arrays), statement)?;
        }
        Ok(())
    }
}

fn write_statement(f: &mut Formatter, mut printer: Printer, Statement { line, action }: &Statement) -> fmt::Result {
    if let Action::Store(store) = action {
        // The store's own variables get the first numbers.
        store.over.iter().for_each(|range| drop(printer.var(range.var)));
    }
    printer.define(f, 4, &action.values())?;
    write!(f, "  line {line}: ")?;
    match action {
        Action::Check { fault, message } => write!(f, "stop {} if {}", quoted(message), printer.value(*fault))?,
        Action::Repeat { trips } => write!(f, "repeat {}", printer.value(*trips))?,
        Action::Again => write!(f, "again")?,
        Action::Store(Store { over, array, subscripts, value, mask, reallocate }) => {
            if !over.is_empty() {
                write!(f, "for {} ", printer.ranges(over))?;
            }
            write!(f, "{array}[{}] = {}", printer.values(subscripts), printer.value(*value))?;
            if let Some(mask) = mask {
                write!(f, " where {}", printer.value(*mask))?;
            }
            if let Some(lower) = reallocate {
                write!(f, " reallocate ({})", printer.values(lower))?;
            }
        }
    }
    writeln!(f)
}
