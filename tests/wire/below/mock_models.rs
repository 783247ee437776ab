//! A mock model's answers, times, limits, cache and errors.

use std::time::Instant;

use serde_json::{Value, json};

use super::{PRICE, asking, post};
use crate::support::{
    assert_near, serve, sim,
    stub::{pause, try_http, with},
};

const PATHS: [&str; 4] = ["v1/chat/completions", "v1/responses", "v1/messages", "v1beta/models/m:generateContent"];

fn chat(fleet: &hopmeter::Fleet, body: &Value) -> Value {
    post(&format!("{}/llm/v1/chat/completions", fleet.base_url()), body).json()
}

fn with_tools(mut body: Value, names: &[&str]) -> Value {
    let schema = json!({ "type": "object", "properties": { "q": { "type": "string" } }, "required": ["q"] });
    body["tools"] = names
        .iter()
        .map(|name| json!({ "type": "function", "function": { "name": name, "parameters": schema } }))
        .collect();
    body
}

/// The tools that it calls before it answers, and then its answer.
fn drive(fleet: &hopmeter::Fleet, mut body: Value) -> (Vec<Value>, Value) {
    let mut called = Vec::new();
    loop {
        let message = chat(fleet, &body)["choices"][0]["message"].clone();
        let Some(call) = message["tool_calls"].get(0) else { return (called, message["content"].clone()) };
        called.push(call["function"].clone());
        assert!(called.len() < 10);
        body["messages"].as_array_mut().unwrap().extend([message, json!({ "role": "tool", "content": "x" })]);
    }
}

