//! Answers from queueing theory and the literature. Each tolerance is four standard errors, measured
//! across independent seeds.

use hopmeter::RunResult;

use crate::support::sim;

const SEEDS: u32 = 16;

type Figure = fn(&RunResult) -> f64;

const MEAN: Figure = |result| result.latency_ms.mean.unwrap();
const P99: Figure = |result| result.latency_ms.p99.unwrap();

#[track_caller]
pub fn agrees(scenario: &str, expected: &[(Figure, f64)]) {
    let results: Vec<_> = (1..=SEEDS).map(|seed| sim(&format!("seed = {seed}\n{scenario}"))).collect();
    for (figure, wanted) in expected {
        let values: Vec<_> = results.iter().map(figure).collect();
        let mean = values.iter().sum::<f64>() / f64::from(SEEDS);
        let error =
            (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / f64::from(SEEDS * (SEEDS - 1))).sqrt();
        // The published figures are rounded, and percentiles hold three digits.
        let slack = 4.0 * error + wanted * 1e-3;
        assert!(slack < wanted * 0.06, "the test is too noisy to show anything: {wanted} ± {slack}");
        println!("wanted {wanted}, measured {mean:.4} ± {error:.4}");
        assert!((mean - wanted).abs() < slack, "found {mean}, wanted {wanted} ± {slack}");
    }
}

pub fn open_loop(rate: f64, requests: u32, agents: &str) -> String {
    let seconds = f64::from(requests) / rate;
    format!(
        "[load]\ntarget = 'a'\nrate = {rate}\nduration = '{seconds}s'\nwarmup = '{}s'\n[agents.a]\n{agents}",
        seconds / 20.0
    )
}

const EXP: &str = "steps = [{ work = { exp = '100ms' } }]";

#[test]
fn a_chain_of_five_exponentials_is_an_erlang() {
    let chain = "layers = 5\nslots = 64\nsteps = [{ work = { exp = '50ms' } }, { call = 'next' }]";
    agrees(
        &open_loop(100.0, 20_000, chain),
        &[(MEAN, 250.0), (P99, 580.2), (|result| result.multipliers.latency.unwrap(), 5.0)],
    );
}

#[test]
fn ten_servers_follow_erlang_c() {
    let waited: Figure = |result| {
        let waits = hopmeter::record::Latencies::<3>::restore(&result.histograms["agents.a.queue_ms"]).unwrap();
        let grid: Vec<_> = (0..2000).map(|step| (f64::from(step) + 0.5) / 2000.0).collect();
        waits.quantiles_ms(&grid).iter().filter(|&&wait| wait > 0.0).count() as f64 / 2000.0
    };
    let used: Figure = |result| result.agents["a"].utilization.unwrap();
    agrees(
        &open_loop(80.0, 100_000, &format!("slots = 10\n{EXP}")),
        &[(waited, 0.4092), (MEAN, 120.46), (P99, 494.6), (used, 0.8)],
    );
}

#[test]
fn constant_service_gives_the_queue_lengths_in_tijms() {
    // By Little's law.
    let length: Figure = |result| result.agents["a"].queue_ms.mean.unwrap() / 1e3 * result.throughput_per_s.unwrap();
    for (slots, wanted) in [(2, 1.445), (5, 1.156), (25, 0.477)] {
        agrees(
            &open_loop(8.0 * f64::from(slots), 200_000, &format!("slots = {slots}\nsteps = [{{ work = '100ms' }}]")),
            &[(length, wanted)],
        );
    }
}

#[test]
fn lognormal_service_follows_pollaczek_khinchine() {
    // With sigma 1 and a mean of 100, the median is 100·e^-0.5, and p99 is e^2.3263 times that.
    let agent = "slots = 1\nsteps = [{ work = { lognormal = { p50 = '60.653ms', p99 = '621.12ms' } } }]";
    agrees(&open_loop(8.0, 200_000, agent), &[(MEAN, 643.7)]);
}

#[test]
fn a_bounded_queue_rejects_as_m_m_1_k_does() {
    let rejected: Figure = |result| result.requests.outcomes.rejected as f64 / result.requests.offered as f64;
    agrees(&open_loop(9.0, 100_000, &format!("slots = 1\nqueue = 9\n{EXP}")), &[(rejected, 0.05081), (MEAN, 464.7)]);
}

