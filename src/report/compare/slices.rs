//! Finds a change that lasts through a run, even where an incident in both runs drowns it in the totals.
//!
//! Each run is cut into slices of equally many arrivals, and each slice of B is held against the same one of A.
//! Yuen's test leaves out the most extreme differences, which is where the incidents are.

use crate::result::{IntervalRow, RunResult, mean_and_deviation};

const SLICES: usize = 16;
const TRIMMED: usize = 3;
/// Far beyond Student's quantile, because neighbouring slices share a queue.
const T: f64 = 5.0;
const FEWEST_REQUESTS: u64 = 30;
/// In mean latencies.
const SHORTEST_SLICE: f64 = 2.0;

/// How much higher a figure of B's is than A's in a typical slice, and the noise of that.
pub struct Shift {
    pub size: f64,
    pub noise: f64,
}

/// `None` if the runs are too short to slice.
pub fn shift(runs: [&RunResult; 2], figure: impl Fn(&[IntervalRow]) -> Option<f64>) -> Option<Shift> {
    let pairs = slices(runs[0])?.into_iter().zip(slices(runs[1])?);
    let mut differences: Vec<_> = pairs.filter_map(|(a, b)| Some(figure(b)? - figure(a)?)).collect();
    let count = Some(differences.len()).filter(|count| count + 2 >= SLICES)?;
    differences.sort_by(f64::total_cmp);
    let kept = &differences[TRIMMED..count - TRIMMED];
    let clamped: Vec<_> = differences.iter().map(|value| value.max(kept[0]).min(kept[kept.len() - 1])).collect();
    let error = mean_and_deviation(&clamped).1 * (count as f64).sqrt() / kept.len() as f64;
    Some(Shift { size: mean_and_deviation(kept).0, noise: T * error })
}

fn slices(run: &RunResult) -> Option<Vec<&[IntervalRow]>> {
    let (rows, offered) = (&run.timeline.intervals, run.requests.offered);
    let is_long = run.window_s * 1e3 >= SLICES as f64 * SHORTEST_SLICE * run.latency_ms.mean?;
    if !is_long || offered < SLICES as u64 * FEWEST_REQUESTS {
        return None;
    }
    let (mut slices, mut start, mut so_far) = (Vec::new(), 0, 0.0);
    for (index, row) in rows.iter().enumerate() {
        so_far += row.offered as f64;
        while slices.len() < SLICES && so_far * SLICES as f64 >= (slices.len() + 1) as f64 * offered as f64 {
            slices.push(&rows[start..index + 1]);
            start = index + 1;
        }
    }
    Some(slices)
}

/// The standard error of a run's failure rate, by batch means. Neighbouring slices are alike, so each counts as a third.
pub fn error_of_failure_rate(run: &RunResult) -> f64 {
    let rates: Vec<_> = slices(run).into_iter().flatten().filter_map(failure_rate).collect();
    if rates.len() < 2 { 0.0 } else { mean_and_deviation(&rates).1 * (3.0 / rates.len() as f64).sqrt() }
}

/// How many requests ended without completing, and how many ended.
pub fn failures(rows: &[IntervalRow]) -> (f64, f64) {
    let failed: f64 = rows.iter().map(|row| row.unsuccessful as f64).sum();
    (failed, failed + rows.iter().map(|row| row.completed as f64).sum::<f64>())
}

pub fn failure_rate(rows: &[IntervalRow]) -> Option<f64> {
    let (failed, ended) = failures(rows);
    (ended > 0.0).then(|| failed / ended)
}

pub fn mean_latency(rows: &[IntervalRow]) -> Option<f64> {
    let stored = || rows.iter().filter_map(|row| row.histogram.as_ref());
    let count: f64 = stored().map(|stored| stored.count as f64).sum();
    (count > 0.0).then(|| stored().map(|stored| stored.sum_ns).sum::<f64>() / count)
}
