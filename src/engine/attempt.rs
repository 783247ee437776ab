//! One attempt: a task at the other end, followed through its turns.

use super::{
    Engine, Envelope, Id, Lineage, Order, OrderKind, Report, Sink, Standing, State, Status,
    arena::NONE,
    call::Owner,
    timer::{Alarm, Kind},
};
use crate::{
    base::{
        random::Purpose,
        units::{MINUTE, Nanos, SECOND},
    },
    record::{Outcome, Reason},
    scenario::{OnInterrupt, Question, Via},
};

/// A real agent may never answer, and nothing else would tell.
const REAL_TIMEOUT: Nanos = 5 * MINUTE;

pub struct Attempt<H> {
    pub handle: Option<H>,
    pub call: u32,
    /// The timeout while it runs; the answer's timer while it is asking.
    pub alarm: Alarm,
    pub poll_alarm: Alarm,
    chunks: u32,
    number: u16,
    questions: u16,
    pub asking: bool,
}

impl<S: Sink> Engine<S> {
    /// Whether anyone still listens to an attempt. If not, a driver may hang up.
    #[inline]
    pub fn is_wanted(&self, attempt: Id) -> bool {
        self.attempts.get(attempt).is_some()
    }

    #[inline]
    pub(super) fn lineage_of(&self, owner: Owner) -> &Lineage {
        match owner {
            Owner::Task(task) => &self.tasks[task].lineage,
            Owner::Request(request) => &self.requests[request].lineage,
        }
    }

    #[inline(always)]
    pub(super) fn envelope(&self, index: u32) -> Envelope {
        let attempt = &self.attempts[index];
        let call = &self.calls[attempt.call];
        let above = self.lineage_of(call.owner);
        let from_load = matches!(call.owner, Owner::Request(_));
        let lineage = Lineage {
            key: call.key.at(attempt.number.into()),
            depth: above.depth + 1,
            standing: if from_load && attempt.number == 0 && call.measured {
                Standing::First
            } else {
                above.standing.below()
            },
            via: self.plan.call(call.spec).via,
            ..*above
        };
        Envelope { attempt: self.attempts.id(index), agent: call.target, call: call.spec, lineage, from_load }
    }

    #[inline(always)]
    pub(super) fn start_attempt(&mut self, call_index: u32, reason: Reason) {
        self.note_attempts(call_index, |attempts| match reason {
            Reason::First => {}
            Reason::Retry => attempts.retries += 1,
            Reason::Hedge => attempts.hedges += 1,
            Reason::Fallback => attempts.fallbacks += 1,
        });
        let call = &mut self.calls[call_index];
        let attempt = Attempt {
            handle: None,
            call: call_index,
            alarm: Alarm::default(),
            poll_alarm: Alarm::default(),
            chunks: 0,
            number: call.started,
            questions: 0,
            asking: false,
        };
        let index = self.attempts.insert(attempt).index();
        call.attempts[usize::from(reason == Reason::Hedge)] = index;
        call.started += 1;
        let follows = match call.owner {
            Owner::Request(request) => self.requests[request].follows.clone(),
            Owner::Task(_) => None,
        };
        if self.tracer.is_some() {
            let (envelope, call) = (self.envelope(index), &self.calls[call_index]);
            let (owner, key) = (call.owner, call.key);
            self.traced(|tracer, now| tracer.send(&envelope, owner, key, reason, now));
        }
        self.start_turn(index, OrderKind::Send(follows, self.terms(call_index)));
    }

    #[inline(always)]
    fn start_turn(&mut self, index: u32, kind: OrderKind<S::Handle>) {
        let envelope = self.envelope(index);
        let default = || self.plan.agent(envelope.agent).remote.is_some().then_some(REAL_TIMEOUT);
        let timeout = self.plan.call(envelope.call).timeout.or_else(default);
        self.set_attempt_timer(index, timeout);
        self.progressed = self.now;
        self.dispatch(Order { envelope, kind });
    }

