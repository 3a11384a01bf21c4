//! Removes what would only distract a reader: reshapes that cancel, operations that repeat, and unused results.
//! XLA makes these simplifications itself, so modules that go straight to a device are not tidied.

use rustc_hash::{FxHashMap, FxHashSet};

use super::operation::{Operation, Region, Syntax, Tensor};

/// What the operations so far have computed.
#[derive(Clone, Default)]
struct Known {
    /// For the result of an operation that was dropped: the tensor that stands for it.
    replacements: FxHashMap<Tensor, Tensor>,
    /// For the result of a reshape: its operand.
    reshaped: FxHashMap<Tensor, Tensor>,
    /// The result of each earlier operation, by its name, operands, attributes and type.
    results: FxHashMap<(&'static str, Vec<Tensor>, Syntax, String), Tensor>,
}

impl Region {
    pub fn tidy(&mut self) {
        self.merge(Known::default());
        self.drop_unused(&mut FxHashSet::default());
    }

    fn merge(&mut self, mut known: Known) {
        self.operations.retain_mut(|operation| {
            known.replace(&mut operation.operands);
            operation.regions.iter_mut().for_each(|region| region.merge(known.clone()));
            let Some(same) = known.earlier_result(operation) else { return true };
            known.replacements.insert(operation.results[0].clone(), same);
            false
        });
        known.replace(&mut self.results);
    }

    /// Adds to `used` the outer tensors that the region still needs.
    fn drop_unused(&mut self, used: &mut FxHashSet<Tensor>) {
        used.extend(self.results.iter().cloned());
        self.operations.reverse();
        self.operations.retain_mut(|operation| {
            let is_used = operation.results.iter().any(|result| used.contains(result));
            if is_used {
                used.extend(operation.operands.iter().cloned());
                operation.regions.iter_mut().for_each(|region| region.drop_unused(used));
            }
            is_used
        });
        self.operations.reverse();
    }
}

impl Known {
    fn replace(&self, tensors: &mut [Tensor]) {
        for tensor in tensors {
            if let Some(replacement) = self.replacements.get(tensor) {
                tensor.clone_from(replacement);
            }
        }
    }

    /// An earlier tensor that equals the operation's only result. Also makes a reshape of a reshape start from the
    /// original.
    fn earlier_result(&mut self, operation: &mut Operation) -> Option<Tensor> {
        let Operation { name, operands, syntax, regions, results } = operation;
        let ([result], []) = (&results[..], &regions[..]) else { return None };
        if *name == "reshape" {
            operands[0] = self.reshaped.get(&operands[0]).unwrap_or(&operands[0]).clone();
            if operands[0].shape == result.shape {
                return Some(operands[0].clone());
            }
            self.reshaped.insert(result.clone(), operands[0].clone());
        }
        let key = (*name, operands.clone(), syntax.clone(), result.type_name());
        Some(self.results.entry(key).or_insert_with(|| result.clone()).clone()).filter(|first| first != result)
    }
}
