//! One attempt: a task at the other end, followed through its turns.

use super::{CallOrigin, Caller, Notice, Owner, futile_polling_time};
use crate::{
    base::{
        random::Purpose,
        units::{MINUTE, Nanos},
    },
    engine::{
        Attribution, ClientCommand, ClientEvent, CommandKind, Envelope, Lineage, Sink, State, Status,
        arena::{AttemptIndex, CallIndex},
        context::{Context, OtherNodes},
        timer::{TimerHandle, TimerTarget},
    },
    record::{Outcome, Reason},
    scenario::{OnInterrupt, Question, Via},
};

/// The default timeout of a call to a real agent, which may never answer.
const REAL_TIMEOUT: Nanos = 5 * MINUTE;

pub struct Attempt<H> {
    handle: Option<H>,
    pub call: CallIndex,
    /// For the timeout while the task runs, and for the answer while it asks.
    pub timer: TimerHandle,
    pub poll_timer: TimerHandle,
    chunks: u32,
    /// Its place among its call's attempts.
    pub number: u16,
    questions: u16,
    pub is_asking: bool,
}

impl<H: Clone> Caller<H> {
    #[inline(always)]
    fn envelope<S: Sink>(&self, cx: &Context<S>, origin: &CallOrigin<'_, H>, index: AttemptIndex) -> Envelope {
        let attempt = &self.attempts[index];
        let (call, above) = (&self.calls[attempt.call], &origin.lineage);
        let from_load = matches!(origin.owner, Owner::Request(_));
        let is_first = from_load && attempt.number == 0 && above.is_measured();
        let lineage = Lineage {
            key: call.key.at(attempt.number.into()),
            depth: above.depth + 1,
            attribution: if is_first { Attribution::First } else { above.attribution.below() },
            via: cx.plan.call(call.spec).via,
            ..*above
        };
        Envelope { attempt: self.attempts.id(index), agent: call.target, call: call.spec, lineage, from_load }
    }