    /// It fires after `delay`, or at the call's deadline if that comes first.
    #[inline(always)]
    fn set_attempt_timer(&mut self, index: u32, delay: Option<Nanos>) {
        let deadline = self.deadline(self.attempts[index].call);
        if delay.is_some() || deadline.is_some() {
            let at = self.now.saturating_add(delay.unwrap_or(Nanos::MAX)).min(deadline.unwrap_or(Nanos::MAX));
            self.clock.set(&mut self.attempts[index].alarm, &mut self.sink, Kind::Attempt, index, at);
        }
    }

    pub(super) fn send_answer(&mut self, index: u32) {
        let attempt = &mut self.attempts[index];
        let Some(handle) = attempt.handle.clone() else {
            return self.leave(index, Outcome::Errored);
        };
        attempt.asking = false;
        let (call, number) = (attempt.call, attempt.questions - 1);
        self.start_turn(index, OrderKind::Answer(handle, number));
        self.track_pause(call);
    }

    #[inline(never)]
    pub(super) fn on_attempt_timer(&mut self, index: u32) {
        let attempt = &mut self.attempts[index];
        self.clock.clear(&mut attempt.alarm);
        let call = attempt.call;
        if attempt.asking && self.deadline(call).is_none_or(|deadline| self.now < deadline) {
            return self.send_answer(index);
        }
        if let Owner::Task(task) = self.calls[call].owner
            && self.expire_if_late(task)
        {
            return;
        }
        self.note_attempts(call, |attempts| attempts.timeouts += 1);
        self.leave(index, Outcome::TimedOut);
    }

    #[inline(never)]
    pub(super) fn on_poll_timer(&mut self, index: u32) {
        self.stop_polling(index);
        // With nothing else going on, a whole cycle of polls without news means that the task hangs.
        let futile = self.clock.only_polls() && self.now - self.progressed > 2 * self.poll_cycle + SECOND;
        let futile = futile && !self.outside.parts.exist;
        if let Some(handle) = self.attempts[index].handle.clone().filter(|_| !futile) {
            self.dispatch(Order { envelope: self.envelope(index), kind: OrderKind::Poll(handle) });
        }
    }

    #[inline]
    fn stop_polling(&mut self, index: u32) {
        if self.clock.polls > 0 && self.attempts[index].poll_alarm.is_set() {
            self.clock.clear(&mut self.attempts[index].poll_alarm);
            self.clock.polls -= 1;
        }
    }

    /// Acts on a report that has crossed the network.
    #[inline(always)]
    pub(super) fn hear(&mut self, report: Report<S::Handle>) {
        let Report { attempt: id, handle, status } = report;
        if !self.is_wanted(id) {
            return self.pay_owed_cancel(id, handle, status.state);
        }
        let index = id.index();
        // A task that stops at the deadline may be heard of just before the caller's own timer.
        if self.deadline(self.attempts[index].call).is_some_and(|deadline| self.now >= deadline) {
            return self.on_attempt_timer(index);
        }
        let attempt = &mut self.attempts[index];
        if handle.is_some() {
            attempt.handle = handle;
        }
        let call = &self.calls[attempt.call];
        let spec = self.plan.call(call.spec);
        let (via, poll_every) = (spec.via, spec.poll_every);
        if let (Some(since), true) = (status.since, call.measured && status.state != State::Running) {
            self.ledger.channels[via as usize].delay.record(self.now.saturating_sub(since));
        }
        if let (Owner::Request(request), true) = (call.owner, status.has_spoken || status.chunks > 0) {
            let fresh = status.chunks.saturating_sub(attempt.chunks);
            attempt.chunks += fresh;
            self.see_answer(request, fresh, status.has_spoken);
        }
        let attempt = &mut self.attempts[index];
        match status.state {
            State::Ended(outcome) => self.end_attempt(index, outcome, status),
            _ if attempt.asking => {}
            State::Asking(question) => self.take_question(index, question),
            State::Running if via == Via::Poll && !attempt.poll_alarm.is_set() => {
                self.poll_cycle = self.poll_cycle.max(poll_every);
                self.clock.polls += 1;
                self.clock.set(
                    &mut attempt.poll_alarm,
                    &mut self.sink,
                    Kind::Poll,
                    index,
                    self.now.saturating_add(poll_every),
                );
            }
            State::Running => {}
        }
    }

