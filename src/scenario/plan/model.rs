//! Language models and tools: what steps use, and what real agents find on hopmeter's port.

use std::path::PathBuf;

use regex::Regex;
use serde_json::{Map, Value};
use url::Url;

use super::{AgentId, Budget, Dist, Faults, ModelServer, Plan, Price, RateLimit};
use crate::base::{
    random::{Key, Purpose},
    units::{Nanos, Picos},
};

/// An index into [`Plan::models`].
pub type ModelId = u32;
/// An index into [`Plan::tools`].
pub type ToolId = u32;

/// The table that takes the calls which no other does.
pub const DEFAULT_MODEL: &str = "default";

/// Its limits are shared by every agent that uses it.
#[derive(Debug)]
pub struct Model {
    pub name: String,
    /// Other names that calls may ask for it by.
    pub pattern: Option<Regex>,
    /// Without one, the agent's own price applies.
    pub price: Option<Price>,
    pub first_token: Dist,
    /// Nanoseconds for each output token.
    pub token_time: f64,
    /// It takes the place of those two times.
    pub server: Option<ModelServer>,
    pub tokens_in: Option<Dist>,
    pub tokens_out: Option<Dist>,
    /// The share of each prompt that is cached, whatever has been read before.
    pub cached: Option<f64>,
    pub cache_ttl: Nanos,
    pub requests: Option<RateLimit>,
    pub tokens: Option<RateLimit>,
    /// Over a limit, a step ends its task with a Retry-After instead of waiting.
    pub rejects: bool,
    pub faults: Faults,
    /// What real agents' calls may spend on it.
    pub budget: Budget,
    pub tool_rounds: u32,
    pub rules: Vec<ModelRule>,
    pub upstream: Option<Upstream>,
}

/// The real server behind a model's or a tool's tap.
#[derive(Clone, Debug)]
pub struct Upstream {
    pub url: Url,
    pub ca: Option<PathBuf>,
}

/// What a mock model does for some calls.
#[derive(Debug)]
pub struct ModelRule {
    pub agent: Option<AgentId>,
    pub text: Option<Regex>,
    pub tool: Option<String>,
    pub arguments: Map<String, Value>,
    pub reply: Option<String>,
}

impl Model {
    /// The time to the first token, and from there to the last.
    #[inline(never)]
    pub fn times(&self, key: Key, tokens_out: u64) -> (Nanos, Nanos) {
        (self.first_token.time(key.to(Purpose::Gap)), (tokens_out as f64 * self.token_time) as Nanos)
    }
}

#[derive(Debug, Default)]
pub struct Tool {
    pub name: String,
    /// It has a table, and so is served. Other tools are only named by steps.
    pub is_served: bool,
    pub work: Dist,
    pub price: Picos,
    pub reply: Option<String>,
    pub description: Option<String>,
    pub schema: Option<Value>,
    pub faults: Faults,
    pub upstream: Option<Upstream>,
}

impl Plan {
    #[inline]
    pub fn model(&self, id: ModelId) -> &Model {
        &self.models[id as usize]
    }

    #[inline]
    pub fn tool(&self, id: ToolId) -> &Tool {
        &self.tools[id as usize]
    }

    /// The table for a call that asks for this model.
    pub fn model_for(&self, asked: &str) -> Option<ModelId> {
        let named = |name: &str| self.models.iter().position(|model| model.name == name);
        let matches = |model: &Model| model.pattern.as_ref().is_some_and(|pattern| pattern.is_match(asked));
        let found = named(asked).or_else(|| self.models.iter().position(matches)).or_else(|| named(DEFAULT_MODEL));
        found.map(|place| place as ModelId)
    }

    /// What a real agent pays for a model, if the scenario says. An agent's fee for a task is no part of that.
    pub fn stated_price(&self, model: Option<ModelId>, agent: Option<AgentId>) -> Option<Price> {
        let of_agent = || self.agent(agent?).price.filter(Price::counts_tokens).map(|price| Price { task: 0, ..price });
        model.and_then(|model| self.model(model).price).or_else(of_agent)
    }

    /// Whether a run may spend money: it has a real agent, or a tap on a real model or tool.
    pub fn is_paid(&self) -> bool {
        self.agents.iter().any(|agent| agent.remote.is_some())
            || self.models.iter().any(|model| model.upstream.is_some())
            || self.tools.iter().any(|tool| tool.upstream.is_some())
    }
}
