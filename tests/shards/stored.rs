//! Results that the release of format 1 wrote open whole. The files in `format-1` are its output, and never change.

use std::path::Path;

use serde_json::Value;

use crate::processes::{Site, assert_refused};

const NAMES: [&str; 10] =
    ["before-shards", "run", "sweep", "sweep-0", "sweep-1", "capacity", "bench", "shard-0", "shard-1", "merged"];

fn text(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/shards/format-1/{name}.json")))
        .unwrap()
}

fn stored(name: &str) -> Value {
    serde_json::from_str(&text(name)).unwrap()
}

fn site() -> Site {
    let files = NAMES.map(|name| (format!("{name}.json"), text(name)));
    Site::with_files(&files.each_ref().map(|(name, text)| (&**name, &**text)))
}

/// A later release may add keys, and may change none.
fn assert_holds(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(members) => {
            for (key, member) in members {
                assert_holds(&new[key], member, &format!("{path}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(new.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (index, item) in items.iter().enumerate() {
                assert_holds(&new[index], item, &format!("{path}.{index}"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn every_kind_of_result_opens_whole_and_makes_a_page() {
    let site = site();
    for name in NAMES {
        assert_holds(&site.hopmeter(&format!("report {name}.json --json")).json(), &stored(name), name);
        let ran = site.hopmeter(&format!("report {name}.json --out {name}"));
        assert_eq!(ran.code, 0, "{name}: {}", ran.err);
    }
    assert_eq!(site.hopmeter("compare run.json run.json --fail-on-regression").code, 0);
    assert_refused(&site.hopmeter("merge before-shards.json"), "made with --shard");
}

#[test]
fn stored_shards_merge_to_the_counts_times_and_money_that_they_did() {
    let site = site();
    let (merged, before) = (site.hopmeter("merge shard-0.json shard-1.json --json").json(), stored("merged"));
    for key in ["requests", "tasks", "latency_ms", "cost", "multipliers", "depths", "channels", "thresholds"] {
        assert_holds(&merged[key], &before[key], key);
    }
    let sweep = site.hopmeter("merge sweep-0.json sweep-1.json --json").json();
    assert_holds(&sweep["variants"], &stored("sweep")["variants"], "variants");
}
