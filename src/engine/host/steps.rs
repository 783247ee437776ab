//! Runs a task's steps until it has to wait.

use super::{
    Host,
    task::{Phase, Task, TurnState},
};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::Nanos,
    },
    engine::{Ending, Sink, Update, arena::TaskIndex, caller::Caller, context::Context, timer::TimerTarget},
    record::Activity,
    scenario::{Action, Agent, Emit, Failure, Op, Reply},
};

impl<T> Task<T> {
    #[inline]
    pub(super) fn step_key(&self, op: &Op) -> Key {
        self.lineage.key.at(op.salt.into())
    }
}

/// A task that gave its slot back queues again only for a step that does something.
fn needs_slot(agent: &Agent, action: &Action) -> bool {
    match action {
        Action::Choose(_) | Action::Repeat(_) | Action::Again(_) | Action::Jump | Action::End => false,
        Action::Delegate(step) => step.targets.iter().any(|&target| agent.resolve(target).is_some()),
        _ => true,
    }
}

impl<T> Host<T> {
    /// Advances every task that an input has made ready.
    #[inline]
    pub fn run_ready<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, caller: &mut Caller<S::ClientHandle>) {
        while let Some(task) = self.ready.pop_front() {
            if self.tasks.contains(task) {
                self.advance(cx, caller, task.index());
            }
        }
    }

    /// One input can set off any number of steps and calls, so the loops that take them have their memory reviewed.
    #[inline(always)]
    pub(super) fn review_if_due<S: Sink>(&self, cx: &mut Context<S>, caller: &Caller<S::ClientHandle>) {
        if cx.guard.is_due() {
            self.review(cx, caller);
        }
    }

    #[cold]
    pub fn review<S: Sink>(&self, cx: &mut Context<S>, caller: &Caller<S::ClientHandle>) {
        cx.review_resources(self.footprint() + caller.footprint());
    }

    /// Does nothing to a task that is waiting for something else.
    pub(super) fn advance<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
    ) {
        let plan = cx.plan.clone();
        cx.progressed = cx.now;
        while cx.may_step() {
            self.review_if_due(cx, caller);
            let task = &mut self.tasks[index];
            if task.turn == TurnState::Paused || task.waiter.is_some() {
                return;
            }
            let op = plan.op(task.pc);
            match task.phase {
                Phase::Ready => {}
                Phase::Calling(_) => {
                    cx.recorder.activity(cx.now, index, Activity::Calls);
                    return self.relay_questions(cx, caller, index);
                }
                Phase::Called { succeeded } => {
                    (task.phase, task.turn, task.pc) = (Phase::Ready, TurnState::Open, op.next);
                    if succeeded {
                        continue;
                    }
                    return self.end_task(cx, index, Ending::Failed);
                }
                Phase::Working { .. }
                | Phase::Sharing { .. }
                | Phase::Emitting { .. }
                | Phase::Starting
                | Phase::Throttled
                | Phase::Hung => {
                    return;
                }
            }
            let key = task.step_key(op);
            if op.chance < 1.0 && key.to(Purpose::Chance).unit() >= op.chance {
                task.pc = op.next;
                continue;
            }
            if !task.has_slot && needs_slot(plan.agent(task.agent), &op.action) && !self.take_slot(cx, index) {
                return;
            }
            if !self.take_step(cx, caller, index, op, key) {
                return;
            }
        }
    }

    /// Returns whether the task can go straight on.
    #[inline]
    fn take_step<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        op: &Op,
        key: Key,
    ) -> bool {
        let activity = if matches!(op.action, Action::Delegate(_)) { Activity::Calls } else { Activity::Work };
        cx.recorder.activity(cx.now, index, activity);
        let goes_on = match &op.action {
            Action::Work(work) => self.may_start_work(cx, index, work, key) && self.start_work(cx, index, work, key),
            Action::Delegate(step) => !self.start_calls(cx, caller, index, step, key),
            Action::End => {
                self.end_task(cx, index, Ending::Completed);
                false
            }
            _ => return self.take_rarer_step(cx, caller, index, op, key),
        };
        if goes_on {
            self.tasks[index].pc = op.next;
        }
        goes_on
    }

    /// It isn't inlined, which keeps `take_step` cheap for the common steps.
    #[inline(never)]
    fn take_rarer_step<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &Caller<S::ClientHandle>,
        index: TaskIndex,
        op: &Op,
        key: Key,
    ) -> bool {
        let (task, mut next) = (&mut self.tasks[index], op.next);
        match &op.action {
            Action::Work(_) | Action::Delegate(_) | Action::End => unreachable!("`take_step` takes these"),
            Action::Emit(emit) => {
                task.phase =
                    Phase::Emitting { sent: 0, total: emit.chunks.count(key.to(Purpose::Count), limits::COUNT) as u32 };
                task.own_time = task.own_time.wrapping_sub(cx.now);
                if !self.send_chunks(cx, caller, index, emit, key, None) {
                    return false;
                }
            }
            Action::Cpu(time) => {
                self.start_cpu(cx, index, time.time(key.to(Purpose::Work)));
                return false;
            }
            Action::Interrupt(question) => self.pause(cx, index, *question),
            Action::Reply(reply) => {
                if matches!(**reply, Reply::Artifact(_)) {
                    self.announce(cx, index);
                    *self.chunks.entry(index) += 1;
                }
                self.emit(cx, index, Update::Reply(reply));
                if matches!(**reply, Reply::Message(_)) {
                    self.end_task(cx, index, Ending::Completed);
                    return false;
                }
            }
            Action::Fail(failure) => {
                match *failure {
                    Failure::Hang => {
                        task.phase = Phase::Hung;
                        self.set_budget_hold(cx, index, false);
                    }
                    Failure::Failed => self.end_task(cx, index, Ending::Failed),
                    Failure::Rejected => self.end_task(cx, index, Ending::Rejected),
                    Failure::Break(how) => self.end_task(cx, index, Ending::Broken(how)),
                }
                return false;
            }
            Action::Choose(branches) => next = *branches.pick(key.to(Purpose::Branch)),
            Action::Repeat(rounds) => {
                let total = rounds.count(key.to(Purpose::Count), limits::COUNT) as u32;
                if total > 0 {
                    self.loops.enter(index, total, task.lineage.key);
                    (task.lineage.key, next) = (key.to(Purpose::Round).at(0), task.pc + 1);
                }
            }
            Action::Again(repeat) => match self.loops.end_round(index) {
                (Some(round), outer_key) => {
                    task.lineage.key =
                        outer_key.at(cx.plan.op(*repeat).salt.into()).to(Purpose::Round).at(round.into());
                    next = repeat + 1;
                }
                (None, outer_key) => task.lineage.key = outer_key,
            },
            Action::Jump => {}
        }
        self.tasks[index].pc = next;
        true
    }

    /// `due` is when the timer should have fired.
    #[inline]
    pub fn on_step_timer<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
        due: Nanos,
    ) {
        let (plan, task) = (cx.plan.clone(), &mut self.tasks[index]);
        cx.cancel_timer(&mut task.timer);
        let op = plan.op(task.pc);
        let key = task.step_key(op);
        match (&op.action, task.phase) {
            (Action::Work(work), Phase::Working { since }) => self.end_work(cx, index, work, key, (since, None), 1.0),
            (_, Phase::Starting) => {
                task.phase = Phase::Ready;
                return self.advance(cx, caller, index);
            }
            (Action::Work(work), Phase::Throttled) => {
                self.leave_provider(cx, index, work, Some(due));
                cx.recorder.activity(cx.now, index, Activity::Work);
                if !self.start_work(cx, index, work, key) {
                    return;
                }
            }
            (Action::Emit(emit), _) if !self.send_chunks(cx, caller, index, emit, key, Some(due)) => return,
            _ => {}
        }
        self.tasks[index].pc = op.next;
        self.advance(cx, caller, index);
    }

    /// Breaks off whatever step a task is in. Work is billed for the output that it has written so far.
    pub(super) fn abort_step<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
    ) {
        let (plan, task) = (cx.plan.clone(), &mut self.tasks[index]);
        cx.cancel_timer(&mut task.timer);
        let op = plan.op(task.pc);
        let key = task.step_key(op);
        match (&op.action, task.phase) {
            (Action::Work(work), Phase::Working { since }) => {
                let (before, writing) = self.work_times(cx, index, work, key);
                let from = if before > 0 { self.done_at(&plan, index, work, since, before) } else { since };
                let to = self.done_at(&plan, index, work, since, before.saturating_add(writing));
                let done = cx.now.saturating_sub(from) as f64 / (to - from).max(1) as f64;
                self.end_work(cx, index, work, key, (since, None), done.min(1.0));
            }
            (Action::Work(work), Phase::Throttled) => self.leave_provider(cx, index, work, None),
            (_, Phase::Sharing { .. }) => self.leave_machine(cx, index),
            (_, Phase::Calling(_)) => self.end_calls(cx, caller, index, false),
            _ => {}
        }
    }

    /// Sends the chunks that are due, and returns whether that was all of them. `waited_until` is the due time of a
    /// wait that has just ended. The next counts from there, so that lateness doesn't add up.
    #[inline(never)]
    fn send_chunks<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &Caller<S::ClientHandle>,
        index: TaskIndex,
        emit: &Emit,
        key: Key,
        mut waited_until: Option<Nanos>,
    ) -> bool {
        let Phase::Emitting { mut sent, total } = self.tasks[index].phase else { return true };
        let from = waited_until.unwrap_or(cx.now);
        while sent < total && cx.may_step() {
            self.review_if_due(cx, caller);
            let chunk = key.at(sent.into());
            let gap = if waited_until.take().is_some() { 0 } else { emit.every.time(chunk.to(Purpose::Gap)) };
            if gap > 0 {
                let task = &mut self.tasks[index];
                task.phase = Phase::Emitting { sent, total };
                let at = cx.plan.agent(task.agent).finish(task.replica, from, gap);
                cx.set_timer(&mut task.timer, TimerTarget::Step(index), at);
                return false;
            }
            let bytes = emit.bytes.count(chunk.to(Purpose::Bytes), limits::PAYLOAD_BYTES as u64) as u32;
            self.announce(cx, index);
            *self.chunks.entry(index) += 1;
            sent += 1;
            self.emit(cx, index, Update::Chunk { first: sent == 1, last: sent == total, bytes });
        }
        let task = &mut self.tasks[index];
        task.own_time = task.own_time.wrapping_add(cx.now);
        task.phase = Phase::Ready;
        true
    }
}
