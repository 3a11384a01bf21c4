//! A type in the terms of a kernel: how a value is reached, its extents and its element.

use fxla_ir::Type;

use super::text::{boxed, data, loaded, split_shape};

#[derive(Debug)]
pub struct FirType {
    pub form: Form,
    /// The extents that the type fixes, one entry for each dimension.
    pub extents: Vec<Option<i64>>,
    pub element: Element,
}

/// What stands between a value and its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A scalar, or an `hlfir.expr`.
    Value,
    Address,
    Descriptor,
    /// The address of an allocatable's or a pointer's descriptor.
    DescriptorAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Number(Type),
    /// A logical, which a kernel holds as the integer of the same size.
    Logical(Type),
    /// The type `none`, to which flang converts the arguments of its runtime's routines.
    Untyped,
    Derived,
    /// A type that kernels lack. The text completes "`x` is ..." in a message.
    Unsupported(&'static str),
}

impl FirType {
    pub fn parse(text: &str) -> Self {
        let behind_address = loaded(text);
        let inner = behind_address.unwrap_or(text);
        let (form, inner) = match (behind_address, boxed(inner)) {
            (None, None) => (Form::Value, inner),
            (Some(_), None) => (Form::Address, inner),
            (None, Some(_)) => (Form::Descriptor, data(inner)),
            (Some(_), Some(_)) => (Form::DescriptorAddress, data(inner)),
        };
        let (extents, element) = split_shape(inner);
        let element =
            if text.ends_with(", volatile>") { Element::Unsupported("volatile") } else { Element::parse(element) };
        Self { form, extents, element }
    }

    pub fn rank(&self) -> usize {
        self.extents.len()
    }
}

impl Element {
    fn parse(text: &str) -> Self {
        match text.split('>').next().unwrap_or_default() {
            "i1" => Self::Number(Type::Bool),
            "i8" => Self::Number(Type::I8),
            "i16" => Self::Number(Type::I16),
            "i32" | "si32" => Self::Number(Type::I32),
            "i64" | "si64" | "index" => Self::Number(Type::I64),
            "f32" => Self::Number(Type::F32),
            "f64" => Self::Number(Type::F64),
            "complex<f32" => Self::Number(Type::C32),
            "complex<f64" => Self::Number(Type::C64),
            "!fir.logical<1" => Self::Logical(Type::I8),
            "!fir.logical<2" => Self::Logical(Type::I16),
            "!fir.logical<4" => Self::Logical(Type::I32),
            "!fir.logical<8" => Self::Logical(Type::I64),
            "none" => Self::Untyped,
            "f80" | "complex<f80" => Self::Unsupported("of kind 10"),
            "f128" | "complex<f128" | "i128" => Self::Unsupported("of kind 16"),
            "f16" | "bf16" | "complex<f16" | "complex<bf16" => Self::Unsupported("of half precision"),
            name if name.starts_with("!fir.type<") => Self::Derived,
            name if name.starts_with("!fir.char") || name.starts_with("!fir.boxchar") => {
                Self::Unsupported("of type character")
            }
            name if name.starts_with("ui") => Self::Unsupported("unsigned"),
            name if name.starts_with('*') => Self::Unsupported("of assumed rank"),
            _ => Self::Unsupported("of a type that kernels do not have"),
        }
    }

    /// The type in a kernel. The error completes "`x` is ..." in a message.
    pub fn stored(self) -> Result<Type, &'static str> {
        match self {
            Self::Number(ty) | Self::Logical(ty) => Ok(ty),
            Self::Untyped => Err("unlimited polymorphic"),
            Self::Derived => Err("of a derived type"),
            Self::Unsupported(what) => Err(what),
        }
    }
}
