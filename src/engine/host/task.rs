//! The life of a mock's task: arrival, slot, pause, resumption and end.

use super::{Host, calls::Group, duplicates::Sharing};
use crate::{
    base::units::{Nanos, Picos},
    engine::{
        Ending, Lineage, NewTask, Parent, ResponseMetadata, Sink, TaskId, TaskInfo, Update,
        arena::TaskIndex,
        caller::Caller,
        context::{Context, Deferred},
        recorder::TaskRef,
        shared::WaiterIndex,
        timer::{TimerHandle, TimerTarget},
    },
    record::{Activity, Spend},
    scenario::{AgentId, Pc, Program, Question, Via},
};

pub struct Task<T> {
    /// Inside a `repeat`, its key is the round's.
    pub lineage: Lineage,
    pub handle: T,
    pub agent: AgentId,
    pub replica: u32,
    /// The step that it is at.
    pub pc: Pc,
    pub phase: Phase,
    pub timer: TimerHandle,
    /// Its place in the queue for a slot.
    pub waiter: Option<WaiterIndex>,
    pub arrived: Nanos,
    /// Spent on its result so far: by itself, and by the calls whose results it took.
    pub spent: Picos,
    /// Time in its own steps. A step takes off its start and adds its end, so this wraps in between.
    pub own_time: Nanos,
    pub has_slot: bool,
    has_started: bool,
    is_announced: bool,
    /// Its request's cost is still open because of it.
    holds_budget: bool,
    pub turn: TurnState,
}

#[derive(Clone, Copy)]
pub enum Phase {
    /// About to take the step at `pc`.
    Ready,
    Working {
        since: Nanos,
    },
    /// It works on a machine whose speed it shares, or waits for room there.
    Sharing {
        since: Nanos,
    },
    Emitting {
        sent: u32,
        total: u32,
    },
    Calling(Group),
    /// Its calls are over, and it has yet to act on that.
    Called {
        succeeded: bool,
    },
    /// It waits for its replica's cold start, or to try a model again.
    Starting,
    /// It waits for a provider's limit.
    Throttled,
    /// It waits for good or, as a duplicate, for its original.
    Hung,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TurnState {
    Open,
    /// Waiting for its caller's answer.
    Paused,
    /// It has an answer that it has yet to pass down.
    Answered,
}

impl<T> Task<T> {
    pub fn waits_for_good(&self) -> bool {
        matches!(self.phase, Phase::Hung) || self.turn == TurnState::Paused
    }

    #[inline]
    fn server(&self) -> (AgentId, u32) {
        (self.agent, self.replica)
    }
}

impl<T> Host<T> {
    /// Starts a task. Its first updates, and even its end, may come before this returns.
    #[inline(always)]
    pub fn admit<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        new: NewTask,
        handle: T,
        parent: Parent,
    ) -> TaskId {
        let NewTask { agent, lineage, .. } = new;
        self.rescale(cx, agent);
        let replica = new.replica.unwrap_or_else(|| self.slots.pick_replica(agent, &lineage));
        let program = new.program.unwrap_or(cx.plan.agent(agent).program);
        let id = self.tasks.insert(Task {
            lineage,
            handle,
            agent,
            replica,
            pc: program.start,
            phase: Phase::Ready,
            timer: TimerHandle::default(),
            waiter: None,
            arrived: cx.now,
            spent: 0,
            own_time: 0,
            has_slot: false,
            has_started: false,
            is_announced: false,
            holds_budget: false,
            turn: TurnState::Open,
        });
        let index = id.index();
        if !matches!(parent, Parent::Nobody) {
            self.parents.insert(index, parent);
        }
        cx.progressed = cx.now;
        cx.recorder.task_arrived(agent, &lineage);
        cx.count_move();
        self.set_budget_hold(cx, index, true);
        if let Some(tracer) = cx.recorder.tracer() {
            tracer.task_arrived(TaskRef::Mock(index), &lineage, cx.now);
        }
        if lineage.depth > cx.plan.max_hops || self.slots.is_full((agent, replica)) {
            self.end_task(cx, index, Ending::Rejected);
        } else if new.metadata.is_none() && !self.admission.applies_to(agent)
            || self.pass_admission(cx, caller, index, new.metadata.unwrap_or_default())
        {
            if !program.may_send_message {
                self.announce(cx, index);
            }
            if self.take_slot(cx, index) {
                self.advance(cx, caller, index);
            }
        }
        id
    }

