//! Expressions that the program evaluates only under a condition.

use fxla_ir::{Graph, Value};

/// Whether both conditions hold. The second is evaluated only where the first, if there is one, holds.
pub fn both(graph: &mut Graph, first: Option<Value>, second: Value) -> Value {
    let never = graph.bool(false);
    first.map_or(second, |first| under(graph, first, second, never))
}

/// `value` where `condition` holds, and `otherwise` elsewhere. Loops in `value` make no trips elsewhere.
pub fn under(graph: &mut Graph, condition: Value, value: Value, otherwise: Value) -> Value {
    let value = graph.only_if(value, condition);
    graph.select(condition, value, otherwise)
}
