//! Imports run one way, in the order that docs/architecture.md gives.

use std::path::{Path, PathBuf};

use regex::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(sources(&path));
        } else if !path.ends_with("tests.rs") && !path.ends_with("testing.rs") {
            files.push(path);
        }
    }
    files
}

/// The first column of the table under a heading.
fn documented(heading: &str) -> Vec<String> {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let section = page.split(heading).nth(1).unwrap().split("\n## ").next().unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)/` \|").unwrap();
    row.captures_iter(section).map(|found| found[1].to_owned()).collect()
}

/// Every path from the crate's root that some code names, with `use` trees spelt out.
fn paths_in(code: &str) -> Vec<String> {
    let trees = Regex::new(r"use crate::[^;]*;|crate(::\w+)+").unwrap();
    let mut paths = Vec::new();
    for tree in trees.find_iter(code) {
        let (mut open, mut path) = (Vec::new(), String::new());
        for letter in tree.as_str().trim_start_matches("use ").chars().chain([';']) {
            match letter {
                '{' => open.push(path.clone()),
                ',' | '}' | ';' => {
                    if letter == '}' {
                        open.pop();
                    }
                    paths.push(std::mem::replace(&mut path, open.last().cloned().unwrap_or_default()) + "::");
                }
                _ if letter.is_whitespace() => {}
                _ => path.push(letter),
            }
        }
    }
    paths
}

/// Each folder of `parent` may name only those after it.
fn check(parent: &str, order: &[String]) {
    let folders = root().join(parent).read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), order.len(), "docs/architecture.md should list each folder of {parent}");
    let module = parent.replace("src", "crate").replace('/', "::");
    let comment = Regex::new("//.*").unwrap();
    for (place, folder) in order.iter().enumerate() {
        for file in sources(&root().join(parent).join(folder)) {
            let text = std::fs::read_to_string(&file).unwrap();
            for path in paths_in(&comment.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "")) {
                let is_above = order[..place].iter().any(|above| path.starts_with(&format!("{module}::{above}::")));
                assert!(!is_above, "{} imports {path}", file.display());
            }
        }
    }
}

#[test]
fn a_folder_imports_only_those_below_it() {
    assert!(paths_in("use crate::{a, b::{c::D, e}, f};").contains(&"crate::b::e::".to_owned()));
    check("src", &documented("## The folders"));
    check("src/live", &documented("## The live driver"));
}

#[test]
fn the_engine_and_the_protocol_know_no_clock_socket_or_thread() {
    let outside =
        Regex::new(r"\b(tokio|rustix|flume|Instant|SystemTime)\b|std::(fs|net|thread|env|io)\b|crate::http").unwrap();
    for file in ["src/engine", "src/protocol"].into_iter().flat_map(|folder| sources(&root().join(folder))) {
        let text = std::fs::read_to_string(&file).unwrap();
        assert_eq!(outside.find(&text).map(|found| found.as_str()), None, "{}", file.display());
    }
}

#[test]
fn every_file_that_the_architecture_names_exists() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let named: Vec<_> = Regex::new(r"`(\w+/[\w/]+\.rs)`").unwrap().captures_iter(&page).collect();
    assert!(!named.is_empty());
    for path in named {
        assert!(root().join("src").join(&path[1]).exists() || root().join(&path[1]).exists(), "{}", &path[1]);
    }
}
