//! What a caller remembers between calls, and what it sends down with them: retry budgets, circuit
//! breakers, deadlines and context.

use rustc_hash::FxHashMap;

use super::{Engine, Sink, Terms, arena::Aside, call::Owner};
use crate::{
    base::units::Nanos,
    scenario::{AgentId, Breaker, CallId},
};

/// Retries that a budget starts with, so that a quiet caller can retry at all, and the most that it saves up.
const FIRST_RETRIES: f64 = 10.0;
const SAVED_RETRIES: f64 = 100.0;

#[derive(Default)]
pub struct Resilience {
    /// By call key and target: shared by all replicas of the caller.
    records: FxHashMap<(CallId, AgentId), Record>,
    /// By call.
    pub deadlines: FxHashMap<u32, Nanos>,
    /// By call, for those that await a hedge: when it is due or, during a question, how long it has left.
    pub hedges: Aside<Nanos>,
}

struct Record {
    retries: f64,
    /// Failures in a row.
    failures: u32,
    open_until: Nanos,
}

impl<S: Sink> Engine<S> {
    fn record_of(&mut self, call: u32) -> &mut Record {
        let call = &self.calls[call];
        self.resilience.records.entry((call.spec, call.target)).or_insert(Record {
            retries: FIRST_RETRIES,
            failures: 0,
            open_until: 0,
        })
    }

    pub(super) fn earn_retries(&mut self, call: u32, share: f64) {
        let record = self.record_of(call);
        record.retries = (record.retries + share).min(SAVED_RETRIES);
    }

    pub(super) fn spend_retry(&mut self, call: u32) -> bool {
        let record = self.record_of(call);
        // The margin is for sums such as ten times a tenth.
        let affordable = record.retries > 1.0 - 1e-9;
        record.retries -= f64::from(affordable);
        self.note_attempts(call, |attempts| attempts.over_budget += u64::from(!affordable));
        affordable
    }

    /// An open breaker lets one try through after each cooldown, and closes if that succeeds.
    pub(super) fn breaker_allows(&mut self, call: u32, breaker: Breaker) -> bool {
        let now = self.now;
        let record = self.record_of(call);
        let (is_open, has_cooled) = (record.failures >= breaker.failures, now >= record.open_until);
        if is_open && has_cooled {
            record.open_until = now.saturating_add(breaker.cooldown);
        }
        !is_open || has_cooled
    }

    pub(super) fn tell_breaker(&mut self, call: u32, breaker: Breaker, succeeded: bool) {
        let now = self.now;
        let record = self.record_of(call);
        record.failures = if succeeded { 0 } else { record.failures.saturating_add(1) };
        if record.failures == breaker.failures {
            record.open_until = now.saturating_add(breaker.cooldown);
        }
    }

    /// A call's deadline is its own or its task's, whichever comes first.
    pub(super) fn set_deadline(&mut self, call: u32, own: Option<Nanos>) {
        let inherited = if let Owner::Task(task) = self.calls[call].owner {
            self.gates.extras.get(&task).and_then(|extra| extra.deadline)
        } else {
            None
        };
        let deadline = own.map(|time| self.now.saturating_add(time)).into_iter().chain(inherited).min();
        self.resilience.deadlines.extend(deadline.map(|deadline| (call, deadline)));
    }

    #[inline]
    pub(super) fn deadline(&self, call: u32) -> Option<Nanos> {
        if self.resilience.deadlines.is_empty() { None } else { self.resilience.deadlines.get(&call).copied() }
    }

    #[inline(always)]
    pub(super) fn terms(&self, index: u32) -> Option<Box<Terms>> {
        let call = &self.calls[index];
        let forward = self.plan.call(call.spec).forward;
        let context = match call.owner {
            Owner::Task(task) if forward > 0.0 => {
                self.gates.extras.get(&task).map_or(0, |extra| (extra.context.tokens as f64 * forward).round() as u64)
            }
            _ => 0,
        };
        let terms = Terms {
            deadline: self.deadline(index),
            context,
            message: self.plan.agent(call.target).dedupe.map(|_| call.key),
        };
        (terms != Terms::default()).then(|| Box::new(terms))
    }
}
