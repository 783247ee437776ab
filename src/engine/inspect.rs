//! What a driver may ask of the engine. None of it changes anything.

use super::{AttemptId, Engine, LoadStatus, OtherNodes, Sink, StopReason, StuckTasks, TaskId};
use crate::{
    base::{units::Nanos, usage::Shortfall},
    record::{Ledger, Spend},
    scenario::{AgentId, Plan},
};

/// Whether anything still moves.
#[derive(Clone, Copy)]
pub struct Liveness {
    pub has_timers: bool,
    /// It has timers other than those of polls, which go on for good if their task hangs.
    pub has_work: bool,
    /// When anything other than an idle poll last happened.
    pub progressed: Nanos,
    /// The longest poll interval or round trip so far.
    pub poll_cycle: Nanos,
}

/// Why so much is in flight.
pub enum Crowding {
    RememberedMessages,
    Chunks,
    Deadlock(AgentId),
    Queue(AgentId),
    FanOut,
    SlowTasks,
}

impl<S: Sink> Engine<S> {
    pub fn plan(&self) -> &Plan {
        &self.cx.plan
    }

    /// The figures so far, without what is still open.
    pub fn ledger(&self) -> &Ledger {
        self.cx.recorder.ledger()
    }

    #[inline]
    pub fn load_status(&self) -> &LoadStatus {
        self.load.status()
    }

    /// Whether a load runs, here or in the shards that call this node.
    pub fn has_load(&self) -> bool {
        self.cx.has_load
    }

    /// Whether the budget holds the load back until more is known of the cost.
    pub fn is_paused(&self) -> bool {
        self.load.is_paused()
    }

    pub fn other_nodes(&self) -> OtherNodes {
        self.cx.other_nodes
    }

    /// About how many requests all shards have made, going by this one's.
    pub fn issued_by_all_shards(&self) -> u64 {
        self.load.issued_by_all()
    }

    /// All that this process has spent, warm-up included.
    pub fn spent(&self) -> Spend {
        self.cx.budget.spent()
    }

    /// The same with every missing price at its dearest.
    pub fn spent_at_most(&self) -> Spend {
        self.cx.budget.spent_at_most()
    }

    /// Whether what happens now is in the figures: the warm-up is over, and the load isn't.
    pub fn is_measuring(&self, now: Nanos) -> bool {
        now >= self.cx.recorder.measured_from() && !self.load.status().is_over()
    }

    /// Whether anyone still waits for an attempt. If not, a driver may hang up.
    #[inline]
    pub fn is_wanted(&self, attempt: AttemptId) -> bool {
        self.caller.is_wanted(attempt)
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.cx.is_halted()
    }

    pub fn stop_reason(&self) -> Option<&StopReason> {
        self.cx.stop_reason()
    }

    /// The same for a run that ends now. A load that is still paused waits for requests that will never end.
    pub fn final_stop_reason(&self) -> Option<StopReason> {
        let paused = || self.load.is_paused().then(|| StopReason::Budget(self.cx.budget.stop_reason()));
        self.stop_reason().cloned().or_else(paused)
    }

    /// How long open tasks are waited for after the last arrival.
    #[inline]
    pub fn drain_time(&self) -> Nanos {
        self.cx.plan.load.as_ref().and_then(|load| load.drain).unwrap_or(self.cx.settings.drain)
    }

    pub fn liveness(&self) -> Liveness {
        Liveness {
            has_timers: self.cx.timer_count() > 0 || self.caller.delayed_messages() > 0,
            has_work: self.cx.timer_count() > self.caller.poll_timers(),
            progressed: self.cx.progressed,
            poll_cycle: self.caller.poll_cycle(),
        }
    }

    /// Whether a timer is set, or an open attempt may still get its reply.
    pub fn is_waiting(&self) -> bool {
        self.liveness().has_timers
            || self.cx.other_nodes != OtherNodes::Quiet
                && self.caller.open_attempts() > 0
                && !self.host.withholds_a_reply()
    }

    /// Whether the load is over and every request and mock task has ended.
    pub fn is_done(&self) -> bool {
        self.load.is_done() && self.host.len() == 0 && self.caller.delayed_messages() == 0
    }

    pub fn open_tasks(&self) -> usize {
        self.host.len()
    }

    pub fn open_real_tasks(&self) -> usize {
        self.external.len()
    }

    /// Real agents' calls to models and tools.
    pub fn open_service_calls(&self) -> usize {
        self.external.open_service_calls()
    }

    /// Whether a call from outside should be turned away, before the limit on tasks halts everything.
    pub fn is_crowded(&self) -> bool {
        self.host.len() + self.external.len() + self.open_service_calls() >= self.cx.settings.limits.in_flight * 9 / 10
    }

    /// Whether only a message from outside could move this task on.
    pub fn is_idle(&self, task: TaskId) -> bool {
        self.host.is_idle(task)
    }

    /// The tasks that hang or wait for an answer, each with when it arrived.
    pub fn waiting_for_good(&self) -> impl Iterator<Item = (&S::ServerHandle, Nanos)> {
        self.host.waiting_for_good()
    }

    pub fn stuck_tasks(&self) -> StuckTasks {
        self.host.stuck_tasks()
    }

    /// Why real agents' bills may be short.
    pub fn shortfalls(&self) -> impl Iterator<Item = (AgentId, Shortfall)> {
        self.external.shortfalls().iter().copied()
    }

    pub fn crowding(&self) -> Crowding {
        let (held, attempts) = (self.host.footprint() + self.caller.footprint(), self.caller.open_attempts());
        let undelivered = self.cx.sink.held_bytes();
        let bytes = if self.cx.has_load { self.cx.guard.bytes(held) + undelivered } else { 0 };
        let long_queue = self.host.slots().longest_queue().filter(|(_, waiting)| *waiting > held.in_flight / 10);
        match long_queue {
            _ if self.host.dedupe_bytes() > bytes / 2 => Crowding::RememberedMessages,
            _ if undelivered > 1_000 * attempts || self.caller.delayed_messages() > 10 * attempts => Crowding::Chunks,
            Some((agent, _)) if self.host.is_deadlocked() => Crowding::Deadlock(agent),
            Some((agent, _)) => Crowding::Queue(agent),
            None if self.caller.open_calls() > 100 * self.load.len() => Crowding::FanOut,
            None => Crowding::SlowTasks,
        }
    }

    /// Each table that holds more or less than the open tasks and requests account for: its name, what it holds, and
    /// what it should. There should never be any.
    pub fn leaks(&self) -> Vec<(&'static str, usize, usize)> {
        let mut balances = self.host.slot_balances().to_vec();
        if self.is_done() {
            let is_settled = self.external.len() == 0 && !self.external.awaits_spans();
            let in_budget = if is_settled { self.cx.budget.open_requests() } else { 0 };
            let others = [("budget_requests", in_budget), ("queued", self.cx.recorder.queued())];
            let sizes = self.caller.table_sizes().into_iter().chain(self.host.table_sizes()).chain(others);
            balances.extend(sizes.map(|(name, size)| (name, size, 0)));
        }
        balances.retain(|(_, held, owned)| held != owned);
        balances
    }
}