#[test]
fn it_calls_tools_for_its_rounds_and_follows_its_rules() {
    let fleet = serve(
        "[models.default]
         tool_rounds = 3
         rules = [{ text = '(?i)refund', tool = 'b', arguments = { n = 5 } }, { text = '^hi$', reply = 'Hello.' }]",
    );
    let (called, answer) = drive(&fleet, with_tools(asking("Go"), &["a", "b"]));
    assert_eq!(called, vec![json!({ "name": "a", "arguments": r#"{"q":"Go"}"# }); 3]);
    assert_eq!(answer.as_str().unwrap().split_whitespace().count(), 100);
    let (called, _) = drive(&fleet, with_tools(asking("Refund"), &["a", "b"]));
    assert_eq!(called[0], json!({ "name": "b", "arguments": r#"{"n":5,"q":"Refund"}"# }));
    assert_eq!(drive(&fleet, with_tools(asking("hi"), &["a"])), (Vec::new(), json!("Hello.")));
    let forced = with(
        with_tools(asking("hi"), &["a", "b"]),
        "tool_choice",
        json!({ "type": "function", "function": { "name": "b" } }),
    );
    assert_eq!(chat(&fleet, &forced)["choices"][0]["message"]["tool_calls"][0]["function"]["name"], "b");
}

#[test]
fn a_table_is_found_by_name_then_by_match_then_by_default() {
    let fleet = serve("models = { 'gpt-4.1' = {}, rest = { match = '^gpt' }, default = {} }");
    for name in ["gpt-4.1", "gpt-5", "gpt-6", "other", "more", "again"] {
        assert_eq!(chat(&fleet, &with(asking("x"), "model", name.into()))["model"], name);
    }
    assert_eq!(fleet.stop().models.values().map(|model| model.counts.calls).collect::<Vec<_>>(), [1, 2, 3]);
    let refusal = chat(&serve("[models.one]"), &asking("x"));
    assert!(refusal["error"]["message"].as_str().unwrap().contains(r#"[models."m"]"#), "{refusal}");
}

#[test]
fn a_call_has_the_time_and_the_bill_that_it_has_in_a_simulation() {
    let model =
        format!("[models.m]\nfirst_token = '100ms'\ntokens_per_s = 200\ntokens_in = 1000\ntokens_out = 40\n{PRICE}");
    let simulated = sim(&format!(
        "load = {{ target = 'a', users = 1, requests = 2 }}\nagents.a.steps = [{{ model = 'm' }}]\n{model}"
    ));
    let simulated = &simulated.models["m"];
    assert_eq!((simulated.latency_ms.max, simulated.first_token_ms.max), (Some(300.0), Some(100.0)));
    assert_near(simulated.bill.usd, 2.0 * (0.003 + 0.0006), 1e-12);
    let fleet = serve(&model);
    for (text, streams) in [("one", false), ("two", true)] {
        let started = Instant::now();
        chat(&fleet, &with(asking(text), "stream", streams.into()));
        assert!(started.elapsed().as_millis() >= 300);
    }
    let live = &fleet.stop().models["m"];
    assert_eq!((live.counts, live.bill), (simulated.counts, simulated.bill));
}

#[test]
fn a_prefix_is_cached_for_its_own_model_until_it_expires() {
    let fleet = serve(&format!("[models.default]\ncache_ttl = '1s'\n{PRICE}\n[models.unpriced]"));
    let cached = |model: &str, question: &str| {
        let messages =
            json!([{ "role": "system", "content": "word ".repeat(800) }, { "role": "user", "content": question }]);
        chat(&fleet, &json!({ "model": model, "messages": messages }))["usage"]["prompt_tokens_details"]["cached_tokens"].as_f64()
    };
    assert_eq!(cached("m", "one"), Some(0.0));
    assert_near(cached("m", "two"), 1000.0, 3.0);
    assert_eq!([cached("other", "one"), cached("unpriced", "one"), cached("unpriced", "one")], [Some(0.0); 3]);
    pause(1100);
    assert_eq!(cached("m", "one"), Some(0.0));
}

#[test]
fn a_limit_and_a_fault_answer_as_a_provider_does() {
    let fleet = serve(
        "models = { m.limits.requests = '2/min', down = {} }
         faults = [{ model = 'down', error_rate = '100%', status = 503 }]",
    );
    let url = format!("{}/llm/v1/chat/completions", fleet.base_url());
    let replies = [(); 3].map(|()| post(&url, &asking("x")));
    assert_eq!(
        replies.each_ref().map(|reply| (reply.status(), &*reply.headers["x-ratelimit-remaining-requests"])),
        [(200, "1"), (200, "0"), (429, "0")]
    );
    assert_near(replies[2].headers["retry-after"].parse::<f64>().ok(), 29.0, 1.0);
    assert_eq!(post(&url, &with(asking("x"), "model", "down".into())).status(), 503);
    let counts = fleet
        .stop()
        .models
        .values()
        .map(|model| (model.counts.attempts, model.counts.rate_limited, model.counts.errored))
        .collect::<Vec<_>>();
    assert_eq!(counts, [(3, 1, 0), (1, 0, 1)]);
}

#[test]
fn a_models_and_a_tools_faults_hit_steps_too() {
    let result = sim(
        "load = { target = 'a', rate = 100, requests = 20000 }
         agents.a.steps = [{ model = 'm' }, { tool = 't' }]
         models.m.first_token = '1s'
         tools.t = { work = '2s', usd = 0.5 }
         faults = [{ model = 'm', error_rate = '20%', status = 429 }, { tool = 't', error_rate = '50%' }, { tool = 't', slowdown = 3 }]",
    );
    assert_near(result.models["m"].counts.rate_limited as f64, 4000.0, 4.0 * 57.0);
    assert_near(result.success_rate, 0.4, 0.014);
    assert_eq!(
        (result.latency_ms.max, result.cost.bill.usd),
        (Some(7000.0), Some(0.5 * result.requests.outcomes.completed as f64))
    );
}

#[test]
fn a_bad_request_gets_its_providers_error_and_the_server_goes_on() {
    let fleet = serve("[models.default]");
    let deep = format!(
        r#"{{"model":"m","messages":[{{"role":"user","content":{}1{}}}]}}"#,
        "[".repeat(5000),
        "]".repeat(5000)
    );
    for path in PATHS {
        let url = format!("{}/llm/{path}", fleet.base_url());
        for body in [
            &b"{"[..],
            b"",
            b"[]",
            b"{}",
            b"\xff",
            br#"{"model":"m","messages":7,"contents":7,"input":7}"#,
            deep.as_bytes(),
        ] {
            let reply = try_http(&url, "POST", &[], body).unwrap();
            assert!(reply.status() == 400 && reply.json()["error"]["message"].is_string(), "{path}: {reply:?}");
        }
        let too_large = try_http(&url, "POST", &[("content-length", "99999999")], b"").unwrap();
        assert!(too_large.status() == 413 && too_large.json()["error"].is_object(), "{path}");
    }
    assert_eq!(chat(&fleet, &asking(&"[{\"".repeat(500)))["usage"]["completion_tokens"], 100);
}

#[test]
fn arguments_fit_their_schema_and_no_schema_makes_them_huge() {
    use hopmeter::llm::{Hints, sample};
    let of = |schema: Value| sample(&schema, &Hints { text: "words", address: None });
    let member = |schema: Value| {
        of(json!({ "properties": { "x": schema }, "$defs": { "E": { "enum": ["b", "c"] } } }))["x"].clone()
    };
    for (schema, wanted) in [
        (json!({ "type": "integer", "exclusiveMinimum": 10, "multipleOf": 5 }), json!(15)),
        (json!({ "type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1 }), json!(0.5)),
        (json!({ "type": "INTEGER", "maximum": -3 }), json!(-3)),
        (json!({ "type": "string", "pattern": "^[A-Z]{2}-\\d{3}$" }), json!("AA-111")),
        (json!({ "type": ["null", "string"], "maxLength": 2 }), json!("wo")),
        (json!({ "anyOf": [{ "type": "null" }, { "$ref": "#/$defs/E" }] }), json!("b")),
        (json!({ "type": "array", "minItems": 2, "uniqueItems": true, "items": { "type": "integer" } }), json!([1, 2])),
    ] {
        assert_eq!(member(schema), wanted);
    }
    let endless = json!({ "type": "array", "minItems": 1e15, "items": { "$ref": "#" } });
    for schema in [endless, json!({ "$ref": "#" }), json!({ "type": "string", "pattern": "((a{999}){999}){999}" })] {
        assert!(of(schema).to_string().len() < 1_000_000);
    }
}

#[test]
fn real_calls_share_a_models_server_and_wait_beyond_its_batch() {
    let fleet =
        serve("[models.default]\ntokens_out = 20\nserver = { batch = 2, step = '10ms', per_sequence = '20ms' }");
    let url = format!("{}/llm/v1/chat/completions", fleet.base_url());
    let started = Instant::now();
    std::thread::scope(|scope| {
        for streams in [false, true, true] {
            let url = &url;
            scope.spawn(move || assert_eq!(post(url, &with(asking("x"), "stream", streams.into())).status(), 200));
        }
    });
    // However they are staggered, two at once write 40 tokens a second at best. One alone would take 600 ms.
    assert!(started.elapsed().as_millis() >= 1500);
    let model = &fleet.stop().models["default"];
    assert_eq!((model.counts.calls, model.bill.tokens_out), (3, Some(60)));
}
