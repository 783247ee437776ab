//! A fleet in several processes. Each mock is in one *part*, and the load's shards and the other parts call it
//! as the fleet's own callers would: lineage goes down and cost comes up.
//!
//! ```text
//!  shard ── hello ──▶ part   who hosts what; the same scenario?
//!        ── join ───▶        the first shard's time zero becomes the part's
//!        ── beat ───▶        spending for the budget, and whether anything still moves
//!        ── leave ──▶        after the last one the part ends
//! ```
//!
//! No time is compared across two clocks: a deadline crosses as the time that is left, and a receipt with its age.

mod directory;
mod host;
mod liaison;
mod visit;

use std::sync::OnceLock;

use hyper::{
    HeaderMap,
    header::{HeaderName, HeaderValue},
};

pub use self::{
    directory::{Directory, PartPools, find_others},
    host::Host,
    liaison::{join, keep_in_touch, leave},
    visit::FLEET_PATH,
};
use super::{Options, hub::Hub, terms};
use crate::{
    a2a::Request,
    base::{diagnostic::Diagnostic, units::Nanos},
    scenario::{AgentId, Plan, fingerprint},
};

/// The environment variable with a secret that a run's processes share.
pub const TOKEN_VARIABLE: &str = "HOPMETER_FLEET_TOKEN";
const PASS: HeaderName = HeaderName::from_static("hopmeter-fleet");
/// The caller's clock.
const CLOCK: HeaderName = HeaderName::from_static("hopmeter-clock");

/// This process's place among the run's.
#[derive(Default)]
pub struct Parts {
    /// Of the scenario. Empty in a process that runs alone.
    pub fingerprint: String,
    /// Proves that a caller has the scenario and the token.
    key: String,
    /// If this process is a part.
    pub host: Option<Host>,
    /// The other processes that host mocks, once they have answered.
    pub others: OnceLock<Directory>,
    /// By agent: whether another process hosts it. Empty if none does.
    elsewhere: Vec<bool>,
    has_deadlines: bool,
}

impl Parts {
    pub fn new(plan: &Plan, options: &Options) -> Result<Self, Diagnostic> {
        let split = &options.split;
        if !split.is_piece() {
            return Ok(Self::default());
        }
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        let hosted = split.part.as_deref().map(|names| plan.mocks_named(names)).transpose()?;
        let host = hosted.map(|agents| Host::new(plan, agents, split, !token.trim().is_empty())).transpose()?;
        if host.is_none() {
            plan.check_shard(split.shard.unwrap_or_default(), !split.fleet.is_empty())?;
            if !split.fleet.is_empty() {
                plan.check_load_of_fleet()?;
            }
        }
        let is_elsewhere = |agent| match &host {
            Some(host) => !host.hosts(agent),
            None => !split.fleet.is_empty(),
        };
        let elsewhere = plan.agent_ids().map(|id| plan.agent(id).remote.is_none() && is_elsewhere(id)).collect();
        let scenario = plan.fingerprint();
        Ok(Self {
            key: fingerprint(&(&scenario, token.trim())),
            fingerprint: scenario,
            host,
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
    fn pass(&self, part: &str) -> HeaderValue {
        HeaderValue::try_from(fingerprint(&(&self.key, part))).expect("hexadecimal fits in a header")
    }
}

impl Hub {
    pub fn serves_named(&self, name: &str) -> bool {
        self.site.agent_named(name).is_some_and(|agent| self.parts.serves(agent))
    }

    /// Marks a call as the fleet's own, if it goes to another process's mock.
    #[inline]
    pub fn show_pass(&self, agent: AgentId, headers: &mut HeaderMap) {
        if let Some(part) = self.parts.others.get().and_then(|others| others.host_of(agent)) {
            headers.insert(PASS, part.pass.clone());
            if self.parts.has_deadlines {
                headers.insert(CLOCK, self.now().into());
            }
        }
    }

    /// What a receipt says of a turn that ended at `at`. A part gives how long ago that was.
    #[inline]
    pub fn receipt_time(&self, at: Nanos) -> Nanos {
        if self.parts.host.is_some() { self.now().saturating_sub(at) } else { at }
    }

    /// Undoes the [`Self::receipt_time`] of the agent's process.
    #[inline]
    pub fn read_receipt_time(&self, agent: AgentId, time: Nanos) -> Nanos {
        if self.parts.host.is_some() || !self.parts.serves(agent) { self.now().saturating_sub(time) } else { time }
    }
}

/// Puts the deadline of a call from another process on this one's clock.
pub fn adopt_deadline(hub: &Hub, headers: &HeaderMap, request: &mut Request) {
    let theirs = headers.get(CLOCK).and_then(|clock| clock.to_str().ok()?.parse().ok());
    if let (Some(theirs), Request::Send(send) | Request::Stream(send)) = (theirs, request) {
        terms::move_deadline(&mut send.message.metadata, theirs, hub.now());
    }
}
