use hopmeter::{
    Source,
    result::StudyResult,
    simulate,
    study::{Bounds, bounded_capacity},
};

use super::{Agent, Score, Work, seeds};

/// The live search with its default bounds, and the seconds that it would take.
fn search_with(scenario: &str, most_requests: u64) -> (StudyResult, f64) {
    let (source, mut seconds, mut sent) = (Source::parse("s.toml", scenario).unwrap(), 0.0, 0);
    let study = bounded_capacity(&source, Bounds { most_requests, step: None }, |step| {
        let mut result = simulate(&step.plan);
        // A real agent's queue can't be seen.
        result.unstable &= hopmeter::result::callers_see_growth(&result.batches, 1, f64::INFINITY);
        seconds += result.elapsed_s + step.rest as f64 / 1e9;
        sent += result.requests.offered;
        Ok(result)
    });
    let study = study.unwrap();
    assert!(sent <= most_requests && study.capacity_interval.unwrap().requests == sent);
    (study, seconds)
}

fn search(scenario: &str) -> (StudyResult, f64) {
    search_with(scenario, 2000)
}

fn highest_pass(study: &StudyResult) -> f64 {
    let passed = study.variants.iter().filter(|variant| variant.passed);
    passed.map(|variant| variant.values["load.rate"].as_f64().unwrap()).fold(0.0, f64::max)
}

#[derive(Default)]
struct Scores {
    close: Score,
    too_high: Score,
    covered: Score,
    untold: Score,
}

impl Scores {
    fn add(&mut self, study: &StudyResult, truth: f64) {
        let interval = study.capacity_interval.unwrap();
        let close = study.capacity_per_s.is_some_and(|found| (found / truth - 1.0).abs() <= 0.1);
        self.close.add(close);
        self.too_high.add(highest_pass(study) > 1.1 * truth);
        self.covered.add(interval.low.is_none_or(|low| low <= truth) && interval.high.is_none_or(|high| truth <= high));
        self.untold.add(study.capacity_per_s.is_none());
        assert!(study.capacity_per_s.is_some() || !study.notes.is_empty());
    }

    fn print(&self, name: &str) {
        let Self { close, too_high, covered, untold } = self;
        println!("{name}: within 10%: {close}; passed 10% above: {too_high}; covered: {covered}; can't tell: {untold}");
    }
}

fn scenario(agent: Agent, seed: u64) -> String {
    let thresholds = if agent.work == Work::Mixed { "'success_rate >= 0.8'" } else { "" };
    format!("thresholds = [{thresholds}]\n{}", agent.scenario(seed, "users = 1, requests = 1"))
}

#[test]
fn the_capacity_of_slots_is_found_within_a_tenth() {
    let (mut seed, mut scores) = (seeds(), Scores::default());
    for agent in Agent::grid().filter(|agent| agent.slots.is_some()).flat_map(|agent| [agent; 6]) {
        scores.add(&search(&scenario(agent, seed())).0, agent.full_rate());
    }
    scores.print("slots");
    assert!(scores.close.share() >= 0.9 && scores.too_high.share() < 0.02 && scores.covered.share() >= 0.9);
}

#[test]
fn an_agent_with_no_limit_has_no_capacity_but_passes_high_rates() {
    let (mut seed, mut right) = (seeds(), Score::default());
    for agent in Agent::grid().filter(|agent| agent.slots.is_none()).flat_map(|agent| [agent; 4]) {
        let (study, _) = search(&scenario(agent, seed()));
        let says_so = study.capacity_per_s.is_none() && study.notes[0].starts_with("No limit was found");
        // A rate limiter's burst could let 2,000 requests through at any rate, so they can't prove much more than 400/s.
        right.add(says_so && highest_pass(&study) >= (30.0 / agent.latency_s).min(400.0));
    }
    println!("no limit: {right}");
    assert!(right.share() >= 0.95, "{right}");
}

