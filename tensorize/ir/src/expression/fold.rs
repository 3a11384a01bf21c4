//! Constant folding and identities, applied as expressions are built. No fold changes a bit of any result.

use super::graph::Graph;
use super::names::Value;
use super::op::Op;
use super::operators::{Binary, Compare, Unary};
use super::scalar::Scalar;
use super::types::Type;

impl Graph {
    pub(super) fn fold(&mut self, op: &Op) -> Option<Value> {
        let known = |value: &Value| self.as_const(*value);
        let scalar = match op {
            Op::Unary(op, a) => known(a).map(|a| a.unary(*op)),
            Op::Binary(op, a, b) => known(a).zip(known(b)).map(|(a, b)| a.binary(*op, b)),
            Op::Compare(op, a, b) => known(a).zip(known(b)).map(|(a, b)| Scalar::bool(a.compare(*op, b))),
            Op::Convert(ty, a) => known(a).map(|a| a.convert(*ty)),
            Op::Bitcast(ty, a) => known(a).map(|a| Scalar::from_bits(*ty, a.bits())),
            _ => None,
        };
        if let Some(scalar) = scalar {
            return Some(self.constant(scalar));
        }
        match *op {
            Op::Select(condition, a, b) | Op::Rarely(condition, a, b) => match self.as_const(condition) {
                Some(truth) => Some(if truth.is_true() { a } else { b }),
                None => (a == b).then_some(a),
            },
            Op::Unary(op, a) => match (op, self.op(a)) {
                (Unary::Re, &Op::Binary(Binary::Complex, part, _)) => Some(part),
                (Unary::Im, &Op::Binary(Binary::Complex, _, part)) => Some(part),
                (Unary::Not, &Op::Unary(Unary::Not, inner)) => Some(inner),
                _ => None,
            },
            Op::Convert(ty, a) | Op::Bitcast(ty, a) if ty == self.ty(a) => Some(a),
            Op::Convert(ty, a) => match *self.op(a) {
                Op::Convert(middle, inner) if widens(self.ty(inner), middle) => Some(self.convert(ty, inner)),
                _ => None,
            },
            Op::Bitcast(ty, a) => match *self.op(a) {
                Op::Bitcast(_, inner) => Some(self.bitcast(ty, inner)),
                _ => None,
            },
            Op::Binary(op, a, b) if is_exact(self.ty(a)) => self.fold_exact(op, a, b),
            Op::Compare(op, a, b) if a == b && is_exact(self.ty(a)) => {
                Some(self.bool(matches!(op, Compare::Eq | Compare::Le | Compare::Ge)))
            }
            Op::Reduce(reducer, ref over, body)
                if over.iter().any(|r| self.as_int(r.extent).is_some_and(|n| n < 1)) =>
            {
                Some(self.constant(reducer.identity(self.ty(body))))
            }
            _ => None,
        }
    }

    /// Integer and logical identities. Constants go to the right, and offsets add up.
    fn fold_exact(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        use Binary::{Add, And, Div, Max, Min, Mul, Or, Rem, Sub, Xor};
        let ty = self.ty(a);
        if self.as_const(a).is_some() && matches!(op, Add | Mul | Min | Max | And | Or | Xor) {
            return Some(self.binary(op, b, a));
        }
        let Some(constant) = self.as_const(b) else {
            return match op {
                Sub | Xor if a == b => Some(self.number(ty, 0)),
                Min | Max | And | Or if a == b => Some(a),
                _ => None,
            };
        };
        let all_ones = constant == Scalar::of(ty, -1);
        match (op, constant.as_i64(), self.op(a)) {
            (Add | Sub | Or | Xor, 0, _) | (Mul | Div, 1, _) => Some(a),
            (Mul | And, 0, _) => Some(b),
            (And, ..) if all_ones => Some(a),
            (Or, ..) if all_ones => Some(b),
            // XLA's compiler would itself carry out a division by a constant zero, so none may reach it.
            (Rem, 0, _) => Some(a),
            (Div, 0, _) => Some(self.number(ty, -1)),
            (Rem, 1, _) => Some(self.number(ty, 0)),
            (Sub, n, _) => Some(self.with(a, Add, n.wrapping_neg())),
            (Add | Min | Max, _, &Op::Binary(inner, x, y)) if inner == op && self.as_const(y).is_some() => {
                let both = self.binary(op, y, b);
                Some(self.binary(op, x, both))
            }
            _ => None,
        }
    }
}

fn is_exact(ty: Type) -> bool {
    ty == Type::Bool || ty.is_integer()
}

fn widens(from: Type, to: Type) -> bool {
    is_exact(from) && to.is_integer() && from.bytes() <= to.bytes()
}
