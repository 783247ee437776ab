//! Scores `compare` on a grid of systems, against the spread that each really has over seeds.
//!
//! `cargo test --test reports compare_scores -- --show-output` prints the scores.

use std::collections::BTreeMap;

use hopmeter::{
    RunResult,
    report::compare::{Comparison, Conclusion},
};

use crate::support::sim;

const SEEDS: u64 = 16;
const CHANGED_SEEDS: u64 = 4;
const TOLERANCE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Constant,
    LongTailed,
    /// Exponential, but a fifth of the tasks fail at once.
    WithErrors,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Short,
    Steady,
    Ramp,
    Users,
    Slowdown,
    Outage,
    /// A slowdown that makes callers time out and retry.
    Timeouts,
}

#[derive(Clone, Copy, Debug)]
struct System {
    mean_s: f64,
    work: Work,
    slots: Option<u32>,
    load: Load,
}

/// What is made worse, and the figure by whose spread it is measured.
#[derive(Clone, Copy, Debug)]
enum FaultEffect {
    Slower,
    Failures,
    Dearer,
}

impl FaultEffect {
    const ALL: [Self; 3] = [Self::Slower, Self::Failures, Self::Dearer];

    fn figure(self, run: &RunResult) -> f64 {
        match self {
            Self::Slower => run.latency_ms.mean.unwrap().ln(),
            Self::Failures => run.success_rate.unwrap(),
            Self::Dearer => run.cost.usd_per_completed.unwrap().ln(),
        }
    }
}

fn grid() -> Vec<System> {
    let mut systems = Vec::new();
    for load in [Load::Short, Load::Steady, Load::Ramp, Load::Users, Load::Slowdown, Load::Outage, Load::Timeouts] {
        for work in [Work::Constant, Work::LongTailed, Work::WithErrors] {
            for slots in [Some(1), Some(8), None] {
                // Time only scales a system, so the latencies take turns.
                systems.push(System { mean_s: [0.01, 0.3, 5.0, 60.0][systems.len() % 4], work, slots, load });
            }
        }
    }
    systems
}

impl System {
    /// Slots are 70% full. A `harm` of this `size` moves its figure by that much.
    fn run(self, seed: u64, effect: Option<(FaultEffect, f64)>) -> RunResult {
        let (mut scale, mut price, mut failing) = (1.0, 1.0, 0.0);
        match effect {
            Some((FaultEffect::Slower, size)) => scale = size.exp(),
            Some((FaultEffect::Dearer, size)) => price = size.exp(),
            Some((FaultEffect::Failures, share)) => failing = share,
            None => {}
        }
        // Stretching all of time makes every latency longer by a known factor, even in a queue.
        let mean_s = self.mean_s * scale;
        let time = |means: f64| format!("'{}us'", (means * mean_s * 1e6).round());
        let busy = self.slots.map_or(30.0, |slots| 0.7 * f64::from(slots));
        let (rate, requests) = (busy / mean_s, if self.load == Load::Short { 100.0 } else { 1500.0 });
        let share = |share: f64| time(share * requests / busy);
        let pace = match self.load {
            Load::Ramp => format!("stages = [{{ ramp_to = {}, duration = {} }}]", 1.3 * rate, share(1.5)),
            Load::Users => format!("users = {}, duration = {}", (2.0 * busy).ceil(), share(0.7)),
            Load::Timeouts => format!(
                "rate = {rate}, duration = {}, via = 'stream', timeout = {}, retries = 1, backoff = {}",
                share(1.0),
                time(8.0),
                time(1.0)
            ),
            _ => format!("rate = {rate}, duration = {}", share(1.0)),
        };
        let (work, errors) = match self.work {
            Work::Constant => (time(1.0), 0.0),
            Work::LongTailed => (format!("{{ lognormal = {{ p50 = {}, p99 = {} }} }}", time(0.61), time(6.2)), 0.0),
            Work::WithErrors => (format!("{{ exp = {} }}", time(1.25)), 0.2),
        };
        let fault =
            |effect| format!("faults = [{{ agent = 'a', from = {}, to = {}, {effect} }}]", share(0.4), share(0.5));
        let faults = match self.load {
            Load::Slowdown | Load::Timeouts => fault("slowdown = 3"),
            Load::Outage => fault("outage = 'error'"),
            _ => String::new(),
        };
        let slots = self.slots.map(|slots| format!("slots = {slots}")).unwrap_or_default();
        // A retry would hide half of a failure, so each try fails more often.
        let failing = if self.load == Load::Timeouts { f64::sqrt(failing) } else { failing };
        sim(&format!(
            "seed = {seed}\n{faults}\nload = {{ target = 'a', {pace} }}\n[agents.a]\n{slots}\nprice.input = {price}\n\
             steps = [{{ fail = 'error', chance = {errors} }}, {{ work = {work}, tokens_in = {{ exp = 1000 }} }}, \
             {{ fail = 'failed', chance = {failing} }}]"
        ))
    }
}

fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64).sqrt())
}

#[derive(Clone, Copy, Default)]
struct Score {
    pairs: u32,
    regressions: u32,
    cleared: u32,
}

