//! How a run stands while it goes, and whether it has already failed.

use super::{Engine, Sink};
use crate::{
    base::units::{Nanos, usd},
    record::Outcomes,
    result::{Stop, StopCause, Threshold, Verdict},
};

/// A run so far.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub now: Nanos,
    /// How much of the load has been sent, from 0 to 1.
    pub share: f64,
    pub ended: Outcomes,
    pub in_flight: u64,
    /// Of completed requests, once there are any.
    pub p50_p99_ms: Option<(f64, f64)>,
    /// These three count the warm-up too.
    pub issued: u64,
    pub usd: f64,
    pub tokens: u64,
}

impl<S: Sink> Engine<S> {
    pub fn progress(&self, now: Nanos) -> Progress {
        let by_time =
            self.plan.load.as_ref().and_then(|load| load.duration).map_or(0.0, |duration| now as f64 / duration as f64);
        let by_count =
            self.load.total.map_or(0.0, |total| (self.load.issued - self.load.in_flight) as f64 / total as f64);
        let quantiles = self.ledger.latency().quantiles_ms(&[0.5, 0.99]);
        Progress {
            now,
            share: by_time.max(by_count).min(1.0),
            ended: self.ledger.requests,
            in_flight: self.load.in_flight,
            p50_p99_ms: quantiles.first().copied().zip(quantiles.get(1).copied()),
            issued: self.load.issued,
            usd: usd(self.budget.spend.picos),
            tokens: self.budget.spend.tokens_in + self.budget.spend.tokens_out,
        }
    }

    /// Whether what happens now is in the figures: the warm-up is over, and the load isn't.
    pub fn is_measuring(&self, now: Nanos) -> bool {
        self.load.is_warm(now) && !self.load.is_over()
    }

    /// A thread's heartbeat came `lag` late.
    pub fn hear_heartbeat(&mut self, now: Nanos, lag: Nanos) {
        if self.load.issued > 0 && self.is_measuring(now) {
            self.ledger.stalls.record(lag);
        }
    }

    /// Stops the load if a threshold has failed on enough requests to be believed.
    pub fn stop_if_failing(&mut self, now: Nanos) {
        const ENOUGH: u64 = 100;
        if !self.plan.stop_early || self.load.ended.is_some() || self.ledger.requests.total() < ENOUGH {
            return;
        }
        let mut so_far = self.snapshot(now);
        // The best case: open requests all complete, and the failures so far were three deviations of bad luck.
        let least = |failures: u64| (failures as f64 - 3.0 * (failures as f64).sqrt()).max(0.0);
        let ended = self.ledger.requests;
        so_far.success_rate = Some(1.0 - least(ended.total() - ended.completed) / self.ledger.offered as f64);
        so_far.judge(&self.plan.thresholds);
        let has_failed = |(threshold, verdict): &(&Threshold, &Verdict)| {
            let (key, Some(value)) = (threshold.key(), verdict.value.filter(|_| !verdict.passed)) else { return false };
            // A percentile needs ten samples beyond it, and a clear margin.
            let needed = [("p999", 10_000), ("p99", 1000), ("p95", 200)]
                .iter()
                .find(|(name, _)| key.ends_with(name))
                .map_or(0, |(_, count)| *count);
            match key {
                "success_rate" => !threshold.is_upper_limit(),
                // Going on can meet a lower limit, and open requests distort these.
                _ if !threshold.is_upper_limit()
                    || ["per_completed", "wasted", "unfinished", "backlog"].iter().any(|part| key.contains(part)) =>
                {
                    false
                }
                _ if key.starts_with("requests.") || key.starts_with("cost.") || key.ends_with(".max") => {
                    !threshold.holds(value)
                }
                _ => ended.completed >= needed && !threshold.holds(value / 1.2),
            }
        };
        if let Some((_, failed)) = self.plan.thresholds.iter().zip(&so_far.thresholds).find(has_failed) {
            self.stop_load(Stop::new(StopCause::Threshold, format!("The threshold `{}` failed.", failed.threshold)));
        }
    }
}
