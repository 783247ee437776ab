//! What the load and the agents do, as a state machine with no clock, socket or thread.
//!
//! [`Engine`] is only wiring. Each component behind it owns its state:
//!
//! ```text
//!   load ──┐                 ┌── host ──▶ shared (slots, limits, cold starts, deduplication)
//!          ├──▶ caller ◀─────┘
//!          │                     external (real agents' tasks, and their calls to models and tools)
//!          ▼
//!   context: the plan, the time, timers, the budget, the resource guard and the recorder, for every component
//! ```
//!
//! A component calls only those that its arrows point to. News for any other is returned or deferred, and the wiring
//! delivers it.

mod arena;
mod budget;
mod caller;
mod channel;
mod context;
mod external;
mod guard;
mod host;
mod inspect;
mod interface;
mod load;
mod outside;
mod recorder;
mod shared;
#[cfg(test)]
pub(crate) mod testing;
mod timer;
mod timer_queue;
mod totals;

use std::hint::black_box;

pub use self::{
    arena::{AttemptId, RealTaskId, ServiceCallId, TaskId},
    budget::{BudgetStop, Unit},
    caller::{futile_polling_time, network_delay},
    channel::Delivery,
    context::OtherNodes,
    external::{
        Admitted, CallEnd, InboundCall, InboundContext, ModelBill, ModelCallEnd, ModelRequest, OutsideCaller,
        RealUpdate, Refusal, ToolCallEnd, ToolStart,
    },
    guard::{Limits, Overrun, table_bytes},
    host::StuckTasks,
    inspect::{Crowding, Liveness},
    interface::*,
    load::LoadStatus,
    shared::Headroom,
    timer::Timer,
    timer_queue::TimerQueue,
    totals::Totals,
};
use self::{
    caller::{CallOrigin, Caller, Notice, Owner},
    context::{Context, Deferred},
    external::{ExternalTasks, Wait},
    host::Host,
    load::LoadGenerator,
    timer::TimerTarget,
};
use crate::{
    base::{shard::Shard, units::Nanos},
    record::{Outcome, Tree},
    result::{Stop, StopCause},
    scenario::Program,
};

/// Both ends of every call. A driver is the wire between them:
///
/// ```text
///  caller ── Sink::send(ClientCommand) ──▶ driver ── admit / resume / cancel ──▶ task
///  caller ◀──── on_event(ClientEvent) ──── driver ◀───── Sink::update(Update) ── task
/// ```
///
/// # Contract
///
/// 1. To send a load, call [`Self::prepare_load`] once and then [`Self::start_pacer`] for each pacer. Without that the
///    mocks only serve.
/// 2. Each input takes the time, and a time that is earlier than the last one counts as that. All that an input sets off
///    is done, and has reached the [`Sink`], before it returns.
/// 3. Give every timer back to [`Self::on_timer`], in the order of [`Timer`]. None is ever withdrawn: one that is no longer
///    wanted does nothing, and [`Self::is_current`] tells so in advance.
/// 4. Deliver every command, and report what comes of it with [`Self::on_event`], in order for each attempt. Ids may be
///    used after what they name has ended, to no effect.
/// 5. The same plan, inputs and times give the same effects, in the same order.
/// 6. [`Self::totals`] may be read at any time.
pub struct Engine<S: Sink> {
    cx: Context<S>,
    load: LoadGenerator<S::ClientHandle>,
    caller: Caller<S::ClientHandle>,
    host: Host<S::ServerHandle>,
    external: ExternalTasks,
}

/// Why a run ended early.
#[derive(Clone, Debug)]
pub enum StopReason {
    /// The driver's own.
    Given(Stop),
    Budget(BudgetStop),
    Overrun(Overrun),
}

impl StopReason {
    fn is_budget(&self) -> bool {
        matches!(self, Self::Budget(_) | Self::Given(Stop { cause: StopCause::Budget, .. }))
    }
}

impl<S: Sink> Engine<S> {
    pub fn new(plan: S::Plan, settings: Settings, sink: S) -> Self {
        Self {
            load: LoadGenerator::new(settings.reserved_entries),
            caller: Caller::new(settings.reserved_entries),
            host: Host::new(&plan, settings.reserved_entries),
            external: ExternalTasks::new(&plan),
            cx: Context::new(plan, settings, sink),
        }
    }

    #[inline]
    pub fn sink(&self) -> &S {
        &self.cx.sink
    }

    #[inline]
    pub fn sink_mut(&mut self) -> &mut S {
        &mut self.cx.sink
    }

    /// Readies one shard of the plan's load, split among this many pacers.
    pub fn prepare_load(&mut self, pacers: usize, shard: Shard) {
        self.load.prepare(&mut self.cx, pacers, shard);
    }

    pub fn start_pacer(&mut self, now: Nanos, pacer: usize) {
        self.cx.advance_to(now);
        self.load.start_pacer(&mut self.cx, &mut self.caller, pacer);
        self.drain();
    }

