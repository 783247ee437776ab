//! Which spans are tasks, and who called whom.

use crate::{spans::*, support::assert_near};

fn three_in_turn(parent: u64) -> Vec<Span> {
    let one = |(step, name): (u64, &str)| {
        let (id, start) = (10 * step + 10, 300 * step as i64 + 50);
        [agent(id, parent, name, (start, start + 300)), chat(id + 1, id, 100, (start, start + 290))]
    };
    (0..).zip(["gather", "draft", "polish"]).flat_map(one).collect()
}

#[test]
fn agents_below_one_span_are_one_request() {
    let below = |root: Span| fit_each(|_| [vec![root.clone()], three_in_turn(1)].concat());
    below(workflow(1, 0, "desk", (0, 1000))).assert_is(&["desk", "gather", "draft", "polish"], 1000.0, 300);
    below(http(1, 0, SERVER, (0, 1000))).assert_is(&["app", "gather", "draft", "polish"], 1000.0, 300);
    // The span itself was not exported.
    fit_each(|_| three_in_turn(1)).assert_is(&["app", "gather", "draft", "polish"], 900.0, 300);
}

#[test]
fn a_workflow_is_no_task_where_an_agent_can_stand_for_it() {
    let within_agent =
        |_| [vec![agent(1, 0, "lead", (0, 1000)), workflow(2, 1, "desk", (20, 980))], three_in_turn(2)].concat();
    fit_each(within_agent).assert_is(&["lead", "gather", "draft", "polish"], 1000.0, 300);
    let named_after_one = |_| [vec![workflow(1, 0, "gather", (0, 1000))], three_in_turn(1)].concat();
    fit_each(named_after_one).assert_is(&["gather", "draft", "polish"], 1000.0, 300);
    let with_a_guard = |_| {
        [
            workflow(1, 0, "desk", (0, 1000)),
            chat(2, 1, 30, (0, 200)),
            agent(3, 1, "a", (200, 900)),
            chat(4, 3, 100, (200, 900)),
        ]
    };
    fit_each(with_a_guard).assert_is(&["a"], 1000.0, 130);
}

/// `front` calls `back` over HTTP, and has a span for it under the name `alias`.
fn remote_call(alias: &str) -> Vec<Span> {
    vec![
        agent(1, 0, "front", (0, 1000)).on("front"),
        chat(2, 1, 100, (0, 190)).on("front"),
        tool(3, 1, alias, (195, 1000)).on("front"),
        agent(4, 3, alias, (200, 1000)).on("front"),
        http(5, 4, CLIENT, (205, 995)).on("front"),
        http(6, 5, SERVER, (210, 990)).on("back"),
        agent(7, 6, "back", (215, 985)).on("back"),
        chat(8, 7, 200, (220, 980)).on("back"),
    ]
}

#[test]
fn both_ends_of_a_call_are_one_hop_whatever_the_caller_calls_it() {
    for alias in ["back", "Back", "expert"] {
        let fitted = fit_each(|_| remote_call(alias));
        fitted.assert_is(&["front", "back"], 1000.0, 300);
        assert_eq!((fitted.result.depths.len(), fitted.tools()), (2, vec![]));
        assert_near(fitted.result.agents["back"].row.latency_ms.mean, 800.0, 1.0);
    }
}

#[test]
fn a_call_whose_far_end_is_lost_is_still_a_call_to_that_agent() {
    let fitted = fit_each(|request| {
        remote_call("expert").into_iter().filter(move |span| request > 1 || span.service == "front")
    });
    assert_eq!(fitted.result.agents.keys().collect::<Vec<_>>(), ["front", "back"]);
}

#[test]
fn an_agent_that_only_routes_or_that_calls_itself_is_a_task() {
    let router = |_| {
        [
            agent(1, 0, "router", (0, 1000)).on("a"),
            http(2, 1, CLIENT, (5, 995)).on("a"),
            agent(3, 2, "back", (10, 990)).on("b"),
        ]
    };
    fit_each(router).assert_is(&["router", "back"], 1000.0, 0);
    let recursion = fit_each(|_| {
        let inner = [http(3, 1, CLIENT, (500, 1000)), http(4, 3, SERVER, (500, 1000)), agent(5, 4, "a", (500, 1000))];
        [agent(1, 0, "a", (0, 1000)), chat(2, 1, 100, (0, 500)), chat(6, 5, 100, (500, 1000))].into_iter().chain(inner)
    });
    // A geometric count with a mean of 2 has a variance of 2.
    assert_near(recursion.result.multipliers.calls, 2.0, 4.0 * (2.0_f64 / 4000.0).sqrt());
}

