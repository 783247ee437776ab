//! Token usage as real frameworks report it: found with no set-up, and never counted twice.

use hopmeter::{Fleet, Options, RunResult, result::StopCause};
use serde_json::{Value, json};

use crate::support::{
    aimed_at, plan, run,
    stub::{Stub, chunk, task, update, with},
};

fn google(input: u32, output: u32) -> Value {
    json!({ "promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output })
}

fn on_update(state: &str, key: &str, usage: Value) -> Value {
    with(update(state), "statusUpdate.metadata", json!({ key: usage }))
}

fn said(id: &str, usage: Value) -> Value {
    json!({ "messageId": id, "role": "ROLE_AGENT", "parts": [{ "text": "…" }], "metadata": { "adk_usage_metadata": usage } })
}

/// Each turn is one stream.
fn streamed(turns: Vec<Vec<Value>>, agent: &str) -> RunResult {
    let stub = Stub::agent(move |call| call.stream(&turns[call.number]));
    run(&aimed_at(&stub.url, "via = 'stream'", agent))
}

fn tokens(result: &RunResult) -> Option<(u64, u64)> {
    result.cost.bill.tokens_in.zip(result.cost.bill.tokens_out)
}

#[test]
fn each_frameworks_reports_add_up_to_what_was_spent() {
    const ADK: &str = "adk_usage_metadata";
    const KAGENT: &str = "kagent_usage_metadata";
    let on_artifact = with(chunk("x", false), "artifactUpdate.artifact.metadata", json!({ ADK: google(200, 20) }));
    let recap = json!({ "task": { "id": "t1", "status": { "state": "TASK_STATE_COMPLETED" }, "history": [said("m1", google(100, 10))], "artifacts": [on_artifact["artifactUpdate"]["artifact"]], "metadata": { ADK: google(200, 20) } } });
    let partial =
        with(on_update("WORKING", KAGENT, google(200, 3)), "statusUpdate.metadata.kagent_partial", json!(true));
    let cases = [
        (
            "ADK, on each event",
            vec![vec![
                on_update("WORKING", ADK, google(100, 10)),
                on_update("WORKING", ADK, google(200, 20)),
                update("COMPLETED"),
            ]],
        ),
        (
            "ADK, on a message and an artifact, and again in a snapshot",
            vec![vec![
                with(update("WORKING"), "statusUpdate.status.message", said("m1", google(100, 10))),
                on_artifact,
                recap.clone(),
            ]],
        ),
        ("ADK, in one snapshot", vec![vec![recap]]),
        (
            "ADK, on an event and its message",
            vec![vec![with(
                on_update("COMPLETED", ADK, google(300, 30)),
                "statusUpdate.status.message",
                said("m", google(300, 30)),
            )]],
        ),
        (
            "kagent, with a preview and a repeat",
            vec![vec![
                on_update("WORKING", KAGENT, google(100, 10)),
                partial,
                on_update("WORKING", KAGENT, google(200, 20)),
                on_update("COMPLETED", KAGENT, google(200, 20)),
            ]],
        ),
        (
            "kagent's running total",
            vec![
                vec![
                    on_update("WORKING", KAGENT, google(100, 10)),
                    on_update("INPUT_REQUIRED", "kagent_usage_total", google(100, 10)),
                ],
                vec![on_update("COMPLETED", "kagent_usage_total", google(300, 30))],
            ],
        ),
        (
            "the same on each of two turns",
            vec![
                vec![with(task("INPUT_REQUIRED"), "task.metadata", json!({ ADK: google(150, 15) }))],
                vec![with(task("COMPLETED"), "task.metadata", json!({ ADK: google(150, 15) }))],
            ],
        ),
        (
            "on an artifact and again at the end",
            vec![vec![
                with(chunk("x", false), "artifactUpdate.artifact.metadata.usage", google(300, 30)),
                on_update("COMPLETED", "usage", google(300, 30)),
            ]],
        ),
        (
            "each call and then their sum",
            vec![vec![
                on_update("WORKING", ADK, google(100, 10)),
                on_update("WORKING", ADK, google(200, 20)),
                on_update("COMPLETED", ADK, google(300, 30)),
            ]],
        ),
        ("a lone message", vec![vec![json!({ "message": said("m", google(300, 30)) })]]),
        (
            "thoughts, tools and a cache",
            vec![vec![on_update(
                "COMPLETED",
                ADK,
                json!({ "promptTokenCount": 250.0, "toolUsePromptTokenCount": 50, "cachedContentTokenCount": 99, "candidatesTokenCount": 10, "thoughtsTokenCount": 2e1 }),
            )]],
        ),
        (
            "OpenAI's names",
            vec![vec![on_update(
                "COMPLETED",
                "usage",
                json!({ "prompt_tokens": 300, "completion_tokens": "30", "total_tokens": 330 }),
            )]],
        ),
        (
            "OpenTelemetry's names",
            vec![vec![with(
                update("COMPLETED"),
                "statusUpdate.metadata",
                json!({ "gen_ai.usage.input_tokens": 300, "gen_ai.usage.prompt_tokens": 300, "gen_ai.usage.output_tokens": 30 }),
            )]],
        ),
    ];
    for (name, turns) in cases {
        assert_eq!(tokens(&streamed(turns, "")), Some((300, 30)), "{name}");
    }
}

#[test]
fn a_key_of_the_users_own_is_summed_or_taken_as_a_total() {
    let events = || {
        vec![
            [("WORKING", 100), ("COMPLETED", 300)]
                .map(|(state, read)| on_update(state, "urn:acme.v1", json!({ "read": read, "wrote": 1 })))
                .to_vec(),
        ]
    };
    let keys = "input = 'urn:acme.v1.read', output = 'urn:acme.v1.wrote'";
    assert_eq!(tokens(&streamed(events(), "")), None);
    assert_eq!(tokens(&streamed(events(), &format!("usage = {{ {keys} }}"))), Some((400, 2)));
    assert_eq!(tokens(&streamed(events(), &format!("usage = {{ {keys}, running_total = true }}"))), Some((300, 1)));
}

#[test]
fn what_nobody_reported_is_unknown_and_not_zero() {
    let stub = Stub::agent(|call| {
        let metadata = [r#"{"tokens":120.0}"#, r#"{"tokens":1.2e2}"#, "{}", "{}"][call.number % 4];
        call.respond(
            200,
            "",
            &format!(r#"{{"result":{{"task":{{"id":"t","status":{{"state":3}},"metadata":{metadata}}}}}}}"#),
        );
    });
    let thresholds = "thresholds = ['cost.usd < 1000', 'cost.usd > 1']\n";
    let some = run(&format!("{thresholds}{}", aimed_at(&stub.url, "requests = 4", "price = { input = 1e6 }")));
    assert_eq!(
        (tokens(&some), some.cost.reported_share, some.cost.bill.usd, some.cost.bill.usd_partial),
        (Some((240, 0)), Some(0.5), Some(240.0), true)
    );
    assert_eq!(some.thresholds.iter().map(|verdict| verdict.passed).collect::<Vec<_>>(), [false, true]);
    assert!(hopmeter::report::terminal::summary(&some, "").contains("at least $240"));
    let unpriced = run(&aimed_at(&stub.url, "", ""));
    assert_eq!((tokens(&unpriced), unpriced.cost.bill.usd, unpriced.multipliers.calls), (Some((120, 0)), None, None));
}

#[test]
fn a_budget_stops_the_run_whether_or_not_it_can_be_measured() {
    let reporting = Stub::agent(|call| call.result(&with(task("COMPLETED"), "task.metadata.usage", google(90, 10))));
    let silent = Stub::agent(|call| call.result(&task("COMPLETED")));
    for (stub, requests, cause) in [(&reporting, 5, "was reached"), (&silent, 3, "can't be measured")] {
        let result = run(&aimed_at(&stub.url, "requests = 1000\nbudget = '500 tokens'", ""));
        assert!(result.stopped.is_some_and(|stop| stop.cause == StopCause::Budget && stop.message.contains(cause)));
        assert_eq!(stub.posts().len(), requests);
    }
    let unpriced = Fleet::run(plan(&aimed_at(&silent.url, "budget = 5", "")), &Options::default());
    assert!(unpriced.is_err_and(|error| error.to_string().contains("no price")));
}

#[test]
fn a_refused_request_costs_nothing_and_a_budget_ends_retries() {
    let refusing =
        Stub::agent(|call| if call.number < 7 { call.respond(429, "", "") } else { call.result(&task("COMPLETED")) });
    let bill = run(&aimed_at(&refusing.url, "requests = 10", "price.task = 1")).cost.bill;
    assert_eq!((bill.usd, bill.usd_partial), (Some(3.0), false));
    let failing = Stub::agent(|call| call.result(&with(task("FAILED"), "task.metadata.usage", google(90, 10))));
    assert_eq!(run(&aimed_at(&failing.url, "retries = 30\nbackoff = 0\nbudget = '500 tokens'", "")).tasks, 5);
}
