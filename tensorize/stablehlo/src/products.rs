//! Matrix products. On tensor cores, a single-precision product can be computed as six products of bfloat16 parts.

use itertools::Itertools;

use crate::accuracy::Accuracy;
use crate::mlir::{Syntax, Tensor, Writer};
use fxla_ir::{Compare, Scalar, Type};

/// Products with smaller extents gain too little from splitting, and cuBLAS may sum them more accurately.
const MIN_OUTER: i64 = 2048;
const MIN_INNER: i64 = 1024;
/// Between these powers of two, no part and no product of parts underflows or overflows.
const SAFE_EXPONENTS: [i32; 2] = [-40, 50];

/// A matrix, and the dimension of it that a product sums over.
pub(crate) type Factor = (Tensor, usize);

impl Writer {
    pub(crate) fn product(&mut self, factors: &[Factor; 2], accuracy: Accuracy) -> Tensor {
        let ty = factors[0].0.ty;
        let shape = outer(factors);
        let syntax = Syntax::Typed(format!("{}, {}", dimensions(factors), precision(accuracy, ty)));
        let plain = |out: &mut Self| out.op("dot_general", &[&factors[0].0, &factors[1].0], syntax.clone(), ty, &shape);
        let is_large = inner(factors) >= MIN_INNER && shape.iter().all(|extent| *extent >= MIN_OUTER);
        if accuracy != Accuracy::Split || ty != Type::F32 || !is_large {
            return plain(self);
        }
        let [left, right] = factors.each_ref().map(|(matrix, _)| self.is_safe_to_split(matrix));
        let is_safe = self.elementwise("and", &[&left, &right]);
        let split = self.region(&[], |out, _| vec![out.split_product(factors)]);
        let fallback = self.region(&[], |out, _| vec![plain(out)]);
        let like = self.fresh(ty, &shape);
        self.with_regions("if", &[&is_safe], String::new(), vec![split, fallback], &like)
    }

    /// Whether every element is zero or within [`SAFE_EXPONENTS`], which infinities and NaNs are not.
    fn is_safe_to_split(&mut self, matrix: &Tensor) -> Tensor {
        let size = self.elementwise("abs", &[matrix]);
        let [least, most] = SAFE_EXPONENTS.map(|exponent| 2_f32.powi(exponent));
        let [is_zero, is_above, is_below] =
            [(Compare::Eq, 0_f32), (Compare::Ge, least), (Compare::Le, most)].map(|(direction, bound)| {
                let bound = self.filled(Scalar::from_bits(Type::F32, bound.to_bits().into()), &size.shape);
                self.compare(direction, &size, &bound)
            });
        let is_within = self.elementwise("and", &[&is_above, &is_below]);
        let is_safe = self.elementwise("or", &[&is_zero, &is_within]);
        let always = self.constant(Scalar::bool(true));
        self.reduce("and", &is_safe, &always, &[0, 1])
    }

    fn split_product(&mut self, factors: &[Factor; 2]) -> Tensor {
        let parts = factors.each_ref().map(|(matrix, _)| self.bfloat16_parts(matrix));
        let pair = |which: [usize; 2]| [0, 1].map(|side| (parts[side][which[side]].clone(), factors[side].1));
        // Tensor cores truncate as they add, so the leading parts go in pieces short enough to beat a rounded sum.
        let length = inner(factors);
        let piece = if inner(factors) < 4096 { 256 } else { 512 };
        let leading = (0..length).step_by(piece as usize).map(|first| {
            pair([0, 0]).map(|(matrix, dim)| (self.slice_along(&matrix, dim, first, piece.min(length - first), 1), dim))
        });
        let pairs = [[2, 0], [0, 2], [1, 1], [1, 0], [0, 1]].map(pair).into_iter().chain(leading).collect_vec();
        let terms = pairs.iter().map(|pair| self.bfloat16_product(pair)).collect_vec();
        terms.into_iter().reduce(|sum, term| self.elementwise("add", &[&term, &sum])).expect("there are six or more")
    }

    /// Three matrices of 8-bit values, largest first, whose exact sum is `matrix`.
    fn bfloat16_parts(&mut self, matrix: &Tensor) -> [Tensor; 3] {
        let mut peel = |whole: &Tensor| {
            let format = Syntax::Alike(", format = e8m7".into());
            let part = self.op("reduce_precision", &[whole], format, Type::F32, &whole.shape);
            (self.elementwise("subtract", &[whole, &part]), part)
        };
        let (rest, high) = peel(matrix);
        let (low, middle) = peel(&rest);
        [high, middle, low]
    }

    fn bfloat16_product(&mut self, factors: &[Factor; 2]) -> Tensor {
        let narrow = factors.each_ref().map(|(matrix, _)| {
            let mut narrow = self.fresh(Type::F32, &matrix.shape);
            narrow.is_bfloat16 = true;
            self.append("convert", &[matrix], Syntax::PLAIN, Vec::new(), vec![narrow]).remove(0)
        });
        self.op("dot_general", &narrow.each_ref(), Syntax::Typed(dimensions(factors)), Type::F32, &outer(factors))
    }
}

fn precision(accuracy: Accuracy, ty: Type) -> String {
    let operands = match accuracy {
        Accuracy::Tf32 if ty == Type::F32 => "tf32",
        Accuracy::Bf16 if ty == Type::F32 => "bf16",
        _ => return "precision = [HIGHEST, HIGHEST]".to_owned(),
    };
    format!(
        "algorithm = <lhs_precision_type = {operands}, rhs_precision_type = {operands}, accumulation_type = f32, \
         lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, \
         allow_imprecise_accumulation = false>"
    )
}

fn outer(factors: &[Factor; 2]) -> [i64; 2] {
    factors.each_ref().map(|(matrix, dim)| matrix.shape[1 - dim])
}

fn inner([(matrix, dim), _]: &[Factor; 2]) -> i64 {
    matrix.shape[*dim]
}

fn dimensions([(_, left), (_, right)]: &[Factor; 2]) -> String {
    format!(", contracting_dims = [{left}] x [{right}]")
}
