//! Two runs side by side, and which of their differences are more than chance.

mod noise;
mod show;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use self::noise::Margins;
pub use self::show::METHOD;
use super::{figures, overview};
use crate::metrics::{FORMAT, RunResult};

/// B against A.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub format: u32,
    pub a: Side,
    pub b: Side,
    /// The share of A by which a figure may get worse without being a regression.
    pub tolerance: f64,
    pub regressed: bool,
    pub differences: Vec<Difference>,
    pub agents: Vec<AgentPair>,
    /// By dotted key: the value in each, where the two scenarios differ.
    pub settings: BTreeMap<String, [Option<String>; 2]>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub name: String,
    pub facts: Vec<String>,
    pub unstable: bool,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub key: &'static str,
    pub a: Option<f64>,
    pub b: Option<f64>,
    /// Whether A's and B's figures are only lower bounds.
    pub partial: [bool; 2],
    /// B − A, as a share of A.
    pub change: Option<f64>,
    /// The most that chance would move the figure in that direction, in its own unit.
    pub noise: Option<f64>,
    pub verdict: Change,
    pub regression: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Same,
    WithinNoise,
    Better,
    Worse,
    /// A figure is unknown or partial, or there are too few samples to tell its noise.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct AgentPair {
    pub name: String,
    pub tasks: [u64; 2],
    pub p99_ms: [Option<f64>; 2],
}

struct Measure {
    key: &'static str,
    value: fn(&RunResult) -> Option<f64>,
    margins: fn(&RunResult, f64) -> Option<Margins>,
}

const MEASURES: [Measure; 10] = [
    Measure { key: "success_rate", value: |run| run.success_rate, margins: noise::success_rate },
    Measure { key: "throughput_per_s", value: |run| run.throughput_per_s, margins: noise::throughput },
    Measure { key: "latency_ms.mean", value: |run| run.latency_ms.mean, margins: noise::mean_latency },
    Measure {
        key: "latency_ms.p50",
        value: |run| run.latency_ms.p50,
        margins: |run, ms| noise::percentile(run, ms, 0.5),
    },
    Measure {
        key: "latency_ms.p90",
        value: |run| run.latency_ms.p90,
        margins: |run, ms| noise::percentile(run, ms, 0.9),
    },
    Measure {
        key: "latency_ms.p99",
        value: |run| run.latency_ms.p99,
        margins: |run, ms| noise::percentile(run, ms, 0.99),
    },
    Measure {
        key: "cost.usd_per_completed",
        value: |run| run.cost.usd_per_completed,
        margins: noise::cost_per_completed,
    },
    // A result doesn't say how these vary from one request to the next.
    Measure { key: "multipliers.calls", value: |run| run.multipliers.calls, margins: |_, _| None },
    Measure { key: "multipliers.cost", value: |run| run.multipliers.cost, margins: |_, _| None },
    Measure { key: "multipliers.latency", value: |run| run.multipliers.latency, margins: |_, _| None },
];

impl Measure {
    fn compare(&self, runs: [&RunResult; 2], tolerance: f64) -> Difference {
        const ROUNDING: f64 = 1e-9;
        let (key, [a, b]) = (self.key, runs.map(self.value));
        let partial = runs
            .map(|run| key.contains("cost") && run.cost.bill.usd_partial || key == "throughput_per_s" && run.partial);
        let unknown =
            Difference { key, a, b, partial, change: None, noise: None, verdict: Change::Unknown, regression: false };
        let Some((a, b)) = a.zip(b).filter(|_| partial == [false; 2]) else { return unknown };
        if (b - a).abs() <= a * ROUNDING {
            return Difference { change: Some(0.0), verdict: Change::Same, ..unknown };
        }
        let [of_a, of_b] =
            [(runs[0], a), (runs[1], b)].map(|(run, value)| (self.margins)(run, value).unwrap_or(Margins::UNKNOWN));
        // The sides of the two intervals that face each other, added as Newcombe does.
        let noise = if b > a { of_a.above.hypot(of_b.below) } else { of_a.below.hypot(of_b.above) };
        let noise = if key == "success_rate" { noise.max(noise::clustered_failures(runs)) } else { noise };
        let higher_is_better = matches!(key, "success_rate" | "throughput_per_s");
        let verdict = match noise {
            _ if !noise.is_finite() => Change::Unknown,
            _ if (b - a).abs() <= noise => Change::WithinNoise,
            _ if (b > a) == higher_is_better => Change::Better,
            _ => Change::Worse,
        };
        // From 100% to 96% is a small change in successes, but not in failures.
        let base = if key == "success_rate" { 1.0 - a } else { a };
        let regression = verdict == Change::Worse && (b - a).abs() > tolerance * base;
        let (change, noise) = ((a > 0.0).then(|| (b - a) / a), noise.is_finite().then_some(noise));
        Difference { change, noise, verdict, regression, ..unknown }
    }
}

impl Comparison {
    pub fn new(names: [&str; 2], runs: [&RunResult; 2], tolerance: f64) -> Self {
        let differences: Vec<_> = MEASURES.iter().map(|measure| measure.compare(runs, tolerance)).collect();
        let [a, b] = [0, 1].map(|side| Side {
            name: names[side].to_owned(),
            facts: overview::facts(runs[side]),
            unstable: runs[side].unstable,
        });
        let regressed = differences.iter().any(|found| found.regression)
            || b.unstable && !a.unstable
            || runs[1].requests.offered == 0 && runs[0].requests.offered > 0;
        let caveats = |(side, run): (&'static str, &RunResult)| {
            overview::caveats(run).into_iter().map(move |note| format!("{side}: {note}"))
        };
        let notes = ["A", "B"].into_iter().zip(runs).flat_map(caveats).collect();
        Self {
            format: FORMAT,
            a,
            b,
            tolerance,
            regressed,
            differences,
            agents: agents(runs),
            settings: differing_settings(runs.map(|run| &run.scenario)),
            notes,
        }
    }
}

/// Those in both runs, by how much their p99 moved.
fn agents([a, b]: [&RunResult; 2]) -> Vec<AgentPair> {
    let pairs = a.agents.iter().filter_map(|(name, first)| {
        let rows = [&first.row, &b.agents.get(name)?.row];
        Some(AgentPair {
            name: name.clone(),
            tasks: rows.map(|row| row.tasks),
            p99_ms: rows.map(|row| row.latency_ms.p99),
        })
    });
    let moved = |pair: &AgentPair| (pair.p99_ms[1].unwrap_or(0.0) - pair.p99_ms[0].unwrap_or(0.0)).abs();
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
    pairs
}

/// By dotted key: the value in each of two scenarios, where they differ.
pub fn differing_settings(scenarios: [&Value; 2]) -> BTreeMap<String, [Option<String>; 2]> {
    let mut settings = BTreeMap::<_, [Option<String>; 2]>::new();
    for (side, scenario) in scenarios.into_iter().enumerate() {
        let mut open = vec![(String::new(), scenario)];
        while let Some((path, value)) = open.pop() {
            match value {
                Value::Object(entries) => {
                    open.extend(entries.iter().map(|(key, value)| (format!("{path}{key}."), value)))
                }
                Value::Array(items) => {
                    open.extend(items.iter().enumerate().map(|(key, value)| (format!("{path}{key}."), value)))
                }
                plain => {
                    settings.entry(path.trim_end_matches('.').to_owned()).or_default()[side] =
                        Some(figures::setting(plain))
                }
            }
        }
    }
    settings.retain(|_, [a, b]| a != b);
    settings
}
