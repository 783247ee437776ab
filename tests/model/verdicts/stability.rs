use hopmeter::result::callers_see_growth;

use super::{Agent, Score, figures, seeds};

#[test]
fn few_healthy_runs_are_called_unstable() {
    let (mut seed, mut all, mut busiest) = (seeds(), Score::default(), Score::default());
    for agent in Agent::grid() {
        for (share, requests) in [0.5, 0.8, 0.9].into_iter().flat_map(|share| [20, 100, 500, 2000].map(|n| (share, n)))
        {
            // With no limit, the longest of these runs lasts one latency.
            let rate = share * agent.full_rate() * if agent.slots.is_some() { 1.0 } else { 10.0 };
            let length = f64::from(requests) / rate;
            for load in [
                format!("rate = {rate}, requests = {requests}"),
                format!("rate = {rate}, duration = '{length:.6}s'"),
                format!("stages = '{:.6}s to {rate}/s'", 2.0 * length),
            ] {
                let unstable = figures(&agent.scenario(seed(), &load)).unstable;
                all.add(unstable);
                if share == 0.9 {
                    busiest.add(unstable);
                }
            }
        }
    }
    println!("false alarms: {all}; at 90% of capacity: {busiest}");
    assert!(all.share() < 0.01, "{all}");
}

/// Only the callers' view is scored, since a real agent's queue can't be seen.
#[test]
fn callers_see_an_overload_of_a_fifth() {
    let mut seed = seeds();
    for (times, requests, least) in [(1.2, 500.0, 0.0), (1.2, 1000.0, 0.0), (1.2, 2000.0, 0.95), (2.0, 300.0, 0.0)] {
        let mut caught = Score::default();
        for agent in Agent::grid().filter(|agent| agent.slots.is_some()).flat_map(|agent| [agent; 4]) {
            let rate = times * agent.full_rate();
            let load = format!("rate = {rate}, duration = '{:.6}s'", requests / rate);
            let result = figures(&agent.scenario(seed(), &load));
            caught.add(callers_see_growth(&result.batches, 1, result.window_s));
        }
        println!("{times} times capacity, {requests} requests: {caught}");
        assert!(caught.share() > least, "{caught}");
    }
}

#[test]
fn a_latency_that_rises_for_another_reason_is_stable() {
    let slowdown =
        "agents.a.steps = [{ work = { exp = '2s' } }]\nfaults = [{ agent = 'a', from = '50s', slowdown = 4 }]";
    for (load, agents) in [
        ("rate = 50, duration = '100s'", slowdown),
        ("rate = 20, duration = '60s'", slowdown),
        ("rate = 20, duration = '100s'", "agents.a = { slots = 1, queue = 200, steps = [{ work = '100ms' }] }"),
        (
            "rate = 8, burst = 200, arrivals = 'constant', requests = 1000",
            "agents.a = { slots = 1, steps = [{ work = '100ms' }] }",
        ),
        (
            "rate = 1, arrivals = 'constant', requests = 20",
            "agents.a.steps = [{ call = 'b', fanout = 90 }]\nagents.b = { slots = 1, steps = [{ work = '10ms' }] }",
        ),
    ] {
        assert!(!figures(&format!("load = {{ target = 'a', {load} }}\n{agents}")).unstable, "{load}");
    }
}

#[test]
fn callers_see_a_ramp_that_ends_a_fifth_too_high() {
    let (mut seed, mut caught) = (seeds(), Score::default());
    for agent in Agent::grid().filter(|agent| agent.slots.is_some()) {
        let peak = 1.2 * agent.full_rate();
        let result = figures(&agent.scenario(seed(), &format!("stages = '{:.6}s to {peak}/s'", 100_000.0 / peak)));
        caught.add(callers_see_growth(&result.batches, 1, result.window_s));
    }
    println!("ramp to 1.2 times capacity, 50000 requests: {caught}");
    assert!(caught.share() > 0.95, "{caught}");
}

#[test]
fn an_overload_that_a_deadline_hides_is_seen_after_a_warm_up() {
    let load = "rate = 20, arrivals = 'constant', duration = '120s', warmup = '8s', deadline = '10s'";
    let agent = "agents.a = { slots = 10, steps = [{ work = '1s' }] }";
    assert!(figures(&format!("load = {{ target = 'a', {load} }}\n{agent}")).unstable);
}
