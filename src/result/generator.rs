//! How well the load generator itself kept up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    base::units::{Nanos, ratio, seconds},
    record::{Ledger, Percentiles},
};

/// How well hopmeter itself kept up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Generator {
    /// False when the figures say more about this machine than about the agents.
    pub reliable: bool,
    /// What held it back: `files`, `ports`, `max_in_flight`, `cpu`, or `late` for shards that didn't start together.
    pub limits: Vec<String>,
    pub asked_per_s: Option<f64>,
    pub sent_per_s: Option<f64>,
    /// Requests that were dropped because the `duration` was over before it got to them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overdue: Option<u64>,
    /// The share of the time for which its threads were held up, and the mean wait of a reply for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_share: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall_wait_ms: Option<f64>,
    pub arrival_lag_ms: Percentiles,
    pub timer_lag_ms: Percentiles,
    pub threads: usize,
    pub cpu_s: f64,
    /// The busiest thread's share of one core.
    pub busiest_thread: f64,
}

impl Generator {
    /// With what a closed ledger tells of it.
    pub fn paced(ledger: &Ledger) -> Self {
        let Ledger { pace, window, offered, .. } = *ledger;
        let whole = (seconds(window.start), seconds(window.length()));
        let (start, asked_s) = pace.arrivals(window, offered).unwrap_or(whole);
        let sent_s = asked_s.max(seconds(pace.last_sent) - start);
        Self {
            asked_per_s: ratio(offered as f64, asked_s),
            sent_per_s: ratio((offered - ledger.requests.dropped) as f64, sent_s).filter(|_| asked_s > 0.0),
            overdue: Some(pace.overdue).filter(|count| *count > 0),
            stalled_share: ledger.stalls.share(),
            stall_wait_ms: ledger.stalls.mean_wait_ms(),
            ..Self::default()
        }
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
