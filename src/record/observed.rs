//! What only a run on sockets can see: errors on the wire and the shape of streams.

use std::collections::BTreeSet;

use derive_more::AddAssign;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Latencies, Percentiles};
use crate::base::text::shorten;

/// Remote agents choose the causes, so their number is capped.
const MOST_CAUSES: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    pub errors: Causes,
    /// Requests to the mocks' port that were refused or went to no agent.
    pub refused: Causes,
    /// How long after its time each arrival, and each other timer, was acted on.
    pub arrival_lag: Latencies,
    pub timer_lag: Latencies,
    pub first_event: Latencies,
    pub chunk_gap: Latencies,
    pub submitted: Latencies,
    pub working: Latencies,
    pub counts: WireCounts,
    pub checks: IndexMap<String, CheckCount>,
    pub lineage: IndexMap<String, LineageCount>,
    /// Sends that were answered before their turn was over, and then polled.
    #[serde(default)]
    pub early_replies: u64,
    /// For each of those, the time from the last poll that found it running to the one that found it over.
    #[serde(default)]
    pub last_poll_gap: Latencies,
    /// Streams that stayed open and silent after a message, which was then taken for the answer.
    #[serde(default)]
    pub silent_streams: u64,
    /// Requests that got HTTP 401, and went out again with a new OAuth token.
    #[serde(default)]
    pub reauthorized: u64,
    /// Streams that held several messages and no task.
    #[serde(default)]
    pub message_streams: u64,
    /// The agents whose cards were read from outside.
    #[serde(default)]
    pub cards_read: BTreeSet<String>,
    /// Services whose spans named no agent: those that were taken for the only real one, and those that were left out.
    #[serde(default)]
    pub services_of_target: BTreeSet<String>,
    #[serde(default)]
    pub unknown_services: BTreeSet<String>,
}

/// Counts by cause, each with the first example.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Causes(pub Vec<Cause>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub agent: String,
    pub cause: String,
    pub count: u64,
    pub example: String,
}

impl Causes {
    pub fn add(&mut self, agent: &str, cause: &str, count: u64, example: impl FnOnce() -> String) {
        let position =
            |cause: &str, agent: &str| self.0.iter().position(|known| known.cause == cause && known.agent == agent);
        let is_new = position(cause, agent).is_none();
        let (agent, cause) = if is_new && self.0.len() >= MOST_CAUSES { ("", "other") } else { (agent, cause) };
        match position(cause, agent) {
            Some(index) => self.0[index].count += count,
            None => self.0.push(Cause {
                agent: agent.to_owned(),
                cause: cause.to_owned(),
                count,
                example: shorten(&example(), 300),
            }),
        }
    }

    fn merge(&mut self, other: &Self) {
        for found in &other.0 {
            self.add(&found.agent, &found.cause, found.count, || found.example.clone());
        }
        self.0.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.cause.cmp(&b.cause)));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, AddAssign)]
pub struct WireCounts {
    /// Streams that the load read, and their events.
    pub streams: u64,
    pub events: u64,
    /// Slow streams whose events all came at once, at the end.
    pub buffered: u64,
    /// Streams that ended while their task was still running, and those of them that were picked up again.
    pub broken: u64,
    pub resumed: u64,
    /// Chunks appended to an artifact that was never started.
    pub stray_appends: u64,
    /// Sends repeated because the server was closing their connection, or refused their stream unread.
    pub stale_connections: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, AddAssign)]
pub struct CheckCount {
    pub passed: u64,
    pub failed: u64,
}

/// Calls that reached an agent from outside hopmeter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, AddAssign)]
pub struct LineageCount {
    /// With this run's trace context, and without it.
    pub traced: u64,
    pub untraced: u64,
    /// Repeats of a message id, and of a message's text within one trace.
    pub duplicates: u64,
    pub retries: u64,
    /// The caller hung up while the task was running.
    pub orphans: u64,
}

impl Observed {
    pub fn merge(&mut self, other: &Self) {
        self.errors.merge(&other.errors);
        self.refused.merge(&other.refused);
        self.arrival_lag.merge(&other.arrival_lag);
        self.timer_lag.merge(&other.timer_lag);
        self.first_event.merge(&other.first_event);
        self.chunk_gap.merge(&other.chunk_gap);
        self.submitted.merge(&other.submitted);
        self.working.merge(&other.working);
        self.early_replies += other.early_replies;
        self.last_poll_gap.merge(&other.last_poll_gap);
        self.silent_streams += other.silent_streams;
        self.reauthorized += other.reauthorized;
        self.message_streams += other.message_streams;
        self.cards_read.extend(other.cards_read.iter().cloned());
        self.services_of_target.extend(other.services_of_target.iter().cloned());
        self.unknown_services.extend(other.unknown_services.iter().cloned());
        self.counts += other.counts;
        for (label, theirs) in &other.checks {
            *self.checks.entry(label.clone()).or_default() += *theirs;
        }
        for (agent, theirs) in &other.lineage {
            *self.lineage.entry(agent.clone()).or_default() += *theirs;
        }
    }
}

/// The streams that the load read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Streaming {
    #[serde(flatten)]
    pub counts: WireCounts,
    pub first_event_ms: Percentiles,
    pub chunk_gap_ms: Percentiles,
    pub submitted_ms: Percentiles,
    pub working_ms: Percentiles,
}

/// The checks on replies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checks {
    pub passed: u64,
    pub failed: u64,
    pub pass_rate: Option<f64>,
    pub each: IndexMap<String, CheckCount>,
}
