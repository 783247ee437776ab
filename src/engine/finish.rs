//! Closes the ledger, and makes a run's result of it.

use super::{Engine, Sink};
use crate::{
    base::{
        text::{counted, percent},
        units::{Nanos, seconds},
    },
    record::Ledger,
    result::{AgentLabel, FaultRow, Generator, Heading, Mode, RunResult},
    scenario::{Agent, Fault, FaultEffect, Shape},
};

fn fault_row(agent: &Agent, fault: &Fault) -> FaultRow {
    let effect = match fault.effect {
        FaultEffect::Errors(1.0) => "outage".to_owned(),
        FaultEffect::Errors(share) => format!("{} errors", percent(share)),
        FaultEffect::Slowdown(f64::INFINITY) => "frozen".to_owned(),
        FaultEffect::Slowdown(factor) => format!("{factor}× slower"),
    };
    let what = if fault.replicas < agent.replicas {
        format!("{effect} on {}", counted(fault.replicas.into(), "replica"))
    } else {
        effect
    };
    FaultRow {
        agent: agent.name.clone(),
        what,
        from_s: seconds(fault.from),
        to_s: (fault.to < Nanos::MAX).then(|| seconds(fault.to)),
    }
}

impl<S: Sink> Engine<S> {
    /// The result as of `now`, with whatever is still open counted as unfinished. Thresholds aren't judged.
    pub fn finish(&mut self, now: Nanos, with_histograms: bool) -> RunResult {
        let (ledger, heading) = self.close_ledger(now, true);
        let generator =
            (S::MODE == Mode::Live && self.load.first_measured.is_some()).then(|| Generator::paced(&ledger));
        let mut result = ledger.summarize(&Heading { with_histograms, ..heading }, self.final_queues());
        result.generator = generator;
        // A load that is still paused waits for requests that will never end.
        result.stopped = self.stop.clone().or_else(|| self.load.is_paused().then(|| self.budget_stop()));
        result.scenario = self.plan.source.clone();
        result.explanation = self.tracer.take().map(|tracer| tracer.finish((result.elapsed_s * 1e9) as Nanos));
        result.faults = self
            .plan
            .agents
            .iter()
            .flat_map(|agent| agent.faults.iter().map(|fault| fault_row(agent, fault)))
            .collect();
        if !self.halted {
            result.notes.extend(self.note_unfinished());
        }
        result.notes.extend(self.note_real_tasks(&result));
        result.notes.extend(self.note_pauses());
        if self.load.issued > 0 && result.requests.offered == 0 {
            result.notes.push(format!(
                "Nothing was measured: all {} arrived during the warm-up.",
                counted(self.load.issued, "request")
            ));
        }
        if result.attempts.turn_limits > 0 {
            let attempts = counted(result.attempts.turn_limits, "attempt");
            result.notes.push(format!(
                "{attempts} hit the turn limit (`max_turns`) while the agent was still asking questions."
            ));
        }
        let too_deep = self.ledger.depths.get(usize::from(self.plan.max_hops) + 1).map_or(0, |depth| depth.tasks);
        if too_deep > 0 {
            result.notes.push(format!(
                "{} went deeper than `max_hops` ({}) and were rejected.",
                counted(too_deep, "task"),
                self.plan.max_hops
            ));
        }
        result
    }

    /// The figures so far, with no histograms: cheap enough to take every few seconds.
    pub fn snapshot(&self, now: Nanos) -> RunResult {
        let (ledger, heading) = self.close_ledger(now, false);
        ledger.summarize(&heading, self.final_queues())
    }

    fn close_pace(&self, ledger: &mut Ledger, end: Nanos) {
        match self.plan.load.as_ref().filter(|_| self.load.is_started()).map(|load| &load.shape) {
            Some(Shape::Users(_)) => {
                ledger.pace.users = self.load.portion.per_round.min(self.load.total.unwrap_or(u64::MAX));
                // A user whose request never ended was held up for as long as the others went on.
                let until = self.load.ended.map_or(end, |ended| ended.at);
                for request in self.requests.values().filter(|request| request.is_open) {
                    ledger.pace.user_time += u128::from(until.saturating_sub(self.load.clip(request.due)));
                }
            }
            Some(Shape::Rate { burst, .. }) => ledger.pace.burst = *burst,
            _ => {}
        }
    }

    pub(super) fn close_ledger(&self, now: Nanos, is_final: bool) -> (Ledger, Heading) {
        let is_real = |agent: &Agent| S::MODE == Mode::Live && agent.remote.is_some();
        let cut_short = self.halted || self.is_waiting() || !is_final;
        let end = if cut_short { now.max(self.now) } else { self.progressed };
        let mut ledger = self.ledger.clone();
        let has_duration =
            self.load.is_started() && self.plan.load.as_ref().is_some_and(|load| load.duration.is_some());
        ledger.window.is_timed = self.load.ended.map_or(has_duration, |ended| ended.by_time);
        self.count_unfinished(&mut ledger);
        self.close_pace(&mut ledger, end);
        let slots_until = match self.load.ended {
            Some(ended) if ended.by_time => {
                (ledger.window.start, ledger.window.end) = (self.load.clip(0), ended.at);
                ended.at
            }
            None if has_duration => {
                (ledger.window.start, ledger.window.end) = (self.load.clip(0), self.load.clip(end));
                end
            }
            _ => {
                ledger.window.start = self.load.first_measured.map_or(end, |(_, due)| due);
                ledger.window.end = if self.load.in_flight > 0 && cut_short { end } else { self.load.last_end };
                ledger.window.completions = ledger.requests.completed;
                end
            }
        };
        if self.load.ended.is_none() {
            ledger.backlog = self.load.in_flight;
        }
        // Slots that are still held count up to the end. Orphans can hold them past the window, so the
        // share is taken over the whole time in which they were counted.
        let slots_from = if self.load.clip(0) > 0 { self.load.clip(0) } else { ledger.window.start };
        let slot_time = self.load.clip(slots_until).saturating_sub(slots_from);
        if self.halted || !self.has_load() || !is_final {
            ledger.pending =
                self.tasks.values().map(|task| u128::from(task.spent)).sum::<u128>() + self.spent_by_open_real_tasks();
        }
        let scale = ledger.window.end.saturating_sub(ledger.window.start) as f64 / slot_time.max(1) as f64;
        for (counters, pool) in ledger.agents.iter_mut().zip(&self.pools) {
            counters.busy =
                ((counters.busy + pool.busy as i128 * i128::from(self.load.clip(slots_until))) as f64 * scale) as i128;
        }
        let label = |agent: &Agent| AgentLabel {
            name: agent.name.clone(),
            real: is_real(agent),
            replicas: agent.replicas,
            slots: agent.slots.filter(|_| !is_real(agent)).map(|slots| u64::from(slots) * u64::from(agent.replicas)),
        };
        let targets = self.plan.load.iter().filter(|_| self.load.is_started()).flat_map(|load| load.targets.items());
        let tapped =
            self.plan.agents.iter().zip(&ledger.agents).any(|(agent, counters)| is_real(agent) && counters.tasks > 0);
        let heading = Heading {
            mode: S::MODE,
            seed: self.plan.seed,
            elapsed: end.max(ledger.window.end),
            agents: self.plan.agents.iter().map(label).collect(),
            tools: self.plan.tools.clone(),
            real_target: targets.into_iter().any(|&target| is_real(self.plan.agent(target)))
                || !self.load.is_started() && tapped,
            with_histograms: is_final,
        };
        (ledger, heading)
    }
}
