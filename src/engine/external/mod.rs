//! Real agents' tasks, which the engine only keeps accounts of, and what real agents call: agents, models and tools.
//!
//! A real agent passes no cost up with its result. What is spent behind one is joined to it by the trace context that
//! it forwards, and counts as useful only if its own result is.

mod allowance;
mod billing;
mod inbound;
mod join;
mod late_spans;
mod service_types;
mod services;
mod waits;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use self::{
    allowance::Allowance,
    join::{CallKind, Tally},
    late_spans::{EndedTask, LateSpans},
    services::ServiceCall,
    waits::{TaskWaits, Watched},
};
pub use self::{
    inbound::{InboundCall, InboundContext},
    join::OutsideCaller,
    service_types::*,
    waits::Wait,
};
use super::{
    Attribution, Lineage, Parent, RealTaskId, Sink, State, TaskId,
    arena::{Arena, tag},
    context::{Context, Deferred},
    recorder::TaskRef,
};
use crate::{
    base::{
        units::{Nanos, Picos},
        usage::{Shortfall, Usage},
    },
    record::{Outcome, Spend},
    scenario::{AgentId, Plan},
};

pub(super) struct ExternalTasks {
    tasks: Arena<tag::RealTask, RealTask>,
    /// Each request's open real tasks, oldest first.
    by_request: FxHashMap<u64, Vec<RealTaskId>>,
    /// How many calls have come from outside.
    inbound_calls: u64,
    /// Why agents' bills may be short.
    shortfalls: BTreeSet<(AgentId, Shortfall)>,
    /// By agent: how much its lack of usage weighs so far. It is `None` once one of its tasks has reported any.
    silence: FxHashMap<AgentId, Option<u32>>,
    watched: FxHashMap<AgentId, Watched>,
    /// Hops whose caller isn't known.
    unjoined_hops: u64,
    /// The open calls to models and tools, and how many there have been.
    service_calls: Arena<tag::Service, ServiceCall>,
    outside_calls: u64,
    tallies: FxHashMap<(Option<AgentId>, CallKind), Tally>,
    has_model_calls: bool,
    /// By model, and then one for them all.
    allowances: Vec<Allowance>,
    /// A budget in dollars has met a model with no price.
    has_unpriced_budget: bool,
    late_spans: LateSpans,
}

struct RealTask {
    agent: AgentId,
    lineage: Lineage,
    parent: Parent,
    arrived: Nanos,
    spent: Picos,
    /// Whether it started work, which decides if its price for a task is due. It is `None` until that is seen.
    has_started: Option<bool>,
    has_reported: bool,
    /// Its spending is known in full, for now.
    is_settled: bool,
    /// It has spent tokens that will never be reported.
    is_short: bool,
    children: u64,
    /// How many calls had come from outside when it began.
    inbound_calls_before: u64,
    delivery: Option<EarlyDelivery>,
    /// What it has added to the counts of unknown bills, for want of reports.
    unknowns: Spend,
    is_asking: bool,
    waits: TaskWaits,
}

/// The end of a task whose usage is still being fetched.
#[derive(Clone, Copy)]
struct EarlyDelivery {
    at: Nanos,
    outcome: Outcome,
    /// What went up with its result.
    spent: Picos,
    receiver: Receiver,
}

/// Who took a real task's result.
#[derive(Clone, Copy)]
pub(super) enum Receiver {
    Nobody,
    Request,
    Task(TaskId),
}

/// What a task reported after its result had gone up. It is as useful as that result.
pub(super) struct LateSpending {
    pub receiver: Receiver,
    pub is_measured: bool,
    pub before: Picos,
    pub after: Picos,
}

/// What a driver has newly learned of a real agent's task.
#[derive(Clone, Copy)]
pub struct RealUpdate {
    pub state: State,
    /// The agent has shown a task or an answer.
    pub has_started: bool,
    /// The request was turned away before any work, which costs nothing.
    pub was_refused: bool,
    pub usage: Option<Usage>,
    pub shortfall: Option<Shortfall>,
    /// It has ended, but its usage is being fetched, and another update will follow.
    pub awaits_usage: bool,
}

impl ExternalTasks {
    pub fn new(plan: &Plan) -> Self {
        Self {
            tasks: Arena::new(0),
            by_request: FxHashMap::default(),
            inbound_calls: 0,
            shortfalls: BTreeSet::new(),
            silence: FxHashMap::default(),
            watched: FxHashMap::default(),
            unjoined_hops: 0,
            service_calls: Arena::new(0),
            outside_calls: 0,
            tallies: FxHashMap::default(),
            has_model_calls: false,
            allowances: vec![Allowance::default(); plan.models.len() + 1],
            has_unpriced_budget: false,
            late_spans: LateSpans::default(),
        }
    }

    /// A message has gone out to a real agent. `may_call_back` says that real agents can reach this process.
    pub fn begin<S: Sink>(
        &mut self,
        cx: &mut Context<S>,
        agent: AgentId,
        lineage: Lineage,
        parent: Parent,
        may_call_back: bool,
    ) -> RealTaskId {
        let id = self.tasks.insert(RealTask {
            agent,
            lineage,
            parent,
            arrived: cx.now,
            spent: 0,
            has_started: None,
            has_reported: false,
            is_settled: true,
            is_short: false,
            children: 0,
            inbound_calls_before: self.inbound_calls,
            delivery: None,
            unknowns: Spend::default(),
            is_asking: false,
            waits: TaskWaits::default(),
        });
        self.watch(cx, id);
        cx.progressed = cx.now;
        cx.recorder.task_arrived(agent, &lineage);
        cx.hold_budget(&lineage, true);
        if let Some(tracer) = cx.recorder.tracer() {
            tracer.task_arrived(TaskRef::Real(id.index()), &lineage, cx.now);
        }
        if may_call_back && lineage.attribution != Attribution::Unattributed {
            self.by_request.entry(lineage.request).or_default().push(id);
        }
        let unpriced = Spend { unpriced: 1, ..Spend::default() };
        match cx.plan.agent(agent).price {
            None => self.charge_reported(cx, id, unpriced, 0),
            // Until it is seen to start, a price for each task may or may not be due.
            Some(price) if price.task > 0 => self.charge(cx, id, unpriced),
            Some(_) => {}
        }
        self.set_running(cx, id, true);
        id
    }

