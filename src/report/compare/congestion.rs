//! The noise that comes of requests sharing a queue.
//!
//! A busy period is a stretch of the timeline that is worse than the run's calmest third. Its requests share their luck, so
//! it counts as one draw: the noise that it adds is the change that leaving it out would make, as in a jackknife.
//!
//! That alone would let any incident excuse itself. But a queue is a random walk, so over n requests chance moves it
//! by only about √n places. A busy period adds no more noise than a shift of that size would.

use std::ops::Range;

use super::{
    distribution::{Distribution, Point, invert, points},
    slices::{self, failure_rate, mean_latency},
};
use crate::{
    record::Attempts,
    result::{IntervalRow, RunResult},
};

// These were fitted on the grid in `tests/reports/compare_scores.rs`, on other seeds than it is scored on.
/// A busy period is worse than this share of the run.
const CALM_SHARE: f64 = 1.0 / 3.0;
/// Chance makes busy periods of independent requests too, which add up to this many times their variance.
const OF_INDEPENDENT: f64 = 1.6;
/// A run seldom shows its system's longest busy periods, so the variance of those that it shows is multiplied.
const UNSEEN: f64 = 2.5;
/// A run without a large period would have had another in its place, so large ones are scaled back at this rate.
const REPLACEMENT: f64 = 1.5;
/// How far chance moves a queue, in steps of a random walk times √n. A fault explains its own busy period, whereas
/// any other may be due to one rare, long task. Waits that can't be seen may not be waits at all.
const DRIFT_IN_FAULT: f64 = 0.6;
const DRIFT_OF_WAITS: f64 = 3.0;
const DRIFT_OF_UNSEEN_WAITS: f64 = 1.5;
const DRIFT_OF_FAILURES: f64 = 1.8;

/// A busy period's completed requests.
struct Period {
    latencies: Distribution,
    /// The standard deviation of how long chance makes them all wait, in milliseconds.
    shift: f64,
}

/// What busy periods add to the variance of a figure: of its logarithm for a latency, and plain for the success rate.
#[derive(Clone, Copy, Default)]
pub struct Variance {
    /// From those that count whole. They show the noise of independent requests too.
    whole: f64,
    /// From those that chance can only shift.
    shifted: f64,
}

impl Variance {
    fn add(&mut self, left_out: f64, shifted: f64) {
        let left_out = left_out.abs() / (1.0 + REPLACEMENT * left_out.abs());
        if shifted.abs() < left_out { self.shifted += shifted.powi(2) } else { self.whole += left_out.powi(2) }
    }

    /// The standard deviation beyond `independent`, which is the one that requests would give if they shared nothing.
    pub fn beyond(self, independent: f64) -> f64 {
        (self.shifted + UNSEEN * (self.whole - OF_INDEPENDENT * independent.powi(2)).max(0.0)).sqrt()
    }
}

pub struct Congestion {
    all: Distribution,
    periods: Vec<Period>,
    pub success_rate: Variance,
}

impl Congestion {
    /// `clump` requests arrive together.
    pub fn new(run: &RunResult, clump: f64) -> Self {
        let (rows, queue) = (&run.timeline.intervals, Queue::new(run, clump));
        let width = batch_width(run);
        let by_row: Vec<Vec<Point>> =
            rows.iter().map(|row| row.histogram.as_ref().map(points).unwrap_or_default()).collect();
        let period = |range: Range<usize>| {
            let latencies = Distribution::new(by_row[range.clone()].concat());
            let gap_ms = range.len() as f64 * run.timeline.interval_s * 1e3 / latencies.count.max(1.0);
            let shift = (queue.drift(&range) * queue.walk(latencies.count) * gap_ms).min(queue.longest_wait_ms);
            Period { latencies, shift }
        };
        let periods = busy_periods(rows, width, mean_latency).into_iter().map(period).collect();
        Self { all: Distribution::new(by_row.concat()), periods, success_rate: failures(rows, width, &queue) }
    }

    pub fn mean(&self) -> Variance {
        let (all, mut variance) = (&self.all, Variance::default());
        for Period { latencies, shift } in &self.periods {
            let without = (all.sum - latencies.sum) / (all.count - latencies.count).max(1.0);
            variance.add(log_ratio(all.mean(), without), shift * latencies.count / all.sum);
        }
        variance
    }

    pub fn quantile(&self, quantile: f64) -> Variance {
        let (all, mut variance) = (&self.all, Variance::default());
        let Some(value) = all.quantile(quantile) else { return variance };
        for Period { latencies, shift } in &self.periods {
            let others = |ms| all.count_within(ms) - latencies.count_within(ms);
            let without = invert(others, quantile * (all.count - latencies.count), all.max());
            let sooner = invert(|ms| others(ms) + latencies.count_within(ms + shift), quantile * all.count, all.max());
            variance.add(log_ratio(value, without), log_ratio(value, sooner));
        }
        variance
    }
}

/// Of two latencies, either of which may be zero.
pub fn log_ratio(ms: f64, other_ms: f64) -> f64 {
    const MICROSECOND: f64 = 1e-3;
    ((ms + MICROSECOND) / (other_ms + MICROSECOND)).ln()
}

/// What a result shows of the queues behind it.
struct Queue<'a> {
    run: &'a RunResult,
    /// The variance that each request adds to a queue's length: that of arrivals plus that of the work.
    step: f64,
    /// Infinite where there are waits that the result doesn't count.
    longest_wait_ms: f64,
    /// One request's luck can make others fail.
    couples_failures: bool,
}

