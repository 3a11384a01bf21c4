//! Appends operations to a region, one at a time.

use fxla_ir::{Compare, Scalar, Type};
use itertools::{Itertools, izip};

use super::operation::{Operation, Region, Syntax, Tensor, list};

/// Collects the operations of a module, and numbers their results.
#[derive(Default)]
pub(crate) struct Writer {
    /// The operations of the innermost open region.
    operations: Vec<Operation>,
    next: u32,
    /// While a fusion is open: the number of its first tensor, and each outer tensor with the parameter that stands for
    /// it.
    fusion: Option<(u32, Vec<(Tensor, Tensor)>)>,
}

impl Writer {
    /// A tensor that no operation has made yet, such as a parameter.
    pub fn fresh(&mut self, ty: Type, shape: &[i64]) -> Tensor {
        self.next += 1;
        Tensor { id: self.next, ty, shape: shape.to_vec(), is_bfloat16: false }
    }

    pub fn fresh_like(&mut self, tensors: &[Tensor]) -> Vec<Tensor> {
        tensors.iter().map(|like| self.fresh(like.ty, &like.shape)).collect()
    }

    /// `tensor`, or the parameter by which the open fusion reads it.
    fn visible(&mut self, tensor: &Tensor) -> Tensor {
        let Some((_, captured)) = self.fusion.as_mut().filter(|(first, _)| tensor.id < *first) else {
            return tensor.clone();
        };
        if let Some((_, parameter)) = captured.iter().find(|(outer, _)| outer == tensor) {
            return parameter.clone();
        }
        self.next += 1;
        captured.push_mut((tensor.clone(), Tensor { id: self.next, ..tensor.clone() })).1.clone()
    }

    /// The outer tensors that the open fusion has used so far.
    pub fn captured(&self) -> Vec<Tensor> {
        self.fusion.iter().flat_map(|(_, captured)| captured).map(|(outer, _)| outer.clone()).collect()
    }

    /// Appends any operation, and returns its `results`, which are fresh.
    pub fn append(
        &mut self,
        name: &'static str,
        operands: &[&Tensor],
        syntax: Syntax,
        regions: Vec<Region>,
        results: Vec<Tensor>,
    ) -> Vec<Tensor> {
        let operands = operands.iter().map(|operand| self.visible(operand)).collect();
        self.operations.push(Operation { name, operands, syntax, regions, results: results.clone() });
        results
    }

    /// An operation with one result and no region.
    pub fn op(&mut self, name: &'static str, operands: &[&Tensor], syntax: Syntax, ty: Type, shape: &[i64]) -> Tensor {
        let result = self.fresh(ty, shape);
        self.append(name, operands, syntax, Vec::new(), vec![result]).remove(0)
    }

    /// An operation in the generic form, with regions and one result.
    pub fn with_regions(
        &mut self,
        name: &'static str,
        operands: &[&Tensor],
        attributes: String,
        regions: Vec<Region>,
        like: &Tensor,
    ) -> Tensor {
        let result = self.fresh(like.ty, &like.shape);
        self.append(name, operands, Syntax::Generic(attributes), regions, vec![result]).remove(0)
    }

    /// An operation whose result is like its first operand.
    pub fn elementwise(&mut self, name: &'static str, operands: &[&Tensor]) -> Tensor {
        self.op(name, operands, Syntax::PLAIN, operands[0].ty, &operands[0].shape)
    }

    pub fn select(&mut self, condition: &Tensor, a: &Tensor, b: &Tensor) -> Tensor {
        self.op("select", &[condition, a, b], Syntax::Select, a.ty, &a.shape)
    }

    pub fn compare(&mut self, op: Compare, a: &Tensor, b: &Tensor) -> Tensor {
        let direction = match op {
            Compare::Eq => "EQ",
            Compare::Ne => "NE",
            Compare::Lt => "LT",
            Compare::Le => "LE",
            Compare::Gt => "GT",
            Compare::Ge => "GE",
        };
        self.op("compare", &[a, b], Syntax::Compare { direction }, Type::Bool, &a.shape)
    }

    pub fn convert(&mut self, tensor: &Tensor, ty: Type) -> Tensor {
        self.op("convert", &[tensor], Syntax::PLAIN, ty, &tensor.shape)
    }

