//! One call: tries in sequence, each of which may be hedged, until one succeeds or none is left.

use super::{
    Engine, Sink,
    arena::NONE,
    timer::{Alarm, Kind},
};
use crate::{
    metrics::{Attempts, Outcome},
    random::{Key, Purpose},
    scenario::{AgentId, CallId},
    units::{Nanos, Picos, YEAR},
};

#[derive(Clone, Copy)]
pub enum Owner {
    Task(u32),
    Request(u32),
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
    /// The hedge's timer while an attempt runs; otherwise the backoff's.
    pub alarm: Alarm,
    /// When the hedge is due or, during a question, how long it has left.
    hedge_at: Nanos,
    /// Attempts so far, hedges included.
    pub started: u16,
    retries: u16,
    hedge_pending: bool,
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
            hedge_at: 0,
            started: 0,
            retries: 0,
            hedge_pending: false,
            paused: false,
            measured,
        };
        let index = self.calls.insert(call).index();
        self.check_size();
        self.start_try(index);
        index
    }

    #[inline]
    fn start_try(&mut self, index: u32) {
        self.start_attempt(index, 0);
        let call = &mut self.calls[index];
        if let Some(delay) = self.plan.call(call.spec).hedge {
            (call.hedge_pending, call.hedge_at) = (true, self.now.saturating_add(delay));
            self.clock.set(&mut call.alarm, &mut self.sink, Kind::Call, index, call.hedge_at);
        }
    }

    pub(super) fn on_call_timer(&mut self, index: u32) {
        let call = &mut self.calls[index];
        self.clock.clear(&mut call.alarm);
        if std::mem::take(&mut call.hedge_pending) {
            self.note_attempts(index, |attempts| attempts.hedges += 1);
            self.start_attempt(index, 1);
        } else {
            self.note_attempts(index, |attempts| attempts.retries += 1);
            self.start_try(index);
        }
    }

    #[inline]
    pub(super) fn note_attempts(&mut self, index: u32, count: impl FnOnce(&mut Attempts)) {
        if self.calls[index].measured {
            count(&mut self.ledger.attempts);
        }
    }

    /// An attempt has ended and is already removed. `handle` names its task, for a conversation to go on from.
    #[inline]
    pub(super) fn count_attempt(&mut self, index: u32, outcome: Outcome, spent: Picos, handle: Option<S::Handle>) {
        let call = &mut self.calls[index];
        if outcome != Outcome::Completed {
            if call.attempts != [NONE; 2] {
                return self.track_pause(index);
            }
            let spec = self.plan.call(call.spec);
            if call.retries < spec.retries {
                // Full jitter: anywhere from zero up to the doubled backoff.
                let ceiling = (spec.backoff as f64 * 2_f64.powi(call.retries.into())).min(YEAR as f64);
                let delay = if spec.backoff == 0 {
                    0.0
                } else {
                    ceiling * call.key.to(Purpose::Backoff).at(call.retries.into()).unit()
                };
                (call.retries, call.hedge_pending) = (call.retries + 1, false);
                self.clock.set(
                    &mut call.alarm,
                    &mut self.sink,
                    Kind::Call,
                    index,
                    self.now.saturating_add(delay as Nanos),
                );
                return self.track_pause(index);
            }
        }
        self.close_call(index);
        match self.calls[index].owner {
            Owner::Task(task) => self.count_call(task, outcome, spent),
            Owner::Request(request) => {
                self.calls.remove(index);
                self.end_request(request, outcome, spent, handle);
            }
        }
    }

    /// Gives up whatever the call still has going.
    #[inline]
    fn close_call(&mut self, index: u32) {
        let call = &mut self.calls[index];
        call.hedge_pending = false;
        self.clock.clear(&mut call.alarm);
        for attempt in call.attempts {
            if attempt != NONE {
                self.give_up(attempt);
            }
        }
        if self.calls[index].paused {
            self.track_pause(index);
        }
    }

    /// Returns the next call of the same step.
    #[inline]
    pub(super) fn remove_call(&mut self, index: u32) -> u32 {
        self.close_call(index);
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
        if call.hedge_pending && paused {
            call.hedge_at = call.hedge_at.saturating_sub(self.now);
            self.clock.clear(&mut call.alarm);
        } else if call.hedge_pending {
            call.hedge_at = call.hedge_at.saturating_add(self.now);
            self.clock.set(&mut call.alarm, &mut self.sink, Kind::Call, index, call.hedge_at);
        }
        if let Owner::Request(request) = call.owner {
            let waited = &mut self.requests[request].waited;
            *waited = if paused { waited.wrapping_sub(self.now) } else { waited.wrapping_add(self.now) };
        }
    }
}
