//! An agent's capacity, prices and programs.

use std::sync::Arc;

use regex::Regex;

use super::{AgentId, Autoscale, ColdStart, Command, Dist, Faults, Pc, Price, RateLimit, Remote, Serving, Target};
use crate::base::units::{Nanos, Picos};

#[derive(Clone, Debug)]
pub struct Agent {
    pub name: String,
    /// From 1.
    pub layer: u32,
    pub next_layer: Option<AgentId>,
    pub program: Program,
    pub rules: Arc<[Rule]>,
    /// The most that it can have.
    pub replicas: u32,
    pub autoscale: Option<Autoscale>,
    /// Of one replica, as is the price of an hour.
    pub cores: f64,
    pub hour: Picos,
    pub slots: Option<u32>,
    pub queue: Option<u32>,
    pub hold_slot: bool,
    pub balance: Balance,
    pub network: Dist,
    /// `None` for a mock means free, and for a real agent unknown.
    pub price: Option<Price>,
    pub rate_limit: Option<RateLimit>,
    pub cold_start: Option<ColdStart>,
    /// How long it remembers a completed message's id.
    pub dedupe: Option<Nanos>,
    pub faults: Faults,
    /// Multiplies the time of its own steps, to ask what a faster agent would change.
    pub time_scale: f64,
    pub remote: Option<Arc<Remote>>,
    /// The program that starts a real agent.
    pub command: Option<Arc<Command>>,
    pub serving: Arc<Serving>,
}

/// A list of steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub start: Pc,
    /// It may answer with a lone Message, so it shows no Task until it has to.
    pub may_send_message: bool,
}

#[derive(Debug)]
pub struct Rule {
    pub text: Option<Regex>,
    pub message_id: Option<Regex>,
    /// Also match answers to the task's own interrupts, and start these steps afresh.
    pub follow_ups: bool,
    pub program: Program,
}

impl Agent {
    /// The steps of the first rule that a message matches.
    pub fn rule_for(&self, text: &str, message_id: &str, follow_up: bool) -> Option<Program> {
        let fits = |pattern: &Option<Regex>, value| pattern.as_ref().is_none_or(|pattern| pattern.is_match(value));
        let applies = |rule: &&Rule| rule.follow_ups || !follow_up;
        let found =
            self.rules.iter().filter(applies).find(|rule| fits(&rule.text, text) && fits(&rule.message_id, message_id));
        found.map(|rule| rule.program)
    }

    #[inline]
    pub fn resolve(&self, target: Target) -> Option<AgentId> {
        match target {
            Target::Agent(agent) => Some(agent),
            Target::Next => self.next_layer,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balance {
    RoundRobin,
    Random,
    LeastLoaded,
    TwoChoices,
    Sticky,
}
