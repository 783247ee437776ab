//! Extreme values, and what fuzzing has found.

use std::ops::ControlFlow;

use hopmeter::{Source, scenario::Analysis, sim::Simulation, study::fit};
use serde_json::{Value, json};

use crate::support::binary::folder_with;

const EVERY_KIND: &str = "
max_hops = 4
faults = [{ agent = 'b', from = '1s', to = '2s', slowdown = 2 }, { agent = 'b', from = '3s', to = '4s', outage = 'freeze' }]
[load]
target = { a = 1 }
stages = [{ ramp_to = 4, duration = '5s' }]
burst = 2
turns = 2
think = '1s'
requests = 8
warmup = '1ms'
drain = '1min'
via = 'poll'
poll_every = '1s'
answer = { uniform = ['1s', '2s'] }
budget = { usd = 100 }
[models.m]
price = { input = 1, output = 1, cached = 1, task = 1 }
first_token = { lognormal = { p50 = '1s', p99 = '2s' } }
tokens_per_s = 50
limits = { requests = 10, tokens = 1000, burst = '1s' }
[agents.a]
slots = 2
queue = 4
network = { normal = { mean = '1ms', sd = '1ms' } }
steps = [
  { model = 'm', context = true, tokens_in = { exp = 10 }, tokens_out = 10 },
  { call = 'b', timeout = '9s', deadline = '20s', hedge = '1s', retries = 1, backoff = '1s', breaker = { cooldown = '1s' } },
  { emit = 2, every = '1ms', bytes = 10 },
]
[agents.b]
rate_limit = { rate = 1, burst = 1 }
cold_start = { time = '1s', idle = '1s' }
dedupe = '1s'
steps = [{ tool = 't', usd = 1, work = { pareto = { min = '1s', alpha = 2 } } }, { interrupt = 'input', chance = 0.5 }]
";

fn leaves(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(keys) => keys.iter().flat_map(|(key, value)| leaves(value, &format!("{path}.{key}"))).collect(),
        Value::Array(items) => (0..).zip(items).flat_map(|(i, value)| leaves(value, &format!("{path}.{i}"))).collect(),
        _ => vec![path.to_owned()],
    }
}

#[test]
fn an_extreme_value_of_any_key_is_refused_or_runs_to_a_sound_result() {
    let extremes =
        ["0", "-1", "nan", "inf", "1e-300", "0.001", "0.01", "1e4", "1e6", "1e9", "1e300", "1ns", "365d", "366d"];
    let (clean, mut ran) = (Source::parse("s.toml", EVERY_KIND).unwrap(), 0);
    for path in leaves(&clean.redacted(), "") {
        for value in extremes {
            let mut source = clean.clone();
            source.set("--set", &path, value).unwrap();
            let Ok(plan) = source.compile() else { continue };
            println!("{path} = {value}");
            assert!(Analysis::new(&plan).tasks >= 1.0);
            let result = Simulation::new(&plan).run(|_| ControlFlow::Break(()));
            assert_eq!(result.requests.outcomes.total(), result.requests.offered);
            ran += 1;
        }
    }
    assert!(ran > 100, "only {ran} were taken");
}

#[test]
fn fit_refuses_spans_that_would_make_no_valid_scenario() {
    let end = 1_800_000_000_000_000_000_u64;
    let no_start = json!({ "spans": [{ "spanId": "1", "endTimeUnixNano": end }] });
    let no_task = json!({ "processes": { "p": { "serviceName": "hopmeter" } }, "spans": [{ "processID": "p" }] });
    for (spans, cause) in [(no_start, "start time"), (no_task, "no span is a whole task")] {
        let folder = folder_with(&[("spans.json", &spans.to_string())]);
        let diagnostic = fit(&[folder.path().join("spans.json")], &Vec::new()).unwrap_err();
        assert!(diagnostic.to_string().contains(cause), "{diagnostic}");
    }
}