    #[inline(never)]
    fn take_question(&mut self, index: u32, question: Question) {
        self.stop_polling(index);
        self.progressed = self.now;
        let envelope = self.envelope(index);
        let attempt = &mut self.attempts[index];
        self.clock.clear(&mut attempt.alarm);
        attempt.asking = true;
        attempt.questions += 1;
        let (call, questions) = (attempt.call, attempt.questions);
        self.ledger.interrupts += u64::from(envelope.from_load && envelope.lineage.standing.is_measured());
        let spec = self.plan.call(envelope.call);
        match (spec.on_interrupt, self.calls[call].owner) {
            (OnInterrupt::Abandon, _) => return self.leave(index, Outcome::Abandoned),
            _ if questions > spec.max_turns => {
                self.note_attempts(call, |attempts| attempts.turn_limits += 1);
                return self.leave(index, Outcome::Abandoned);
            }
            (OnInterrupt::Escalate, Owner::Task(task)) => {
                self.escalate(task, envelope.attempt, question);
                self.set_attempt_timer(index, None);
            }
            _ => match spec.answer_time.time(envelope.lineage.key.to(Purpose::Answer).at(questions.into())) {
                0 => return self.send_answer(index),
                delay => self.set_attempt_timer(index, Some(delay)),
            },
        }
        self.track_pause(call);
    }

    /// The task has ended.
    #[inline(always)]
    fn end_attempt(&mut self, index: u32, outcome: Outcome, status: Status) {
        let attempt = self.remove_attempt(index, Some(outcome));
        self.count_attempt(attempt.call, outcome, status, attempt.handle);
    }

    /// The caller ends the attempt, though the task hasn't ended.
    fn leave(&mut self, index: u32, outcome: Outcome) {
        let call = self.attempts[index].call;
        self.give_up(index, Some(outcome));
        self.count_attempt(call, outcome, Status::of(State::Ended(outcome), 0), None);
    }

    /// Stops listening, and cancels the task if the call says so and the task's id can be had.
    /// It has no `outcome` if it is merely no longer needed.
    #[inline(never)]
    pub(super) fn give_up(&mut self, index: u32, outcome: Option<Outcome>) {
        let envelope = self.envelope(index);
        let attempt = self.remove_attempt(index, outcome);
        let spec = self.plan.call(envelope.call);
        match attempt.handle {
            Some(handle) if spec.cancel => self.dispatch(Order { envelope, kind: OrderKind::Cancel(handle) }),
            // Every channel but the blocking one names the task in a first reply that is already on its way.
            None if spec.cancel && spec.via != Via::Blocking => {
                _ = self.owed_cancels.insert(envelope.attempt, envelope)
            }
            _ => self.note_attempts(attempt.call, |attempts| attempts.orphans += 1),
        }
    }

    fn pay_owed_cancel(&mut self, attempt: Id, handle: Option<S::Handle>, state: State) {
        if let (Some(envelope), Some(handle), State::Running | State::Asking(_)) =
            (self.owed_cancels.remove(&attempt), handle, state)
        {
            self.dispatch(Order { envelope, kind: OrderKind::Cancel(handle) });
        }
    }

    #[inline(always)]
    fn remove_attempt(&mut self, index: u32, outcome: Option<Outcome>) -> Attempt<S::Handle> {
        self.traced(|tracer, now| tracer.hear(index, outcome, now));
        self.stop_polling(index);
        self.progressed = self.now;
        self.paths.take(index);
        let mut attempt = self.attempts.remove(index);
        self.clock.clear(&mut attempt.alarm);
        let attempts = &mut self.calls[attempt.call].attempts;
        attempts[usize::from(attempts[0] != index)] = NONE;
        attempt
    }
}
