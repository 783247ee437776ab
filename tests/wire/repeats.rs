//! Reports of usage that repeat, sum up or only resemble each other, and streams that hold only messages.

use hopmeter::RunResult;
use serde_json::{Value, json};

use crate::support::{
    aimed_at, assert_near,
    binary::{folder_with, hopmeter},
    run, serve, sim,
    stub::{Stub, chunk, pause, task, update, with},
};

fn used(input: u32, output: u32) -> Value {
    json!({ "usage": { "input_tokens": input, "output_tokens": output } })
}

fn message(id: &str, metadata: Value) -> Value {
    json!({ "messageId": id, "role": "ROLE_AGENT", "parts": [{ "text": id }], "metadata": metadata })
}

fn saying(state: &str, id: &str, metadata: Value) -> Value {
    with(update(state), "statusUpdate.status.message", message(id, metadata))
}

fn tokens(result: &RunResult) -> (u64, u64, bool) {
    let bill = result.cost.bill;
    (bill.tokens_in.unwrap(), bill.tokens_out.unwrap(), bill.tokens_partial)
}

#[test]
fn each_model_call_counts_once_and_a_guess_is_a_lower_bound() {
    let on_chunk = |place: &str, append| with(chunk("x", append), &format!("artifactUpdate.{place}"), used(1000, 50));
    let on_status = |state, metadata| with(update(state), "statusUpdate.metadata", metadata);
    let by_adk = |event: &str, output: u32| {
        let usage = json!({ "promptTokenCount": 1000, "candidatesTokenCount": output });
        on_status("WORKING", json!({ "adk_author": "a", "adk_event_id": event, "adk_usage_metadata": usage }))
    };
    let last_call = with(task("COMPLETED"), "task.status.message", message("b", used(1500, 80)));
    let agent_tool = json!({ "messageId": "t", "role": "ROLE_AGENT", "metadata": used(1000, 50),
        "parts": [{ "data": { "name": "helper", "args": { "request": "Look" } }, "metadata": { "adk_type": "function_call" } }] });
    let (done, once, both) = (update("COMPLETED"), (1000, 50, false), (2500, 130, false));
    let cases = [
        (vec![on_chunk("artifact.metadata", false), on_chunk("artifact.metadata", true), done.clone()], once),
        (vec![on_chunk("metadata", false), on_status("COMPLETED", used(1000, 50))], once),
        (vec![on_chunk("artifact.metadata", false), saying("COMPLETED", "a", used(1000, 50))], once),
        (
            vec![
                saying("WORKING", "a", used(1000, 50)),
                saying("WORKING", "b", used(1500, 80)),
                saying("COMPLETED", "c", used(2500, 130)),
            ],
            both,
        ),
        (vec![with(last_call, "task.metadata", used(2500, 130))], both),
        (vec![with(saying("COMPLETED", "b", used(1500, 80)), "statusUpdate.metadata", used(2500, 130))], both),
        (vec![by_adk("1", 10), by_adk("1", 50), by_adk("2", 50), by_adk("3", 50), done.clone()], (3000, 150, false)),
        (
            vec![saying("WORKING", "a", used(1000, 50)), saying("WORKING", "b", used(1000, 80)), done.clone()],
            (1000, 80, true),
        ),
        (vec![on_status("COMPLETED", json!({ "usage": { "prompt_tokens": 1000 } }))], (1000, 0, true)),
        (
            vec![
                on_status("WORKING", json!({ "usage": { "input_tokens": 1000 } })),
                on_status("COMPLETED", json!({ "usage": { "output_tokens": 50 } })),
            ],
            once,
        ),
        (vec![with(update("WORKING"), "statusUpdate.status.message", agent_tool), done], (1000, 50, true)),
    ];
    for (number, (events, wanted)) in cases.into_iter().enumerate() {
        let stub = Stub::agent(move |call| call.stream(&events));
        assert_eq!(tokens(&run(&aimed_at(&stub.url, "via = 'stream'", ""))), wanted, "case {number}");
    }
}

#[test]
fn a_history_that_holds_the_conversations_earlier_tasks_is_billed_once() {
    let stub = Stub::agent(|call| {
        let turn = |turn| {
            [
                json!({ "messageId": "u", "role": "ROLE_USER", "parts": [{ "text": "?" }] }),
                message(&format!("m{turn}"), used(1000, 50)),
            ]
        };
        let history: Vec<_> = (0..=call.number).flat_map(turn).collect();
        call.result(&with(task("COMPLETED"), "task.history", history.into()));
    });
    assert_eq!(tokens(&run(&aimed_at(&stub.url, "requests = 3\nturns = 3", ""))), (3000, 150, false));
}

