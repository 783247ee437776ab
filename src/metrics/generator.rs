//! How well the load generator itself kept up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Percentiles, RunResult};
use crate::units::{Nanos, seconds};

/// How well hopmeter itself kept up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Generator {
    /// False when the figures say more about this machine than about the agents.
    pub reliable: bool,
    /// What held it back: `files`, `ports`, `max_in_flight`, `cpu`, or `late` for shards that didn't start together.
    pub limits: Vec<String>,
    pub asked_per_s: Option<f64>,
    pub sent_per_s: Option<f64>,
    pub arrival_lag_ms: Percentiles,
    pub timer_lag_ms: Percentiles,
    pub threads: usize,
    pub cpu_s: f64,
    /// The busiest thread's share of one core.
    pub busiest_thread: f64,
}

impl Generator {
    /// With the rates of a result's requests. `arrivals` is the time from the first to the last, if a count ended them.
    pub fn paced(result: &RunResult, arrivals: Option<Nanos>) -> Self {
        let (offered, dropped) = (result.requests.offered, result.requests.outcomes.dropped);
        // Between n arrivals there are n - 1 gaps.
        let span = arrivals.map_or(result.window_s, |time| seconds(time) * offered as f64 / (offered as f64 - 1.0));
        let rate = |requests: u64| Some(requests as f64 / span).filter(|rate| rate.is_finite());
        Self { asked_per_s: rate(offered), sent_per_s: rate(offered - dropped), ..Self::default() }
    }
}

/// Processor time, as the driver measured it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuUse {
    pub threads: usize,
    pub total: Nanos,
    pub busiest_share: f64,
}

impl CpuUse {
    pub fn merge(&mut self, other: Self) {
        self.threads += other.threads;
        self.total += other.total;
        self.busiest_share = self.busiest_share.max(other.busiest_share);
    }
}
