//! Recognises the parts of an array constructor. flang fills a buffer item by item, itself or through its runtime.

use rustc_hash::FxHashSet;

use super::{Node, Ssa};

const BUFFER: &str = ".tmp.arrayctor";

const RUNTIME_STATE: &str = ".rt.arrayctor.vector";

/// The role of an operation in an array constructor.
pub enum ConstructorPart {
    /// Starts a constructor whose elements have the type of this buffer's.
    Begin(Ssa),
    /// Adds a scalar or an array.
    Item(Ssa),
    ImpliedDo,
    /// Gives the constructor's value.
    End,
    /// Only looks after the buffer.
    Housekeeping,
}

impl ConstructorPart {
    /// `None` for an operation that is no part of a constructor.
    pub fn of(node: Node) -> Option<Self> {
        Some(match node.name() {
            "fir.allocmem" if node.string("bindc_name") == Some(BUFFER) => Self::Housekeeping,
            "fir.convert" if is_slot(node.operand(0), RUNTIME_STATE) => Self::Housekeeping,
            "hlfir.designate" if is_buffer(node.operand(0)) => Self::Housekeeping,
            // A buffer that gets a descriptor is filled by flang's runtime, and the constructor starts with a call.
            "hlfir.declare" if is_buffer(node.result()) && node.results()[1].is_used() => Self::Housekeeping,
            "hlfir.declare" if is_buffer(node.result()) => Self::Begin(node.result()),
            "fir.call" if node.string("callee") == Some("_FortranAInitArrayConstructorVector") => {
                Self::Begin(node.operand(1).unconverted())
            }
            "fir.do_loop" if is_implied_do(node) => Self::ImpliedDo,
            "hlfir.as_expr" if is_buffer(node.operand(0)) => Self::End,
            _ => Self::Item(pushed(node)?.1),
        })
    }
}

fn is_slot(value: Ssa, name: &str) -> bool {
    value.defined_by("fir.alloca").is_some_and(|slot| slot.string("bindc_name") == Some(name))
}

/// Whether `value` is a constructor's buffer, of a size that is known at the start or that the runtime finds.
fn is_buffer(value: Ssa) -> bool {
    value.defined_by("hlfir.declare").is_some_and(|node| node.string("uniq_name") == Some(BUFFER))
        || value.defined_by("fir.load").is_some_and(|load| is_slot(load.operand(0), BUFFER))
}

/// The constructor and the item, if the operation adds an item to a constructor.
fn pushed(node: Node) -> Option<(Ssa, Ssa)> {
    match node.name() {
        "hlfir.assign" => {
            let buffer = node.operand(1).defined_by("hlfir.designate")?.operand(0);
            is_buffer(buffer).then(|| (buffer, node.operand(0)))
        }
        "fir.call" if node.string("callee")?.starts_with("_FortranAPushArrayConstructor") => {
            Some((node.operand(0), node.operand(1).unconverted()))
        }
        _ => None,
    }
}

/// Whether a loop adds to a constructor that started before the loop.
fn is_implied_do(node: Node) -> bool {
    let inside: FxHashSet<Node> = node.walk_by_level().into_iter().collect();
    let mut constructors = inside.iter().filter_map(|&inner| pushed(inner)?.0.definition());
    constructors.any(|start| !inside.contains(&start))
}