#[test]
fn a_fork_join_of_two_queues_has_the_known_mean() {
    let agents =
        format!("steps = [{{ call = ['b', 'c'] }}]\n[agents.b]\nslots = 1\n{EXP}\n[agents.c]\nslots = 1\n{EXP}");
    agrees(&open_loop(8.0, 100_000, &agents), &[(MEAN, 700.0)]);
}

#[test]
fn a_quorum_of_two_in_three_is_the_middle_order_statistic() {
    let agents = format!("steps = [{{ call = 'b', fanout = 3, wait = 2 }}]\n[agents.b]\n{EXP}");
    agrees(&open_loop(10.0, 20_000, &agents), &[(MEAN, 83.33), (P99, 283.2)]);
}

#[test]
fn wide_fan_out_makes_rare_slowness_common() {
    let slow: Figure = |result| MEAN(result) / 1000.0;
    for (leaves, chance, requests, wanted) in [(100, 0.01, 3000, 0.6340), (2000, 0.0001, 2500, 0.1813)] {
        let agents = format!(
            "steps = [{{ call = 'b', fanout = {leaves} }}]\n[agents.b]\nsteps = [{{ work = '1s', chance = {chance} }}]"
        );
        agrees(&open_loop(1.0, requests, &agents), &[(slow, wanted)]);
    }
}

#[test]
fn a_hedge_at_p95_costs_five_percent_and_trims_the_tail() {
    let plain = open_loop(10.0, 50_000, EXP);
    agrees(&plain, &[(P99, 460.5)]);
    agrees(
        &plain.replace("[load]", "[load]\nhedge = '299.57ms'"),
        &[(|result| result.multipliers.calls.unwrap() - 1.0, 0.05), (P99, 380.0)],
    );
}

#[test]
fn stacked_retries_multiply_at_a_dead_leaf() {
    for (layers, attempts, wanted) in [(5, 3, 243), (3, 4, 64)] {
        let layer = |index: usize| {
            let next = if index + 1 == layers { "leaf".to_owned() } else { format!("a{}", index + 1) };
            format!("agents.a{index}.steps = [{{ call = '{next}', retries = {} }}]\n", attempts - 1)
        };
        let chain: String = (0..layers).map(layer).collect();
        let result = sim(&format!(
            "load = {{ target = 'a0', users = 1, requests = 1 }}\n{chain}agents.leaf.steps = [{{ fail = 'failed' }}]"
        ));
        assert_eq!(result.agents["leaf"].row.tasks, wanted);
    }
}

#[test]
fn two_choices_has_the_refined_mean_field_latency() {
    agrees(
        &open_loop(900.0, 200_000, &format!("replicas = 100\nslots = 1\nbalance = 'two-choices'\n{EXP}")),
        &[(MEAN, 265.9)],
    );
}

#[test]
fn random_balancing_splits_into_independent_queues() {
    agrees(&open_loop(50.0, 50_000, &format!("replicas = 10\nslots = 1\nbalance = 'random'\n{EXP}")), &[(MEAN, 200.0)]);
}

#[test]
fn least_loaded_with_no_queue_loses_as_erlang_b_does() {
    // Five servers under four erlangs: (4⁵/5!) ÷ Σ 4ᵏ/k!.
    let rejected: Figure = |result| 1.0 - result.success_rate.unwrap();
    agrees(
        &open_loop(40.0, 50_000, &format!("replicas = 5\nslots = 1\nqueue = 0\nbalance = 'least-loaded'\n{EXP}")),
        &[(rejected, 0.19907)],
    );
}

#[test]
fn each_distribution_has_its_mean_or_its_percentiles() {
    let work = |dist: &str| open_loop(100.0, 20_000, &format!("steps = [{{ work = {dist} }}]"));
    agrees(&work("{ uniform = ['50ms', '250ms'] }"), &[(MEAN, 150.0), (P99, 248.0)]);
    agrees(&work("{ normal = { mean = '100ms', sd = '10ms' } }"), &[(MEAN, 100.0), (P99, 123.26)]);
    agrees(&work("{ pareto = { min = '100ms', alpha = 3 } }"), &[(MEAN, 150.0), (P99, 464.16)]);
    agrees(
        &work("{ mix = [{ weight = 9, value = '10ms' }, { weight = 1, value = { exp = '1s' } }] }"),
        &[(MEAN, 109.0), (P99, 2302.6)],
    );
    let middle: [(Figure, f64); 3] = [
        (|result| result.latency_ms.p50.unwrap(), 100.0),
        (|result| result.latency_ms.p90.unwrap(), 150.0),
        (P99, 900.0),
    ];
    agrees(&work("{ percentiles = { p50 = '100ms', p90 = '150ms', p99 = '900ms', p999 = '2s' } }"), &middle);
}