#[test]
fn agents_that_share_a_default_name_are_told_apart_by_service() {
    let unnamed =
        |span: Span| if [1, 7].contains(&span.id) { span.with("gen_ai.agent.name", "root_agent") } else { span };
    fit_each(|_| remote_call("expert").into_iter().map(unnamed)).assert_is(&["front", "back"], 1000.0, 300);
}

#[test]
fn a_clock_that_is_off_changes_nothing() {
    for skew in [-3_600_000, -700, -40, 40, 700, 3_600_000] {
        let skewed = |span: Span| match span.service.as_str() {
            "back" => Span { start: span.start + skew, end: span.end + skew, ..span },
            _ => span,
        };
        fit_each(|_| remote_call("back").into_iter().map(skewed)).assert_is(&["front", "back"], 1000.0, 300);
        let one_name = |_| remote_call("back").into_iter().map(|span| skewed(span).on("app"));
        fit_each(one_name).assert_is(&["front", "back"], 1000.0, 300);
        let in_turn = |_| {
            let callees = three_in_turn(1).into_iter().map(|span| skewed(span.on("back")));
            callees.chain([agent(1, 0, "lead", (0, 1000))])
        };
        let fitted = fit_each(in_turn);
        fitted.assert_is(&["lead", "gather", "draft", "polish"], 1000.0, 300);
        assert!(fitted.scenario.contains("work = \"100ms\""), "{skew}: {}", fitted.scenario);
    }
}

#[test]
fn work_after_a_quorum_is_not_taken_for_waiting() {
    let worker = |id, end| agent(id, 1, "worker", (100, end));
    let fitted = fit_each(|_| [agent(1, 0, "boss", (0, 700)), worker(2, 300), worker(3, 500), worker(4, 900)]);
    assert!(fitted.scenario.contains("{ work = \"300ms\" }"), "{}", fitted.scenario);
}

#[test]
fn times_in_two_groups_keep_the_gap_between_them() {
    let fitted = fit_each(|request| [agent(1, 0, "a", (0, if request % 4 == 0 { 5000 } else { 10 }))]);
    assert_near(fitted.result.latency_ms.p50, 10.0, 0.1);
    assert_near(fitted.result.latency_ms.p90, 5000.0, 5.0);
}

#[test]
fn a_hand_over_to_a_remote_agent_is_one_hop() {
    // As ADK writes it: the handler's span ends when the stream begins, and the two agents are siblings.
    let fitted = fit_each(|_| {
        [
            span(1, 0, "a2a.server.handle_requests", (0, 20)).kind(SERVER),
            span(2, 1, "a2a.server.on_message_send", (0, 10)).kind(SERVER),
            workflow(3, 2, "triage", (5, 1000)),
            agent(4, 3, "triage", (5, 300)),
            chat(5, 4, 100, (5, 290)),
            tool(6, 4, "transfer_to_agent", (290, 291)),
            agent(7, 3, "expert", (300, 1000)),
            agent(8, 7, "back", (310, 990)).on("back"),
        ]
    });
    fitted.assert_is(&["triage", "back"], 1000.0, 100);
    assert_eq!(fitted.tools(), []);
}

#[test]
fn a_callee_that_outlasts_a_quorum_is_not_taken_for_a_late_clock() {
    let worker = |id, end| agent(id, 1, "worker", (100, end)).on("workers");
    let fitted = fit_each(|_| [agent(1, 0, "boss", (0, 500)), worker(2, 300), worker(3, 500), worker(4, 560)]);
    assert!(fitted.scenario.contains("fanout = 3, wait = 2"), "{}", fitted.scenario);
}

#[test]
fn services_that_forward_no_header_are_joined_by_their_timing() {
    let apart = |span: Span| match (span.service.as_str(), span.id) {
        ("back", 6) => Span { parent: 0, ..span.in_trace(1) },
        ("back", _) => span.in_trace(1),
        _ => span,
    };
    let fitted = fit_each(|_| remote_call("expert").into_iter().map(apart));
    fitted.assert_is(&["front", "back"], 1000.0, 300);
    assert!(fitted.notes.contains("by timing"));
}

