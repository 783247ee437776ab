//! Records, traces and metrics.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::{
    CHAIN, csv_rows, expect, read,
    support::{
        assert_near,
        binary::{command, folder_with},
        free_port, serve, sim,
        stub::{self, Stub},
    },
};

fn spans<'a>(batches: impl IntoIterator<Item = &'a str>) -> Vec<Value> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let resources =
        batches.into_iter().flat_map(|batch| list(&serde_json::from_str::<Value>(batch).unwrap()["resourceSpans"]));
    resources.flat_map(|resource| list(&resource["scopeSpans"][0]["spans"])).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn records_have_every_request_and_add_up_to_the_result() {
    let folder = folder_with(&[("research.toml", include_str!("research.toml"))]);
    let changes = "--set load.duration=30s --set load.warmup=5s --set agents.researcher.steps.2.chance=0.4";
    let result = expect(&folder, 99, &format!("sim research.toml {changes} --json --records a.csv --sample 1%")).json();
    let rows = csv_rows(&read(&folder, "a.csv"));
    assert_eq!(rows.len(), result["requests"]["offered"]);
    assert_eq!(rows.iter().filter(|row| row["outcome"] == "failed").count(), result["requests"]["failed"]);
    let sum = |column: &str| rows.iter().map(|row| row[column].parse::<f64>().unwrap()).sum::<f64>();
    for (column, key) in [
        ("tasks", "/tasks"),
        ("retries", "/attempts/retries"),
        ("usd", "/cost/usd"),
        ("wasted_usd", "/cost/wasted_usd"),
        ("tokens_out", "/cost/tokens_out"),
    ] {
        assert_near(result.pointer(key).unwrap().as_f64(), sum(column), 1e-6);
    }
    assert_near(result["latency_all_ms"]["mean"].as_f64(), sum("latency_ms") / rows.len() as f64, 1e-6);
}

#[test]
fn a_sample_is_of_whole_traces() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    for also in ["", " --records a.csv"] {
        expect(&folder, 0, &format!("sim chain.toml --set load.requests=4000 --traces a.jsonl --sample 25%{also}"));
        let spans = spans(read(&folder, "a.jsonl").lines());
        let ids: BTreeSet<_> = spans.iter().map(|span| (text(&span["traceId"]), text(&span["spanId"]))).collect();
        let has_parent =
            |span: &&Value| span["parentSpanId"].as_str().is_some_and(|id| ids.contains(&(text(&span["traceId"]), id)));
        let traces = ids.iter().map(|(trace, _)| trace).collect::<BTreeSet<_>>().len();
        assert_near(traces as f64, 1000.0, 4.0 * (4000.0 * 0.25 * 0.75_f64).sqrt());
        assert_eq!((ids.len(), spans.iter().filter(has_parent).count()), (4 * traces, 3 * traces));
    }
}

#[test]
fn fit_recovers_the_scenario_from_its_own_traces() {
    let drawn = CHAIN.replace("\"200ms\"", "{ exp = '200ms' }").replace("requests = 200", "requests = 4000");
    let folder = folder_with(&[("chain.toml", &drawn)]);
    expect(&folder, 0, "sim chain.toml --traces a.jsonl");
    let fitted = sim(&expect(&folder, 0, "fit a.jsonl").out);
    let offered = fitted.requests.offered as f64;
    assert_eq!(fitted.multipliers.calls, Some(3.0));
    assert_eq!(fitted.cost.bill.tokens_in.map(|all| all as f64 / offered), Some(1000.0));
    assert_eq!(fitted.cost.bill.tokens_out.map(|all| all as f64 / offered), Some(400.0));
    // The larger of two exponentials has a mean of 1.5 times theirs.
    assert_near(fitted.latency_ms.mean, 100.0 + 1.5 * 200.0, 25.0);
    assert_near(fitted.agents["back"].row.latency_ms.p50, 200.0 * 2_f64.ln(), 14.0);
}

