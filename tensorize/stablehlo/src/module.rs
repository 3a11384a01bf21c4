//! The frame around a module's operations.

use itertools::Itertools;

use crate::mlir::{Function, Parameter, Syntax, Tensor, Writer};
use crate::shards::Shards;

/// How `main` runs a module's operations.
pub(crate) enum Entry {
    /// The operations are the body of `main`.
    Plain,
    /// For the CPU: the operations are in a "small call", which XLA compiles to one kernel on one thread. A custom call
    /// comes first, to undo XLA's flushing of subnormals on that thread. The first parameter is a vector of `i64`.
    OneKernel {
        /// The text of other functions that the body calls.
        helpers: &'static str,
        /// The parameters that the body might leave unused. XLA copies such a parameter before storing into it.
        may_ignore: Vec<Tensor>,
    },
    /// For XLA to partition over several devices.
    Sharded(Shards),
}

/// The text of a module with the operations in `out`. Each parameter comes with whether it is stored. The results reuse
/// the memory of the stored parameters, in order.
pub(crate) fn module(
    mut out: Writer,
    name: &str,
    parameters: &[(Tensor, bool)],
    mut results: Vec<Tensor>,
    entry: Entry,
) -> String {
    let arguments = parameters.iter().map(|(parameter, _)| parameter.clone()).collect_vec();
    let mut callees = String::new();
    if let Entry::OneKernel { helpers, may_ignore } = &entry {
        let count = results.len();
        // XLA aborts at a small call with an unused parameter, so the body returns those parameters as extra results.
        results.extend_from_slice(may_ignore);
        let body = Function {
            name: "body",
            parameters: arguments.iter().map(|_| Parameter::default()).collect(),
            result_attributes: vec![None; results.len()],
            body: out.close(Vec::new(), arguments.clone(), results.clone()),
        };
        callees = format!("{body}{helpers}");
        let entered = out.custom_call("fxla_enter", &[&arguments[0]], false);
        let attributes = r#"mhlo.frontend_attributes = {xla_cpu_small_call = "true", inlineable = "false"}"#;
        let operands = [&entered].into_iter().chain(&arguments[1..]).collect_vec();
        let returned = out.fresh_like(&results);
        results = out.append("func.call", &operands, Syntax::Call { callee: "body", attributes }, Vec::new(), returned);
        results.truncate(count);
    }

    let shards = if let Entry::Sharded(shards) = entry { Some(shards) } else { None };
    let sharding = |tensor: &Tensor| shards.map(|shards| shards.attribute(tensor));
    let mut aliases = (0..).map(|result| format!("tf.aliasing_output = {result} : i32"));
    let describe = |(parameter, is_stored): &(Tensor, bool)| {
        let alias = is_stored.then(|| aliases.next()).flatten();
        Parameter { name: None, attributes: alias.into_iter().chain(sharding(parameter)).collect() }
    };
    let main = Function {
        name: "main",
        parameters: parameters.iter().map(describe).collect(),
        result_attributes: results.iter().map(sharding).collect(),
        body: out.close(Vec::new(), arguments, results),
    };
    match shards {
        Some(Shards(count)) => {
            let mesh = format!("sdy.mesh @mesh = <[\"devices\"={count}]>");
            format!("module @{name} attributes {{mhlo.num_partitions = {count} : i32}} {{\n  {mesh}\n{main}}}\n")
        }
        None => format!("module @{name} {{\n{main}{callees}}}\n"),
    }
}
