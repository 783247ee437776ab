//! What `merge` takes, refuses and says.

use std::{fs::File, process::Stdio};

use serde_json::Value;

use crate::{
    processes::{Site, assert_refused},
    support::{
        assert_near,
        binary::{Ran, command},
    },
};

/// Even requests are quick and odd ones slow, so two shards have latencies with nothing in common.
const UNEVEN: &str = "thresholds = ['requests.completed == 20']
load = { target = 'a', rate = 100, requests = 20, text = ['quick', 'slow'] }
agents.a = { price.task = 0.1, rules = [{ text = 'slow', steps = [{ work = '600ms' }] }] }";

fn two_shards() -> Site {
    let mut site = Site::new(UNEVEN);
    site.run(2, &[]);
    site
}

#[test]
fn percentiles_and_thresholds_are_those_of_all_requests() {
    let site = two_shards();
    let (ran, [quick, slow]) = (site.merge(), ["s0", "s1"].map(|name| site.result(name)["latency_ms"].clone()));
    let (merged, ms) = (ran.json()["latency_ms"].clone(), |value: &Value| value.as_f64().unwrap());
    // Of ten quick and ten slow, the tenth is the slowest quick one.
    assert_near(ms(&merged["p50"]), ms(&quick["max"]), ms(&quick["max"]) / 500.0 + 0.001);
    assert_near(ms(&merged["mean"]), f64::midpoint(ms(&quick["mean"]), ms(&slow["mean"])), 1e-9);
    assert_eq!((&merged["max"], ran.code), (&slow["max"], 0));
    assert_eq!(site.hopmeter("merge s0.json s1.json --threshold=latency_ms.p90<500ms").code, 99);
    assert_eq!(site.hopmeter("merge --json s1.json s0.json").out, site.hopmeter("merge --json s0.json s1.json").out);

    let log = ["s1.log", "s1.json", "s0.json", "s0.log"].map(|name| site.read(name)).concat();
    std::fs::write(site.path().join("pods.txt"), log).unwrap();
    let input = Stdio::from(File::open(site.path().join("pods.txt")).unwrap());
    let piped: Ran = command(site.path(), &["merge", "-", "--json"]).stdin(input).output().unwrap().into();
    assert_eq!(piped.out, ran.out);
}

#[test]
fn a_partial_result_says_so_in_every_report_and_passes_no_gate() {
    let site = two_shards();
    std::fs::create_dir(site.path().join("killed")).unwrap();
    let ran = site.hopmeter("merge s0.json killed --out=half --threshold=tasks>0");
    assert!(
        ran.code == 1 && ran.out.contains("Shard 1/2 is missing") && ran.out.contains("at least $1.00"),
        "{}",
        ran.out
    );
    assert!(!ran.out.contains("pass "), "{}", ran.out);
    for result in ["half", "s0.json"] {
        let said = |flag: &str| site.hopmeter(&format!("report {result} {flag}")).out;
        assert!(said("--markdown=-").starts_with("### Partial result"), "{result}");
        assert!(
            said("--junit=-").contains("<failure")
                && said("--csv-file=-").lines().next().unwrap().ends_with(",partial")
        );
        assert!(
            said("--out=page --force").to_lowercase().contains("partial")
                && site.read("page/report.html").contains("Partial result")
        );
        assert_refused(&site.hopmeter(&format!("compare s1.json {result} --fail-on-regression")), "partial");
    }
}

#[test]
fn results_that_do_not_belong_together_are_refused() {
    let site = two_shards();
    site.hopmeter("run s.toml --shard=1/2 --set=load.rate=200 --out=faster");
    site.hopmeter("run s.toml --shard=1/3 --out=third");
    site.hopmeter("sweep s.toml --vary=seed=1,2 --shard=1/2 --out=sweep");
    site.hopmeter("merge s0.json s1.json --out=merged");
    let mut damaged = site.result("s1");
    damaged["piece"]["books"]["ledger"]["offered"] = 1.into();
    std::fs::write(site.path().join("damaged.json"), damaged.to_string()).unwrap();
    let cases = [
        ("s0.json", "shard 0/2 is there twice"),
        ("faster", "`load.rate` is 100 in one and 200 in the other"),
        ("third", "one of 3 shards"),
        ("sweep", "one kind at a time"),
        ("merged", "not the result of a shard"),
        ("damaged.json", "damaged.json is damaged"),
        ("absent.json", "can't read absent.json"),
    ];
    cases.into_iter().for_each(|(other, said)| assert_refused(&site.hopmeter(&format!("merge s0.json {other}")), said));
}

#[test]
fn shards_that_read_different_data_under_one_name_are_refused() {
    let site = Site::new("load = { target = 'a', trace = 't.csv' }\nagents.a = {}");
    for (index, trace) in ["time_s\n0\n0.01\n", "time_s\n0\n0.02\n"].into_iter().enumerate() {
        std::fs::write(site.path().join("t.csv"), trace).unwrap();
        site.start(&format!("s{index}"), &format!("run s.toml --shard={index}/2")).wait();
    }
    assert_refused(&site.merge(), "data files");
}

#[test]
fn shards_that_saved_no_pace_and_counted_nothing_as_unfinished_still_merge() {
    let mut site = Site::new(
        "load = { target = 'a', rate = 100, requests = 20 }\nagents.a.steps = [{ fail = 'hang', chance = 0.3 }]",
    );
    let whole = site.run(2, &[]);
    for name in ["s0", "s1"] {
        let mut shard = site.result(name);
        let ledger = &mut shard["piece"]["books"]["ledger"];
        for key in ["pace", "cohorts", "stalls"] {
            ledger.as_object_mut().unwrap().remove(key).unwrap();
        }
        ledger["window"].as_object_mut().unwrap().remove("is_timed").unwrap();
        ledger["requests"]["unfinished"] = 0.into();
        ledger["agents"][0]["outcomes"]["unfinished"] = 0.into();
        std::fs::write(site.path().join(format!("{name}.json")), shard.to_string()).unwrap();
    }
    let merged = site.merge().json();
    assert!(whole["requests"]["unfinished"].as_u64() > Some(0) && merged["throughput_per_s"].as_f64() > Some(0.0));
    assert_eq!((&merged["requests"], &merged["agents"]), (&whole["requests"], &whole["agents"]));
}
