//! What real servers and gateways do on the wire, and what it takes to reach an agent behind them.

use std::{
    collections::HashSet,
    io::Write,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Instant,
};

use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use hopmeter::{Fleet, Options, RunResult};
use serde_json::{Value, json};

use crate::support::{
    aimed_at,
    binary::{Ran, command, folder_with, hopmeter},
    load, plan, run, serve,
    stub::{Exchange, Stub, card, chunk, get, pause, rpc, saying, task, update, with},
};

fn completed(result: &RunResult) -> u64 {
    result.requests.outcomes.completed
}

fn enveloped(result: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "result": result })
}

fn words(state: &str, text: &str) -> Value {
    let message = json!({ "messageId": text, "role": "ROLE_AGENT", "parts": [{ "text": text }] });
    with(update(state), "statusUpdate.status.message", message)
}

fn done(call: &mut Exchange<'_>) {
    call.result(&task("COMPLETED"));
}

#[test]
fn compressed_cards_replies_and_streams_are_read() {
    for (encoding, via) in [("gzip", "blocking"), ("deflate", "blocking"), ("gzip", "stream")] {
        let stub = Stub::server(move |call| {
            let reply = enveloped(&task("COMPLETED"));
            let (content_type, text) = match &*call.heard.method() {
                "" => ("application/json", card(call.url).to_string()),
                "SendMessage" => ("application/json", reply.to_string()),
                _ => ("text/event-stream", format!("data: {reply}\n\n")),
            };
            let (mut gzip, mut zlib) =
                (GzEncoder::new(Vec::new(), Compression::fast()), ZlibEncoder::new(Vec::new(), Compression::fast()));
            gzip.write_all(text.as_bytes()).and(zlib.write_all(text.as_bytes())).unwrap();
            let body = if encoding == "gzip" { gzip.finish() } else { zlib.finish() }.unwrap();
            call.respond_with_bytes(
                &format!("content-type: {content_type}\r\ncontent-encoding: {encoding}\r\n"),
                &body,
            );
        });
        assert_eq!(completed(&load(&stub.url, &format!("via = '{via}'"))), 1, "{encoding} {via}");
        assert_eq!(
            completed(&load(&serve(&format!("agents.a.url = '{}'", stub.url)).url(), &format!("via = '{via}'"))),
            1
        );
    }
}

#[test]
fn a_small_reply_that_unpacks_past_the_limit_is_refused() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    for _ in 0..70 {
        gzip.write_all(&vec![b' '; 1 << 20]).unwrap();
    }
    let body = gzip.finish().unwrap();
    let stub = Stub::agent(move |call| call.respond_with_bytes("content-encoding: gzip\r\n", &body));
    assert_eq!(load(&stub.url, "").errors.0[0].cause, "oversized reply");
}

