//! Expands `hlfir.cshift` before flang can. flang 22's own expansion marks arithmetic on negative offsets as never
//! wrapping, and LLVM then miscompiles that arithmetic.

use fxla_fir::types::{self, is_intrinsic_scalar, unwrap_type};
use fxla_fir::{Op, Value};
use itertools::Itertools;

pub fn expand_all(module: Op) {
    for cshift in module.find_all("hlfir.cshift") {
        if let Some(dim) = expanded_dimension(cshift) {
            cshift.result().replace_with(expand(cshift, &Entity::new("array", cshift.operand(0)), dim));
            cshift.erase();
        }
    }
}

/// The shifted dimension, from zero, of a `cshift` that is expanded here. `None` for the cases that flang leaves to its
/// runtime library, which shifts correctly.
pub fn expanded_dimension(cshift: Op) -> Option<usize> {
    let is_polymorphic = cshift.result().ty().ends_with("?>");
    dimension(cshift, Entity::new("array", cshift.operand(0)).extents.len()).filter(|_| !is_polymorphic)
}

/// The shifted dimension, from zero, if it is a constant in range.
fn dimension(cshift: Op, rank: usize) -> Option<usize> {
    let Some(dim) = cshift.operands().get(2).copied().filter(|_| rank > 1) else { return Some(0) };
    let mut definition = dim.definition()?;
    while definition.is("fir.convert") {
        definition = definition.operand(0).definition()?;
    }
    let value = definition.attribute("value").filter(|_| definition.is("arith.constant"))?;
    value.split(' ').next()?.parse::<usize>().ok()?.checked_sub(1).filter(|dim| *dim < rank)
}

fn expand(cshift: Op, array: &Entity, dim: usize) -> Value {
    let shift = Entity::new("shift", cshift.operand(1));
    let rank = array.extents.len();
    let indices = (0..rank).map(|dim| format!("%i{dim}")).collect_vec();
    let mut others = indices.clone();
    let mut shifted = indices.clone();
    others.remove(dim);
    shifted[dim] = "%source".into();

    let integer = &shift.element;
    let offset = format!(
        "{}
         %amount = fir.convert %shift_element : ({integer}) -> i128
         %divisor = arith.maxsi %array_extent{dim}, %one : index
         %wide_divisor = fir.convert %divisor : (index) -> i128
         %wide_rest = arith.remsi %amount, %wide_divisor : i128
         %rest = fir.convert %wide_rest : (i128) -> index
         %is_negative = arith.cmpi slt, %rest, %zero : index
         %raised = arith.addi %rest, %divisor : index
         %offset = arith.select %is_negative, %raised, %rest : index",
        shift.element_at(&others)
    );
    let offset = if integer == "i128" { offset } else { offset.replace("i128", "i64") };
    let (once, each) = if shift.extents.is_empty() { (offset, String::new()) } else { (String::new(), offset) };

    let extents = (0..rank).map(|dim| format!("%array_extent{dim}")).join(", ");
    let (length, length_type) = array.length_operand();
    let text = format!(
        "%zero = arith.constant 0 : index
         %one = arith.constant 1 : index
         {array_bounds}
         {shift_bounds}
         {once}
         %shape = fir.shape {extents} : ({index_types}) -> !fir.shape<{rank}>
         %result = hlfir.elemental %shape {length} unordered : (!fir.shape<{rank}>{length_type}) -> {result} {{
         ^body({parameters}):
           {each}
           %ahead = arith.addi %i{dim}, %offset : index
           %wraps = arith.cmpi sgt, %ahead, %array_extent{dim} : index
           %wrapped = arith.subi %ahead, %array_extent{dim} : index
           %source = arith.select %wraps, %wrapped, %ahead : index
           {element}
           hlfir.yield_element %array_element : {element_type}
         }}",
        array_bounds = array.bounds(),
        shift_bounds = shift.bounds(),
        index_types = vec!["index"; rank].join(", "),
        result = cshift.result().ty(),
        parameters = indices.iter().map(|index| format!("{index}: index")).join(", "),
        element = array.element_at(&shifted),
        element_type = array.element_result_type(),
    );
    cshift.splice(&[("array", cshift.operand(0)), ("shift", cshift.operand(1))], &text).result()
}

#[derive(PartialEq)]
enum Form {
    Number,
    Expression,
    Address,
    Descriptor,
}

/// An operand of `cshift`. Generated code calls it `%name`.
struct Entity {
    name: &'static str,
    ty: String,
    form: Form,
    /// `None` for an extent that is not constant.
    extents: Vec<Option<i64>>,
    element: String,
}

impl Entity {
    fn new(name: &'static str, value: Value) -> Self {
        let ty = value.ty();
        let form = match &ty {
            ty if ty.starts_with("!hlfir.expr<") => Form::Expression,
            ty if types::is_descriptor(ty) => Form::Descriptor,
            ty if types::is_address(ty) => Form::Address,
            _ => Form::Number,
        };
        let (extents, element) = types::split_shape(types::data(&ty));
        Self { name, form, extents, element: element.to_owned(), ty }
    }

