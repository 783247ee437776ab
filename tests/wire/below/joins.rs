//! Whose a model call is, and the figures that follow from that.

use serde_json::json;

use super::{Agent, asking, post};
use crate::support::{
    assert_near,
    binary::{folder_with, hopmeter},
    stub::{pause, rpc, saying, task, with},
};

/// Each call costs $1.
const MODEL: &str = "[models.default]\nfirst_token = '150ms'\ntokens_in = 0\ntokens_out = 1\nprice.output = 1000000";

fn call_model(base: &str, agent: &str, text: &str) {
    assert_eq!(post(&format!("{base}/llm/{agent}/v1/chat/completions"), &asking(text)).status(), 200);
}

#[test]
fn tags_join_a_chains_calls_under_load_with_no_trace_header() {
    let first = Agent::new(|base, text, call| {
        call_model(base, "a", text);
        rpc(&format!("{base}/agents/b"), "SendMessage", &saying(text), &[]);
        (call.number % 4 == 0).then(|| task("FAILED"))
    });
    let second = Agent::on(first.port, |base, text, _| {
        call_model(base, "b", text);
        pause(100);
        call_model(base, "b", text);
        None
    });
    let result = first.run("users = 8, requests = 24", &format!("agents.b.url = '{}'\n{MODEL}", second.stub.url));
    let (cost, multipliers) = (result.cost, result.multipliers);
    assert_eq!((cost.bill.usd, cost.wasted_usd, cost.unattributed_usd), (Some(72.0), Some(18.0), Some(0.0)));
    assert_eq!((multipliers.calls, multipliers.cost, multipliers.tokens), (Some(2.0), Some(3.0), Some(3.0)));
    assert_eq!((result.agents["b"].model_calls, result.depths[1].row.bill.usd), (Some(48), Some(48.0)));
    // Its latency is its overhead and two calls, however late the machine is.
    let (b, call_ms) = (&result.agents["b"], result.models["default"].latency_ms.mean.unwrap());
    let overhead = b.overhead_ms.unwrap();
    assert!(overhead.p50 >= Some(100.0) && multipliers.latency > Some(1.0));
    assert_near(overhead.mean, b.row.latency_ms.mean.unwrap() - 2.0 * call_ms, 15.0);
}

#[test]
fn calls_that_cannot_be_joined_are_in_the_totals_and_keep_their_share_of_the_warm_up() {
    let agent = Agent::new(|base, _, _| {
        for _ in 0..6 {
            call_model(base, "a", "no tag");
        }
        call_model(base, "b", "no tag");
        None
    });
    let unseen = Agent::on(agent.port, |_, _, _| None);
    // Half of the calls after the warm-up are of its requests, which would double the cost of one.
    let load = "rate = 100, arrivals = 'constant', warmup = '1s', duration = '1.5s'";
    let result = agent.run(load, &format!("agents.b.url = '{}'\n{MODEL}", unseen.stub.url));
    assert_near(result.cost.usd_per_completed, 7.0, 0.1);
    assert_near(result.multipliers.cost, 7.0 / 6.0, 0.01);
    assert!(result.cost.unattributed_usd > Some(0.9 * result.cost.bill.usd.unwrap()) && !result.cost.bill.usd_partial);
    assert_eq!((result.multipliers.calls, result.agents["a"].overhead_ms), (None, None));
    // 100 requests of the warm-up and 50 after it.
    assert!(result.notes.iter().any(|note| note.contains("the run spent $1,050")), "{:?}", result.notes);
}

#[test]
fn the_mean_overhead_needs_no_join() {
    let agent = Agent::new(|base, _, _| {
        pause(100);
        call_model(base, "a", "no tag");
        None
    });
    let result = agent.run("users = 6, requests = 30", MODEL);
    let overhead = result.agents["a"].overhead_ms.unwrap();
    assert_near(
        overhead.mean,
        result.latency_ms.mean.unwrap() - result.models["default"].latency_ms.mean.unwrap(),
        15.0,
    );
    assert_eq!(overhead.p99, None);
}

