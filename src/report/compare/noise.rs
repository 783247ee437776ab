//! How far a run's figures could be from what the same system gives on other seeds.

use super::slices;
use super::{
    congestion::{Congestion, log_ratio},
    distribution::Distribution,
};
use crate::record::Attempts;
use crate::result::{RunResult, StopCause};

/// About the 99.75th percentile of the normal distribution. Several figures are judged, and any of them can raise an alarm.
const Z: f64 = 2.8;
/// An open loop's rate is mostly the luck of its arrivals, and what is the system's shows in other figures too.
const Z_OF_OPEN_LOOP: f64 = 3.5;
const FEWEST_SAMPLES: f64 = 4.0;
/// Histograms hold three digits.
const RESOLUTION: f64 = 1e-3;

/// A figure, and how far the true value may lie below and above it. The margins are differences
/// for the success rate, and logarithms of ratios for the rest. They are infinite where the run can't tell.
#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub value: f64,
    pub below: f64,
    pub above: f64,
}

impl Measurement {
    fn even(value: f64, margin: f64) -> Self {
        let margin = if margin.is_nan() { f64::INFINITY } else { margin };
        Self { value, below: margin, above: margin }
    }

    /// For a mean of amounts that can't be negative. When one rare amount makes up most of it, the truth may be near zero.
    fn of_mean(value: f64, margin: f64) -> Self {
        let even = Self::even(value, margin);
        Self { below: if margin < 1.0 { -(-margin).ln_1p() } else { f64::INFINITY }, ..even }
    }

    pub fn unbounded(value: f64) -> Self {
        Self::even(value, f64::INFINITY)
    }
}

/// A result, ready to be read with its noise.
pub struct Run<'a> {
    pub result: &'a RunResult,
    latencies: Distribution,
    congestion: Congestion,
    /// How many requests arrive together.
    clump: f64,
}

/// What Student's t makes of [`Z`] for the mean of this many values.
fn student(count: f64) -> f64 {
    /// The share of a normal distribution that is below [`Z`].
    const BELOW_Z: f64 = 0.997_445;
    if count < FEWEST_SAMPLES { f64::INFINITY } else { crate::result::student_quantile(BELOW_Z, count - 1.0) }
}

impl<'a> Run<'a> {
    pub fn new(result: &'a RunResult) -> Self {
        let setting = |key: &str| result.scenario["load"][key].as_f64().unwrap_or(1.0).max(1.0);
        let clump = setting("burst") * setting("turns");
        let latencies = Distribution::of(result.histograms.get("latency_ms"));
        Self { result, latencies, congestion: Congestion::new(result, clump), clump }
    }

    /// How many independent draws `count` requests are worth. A clump meets a fault together.
    fn draws(&self, count: f64) -> f64 {
        if self.result.faults.is_empty() { count } else { count / self.clump }
    }

    fn completed(&self) -> f64 {
        self.result.requests.outcomes.completed as f64
    }

    /// Wilson's interval. What was open when a run was interrupted has neither completed nor failed.
    pub fn success_rate(&self) -> Option<Measurement> {
        let requests = &self.result.requests;
        let is_interrupted = self.result.stopped.as_ref().is_some_and(|stop| stop.cause == StopCause::Interrupted);
        let count = requests.offered.saturating_sub(if is_interrupted { requests.outcomes.unfinished } else { 0 });
        let value = (count > 0).then(|| (self.completed() / count as f64).min(1.0))?;
        let count = self.draws(count as f64);
        let pull = Z * Z / count;
        let centre = (value + pull / 2.0) / (1.0 + pull);
        let reach = Z * (value * (1.0 - value) / count + pull / (4.0 * count)).sqrt() / (1.0 + pull);
        let widened = |margin: f64| margin.hypot(Z * self.shared_failures() * value);
        Some(Measurement { value, below: widened(value - (centre - reach)), above: widened(centre + reach - value) })
    }

    /// The standard deviation of the success rate that is due to busy periods, as a share of it.
    fn shared_failures(&self) -> f64 {
        const SCATTER: f64 = 1.5;
        let Some(rate) = self.result.success_rate.filter(|rate| *rate > 0.0) else { return 0.0 };
        let independent = (rate * (1.0 - rate) / self.result.requests.offered as f64).sqrt();
        // Failures that do come in clusters vary far more than this, and scattered ones often seem to by chance.
        let by_periods = self.congestion.success_rate.beyond(SCATTER * independent);
        // A breaker or a retry storm makes its own outages, which come at other times with every seed.
        let Attempts { short_circuits, retries, timeouts, .. } = self.result.attempts;
        let is_storm = retries.min(timeouts) > self.result.requests.offered / 4;
        let feeds_back = self.result.faults.is_empty() && (short_circuits > 0 || is_storm);
        let by_slices = if feeds_back { slices::error_of_failure_rate(self.result) } else { 0.0 };
        by_periods.max((by_slices.powi(2) - (SCATTER * independent).powi(2)).max(0.0).sqrt()) / rate
    }

