//! Whether requests took longer as a run went on, which is how a queue shows to its callers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Requests that follow each other. The means are over those that completed, of which there is one at least.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    pub ended: u64,
    pub completed: u64,
    pub due_s: f64,
    pub latency_ms: f64,
    /// Of the latency in microseconds. Tests go by logarithms, which a long tail doesn't swamp.
    pub log2_mean: f64,
    pub log2_variance: f64,
}

impl Batch {
    pub fn latency_s(&self) -> f64 {
        self.latency_ms / 1e3
    }

    pub fn end_s(&self) -> f64 {
        self.due_s + self.latency_s()
    }
}

/// The mean of a figure over the completed requests of some batches.
pub fn batch_mean(batches: &[Batch], figure: impl Fn(&Batch) -> f64) -> f64 {
    batches.iter().map(|batch| figure(batch) * batch.completed as f64).sum::<f64>() / completed(batches)
}

fn completed(batches: &[Batch]) -> f64 {
    batches.iter().map(|batch| batch.completed as f64).sum()
}

/// How many requests of some kind lie between the middles of the first batch and the last.
pub fn between(batches: &[Batch], count: impl Fn(&Batch) -> u64) -> f64 {
    batches.windows(2).map(|pair| f64::midpoint(count(&pair[0]) as f64, count(&pair[1]) as f64)).sum()
}

/// Whether `later` took longer than `earlier` by more than `deviations` standard errors. The spread within all
/// `batches` gives the error.
pub fn is_slower(batches: &[Batch], earlier: &[Batch], later: &[Batch], deviations: f64) -> bool {
    let freedom = completed(batches) - batches.len() as f64;
    let variance = batch_mean(batches, |batch| batch.log2_variance) * completed(batches) / freedom;
    let error = (variance * (1.0 / completed(earlier) + 1.0 / completed(later))).sqrt();
    let rise = batch_mean(later, |batch| batch.log2_mean) - batch_mean(earlier, |batch| batch.log2_mean);
    // A spread that few requests gave is itself unsure.
    rise > deviations * (1.0 + 2.0 / freedom) * error
}

/// Whether the last requests took longer than the first by more than chance. Thirds show a slow rise best, and
/// single batches one that came early or late.
pub fn latency_rose(batches: &[Batch]) -> bool {
    let count = batches.len();
    count >= 2
        && [1, (count / 3).max(1)]
            .into_iter()
            .any(|some| is_slower(batches, &batches[..some], &batches[count - some..], 3.5))
}
