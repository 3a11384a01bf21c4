//! The frame around a module's operations.

use itertools::Itertools;

use super::Shards;
use super::writer::{Tensor, Writer};
use crate::Type;

pub(super) enum Entry {
    Plain,
    /// For the CPU: a "small call", which XLA compiles to one kernel on one thread, after a custom call that undoes
    /// its flushing of subnormals on that thread. The first parameter is a vector of `i64`.
    OneKernel {
        helpers: &'static str,
        /// The parameters that the body may not use. XLA copies one of these before storing into it.
        may_ignore: Vec<Tensor>,
    },
    /// For XLA to partition over several devices.
    Sharded(Shards),
}

/// The text in `out` as a module. The results go, in order, in the memory of the parameters that are marked as stored.
pub(super) fn module(
    mut out: Writer,
    name: &str,
    parameters: &[(Tensor, bool)],
    results: &[Tensor],
    entry: Entry,
) -> String {
    let mut aliases = 0..;
    let sharding =
        |tensor: &Tensor| if let Entry::Sharded(shards) = entry { Some(shards.attribute(tensor)) } else { None };
    let declare = |(parameter, is_stored): &(Tensor, bool)| {
        let alias =
            is_stored.then(|| aliases.next()).flatten().map(|result| format!("tf.aliasing_output = {result} : i32"));
        format!("{} {{{}}}", parameter.declaration(), alias.into_iter().chain(sharding(parameter)).join(", "))
    };
    let declarations = parameters.iter().map(declare).collect_vec();
    if let Entry::Sharded(shards @ Shards(count)) = entry {
        let declared = results.iter().map(|result| format!("{} {{{}}}", result.type_name(), shards.attribute(result)));
        let main = out.function_returning("@main", &declarations, results, &declared.collect_vec(), "");
        let mesh = format!("sdy.mesh @mesh = <[\"devices\"={count}]>");
        return format!("module @{name} attributes {{mhlo.num_partitions = {count} : i32}} {{\n  {mesh}\n{main}}}\n");
    }
    let Entry::OneKernel { helpers, may_ignore } = entry else {
        return format!("module @{name} {{\n{}}}\n", out.function("@main", &declarations, results, ""));
    };
    let mut arguments = parameters.iter().map(|(parameter, _)| parameter.clone()).collect_vec();
    // XLA aborts at a small call with an unused parameter, so they are handed back.
    let returned = results.iter().chain(&may_ignore).cloned().collect_vec();
    let body = out.function(
        "private @body",
        &arguments.iter().map(Tensor::declaration).collect_vec(),
        &returned,
        "attributes {no_inline} ",
    );
    let enter = r#"{call_target_name = "fxla_enter", api_version = 4 : i32, backend_config = {}}"#;
    arguments[0] = out.op("custom_call", &[&arguments[0]], enter, Type::I64, &arguments[0].shape);
    let call = r#"{callee = @body, mhlo.frontend_attributes = {xla_cpu_small_call = "true", inlineable = "false"}}"#;
    let returned = out.op_with_results("func.call", &arguments.iter().collect_vec(), call, &returned);
    let results = &returned[..results.len()];
    format!("module @{name} {{\n{}{body}{helpers}}}\n", out.function("@main", &declarations, results, ""))
}
