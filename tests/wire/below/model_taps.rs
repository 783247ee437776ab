//! A tap's meter, its prices and its budget, and what it must never let out.

use serde_json::{Value, json};

use super::{Agent, PRICE, asking, post, post_with};
use crate::support::{
    assert_near,
    binary::{folder_with, hopmeter},
    serve,
    stub::{Stub, pause, try_http, with},
};

fn usage() -> Value {
    json!({ "prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": { "cached_tokens": 400 } })
}

/// Of that usage, at `PRICE`.
const USD: f64 = 0.0018 + 0.00012 + 0.0015;

fn provider() -> Stub {
    Stub::server(|call| call.json(&json!({ "model": call.heard.json()["model"], "usage": usage() })))
}

#[test]
fn a_stream_is_asked_for_its_usage_and_the_caller_gets_only_what_it_asked_for() {
    let text = "data: {\"choices\":[{\"delta\":{\"content\":\"a \\\"usage\\\": {}\"}}],\"usage\":null}\r\n\r\n";
    let last = format!("data: {}\r\n\r\n", json!({ "choices": [], "usage": usage() }));
    for size in [1, 7, 1000] {
        let all = format!("{text}{last}data: [DONE]\r\n\r\n");
        let provider = Stub::server(move |call| {
            call.open_stream();
            for piece in all.as_bytes().chunks(size) {
                call.stream_text(str::from_utf8(piece).unwrap());
            }
            call.stream_text("");
        });
        let tap = serve(&format!("[models.default]\nurl = '{}/v1'\n{PRICE}", provider.url));
        let (url, streamed) =
            (format!("{}/llm/v1/chat/completions", tap.base_url()), with(asking("x"), "stream", true.into()));
        assert_eq!(post(&url, &streamed).body, format!("{text}data: [DONE]\r\n\r\n"));
        assert!(post(&url, &with(streamed, "stream_options.include_usage", true.into())).body.contains(&last));
        assert!(
            provider.heard().iter().all(|heard| heard.path() == "/v1/chat/completions"
                && heard.json()["stream_options"]["include_usage"] == true)
        );
        let bill = tap.stop().cost.bill;
        assert_near(bill.usd, 2.0 * USD, 1e-12);
        assert!(!bill.usd_partial);
    }
}

#[test]
fn a_stream_that_is_cut_before_its_usage_makes_the_total_a_lower_bound() {
    let provider = Stub::server(|call| {
        call.open_stream();
        let start =
            json!({ "type": "message_start", "message": { "usage": { "input_tokens": 50, "output_tokens": 1 } } });
        call.stream_text(&format!("event: message_start\ndata: {start}\n\n"));
        pause(50);
        call.cut();
    });
    let tap = serve(&format!("[models.default]\nurl = '{}'\n{PRICE}", provider.url));
    post(&format!("{}/llm/v1/messages", tap.base_url()), &with(asking("x"), "stream", true.into()));
    let result = tap.stop();
    let (bill, counts) = (result.cost.bill, result.models["default"].counts);
    assert_eq!(
        (bill.tokens_in, bill.tokens_partial, bill.usd_partial, counts.cut, counts.calls),
        (Some(50), true, true, 1, 0)
    );
}

#[test]
fn a_known_model_has_its_list_price_and_an_unknown_one_has_none() {
    let provider = provider();
    let bill_of = |name: &str| {
        let tap = serve(&format!("models.default.url = '{}'", provider.url));
        post(&format!("{}/llm/v1/chat/completions", tap.base_url()), &with(asking("x"), "model", name.into()));
        tap.stop()
    };
    // OpenAI lists $2.50, $1.25 cached and $10 out.
    let known = bill_of("gpt-4o-2024-08-06");
    assert_near(known.cost.bill.usd, 0.0015 + 0.0005 + 0.001, 1e-12);
    let price = known.models["default"].prices["gpt-4o-2024-08-06"];
    assert_eq!((price.input, price.cached, price.output, price.listed), (2.5, Some(1.25), 10.0, true));
    // It lists $0.02 for this one, whose name doesn't tell its maker.
    assert_near(
        bill_of("text-embedding-3-small").models["default"].prices.values().next().map(|p| p.input),
        0.02,
        1e-9,
    );
    let unknown = bill_of("home-made");
    assert_eq!((unknown.cost.bill.usd, unknown.cost.bill.tokens_in), (None, Some(1000)));
    assert!(unknown.notes[0].contains("home-made"));
}

#[test]
fn a_models_budget_ends_within_one_call_however_many_come_at_once() {
    let provider = Stub::server(|call| {
        pause(50);
        call.json(&json!({ "usage": usage() }));
    });
    let tap = serve(&format!("[models.default]\nurl = '{}'\nbudget = {}\n{PRICE}", provider.url, 9.5 * USD));
    let url = format!("{}/llm/v1/chat/completions", tap.base_url());
    let statuses: Vec<_> = std::thread::scope(|scope| {
        [(); 30].map(|()| scope.spawn(|| post(&url, &asking("x")).status())).map(|call| call.join().unwrap())
    })
    .into();
    assert_eq!((provider.heard().len(), statuses.iter().filter(|status| **status == 402).count()), (10, 20));
}

