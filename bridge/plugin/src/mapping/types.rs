//! What a map needs to know about a FIR type, read from its text.

use crate::mlir::{pointee, unwrap_type};

pub fn is_descriptor(ty: &str) -> bool {
    ty.starts_with("!fir.box<") || ty.starts_with("!fir.class<")
}

/// Whether a value of this type is a descriptor, or the address of one.
pub fn is_described(ty: &str) -> bool {
    is_descriptor(pointee(ty).unwrap_or(ty))
}

pub fn is_c_pointer(ty: &str) -> bool {
    ty.starts_with("!fir.ref<!fir.type<_QM__fortran_builtinsT__builtin_c_ptr{")
}

/// The extents, where they are constant, and the element type of the data that a value leads to.
pub fn contents(mut ty: &str) -> (Vec<Option<i64>>, &str) {
    let wrappers = ["!fir.ref", "!fir.ptr", "!fir.heap", "!fir.box", "!fir.class"];
    while let Some(inner) = wrappers.iter().find_map(|wrapper| unwrap_type(ty, wrapper)) {
        ty = inner;
    }
    let Some(mut rest) = unwrap_type(ty, "!fir.array") else { return (Vec::new(), ty) };
    let mut extents = Vec::new();
    while rest.starts_with(|letter: char| letter.is_ascii_digit() || letter == '?')
        && let Some((extent, tail)) = rest.split_once('x')
    {
        extents.push(extent.parse().ok());
        rest = tail;
    }
    (extents, rest.strip_prefix("*:").unwrap_or(rest))
}

/// The size of an element's scalars: negative for reals that kernels know, and zero for a derived type.
pub fn unit(element: &str) -> i32 {
    let kinded = ["!fir.logical", "!fir.char"].iter().find_map(|name| unwrap_type(element, name));
    match unwrap_type(element, "complex").unwrap_or(element) {
        "f32" => -4,
        "f64" => -8,
        "i8" | "ui8" => 1,
        "i16" | "ui16" | "f16" | "bf16" => 2,
        "i32" | "ui32" => 4,
        "i64" | "ui64" | "i128" | "ui128" | "f80" | "f128" => 8,
        _ => kinded.and_then(|kind| kind.split(',').next()?.parse().ok()).unwrap_or(0),
    }
}

pub fn has_variable_length(element: &str) -> bool {
    element.starts_with("!fir.char<") && element.ends_with(",?>")
}

pub fn is_allocatable(ty: &str) -> bool {
    is_descriptor(ty) && ty.split_once('<').is_some_and(|(_, inner)| inner.starts_with("!fir.heap<"))
}

/// False for a procedure pointer.
pub fn is_data(ty: &str) -> bool {
    !ty.starts_with("!fir.boxproc")
}

/// The mangled name of the derived type that a value leads to. Empty for an intrinsic type.
pub fn type_name(ty: &str) -> &str {
    let name = contents(ty).1.strip_prefix("!fir.type<").and_then(|text| text.split(['{', '>', '(', ',', '<']).next());
    name.unwrap_or_default()
}

/// The name and type of each component of a derived type.
pub fn components(element: &str) -> Vec<(&str, &str)> {
    let fields = unwrap_type(element, "!fir.type").and_then(|text| Some(text.split_once('{')?.1.rsplit_once('}')?.0));
    let (mut depth, mut previous) = (0, ' ');
    let is_separator = |letter: char| {
        match letter {
            '<' | '(' => depth += 1,
            '>' | ')' if previous != '-' => depth -= 1,
            _ => {}
        }
        previous = letter;
        letter == ',' && depth == 0
    };
    fields.unwrap_or_default().split(is_separator).filter_map(|field| field.split_once(':')).collect()
}