    /// That of a Poisson count. A closed loop's rate is also as unsure as its mean latency, by Little's law.
    pub fn throughput(&self) -> Option<Measurement> {
        let (result, value) = (self.result, self.result.throughput_per_s?);
        let count = self.completed().min(value * result.window_s) / self.clump;
        let counted = count.recip().sqrt().hypot(self.shared_failures());
        let margin = if result.scenario["load"].get("users").is_some() {
            (Z * counted).max(self.mean_latency(1.0).map_or(0.0, |mean| mean.above))
        } else {
            Z_OF_OPEN_LOOP * counted
        };
        // Older results leave out what completed after the arrivals ended, which lowers the rate of a short run most.
        let left_out = if result.unstable { 0.0 } else { (self.completed() / (value * result.window_s)).ln().max(0.0) };
        let measurement = Measurement::even(value, margin);
        Some(Measurement { above: measurement.above + left_out, ..measurement })
    }

    /// Student's interval, for the fastest `share` of the completed requests.
    pub fn mean_latency(&self, share: f64) -> Option<Measurement> {
        let all = &self.latencies;
        let value = if share < 1.0 { all.mean_of_fastest(share) } else { self.result.latency_ms.mean }?;
        let error = (all.variance() / self.draws(all.count)).sqrt() / all.mean().max(f64::MIN_POSITIVE);
        let margin = student(all.count) * error.hypot(self.congestion.mean().beyond(error)) + RESOLUTION;
        let below = margin.max(Measurement::of_mean(value, Z * error).below);
        Some(Measurement { below, ..Measurement::even(value, margin) })
    }

    /// Woodruff's interval: that of the share of requests below the value, read back through the distribution. It is
    /// unbounded where it passes the last sample. `stored` is the result's own figure, if it has one.
    pub fn percentile(&self, quantile: f64, stored: Option<f64>) -> Option<Measurement> {
        let value = stored.or_else(|| self.latencies.quantile(quantile))?;
        let reach = Z * (quantile * (1.0 - quantile) / self.draws(self.latencies.count)).sqrt();
        let shared = self.congestion.quantile(quantile);
        let distance =
            |quantile| self.latencies.quantile(quantile).map_or(f64::INFINITY, |ms| log_ratio(ms, value).abs());
        let (below, above) = (distance(quantile - reach), distance(quantile + reach));
        let margin = |independent: f64| independent.hypot(Z * shared.beyond(independent / Z)) + RESOLUTION;
        Some(Measurement { value, below: margin(below), above: margin(above) })
    }

    /// That of the mean cost of a completed request, and that of the waste, which is taken to come in lumps of that size.
    pub fn cost_per_completed(&self) -> Option<Measurement> {
        let (cost, count) = (&self.result.cost, self.completed());
        let value = cost.usd_per_completed?;
        if value == 0.0 {
            return Some(Measurement::even(value, 0.0));
        }
        let Some((deviation, wasted)) = cost.usd_deviation.zip(cost.wasted_usd) else {
            return Some(Measurement::unbounded(value));
        };
        Some(Measurement::of_mean(value, self.spending_margin(deviation / value, wasted / count / value)))
    }

    /// Older results don't say how tokens vary between requests, so a wide spread is assumed unless the cost shows it.
    pub fn tokens_per_completed(&self) -> Option<Measurement> {
        const ASSUMED_VARIATION: f64 = 1.5;
        let (bill, count) = (&self.result.cost.bill, self.completed());
        let value = (bill.tokens_in? as f64 + bill.tokens_out? as f64) / (count > 0.0).then_some(count)?;
        let by_cost = self.cost_per_completed().filter(|cost| cost.value > 0.0).map(|cost| cost.above);
        let assumed = self.spending_margin(ASSUMED_VARIATION, 1.0 - self.result.success_rate?);
        let margin = by_cost.map_or(assumed, |margin| ASSUMED_VARIATION * margin);
        let seen =
            self.result.cost.tokens_deviation.map_or(0.0, |deviation| self.spending_margin(deviation / value, 0.0));
        let (assumed, seen) = (Measurement::even(value, margin), Measurement::of_mean(value, seen));
        let wider = Measurement { value, below: assumed.below.max(seen.below), above: assumed.above.max(seen.above) };
        Some(if value == 0.0 { Measurement::even(value, 0.0) } else { wider })
    }

    /// `variation` is the coefficient of variation of one request's spending, and `wasted` the share that is waste.
    fn spending_margin(&self, variation: f64, wasted: f64) -> f64 {
        let (attempts, count) = (&self.result.attempts, self.completed());
        let independent = ((variation.powi(2) + wasted) / self.draws(count)).sqrt();
        // Waste comes of failures, or of slow tries that were given up.
        let by_slowness =
            if attempts.timeouts + attempts.hedges > 0 { self.congestion.mean().beyond(0.0) } else { 0.0 };
        let shared = if wasted > 0.0 { self.shared_failures().max(wasted * by_slowness) } else { 0.0 };
        student(count) * independent.hypot(shared)
    }
}
