//! A kernel as a standalone StableHLO module, with its variables as parameters.

use std::ops::Range;

use itertools::Itertools;

use crate::launch::{Host, Launch, Pattern, Resident, Template};
use crate::stablehlo::{Tensor, Writer, module_name, quoted, write_statements};
use crate::{Action, ArrayId, Graph, Kernel, Op, Scalar, Type, Value, View};

/// The made-up addresses of two arrays are this far apart.
const SPACING: i64 = 1 << 48;

/// `shapes` and `scalars` give variables' extents and values by name. The error says which are missing or wrong.
pub fn translate(kernel: &Kernel, shapes: &[(String, Vec<i64>)], scalars: &[(String, i64)]) -> Result<String, String> {
    let mut kernel = kernel.clone();
    kernel.verify().map_err(|invalid| invalid.to_string())?;
    let given = |name: &str| shapes.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, shape)| shape);
    let fixed = fix_scalars(&mut kernel, &given, scalars)?;
    // A module has no way to stop the program, so only the checks that the shapes decide are made, here.
    let graph = &kernel.graph;
    kernel.statements.retain(|statement| match statement.action {
        Action::Check { fault, .. } => {
            !graph.reachable([fault]).into_iter().any(|part| matches!(graph.op(part), Op::Load(..)))
        }
        Action::Repeat { .. } | Action::Again => true,
        Action::Store(_) => true,
    });
    let extents = extents(&kernel, &given)?;

    let (mut out, mut memory) = (Writer::default(), Memory { arrays: Vec::new() });
    let (mut parameters, mut views) = (Vec::new(), Vec::new());
    for (id, extents) in kernel.variables().zip(extents) {
        let array = kernel.array(id);
        views.push(extents.filter(|_| !fixed.contains(&id)).map(|extents| {
            let parameter = out.fresh(array.element, &extents.iter().rev().copied().collect_vec());
            parameters.push(format!("{} {{fortran.name = {}}}", parameter.declaration(), quoted(&array.name)));
            let flat = flatten(&mut out, &parameter);
            let address = memory.add(flat.elements() * flat.ty.bytes() as i64, Some(flat));
            View::packed(address, array.element.bytes(), extents)
        }));
    }

    let template = Template::without_bounds_checks(kernel.clone()).map_err(|invalid| invalid.to_string())?;
    let mut launch = Launch::new(&template, views.clone());
    loop {
        let stage = launch.next_stage(&mut memory).map_err(|error| format!("line {}: {error}", error.line))?;
        let slots = stage.blocks.iter().map(|block| (block.span.start / SPACING - 1) as usize).collect_vec();
        let before = stage.blocks.iter().zip(&slots).map(|(block, slot)| {
            let (bytes, contents) = &memory.arrays[*slot];
            contents
                .clone()
                .unwrap_or_else(|| out.filled(Scalar::of(block.unit, 0), &[bytes / block.unit.bytes() as i64]))
        });
        let before = before.collect();
        let after =
            write_statements(template.specialise(&stage.form, &Pattern::exact(&stage.numbers)), &mut out, before);
        slots.into_iter().zip(after).for_each(|(slot, tensor)| memory.arrays[slot].1 = Some(tensor));
        if let Some((array, view)) = stage.reallocation {
            kernel
                .variables()
                .zip(&mut views)
                .filter(|(id, _)| *id == array)
                .for_each(|(_, old)| *old = Some(view.clone()));
        }
        if stage.is_last {
            break;
        }
    }

    let (mut results, mut declarations) = (Vec::new(), Vec::new());
    for (id, view) in kernel.variables().zip(views).filter(|(id, _)| kernel.stores(*id)) {
        let (array, Some(view)) = (kernel.array(id), view) else { continue };
        let flat = memory.arrays[(view.address / SPACING - 1) as usize].1.clone();
        let flat = flat.unwrap_or_else(|| out.filled(Scalar::of(array.element.part(), 0), &[0]));
        results.push(unflatten(
            &mut out,
            &flat,
            array.element,
            &view.dims.iter().rev().map(|dim| dim.extent).collect_vec(),
        ));
        declarations.push(format!(
            "{} {{fortran.name = {}}}",
            results[results.len() - 1].type_name(),
            quoted(&array.name)
        ));
    }
    let name = module_name(kernel.statements.first().map_or(0, |first| first.line), &kernel.procedure);
    Ok(format!(
        "// Dimensions are in reverse Fortran order: x(m, n) is tensor<n x m>, with the same bytes in memory.\n\
         // Logicals are integers of their size. The results are the variables that the region assigns.\n\
         module @{name} attributes {{fortran.dimension_order = \"reversed\"}} {{\n{}}}\n",
        out.function_returning("@main", &parameters, &results, &declarations, "")
    ))
}

