//! Mocks and taps behind a real agent: the hops that no caller can see.

use hopmeter::{Options, RunResult};
use serde_json::json;

use crate::support::{
    CHANNELS, DIALECTS, free_port, load, run_with, serve,
    stub::{Exchange, Stub, get, rpc, saying, task, with},
};

fn billed(call: &mut Exchange<'_>, state: &str) {
    call.result(&with(task(state), "task.metadata.usage", json!({ "input_tokens": 100, "output_tokens": 0 })));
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

#[test]
fn a_tap_translates_for_a_caller_of_the_other_version() {
    let steps = "steps = [{ interrupt = 'input' }, { emit = 3 }, { work = 0, tokens_in = 7 }, { fail = 'rejected', chance = 0.5 }]";
    for (served, called) in
        [("bindings = ['grpc']", "0.3"), ("bindings = ['rest']", "0.3"), ("protocols = ['0.3']", "1.0")]
    {
        for via in ["blocking", "stream", "poll"] {
            let agent = serve(&format!("[agents.a]\n{served}\n{steps}"));
            let tap = serve(&format!("agents.a.url = '{}'", agent.url()));
            let result =
                load(&tap.url(), &format!("requests = 8\nprotocol = '{called}'\nvia = '{via}'\npoll_every = '10ms'"));
            let figures = |result: &RunResult| (result.requests.outcomes, result.cost.bill.tokens_in);
            let truth = figures(&agent.stop());
            assert_eq!((figures(&result), figures(&tap.stop())), (truth, truth), "{served} {via}: {:?}", result.errors);
            assert_eq!((result.interrupts, result.chunks), (8, 24), "{served} {via}");
        }
    }
}

#[test]
fn a_callers_credentials_that_a_tapped_agent_echoes_reach_no_result() {
    let agent = Stub::agent(|call| {
        let echoed = format!(
            "{} {} {}",
            &call.heard.headers["authorization"][12..],
            call.heard.headers["cookie"],
            call.heard.path()
        );
        let said = json!({ "messageId": "m", "parts": [{ "text": echoed }] });
        if call.number == 0 {
            call.respond(401, "", &echoed)
        } else {
            call.result(&with(task("FAILED"), "task.status.message", said))
        }
    });
    let tap = serve(&format!("agents.a.url = '{}'", agent.url));
    for _ in 0..2 {
        let headers = [("authorization", "Bearer abcdeQQQQQQQQQQQQ"), ("cookie", "sid=ZZZZZ")];
        rpc(&format!("{}/?key=XXXXXX", tap.url()), "SendMessage", &saying("hi"), &headers);
    }
    let errors = tap.stop().errors;
    let shown = format!("{errors:?}");
    assert!(errors.0.len() == 2 && ["QQQ", "ZZZ", "XXX"].iter().all(|piece| !shown.contains(piece)), "{shown}");
}

#[test]
fn a_full_tracestate_stays_within_its_limit_through_a_tap() {
    let port = free_port();
    let theirs: Vec<_> = (0..32).map(|number| format!("v{number}=x")).collect();
    let front = Stub::agent(move |call| {
        let headers = [("traceparent", &*call.heard.headers["traceparent"]), ("tracestate", &theirs.join(","))];
        rpc(&format!("http://127.0.0.1:{port}/agents/back"), "SendMessage", &saying("a"), &headers);
        billed(call, "COMPLETED");
    });
    let back = Stub::agent(|call| billed(call, "COMPLETED"));
    let agents = format!("agents = {{ front.url = '{}', back.url = '{}' }}", front.url, back.url);
    run_with(
        &format!("load = {{ target = 'front', users = 1, requests = 1 }}\n{agents}"),
        &Options { port: Some(port), ..Options::default() },
    );
    let list = back.posts()[0].headers["tracestate"].clone();
    assert!(list.split(',').count() == 32 && list.starts_with("hopmeter=") && list.ends_with("v30=x"), "{list}");
}
