//! What every component of the engine uses: the plan, the time, and the ways to have an effect.

use super::{
    Lineage, Parent, Settings, Sink, StopReason,
    budget::BudgetTracker,
    guard::{Footprint, ResourceGuard},
    recorder::Recorder,
    timer::{TimerHandle, TimerRegistry, TimerTarget},
};
use crate::{
    base::{
        random::Key,
        units::{Nanos, Picos},
    },
    record::{Outcome, Spend},
    scenario::AgentId,
};

pub(super) struct Context<S: Sink> {
    pub plan: S::Plan,
    pub settings: Settings,
    pub now: Nanos,
    /// Every draw's key is derived from this.
    pub root: Key,
    pub sink: S,
    pub recorder: Recorder,
    pub budget: BudgetTracker,
    pub guard: ResourceGuard,
    /// Whether a load runs, here or in the shards that call this node.
    pub has_load: bool,
    pub other_nodes: OtherNodes,
    /// When anything other than an idle poll last happened.
    pub progressed: Nanos,
    /// What the wiring does once the input has been handled.
    pub deferred: Vec<Deferred>,
    timers: TimerRegistry,
    stop: Option<StopReason>,
    is_halted: bool,
}

/// Whether some mocks are in other processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherNodes {
    None,
    /// A lack of activity here proves nothing.
    Active,
    /// Nothing moves in any of them, so no reply is still to come.
    Quiet,
}

/// Work for a component other than the one that found it necessary.
pub(super) enum Deferred {
    StopLoad(StopReason),
    /// The same, unless arrivals have ended anyway.
    StopArrivals(StopReason),
    ReviewResources,
    /// A request's cost has become final after its end.
    ReviewBudget,
    ForgetConversation(u64),
    /// A task that was called from outside has ended.
    Return {
        parent: Parent,
        outcome: Outcome,
        spent: Picos,
        arrived: Nanos,
    },
}

impl<S: Sink> Context<S> {
    pub fn new(plan: S::Plan, settings: Settings, sink: S) -> Self {
        Self {
            settings,
            now: 0,
            root: Key::seeded(plan.seed),
            sink,
            recorder: Recorder::new(&plan, settings.traced_share),
            budget: BudgetTracker::default(),
            guard: ResourceGuard::new(settings.limits),
            has_load: false,
            other_nodes: OtherNodes::None,
            progressed: 0,
            deferred: Vec::new(),
            timers: TimerRegistry::default(),
            stop: None,
            is_halted: false,
            plan,
        }
    }

    /// Time never runs backwards.
    #[inline]
    pub fn advance_to(&mut self, now: Nanos) {
        if now > self.now {
            self.now = now;
            self.guard.note_progress();
        }
    }

    #[inline(always)]
    pub fn set_timer(&mut self, handle: &mut TimerHandle, target: TimerTarget, at: Nanos) {
        self.sink.set_timer(self.timers.replace(handle, target, at));
    }

    /// Sets a timer that can't be canceled.
    pub fn start_timer(&mut self, target: TimerTarget, at: Nanos) {
        self.sink.set_timer(self.timers.create(target, at));
    }

    #[inline]
    pub fn cancel_timer(&mut self, handle: &mut TimerHandle) {
        self.timers.cancel(handle);
    }

    /// How many timers with a handle are set.
    pub fn timer_count(&self) -> usize {
        self.timers.count()
    }

    /// Counts what a task spends, in the budget and in the result.
    pub fn spend(&mut self, agent: AgentId, lineage: &Lineage, spend: Spend) {
        self.spend_budget(lineage.known_request(), spend);
        self.recorder.spend(self.now, agent, lineage, spend);
    }

    #[inline]
    pub fn spend_budget(&mut self, request: Option<u64>, spend: Spend) {
        if let Some(reached) = self.budget.spend(request, spend) {
            self.deferred.push(Deferred::StopLoad(StopReason::Budget(reached)));
        }
        if self.budget.is_spent() {
            self.halt_if_overspent();
        }
    }

    #[cold]
    fn halt_if_overspent(&mut self) {
        if self.other_nodes == OtherNodes::None && self.budget.is_overspent() {
            self.halt(StopReason::Budget(self.budget.stop_reason()));
        }
    }

    /// A task starts or stops keeping its request's cost open.
    pub fn hold_budget(&mut self, lineage: &Lineage, holds: bool) {
        let Some(request) = lineage.known_request() else { return };
        if holds {
            self.budget.hold(request);
        } else {
            let open = self.budget.open_requests();
            self.budget.release(request, false, self.now);
            if self.budget.open_requests() < open {
                self.deferred.push(Deferred::ReviewBudget);
            }
        }
    }

    /// Once the budget is spent, no retry, hedge or fallback starts.
    pub fn is_over_budget(&self) -> bool {
        self.budget.is_spent() || self.stop.as_ref().is_some_and(StopReason::is_budget)
    }

    /// Call this for each step, task, call and delayed message.
    #[inline]
    pub fn count_move(&mut self) {
        if self.guard.count_move() {
            self.request_review();
        }
    }

    #[cold]
    fn request_review(&mut self) {
        self.deferred.push(Deferred::ReviewResources);
    }

    /// Counts a step, and says whether the run goes on.
    #[inline]
    pub fn may_step(&mut self) -> bool {
        self.guard.count_step();
        self.count_move();
        !self.is_halted
    }

    /// Halts a run that is outgrowing its limits.
    #[cold]
    pub fn review_resources(&mut self, held: Footprint) {
        let held = held + Footprint { bytes: self.sink.held_bytes(), ..Footprint::default() };
        let overrun = self.guard.review(&self.plan, self.now, self.recorder.ledger(), held, self.has_load);
        if let Some(overrun) = overrun {
            self.halt(StopReason::Overrun(overrun));
        }
    }

    /// The first reason given is the one that is reported.
    pub fn note_stop(&mut self, reason: StopReason) {
        self.stop.get_or_insert(reason);
    }

    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.stop.as_ref()
    }

    pub fn halt(&mut self, reason: StopReason) {
        self.note_stop(reason);
        self.is_halted = true;
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.is_halted
    }
}
