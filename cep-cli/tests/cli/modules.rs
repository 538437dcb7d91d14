//! The shape of the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The code in a file or under a folder, without comments.
fn code(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap().lines().flat_map(|line| line.split("//").next()).collect(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// For each module at the top of a crate, the others that it names, directly or through what the root exports.
fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let (mut modules, mut root) = (BTreeMap::<_, String>::new(), String::new());
    for path in fs::read_dir(source).unwrap().map(|entry| entry.unwrap().path()) {
        match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "main" => root = code(&path),
            name => *modules.entry(name.to_owned()).or_default() += &code(&path),
        }
    }
    let exports = root.split("use ").skip(1).map(|rest| Vec::from_iter(words(rest.split(';').next().unwrap())));
    let mut owners: BTreeMap<_, _> =
        exports.flat_map(|path| path.clone().into_iter().map(move |name| (name, path[0]))).collect();
    owners.extend(modules.keys().map(|name| (name.as_str(), name.as_str())));
    let named = |rest: &'_ str| match rest.strip_prefix('{') {
        Some(list) => words(list.split(';').next().unwrap()).map(String::from).collect(),
        None => Vec::from_iter(words(rest).next().map(String::from)),
    };
    let used = |(name, code): (&String, &String)| {
        let owners = code.split("crate::").skip(1).flat_map(named).filter_map(|item| owners.get(item.as_str()));
        (name.clone(), owners.filter(|owner| *owner != name).map(|owner| owner.to_string()).collect())
    };
    modules.iter().map(used).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for name in ["lang", "core", "io", "connect", "node", "dist", "sql", "cli"] {
        let mut left = imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../cep-{name}/src")));
        assert!(left.values().any(|used| !used.is_empty()), "no imports were found in cep-{name}");
        while let Some(lowest) = left.iter().find(|(_, used)| !used.iter().any(|it| left.contains_key(it))) {
            left.remove(&lowest.0.clone());
        }
        assert_eq!(left, BTreeMap::new(), "in cep-{name}");
    }
}
