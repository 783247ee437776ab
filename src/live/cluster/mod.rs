//! A fleet in several processes. Each mock is in one *node*, which users know as a part. The load's shards and the other nodes call it
//! as the fleet's own callers would: lineage goes down and cost comes up.
//!
//! ```text
//!  shard ── hello ──▶ node   who hosts what; the same scenario?
//!        ── join ───▶        the first shard's time zero becomes the part's
//!        ── heartbeat ─▶     spending for the budget, and whether anything still moves
//!        ── leave ──▶        after the last one the part ends
//! ```
//!
//! No time is compared across two clocks: a deadline crosses as the time that is left, and a receipt with its age.

mod control;
mod control_client;
mod directory;
mod node;
mod split;

use std::sync::OnceLock;

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};

pub use self::{
    control::FLEET_PATH,
    control_client::{join, leave, send_heartbeats},
    directory::{Directory, NodePools, find_others},
    node::NodeServer,
    split::Split,
};
use super::{Options, shared::Shared};
use crate::{
    a2a::Request,
    base::{diagnostic::Diagnostic, units::Nanos},
    protocol::metadata,
    scenario::{AgentId, Plan, fingerprint},
};

/// The environment variable with a secret that a run's processes share.
pub const TOKEN_VARIABLE: &str = "HOPMETER_FLEET_TOKEN";
const PASS: HeaderName = HeaderName::from_static("hopmeter-fleet");
/// The caller's clock.
const CLOCK: HeaderName = HeaderName::from_static("hopmeter-clock");

/// This process's place among the run's.
#[derive(Default)]
pub struct Cluster {
    /// Of the scenario. Empty in a process that runs alone.
    pub fingerprint: String,
    /// Proves that a caller has the scenario and the token.
    key: String,
    /// If this process is a part.
    pub node: Option<NodeServer>,
    /// The other processes that host mocks, once they have answered.
    pub others: OnceLock<Directory>,
    /// By agent: whether another process hosts it. Empty if none does.
    elsewhere: Vec<bool>,
    has_deadlines: bool,
}

impl Cluster {
    pub fn new(plan: &Plan, options: &Options) -> Result<Self, Diagnostic> {
        let split = &options.split;
        if !split.is_piece() {
            return Ok(Self::default());
        }
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        let hosted = split.part.as_deref().map(|names| plan.mocks_named(names)).transpose()?;
        let node = hosted.map(|agents| NodeServer::new(plan, agents, split, !token.trim().is_empty())).transpose()?;
        if node.is_none() {
            plan.check_shard(split.shard.unwrap_or_default(), !split.fleet.is_empty())?;
            if !split.fleet.is_empty() {
                plan.check_load_of_fleet()?;
            }
        }
        let is_elsewhere = |agent| match &node {
            Some(node) => !node.hosts(agent),
            None => !split.fleet.is_empty(),
        };
        let elsewhere = plan.agent_ids().map(|id| plan.agent(id).remote.is_none() && is_elsewhere(id)).collect();
        let scenario = plan.fingerprint();
        Ok(Self {
            key: fingerprint(&(&scenario, token.trim())),
            fingerprint: scenario,
            node,
            others: OnceLock::new(),
            elsewhere,
            has_deadlines: plan.calls.iter().any(|call| call.deadline.is_some()),
        })
    }

    /// Whether the agent, or its tap, is on this process's port.
    #[inline]
    pub fn serves(&self, agent: AgentId) -> bool {
        self.elsewhere.get(agent as usize) != Some(&true)
    }

    /// What a call to one part shows. It names that process, so that a second one behind the same address,
    /// which would double the slots, takes no calls.
    fn pass(&self, node: &str) -> HeaderValue {
        HeaderValue::try_from(fingerprint(&(&self.key, node))).expect("hexadecimal fits in a header")
    }
}

impl Shared {
    pub fn serves_named(&self, name: &str) -> bool {
        self.server.agent_named(name).is_some_and(|agent| self.cluster.serves(agent))
    }

    /// Marks a call as the fleet's own, if it goes to another process's mock.
    #[inline]
    pub fn add_cluster_auth(&self, agent: AgentId, headers: &mut HeaderMap) {
        if let Some(node) = self.cluster.others.get().and_then(|others| others.host_of(agent)) {
            headers.insert(PASS, node.pass.clone());
            if self.cluster.has_deadlines {
                headers.insert(CLOCK, self.now().into());
            }
        }
    }

    /// Puts the time of a receipt on our clock. A node gives how long ago the turn ended.
    #[inline]
    pub fn read_receipt_time(&self, agent: AgentId, time: Nanos) -> Nanos {
        if self.cluster.node.is_some() || !self.cluster.serves(agent) { self.now().saturating_sub(time) } else { time }
    }
}

/// Puts the deadline of a call from another process on this one's clock.
pub fn adopt_deadline(shared: &Shared, headers: &HeaderMap, request: &mut Request) {
    let theirs = headers.get(CLOCK).and_then(|clock| clock.to_str().ok()?.parse().ok());
    if let (Some(theirs), Request::Send(send) | Request::Stream(send)) = (theirs, request) {
        metadata::move_deadline(&mut send.message.metadata, theirs, shared.now());
    }
}
