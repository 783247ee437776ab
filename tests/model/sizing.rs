//! Shared cores, batching servers, autoscalers and their bills, against closed forms and sums worked by hand.

use hopmeter::{RunResult, scenario::Analysis};

use crate::{
    support::{
        assert_near,
        binary::{folder_with, hopmeter},
        plan, sim,
    },
    theory::{agrees, open_loop},
};

fn mean(result: &RunResult) -> f64 {
    result.latency_ms.mean.unwrap()
}

#[test]
fn one_shared_core_has_the_same_mean_for_any_distribution() {
    for time in
        ["'100ms'", "{ exp = '100ms' }", "{ mix = [{ weight = 9, value = '50ms' }, { weight = 1, value = '550ms' }] }"]
    {
        let used = |result: &RunResult| result.agents["a"].compute.unwrap().utilization.unwrap();
        agrees(&open_loop(6.0, 20_000, &format!("steps = [{{ cpu = {time} }}]")), &[(mean, 100.0 / 0.4), (used, 0.6)]);
    }
}

#[test]
fn ten_shared_cores_have_the_mean_of_erlang_c() {
    agrees(&open_loop(80.0, 30_000, "cores = 10\nsteps = [{ cpu = '100ms' }]"), &[(mean, 120.46)]);
}

#[test]
fn a_batching_server_has_its_closed_form() {
    let server = "[models.m]\nserver = { step = '20ms', per_sequence = '1ms', batch = 10000 }";
    for tokens in ["100", "{ uniform = [1, 199] }"] {
        let scenario = open_loop(6.0, 10_000, &format!("steps = [{{ model = 'm', tokens_out = {tokens} }}]\n{server}"));
        agrees(&scenario, &[(mean, 100.0 * 21.0 / (1.0 - 6.0 * 100.0 * 0.001))]);
    }
}

#[test]
fn prompts_stop_the_batch_and_calls_beyond_it_wait() {
    let scenario = |server: &str| {
        format!(
            "load = {{ target = 'a', users = 3, requests = 3 }}
             models.m.server = {{ step = '10ms', per_sequence = '5ms', per_prompt_token = '1ms', {server} }}
             agents.a.steps = [{{ model = 'm', tokens_in = 200, cached = 0.5, tokens_out = 10 }}]"
        )
    };
    // Two read for 200 ms and write for 200. The third then reads for 100 and writes for 150.
    let result = sim(&scenario("batch = 2"));
    assert_eq!((result.latency_ms.p50, result.latency_ms.max), (Some(400.0), Some(650.0)));
    assert_eq!(
        (result.models["m"].first_token_ms.p50, result.models["m"].first_token_ms.max),
        (Some(220.0), Some(515.0))
    );
    assert_eq!(sim(&scenario("replicas = 3")).latency_ms.max, Some(250.0));
    // A full batch takes 100 ms to read and 100 to write for each call.
    assert_near(Analysis::new(&plan(&scenario("batch = 2"))).most_rate(), 5.0, 1e-9);
}

#[test]
fn an_overload_of_cores_or_of_a_server_is_unstable() {
    let steps = [
        "steps = [{ cpu = '100ms' }]",
        "steps = [{ model = 'm', tokens_out = 10 }]\n[models.m.server]\nstep = '40ms'\nbatch = 4",
    ];
    for steps in steps {
        assert_eq!([7.0, 13.0].map(|rate| sim(&open_loop(rate, 3000, steps)).unstable), [false, true], "{steps}");
    }
}

#[test]
fn an_autoscaler_settles_at_the_demand_over_its_target() {
    // Each keeps 4.8 replicas busy.
    let rule = "autoscale = { max = 50, target = '50%', startup = '20s' }";
    let cases = [
        format!("slots = 10\nbalance = 'least-loaded'\nprice.hour = 2\n{rule}\nsteps = [{{ work = '4s' }}]"),
        format!("cores = 2\nprice.hour = 2\n{rule}\nsteps = [{{ cpu = '800ms' }}]"),
        format!(
            "steps = [{{ model = 'm', tokens_out = 100 }}]\n[models.m.server]\nstep = '40ms'\nbatch = 10\nhour = 2\n{rule}"
        ),
    ];
    for case in cases {
        let load = "[load]\ntarget = 'a'\nrate = 12\narrivals = 'constant'\nduration = '50min'\nwarmup = '20min'";
        let result = sim(&format!("{load}\n[agents.a]\n{case}"));
        let compute = result.agents["a"].compute.or_else(|| result.models["m"].compute).unwrap();
        assert_near(Some(compute.mean_replicas), 10.0, 1e-9);
        assert_near(result.agents["a"].utilization.or(compute.utilization), 0.48, 1e-3);
        assert_near(result.cost.compute_usd, 10.0, 1e-9);
    }
}

