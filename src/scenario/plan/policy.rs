//! Language models, limits and faults.

use super::{Agent, AgentId, Break, Dist, Price};
use crate::base::{
    random::{Key, Purpose},
    units::Nanos,
};

/// A language model. Its limits are shared by every agent that uses it.
#[derive(Debug)]
pub struct Model {
    pub name: String,
    /// Without one, the agent's own price applies.
    pub price: Option<Price>,
    pub first_token: Dist,
    /// Nanoseconds for each output token.
    pub token_time: f64,
    pub requests: Option<RateLimit>,
    pub tokens: Option<RateLimit>,
    /// Over a limit, reject the task with a Retry-After instead of making it wait.
    pub rejects: bool,
}

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub per_s: f64,
    pub burst: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct ColdStart {
    pub time: Nanos,
    /// A replica that has had nothing to do for this long is cold again.
    pub idle: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    /// Failures in a row that open it.
    pub failures: u32,
    /// How long it stays open before one try is let through.
    pub cooldown: Nanos,
}

/// Something that goes wrong with an agent for a stretch of the run.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub agent: AgentId,
    /// It hits the replicas numbered below this.
    pub replicas: u32,
    pub from: Nanos,
    pub to: Nanos,
    pub effect: FaultEffect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultEffect {
    /// This share of new tasks gets an HTTP 500.
    Errors(f64),
    /// Its own work takes this many times as long. Infinity freezes it.
    Slowdown(f64),
}

impl super::Agent {
    fn faults_at(&self, replica: u32, time: Nanos) -> impl Iterator<Item = (usize, &Fault)> {
        self.faults
            .iter()
            .enumerate()
            .filter(move |(_, fault)| replica < fault.replicas && (fault.from..fault.to).contains(&time))
    }

    /// How a task that arrives now is refused, if it is.
    pub fn fault(&self, replica: u32, now: Nanos, task: Key) -> Option<Break> {
        let strikes = |(index, fault): (usize, &Fault)| matches!(fault.effect, FaultEffect::Errors(share) if task.to(Purpose::Fault).at(index as u64).unit() < share);
        self.faults_at(replica, now).any(strikes).then_some(Break::Error)
    }

    /// When work that starts at `start`, and would take `time` at full speed, ends.
    #[inline]
    pub fn finish(&self, replica: u32, start: Nanos, time: Nanos) -> Nanos {
        if self.faults.is_empty() && self.time_scale == 1.0 {
            start.saturating_add(time)
        } else {
            self.finish_slowed(replica, start, time)
        }
    }

    fn finish_slowed(&self, replica: u32, mut at: Nanos, time: Nanos) -> Nanos {
        let mut left = time as f64 * self.time_scale;
        while at < Nanos::MAX {
            let slowdowns = self.faults_at(replica, at).filter_map(|(_, fault)| {
                if let FaultEffect::Slowdown(factor) = fault.effect { Some(factor) } else { None }
            });
            let factor: f64 = slowdowns.product();
            let change = self
                .faults
                .iter()
                .flat_map(|fault| [fault.from, fault.to])
                .filter(|&edge| edge > at)
                .min()
                .unwrap_or(Nanos::MAX);
            let possible = (change - at) as f64 / factor;
            if factor.is_finite() && left <= possible {
                return at.saturating_add((left * factor).round() as Nanos);
            }
            (left, at) = (left - possible, change);
        }
        at
    }
}

impl Agent {
    /// When a call to a real agent may go on, as a freeze holds it. `None` if an outage or an error stops it.
    pub fn fault_hold_until(&self, now: Nanos, task: Key) -> Option<Nanos> {
        self.fault(0, now, task).is_none().then(|| self.finish(0, now, 0))
    }
}
