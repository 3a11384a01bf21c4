//! MLIR text, one operation at a time.

use std::fmt::{Display, Write};

use itertools::Itertools;

use crate::{Scalar, Type};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tensor {
    id: u32,
    pub ty: Type,
    /// Slowest first.
    pub shape: Vec<i64>,
}

impl Tensor {
    pub fn name(&self) -> String {
        format!("%v{}", self.id)
    }

    pub fn type_name(&self) -> String {
        let element = match self.ty {
            Type::Bool => "i1".to_owned(),
            ty if ty.is_complex() => format!("complex<{}>", ty.part()),
            ty => ty.to_string(),
        };
        format!("tensor<{}{element}>", self.shape.iter().map(|extent| format!("{extent}x")).join(""))
    }

    pub fn declaration(&self) -> String {
        format!("{}: {}", self.name(), self.type_name())
    }

    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }
}

pub(crate) fn names(tensors: &[Tensor]) -> String {
    tensors.iter().map(Tensor::name).join(", ")
}

pub(crate) fn types(tensors: &[Tensor]) -> String {
    tensors.iter().map(Tensor::type_name).join(", ")
}

/// An attribute that lists integers.
pub(crate) fn integers<N: Display>(values: impl IntoIterator<Item = N>) -> String {
    match values.into_iter().join(", ") {
        none if none.is_empty() => "array<i64>".to_owned(),
        some => format!("array<i64: {some}>"),
    }
}

/// A string attribute that holds any text.
pub(crate) fn quoted(text: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b" _.,()%:=+-".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("\\{byte:02X}")
        }
    };
    format!("\"{}\"", text.bytes().map(escape).join(""))
}

#[derive(Default)]
pub(crate) struct Writer {
    pub text: String,
    next: u32,
    /// Inside a fusion: its first name, and each outer tensor with the parameter that stands for it.
    fusion: Option<(u32, Vec<(Tensor, Tensor)>)>,
}

impl Writer {
    pub fn fresh(&mut self, ty: Type, shape: &[i64]) -> Tensor {
        self.next += 1;
        Tensor { id: self.next, ty, shape: shape.to_vec() }
    }

    pub fn line(&mut self, line: impl Display) {
        writeln!(self.text, "    {line}").expect("writing to a string cannot fail");
    }

    fn visible(&mut self, tensor: &Tensor) -> Tensor {
        let Some((_, captured)) = self.fusion.as_mut().filter(|(first, _)| tensor.id < *first) else {
            return tensor.clone();
        };
        if let Some((_, parameter)) = captured.iter().find(|(outer, _)| outer == tensor) {
            return parameter.clone();
        }
        self.next += 1;
        captured.push((tensor.clone(), Tensor { id: self.next, ..tensor.clone() }));
        captured[captured.len() - 1].1.clone()
    }

    /// The outer tensors that the open fusion has used so far.
    pub fn captured(&self) -> Vec<Tensor> {
        self.fusion.iter().flat_map(|(_, captured)| captured).map(|(outer, _)| outer.clone()).collect()
    }

    /// `rest` is the operation's regions and attributes.
    pub fn op_with_results(&mut self, name: &str, operands: &[&Tensor], rest: &str, like: &[Tensor]) -> Vec<Tensor> {
        let operands = operands.iter().map(|operand| self.visible(operand)).collect_vec();
        let results = like.iter().map(|like| self.fresh(like.ty, &like.shape)).collect_vec();
        let dialect = if name.contains('.') { "" } else { "stablehlo." };
        let signature = format!("({}) -> ({})", types(&operands), types(&results));
        self.line(format_args!("{} = \"{dialect}{name}\"({}) {rest} : {signature}", names(&results), names(&operands)));
        results
    }

    pub fn op(&mut self, name: &str, operands: &[&Tensor], rest: &str, ty: Type, shape: &[i64]) -> Tensor {
        self.op_with_results(name, operands, rest, &[Tensor { id: 0, ty, shape: shape.to_vec() }]).remove(0)
    }

