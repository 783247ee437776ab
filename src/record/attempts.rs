//! Counts of retries, hedges, timeouts and the like.

use derive_more::AddAssign;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What callers and agents did about slow and failed tasks, at every depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize, JsonSchema)]
pub struct Attempts {
    pub retries: u64,
    pub hedges: u64,
    pub fallbacks: u64,
    pub timeouts: u64,
    /// CancelTask calls sent.
    pub cancels: u64,
    /// Attempts given up without a cancel, whose tasks were left to run or wait.
    pub orphans: u64,
    /// Attempts abandoned for asking more than `max_turns` questions.
    pub turn_limits: u64,
    /// Retries that a retry budget forbade, and tries that an open circuit breaker did.
    pub over_budget: u64,
    pub short_circuits: u64,
    /// Tasks turned away by a rate limit, stopped at their deadline, or joined to an earlier one with the same message id.
    pub rate_limited: u64,
    pub expired: u64,
    pub deduplicated: u64,
    pub cold_starts: u64,
}