impl Score {
    fn add(&mut self, verdict: Conclusion) {
        self.pairs += 1;
        match verdict {
            Conclusion::Regression => self.regressions += 1,
            Conclusion::NoRegression => self.cleared += 1,
            Conclusion::Inconclusive => {}
        }
    }

    fn share(self) -> f64 {
        f64::from(self.regressions) / f64::from(self.pairs)
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cleared = 100.0 * f64::from(self.cleared) / f64::from(self.pairs);
        write!(f, "{:5.1}% of {:4} ({cleared:4.1}% cleared)", 100.0 * self.share(), self.pairs)
    }
}

/// The same run as a caller of a real agent sees it, with no word of queues or faults.
fn from_outside(run: &RunResult) -> RunResult {
    let mut run = run.clone();
    run.faults.clear();
    run.histograms.retain(|key, _| !key.ends_with("queue_ms"));
    for agent in run.agents.values_mut() {
        (agent.real, agent.queue_ms, agent.utilization) = (true, Default::default(), None);
    }
    run
}

fn verdict(a: &RunResult, b: &RunResult, effect: Option<FaultEffect>) -> Conclusion {
    let comparison = Comparison::new(["", ""], [a, b], TOLERANCE);
    let key = match effect {
        None => return comparison.verdict,
        Some(FaultEffect::Slower) => "latency_ms",
        Some(FaultEffect::Failures) => "success_rate",
        Some(FaultEffect::Dearer) => "cost",
    };
    // Stretched time also lowers the rate, so only an alarm about the right figure counts.
    let is_found = comparison.differences.iter().any(|found| found.regression && found.key.starts_with(key));
    if comparison.verdict == Conclusion::Regression && !is_found {
        Conclusion::Inconclusive
    } else {
        comparison.verdict
    }
}

/// By row: the false alarms, and then each harm. A harm is `deviations` times the standard deviation of its figure.
fn score(deviations: f64, seeds: u64) -> BTreeMap<String, [Score; 4]> {
    let mut scores = BTreeMap::<String, [Score; 4]>::new();
    for (place, system) in (100..).zip(grid()) {
        let runs: Vec<_> = (0..seeds).map(|seed| system.run(1000 * place + seed, None)).collect();
        let mut add = |a: &RunResult, b: &RunResult, effect: Option<FaultEffect>| {
            let column = effect.map_or(0, |effect| 1 + effect as usize);
            let found = verdict(a, b, effect);
            for row in ["all".to_owned(), format!("{:?}", system.load), format!("slots {:?}", system.slots)] {
                scores.entry(row).or_default()[column].add(found);
            }
            let found = verdict(&from_outside(a), &from_outside(b), effect);
            let faults = matches!(system.load, Load::Slowdown | Load::Outage | Load::Timeouts);
            for row in ["outside", if faults { "outside, faults" } else { "outside, no faults" }] {
                scores.entry(row.to_owned()).or_default()[column].add(found);
            }
        };
        for (index, a) in runs.iter().enumerate() {
            for step in 1..=2 {
                add(a, &runs[(index + step) % runs.len()], None);
            }
        }
        for effect in FaultEffect::ALL {
            let (mean, deviation) = mean_and_deviation(&runs.iter().map(|run| effect.figure(run)).collect::<Vec<_>>());
            // A figure that never varies has no spread, but less than the tolerance is no regression.
            let size = match effect {
                FaultEffect::Failures => {
                    ((deviations * deviation).max(20.0 / runs[0].requests.offered as f64) / mean).min(1.0)
                }
                _ => (deviations * deviation).max(2.0 * TOLERANCE),
            };
            for seed in 0..CHANGED_SEEDS {
                let b = system.run(1000 * place + 100 * (1 + effect as u64) + seed, Some((effect, size)));
                for a in runs.iter().skip(2 * seed as usize).take(2) {
                    add(a, &b, Some(effect));
                }
            }
        }
    }
    println!("{deviations:.1} deviations: false alarms, and then {:?}", FaultEffect::ALL);
    for (row, [same, slower, failures, dearer]) in &scores {
        println!("{row:18} {same} | {slower} | {failures} | {dearer}");
    }
    scores
}

/// The spread is how far apart two seeds of one system are in 95% of pairs.
const SPREAD: f64 = 1.96 * std::f64::consts::SQRT_2;

#[test]
fn false_alarms_are_rare_and_changes_of_three_times_the_spread_are_found() {
    let scores = score(3.0 * SPREAD, SEEDS);
    // With no word of queues and faults, more of what a run shows might be chance.
    for (row, least_found) in [("all", 0.95), ("outside", 0.9)] {
        let [same, changed @ ..] = scores[row];
        assert!(same.share() < 0.02, "{row}: {same}");
        for found in changed {
            assert!(found.share() >= least_found && found.cleared * 100 <= found.pairs, "{row}: {found}");
        }
    }
}

#[test]
#[ignore = "takes a minute"]
fn most_changes_of_twice_the_spread_are_found_too() {
    let [same, changed @ ..] = score(2.0 * SPREAD, 40)["all"];
    assert!(same.share() < 0.02 && changed.iter().all(|found| found.share() > 0.5));
}
