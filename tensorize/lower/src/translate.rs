//! A kernel as a standalone StableHLO module, with its variables as parameters.

use std::ops::Range;

use fxla_bind::{Host, Launch, Pattern, Resident, Stage, Template};
use fxla_ir::{Action, Kernel, Op, View, module_name};
use fxla_stablehlo::{Standalone, Tensor};
use itertools::Itertools;

use crate::pipeline::{Lowered, Target, lower};
use crate::shapes::{TOO_LARGE, extents, fix_scalars};

/// The made-up addresses of two arrays are this far apart.
const SPACING: i64 = TOO_LARGE;

/// The text of a standalone module for `kernel`. `shapes` and `scalars` give variables' extents and values by name. The
/// error says which are missing or wrong.
pub fn translate(kernel: &Kernel, shapes: &[(String, Vec<i64>)], scalars: &[(String, i64)]) -> Result<String, String> {
    let mut kernel = kernel.clone();
    kernel.verify().map_err(|invalid| invalid.to_string())?;
    let given = |name: &str| shapes.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, shape)| shape);
    let fixed = fix_scalars(&mut kernel, &given, scalars)?;
    // A module cannot stop the program, so drop the checks that depend on data. Binding makes the others, from the
    // shapes.
    let graph = &kernel.graph;
    kernel.statements.retain(|statement| match statement.action {
        Action::Check { fault, .. } => {
            !graph.reachable([fault]).into_iter().any(|part| matches!(graph.op(part), Op::Load(..)))
        }
        _ => true,
    });
    let extents = extents(&kernel, &given)?;

    let mut module = Standalone::default();
    let mut memory = Memory { arrays: Vec::new() };
    let mut views = Vec::new();
    for (id, extents) in kernel.variables().zip(extents) {
        let array = kernel.array(id);
        views.push(extents.filter(|_| !fixed.contains(&id)).map(|extents| {
            let flat = module.parameter(&array.name, array.element, &extents);
            let address = memory.add(flat.elements() * flat.ty.bytes() as i64, Some(flat));
            View::packed(address, array.element.bytes(), extents)
        }));
    }

    let template = Template::without_bounds_checks(kernel.clone()).map_err(|invalid| invalid.to_string())?;
    let mut launch = Launch::new(&template, views.clone());
    loop {
        let stage = launch.next_stage(&mut memory).map_err(|error| format!("line {}: {error}", error.line))?;
        run_stage(&template, &stage, &mut memory, &mut module)?;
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

    for (id, view) in kernel.variables().zip(views).filter(|(id, _)| kernel.stores(*id)) {
        let Some(view) = view else { continue };
        let array = kernel.array(id);
        let flat = memory.arrays[(view.address / SPACING - 1) as usize].1.clone();
        let flat = flat.unwrap_or_else(|| module.zeros(array.element.part(), 0));
        module.result(&array.name, &flat, array.element, &view.dims.iter().map(|dim| dim.extent).collect_vec());
    }
    Ok(module.finish(&module_name(kernel.line(), &kernel.procedure)))
}

/// Appends a stage's operations to `module`, and updates the contents of its blocks in `memory`.
fn run_stage(template: &Template, stage: &Stage, memory: &mut Memory, module: &mut Standalone) -> Result<(), String> {
    let slots = stage.blocks.iter().map(|block| (block.span.start / SPACING - 1) as usize).collect_vec();
    let before = stage.blocks.iter().zip(&slots).map(|(block, slot)| {
        let (bytes, contents) = &memory.arrays[*slot];
        contents.clone().unwrap_or_else(|| module.zeros(block.unit, bytes / block.unit.bytes() as i64))
    });
    let before = before.collect();
    let flat = template.specialise(&stage.form, &Pattern::exact(&stage.numbers));
    let Lowered::Standalone(flat) = lower(flat, Target::Standalone).map_err(|bug| bug.to_string())? else {
        unreachable!("the target is standalone")
    };
    let after = module.run(flat, before);
    slots.into_iter().zip(after).for_each(|(slot, tensor)| memory.arrays[slot].1 = Some(tensor));
    Ok(())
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
