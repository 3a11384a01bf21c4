//! The rules that a schedule must keep. Races between parts are found by the interpreter, not here.

use fxla_ir::verify::{Verdict, Verifier, require};
use fxla_ir::{Array, ArrayId, Invalid, Level, Storage, Type, Value, Var};
use itertools::Itertools;

use crate::schedule::{Body, Lanes, STRIDE_MULTIPLE, Schedule, Step, Strided};

impl Schedule {
    pub fn verify(&self) -> Result<(), Invalid> {
        let verifier = |level| Verifier { graph: &self.graph, arrays: &self.arrays, level };
        verifier(Level::Scheduled).verify_arrays()?;
        for phase in &self.phases {
            let mut roots = phase.body.tensors().iter().flat_map(Strided::values).chain(phase.work).collect_vec();
            if let Body::Steps(steps) = &phase.body {
                add_values(steps, &mut roots);
            }
            verifier(Level::Scheduled).verify_expressions(roots)?;
            let verdict = match &phase.body {
                Body::Steps(steps) => self.verify_steps(steps, &[]),
                Body::Product(product) => {
                    // One scalar is not worth steps, so its expression is left as the flat kernel had it.
                    verifier(Level::Flat).verify_expressions(vec![product.scale])?;
                    let fits = |matrix: &Strided| matrix.dims.len() == 2 && matrix.ty == self.graph.ty(product.scale);
                    require(product.matrices.iter().all(fits), "a product takes matrices of its scale's type")
                }
                Body::Routine(call) => {
                    let shapes = call.tensors.iter().map(|tensor| (tensor.ty, tensor.dims.len())).collect_vec();
                    let gives =
                        |(result, operands)| call.routine.result(call.rank.into(), operands).as_ref() == Some(result);
                    require(shapes.split_last().is_some_and(gives), "a routine takes these operands")
                }
            };
            let verdict =
                verdict.and_then(|()| phase.body.tensors().iter().try_for_each(|one| self.verify_strided(one)));
            verdict.map_err(|rule| Invalid::new(format_args!("the phase of line {}", phase.line), rule))?;
        }
        Ok(())
    }

    fn known_array(&self, id: ArrayId) -> Result<&Array, &'static str> {
        self.arrays.get(id.0 as usize).ok_or("no such array")
    }

    fn verify_strided(&self, tensor: &Strided) -> Verdict {
        require(self.known_array(tensor.array)?.element == tensor.ty.part(), "a library's array is made of its reals")?;
        tensor.values().try_for_each(|value| self.verify_use(value, Type::I64, &[]))
    }

    /// `bound` has the variables of the enclosing loops.
    fn verify_steps(&self, steps: &[Step], bound: &[Var]) -> Verdict {
        steps.iter().try_for_each(|step| match *step {
            Step::For { var, from, to, ref body } => {
                [from, to].into_iter().try_for_each(|end| self.verify_use(end, Type::I64, bound))?;
                self.verify_steps(body, &[bound, &[var]].concat())
            }
            Step::While { proceed, ref body } => {
                self.verify_use(proceed, Type::Bool, bound)?;
                self.verify_steps(body, bound)
            }
            Step::Write { ref lanes, array, start, value } => {
                self.verify_use(start, Type::I64, bound)?;
                self.verify_tile(lanes, array, value, bound)
            }
            Step::WriteApart { ref lanes, array, start, stride, value } => {
                self.verify_use(start, Type::I64, bound)?;
                self.verify_tile(lanes, array, value, bound)?;
                require(stride > 0 && STRIDE_MULTIPLE % stride == 0, "a stride divides the multiple of all strides")?;
                require(
                    self.graph.loads([value]).iter().all(|load| load.1 != array),
                    "a strided write does not load its array",
                )?;
                require(self.array(array).storage != Storage::Local, "a local's lanes are side by side")
            }
            Step::WriteUncached { local, array, start } => {
                self.verify_use(start, Type::I64, bound)?;
                let local = self.known_array(local)?;
                let array = self.known_array(array)?;
                let is_in_memory = array.storage.is_variable() || array.storage == Storage::Temporary;
                require(local.storage == Storage::Local && is_in_memory, "an uncached write copies a local to memory")?;
                require(local.element == array.element && local.element.bytes() >= 4, "an uncached write copies words")
            }
            Step::Fold { ref lanes, array, value, .. } => {
                self.verify_tile(lanes, array, value, bound)?;
                require(self.array(array).storage == Storage::Local, "a fold's total is a local")
            }
        })
    }

    fn verify_tile(&self, lanes: &Lanes, array: ArrayId, value: Value, bound: &[Var]) -> Verdict {
        let array = self.known_array(array)?;
        require(!matches!(array.storage, Storage::Table(_)), "tables are constant")?;
        require(lanes.iter().all(|(_, extent)| *extent >= 0), "no lanes have a negative extent")?;
        self.verify_use(value, array.element, &lanes.iter().map(|(var, _)| *var).chain(bound.to_vec()).collect_vec())
    }

    fn verify_use(&self, value: Value, ty: Type, bound: &[Var]) -> Verdict {
        require(self.graph.ty(value) == ty, "a step's values have the types that it takes")?;
        require(self.graph.free(value).iter().all(|var| bound.contains(var)), "every variable is bound")
    }
}

fn add_values(steps: &[Step], values: &mut Vec<Value>) {
    for step in steps {
        values.extend(step.values());
        add_values(step.body(), values);
    }
}