    #[inline(always)]
    pub(super) fn start_attempt<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        call_index: CallIndex,
        reason: Reason,
    ) {
        cx.recorder.count(&origin.lineage, |attempts| match reason {
            Reason::First => {}
            Reason::Retry => attempts.retries += 1,
            Reason::Hedge => attempts.hedges += 1,
            Reason::Fallback => attempts.fallbacks += 1,
        });
        let call = &mut self.calls[call_index];
        let attempt = Attempt {
            handle: None,
            call: call_index,
            timer: TimerHandle::default(),
            poll_timer: TimerHandle::default(),
            chunks: 0,
            number: call.started,
            questions: 0,
            is_asking: false,
        };
        let index = self.attempts.insert(attempt).index();
        call.attempts[usize::from(reason == Reason::Hedge)] = Some(index);
        call.started += 1;
        let envelope = self.envelope(cx, origin, index);
        if let Some(tracer) = cx.recorder.tracer() {
            let task = if let Owner::Task(task) = origin.owner { Some(task) } else { None };
            tracer.attempt_started(&envelope, task, self.calls[call_index].key, reason, cx.now);
        }
        let kind = CommandKind::Send(origin.previous.cloned(), self.request_metadata(cx, origin, call_index));
        self.start_turn(cx, ClientCommand { envelope, kind });
    }

    #[inline(always)]
    fn start_turn<S: Sink<ClientHandle = H>>(&mut self, cx: &mut Context<S>, command: ClientCommand<H>) {
        let Envelope { attempt, agent, call, .. } = command.envelope;
        let default = || cx.plan.agent(agent).remote.is_some().then_some(REAL_TIMEOUT);
        let timeout = cx.plan.call(call).timeout.or_else(default);
        self.set_attempt_timer(cx, attempt.index(), timeout);
        cx.progressed = cx.now;
        self.send(cx, command);
    }

    /// It fires after `delay`, or at the call's deadline if that comes first.
    #[inline(always)]
    fn set_attempt_timer<S: Sink>(&mut self, cx: &mut Context<S>, index: AttemptIndex, delay: Option<Nanos>) {
        let deadline = self.deadline(self.attempts[index].call);
        if delay.is_some() || deadline.is_some() {
            let at = cx.now.saturating_add(delay.unwrap_or(Nanos::MAX)).min(deadline.unwrap_or(Nanos::MAX));
            cx.set_timer(&mut self.attempts[index].timer, TimerTarget::Attempt(index), at);
        }
    }

    /// Answers the question that the attempt's task has asked.
    pub fn answer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
    ) -> Option<Notice<H>> {
        let attempt = &mut self.attempts[index];
        let Some(handle) = attempt.handle.clone() else { return self.give_up(cx, origin, index, Outcome::Errored) };
        attempt.is_asking = false;
        let (call, kind) = (attempt.call, CommandKind::Answer(handle, attempt.questions - 1));
        self.start_turn(cx, ClientCommand { envelope: self.envelope(cx, origin, index), kind });
        self.track_pause(cx, call);
        None
    }

    #[inline(never)]
    pub fn on_attempt_timer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
    ) -> Option<Notice<H>> {
        let attempt = &mut self.attempts[index];
        cx.cancel_timer(&mut attempt.timer);
        let (call, is_asking) = (attempt.call, attempt.is_asking);
        if is_asking && self.deadline(call).is_none_or(|deadline| cx.now < deadline) {
            return self.answer(cx, origin, index);
        }
        if origin.deadline.is_some_and(|deadline| deadline <= cx.now) {
            return Some(Notice::OwnerIsLate);
        }
        cx.recorder.count(&origin.lineage, |attempts| attempts.timeouts += 1);
        self.give_up(cx, origin, index, Outcome::TimedOut)
    }

    #[inline(never)]
    pub fn on_poll_timer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
    ) {
        self.cancel_poll(cx, index);
        let is_futile = cx.timer_count() == self.polls
            && cx.other_nodes != OtherNodes::Active
            && cx.now - cx.progressed > futile_polling_time(self.poll_cycle);
        if let Some(handle) = self.attempts[index].handle.clone().filter(|_| !is_futile) {
            self.send(
                cx,
                ClientCommand { envelope: self.envelope(cx, origin, index), kind: CommandKind::Poll(handle) },
            );
        }
    }

    #[inline]
    fn cancel_poll<S: Sink>(&mut self, cx: &mut Context<S>, index: AttemptIndex) {
        if self.polls > 0 && self.attempts[index].poll_timer.is_set() {
            cx.cancel_timer(&mut self.attempts[index].poll_timer);
            self.polls -= 1;
        }
    }

    /// Acts on an event of an attempt that is still wanted, once the event has crossed the network.
    #[inline(always)]
    pub fn on_event<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        event: ClientEvent<H>,
    ) -> Option<Notice<H>> {
        let ClientEvent { attempt: id, handle, status } = event;
        let (index, call) = (id.index(), self.attempts[id.index()].call);
        if handle.is_some() {
            self.attempts[index].handle = handle;
        }
        // A task that stops at the deadline may be heard of just before the caller's own timer fires.
        if self.deadline(call).is_some_and(|deadline| cx.now >= deadline) {
            return self.on_attempt_timer(cx, origin, index);
        }
        let spec = cx.plan.call(self.calls[call].spec);
        let (via, poll_every) = (spec.via, spec.poll_every);
        if let Some(since) = status.since.filter(|_| status.state != State::Running)
            && let Some(channel) = cx.recorder.channel(&Lineage { via, ..origin.lineage })
        {
            channel.delay.record(cx.now.saturating_sub(since));
        }
        if matches!(origin.owner, Owner::Request(_)) && (status.has_spoken || status.chunks > 0) {
            self.record_answer(cx, origin, index, &status);
        }
        let attempt = &mut self.attempts[index];
        match status.state {
            State::Ended(outcome) => {
                let handle = self.remove_attempt(cx, index, Some(outcome)).handle;
                self.on_attempt_end(cx, origin, call, outcome, status, handle)
            }
            _ if attempt.is_asking => None,
            State::Asking(question) => self.on_question(cx, origin, index, question),
            State::Running => {
                if via == Via::Poll && !attempt.poll_timer.is_set() {
                    self.poll_cycle = self.poll_cycle.max(poll_every);
                    self.polls += 1;
                    cx.set_timer(&mut attempt.poll_timer, TimerTarget::Poll(index), cx.now.saturating_add(poll_every));
                }
                None
            }
        }
    }

    /// An event of an abandoned attempt may name a task that is still to be canceled.
    pub fn on_unwanted_event<S: Sink<ClientHandle = H>>(&mut self, cx: &mut Context<S>, event: ClientEvent<H>) {
        if let (Some(envelope), Some(handle), State::Running | State::Asking(_)) =
            (self.owed_cancels.remove(&event.attempt), event.handle, event.status.state)
        {
            self.send(cx, ClientCommand { envelope, kind: CommandKind::Cancel(handle) });
        }
    }

    /// Counts the chunks that the load gets, and times the first words.
    fn record_answer<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
        status: &Status,
    ) {
        let attempt = &mut self.attempts[index];
        let new_chunks = status.chunks.saturating_sub(attempt.chunks);
        attempt.chunks += new_chunks;
        if origin.lineage.is_measured() {
            cx.recorder.chunks(new_chunks);
            if status.has_spoken && !std::mem::replace(&mut self.calls[attempt.call].has_spoken, true) {
                cx.recorder.first_chunk(cx.now.saturating_sub(origin.due));
            }
        }
    }

    #[inline(never)]
    fn on_question<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
        question: Question,
    ) -> Option<Notice<H>> {
        self.cancel_poll(cx, index);
        cx.progressed = cx.now;
        let (plan, envelope) = (cx.plan.clone(), self.envelope(cx, origin, index));
        let attempt = &mut self.attempts[index];
        cx.cancel_timer(&mut attempt.timer);
        attempt.is_asking = true;
        attempt.questions += 1;
        let (call, questions, spec) = (attempt.call, attempt.questions, plan.call(envelope.call));
        if envelope.from_load && envelope.lineage.is_measured() {
            cx.recorder.interrupt();
        }
        let mut notice = None;
        match (spec.on_interrupt, origin.owner) {
            (OnInterrupt::Abandon, _) => return self.give_up(cx, origin, index, Outcome::Abandoned),
            _ if questions > spec.max_turns => {
                cx.recorder.count(&origin.lineage, |attempts| attempts.turn_limits += 1);
                return self.give_up(cx, origin, index, Outcome::Abandoned);
            }
            (OnInterrupt::Escalate, Owner::Task(_)) => {
                notice = Some(Notice::Question(envelope.attempt, question));
                self.set_attempt_timer(cx, index, None);
            }
            _ => match spec.answer_time.time(envelope.lineage.key.to(Purpose::Answer).at(questions.into())) {
                0 => return self.answer(cx, origin, index),
                delay => self.set_attempt_timer(cx, index, Some(delay)),
            },
        }
        self.track_pause(cx, call);
        notice
    }

    /// The caller ends the attempt with `outcome`, though the task hasn't ended.
    fn give_up<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
        outcome: Outcome,
    ) -> Option<Notice<H>> {
        let call = self.attempts[index].call;
        self.abandon(cx, origin, index, Some(outcome));
        self.on_attempt_end(cx, origin, call, outcome, Status::of(State::Ended(outcome), 0), None)
    }

    /// Stops waiting, and cancels the task if the call says so and the task's id can be had. It has no `outcome` if it
    /// is merely no longer needed.
    #[inline(never)]
    pub(super) fn abandon<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        origin: &CallOrigin<'_, H>,
        index: AttemptIndex,
        outcome: Option<Outcome>,
    ) {
        let envelope = self.envelope(cx, origin, index);
        let handle = self.remove_attempt(cx, index, outcome).handle;
        let cancels = cx.plan.call(envelope.call).cancel;
        match handle {
            Some(handle) if cancels => self.send(cx, ClientCommand { envelope, kind: CommandKind::Cancel(handle) }),
            // Every channel but the blocking one names the task in a first reply that is already on its way.
            None if cancels && envelope.lineage.via != Via::Blocking => {
                self.owed_cancels.insert(envelope.attempt, envelope);
            }
            _ => cx.recorder.count(&origin.lineage, |attempts| attempts.orphans += 1),
        }
    }

    #[inline(always)]
    fn remove_attempt<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        index: AttemptIndex,
        outcome: Option<Outcome>,
    ) -> Attempt<H> {
        if let Some(tracer) = cx.recorder.tracer() {
            tracer.attempt_ended(index, outcome, cx.now);
        }
        self.cancel_poll(cx, index);
        cx.progressed = cx.now;
        self.network.forget(index);
        let mut attempt = self.attempts.remove(index);
        cx.cancel_timer(&mut attempt.timer);
        let attempts = &mut self.calls[attempt.call].attempts;
        attempts[usize::from(attempts[0] != Some(index))] = None;
        attempt
    }
}
