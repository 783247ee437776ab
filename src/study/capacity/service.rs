//! The rate at which an agent serves requests while others wait, which no stable load can exceed.
//!
//! Every request of an overload measures it. A trial near the limit only says which side it is on, and takes far
//! more requests to say that.

use super::evidence::Trial;
use crate::record::trend::between;

#[derive(Clone, Copy)]
pub struct Service {
    pub rate: f64,
    /// Half of its 95% interval, as a share of it.
    pub margin: f64,
    /// The requests that it was measured on, and the time that they took.
    pub requests: f64,
    pub seconds: f64,
}

impl Service {
    /// `latency_s` is that of a request that doesn't wait, and `success` the share of requests that complete then.
    pub fn measure<'a>(trials: impl Iterator<Item = &'a Trial>, latency_s: f64, success: f64) -> Option<Self> {
        let strides: Vec<_> = trials.map(|trial| strides(trial, latency_s)).collect();
        let all = || strides.iter().flatten();
        let (requests, seconds) = all().fold((0.0, 0.0), |sum, stride| (sum.0 + stride.0, sum.1 + stride.1));
        if seconds <= 0.0 || success <= 0.0 {
            return None;
        }
        // Neighbouring strides share a batch, so their errors are not independent.
        let residual = |stride: &(f64, f64)| stride.1 - stride.0 * seconds / requests;
        let squares: f64 = all().map(|stride| residual(stride).powi(2)).sum();
        let pairs = strides.iter().flat_map(|strides| strides.windows(2));
        let products: f64 = pairs.map(|pair| residual(&pair[0]) * residual(&pair[1])).sum();
        let count = all().count() as f64;
        let variance = (squares + 2.0 * products).max(squares / 3.0) * count / (count - 3.0).max(0.5);
        // Where the count starts and ends is unsure by a request, however even the strides are.
        let margin = (2.0 + 4.0 / count) * variance.sqrt() / seconds + 1.0 / requests;
        Some(Self { rate: requests / seconds / success, margin, requests, seconds })
    }

    /// At the service rate itself a queue is not stable, so the capacity is a little less.
    pub fn stable(&self) -> f64 {
        0.98 * self.rate
    }

    pub fn low(&self) -> f64 {
        self.stable() / (1.0 + self.margin)
    }

    pub fn high(&self) -> f64 {
        self.rate * (1.0 + self.margin)
    }
}

/// The completions and the time from each batch's end to the next one's, once requests had begun to wait.
fn strides(trial: &Trial, latency_s: f64) -> Vec<(f64, f64)> {
    let batches = &trial.batches;
    let unqueued = batches.iter().take_while(|batch| batch.latency_s() < 1.25 * latency_s).count();
    let queued = &batches[unqueued.max(batches.len() / 8).min(batches.len() * 2 / 3)..];
    queued.windows(2).map(|pair| (between(pair, |batch| batch.completed), pair[1].end_s() - pair[0].end_s())).collect()
}
