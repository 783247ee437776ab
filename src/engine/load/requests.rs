//! The life of one request, and the way from it to the next of its conversation or user.

use super::{LoadGenerator, Request};
use crate::{
    base::{
        random::Purpose,
        units::{MILLISECOND, Nanos},
    },
    engine::{
        Attribution, Lineage, Sink,
        arena::RequestIndex,
        caller::{CallResult, Caller},
        context::{Context, Deferred},
        timer::{TimerHandle, TimerTarget},
    },
    record::Outcome,
    scenario::{Load, Shape},
};

/// How long late arrivals are still sent, from the first that starts after the duration. Later ones are dropped.
const CATCH_UP: Nanos = 100 * MILLISECOND;

impl<H: Clone> LoadGenerator<H> {
    #[inline]
    pub(super) fn open_conversation<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        load: &Load,
        number: u64,
        due: Nanos,
    ) {
        let lineage = Lineage { request: number, ..Lineage::default() };
        let request = Request { lineage, due, is_open: false, previous: None, timer: TimerHandle::default() };
        let index = self.requests.insert(request).index();
        self.start_request(cx, caller, load, index, due);
    }

    pub fn on_think_timer<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        index: RequestIndex,
        due: Nanos,
    ) {
        cx.cancel_timer(&mut self.requests[index].timer);
        if let Some(load) = &cx.plan.clone().load {
            self.start_request(cx, caller, load, index, due);
        }
    }

    /// A request's latency counts from when it was due, even if it starts late.
    #[inline]
    fn start_request<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        load: &Load,
        index: RequestIndex,
        due: Nanos,
    ) {
        if !self.budget_admits(cx) {
            match &mut self.pause {
                Some(pause) => pause.requests.push(index),
                None => drop(self.requests.remove(index)),
            }
            return;
        }
        let request = &mut self.requests[index];
        let number = request.lineage.request;
        let conversation = cx.root.to(Purpose::Context).at(load.turns.conversation(number));
        let attribution = if due >= cx.recorder.measured_from() { Attribution::Later } else { Attribution::Warmup };
        let key = cx.root.to(Purpose::Request).at(number);
        let lineage = Lineage { key, context: conversation.0 as u32, attribution, ..request.lineage };
        (request.lineage, request.due, request.is_open) = (lineage, due, true);
        self.record_start(cx, &lineage, due);

        let is_overdue =
            cx.now > cx.recorder.measured_until() && cx.now - *self.overran_at.get_or_insert(cx.now) > CATCH_UP;
        if is_overdue && lineage.is_measured() {
            cx.recorder.pace().overdue += 1;
        }
        if is_overdue || self.max_in_flight.is_some_and(|limit| self.status.in_flight > limit) {
            let dropped = CallResult {
                outcome: Outcome::Dropped,
                was_refused: false,
                spent: 0,
                answer_tokens: 0,
                waited: 0,
                handle: None,
            };
            self.end_request(cx, caller, index, dropped);
        } else if cx.may_step() {
            cx.recorder.pace().last_sent = cx.now;
            let target = *load.targets.pick(conversation.to(Purpose::Target));
            caller.start_call(cx, &self.origin(index), load.call, target, key);
        }
        if self.status.total == Some(self.status.issued) {
            self.on_last_request(cx, load);
        }
    }

    #[inline]
    fn record_start<S: Sink>(&mut self, cx: &mut Context<S>, lineage: &Lineage, due: Nanos) {
        if lineage.is_measured() {
            cx.recorder.request_offered(due);
            cx.recorder.pace().offer(due);
            if let Some(tracer) = cx.recorder.tracer() {
                tracer.request_started(lineage.request, lineage.key, due);
            }
            let first = self.status.first_measured.get_or_insert((lineage.request, due));
            *first = (first.0.min(lineage.request), first.1.min(due));
        }
        self.status.issued += 1;
        self.status.in_flight += 1;
        cx.budget.open(&cx.plan, lineage.request, cx.now);
        if self.status.issued.is_power_of_two() {
            self.sample_queues(cx);
        }
        if self.status.total.is_some() {
            // A counted load ends by itself, however little time it takes.
            cx.guard.note_progress();
        }
    }

    #[inline]
    pub fn end_request<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        index: RequestIndex,
        result: CallResult<H>,
    ) {
        let request = &mut self.requests[index];
        request.is_open = false;
        let (lineage, due) = (request.lineage, request.due);
        self.record_end(cx, &lineage, due, &result);
        if cx.budget.is_set() {
            cx.budget.release(lineage.request, result.outcome == Outcome::Completed, cx.now);
            self.review_budget(cx, cx.now.saturating_sub(due));
        }
        self.plan_next_request(cx, caller, index, result);
    }

    #[inline]
    fn record_end<S: Sink>(&mut self, cx: &mut Context<S>, lineage: &Lineage, due: Nanos, result: &CallResult<H>) {
        let (now, recorder, outcome) = (cx.now, &mut cx.recorder, result.outcome);
        self.status.in_flight -= 1;
        self.status.last_end = now;
        if lineage.is_measured() {
            recorder.request_ended(now, outcome, due, result.waited, result.spent);
            recorder.cohort(now, lineage.request, due, outcome, result.was_refused);
            if let Some(tracer) = recorder.tracer() {
                tracer.request_ended(lineage.request, outcome, now);
            }
        }
        // The window counts what ends in it, whenever that started.
        let (from, until) = (recorder.measured_from(), recorder.measured_until());
        // The schedule stands still in a pause.
        let at = self.pause.as_ref().map_or(now, |pause| pause.at);
        if outcome == Outcome::Completed && (at > from || from == 0) && at <= until {
            recorder.completion_in_window();
            if let Some(pause) = &mut self.pause {
                pause.completions += 1;
            } else if self.status.ended.is_none_or(|end| now <= end.at) {
                recorder.pace().completed_in_time += 1;
            }
        }
        // What ends on the window's edge is no backlog.
        if let Some(end) = self.status.ended.as_mut().filter(|end| end.by_time && end.at == now) {
            end.backlog = self.status.in_flight;
        }
    }

    #[inline]
    fn plan_next_request<S: Sink<ClientHandle = H>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<H>,
        index: RequestIndex,
        result: CallResult<H>,
    ) {
        let plan = cx.plan.clone();
        let Some(load) = &plan.load else { return };
        let lineage = self.requests[index].lineage;
        let number = lineage.request;
        let goes_on = !load.turns.is_last(number) && self.bound.is_none_or(|bound| number + 1 < bound);
        if !goes_on && !load.turns.is_single() {
            cx.deferred.push(Deferred::ForgetConversation(load.turns.conversation(number)));
        }
        let next = match load.shape {
            _ if self.status.ended.is_some() => None,
            _ if goes_on => Some(number + 1),
            Shape::Users(_) => self.next_conversation(load),
            _ => None,
        };
        let due = cx.now.saturating_add(load.think.time(lineage.key.to(Purpose::Think)));
        if lineage.is_measured() {
            cx.recorder.pace().user_time += u128::from(due.saturating_sub(self.requests[index].due));
        }
        let Some(next) = next.filter(|_| due < cx.recorder.measured_until() || self.is_paused()) else {
            self.requests.remove(index);
            return;
        };
        let request = &mut self.requests[index];
        request.lineage.request = next;
        request.previous = result.handle.or(request.previous.take()).filter(|_| goes_on);
        // A dropped request ends as it starts, so its successor goes by way of a timer and not the stack.
        if due == cx.now && result.outcome != Outcome::Dropped {
            self.start_request(cx, caller, load, index, due);
        } else {
            cx.set_timer(&mut request.timer, TimerTarget::Think(index), due);
        }
    }

    /// Takes a wait that was the driver's own out of a request's latency.
    pub fn discount(&mut self, index: RequestIndex, wait: Nanos) {
        self.requests[index].due += wait;
    }
}