impl<'a> Queue<'a> {
    fn new(run: &'a RunResult, clump: f64) -> Self {
        let models = run.scenario["models"].as_object();
        let is_real = run.agents.values().any(|agent| agent.real);
        let has_hidden_waits = is_real
            || run.attempts.cold_starts > 0
            || models.is_some_and(|models| models.values().any(|model| model.get("limits").is_some()));
        let lags = run.generator.iter().flat_map(|generator| [generator.arrival_lag_ms, generator.timer_lag_ms]);
        let counted: f64 =
            run.agents.values().map(|agent| agent.queue_ms).chain(lags).filter_map(|wait| wait.max).sum();
        let Attempts { timeouts, expired, rate_limited, short_circuits, .. } = run.attempts;
        let rejects = run.agents.values().any(|agent| agent.utilization.is_some() && agent.row.outcomes.rejected > 0);
        let is_late = (timeouts > 0 || expired > 0) && (has_hidden_waits || counted > 0.0);
        // Users who fail at once try again at once, so how many fail depends on when each met the fault.
        let repeats_failures = run.scenario["load"].get("users").is_some() && !run.faults.is_empty();
        Self {
            run,
            step: clump + work_variability(run),
            longest_wait_ms: if has_hidden_waits { f64::INFINITY } else { counted },
            couples_failures: is_real
                || is_late
                || rejects
                || repeats_failures
                || rate_limited > 0
                || short_circuits > 0,
        }
    }

    /// How many places a random walk covers while this many requests pass through the queue.
    fn walk(&self, requests: f64) -> f64 {
        (self.step * requests).sqrt()
    }

    /// How much of that walk chance may have added to the waits in some intervals.
    fn drift(&self, intervals: &Range<usize>) -> f64 {
        let [from, to] = [intervals.start, intervals.end].map(|index| index as f64 * self.run.timeline.interval_s);
        if self.run.faults.iter().any(|fault| fault.from_s < to && fault.to_s.is_none_or(|end| end >= from)) {
            DRIFT_IN_FAULT
        } else if self.run.agents.values().any(|agent| agent.queue_ms.max > Some(0.0)) {
            DRIFT_OF_WAITS
        } else {
            DRIFT_OF_UNSEEN_WAITS
        }
    }
}

/// The squared coefficient of variation of the work at the agent that is waited for most; 1 where it doesn't show.
fn work_variability(run: &RunResult) -> f64 {
    let waited = |name: &String| run.histograms.get(&format!("agents.{name}.queue_ms"));
    let sum = |name: &&String| waited(name).map_or(0.0, |stored| stored.sum_ns);
    let Some(name) = run.agents.keys().max_by(|a, b| sum(a).total_cmp(&sum(b))).filter(|name| sum(name) > 0.0) else {
        return 1.0;
    };
    let wait = Distribution::of(waited(name));
    let whole = Distribution::of(run.histograms.get(&format!("agents.{name}.latency_ms")));
    // Where waits dwarf the work, the difference of their variances is mostly error.
    let variability = (whole.variance() - wait.variance()) / (whole.mean() - wait.mean()).powi(2);
    if variability.is_finite() { variability.clamp(1.0, 4.0) } else { 1.0 }
}

fn failures(rows: &[IntervalRow], width: usize, queue: &Queue) -> Variance {
    let mut variance = Variance::default();
    if !queue.couples_failures {
        return variance;
    }
    let (all_failed, all_ended) = slices::failures(rows);
    for range in busy_periods(rows, width, failure_rate) {
        let (failed, ended) = slices::failures(&rows[range]);
        let without = (all_failed - failed) / (all_ended - ended).max(1.0);
        variance.add(all_failed / all_ended - without, DRIFT_OF_FAILURES * queue.walk(ended) / all_ended);
    }
    variance
}

/// How many intervals make a batch. One that is shorter than a request, or has few, would break a busy period up.
fn batch_width(run: &RunResult) -> usize {
    const FEWEST_REQUESTS: f64 = 8.0;
    const FEWEST_BATCHES: f64 = 8.0;
    let rows = run.timeline.intervals.len() as f64;
    let by_time = run.latency_ms.p50.unwrap_or(0.0) / 1e3 / run.timeline.interval_s;
    let by_count = FEWEST_REQUESTS * rows / run.requests.offered as f64;
    (by_time.max(by_count).min(rows / FEWEST_BATCHES).round() as usize).max(1)
}

/// The stretches of intervals in which a figure is above its calm level. A batch that lacks the figure doesn't end one.
fn busy_periods(
    rows: &[IntervalRow],
    width: usize,
    figure: impl Fn(&[IntervalRow]) -> Option<f64>,
) -> Vec<Range<usize>> {
    let batches = (0..).step_by(width).zip(rows.chunks(width));
    let known: Vec<_> = batches.filter_map(|(start, batch)| Some((start, figure(batch)?))).collect();
    let mut sorted: Vec<_> = known.iter().map(|(_, value)| *value).collect();
    sorted.sort_by(f64::total_cmp);
    let Some(&calm) = sorted.get((sorted.len() as f64 * CALM_SHARE) as usize) else { return Vec::new() };
    let stretches = known.chunk_by(|a, b| (a.1 > calm) == (b.1 > calm)).filter(|same| same[0].1 > calm);
    stretches.map(|same| same[0].0..rows.len().min(same[same.len() - 1].0 + width)).collect()
}
