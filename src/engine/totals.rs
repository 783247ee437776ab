//! Closes a copy of the ledger: sets its window, and counts what is still open.

use super::{Engine, Sink, recorder::count_unfinished};
use crate::{
    base::units::Nanos,
    record::{Counters, Ledger, Queues},
    result::Arrivals,
    scenario::{AgentId, Load, Shape},
};

/// All that a run has measured up to one moment.
pub struct Totals {
    pub ledger: Ledger,
    pub elapsed: Nanos,
    pub arrivals: Arrivals,
    pub queues: Queues,
    /// Turns slot time into its share of the window. Orphans can hold slots past the window, so the share is taken
    /// over the whole time in which they were counted.
    slot_scale: f64,
}

impl Totals {
    /// Adds what [`Engine::agent_counters`] gave, for every agent.
    pub fn add_agents(&mut self, mut agents: Vec<Counters>) {
        for agent in &mut agents {
            agent.busy = (agent.busy as f64 * self.slot_scale) as i128;
        }
        self.ledger.agents = agents;
    }
}

impl<S: Sink> Engine<S> {
    /// The totals of a run that is over or, with `is_snapshot`, that goes on.
    pub fn totals(&self, now: Nanos, is_snapshot: bool) -> Totals {
        let is_cut_short = is_snapshot || self.is_halted() || self.is_waiting();
        let end = if is_cut_short { now.max(self.cx.now) } else { self.cx.progressed };
        let mut totals = self.totals_without_agents(end, is_cut_short);
        totals.add_agents(self.cx.plan.agent_ids().map(|agent| self.agent_counters(agent, end)).collect());
        self.count_open_requests(&mut totals.ledger, end);
        // What was spent by tasks that the run's end cut off is neither useful nor wasted.
        let is_pending = is_snapshot || self.is_halted() || !self.cx.has_load;
        for (agent, lineage, spent) in self.host.open_tasks().chain(self.external.open_tasks()) {
            count_unfinished(&mut totals.ledger, agent, lineage);
            totals.ledger.pending += if is_pending { u128::from(spent) } else { 0 };
        }
        totals
    }

    /// One agent's share of a snapshot. Slots that are still held count up to `end`.
    pub fn agent_counters(&self, agent: AgentId, end: Nanos) -> Counters {
        let mut counters = self.ledger().agents[agent as usize].clone();
        counters.busy += self.host.slots().busy(agent) as i128 * i128::from(self.slots_counted_until(end));
        counters
    }

    /// Everything but the agents' counters. Open requests and tasks aren't counted.
    pub fn totals_without_agents(&self, end: Nanos, is_cut_short: bool) -> Totals {
        let (recorder, load) = (&self.cx.recorder, self.load.status());
        let mut ledger = self.ledger().clone_without_agents();
        let plan_load = self.cx.plan.load.as_ref().filter(|_| load.is_local);
        let is_timed = load.ended.map_or(plan_load.is_some_and(|load| load.duration.is_some()), |ended| ended.by_time);
        let first = load.first_measured.map(|(_, due)| due);
        let arrivals =
            Arrivals { from_load: load.is_local, first, is_timed, completed_in_time: ledger.window.completions };
        let window = &mut ledger.window;
        window.is_timed = is_timed;
        if is_timed {
            (window.start, window.end) = (recorder.clip(0), load.ended.map_or(recorder.clip(end), |ended| ended.at));
        } else {
            window.start = first.unwrap_or(end);
            window.end = if load.in_flight > 0 && is_cut_short { end } else { load.last_end };
            window.completions = ledger.requests.completed;
        }
        ledger.backlog = load.ended.map_or(load.in_flight, |ended| ended.backlog);
        match plan_load.map(|load| &load.shape) {
            Some(Shape::Users(_)) => ledger.pace.users = self.load.users(),
            Some(Shape::Rate { burst, .. }) => {
                (ledger.pace.burst, ledger.pace.burst_gap) = (*burst, plan_load.and_then(Load::burst_gap));
            }
            _ => {}
        }
        let slots_from = if recorder.clip(0) > 0 { recorder.clip(0) } else { ledger.window.start };
        let slot_time = self.slots_counted_until(end).saturating_sub(slots_from);
        self.host.sizing.count(&self.cx.plan, &mut ledger, slots_from, self.slots_counted_until(end));
        let slot_scale = ledger.window.length() as f64 / slot_time.max(1) as f64;
        Totals { elapsed: end.max(ledger.window.end), ledger, arrivals, queues: self.load.queues(&self.cx), slot_scale }
    }

    fn slots_counted_until(&self, end: Nanos) -> Nanos {
        let timed_end = self.load.status().ended.filter(|ended| ended.by_time);
        self.cx.recorder.clip(timed_end.map_or(end, |ended| ended.at))
    }

    /// It goes by the load's own table, so that a request that was lost is in no outcome.
    fn count_open_requests(&self, ledger: &mut Ledger, end: Nanos) {
        let load = self.load.status();
        if !self.cx.has_load {
            ledger.requests.unfinished += load.in_flight;
        }
        let until = load.ended.map_or(end, |ended| ended.at);
        for (lineage, due) in self.load.open_requests() {
            if lineage.is_measured() {
                ledger.requests.unfinished += 1;
                ledger.timeline.at(due).lost += 1;
            }
            // A user whose request never ended was held up for as long as the others went on.
            if ledger.pace.users > 0 {
                ledger.pace.user_time += u128::from(until.saturating_sub(self.cx.recorder.clip(due)));
            }
        }
    }
}