#[test]
fn usage_on_statuses_that_polls_may_miss_is_a_lower_bound() {
    for keeps_history in [false, true] {
        let stub = Stub::agent(move |call| {
            let first = message("a", used(1000, 50));
            let last = with(task("COMPLETED"), "task.status.message", message("b", used(1500, 80)));
            match call.number {
                0 => call.result(&with(task("WORKING"), "task.status.message", first)),
                _ if keeps_history => call.result(&with(last, "task.history", json!([first]))["task"]),
                _ => call.result(&last["task"]),
            }
        });
        assert_eq!(tokens(&run(&aimed_at(&stub.url, "via = 'poll'", ""))), (2500, 130, !keeps_history));
    }
}

#[test]
fn fetching_usage_after_a_stream_starts_no_timeout_and_no_hedge() {
    let stub = Stub::agent(|call| match &*call.heard.method() {
        "GetTask" => {
            pause(1200);
            call.result(&with(task("COMPLETED"), "task.metadata", used(1000, 50))["task"]);
        }
        _ => call.stream(&[chunk("Hi", false), update("COMPLETED")]),
    });
    let keys = "via = 'stream'\nrequests = 3\ntimeout = '1s'\nhedge = '900ms'";
    let result = run(&aimed_at(&stub.url, keys, "price = { input = 2, output = 10 }"));
    assert_eq!((result.requests.outcomes.completed, result.tasks, tokens(&result)), (3, 3, (3000, 150, false)));
    assert_eq!(result.cost.wasted_usd, Some(0.0));
}

#[test]
fn a_stream_of_messages_ends_at_its_last_however_long_the_pause_and_through_a_tap() {
    let stub = Stub::agent(|call| {
        call.open_stream();
        call.event(&json!({ "message": message("Let me look", used(1000, 50)) }));
        call.stream_text("data: ping\n\ndata: {\"type\": \"heartbeat\"}\n\n");
        pause(1500);
        call.event(&json!({ "message": message("Sunny", used(1500, 80)) }));
        call.stream_text("");
    });
    let tap = serve(&format!("agents.tapped.url = '{}'", stub.url));
    let called = run(&aimed_at(&tap.url(), "via = 'stream'\ntimeout = '5s'\nexpect = 'Sunny'", ""));
    assert_eq!(called.checks.as_ref().unwrap().passed, 1);
    for result in [called, tap.stop()] {
        assert_eq!(tokens(&result), (2500, 130, false));
        assert!(result.latency_ms.p50 > Some(1490.0), "{:?}", result.latency_ms);
    }
}

#[test]
fn a_stream_that_is_cut_after_several_messages_has_failed() {
    let stub = Stub::agent(|call| {
        call.open_stream();
        for id in ["a", "b"] {
            call.event(&json!({ "message": message(id, json!({})) }));
        }
        call.cut();
    });
    assert_eq!(run(&aimed_at(&stub.url, "via = 'stream'", "")).requests.outcomes.errored, 1);
}

#[test]
fn a_stand_in_keeps_the_cost_of_writing_to_a_cache() {
    let usage = json!({ "input_tokens": 1000, "cache_creation_input_tokens": 4000, "output_tokens": 300 });
    let stub = Stub::agent(move |call| call.result(&with(task("COMPLETED"), "task.metadata.usage", usage.clone())));
    let result = run(&aimed_at(&stub.url, "", "price = { input = 2, output = 10, cache_write = 2.5 }"));
    let folder = folder_with(&[("r.json", &serde_json::to_string(&result).unwrap())]);
    let fitted = sim(&hopmeter(folder.path(), &["fit", "r.json"]).out);
    assert_near(fitted.cost.usd_per_completed, (1000.0 * 2.0 + 4000.0 * 2.5 + 300.0 * 10.0) / 1e6, 1e-9);
}

#[test]
fn a_bare_total_passes_no_limit_on_the_output() {
    let stub =
        Stub::agent(|call| call.result(&with(task("COMPLETED"), "task.metadata.usage.total_tokens", json!(1000))));
    assert!(!run(&format!("thresholds = ['cost.tokens_out < 1']\n{}", aimed_at(&stub.url, "", ""))).thresholds_pass());
}
