//! What agents and the load do, with no clock, socket, thread or async.
//!
//! The engine holds both ends of every call: callers (`load`, `group`, `call`, `attempt`) and mock
//! tasks (`task`, `steps`, `slots`). A driver is the wire between them. It hands the engine the time
//! with each input, and the engine writes all it wants done to the driver's [`Sink`]:
//!
//! ```text
//!  caller ── Sink::send(Order) ──▶ driver ── admit / resume / cancel ──▶ task
//!  caller ◀── on_report(Report) ── driver ◀──── Sink::update(Update) ─── task
//! ```

mod arena;
mod attempt;
mod audit;
mod balance;
mod budget;
mod call;
mod critical_path;
mod dedupe;
mod finish;
mod gates;
mod group;
mod load;
mod messages;
mod model;
mod network;
mod part;
mod pause;
mod portion;
mod prefetch;
mod progress;
mod provider;
mod queue;
mod remote;
mod resilience;
mod runaway;
mod schedule;
mod slots;
mod steps;
mod task;
mod timer;
mod totals;
mod trace;
mod unfinished;
mod work;

use std::{collections::VecDeque, ops::Deref};

use rustc_hash::FxHashMap;

pub use self::{
    arena::Id,
    messages::*,
    network::network_delay,
    part::Pulse,
    progress::Progress,
    queue::TimerQueue,
    remote::{Clue, Sponsor},
    runaway::table_bytes,
    timer::Timer,
};
use self::{
    arena::{Arena, Aside},
    timer::{Clock, Kind},
};
use crate::{
    base::{random::Key, units::Nanos},
    record::Ledger,
    result::{Mode, Stop},
    scenario::{Plan, Question},
};

/// A driver, as the engine sees it. Nothing here may call back into the engine.
pub trait Sink {
    /// A cheap handle on the plan.
    type Plan: Deref<Target = Plan> + Clone;
    /// How a caller names a task once it has heard of it.
    type Handle: Clone;
    /// How the driver knows a mock's task.
    type Ticket;
    const MODE: Mode;

    fn set_timer(&mut self, timer: Timer);
    fn send(&mut self, order: Order<Self::Handle>);
    fn update(&mut self, now: Nanos, task: Reporter<'_, Self::Ticket>, update: Update<'_>);

    /// The memory taken by what it has yet to deliver.
    fn held_bytes(&self) -> usize {
        0
    }
}

pub struct Engine<S: Sink> {
    pub sink: S,
    plan: S::Plan,
    now: Nanos,
    root: Key,
    clock: Clock,
    ledger: Ledger,
    load: load::LoadState,
    budget: budget::BudgetState,

    requests: Arena<load::Request<S::Handle>>,
    calls: Arena<call::CallState>,
    attempts: Arena<attempt::Attempt<S::Handle>>,
    transits: Arena<network::Transit<S::Handle>>,
    /// By attempt.
    paths: Aside<network::Path>,
    /// Cancels that wait for a stream's first event to name the task.
    owed_cancels: FxHashMap<Id, Envelope>,

    tasks: Arena<task::Task<S::Ticket>>,
    rounds: Arena<steps::Round>,
    /// By task: the innermost `repeat` that it is in, and the chunks that it has sent.
    round_of: Aside<Option<u32>>,
    chunks_of: Aside<u32>,
    pools: Vec<slots::Pool>,
    waiters: Arena<slots::Waiter>,
    /// By task: the attempts whose questions it has to pass up. The first may already be open.
    questions: FxHashMap<u32, VecDeque<(Id, Question)>>,
    /// Tasks that can take their next step. A list, so that a long cascade uses no stack.
    ready: VecDeque<Id>,
    outside: remote::Outside,
    gates: gates::Gates,
    resilience: resilience::Resilience,
    tracer: Option<Box<trace::Tracer>>,

    /// When anything other than an idle poll last happened.
    progressed: Nanos,
    /// The longest poll interval plus round trip seen, beyond which polling can turn up nothing new.
    poll_cycle: Nanos,
    steps_this_instant: u64,
    /// Steps, tasks, calls and delayed messages so far.
    moves: u64,
    stop: Option<Stop>,
    halted: bool,
    /// A task has broken under `via = "push"`, so its caller will never hear of it.
    lost_webhook: bool,
}

