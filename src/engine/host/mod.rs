//! The serving side of every hop: the mocks' tasks, from arrival to end.
//!
//! A task passes `admission`, takes a slot, and runs its `steps`: `work` with a `model`, or `calls` to other agents.
//! `task` has its life cycle. What tasks share and wait for is in [`super::shared`].

mod admission;
mod calls;
mod duplicates;
mod loops;
mod model;
mod model_retry;
mod sizing;
mod steps;
mod task;
mod work;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use self::{
    admission::Admission,
    duplicates::Sharing,
    loops::Loops,
    model::ModelContext,
    model_retry::ModelTries,
    sizing::Sizing,
    task::{Phase, Task, TurnState},
};
use super::{
    AttemptId, Lineage, Parent, ResponseMetadata, TaskId,
    arena::{Arena, SecondaryMap, TaskIndex, tag},
    caller::{CallOrigin, Owner},
    guard::{Footprint, table_bytes},
    shared::{ColdStarts, Dedupe, Provider, Slots},
    timer::TimerHandle,
};
use crate::{
    base::units::{Nanos, Picos},
    scenario::{Action, AgentId, ModelId, Plan, Question},
};

/// `T` is the driver's server handle.
pub(super) struct Host<T> {
    tasks: Arena<tag::Task, Task<T>>,
    extras: FxHashMap<TaskIndex, Extra>,
    loops: Loops,
    /// The chunks that each task has sent.
    chunks: SecondaryMap<tag::Task, u32>,
    /// By task: the attempts whose questions it has to pass up. The first may already be open.
    questions: FxHashMap<TaskIndex, VecDeque<(AttemptId, Question)>>,
    /// Of the tasks that were called from outside.
    parents: FxHashMap<TaskIndex, Parent>,
    /// By conversation: its target's context after the last turn that completed.
    histories: FxHashMap<u64, ModelContext>,
    /// Tasks that can take their next step. A list, so that a long cascade uses no stack.
    ready: VecDeque<TaskId>,
    /// A task has broken under `via = "push"`, so its caller will never learn of it.
    has_lost_webhook: bool,

    admission: Admission,
    slots: Slots,
    cold_starts: ColdStarts,
    /// By model.
    providers: Vec<Provider>,
    dedupe: Dedupe,
    pub sizing: Sizing,
}

/// What only some tasks have. The others have no entry, and so stay small.
#[derive(Default)]
struct Extra {
    deadline: Option<Nanos>,
    deadline_timer: TimerHandle,
    context: ModelContext,
    tries: ModelTries,
    /// What will go up with its result.
    response: ResponseMetadata,
    /// Its place in the queue for a provider.
    ticket: u64,
    sharing: Option<Sharing>,
}

/// Why open tasks aren't moving.
#[derive(Clone, Copy, Default)]
pub struct StuckTasks {
    pub hung: u64,
    pub unanswered: u64,
    /// An agent at which tasks wait for a slot.
    pub queue: Option<AgentId>,
}

impl<T> Host<T> {
    pub fn new(plan: &Plan, reserved_entries: usize) -> Self {
        Self {
            tasks: Arena::new(reserved_entries),
            extras: FxHashMap::default(),
            loops: Loops::new(reserved_entries),
            chunks: SecondaryMap::default(),
            questions: FxHashMap::default(),
            parents: FxHashMap::default(),
            histories: FxHashMap::default(),
            ready: VecDeque::new(),
            has_lost_webhook: false,
            admission: Admission::new(plan),
            slots: Slots::new(&plan.agents, reserved_entries),
            cold_starts: ColdStarts::default(),
            providers: vec![Provider::default(); plan.models.len()],
            dedupe: Dedupe::default(),
            sizing: Sizing::new(plan),
        }
    }

    fn extra(&mut self, task: TaskIndex) -> &mut Extra {
        self.extras.entry(task).or_default()
    }

    #[inline(always)]
    fn find_extra(&self, task: TaskIndex) -> Option<&Extra> {
        if self.extras.is_empty() { None } else { self.extras.get(&task) }
    }

    #[inline(always)]
    pub fn origin<'a, H>(&self, task: TaskIndex) -> CallOrigin<'a, H> {
        let (deadline, context_tokens) =
            self.find_extra(task).map_or((None, 0), |extra| (extra.deadline, extra.context.tokens));
        CallOrigin {
            owner: Owner::Task(task),
            lineage: self.tasks[task].lineage,
            deadline,
            context_tokens,
            due: 0,
            previous: None,
        }
    }

    pub fn id(&self, task: TaskIndex) -> TaskId {
        self.tasks.id(task)
    }

    #[inline]
    pub fn step_timer(&self, task: TaskIndex) -> Option<TimerHandle> {
        Some(self.tasks.occupant(task)?.timer)
    }

    pub fn deadline_timer(&self, task: TaskIndex) -> Option<TimerHandle> {
        Some(self.extras.get(&task)?.deadline_timer)
    }

    pub fn forget_conversation(&mut self, conversation: u64) {
        self.histories.remove(&conversation);
    }

    /// Adds to what a task's result has cost, and says whether the task is still open.
    pub fn add_spending(&mut self, task: TaskId, picos: Picos) -> bool {
        let Some(task) = self.tasks.get_mut(task) else { return false };
        task.spent = task.spent.saturating_add(picos);
        true
    }