#[test]
fn a_service_that_merely_runs_during_a_tool_is_not_its_callee() {
    for others in [vec![(400, 600)], vec![(120, 880), (2000, 2800), (4000, 4800)]] {
        let fitted = fit_each(|_| {
            let other = |(trace, &times)| agent(10 + trace, 0, "other", times).on("other").in_trace(trace);
            (1..).zip(&others).map(other).chain([agent(1, 0, "a", (0, 1000)), tool(2, 1, "search", (100, 900))])
        });
        assert_eq!((fitted.requests, fitted.result.depths.len()), (TRACES * (1 + others.len() as u64), 1));
    }
}

#[test]
fn a_missing_span_loses_no_hop_and_a_shared_trace_joins_no_requests() {
    fit_each(|_| remote_call("back").into_iter().filter(|span| span.id != 5)).assert_is(
        &["front", "back"],
        1000.0,
        300,
    );
    // An untraced client sends all requests in one trace, and each starts and ends within the one before.
    let nested = |request: u64| agent(request + 1, 999, "a", (request as i64, 1000 - request as i64));
    let fitted = fit_files(&[otlp(&placed(1, |_| (0..TRACES).map(nested)))]);
    assert_eq!((fitted.requests, fitted.result.multipliers.calls), (TRACES, Some(1.0)));
}

#[test]
fn a_request_that_the_export_cut_off_is_left_out() {
    let desk = |_| [vec![workflow(1, 0, "desk", (0, 1000))], three_in_turn(1)].concat();
    let mut spans = placed(TRACES + 1, desk);
    spans.remove(0);
    let fitted = fit_files(&[otlp(&spans)]);
    fitted.assert_is(&["desk", "gather", "draft", "polish"], 1000.0, 300);
    assert!(fitted.notes.contains("Left out 1 trace"), "{}", fitted.notes);
}

#[test]
fn probes_and_card_fetches_are_no_requests() {
    let get = |id, parent, path: &str| span(id, parent, "GET", (1, 2)).with("url.path", path).kind(SERVER);
    let probes = || [get(20, 0, "/healthz").in_trace(1), get(21, 0, "/.well-known/agent-card.json").in_trace(2)];
    fit_each(|_| remote_call("back").into_iter().chain(probes())).assert_is(&["front", "back"], 1000.0, 300);
    // With no agent's span, services stand for agents.
    let services = |_| {
        let card = get(3, 1, "/.well-known/agent-card.json").on("back");
        [http(1, 0, SERVER, (0, 1000)), http(2, 1, SERVER, (100, 900)).on("back"), card].into_iter().chain(probes())
    };
    fit_each(services).assert_is(&["app", "back"], 1000.0, 0);
}

#[test]
fn a_gateway_or_a_database_is_no_agent() {
    let fitted = fit_each(|_| {
        let gateway = [http(4, 3, SERVER, (210, 890)).on("litellm"), chat(5, 4, 100, (220, 880)).on("litellm")];
        [http(1, 0, SERVER, (0, 1000)), http(2, 1, SERVER, (10, 90)).on("db"), chat(3, 1, 100, (200, 900))]
            .into_iter()
            .chain(gateway)
    });
    fitted.assert_is(&["app"], 1000.0, 100);
}

#[test]
fn an_mcp_call_is_one_tool_however_many_spans_it_has() {
    let served = |parent| {
        Span { name: "tools/call look".to_owned(), ..tool(5, parent, "look", (210, 390)) }.on("mcp").kind(SERVER)
    };
    // The client's session may have lost the tool's context.
    for post_below in [3, 1] {
        let fitted = fit_each(|_| {
            let client = [tool(2, 1, "look", (200, 400)), tool(3, 2, "look", (201, 399)).kind(CLIENT)];
            [agent(1, 0, "a", (0, 1000)), http(4, post_below, CLIENT, (205, 395)), served(4)].into_iter().chain(client)
        });
        fitted.assert_is(&["a"], 1000.0, 0);
        assert_eq!(fitted.tools(), [("look", 1.0)]);
        assert_near(fitted.result.tools["look"].latency_ms.mean, 200.0, 0.5);
    }
}

