//! Reads FIR types from their text, since they have no C API. A *descriptor* is a `!fir.box` or a `!fir.class`.

/// `T` from the text `wrapper<T>`.
pub fn unwrap_type<'t>(ty: &'t str, wrapper: &str) -> Option<&'t str> {
    let inner = ty.strip_prefix(wrapper)?.strip_prefix('<')?.strip_suffix('>')?;
    Some(inner.strip_suffix(", volatile").unwrap_or(inner))
}

/// Whether a type is one number or logical.
pub fn is_intrinsic_scalar(ty: &str) -> bool {
    !ty.starts_with('!') || ty.starts_with("!fir.logical")
}

/// `T` from `!fir.ref<T>` or `!fir.ptr<T>`.
pub fn pointee(ty: &str) -> Option<&str> {
    unwrap_type(ty, "!fir.ref").or_else(|| unwrap_type(ty, "!fir.ptr"))
}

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

/// The extents and the element type of the data behind every level of address and descriptor. An extent that is not
/// constant is `None`.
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

/// Whether an element type is a string whose length is not constant.
pub fn has_variable_length(element: &str) -> bool {
    element.starts_with("!fir.char<") && element.ends_with(",?>")
}

pub fn is_allocatable(ty: &str) -> bool {
    is_descriptor(ty) && ty.split_once('<').is_some_and(|(_, inner)| inner.starts_with("!fir.heap<"))
}

/// Whether a component holds data, as opposed to being a procedure pointer.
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
    let mut depth = 0;
    let mut previous = ' ';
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

/// Whether a type is an address, as opposed to a descriptor.
pub fn is_bare_address(ty: &str) -> bool {
    ["!fir.ref<", "!fir.ptr<", "!fir.heap<"].iter().any(|wrapper| ty.starts_with(wrapper))
}

/// The type that an address or a descriptor leads to. Unlike [`contents`], this stops at a descriptor that is behind an
/// address.
pub fn referent(ty: &str) -> &str {
    let inside = |ty, wrappers: &[&str]| wrappers.iter().find_map(|wrapper| unwrap_type(ty, wrapper)).unwrap_or(ty);
    inside(inside(ty, &["!fir.box", "!fir.class"]), &["!fir.ref", "!fir.ptr", "!fir.heap"])
}

/// The extents of the [`referent`] as written, with `?` for one that is not constant. Empty for a scalar.
pub fn extent_texts(ty: &str) -> Vec<&str> {
    let shape = unwrap_type(referent(ty), "!fir.array").unwrap_or_default();
    shape.split('x').take_while(|extent| *extent == "?" || extent.parse::<u64>().is_ok()).collect()
}

/// The element type of a `!fir.array`. Any other type is returned as it is.
pub fn array_element(ty: &str) -> &str {
    let shape: usize = extent_texts(ty).iter().map(|extent| extent.len() + 1).sum();
    unwrap_type(ty, "!fir.array").map_or(ty, |array| &array[shape..])
}
