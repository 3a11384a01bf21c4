//! The modules at the top of each crate depend on each other in one direction.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use fxla_tests::checkout;
use itertools::Itertools;

/// For each module, those that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|kind| *kind == "rs").map(|_| path.to_owned())),
    }
}

fn without_comments(file: &Path) -> String {
    fs::read_to_string(file).unwrap().lines().filter(|line| !line.trim_start().starts_with("//")).join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// The first name of each path that follows `prefix`, as `a` and `c` in `crate::{a::b, c}`.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let names = |rest: &'a str| {
        let Some(group) = rest.strip_prefix('{') else { return words(rest).take(1).collect_vec() };
        let mut depth = 0;
        let outer_items = group.split_once(';').map_or(group, |(group, _)| group).split(move |c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        });
        outer_items.filter_map(|item| words(item.trim_start()).next()).collect()
    };
    code.split(prefix).skip(1).flat_map(names).filter(|name| !name.is_empty()).collect()
}

fn imports(source: &Path) -> Imports {
    let module_of = |file: &Path| {
        let top = file.strip_prefix(source).unwrap().iter().next().unwrap();
        top.to_str().unwrap().trim_end_matches(".rs").to_owned()
    };
    let files = rust_files(source).into_iter().filter(|file| module_of(file) != "bin").collect_vec();
    let modules: BTreeSet<String> = files.iter().map(|file| module_of(file)).collect();
    let root = without_comments(&source.join("lib.rs"));
    let uses = root.split(';').filter(|item| words(item).contains("use")).collect_vec();
    // A name that is no module's is one that the root imports, or else defines.
    let owner = |name: &str| {
        let imported = uses
            .iter()
            .find(|item| words(item).contains(name))
            .and_then(|item| words(item).skip_while(|word| *word != "use").find(|word| modules.contains(*word)));
        if modules.contains(name) { name } else { imported.unwrap_or("lib") }.to_owned()
    };

    let mut imports = Imports::new();
    for file in files.iter().filter(|file| module_of(file) != "lib") {
        let code = without_comments(file);
        let is_outermost = file.parent() == Some(source) || file.ends_with(Path::new(&module_of(file)).join("mod.rs"));
        let mut names = names_after("crate::", &code);
        if is_outermost {
            names.extend(names_after("super::", code.split("#[cfg(test)]").next().unwrap()));
        }
        imports.entry(module_of(file)).or_default().extend(names.into_iter().map(owner));
    }
    let is_export = |item: &&str| words(item).contains("pub") && words(item).contains("use");
    let own_code = root.split(';').filter(|item| !is_export(item)).join(";");
    let before_paths = own_code.split("::").collect_vec();
    let used = before_paths[..before_paths.len() - 1].iter().filter_map(|before| words(before).last());
    imports.insert("lib".into(), used.filter(|name| modules.contains(*name)).map(String::from).collect());
    imports
}

/// What is left once every module that imports nothing, or that nothing imports, has been taken away.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        for (module, named) in &mut imports {
            named.retain(|other| other != module && before.contains_key(other));
        }
        imports.retain(|module, named| !named.is_empty() && before.values().any(|others| others.contains(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_an_import_circle() {
    let folders = ["tensorize", "bridge", "library", "pjrt-host", "proto", "tests/src"];
    let roots = folders.iter().flat_map(|folder| rust_files(&checkout(folder))).filter(|file| file.ends_with("lib.rs"));
    let crates = roots.map(|root| (circles(imports(root.parent().unwrap())), root)).collect_vec();
    assert!(crates.len() > folders.len());
    let tangled = crates.iter().filter(|(circles, _)| !circles.is_empty()).collect_vec();
    assert!(
        tangled.is_empty(),
        "{}",
        tangled.iter().map(|(circles, root)| format!("{}: {circles:?}", root.display())).join("\n")
    );
}

#[test]
fn a_circle_is_found_among_modules_that_have_none() {
    let imports = [("a", "b"), ("b", "c"), ("c", "b"), ("d", "d")].map(|(from, to)| (from.into(), [to.into()].into()));
    assert_eq!(circles(imports.into()).keys().collect_vec(), ["b", "c"]);
    assert_eq!(names_after("crate::", "use crate::{a::{b, c}, D};\ncrate::e::f();"), ["a", "D", "e"]);
}
