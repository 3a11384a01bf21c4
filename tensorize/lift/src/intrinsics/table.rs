//! The table of the intrinsics that take whole arrays or may stop the program.

use fxla_ir::{Reducer, Value};

use super::calls::runtime_routine;
use super::context::Context;
use super::{calls, inquiries, locations, norms, packing, products, rearranging, reductions, transfer};
use crate::fir::Node;
use crate::refusal::Outcome;
use crate::symbolic::{Symbol, View};

type Lift<T> = fn(&mut dyn Context, Node) -> Outcome<T>;

/// An intrinsic's function, by the way in which flang expects the result.
#[derive(Clone, Copy)]
enum Rule {
    /// The result of an HLFIR operation.
    Operation(Lift<Symbol>),
    /// A call's scalar result, which is converted to the call's type.
    Returns(Lift<Value>),
    /// An array that a routine allocates, and describes in its first argument.
    Allocates(Lift<View>),
    /// An array that a routine writes at the address that is its first argument.
    Fills(Lift<View>),
    /// No result.
    Acts(Lift<()>),
}

/// A name is that of an HLFIR operation, or of a routine of flang's runtime without `_FortranA` and the trailing kinds.
/// A routine's operands are as in flang's `include/flang/Runtime`, where most have a file and a line among them.
#[rustfmt::skip]
const INTRINSICS: &[(&str, Rule)] = {
    use Reducer::{And, Max, Min, Or, Product, Sum, Xor};
    use Rule::{Acts, Allocates, Fills, Operation, Returns};
    &[
        ("hlfir.transpose", Operation(rearranging::transpose)),
        ("hlfir.cshift", Operation(rearranging::cshift)),
        ("hlfir.eoshift", Operation(rearranging::eoshift)),
        ("hlfir.reshape", Operation(rearranging::reshape)),
        ("Spread", Allocates(rearranging::spread)),
        ("Pack", Allocates(packing::pack)),
        ("Unpack", Allocates(packing::unpack)),
        ("Transfer", Allocates(transfer::transfer)),
        ("TransferSize", Allocates(transfer::transfer)),

        ("hlfir.sum", Operation(|cx, node| reductions::reduction(cx, node, Sum))),
        ("hlfir.product", Operation(|cx, node| reductions::reduction(cx, node, Product))),
        ("hlfir.minval", Operation(|cx, node| reductions::reduction(cx, node, Min))),
        ("hlfir.maxval", Operation(|cx, node| reductions::reduction(cx, node, Max))),
        ("hlfir.all", Operation(|cx, node| reductions::tally(cx, node, And))),
        ("hlfir.any", Operation(|cx, node| reductions::tally(cx, node, Or))),
        ("hlfir.count", Operation(|cx, node| reductions::tally(cx, node, Sum))),
        ("IAll", Returns(|cx, call| reductions::bitwise(cx, call, And))),
        ("IAny", Returns(|cx, call| reductions::bitwise(cx, call, Or))),
        ("IParity", Returns(|cx, call| reductions::bitwise(cx, call, Xor))),
        ("IAllDim", Allocates(|cx, call| reductions::bitwise_along(cx, call, And))),
        ("IAnyDim", Allocates(|cx, call| reductions::bitwise_along(cx, call, Or))),
        ("IParityDim", Allocates(|cx, call| reductions::bitwise_along(cx, call, Xor))),
        ("Parity", Returns(reductions::parity)),
        ("ParityDim", Allocates(reductions::parity_along)),
        // `Norm2_8` loses its 2 with its kind.
        ("Norm", Returns(|cx, call| Ok(norms::norm2(cx, call.operand(0), None)?.element))),
        ("Norm2Dim", Allocates(|cx, call| norms::norm2(cx, call.operand(1), Some(call.operand(2))))),
        ("hlfir.matmul", Operation(products::matmul)),
        ("hlfir.dot_product", Operation(products::product)),

        ("hlfir.minloc", Operation(|cx, node| locations::extremum_location(cx, node, Min))),
        ("hlfir.maxloc", Operation(|cx, node| locations::extremum_location(cx, node, Max))),
        ("Findloc", Allocates(|cx, call| locations::findloc(cx, call, None))),
        ("FindlocDim", Allocates(|cx, call| locations::findloc(cx, call, Some(call.operand(4))))),

        ("Size", Returns(inquiries::size)),
        ("SizeDim", Returns(|cx, call| inquiries::along(cx, call, |array, _| array.extents()))),
        ("LboundDim", Returns(|cx, call| inquiries::along(cx, call, View::lbound))),
        ("Ubound", Fills(inquiries::upper_bounds)),

        ("ModReal", Returns(|cx, call| calls::real_remainder(cx, call, false))),
        ("ModuloReal", Returns(|cx, call| calls::real_remainder(cx, call, true))),
        ("ReportFatalUserError", Acts(calls::fatal_error)),
        // Kernels do not keep the exception flags.
        ("MapException", Returns(|cx, call| cx.scalar(call.operand(0)))),
        ("feraiseexcept", Acts(|_, _| Ok(()))),
    ]
};

/// What an intrinsic gives, and where the program looks for it.
pub enum Answer {
    /// The symbols of the operation's results.
    Results(Vec<Symbol>),
    /// The array that the descriptor at the call's first operand now describes.
    Allocated(View),
    /// The array that now lies at the call's first operand.
    Filled(View),
}

/// Evaluates an HLFIR intrinsic or a call of a library. `None` for any other operation.
pub fn evaluate_intrinsic(cx: &mut dyn Context, node: Node) -> Outcome<Option<Answer>> {
    let is_call = node.is("fir.call");
    let name = if is_call { node.string("callee").and_then(runtime_routine) } else { Some(node.name()) };
    let rule = match INTRINSICS.iter().find(|(known, _)| name == Some(known)) {
        Some(&(_, rule)) => rule,
        None if is_call => Rule::Returns(calls::elemental_routine),
        None => return Ok(None),
    };
    Ok(Some(match rule {
        Rule::Operation(lift) => Answer::Results(vec![lift(cx, node)?]),
        Rule::Returns(lift) => {
            let value = lift(cx, node)?;
            let ty = cx.element_type(node.result())?;
            Answer::Results(vec![Symbol::Scalar(cx.graph().convert(ty, value))])
        }
        Rule::Allocates(lift) => Answer::Allocated(lift(cx, node)?),
        Rule::Fills(lift) => Answer::Filled(lift(cx, node)?),
        Rule::Acts(lift) => lift(cx, node).map(|()| Answer::Results(Vec::new()))?,
    }))
}
