//! Spans that come to `/v1/traces` count once, whatever their order and however often they come.

use std::{io::Write, time::SystemTime};

use hopmeter::result::UsageSource;
use serde_json::{Value, json};

use super::{Agent, post};
use crate::support::{
    serve,
    stub::{pause, task, try_http, with},
};

fn span(trace: usize, id: u8, parent: u8, operation: &str, tokens: u64) -> Value {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos().to_string();
    let attributes = json!([
        { "key": "gen_ai.operation.name", "value": { "stringValue": operation } },
        { "key": "gen_ai.request.model", "value": { "stringValue": "m" } },
        { "key": "gen_ai.usage.input_tokens", "value": { "intValue": tokens.to_string() } },
        { "key": "gen_ai.usage.output_tokens", "value": { "intValue": tokens / 10 } },
    ]);
    json!({
        "traceId": format!("{:032x}", trace + 1), "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"),
        "name": operation, "startTimeUnixNano": now, "endTimeUnixNano": now, "attributes": attributes,
    })
}

fn batch(spans: &[Value]) -> Value {
    let resource = json!({ "attributes": [{ "key": "service.name", "value": { "stringValue": "anything" } }] });
    json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": spans }] }] })
}

#[test]
fn each_model_call_counts_once_and_replaces_what_was_reported() {
    let agent = Agent::new(|base, _, call| {
        let (url, trace) = (format!("{base}/v1/traces"), call.number);
        // Two calls of 100 and 200 tokens. The first has two layers, and the agent has their sum.
        let mut spans = vec![
            span(trace, 4, 2, "chat", 100),
            span(trace, 2, 1, "chat", 100),
            span(trace, 3, 1, "chat", 200),
            span(trace, 1, 0, "invoke_agent", 300),
        ];
        if trace % 2 == 0 {
            spans.reverse();
        }
        match trace {
            0 => {}
            1 | 2 => spans.chunks(1).chain([&spans[..]]).for_each(|some| drop(post(&url, &batch(some)))),
            _ => {
                let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                zipped.write_all(batch(&spans).to_string().as_bytes()).unwrap();
                let headers = [("content-type", "application/json"), ("content-encoding", "gzip")];
                assert_eq!(try_http(&url, "POST", &headers, &zipped.finish().unwrap()).unwrap().status(), 200);
            }
        }
        Some(with(task("COMPLETED"), "task.metadata.usage", json!({ "input_tokens": 7000, "output_tokens": 700 })))
    });
    let result = agent.run("users = 1, requests = 5", "agents.a.price = { input = 1000, output = 0.0 }");
    let (bill, agent) = (result.cost.bill, &result.agents["a"]);
    assert_eq!((bill.tokens_in, bill.tokens_out, bill.tokens_partial), (Some(1200), Some(120), false));
    assert_eq!((agent.usage_source, agent.model_calls, bill.usd), (Some(UsageSource::Spans), Some(8), Some(1.2)));
}

#[test]
fn sampled_spans_give_a_lower_bound() {
    let agent = Agent::new(|base, _, call| {
        if call.number % 2 == 0 {
            post(&format!("{base}/v1/traces"), &batch(&[span(call.number, 1, 0, "chat", 100)]));
        }
        None
    });
    let bill = agent.run("users = 1, requests = 4", "").cost.bill;
    assert_eq!((bill.tokens_in, bill.tokens_partial), (Some(200), true));
}

#[test]
fn what_is_not_otlp_is_refused() {
    let fleet = serve("[agents.a]");
    let url = format!("{}/v1/traces", fleet.base_url());
    let deep = "[".repeat(100_000);
    for (kind, body) in [
        ("application/json", &b"{"[..]),
        ("application/json", deep.as_bytes()),
        ("application/x-protobuf", b"\x0a\xff"),
    ] {
        assert_eq!(try_http(&url, "POST", &[("content-type", kind)], body).unwrap().status(), 400);
    }
    assert_eq!(post(&url, &batch(&[])).status(), 200);
}

#[test]
fn a_budget_allows_for_spans_that_come_late_and_counts_them_once() {
    std::thread::scope(|scope| {
        for reports in [false, true] {
            scope.spawn(move || {
                let agent = Agent::new(move |base, _, call| {
                    let (url, spans) = (format!("{base}/v1/traces"), batch(&[span(call.number, 1, 0, "chat", 1000)]));
                    std::thread::spawn(move || {
                        pause(2000);
                        post(&url, &spans);
                    });
                    let usage = json!({ "input_tokens": 1000, "output_tokens": 100 });
                    reports.then(|| with(task("COMPLETED"), "task.metadata.usage", usage))
                });
                let result = agent.run("rate = 50, duration = '1m', budget = '44000 tokens'", "");
                let tokens_in = result.cost.bill.tokens_in.unwrap();
                assert!((36_000..=44_000).contains(&tokens_in), "{reports}: {tokens_in}");
            });
        }
    });
}