#[test]
fn a_loads_budget_stops_an_agent_that_loops() {
    let provider = provider();
    let agent = Agent::new(|base, text, _| {
        (0..1000).find(|_| post(&format!("{base}/llm/a/v1/chat/completions"), &asking(text)).status() != 200);
        None
    });
    let result = agent.run(
        &format!("users = 1, requests = 5, budget = {}", 19.5 * USD),
        &format!("[models.default]\nurl = '{}'\n{PRICE}", provider.url),
    );
    assert_eq!((provider.heard().len(), result.stopped.unwrap().cause), (20, hopmeter::result::StopCause::Budget));
}

#[test]
fn a_redirect_is_neither_followed_nor_passed_on() {
    let elsewhere = Stub::server(|call| call.json(&json!({})));
    let location = format!("location: {}/v1/messages\r\n", elsewhere.url);
    let provider = Stub::server(move |call| call.respond(307, &location, ""));
    let tap = serve(&format!("models.default.url = '{}'", provider.url));
    let reply = post_with(&format!("{}/llm/v1/messages", tap.base_url()), &[("x-api-key", "the-key")], &asking("x"));
    assert_eq!((reply.status(), reply.headers.get("location"), elsewhere.heard().len()), (502, None, 0));
    assert_eq!(provider.heard()[0].headers["x-api-key"], "the-key");
}

#[test]
fn no_key_prompt_or_reply_reaches_an_output() {
    const SECRETS: [&str; 4] = ["sk-4f9a8b7c6d", "confidential-prompt", "confidential-reply", "query-key-77"];
    let provider = Stub::server(|call| match call.number % 2 {
        0 => call.json(&json!({ "choices": [{ "message": { "content": SECRETS[2] } }], "usage": usage() })),
        _ => call.respond(401, "", &json!({ "error": { "message": SECRETS.join(" ") } }).to_string()),
    });
    let agent = Agent::new(|base, _, _| {
        let (url, key) =
            (format!("{base}/llm/v1/chat/completions?key={}", SECRETS[3]), format!("Bearer {}", SECRETS[0]));
        post_with(&url, &[("authorization", &key)], &asking(SECRETS[1]));
        post(&url, &json!({ "model": "mock", "messages": SECRETS[1] }));
        None
    });
    let (folder, port) = (folder_with(&[]), agent.port.to_string());
    let flags = [
        "--requests",
        "2",
        "--port",
        &port,
        "--model",
        &provider.url,
        "--set",
        "models.mock.tokens_out=1",
        "--set",
        &format!("tools.z.url='{}/s/{}/mcp'", provider.url, SECRETS[0]),
        "-vv",
        "--out",
        "out",
    ];
    let ran = hopmeter(folder.path(), &[&["load", &agent.stub.url], &flags[..]].concat());
    let files = folder
        .path()
        .join("out")
        .read_dir()
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    let all = files.collect::<String>() + &ran.out + &ran.err;
    assert!(all.contains("HTTP 401") && all.contains("malformed"), "{}", ran.out);
    assert_eq!(SECRETS.iter().find(|secret| all.contains(**secret)), None);
}

#[test]
fn an_upload_is_metered_and_makes_the_cost_a_lower_bound() {
    let provider = Stub::server(|call| call.json(&json!({ "model": "gpt-4o", "usage": usage() })));
    let silent = Stub::server(|call| call.json(&json!({ "text": "heard" })));
    for (provider, tokens_in) in [(provider, Some(1000)), (silent, None)] {
        let tap = serve(&format!("models.default.url = '{}'", provider.url));
        let url = format!("{}/llm/v1/audio/transcriptions", tap.base_url());
        try_http(&url, "POST", &[("content-type", "multipart/form-data; boundary=b")], b"--b--").unwrap();
        let bill = tap.stop().cost.bill;
        assert_eq!((bill.tokens_in, bill.usd.is_some()), (tokens_in, tokens_in.is_some()));
    }
}

#[test]
fn a_models_budget_holds_for_all_the_trials_of_a_search() {
    let provider = provider();
    let agent = Agent::new(|base, text, _| {
        post(&format!("{base}/llm/a/v1/chat/completions"), &asking(text));
        None
    });
    let scenario = format!(
        "load = {{ target = 'a', rate = 200, requests = 9 }}\nagents.a.url = '{}'\n\
         models.default = {{ url = '{}', budget = '165000 tokens' }}",
        agent.stub.url, provider.url
    );
    let folder = folder_with(&[("a.toml", &scenario)]);
    let ran = hopmeter(folder.path(), &["capacity", "a.toml", "--live", "--port", &agent.port.to_string()]);
    assert!((6..=150).contains(&provider.heard().len()), "{}: {}{}", provider.heard().len(), ran.out, ran.err);
}
