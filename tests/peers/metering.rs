//! Four real frameworks, started by hopmeter on its mock model, its taps and its receiver of spans.

use serde_json::{Value, json};

use crate::{
    frameworks::{Model, USD_A_TASK},
    sdk::in_project,
    support::{
        assert_near,
        binary::{folder_with, hopmeter},
        free_port, sim,
        stub::try_http,
    },
};

const PRICE: &str = "price = { input = 3, output = 15, cached = 0.3 }";

fn command(framework: &str, port: u16, flags: &[&str]) -> Vec<String> {
    let path = |path: String| in_project(&path).display().to_string();
    let start =
        [format!("target/peers/{framework}/bin/python"), format!("tests/peers/frameworks/{framework}_agent.py")]
            .map(path);
    let flags = flags.iter().map(|&flag| flag.to_owned());
    start.into_iter().chain(["--port".to_owned(), port.to_string()]).chain(flags).collect()
}

#[test]
#[ignore = "needs the frameworks"]
fn each_framework_runs_on_the_mock_model_in_one_command() {
    for framework in ["adk", "strands", "pydantic", "maf"] {
        let port = free_port();
        let (url, words) = (format!("http://127.0.0.1:{port}"), command(framework, port, &[]));
        let flags = ["load", &url, "--users", "2", "--requests", "2", "--json", "--model", "mock", "--"];
        let ran = hopmeter(
            folder_with(&[]).path(),
            &flags.into_iter().chain(words.iter().map(String::as_str)).collect::<Vec<_>>(),
        );
        let (result, case) = (ran.json(), format!("{framework}: {}", ran.err));
        let agent = &result["agents"]["target"];
        let counts =
            [&result["requests"]["completed"], &agent["model_calls"], &agent["tokens_out"], &agent["usage_source"]];
        assert_eq!(json!(counts), json!([2, 4, 400, "model"]), "{case}");
        assert!(
            agent["overhead_ms"]["p50"].is_number() && agent["process"]["peak_memory_mb"].as_f64() > Some(20.0),
            "{case}"
        );
        assert!(try_http(&url, "GET", &[], b"").is_none(), "{framework} still runs");
    }
}

/// MAF → ADK → Strands, with no trace headers. Each calls the next directly, or through its tap.
fn chain(load: &str, models: &str, flags: &[&str], has_taps: bool) -> String {
    let (names, ports) = (["maf", "adk", "strands"], [(); 3].map(|()| free_port()));
    let mut scenario = format!("load = {{ target = 'maf', {load} }}\n{models}\n");
    for (place, name) in names.into_iter().enumerate() {
        let callee = names.get(place + 1).map(|callee| match has_taps {
            true => format!("{{hopmeter}}/agents/{callee}"),
            false => format!("http://127.0.0.1:{}", ports[place + 1]),
        });
        let delegate: Vec<_> = callee.iter().flat_map(|address| ["--delegate", address]).collect();
        let words = command(name, ports[place], &[flags, &delegate].concat());
        scenario += &format!("[agents.{name}]\nurl = 'http://127.0.0.1:{}'\ncommand = {words:?}\n", ports[place]);
    }
    scenario
}

/// Returns the result, and the folder that it is in.
fn start(scenario: &str) -> (Value, tempfile::TempDir) {
    let folder = folder_with(&[("chain.toml", scenario)]);
    (hopmeter(folder.path(), &["run", "chain.toml", "--start", "--json", "--out", "out"]).json(), folder)
}

#[track_caller]
fn assert_true_bill(result: &Value, truth: &Value, source: &str) {
    let cost = &result["cost"];
    assert_eq!(
        json!([cost["tokens_in"], cost["tokens_cached"], cost["tokens_out"]]),
        json!([truth["in"], truth["cached"], truth["out"]]),
        "{}",
        result["notes"]
    );
    assert_near(cost["usd"].as_f64(), truth["usd"].as_f64().unwrap(), 1e-9);
    assert_near(cost["usd_per_completed"].as_f64(), 3.0 * USD_A_TASK, 1e-9);
    assert_near(result["multipliers"]["cost"].as_f64(), 3.0, 1e-9);
    assert_eq!(cost["usd_partial"], false);
    assert!(result["agents"].as_object().unwrap().values().all(|agent| agent["usage_source"] == source));
}