#[test]
fn a_month_is_the_runs_pace_for_thirty_days() {
    let result = sim("load = { target = 'a', rate = 2, arrivals = 'constant', duration = '100s' }
        agents.a = { replicas = 3, price = { task = 0.01, hour = 0.36 }, steps = [{ work = '30s' }] }");
    assert_near(result.cost.compute_usd, 0.03, 1e-9);
    assert_near(result.cost.total_usd, 2.03, 1e-9);
    assert_near(result.cost.usd_per_month, 2.03 * 30.0 * 864.0, 1.0);
}

#[test]
fn the_cheapest_goes_by_money_and_not_by_slots() {
    let scenario =
        "thresholds = ['latency_ms.p99 < 2s']\nload = { target = 'a', rate = 1, requests = 200 }\nagents.a = {}";
    let designs = [("1", "5", "1s"), ("9", "1", "1s"), ("9", "0.5", "3s")].map(|(slots, hour, work)| {
        format!("{{ slots = {slots}0, price.hour = {hour}, steps = [{{ work = '{work}' }}] }}")
    });
    let folder = folder_with(&[("a.toml", scenario)]);
    let study =
        hopmeter(folder.path(), &["sweep", "a.toml", "--json", "--vary", &format!("agents.a={}", designs.join(","))])
            .json();
    assert_eq!([0, 1, 2].map(|place| study["variants"][place]["cheapest"] == true), [false, true, false]);
}

#[test]
fn the_worst_stretch_shows_what_the_day_hides() {
    let result = sim("load = { target = 'a', rate = 1, arrivals = 'constant', duration = '24h', slo = '1s' }
        agents.a.steps = [{ work = '1s' }]
        faults = [{ agent = 'a', from = '12h', to = '730min', slowdown = 5 }, { agent = 'a', from = '3h', to = '190min', outage = 'error' }]");
    let worst = result.worst.unwrap();
    assert_eq!(result.latency_ms.p99, Some(1000.0));
    assert_near(worst.latency_ms.p99, 5000.0, 50.0);
    assert!(worst.from_s < 43_800.0 && worst.to_s > 43_200.0);
    assert_near(worst.success_rate, 1.0 - 600.0 / (worst.success_to_s - worst.success_from_s), 0.001);
    assert_near(result.within_slo, 1.0 - 1200.0 / 86_400.0, 1e-4);
    assert_near(result.goodput_per_s, 1.0 - 1200.0 / 86_400.0, 1e-3);
}

#[test]
fn recovery_takes_as_long_as_the_backlog_lasts() {
    let recovery = |seed: u32, rate: f64, rest: &str, fault: &str| {
        let result = sim(&format!(
            "seed = {seed}\nload = {{ target = 'a', rate = {rate}, duration = '500s', {rest} }}
             agents.a = {{ slots = 20, steps = [{{ work = {{ exp = '1s' }} }}] }}
             faults = [{{ agent = 'a', from = '100s', to = '160s', outage = '{fault}' }}]"
        ));
        result.recovery_s
    };
    for seed in 0..8 {
        // A minute's arrivals are worked off with what 20 a second leave spare.
        for rate in [4.0, 10.0, 13.0] {
            let expected = 60.0 * rate / (20.0 - rate);
            assert_near(recovery(seed, rate, "", "freeze"), expected, 8.0 + 0.25 * expected);
            assert_near(recovery(seed, rate, "", "error"), 0.0, 8.0);
        }
        assert_eq!(recovery(seed, 13.0, "timeout = '5s', retries = 2", "freeze"), None);
    }
}

#[test]
fn a_models_retries_and_fallback_have_luck_of_their_own() {
    let result = sim("load = { target = 'a', rate = 100, requests = 20000 }
        models = { m = {}, n = {} }
        agents.a.steps = [{ model = 'm', retries = 1, fallback = 'n' }]
        faults = [{ model = 'm', error_rate = 0.5 }, { model = 'n', error_rate = 0.5 }]");
    assert_near(result.success_rate, 1.0 - 0.125, 0.01);
    assert_near(Some(result.models["m"].counts.attempts as f64), 30_000.0, 300.0);
    assert_near(Some(result.models["n"].counts.attempts as f64), 5000.0, 250.0);
    assert_eq!(result.tasks, 20_000);
}

#[test]
fn a_cache_expires_and_costs_to_write() {
    let usd = |pause: &str| {
        let think = "{ model = 'm', context = true, tokens_in = 1e6 }";
        let result = sim(&format!(
            "load = {{ target = 'a', users = 1, requests = 1 }}
             models.m.price = {{ input = 1, cached = 0.1, cache_write = 1.25 }}
             agents.a.steps = [{think}, {{ work = '{pause}' }}, {think}]"
        ));
        result.cost.bill.usd
    };
    assert_near(usd("4min"), 1.25 + 0.1 + 1.25, 1e-9);
    assert_near(usd("6min"), 1.25 + 2.5, 1e-9);
}

#[test]
fn what_tools_and_callees_give_back_is_billed_when_a_model_reads_it() {
    let scenario = "load = { target = 'a', users = 1, requests = 1 }
        models.m.limits.tokens = 1e8
        agents.a.steps = [{ tool = 't', tokens_out = 1000 }, { call = 'b', fanout = 2 }, { call = 'b', returns = 5 }, { model = 'm', context = true }]
        agents.b.steps = [{ model = 'm', tokens_out = 30 }]";
    let bill = sim(scenario).cost.bill;
    assert_eq!((bill.tokens_in, bill.tokens_out), (Some(1065), Some(90)));
    assert_near(Some(Analysis::new(&plan(scenario)).bill.tokens), 1155.0, 1e-9);
}

#[test]
fn turns_may_be_drawn() {
    let result = sim("load = { target = 'a', users = 4, turns = { uniform = [1, 3] }, requests = 20000 }
        models.m = {}
        agents.a.steps = [{ model = 'm', context = true, tokens_in = 1, work = '1s' }]");
    // Conversations read 1, 3 and 6 tokens in their six requests.
    assert_near(result.cost.bill.tokens_in.map(|tokens| tokens as f64 / 20_000.0), 10.0 / 6.0, 0.02);
}

#[test]
fn set_switches_a_policy_off_and_swaps_the_kind_of_load() {
    let scenario = "load = { target = 'a', rate = 50, burst = 2, requests = 10, timeout = '1s' }\nagents.a.steps = [{ work = '2s' }]";
    let folder = folder_with(&[("a.toml", scenario)]);
    let result =
        hopmeter(folder.path(), &["sim", "a.toml", "--json", "--set", "load.timeout=off", "--set", "load.users=1"])
            .json();
    assert!(result["success_rate"] == 1.0 && result["elapsed_s"] == 20.0, "{result}");
    assert_eq!(hopmeter(folder.path(), &["check", "a.toml", "--set", "agents.a.timeout=off"]).code, 2);
}

#[test]
fn a_prompt_that_was_given_up_is_neither_read_nor_cached() {
    let result = sim("load = { target = 'a', users = 1, requests = 1 }
        models.m = { price.cached = 0, server = { step = '10ms', per_prompt_token = '1ms' } }
        agents.a.steps = [{ call = 'b', on_failure = 'continue' }, { model = 'm', tokens_in = 10, tokens_out = 10 }]
        agents.b.steps = [{ model = 'm', context = true, tokens_in = 10000, timeout = '500ms', retries = 3, backoff = 0 }]");
    assert_eq!((result.latency_ms.max, result.cost.tokens_cached), (Some(2110.0), 0));
}

#[test]
fn a_fault_is_seen_in_requests_that_end_long_after_it() {
    let scenario = |fault: &str| {
        sim(&format!(
            "load = {{ target = 'a', rate = 50, duration = '10min', timeout = '2min' }}
             agents = {{ a.steps = [{{ call = 'b' }}, {{ work = '60s' }}], b.steps = [{{ work = '1s' }}] }}
             faults = [{{ agent = 'b', outage = 'freeze', {fault} }}]"
        ))
    };
    assert_near(scenario("from = '180s', to = '230s'").recovery_s, 61.0, 8.0);
    assert_eq!(scenario("from = '9min', to = '1h'").worst.unwrap().success_rate, Some(0.0));
}

#[test]
fn a_faults_share_is_of_the_replicas_that_an_autoscaler_starts_with() {
    let result = sim("load = { target = 'a', rate = 1, requests = 100 }
        agents.a = { slots = 9, autoscale = { min = 4, max = 40 } }
        faults = [{ agent = 'a', replicas = '25%', outage = 'error' }]");
    assert_eq!(result.success_rate, Some(0.75));
}
