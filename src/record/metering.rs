//! The counts of model calls, and of what is known of real agents' usage.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::AddAssign;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{Latencies, Ledger, Spend};
use crate::base::units::Nanos;

/// Of the names that callers choose, such as a model's or a tapped tool's.
pub const MOST_NAMES: usize = 200;

/// Where a real agent's tokens are known from, the best last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UsageSource {
    /// The metadata of its A2A replies.
    Reported,
    /// What it sent to `/v1/traces`.
    Spans,
    /// Its calls to the model endpoint.
    Model,
}

/// What became of the calls to a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize, JsonSchema)]
pub struct ModelCalls {
    pub attempts: u64,
    /// Answered.
    pub calls: u64,
    /// The answered calls that wrote no tokens, such as those for embeddings.
    #[serde(default)]
    pub without_output: u64,
    /// Refused with HTTP 429.
    pub rate_limited: u64,
    pub errored: u64,
    /// Broken off before the end of the answer.
    pub cut: u64,
    /// Steps that waited for a limit.
    pub delayed: u64,
    /// Requests that were no model calls, such as for a list of models.
    pub other_requests: u64,
}

/// In US dollars: for a call, and for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PriceUsed {
    pub task: f64,
    pub input: f64,
    pub output: f64,
    pub cached: Option<f64>,
    pub cache_write: Option<f64>,
    /// It is the list price in `genai-prices`, and not the scenario's.
    pub listed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelCounters {
    pub counts: ModelCalls,
    pub spend: Spend,
    pub tokens_cached: u64,
    /// Of answered calls.
    pub latency: Latencies,
    pub first_token: Latencies,
    /// What its limits let through, and when they last did.
    pub admitted_calls: u64,
    pub admitted_tokens: u64,
    pub last_admitted: Nanos,
    /// By the name that real agents' calls were answered under.
    pub prices: BTreeMap<String, PriceUsed>,
    /// Those names for which some price was missing.
    pub unpriced: BTreeSet<String>,
    /// Calls that were refused because a budget was spent.
    pub over_budget: u64,
}

impl ModelCounters {
    pub(super) fn merge(&mut self, other: &Self, offset: Nanos) {
        self.counts += other.counts;
        self.spend += other.spend;
        self.tokens_cached += other.tokens_cached;
        self.latency.merge(&other.latency);
        self.first_token.merge(&other.first_token);
        self.admitted_calls += other.admitted_calls;
        self.admitted_tokens += other.admitted_tokens;
        self.last_admitted = self.last_admitted.max(other.last_admitted.saturating_add(offset));
        self.prices.extend(other.prices.clone());
        self.unpriced.extend(other.unpriced.clone());
        self.over_budget += other.over_budget;
    }
}

/// One agent's answered calls to one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize, JsonSchema)]
pub struct ModelUsage {
    pub calls: u64,
    pub tokens_in: u64,
    pub tokens_cached: u64,
    pub tokens_out: u64,
}

/// The rows that some spending went into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    pub source: UsageSource,
    pub depth: usize,
    pub is_base: bool,
    pub is_unattributed: bool,
}

/// Usage that is in the totals only until a better source shows itself, which may be in another process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Booking {
    rows: Rows,
    spend: Spend,
    tokens_cached: u64,
}

/// What only a real agent has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RealCounters {
    pub source: Option<UsageSource>,
    bookings: Vec<Booking>,
    /// All that its spans held, whether or not they are its source.
    pub in_spans: ModelUsage,
    /// By model.
    pub models: BTreeMap<u32, ModelUsage>,
    /// By the name of a tool.
    pub tools: BTreeMap<String, u64>,
    /// By agent: the tasks that it was seen to cause there.
    pub callees: BTreeMap<u32, u64>,
    /// Of the completed tasks whose every wait was seen.
    pub overhead: Latencies,
    /// Task-nanoseconds: of all its open tasks, and of those that waited for no model, tool or call.
    #[serde(with = "As::<DisplayFromStr>")]
    pub open_time: u128,
    #[serde(with = "As::<DisplayFromStr>")]
    pub idle_time: u128,
    /// Model calls that it made though no task of its was ever seen.
    pub unseen: u64,
}

impl RealCounters {
    pub fn book(&mut self, rows: Rows, spend: Spend, tokens_cached: u64) {
        match self.bookings.iter_mut().find(|booking| booking.rows == rows) {
            Some(booking) => {
                booking.spend += spend;
                booking.tokens_cached += tokens_cached;
            }
            None => self.bookings.push(Booking { rows, spend, tokens_cached }),
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.source = self.source.max(other.source);
        for booking in &other.bookings {
            self.book(booking.rows, booking.spend, booking.tokens_cached);
        }
        self.in_spans += other.in_spans;
        for (model, usage) in &other.models {
            *self.models.entry(*model).or_default() += *usage;
        }
        for (tool, calls) in &other.tools {
            *self.tools.entry(tool.clone()).or_default() += calls;
        }
        for (callee, tasks) in &other.callees {
            *self.callees.entry(*callee).or_default() += tasks;
        }
        self.overhead.merge(&other.overhead);
        self.open_time += other.open_time;
        self.idle_time += other.idle_time;
        self.unseen += other.unseen;
    }
}

impl Ledger {
    /// Takes out of the totals whatever came from a source that is not its agent's best.
    pub(super) fn keep_best_sources(&mut self) {
        for (&agent, real) in &mut self.real {
            let best = real.source;
            for Booking { rows, spend, tokens_cached } in
                real.bookings.extract_if(.., |one| Some(one.rows.source) < best)
            {
                let counters = self.agents.get_mut(agent as usize).into_iter().chain(self.depths.get_mut(rows.depth));
                for total in counters.map(|counters| &mut counters.spend).chain(rows.is_base.then_some(&mut self.base))
                {
                    total.take_back(spend);
                }
                let share = if rows.is_unattributed { &mut self.unattributed } else { &mut self.useful };
                *share = share.saturating_sub(spend.picos);
                self.tokens_cached = self.tokens_cached.saturating_sub(tokens_cached);
                // A source is superseded at the start of a run.
                let mut left = spend.picos;
                for interval in &mut self.timeline.intervals {
                    let taken = left.min(interval.picos);
                    (interval.picos, left) = (interval.picos - taken, left - taken);
                }
            }
        }
    }
}
