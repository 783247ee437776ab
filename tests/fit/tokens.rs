//! Every token counts once, and keeps its model and its cache.

use crate::{spans::*, support::assert_near};

#[test]
fn each_model_keeps_its_calls_and_its_cached_tokens() {
    let fitted = fit_each(|_| {
        let small = chat(4, 1, 10, (900, 1000)).with("gen_ai.request.model", "openai/mini");
        [agent(1, 0, "a", (0, 1000)), chat(2, 1, 1000, (0, 300)), chat(3, 1, 1500, (300, 900)).cached(1000), small]
    });
    fitted.assert_is(&["a"], 1000.0, 2510);
    assert_near(fitted.result.cost.usd_per_completed, (1510.0 * 3.0 + 1000.0 * 0.3 + 251.0 * 15.0) / 1e6, 1e-12);
    assert!(["[models.\"gpt-4.1\"]", "[models.\"openai/mini\"]"].iter().all(|table| fitted.scenario.contains(table)));
    assert!(fitted.notes.contains("Prices are unknown"));
}

#[test]
fn a_total_on_a_parent_is_not_added_to_its_parts() {
    let workers = || [agent(2, 1, "left", (0, 400)), agent(4, 1, "right", (500, 900))];
    let lead = |input| agent(1, 0, "lead", (0, 1000)).used(input);
    let calls = || [chat(3, 2, 100, (0, 400)), chat(5, 4, 200, (500, 900))];
    let all = ["lead", "left", "right"];
    fit_each(|_| workers().into_iter().chain(calls()).chain([lead(300)])).assert_is(&all, 1000.0, 300);
    fit_each(|_| workers().into_iter().chain(calls()).chain([lead(350)])).assert_is(&all, 1000.0, 350);
    fit_each(|_| workers().into_iter().chain(calls()).chain([lead(350), chat(6, 1, 50, (900, 1000))]))
        .assert_is(&all, 1000.0, 350);
    fit_each(|_| workers().map(|span| span.used(100)).into_iter().chain([lead(200)])).assert_is(&all, 1000.0, 200);
    let left_in_a_tool = |_| {
        let moved = workers().map(|span| if span.id == 2 { Span { parent: 6, ..span } } else { span });
        moved.into_iter().chain(calls()).chain([lead(300), tool(6, 1, "ask", (0, 400)).used(100)])
    };
    fit_each(left_in_a_tool).assert_is(&all, 1000.0, 300);
    // This is less than its workers', so it is its own.
    fit_each(|_| workers().into_iter().chain(calls()).chain([lead(50)])).assert_is(&all, 1000.0, 350);
}

#[test]
fn layers_of_tracing_count_a_call_once() {
    let renamed = |name: &str, span: Span| Span { name: name.to_owned(), ..span };
    for inner_below in [2, 1] {
        let fitted = fit_each(|_| {
            let outer = renamed("ChatOpenAI", chat(2, 1, 100, (0, 900))).cached(40);
            [agent(1, 0, "a", (0, 1000)).used(100), outer, chat(3, inner_below, 100, (5, 895))]
        });
        fitted.assert_is(&["a"], 1000.0, 100);
        assert_eq!(fitted.per_request(fitted.result.cost.tokens_cached), 40.0);
    }
}

#[test]
fn calls_that_only_look_like_repeats_all_count() {
    let side_by_side = |_| [agent(1, 0, "a", (0, 1000)), chat(2, 1, 100, (0, 900)), chat(3, 1, 100, (0, 900))];
    fit_each(side_by_side).assert_is(&["a"], 1000.0, 200);
    // ADK's span for a model call stays open while its tools run.
    let within = |_| {
        [
            agent(1, 0, "a", (0, 1000)),
            chat(2, 1, 100, (0, 900)),
            tool(3, 2, "sum", (500, 900)),
            chat(4, 3, 100, (600, 900)),
        ]
    };
    fit_each(within).assert_is(&["a"], 1000.0, 200);
    let mocks = |_| [agent(1, 0, "a", (0, 1000)).used(100), agent(2, 1, "b", (500, 1000)).used(100)];
    fit_each(mocks).assert_is(&["a", "b"], 1000.0, 200);
}

