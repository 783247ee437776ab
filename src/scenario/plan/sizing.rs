//! What a deployment runs on: self-hosted models, and replicas that come and go.

use super::{Action, AgentId, Plan};
use crate::base::units::{Nanos, Picos};

/// A self-hosted model with continuous batching.
#[derive(Clone, Copy, Debug)]
pub struct ModelServer {
    /// The most that it can have.
    pub replicas: u32,
    pub batch: u32,
    pub step: Nanos,
    pub per_sequence: Nanos,
    pub per_prompt_token: Nanos,
    pub hour: Picos,
    pub autoscale: Option<Autoscale>,
}

impl ModelServer {
    /// The nanoseconds between two tokens of each call, with this many running on a replica.
    pub fn token_time(&self, running: f64) -> f64 {
        self.step as f64 + self.per_sequence as f64 * running
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Autoscale {
    pub min: u32,
    pub max: u32,
    /// The replicas that are ready when the run begins.
    pub first: u32,
    pub target: f64,
    pub every: Nanos,
    pub startup: Nanos,
}

impl Plan {
    /// Whether any of an agent's steps takes processor time.
    pub fn uses_cores(&self, agent: AgentId) -> bool {
        self.actions_of(agent).any(|action| matches!(action, Action::Cpu(_)))
    }

    /// Whether any replica has a price.
    pub fn has_hourly_price(&self) -> bool {
        self.agents.iter().any(|agent| agent.hour > 0)
            || self.models.iter().any(|model| model.server.is_some_and(|server| server.hour > 0))
    }
}
