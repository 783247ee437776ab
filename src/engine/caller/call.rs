//! One call: tries in sequence, each of which may be hedged, until one succeeds or none is left.

use super::{CallOrigin, CallResult, Caller, Notice, Owner, policy::PolicyState};
use crate::{
    base::{
        random::{Key, Purpose},
        units::{MICROSECOND, Nanos, YEAR},
    },
    engine::{
        RequestMetadata, ResponseMetadata, Sink, State, Status,
        arena::{AttemptIndex, CallIndex},
        context::Context,
        timer::{TimerHandle, TimerTarget},
    },
    record::{Outcome, Reason},
    scenario::{AgentId, CallId},
};

pub struct Call {
    pub key: Key,
    pub owner: Owner,
    /// The scenario's call, which has the policies.
    pub spec: CallId,
    pub target: AgentId,
    /// The next call of the same step.
    next: Option<CallIndex>,
    /// The try and its hedge.
    pub attempts: [Option<AttemptIndex>; 2],
    pub timer: TimerHandle,
    /// Attempts so far, hedges included.
    pub started: u16,
    retries: u16,
    awaits: Awaits,
    on_fallback: bool,
    /// Every attempt is waiting for an answer.
    is_paused: bool,
    /// The first words of an answer have come, from any attempt.
    pub has_spoken: bool,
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

impl<H: Clone> Caller<H> {
    #[inline(always)]
    pub fn start_call<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        spec: CallId,
        target: AgentId,
        key: Key,
    ) -> CallIndex {
        let call = Call {
            key,
            owner: origin.owner,
            spec,
            target,
            next: None,
            attempts: [None; 2],
            timer: TimerHandle::default(),
            started: 0,
            retries: 0,
            awaits: Awaits::Nothing,
            on_fallback: false,
            is_paused: false,
            has_spoken: false,
        };
        let index = self.calls.insert(call).index();
        cx.count_move();
        let spec = cx.plan.call(spec);
        if spec.deadline.is_some() || origin.deadline.is_some() {
            let own = spec.deadline.map_or(Nanos::MAX, |time| cx.now.saturating_add(time));
            self.deadlines.insert(index, own.min(origin.deadline.unwrap_or(Nanos::MAX)));
        }
        if let Some(share) = spec.retry_budget {
            self.policy_state(index).earn_retries(share);
        }
        self.start_try(cx, origin, index, Reason::First);
        index
    }

    /// Chains the calls of one step, so that their owner needs to keep only the first.
    #[inline]
    pub fn link(&mut self, call: CallIndex, next: CallIndex) {
        self.calls[call].next = Some(next);
    }