impl<S: Sink> Engine<S> {
    pub fn new(plan: S::Plan, sink: S) -> Self {
        Self {
            sink,
            now: 0,
            root: Key::seeded(plan.seed),
            clock: Clock::default(),
            ledger: Ledger::new(plan.agents.len(), plan.tools.len()),
            load: load::LoadState::default(),
            budget: budget::BudgetState::default(),
            requests: Arena::default(),
            calls: Arena::default(),
            attempts: Arena::default(),
            transits: Arena::default(),
            paths: Aside::default(),
            owed_cancels: FxHashMap::default(),
            tasks: Arena::default(),
            rounds: Arena::default(),
            round_of: Aside::default(),
            chunks_of: Aside::default(),
            pools: plan.agents.iter().map(slots::Pool::new).collect(),
            waiters: Arena::default(),
            questions: FxHashMap::default(),
            ready: VecDeque::new(),
            outside: remote::Outside::default(),
            gates: gates::Gates::new(&plan),
            resilience: resilience::Resilience::default(),
            tracer: None,
            progressed: 0,
            poll_cycle: 0,
            steps_this_instant: 0,
            moves: 0,
            stop: None,
            halted: false,
            lost_webhook: false,
            plan,
        }
    }

    /// Whether a timer is still wanted. The engine never takes one back; it only disowns it.
    #[inline]
    pub fn is_current(&self, timer: Timer) -> bool {
        let index = timer.index();
        let alarm = match timer.kind() {
            Kind::Step => self.tasks.find(index).map(|task| task.alarm),
            Kind::Attempt => self.attempts.find(index).map(|attempt| attempt.alarm),
            Kind::Poll => self.attempts.find(index).map(|attempt| attempt.poll_alarm),
            Kind::Call => self.calls.find(index).map(|call| call.alarm),
            Kind::Transit => return true,
            Kind::Arrival => Some(self.load.lanes[index as usize].alarm),
            Kind::Think => self.requests.find(index).map(|request| request.alarm),
            Kind::ArrivalsEnd => Some(self.load.end_alarm),
            Kind::Deadline => self.gates.extras.get(&index).map(|extra| extra.alarm),
        };
        alarm.is_some_and(|alarm| alarm.rings_for(timer))
    }

    /// Acts on a timer whose time has come, and says whether it was still wanted.
    #[inline(always)]
    pub fn on_timer(&mut self, now: Nanos, timer: Timer) -> bool {
        if !self.is_current(timer) {
            return false;
        }
        self.enter(now);
        let index = timer.index();
        match timer.kind() {
            Kind::Step => self.on_step_timer(index, timer.at()),
            Kind::Attempt => self.on_attempt_timer(index),
            Kind::Poll => self.on_poll_timer(index),
            Kind::Call => self.on_call_timer(index),
            Kind::Transit => self.on_transit_timer(index),
            Kind::Arrival => self.on_arrival_timer(index, timer.at()),
            Kind::Think => self.on_think_timer(index, timer.at()),
            Kind::ArrivalsEnd => self.end_arrivals(timer.at(), true),
            Kind::Deadline => self.expire(index),
        }
        self.settle();
        true
    }

    #[inline]
    fn enter(&mut self, now: Nanos) {
        if now > self.now {
            self.now = now;
            self.steps_this_instant = 0;
        }
    }

    #[inline]
    fn settle(&mut self) {
        while let Some(task) = self.ready.pop_front() {
            if self.tasks.get(task).is_some() {
                self.advance(task.index());
            }
        }
    }

    /// Ends the run where it stands. The first reason given is the one that is reported.
    pub fn halt(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
        self.halted = true;
    }

    #[inline]
    pub fn is_halted(&self) -> bool {
        self.halted
    }

    /// Whether something is still to come: a timer, or a reply that no stuck task explains the lack of.
    pub fn is_waiting(&self) -> bool {
        let awaits_reply =
            || !self.attempts.is_empty() && !self.lost_webhook && !self.tasks.values().any(task::Task::is_stuck);
        self.has_timers() || !self.outside.parts.are_still && awaits_reply()
    }

    /// The tasks that hang or wait for an answer, as opposed to a slot or a call, with when each arrived.
    pub fn waiting_for_good(&self) -> impl Iterator<Item = (&S::Ticket, Nanos)> {
        let waits = |task: &&task::Task<_>| matches!(task.phase, task::Phase::Hung) || task.turn == task::Turn::Paused;
        self.tasks.values().filter(waits).map(|task| (&task.ticket, task.arrived))
    }

    /// Whether the load is over and every request and mock task has ended.
    pub fn is_done(&self) -> bool {
        self.load.is_over() && self.tasks.is_empty() && self.transits.is_empty()
    }
}
