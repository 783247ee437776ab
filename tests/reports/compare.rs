//! What `compare` calls a difference.

use hopmeter::{
    RunResult,
    report::compare::{Change, Comparison, Conclusion},
};

use crate::{
    CHAIN, expect, read,
    support::{assert_near, binary::folder_with, sim},
};

fn queue(seed: u64, work: &str, slots: u32, failing: f64) -> RunResult {
    sim(&format!(
        "seed = {seed}\nload = {{ target = 'a', rate = 80, requests = 5000 }}\n[agents.a]\nslots = {slots}\nprice.input = 1\n\
         steps = [{{ work = {{ exp = '{work}' }}, tokens_in = {{ exp = 1000 }} }}, {{ fail = 'failed', chance = {failing} }}]"
    ))
}

fn compared(a: &RunResult, b: &RunResult) -> Comparison {
    Comparison::new(["", ""], [a, b], 0.05)
}

fn regressed(a: &RunResult, b: &RunResult, tolerance: f64) -> bool {
    Comparison::new(["", ""], [a, b], tolerance).verdict == Conclusion::Regression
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
    assert_eq!(comparison.regressed, Some(true));
    assert_eq!(verdict(&comparison, "latency_ms.p50"), Change::Worse);
    assert_eq!(verdict(&comparison, "throughput_per_s"), Change::WithinNoise);
    // An exponential's deviation is its mean. With no queue, nothing widens the interval.
    let theory = 2.8 * 100_f64.hypot(120.0) / 5000_f64.sqrt();
    let mean = comparison.differences.iter().find(|found| found.key == "latency_ms.mean").unwrap();
    assert_near(mean.noise, theory, 0.1 * theory);
    assert!(!regressed(&b, &a, 0.05));
    assert!(!regressed(&a, &b, 0.5));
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
    let regressed = |a: &_, b: &_| regressed(a, b, 0.05);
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

/// Each run's work has the same distribution, so all that a timeout takes from the latencies is the slow requests.
#[test]
fn a_run_is_neither_rewarded_nor_protected_for_its_survivors() {
    let run = |seed: u64, work: &str, timeout: &str| {
        sim(&format!(
            "seed = {seed}\nload = {{ target = 'a', rate = 20, requests = 3000, timeout = '{timeout}' }}\n\
             agents.a.steps = [{{ work = {{ exp = '{work}' }} }}]"
        ))
    };
    for (seed, timeout) in (0..).zip(["100ms", "500ms", "1s", "3s"]) {
        let (few, all) = (run(seed, "1s", timeout), run(100 + seed, "1s", "1h"));
        let cure = compared(&few, &all);
        assert!(cure.verdict != Conclusion::Regression, "{timeout}");
        assert!(cure.for_terminal().contains("success rate went from"));
        let effect = compared(&all, &few);
        assert!(effect.differences[0].regression && effect.for_terminal().contains("worse than A: success rate"));
        assert!(effect.differences.iter().all(|found| found.verdict != Change::Better), "{timeout}");
    }
    // Completing 5% more doesn't excuse being twice as slow.
    assert!(regressed(&run(1, "1s", "3s"), &run(2, "2s", "1h"), 0.05));
}

#[test]
fn a_tail_that_doubles_only_during_a_fault_is_found() {
    let run = |seed: u64, slots: u32| {
        sim(&format!(
            "seed = {seed}\nload = {{ target = 'a', rate = 30, duration = '200s' }}\n\
             agents.a = {{ slots = {slots}, steps = [{{ work = {{ exp = '1s' }} }}] }}\n\
             faults = [{{ agent = 'a', from = '60s', to = '90s', slowdown = 3 }}]"
        ))
    };
    for seed in 0..10 {
        assert!(regressed(&run(seed, 500), &run(100 + seed, 45), 0.05), "{seed}");
    }
}

#[test]
fn a_threshold_that_newly_fails_is_a_regression_within_the_tolerance_too() {
    let run = |work: u32, limit: &str| {
        sim(&format!(
            "thresholds = [{limit}]\nload = {{ target = 'a', rate = 10, requests = 2000 }}\nagents.a.steps = [{{ work = '{work}ms' }}]"
        ))
    };
    let limit = "'latency_ms.p99 < 1s'";
    for a in [run(990, limit), run(990, "")] {
        let comparison = compared(&a, &run(1010, limit));
        assert!(comparison.regressed == Some(true) && comparison.for_terminal().contains("p99 < 1s” now fails"));
    }
    assert_eq!(compared(&run(1005, limit), &run(1010, limit)).verdict, Conclusion::NoRegression);
}

#[test]
fn runs_that_cannot_tell_never_read_as_no_regression() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    expect(&folder, 0, "sim chain.toml --out a --set load.requests=10");
    let shown = expect(&folder, 0, "compare a a --fail-on-regression --out both --markdown both.md").out;
    for text in [shown, read(&folder, "both.md"), read(&folder, "both/compare.html")] {
        assert!(text.contains("Can't tell") && !text.contains("No regression"), "{text}");
    }
    let found = expect(&folder, 99, "compare a a --fail-on-inconclusive --json").json();
    assert!(found["verdict"] == "inconclusive" && found["regressed"].is_null());
    expect(&folder, 0, "sim chain.toml --out b --set load.requests=2000");
    assert!(expect(&folder, 0, "compare b b --fail-on-inconclusive").out.contains("No regression"));
}