    /// What has been spent on the task's result, or `None` if it is no longer open.
    pub fn spent(&self, id: RealTaskId) -> Option<Picos> {
        Some(self.tasks.get(id)?.spent)
    }

    /// The task has ended and its result goes up, but more usage may come before [`Self::end`].
    pub fn deliver<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, outcome: Outcome, receiver: Receiver) {
        let Some(task) = self.tasks.get_mut(id) else { return };
        cx.progressed = cx.now;
        cx.recorder.task_ended(task.agent, &task.lineage, outcome, cx.now - task.arrived);
        let receiver = if outcome == Outcome::Completed { receiver } else { Receiver::Nobody };
        task.delivery = Some(EarlyDelivery { at: cx.now, outcome, spent: task.spent, receiver });
    }

    /// `Unfinished` means that its end will never be seen.
    pub fn end<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, outcome: Outcome) -> Option<LateSpending> {
        self.close_bill(cx, id, outcome)?;
        let task = self.tasks.remove(id.index());
        let (end, outcome) = task.delivery.map_or((cx.now, outcome), |delivery| (delivery.at, delivery.outcome));
        let is_seen_whole = self.stop_watching(cx, &task, end, outcome);
        if let Some(tracer) = cx.recorder.tracer() {
            if let Some(is_whole) = is_seen_whole {
                tracer.settle_bill(TaskRef::Real(id.index()), is_whole, task.unknowns);
            }
            tracer.task_ended(TaskRef::Real(id.index()), outcome, end);
        }
        if let Some(open) = self.by_request.get_mut(&task.lineage.request) {
            open.retain(|other| *other != id);
            if open.is_empty() {
                self.by_request.remove(&task.lineage.request);
            }
        }
        if task.delivery.is_none() {
            cx.progressed = cx.now;
            cx.recorder.task_ended(task.agent, &task.lineage, outcome, cx.now - task.arrived);
        }
        cx.deferred.push(Deferred::Return { parent: task.parent, outcome, spent: task.spent, arrived: task.arrived });
        let is_silent = outcome != Outcome::Rejected && task.has_started == Some(true) && !task.has_reported;
        self.settle(cx, EndedTask { agent: task.agent, lineage: task.lineage, silent: is_silent.then_some(outcome) });
        let EarlyDelivery { receiver, spent, .. } = task.delivery?;
        Some(LateSpending { receiver, is_measured: task.lineage.is_measured(), before: spent, after: task.spent })
    }

    /// A task that this one called has completed.
    pub fn add_spending(&mut self, id: RealTaskId, picos: Picos) {
        if let Some(task) = self.tasks.get_mut(id) {
            task.spent = task.spent.saturating_add(picos);
        }
    }

    /// The task's result will reach no other real task. If it is open, this returns its lineage and the parent that it had.
    pub fn detach(&mut self, id: RealTaskId) -> Option<(Lineage, Parent)> {
        let task = self.tasks.get_mut(id)?;
        let parent = task.parent;
        if let Parent::RealTask(_) = parent {
            task.parent = Parent::Nobody;
        }
        Some((task.lineage, parent))
    }

    /// The task has asked a question, or got its answer.
    pub fn set_asking<S: Sink>(&mut self, cx: &mut Context<S>, id: RealTaskId, is_asking: bool) {
        self.set_running(cx, id, !is_asking);
        if self.tasks.get_mut(id).is_some_and(|task| std::mem::replace(&mut task.is_asking, is_asking) != is_asking) {
            self.set_waiting(cx, id, Wait::Peer, is_asking);
        }
    }

    /// Takes a wait that was the driver's own out of a task's latency.
    pub fn discount(&mut self, id: RealTaskId, wait: Nanos) {
        if let Some(task) = self.tasks.get_mut(id) {
            task.arrived += wait;
        }
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Those that haven't ended, each with what it has spent so far.
    pub fn open_tasks(&self) -> impl Iterator<Item = (AgentId, &Lineage, Picos)> {
        self.tasks.values().filter(|task| task.delivery.is_none()).map(|task| (task.agent, &task.lineage, task.spent))
    }

    pub fn shortfalls(&self) -> &BTreeSet<(AgentId, Shortfall)> {
        &self.shortfalls
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::context;

    #[test]
    fn a_bill_is_open_while_its_task_runs_and_exact_once_that_has_reported_and_ended() {
        let mut cx = context("agents.a = { url = 'http://127.0.0.1:1', price = { input = 1, output = 2 } }");
        let mut external = ExternalTasks::new(&cx.plan);
        let id = external.begin(&mut cx, 0, Lineage { depth: 1, ..Lineage::default() }, Parent::Nobody, false);
        external.note_start(&mut cx, id, true);
        external.add_usage(&mut cx, id, Usage { input: 3, output: 4, ..Usage::default() });
        assert_eq!(cx.recorder.ledger().agents[0].spend.unpriced, 1);
        external.end(&mut cx, id, Outcome::Completed);
        let exact = Spend { picos: (3 + 4 * 2) * 1_000_000, tokens_in: 3, tokens_out: 4, ..Spend::default() };
        assert_eq!(cx.recorder.ledger().agents[0].spend, exact);
    }
}