    /// An operation whose result is like its last operand.
    pub fn elementwise(&mut self, name: &str, operands: &[&Tensor]) -> Tensor {
        let like = operands[operands.len() - 1];
        self.op(name, operands, "", like.ty, &like.shape)
    }

    pub fn compare(&mut self, direction: &str, a: &Tensor, b: &Tensor) -> Tensor {
        // Without a type, XLA's folder compares two constant integers as unsigned.
        let kind = if a.ty.is_integer() { ", compare_type = #stablehlo<comparison_type SIGNED>" } else { "" };
        let direction = format!("{{comparison_direction = #stablehlo<comparison_direction {direction}>{kind}}}");
        self.op("compare", &[a, b], &direction, Type::Bool, &a.shape)
    }

    pub fn convert(&mut self, tensor: &Tensor, ty: Type) -> Tensor {
        self.op("convert", &[tensor], "", ty, &tensor.shape)
    }

    pub fn constants(&mut self, ty: Type, values: &[Scalar], shape: &[i64]) -> Tensor {
        let literal = |value: &Scalar| if ty.is_real() { format!("0x{:X}", value.bits()) } else { value.to_string() };
        let literals = values.iter().map(literal).join(", ");
        let literals = if values.len() == 1 { literals } else { format!("[{literals}]") };
        let type_name = Tensor { id: 0, ty, shape: shape.to_vec() }.type_name();
        self.op("constant", &[], &format!("{{value = dense<{literals}> : {type_name}}}"), ty, shape)
    }

    pub fn constant(&mut self, value: Scalar) -> Tensor {
        self.constants(value.ty, &[value], &[])
    }

    pub fn int(&mut self, n: i64) -> Tensor {
        self.constant(Scalar::of(Type::I64, n))
    }

    pub fn filled(&mut self, value: Scalar, shape: &[i64]) -> Tensor {
        let scalar = self.constant(value);
        self.broadcast(&scalar, &[], shape)
    }

    /// Dimension `i` of `tensor` becomes dimension `dims[i]` of the result.
    pub fn broadcast(&mut self, tensor: &Tensor, dims: &[usize], shape: &[i64]) -> Tensor {
        let mut tensor = tensor.clone();
        if !dims.is_sorted() {
            let order = (0..dims.len()).sorted_by_key(|dim| dims[*dim]).collect_vec();
            let shape = order.iter().map(|dim| tensor.shape[*dim]).collect_vec();
            tensor =
                self.op("transpose", &[&tensor], &format!("{{permutation = {}}}", integers(order)), tensor.ty, &shape);
        }
        if dims.len() == shape.len() {
            return tensor;
        }
        let dims = format!("{{broadcast_dimensions = {}}}", integers(dims.iter().sorted()));
        self.op("broadcast_in_dim", &[&tensor], &dims, tensor.ty, shape)
    }

    pub fn reshape(&mut self, tensor: &Tensor, shape: &[i64]) -> Tensor {
        if tensor.shape == shape { tensor.clone() } else { self.op("reshape", &[tensor], "", tensor.ty, shape) }
    }

    /// `count` elements of the last dimension, `stride` apart, from `first` on.
    pub fn slice_last(&mut self, tensor: &Tensor, first: i64, count: i64, stride: i64) -> Tensor {
        let Some((_, leading)) = tensor.shape.split_last().filter(|(last, _)| **last != count) else {
            return tensor.clone();
        };
        let with_last =
            |others: &dyn Fn(i64) -> i64, last| leading.iter().map(|n| others(*n)).chain([last]).collect_vec();
        let (starts, limits) = (with_last(&|_| 0, first), with_last(&|n| n, first + (count - 1) * stride + 1));
        let (starts, limits, strides) = (integers(starts), integers(limits), integers(with_last(&|_| 1, stride)));
        let bounds = format!("{{start_indices = {starts}, limit_indices = {limits}, strides = {strides}}}");
        self.op("slice", &[tensor], &bounds, tensor.ty, &with_last(&|n| n, count))
    }