    pub fn bitcast(&mut self, tensor: &Tensor, ty: Type, shape: &[i64]) -> Tensor {
        self.op("bitcast_convert", &[tensor], Syntax::Typed(String::new()), ty, shape)
    }

    pub fn complex(&mut self, re: &Tensor, im: &Tensor) -> Tensor {
        self.op("complex", &[re, im], Syntax::PLAIN, re.ty.complex(), &re.shape)
    }

    /// The real and the imaginary part.
    pub fn parts(&mut self, complex: &Tensor) -> [Tensor; 2] {
        ["real", "imag"].map(|part| self.op(part, &[complex], Syntax::PLAIN, complex.ty.part(), &complex.shape))
    }

    /// A vector in array element order, with complex elements as pairs of reals.
    pub fn flatten(&mut self, tensor: &Tensor) -> Tensor {
        if !tensor.ty.is_complex() {
            return self.reshape(tensor, &[tensor.elements()]);
        }
        let parts = self.parts(tensor);
        self.interleave(&parts)
    }

    /// A vector of the first element of every part, then the second of every part, and so on.
    pub fn interleave(&mut self, parts: &[Tensor]) -> Tensor {
        let columns = parts.iter().map(|part| self.reshape(part, &[part.elements(), 1])).collect_vec();
        let together = self.concatenate(&columns, 1);
        self.reshape(&together, &[together.elements()])
    }

    /// Undoes [`Self::flatten`].
    pub fn unflatten(&mut self, flat: &Tensor, ty: Type, shape: &[i64]) -> Tensor {
        if !ty.is_complex() {
            return self.reshape(flat, shape);
        }
        let [re, im] = [0, 1].map(|first| {
            let part = self.slice_last(flat, first, flat.elements() / 2, 2);
            self.reshape(&part, shape)
        });
        self.complex(&re, &im)
    }

    /// The same tensors, which XLA neither looks through nor fuses across.
    pub fn barrier(&mut self, tensors: &[Tensor]) -> Vec<Tensor> {
        let results = self.fresh_like(tensors);
        self.append("optimization_barrier", &tensors.iter().collect_vec(), Syntax::Pairwise, Vec::new(), results)
    }