#[test]
fn every_framing_of_a_stream_reads_the_same() {
    let events = [task("WORKING"), chunk("a } \" b", false), update("COMPLETED")];
    let [first, second, third] = events.each_ref().map(enveloped);
    let (bare_chunk, bare_end) = (&events[1]["artifactUpdate"], &events[2]["statusUpdate"]);
    let sse = "text/event-stream";
    let forms = [
        ("application/x-ndjson", format!("{first}\n{second}\n{third}")),
        ("application/json-seq", format!("\x1e{first}\n\x1e{second}\n\x1e{third}\n")),
        ("application/json", format!("[{first:#},\n{second:#},\n{third:#}]")),
        ("text/plain", format!("data: {first}\n\ndata: {second}\n\ndata: {third}\n\n")),
        (sse, format!("data: {first}\ndata: {second}\ndata: {third}")),
        (
            sse,
            format!(
                "event: ping\ndata: hello\n\ndata: {first}\n\nevent: keep-alive\ndata: {{\"t\":1}}\n\ndata: {{}}\n\ndata: {second}\n\ndata: {third}\n\ndata: [DONE]\n\n"
            ),
        ),
        (
            sse,
            format!(
                "event: task\ndata: {first}\n\nevent: artifact-update\ndata: {bare_chunk}\n\nevent: status-update\ndata: {bare_end}\n\n"
            ),
        ),
    ];
    for (content_type, body) in forms {
        let text = body.clone();
        let stub = Stub::agent(move |call| call.respond(200, &format!("content-type: {content_type}\r\n"), &text));
        let result = load(&stub.url, "via = 'stream'\nexpect = 'a } \" b'");
        let seen =
            (completed(&result), result.chunks, result.checks.as_ref().map(|checks| checks.passed), stub.posts().len());
        assert_eq!(seen, (1, 1, Some(1), 1), "{body}: {:?}", result.errors);
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let json = "content-type: application/json\r\n";
    let with_bad = |path, value| enveloped(&with(task("COMPLETED"), path, value)).to_string();
    let cases = [
        ("content-type: text/html\r\n", "<html>Sign in</html>".to_owned(), "`text/html`"),
        (json, with_bad("task.id", json!(7)), "`result.task.id`"),
        (json, with_bad("task.history", json!([{ "parts": "hi" }])), "`result.task.history[0].parts`"),
        (json, with_bad("task.contextId", json!(["c"])), "`result.task.contextId`"),
        (json, with_bad("task.artifacts", json!([{ "name": true }])), "`result.task.artifacts[0].name`"),
        ("content-encoding: br\r\n", "x".to_owned(), "`br`"),
        ("content-type: text/event-stream\r\n", "event: error\ndata: no quota\n\n".to_owned(), "no quota"),
    ];
    for (headers, body, wanted) in cases {
        let stub = Stub::agent(move |call| call.respond(200, headers, &body));
        for via in ["blocking", "stream"] {
            let errors = load(&stub.url, &format!("via = '{via}'")).errors;
            assert!(errors.0[0].example.contains(wanted), "{wanted}: {errors:?}");
        }
    }
    let bad_card = Stub::with_card(|url| with(card(url), "capabilities.streaming", json!("yes")), done);
    let refusal = Fleet::run(plan(&aimed_at(&bad_card.url, "", "")), &Options::default()).err().unwrap();
    assert!(format!("{refusal:#}").contains("`capabilities.streaming`"), "{refusal:#}");
}

#[test]
fn a_card_is_found_at_any_address_and_asked_for_with_the_version() {
    for (given, at, otherwise) in
        [("/e/v1/card", "/e/v1/card", 403), ("/e", "/e/v1/card", 404), ("/about", "/about", 500), ("", "/", 404)]
    {
        let stub = Stub::server(move |call| match call.heard.path() {
            "/rpc" => done(call),
            path if path == at => call.json(&card(&format!("{}/rpc", call.url))),
            _ => call.respond(otherwise, "", ""),
        });
        assert_eq!(completed(&load(&format!("{}{given}", stub.url), "")), 1, "{given}");
        assert_eq!(stub.heard()[0].headers["a2a-version"], "1.0");
    }
}

#[test]
fn a_channel_that_the_card_lacks_is_refused_before_anything_is_sent() {
    let stub = Stub::with_card(|url| with(card(url), "capabilities", json!({})), done);
    for via in ["stream", "push"] {
        let refusal =
            Fleet::run(plan(&aimed_at(&stub.url, &format!("via = '{via}'"), "")), &Options::default()).err().unwrap();
        assert!(format!("{refusal:#}").contains("doesn't offer"));
    }
    assert!(stub.posts().is_empty());
}

#[test]
fn an_old_agent_gets_its_own_extensions_header_and_the_output_modes() {
    let old =
        |url: &str| json!({ "url": url, "capabilities": { "extensions": [{ "uri": "urn:a", "required": true }] } });
    let stub = Stub::with_card(old, |call| {
        call.result(&json!({ "kind": "task", "id": "t", "status": { "state": "completed" } }))
    });
    run(&aimed_at(&stub.url, "", "headers.A2A-Extensions = 'urn:b'"));
    let sent = &stub.posts()[0];
    assert_eq!(sent.headers["x-a2a-extensions"], "urn:a,urn:b");
    assert_eq!(sent.json()["params"]["configuration"]["acceptedOutputModes"], json!([]));
}

#[test]
fn polls_wait_as_long_as_retry_after_says() {
    static POLLS: Mutex<Vec<Instant>> = Mutex::new(Vec::new());
    let stub = Stub::agent(|call| {
        POLLS.lock().unwrap().push(Instant::now());
        match call.number {
            0 => call.result(&task("WORKING")),
            1..=4 => call.respond(429, "retry-after: 0.3\r\n", ""),
            _ => call.result(&task("COMPLETED")["task"]),
        }
    });
    assert_eq!(completed(&load(&stub.url, "via = 'poll'\npoll_every = '10ms'")), 1);
    assert!(POLLS.lock().unwrap()[1..].windows(2).all(|pair| (pair[1] - pair[0]).as_millis() >= 300));
}

#[test]
fn a_send_that_returns_early_is_not_left_to_the_poll_interval() {
    let stub = Stub::agent(|call| {
        if call.number == 0 { call.result(&task("SUBMITTED")) } else { call.result(&task("COMPLETED")["task"]) }
    });
    let result = load(&stub.url, "poll_every = '1h'\ntimeout = '30s'");
    assert!(completed(&result) == 1 && result.notes.iter().any(|note| note.contains("polled for the end")));
}

#[test]
fn the_first_chunk_is_the_first_words_wherever_they_come() {
    const GAP_MS: u64 = 1000;
    let thought = with(
        chunk("Hmm", false),
        "artifactUpdate.artifact.parts",
        json!([{ "text": "Hmm", "metadata": { "adk_thought": true } }]),
    );
    let message =
        |text: &str| json!({ "message": { "messageId": "m", "role": "ROLE_AGENT", "parts": [{ "text": text }] } });
    let cases = [
        (vec![words("WORKING", "Li")], vec![words("WORKING", "sbon"), update("COMPLETED")], true),
        (vec![message("Li")], vec![message("sbon")], true),
        (vec![chunk(" ", false), thought], vec![words("COMPLETED", "Lisbon")], false),
    ];
    for (early, late, speaks_early) in cases {
        let stub = Stub::agent(move |call| {
            call.open_stream();
            early.iter().for_each(|event| call.event(event));
            pause(GAP_MS);
            late.iter().for_each(|event| call.event(event));
            call.stream_text("");
        });
        let result = load(&stub.url, "via = 'stream'\nexpect = ['Lisbon', { lacks = 'Hmm' }]");
        let (first, last) = (result.first_chunk_ms.max.unwrap(), result.latency_ms.max.unwrap());
        assert!(last >= GAP_MS as f64 && (last - first > GAP_MS as f64 / 2.0) == speaks_early, "{first} of {last}");
        assert_eq!(result.checks.unwrap().failed, 0, "{:?}", result.errors);
    }
}

#[test]
fn a_check_finds_an_answer_in_the_history_and_never_in_the_prompt() {
    let said = |role: &str, text: &str| json!({ "messageId": text, "role": role, "parts": [{ "text": text }] });
    let history = json!([said("ROLE_USER", "Porto?"), said("ROLE_AGENT", "Try "), said("ROLE_AGENT", "Lisbon.")]);
    let stub = Stub::agent(move |call| call.result(&with(task("COMPLETED"), "task.history", history.clone())));
    let checks = load(&stub.url, "expect = ['Try Lisbon', 'Porto']").checks.unwrap();
    assert_eq!(checks.each.values().map(|count| count.passed).collect::<Vec<_>>(), [1, 0]);
}

#[test]
fn filler_starts_differently_in_every_request_and_run() {
    let stub = Stub::agent(done);
    for _ in 0..2 {
        load(&stub.url, "requests = 20\nbytes = 1001");
    }
    let texts: Vec<_> =
        stub.posts().iter().map(|heard| heard.message()["parts"][0]["text"].as_str().unwrap().to_owned()).collect();
    assert!(texts.iter().all(|text| text.len() == 1001));
    assert_eq!(texts.iter().map(|text| &text[..32]).collect::<HashSet<_>>().len(), 40);
}

#[test]
fn metadata_and_a_conversations_cookie_go_with_each_message() {
    let stub = Stub::agent(|call| {
        let cookie = if call.heard.headers["cookie"].contains("lb=") {
            String::new()
        } else {
            format!("set-cookie: lb={}; Path=/\r\n", call.number)
        };
        call.respond(200, &cookie, &enveloped(&task("COMPLETED")).to_string());
    });
    let flags = [
        "--requests",
        "4",
        "--turns",
        "2",
        "-H",
        "Cookie: own=1",
        "--metadata",
        "user=ada",
        "--request-metadata",
        r#"{"tier": 2}"#,
    ];
    assert_eq!(hopmeter(folder_with(&[]).path(), &[&["load", &stub.url], &flags[..]].concat()).code, 0);
    let posts = stub.posts();
    let cookies: Vec<_> = posts.iter().map(|heard| &heard.headers["cookie"]).collect();
    assert_eq!(cookies, ["own=1", "own=1; lb=0", "own=1", "own=1; lb=2"]);
    assert!(
        posts.iter().all(
            |heard| heard.message()["metadata"]["user"] == "ada" && heard.json()["params"]["metadata"]["tier"] == 2
        )
    );
}

#[test]
fn a_revoked_token_is_replaced_and_one_that_is_never_taken_is_not_asked_for_again() {
    for is_ever_taken in [true, false] {
        let (issued, served) = (AtomicU32::new(0), AtomicU32::new(0));
        let stub = Stub::agent(move |call| {
            // Each token is good for two tasks.
            let good = format!("Bearer token-{}", served.load(SeqCst) / 2);
            if call.heard.path() == "/token" {
                call.json(
                    &json!({ "access_token": format!("token-{}", issued.fetch_add(1, SeqCst).saturating_sub(1)) }),
                );
            } else if is_ever_taken && call.heard.headers["authorization"] == good {
                served.fetch_add(1, SeqCst);
                done(call);
            } else {
                call.respond(401, "", "");
            }
        });
        let folder = folder_with(&[("secret", "open sesame")]);
        let oauth = format!(
            "client_id = 'me', client_secret.file = '{}', token_url = '{}/token'",
            folder.path().join("secret").display(),
            stub.url
        );
        let result = run(&aimed_at(
            &stub.url,
            "requests = 6",
            &format!("auth.oauth = {{ {oauth}, audience = 'api', resource = ['urn:a', 'urn:b'] }}"),
        ));
        let grants: Vec<_> = stub.posts().into_iter().filter(|heard| heard.path() == "/token").collect();
        // One token is for the card.
        assert_eq!((completed(&result), result.tasks, grants.len()), if is_ever_taken { (6, 6, 4) } else { (0, 6, 3) });
        assert_eq!(grants[0].body, "grant_type=client_credentials&audience=api&resource=urn%3Aa&resource=urn%3Ab");
    }
}

#[test]
fn the_environments_proxy_is_used_but_never_for_loopback() {
    // The name never resolves, so only the proxy can have answered.
    let proxy = Stub::server(|call| match call.heard.line.split(' ').next() {
        Some("CONNECT") => call.respond(407, "", ""),
        Some("GET") => call.json(&card("http://agent.invalid/")),
        _ => done(call),
    });
    let through = |url: &str| -> Ran {
        let address = proxy.url.replace("//", "//ada:pass@");
        let variables = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, address.clone()));
        let folder = folder_with(&[]);
        let mut load = command(folder.path(), &["load", url, "--requests", "1", "--json"]);
        load.envs(variables).env_remove("NO_PROXY").env_remove("no_proxy").output().unwrap().into()
    };
    assert_eq!(through(&Stub::agent(done).url).json()["success_rate"], 1.0);
    assert!(proxy.heard().is_empty());
    assert_eq!(through("http://agent.invalid").json()["success_rate"], 1.0);
    let sent = &proxy.posts()[0];
    assert_eq!((sent.path(), &*sent.headers["proxy-authorization"]), ("http://agent.invalid/", "Basic YWRhOnBhc3M="));
    let refused = through("https://agent.invalid").err;
    assert!(
        refused.contains("the proxy 127.0.0.1") && refused.contains("407") && !refused.contains("pass"),
        "{refused}"
    );
    assert_eq!(proxy.heard().last().unwrap().line, "CONNECT agent.invalid:443 HTTP/1.1");
}

