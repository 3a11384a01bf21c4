//! Reductions along a short first dimension. Each lane takes one *column*, since a column is too short for a vector.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::builder::Builder;
use crate::schedule::Lanes;
use fxla_ir::analysis::Polynomial;
use fxla_ir::{ArrayId, Graph, Op, Range, Reducer, Value, Var};

/// A column of this many bytes, or more, is long enough for vectors of its own.
const LONG_BYTES: i64 = 128;
/// A term of this weight gains more from a full vector than it loses by a strided load.
const COSTLY: f64 = 20.0;

/// A load that a short reduction makes of consecutive elements, in each lane of others.
struct Column {
    load: Value,
    along: Range,
    length: i64,
    reducer: Reducer,
    term: Value,
}

fn columns(graph: &Graph, lane: Var, roots: Vec<Value>) -> Vec<Column> {
    let mut columns = Vec::new();
    for value in graph.usual(roots).into_iter().sorted() {
        let &Op::Reduce(reducer, ref over, term) = graph.op(value) else { continue };
        let &[along] = &over[..] else { continue };
        let Some(length) = graph.as_int(along.extent) else { continue };
        for (load, _, address) in graph.loads([term]) {
            let strides = Polynomial::of(graph, address).strides(graph, &[along.var, lane]);
            let is_short = length < LONG_BYTES / graph.ty(load).bytes() as i64;
            if is_short && strides.is_some_and(|(strides, _)| strides[0] == 1 && strides[1] > 1) {
                columns.push(Column { load, along, length, reducer, term });
            }
        }
    }
    columns
}

/// Whether `roots` reduce columns that would be slow as vectors of their own. A plain sum is not: LLVM adds it up in
/// registers.
pub(super) fn need_lanes(graph: &Graph, lane: Var, roots: Vec<Value>) -> bool {
    columns(graph, lane, roots).iter().any(|Column { reducer, term, .. }| {
        let weight = || graph.reachable([*term]).into_iter().map(|part| graph.weight(part)).sum::<f64>();
        matches!(reducer, Reducer::Min | Reducer::Max) || weight() >= COSTLY
    })
}

impl Builder<'_> {
    /// Transposes into a local each tile of columns that several reductions read, as the two of a location do.
    pub(super) fn transpose_columns(&mut self, lanes: &Lanes, roots: &mut [&mut Value], changing: &[ArrayId]) {
        let &[(lane, _)] = &lanes[..] else { return };
        let graph = &mut self.kernel.graph;
        let row = graph.fresh_var();
        let index = graph.index(row);
        let mut readers: Vec<((Value, i64), Column)> = Vec::new();
        for column in columns(graph, lane, roots.iter().map(|root| **root).collect()) {
            let is_steady = graph.loads([column.load]).iter().all(|(_, array, _)| !changing.contains(array));
            let is_own = |var: &Var| *var == column.along.var || roots.iter().any(|root| graph.uses(**root, *var));
            if is_steady && graph.free(column.load).iter().all(is_own) {
                let load = graph.substitute(column.load, &[(column.along.var, index)]);
                readers.push(((load, column.length), column));
            }
        }
        let mut replacements = FxHashMap::default();
        for shared in readers.iter().map(|(shared, _)| *shared).duplicates() {
            let (load, length) = shared;
            let local = self.local(&vec![lanes[0], (row, length)], load);
            for (_, column) in readers.iter().filter(|(own, _)| *own == shared) {
                let index = self.kernel.graph.index(column.along.var);
                replacements.insert(column.load, self.kernel.graph.substitute(local, &[(row, index)]));
            }
        }
        self.replace(roots, &replacements);
    }
}
