//! A real agent's bill is exact, "at least" or unknown, and never wrong.

use hopmeter::{RunResult, result::StopCause};
use serde_json::{Value, json};

use crate::support::{
    aimed_at, assert_near,
    binary::{folder_with, hopmeter},
    run, serve,
    stub::{Stub, chunk, pause, task, update, with},
};

const ADK: &str = "adk_usage_metadata";
const PRICE: &str = "price = { input = 2, output = 10 }";

fn google(input: u32, output: u32) -> Value {
    json!({ "promptTokenCount": input, "candidatesTokenCount": output })
}

fn tokens(result: &RunResult) -> (Option<u64>, Option<u64>, bool) {
    (result.cost.bill.tokens_in, result.cost.bill.tokens_out, result.cost.bill.tokens_partial)
}

fn says(result: &RunResult, words: &str) -> bool {
    result.notes.iter().any(|note| note.contains(words))
}

fn from_agent(parts: Value) -> Value {
    json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": parts })
}

fn tool_part(kind: &str) -> Value {
    from_agent(json!([{ "data": { "name": "look" }, "metadata": { "adk_type": kind } }]))
}

#[test]
fn cached_tokens_are_priced_apart_and_without_a_price_make_a_lower_bound() {
    let usage = json!({ "input_tokens": 1000, "cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 4000, "output_tokens": 300 });
    let stub = Stub::agent(move |call| call.result(&with(task("COMPLETED"), "task.metadata.usage", usage.clone())));
    let bill = |prices: &str| {
        let scenario = aimed_at(&stub.url, "", &format!("price = {{ input = 2, output = 10{prices} }}"));
        run(&format!("thresholds = ['cost.usd < 1']\n{scenario}"))
    };
    let exact = bill(", cached = 0.2, cache_write = 2.5");
    assert_near(exact.cost.bill.usd, (1000.0 * 2.0 + 50_000.0 * 0.2 + 4000.0 * 2.5 + 300.0 * 10.0) / 1e6, 1e-12);
    assert_eq!((tokens(&exact), exact.cost.tokens_cached), ((Some(55_000), Some(300), false), 50_000));
    assert!(!exact.cost.bill.usd_partial && exact.thresholds_pass());
    for (prices, flag) in [(", cached = 0.2", "--price-cache-write"), (", cache_write = 2.5", "--price-cached")] {
        let short = bill(prices);
        assert!(short.cost.bill.usd_partial && short.cost.bill.usd < exact.cost.bill.usd, "{prices}");
        assert!(says(&short, flag) && !short.thresholds_pass() && !short.cost.bill.tokens_partial, "{prices}");
    }
}

#[test]
fn a_reply_that_holds_only_its_last_model_call_is_a_lower_bound() {
    let words = || from_agent(json!([{ "text": "Done." }]));
    let cases = [
        (json!([tool_part("function_call"), tool_part("function_response"), words()]), false, true),
        (json!([words(), words()]), true, true),
        (json!([]), true, true),
        (json!([words()]), true, false),
        // Others put a whole turn's usage under ADK's key.
        (json!([words(), words()]), false, false),
    ];
    for (history, is_from_adk, is_short) in cases {
        let mut reply = with(task("COMPLETED"), "task.metadata", json!({ ADK: google(300, 30) }));
        reply["task"]["history"] = history.clone();
        if is_from_adk {
            reply["task"]["metadata"]["adk_author"] = json!("planner");
        }
        let stub = Stub::agent(move |call| call.result(&reply));
        let result = run(&aimed_at(&stub.url, "requests = 5\nbudget = 100", PRICE));
        let requests = if is_short { 1 } else { 5 };
        assert_eq!(tokens(&result), (Some(300 * requests), Some(30 * requests), is_short), "{history}");
        assert_eq!((result.cost.bill.usd_partial, says(&result, "--via stream")), (is_short, is_short));
        assert_eq!(result.stopped.map(|stop| stop.cause), is_short.then_some(StopCause::Budget));
    }
}

fn reporting(usage: Value, more: Value) -> Value {
    let mut metadata = more;
    metadata[ADK] = usage;
    with(update("WORKING"), "statusUpdate.metadata", metadata)
}

#[test]
fn the_pieces_of_a_streamed_model_call_count_once() {
    let by = |author: &str, input, output| reporting(google(input, output), json!({ "adk_author": author }));
    let plain = |input, output| reporting(google(input, output), json!({}));
    let tool = with(update("WORKING"), "statusUpdate.status.message", tool_part("function_response"));
    let relayed = reporting(google(900, 90), json!({ "adk_custom_metadata": { "a2a:task_id": "t9" } }));
    let cases = [
        vec![plain(100, 2), plain(100, 10), plain(100, 10), plain(200, 5), plain(200, 20), plain(200, 20)],
        vec![by("a", 100, 2), by("b", 200, 5), by("a", 100, 10), by("b", 200, 20), by("a", 100, 10)],
        vec![by("a", 150, 15), by("a", 150, 15), tool, by("a", 150, 15)],
        vec![by("a", 150, 15), by("b", 150, 15)],
        vec![plain(300, 30), relayed],
    ];
    for (number, mut events) in cases.into_iter().enumerate() {
        events.push(update("COMPLETED"));
        let stub = Stub::agent(move |call| call.stream(&events));
        assert_eq!(
            tokens(&run(&aimed_at(&stub.url, "via = 'stream'", ""))),
            (Some(300), Some(30), false),
            "case {number}"
        );
    }
}

#[test]
fn a_task_that_is_canceled_at_work_or_loses_events_is_a_lower_bound() {
    let canceled = Stub::agent(|call| match &*call.heard.method() {
        "CancelTask" => call.result(&task("CANCELED")["task"]),
        _ => {
            call.open_stream();
            call.event(&reporting(google(100, 10), json!({})));
            call.hold();
        }
    });
    let result = run(&aimed_at(&canceled.url, "via = 'stream'\ntimeout = '1s'", PRICE));
    assert_eq!(tokens(&result), (Some(100), Some(10), true));
    assert!(result.cost.bill.usd_partial && says(&result, "canceled while they worked"));

    let cut = Stub::agent(|call| match &*call.heard.method() {
        "SubscribeToTask" => {
            call.stream(&[task("WORKING"), reporting(google(300, 30), json!({})), update("COMPLETED")])
        }
        _ => call.stream(&[reporting(google(100, 10), json!({}))]),
    });
    let result = run(&aimed_at(&cut.url, "via = 'stream'", PRICE));
    assert_eq!((tokens(&result), says(&result, "were cut")), ((Some(400), Some(40), true), true));
}

#[test]
fn usage_that_only_the_stored_task_has_is_fetched_outside_the_latency() {
    const SLOW_FETCH_MS: u64 = 1500;
    let agent = |metadata: Value, delay: u64| {
        Stub::agent(move |call| match &*call.heard.method() {
            "GetTask" => {
                pause(delay);
                call.result(&with(task("COMPLETED"), "task.metadata", metadata.clone())["task"]);
            }
            _ => call.stream(&[chunk("Hi", false), update("COMPLETED")]),
        })
    };
    let mastra = agent(json!({ "execution": { "usage": { "inputTokens": 200, "outputTokens": 30 } } }), SLOW_FETCH_MS);
    let result = run(&aimed_at(&mastra.url, "via = 'stream'", PRICE));
    assert_eq!((tokens(&result), result.cost.wasted_usd), ((Some(200), Some(30), false), Some(0.0)));
    assert!(result.latency_ms.max < Some(SLOW_FETCH_MS as f64), "{:?}", result.latency_ms);

    let silent = agent(json!({}), 0);
    assert_eq!(tokens(&run(&aimed_at(&silent.url, "via = 'stream'\nrequests = 10", PRICE))).0, None);
    assert_eq!(silent.methods().iter().filter(|method| *method == "GetTask").count(), 3);
}

#[test]
fn a_served_mock_reports_its_cached_tokens() {
    let fleet =
        serve("models.m = {}\nagents.a.steps = [{ model = 'm', tokens_in = 1000, cached = '40%', tokens_out = 10 }]");
    let result = run(&aimed_at(&fleet.url(), "", "price = { input = 2, output = 10, cached = 1 }"));
    assert_near(result.cost.bill.usd, (600.0 * 2.0 + 400.0 + 10.0 * 10.0) / 1e6, 1e-12);
}

#[test]
fn a_budget_learns_a_slow_agents_cost_before_it_opens_the_throttle() {
    // Each load would have many budgets' worth in flight before the first reply.
    let fixed = "{ work = '400ms', tokens_in = 1000 }";
    let varied = "{ work = { uniform = ['200ms', '600ms'] }, tokens_in = { uniform = [200, 1800] } }";
    let with_errors = "{ fail = 'rejected', chance = 0.5 }, { work = '400ms', tokens_in = 1000 }";
    std::thread::scope(|scope| {
        for steps in [fixed, varied, with_errors] {
            for pace in ["rate = 2000", "users = 500", "rate = 2000\nwarmup = '5ms'"] {
                scope.spawn(move || {
                    let fleet = serve(&format!("agents.a.steps = [{steps}]"));
                    let load = format!("{pace}\nduration = '60s'\nbudget = '100000 tokens'");
                    let result = run(&aimed_at(&fleet.url(), &load, ""));
                    assert_near(fleet.stop().cost.bill.tokens_in.unwrap() as f64, 100_000.0, 10_000.0);
                    assert!(result.stopped.is_some_and(|stop| stop.message.contains("was reached")), "{steps} {pace}");
                });
            }
        }
    });
}

#[test]
fn an_ample_budget_drops_no_request() {
    let fleet = serve("agents.a.steps = [{ work = '300ms', tokens_in = 1000 }]");
    for end in ["duration = '1s'", "requests = 20"] {
        let load = format!("rate = 20\narrivals = 'constant'\n{end}\nbudget = '10000000 tokens'");
        let result = run(&aimed_at(&fleet.url(), &load, ""));
        assert_eq!((result.requests.offered, result.requests.outcomes.completed, &result.stopped), (20, 20, &None));
        assert_near(result.generator.unwrap().asked_per_s, 20.0, 0.01);
    }
}

#[test]
fn records_and_spans_show_no_lower_bound_as_exact() {
    let usage = json!({ "input_tokens": 100, "cached_tokens": 40, "output_tokens": 10 });
    let stub = Stub::agent(move |call| call.result(&with(task("COMPLETED"), "task.metadata.usage", usage.clone())));
    let folder = folder_with(&[]);
    let flags = ["--price-input", "3", "--price-output", "15", "--records", "r.csv", "--traces", "t.json"];
    assert_eq!(hopmeter(folder.path(), &[&["load", &stub.url], &flags[..]].concat()).code, 0);
    let [records, spans] = ["r.csv", "t.json"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
    assert!(records.lines().skip(1).all(|row| row.ends_with(",true,100,10,false")), "{records}");
    assert!(spans.contains("cache_read.input_tokens") && !spans.contains("hopmeter.cost.usd"), "{spans}");
}