    /// Abandons whatever the call still has going. Returns the next call of the same step.
    #[inline(always)]
    pub fn remove_call<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
    ) -> Option<CallIndex> {
        self.close_call(cx, origin, index);
        if !self.deadlines.is_empty() {
            self.deadlines.remove(&index);
        }
        self.calls.remove(index).next
    }

    #[inline(never)]
    pub fn on_call_timer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
    ) -> Option<Notice<H>> {
        let outcome = match self.cancel_call_timer(cx, index) {
            Awaits::Hedge => {
                if !cx.is_over_budget() {
                    self.start_attempt(cx, origin, index, Reason::Hedge);
                }
                return None;
            }
            Awaits::Retry(last) if cx.is_over_budget() => last,
            Awaits::Retry(_) => {
                self.start_try(cx, origin, index, Reason::Retry);
                return None;
            }
            Awaits::ShortCircuit | Awaits::Nothing => {
                cx.recorder.count(&origin.lineage, |attempts| attempts.short_circuits += 1);
                Outcome::Rejected
            }
        };
        self.end_try(cx, origin, index, outcome, Status::of(State::Ended(outcome), 0), None)
    }

    fn policy_state(&mut self, index: CallIndex) -> &mut PolicyState {
        let call = &self.calls[index];
        self.policies.of(call.spec, call.target)
    }

    /// The call's own or its owner's, whichever comes first.
    #[inline]
    pub(super) fn deadline(&self, call: CallIndex) -> Option<Nanos> {
        if self.deadlines.is_empty() { None } else { self.deadlines.get(&call).copied() }
    }

    #[inline(always)]
    pub(super) fn request_metadata<S: Sink>(
        &self,
        cx: &Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
    ) -> Option<Box<RequestMetadata>> {
        let call = &self.calls[index];
        let forwarded = |tokens: u64| (tokens as f64 * cx.plan.call(call.spec).forward).round() as u64;
        let metadata = RequestMetadata {
            deadline: self.deadline(index),
            context: if origin.context_tokens > 0 { forwarded(origin.context_tokens) } else { 0 },
            message: cx.plan.agent(call.target).dedupe.map(|_| call.key),
        };
        (metadata != RequestMetadata::default()).then(|| Box::new(metadata))
    }

    #[inline(always)]
    fn start_try<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
        reason: Reason,
    ) {
        let spec = cx.plan.call(self.calls[index].spec);
        let (hedge, breaker) = (spec.hedge, spec.breaker);
        if breaker.is_some_and(|breaker| !self.policy_state(index).breaker_allows(breaker, cx.now)) {
            return self.await_timer(cx, index, Awaits::ShortCircuit, cx.now);
        }
        self.start_attempt(cx, origin, index, reason);
        if let Some(delay) = hedge {
            self.await_hedge(cx, index, cx.now.saturating_add(delay));
        }
    }

    fn await_hedge<S: Sink>(&mut self, cx: &mut Context<S>, index: CallIndex, at: Nanos) {
        *self.hedges.entry(index) = at;
        self.await_timer(cx, index, Awaits::Hedge, at);
    }

    fn await_timer<S: Sink>(&mut self, cx: &mut Context<S>, index: CallIndex, awaits: Awaits, at: Nanos) {
        let call = &mut self.calls[index];
        call.awaits = awaits;
        cx.set_timer(&mut call.timer, TimerTarget::Call(index), at);
    }

    /// Returns what it was for.
    #[inline]
    fn cancel_call_timer<S: Sink>(&mut self, cx: &mut Context<S>, index: CallIndex) -> Awaits {
        let call = &mut self.calls[index];
        cx.cancel_timer(&mut call.timer);
        std::mem::replace(&mut call.awaits, Awaits::Nothing)
    }

    /// An attempt has ended, and is already removed.
    #[inline(always)]
    pub(super) fn on_attempt_end<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
        outcome: Outcome,
        status: Status,
        handle: Option<H>,
    ) -> Option<Notice<H>> {
        let succeeded = outcome == Outcome::Completed;
        if let Some(breaker) = cx.plan.call(self.calls[index].spec).breaker {
            self.policy_state(index).note_attempt(breaker, succeeded, cx.now);
        }
        if !succeeded && self.calls[index].attempts != [None; 2] {
            // The other attempt may yet succeed.
            self.track_pause(cx, index);
            return None;
        }
        self.end_try(cx, origin, index, outcome, status, handle)
    }

    /// A request's call is removed as it ends. A task's stays until the task removes all calls of its step.
    #[inline(always)]
    fn end_try<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
        outcome: Outcome,
        status: Status,
        handle: Option<H>,
    ) -> Option<Notice<H>> {
        self.close_call(cx, origin, index);
        if outcome != Outcome::Completed && self.try_again(cx, origin, index, outcome, status.metadata) {
            return None;
        }
        let was_refused = status.found_it_full || outcome == Outcome::Rejected;
        let mut result = CallResult { outcome, was_refused, spent: status.spent, answer_tokens: 0, waited: 0, handle };
        if let Owner::Request(_) = origin.owner {
            result.waited = self.waits.take(index);
            self.remove_call(cx, origin, index);
        } else if outcome == Outcome::Completed {
            let call = &self.calls[index];
            result.answer_tokens = match &cx.plan.call(call.spec).returns {
                Some(tokens) => tokens.count(call.key.to(Purpose::TokensOut), u32::MAX.into()) as u32,
                None => status.metadata.answer_tokens,
            };
        }
        Some(Notice::Ended(result))
    }

    /// Starts a retry or the fallback, and returns whether there was one to start.
    #[inline(never)]
    fn try_again<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
        outcome: Outcome,
        metadata: ResponseMetadata,
    ) -> bool {
        let (plan, call) = (cx.plan.clone(), &self.calls[index]);
        let (spec, deadline) = (plan.call(call.spec), self.deadline(index).unwrap_or(Nanos::MAX));
        if call.on_fallback || cx.now >= deadline || cx.is_over_budget() {
            return false;
        }
        if call.retries < spec.retries && spec.retry_on.contains(&outcome) {
            // Full jitter: anywhere from zero up to the doubled backoff. A Retry-After comes before that.
            let ceiling = (spec.backoff as f64 * 2_f64.powi(call.retries.min(64).into())).min(YEAR as f64);
            let jitter = (ceiling * call.key.to(Purpose::Backoff).at(call.retries.into()).unit()) as Nanos;
            let asked = if spec.obey_retry_after { Nanos::from(metadata.retry_after) * MICROSECOND } else { 0 };
            let at = cx.now.saturating_add(asked + jitter);
            if at < deadline {
                if spec.retry_budget.is_none() || self.policy_state(index).spend_retry() {
                    self.calls[index].retries += 1;
                    self.await_timer(cx, index, Awaits::Retry(outcome), at);
                    return true;
                }
                cx.recorder.count(&origin.lineage, |attempts| attempts.over_budget += 1);
            }
        }
        let Some(fallback) = spec.fallback else { return false };
        let call = &mut self.calls[index];
        (call.target, call.on_fallback) = (fallback, true);
        self.start_try(cx, origin, index, Reason::Fallback);
        true
    }

    #[inline(always)]
    fn close_call<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
    ) {
        let call = &self.calls[index];
        if call.attempts != [None; 2] || call.awaits != Awaits::Nothing || call.is_paused {
            self.abort_call(cx, origin, index);
        }
    }

    #[inline(never)]
    fn abort_call<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: CallIndex,
    ) {
        self.cancel_call_timer(cx, index);
        for attempt in self.calls[index].attempts.into_iter().flatten() {
            self.abandon(cx, origin, attempt, None);
        }
        self.track_pause(cx, index);
    }

    /// While a call does nothing but wait for answers, its hedge's timer stops, and so does a request's active time.
    /// Call this after any attempt starts or stops waiting.
    pub(super) fn track_pause<S: Sink>(&mut self, cx: &mut Context<S>, index: CallIndex) {
        let call = &mut self.calls[index];
        let mut open = call.attempts.iter().flatten().peekable();
        let is_paused = open.peek().is_some() && open.all(|&attempt| self.attempts[attempt].is_asking);
        if is_paused == std::mem::replace(&mut call.is_paused, is_paused) {
            return;
        }
        if call.awaits == Awaits::Hedge && is_paused {
            let hedge = self.hedges.entry(index);
            *hedge = hedge.saturating_sub(cx.now);
            cx.cancel_timer(&mut call.timer);
        } else if call.awaits == Awaits::Hedge {
            self.await_hedge(cx, index, self.hedges.get(index).saturating_add(cx.now));
        }
        if let Owner::Request(_) = self.calls[index].owner {
            let waited = self.waits.entry(index);
            *waited = if is_paused { waited.wrapping_sub(cx.now) } else { waited.wrapping_add(cx.now) };
        }
    }
}
