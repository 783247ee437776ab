//! The life of a mock's task: arrival, pause, resumption and end.

use super::{
    Arrival, Ending, Engine, Id, Lineage, Remarks, Reporter, Sink, Standing, Update,
    arena::NONE,
    dedupe::Role,
    group::Group,
    timer::{Alarm, Kind},
    trace::Slot,
};
use crate::{
    base::units::{Nanos, Picos},
    record::{Activity, Spend},
    scenario::{AgentId, Pc, Program, Question, Via},
};

pub struct Task<T> {
    /// Inside a `repeat`, its key is the round's.
    pub lineage: Lineage,
    pub ticket: T,
    pub agent: AgentId,
    pub replica: u32,
    pub pc: Pc,
    pub phase: Phase,
    pub alarm: Alarm,
    /// Its place in a queue.
    pub waiter: u32,
    pub arrived: Nanos,
    /// Spent on its result so far: by itself, and by the calls whose results it took.
    pub spent: Picos,
    /// Time in its own steps. A step takes off its start and adds its end, so this wraps in between.
    pub own_time: Nanos,
    pub has_slot: bool,
    pub started: bool,
    pub announced: bool,
    /// Its request's cost is still open because of it.
    pub holds_budget: bool,
    pub turn: Turn,
}

#[derive(Clone, Copy)]
pub enum Phase {
    /// About to take the step at `pc`.
    Ready,
    Working {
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
    /// It waits for its replica's cold start, or for a provider's limit.
    Starting,
    Throttled,
    /// It waits for good or, as a duplicate, for its original.
    Hung,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Open,
    /// Waiting for its caller's answer.
    Paused,
    /// It has an answer that it has yet to pass down.
    Answered,
}

impl<T> Task<T> {
    /// Whether it hangs, or waits for an answer or a slot.
    pub fn is_stuck(&self) -> bool {
        matches!(self.phase, Phase::Hung) || self.turn == Turn::Paused || self.waiter != NONE
    }
}

impl<S: Sink> Engine<S> {
    /// Starts a task. Its first updates, and even its end, may come before this returns.
    #[inline]
    pub fn admit(&mut self, now: Nanos, arrival: Arrival, ticket: S::Ticket) -> Id {
        self.enter(now);
        let id = self.create_task(arrival, ticket);
        self.start_task(id.index(), arrival);
        self.settle();
        id
    }

    #[inline(always)]
    pub(super) fn create_task(&mut self, arrival: Arrival, ticket: S::Ticket) -> Id {
        let Arrival { agent, lineage, .. } = arrival;
        let pool = &mut self.pools[agent as usize];
        let replica = arrival.replica.unwrap_or_else(|| pool.balancer.pick(&pool.replicas, &lineage));
        self.book_arrival(agent, &lineage);
        self.check_size();
        let id = self.tasks.insert(Task {
            lineage,
            ticket,
            agent,
            replica,
            pc: 0,
            phase: Phase::Ready,
            alarm: Alarm::default(),
            waiter: NONE,
            arrived: self.now,
            spent: 0,
            own_time: 0,
            has_slot: false,
            started: false,
            announced: false,
            holds_budget: false,
            turn: Turn::Open,
        });
        self.set_budget_hold(id.index(), true);
        self.traced(|tracer, now| tracer.arrive(Slot::Mock(id.index()), &lineage, now));
        id
    }

    #[inline(always)]
    pub(super) fn start_task(&mut self, index: u32, arrival: Arrival) {
        let task = &mut self.tasks[index];
        if task.lineage.depth > self.plan.max_hops || self.pools[task.agent as usize].is_full(task.replica) {
            return self.end_task(index, Ending::Rejected);
        }
        let program = arrival.program.unwrap_or(self.plan.agent(task.agent).program);
        task.pc = program.start;
        if (arrival.terms.is_some() || self.gates.is_gated[task.agent as usize])
            && !self.pass_gates(index, arrival.terms.unwrap_or_default())
        {
            return;
        }
        if !program.may_send_message {
            self.announce(index);
        }
        if self.take_slot(index) {
            self.advance(index);
        }
    }

    /// Answers a paused task, and says whether it was one. `restart` replaces the steps that it has left.
    pub fn resume(&mut self, now: Nanos, id: Id, restart: Option<Program>) -> bool {
        if !self.tasks.get(id).is_some_and(|task| task.turn == Turn::Paused) {
            return false;
        }
        self.enter(now);
        let index = id.index();
        self.tell(index, Update::Resumed);
        if let Some(Role::Duplicate(original)) = self.dedupe_role(index) {
            self.tasks[index].turn = Turn::Open;
            self.resume(now, original, restart);
            return true;
        }
        self.set_budget_hold(index, true);
        let asked_itself = matches!(self.tasks[index].phase, Phase::Ready);
        if let (true, Some(program)) = (asked_itself, restart) {
            self.leave_rounds(index);
            self.tasks[index].pc = program.start;
        }
        let task = &mut self.tasks[index];
        task.turn = if asked_itself { Turn::Open } else { Turn::Answered };
        let needs_slot = asked_itself || self.plan.agent(task.agent).hold_slot;
        if !needs_slot || self.take_slot(index) {
            self.advance(index);
        }
        self.settle();
        true
    }

