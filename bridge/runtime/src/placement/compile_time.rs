//! How long XLA takes to compile for the CPU, in nanoseconds. The figures were fitted to `benches/kernels`.

use fxla_bind::{Stage, Template};
use fxla_ir::analysis::Product;
use fxla_ir::{Action, Binary, Graph, Op, Store, Type, Value};

pub(super) const MILLISECOND: f64 = 1e6;

pub(super) fn of_stage(template: &Template, stage: &Stage) -> f64 {
    of_statements(template, stage.form.positions())
}

/// A sweep has each statement in both of its phases, which compile side by side where there are threads.
pub(crate) fn of_sweep<'a>(stages: impl Iterator<Item = (&'a Template, &'a Stage)>) -> f64 {
    1.5 * stages.map(|(template, stage)| of_stage(template, stage)).sum::<f64>()
}

/// For all that a call of a template is sure to need.
pub(super) fn of_call(template: &Template) -> f64 {
    let positions = 0..template.kernel().statements.len();
    of_statements(template, positions.filter(|position| !template.is_bounds_check(*position)))
}

fn of_statements(template: &Template, positions: impl Iterator<Item = usize>) -> f64 {
    const MODULE: f64 = 15.0;
    let kernel = template.kernel();
    let statement = |position: usize| match &kernel.statements[position].action {
        Action::Store(store) => milliseconds(&kernel.graph, store),
        _ => 0.0,
    };
    (MODULE + positions.map(statement).sum::<f64>()) * MILLISECOND
}

fn milliseconds(graph: &Graph, store: &Store) -> f64 {
    let moves = |value: &Value| !graph.free(*value).is_empty();
    let is_irregular = |subscripts: &[Value]| {
        let mut parts = graph.reachable(subscripts.iter().copied()).into_iter().filter(moves);
        parts.any(|part| matches!(graph.op(part), Op::Load(..) | Op::Select(..)))
    };
    let operation = |value: Value| {
        let ty = graph.ty(value);
        let parts = if ty.is_complex() { 2.0 } else { 1.0 };
        match graph.op(value) {
            Op::Reduce(..) if Product::of(graph, value, &store.over).is_some() => 0.0,
            Op::Reduce(..) if !moves(&value) => 30.0 * parts,
            Op::Reduce(..) => 45.0 * parts,
            Op::Prefix { .. } | Op::Loop(_) => 75.0 * parts,
            _ if !moves(&value) => 0.0,
            Op::Math(..) if ty.is_complex() => 120.0,
            Op::Math(..) if ty == Type::F32 => 10.0,
            Op::Math(..) => 25.0,
            Op::Binary(Binary::Rem, ..) if ty.is_real() => 70.0,
            Op::Load(_, _, subscripts) if is_irregular(subscripts) => 35.0,
            Op::Load(..) => 4.0 * parts,
            _ => 0.2 * parts,
        }
    };
    let itself = match store.over[..] {
        [] => 10.0,
        _ if store.mask.is_some() || is_irregular(&store.subscripts) => 150.0,
        _ => 25.0,
    };
    itself + graph.reachable(store.values()).into_iter().map(operation).sum::<f64>()
}