#[test]
fn spans_go_where_otlps_variables_say_and_the_collectors_error_is_shown() {
    let collector = Stub::server(|call| {
        call.respond(400, "", &json!({ "message": format!("bad key {}", call.heard.headers["x-key"]) }).to_string())
    });
    let folder = folder_with(&[("s.toml", "load = { target = 'a', users = 1, requests = 1 }\n[agents.a]")]);
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("{}/otel", collector.url)),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=for-all-signals"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-key=for%20traces%20only"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=search"),
    ];
    let ran: Ran = command(folder.path(), &["sim", "s.toml", "--otlp"]).envs(variables).output().unwrap().into();
    let posted = &collector.posts()[0];
    assert_eq!((posted.path(), &*posted.headers["x-key"]), ("/otel/v1/traces", "for traces only"));
    assert!(posted.body.contains("\"search\"") && ran.err.contains("400 Bad Request: bad key REDACTED"), "{}", ran.err);
}

#[test]
fn each_call_that_an_agent_makes_for_one_request_has_its_own_luck() {
    let fleet = serve("agents.a.steps = [{ fail = 'failed', chance = 0.5 }]");
    let mock = fleet.url();
    let agent = Stub::agent(move |call| {
        let headers = ["traceparent", "baggage"].map(|name| (name, &*call.heard.headers[name]));
        let mut params = saying("again");
        params["message"]["metadata"] = call.heard.message()["metadata"].clone();
        let outcomes: HashSet<_> = (0..40)
            .map(|_| {
                rpc(&mock, "SendMessage", &params, &headers).json()["result"]["task"]["status"]["state"].to_string()
            })
            .collect();
        call.result(&task(if outcomes.len() == 2 { "COMPLETED" } else { "FAILED" }));
    });
    assert_eq!(completed(&load(&agent.url, "requests = 3")), 3);
}

#[test]
fn a_card_that_was_read_and_never_used_is_remarked_on() {
    let fleet = serve("[agents.used]\n[agents.shunned]\n[agents.unknown]");
    get(&format!("{}/.well-known/agent-card.json", fleet.agent_url("shunned").unwrap()));
    load(&fleet.agent_url("used").unwrap(), "");
    let notes = fleet.stop().notes;
    assert!(notes.len() == 1 && notes[0].contains("card of `shunned` was read"), "{notes:?}");
}
