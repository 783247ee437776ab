//! Shards split one schedule, whatever its shape.

use std::collections::BTreeSet;

use crate::{
    processes::{Site, assert_refused, counts, in_seconds, notes},
    support::{assert_near, serve},
};

const MOCKS: &str = "[agents.a]
layers = 2
price = { task = 0.001, input = 3.0, output = 15.0 }
steps = [{ work = '1ms', tokens_in = { uniform = [1, 9000] }, tokens_out = { exp = 200 } }, { fail = 'failed', chance = 0.1 }, { call = 'next' }]";

fn site(load: &str) -> Site {
    let scenario = format!("seed = 3\nload = {{ target = 'a', {load} }}\n{MOCKS}");
    Site::with_files(&[("s.toml", &scenario), ("t.csv", "time_s\n0\n0.1\n0.1\n0.25\n0.3\n0.5\n0.6\n")])
}

#[test]
fn every_shape_of_load_merges_to_the_counts_and_cost_of_the_whole() {
    let shapes = [
        "rate = 200, requests = 101",
        "rate = 200, duration = '1s', warmup = '300ms', burst = 4",
        "rate = 100, duration = '500ms', requests = 5000",
        "rate = 100, duration = '1min', requests = 2",
        "stages = '500ms to 200/s, 300ms at 50/s', arrivals = 'constant'",
        "rate = 200, turns = 3, requests = 50",
        "trace = 't.csv', turns = 2",
        "users = 5, turns = 2, requests = 75",
        "users = 2, requests = 21",
    ];
    std::thread::scope(|scope| {
        for shape in shapes {
            scope.spawn(move || {
                let mut site = site(shape);
                let (merged, whole) = (site.run(3, &[]), site.simulated());
                assert_eq!(counts(&merged), counts(&whole), "{shape}");
                assert_eq!(merged["histograms"]["latency_ms"]["count"], whole["requests"]["completed"], "{shape}");
                assert!(merged["partial"].is_null() && merged["stopped"].is_null(), "{shape}");
            });
        }
    });
}