    pub fn constants(&mut self, ty: Type, values: &[Scalar], shape: &[i64]) -> Tensor {
        let literals = if let [only] = values { literal(*only) } else { list(values.iter().copied().map(literal)) };
        self.op("constant", &[], Syntax::Alike(format!("dense<{literals}>")), ty, shape)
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

    /// Each element's position along `dim`.
    pub fn iota(&mut self, dim: usize, shape: &[i64]) -> Tensor {
        self.op("iota", &[], Syntax::Alike(format!("dim = {dim}")), Type::I64, shape)
    }

    /// Dimension `i` of `tensor` becomes dimension `dims[i]` of the result.
    pub fn broadcast(&mut self, tensor: &Tensor, dims: &[usize], shape: &[i64]) -> Tensor {
        let mut tensor = tensor.clone();
        if !dims.is_sorted() {
            let order = (0..dims.len()).sorted_by_key(|dim| dims[*dim]).collect_vec();
            let shape = order.iter().map(|dim| tensor.shape[*dim]).collect_vec();
            let order = Syntax::Typed(format!(", dims = {}", list(order)));
            tensor = self.op("transpose", &[&tensor], order, tensor.ty, &shape);
        }
        if dims.len() == shape.len() {
            return tensor;
        }
        let dims = Syntax::Typed(format!(", dims = {}", list(dims.iter().sorted())));
        self.op("broadcast_in_dim", &[&tensor], dims, tensor.ty, shape)
    }

    pub fn reshape(&mut self, tensor: &Tensor, shape: &[i64]) -> Tensor {
        if tensor.shape == shape {
            return tensor.clone();
        }
        self.op("reshape", &[tensor], Syntax::Typed(String::new()), tensor.ty, shape)
    }

    pub fn reverse(&mut self, tensor: &Tensor, dims: &[usize]) -> Tensor {
        if dims.is_empty() {
            return tensor.clone();
        }
        self.op("reverse", &[tensor], Syntax::Alike(format!(", dims = {}", list(dims))), tensor.ty, &tensor.shape)
    }

    /// For each dimension, `cuts` has the first position, how many to take, and how far apart they are.
    pub fn slice(&mut self, tensor: &Tensor, cuts: &[(i64, i64, i64)]) -> Tensor {
        let shape = cuts.iter().map(|(_, count, _)| *count).collect_vec();
        if shape == tensor.shape {
            return tensor.clone();
        }
        let bounds = cuts.iter().map(|&(first, count, stride)| match (first + (count - 1) * stride + 1).max(first) {
            end if stride == 1 => format!("{first}:{end}"),
            end => format!("{first}:{end}:{stride}"),
        });
        self.op("slice", &[tensor], Syntax::Typed(format!(" {}", list(bounds))), tensor.ty, &shape)
    }

    /// `count` positions of one dimension, `stride` apart, from `first` on.
    pub fn slice_along(&mut self, tensor: &Tensor, dim: usize, first: i64, count: i64, stride: i64) -> Tensor {
        let mut cuts = tensor.shape.iter().map(|extent| (0, *extent, 1)).collect_vec();
        cuts[dim] = (first, count, stride);
        self.slice(tensor, &cuts)
    }

    /// As [`Self::slice_along`], for the last dimension. A scalar is returned unchanged.
    pub fn slice_last(&mut self, tensor: &Tensor, first: i64, count: i64, stride: i64) -> Tensor {
        let last = tensor.shape.len().checked_sub(1);
        last.map_or_else(|| tensor.clone(), |dim| self.slice_along(tensor, dim, first, count, stride))
    }

    /// `count` elements of a vector, from a position that is computed.
    pub fn dynamic_slice(&mut self, vector: &Tensor, start: &Tensor, count: i64) -> Tensor {
        self.op("dynamic_slice", &[vector, start], Syntax::Typed(format!(", sizes = [{count}]")), vector.ty, &[count])
    }

    /// `whole` with `update` stored from `corner` on.
    pub fn update_slice(&mut self, whole: &Tensor, update: &Tensor, corner: &[Tensor]) -> Tensor {
        let operands = [whole, update].into_iter().chain(corner).collect_vec();
        self.op("dynamic_update_slice", &operands, Syntax::Typed(String::new()), whole.ty, &whole.shape)
    }

    /// `tensor` among zeros, starting at `corner` of `shape`.
    pub fn pad(&mut self, tensor: &Tensor, corner: &[i64], shape: &[i64]) -> Tensor {
        if tensor.shape == shape {
            return tensor.clone();
        }
        let zero = self.constant(Scalar::of(tensor.ty, 0));
        let high = list(izip!(shape, corner, &tensor.shape).map(|(whole, before, own)| whole - before - own));
        let widths = format!(", low = {}, high = {high}, interior = {}", list(corner), list(vec![0; shape.len()]));
        self.op("pad", &[tensor, &zero], Syntax::Typed(widths), tensor.ty, shape)
    }

    /// One element of a vector, as a scalar.
    pub fn element(&mut self, vector: &Tensor, position: i64) -> Tensor {
        let one = self.slice_last(vector, position, 1, 1);
        self.reshape(&one, &[])
    }

    pub fn concatenate(&mut self, tensors: &[Tensor], dim: usize) -> Tensor {
        let mut shape = tensors[0].shape.clone();
        shape[dim] = tensors.iter().map(|tensor| tensor.shape[dim]).sum();
        let syntax = Syntax::Typed(format!(", dim = {dim}"));
        self.op("concatenate", &tensors.iter().collect_vec(), syntax, tensors[0].ty, &shape)
    }

    /// `first` combined with `operand` along `dims`.
    pub fn reduce(&mut self, combiner: &'static str, operand: &Tensor, first: &Tensor, dims: &[usize]) -> Tensor {
        if dims.is_empty() {
            return self.elementwise(combiner, &[first, operand]);
        }
        let kept = (0..operand.shape.len()).filter(|dim| !dims.contains(dim)).map(|dim| operand.shape[dim]);
        let syntax = Syntax::Reduce { combiner, dims: dims.to_vec() };
        self.op("reduce", &[operand, first], syntax, operand.ty, &kept.collect_vec())
    }

    /// A `while` loop, whose state starts as `first`. Returns the last state.
    pub fn repeat(&mut self, first: &[Tensor], condition: Region, body: Region) -> Vec<Tensor> {
        let last = self.fresh_like(first);
        self.append("while", &first.iter().collect_vec(), Syntax::While, vec![condition, body], last)
    }

    /// Calls one of the handlers that `fxla-pjrt` registers. The result is like the last operand.
    pub fn custom_call(&mut self, target: &str, operands: &[&Tensor], is_in_place: bool) -> Tensor {
        self.call_by("api_version = 4 : i32, backend_config = {}", target, operands, is_in_place)
    }

    /// A call of a plain C function from inside a kernel, which stores into the last operand.
    pub fn function_call(&mut self, target: &str, operands: &[&Tensor]) -> Tensor {
        self.call_by("api_version = 1 : i32", target, operands, true)
    }

    fn call_by(&mut self, convention: &str, target: &str, operands: &[&Tensor], is_in_place: bool) -> Tensor {
        let last = operands.len() - 1;
        let mut attributes = format!("call_target_name = \"{target}\", {convention}");
        if is_in_place {
            let alias = format!("output_tuple_indices = [], operand_index = {last}, operand_tuple_indices = []");
            attributes += &format!(", output_operand_aliases = [#stablehlo.output_operand_alias<{alias}>]");
        }
        self.op("custom_call", operands, Syntax::Generic(attributes), operands[last].ty, &operands[last].shape)
    }

    /// A region whose parameters are like `like`, and which returns what `build` does.
    pub fn region(&mut self, like: &[Tensor], build: impl FnOnce(&mut Self, &[Tensor]) -> Vec<Tensor>) -> Region {
        let outer = self.open();
        let parameters = self.fresh_like(like);
        let results = build(self, &parameters);
        self.close(outer, parameters, results)
    }

    /// Starts a region, and returns the operations of the enclosing one for [`Self::close`].
    pub fn open(&mut self) -> Vec<Operation> {
        std::mem::take(&mut self.operations)
    }

    pub fn close(&mut self, outer: Vec<Operation>, parameters: Vec<Tensor>, results: Vec<Tensor>) -> Region {
        Region { parameters, operations: std::mem::replace(&mut self.operations, outer), results }
    }

    /// Until [`Self::close_fusion`], operations make up one loop, and outer tensors become its parameters.
    pub fn open_fusion(&mut self) -> Vec<Operation> {
        self.fusion = Some((self.next + 1, Vec::new()));
        self.open()
    }

    pub fn close_fusion(&mut self, outer: Vec<Operation>, results: Vec<Tensor>) -> Vec<Tensor> {
        let Some((_, captured)) = self.fusion.take().filter(|(first, _)| results.iter().any(|it| it.id >= *first))
        else {
            self.operations = outer;
            return results;
        };
        let (operands, parameters): (Vec<Tensor>, Vec<Tensor>) = captured.into_iter().unzip();
        let outside = self.fresh_like(&results);
        let body = self.close(outer, parameters, results);
        let kind = Syntax::Generic("fusion_kind = #mhlo<fusion_kind kLoop>".to_owned());
        self.append("mhlo.fusion", &operands.iter().collect_vec(), kind, vec![body], outside)
    }
}

/// A real is written in decimal if MLIR, which reads it as a double, gets the same bits back.
fn literal(value: Scalar) -> String {
    let decimal = match value.ty {
        Type::Bool => return value.is_true().to_string(),
        Type::F32 => format!("{:?}", value.as_f64() as f32),
        Type::F64 => format!("{:?}", value.as_f64()),
        _ => return value.as_i64().to_string(),
    };
    match decimal.parse().map(|read: f64| (read.is_finite(), Scalar::real(value.ty, read))) {
        Ok((true, read)) if read == value && decimal.contains('.') => decimal,
        Ok((true, read)) if read == value => decimal.replace('e', ".0e"),
        _ => format!("0x{:X}", value.bits()),
    }
}
