//! When requests arrive, what is measured of them, and how a run ends.

use hopmeter::{RunResult, result::StopCause};

use crate::support::{assert_near, sim};

fn under(load: &str, agent: &str) -> RunResult {
    sim(&format!("[load]\ntarget = 'a'\n{load}\n[agents.a]\n{agent}"))
}

const QUICK: &str = "steps = [{ work = '100ms' }]";

/// Arrivals in each second.
fn each_second(result: &RunResult) -> Vec<u64> {
    let per_second = (1.0 / result.timeline.interval_s) as usize;
    result
        .timeline
        .intervals
        .chunks(per_second)
        .map(|second| second.iter().map(|interval| interval.offered).sum())
        .collect()
}

#[test]
fn stages_follow_the_integral_of_the_rate() {
    for stages in [
        "[{ ramp_to = 40, duration = '2s' }, { rate = 100, duration = '1s' }, { rate = 0, duration = '1s' }, { rate = 5, duration = '1s' }]",
        "'2s to 40/s, 1s at 100/s, 1s at 0, 1s at 5'",
    ] {
        assert_eq!(each_second(&under(&format!("arrivals = 'constant'\nstages = {stages}"), "")), [10, 30, 100, 0, 5]);
    }
}

#[test]
fn a_burst_arrives_at_once_at_the_same_mean_rate() {
    let result = under("rate = 10\nburst = 20\narrivals = 'constant'\nduration = '4s'", &format!("slots = 1\n{QUICK}"));
    assert_eq!(
        (result.requests.offered, result.latency_ms.max, result.latency_ms.mean),
        (40, Some(2000.0), Some(1050.0))
    );
}

#[test]
fn a_closed_loop_follows_littles_law() {
    let result = under("users = 8\nthink = '300ms'\nduration = '20s'", QUICK);
    assert_eq!((result.requests.offered, result.throughput_per_s), (400, Some(20.0)));
}

#[test]
fn the_drain_does_not_flatter_an_overload() {
    let result =
        under("rate = 20\narrivals = 'constant'\nduration = '20s'\nwarmup = '10s'", &format!("slots = 1\n{QUICK}"));
    assert_eq!((result.requests.offered, result.tasks, result.success_rate), (200, 200, Some(1.0)));
    assert_eq!((result.backlog, result.agents["a"].utilization), (200, Some(1.0)));
    assert_near(result.throughput_per_s, 10.0, 0.05);
}

#[test]
fn a_slow_agent_that_keeps_up_has_the_throughput_of_its_load() {
    let slow = "steps = [{ work = '6s' }]";
    for (load, wanted) in [
        ("rate = 10\narrivals = 'constant'\nrequests = 10", 10.0),
        ("rate = 10\narrivals = 'constant'\nburst = 5\nrequests = 20", 10.0),
        ("rate = 20\narrivals = 'constant'\nduration = '5s'", 20.0),
        ("users = 12\nduration = '5s'", 2.0),
        ("users = 12\nthink = '2s'\nrequests = 30", 1.5),
    ] {
        assert_near(under(load, slow).throughput_per_s, wanted, 1e-9);
    }
}

#[test]
fn ten_requests_at_once_do_not_flatter_one_slot() {
    for load in ["rate = 10\nrequests = 10", "rate = 10\nburst = 10\nrequests = 10", "users = 10\nduration = '1s'"] {
        assert_near(under(load, "slots = 1\nsteps = [{ work = '5s' }]").throughput_per_s, 0.2, 0.01);
    }
}

