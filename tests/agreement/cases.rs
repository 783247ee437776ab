//! The table of cases.

use crate::{
    Case,
    support::{CHANNELS, DIALECTS},
};

macro_rules! cases {
    ($($name:ident { $load:literal, $agents:literal $(, $key:literal = $value:literal)* $(,)? })*) => {$(
        #[test]
        fn $name() {
            Case { load: $load, agents: $agents, expected: &[$(($key, f64::from($value))),*] }.check();
        }
    )*};
}

cases! {
    a_chain_multiplies_calls_cost_and_latency {
        "",
        "a = { layers = 3, network = '10ms', steps = [{ work = '40ms', tokens_in = 3, tokens_out = 1 }, { call = 'next' }] }",
        "latency_ms.max" = 180, "cost.usd" = 15, "cost.wasted_usd" = 0, "multipliers.calls" = 3, "multipliers.cost" = 3, "multipliers.latency" = 4.5,
    }
    tasks_share_their_replicas_cores {
        "", "a = { steps = [{ call = 'b', fanout = 4 }] }
         b = { cores = 2, steps = [{ cpu = '60ms' }] }",
        "latency_ms.max" = 120, "agents.b.latency_ms.mean" = 120,
    }
    a_server_slows_with_its_batch_and_queues_the_rest {
        "", "a = { steps = [{ call = 'b', fanout = 3 }] }
         b = { steps = [{ model = 'served', tokens_out = 6 }] }",
        "latency_ms.max" = 210, "cost.tokens_out" = 18,
    }
    an_autoscaler_adds_a_replica_for_a_task_that_comes_after_its_review {
        "", "a = { steps = [{ call = ['b', 'c'] }] }
         c = { steps = [{ work = '1100ms' }, { call = 'b' }] }
         b = { slots = 1, balance = 'least-loaded', autoscale = { max = 2, every = '1000ms' }, steps = [{ work = '1200ms' }] }",
        "latency_ms.max" = 2300, "agents.b.compute.peak_replicas" = 2,
    }
    a_model_that_is_too_slow_is_tried_again_and_then_its_fallback {
        "", "a = { steps = [{ model = 'cached', tokens_in = 3, tokens_out = 0, work = '0ms', timeout = '40ms', retries = 1, backoff = 0, fallback = 'limited' }] }",
        "latency_ms.max" = 80, "models.cached.cut" = 2, "cost.tokens_in" = 9, "tasks" = 1,
    }
    a_model_or_a_tool_that_is_down_fails_its_task {
        "", "a = { steps = [{ work = '50ms' }, { call = ['b', 'c'], on_failure = 'continue' }] }
         b = { steps = [{ model = 'down' }] }
         c = { steps = [{ tool = 'down' }] }",
        "agents.b.failed" = 1, "agents.c.failed" = 1, "latency_ms.max" = 50,
    }
    fan_out_over_layers_makes_a_tree {
        "", "a = { layers = 4, steps = [{ work = '30ms' }, { call = 'next', fanout = 2 }] }",
        "tasks" = 15, "depths.3.tasks" = 8, "latency_ms.max" = 120,
    }
    tools_loops_and_branches_are_no_hops {
        "",
        "a = { steps = [{ repeat = 2, steps = [{ repeat = 3, steps = [{ tool = 't', work = '20ms', usd = 2 }] }] }, { choose = [{ weight = 0, steps = [{ fail = 'failed' }] }, { steps = [{ work = '30ms' }] }] }] }",
        "tasks" = 1, "tools.t.calls" = 6, "cost.usd" = 13, "latency_ms.max" = 150,
    }
    a_straggler_of_a_quorum_runs_on_and_is_waste {
        "",
        "a = { steps = [{ call = ['b', 'b', 'c'], wait = 2, cancel = true }] }
         b = { steps = [{ work = '100ms' }] }
         c = { steps = [{ work = '200ms', tokens_out = 4 }] }",
        "latency_ms.max" = 100, "agents.c.completed" = 1, "cost.wasted_usd" = 5, "attempts.orphans" = 1,
    }
    a_canceled_straggler_bills_the_time_it_worked {
        "",
        "a = { steps = [{ call = ['b', 'c'], wait = 'any', cancel = true, via = 'stream' }] }
         b = { steps = [{ work = '100ms' }] }
         c = { steps = [{ work = '400ms', tokens_in = 2, tokens_out = 4 }] }",
        "agents.c.canceled" = 1, "agents.c.usd" = 4, "cost.wasted_usd" = 4,
    }
    a_task_fails_as_soon_as_its_quorum_is_out_of_reach {
        "",
        "a = { steps = [{ call = ['b', 'c'] }] }
         b = { steps = [{ work = '100ms' }, { fail = 'rejected' }] }
         c = { steps = [{ work = '200ms' }] }",
        "requests.failed" = 1, "latency_all_ms.max" = 100, "cost.wasted_usd" = 3,
    }
    a_tolerant_task_takes_what_it_can_get {
        "",
        "a = { steps = [{ call = ['b', 'c'], on_failure = 'continue' }] }
         b = { steps = [{ fail = 'error' }] }
         c = { steps = [{ work = '150ms' }] }",
        "latency_ms.max" = 150, "cost.wasted_usd" = 1,
    }
    timeouts_with_retries_duplicate_the_work {
        "timeout = '100ms'\nretries = 2\nbackoff = 0", "a = { steps = [{ work = '200ms', tokens_out = 1 }] }",
        "requests.timed_out" = 1, "agents.a.completed" = 3, "cost.usd" = 6, "cost.wasted_usd" = 6, "multipliers.cost" = 3,
    }
    cancel_stops_at_the_first_agent_that_does_not_pass_it_on {
        "timeout = '100ms'\nvia = 'stream'",
        "a = { steps = [{ call = 'b', via = 'stream' }] }
         b = { steps = [{ call = 'c', via = 'stream', cancel = true }] }
         c = { steps = [{ work = '250ms' }] }",
        "agents.a.canceled" = 1, "agents.b.completed" = 1, "agents.c.completed" = 1, "cost.wasted_usd" = 3,
    }
    cancel_cascades_and_frees_a_queue {
        "timeout = '80ms'\nvia = 'stream'",
        "a = { steps = [{ call = 'b', via = 'push', cancel = true }] }
         b = { steps = [{ call = 'c', via = 'poll', cancel = true }] }
         c = { steps = [{ fail = 'hang' }] }",
        "agents.c.canceled" = 1, "attempts.cancels" = 3,
    }
    a_cancel_waits_for_the_stream_to_name_the_task {
        "timeout = '50ms'\nvia = 'stream'", "a = { network = '60ms', steps = [{ work = '1s' }] }",
        "agents.a.canceled" = 1, "elapsed_s" = 0.18,
    }
    a_hedge_wins_at_an_idle_replica {
        "users = 1\nrequests = 1\nvia = 'stream'",
        "a = { steps = [{ call = ['b', 'c'], wait = 'any', via = 'stream', text = 'slow' }, { call = 'c', hedge = '50ms', via = 'stream', cancel = true }] }
         b = { steps = [{ work = '20ms' }] }
         c = { replicas = 2, slots = 1, balance = 'least-loaded', steps = [{ work = '100ms' }], rules = [{ text = 'slow', steps = [{ work = '300ms' }] }] }",
        "attempts.hedges" = 1, "agents.c.canceled" = 1, "latency_ms.max" = 120,
    }
    a_question_climbs_the_chain_and_its_answer_comes_back {
        "answer = '100ms'\ntimeout = '90ms'",
        "a = { slots = 1, steps = [{ call = 'b' }] }
         b = { steps = [{ call = 'c', via = 'stream' }] }
         c = { steps = [{ work = '60ms' }, { interrupt = 'auth' }, { work = '60ms' }] }",
        "tasks" = 3, "interrupts" = 1, "latency_ms.max" = 220, "latency_active_ms.max" = 120,
    }
    questions_go_up_one_at_a_time {
        "answer = '60ms'",
        "a = { steps = [{ call = 'b', fanout = 3 }] }
         b = { steps = [{ work = '100ms' }, { interrupt = 'input' }] }",
        "interrupts" = 3, "latency_ms.max" = 280,
    }
    an_open_question_outlives_its_asker_and_a_waiting_one_is_dropped {
        "answer = '150ms'",
        "a = { steps = [{ call = ['b', 'c', 'd'], wait = 'any', cancel = true }] }
         b = { steps = [{ work = '100ms' }, { interrupt = 'input' }] }
         c = { steps = [{ work = '130ms' }, { interrupt = 'input' }] }
         d = { steps = [{ work = '160ms' }] }",
        "interrupts" = 1, "latency_ms.max" = 250, "agents.b.canceled" = 1, "agents.c.canceled" = 1,
    }
    a_hedges_timer_stops_during_a_question {
        "answer = '200ms'\nhedge = '100ms'", "a = { steps = [{ work = '60ms' }, { interrupt = 'input' }, { work = '70ms' }] }",
        "attempts.hedges" = 1, "latency_ms.max" = 330, "latency_active_ms.max" = 130, "agents.a.unfinished" = 1,
    }
    hedge_quorum_interrupt_and_cancel_work_together {
        "answer = '200ms'",
        "a = { steps = [{ call = ['b', 'c', 'd'], wait = 2, hedge = '100ms', cancel = true, via = 'stream' }] }
         b = { steps = [{ work = '40ms' }, { interrupt = 'input' }, { work = '80ms' }] }
         c = { steps = [{ work = '140ms' }] }
         d = { steps = [{ fail = 'hang' }] }",
        "latency_ms.max" = 320, "attempts.hedges" = 3, "attempts.cancels" = 4, "agents.d.canceled" = 2, "cost.wasted_usd" = 4,
    }
    an_endless_asker_is_abandoned_at_the_turn_limit {
        "max_turns = 3\nanswer = '40ms'", "a = { steps = [{ repeat = 100, steps = [{ interrupt = 'input' }] }] }",
        "requests.abandoned" = 1, "interrupts" = 4, "agents.a.canceled" = 1,
    }
    a_paused_task_gives_its_slot_to_the_next {
        "rate = 20\narrivals = 'constant'\nrequests = 2\nanswer = '150ms'", "a = { slots = 1, steps = [{ work = '100ms' }, { interrupt = 'input' }] }",
        "latency_ms.max" = 300,
    }
    a_slot_that_is_not_held_serves_a_cycle {
        "", "a = { slots = 1, hold_slot = false, steps = [{ work = '30ms' }, { call = 'a', on_failure = 'continue' }, { work = '10ms' }] }",
        "tasks" = 6, "depths.5.rejected" = 1, "latency_ms.max" = 200,
    }
    a_full_queue_rejects {
        "rate = 50\narrivals = 'constant'\nrequests = 5", "a = { slots = 1, queue = 2, steps = [{ work = '150ms' }] }",
        "requests.rejected" = 2, "latency_ms.max" = 410, "cost.usd" = 3,
    }
    a_hang_is_not_waited_for_on_any_channel {
        "", "a = { steps = [{ call = 'b', via = 'push' }] }
             b = { steps = [{ fail = 'hang' }] }",
        "requests.unfinished" = 1,
    }
    a_stream_keeps_its_order_under_jitter {
        "via = 'stream'", "a = { network = { uniform = ['50ms', '150ms'] }, steps = [{ emit = 20, every = '5ms' }] }",
        "chunks" = 20,
    }
    a_context_grows_through_a_loop_and_is_cached {
        "", "a = { steps = [{ repeat = 3, steps = [{ model = 'cached', context = true, tokens_in = 100, tokens_out = 10 }] }] }",
        "cost.tokens_in" = 630, "cost.tokens_cached" = 310, "cost.usd" = 382, "latency_ms.max" = 180,
    }
    a_context_goes_down_a_chain_and_answers_come_back {
        "",
        "a = { steps = [{ model = 'plain', context = true, tokens_in = 100, tokens_out = 10 }, { call = 'b', fanout = 2, forward = true }, { model = 'plain', context = true }] }
         b = { steps = [{ model = 'plain', context = true, tokens_in = 5, tokens_out = 20 }] }",
        "agents.b.tokens_in" = 230, "agents.a.tokens_in" = 250,
    }
    a_providers_limit_is_shared_by_its_agents {
        "", "a = { steps = [{ call = ['b', 'c'], fanout = 2 }] }
             b = { steps = [{ model = 'limited' }] }
             c = { steps = [{ model = 'limited' }] }",
        "latency_ms.max" = 300, "attempts.rate_limited" = 3,
    }
    a_rate_limit_says_when_to_retry {
        "", "a = { steps = [{ call = 'b' }, { call = 'b', retries = 5, backoff = 0 }] }
             b = { rate_limit = { rate = 5, burst = 1 } }",
        "latency_ms.max" = 200, "attempts.retries" = 1, "agents.b.rejected" = 1,
    }
    only_the_named_outcomes_are_retried {
        "retries = 2\nretry_on = ['errored', 'timed_out']", "a = { steps = [{ work = '100ms' }, { fail = 'failed' }] }",
        "tasks" = 1,
    }
    a_deadline_travels_down_and_stops_blocking_work {
        "deadline = '150ms'\nretries = 3",
        "a = { layers = 3, steps = [{ work = '60ms', tokens_out = 2 }, { call = 'next', retries = 3 }] }",
        "requests.timed_out" = 1, "tasks" = 3, "attempts.expired" = 3, "cost.tokens_out" = 5, "latency_all_ms.max" = 150,
    }
    an_open_breaker_goes_straight_to_the_fallback_and_probes_again {
        "users = 1\nrequests = 6\nbreaker = { failures = 2, cooldown = '250ms' }\nfallback = 'b'",
        "a = { steps = [{ fail = 'error' }] }
         b = { steps = [{ work = '100ms' }] }",
        "requests.completed" = 6, "agents.a.tasks" = 3, "attempts.short_circuits" = 3, "attempts.fallbacks" = 6,
    }
    a_duplicate_joins_the_task_that_it_repeats {
        "timeout = '100ms'\nretries = 2\nbackoff = 0", "a = { dedupe = true, steps = [{ work = '250ms', tokens_out = 9 }] }",
        "requests.completed" = 1, "tasks" = 3, "cost.usd" = 10, "cost.wasted_usd" = 0, "latency_ms.max" = 250,
    }
    a_duplicate_hears_the_question_of_the_task_that_it_repeats {
        "timeout = '100ms'\nretries = 2\nbackoff = 0", "a = { dedupe = true, steps = [{ work = '150ms' }, { interrupt = 'input' }, { work = '40ms', tokens_out = 9 }] }",
        "requests.completed" = 1, "tasks" = 2, "interrupts" = 1, "cost.usd" = 10, "latency_ms.max" = 190,
    }
    a_deadline_expires_every_task_below_though_they_are_canceled_too {
        "deadline = '150ms'\nvia = 'stream'",
        "a = { layers = 3, steps = [{ work = '60ms' }, { call = 'next', via = 'stream', cancel = true, on_failure = 'continue' }, { work = '60ms', tokens_in = 5 }] }",
        "attempts.expired" = 3, "attempts.timeouts" = 1, "cost.usd" = 3,
    }
    a_conversation_keeps_its_context {
        "users = 1\nrequests = 3\nturns = 3", "a = { steps = [{ model = 'cached', context = true, tokens_in = 100, tokens_out = 10 }] }",
        "cost.tokens_in" = 630, "cost.tokens_cached" = 310,
    }
    a_rule_reads_every_text_part {
        "parts = ['no', { data = 1 }, 'yes']", "a = { steps = [{ fail = 'failed' }], rules = [{ text = 'yes', steps = [{ work = '100ms' }] }] }",
        "requests.completed" = 1,
    }
    a_budget_counts_the_requests_in_flight {
        "rate = 100\narrivals = 'constant'\nrequests = 100\nbudget = '50 tokens'", "a = { steps = [{ work = '200ms', tokens_out = 10 }] }",
        "requests.offered" = 5, "cost.tokens_out" = 50,
    }
    a_replica_starts_cold_and_cools_again {
        "stages = '300ms at 10/s, 500ms at 0, 100ms at 10/s'\narrivals = 'constant'\nrequests = 4", "a = { cold_start = { time = '150ms', idle = '300ms' }, steps = [{ work = '100ms' }] }",
        "attempts.cold_starts" = 2, "latency_ms.mean" = 187.5,
    }
    a_slowdown_stretches_the_work_that_overlaps_it {
        "", "a = { steps = [{ call = 'slowed' }] }
             slowed = { steps = [{ work = '200ms' }] }",
        "latency_ms.max" = 275,
    }
    a_lone_message_is_a_completed_task {
        "via = 'stream'", "a = { steps = [{ work = '100ms' }, { reply = { message = 'hi' } }, { fail = 'failed' }] }",
        "requests.completed" = 1,
    }
}