    /// The result of a task that was called from outside will reach no real task. If it is open, this returns its
    /// lineage and the parent that it had.
    pub fn detach(&mut self, task: TaskId) -> Option<(Lineage, Parent)> {
        let lineage = self.tasks.get(task)?.lineage;
        let parent = self.parents.get(&task.index()).copied().unwrap_or(Parent::Nobody);
        if let Parent::RealTask(_) = parent {
            self.parents.remove(&task.index());
        }
        Some((lineage, parent))
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Real agents' calls share a model's limits with the mocks' steps.
    pub fn provider(&mut self, model: ModelId) -> &mut Provider {
        &mut self.providers[model as usize]
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    /// Each with what it has spent so far.
    pub fn open_tasks(&self) -> impl Iterator<Item = (AgentId, &Lineage, Picos)> {
        self.tasks.values().map(|task| (task.agent, &task.lineage, task.spent))
    }

    /// Whether only a message from outside could move this task on.
    pub fn is_idle(&self, task: TaskId) -> bool {
        self.tasks.get(task).is_some_and(|task| !task.timer.is_set() && !matches!(task.phase, Phase::Sharing { .. }))
    }

    /// The tasks that hang or wait for an answer, each with when it arrived.
    pub fn waiting_for_good(&self) -> impl Iterator<Item = (&T, Nanos)> {
        self.tasks.values().filter(|task| task.waits_for_good()).map(|task| (&task.handle, task.arrived))
    }

    /// Whether something here explains why a reply doesn't come.
    pub fn withholds_a_reply(&self) -> bool {
        self.has_lost_webhook || self.tasks.values().any(|task| task.waits_for_good() || task.waiter.is_some())
    }

    pub fn stuck_tasks(&self) -> StuckTasks {
        StuckTasks {
            hung: self.tasks.values().filter(|task| matches!(task.phase, Phase::Hung)).count() as u64,
            unanswered: self.tasks.values().filter(|task| task.turn == TurnState::Paused).count() as u64,
            queue: self.tasks.values().find(|task| task.waiter.is_some()).map(|task| task.agent),
        }
    }

    /// Every task waits for a slot or for a call, and some call waits for a slot.
    pub fn is_deadlocked(&self) -> bool {
        self.tasks.values().all(|task| task.waiter.is_some() || matches!(task.phase, Phase::Calling(_)))
            && self.tasks.values().any(|task| task.waiter.is_some() && task.lineage.depth > 1)
    }

    pub fn dedupe_bytes(&self) -> usize {
        self.dedupe.bytes()
    }

    pub fn footprint(&self) -> Footprint {
        let slabs = self.tasks.bytes() + self.loops.bytes() + self.slots.bytes() + self.sizing.machines.bytes();
        let tables = table_bytes(&self.questions) + table_bytes(&self.extras) + table_bytes(&self.histories);
        Footprint { bytes: slabs + tables + self.dedupe.bytes(), in_flight: self.len(), exchanges: self.len() }
    }

    /// For the audit of leaks: each counter's name, its value, and the value that the tasks imply.
    pub fn slot_balances(&self) -> [(&'static str, usize, usize); 3] {
        let with_slot = self.tasks.values().filter(|task| task.has_slot).count();
        let queued = self.tasks.values().filter(|task| task.waiter.is_some()).count();
        let [busy, load, waiters] = self.slots.totals();
        [("slots", busy, with_slot), ("replica_loads", load, with_slot + queued), ("waiters", waiters, queued)]
    }

    /// The size of each table that is empty once a run is over.
    pub fn table_sizes(&self) -> [(&'static str, usize); 6] {
        [
            ("jobs", self.sizing.machines.jobs()),
            ("loops", self.loops.len()),
            ("questions", self.questions.len()),
            ("extras", self.extras.len()),
            ("parents", self.parents.len()),
            ("throttled", self.providers.iter().map(Provider::waiting).sum()),
        ]
    }

    /// Brings a task into the processor's cache. Returns its handle if its next step may end it.
    #[inline]
    pub fn prefetch(&self, plan: &Plan, task: TaskIndex) -> Option<&T> {
        let task = self.tasks.occupant(task)?;
        let next = &plan.op(plan.op(task.pc).next).action;
        let calls_next =
            matches!(next, Action::Delegate(step) if plan.agent(task.agent).resolve(step.targets[0]).is_some());
        (!calls_next).then_some(&task.handle)
    }

    /// Reads a few fields, only to pull the task into the processor's cache.
    #[inline]
    pub fn touch(&self, task: TaskIndex) -> u64 {
        self.tasks.occupant(task).map_or(0, |task| task.lineage.key.0 ^ task.arrived ^ task.spent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::units::SECOND,
        engine::{Ending, NewTask, caller::Caller, testing::context, timer::TimerTarget},
    };

    #[test]
    fn a_task_waits_for_the_slot_and_one_beyond_the_queue_is_rejected() {
        let mut cx = context("agents.a = { slots = 1, queue = 1, steps = [{ work = '1s' }] }");
        let (mut host, mut caller) = (Host::new(&cx.plan, 0), Caller::new(0));
        let lineage = Lineage { depth: 1, ..Lineage::default() };
        for handle in 0..3 {
            let task = NewTask { agent: 0, replica: None, lineage, program: None, metadata: None };
            host.admit(&mut cx, &mut caller, task, handle, Parent::Nobody);
        }
        while let Some(timer) = cx.sink.timers.pop() {
            let TimerTarget::Step(task) = timer.target() else { panic!("{timer:?}") };
            cx.advance_to(timer.at());
            host.on_step_timer(&mut cx, &mut caller, task, timer.at());
            host.run_ready(&mut cx, &mut caller);
        }
        assert_eq!(
            cx.sink.ends,
            [(2, 0, Ending::Rejected), (0, SECOND, Ending::Completed), (1, 2 * SECOND, Ending::Completed)]
        );
    }
}
