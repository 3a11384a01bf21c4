//! All that an intrinsic on arrays may ask of the lifter.

use std::rc::Rc;

use fxla_fir::types::FirType;
use fxla_ir::{Compare, Graph, Store, Type, Value};

use crate::builder::Builder;
use crate::fir::{Module, Ssa};
use crate::refusal::Outcome;
use crate::symbolic::View;

/// An intrinsic's access to its arguments and to the kernel.
pub trait Context {
    fn module(&self) -> &Module;

    fn builder(&mut self) -> &mut Builder;

    /// An argument of any rank.
    fn view(&mut self, argument: Ssa) -> Outcome<View>;

    /// An optional argument, or `None` if it is certainly absent. `View::present` tells of one that may be absent.
    fn given(&mut self, argument: Option<Ssa>) -> Outcome<Option<View>>;

    fn scalar(&mut self, argument: Ssa) -> Outcome<Value>;

    /// An integer argument as an `i64`.
    fn index(&mut self, argument: Ssa) -> Outcome<Value>;

    /// Whether the intrinsic is outside every branch and element loop, and may therefore add statements.
    fn is_unconditional(&self) -> bool;

    /// The same for a function with an array result, whose call flang wraps in a region of its own.
    fn is_unconditional_call(&self) -> bool;

    /// Adds a store that fills a temporary from the arguments, after checking the sections that the arguments took.
    fn fill_temporary(&mut self, store: Store);

    fn graph(&mut self) -> &mut Graph {
        self.builder().graph()
    }

    fn type_of(&self, value: Ssa) -> Rc<FirType> {
        self.module().type_of(value)
    }

    /// The type that the elements of `value` have in the kernel.
    fn element_type(&self, value: Ssa) -> Outcome<Type> {
        self.module().element_type(value)
    }

    /// Stops the program with `message` if `condition` holds where the intrinsic is evaluated.
    fn fault(&mut self, condition: Value, message: String) {
        self.builder().fault(condition, message);
    }
}

/// A `dim` argument, counted from zero. If only the launch knows the argument, the launch checks it.
pub fn dimension(cx: &mut dyn Context, dim: Ssa, rank: usize) -> Outcome<Value> {
    let dim = cx.index(dim)?;
    let graph = cx.graph();
    let (first, last) = (graph.int(1), graph.int(rank as i64));
    let (below, above) = (graph.compare(Compare::Lt, dim, first), graph.compare(Compare::Gt, dim, last));
    let fault = graph.or(below, above);
    cx.fault(fault, format!("`dim` must be between 1 and {rank}"));
    Ok(if rank == 1 { cx.graph().int(0) } else { cx.graph().sub(dim, first) })
}