#[test]
fn a_depths_multiplier_passes_no_limit_on_a_partial_total() {
    // The second depth has no price, so the sum down to the third is partial though that row's own bill is whole.
    let result =
        sim("thresholds = ['depths.0.cost_multiplier < 9', 'depths.2.cost_multiplier < 9', 'multipliers.cost < 9']
        load = { target = 'a', users = 1, requests = 1 }
        agents.a = { price.task = 1, steps = [{ call = 'b' }] }
        agents.b = { url = 'http://localhost', steps = [{ call = 'c' }] }
        agents.c = { price.task = 1 }");
    assert_eq!(result.thresholds.iter().map(|verdict| verdict.passed).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn what_outlasts_the_drain_is_unfinished() {
    let result = under("users = 1\nrequests = 1\ndrain = '1s'", "steps = [{ work = '2s' }]");
    assert_eq!((result.requests.outcomes.unfinished, result.latency_ms.p50), (1, None));
    assert!(result.notes[0].contains("`drain`"));
}

#[test]
fn targets_are_picked_by_weight() {
    let result = sim("load = { target = { a = 3, b = 1 }, rate = 100, requests = 10000 }\n[agents.a]\n[agents.b]");
    assert_near(result.agents["a"].row.tasks as f64, 7500.0, 4.0 * (10_000.0_f64 * 0.75 * 0.25).sqrt());
}

#[test]
fn a_sticky_replica_gets_a_whole_conversation() {
    // One request is in flight at a time, and each leaves an orphan in its replica's only slot for good.
    let agent = "replicas = 1000\nslots = 1\nqueue = 0\nbalance = 'sticky'\nsteps = [{ fail = 'hang' }]";
    let outcomes = under("users = 1\nturns = 5\nrequests = 5\ntimeout = '1s'", agent).requests.outcomes;
    assert_eq!((outcomes.timed_out, outcomes.rejected), (1, 4));
}

#[test]
fn a_budget_stops_the_arrivals() {
    let priced = "price = { task = 0.25 }\nsteps = [{ work = '1s', tokens_in = 100 }]";
    for (budget, requests) in [("1", 4), ("'$2'", 8), ("'300 tokens'", 3), ("{ usd = 5, tokens = 1000 }", 10)] {
        let result = under(&format!("users = 1\nduration = '1h'\nbudget = {budget}"), priced);
        assert_eq!((result.requests.outcomes.completed, result.stopped.unwrap().cause), (requests, StopCause::Budget));
    }
}

#[test]
fn a_failing_threshold_can_stop_the_run_early() {
    let scenario = "stop_early = true\nthresholds = ['success_rate > 0.9', 'requests.offered > 5000']\nload = { target = 'a', rate = 100, requests = 10000 }\n";
    let failing = sim(&format!("{scenario}agents.a.steps = [{{ fail = 'failed', chance = 0.5 }}]"));
    assert!(failing.requests.offered < 1000 && failing.stopped.is_some_and(|stop| stop.cause == StopCause::Threshold));
    assert!(sim(&format!("{scenario}agents.a.steps = [{{ work = '10s' }}]")).thresholds_pass());
}

#[test]
fn a_threshold_with_no_samples_fails() {
    let thresholds =
        "thresholds = ['agents.idle.latency_ms.p99 < 1s', 'latency_ms.p99 < 1000', 'latency_all_ms.p99 < 1s']";
    let result = sim(&format!(
        "{thresholds}\nload = {{ target = 'a', users = 1, requests = 5 }}\nagents.a.steps = [{{ fail = 'failed' }}]\n[agents.idle]"
    ));
    let verdicts: Vec<_> = result.thresholds.iter().map(|verdict| (verdict.value, verdict.passed)).collect();
    assert_eq!(verdicts, [(None, false), (None, false), (Some(0.0), true)]);
}

#[test]
fn a_deadlock_of_held_slots_is_named() {
    let result = under("users = 1\nrequests = 1", "slots = 1\nsteps = [{ call = 'a' }]");
    assert!(result.notes[0].starts_with("Deadlock") && result.notes[0].contains("`a`"), "{:?}", result.notes);
}

#[test]
fn a_healthy_run_with_fast_failures_is_not_stopped_early() {
    let agent = "agents.a.steps = [{ fail = 'failed', chance = 0.004 }, { work = '60s' }]";
    let result = sim(&format!(
        "stop_early = true\nthresholds = ['success_rate >= 0.99']\nload = {{ target = 'a', rate = 1000, requests = 100000 }}\n{agent}"
    ));
    assert_eq!((&result.stopped, result.thresholds_pass()), (&None, true));
}

#[test]
fn slots_held_since_the_warm_up_are_never_more_than_full() {
    let result = under(
        "rate = '1/10s'\narrivals = 'constant'\nrequests = 2\nwarmup = '1s'",
        "slots = 1\nsteps = [{ work = '10s' }]",
    );
    assert_near(result.agents["a"].utilization, 1.0, 1e-6);
}

#[test]
fn an_unpriced_stand_in_for_a_real_agent_is_not_free() {
    assert_eq!(under("users = 1\nrequests = 1", "url = 'http://localhost'").cost.bill.usd, None);
}
