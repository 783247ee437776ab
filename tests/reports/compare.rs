//! What `compare` calls a difference.

use hopmeter::report::compare::{Change, Comparison};

use crate::{
    CHAIN, expect, read,
    support::{assert_near, binary::folder_with, sim},
};

fn queue(seed: u64, work: &str, slots: u32, failing: f64) -> hopmeter::RunResult {
    sim(&format!(
        "seed = {seed}\nload = {{ target = 'a', rate = 80, requests = 5000 }}\n[agents.a]\nslots = {slots}\nprice.input = 1\n\
         steps = [{{ work = {{ exp = '{work}' }}, tokens_in = {{ exp = 1000 }} }}, {{ fail = 'failed', chance = {failing} }}]"
    ))
}

fn verdict(comparison: &Comparison, key: &str) -> Change {
    comparison.differences.iter().find(|found| found.key == key).unwrap().verdict
}

/// One slot at 80% makes neighbouring latencies strongly dependent, which intervals for independent samples miss.
#[test]
fn one_system_on_two_seeds_differs_no_more_often_than_the_confidence_allows() {
    const PAIRS: u64 = 100;
    let mut alarms = std::collections::BTreeMap::<_, u32>::new();
    for pair in 0..PAIRS {
        let [a, b] = [0, 1].map(|side| queue(2 * pair + side, "10ms", 1, 0.05));
        let differences = Comparison::new(["", ""], [&a, &b], 0.0).differences;
        for found in differences.iter().filter(|found| matches!(found.verdict, Change::Better | Change::Worse)) {
            *alarms.entry(found.key).or_default() += 1;
        }
    }
    // At 1% each, more than 5 in 100 has a chance of 0.05%.
    assert!(alarms.values().all(|&count| count <= 5), "{alarms:?}");
}

#[test]
fn a_fifth_more_work_is_found_and_its_noise_is_near_what_theory_gives() {
    let (a, b) = (queue(1, "100ms", 1000, 0.0), queue(2, "120ms", 1000, 0.0));
    let comparison = Comparison::new(["", ""], [&a, &b], 0.05);
    assert!(comparison.regressed);
    assert_eq!(verdict(&comparison, "latency_ms.p50"), Change::Worse);
    assert_eq!(verdict(&comparison, "throughput_per_s"), Change::WithinNoise);
    // An exponential's deviation is its mean. Batches can only widen the interval.
    let theory = 2.576 * 100_f64.hypot(120.0) / 5000_f64.sqrt();
    let mean = comparison.differences.iter().find(|found| found.key == "latency_ms.mean").unwrap();
    assert_near(mean.noise, 1.4 * theory, 0.5 * theory);
    assert!(!Comparison::new(["", ""], [&b, &a], 0.05).regressed);
    assert!(!Comparison::new(["", ""], [&a, &b], 0.5).regressed);
}

#[test]
fn a_few_new_failures_are_a_regression() {
    let (a, b) = (queue(1, "1ms", 1000, 0.0), queue(1, "1ms", 1000, 0.02));
    let comparison = Comparison::new(["", ""], [&a, &b], 0.05);
    assert!(comparison.differences.iter().any(|found| found.key == "success_rate" && found.regression));
}

#[test]
fn an_outage_and_a_dearer_task_are_regressions_and_bursts_or_a_shorter_run_are_not() {
    let run = |seed: u32, load: &str, rest: &str| {
        sim(&format!(
            "seed = {seed}\nload = {{ target = 'a', rate = 50, {load} }}\nagents.a.steps = [{{ work = '2s', tokens_in = 100 }}]\n{rest}"
        ))
    };
    let regressed = |a: &_, b: &_| Comparison::new(["", ""], [a, b], 0.05).regressed;
    let (minute, price) = ("duration = '60s'", "agents.a.price.input = 10");
    let outage = "faults = [{ agent = 'a', from = '20s', to = '23s', outage = 'error' }]";
    assert!(regressed(&run(1, minute, ""), &run(1, minute, outage)));
    assert!(regressed(&run(1, "duration = '3s'", price), &run(2, "duration = '3s'", &price.replace("10", "11"))));
    let [long, short] =
        ["60s", "10s"].map(|length| run(1, &format!("arrivals = 'constant', duration = '{length}'"), ""));
    assert!(!regressed(&long, &short));
    let bursty = |seed| run(seed, "burst = 25, warmup = '2s', duration = '30s'", "");
    assert!((0..100).filter(|pair| regressed(&bursty(2 * pair), &bursty(2 * pair + 1))).count() <= 5);
}

#[test]
fn a_regression_fails_the_job_only_when_asked_and_a_thin_tail_is_not_judged() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    expect(&folder, 0, "sim chain.toml --out a");
    expect(&folder, 0, "sim chain.toml --out b --set agents.back.steps.0.work=350ms");
    expect(&folder, 0, "compare a a --fail-on-regression");
    let shown = expect(&folder, 0, "compare a b --out both --markdown both.md").out;
    assert!(shown.contains("agents.back.steps.0.work") && shown.contains("from 300 ms to 450 ms"), "{shown}");
    assert!(
        read(&folder, "both/compare.html").contains("+50.0%") && read(&folder, "both.md").contains("**regression**")
    );
    let found = expect(&folder, 99, "compare a b --fail-on-regression --json").json();
    let of =
        |key: &str| found["differences"].as_array().unwrap().iter().find(|each| each["key"] == key).unwrap().clone();
    // The slowest of 200 requests is below the true p99 with a chance of 0.99²⁰⁰, or 13%.
    assert_eq!([&of("latency_ms.p50")["verdict"], &of("latency_ms.p99")["verdict"]], ["worse", "unknown"]);
}
