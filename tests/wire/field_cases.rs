//! Ways in which real agents, gateways and load generators have gone wrong, each replayed by a stub.

use std::{
    sync::{Mutex, OnceLock},
    time::Instant,
};

use hopmeter::{RunResult, result::StopCause};
use serde_json::{Value, json};

use crate::support::{
    aimed_at, assert_near,
    binary::{folder_with, hopmeter, with_file_limit},
    free_port, load, run,
    stub::{A2A, Exchange, Stub, card, chunk, pause, task, try_http, update, with},
};

const STREAM: &str = "via = 'stream'\npoll_every = '50ms'";

fn causes(result: &RunResult) -> Vec<(&str, u64)> {
    result.errors.0.iter().map(|error| (error.cause.as_str(), error.count)).collect()
}

fn under(keys: &str, script: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static) -> (RunResult, Stub) {
    let stub = Stub::agent(script);
    (load(&stub.url, keys), stub)
}

#[test]
fn an_error_is_an_error_whatever_shape_it_comes_in() {
    type Script = fn(&mut Exchange<'_>);
    let shapes: [(&str, Script); 9] = [
        ("-32004 UnsupportedOperation", |call| call.error(-32004)),
        ("JSON-RPC error -32050", |call| call.error(-32050)),
        ("empty stream", |call| call.stream(&[])),
        ("HTTP 502", |call| call.respond(502, "content-type: text/html\r\n", "<h1>Bad Gateway</h1>")),
        ("malformed reply", |call| call.respond(200, "content-type: text/html\r\n", "<h1>Sign in</h1>")),
        ("malformed reply", |call| call.result(&json!({}))),
        ("unknown task state", |call| call.result(&task("PONDERING"))),
        ("connection cut", |call| call.cut()),
        ("-32603 Internal", |call| {
            call.open_stream();
            call.event(&task("WORKING"));
            call.stream_text("event: error\ndata: {\"error\":{\"code\":-32603,\"message\":\"crash\"}}\n\n");
            call.stream_text("");
        }),
    ];
    for (cause, script) in shapes {
        let (result, stub) = under(&format!("{STREAM}\nrequests = 12"), script);
        assert_eq!(
            (result.requests.outcomes.errored, causes(&result), stub.posts().len()),
            (12, vec![(cause, 12)], 12)
        );
        assert_eq!(result.stopped, None);
    }
}

#[test]
fn the_tasks_state_decides_and_not_the_http_status() {
    let stub = Stub::agent(|call| {
        let state = ["FAILED", "REJECTED", "CANCELED"][call.number % 3];
        call.result(&with(
            task(state),
            "task.status.message",
            json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": [{ "text": "db down" }] }),
        ));
    });
    let result = load(&stub.url, "requests = 6");
    let outcomes = result.requests.outcomes;
    assert_eq!((outcomes.completed, outcomes.failed, outcomes.rejected, outcomes.canceled), (0, 2, 2, 2));
    assert!(result.errors.0.iter().all(|error| error.example == "db down"));
    let parent = "load = { target = 'a', users = 1, requests = 1 }\nagents.a.steps = [{ call = 'real', retries = 2, backoff = 0 }]";
    let result = run(&format!("{parent}\nagents.real.url = '{}'", stub.url));
    assert_eq!((result.requests.outcomes.failed, result.agents["real"].row.tasks), (1, 3));
}

#[test]
fn keep_alives_are_no_events() {
    let (result, _) = under(STREAM, |call| {
        call.open_stream();
        call.stream_text(": keep-alive\n\n");
        pause(300);
        call.stream_text("id: 1\n");
        call.event(&task("WORKING"));
        call.stream_text(": ping\r\n\r\n");
        call.event(&update("COMPLETED"));
    });
    let streaming = result.streaming.unwrap();
    assert_eq!((result.requests.outcomes.completed, streaming.counts.events), (1, 2));
    assert!(streaming.first_event_ms.p50 >= Some(300.0));
}

#[test]
fn a_stream_is_timed_to_its_end_and_a_buffering_proxy_is_noticed() {
    let events = || [task("WORKING"), chunk("a", false), chunk("b", true), update("COMPLETED")];
    let (paced, _) = under(STREAM, move |call| {
        call.open_stream();
        events().iter().for_each(|event| (call.event(event), pause(200)).0);
    });
    let streaming = paced.streaming.unwrap();
    assert!(
        paced.latency_ms.p50 >= Some(600.0)
            && paced.first_chunk_ms.p50 < streaming.working_ms.p50
            && streaming.chunk_gap_ms.p50 > Some(100.0)
    );
    assert_eq!(streaming.counts.buffered, 0);
    let (held, _) = under(STREAM, move |call| {
        pause(1500);
        call.stream(&events());
    });
    assert!(held.notes.iter().any(|note| note.contains("buffer")), "{:?}", held.notes);
}

#[test]
fn a_question_is_answered_at_once_though_its_stream_stays_open() {
    for state in ["INPUT_REQUIRED", "AUTH_REQUIRED"] {
        let (result, stub) = under(&format!("{STREAM}\nrequests = 500"), move |call| {
            if call.heard.message()["taskId"] == "t1" {
                // As the JavaScript SDK does, the answer's stream opens on the old state.
                return call.stream(&[task(state), update("COMPLETED")]);
            }
            call.open_stream();
            call.event(&task("WORKING"));
            call.event(&update(state));
            call.hold();
        });
        assert_eq!((result.requests.outcomes.completed, result.tasks, result.interrupts), (500, 500, 500));
        assert!(stub.most_open() < 150, "{} sockets were open at once", stub.most_open());
    }
}

#[test]
fn a_cut_stream_resumes_by_task_id_and_never_by_sending_again() {
    for (is_clean, can_subscribe) in [(true, false), (false, false), (false, true)] {
        let started = OnceLock::new();
        let (result, stub) = under(STREAM, move |call| {
            let is_done = started.get_or_init(Instant::now).elapsed().as_millis() > 400;
            match call.heard.method().as_str() {
                "SubscribeToTask" if can_subscribe => {
                    (pause(200), call.stream(&[task("WORKING"), update("COMPLETED")])).1
                }
                "SubscribeToTask" => call.error(-32004),
                "GetTask" => call.result(&task(if is_done { "COMPLETED" } else { "WORKING" })["task"]),
                _ => {
                    call.open_stream();
                    call.event(&task("WORKING"));
                    pause(200);
                    if is_clean { _ = call.stream_text("") } else { call.cut() }
                }
            }
        });
        let counts = result.streaming.unwrap().counts;
        assert_eq!((result.requests.outcomes.completed, result.tasks, counts.broken, counts.resumed), (1, 1, 1, 1));
        assert!(result.latency_ms.p50 >= Some(400.0));
        assert_eq!(stub.methods().iter().filter(|method| method.starts_with("Send")).count(), 1);
    }
}

#[test]
fn chunks_are_assembled_as_the_protocol_says() {
    let whole = with(
        task("COMPLETED"),
        "task.artifacts",
        json!([{ "artifactId": "a", "parts": [{ "text": "Hel" }, { "text": "lo" }] }]),
    );
    let cases = [
        (vec![chunk("Hel", false), chunk("lo", true), whole], "Hello", 0),
        (vec![chunk("Hel", false), chunk("lo", false), update("COMPLETED")], "lo", 0),
        (vec![chunk("Hel", true), chunk("lo", true), update("COMPLETED")], "Hello", 1),
    ];
    for (events, text, violations) in cases {
        let checks = format!("{STREAM}\nexpect = [{{ matches = '^{text}$' }}, {{ lacks = 'lo' }}]");
        let (result, _) = under(&checks, move |call| call.stream(&[&[task("WORKING")], &events[..]].concat()));
        let checks = result.checks.unwrap();
        assert_eq!(
            (checks.passed, checks.failed, result.chunks, result.streaming.unwrap().counts.stray_appends),
            (1, 1, 2, violations)
        );
    }
}

#[test]
fn an_answer_names_its_task_and_follows_the_script() {
    let keys = "answers = ['first', 'second', { question = 'colour', text = 'blue' }]\nmax_turns = 4";
    let (result, stub) = under(keys, |call| {
        let question = json!({ "messageId": format!("q{}", call.number), "role": "ROLE_AGENT", "parts": [{ "text": if call.number == 2 { "What colour?" } else { "And?" } }] });
        call.result(&with(task("INPUT_REQUIRED"), "task.status.message", question));
    });
    assert_eq!((result.requests.outcomes.abandoned, result.tasks), (1, 1));
    assert!(result.notes.iter().any(|note| note.contains("turn limit")));
    let answers: Vec<_> = stub.posts()[1..5].iter().map(|heard| heard.message()).collect();
    assert_eq!(
        answers.iter().map(|answer| &answer["parts"][0]["text"]).collect::<Vec<_>>(),
        ["first", "second", "blue", "second"]
    );
    assert!(answers.iter().all(|answer| answer["taskId"] == "t1" && answer["contextId"] == "c1"));
    assert!(answers.windows(2).all(|pair| pair[0]["messageId"] != pair[1]["messageId"]));
    assert_eq!(stub.methods()[5], "CancelTask");
}

#[test]
fn a_conversation_keeps_the_context_that_the_agent_gave() {
    let (_, stub) = under("turns = 3\nrequests = 4\ntext = ['one', 'two']", |call| call.result(&task("COMPLETED")));
    let sent: Vec<_> = stub
        .posts()
        .iter()
        .map(|heard| {
            json!([heard.message()["contextId"], heard.message()["taskId"], heard.message()["parts"][0]["text"]])
        })
        .collect();
    assert_eq!(
        json!(sent),
        json!([[null, null, "one"], ["c1", null, "two"], ["c1", null, "one"], [null, null, "two"]])
    );
}

#[test]
fn timed_out_attempts_still_cost_and_all_of_it_is_waste() {
    let stub = Stub::agent(|call| {
        pause(400);
        call.result(&with(
            task("COMPLETED"),
            "task.metadata.usage",
            json!({ "input_tokens": 1_000_000, "output_tokens": 0 }),
        ));
    });
    let result = run(&aimed_at(&stub.url, "timeout = '150ms'\nretries = 2\nbackoff = 0", "price = { input = 1 }"));
    assert_eq!((result.requests.offered, result.requests.outcomes.timed_out, result.tasks), (1, 1, 3));
    assert_eq!(
        (result.cost.bill.usd, result.cost.wasted_usd, result.cost.bill.usd_partial),
        (Some(3.0), Some(3.0), false)
    );
}

#[test]
fn a_blocking_send_that_returns_early_is_polled_to_the_deadline() {
    let (result, stub) = under("timeout = '400ms'\npoll_every = '50ms'", |call| {
        let working = task("WORKING");
        call.result(if call.number == 0 { &working } else { &working["task"] });
    });
    assert_eq!(result.requests.outcomes.timed_out, 1);
    assert!(["GetTask", "CancelTask"].iter().all(|method| stub.methods().iter().any(|made| made == method)));
}

#[test]
fn fast_errors_do_not_flatter_the_latency() {
    let (result, _) = under("users = 5\nrequests = 20", |call| match call.number % 10 {
        0..7 => call.respond(429, "content-type: text/html\r\nretry-after: 1\r\n", "<h1>Slow down</h1>"),
        _ => (pause(300), call.result(&task("COMPLETED"))).1,
    });
    assert_eq!((result.success_rate, causes(&result)), (Some(0.3), vec![("HTTP 429", 14)]));
    assert!(result.latency_ms.p50 >= Some(300.0) && result.latency_all_ms.p50 < result.latency_ms.p50);
}

#[test]
fn the_generators_own_limits_are_not_blamed_on_the_target() {
    let stub = Stub::agent(|call| (pause(1000), call.result(&task("COMPLETED"))).1);
    let folder = folder_with(&[]);
    let args = ["load", &stub.url, "--json", "--threads", "2", "--rate", "200", "--duration", "1s"];
    let capped = hopmeter(folder.path(), &[&args[..], &["--max-in-flight", "10"]].concat());
    for (ran, limit) in [(with_file_limit(folder.path(), 64, &args), "files"), (capped, "max_in_flight")] {
        let result = ran.json();
        let (generator, requests) = (&result["generator"], &result["requests"]);
        assert_eq!(
            (&generator["reliable"], &generator["limits"][0], &requests["errored"]),
            (&json!(false), &json!(limit), &json!(0))
        );
        assert!(
            requests["dropped"].as_u64() > Some(100)
                && generator["sent_per_s"].as_f64() < generator["asked_per_s"].as_f64()
        );
        assert!(ran.err.contains("Unreliable"));
    }
}

#[test]
fn a_slow_target_is_unstable_only_if_it_queues() {
    let unstable = |agent: &str| {
        let fleet = crate::support::serve(&format!("agents.a = {{ {agent} }}"));
        crate::support::load(&fleet.url().to_string(), "rate = 20\nrequests = 40\narrivals = 'constant'").unstable
    };
    // By Little's law 26 are open at the first with no queue. The second serves a half of its load.
    assert!(!unstable("steps = [{ work = '1300ms' }]"));
    assert!(unstable("slots = 1, steps = [{ work = '100ms' }]"));
}

#[test]
fn a_frozen_target_shows_in_the_tail() {
    // Frozen from 2 s to 3 s. The hundred requests due then wait from 1,000 ms down to 10, so the eleventh slowest waits 900.
    let started = OnceLock::new();
    let (result, _) = under("rate = 100\narrivals = 'constant'\nduration = '10s'", move |call| {
        let at = started.get_or_init(Instant::now).elapsed().as_millis() as u64;
        pause(if (2000..3000).contains(&at) { 3000 - at } else { 5 });
        call.result(&task("COMPLETED"));
    });
    assert_eq!(result.requests.outcomes.completed, 1000);
    assert_near(result.latency_ms.p99, 900.0, 100.0);
}

#[test]
fn a_target_that_hangs_dies_or_never_ends_an_event_leaves_every_request_accounted_for() {
    let keys = format!("{STREAM}\nrate = 20\nrequests = 4\ntimeout = '500ms'");
    let (hung, _) = under(&keys, |call| call.hold());
    assert_eq!(
        (hung.requests.outcomes.timed_out, hung.agents["real"].row.outcomes.unfinished, hung.cost.bill.tokens_in),
        (4, 4, None)
    );
    let (died, _) = under(&keys, |call| if call.number < 2 { call.stream(&[task("COMPLETED")]) } else { call.cut() });
    assert_eq!((died.requests.outcomes.completed, died.requests.outcomes.errored, died.stopped), (2, 2, None));
    let (endless, _) = under(STREAM, |call| {
        call.open_stream();
        let more = format!("data: {}", "x".repeat(1 << 20));
        while call.stream_text(&more) {}
    });
    assert_eq!(causes(&endless), [("oversized reply", 1)]);
}

#[test]
fn a_run_stops_early_only_when_it_is_hopeless() {
    let nowhere = format!("http://127.0.0.1:{}/", free_port());
    let stubs = [
        (Stub::agent(|call| call.respond(401, "", "")), "credentials"),
        (Stub::agent(|call| call.error(-32601)), "method"),
        (Stub::with_card(move |_| card(&nowhere), |_| {}), "no connection"),
    ];
    for (stub, cause) in stubs {
        let result = run(&aimed_at(&stub.url, "requests = 1000", "trust_card = true"));
        assert!(
            result.requests.offered < 20
                && result.stopped.is_some_and(|stop| stop.cause == StopCause::Target && stop.message.contains(cause))
        );
    }
    let (result, _) = under("requests = 50", |call| {
        if call.number == 0 { call.result(&task("COMPLETED")) } else { call.respond(403, "", "") }
    });
    assert_eq!((result.requests.outcomes.errored, result.stopped), (49, None));
}

#[test]
fn an_old_card_at_the_old_address_is_spoken_to_in_0_3() {
    let stub = Stub::server(|call| match call.heard.path() {
        "/.well-known/agent.json" => call.json(&json!({ "name": "old", "url": "/rpc", "protocolVersion": "0.2.6" })),
        "/rpc" => call.respond(307, "location: /rpc/\r\n", ""),
        "/rpc/" => {
            call.result(&json!({ "kind": "task", "id": "t", "contextId": "c", "status": { "state": "completed" } }))
        }
        _ => call.respond(404, "", ""),
    });
    assert_eq!(load(&stub.url, "").requests.outcomes.completed, 1);
    let sent = stub.posts().pop().unwrap().json();
    assert_eq!(
        (&sent["method"], &sent["params"]["configuration"]["blocking"], &sent["params"]["message"]["parts"][0]["kind"]),
        (&json!("message/send"), &json!(true), &json!("text"))
    );
}

#[test]
fn the_first_interface_that_can_be_spoken_is_taken_with_its_tenant() {
    let interfaces = json!([
        { "url": "/custom", "protocolBinding": "urn:example:pigeon", "protocolVersion": "1.0" },
        { "url": "/future", "protocolBinding": "JSONRPC", "protocolVersion": "2.0" },
        { "url": "/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0", "tenant": "acme" },
        { "url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" },
    ]);
    let stub = Stub::with_card(
        move |url| with(card(url), "supportedInterfaces", interfaces.clone()),
        |call| call.json(&task("COMPLETED")),
    );
    assert_eq!(load(&stub.url, "").requests.outcomes.completed, 1);
    assert_eq!(stub.posts()[0].path(), "/rest/acme/message:send");
}

#[test]
fn webhooks_may_be_early_repeated_out_of_order_or_forged() {
    static STATUSES: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let (result, _) = under("via = 'push'\ntimeout = '20s'", |call| {
        let config = call.heard.json()["params"]["configuration"]["taskPushNotificationConfig"].clone();
        let (url, token) = (config["url"].as_str().unwrap(), config["token"].as_str().unwrap());
        let post = |token: &str, event: &Value| {
            let status =
                try_http(url, "POST", &[A2A[0], ("a2a-notification-token", token)], event.to_string().as_bytes())
                    .unwrap()
                    .status();
            STATUSES.lock().unwrap().push(status);
        };
        let at = |state, second: u8| {
            with(update(state), "statusUpdate.status.timestamp", json!(format!("2027-01-01T00:00:0{second}Z")))
        };
        let billed = with(at("WORKING", 2), "statusUpdate.metadata.usage", json!({ "input_tokens": 7 }));
        post("forged", &update("FAILED"));
        [&billed, &billed, &at("INPUT_REQUIRED", 1), &with(update("FAILED"), "statusUpdate.taskId", json!("another"))]
            .into_iter()
            .for_each(|event| post(token, event));
        call.result(&task("SUBMITTED"));
        post(token, &at("COMPLETED", 3));
    });
    assert_eq!(STATUSES.lock().unwrap()[..5], [401, 204, 204, 204, 400]);
    assert_eq!((result.requests.outcomes.completed, result.interrupts, result.cost.bill.tokens_in), (1, 0, Some(7)));
}

#[test]
fn a_send_that_is_cut_after_work_began_is_never_repeated() {
    let (result, stub) = under("requests = 2\nthink = '700ms'", |call| {
        if call.number == 1 { (pause(500), call.cut()).1 } else { call.result(&task("COMPLETED")) }
    });
    assert_eq!((result.requests.outcomes.errored, stub.posts().len()), (1, 2));
}

#[test]
fn one_failed_poll_does_not_end_the_attempt() {
    let (result, _) = under("via = 'poll'\npoll_every = '20ms'", |call| match call.number {
        0 => call.result(&task("WORKING")),
        1 => call.respond(503, "", ""),
        _ => call.result(&task("COMPLETED")["task"]),
    });
    assert_eq!((result.requests.outcomes.completed, causes(&result)), (1, vec![("poll: HTTP 503", 1)]));
}

#[test]
fn a_retry_waits_as_long_as_retry_after_says() {
    let (result, _) = under("retries = 1\nbackoff = 0", |call| {
        if call.number == 0 { call.respond(429, "retry-after: 1\r\n", "") } else { call.result(&task("COMPLETED")) }
    });
    assert!(result.latency_ms.p50 >= Some(1000.0));
}
