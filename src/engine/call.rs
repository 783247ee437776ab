//! One call: tries in sequence, each of which may be hedged, until one succeeds or none is left.

use super::{
    Engine, Remarks, Sink, State, Status,
    arena::NONE,
    timer::{Alarm, Kind},
};
use crate::{
    base::{
        random::{Key, Purpose},
        units::{MICROSECOND, Nanos, YEAR},
    },
    record::{Attempts, Outcome, Reason},
    scenario::{AgentId, CallId},
};

#[derive(Clone, Copy)]
pub enum Owner {
    Task(u32),
    Request(u32),
}

/// What a call's timer is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    Nothing,
    Hedge,
    /// With how the last try ended.
    Retry(Outcome),
    /// An open breaker fails a try by way of a timer, so that a call never ends while it is being started.
    ShortCircuit,
}

pub struct CallState {
    pub key: Key,
    pub owner: Owner,
    pub spec: CallId,
    pub target: AgentId,
    /// The next call of the same step.
    pub next: u32,
    /// The try and its hedge.
    pub attempts: [u32; 2],
    pub alarm: Alarm,
    /// Attempts so far, hedges included.
    pub started: u16,
    retries: u16,
    awaits: Awaits,
    on_fallback: bool,
    /// Every attempt is waiting for an answer.
    paused: bool,
    pub measured: bool,
}

impl<S: Sink> Engine<S> {
    #[inline]
    pub(super) fn start_call(&mut self, owner: Owner, spec: CallId, target: AgentId, key: Key) -> u32 {
        let measured = self.lineage_of(owner).standing.is_measured();
        let call = CallState {
            key,
            owner,
            spec,
            target,
            next: NONE,
            attempts: [NONE; 2],
            alarm: Alarm::default(),
            started: 0,
            retries: 0,
            awaits: Awaits::Nothing,
            on_fallback: false,
            paused: false,
            measured,
        };
        let index = self.calls.insert(call).index();
        self.check_size();
        let spec = self.plan.call(spec);
        let (deadline, budget) = (spec.deadline, spec.retry_budget);
        if deadline.is_some() || !self.gates.extras.is_empty() {
            self.set_deadline(index, deadline);
        }
        budget.inspect(|&share| self.earn_retries(index, share));
        self.start_try(index, Reason::First);
        index
    }

    #[inline(always)]
    fn start_try(&mut self, index: u32, reason: Reason) {
        let spec = self.plan.call(self.calls[index].spec);
        let (hedge, breaker) = (spec.hedge, spec.breaker);
        if breaker.is_some_and(|breaker| !self.breaker_allows(index, breaker)) {
            return self.await_timer(index, Awaits::ShortCircuit, self.now);
        }
        self.start_attempt(index, reason);
        if let Some(delay) = hedge {
            self.await_hedge(index, self.now.saturating_add(delay));
        }
    }

    fn await_hedge(&mut self, index: u32, at: Nanos) {
        *self.resilience.hedges.at(index) = at;
        self.await_timer(index, Awaits::Hedge, at);
    }

    fn await_timer(&mut self, index: u32, awaits: Awaits, at: Nanos) {
        let call = &mut self.calls[index];
        call.awaits = awaits;
        self.clock.set(&mut call.alarm, &mut self.sink, Kind::Call, index, at);
    }

    #[inline(never)]
    pub(super) fn on_call_timer(&mut self, index: u32) {
        match self.stop_call_timer(index) {
            Awaits::Hedge if self.is_over_budget() => {}
            Awaits::Hedge => self.start_attempt(index, Reason::Hedge),
            Awaits::Retry(last) if self.is_over_budget() => {
                self.end_try(index, Status::of(State::Ended(last), 0), last, None)
            }
            Awaits::Retry(_) => self.start_try(index, Reason::Retry),
            Awaits::ShortCircuit | Awaits::Nothing => {
                self.note_attempts(index, |attempts| attempts.short_circuits += 1);
                self.end_try(index, Status::of(State::Ended(Outcome::Rejected), 0), Outcome::Rejected, None);
            }
        }
    }

    #[inline]
    fn stop_call_timer(&mut self, index: u32) -> Awaits {
        let call = &mut self.calls[index];
        self.clock.clear(&mut call.alarm);
        std::mem::replace(&mut call.awaits, Awaits::Nothing)
    }

    #[inline]
    pub(super) fn note_attempts(&mut self, index: u32, count: impl FnOnce(&mut Attempts)) {
        if self.calls[index].measured {
            count(&mut self.ledger.attempts);
        }
    }