    /// Answers a paused task, and says whether it was one. `restart` replaces the steps that it has left.
    pub fn resume<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        id: TaskId,
        restart: Option<Program>,
    ) -> bool {
        if !self.tasks.get(id).is_some_and(|task| task.turn == TurnState::Paused) {
            return false;
        }
        let index = id.index();
        self.emit(cx, index, Update::Resumed);
        if let Some(Sharing::Duplicate(original)) = self.sharing(index) {
            self.tasks[index].turn = TurnState::Open;
            self.resume(cx, caller, original, restart);
            return true;
        }
        self.set_budget_hold(cx, index, true);
        // Otherwise it was passing on a callee's question.
        let asked_itself = matches!(self.tasks[index].phase, Phase::Ready);
        if let Some(program) = restart.filter(|_| asked_itself) {
            self.loops.leave_all(index);
            self.tasks[index].pc = program.start;
        }
        let task = &mut self.tasks[index];
        task.turn = if asked_itself { TurnState::Open } else { TurnState::Answered };
        let needs_slot = asked_itself || cx.plan.agent(task.agent).hold_slot;
        if !needs_slot || self.take_slot(cx, index) {
            self.advance(cx, caller, index);
        }
        true
    }

    /// Stops a task at once, if it hasn't ended.
    pub fn cancel<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        id: TaskId,
    ) {
        if !self.tasks.contains(id) {
            return;
        }
        let index = id.index();
        // A deadline comes at once for a task, its caller and all below it. Whichever is handled first, the task expires.
        if self.find_extra(index).and_then(|extra| extra.deadline).is_some_and(|deadline| deadline <= cx.now) {
            return self.expire(cx, caller, index);
        }
        self.abort_step(cx, caller, index);
        self.end_task(cx, index, Ending::Canceled);
    }

    /// A task stops at its deadline as if it were canceled.
    #[inline(never)]
    pub fn expire<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        caller: &mut Caller<S::ClientHandle>,
        index: TaskIndex,
    ) {
        cx.recorder.count(&self.tasks[index].lineage, |attempts| attempts.expired += 1);
        self.abort_step(cx, caller, index);
        self.end_task(cx, index, Ending::Canceled);
    }

    /// Asks the task's caller a question.
    pub(super) fn pause<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        question: Question,
    ) {
        self.tasks[index].turn = TurnState::Paused;
        self.set_budget_hold(cx, index, false);
        if !matches!(self.tasks[index].phase, Phase::Calling(_)) {
            cx.recorder.activity(cx.now, index, Activity::Answer);
        }
        self.release_slot(cx, index);
        self.announce(cx, index);
        self.emit(cx, index, Update::Paused(question));
        if let Some(Sharing::Original(message)) = self.sharing(index) {
            self.share_question(cx, index, message, question);
        }
    }

    #[inline]
    pub(super) fn end_task<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        ending: Ending,
    ) {
        self.release_slot(cx, index);
        self.loops.leave_all(index);
        let metadata =
            if self.extras.is_empty() { ResponseMetadata::default() } else { self.close_extra(cx, index, ending) };
        self.emit(cx, index, Update::Ended { ending, spent: self.tasks[index].spent, metadata });
        if let Some(tracer) = cx.recorder.tracer() {
            tracer.task_ended(TaskRef::Mock(index), ending.outcome(), cx.now);
        }
        self.set_budget_hold(cx, index, false);
        self.chunks.take(index);
        let Task { agent, lineage, arrived, spent, own_time, .. } = self.tasks.remove(index);
        cx.progressed = cx.now;
        cx.recorder.task_ended(agent, &lineage, ending.outcome(), cx.now - arrived);
        if ending == Ending::Completed {
            cx.recorder.own_time(&lineage, own_time);
        }
        if !self.parents.is_empty()
            && let Some(parent) = self.parents.remove(&index)
        {
            cx.deferred.push(Deferred::Return { parent, outcome: ending.outcome(), spent, arrived });
        }
    }

    /// Returns what goes up with the task's result.
    fn close_extra<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        ending: Ending,
    ) -> ResponseMetadata {
        let Some(mut extra) = self.extras.remove(&index) else { return ResponseMetadata::default() };
        cx.cancel_timer(&mut extra.deadline_timer);
        cx.cancel_timer(&mut extra.tries.timer);
        if let Some(Sharing::Original(message)) = extra.sharing {
            self.share_result(cx, index, message, ending, extra.response);
        }
        let is_duplicate = matches!(extra.sharing, Some(Sharing::Duplicate(_)));
        if ending == Ending::Completed && extra.context.tokens > 0 && !is_duplicate {
            self.keep_history(cx, index, extra.context);
        }
        extra.response
    }

    /// Gives a task a slot and returns true, or else puts it in the queue.
    #[inline(always)]
    pub(super) fn take_slot<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, index: TaskIndex) -> bool {
        let task = &mut self.tasks[index];
        if let Err(waiter) = self.slots.acquire(task.server(), index, cx.now) {
            task.waiter = Some(waiter);
            cx.recorder.queue_joined(cx.now, index);
            return false;
        }
        let agent = task.agent;
        cx.recorder.slot_taken(cx.now, agent);
        self.rescale(cx, agent);
        self.on_slot(cx, index, 0);
        true
    }

    #[inline(always)]
    fn on_slot<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, index: TaskIndex, waited: Nanos) {
        let task = &mut self.tasks[index];
        task.has_slot = true;
        cx.recorder.slot_wait(task.agent, &task.lineage, waited);
        if std::mem::replace(&mut task.has_started, true) {
            return;
        }
        let (agent, is_announced) = (task.agent, task.is_announced);
        if let Some(price) = cx.plan.agent(agent).price {
            self.bill(cx, index, price.task, 0, 0);
        }
        if is_announced {
            self.emit(cx, index, Update::Working);
        }
        if self.admission.applies_to(agent) {
            self.await_cold_start(cx, index);
        }
    }

    /// Holds a task, in its first slot, until its replica is warm.
    fn await_cold_start<S: Sink>(&mut self, cx: &mut Context<S>, index: TaskIndex) {
        let task = &mut self.tasks[index];
        let Some(cold) = cx.plan.agent(task.agent).cold_start else { return };
        let was_idle = self.slots.load(task.server()) == 1;
        let (warm_at, is_a_start) = self.cold_starts.warm_at(task.server(), cold, was_idle, cx.now);
        if is_a_start {
            cx.recorder.count(&task.lineage, |attempts| attempts.cold_starts += 1);
        }
        if warm_at > cx.now {
            cx.recorder.activity(cx.now, index, Activity::Queue);
            task.phase = Phase::Starting;
            cx.set_timer(&mut task.timer, TimerTarget::Step(index), warm_at);
        }
    }

    /// Gives up a task's slot or its place in the queue, if it has either.
    #[inline(always)]
    pub(super) fn release_slot<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, index: TaskIndex) {
        let task = &mut self.tasks[index];
        let server = task.server();
        if let Some(waiter) = task.waiter.take() {
            self.slots.leave_queue(server, waiter);
            cx.recorder.queue_left();
        } else if !std::mem::take(&mut task.has_slot) {
            return;
        } else if let Some((next, since)) = self.slots.release(server) {
            self.pass_slot(cx, next, since);
        } else {
            cx.recorder.slot_freed(cx.now, server.0);
            self.rescale(cx, server.0);
        }
        if self.admission.applies_to(server.0) {
            self.cold_starts.note_use(server, cx.now);
        }
    }

    #[inline(never)]
    fn pass_slot<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, next: TaskIndex, since: Nanos) {
        self.tasks[next].waiter = None;
        cx.recorder.queue_left();
        self.on_slot(cx, next, cx.now - since);
        self.ready.push_back(self.tasks.id(next));
    }

    /// Shows the task to its caller, unless that has been done.
    #[inline(always)]
    pub(super) fn announce<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, index: TaskIndex) {
        if !std::mem::replace(&mut self.tasks[index].is_announced, true) {
            self.emit(cx, index, Update::Announced);
        }
    }

    #[inline(always)]
    pub(super) fn emit<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        update: Update<'_>,
    ) {
        let Task { lineage, handle, is_announced, .. } = &self.tasks[index];
        if lineage.via == Via::Push {
            self.has_lost_webhook |= *is_announced && update.is_break();
            if update.is_pushed(*is_announced)
                && let Some(channel) = cx.recorder.channel(lineage)
            {
                channel.requests += 1;
            }
        }
        let (id, chunks) = (self.tasks.id(index), self.chunks.get(index));
        cx.sink.update(cx.now, TaskInfo { id, handle, via: lineage.via, chunks, is_announced: *is_announced }, update);
    }

    #[inline(always)]
    pub(super) fn bill<S: Sink<ServerHandle = T>>(
        &mut self,
        cx: &mut Context<S>,
        index: TaskIndex,
        picos: Picos,
        tokens_in: u64,
        tokens_out: u64,
    ) {
        if picos > 0 || tokens_in > 0 || tokens_out > 0 {
            self.spend(cx, index, Spend { picos: picos.into(), tokens_in, tokens_out, ..Spend::default() });
        }
    }

    pub(super) fn spend<S: Sink<ServerHandle = T>>(&mut self, cx: &mut Context<S>, index: TaskIndex, spend: Spend) {
        let task = &mut self.tasks[index];
        task.spent = task.spent.saturating_add(spend.picos as Picos);
        cx.spend(task.agent, &task.lineage, spend);
        if let Some(tracer) = cx.recorder.tracer() {
            tracer.spend(TaskRef::Mock(index), spend);
        }
        if spend.tokens_in > 0 || spend.tokens_out > 0 {
            self.emit(cx, index, Update::Billed { tokens_in: spend.tokens_in, tokens_out: spend.tokens_out });
        }
    }

    /// A task holds the budget only while it can spend, since one that hangs or asks may never end.
    #[inline(always)]
    pub(super) fn set_budget_hold<S: Sink>(&mut self, cx: &mut Context<S>, index: TaskIndex, holds: bool) {
        if cx.budget.is_set() && std::mem::replace(&mut self.tasks[index].holds_budget, holds) != holds {
            cx.hold_budget(&self.tasks[index].lineage, holds);
        }
    }
}
