//! Holds the package's modules against the code map in `docs/architecture.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn package() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// From the top down.
fn mapped_modules() -> Vec<String> {
    let page = fs::read_to_string(package().join("../docs/architecture.md")).unwrap();
    let table = page.split_once("| Module | Job |").unwrap().1.split("\n\n").next().unwrap();
    captures(r"`(\w+)`", &captures(r"(?m)^\|([^|]*)", table).concat())
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The top-level modules that the code in `source` names.
fn used_in(source: &str) -> Vec<String> {
    let code = String::from_iter(source.lines().filter(|line| !line.trim_start().starts_with("//")));
    let grouped = captures(r"crate::(\{[^;]*);", &code).concat();
    [captures(r"crate::(\w+)", &code), captures(r"[{,]\s*(\w+)", &grouped)].concat()
}

#[test]
fn the_map_has_every_module_and_no_other() {
    let declared = captures(r"mod (\w+);", &fs::read_to_string(package().join("src/lib.rs")).unwrap());
    assert_eq!(BTreeSet::from_iter(mapped_modules()), BTreeSet::from_iter(declared));
}

#[test]
fn a_module_uses_only_those_below_it() {
    assert_eq!(used_in("use crate::a::B;\nuse crate::{c, d};\n/// [`crate::e`]"), ["a", "c", "d"]);
    let (modules, mut upward) = (mapped_modules(), Vec::new());
    for (index, module) in modules.iter().enumerate() {
        for file in files(package().join("src").join(module)) {
            let used = used_in(&fs::read_to_string(&file).unwrap());
            let above = used.into_iter().filter(|used| modules[..index].contains(used));
            upward.extend(above.map(|used| format!("{} uses {used}", file.display())));
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
