//! Every scenario that the project shows or ships is a valid one.

use std::path::{Path, PathBuf};

use hopmeter::Source;

use crate::support::binary::{folder_with, hopmeter};

fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

#[test]
fn every_toml_example_in_the_docs_loads() {
    let named = [
        ("arrivals.csv", "time_s,tokens_in,tokens_out\n0,1,1\n"),
        ("latencies.csv", "latency_ms\n5\n"),
        ("prompts.txt", "hi\n"),
        ("report.pdf", "%PDF"),
    ];
    let folder = folder_with(&named);
    let mut loaded = 0;
    for page in [files_in("docs", "md"), files_in(".", "md")].concat() {
        for block in std::fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let path = folder.path().join("example.toml");
            std::fs::write(&path, block.split("```").next().unwrap()).unwrap();
            Source::open(&path)
                .and_then(|source| source.compile())
                .unwrap_or_else(|problems| panic!("{}: {problems}", page.display()));
            loaded += 1;
        }
    }
    assert!(loaded >= 10, "only {loaded} examples were found");
}

#[test]
fn every_shipped_scenario_is_built_in_and_valid() {
    let folder = folder_with(&[]);
    for path in files_in("scenarios", "toml") {
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert_eq!(
            hopmeter(folder.path(), &["init", "-", "--from", name]).out,
            std::fs::read_to_string(&path).unwrap()
        );
        assert_eq!(hopmeter(folder.path(), &["check", path.to_str().unwrap()]).code, 0, "{name}");
    }
}
