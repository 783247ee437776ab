//! Reads the state of a run: its progress while it goes, and its result.

use super::{
    Engine, Sink,
    arena::NONE,
    task::{Phase, Turn},
};
use crate::{
    metrics::{
        AgentLabel, FaultRow, Generator, Heading, Ledger, Mode, Outcomes, RunResult, Stop, StopCause, Threshold,
        UNSTABLE, Verdict,
    },
    scenario::{Agent, Fault, Harm},
    text::{count, counted, duration, percent},
    units::{Nanos, seconds, usd},
};

/// A run so far.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub now: Nanos,
    /// How much of the load has been sent, from 0 to 1.
    pub share: f64,
    pub ended: Outcomes,
    pub in_flight: u64,
    /// Of completed requests, once there are any.
    pub p50_p99_ms: Option<(f64, f64)>,
    /// These three count the warm-up too.
    pub issued: u64,
    pub usd: f64,
    pub tokens: u64,
}

fn fault_row(agent: &Agent, fault: &Fault) -> FaultRow {
    let harm = match fault.harm {
        Harm::Errors(1.0) => "outage".to_owned(),
        Harm::Errors(share) => format!("{} errors", percent(share)),
        Harm::Slowdown(f64::INFINITY) => "frozen".to_owned(),
        Harm::Slowdown(factor) => format!("{factor}× slower"),
    };
    let what = if fault.replicas < agent.replicas {
        format!("{harm} on {}", counted(fault.replicas.into(), "replica"))
    } else {
        harm
    };
    FaultRow {
        agent: agent.name.clone(),
        what,
        from_s: seconds(fault.from),
        to_s: (fault.to < Nanos::MAX).then(|| seconds(fault.to)),
    }
}

impl<S: Sink> Engine<S> {
    pub fn progress(&self, now: Nanos) -> Progress {
        let by_time =
            self.plan.load.as_ref().and_then(|load| load.duration).map_or(0.0, |duration| now as f64 / duration as f64);
        let by_count =
            self.load.total.map_or(0.0, |total| (self.load.issued - self.load.in_flight) as f64 / total as f64);
        let quantiles = self.ledger.latency().quantiles_ms(&[0.5, 0.99]);
        Progress {
            now,
            share: by_time.max(by_count).min(1.0),
            ended: self.ledger.requests,
            in_flight: self.load.in_flight,
            p50_p99_ms: quantiles.first().copied().zip(quantiles.get(1).copied()),
            issued: self.load.issued,
            usd: usd(self.load.spend.picos),
            tokens: self.load.spend.tokens_in + self.load.spend.tokens_out,
        }
    }

    /// Stops the load if a threshold has failed on enough requests to be believed.
    pub fn stop_if_failing(&mut self, now: Nanos) {
        const ENOUGH: u64 = 100;
        if !self.plan.stop_early || self.load.ended.is_some() || self.ledger.requests.total() < ENOUGH {
            return;
        }
        let mut so_far = self.snapshot(now);
        // The best case: open requests all complete, and the failures so far were three deviations of bad luck.
        let least = |failures: u64| (failures as f64 - 3.0 * (failures as f64).sqrt()).max(0.0);
        let ended = self.ledger.requests;
        so_far.success_rate = Some(1.0 - least(ended.total() - ended.completed) / self.ledger.offered as f64);
        so_far.judge(&self.plan.thresholds);
        let has_failed = |(threshold, verdict): &(&Threshold, &Verdict)| {
            let (key, Some(value)) = (threshold.key(), verdict.value.filter(|_| !verdict.passed)) else { return false };
            // A percentile needs ten samples beyond it, and a clear margin.
            let needed = [("p999", 10_000), ("p99", 1000), ("p95", 200)]
                .iter()
                .find(|(name, _)| key.ends_with(name))
                .map_or(0, |(_, count)| *count);
            match key {
                "success_rate" => !threshold.is_upper_limit(),
                // Going on can meet a lower limit, and open requests distort these.
                _ if !threshold.is_upper_limit()
                    || ["per_completed", "wasted", "unfinished", "backlog"].iter().any(|part| key.contains(part)) =>
                {
                    false
                }
                _ if key.starts_with("requests.") || key.starts_with("cost.") || key.ends_with(".max") => {
                    !threshold.holds(value)
                }
                _ => ended.completed >= needed && !threshold.holds(value / 1.2),
            }
        };
        if let Some((_, failed)) = self.plan.thresholds.iter().zip(&so_far.thresholds).find(has_failed) {
            self.stop_load(Stop::new(StopCause::Threshold, format!("The threshold `{}` failed.", failed.threshold)));
        }
    }

