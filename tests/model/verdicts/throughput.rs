use super::{Agent, figures, seeds};

/// Enough that chance alone moves a long-tailed agent's rate by about 1%.
const REQUESTS: f64 = 20_000.0;

/// `case` gives an agent's load, and the rate at which it truly completes requests under that.
fn score(name: &str, case: impl Fn(Agent) -> Option<(String, f64)>) {
    let (mut seed, mut worst, mut runs, mut misses) = (seeds(), 0.0_f64, 0, Vec::new());
    for agent in Agent::grid() {
        let Some((load, truth)) = case(agent) else { continue };
        let error = figures(&agent.scenario(seed(), &load)).throughput_per_s.unwrap() / truth - 1.0;
        (worst, runs) = (worst.max(error.abs()), runs + 1);
        if error.abs() > 0.05 {
            misses.push(format!("{agent:?}: {error:.3}"));
        }
    }
    println!("{name}: {runs} runs, worst error {:.1}%", 100.0 * worst);
    assert!(runs > 0 && misses.is_empty(), "{name}: {misses:#?}");
}

fn steady(rate: f64) -> String {
    format!("rate = {rate}, duration = '{:.6}s'", REQUESTS / rate)
}

fn ramp(peak: f64) -> String {
    format!("stages = '{:.6}s to {peak}/s'", 2.0 * REQUESTS / peak)
}

#[test]
fn an_agent_that_keeps_up_completes_what_it_is_offered() {
    let rate = |agent: Agent| 0.8 * agent.full_rate();
    score("steady", |agent| Some((steady(rate(agent)), rate(agent) * agent.success())));
    score("ramp", |agent| Some((ramp(rate(agent)), rate(agent) / 2.0 * agent.success())));
}

#[test]
fn a_run_far_shorter_than_the_latency_has_the_same_throughput() {
    for latencies in [0.05, 1.0, 5.0] {
        score(&format!("{latencies} latencies long"), |agent| {
            let rate = REQUESTS / (latencies * agent.latency_s);
            let most = agent.slots.map_or(rate, |_| agent.full_rate());
            Some((steady(rate), most * agent.success()))
        });
    }
}

#[test]
fn an_overload_completes_what_its_slots_can() {
    let most = |agent: Agent| agent.slots.map(|_| agent.full_rate() * agent.success());
    score("1.2 times", |agent| Some((steady(1.2 * agent.full_rate()), most(agent)?)));
    score("3 times, counted", |agent| {
        Some((format!("rate = {}, requests = {REQUESTS}", 3.0 * agent.full_rate()), most(agent)?))
    });
    // It keeps up with the first half, at a mean of half its capacity, and is full for the second.
    score("ramp to 2 times", |agent| Some((ramp(2.0 * agent.full_rate()), 0.75 * most(agent)?)));
}

#[test]
fn a_closed_loop_completes_what_littles_law_says() {
    score("users for half a latency", |agent| {
        let load = format!("users = {REQUESTS}, duration = '{}s'", agent.latency_s / 2.0);
        Some((load, agent.slots.map_or(REQUESTS, f64::from) / agent.latency_s))
    });
}

#[test]
fn neither_a_full_queue_nor_a_ramps_drain_flatters_a_slow_agent() {
    // 100 slots of 10 s serve 10/s.
    for (load, queue, truth) in [
        ("rate = 30, duration = '200s'", "queue = 1000,", 10.0),
        ("rate = 30, duration = '2000s'", "queue = 5000,", 10.0),
        ("stages = '300s to 20/s'", "", 7.5),
    ] {
        let result = figures(&format!(
            "load = {{ target = 'a', arrivals = 'constant', {load} }}
             agents.a = {{ slots = 100, {queue} steps = [{{ work = '10s' }}] }}"
        ));
        crate::support::assert_near(result.throughput_per_s, truth, 0.05 * truth);
    }
}

#[test]
fn empty_slots_do_not_flatter_an_agent_that_turns_requests_away() {
    // 2,000 slots of 10 s serve 200/s, and take in ten seconds' worth at the start.
    for (queue, duration) in [(0, "10s"), (0, "60s"), (1000, "20s")] {
        let result = figures(&format!(
            "load = {{ target = 'a', rate = 2000, duration = '{duration}' }}
             agents.a = {{ slots = 2000, queue = {queue}, steps = [{{ work = {{ exp = '10s' }} }}] }}"
        ));
        crate::support::assert_near(result.throughput_per_s, 200.0, 10.0);
    }
}

#[test]
fn errors_late_in_a_short_run_are_not_taken_for_a_full_agent() {
    // All but the last fifth of 10 requests a second complete, a minute after they came.
    let result = crate::support::sim(
        "load = { target = 'a', rate = 10, arrivals = 'constant', duration = '30s' }
         agents.a.steps = [{ work = '60s' }]
         faults = [{ agent = 'a', from = '24s', to = '30s', outage = 'error' }]",
    );
    crate::support::assert_near(result.throughput_per_s, 8.0, 0.2);
}

#[test]
fn a_duration_that_ends_between_two_bursts_does_not_raise_the_rate() {
    for duration in ["5s", "15s", "25s"] {
        let result = figures(&format!(
            "load = {{ target = 'a', rate = 100, burst = 1000, arrivals = 'constant', duration = '{duration}' }}
             agents.a.steps = [{{ work = '20s' }}]"
        ));
        crate::support::assert_near(result.throughput_per_s, 100.0, 1.0);
    }
}

#[test]
fn conversations_reach_their_rate_after_the_warm_up_that_a_short_run_asks_for() {
    let run = |times: &str| {
        let load = format!("target = 'a', rate = 100, arrivals = 'constant', turns = 3, {times}");
        crate::support::sim(&format!("load = {{ {load} }}\nagents.a.steps = [{{ work = '20s' }}]"))
    };
    // A third of the rate for 30 s, and another third for the last 10 s.
    let short = run("duration = '30s'");
    crate::support::assert_near(short.throughput_per_s, 100.0 / 3.0 * 40.0 / 30.0, 0.5);
    assert!(short.notes[0].contains("`warmup` of 40"), "{:?}", short.notes);
    let long = run("duration = '70s', warmup = '40s'");
    crate::support::assert_near(long.throughput_per_s, 100.0, 1.0);
    assert!(long.notes.is_empty());
}
