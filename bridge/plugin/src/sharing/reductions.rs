//! Writes the reduction of a whole array as a loop that vectorises and that threads share. flang's own loop takes one
//! term after another. The threads' results are combined in the order of the threads, so every run gives the same bits.

use fxla_fir::{Op, Value, emit};

use super::points::{PointLoop, has_extents, inline_expressions};
use crate::turns::{new_counter, take_turn};

pub struct Reduction {
    op: Op,
    /// A term is the product of these arrays' elements. `count` has none.
    factors: Vec<Value>,
    mask: Option<Value>,
    ty: String,
}

impl Reduction {
    /// `None` unless `op` reduces arrays to one integer or real, ahead of the rest of its statement.
    pub fn of(op: Op) -> Option<Self> {
        let (factors, mask) = match op.name() {
            "hlfir.sum" | "hlfir.maxval" | "hlfir.minval" => (vec![op.operand(0)], op.optional_operand(2)),
            "hlfir.dot_product" => (op.operands(), None),
            "hlfir.count" => (Vec::new(), Some(op.operand(0))),
            _ => return None,
        };
        let reduction = Self { op, factors, mask, ty: op.result().ty() };
        // Any other mask may be an absent argument.
        let is_present = |mask: Value| {
            let is_plain = |op: Op| op.is("hlfir.declare") && !op.declares("optional");
            mask.definition().is_some_and(|op| op.is("hlfir.elemental") || op.is("hlfir.designate") || is_plain(op))
        };
        let is_real_extremum = reduction.is_real() && reduction.is_extremum();
        let is_shareable = ["i32", "i64", "f32", "f64"].contains(&&*reduction.ty)
            && reduction.factors.iter().chain(&mask).all(|array| has_extents(*array))
            && mask.is_none_or(|mask| op.is("hlfir.count") || is_present(mask) && !is_real_extremum)
            && !op.ancestors().any(|outer| outer.name().starts_with("hlfir."));
        is_shareable.then_some(reduction)
    }

    /// Replaces the operation. After `None`, its statement is in ruins.
    pub fn share(self) -> Option<PointLoop> {
        let total = self.accumulator(self.op);
        let each = PointLoop::new(*self.factors.iter().chain(&self.mask).next()?, self.op);
        let partial = self.accumulator(each.parallel.body().first());
        let mut end = each.nest.body().terminator();
        if let Some(mask) = self.mask {
            end = end.insert_branch(each.element(mask, end)?.converted("i1", end), &[]).body().terminator();
        }
        let factor = |array: &Value| Some(each.element(*array, end)?.converted(&self.ty, end));
        let factors: Vec<Value> = self.factors.iter().map(factor).collect::<Option<_>>()?;
        let times = if self.is_real() { "mulf" } else { "muli" };
        let term = factors.into_iter().reduce(|a, b| self.apply(times, a, b, end));
        self.add_to(partial, term.unwrap_or_else(|| self.constant("1", end)), end);
        inline_expressions(each.nest)?;

        let end_of_turn = take_turn(new_counter(each.parallel), each.parallel.body().terminator());
        self.add_to(total, emit::load(partial, end_of_turn), end_of_turn);
        let mut result = emit::load(total, self.op);
        if self.is_real() && self.is_extremum() {
            result = self.unless_empty(result, each.points);
        }
        self.op.result().replace_with(result);
        self.op.erase();
        Some(each)
    }

    fn is_real(&self) -> bool {
        self.ty.starts_with('f')
    }

    fn is_extremum(&self) -> bool {
        self.op.is("hlfir.maxval") || self.op.is("hlfir.minval")
    }

    /// A real extremum starts as a NaN, which any number replaces.
    fn accumulator(&self, before: Op) -> Value {
        let identity = match (self.op.name(), &*self.ty) {
            ("hlfir.maxval", "i32") => i32::MIN.to_string(),
            ("hlfir.maxval", "i64") => i64::MIN.to_string(),
            ("hlfir.minval", "i32") => i32::MAX.to_string(),
            ("hlfir.minval", "i64") => i64::MAX.to_string(),
            ("hlfir.maxval" | "hlfir.minval", "f32") => "0x7FC00000".into(),
            ("hlfir.maxval" | "hlfir.minval", _) => "0x7FF8000000000000".into(),
            _ => if self.is_real() { "0.0" } else { "0" }.into(),
        };
        let slot = before.splice(&[], &format!("%slot = fir.alloca {}", self.ty)).result();
        emit::store(self.constant(&identity, before), slot, before);
        slot
    }

    fn add_to(&self, accumulator: Value, term: Value, before: Op) {
        let name = match (self.op.name(), self.is_real()) {
            ("hlfir.maxval", true) => "maxnumf",
            ("hlfir.minval", true) => "minnumf",
            ("hlfir.maxval", false) => "maxsi",
            ("hlfir.minval", false) => "minsi",
            (_, true) => "addf",
            (_, false) => "addi",
        };
        let new = self.apply(name, emit::load(accumulator, before), term, before);
        if name == "addf" {
            new.owner().set_attribute("fastmath", "#arith.fastmath<reassoc>");
        }
        emit::store(new, accumulator, before);
    }

    /// The real extremum of no elements is the largest finite number, with the other sign.
    fn unless_empty(&self, extremum: Value, points: Value) -> Value {
        let huge = if self.ty == "f32" { f32::MAX.into() } else { f64::MAX };
        let bound = if self.op.is("hlfir.maxval") { -huge } else { huge };
        let text = format!(
            "%zero = arith.constant 0 : i64
             %is_empty = arith.cmpi sle, %points, %zero : i64
             %result = arith.select %is_empty, %bound, %extremum : {}",
            self.ty
        );
        let bound = self.constant(&format!("{bound:e}"), self.op);
        self.op.splice(&[("points", points), ("bound", bound), ("extremum", extremum)], &text).result()
    }

    fn constant(&self, text: &str, before: Op) -> Value {
        before.splice(&[], &format!("%constant = arith.constant {text} : {}", self.ty)).result()
    }

    fn apply(&self, name: &str, a: Value, b: Value, before: Op) -> Value {
        before.splice(&[("a", a), ("b", b)], &format!("%result = arith.{name} %a, %b : {}", self.ty)).result()
    }
}
