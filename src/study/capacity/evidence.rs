//! What one trial shows, and how sure that is for the number of its requests.

use super::is_floor;
use crate::{
    Plan, RunResult,
    record::{
        Batch, Latencies,
        trend::{batch_mean, latency_rose},
    },
    result::Threshold,
    study::repeats::RunSummary,
};

/// With fewer requests, one unlucky request decides a threshold on the tail.
const DECISIVE: u64 = 150;

/// Requests that a threshold lets only a share of be failures, or be slow.
#[derive(Clone, Copy)]
pub struct Misses {
    pub allowed: f64,
    pub count: u64,
    pub of: u64,
}

impl Misses {
    fn are_surely_too_many(self) -> bool {
        self.count > 0 && at_most(self.count - 1, self.of, self.allowed) > 0.98
    }

    /// Whether they rule out odds of one and a half times those allowed. No count can prove the limit itself.
    pub fn are_surely_few(self) -> bool {
        let too_many = 1.5 * self.allowed / (1.0 + 0.5 * self.allowed);
        self.count as f64 <= self.allowed * self.of as f64 && at_most(self.count, self.of, too_many) < 0.05
    }
}

/// The binomial chance of at most `count` in `tries`.
fn at_most(count: u64, tries: u64, chance: f64) -> f64 {
    let chance = chance.clamp(1e-12, 1.0 - 1e-12);
    let (mut log, mut sum) = (tries as f64 * (1.0 - chance).ln(), 0.0);
    for hits in 0..=count.min(tries) {
        sum += log.exp();
        log += ((tries - hits) as f64 / (hits + 1) as f64 * chance / (1.0 - chance)).ln();
    }
    sum
}

/// `None` for a threshold that is about no share of the requests.
fn misses(threshold: &Threshold, result: &RunResult) -> Option<Misses> {
    const PERCENTILES: [(&str, f64); 5] = [("p50", 0.5), ("p90", 0.1), ("p95", 0.05), ("p99", 0.01), ("p999", 0.001)];
    if threshold.key() == "success_rate" && threshold.holds(1.0) && !threshold.holds(0.0) {
        let of = result.requests.offered;
        let allowed = (1..=10_000).take_while(|step| threshold.holds(1.0 - f64::from(*step) / 1e4)).count();
        return Some(Misses { allowed: allowed as f64 / 1e4, count: of - result.requests.outcomes.completed, of });
    }
    let (key, name) = threshold.key().rsplit_once('.').filter(|_| threshold.is_upper_limit())?;
    let (_, allowed) = PERCENTILES.into_iter().find(|(known, _)| *known == name)?;
    let latencies = Latencies::<3>::restore(result.histograms.get(key)?)?;
    let of = latencies.count();
    let points = of.min(10_000);
    let quantiles: Vec<_> = (0..points).map(|point| (point as f64 + 0.5) / points as f64).collect();
    let slow = latencies.quantiles_ms(&quantiles).into_iter().filter(|ms| !threshold.holds(*ms)).count() as u64;
    Some(Misses { allowed, count: slow * of / points.max(1), of })
}

pub struct Trial {
    pub rate: f64,
    pub requests: u64,
    pub completed: u64,
    pub batches: Vec<Batch>,
    pub run: RunSummary,
    /// By threshold.
    pub misses: Vec<Option<Misses>>,
    pub missed: Vec<bool>,
    pub on_latency: Vec<bool>,
    /// Its own figures miss none.
    pub meets: bool,
    /// They miss one by more than chance.
    pub surely_misses: bool,
    /// It is unstable beyond doubt.
    pub is_unstable: bool,
    /// Requests came faster than they were served, if only by chance.
    pub queued: bool,
}

impl Trial {
    pub fn new(rate: f64, result: RunResult, plan: &Plan) -> Self {
        let misses: Vec<_> = plan.thresholds.iter().map(|threshold| misses(threshold, &result)).collect();
        let (requests, completed) = (result.requests.offered, result.requests.outcomes.completed);
        let verdicts = plan.thresholds.iter().zip(&result.thresholds);
        let missed: Vec<_> = verdicts.map(|(threshold, verdict)| !verdict.passed && !is_floor(threshold)).collect();
        let is_sure = |misses: &Option<Misses>| misses.map_or(requests >= 30, Misses::are_surely_too_many);
        let surely_misses = missed.iter().zip(&misses).any(|(missed, misses)| *missed && is_sure(misses));
        let batches = result.batches.clone();
        let queued = batches.first().zip(batches.last()).is_some_and(|(first, last)| {
            latency_rose(&batches) && last.latency_s() - first.latency_s() > 0.15 * (last.due_s - first.due_s)
        });
        Self {
            rate,
            requests,
            completed,
            batches,
            misses,
            meets: !missed.contains(&true),
            missed,
            on_latency: plan.thresholds.iter().map(|one| one.key().contains("_ms.") && one.is_upper_limit()).collect(),
            surely_misses,
            is_unstable: result.unstable,
            queued: queued || result.unstable,
            run: RunSummary::new(result, plan, &[]),
        }
    }

    /// Whether the search should look below its rate.
    pub fn fails(&self) -> bool {
        self.surely_misses || !self.meets && self.requests >= DECISIVE
    }

    /// The least rate that the agent must be able to serve, for its latency to have risen as little as it did.
    pub fn least_served(&self, latency_s: f64) -> f64 {
        let (count, third) = (self.batches.len(), self.batches.len() / 3);
        if third == 0 {
            return 0.0;
        }
        let (early, late) = (&self.batches[..third], &self.batches[count - third..]);
        let rise = |figure: fn(&Batch) -> f64| batch_mean(late, figure) - batch_mean(early, figure);
        let variation = batch_mean(&self.batches, |batch| batch.log2_variance).sqrt() * std::f64::consts::LN_2;
        let error = variation / (self.completed as f64).sqrt();
        let growth = rise(Batch::latency_s).max(0.0) + 2.0 * error * 6_f64.sqrt() * batch_mean(late, Batch::latency_s);
        // No queue can form while the slots are still filling.
        let time = (rise(|batch| batch.due_s) - latency_s).max(0.0);
        if time > 0.0 { self.rate * time / (time + growth) / (1.0 + error) } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn binomial_chances_match_those_worked_by_hand() {
        assert!((super::at_most(3, 10, 0.5) - 176.0 / 1024.0).abs() < 1e-12);
        assert!((super::at_most(0, 300, 0.01) - 0.99_f64.powi(300)).abs() < 1e-12);
        assert!((super::at_most(5000, 10_001, 0.5) - 0.5).abs() < 1e-6);
    }
}
