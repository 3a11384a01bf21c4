//! Writes the HLFIR that reaches the bounds and the elements of an array, whatever form flang has given the array.

use fxla_fir::operands::DESIGNATE_SHAPE;
use fxla_fir::types::{self, is_intrinsic_scalar, unwrap_type};
use fxla_fir::{Op, Value};
use itertools::Itertools;

#[derive(PartialEq)]
enum Form {
    Number,
    Expression,
    Address,
    Descriptor,
}

/// A variable or an expression. Generated code calls it `%name`, and needs `%one` to be defined as an `index`.
pub struct Entity {
    name: &'static str,
    ty: String,
    form: Form,
    /// `None` for an extent that is not constant.
    pub extents: Vec<Option<i64>>,
    pub element: String,
    /// Those of a whole component with constant bounds. Subscripts count from them, though its descriptor says one.
    component_lower_bounds: Vec<i64>,
}

impl Entity {
    pub fn new(name: &'static str, value: Value) -> Self {
        let ty = value.ty();
        let form = match &ty {
            ty if ty.starts_with("!hlfir.expr<") => Form::Expression,
            ty if types::is_descriptor(ty) => Form::Descriptor,
            ty if types::is_address(ty) => Form::Address,
            _ => Form::Number,
        };
        let (extents, element) = types::split_shape(types::data(&ty));
        let shape = value.defined_by("hlfir.designate").and_then(|op| op.optional_operand(DESIGNATE_SHAPE));
        let bounds = shape.and_then(|shape| shape.defined_by("fir.shape_shift")).map_or(Vec::new(), Op::operands);
        let component_lower_bounds = bounds.into_iter().step_by(2).map_while(Value::integer).collect();
        Self { name, form, extents, element: element.to_owned(), ty, component_lower_bounds }
    }

    /// A character's kind and its length, if the type says it.
    fn character(&self) -> Option<(&str, Option<&str>)> {
        let parameters = unwrap_type(&self.element, "!fir.char")?;
        let (kind, length) = parameters.split_once(',').unwrap_or((parameters, "1"));
        Some((kind, (length != "?").then_some(length)))
    }

    pub fn length_operand(&self) -> (String, &'static str) {
        self.character().map_or((String::new(), ""), |_| (format!("typeparams %{}_length", self.name), ", index"))
    }

    /// Code that defines `%name_extentN`, `%name_lowerN` for a descriptor, and `%name_length` for characters.
    pub fn bounds(&self) -> String {
        let Self { name, ty, .. } = self;
        let rank = self.extents.len();
        let mut lines = Vec::new();
        if self.form == Form::Expression {
            lines.push(format!("%{name}_shape = hlfir.shape_of %{name} : ({ty}) -> !fir.shape<{rank}>"));
        }
        for (dim, extent) in self.extents.iter().enumerate() {
            lines.push(match (&self.form, extent) {
                (Form::Descriptor, Some(extent)) if let Some(lower) = self.component_lower_bounds.get(dim) => format!(
                    "%{name}_lower{dim} = arith.constant {lower} : index
                     %{name}_extent{dim} = arith.constant {extent} : index"
                ),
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

    pub fn element_result_type(&self) -> String {
        match self.form {
            _ if is_intrinsic_scalar(&self.element) => self.element.clone(),
            Form::Expression => format!("!hlfir.expr<{}>", self.element),
            _ => self.element_address_type(),
        }
    }

    /// Code that defines `%name_element`. The indices count from one, and a scalar ignores them.
    pub fn element_at(&self, indices: &[String]) -> String {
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
