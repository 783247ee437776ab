//! How far a run's figures could be from what the same system gives on other draws: 99% intervals.
//!
//! Requests that share a queue are not independent, and the textbook intervals are then too narrow. So the run is
//! also cut into batches, whose spread includes that dependence, and the wider of the two intervals is used.

use crate::{
    metrics::{IntervalRow, Latencies, RunResult, mean_and_deviation},
    report::plot::run::merged,
};

/// The 99.5th percentiles of the normal distribution, and of Student's t with 3 to 9 degrees of freedom.
const Z: f64 = 2.576;
const T: [f64; 7] = [5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250];
const FEWEST_BATCHES: usize = 4;
const MOST_BATCHES: u64 = 10;
/// Histograms hold three digits, and those of the timeline two.
const RESOLUTION: f64 = 1e-3;
const TIMELINE_RESOLUTION: f64 = 1e-2;

/// How far the true value may lie below and above a figure. Infinite where the run can't tell.
#[derive(Clone, Copy, Debug)]
pub struct Margins {
    pub below: f64,
    pub above: f64,
}

impl Margins {
    pub const UNKNOWN: Self = Self::even(f64::INFINITY);

    const fn even(margin: f64) -> Self {
        Self { below: margin, above: margin }
    }

    fn at_least(self, margin: Option<f64>) -> Self {
        margin.map_or(self, |margin| Self { below: self.below.max(margin), above: self.above.max(margin) })
    }
}

fn total(rows: &[IntervalRow], part: fn(&IntervalRow) -> f64) -> f64 {
    rows.iter().map(part).sum()
}

fn ended(row: &IntervalRow) -> f64 {
    row.completed as f64 + row.unsuccessful as f64
}

/// Stretches of the run in which about equally many requests ended.
fn batches(result: &RunResult) -> Vec<&[IntervalRow]> {
    let rows = &result.timeline.intervals;
    let (all, mut so_far) = (total(rows, ended), 0.0);
    let mut batch = |row: &IntervalRow| {
        so_far += ended(row);
        (((so_far - ended(row) / 2.0) / all * MOST_BATCHES as f64) as u64).min(MOST_BATCHES - 1)
    };
    let numbers: Vec<_> = rows.iter().map(&mut batch).collect();
    let mut rest = &rows[..];
    let batches = numbers.chunk_by(u64::eq).filter_map(|same| rest.split_off(..same.len()));
    batches.filter(|rows| total(rows, ended) > 0.0).collect()
}

/// For the mean of this many values. Past the table, t falls to z as Fisher's expansion has it.
fn student(count: u64) -> Option<f64> {
    let row = (count as usize).checked_sub(FEWEST_BATCHES)?;
    Some(T.get(row).copied().unwrap_or(Z + 6.0 / (count - 1) as f64))
}

fn batch_margin(batches: &[&[IntervalRow]], figure: impl Fn(&[IntervalRow]) -> Option<f64>) -> Option<f64> {
    let values: Vec<_> = batches.iter().filter_map(|rows| figure(rows)).filter(|value| value.is_finite()).collect();
    let t = T.get(values.len().checked_sub(FEWEST_BATCHES)?)?;
    Some(t * mean_and_deviation(&values).1 / (values.len() as f64).sqrt())
}

fn latencies(result: &RunResult) -> Option<Latencies> {
    Latencies::restore(result.histograms.get("latency_ms")?)
}

/// Wilson's interval.
pub fn success_rate(result: &RunResult, rate: f64) -> Option<Margins> {
    let (count, pull) = (result.requests.offered as f64, Z * Z / result.requests.offered as f64);
    let centre = (rate + pull / 2.0) / (1.0 + pull);
    let reach = Z * (rate * (1.0 - rate) / count + pull / (4.0 * count)).sqrt() / (1.0 + pull);
    Some(Margins { below: rate - (centre - reach), above: centre + reach - rate })
}

/// What failures that come in clusters add to the noise of a difference. Only A's count: B's own outage would excuse itself.
pub fn clustered_failures([a, b]: [&RunResult; 2]) -> f64 {
    let of_a = batch_margin(&batches(a), |rows| Some(total(rows, |row| row.completed as f64) / total(rows, ended)));
    of_a.unwrap_or(0.0) * (1.0 + a.requests.offered as f64 / b.requests.offered.max(1) as f64).sqrt()
}

