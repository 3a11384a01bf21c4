//! Tensors, operations, regions and functions.

use std::fmt::Display;

use fxla_ir::Type;
use itertools::Itertools;

/// An SSA value of a module, with its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub(super) id: u32,
    pub ty: Type,
    /// The extents, slowest first.
    pub shape: Vec<i64>,
    /// The IR has no bfloat16 type, so such a tensor has `F32` as its `ty`.
    pub(crate) is_bfloat16: bool,
}

impl Tensor {
    pub(crate) fn type_name(&self) -> String {
        let element = match self.ty {
            _ if self.is_bfloat16 => "bf16".to_owned(),
            Type::Bool => "i1".to_owned(),
            ty if ty.is_complex() => format!("complex<{}>", ty.part()),
            ty => ty.to_string(),
        };
        format!("tensor<{}{element}>", self.shape.iter().map(|extent| format!("{extent}x")).join(""))
    }

    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }
}

/// One MLIR operation.
pub(crate) struct Operation {
    /// A name without a dialect is StableHLO's.
    pub name: &'static str,
    pub operands: Vec<Tensor>,
    pub syntax: Syntax,
    pub regions: Vec<Region>,
    pub results: Vec<Tensor>,
}

/// How an operation's attributes and types are written. A `String` is text that follows the operands.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Syntax {
    /// `%a, %b, text : type`, where one type serves if all are alike.
    Alike(String),
    /// `%a, %b, text : (types) -> type`
    Typed(String),
    /// `%a, %b : type, type`, where each result is like its operand.
    Pairwise,
    Select,
    Compare {
        direction: &'static str,
    },
    Reduce {
        combiner: &'static str,
        dims: Vec<usize>,
    },
    While,
    Call {
        callee: &'static str,
        attributes: &'static str,
    },
    /// MLIR's generic form, with these attributes, for an operation that has no shorter one.
    Generic(String),
}

impl Syntax {
    pub const PLAIN: Self = Self::Alike(String::new());
}

/// An MLIR region of one block.
pub(crate) struct Region {
    pub parameters: Vec<Tensor>,
    pub operations: Vec<Operation>,
    pub results: Vec<Tensor>,
}

/// A `func.func`.
pub(crate) struct Function {
    /// Every function but `main` is private, and is never inlined.
    pub name: &'static str,
    pub body: Region,
    pub parameters: Vec<Parameter>,
    pub result_attributes: Vec<Option<String>>,
}

/// The name and attributes of a function's parameter.
#[derive(Default)]
pub(crate) struct Parameter {
    /// A name for people to read.
    pub name: Option<String>,
    pub attributes: Vec<String>,
}

/// Numbers in brackets.
pub(crate) fn list<N: Display>(values: impl IntoIterator<Item = N>) -> String {
    format!("[{}]", values.into_iter().join(", "))
}
