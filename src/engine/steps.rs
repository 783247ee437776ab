//! Runs a task's steps until it has to wait.

use super::{
    Ending, Engine, Sink, Update,
    arena::NONE,
    task::{Phase, Task, Turn},
    timer::Kind,
};
use crate::{
    base::{
        limits,
        random::{Key, Purpose},
        units::Nanos,
    },
    record::Activity,
    scenario::{Action, Emit, Failure, Op, Reply},
};

/// A task's place in one `repeat`.
pub struct Round {
    number: u32,
    total: u32,
    /// The round around this one, and the task's key there.
    outer: Option<u32>,
    outer_key: Key,
}

impl<T> Task<T> {
    #[inline]
    fn step_key(&self, op: &Op) -> Key {
        self.lineage.key.at(op.salt.into())
    }
}

impl<S: Sink> Engine<S> {
    /// Does nothing to a task that is waiting for something else.
    pub(super) fn advance(&mut self, index: u32) {
        let plan = self.plan.clone();
        self.progressed = self.now;
        while self.may_step() {
            let task = &mut self.tasks[index];
            if task.turn == Turn::Paused || task.waiter != NONE {
                return;
            }
            let op = plan.op(task.pc);
            match task.phase {
                Phase::Ready => {}
                Phase::Calling(_) => {
                    self.mark(index, Activity::Calls);
                    return self.relay_questions(index);
                }
                Phase::Called { succeeded } => {
                    (task.phase, task.turn, task.pc) = (Phase::Ready, Turn::Open, op.next);
                    if succeeded {
                        continue;
                    }
                    return self.end_task(index, Ending::Failed);
                }
                Phase::Working { .. } | Phase::Emitting { .. } | Phase::Starting | Phase::Throttled | Phase::Hung => {
                    return;
                }
            }
            let key = task.step_key(op);
            if op.chance < 1.0 && key.to(Purpose::Chance).unit() >= op.chance {
                task.pc = op.next;
                continue;
            }
            // A task that gave its slot back queues again only for a step that does something.
            let needs_slot = || match &op.action {
                Action::Choose(_) | Action::Repeat(_) | Action::Again(_) | Action::Jump | Action::End => false,
                Action::Delegate(step) => {
                    step.targets.iter().any(|&target| plan.agent(task.agent).resolve(target).is_some())
                }
                _ => true,
            };
            if !task.has_slot && needs_slot() && !self.take_slot(index) {
                return;
            }
            if !self.take_step(index, op, key) {
                return;
            }
        }
    }

    /// Returns whether the task can go straight on.
    #[inline]
    fn take_step(&mut self, index: u32, op: &Op, key: Key) -> bool {
        self.mark(index, if matches!(op.action, Action::Delegate(_)) { Activity::Calls } else { Activity::Work });
        let goes_on = match &op.action {
            Action::Work(work) => self.may_start_work(index, work, key) && self.start_work(index, work, key),
            Action::Delegate(step) => !self.start_calls(index, step, key),
            Action::End => {
                self.end_task(index, Ending::Completed);
                false
            }
            _ => return self.take_rarer_step(index, op, key),
        };
        if goes_on {
            self.tasks[index].pc = op.next;
        }
        goes_on
    }

    /// Apart, so that the steps which nearly every task takes don't pay for setting these up.
    #[inline(never)]
    fn take_rarer_step(&mut self, index: u32, op: &Op, key: Key) -> bool {
        let mut next = op.next;
        match &op.action {
            Action::Work(_) | Action::Delegate(_) | Action::End => unreachable!("`take_step` takes these"),
            Action::Emit(emit) => {
                let task = &mut self.tasks[index];
                task.phase =
                    Phase::Emitting { sent: 0, total: emit.chunks.count(key.to(Purpose::Count), limits::COUNT) as u32 };
                task.own_time = task.own_time.wrapping_sub(self.now);
                if !self.emit(index, emit, key, None) {
                    return false;
                }
            }
            Action::Interrupt(question) => self.pause(index, *question),
            Action::Reply(reply) => {
                if matches!(**reply, Reply::Artifact(_)) {
                    self.announce(index);
                    *self.chunks_of.at(index) += 1;
                }
                self.tell(index, Update::Reply(reply));
                if matches!(**reply, Reply::Message(_)) {
                    self.end_task(index, Ending::Completed);
                    return false;
                }
            }
            Action::Fail(failure) => {
                match *failure {
                    Failure::Hang => {
                        self.tasks[index].phase = Phase::Hung;
                        self.set_budget_hold(index, false);
                    }
                    Failure::Failed => self.end_task(index, Ending::Failed),
                    Failure::Rejected => self.end_task(index, Ending::Rejected),
                    Failure::Break(how) => self.end_task(index, Ending::Broken(how)),
                }
                return false;
            }
            Action::Choose(branches) => next = *branches.pick(key.to(Purpose::Branch)),
            Action::Repeat(rounds) => {
                let total = rounds.count(key.to(Purpose::Count), limits::COUNT) as u32;
                let task = &mut self.tasks[index];
                if total > 0 {
                    let round =
                        Round { number: 0, total, outer: self.round_of.get(index), outer_key: task.lineage.key };
                    *self.round_of.at(index) = Some(self.rounds.insert(round).index());
                    task.lineage.key = key.to(Purpose::Round).at(0);
                    next = task.pc + 1;
                }
            }
            Action::Again(repeat) => {
                let task = &mut self.tasks[index];
                let place = self.round_of.get(index).expect("only a `repeat` leads here");
                let round = &mut self.rounds[place];
                round.number += 1;
                if round.number < round.total {
                    task.lineage.key = round
                        .outer_key
                        .at(self.plan.op(*repeat).salt.into())
                        .to(Purpose::Round)
                        .at(round.number.into());
                    next = repeat + 1;
                } else {
                    let round = self.rounds.remove(place);
                    (*self.round_of.at(index), task.lineage.key) = (round.outer, round.outer_key);
                }
            }
            Action::Jump => {}
        }
        self.tasks[index].pc = next;
        true
    }

