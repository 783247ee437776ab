//! Starts, pauses and ends the flow of new conversations.

use super::{ArrivalsEnd, LoadGenerator};
use crate::{
    base::units::Nanos,
    engine::{Sink, StopReason, arena::RequestIndex, caller::Caller, context::Context, timer::TimerTarget},
    record::Queues,
    scenario::{Load, Shape},
};

/// While the budget holds the load back, its schedule stands still, so that none of it is dropped.
pub struct Pause {
    pub at: Nanos,
    /// They were in time if the load resumes, and part of the drain if it doesn't.
    pub completions: u64,
    /// The backlog and the queues when the pause began. They are reported if the load never resumes.
    backlog: u64,
    queues: Queues,
    /// The pacers whose next arrival has come due.
    pacers: Vec<u32>,
    /// The users and conversations whose next request has.
    pub requests: Vec<RequestIndex>,
}

impl<H: Clone> LoadGenerator<H> {
    /// Starts one pacer's share of the arrivals, or of the users.
    pub fn start_pacer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        pacer: usize,
    ) {
        let plan = cx.plan.clone();
        let Some(load) = plan.load.as_ref().filter(|_| self.status.is_local) else { return };
        self.pacers[pacer].is_started = true;
        // What was due within the duration counts, however late its thread starts.
        let is_open_loop = !matches!(load.shape, Shape::Users(_));
        if self.status.ended.is_some_and(|ended| !(ended.by_time && is_open_loop && cx.stop_reason().is_none())) {
            return;
        }
        if pacer == 0
            && load.duration.is_some()
            && self.status.ended.is_none()
            && !self.end_timer.is_set()
            && !self.is_paused()
        {
            cx.set_timer(&mut self.end_timer, TimerTarget::ArrivalsEnd, cx.recorder.measured_until());
        }
        if let Shape::Users(_) = load.shape {
            for _ in (pacer as u64..self.segment.per_round).step_by(self.pacers.len()) {
                if let Some(number) = self.next_conversation(load) {
                    self.open_conversation(cx, caller, load, number, cx.now);
                }
            }
        } else {
            self.plan_arrival(cx, load, pacer as u32);
        }
        if self.status.total == Some(0) {
            self.on_last_request(cx, load);
        }
    }

    #[inline]
    fn plan_arrival<S: Sink>(&mut self, cx: &mut Context<S>, load: &Load, index: u32) {
        if let Some((conversation, due)) = self.dealer.next(load, cx.root, index as usize) {
            let pacer = &mut self.pacers[index as usize];
            (pacer.conversation, pacer.due) = (conversation, due + self.status.delay);
            cx.set_timer(&mut pacer.timer, TimerTarget::Arrival(index), pacer.due);
        }
    }

    #[inline]
    pub fn on_arrival_timer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        index: u32,
        due: Nanos,
    ) {
        let plan = cx.plan.clone();
        let Some(load) = &plan.load else { return };
        let pacer = &mut self.pacers[index as usize];
        cx.cancel_timer(&mut pacer.timer);
        let number = load.turns.first(pacer.conversation);
        if self.budget_admits(cx) {
            self.plan_arrival(cx, load, index);
            self.open_conversation(cx, caller, load, number, due);
        } else if let Some(pause) = &mut self.pause {
            pause.pacers.push(index);
        }
    }

    /// The first request number of a closed loop's next conversation, if there is to be one.
    pub(super) fn next_conversation(&mut self, load: &Load) -> Option<u64> {
        let number = load.turns.first(self.segment.conversation(self.conversations));
        self.conversations += 1;
        self.bound.is_none_or(|bound| number < bound).then_some(number)
    }

    /// This shard has sent its last request. A sharded open loop of single turns ends its arrivals at the whole load's
    /// last due time, so that all shards sample their backlog together.
    #[cold]
    pub(super) fn on_last_request<S: Sink>(&mut self, cx: &mut Context<S>, load: &Load) {
        let is_scheduled = self.status.is_sharded && load.turns.is_single() && !matches!(load.shape, Shape::Users(_));
        match self.dealer.last_due().map(|due| due + self.status.delay) {
            Some(due) if is_scheduled && due > cx.now => {
                cx.set_timer(&mut self.end_timer, TimerTarget::ArrivalsEnd, due)
            }
            // The duration ends the schedule before the count does.
            None if is_scheduled && load.duration.is_some() => {}
            _ => self.end_arrivals(cx, cx.now, false),
        }
    }

    /// Arrivals that were due before a duration's end are still sent, unless they are overdue.
    pub fn on_end_timer<S: Sink>(&mut self, cx: &mut Context<S>, at: Nanos) {
        self.end_arrivals(cx, at, at == cx.recorder.measured_until());
    }

    fn end_arrivals<S: Sink>(&mut self, cx: &mut Context<S>, at: Nanos, by_time: bool) {
        cx.cancel_timer(&mut self.end_timer);
        if self.status.ended.is_none() {
            self.status.ended = Some(ArrivalsEnd { at, by_time, backlog: self.status.in_flight });
            self.final_queues = Some(self.queues(cx));
        }
    }

    /// Sends no more requests, and lets those in flight end.
    pub fn stop<S: Sink>(&mut self, cx: &mut Context<S>, reason: StopReason) {
        if cx.has_load {
            cx.note_stop(reason);
        }
        // A node's shards learn of the stop, and end their own arrivals.
        if !self.status.is_local {
            return;
        }
        for pacer in &mut self.pacers {
            cx.cancel_timer(&mut pacer.timer);
        }
        for request in self.requests.values_mut() {
            cx.cancel_timer(&mut request.timer);
        }
        if let Some(pause) = self.pause.take() {
            for index in pause.requests {
                self.requests.remove(index);
            }
            // Arrivals ended when the pause began, and what followed was the drain.
            if self.status.ended.is_none() {
                self.status.ended = Some(ArrivalsEnd { at: pause.at, by_time: false, backlog: pause.backlog });
                self.final_queues = Some(pause.queues);
            }
        }
        self.end_arrivals(cx, cx.now, false);
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Whether a request may start now. If not, the load is paused or stopped.
    #[inline]
    pub(super) fn budget_admits<S: Sink>(&mut self, cx: &mut Context<S>) -> bool {
        if !cx.budget.is_set() || !self.is_paused() && cx.budget.has_room(cx.now) {
            return true;
        }
        if !self.is_paused() {
            cx.cancel_timer(&mut self.end_timer);
            let (backlog, queues) = (self.status.in_flight, self.queues(cx));
            let (pacers, requests) = (Vec::new(), Vec::new());
            self.pause = Some(Box::new(Pause { at: cx.now, completions: 0, backlog, queues, pacers, requests }));
        }
        self.stop_if_nothing_to_learn(cx);
        false
    }

    /// A request has ended after this long.
    #[inline(never)]
    pub(super) fn review_budget<S: Sink>(&mut self, cx: &mut Context<S>, latency: Nanos) {
        if cx.budget.is_unmeasurable_after(latency) {
            self.stop(cx, StopReason::Budget(cx.budget.stop_reason()));
        } else {
            self.review_pause(cx);
        }
    }

    /// More is known of the cost, so a paused load may go on, or have nothing left to wait for.
    pub fn review_pause<S: Sink>(&mut self, cx: &mut Context<S>) {
        if !self.is_paused() {
            return;
        }
        if cx.budget.is_worth_resuming() && cx.budget.has_room(cx.now) {
            self.resume(cx);
        } else {
            self.stop_if_nothing_to_learn(cx);
        }
    }

    /// A task whose caller has given it up may still turn out cheaper than foretold.
    fn stop_if_nothing_to_learn<S: Sink>(&mut self, cx: &mut Context<S>) {
        if cx.budget.open_requests() == 0 {
            self.stop(cx, StopReason::Budget(cx.budget.stop_reason()));
        }
    }

    /// Moves the arrivals that are still to come, and the start with them, so that the measured stretch keeps its length.
    fn resume<S: Sink>(&mut self, cx: &mut Context<S>) {
        let Some(pause) = self.pause.take() else { return };
        let delay = cx.now - pause.at;
        self.status.delay += delay;
        if let Some((_, due)) = &mut self.status.first_measured {
            *due += delay;
        }
        cx.recorder.postpone(delay);
        cx.recorder.pace().completed_in_time += pause.completions;
        if pause.backlog > 1 && pause.at >= cx.recorder.measured_from() - delay {
            cx.recorder.pace().paused += delay;
        }
        if cx.plan.load.as_ref().is_some_and(|load| load.duration.is_some()) && self.status.ended.is_none() {
            cx.set_timer(&mut self.end_timer, TimerTarget::ArrivalsEnd, cx.recorder.measured_until());
        }
        for (index, pacer) in (0..).zip(&mut self.pacers) {
            if pacer.timer.is_set() || pause.pacers.contains(&index) {
                pacer.due += delay;
                cx.set_timer(&mut pacer.timer, TimerTarget::Arrival(index), pacer.due);
            }
        }
        for index in pause.requests {
            cx.set_timer(&mut self.requests[index].timer, TimerTarget::Think(index), cx.now);
        }
    }
}