    /// The result as of `now`, with whatever is still open counted as unfinished. Thresholds aren't judged.
    pub fn finish(&mut self, now: Nanos, with_histograms: bool) -> RunResult {
        let (ledger, heading) = self.close_ledger(now, true);
        let mut result = ledger.summarize(&Heading { with_histograms, ..heading });
        result.stopped.clone_from(&self.stop);
        result.scenario = self.plan.source.clone();
        result.explanation = self.tracer.take().map(|tracer| tracer.finish((result.elapsed_s * 1e9) as Nanos));
        result.faults = self
            .plan
            .agents
            .iter()
            .flat_map(|agent| agent.faults.iter().map(|fault| fault_row(agent, fault)))
            .collect();
        result.unstable = self.final_queues().grow();
        if result.unstable {
            result.notes.push(UNSTABLE.to_owned());
        }
        if !self.halted {
            result.notes.extend(self.note_unfinished());
        }
        result.notes.extend(self.note_real_tasks(&result));
        if self.load.issued > 0 && result.requests.offered == 0 {
            result.notes.push(format!(
                "Nothing was measured: all {} arrived during the warm-up.",
                counted(self.load.issued, "request")
            ));
        }
        if let (Mode::Live, Some((_, first))) = (S::MODE, self.load.first_measured) {
            let by_count = self.load.ended.filter(|ended| !ended.by_time);
            result.generator = Some(Generator::paced(&result, by_count.map(|ended| ended.at.saturating_sub(first))));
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
        ledger.summarize(&heading)
    }

    pub(super) fn close_ledger(&self, now: Nanos, is_final: bool) -> (Ledger, Heading) {
        let is_real = |agent: &Agent| S::MODE == Mode::Live && agent.remote.is_some();
        let cut_short = self.halted || self.is_waiting() || !is_final;
        let end = if cut_short { now.max(self.now) } else { self.progressed };
        let mut ledger = self.ledger.clone();
        let has_duration =
            self.load.is_started() && self.plan.load.as_ref().is_some_and(|load| load.duration.is_some());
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
        for (tally, pool) in ledger.agents.iter_mut().zip(&self.pools) {
            tally.busy =
                ((tally.busy + pool.busy as i128 * i128::from(self.load.clip(slots_until))) as f64 * scale) as i128;
        }
        let label = |agent: &Agent| AgentLabel {
            name: agent.name.clone(),
            real: is_real(agent),
            replicas: agent.replicas,
            slots: agent.slots.filter(|_| !is_real(agent)).map(|slots| u64::from(slots) * u64::from(agent.replicas)),
        };
        let targets = self.plan.load.iter().filter(|_| self.load.is_started()).flat_map(|load| load.targets.items());
        let tapped =
            self.plan.agents.iter().zip(&ledger.agents).any(|(agent, tally)| is_real(agent) && tally.tasks > 0);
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

    fn note_real_tasks(&self, result: &RunResult) -> impl Iterator<Item = String> + use<S> {
        let unseen: u64 =
            result.agents.values().filter(|agent| agent.real).map(|agent| agent.row.outcomes.unfinished).sum();
        let unseen = (unseen > 0 && !self.halted).then(|| {
            format!("The end of {} was never seen, so the cost may be higher: given up, still running, or told by a webhook that bypassed the tap.", counted(unseen, "real task"))
        });
        let totals = self
            .outside
            .saw_totals
            .then(|| "An agent reported only a total of its tokens, which is shown as input.".to_owned());
        unseen.into_iter().chain(totals)
    }

    /// Says why tasks never ended.
    fn note_unfinished(&self) -> Option<String> {
        if self.tasks.is_empty() && self.load.in_flight == 0 || !self.has_load() {
            return None;
        }
        let open = if self.tasks.is_empty() {
            counted(self.load.in_flight, "request")
        } else {
            counted(self.tasks.len() as u64, "task")
        };
        if self.outside.parts.are_still && self.tasks.is_empty() {
            return Some(format!(
                "{open} never ended: tasks in the fleet hang, or wait for a slot or an answer for good."
            ));
        } else if self.tasks.is_empty() && !self.is_waiting() {
            return Some(format!("{open} never ended: a task that breaks sends no webhook. Set a `timeout`."));
        } else if self.is_waiting() {
            let drain = self.drain_deadline()? - self.load.ended?.at;
            return Some(format!(
                "{open} had not ended {} after the last arrival (`drain`), so the figures leave out the slowest.",
                duration(drain)
            ));
        }
        let hung = self.tasks.values().filter(|task| matches!(task.phase, Phase::Hung)).count() as u64;
        let paused = self.tasks.values().filter(|task| task.turn == Turn::Paused).count() as u64;
        let queued = self.tasks.values().find(|task| task.waiter != NONE).map(|task| &self.plan.agent(task.agent).name);
        Some(match queued {
            Some(agent) if hung == 0 => format!(
                "Deadlock: {open} never ended, because every slot of `{agent}` is held by a task that waits on a call which needs one. Set `hold_slot = false`, more `slots`, or a `timeout`."
            ),
            Some(agent) => format!(
                "{open} never ended: {} hang and keep their slots, and others queue behind them at `{agent}`.",
                count(hung)
            ),
            None => format!(
                "{open} never ended: {} hang, and {} wait for an answer that nobody will send.",
                count(hung),
                count(paused)
            ),
        })
    }

    /// What the engine still holds beyond its open tasks and requests. Tests assert that there is none.
    pub fn leaks(&self) -> Vec<String> {
        let with_slot = self.tasks.values().filter(|task| task.has_slot).count();
        let queued = self.tasks.values().filter(|task| task.waiter != NONE).count();
        let mut books = vec![
            ("slots", self.pools.iter().map(|pool| pool.busy).sum(), with_slot),
            (
                "replica loads",
                self.pools.iter().flat_map(|pool| &pool.replicas).map(|replica| replica.load() as usize).sum(),
                with_slot + queued,
            ),
            ("places in queues", self.waiters.len(), queued),
        ];
        if self.is_done() {
            let held = [
                ("calls", self.calls.len()),
                ("attempts", self.attempts.len()),
                ("loops", self.rounds.len()),
                ("questions", self.questions.len()),
            ];
            books.extend(held.map(|(name, count)| (name, count, 0)));
            let aside = [
                ("owed cancels", self.owed_cancels.len()),
                ("extras", self.gates.extras.len()),
                ("deadlines", self.resilience.deadlines.len()),
                ("throttled tasks", self.gates.throttled()),
            ];
            books.extend(aside.map(|(name, count)| (name, count, 0)));
        }
        books
            .into_iter()
            .filter(|(_, held, owned)| held != owned)
            .map(|(name, held, owned)| format!("{held} {name} for {owned}"))
            .collect()
    }
}
