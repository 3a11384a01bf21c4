//! A module for people and for other tools: Fortran's variables are its parameters, and it has no custom call.

use fxla_ir::{FlatKernel, Scalar, Type};
use itertools::Itertools;

use crate::expression::Inputs;
use crate::mlir::{Function, Parameter, Tensor, Writer, quoted};
use crate::whole::write_statements;

/// Builds a standalone module from the stages of a kernel, in order. Between stages, each array is a flat tensor.
#[derive(Default)]
pub struct Standalone {
    out: Writer,
    /// Each parameter, with its name in the source.
    parameters: Vec<(Tensor, String)>,
    results: Vec<(Tensor, String)>,
}

impl Standalone {
    /// Adds a parameter with Fortran's `extents`, and returns its elements as a vector.
    pub fn parameter(&mut self, name: &str, ty: Type, extents: &[i64]) -> Tensor {
        let parameter = self.out.fresh(ty, &reversed(extents));
        self.parameters.push((parameter.clone(), name.to_owned()));
        self.out.flatten(&parameter)
    }

    pub fn zeros(&mut self, unit: Type, count: i64) -> Tensor {
        self.out.filled(Scalar::of(unit, 0), &[count])
    }

    /// Appends an expanded kernel that has no operands, and returns its variables as they end up.
    pub fn run(&mut self, mut kernel: FlatKernel, variables: Vec<Tensor>) -> Vec<Tensor> {
        let arrays = kernel.variables().zip(variables).collect();
        let mut inputs = Inputs { arrays, is_for_people: true, ..Inputs::default() };
        write_statements(&mut kernel, &mut self.out, &mut inputs, false);
        kernel.variables().map(|id| inputs.arrays[&id].clone()).collect()
    }

    /// Adds a result: the vector `flat`, given Fortran's `extents`.
    pub fn result(&mut self, name: &str, flat: &Tensor, ty: Type, extents: &[i64]) {
        self.results.push((self.out.unflatten(flat, ty, &reversed(extents)), name.to_owned()));
    }

    /// The text of the module.
    pub fn finish(mut self, name: &str) -> String {
        let attribute = |name: &str| format!("fortran.name = {}", quoted(name));
        let describe = |name: &String| Parameter { name: Some(name.clone()), attributes: vec![attribute(name)] };
        let (parameters, names): (Vec<Tensor>, Vec<String>) = self.parameters.into_iter().unzip();
        let (results, result_attributes) =
            self.results.into_iter().map(|(result, name)| (result, Some(attribute(&name)))).unzip();
        let mut body = self.out.close(Vec::new(), parameters, results);
        body.tidy();
        let main = Function { name: "main", body, parameters: names.iter().map(describe).collect(), result_attributes };
        format!(
            "// Dimensions are in reverse Fortran order: x(m, n) is tensor<n x m>, with the same bytes in memory.\n\
             // Logicals are integers of their size. The results are the variables that the region assigns.\n\
             module @{name} attributes {{fortran.dimension_order = \"reversed\"}} {{\n{main}}}\n"
        )
    }
}

fn reversed(extents: &[i64]) -> Vec<i64> {
    extents.iter().rev().copied().collect_vec()
}