    /// `tensor` among zeros, starting at `corner` of `shape`.
    pub fn pad(&mut self, tensor: &Tensor, corner: &[i64], shape: &[i64]) -> Tensor {
        if tensor.shape == shape {
            return tensor.clone();
        }
        let zero = self.constant(Scalar::of(tensor.ty, 0));
        let after = itertools::izip!(shape, corner, &tensor.shape).map(|(whole, before, own)| whole - before - own);
        let (low, high, none) = (integers(corner), integers(after), integers(vec![0; shape.len()]));
        let rest = format!("{{edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {none}}}");
        self.op("pad", &[tensor, &zero], &rest, tensor.ty, shape)
    }

    /// One element of a vector, as a scalar.
    pub fn element(&mut self, vector: &Tensor, position: i64) -> Tensor {
        let one = self.slice_last(vector, position, 1, 1);
        self.reshape(&one, &[])
    }

    pub fn concatenate(&mut self, tensors: &[Tensor], dim: usize) -> Tensor {
        let mut shape = tensors[0].shape.clone();
        shape[dim] = tensors.iter().map(|tensor| tensor.shape[dim]).sum();
        self.op(
            "concatenate",
            &tensors.iter().collect_vec(),
            &format!("{{dimension = {dim} : i64}}"),
            tensors[0].ty,
            &shape,
        )
    }

    /// A region whose parameters are like `like`, and which returns what `build` does.
    pub fn region(&mut self, like: &[Tensor], build: impl FnOnce(&mut Self, &[Tensor]) -> Vec<Tensor>) -> String {
        let outer = self.open();
        let parameters = like.iter().map(|like| self.fresh(like.ty, &like.shape)).collect_vec();
        let results = build(self, &parameters);
        self.close(outer, &parameters, &results)
    }

    /// Starts a region's text, and returns that of the enclosing one for [`Self::close`].
    pub fn open(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    pub fn close(&mut self, outer: String, parameters: &[Tensor], results: &[Tensor]) -> String {
        self.line(format_args!("\"stablehlo.return\"({}) : ({}) -> ()", names(results), types(results)));
        let body = std::mem::replace(&mut self.text, outer);
        format!("{{\n  ^bb0({}):\n{body}    }}", parameters.iter().map(Tensor::declaration).join(", "))
    }

    /// The text so far as a function's body.
    pub fn function(&mut self, name: &str, parameters: &[String], results: &[Tensor], attributes: &str) -> String {
        self.function_returning(name, parameters, results, &[types(results)], attributes)
    }

    /// As [`Self::function`], with the results declared as given.
    pub fn function_returning(
        &mut self,
        name: &str,
        parameters: &[String],
        results: &[Tensor],
        declared: &[String],
        attributes: &str,
    ) -> String {
        self.line(format_args!("\"func.return\"({}) : ({}) -> ()", names(results), types(results)));
        format!(
            "  func.func {name}({}) -> ({}) {attributes}{{\n{}  }}\n",
            parameters.join(", "),
            declared.join(", "),
            self.open()
        )
    }

    /// Until [`Self::close_fusion`], operations make up one loop, and outer tensors become its parameters.
    pub fn open_fusion(&mut self) -> String {
        self.fusion = Some((self.next + 1, Vec::new()));
        self.open()
    }

    pub fn close_fusion(&mut self, outer: String, result: &Tensor) -> Tensor {
        let Some((_, captured)) = self.fusion.take().filter(|(first, _)| result.id >= *first) else {
            self.text = outer;
            return result.clone();
        };
        let (operands, parameters): (Vec<Tensor>, Vec<Tensor>) = captured.into_iter().unzip();
        let body = self.close(outer, &parameters, std::slice::from_ref(result));
        let body = body
            .rsplit_once("\"stablehlo.return\"")
            .map(|(body, end)| format!("{body}\"mhlo.return\"{end}"))
            .unwrap_or(body);
        let rest = format!("({body}) {{fusion_kind = #mhlo<fusion_kind kLoop>}}");
        self.op("mhlo.fusion", &operands.iter().collect_vec(), &rest, result.ty, &result.shape)
    }
}
