//! All that one process measured, before any ratio or percentile is taken. Books add up, and the sum is
//! summarized as a single run's ledger is.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CpuUse, Generator, Heading, Ledger, Observed, Outcomes, Queues, RunResult, Window};
use crate::units::Nanos;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Books {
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

impl Books {
    pub fn save(mut self) -> Value {
        self.ledger.settle();
        serde_json::to_value(self).expect("books have only string keys")
    }

    pub fn restore(saved: &Value) -> Result<Self, String> {
        let mut books = Self::deserialize(saved).map_err(|error| error.to_string())?;
        if !books.are_sound() {
            return Err("its totals don't add up".to_owned());
        }
        // The first release saved no pace, and didn't count what was unfinished.
        if saved["ledger"].get("pace").is_none() {
            let ledger = &mut books.ledger;
            ledger.requests.count_rest_as_unfinished(ledger.offered);
            for tally in ledger.agents.iter_mut().chain(&mut ledger.depths) {
                tally.outcomes.count_rest_as_unfinished(tally.tasks);
            }
        }
        Ok(books)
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
            && ledger.agents.iter().chain(&ledger.depths).all(|tally| fits(&tally.outcomes, tally.tasks))
            && ledger.timeline.is_sound()
            && ledger.pace.is_sound()
            && ledger.cohorts.are_sound(ledger.offered)
    }

    /// The result of all of them, each with how long after the first its clock started. They must have the same
    /// agents and tools, and there must be one at least.
    pub fn summarize(all: &[(Self, Nanos)]) -> RunResult {
        let has_load = all.iter().any(|(books, _)| books.arrivals.from_load);
        let callers: Vec<_> = all.iter().filter(|(books, _)| books.arrivals.from_load == has_load).collect();
        let mut heading = Heading {
            elapsed: all.iter().map(|(books, offset)| books.heading.elapsed + offset).max().unwrap_or(0),
            real_target: callers.iter().any(|(books, _)| books.heading.real_target),
            ..all[0].0.heading.clone()
        };
        let mut ledger = Ledger::new(heading.agents.len(), heading.tools.len());
        let (mut observed, mut cpu, mut queues) = (Observed::default(), CpuUse::default(), Queues::default());
        for (books, offset) in all {
            ledger.merge(&books.ledger, *offset);
            observed.merge(&books.observed);
            cpu.merge(books.cpu);
            queues += books.queues;
        }
        queues.requests = callers.iter().map(|(books, _)| books.queues.requests).sum();
        let is_timed = callers.iter().any(|(books, _)| books.arrivals.is_timed);
        ledger.window = window(&callers, is_timed);
        rescale_slots(&mut ledger, &mut heading, all);

        let has_requests = callers.iter().any(|(books, _)| books.arrivals.first.is_some());
        let generator = has_requests.then(|| Generator::paced(&ledger));
        let mut result = RunResult { generator, ..ledger.summarize(&heading, queues) };
        result.add_observed(&observed, cpu, has_load);
        result
    }
}

/// It spans all of theirs, so that shards which ran one after another never pass for ones that ran at once.
fn window(callers: &[&(Books, Nanos)], is_timed: bool) -> Window {
    let spanned = || {
        callers.iter().filter(|(books, _)| if is_timed { books.arrivals.is_timed } else { books.ledger.offered > 0 })
    };
    let completions =
        |books: &Books| if is_timed { books.arrivals.completed_in_time } else { books.ledger.requests.completed };
    Window {
        start: spanned().map(|(books, offset)| books.ledger.window.start + offset).min().unwrap_or(0),
        end: spanned().map(|(books, offset)| books.ledger.window.end + offset).max().unwrap_or(0),
        completions: callers.iter().map(|(books, _)| completions(books)).sum(),
        is_timed,
    }
}

/// An agent with slots is in one process, which took their use over a window of its own.
fn rescale_slots(ledger: &mut Ledger, heading: &mut Heading, all: &[(Books, Nanos)]) {
    let window = ledger.window.length() as f64;
    for (agent, (tally, label)) in ledger.agents.iter_mut().zip(&mut heading.agents).enumerate() {
        let host = all.iter().map(|(books, _)| &books.ledger).find(|host| {
            let theirs = &host.agents[agent];
            theirs.busy != 0 || theirs.tasks > 0
        });
        match host.map(|host| host.window.length()) {
            Some(0) => label.slots = None,
            Some(own) => tally.busy = (tally.busy as f64 * (window / own as f64)) as i128,
            None => {}
        }
    }
}
