//! Where requests' time and money went, from the whole trees of those that were traced.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outcome;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// How many requests it rests on.
    pub traced: u64,
    /// Of completed requests: the middle fifth by latency, and the slowest 1%.
    pub typical: CriticalPath,
    pub slowest: CriticalPath,
    /// The 1% of requests just above each of these percentiles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_p90: Option<CriticalPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_p95: Option<CriticalPath>,
    pub waste: Waste,
    /// One request near the median, and then the slowest few that ended, slowest first. Large trees are cut short.
    pub typical_request: Option<RequestTrace>,
    pub slowest_requests: Vec<RequestTrace>,
}

/// The mean request of a group. Its splits sum to `mean_ms`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CriticalPath {
    pub requests: u64,
    pub mean_ms: f64,
    /// Largest first.
    pub agents: IndexMap<String, Split>,
}

/// An agent's part of the critical path. Network and backoff count for the agent that is being called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Split {
    pub queue_ms: f64,
    pub work_ms: f64,
    pub network_ms: f64,
    pub backoff_ms: f64,
    pub answer_ms: f64,
}

impl Split {
    pub fn parts(&self) -> [(&'static str, f64); 5] {
        [
            ("queue", self.queue_ms),
            ("work", self.work_ms),
            ("network", self.network_ms),
            ("backoff", self.backoff_ms),
            ("answers", self.answer_ms),
        ]
    }

    pub fn total_ms(&self) -> f64 {
        self.parts().iter().map(|(_, ms)| ms).sum()
    }
}

/// The traced requests' wasted money, by why the topmost result above it went unused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waste {
    /// Attempts that were tried again, or replaced by a fallback.
    pub retries_usd: f64,
    /// The loser of a hedged pair.
    pub hedges_usd: f64,
    /// Calls that their caller went on without: stragglers, and tolerated failures.
    pub orphans_usd: f64,
    /// The last attempt of a request that didn't complete.
    pub failed_requests_usd: f64,
}

impl Waste {
    pub fn parts(&self) -> [(&'static str, f64); 4] {
        [
            ("retries", self.retries_usd),
            ("hedges", self.hedges_usd),
            ("orphans", self.orphans_usd),
            ("failed requests", self.failed_requests_usd),
        ]
    }
}

/// One request with every task that it caused. Times are nanoseconds from the start of the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestTrace {
    pub request: u64,
    pub due_ns: u64,
    pub end_ns: u64,
    pub outcome: Outcome,
    /// A caller comes before those that it called.
    pub spans: Vec<Span>,
}

/// One attempt, and the task that it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    /// The task's key, which is also the span id in the `traceparent` that a real agent is sent.
    pub id: u64,
    /// The caller's place in `spans`; `None` for the load.
    pub parent: Option<usize>,
    pub agent: String,
    pub depth: u16,
    pub reason: Reason,
    /// When the caller sent it, and when it heard the end or gave up.
    pub sent_ns: u64,
    pub heard_ns: u64,
    /// When the task arrived and ended. An orphan ends after `heard_ns`; one that never ended is cut off at the run's end.
    pub start_ns: u64,
    pub end_ns: u64,
    /// The task's own.
    pub outcome: Outcome,
    /// Its result reached a completed request.
    pub used: bool,
    pub usd: f64,
    pub tokens_in: u64,
    pub tokens_out: u64,
    /// The part of `tokens_in` that was read from a cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tokens_cached: u64,
    /// The cost, and the tokens, are only a lower bound.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub usd_partial: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tokens_partial: bool,
    /// What the task did from each time until the next, or its end.
    pub activities: Vec<(u64, Activity)>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    First,
    Retry,
    Hedge,
    Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// Waiting for a slot, a cold start or a provider's limit.
    Queue,
    Work,
    /// Waiting for its calls.
    Calls,
    /// Waiting for an answer to its question.
    Answer,
}

/// Which requests to follow whole, and where to send them.
#[derive(Clone, Debug, Default)]
pub struct Tracing {
    /// From 0, for none, to 1. Above 0, the result has an [`Explanation`].
    pub share: f64,
    /// Each gets every traced request once all its tasks have ended, or the run has. A full one holds the run up.
    pub listeners: Vec<flume::Sender<std::sync::Arc<RequestTrace>>>,
}