type Shapes<'a> = dyn Fn(&str) -> Option<&'a Vec<i64>> + 'a;

fn with_value(graph: &mut Graph, roots: &mut [&mut Value], scalar: ArrayId, value: i64) {
    graph.rewrite_all(roots, |graph, _, op| match op {
        Op::Load(array, ty, _) if array == scalar => graph.number(ty, value),
        op => graph.insert(op),
    });
}

/// Compiles in the scalars that were set, and those that a given shape implies, as `n` for `x(n)`.
fn fix_scalars(kernel: &mut Kernel, given: &Shapes, scalars: &[(String, i64)]) -> Result<Vec<ArrayId>, String> {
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

/// Each variable's extents; `None` for one that the kernel allocates before it uses it.
fn extents(kernel: &Kernel, given: &Shapes) -> Result<Vec<Option<Vec<i64>>>, String> {
    let (mut all, mut missing) = (Vec::new(), Vec::new());
    for id in kernel.variables() {
        let array = kernel.array(id);
        let (name, declared) =
            (&array.name, array.extents.iter().map(|extent| kernel.graph.as_int(*extent)).collect_vec());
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
        if extents.iter().flatten().fold(array.element.bytes() as i64, |bytes, n| bytes.saturating_mul(*n)) >= SPACING {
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

/// A vector in array element order, with complex elements as pairs of reals.
fn flatten(out: &mut Writer, tensor: &Tensor) -> Tensor {
    let count = tensor.elements();
    if !tensor.ty.is_complex() {
        return out.reshape(tensor, &[count]);
    }
    let column = out.reshape(tensor, &[count, 1]);
    let parts = ["real", "imag"].map(|part| out.op(part, &[&column], "", tensor.ty.part(), &[count, 1]));
    let pairs = out.concatenate(&parts, 1);
    out.reshape(&pairs, &[2 * count])
}

fn unflatten(out: &mut Writer, flat: &Tensor, ty: Type, shape: &[i64]) -> Tensor {
    if !ty.is_complex() {
        return out.reshape(flat, shape);
    }
    let pairs = out.reshape(flat, &[flat.elements() / 2, 2]);
    let [re, im] = [0, 1].map(|part| out.slice_last(&pairs, part, 1, 1));
    let column = out.op("complex", &[&re, &im], "", ty, &re.shape);
    out.reshape(&column, shape)
}

/// A device on which every array is resident, and whose data the host can never read.
struct Memory {
    /// Each array's size in bytes, and its contents once it has any.
    arrays: Vec<(i64, Option<Tensor>)>,
}

impl Memory {
    fn add(&mut self, bytes: i64, contents: Option<Tensor>) -> i64 {
        self.arrays.push((bytes, contents));
        self.arrays.len() as i64 * SPACING
    }
}

impl Host for Memory {
    fn read(&mut self, _: i64, name: &str, _: &mut [u8]) -> Result<(), String> {
        Err(format!(
            "a shape or a section depends on the value of {name}: if it is an integer scalar, give --set {name}=N"
        ))
    }

    fn allocate(&mut self, bytes: usize) -> Option<i64> {
        i64::try_from(bytes).ok().filter(|bytes| *bytes < SPACING).map(|bytes| self.add(bytes, None))
    }

    fn is_separate(&self) -> bool {
        true
    }

    fn resident(&self, span: Range<i64>) -> Option<Resident> {
        let (bytes, contents) = self.arrays.get((span.start / SPACING - 1) as usize)?;
        let start = span.start - span.start % SPACING;
        Some(Resident {
            span: start..start + bytes,
            unit: contents.as_ref().map(|tensor| tensor.ty),
            is_exposed: false,
        })
    }
}