#[test]
fn a_frameworks_own_steps_are_neither_agents_nor_tools() {
    let step =
        |id, parent, name, kind: &str, times| span(id, parent, name, times).with("openinference.span.kind", kind);
    let graph = fit_each(|_| {
        [
            step(1, 0, "LangGraph", "CHAIN", (0, 1000)),
            step(2, 1, "agent", "AGENT", (0, 400)),
            chat(3, 2, 100, (0, 390)),
            step(4, 2, "route_to_agent", "AGENT", (395, 396)),
            step(5, 1, "look", "TOOL", (400, 600)),
            step(6, 1, "look", "TOOL", (400, 600)),
            tool(7, 1, "(merged tools)", (600, 601)),
            step(8, 1, "agent", "AGENT", (601, 1000)),
            step(9, 8, "RunnableAssign<agent_scratchpad>", "AGENT", (601, 700)),
            chat(10, 8, 200, (700, 1000)),
        ]
    });
    graph.assert_is(&["app"], 1000.0, 300);
    assert_eq!(graph.tools(), [("look", 2.0)]);
}

#[test]
fn hopmeters_spans_and_the_agents_own_describe_each_task_once() {
    let own = |span: Span| span.with("hopmeter.outcome", "completed").kind(CLIENT);
    let outside = || {
        [
            own(span(20, 0, "request", (-10, 1010))).with("hopmeter.request", 1).on("hopmeter"),
            // Over A2A an agent may report only some of its usage.
            own(agent(21, 20, "target", (-10, 1010))).used(60).on("target"),
            own(agent(22, 21, "tap", (207, 993))).used(200).on("tap"),
        ]
    };
    let inside = |span: Span| match span.id {
        1 => Span { parent: 21, ..span },
        6 => Span { parent: 22, ..span },
        _ => span,
    };
    fit_each(|_| remote_call("expert").into_iter().map(inside).chain(outside())).assert_is(
        &["front", "back"],
        1020.0,
        300,
    );
    fit_each(|_| outside()).assert_is(&["target", "tap"], 1020.0, 260);
    let untraced =
        |_| remote_call("expert").into_iter().map(|span| span.in_trace(1)).chain(outside().into_iter().take(2));
    fit_each(untraced).assert_is(&["front", "back"], 1020.0, 300);
}

#[test]
fn hopmeters_requests_find_their_tasks_behind_a_queue() {
    // Three requests come at once to an agent that takes one at a time, and each is polled for a while longer.
    let request = |turn: u64| {
        let (id, start) = (10 * turn + 1, 400 * turn as i64);
        let outside = agent(id, 0, "target", (0, start + 900)).with("hopmeter.outcome", "completed").kind(CLIENT);
        [outside.in_trace(id), agent(id + 1, 0, "a", (start, start + 400)).used(100).in_trace(id + 1)]
    };
    let fitted = fit_files(&[otlp(&placed(TRACES / 3, |_| (0..3).flat_map(request)))]);
    assert_eq!((fitted.requests, fitted.result.multipliers.calls, fitted.tokens_in()), (TRACES, Some(1.0), 100.0));
}

#[test]
fn a_step_that_a_failure_kept_tasks_from_is_not_made_rarer() {
    let fitted = fit_each(|request| {
        let fails = request % 2 == 0;
        let start = [agent(1, 0, "boss", (0, 300)).failed(fails), agent(2, 1, "first", (100, 200)).failed(fails)];
        start.into_iter().chain((!fails).then(|| agent(3, 1, "second", (200, 300))))
    });
    assert_eq!(fitted.result.agents["second"].row.tasks, fitted.result.requests.outcomes.completed);
    assert_near(fitted.result.success_rate, 0.5, 4.0 * (0.25_f64 / 4000.0).sqrt());
}

#[test]
fn parents_in_a_cycle_or_a_long_line_do_no_harm() {
    let cycle = fit_each(|_| [agent(1, 2, "a", (0, 1000)), span(2, 1, "x", (0, 1000)), span(3, 3, "y", (0, 1))]);
    cycle.assert_is(&["a"], 1000.0, 0);
    let line = (2..20_000).map(|id| span(id, id - 1, "x", (0, 1000)));
    let ends = [agent(1, 0, "a", (0, 1000)), chat(20_000, 19_999, 100, (0, 1000))];
    assert_eq!(fit_files(&[otlp(&placed(1, |_| line.clone().chain(ends.clone())))]).tokens_in(), 100.0);
}
