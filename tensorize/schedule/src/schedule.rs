//! What a schedule is made of. [`fxla_ir::Level::Scheduled`] says which expressions and arrays it may have.

use fxla_ir::{Array, ArrayId, Graph, Reducer, Routine, Type, Value, Var};
use itertools::Itertools;

/// Below this much work, waking other threads costs more than they save.
pub const MIN_SHARED_WORK: f64 = 200_000.0;

/// A multiple of every stride up to 16, and of the round numbers above.
pub const STRIDE_MULTIPLE: i64 = 720_720 << 10;

/// A flat kernel as the CPU runs it: phases in order, with a barrier between them.
pub struct Schedule {
    /// The procedure's name in the source.
    pub procedure: String,
    /// The flat kernel's arrays, and then new temporaries and locals.
    pub arrays: Vec<Array>,
    pub graph: Graph,
    pub phases: Vec<Phase>,
    /// The estimated operations of all phases, as an `f64` that depends on operands alone.
    pub work: Value,
}

/// What the threads do between two barriers. Each runs the body with its own [`fxla_ir::Input::Part`].
pub struct Phase {
    pub line: u32,
    /// Threads split this phase's outer loop. Otherwise one thread runs the phase, as part zero.
    pub is_parallel: bool,
    /// The phase does so little that optimising its code would never pay.
    pub is_trivial: bool,
    /// Estimated operations, for a phase that may be too small to use every thread.
    pub work: Option<Value>,
    pub body: Body,
}

/// What a phase runs: loops over tiles, or one call of a library.
pub enum Body {
    Steps(Vec<Step>),
    Product(Product),
    Routine(RoutineCall),
}

/// Variables that run side by side in one vector operation, fastest first, with their extents.
pub type Lanes = Vec<(Var, i64)>;

/// One statement of a phase. A load in a step sees what earlier steps have written.
pub enum Step {
    /// Runs `body` with `var` at each of `from..to`.
    For { var: Var, from: Value, to: Value, body: Vec<Step> },
    /// Runs `body` for as long as `proceed` is true.
    While { proceed: Value, body: Vec<Step> },
    /// Evaluates `value` in every lane, and then stores the lanes side by side from `start` on.
    Write { lanes: Lanes, array: ArrayId, start: Value, value: Value },
    /// As `Write`, with the lanes `stride` apart. The stride divides [`STRIDE_MULTIPLE`]. The array is no local, and
    /// `value` does not load it.
    WriteApart { lanes: Lanes, array: ArrayId, start: Value, stride: i64, value: Value },
    /// Copies a whole local from `start` on, past the cache. Its elements have at least four bytes.
    WriteUncached { local: ArrayId, array: ArrayId, start: Value },
    /// Combines the lanes into the one element of a local array.
    Fold { lanes: Lanes, reducer: Reducer, array: ArrayId, value: Value },
}

/// Elements of type `ty` at `offset + Σ stride · subscript` in a vector, counted in the vector's own units.
pub struct Strided {
    pub array: ArrayId,
    pub ty: Type,
    pub offset: Value,
    /// The extent and the stride of each dimension.
    pub dims: Vec<(Value, Value)>,
}

/// A matrix product by the host's library: `result = scale · left · right`, or `result += scale · left · right`.
pub struct Product {
    /// Left, right and the result.
    pub matrices: [Strided; 3],
    /// Whether the left and the right matrix are conjugated.
    pub is_conjugated: [bool; 2],
    pub scale: Value,
    pub accumulates: bool,
}

/// A transform or a solve, by the host's library.
pub struct RoutineCall {
    pub routine: Routine,
    /// How many leading dimensions the routine works on.
    pub rank: u8,
    /// The operands and then the result.
    pub tensors: Vec<Strided>,
}

impl Step {
    /// The steps inside this one.
    pub fn body(&self) -> &[Step] {
        if let Step::For { body, .. } | Step::While { body, .. } = self { body } else { &[] }
    }

    /// The step's own expressions.
    pub fn values(&self) -> Vec<Value> {
        match *self {
            Step::For { from, to, .. } => vec![from, to],
            Step::Write { start, value, .. } | Step::WriteApart { start, value, .. } => vec![start, value],
            Step::WriteUncached { start, .. } => vec![start],
            Step::While { proceed: value, .. } | Step::Fold { value, .. } => vec![value],
        }
    }

    /// The expressions of this step and of all steps inside it.
    pub fn all_values_mut(&mut self) -> Vec<&mut Value> {
        let (mut own, body) = match self {
            Step::For { from, to, body, .. } => (vec![from, to], &mut body[..]),
            Step::While { proceed, body } => (vec![proceed], &mut body[..]),
            Step::Write { start, value, .. } | Step::WriteApart { start, value, .. } => {
                (vec![start, value], &mut [][..])
            }
            Step::WriteUncached { start: value, .. } | Step::Fold { value, .. } => (vec![value], &mut [][..]),
        };
        own.extend(body.iter_mut().flat_map(Step::all_values_mut));
        own
    }
}

/// The arrays that `steps` write, sorted.
pub fn written(steps: &[Step]) -> Vec<ArrayId> {
    let of = |step: &Step| match step {
        Step::For { body, .. } | Step::While { body, .. } => written(body),
        Step::Write { array, .. }
        | Step::WriteApart { array, .. }
        | Step::WriteUncached { array, .. }
        | Step::Fold { array, .. } => vec![*array],
    };
    steps.iter().flat_map(of).sorted().dedup().collect()
}

impl Strided {
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.dims.iter().flat_map(|&(extent, stride)| [extent, stride]).chain([self.offset])
    }
}

impl Body {
    /// The arrays that a library is given, with the result last. Steps have none.
    pub fn tensors(&self) -> &[Strided] {
        match self {
            Body::Steps(_) => &[],
            Body::Product(product) => &product.matrices,
            Body::Routine(call) => &call.tensors,
        }
    }
}

impl Schedule {
    pub fn array(&self, id: ArrayId) -> &Array {
        &self.arrays[id.0 as usize]
    }

    /// The arrays that a launch is given, in order.
    pub fn variables(&self) -> impl Iterator<Item = ArrayId> {
        (0..).map(ArrayId).zip(&self.arrays).filter(|(_, array)| array.storage.is_variable()).map(|(id, _)| id)
    }
}
