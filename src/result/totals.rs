//! All that one process measured, before any ratio or percentile is taken. Raw totals add up, and the sum is
//! summarized as a single run's ledger is.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CpuUse, Generator, Heading, RunResult};
use crate::{
    base::units::Nanos,
    record::{Ledger, Observed, Outcomes, Queues, Window},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RawTotals {
    pub ledger: Ledger,
    pub heading: Heading,
    pub arrivals: Arrivals,
    pub queues: Queues,
    pub observed: Observed,
    pub cpu: CpuUse,
    /// Those that can't be told from the totals.
    pub notes: Vec<String>,
}

/// How a process's requests came.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Arrivals {
    /// It sent them itself.
    pub from_load: bool,
    /// When the first measured one was due.
    pub first: Option<Nanos>,
    /// The window is the one that `warmup` and `duration` give.
    pub is_timed: bool,
    /// Completions in that window, whether or not it is the one in use.
    pub completed_in_time: u64,
}

impl RawTotals {
    pub fn save(mut self) -> Value {
        self.ledger.settle();
        serde_json::to_value(self).expect("raw totals have only string keys")
    }

    pub fn restore(saved: &Value) -> Result<Self, String> {
        let mut totals = Self::deserialize(saved).map_err(|error| error.to_string())?;
        if !totals.are_sound() {
            return Err("its totals don't add up".to_owned());
        }
        // The first release saved no pace, and didn't count what was unfinished.
        if saved["ledger"].get("pace").is_none() {
            totals.ledger.count_rest_as_unfinished();
        }
        Ok(totals)
    }

    fn are_sound(&self) -> bool {
        // So that the sum over the most shards there can be still fits.
        const MOST: u64 = 1 << 48;
        let fits = |ended: &Outcomes, started: u64| {
            started < MOST && ended.iter().all(|(_, count)| count < MOST) && ended.total() <= started
        };
        let (ledger, heading) = (&self.ledger, &self.heading);
        (ledger.agents.len(), ledger.tools.len()) == (heading.agents.len(), heading.tools.len())
            && fits(&ledger.requests, ledger.offered)
            && ledger.agents.iter().chain(&ledger.depths).all(|counters| fits(&counters.outcomes, counters.tasks))
            && ledger.timeline.is_sound()
            && ledger.pace.is_sound()
            && ledger.cohorts.are_sound(ledger.offered)
    }

    /// The result of all of them, each with how long after the first its clock started. They must have the same
    /// agents and tools, and there must be one at least.
    pub fn summarize(all: &[(Self, Nanos)]) -> RunResult {
        let has_load = all.iter().any(|(totals, _)| totals.arrivals.from_load);
        let callers: Vec<_> = all.iter().filter(|(totals, _)| totals.arrivals.from_load == has_load).collect();
        let mut heading = Heading {
            elapsed: all.iter().map(|(totals, offset)| totals.heading.elapsed + offset).max().unwrap_or(0),
            real_target: callers.iter().any(|(totals, _)| totals.heading.real_target),
            ..all[0].0.heading.clone()
        };
        let mut ledger = Ledger::new(heading.agents.len(), heading.tools.len(), heading.models.len());
        let (mut observed, mut cpu, mut queues) = (Observed::default(), CpuUse::default(), Queues::default());
        for (totals, offset) in all {
            ledger.merge(&totals.ledger, *offset);
            observed.merge(&totals.observed);
            cpu.merge(totals.cpu);
            queues += totals.queues;
        }
        queues.requests = callers.iter().map(|(totals, _)| totals.queues.requests).sum();
        let is_timed = callers.iter().any(|(totals, _)| totals.arrivals.is_timed);
        ledger.window = window(&callers, is_timed);
        rescale_slots(&mut ledger, &mut heading, all);

        let has_requests = callers.iter().any(|(totals, _)| totals.arrivals.first.is_some());
        let generator = has_requests.then(|| Generator::paced(&ledger));
        let mut result = RunResult { generator, ..ledger.summarize(&heading, queues) };
        result.add_observed(&observed, cpu, has_load);
        result
    }
}

/// It spans all of theirs, so that shards which ran one after another never pass for ones that ran at once.
fn window(callers: &[&(RawTotals, Nanos)], is_timed: bool) -> Window {
    let spanned = || {
        callers.iter().filter(|(totals, _)| if is_timed { totals.arrivals.is_timed } else { totals.ledger.offered > 0 })
    };
    let completions = |totals: &RawTotals| {
        if is_timed { totals.arrivals.completed_in_time } else { totals.ledger.requests.completed }
    };
    Window {
        start: spanned().map(|(totals, offset)| totals.ledger.window.start + offset).min().unwrap_or(0),
        end: spanned().map(|(totals, offset)| totals.ledger.window.end + offset).max().unwrap_or(0),
        completions: callers.iter().map(|(totals, _)| completions(totals)).sum(),
        is_timed,
    }
}

/// An agent with slots is in one process, which took their use over a window of its own.
fn rescale_slots(ledger: &mut Ledger, heading: &mut Heading, all: &[(RawTotals, Nanos)]) {
    let window = ledger.window.length() as f64;
    for (agent, (counters, label)) in ledger.agents.iter_mut().zip(&mut heading.agents).enumerate() {
        let host = all.iter().map(|(totals, _)| &totals.ledger).find(|host| {
            let theirs = &host.agents[agent];
            theirs.busy != 0 || theirs.tasks > 0
        });
        match host.map(|host| host.window.length()) {
            Some(0) => label.slots = None,
            Some(own) => counters.busy = (counters.busy as f64 * (window / own as f64)) as i128,
            None => {}
        }
    }
}
