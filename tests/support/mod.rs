//! What the test binaries share. Each uses only some of it.
#![allow(dead_code)]

pub mod binary;
pub mod random;
pub mod stub;

use std::ops::ControlFlow;

use hopmeter::{Fleet, Options, Plan, RunResult, Source, live::Probe, simulate};

pub fn plan(scenario: &str) -> Plan {
    Source::parse("test.toml", scenario)
        .and_then(|source| source.compile())
        .unwrap_or_else(|problems| panic!("{problems}\n{scenario}"))
}

pub fn sim(scenario: &str) -> RunResult {
    simulate(&plan(scenario))
}

pub fn run_with(scenario: &str, options: &Options) -> RunResult {
    Fleet::run(plan(scenario), options).unwrap().wait(|_| ControlFlow::Continue(()))
}

pub fn run(scenario: &str) -> RunResult {
    run_with(scenario, &Options::default())
}

/// A scenario that sends load to one real agent. `load` and `agent` are extra lines of TOML.
pub fn aimed_at(url: &str, load: &str, agent: &str) -> String {
    let has = |key: &str| load.lines().any(|line| line.trim_start().starts_with(key));
    let pace = if has("rate") || has("users") { "" } else { "users = 1" };
    let end = if has("requests") || has("duration") { "" } else { "requests = 1" };
    format!("[load]\ntarget = 'real'\n{pace}\n{end}\n{load}\n[agents.real]\nurl = '{url}'\n{agent}")
}

pub fn load(url: &str, keys: &str) -> RunResult {
    run(&aimed_at(url, keys, ""))
}

pub fn probe(url: &str, load: &str, agent: &str) -> Probe {
    Probe::connect(&plan(&aimed_at(url, load, agent))).unwrap()
}

/// Serves mocks that may post webhooks to loopback.
pub fn serve(scenario: &str) -> Fleet {
    Fleet::serve(plan(scenario), &Options { allow_webhooks: vec!["127.0.0.1".to_owned()], ..Options::default() })
        .unwrap()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The ways to name each dialect in a call.
pub const DIALECTS: [&str; 4] = ["binding = 'jsonrpc'", "binding = 'rest'", "binding = 'grpc'", "protocol = '0.3'"];
pub const CHANNELS: [&str; 4] = ["blocking", "stream", "poll", "push"];

#[track_caller]
pub fn assert_near(found: impl Into<Option<f64>>, wanted: f64, slack: f64) {
    let found = found.into().expect("the figure is unknown");
    assert!((found - wanted).abs() <= slack, "found {found}, wanted {wanted} ± {slack}");
}

/// Waits for something that should soon be so.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !holds() {
        assert!(started.elapsed().as_secs() < 60, "never saw that {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
