//! The result format. `docs/result.md` describes every key.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Compute, Generator, Merged, ModelRow, PartialResult, ProcessRow, Verdict, Worst};
use crate::record::{
    Attempts, Batch, Causes, Checks, Explanation, LineageCount, ModelUsage, Outcomes, Percentiles, StoredLatencies,
    Streaming, UsageSource,
};

/// The version of the result format.
pub const FORMAT: u32 = 1;

/// Everything that a run measured. What can't be known is `None`, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunResult {
    pub format: u32,
    pub mode: Mode,
    pub seed: u64,
    /// Why the run ended before its time, if it did.
    pub stopped: Option<Stop>,
    /// It covers only some of the processes of a run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<Merged>,
    /// From the start to the last thing that happened.
    pub elapsed_s: f64,
    /// The stretch that is measured.
    pub window_s: f64,
    pub requests: Requests,
    pub success_rate: Option<f64>,
    pub throughput_per_s: Option<f64>,
    /// The rate, and the share of those offered, of the requests that completed within the load's `slo`.
    #[serde(default)]
    pub goodput_per_s: Option<f64>,
    #[serde(default)]
    pub within_slo: Option<f64>,
    #[serde(default)]
    pub worst: Option<Worst>,
    /// From the end of the last fault. `None` if it never recovered, or if that can't be told.
    #[serde(default)]
    pub recovery_s: Option<f64>,
    pub backlog: u64,
    /// Its queues were still growing when arrivals ended, so its latencies only say how long it ran.
    pub unstable: bool,
    pub latency_ms: Percentiles,
    pub latency_all_ms: Percentiles,
    pub latency_active_ms: Percentiles,
    pub first_chunk_ms: Percentiles,
    pub chunks: u64,
    pub interrupts: u64,
    pub tasks: u64,
    pub attempts: Attempts,
    pub cost: Cost,
    pub multipliers: Multipliers,
    pub thresholds: Vec<Verdict>,
    /// What a reader should know before trusting the figures.
    pub notes: Vec<String>,
    pub depths: Vec<DepthRow>,
    pub agents: IndexMap<String, AgentRow>,
    #[serde(default)]
    pub models: IndexMap<String, ModelRow>,
    pub tools: IndexMap<String, ToolRow>,
    pub channels: IndexMap<String, ChannelRow>,
    pub errors: Causes,
    pub refused: Causes,
    pub streaming: Option<Streaming>,
    pub checks: Option<Checks>,
    pub lineage: IndexMap<String, LineageCount>,
    pub generator: Option<Generator>,
    pub explanation: Option<Explanation>,
    pub faults: Vec<FaultRow>,
    pub scenario: serde_json::Value,
    pub timeline: TimelineRows,
    /// The measured requests in their order, from which the throughput and stability are judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    /// By the dotted key of the percentiles that each one gave.
    pub histograms: IndexMap<String, StoredLatencies>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub piece: Option<PartialResult>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Sim,
    Live,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub cause: StopCause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StopCause {
    Interrupted,
    Limit,
    Budget,
    Threshold,
    /// The target can't be called at all.
    Target,
    /// A merge lacks the result of a shard or a part.
    Missing,
}

impl Stop {
    pub fn new(cause: StopCause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    pub offered: u64,
    #[serde(flatten)]
    pub outcomes: Outcomes,
}

/// A bill. It is `None` where nothing is known, and `partial` where only some is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bill {
    pub usd: Option<f64>,
    pub tokens_in: Option<u64>,
    pub tokens_out: Option<u64>,
    pub usd_partial: bool,
    pub tokens_partial: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    #[serde(flatten)]
    pub bill: Bill,
    /// The part of `tokens_in` that was billed as cached.
    pub tokens_cached: u64,
    pub usd_per_completed: Option<f64>,
    /// The standard deviation of what one completed request spent, waste aside.
    pub usd_deviation: Option<f64>,
    /// That of one request's tokens, waste included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_deviation: Option<f64>,
    pub wasted_usd: Option<f64>,
    /// Some tasks did not complete, and their spending may be in `unattributed_usd`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wasted_partial: bool,
    pub unattributed_usd: Option<f64>,
    /// The replicas' hours, that plus `usd`, and the total at this pace for 30 days.
    #[serde(default)]
    pub compute_usd: Option<f64>,
    #[serde(default)]
    pub total_usd: Option<f64>,
    #[serde(default)]
    pub usd_per_month: Option<f64>,
    /// The share of real agents' tasks that reported any tokens.
    pub reported_share: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Multipliers {
    pub calls: Option<f64>,
    pub cost: Option<f64>,
    pub tokens: Option<f64>,
    pub latency: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskRow {
    pub tasks: u64,
    #[serde(flatten)]
    pub outcomes: Outcomes,
    pub latency_ms: Percentiles,
    #[serde(flatten)]
    pub bill: Bill,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DepthRow {
    /// `None` for tasks that came with no lineage. That row is last.
    pub depth: Option<usize>,
    #[serde(flatten)]
    pub row: TaskRow,
    /// The multipliers of everything down to this depth.
    pub calls_multiplier: Option<f64>,
    pub cost_multiplier: Option<f64>,
    pub tokens_multiplier: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentRow {
    pub real: bool,
    pub replicas: u32,
    #[serde(flatten)]
    pub row: TaskRow,
    pub queue_ms: Percentiles,
    pub utilization: Option<f64>,
    /// Where a real agent's tokens are known from.
    #[serde(default)]
    pub usage_source: Option<UsageSource>,
    /// Answered ones.
    #[serde(default)]
    pub model_calls: Option<u64>,
    /// A real task's time outside its model, its tools and its calls.
    #[serde(default)]
    pub overhead_ms: Option<Percentiles>,
    /// A real agent's use of each model, and its calls to each tool, on hopmeter's port.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub models: BTreeMap<String, ModelUsage>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<String, u64>,
    /// The tasks that a real agent was seen to cause at each agent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub callees: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessRow>,
    /// If its replicas have a price, scale, or take processor time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compute: Option<Compute>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolRow {
    pub calls: u64,
    #[serde(default)]
    pub errored: u64,
    pub latency_ms: Percentiles,
    pub usd: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelRow {
    pub tasks: u64,
    pub requests: u64,
    pub requests_per_task: f64,
    pub added_delay_ms: Percentiles,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimelineRows {
    pub interval_s: f64,
    pub intervals: Vec<IntervalRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IntervalRow {
    pub offered: u64,
    pub completed: u64,
    pub unsuccessful: u64,
    pub usd: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub histogram: Option<StoredLatencies>,
}

/// A fault of the scenario's timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FaultRow {
    /// Or the model or tool.
    pub agent: String,
    /// Such as `outage`, `3× slower` or `20% errors`.
    pub what: String,
    pub from_s: f64,
    /// `None` if it lasts to the end.
    pub to_s: Option<f64>,
}

impl RunResult {
    pub fn thresholds_pass(&self) -> bool {
        self.thresholds.iter().all(|verdict| verdict.passed)
    }
}
