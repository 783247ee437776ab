//! A budget ends within a tenth of its limit, or within one request, whatever is in flight.

use hopmeter::result::StopCause;

use crate::support::sim;

#[test]
fn a_simulated_budget_is_met_on_a_grid_of_slow_agents() {
    let agents = [
        "steps = [{ work = '12s', tokens_out = 1000 }]",
        "steps = [{ work = '60s', tokens_in = 500, tokens_out = 500 }]",
        "steps = [{ model = 'm', tokens_out = { uniform = [100, 1900] } }]",
        "steps = [{ fail = 'failed', chance = 0.3 }, { work = { exp = '20s' }, tokens_out = 1000 }]",
        "slots = 4\nsteps = [{ work = '5s', tokens_out = 1000 }]",
        "slots = 4\nqueue = 10\nsteps = [{ work = '5s', tokens_out = 1000 }]",
        "layers = 4\nsteps = [{ work = '5s', tokens_out = 250 }, { call = 'next' }]",
        "steps = [{ work = '5s', tokens_out = 400 }, { fail = 'failed', chance = 0.7 }]",
    ];
    let loads = [
        "rate = 50",
        "rate = 1",
        "users = 2000\nthink = '1s'",
        "rate = 50\nturns = 3",
        "rate = 50\nretries = 3\nbackoff = '20s'",
        "rate = 50\ntimeout = '3s'",
    ];
    for (agent, load) in agents.iter().flat_map(|agent| loads.map(|load| (agent, load))) {
        for (limit, seed) in [(5_000.0, 1), (300_000.0, 2), (300_000.0, 3)] {
            let scenario = format!(
                "seed = {seed}\nmodels.m.tokens_per_s = 50\n[load]\ntarget = 'a'\n{load}\nduration = '1day'\nbudget = '{limit} tokens'\n[agents.a]\n{agent}"
            );
            let result = sim(&scenario);
            let spent = (result.cost.bill.tokens_in.unwrap() + result.cost.bill.tokens_out.unwrap()) as f64;
            assert!((spent - limit).abs() <= f64::max(0.1 * limit, 1900.0), "{spent} tokens\n{scenario}");
            assert_eq!(result.stopped.map(|stop| stop.cause), Some(StopCause::Budget), "{scenario}");
            assert_eq!(result.requests.outcomes.total(), result.requests.offered, "{scenario}");
        }
    }
}

#[test]
fn the_warm_up_counts_against_a_budget() {
    let result = sim(
        "load = { target = 'a', rate = 10, arrivals = 'constant', duration = '1h', warmup = '3s', budget = '100 tokens' }\nagents.a.steps = [{ work = '1min', tokens_out = 1 }]",
    );
    assert_eq!(result.requests.offered, 100 - 30);
}

#[test]
fn an_ample_budget_changes_nothing() {
    let run = |budget: &str| {
        let mut result = sim(&format!(
            "load = {{ target = 'a', rate = 20, duration = '1min'{budget} }}\nagents.a.steps = [{{ work = {{ exp = '10s' }}, tokens_out = 9 }}]"
        ));
        result.scenario.take();
        result
    };
    assert_eq!(run(", budget = '1000000 tokens'"), run(""));
}

#[test]
fn work_that_timeouts_multiply_stays_within_the_budget() {
    for policy in ["timeout = '2s', retries = 5", "hedge = '1s'", "timeout = '2s', retries = 2, turns = 3"] {
        for seed in 1..=3 {
            let result = sim(&format!(
                "seed = {seed}
                 load = {{ target = 'a', rate = 50, duration = '1h', budget = '300000 tokens', {policy} }}
                 agents.a.steps = [{{ work = {{ uniform = ['20s', '40s'] }}, tokens_out = 1000 }}]"
            ));
            crate::support::assert_near(result.cost.bill.tokens_out.map(|tokens| tokens as f64), 300_000.0, 30_000.0);
        }
    }
}
