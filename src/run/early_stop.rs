//! `stop_early`: whether a threshold has already failed, on enough requests to be believed.

use crate::{
    engine::{Engine, Sink},
    result::{RunResult, Stop, StopCause, Threshold},
};

const FEWEST_REQUESTS: u64 = 100;

/// Whether it is worth taking a snapshot for [`failed_threshold`].
pub fn may_stop_early<S: Sink>(engine: &Engine<S>) -> bool {
    engine.plan().stop_early
        && engine.load_status().ended.is_none()
        && engine.ledger().requests.total() >= FEWEST_REQUESTS
}

pub fn failed_threshold(mut so_far: RunResult, thresholds: &[Threshold]) -> Option<Stop> {
    // The best case: open requests all complete, and the failures so far were three deviations of bad luck.
    let outcomes = so_far.requests.outcomes;
    let failures = (outcomes.total() - outcomes.completed - outcomes.unfinished) as f64;
    so_far.success_rate = Some(1.0 - (failures - 3.0 * failures.sqrt()).max(0.0) / so_far.requests.offered as f64);
    so_far.judge(thresholds);
    for (threshold, verdict) in thresholds.iter().zip(&so_far.thresholds) {
        if !verdict.passed
            && verdict.value.is_some_and(|value| has_failed_for_good(threshold, value, outcomes.completed))
        {
            return Some(Stop::new(StopCause::Threshold, format!("The threshold `{}` failed.", verdict.threshold)));
        }
    }
    None
}

/// Of a threshold that `value` misses.
fn has_failed_for_good(threshold: &Threshold, value: f64, completed: u64) -> bool {
    let key = threshold.key();
    if key == "success_rate" {
        return !threshold.is_upper_limit();
    }
    // Going on can meet a lower limit, and open requests distort these figures.
    let is_distorted = ["per_completed", "wasted", "unfinished", "backlog"].iter().any(|part| key.contains(part));
    if !threshold.is_upper_limit() || is_distorted {
        return false;
    }
    // These can only grow.
    if key.starts_with("requests.") || key.starts_with("cost.") || key.ends_with(".max") {
        return !threshold.holds(value);
    }
    // A percentile needs ten samples beyond it, and a clear margin.
    let needed = [("p999", 10_000), ("p99", 1000), ("p95", 200)].into_iter().find(|(name, _)| key.ends_with(name));
    completed >= needed.map_or(0, |(_, count)| count) && !threshold.holds(value / 1.2)
}