#[test]
fn drawn_counts_keep_their_mean() {
    let tokens: Figure = |result| result.cost.bill.tokens_in.unwrap() as f64 / result.tasks as f64;
    for (count, wanted) in [("{ exp = 0.5 }", 0.5), ("{ uniform = [1, 4] }", 2.5)] {
        agrees(
            &open_loop(
                100.0,
                10_000,
                &format!("steps = [{{ repeat = {count}, steps = [{{ work = 0, tokens_in = 1 }}] }}]"),
            ),
            &[(tokens, wanted)],
        );
    }
}

#[test]
fn backoff_doubles_with_full_jitter() {
    // Half of 100 + 200 + 400.
    let scenario = open_loop(10.0, 5_000, "steps = [{ fail = 'failed' }]").replace("[load]", "[load]\nretries = 3");
    agrees(&scenario, &[(|result| result.latency_all_ms.mean.unwrap(), 350.0)]);
}

#[test]
fn polling_adds_the_wait_for_the_next_poll() {
    // An exponential task of mean m, polled every p, takes 1 ÷ (1 − e^(−p/m)) polls.
    let polls = 1.0 / (1.0 - (-0.5_f64).exp());
    let scenario = open_loop(10.0, 10_000, EXP).replace("[load]", "[load]\nvia = 'poll'\npoll_every = '50ms'");
    let requests: Figure = |result| result.channels["poll"].requests_per_task;
    agrees(
        &scenario,
        &[
            (requests, 1.0 + polls),
            (|result| result.channels["poll"].added_delay_ms.mean.unwrap(), 50.0 * polls - 100.0),
        ],
    );
}

#[test]
fn a_retry_budget_of_a_tenth_caps_the_calls_at_a_dead_leaf() {
    let scenario = open_loop(100.0, 20_000, "steps = [{ fail = 'failed' }]")
        .replace("[load]", "[load]\nretries = 3\nretry_budget = '10%'");
    agrees(&scenario, &[(|result| result.multipliers.calls.unwrap(), 1.1)]);
}

#[test]
fn an_outage_turns_metastable_until_the_load_falls_below_half_the_capacity() {
    // The last stage alone is measured, so what came before it is warm-up.
    let after_outage = |rate: u32| {
        let load = format!(
            "stages = '100s at 280/s, 3000s at {rate}/s'\nwarmup = '3000s'\ntimeout = '1s'\nretries = 1\nbackoff = 0"
        );
        let agent = "slots = 3\nsteps = [{ work = '10ms' }]\n[[faults]]\nagent = 'a'\nfrom = '30s'\nto = '40s'\noutage = 'freeze'";
        let result = sim(&format!("[load]\ntarget = 'a'\n{load}\n[agents.a]\n{agent}"));
        println!("at {rate}/s: {} tasks/s, goodput {:?}", result.tasks as f64 / 100.0, result.throughput_per_s);
        (result.tasks as f64 / 100.0, result.throughput_per_s.unwrap(), result.unstable)
    };
    let (load, goodput, unstable) = after_outage(280);
    assert!((load - 560.0).abs() < 4.0 * 2.0 * 2.8_f64.sqrt() && goodput == 0.0 && unstable);
    assert_eq!(after_outage(155).1, 0.0);
    assert!((after_outage(145).1 - 145.0).abs() < 4.0 * 1.45_f64.sqrt());
}

#[test]
fn an_error_rate_hits_its_share_of_its_replicas_for_its_time() {
    let agent = "replicas = 4\n[[faults]]\nagent = 'a'\nreplicas = '50%'\nfrom = '105s'\nerror_rate = 0.4";
    // Half of the replicas, for half of the measured time.
    agrees(&open_loop(100.0, 20_000, agent), &[(|result| 1.0 - result.success_rate.unwrap(), 0.1)]);
}

#[test]
fn calls_that_give_up_waiting_use_none_of_a_providers_limit() {
    let agent = "steps = [{ model = 'm' }]\n[models.m]\nlimits.requests = '10/s'";
    let scenario = open_loop(12.0, 20_000, agent).replace("[load]", "[load]\ndeadline = '5s'");
    agrees(&scenario, &[(|result| result.throughput_per_s.unwrap(), 10.0)]);
}