/// Of the rate of arrivals, from equal stretches of time. Bursts and conversations vary more than a Poisson count.
fn clustered_arrivals(result: &RunResult) -> Option<f64> {
    let rows = &result.timeline.intervals;
    let rows = rows.get(rows.iter().position(|row| row.offered > 0)?..rows.iter().rposition(|row| row.offered > 0)?)?;
    let stretches: Vec<_> = rows.chunks_exact(rows.len().div_ceil(MOST_BATCHES as usize).max(1)).collect();
    batch_margin(&stretches, |rows| {
        Some(total(rows, |row| row.offered as f64) / (rows.len() as f64 * result.timeline.interval_s))
    })
}

/// The score interval of a Poisson count. A closed loop's rate is also as unsure as its mean latency, by Little's law.
pub fn throughput(result: &RunResult, rate: f64) -> Option<Margins> {
    let (reach, pull) = (Z * (rate * result.window_s + Z * Z / 4.0).sqrt(), Z * Z / 2.0);
    let counted = Margins { below: (reach - pull) / result.window_s, above: (reach + pull) / result.window_s };
    let mean = result.latency_ms.mean.filter(|_| result.scenario.pointer("/load/users").is_some());
    let margins = counted
        .at_least(clustered_arrivals(result))
        .at_least(mean.and_then(|mean| Some(rate * mean_latency(result, mean)?.above / mean)));
    // With no warm-up, nothing completes in the first moments, which lowers the rate of a short run most.
    let is_cold = result.scenario.pointer("/load/warmup").is_none() && !result.unstable;
    Some(Margins {
        above: margins.above + if is_cold { result.backlog as f64 / result.window_s } else { 0.0 },
        ..margins
    })
}

pub fn mean_latency(result: &RunResult, _mean: f64) -> Option<Margins> {
    const GRID: u64 = 10_000;
    let latencies = latencies(result).filter(|latencies| latencies.count() >= FEWEST_BATCHES as u64)?;
    let points = latencies.count().min(GRID);
    let quantiles: Vec<_> = (0..points).map(|point| (point as f64 + 0.5) / points as f64).collect();
    let (mean, deviation) = mean_and_deviation(&latencies.quantiles_ms(&quantiles));
    let t = student(points)?;
    let independent = Margins::even((t * deviation / (latencies.count() as f64).sqrt()).max(mean * RESOLUTION));
    Some(independent.at_least(batch_margin(&batches(result), |rows| merged(rows).mean_ms())))
}

/// The share of some intervals' completed requests that took at most `ms`.
fn share_within(rows: &[IntervalRow], ms: f64) -> Option<f64> {
    const HALVINGS: u32 = 24;
    let (latencies, mut low, mut high) = (merged(rows), 0.0, 1.0);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        *(if latencies.quantiles_ms(&[middle]).pop()? <= ms { &mut low } else { &mut high }) = middle;
    }
    Some(low)
}

/// Woodruff's interval: that of the share of requests below the value, read back through the distribution. It is
/// unbounded where it passes the last sample, as it does when a whole tail comes from one busy spell.
pub fn percentile(result: &RunResult, value: f64, quantile: f64) -> Option<Margins> {
    let latencies = latencies(result)?;
    let independent = Z * (quantile * (1.0 - quantile) / latencies.count() as f64).sqrt();
    let batched = batch_margin(&batches(result), |rows| share_within(rows, value * (1.0 + TIMELINE_RESOLUTION)));
    let reach = batched.map_or(independent, |batched| batched.max(independent));
    let distance = |quantile: f64| {
        let found = (0.0..1.0).contains(&quantile).then(|| latencies.quantiles_ms(&[quantile]).pop()).flatten();
        found.map_or(f64::INFINITY, |bound| (bound - value).abs() + value * RESOLUTION)
    };
    Some(Margins { below: distance(quantile - reach), above: distance(quantile + reach) })
}

/// That of the mean cost of a completed request, and that of the waste, which is taken to come in lumps of that size.
pub fn cost_per_completed(result: &RunResult, usd: f64) -> Option<Margins> {
    let count = result.requests.outcomes.completed as f64;
    let t = student(result.requests.outcomes.completed)?;
    let wasted = result.cost.wasted_usd? / count;
    Some(Margins::even(t * ((result.cost.usd_deviation?.powi(2) + wasted * usd) / count).sqrt()))
}
