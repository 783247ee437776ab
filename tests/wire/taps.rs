//! Mocks and taps behind a real agent: the hops that no caller can see.

use hopmeter::{Options, RunResult};
use serde_json::json;

use crate::support::{
    CHANNELS, DIALECTS, free_port, load, run_with, serve,
    stub::{Exchange, Stub, get, rpc, saying, task, with},
};

fn billed(call: &mut Exchange<'_>, state: &str) {
    call.result(&with(task(state), "task.metadata.usage.input_tokens", json!(100)));
}

/// Calls an agent on hopmeter's port, passing on the named headers.
fn delegate(call: &Exchange<'_>, port: u16, agent: &str, passed: &[&str], params: &serde_json::Value) {
    let headers: Vec<_> =
        passed.iter().filter_map(|name| Some((*name, call.heard.headers.get(*name)?.as_str()))).collect();
    rpc(&format!("http://127.0.0.1:{port}/agents/{agent}"), "SendMessage", params, &headers);
}

/// load → front (real) → tap → back (real) → mock. Every token costs a dollar.
fn chain(passed: &'static [&'static str], front_state: &'static str) -> RunResult {
    let port = free_port();
    let front =
        Stub::agent(move |call| (delegate(call, port, "back", passed, &saying("a")), billed(call, front_state)).1);
    let back =
        Stub::agent(move |call| (delegate(call, port, "mock", passed, &saying("b")), billed(call, "COMPLETED")).1);
    let price = "price.input = 1e6";
    let agents = format!(
        "front = {{ url = '{}', {price} }}\nback = {{ url = '{}', {price} }}\nmock = {{ {price}, steps = [{{ work = 0, tokens_in = 200 }}] }}",
        front.url, back.url
    );
    run_with(
        &format!("load = {{ target = 'front', users = 2, requests = 5 }}\n[agents]\n{agents}"),
        &Options { port: Some(port), ..Options::default() },
    )
}

fn depths(result: &RunResult) -> Vec<(Option<usize>, u64)> {
    result.depths.iter().map(|depth| (depth.depth, depth.row.tasks)).collect()
}

#[test]
fn hops_behind_a_real_agent_are_joined_by_any_trace_header() {
    for passed in [&["traceparent"][..], &["baggage"], &["traceparent", "tracestate"]] {
        let result = chain(passed, "COMPLETED");
        assert_eq!(depths(&result), [(Some(1), 5), (Some(2), 5), (Some(3), 5)], "{passed:?}");
        assert_eq!(
            (result.cost.bill.usd, result.cost.wasted_usd, result.cost.unattributed_usd),
            (Some(2000.0), Some(0.0), Some(0.0))
        );
        assert_eq!(
            (result.multipliers.calls, result.multipliers.tokens, result.multipliers.latency),
            (Some(3.0), Some(4.0), None)
        );
    }
    assert_eq!(chain(&["traceparent"], "FAILED").cost.wasted_usd, Some(2000.0));
}

#[test]
fn with_no_trace_context_the_cost_is_counted_and_never_called_waste() {
    let result = chain(&[], "FAILED");
    assert_eq!(depths(&result), [(Some(1), 5), (None, 10)]);
    assert_eq!(
        (result.cost.bill.usd, result.cost.wasted_usd, result.cost.unattributed_usd),
        (Some(2000.0), Some(500.0), Some(1500.0))
    );
    assert!(result.notes.iter().any(|note| note.contains("Trace context was dropped") && note.contains("back")));
}

#[test]
fn a_real_agents_retries_duplicates_and_orphans_are_counted() {
    let port = free_port();
    let front = Stub::agent(move |call| {
        let again = saying("slow");
        let (body, parent) = (
            json!({ "jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": again }).to_string(),
            &call.heard.headers["traceparent"],
        );
        let mut impatient = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        let request = format!(
            "POST /agents/mock HTTP/1.1\r\nhost: h\r\na2a-version: 1.0\r\ntraceparent: {parent}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        std::io::Write::write_all(&mut impatient, request.as_bytes()).unwrap();
        crate::support::stub::pause(300);
        drop(impatient);
        delegate(call, port, "mock", &["traceparent"], &again);
        billed(call, "COMPLETED");
    });
    let agents = format!(
        "front = {{ url = '{}', price.task = 0 }}\nmock = {{ price.task = 1, steps = [{{ work = '1s' }}] }}",
        front.url
    );
    let result = run_with(
        &format!("load = {{ target = 'front', users = 1, requests = 1 }}\n[agents]\n{agents}"),
        &Options { port: Some(port), ..Options::default() },
    );
    let seen = result.lineage["mock"];
    assert_eq!((seen.traced, seen.retries, seen.duplicates, seen.orphans), (2, 1, 1, 1));
    assert_eq!((result.cost.bill.usd, result.cost.wasted_usd), (Some(2.0), Some(1.0)));
}

#[test]
fn a_tap_carries_every_dialect_and_counts_each_task_once() {
    let real = serve(
        "[agents.a]\nprotocols = ['1.0', '0.3']\nsteps = [{ work = 0, tokens_in = 10 }, { interrupt = 'input' }, { work = '20ms', tokens_in = 5 }, { emit = 2 }]",
    );
    let tap = serve(&format!("agents.tapped.url = '{}'\n[agents.other]", real.agent_url("a").unwrap()));
    for (dialect, via) in DIALECTS.into_iter().flat_map(|dialect| CHANNELS[..3].iter().map(move |via| (dialect, via))) {
        let result = load(&tap.agent_url("tapped").unwrap(), &format!("{dialect}\nvia = '{via}'\npoll_every = '10ms'"));
        assert_eq!(
            (result.requests.outcomes.completed, result.chunks, result.cost.bill.tokens_in),
            (1, 2, Some(15)),
            "{dialect} {via} {:?}",
            result.errors
        );
    }
    let (tapped, served) = (tap.stop(), real.stop());
    assert_eq!(
        (tapped.agents["tapped"].row.outcomes.completed, tapped.tasks, tapped.cost.bill.tokens_in),
        (12, served.tasks, served.cost.bill.tokens_in)
    );
}

#[test]
fn a_tap_passes_calls_unchanged_and_serves_the_card_at_its_own_address() {
    let real = Stub::with_card(
        |url| with(crate::support::stub::card(url), "signatures", json!([{ "protected": "e30", "signature": "AA" }])),
        |call| {
            call.respond(
                200,
                "x-served-by: real\r\n",
                &json!({ "result": task("COMPLETED"), "odd": 1.50 }).to_string(),
            );
        },
    );
    let tap = serve(&format!("agents.a.url = '{}'", real.url));
    let card = get(&format!("{}/.well-known/agent-card.json", tap.url())).json();
    assert_eq!(
        (&card["name"], &card["supportedInterfaces"][0]["url"], card.get("signatures")),
        (&json!("stub"), &json!(tap.url()), None)
    );
    let params = with(saying("hi"), "unknownField", json!(1));
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let reply = rpc(&tap.url(), "SendMessage", &params, &[("authorization", "Bearer theirs"), ("traceparent", parent)]);
    let heard = &real.posts()[0];
    assert_eq!(
        (&heard.json()["params"], &*heard.headers["authorization"], &*heard.headers["traceparent"]),
        (&params, "Bearer theirs", parent)
    );
    assert_eq!((&reply.json()["odd"], &*reply.headers["x-served-by"]), (&json!(1.5), "real"));
}
