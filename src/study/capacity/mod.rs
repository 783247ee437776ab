//! Finds the highest steady rate that meets a scenario's thresholds.

mod bounded;
mod evidence;
mod limit;
mod live;
mod search;
mod service;
mod simulated;

use serde_json::{Value, json};

pub use self::{
    bounded::{Bounds, Step, bounded_capacity},
    live::live_capacity,
    simulated::capacity,
};
use super::repeats::RunSummary;
use crate::{
    Plan, Problems, Source,
    base::{diagnostic::Diagnostic, text::number, units::YEAR},
    result::{FORMAT, Mode, StudyKind, StudyResult, Threshold},
    scenario::{Analysis, Shape},
};

const KEY: &str = "load.rate";
const THROUGHPUT: &str = "throughput_per_s";
const INTERRUPTED: &str = "Interrupted, so the capacity is only roughly placed.";
const FLAG: &str = "capacity";

/// The search's own load replaces the pace and length of the scenario's, and success must be high unless
/// a threshold already speaks of it.
fn prepare(source: &Source) -> Result<(Source, Plan, Option<f64>), Problems> {
    let mut source = source.clone();
    let written = source.compile_with_load()?;
    if written.thresholds.iter().all(|threshold| threshold.key() != "success_rate") {
        source.append(FLAG, &["thresholds"], &json!("success_rate >= 0.99"))?;
    }
    let load = written.load.as_ref();
    let is_conversation = source.get(&["load", "turns"]).is_some() || load.is_some_and(|load| !load.turns.is_single());
    for key in ["users", "stages", "trace", "speed", "requests", "warmup"]
        .into_iter()
        .chain((!is_conversation).then_some("think"))
    {
        source.remove(&["load"], key);
    }
    let plan = with_load(&source, &[("rate", json!(1)), ("duration", json!("1s"))]).map_err(|problems| match load.map(|load| &load.shape) {
        Some(Shape::Trace(..)) => Problems::one(
            FLAG,
            "",
            Diagnostic::new(
                "the search replaces the load's `trace` with a steady rate, so steps can't take their tokens from it",
                "give `tokens_in` and `tokens_out` a number or a distribution",
            ),
        ),
        _ => problems,
    })?;
    Ok((source, plan, load.and_then(crate::scenario::Load::peak_rate)))
}

/// Trials differ in length, so only the faults that last throughout stay.
fn with_load(source: &Source, keys: &[(&str, Value)]) -> Result<Plan, Problems> {
    let mut source = source.clone();
    source.remove(&["load"], "duration");
    for (key, value) in keys {
        source.set_json(FLAG, &["load", key], value)?;
    }
    let mut plan = source.compile()?;
    for faults in plan.all_faults_mut() {
        faults.0.retain(|fault| fault.from == 0 && fault.to >= YEAR);
    }
    Ok(plan)
}

/// To four digits, so that a rate reads as it was tried.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.3e}").parse().unwrap_or(rate)
}

/// A floor under the throughput is missed by too low a rate, so it doesn't steer a search.
fn is_floor(threshold: &Threshold) -> bool {
    threshold.key() == THROUGHPUT && !threshold.is_upper_limit()
}

/// What was shortest at the first rate that `failed`.
fn bottleneck(plan: &Plan, failed: &RunSummary, any_passed: bool) -> Option<String> {
    let limit = Analysis::new(plan).tightest_limit.filter(|_| failed.throttled).map(|(limit, _)| limit);
    let real = || plan.agents.iter().find(|agent| agent.remote.is_some()).map(|agent| agent.name.clone());
    limit.or_else(|| failed.fullest.clone().filter(|_| any_passed)).or_else(real)
}

fn say_none_passes(rate: f64, failed: &[String]) -> String {
    format!("No rate passes. Even at {}/s it misses: {}.", number(rate), failed.join(", "))
}

fn say_no_limit(rate: f64) -> String {
    format!("No limit was found: the capacity is at least {}/s.", number(rate))
}

/// A result with no trials yet.
fn blank_result(source: &Source, plan: &Plan, mode: Mode, mut notes: Vec<String>) -> StudyResult {
    let written = source.get(&["faults"]).and_then(|faults| faults.as_array().map(Vec::len)).unwrap_or(0);
    if written > plan.faults().count() {
        notes.push("Faults with a `from` or a `to` were left out: this is the capacity without them.".to_owned());
    }
    StudyResult {
        format: FORMAT,
        study: StudyKind::Capacity,
        mode,
        seed: plan.seed,
        repeats: 1,
        keys: vec![KEY.to_owned()],
        thresholds: plan.thresholds.iter().map(Threshold::to_string).collect(),
        variants: Vec::new(),
        capacity_per_s: None,
        capacity_interval: None,
        bottleneck: None,
        notes,
        scenario: source.redacted(),
        partial: false,
        piece: None,
    }
}