#[test]
fn a_lower_bound_can_prove_a_rise_but_no_improvement() {
    let run = |tokens: u32, partial: bool| {
        let mut run =
            sim(&CHAIN.replace("200,", "2000,").replace("tokens_in = 1000", &format!("tokens_in = {tokens}")));
        (run.cost.bill.usd_partial, run.cost.bill.tokens_partial) = (partial, partial);
        run
    };
    for (a, b, wanted) in [
        (run(1000, false), run(100, false), (Change::Better, Conclusion::NoRegression)),
        (run(1000, false), run(100, true), (Change::Unknown, Conclusion::Inconclusive)),
        (run(1000, true), run(100, true), (Change::Unknown, Conclusion::Inconclusive)),
        (run(1000, true), run(5000, false), (Change::Unknown, Conclusion::Inconclusive)),
        (run(1000, false), run(5000, true), (Change::Worse, Conclusion::Regression)),
    ] {
        let comparison = compared(&a, &b);
        for key in ["cost.usd_per_completed", "cost.tokens_per_completed"] {
            assert_eq!((verdict(&comparison, key), comparison.verdict), wanted, "{key}");
        }
    }
}

#[test]
fn failures_that_turn_into_slow_successes_are_no_regression() {
    let with = |seed, otherwise: &str| {
        sim(&format!(
            "seed = {seed}\nload = {{ target = 'a', rate = 20, duration = '200s' }}
             agents.a.steps = [{{ work = '100ms' }}, {{ {otherwise}, chance = 0.2 }}]"
        ))
    };
    for seed in 0..10 {
        assert!(!regressed(&with(seed, "fail = 'failed'"), &with(seed + 10, "work = '900ms'"), 0.05), "{seed}");
    }
}

#[test]
fn a_breakers_own_outages_are_noise() {
    let run = |seed| {
        sim(&format!(
            "seed = {seed}\nload = {{ target = 'a', rate = 20, duration = '200s' }}
             agents.a.steps = [{{ call = 'b', breaker = {{ failures = 5, cooldown = '10s' }} }}]
             agents.b.steps = [{{ work = '100ms' }}, {{ fail = 'failed', chance = 0.3 }}]"
        ))
    };
    let alarms = (0..100).filter(|pair| regressed(&run(2 * pair), &run(2 * pair + 1), 0.05)).count();
    assert!(alarms <= 2, "{alarms} of 100");
}

#[test]
fn a_rare_dear_or_slow_request_raises_no_alarm() {
    for price in ["", "price.output = 1,"] {
        let run = |seed| {
            sim(&format!(
                "seed = {seed}\nload = {{ target = 'a', rate = 5, requests = 200 }}
                 agents.a = {{ {price} steps = [{{ work = '1s', tokens_out = 10 }}, {{ chance = 0.004, work = '10h', tokens_out = 300000 }}] }}"
            ))
        };
        let runs: Vec<_> = (0..40).map(run).collect();
        assert_eq!(runs.windows(2).filter(|pair| regressed(&pair[0], &pair[1], 0.05)).count(), 0);
    }
}