    /// Stops a task at once, if it hasn't ended.
    pub fn cancel(&mut self, now: Nanos, id: Id) {
        if self.tasks.get(id).is_some() {
            self.enter(now);
            if !self.expire_if_late(id.index()) {
                self.stop_step(id.index());
                self.end_task(id.index(), Ending::Canceled);
            }
            self.settle();
        }
    }

    /// Whether only a message from outside could move this task on.
    pub fn is_stuck(&self, id: Id) -> bool {
        self.tasks.get(id).is_some_and(|task| !task.alarm.is_set())
    }

    pub(super) fn pause(&mut self, index: u32, question: Question) {
        self.tasks[index].turn = Turn::Paused;
        self.set_budget_hold(index, false);
        if !matches!(self.tasks[index].phase, Phase::Calling(_)) {
            self.mark(index, Activity::Answer);
        }
        self.release_slot(index);
        self.announce(index);
        self.tell(index, Update::Paused(question));
        if let Some(Role::Original(message)) = self.dedupe_role(index) {
            self.share_question(index, message, question);
        }
    }

    #[inline]
    pub(super) fn end_task(&mut self, index: u32, ending: Ending) {
        self.release_slot(index);
        self.leave_rounds(index);
        let remarks = if self.gates.extras.is_empty() { Remarks::default() } else { self.leave_gates(index, ending) };
        self.tell(index, Update::Ended { ending, spent: self.tasks[index].spent, remarks });
        self.traced(|tracer, now| tracer.end(Slot::Mock(index), ending.outcome(), now));
        self.set_budget_hold(index, false);
        let id = self.tasks.id(index);
        self.chunks_of.take(index);
        let task = self.tasks.remove(index);
        self.book_end(task.agent, &task.lineage, ending.outcome(), task.arrived);
        if task.lineage.depth == 1
            && ending == Ending::Completed
            && matches!(task.lineage.standing, Standing::First | Standing::Later)
        {
            self.ledger.own_time.0 += u128::from(task.own_time);
            self.ledger.own_time.1 += 1;
        }
        self.repay_sponsor(id, ending.outcome(), task.spent, task.arrived);
    }

    /// Makes a task wait, in its slot, for something other than its own work.
    pub(super) fn hold(&mut self, index: u32, phase: Phase, until: Nanos) {
        self.mark(index, Activity::Queue);
        let task = &mut self.tasks[index];
        task.phase = phase;
        self.clock.set(&mut task.alarm, &mut self.sink, Kind::Step, index, until);
    }

    #[inline(always)]
    pub(super) fn announce(&mut self, index: u32) {
        if !std::mem::replace(&mut self.tasks[index].announced, true) {
            self.tell(index, Update::Announced);
        }
    }

    #[inline(always)]
    pub(super) fn tell(&mut self, index: u32, update: Update<'_>) {
        let task = &self.tasks[index];
        let via = task.lineage.via;
        if via == Via::Push && task.announced {
            self.ledger.channels[via as usize].requests +=
                u64::from(update.is_event() && task.lineage.standing.is_measured());
            self.lost_webhook |= matches!(update, Update::Ended { ending: Ending::Broken(_), .. });
        }
        let reporter = Reporter {
            id: self.tasks.id(index),
            ticket: &task.ticket,
            via,
            chunks: self.chunks_of.get(index),
            announced: task.announced,
        };
        self.sink.update(self.now, reporter, update);
    }

    #[inline(always)]
    pub(super) fn bill(&mut self, index: u32, picos: Picos, tokens_in: u64, tokens_out: u64) {
        if picos > 0 || tokens_in > 0 || tokens_out > 0 {
            self.charge(index, picos, tokens_in, tokens_out);
        }
    }

    fn charge(&mut self, index: u32, picos: Picos, tokens_in: u64, tokens_out: u64) {
        let task = &mut self.tasks[index];
        task.spent = task.spent.saturating_add(picos);
        let (agent, lineage, spend) =
            (task.agent, task.lineage, Spend { picos: picos.into(), tokens_in, tokens_out, ..Spend::default() });
        self.book_spend(agent, &lineage, spend);
        self.traced(|tracer, _| tracer.spend(Slot::Mock(index), spend));
        if tokens_in > 0 || tokens_out > 0 {
            self.tell(index, Update::Billed { tokens_in, tokens_out });
        }
    }
}