#[test]
fn cached_tokens_that_only_the_agents_total_has_are_kept() {
    let fitted = fit_each(|_| {
        [agent(1, 0, "a", (0, 1000)).used(300).cached(250), chat(2, 1, 100, (0, 400)), chat(3, 1, 200, (400, 900))]
    });
    assert_eq!((fitted.tokens_in(), fitted.per_request(fitted.result.cost.tokens_cached)), (300.0, 250.0));
}

#[test]
fn other_numbers_are_no_tokens_and_missing_usage_is_named() {
    let fitted = fit_each(|_| {
        let silent =
            span(3, 1, "chat", (500, 900)).with("gen_ai.operation.name", "chat").with("gen_ai.request.max_tokens", 900);
        [
            agent(1, 0, "a", (0, 1000)),
            chat(2, 1, 100, (0, 400)),
            silent,
            tool(4, 1, "add", (400, 500)).with("total", 7).with("input", 3),
        ]
    });
    fitted.assert_is(&["a"], 1000.0, 100);
    assert!(fitted.notes.contains("No usage is reported for 24 model calls"), "{}", fitted.notes);
}

#[test]
fn calls_to_other_models_are_no_repeats() {
    let of =
        |model: &str, span: Span| Span { name: format!("chat {model}"), ..span.with("gen_ai.request.model", model) };
    let guarded =
        |_| [agent(1, 0, "a", (0, 1000)), chat(2, 1, 1000, (0, 1000)), of("guard", chat(3, 2, 100, (0, 100)))];
    fit_each(guarded).assert_is(&["a"], 1000.0, 1100);
    let side_by_side = |second: &'static str| {
        move |_| {
            [
                agent(1, 0, "a", (0, 1000)),
                of("gpt-4o", chat(2, 1, 500, (0, 1000))),
                of(second, chat(3, 1, 500, (0, 1000))),
            ]
        }
    };
    fit_each(side_by_side("gpt-4o-mini")).assert_is(&["a"], 1000.0, 1000);
    fit_each(side_by_side("openai/gpt-4o-2024-08-06")).assert_is(&["a"], 1000.0, 500);
}

#[test]
fn an_agents_total_makes_up_for_missing_calls_unless_it_runs_on_from_task_to_task() {
    let with_total = |input| [agent(1, 0, "a", (0, 1000)).used(input), chat(2, 1, 1000, (0, 1000))];
    fit_each(|_| with_total(2500)).assert_is(&["a"], 1000.0, 2500);
    fit_each(|request| with_total(1000 * (request + 5))).assert_is(&["a"], 1000.0, 1000);
}

#[test]
fn a_model_call_that_followed_a_callee_is_not_made_when_that_fails() {
    let fitted = fit_each(|_| {
        [
            agent(1, 0, "a", (0, 900)),
            chat(2, 1, 100, (0, 300)),
            agent(3, 1, "b", (300, 600)),
            chat(4, 1, 10_000, (600, 900)),
        ]
    });
    fitted.assert_is(&["a", "b"], 900.0, 10_100);
    let broken = crate::support::sim(&format!("faults = [{{ agent = 'b', outage = 'error' }}]\n{}", fitted.scenario));
    assert_eq!(broken.cost.bill.tokens_in, Some(100 * broken.requests.offered));
}

#[test]
fn a_task_fails_by_its_state_or_its_error_type_too() {
    for (key, value) in [("a2a.task.state", "TASK_STATE_FAILED"), ("error.type", "Timeout")] {
        let fitted = fit_each(|_| [agent(1, 0, "a", (0, 1000)).with(key, value)]);
        assert_eq!(fitted.result.requests.outcomes.completed, 0, "{key}");
    }
}