    /// A character's kind and its length, if the type says it.
    fn character(&self) -> Option<(&str, Option<&str>)> {
        let parameters = unwrap_type(&self.element, "!fir.char")?;
        let (kind, length) = parameters.split_once(',').unwrap_or((parameters, "1"));
        Some((kind, (length != "?").then_some(length)))
    }

    fn length_operand(&self) -> (String, &'static str) {
        self.character().map_or((String::new(), ""), |_| (format!("typeparams %{}_length", self.name), ", index"))
    }

    /// Code that defines `%name_extentN`, `%name_lowerN` for a descriptor, and `%name_length` for characters.
    fn bounds(&self) -> String {
        let Self { name, ty, .. } = self;
        let rank = self.extents.len();
        let mut lines = Vec::new();
        if self.form == Form::Expression {
            lines.push(format!("%{name}_shape = hlfir.shape_of %{name} : ({ty}) -> !fir.shape<{rank}>"));
        }
        for (dim, extent) in self.extents.iter().enumerate() {
            lines.push(match (&self.form, extent) {
                (Form::Descriptor, _) => format!(
                    "%{name}_dim{dim} = arith.constant {dim} : index
                     %{name}_lower{dim}, %{name}_extent{dim}, %{name}_stride{dim} =
                       fir.box_dims %{name}, %{name}_dim{dim} : ({ty}, index) -> (index, index, index)"
                ),
                (_, Some(extent)) => format!("%{name}_extent{dim} = arith.constant {extent} : index"),
                (_, None) => format!(
                    "%{name}_extent{dim} = hlfir.get_extent %{name}_shape {{dim = {dim} : index}} : (!fir.shape<{rank}>) -> index"
                ),
            });
        }
        lines.extend(self.character().map(|(kind, length)| match (&self.form, length) {
            (_, Some(length)) => format!("%{name}_length = arith.constant {length} : index"),
            (Form::Expression, None) => format!("%{name}_length = hlfir.get_length %{name} : ({ty}) -> index"),
            (_, None) => format!(
                "%{name}_bytes = fir.box_elesize %{name} : ({ty}) -> index
                 %{name}_kind = arith.constant {kind} : index
                 %{name}_length = arith.divsi %{name}_bytes, %{name}_kind : index"
            ),
        }));
        lines.join("\n")
    }

    fn element_address_type(&self) -> String {
        match self.character() {
            Some((kind, None)) => format!("!fir.boxchar<{kind}>"),
            _ if self.ty.ends_with(", volatile>") => format!("!fir.ref<{}, volatile>", self.element),
            _ => format!("!fir.ref<{}>", self.element),
        }
    }

    fn element_result_type(&self) -> String {
        match self.form {
            _ if is_intrinsic_scalar(&self.element) => self.element.clone(),
            Form::Expression => format!("!hlfir.expr<{}>", self.element),
            _ => self.element_address_type(),
        }
    }

    /// Code that defines `%name_element`. The indices count from one, and a scalar ignores them.
    fn element_at(&self, indices: &[String]) -> String {
        let Self { name, ty, element, .. } = self;
        let (length, length_type) = self.length_operand();
        let types = format!("({ty}{}{length_type})", ", index".repeat(self.extents.len()));
        let address = self.element_address_type();
        let is_loaded = is_intrinsic_scalar(element);
        let defined = if is_loaded { "address" } else { "element" };
        let designate = |indices: String| {
            format!("%{name}_{defined} = hlfir.designate %{name} ({indices}) {length} : {types} -> {address}")
        };
        let reach = match self.form {
            Form::Number => return format!("%{name}_element = fir.convert %{name} : ({ty}) -> {ty}"),
            Form::Expression => {
                let result = self.element_result_type();
                return format!(
                    "%{name}_element = hlfir.apply %{name}, {} {length} : {types} -> {result}",
                    indices.join(", ")
                );
            }
            Form::Address if self.extents.is_empty() => return format!("%{name}_element = fir.load %{name} : {ty}"),
            Form::Address => designate(indices.join(", ")),
            Form::Descriptor if self.extents.is_empty() => {
                format!("%{name}_address = fir.box_addr %{name} : ({ty}) -> {address}")
            }
            Form::Descriptor => {
                let rebase = |(dim, index)| {
                    format!(
                        "%{name}_step{dim} = arith.subi {index}, %one : index
                         %{name}_index{dim} = arith.addi %{name}_lower{dim}, %{name}_step{dim} : index\n"
                    )
                };
                let rebased = (0..indices.len()).map(|dim| format!("%{name}_index{dim}")).join(", ");
                indices.iter().enumerate().map(rebase).join("") + &designate(rebased)
            }
        };
        if is_loaded { format!("{reach}\n %{name}_element = fir.load %{name}_address : {address}") } else { reach }
    }
}
