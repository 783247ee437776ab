//! What a page's headline says, on systems whose culprit is planted.

use std::ops::ControlFlow;

use hopmeter::{RunResult, base::random::Key, record::Tracing, report::html, sim::Simulation};

use crate::support::plan;

const AGENTS: [&str; 5] = ["alpha", "bravo", "charlie", "delta", "echo"];

fn traced(scenario: &str) -> RunResult {
    let plan = plan(scenario);
    Simulation::new(&plan).traced(Tracing { share: 1.0, ..Tracing::default() }).run(|_| ControlFlow::Continue(()))
}

fn headline(scenario: &str) -> String {
    let page = html::run(&traced(scenario), "");
    page.split_once("<h1>").unwrap().1.split_once("</h1>").unwrap().0.replace("&lt;", "<").replace("&gt;", ">")
}

/// A random tree of agents with steady work, of which the bulky one takes the most. The culprit alone makes a tail.
struct Case {
    agents: String,
    blame: String,
    bulky: &'static str,
    rate: f64,
}

fn case(seed: u64) -> Case {
    let key = Key::seeded(seed);
    let culprit = 1 + key.at(0).below(AGENTS.len() - 1);
    let bulky = (culprit + 1 + key.at(1).below(AGENTS.len() - 1)) % AGENTS.len();
    let unit_ms = [1.0, 30.0, 3000.0][key.at(2).below(3)];
    let time = |units: f64| format!("'{}us'", (units * unit_ms * 1e3).round());
    let rare = |usual, slow| {
        format!("{{ mix = [{{ weight = 97, value = {} }}, {{ weight = 3, value = {} }}] }}", time(usual), time(slow))
    };
    let steady = |units: f64| format!("{{ uniform = [{}, {}] }}", time(0.97 * units), time(1.03 * units));
    let plain = format!("{{ work = {} }}", steady(1.0));
    let (setting, step, call, part) = match seed % 6 {
        0 => (String::new(), format!("{{ work = {} }}", rare(0.5, 8.0)), String::new(), "work in"),
        1 => {
            let work = format!("{{ work = {{ lognormal = {{ p50 = {}, p99 = {} }} }} }}", time(0.5), time(8.0));
            (String::new(), work, String::new(), "work in")
        }
        2 => ("slots = 1\nhold_slot = false".to_owned(), plain.clone(), String::new(), "queueing for"),
        3 => (format!("network = {}", rare(0.1, 8.0)), plain.clone(), String::new(), "the network to"),
        4 => {
            let retries = format!(", retries = 5, backoff = {}", time(8.0));
            (String::new(), format!("{{ fail = 'error', chance = 0.05 }}, {plain}"), retries, "waiting to retry")
        }
        _ => {
            let answers = format!(", on_interrupt = 'answer', answer = {}", time(8.0));
            (String::new(), format!("{{ interrupt = 'input', chance = 0.03 }}, {plain}"), answers, "waiting to answer")
        }
    };
    let mut agents = String::new();
    for (index, name) in AGENTS.iter().enumerate() {
        let own = if index == bulky { format!("{{ work = {} }}", steady(15.0)) } else { plain.clone() };
        let mut steps = vec![if index == culprit { step.clone() } else { own }];
        for callee in (1..AGENTS.len()).filter(|&callee| key.at(10 + callee as u64).below(callee) == index) {
            steps.push(format!("{{ call = '{}'{} }}", AGENTS[callee], if callee == culprit { &call } else { "" }));
        }
        let setting = if index == culprit { &setting } else { "" };
        agents += &format!("[agents.{name}]\n{setting}\nsteps = [{}]\n", steps.join(", "));
    }
    Case { agents, blame: format!("{part} {}", AGENTS[culprit]), bulky: AGENTS[bulky], rate: 0.7 / (unit_ms / 1e3) }
}

#[test]
fn a_tail_is_blamed_on_the_part_that_grew_and_a_slow_median_on_the_largest() {
    for seed in 0..120 {
        let Case { agents, blame, bulky, rate } = case(seed);
        let scenario = |thresholds: &str| {
            format!(
                "seed = {seed}\nthresholds = [{thresholds}]\nload = {{ target = 'alpha', rate = {rate}, requests = 1000 }}\n{agents}"
            )
        };
        let median = traced(&scenario("")).latency_ms.p50.unwrap();
        let tail = format!("latency_ms.p99 < {}", 1.05 * median);
        let found = headline(&scenario(&format!("'{tail}'")));
        assert!(found.contains(&tail) && found.contains(&blame) && !found.contains(bulky), "{seed}: {blame}: {found}");
        let found = headline(&scenario(""));
        assert!(found.contains(&blame) && !found.contains(bulky), "{seed}: {blame}: {found}");
        let found = headline(&scenario(&format!("'latency_ms.p99 < {}'", 0.9 * median)));
        assert!(found.contains(&format!("work in {bulky}")), "{seed}: {bulky}: {found}");
    }
}

#[test]
fn the_threshold_that_failed_is_named_with_its_own_cause() {
    let agents = "load = { target = 'front', rate = 20, requests = 500 }\n\
        agents.front = { price.task = 0.001, steps = [{ work = { exp = '1s' } }, { call = 'back' }, { fail = 'failed', chance = 0.03 }] }\n\
        agents.back = { price.task = 0.009, steps = [{ work = '10ms' }] }";
    for (thresholds, named, cause) in [
        ("'cost.usd_per_completed < 0.005'", "usd_per_completed", "90.0%, is back’s"),
        ("'latency_ms.p99 < 2s'", "p99 < 2s", "work in front"),
        ("'latency_ms.p99 < 2s', 'success_rate > 99%'", "success_rate > 99%", "did not complete"),
        ("'success_rate > 50%', 'multipliers.calls < 2'", "multipliers.calls < 2", "with 2.00×."),
    ] {
        let found = headline(&format!("thresholds = [{thresholds}]\n{agents}"));
        assert!(found.contains(named) && found.contains(cause), "{thresholds}: {found}");
    }
}

#[test]
fn a_failed_p90_is_blamed_on_what_slows_the_requests_there() {
    let said = headline(
        "thresholds = ['latency_ms.p90 < 1s']\nload = { target = 'a', rate = 10, requests = 3000 }
         agents.a.steps = [{ work = '100ms' }, { call = 'b', chance = 0.3 }, { call = 'c', chance = 0.015 }]
         agents.b.steps = [{ work = '3s' }]\nagents.c.steps = [{ work = '20s' }]",
    );
    assert!(said.contains("work in b"), "{said}");
}
