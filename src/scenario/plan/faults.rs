//! What goes wrong with an agent, a model or a tool for a stretch of the run.

use super::{Agent, Plan};
use crate::base::{
    random::{Key, Purpose},
    units::Nanos,
};

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// It hits the replicas numbered below this.
    pub replicas: u32,
    pub from: Nanos,
    pub to: Nanos,
    pub effect: FaultEffect,
    /// The HTTP status of a model's or a tool's errors, if the scenario gives one.
    pub status: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultEffect {
    /// This share of new tasks or calls gets an error.
    Errors(f64),
    /// Its own work takes this many times as long. Infinity freezes it.
    Slowdown(f64),
}

/// Those of one agent, model or tool. The last two have only replica 0.
#[derive(Clone, Debug, Default)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn at(&self, replica: u32, time: Nanos) -> impl Iterator<Item = (usize, &Fault)> {
        let applies = move |fault: &Fault| replica < fault.replicas && (fault.from..fault.to).contains(&time);
        self.0.iter().enumerate().filter(move |(_, fault)| applies(fault))
    }

    /// The fault that gives an error to the task or call with this key, if it arrives now.
    pub fn error(&self, replica: u32, now: Nanos, key: Key) -> Option<&Fault> {
        let strikes = |(index, fault): &(usize, &Fault)| match fault.effect {
            FaultEffect::Errors(share) => key.to(Purpose::Fault).at(*index as u64).unit() < share,
            FaultEffect::Slowdown(_) => false,
        };
        self.at(replica, now).find(strikes).map(|(_, fault)| fault)
    }

    /// When work that starts at `start`, and would take `time` at full speed, ends.
    #[inline]
    pub fn finish(&self, replica: u32, start: Nanos, time: Nanos) -> Nanos {
        if self.is_empty() { start.saturating_add(time) } else { self.finish_slowed(replica, start, time) }
    }

    /// How many times as long work takes at a time, and when that may next change.
    fn slowdown(&self, replica: u32, at: Nanos) -> (f64, Nanos) {
        let slowdowns = self.at(replica, at).filter_map(|(_, fault)| {
            if let FaultEffect::Slowdown(factor) = fault.effect { Some(factor) } else { None }
        });
        let edges = self.0.iter().flat_map(|fault| [fault.from, fault.to]);
        (slowdowns.product(), edges.filter(|&edge| edge > at).min().unwrap_or(Nanos::MAX))
    }

    fn finish_slowed(&self, replica: u32, mut at: Nanos, time: Nanos) -> Nanos {
        let mut left = time as f64;
        while at < Nanos::MAX {
            let (factor, change) = self.slowdown(replica, at);
            let possible = (change - at) as f64 / factor;
            if factor.is_finite() && left <= possible {
                return at.saturating_add((left * factor).round() as Nanos);
            }
            (left, at) = (left - possible, change);
        }
        at
    }

    /// How long the work that is done between two times would take at full speed.
    pub fn work_done(&self, replica: u32, mut at: Nanos, until: Nanos) -> f64 {
        let mut done = 0.0;
        while at < until {
            let (factor, change) = self.slowdown(replica, at);
            done += (change.min(until) - at) as f64 / factor;
            at = change;
        }
        done
    }
}

impl Agent {
    /// When work that starts at `start`, and would take `time` at full speed, ends.
    #[inline]
    pub fn finish(&self, replica: u32, start: Nanos, time: Nanos) -> Nanos {
        let time = if self.time_scale == 1.0 { time } else { (time as f64 * self.time_scale).round() as Nanos };
        self.faults.finish(replica, start, time)
    }

    /// When a call to a real agent may go on, as a freeze holds it. `None` if an outage or an error stops it.
    pub fn fault_hold_until(&self, now: Nanos, task: Key) -> Option<Nanos> {
        self.faults.error(0, now, task).is_none().then(|| self.finish(0, now, 0))
    }
}

impl Plan {
    pub fn all_faults_mut(&mut self) -> impl Iterator<Item = &mut Faults> {
        let of_agents = self.agents.iter_mut().map(|agent| &mut agent.faults);
        let of_models = self.models.iter_mut().map(|model| &mut model.faults);
        of_agents.chain(of_models).chain(self.tools.iter_mut().map(|tool| &mut tool.faults))
    }

    /// Each fault, with the name of what it hits and how many replicas that has.
    pub fn faults(&self) -> impl Iterator<Item = (&str, u32, &Fault)> {
        let of_agents = self.agents.iter().map(|agent| (&agent.name, agent.replicas, &agent.faults));
        let of_models = self.models.iter().map(|model| (&model.name, 1, &model.faults));
        let all = of_agents.chain(of_models).chain(self.tools.iter().map(|tool| (&tool.name, 1, &tool.faults)));
        all.flat_map(|(name, replicas, faults)| faults.0.iter().map(move |fault| (name.as_str(), replicas, fault)))
    }
}