    /// An attempt has ended and is already removed. `handle` names its task, for a conversation to go on from.
    #[inline(always)]
    pub(super) fn count_attempt(&mut self, index: u32, outcome: Outcome, status: Status, handle: Option<S::Handle>) {
        let succeeded = outcome == Outcome::Completed;
        if let Some(breaker) = self.plan.call(self.calls[index].spec).breaker {
            self.tell_breaker(index, breaker, succeeded);
        }
        if !succeeded && self.calls[index].attempts != [NONE; 2] {
            return self.track_pause(index);
        }
        self.end_try(index, status, outcome, handle);
    }

    #[inline(always)]
    fn end_try(&mut self, index: u32, status: Status, outcome: Outcome, handle: Option<S::Handle>) {
        self.close_call(index);
        if outcome != Outcome::Completed && self.try_again(index, outcome, status.remarks) {
            return;
        }
        match self.calls[index].owner {
            Owner::Task(task) => {
                if status.remarks.answer_tokens > 0
                    && self.plan.call(self.calls[index].spec).forward > 0.0
                    && outcome == Outcome::Completed
                {
                    self.extra(task).context.tokens += u64::from(status.remarks.answer_tokens);
                }
                self.count_call(task, outcome, status.spent);
            }
            Owner::Request(request) => {
                self.remove_call(index);
                self.end_request(request, outcome, status.spent, handle);
            }
        }
    }

    /// Starts a retry or the fallback, and returns whether there was one to start.
    #[inline(never)]
    fn try_again(&mut self, index: u32, outcome: Outcome, remarks: Remarks) -> bool {
        let (plan, call) = (self.plan.clone(), &self.calls[index]);
        let (spec, deadline) = (plan.call(call.spec), self.deadline(index).unwrap_or(Nanos::MAX));
        if call.on_fallback || self.now >= deadline || self.is_over_budget() {
            return false;
        }
        if call.retries < spec.retries && spec.retry_on.contains(&outcome) {
            // Full jitter: anywhere from zero up to the doubled backoff. A Retry-After comes before that.
            let ceiling = (spec.backoff as f64 * 2_f64.powi(call.retries.min(64).into())).min(YEAR as f64);
            let jitter = (ceiling * call.key.to(Purpose::Backoff).at(call.retries.into()).unit()) as Nanos;
            let asked = if spec.obey_retry_after { Nanos::from(remarks.retry_after) * MICROSECOND } else { 0 };
            let at = self.now.saturating_add(asked + jitter);
            if at < deadline && (spec.retry_budget.is_none() || self.spend_retry(index)) {
                self.calls[index].retries += 1;
                self.await_timer(index, Awaits::Retry(outcome), at);
                return true;
            }
        }
        let Some(fallback) = spec.fallback else { return false };
        let call = &mut self.calls[index];
        (call.target, call.on_fallback) = (fallback, true);
        self.start_try(index, Reason::Fallback);
        true
    }

    /// Gives up whatever the call still has going.
    #[inline(always)]
    fn close_call(&mut self, index: u32) {
        let call = &self.calls[index];
        if call.attempts != [NONE; 2] || call.awaits != Awaits::Nothing || call.paused {
            self.break_off(index);
        }
    }

    #[inline(never)]
    fn break_off(&mut self, index: u32) {
        self.stop_call_timer(index);
        for attempt in self.calls[index].attempts {
            if attempt != NONE {
                self.give_up(attempt, None);
            }
        }
        self.track_pause(index);
    }

    /// Returns the next call of the same step.
    #[inline(always)]
    pub(super) fn remove_call(&mut self, index: u32) -> u32 {
        self.close_call(index);
        if !self.resilience.deadlines.is_empty() {
            self.resilience.deadlines.remove(&index);
        }
        self.calls.remove(index).next
    }

    /// While a call does nothing but wait for answers, its hedge's timer stops, and so does a request's
    /// active time. Call this after any attempt starts or stops waiting.
    pub(super) fn track_pause(&mut self, index: u32) {
        let call = &mut self.calls[index];
        let mut open = call.attempts.iter().filter(|&&attempt| attempt != NONE).peekable();
        let paused = open.peek().is_some() && open.all(|&attempt| self.attempts[attempt].asking);
        if paused == std::mem::replace(&mut call.paused, paused) {
            return;
        }
        if call.awaits == Awaits::Hedge && paused {
            let hedge = self.resilience.hedges.at(index);
            *hedge = hedge.saturating_sub(self.now);
            self.clock.clear(&mut call.alarm);
        } else if call.awaits == Awaits::Hedge {
            self.await_hedge(index, self.resilience.hedges.get(index).saturating_add(self.now));
        }
        if let Owner::Request(request) = self.calls[index].owner {
            let waited = &mut self.requests[request].waited;
            *waited = if paused { waited.wrapping_sub(self.now) } else { waited.wrapping_add(self.now) };
        }
    }
}