#[test]
fn a_threshold_that_fails_before_the_slots_are_full_is_the_limit() {
    // The truths are the limit itself, Erlang B at 1%, the M/M/1 and Erlang C waits, and the slots' rate.
    let cases = [
        ("rate limit", "", "rate_limit = { rate = 5, burst = 5 }, steps = [{ work = '8s' }]", "constant", 5.0 / 0.99),
        ("64 slots, no queue", "", "slots = 64, queue = 0, steps = [{ work = '8s' }]", "poisson", 50.6 / 8.0),
        (
            "16 slots, no queue",
            "",
            "slots = 16, queue = 0, steps = [{ work = { exp = '8s' } }]",
            "poisson",
            8.875 / 8.0,
        ),
        (
            "p95",
            "'latency_ms.p95 < 8.9s'",
            "slots = 1, steps = [{ work = { exp = '1s' } }]",
            "poisson",
            1.0 - 20_f64.ln() / 8.9,
        ),
        ("mean", "'latency_ms.mean < 16.53s'", "slots = 9, steps = [{ work = { exp = '10s' } }]", "poisson", 0.8),
        ("a loose p99", "'latency_ms.p99 < 60s'", "slots = 16, steps = [{ work = '8s' }]", "poisson", 1.96),
        ("a queue of 50", "", "slots = 16, queue = 50, steps = [{ work = '8s' }]", "poisson", 2.0),
        ("p99", "'latency_ms.p99 < 49.46s'", "slots = 10, steps = [{ work = { exp = '10s' } }]", "poisson", 0.8),
    ];
    let (mut seed, mut all) = (seeds(), Scores::default());
    for (name, thresholds, agent, arrivals, truth) in cases {
        let mut scores = Scores::default();
        for _ in 0..20 {
            let load = format!("load = {{ target = 'a', rate = 0.25, arrivals = '{arrivals}', requests = 1 }}");
            let text = format!("seed = {}\nthresholds = [{thresholds}]\n{load}\nagents.a = {{ {agent} }}", seed());
            let (study, _) = search(&text);
            scores.add(&study, truth);
            all.add(&study, truth);
        }
        scores.print(name);
    }
    all.print("thresholds");
    let is_right_or_silent = all.close.share() + all.untold.share();
    assert!(all.too_high.share() < 0.02 && all.covered.share() >= 0.9 && is_right_or_silent >= 0.85);
    assert!(all.close.share() > 0.5);
}

#[test]
fn a_real_agent_of_eight_seconds_is_sized_in_a_quarter_of_an_hour() {
    for seed in 0..10 {
        let of = |agent: &str| {
            let load = "load = { target = 'a', users = 1, requests = 1 }";
            search(&format!("seed = {seed}\n{load}\nagents.a = {{ url = 'http://localhost', {agent} }}"))
        };
        for slots in [16, 80] {
            let (study, seconds) = of(&format!("slots = {slots}, steps = [{{ work = '8s' }}]"));
            let truth = f64::from(slots) / 8.0;
            assert!(seconds < 900.0 && (0.9..1.1).contains(&(highest_pass(&study) / truth)), "{seconds} s: {study:#?}");
        }
        let (study, seconds) = of("steps = [{ work = { uniform = ['5s', '20s'] } }]");
        assert!(seconds < 900.0 && study.capacity_per_s.is_none() && highest_pass(&study) > 5.0, "{study:#?}");
    }
}

#[test]
fn it_says_when_it_cannot_tell_and_when_nothing_passes() {
    let load = "load = { target = 'a', users = 1, requests = 1 }";
    let (study, _) =
        search_with(&format!("{load}\nagents.a = {{ slots = 1, steps = [{{ work = {{ exp = '1s' }} }}] }}"), 25);
    assert!(study.capacity_per_s.is_none() && study.notes[0].contains("To tell would take about"), "{study:#?}");
    for chance in [0.3, 1.0] {
        let (study, _) =
            search(&format!("{load}\nagents.a.steps = [{{ fail = 'failed', chance = {chance} }}, {{ work = '8s' }}]"));
        assert!(
            study.notes[0].starts_with("No rate passes") && study.capacity_interval.unwrap().requests < 300,
            "{study:#?}"
        );
    }
}

#[test]
fn a_budget_bounds_all_trials_together() {
    let (study, _) = search(
        "load = { target = 'a', users = 1, requests = 1, budget = 4 }
         agents.a = { slots = 4, price.task = 0.01, steps = [{ work = '8s' }] }",
    );
    assert!(study.capacity_interval.unwrap().requests <= 400);
    crate::support::assert_near(study.capacity_per_s, 0.5, 0.05);
}

#[test]
fn a_rate_limits_burst_does_not_pass_for_capacity() {
    let agent = "agents.a = { rate_limit = '200/s', steps = [{ work = '100ms' }] }";
    for seed in 1..=4 {
        let (study, _) = search(&format!("seed = {seed}\nload = {{ target = 'a', rate = 20, requests = 1 }}\n{agent}"));
        assert!(highest_pass(&study) <= 220.0 && study.capacity_interval.unwrap().low <= Some(220.0), "{study:?}");
    }
}