#[test]
fn a_collector_gets_the_ids_that_the_real_agent_was_sent() {
    let agent = Stub::agent(|exchange| exchange.result(&stub::task("COMPLETED")));
    let collector = Stub::server(|exchange| exchange.json(&json!({})));
    let folder = folder_with(&[]);
    let mut run = command(folder.path(), &["load", &agent.url, "--otlp", &collector.url, "--records", "a.csv"]);
    assert!(run.env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=a%20b").output().unwrap().status.success());
    let sent: BTreeSet<_> = agent.posts().iter().map(|post| post.headers["traceparent"].clone()).collect();
    let posts = collector.posts();
    assert!(posts.iter().all(|post| post.path() == "/v1/traces" && post.headers["api-key"] == "a b"));
    let tasks = spans(posts.iter().map(|post| &*post.body))
        .into_iter()
        .filter(|span| span["name"] != "request")
        .collect::<Vec<_>>();
    let exported: BTreeSet<_> =
        tasks.iter().map(|span| format!("00-{}-{}-01", text(&span["traceId"]), text(&span["spanId"]))).collect();
    assert_eq!((sent.len(), &sent), (10, &exported));
    // It reported no usage, so none is claimed.
    assert!(tasks.iter().all(|span| !span.to_string().contains("gen_ai.usage") && !span.to_string().contains("usd")));
    for row in csv_rows(&read(&folder, "a.csv")) {
        assert!(sent.iter().any(|header| header.contains(&row["trace_id"])));
        assert_eq!([&row["outcome"], &row["usd"], &row["tokens_in"]], ["completed", "", ""]);
    }
}

#[test]
fn a_record_is_partial_when_the_result_is() {
    let agent = serve("agents.a.steps = [{ work = '1ms', tokens_in = 1000, tokens_out = 100 }]");
    let folder = folder_with(&[]);
    for (prices, usd, partial) in
        [("--price-input 1", "0.001", true), ("--price-input 1 --price-output 5", "0.0015", false)]
    {
        let result = expect(&folder, 0, &format!("load {} {prices} --json --records a.csv", agent.url())).json();
        let row = &csv_rows(&read(&folder, "a.csv"))[0];
        assert_eq!(result["cost"]["usd_partial"], partial);
        assert_eq!([&row["usd"], &row["usd_partial"]], [usd, &partial.to_string()]);
    }
}

#[test]
fn a_batch_is_sent_again_only_for_the_statuses_that_otlp_allows() {
    for (status, posts) in [(503, 2), (400, 1), (500, 1)] {
        let collector =
            Stub::server(move |exchange| exchange.respond(if exchange.number == 0 { status } else { 200 }, "", "{}"));
        let line = format!("sim chain.toml --set load.requests=1 --otlp {}", collector.url);
        expect(&folder_with(&[("chain.toml", CHAIN)]), 0, &line);
        assert_eq!(collector.posts().len(), posts, "{status}");
    }
}

#[test]
fn a_collector_that_is_down_costs_only_its_spans() {
    let folder = folder_with(&[("chain.toml", CHAIN)]);
    let ran = expect(&folder, 0, &format!("sim chain.toml --json --otlp http://127.0.0.1:{}", free_port()));
    assert_eq!(ran.json()["requests"]["completed"], 200);
    assert!(ran.err.contains("800 spans did not reach the collector"), "{}", ran.err);
}

#[test]
fn served_agents_count_their_tasks_for_prometheus() {
    let fleet = serve(r#"agents.'a"\b' = { price.task = 0.25, steps = [{ work = "1ms" }] }"#);
    for _ in 0..4 {
        stub::rpc(&fleet.url(), "SendMessage", &stub::saying("hi"), &[]);
    }
    let page = stub::get(&format!("{}/metrics", fleet.url())).body;
    let samples: HashMap<_, _> = page.lines().filter_map(|line| line.rsplit_once(' ')).collect();
    assert_eq!(samples[r#"hopmeter_tasks_total{agent="a\"\\b",outcome="completed"}"#], "4");
    assert_eq!(samples[r#"hopmeter_cost_usd_total{agent="a\"\\b"}"#], "1");
    assert!(!page.contains("hopmeter_requests") && !page.contains("utilization"), "{page}");
}