    /// `due` is when the timer should have fired.
    #[inline]
    pub(super) fn on_step_timer(&mut self, index: u32, due: Nanos) {
        let plan = self.plan.clone();
        let task = &mut self.tasks[index];
        self.clock.clear(&mut task.alarm);
        let op = plan.op(task.pc);
        let key = task.step_key(op);
        match (&op.action, task.phase) {
            (Action::Work(work), Phase::Working { since }) => self.end_work(index, work, key, since, 1.0),
            (_, Phase::Starting) => {
                task.phase = Phase::Ready;
                return self.advance(index);
            }
            (Action::Work(work), Phase::Throttled) => {
                work.model.iter().for_each(|used| self.leave_provider(index, used, Some(due)));
                self.mark(index, Activity::Work);
                if !self.start_work(index, work, key) {
                    return;
                }
            }
            (Action::Emit(emit), _) if !self.emit(index, emit, key, Some(due)) => return,
            _ => {}
        }
        self.tasks[index].pc = op.next;
        self.advance(index);
    }

    /// Breaks off whatever step a task is in.
    pub(super) fn stop_step(&mut self, index: u32) {
        let plan = self.plan.clone();
        let task = &mut self.tasks[index];
        self.clock.clear(&mut task.alarm);
        let op = plan.op(task.pc);
        let key = task.step_key(op);
        match (&op.action, task.phase) {
            (Action::Work(work), Phase::Working { since }) => {
                let (before, writing) = self.work_times(index, work, key);
                let finish = |time| plan.agent(self.tasks[index].agent).finish(self.tasks[index].replica, since, time);
                let (from, to) =
                    (if before > 0 { finish(before) } else { since }, finish(before.saturating_add(writing)));
                let done = self.now.saturating_sub(from) as f64 / (to - from).max(1) as f64;
                self.end_work(index, work, key, since, done.min(1.0));
            }
            (Action::Work(work), Phase::Throttled) => {
                work.model.iter().for_each(|used| self.leave_provider(index, used, None))
            }
            (_, Phase::Calling(_)) => self.end_calls(index, false),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn leave_rounds(&mut self, index: u32) {
        let mut round = self.round_of.take(index);
        while let Some(place) = round {
            round = self.rounds.remove(place).outer;
        }
    }

    /// Sends the chunks that are due, and returns whether that was all of them. `waited_until` is the due
    /// time of a wait that has just ended: the next counts from there, so that lateness doesn't add up.
    #[inline(never)]
    fn emit(&mut self, index: u32, emit: &Emit, key: Key, mut waited_until: Option<Nanos>) -> bool {
        let Phase::Emitting { mut sent, total } = self.tasks[index].phase else { return true };
        let from = waited_until.unwrap_or(self.now);
        while sent < total && self.may_step() {
            let chunk = key.at(sent.into());
            let gap = if waited_until.take().is_some() { 0 } else { emit.every.time(chunk.to(Purpose::Gap)) };
            if gap > 0 {
                let task = &mut self.tasks[index];
                task.phase = Phase::Emitting { sent, total };
                self.clock.set(
                    &mut task.alarm,
                    &mut self.sink,
                    Kind::Step,
                    index,
                    self.plan.agent(task.agent).finish(task.replica, from, gap),
                );
                return false;
            }
            let bytes = emit.bytes.count(chunk.to(Purpose::Bytes), limits::PAYLOAD_BYTES as u64) as u32;
            self.announce(index);
            *self.chunks_of.at(index) += 1;
            sent += 1;
            self.tell(index, Update::Chunk { first: sent == 1, last: sent == total, bytes });
        }
        let task = &mut self.tasks[index];
        task.own_time = task.own_time.wrapping_add(self.now);
        task.phase = Phase::Ready;
        true
    }
}
