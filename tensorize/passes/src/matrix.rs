//! Arrays as a library takes them: an offset, and a stride for each dimension.

use fxla_ir::analysis::Polynomial;
use fxla_ir::{ArrayId, Binary, Graph, Op, Range, Type, Unary, Value};
use itertools::Itertools;

/// A regular part of `array`, at `offset + row · strides[0] + column · strides[1]`. A routine's arrays may have any
/// number of dimensions.
#[derive(Clone)]
pub struct Matrix {
    pub array: ArrayId,
    pub offset: Polynomial,
    pub strides: Vec<Polynomial>,
    pub is_conjugated: bool,
}

impl Matrix {
    /// The matrix that `value` loads, if `value` is a regular load or the conjugate of one.
    pub(crate) fn of(graph: &Graph, value: Value, rows: Range, columns: Range) -> Option<Self> {
        match *graph.op(value) {
            Op::Load(array, ty, ref address) => Self::at(graph, array, ty, address[0], &[rows, columns]),
            Op::Binary(Binary::Complex, re, im) => {
                let (&Op::Unary(Unary::Re, whole), &Op::Unary(Unary::Neg, im)) = (graph.op(re), graph.op(im)) else {
                    return None;
                };
                let matrix =
                    Self::of(graph, whole, rows, columns).filter(|_| *graph.op(im) == Op::Unary(Unary::Im, whole))?;
                Some(Self { is_conjugated: !matrix.is_conjugated, ..matrix })
            }
            _ => None,
        }
    }

    /// `None` unless `address` is regular in the variables of `over`.
    pub(crate) fn at(graph: &Graph, array: ArrayId, ty: Type, address: Value, over: &[Range]) -> Option<Self> {
        let (strides, offset) =
            Polynomial::of(graph, address).affine(graph, &over.iter().map(|range| range.var).collect_vec())?;
        let is_regular =
            strides.iter().chain([&offset]).flat_map(Polynomial::factors).all(|f| matches!(graph.op(f), Op::Input(_)));
        (is_regular && (!ty.is_complex() || strides.iter().all(Polynomial::is_even))).then_some(Self {
            array,
            offset,
            strides,
            is_conjugated: false,
        })
    }
}
