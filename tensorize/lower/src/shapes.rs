//! Works out the shapes of a translated kernel's variables, from its declarations and from `--shape` and `--set`.

use fxla_ir::{Action, ArrayId, Graph, Kernel, Op, Value};
use itertools::Itertools;

/// Every array must have fewer bytes than this.
pub(crate) const TOO_LARGE: i64 = 1 << 48;

/// Looks up the extents that the user has given for a variable, by its name.
type Shapes<'a> = dyn Fn(&str) -> Option<&'a Vec<i64>> + 'a;

fn with_value(graph: &mut Graph, roots: &mut [&mut Value], scalar: ArrayId, value: i64) {
    graph.rewrite_all(roots, |graph, _, op| match op {
        Op::Load(array, ty, _) if array == scalar => graph.number(ty, value),
        op => graph.insert(op),
    });
}

/// Replaces scalars by constants: those that were set, and those that a given shape implies, as `n` for `x(n)`. Returns
/// the scalars that it replaced.
pub(crate) fn fix_scalars(
    kernel: &mut Kernel,
    given: &Shapes,
    scalars: &[(String, i64)],
) -> Result<Vec<ArrayId>, String> {
    let mut fixed = Vec::new();
    for (name, value) in scalars {
        for id in kernel.variables().filter(|id| kernel.array(*id).name.eq_ignore_ascii_case(name)).collect_vec() {
            if !kernel.array(id).extents.is_empty() || !kernel.array(id).element.is_integer() {
                return Err(format!("--set {name}: {name} is not an integer scalar"));
            } else if kernel.stores(id) {
                return Err(format!("--set {name}: the region assigns {name}, so it cannot be fixed"));
            }
            fix(kernel, id, *value);
            fixed.push(id);
        }
    }
    for id in kernel.variables().collect_vec() {
        let shape = given(&kernel.array(id).name).into_iter().flatten().take(kernel.array(id).extents.len());
        for (dim, &extent) in shape.enumerate() {
            let mut declared = kernel.array(id).extents[dim];
            let [scalar] = scalars_in(kernel, declared)[..] else { continue };
            with_value(&mut kernel.graph, &mut [&mut declared], scalar, extent);
            if kernel.graph.as_int(declared) == Some(extent) && !kernel.stores(scalar) {
                fix(kernel, scalar, extent);
                fixed.push(scalar);
            }
        }
    }
    Ok(fixed)
}

fn fix(kernel: &mut Kernel, scalar: ArrayId, value: i64) {
    let mut roots = kernel.arrays.iter_mut().flat_map(|array| &mut array.extents).collect_vec();
    roots.extend(kernel.statements.iter_mut().flat_map(|statement| statement.action.values_mut()));
    with_value(&mut kernel.graph, &mut roots, scalar, value);
}

fn scalars_in(kernel: &Kernel, value: Value) -> Vec<ArrayId> {
    let scalar = |value| match kernel.graph.op(value) {
        Op::Load(array, _, subscripts) if subscripts.is_empty() => Some(*array),
        _ => None,
    };
    kernel.graph.reachable([value]).into_iter().filter_map(scalar).collect()
}

/// Each variable's extents, or `None` for a variable that the kernel allocates before any use.
pub(crate) fn extents(kernel: &Kernel, given: &Shapes) -> Result<Vec<Option<Vec<i64>>>, String> {
    let mut all = Vec::new();
    let mut missing = Vec::new();
    for id in kernel.variables() {
        let array = kernel.array(id);
        let name = &array.name;
        let declared = array.extents.iter().map(|extent| kernel.graph.as_int(*extent)).collect_vec();
        let extents = match given(name) {
            Some(shape) if shape.len() != declared.len() => {
                return Err(format!("--shape {name}: {name} has rank {}, not {}", declared.len(), shape.len()));
            }
            Some(shape) => {
                if let Some((dim, extent)) = declared
                    .iter()
                    .enumerate()
                    .find_map(|(dim, known)| Some((dim, known.filter(|n| *n != shape[dim])?)))
                {
                    return Err(format!(
                        "--shape {name}: its extent {} is declared to be {extent}, not {}",
                        dim + 1,
                        shape[dim]
                    ));
                }
                Some(shape.clone())
            }
            None => declared.iter().copied().collect(),
        };
        if extents.iter().flatten().fold(array.element.bytes() as i64, |bytes, n| bytes.saturating_mul(*n)) >= TOO_LARGE
        {
            return Err(format!("{name} would take more than 256 TiB"));
        } else if extents.is_none() && !is_allocated_first(kernel, id) {
            let unknown = array.extents.iter().filter(|extent| kernel.graph.as_int(**extent).is_none());
            let scalars = unknown.map(|extent| scalars_in(kernel, *extent)).collect_vec();
            if scalars.iter().any(Vec::is_empty) {
                missing.push(format!("--shape {name}={}", vec!["N"; declared.len()].join("x")));
            } else {
                missing.extend(
                    scalars.into_iter().flatten().map(|scalar| format!("--set {}=N", kernel.array(scalar).name)),
                );
            }
        }
        all.push(extents);
    }
    if missing.is_empty() {
        Ok(all)
    } else {
        Err(format!("some extents are not known: give {}", missing.iter().unique().join(" ")))
    }
}

fn is_allocated_first(kernel: &Kernel, id: ArrayId) -> bool {
    let first = kernel
        .statements
        .iter()
        .map(|statement| &statement.action)
        .find(|action| kernel.arrays_used(action).contains(&id));
    let Some(Action::Store(store)) = first else { return false };
    let is_read = kernel
        .graph
        .reachable(store.values())
        .iter()
        .any(|value| matches!(kernel.graph.op(*value), Op::Load(array, ..) if *array == id));
    store.array == id && store.reallocate.is_some() && !is_read
}