#[test]
fn shards_that_start_together_have_the_timeline_and_the_window_of_the_whole() {
    let site = site("rate = 200, duration = '1s', warmup = '250ms'");
    let mut shards = site.start_shards(4, &in_seconds(4));
    shards.iter_mut().for_each(|shard| assert_eq!(shard.wait(), 0));
    let [merged, whole] = [site.merge().json(), site.simulated()];
    let offered = |result: &serde_json::Value| {
        result["timeline"]["intervals"].as_array().unwrap()[..8]
            .iter()
            .map(|row| row["offered"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(offered(&merged), offered(&whole));
    assert_eq!((merged["window_s"].as_f64(), merged["merged"]["start_spread_s"].as_f64()), (Some(0.75), Some(0.0)));
}

#[test]
fn the_backlog_is_that_of_the_moment_when_the_last_shard_sends_its_last_request() {
    // Requests are due at 0, 1, 2 and 3 s and take 1.5 s, so two are open at the last one.
    let mut site = Site::new(
        "load = { target = 'a', rate = 1, arrivals = 'constant', requests = 4 }\nagents.a.steps = [{ work = '1500ms' }]",
    );
    assert_eq!(site.run(4, &[])["backlog"], 2);
}

#[test]
fn records_of_all_shards_hold_each_request_once() {
    let site = site("rate = 500, requests = 50");
    let mut numbers = Vec::new();
    for index in 0..3 {
        assert_eq!(site.hopmeter(&format!("run s.toml --shard {index}/3 --records r.csv")).code, 0);
        let records = site.read("r.csv");
        numbers.extend(records.lines().skip(1).map(|row| row.split(',').next().unwrap().parse::<u64>().unwrap()));
    }
    assert_eq!((numbers.len(), numbers.into_iter().collect::<BTreeSet<_>>()), (50, (0..50).collect()));
}

#[test]
fn a_late_shard_says_so_and_its_rate_is_not_added_to_those_it_missed() {
    let site = site("rate = 100, arrivals = 'constant', duration = '500ms'");
    for index in 0..2 {
        site.start(&format!("s{index}"), &format!("run s.toml --shard={index}/2 --start-at=2020-01-01T00:00:00Z"))
            .wait();
    }
    let (late, merged) = (site.result("s1"), site.merge().json());
    assert!(notes(&late).contains("Late") && late["piece"]["role"]["load"]["late_s"].as_f64() > Some(1e8));
    assert!(notes(&merged).contains("apart") && merged["generator"]["reliable"] == false, "{}", notes(&merged));
    assert!(merged["requests"]["offered"] == 50 && merged["throughput_per_s"].as_f64() <= Some(50.0));
}

#[test]
fn a_budget_is_split_and_not_multiplied() {
    let mut site = Site::new(
        "load = { target = 'a', users = 4, duration = '1min', budget = 1.0 }\nagents.a = { price.task = 0.01, steps = [{ work = '1ms' }] }",
    );
    let merged = site.run(4, &[]);
    assert_eq!((merged["stopped"]["cause"].as_str(), merged["tasks"].as_u64()), (Some("budget"), Some(100)));
    assert_near(merged["cost"]["usd"].as_f64(), 1.0, 1e-12);
}

#[test]
fn shards_of_a_bare_load_send_ten_requests_between_them() {
    let (fleet, site) = (serve("agents.a.steps = [{ work = '1ms', tokens_in = 7 }]"), Site::new(""));
    let line = |index| format!("load {} --shard={index}/4", fleet.url());
    let mut shards: Vec<_> = (0..4).map(|index| site.start(&format!("s{index}"), &line(index))).collect();
    shards.iter_mut().for_each(|shard| assert_eq!(shard.wait(), 0));
    let merged = site.merge().json();
    assert_eq!((merged["requests"]["completed"].as_u64(), merged["cost"]["tokens_in"].as_u64()), (Some(10), Some(70)));
    assert_eq!(fleet.stop().tasks, 10);
}

#[test]
fn what_a_copy_in_each_shard_would_multiply_is_refused() {
    let cases = [
        ("", "agents.a.slots = 2", "`slots`"),
        ("", "agents.a.rate_limit = '5/s'", "`rate_limit`"),
        ("", "agents.a.cold_start = '1s'", "`cold_start`"),
        ("", "models.m.limits.requests = '5/s'\nagents.a.steps = [{ model = 'm' }]", "the model `m`"),
        ("", "agents.b = {}\nagents.a.steps = [{ call = 'b', retries = 1, retry_budget = 0.1 }]", "`retry_budget`"),
        (", breaker = { failures = 2 }", "agents.a = {}", "the load's `breaker`"),
        (", max_in_flight = 1", "agents.a = {}", "`max_in_flight`"),
    ];
    for (load, agents, said) in cases {
        let site = Site::new(&format!("load = {{ target = 'a', rate = 100, requests = 1{load} }}\n{agents}"));
        assert_refused(&site.hopmeter("run s.toml --shard 0/2"), said);
        assert_eq!(site.hopmeter("run s.toml --shard 0/1").code, 0, "{said}");
    }
}

#[test]
fn bad_flags_say_what_to_write() {
    let site = site("rate = 1, requests = 1");
    let cases = [
        ("--shard 4/4", "the last of 4 is 3/4"),
        ("--shard 0/0", "1 to 10000"),
        ("--shard 2", "I/N"),
        ("--start-at 12:00", "with its zone"),
        ("--start-at 99999999999999", "more than a day"),
        ("--fleet http://127.0.0.1:1/agents/a", "a host and a port"),
        ("--fleet http://127.0.0.1:1 --records r.csv", "cannot be used with"),
    ];
    cases.into_iter().for_each(|(flags, said)| assert_refused(&site.hopmeter(&format!("run s.toml {flags}")), said));
}

#[test]
fn shards_of_a_load_shorter_than_its_latency_merge_to_its_rate() {
    let site = Site::new(
        "load = { target = 'a', rate = 30, arrivals = 'constant', duration = '1s' }\nagents.a.steps = [{ work = '1500ms' }]",
    );
    for mut shard in site.start_shards(3, &in_seconds(4)) {
        assert_eq!(shard.wait(), 0);
    }
    let merged = site.merge().json();
    assert_near(merged["throughput_per_s"].as_f64(), 30.0, 1.5);
    let batches = |result: &serde_json::Value| {
        let all = result["batches"].as_array().unwrap().iter();
        all.map(|batch| (batch["completed"].clone(), batch["due_s"].clone())).collect::<Vec<_>>()
    };
    assert_eq!((batches(&merged), &merged["unstable"]), (batches(&site.simulated()), &false.into()));
}
