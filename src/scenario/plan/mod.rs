//! A checked scenario, ready to run: names have become indexes, and steps a flat program.

mod access;
mod agent;
mod call;
mod dist;
mod faults;
mod filler;
mod fingerprint;
mod load;
mod model;
mod placement;
mod policy;
mod price;
mod program;
mod sizing;
mod turns;

use std::borrow::Cow;

pub use access::*;
pub use agent::*;
pub use call::*;
pub use dist::*;
pub use faults::*;
pub use filler::{filler, filler_word};
pub use fingerprint::fingerprint;
pub use load::*;
pub use model::*;
pub use policy::*;
pub use price::Price;
pub use program::*;
pub use sizing::*;
pub use turns::Turns;

use crate::{
    base::random::Key,
    result::{RowNames, Threshold},
};

/// An index into [`Plan::agents`].
pub type AgentId = u32;
/// An index into [`Plan::calls`].
pub type CallId = u32;
/// An index into [`Plan::ops`].
pub type Pc = u32;

/// A checked scenario.
#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub max_hops: u16,
    pub agents: Vec<Agent>,
    /// The programs of all agents, end to end.
    pub ops: Vec<Op>,
    pub calls: Vec<Call>,
    pub tools: Vec<Tool>,
    pub models: Vec<Model>,
    pub load: Option<Load>,
    pub thresholds: Vec<Threshold>,
    /// Stop as soon as a threshold has clearly failed.
    pub stop_early: bool,
    pub server: Server,
    /// The scenario as written, less anything that could be a secret.
    pub source: serde_json::Value,
}

/// The rows that a result can have.
pub fn row_names<'a>(
    agents: &'a [Agent],
    models: &'a [Model],
    tools: impl Iterator<Item = &'a Tool> + Clone,
) -> RowNames<'a> {
    RowNames {
        agents: agents.iter().map(|agent| agent.name.as_str()).collect(),
        models: models.iter().map(|model| model.name.as_str()).collect(),
        has_tapped_tools: tools.clone().any(|tool| tool.upstream.is_some()),
        tools: tools.map(|tool| tool.name.as_str()).collect(),
    }
}

impl Plan {
    #[inline]
    pub fn agent(&self, id: AgentId) -> &Agent {
        &self.agents[id as usize]
    }

    #[inline]
    pub fn call(&self, id: CallId) -> &Call {
        &self.calls[id as usize]
    }

    #[inline]
    pub fn op(&self, pc: Pc) -> &Op {
        &self.ops[pc as usize]
    }

    /// The text that a call sends for a request. `key` is the attempt's, and `salt` changes the words of filler.
    pub fn message_text(&self, call: CallId, request: u64, key: Key, salt: u64) -> Cow<'_, str> {
        let traced = self.load.as_ref().map_or(0, |load| load.trace_row(request).tokens_in);
        self.call(call).content.text(request, key, traced.into(), salt)
    }

    /// About how many bytes a request of the load sends, where that is known without a draw. Otherwise it is 0.
    pub fn message_size(&self, request: u64) -> u64 {
        let Some(load) = &self.load else { return 0 };
        match &self.call(load.call).content {
            Content::Texts(texts) => texts[(request % texts.len() as u64) as usize].len() as u64,
            Content::Traced => u64::from(load.trace_row(request).tokens_in) * BYTES_PER_TOKEN,
            Content::Filler(_) | Content::Parts(_) => 0,
        }
    }

    /// Whether the load's requests ask for different things, or of different agents.
    pub fn has_varied_load(&self) -> bool {
        self.load.as_ref().is_some_and(|load| {
            load.targets.items().len() > 1
                || matches!(&self.call(load.call).content, Content::Texts(texts) if texts.len() > 1)
        })
    }

    pub fn agent_ids(&self) -> std::ops::Range<AgentId> {
        0..self.agents.len() as AgentId
    }

    /// The agent that the root address serves: the load's first target, or the only agent.
    pub fn root_agent(&self) -> Option<AgentId> {
        let only = || self.agents.get(1..)?.iter().all(|agent| agent.layer > 1).then_some(0);
        self.load.as_ref().map(|load| load.targets.items()[0]).or_else(only)
    }

    /// Mock agents, counting every replica.
    pub fn replicas(&self) -> u64 {
        self.agents.iter().map(|agent| u64::from(agent.replicas)).sum()
    }
}
