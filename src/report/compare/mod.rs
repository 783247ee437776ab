//! Two runs side by side, and which of their differences are more than chance.
//!
//! The verdict is a pure function of the two results. `tests/reports/compare_scores.rs` scores it.

mod congestion;
mod difference;
mod distribution;
mod noise;
mod show;
mod slices;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use self::noise::Run;
pub use self::{
    difference::{Change, Difference},
    show::METHOD,
};
use super::{figures, finding, overview};
use crate::result::{FORMAT, RunResult, StopCause, Verdict};

/// B against A.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub format: u32,
    pub a: Side,
    pub b: Side,
    /// The share of A by which a figure may get worse without being a regression.
    pub tolerance: f64,
    pub verdict: Conclusion,
    /// `None` if the runs can't tell.
    pub regressed: Option<bool>,
    pub differences: Vec<Difference>,
    /// B's thresholds that fail, and that A meets.
    pub newly_failed: Vec<NewFailure>,
    /// B is overloaded, and A is not.
    pub newly_overloaded: bool,
    /// What keeps the runs from ruling a regression out, as clauses.
    pub doubts: Vec<String>,
    pub agents: Vec<AgentPair>,
    /// By dotted key: the value in each, where the two scenarios differ.
    pub settings: BTreeMap<String, [Option<String>; 2]>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Regression,
    NoRegression,
    Inconclusive,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub name: String,
    pub facts: Vec<String>,
    pub unstable: bool,
}

#[derive(Debug, Serialize)]
pub struct NewFailure {
    pub a: Verdict,
    pub b: Verdict,
}

#[derive(Debug, Serialize)]
pub struct AgentPair {
    pub name: String,
    pub tasks: [u64; 2],
    pub p99_ms: [Option<f64>; 2],
}

const SIDES: [&str; 2] = ["A", "B"];

impl Comparison {
    pub fn new(names: [&str; 2], runs: [&RunResult; 2], tolerance: f64) -> Self {
        let [a, b] = [0, 1].map(|side| Side {
            name: names[side].to_owned(),
            facts: overview::facts(runs[side]),
            unstable: runs[side].unstable,
        });
        let differences = difference::all(&runs.map(Run::new), tolerance);
        let (mut doubts, mut notes) = (Vec::new(), Vec::new());
        for (side, run) in SIDES.into_iter().zip(runs) {
            doubts.extend(diagnostic(run).map(|diagnostic| format!("{side} {diagnostic}")));
            notes.extend(overview::caveats(run).into_iter().map(|note| format!("{side}: {note}")));
        }
        doubts.extend(b.unstable.then(|| "B is overloaded, so its figures depend on how long it ran".to_owned()));
        doubts.extend(show::doubts(&differences));
        let mut comparison = Self {
            format: FORMAT,
            newly_overloaded: b.unstable && !a.unstable && differences.iter().any(shows_overload),
            a,
            b,
            tolerance,
            verdict: Conclusion::Inconclusive,
            regressed: None,
            differences,
            newly_failed: newly_failed(runs),
            doubts,
            agents: agents(runs),
            settings: differing_settings(runs.map(|run| &run.scenario)),
            notes,
        };
        if comparison.regressions() > 0 {
            (comparison.verdict, comparison.regressed) = (Conclusion::Regression, Some(true));
        } else if comparison.doubts.is_empty() {
            (comparison.verdict, comparison.regressed) = (Conclusion::NoRegression, Some(false));
        }
        comparison
    }

    fn regressions(&self) -> usize {
        let figures = self.differences.iter().filter(|found| found.regression).count();
        figures + self.newly_failed.len() + [self.newly_overloaded, self.is_b_empty()].iter().filter(|is| **is).count()
    }

    fn is_b_empty(&self) -> bool {
        self.differences[0].a.is_some() && self.differences[0].b.is_none()
    }
}

/// A system at its limit is overloaded on one seed and not on the next, so the wait must have grown too.
fn shows_overload(found: &Difference) -> bool {
    const SHARE_OF_NOISE: f64 = 0.75;
    found.key == difference::MEAN
        && found.a.zip(found.b).zip(found.noise).is_some_and(|((a, b), noise)| b - a > SHARE_OF_NOISE * noise)
}

/// Why a run can't vouch for its system.
fn diagnostic(run: &RunResult) -> Option<&'static str> {
    if run.partial {
        Some("is a partial result")
    } else if run.stopped.as_ref().is_some_and(|stop| stop.cause != StopCause::Budget) {
        Some("was cut short")
    } else if run.generator.as_ref().is_some_and(|generator| !generator.reliable) {
        Some("was held back by its load generator")
    } else {
        None
    }
}

/// A is judged anew, since it may have been run without the threshold.
fn newly_failed([a, b]: [&RunResult; 2]) -> Vec<NewFailure> {
    let failed: Vec<_> = b.thresholds.iter().filter(|verdict| !verdict.passed && !verdict.incomplete).collect();
    if failed.is_empty() {
        return Vec::new();
    }
    let json = serde_json::to_value(a).expect("a result has only string keys");
    let pair = |of_b: &Verdict| Some(NewFailure { a: finding::threshold(b, of_b)?.judge(&json), b: of_b.clone() });
    failed.into_iter().filter_map(pair).filter(|pair| pair.a.passed).collect()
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
