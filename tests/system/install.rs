//! The package, the help and the files that deploy Oncebox. `tests/install/run` does the installs themselves.

mod deploy;
mod help;

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use regex_lite::Regex;

use crate::support::*;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_package_has_what_the_build_reads_and_no_tests() {
    let root = repository_file("").canonicalize().unwrap();
    let arguments = ["package", "--list", "--allow-dirty", "--offline"];
    let list = output_of(Command::new(env!("CARGO")).args(arguments).current_dir(&root));
    let packaged: BTreeSet<PathBuf> = list.lines().map(|path| root.join(path)).collect();
    let unwanted = Regex::new(r"\btests\b|fixtures|node_modules|^src/(sim/|fuzzing\.rs)").unwrap();
    for path in list.lines() {
        assert!(!unwanted.is_match(path), "{path} is packaged");
    }

    // A name that `concat!` completes stands for its whole folder.
    let include = Regex::new(r#"include_(?:str|bytes)!\(\s*(?:concat!\(\s*)?"([^"]+)""#).unwrap();
    let mut included = 0;
    for source in files_under(&root.join("src")) {
        let name = source.strip_prefix(&root).unwrap().to_str().unwrap();
        if !name.ends_with(".rs") || unwanted.is_match(name) {
            continue;
        }
        assert!(packaged.contains(&source), "{name} is not packaged");
        let text = fs::read_to_string(&source).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert!(!product.contains("CARGO_MANIFEST_DIR"), "{name} has a path into the checkout");
        for found in include.captures_iter(product) {
            let path = source.parent().unwrap().join(&found[1]).canonicalize().unwrap();
            for file in if path.is_dir() { files_under(&path) } else { vec![path] } {
                assert!(packaged.contains(&file), "{name} includes {file:?}, which is not packaged");
                included += 1;
            }
        }
    }
    assert!(included >= 10, "the search has stopped finding them");
}