    /// Sends no more requests, and lets those in flight end. The first reason given is the one that is reported.
    pub fn stop_load(&mut self, stop: Stop) {
        self.load.stop(&mut self.cx, StopReason::Given(stop));
    }

    /// Ends the run where it stands.
    pub fn halt(&mut self, reason: StopReason) {
        self.cx.halt(reason);
    }

    /// Whether a timer is still wanted.
    #[inline(always)]
    pub fn is_current(&self, timer: Timer) -> bool {
        let handle = match timer.target() {
            TimerTarget::Step(task) => self.host.step_timer(task),
            TimerTarget::Deadline(task) => self.host.deadline_timer(task),
            TimerTarget::Attempt(attempt) => self.caller.attempt_timer(attempt),
            TimerTarget::Poll(attempt) => self.caller.poll_timer(attempt),
            TimerTarget::Call(call) => self.caller.call_timer(call),
            TimerTarget::Message(_) => return true,
            TimerTarget::Arrival(pacer) => Some(self.load.pacer_timer(pacer)),
            TimerTarget::Think(request) => self.load.think_timer(request),
            TimerTarget::ArrivalsEnd => Some(self.load.end_timer()),
            TimerTarget::SpansDue => Some(self.external.spans_timer()),
            TimerTarget::Machine(machine) => Some(self.host.machine_timer(machine)),
            TimerTarget::ModelTimeout(task) => self.host.model_timer(task),
        };
        handle.is_some_and(|handle| handle.is_for(timer))
    }

    /// Acts on a timer whose time has come, and says whether it was still wanted.
    #[inline(always)]
    pub fn on_timer(&mut self, now: Nanos, timer: Timer) -> bool {
        if !self.is_current(timer) {
            return false;
        }
        self.cx.advance_to(now);
        let Self { cx, load, caller, host, .. } = self;
        match timer.target() {
            TimerTarget::Step(task) => host.on_step_timer(cx, caller, task, timer.at()),
            TimerTarget::Deadline(task) => host.expire(cx, caller, task),
            TimerTarget::Arrival(pacer) => load.on_arrival_timer(cx, caller, pacer, timer.at()),
            TimerTarget::Think(request) => load.on_think_timer(cx, caller, request, timer.at()),
            TimerTarget::ArrivalsEnd => load.on_end_timer(cx, timer.at()),
            TimerTarget::SpansDue => self.external.on_spans_due(cx),
            TimerTarget::Machine(machine) => host.on_machine_timer(cx, machine, timer.at()),
            TimerTarget::ModelTimeout(task) => host.on_model_timeout(cx, caller, task),
            target => self.on_callers_timer(target),
        }
        self.drain();
        true
    }

    #[inline(never)]
    fn on_callers_timer(&mut self, target: TimerTarget) {
        match target {
            TimerTarget::Attempt(attempt) => self
                .run_caller(self.caller.owner_of_attempt(attempt), |caller, cx, origin| {
                    caller.on_attempt_timer(cx, origin, attempt)
                }),
            TimerTarget::Poll(attempt) => {
                self.run_caller(self.caller.owner_of_attempt(attempt), |caller, cx, origin| {
                    caller.on_poll_timer(cx, origin, attempt);
                    None
                })
            }
            TimerTarget::Call(call) => {
                self.run_caller(self.caller.owner(call), |caller, cx, origin| caller.on_call_timer(cx, origin, call));
            }
            TimerTarget::Message(first) => {
                let mut next = Some(first);
                while let Some((event, after)) =
                    next.and_then(|message| self.caller.release_message(&mut self.cx, message))
                {
                    self.deliver_event(event);
                    next = after;
                }
            }
            _ => unreachable!("`on_timer` takes the other components' timers"),
        }
    }

    /// Takes what the driver has learned of an attempt's task.
    #[inline(always)]
    pub fn on_event(&mut self, now: Nanos, event: ClientEvent<S::ClientHandle>) {
        self.cx.advance_to(now);
        if self.caller.must_delay(&self.cx, &event) {
            self.caller.delay_event(&mut self.cx, event);
        } else {
            self.deliver_event(event);
        }
        self.drain();
    }

    #[inline(always)]
    fn deliver_event(&mut self, event: ClientEvent<S::ClientHandle>) {
        match self.caller.call_of(event.attempt) {
            Some(call) => self.run_caller(
                self.caller.owner(call),
                #[inline(always)]
                |caller, cx, origin| caller.on_event(cx, origin, event),
            ),
            None => self.caller.on_unwanted_event(&mut self.cx, event),
        }
    }