#[test]
#[ignore = "needs the frameworks"]
fn a_chain_costs_what_its_provider_says_through_model_taps_and_in_a_fit() {
    let provider = Model::start();
    let tap = format!("[models.default]\nurl = '{}'\n{PRICE}", provider.url());
    let (result, _) = start(&chain("users = 3, requests = 9", &tap, &[], false));
    assert_true_bill(&result, &provider.take_truth()["total"], "model");

    // The agents send their spans too, and ADK reports some of its usage besides.
    let (result, folder) = start(&chain("users = 1, requests = 4", &tap, &["--otlp"], true));
    assert_true_bill(&result, &provider.take_truth()["total"], "model");
    assert_eq!(
        json!([result["multipliers"]["calls"], result["cost"]["unattributed_usd"], result["cost"]["wasted_usd"]]),
        json!([3.0, 0.0, 0.0])
    );
    let fit = hopmeter(folder.path(), &["fit", "out/result.json"]);
    let fitted = sim(&fit.out.replace("requests = 4", "requests = 2000"));
    assert_near(fitted.cost.usd_per_completed, 3.0 * USD_A_TASK, 1e-6);
    assert_eq!((fitted.depths.len(), fitted.multipliers.calls), (3, Some(3.0)), "{}", fit.out);
    // The first request waits for the frameworks to load, which a fit leaves out.
    let [mean_ms, first_ms] = ["mean", "max"].map(|key| result["latency_ms"][key].as_f64().unwrap());
    let warm_ms = (4.0 * mean_ms - first_ms) / 3.0;
    assert_near(fitted.latency_ms.mean, warm_ms, 0.2 * warm_ms);
}

#[test]
#[ignore = "needs the frameworks"]
fn a_chain_costs_the_same_by_its_spans_alone() {
    let provider = Model::start();
    let (url, priced) = (format!("{}/v1", provider.url()), format!("[models.all]\nmatch = '.'\n{PRICE}"));
    let (result, folder) = start(&chain("users = 2, requests = 4", &priced, &["--otlp", "--model-url", &url], true));
    let truth = &provider.take_truth()["total"];
    assert_true_bill(&result, truth, "spans");
    let stored = std::fs::read_to_string(folder.path().join("out/spans.jsonl")).unwrap();
    assert!(
        ["short sentence", "seen on foot", "Plan the trip", "is sunny"].iter().all(|words| !stored.contains(words))
    );
    let fitted = sim(&hopmeter(folder.path(), &["fit", "out/spans.jsonl"]).out);
    assert_near(
        fitted.cost.bill.tokens_in.unwrap() as f64 / fitted.requests.offered as f64,
        truth["in"].as_f64().unwrap() / 4.0,
        0.5,
    );
}

#[test]
#[ignore = "needs the frameworks"]
fn a_capped_providers_attempts_and_429s_are_counted_as_it_counts_them() {
    let (provider, port) = (Model::start(), free_port());
    try_http(&format!("{}/reset", provider.url()), "POST", &[], br#"{"rps": 4}"#).unwrap();
    let (result, _) = start(&format!(
        "load = {{ target = 'maf', rate = 8, requests = 32 }}\n[models.default]\nurl = '{}'\n{PRICE}
         [agents.maf]\nurl = 'http://127.0.0.1:{port}'\ncommand = {:?}",
        provider.url(),
        command("maf", port, &[])
    ));
    let (model, truth) = (&result["models"]["default"], &provider.take_truth()["total"]);
    assert_eq!(
        json!([model["attempts"], model["rate_limited"], model["calls"]]),
        json!([truth["attempts"], truth["429s"], truth["calls"]])
    );
    assert!(truth["429s"].as_u64() > Some(0));
    assert_near(result["cost"]["usd"].as_f64(), truth["usd"].as_f64().unwrap(), 1e-9);
}
