//! Groups a block's statements into the longest runs that one kernel can replace.

use std::ops::Range;

use fxla_fir::Place;

use crate::control::Evaluator;
use crate::fir::{Module, Node, Span, cut, may_work_on_arrays};
use crate::mode::Mode;
use crate::pieces::{Lifted, Native, Piece};
use crate::refusal::Refusal;

/// Lifts the regions of one module.
pub struct Lifter {
    module: Module,
    mode: Mode,
}

impl Lifter {
    pub fn new(module: Node, mode: Mode) -> Self {
        Self { module: Module::new(module), mode }
    }

    /// Cuts consecutive operations of one block, without its terminator, into pieces. Changes nothing.
    pub fn lift(&self, operations: &[Node], procedure: &str) -> Vec<Piece> {
        let spans = cut(operations);
        let mut pieces = Vec::new();
        let mut rest = &spans[..];
        while let Some(first) = rest.first() {
            let mut evaluator = Evaluator::new(&self.module, self.mode);
            let Run { taken, lines, reason } = Run::longest(&mut evaluator, rest);
            let (segment, after) = rest.split_at(taken);
            if taken > 0 {
                pieces.push(self.piece(evaluator, segment, lines, procedure));
            }
            rest = after;
            if taken == 0 || reason.is_some() {
                let span = rest.split_off_first().unwrap_or(first);
                let array_statement = span.works_on_arrays(&self.module);
                let reason =
                    reason.or_else(|| array_statement.then(|| "its value is kept for later statements".to_owned()));
                pieces.push(native(std::slice::from_ref(span), reason, array_statement));
            }
        }
        pieces
    }

    /// The positions of the longest runs of statements in a block that start and end with a statement on arrays. No run
    /// holds an operation that `is_barrier` picks, or a construct with statements of its own.
    pub fn array_runs(&self, operations: &[Node], is_barrier: &dyn Fn(Node) -> bool) -> Vec<Range<usize>> {
        if !may_work_on_arrays(operations, &self.module) {
            return Vec::new();
        }
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut is_open = false;
        let mut end = 0;
        for span in cut(operations) {
            let start = end;
            end += span.nodes.len();
            let is_on_arrays = || span.works_on_arrays(&self.module);
            if span.shared
                || span.is_construct()
                || (is_open || is_on_arrays()) && span.nodes.iter().any(|&node| is_barrier(node))
            {
                is_open = false;
            } else if is_on_arrays() {
                match runs.last_mut().filter(|_| is_open) {
                    Some(run) => run.end = end,
                    None => runs.push(start..end),
                }
                is_open = true;
            }
        }
        runs
    }

    /// A pure procedure as a kernel that `Kernel::link` can inline, or the reason why it cannot be one. Changes
    /// nothing.
    pub fn lift_procedure(&self, function: Node) -> Result<Lifted, String> {
        let mut evaluator = Evaluator::new(&self.module, self.mode);
        evaluator.export(function).map_err(Refusal::into_reason)?;
        let (kernel, roots) = evaluator.finish();
        Ok(Lifted { operations: Vec::new(), lines: Vec::new(), kernel, roots })
    }

    /// The piece for the statements that `evaluator` has taken. A compiled program runs purely scalar ones natively.
    fn piece(&self, evaluator: Evaluator, spans: &[Span], lines: Vec<u32>, procedure: &str) -> Piece {
        let wanted = self.mode == Mode::Translate || spans.iter().any(|span| span.works_on_arrays(&self.module));
        if lines.is_empty() || !wanted {
            return native(spans, None, false);
        }
        let (mut kernel, roots) = evaluator.finish();
        kernel.file = spans.iter().map(Span::place).find(|place| place.line == lines[0]).unwrap_or_default().file;
        kernel.procedure = procedure.to_owned();
        Piece::Lifted(Lifted { operations: operations(spans), lines, kernel, roots })
    }
}

/// The statements that one kernel has taken.
#[derive(Default)]
struct Run {
    taken: usize,
    /// The lines of the statements that added something to the kernel.
    lines: Vec<u32>,
    /// Why the next statement stays native. `None` if a new kernel may take that statement.
    reason: Option<String>,
}

impl Run {
    /// Gives `evaluator` statements from the start of `spans` until it refuses one.
    fn longest(evaluator: &mut Evaluator, spans: &[Span]) -> Self {
        let mut run = Self::default();
        for span in spans.iter().take_while(|span| !span.shared) {
            let line = span.place().line;
            match evaluator.statement(span.nodes, line) {
                Ok(stored) => run.lines.extend(stored.then_some(line)),
                Err(Refusal::AfterEarlierStores) if run.taken > 0 => break,
                Err(refusal) => return Self { reason: Some(refusal.into_reason()), ..run },
            }
            run.taken += 1;
        }
        run
    }
}

fn operations(spans: &[Span]) -> Vec<Node> {
    spans.iter().flat_map(|span| span.nodes).copied().collect()
}

fn native(spans: &[Span], reason: Option<String>, array_statement: bool) -> Piece {
    let Place { file, line, .. } = spans[0].place();
    Piece::Native(Native { operations: operations(spans), file, line, reason, array_statement })
}
