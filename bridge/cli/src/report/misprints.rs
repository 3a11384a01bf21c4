//! flang 22 cannot read back its own `-emit-hlfir` output when a target region maps an assumed-shape array: the
//! region's argument is a descriptor, but is printed with the map entry's type.

use std::collections::HashMap;

/// Casts each misprinted argument to its descriptor's type at the start of its region, or gives `None` if no argument
/// is misprinted. Line numbers do not change. The plugin takes the casts out again.
pub fn mend(text: &str) -> Option<String> {
    let mut misprinted = HashMap::new();
    let mut changed = false;
    let mend_line = |line| {
        let mut mended = str::trim_end(line).to_owned();
        if let Some((entry, definition)) = str::trim_start(line).split_once(" = omp.map.info ") {
            misprinted.insert(entry, cast_types(definition));
        } else if mended.trim_start().starts_with("omp.target ") && mended.ends_with('{') {
            let words: Vec<&str> = line.split([' ', ',', '(']).collect();
            for binding in words.array_windows::<3>().filter(|words| words[1] == "->") {
                let &[entry, _, argument] = binding;
                let Some(Some((printed, descriptor))) = misprinted.get(entry) else { continue };
                mended = mended.replacen(
                    &format!("{entry} -> {argument}"),
                    &format!("{entry} -> %mapped{}", &entry[1..]),
                    1,
                );
                mended += &format!(
                    " {argument} = builtin.unrealized_conversion_cast %mapped{} : {printed} to {descriptor}",
                    &entry[1..]
                );
                changed = true;
            }
        }
        mended + "\n"
    };
    let mended: String = text.lines().map(mend_line).collect();
    changed.then_some(mended)
}

/// The printed type and the descriptor's type of a misprinted `omp.map.info`, given the text after the op's name.
fn cast_types(definition: &str) -> Option<(&str, &str)> {
    let descriptor = leading_type(definition.split_once(" : !fir.ref<")?.1)?;
    let printed = leading_type(definition.rsplit_once(") -> ")?.1)?;
    let is_descriptor = descriptor.starts_with("!fir.box<") || descriptor.starts_with("!fir.class<");
    let hides_descriptor = printed.starts_with("!fir.ref<") && !printed["!fir.ref<".len()..].starts_with(descriptor);
    (is_descriptor && hides_descriptor).then_some((printed, descriptor))
}

/// The type that `text` starts with: everything up to the `>` that closes the first `<`.
fn leading_type(text: &str) -> Option<&str> {
    let mut depth = 0;
    let end = text.find(|letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        letter == '>' && depth <= 0
    })?;
    Some(&text[..=end])
}

#[cfg(test)]
mod tests {
    use super::mend;

    fn region(variable: &str, entry: &str) -> String {
        format!(
            "%4 = omp.map.info var_ptr(%0 : !fir.ref<{variable}>, f32) capture(ByRef) -> {entry} {{name = \"y\"}}\n\
             omp.target map_entries(%4 -> %arg1 : {entry}) {{\n"
        )
    }

    #[test]
    fn only_an_assumed_shape_array_gets_a_cast() {
        let descriptor = "!fir.box<!fir.array<?xf32>>";
        let address = "!fir.ref<!fir.array<?xf32>>";
        let mended = mend(&region(descriptor, address)).unwrap();
        let cast = format!("%arg1 = builtin.unrealized_conversion_cast %mapped4 : {address} to {descriptor}");
        assert_eq!(
            mended.lines().nth(1).unwrap(),
            format!("omp.target map_entries(%4 -> %mapped4 : {address}) {{ {cast}")
        );

        let allocatable = "!fir.box<!fir.heap<!fir.array<?xf32>>>";
        assert_eq!(mend(&region(allocatable, &format!("!fir.ref<{allocatable}>"))), None);
        assert_eq!(mend(&region("!fir.array<?xf32>", address)), None);
    }
}