#[test]
fn every_dialect_carries_every_channel() {
    for (dialect, via) in DIALECTS.into_iter().flat_map(|dialect| CHANNELS.map(|via| (dialect, via))) {
        let (latency, first_chunk) = match via {
            "poll" => (200.0, 200.0),
            "blocking" => (130.0, 130.0),
            _ => (130.0, 90.0),
        };
        Case {
            load: &format!("{dialect}\nvia = '{via}'\npoll_every = '100ms'"),
            agents: "a = { steps = [{ work = '70ms' }, { interrupt = 'input' }, { emit = 3, every = '20ms' }] }",
            expected: &[
                ("chunks", 3.0),
                ("interrupts", 1.0),
                ("latency_ms.max", latency),
                ("first_chunk_ms.max", first_chunk),
            ],
        }
        .check();
    }
}

#[test]
fn a_chain_mixes_bindings_http_versions_and_tls() {
    let agents = "a = { steps = [{ work = '300ms' }, { call = 'b', binding = 'grpc', via = 'stream' }] }
                  b = { tls = true, steps = [{ call = 'c', binding = 'rest', http = '1.1' }] }
                  c = { tls = true, steps = [{ call = 'd', protocol = '0.3', via = 'push' }] }
                  d = { steps = [{ interrupt = 'input' }] }";
    Case { load: "http = '1.1'", agents, expected: &[("tasks", 4.0), ("requests.completed", 1.0)] }.check();
}