#[test]
fn reported_usage_is_never_added_to_metered_usage() {
    let agent = Agent::new(|base, text, call| {
        // The first task has reported before any model call is seen.
        if call.number > 0 {
            call_model(base, "a", text);
        }
        Some(with(task("COMPLETED"), "task.metadata.usage", json!({ "input_tokens": 7000, "output_tokens": 700 })))
    });
    let result = agent
        .run("users = 1, requests = 4", &format!("agents.a.price = {{ input = 1, output = 1, task = 0.25 }}\n{MODEL}"));
    let bill = result.cost.bill;
    assert_eq!((bill.usd, bill.tokens_in, bill.tokens_out, bill.usd_partial), (Some(4.0), Some(0), Some(3), false));
    assert_eq!(
        (result.agents["a"].usage_source, result.cost.wasted_usd),
        (Some(hopmeter::result::UsageSource::Model), Some(0.0))
    );
}

#[test]
fn shards_that_share_one_endpoint_merge_to_its_bill() {
    use crate::support::binary::{folder_with, hopmeter};
    let agent = Agent::new(|base, _, _| {
        post(&format!("{base}/llm/a/v1/chat/completions"), &asking("x"));
        None
    });
    let scenario =
        format!("load = {{ target = 'a', users = 2, requests = 6 }}\nagents.a.url = '{}'\n{MODEL}", agent.stub.url);
    let (folder, port) = (folder_with(&[("s.toml", &scenario)]), agent.port.to_string());
    for shard in ["0", "1"] {
        let ran = hopmeter(
            folder.path(),
            &["run", "s.toml", "--shard", &format!("{shard}/2"), "--port", &port, "--out", shard],
        );
        assert_eq!(ran.code, 0, "{}", ran.err);
    }
    let merged = hopmeter(
        folder.path(),
        &["merge", "0/result.json", "1/result.json", "--json", "--threshold", "models.default.calls == 6"],
    )
    .json();
    let found = [
        &merged["cost"]["usd"],
        &merged["agents"]["a"]["model_calls"],
        &merged["agents"]["a"]["usage_source"],
        &merged["thresholds"][0]["passed"],
    ];
    assert_eq!(json!(found), json!([6.0, 6, "model", true]));
}

#[test]
fn a_fit_keeps_the_hops_that_were_not_joined_and_the_loop_of_a_task_that_completes() {
    let first = Agent::new(|base, _, call| {
        post(&format!("{base}/llm/a/v1/embeddings"), &json!({ "model": "m", "input": "x" }));
        rpc(&format!("{base}/agents/b"), "SendMessage", &saying("x"), &[]);
        call_model(base, "a", "x");
        if call.number % 4 > 0 {
            return Some(task("FAILED"));
        }
        call_model(base, "a", "x");
        None
    });
    let second = Agent::on(first.port, |_, _, _| None);
    let provider = crate::support::stub::Stub::server(|call| {
        pause(30);
        let written = if call.heard.json()["input"].is_null() { 500 } else { 0 };
        call.json(&json!({ "usage": { "prompt_tokens": 10, "completion_tokens": written } }));
    });
    let rest = format!(
        "agents.b.url = '{}'\nmodels.default = {{ url = '{}', price.input = 1 }}",
        second.stub.url, provider.url
    );
    // The budget sends the first request alone, so that one is joined.
    let result = first.run("users = 8, requests = 24, budget = '9000000 tokens'", &rest);
    assert!(result.cost.wasted_partial && result.agents["a"].callees["b"] < 24);
    let folder = folder_with(&[("result.json", &serde_json::to_string(&result).unwrap())]);
    let fitted: toml::Value = toml::from_str(&hopmeter(folder.path(), &["fit", "result.json"]).out).unwrap();
    let model = &fitted["models"]["default"];
    assert_eq!((model["tokens_out"].as_integer(), model["tool_rounds"].as_integer()), (Some(500), Some(1)));
    let steps = fitted["agents"]["a"]["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step.get("call").is_some()), "{steps:?}");
}