    /// Gives the caller an input about one of `owner`'s calls, and the owner any notice that comes of it.
    #[inline(always)]
    fn run_caller(
        &mut self,
        owner: Owner,
        input: impl FnOnce(
            &mut Caller<S::ClientHandle>,
            &mut Context<S>,
            &CallOrigin<'_, S::ClientHandle>,
        ) -> Option<Notice<S::ClientHandle>>,
    ) {
        let Self { cx, load, caller, host, .. } = self;
        let origin = match owner {
            Owner::Task(task) => host.origin(task),
            Owner::Request(request) => load.origin(request),
        };
        let notice = input(caller, cx, &origin);
        match owner {
            Owner::Task(task) => {
                if let Some(notice) = &notice {
                    host.on_notice(cx, caller, task, notice);
                }
            }
            // The load answers questions itself, and has no deadline but its calls'.
            Owner::Request(request) => {
                if let Some(Notice::Ended(result)) = notice {
                    load.end_request(cx, caller, request, result);
                }
            }
        }
    }

    /// Starts a mock's task. Its first updates, and even its end, may come before this returns.
    #[inline]
    pub fn admit(&mut self, now: Nanos, task: NewTask, handle: S::ServerHandle, parent: Parent) -> TaskId {
        self.cx.advance_to(now);
        let id = self.host.admit(&mut self.cx, &mut self.caller, task, handle, parent);
        self.drain();
        id
    }

    /// Answers a paused task, and says whether it was one. `restart` replaces the steps that it has left.
    pub fn resume(&mut self, now: Nanos, task: TaskId, restart: Option<Program>) -> bool {
        self.cx.advance_to(now);
        let was_paused = self.host.resume(&mut self.cx, &mut self.caller, task, restart);
        self.drain();
        was_paused
    }

    /// Stops a task at once, if it hasn't ended.
    pub fn cancel(&mut self, now: Nanos, task: TaskId) {
        self.cx.advance_to(now);
        self.host.cancel(&mut self.cx, &mut self.caller, task);
        self.drain();
    }

    /// Does all that an input has left to do.
    #[inline]
    fn drain(&mut self) {
        self.host.run_ready(&mut self.cx, &mut self.caller);
        if !self.cx.deferred.is_empty() {
            self.run_deferred();
        }
    }

    #[inline(never)]
    fn run_deferred(&mut self) {
        let Self { cx, load, caller, host, external } = self;
        let mut deferred = std::mem::take(&mut cx.deferred);
        for work in deferred.drain(..) {
            match work {
                Deferred::StopArrivals(_) if load.status().ended.is_some() => {}
                Deferred::StopLoad(reason) | Deferred::StopArrivals(reason) => load.stop(cx, reason),
                Deferred::ReviewResources => {
                    cx.guard.load = load.size();
                    host.review(cx, caller);
                }
                Deferred::ReviewBudget => load.review_pause(cx),
                Deferred::ForgetConversation(conversation) => host.forget_conversation(conversation),
                Deferred::Return { parent, outcome, spent, arrived } => match parent {
                    Parent::Request => load.end_external_request(cx, outcome, arrived, spent),
                    Parent::RealTask(task) => {
                        external.set_waiting(cx, task, Wait::Peer, false);
                        if outcome == Outcome::Completed {
                            external.add_spending(task, spent);
                        }
                    }
                    Parent::Nobody => {}
                },
            }
        }
        // None of that defers more, so the list can be used again.
        cx.deferred = deferred;
    }

    /// The traced requests that have finished since the last call.
    #[inline]
    pub fn take_traces(&mut self) -> Vec<Tree> {
        self.cx.recorder.tracer().map(|tracer| tracer.take_finished()).unwrap_or_default()
    }

    /// The same at the end of a run, with those that are still open cut off at `now`.
    pub fn close_traces(&mut self, now: Nanos) -> Vec<Tree> {
        if let Some(tracer) = self.cx.recorder.tracer() {
            tracer.close_all(now);
        }
        self.take_traces()
    }

    /// Records how late a thread's heartbeat came.
    pub fn on_heartbeat(&mut self, now: Nanos, lag: Nanos) {
        if self.load.status().issued > 0 && self.is_measuring(now) {
            self.cx.recorder.stall(lag);
        }
    }

    /// Brings what some timers will need into the processor's cache, and changes nothing. With a million tasks in flight,
    /// each step up a chain of callers waits for memory. Reading many chains a level at a time lets those waits overlap.
    pub fn prefetch(&self, timers: &[Timer], attempt_of: impl Fn(&S::ServerHandle) -> AttemptId) {
        let task_of = |timer: &Timer| if let TimerTarget::Step(task) = timer.target() { Some(task) } else { None };
        let mut tasks: Vec<_> = timers.iter().filter_map(task_of).collect();
        while !tasks.is_empty() {
            black_box(tasks.iter().fold(0, |sum, &task| sum ^ self.host.touch(task)));
            let ending = tasks.iter().filter_map(|&task| self.host.prefetch(&self.cx.plan, task));
            let calls: Vec<_> = ending.filter_map(|handle| self.caller.call_of(attempt_of(handle))).collect();
            let owners: Vec<_> = calls.iter().map(|&call| self.caller.owner(call)).collect();
            tasks.clear();
            for owner in owners {
                match owner {
                    Owner::Task(task) => tasks.push(task),
                    Owner::Request(request) => drop(black_box(self.load.origin(request).lineage)),
                }
            }
        }
    }
}
