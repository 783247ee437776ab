//! Reports, comparisons and exports. `scripts/check_reports.py` and `check_exports.py` show them to real peers.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod compare;
mod compare_scores;
mod exports;
mod files;
mod headline;
mod nothing_lost;

/// Each request makes one task of `front` and two of `back`, takes 300 ms, and costs $0.003 + 2 × $0.001.
const CHAIN: &str = r#"
    load = { target = "front", rate = 100, requests = 200, arrivals = "constant" }

    [agents.front]
    price = { input = 3.0 }
    steps = [{ work = "100ms", tokens_in = 1000 }, { call = "back", fanout = 2 }]

    [agents.back]
    price = { output = 5.0 }
    steps = [{ work = "200ms", tokens_out = 200 }]
"#;

fn read(folder: &tempfile::TempDir, name: &str) -> String {
    std::fs::read_to_string(folder.path().join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn csv_rows(text: &str) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// Runs a command line that has no spaces within its words, and expects an exit code.
#[track_caller]
fn expect(folder: &tempfile::TempDir, code: i32, line: &str) -> support::binary::Ran {
    let ran = support::binary::hopmeter(folder.path(), &line.split(' ').collect::<Vec<_>>());
    assert_eq!(ran.code, code, "{line}\n{}{}", ran.out, ran.err);
    ran
}