#[test]
fn every_way_to_break_an_exchange_is_an_error() {
    for (index, how) in ["error", "drop", "garbage"].into_iter().enumerate() {
        for (place, via) in ["blocking", "stream", "poll"].into_iter().enumerate() {
            for dialect in [DIALECTS[(index + place) % 2], DIALECTS[2]] {
                let agents = format!("a = {{ steps = [{{ work = '100ms' }}, {{ fail = '{how}' }}] }}");
                Case {
                    load: &format!("{dialect}\nvia = '{via}'\npoll_every = '120ms'"),
                    agents: &agents,
                    expected: &[("requests.errored", 1.0)],
                }
                .check();
            }
        }
    }
}

#[test]
fn random_failures_and_retries_draw_the_same_values() {
    let agents = "a = { layers = 3, replicas = 50, steps = [{ work = { exp = '40ms' }, tokens_in = { exp = 100 } }, { call = 'next', fanout = { uniform = [1, 2] }, retries = 1 }, { interrupt = 'input', chance = 0.1 }, { fail = 'failed', chance = 0.1 }], balance = 'random' }";
    Case {
        load: "rate = 200\nrequests = 200\nmax_turns = 100",
        agents: &agents.replace("retries = 1", "retries = 1, on_failure = 'continue'"),
        expected: &[],
    }
    .check();
}

#[test]
fn contended_slots_agree_at_any_number_of_threads() {
    let agents = "a = { slots = 4, steps = [{ work = { exp = '100ms' } }] }";
    Case { load: "rate = 40\nrequests = 100", agents, expected: &[("requests.completed", 100.0)] }.check();
}

#[test]
fn racing_timers_agree_within_five_percent() {
    let agents = "a = { steps = [{ work = { exp = '100ms' }, tokens_out = 100 }] }";
    Case {
        load: "rate = 500\nrequests = 500\nvia = 'stream'\nhedge = '60ms'\ntimeout = '120ms'",
        agents,
        expected: &[],
    }
    .check_within(0.05);
}
