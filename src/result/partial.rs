//! What a result says when it is one of several processes', and when it was merged from such results.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Bill, Multipliers, RunResult};
use crate::base::shard::Shard;

/// What `merge` needs of a shard of the load, or of a part of the fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartialResult {
    /// No two processes share it.
    pub id: String,
    /// Of the scenario and its data files.
    pub fingerprint: String,
    /// When its clock started, in microseconds of Unix time. `None` for a part that was never called.
    pub start_unix_us: Option<u64>,
    pub role: Role,
    pub thresholds: Vec<String>,
    /// Its exact totals, in a form that only `merge` reads.
    #[serde(rename = "books")]
    pub totals: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Load {
        shard: Shard,
        /// How long after `--start-at` it started, if it was given one.
        late_s: Option<f64>,
        /// The parts that it called. With none, it hosted the mocks itself.
        fleet: Vec<PartLabel>,
    },
    Part {
        agents: Vec<String>,
        served: Vec<ShardLabel>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartLabel {
    pub id: String,
    pub agents: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShardLabel {
    pub id: String,
    pub shard: Shard,
}

/// What went into a merged result, and what didn't.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Merged {
    /// How many the load was split into, missing ones too.
    pub shards: u32,
    /// How many parts of a fleet were merged.
    pub parts: usize,
    pub missing_shards: Vec<u32>,
    /// Those whose part's result is missing.
    pub missing_agents: Vec<String>,
    /// From the first shard's start to the last one's.
    pub start_spread_s: f64,
}

/// What `merge` needs of a shard of a sweep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartialSweep {
    pub fingerprint: String,
    pub shard: Shard,
    /// In the whole sweep.
    pub variants: usize,
    /// The slots of each of its own variants, which decide between equally cheap ones.
    pub sizes: Vec<u64>,
}

impl Bill {
    fn make_lower_bound(&mut self) {
        (self.usd_partial, self.tokens_partial) = (true, true);
        self.usd = self.usd.filter(|usd| *usd > 0.0);
        if self.tokens_in == Some(0) && self.tokens_out == Some(0) {
            (self.tokens_in, self.tokens_out) = (None, None);
        }
    }
}

impl RunResult {
    /// Says that more was spent than it counts.
    pub fn make_totals_lower_bounds(&mut self) {
        self.cost.bill.make_lower_bound();
        for depth in &mut self.depths {
            depth.row.bill.make_lower_bound();
        }
    }

    /// For a result that doesn't count both the requests and all the tasks that they caused: what compares the
    /// two is unknown, and so are the agents that were `counted_elsewhere`.
    pub fn leave_out(&mut self, counted_elsewhere: impl Fn(&str) -> bool) {
        self.make_totals_lower_bounds();
        self.agents.retain(|name, _| !counted_elsewhere(name));
        self.models.retain(|_, model| model.counts.attempts > 0);
        self.tools.retain(|_, tool| tool.calls > 0);
        (self.cost.usd_per_completed, self.cost.wasted_usd, self.cost.unattributed_usd) = (None, None, None);
        (self.cost.compute_usd, self.cost.total_usd, self.cost.usd_per_month) = (None, None, None);
        self.multipliers = Multipliers::default();
        self.throughput_per_s = self.throughput_per_s.filter(|_| self.requests.offered > 0);
        for depth in &mut self.depths {
            (depth.calls_multiplier, depth.cost_multiplier, depth.tokens_multiplier) = (None, None, None);
        }
    }
}
