//! A caller's hold on one task, through which what it sees reaches the engine.

use std::{
    rc::Rc,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, MutexGuard};

use super::{cookies::Cookies, transport::Failure};
use crate::{
    a2a::{Event, Fault},
    base::units::Nanos,
    engine::{ClientEvent, Envelope, Lineage, Parent, RealTaskId, RealUpdate, State},
    http::Secrets,
    live::{shared::Shared, worker::Worker},
    protocol::client::{EventSource, ObservedTask},
    record::Outcome,
    scenario::{AgentId, UsageKey},
};

/// Hopeless calls in a row, with never a good one, after which the load stops.
const HOPELESS_CALLS: u32 = 10;

pub struct TaskHandle {
    pub agent: AgentId,
    pub lineage: Lineage,
    /// `None` on a tap, which only looks on.
    pub envelope: Option<Envelope>,
    task: Mutex<ObservedTask>,
    /// `None` for a mock.
    session: Option<Box<Mutex<Session>>>,
    /// A real task's place in the engine, and where to say that it is no longer watched.
    real: OnceLock<(RealTaskId, flume::Sender<RealTaskId>)>,
}

/// What HTTP has taught a caller of a real agent. A conversation's next task inherits it.
#[derive(Clone, Default)]
pub struct Session {
    pub cookies: Cookies,
    /// Those cookies, and what a tap's caller sent, which no output may show.
    pub secrets: Secrets,
    /// The agent has asked not to be polled before this.
    pub poll_after: Nanos,
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        let task = self.task.get_mut();
        let is_open = !task.state().is_terminal() || task.awaits_usage;
        if let Some((id, forgotten)) = self.real.get().filter(|_| is_open) {
            let _ = forgotten.send(*id);
        }
    }
}

impl TaskHandle {
    pub fn new(shared: &Shared, agent: AgentId, lineage: Lineage, envelope: Option<Envelope>) -> Arc<Self> {
        let is_real = shared.real(agent).is_some();
        let keeps_text = envelope.is_some_and(|envelope| envelope.from_load)
            && shared.plan.load.as_ref().is_some_and(|load| !load.expect.is_empty());
        let (task, session) = (Mutex::new(ObservedTask::new(is_real, keeps_text)), is_real.then(Box::default));
        Arc::new(Self { agent, lineage, envelope, task, session, real: OnceLock::new() })
    }

    pub fn task(&self) -> MutexGuard<'_, ObservedTask> {
        self.task.lock()
    }

    pub fn session(&self) -> Option<MutexGuard<'_, Session>> {
        Some(self.session.as_ref()?.lock())
    }

    pub fn real_task(&self) -> Option<RealTaskId> {
        self.real.get().map(|(id, _)| *id)
    }

    pub fn set_real_task(&self, shared: &Shared, id: RealTaskId) {
        let _ = self.real.set((id, shared.forgotten.0.clone()));
    }

    /// A message is about to go out to a real agent. It starts the task, or another of its turns.
    pub fn start_real_turn(&self, worker: &Rc<Worker>) {
        let shared = &worker.shared;
        worker.engine(|engine, now| match self.real_task() {
            Some(id) => engine.resume_real_task(now, id),
            None => self.set_real_task(
                shared,
                engine.begin_real_task(now, self.agent, self.lineage, Parent::Nobody, shared.server.is_known),
            ),
        });
    }

    pub fn usage_key<'h>(&self, shared: &'h Shared) -> Option<&'h UsageKey> {
        shared.real(self.agent)?.remote.usage.as_ref()
    }

    /// Takes in an event without telling the engine yet. Returns whether the turn is over.
    pub fn see(&self, shared: &Shared, event: &Event, source: EventSource) -> bool {
        let mut task = self.task();
        task.see(event, source, self.usage_key(shared));
        task.state().ends_turn()
    }

    pub fn is_wanted(&self, shared: &Shared) -> bool {
        self.envelope.is_some_and(|envelope| shared.engine.lock().is_wanted(envelope.attempt))
    }

    /// Ends a stream that held only messages. The answer was whole at the last of them, which came at `last_heard`.
    pub fn end_messages(&self, worker: &Rc<Worker>, last_heard: Nanos) {
        if let Some(id) = self.real_task() {
            let attempt = self.envelope.map(|envelope| envelope.attempt);
            worker.engine(|engine, now| engine.discount(attempt, id, now - last_heard));
        }
    }

    /// Tells the engine how the task stands.
    pub fn report(self: &Arc<Self>, worker: &Rc<Worker>) {
        let state = self.task().engine_state();
        if let Some(real) = worker.shared.real(self.agent) {
            real.health.prove();
        }
        if !self.emit(worker, state, None) || !self.lineage.is_measured() {
            return;
        }
        match state {
            State::Ended(Outcome::Completed) => self.check_reply(worker),
            State::Ended(outcome) if self.real.get().is_some() => {
                let fault = Fault::new(format!("task {}", outcome.name()), self.task().last_words());
                self.note_error(worker, &fault);
            }
            _ => {}
        }
    }

    pub fn fail(self: &Arc<Self>, worker: &Rc<Worker>, failure: &Failure) {
        let outcome = if failure.own_limit { Outcome::Dropped } else { Outcome::Errored };
        if self.emit(worker, State::Ended(outcome), Some(&failure.fault)) {
            self.note_error(worker, &failure.fault);
        }
        if let Some(real) = worker.shared.real(self.agent).filter(|_| self.envelope.is_some()) {
            real.health.note(failure);
            if let Some(stop) = real.health.verdict(HOPELESS_CALLS) {
                worker.engine(|engine, _| engine.stop_load(stop));
            }
        }
    }

    /// Returns whether anyone was still waiting.
    fn emit(self: &Arc<Self>, worker: &Rc<Worker>, state: State, fault: Option<&Fault>) -> bool {
        let (shared, mut task) = (&worker.shared, self.task());
        let has_ended = matches!(state, State::Ended(_));
        let handle = (task.is_named() || has_ended).then(|| self.clone());
        worker.observed.borrow_mut().counts.stray_appends += task.take_stray_appends();
        let (mut status, bill) = match self.real_task() {
            Some(id) => {
                let (status, update) = task.take_real_status(state);
                (status, Some((id, RealUpdate { was_refused: fault.is_some_and(Fault::is_refusal), ..update })))
            }
            None => (task.take_status(state, |time| shared.read_receipt_time(self.agent, time)), None),
        };
        if let Some(stopwatch) = &shared.stopwatch
            && let Some(number) = shared.propagator.task_number(&task.task_id)
        {
            stopwatch.on_receipt(number, status.chunks as usize, has_ended, shared.now());
        }
        drop(task);
        status.found_it_full = fault.is_some_and(Fault::is_overload);
        let attempt = self.envelope.map(|envelope| envelope.attempt);
        worker.engine(|engine, now| {
            if let Some((id, update)) = bill {
                status.spent = engine.on_real_update(now, id, attempt, update);
            }
            let Some(attempt) = attempt else { return true };
            let is_wanted = engine.is_wanted(attempt);
            engine.on_event(now, ClientEvent { attempt, handle, status });
            is_wanted
        })
    }

    pub fn note_error(&self, worker: &Worker, fault: &Fault) {
        if !self.lineage.is_measured() {
            return;
        }
        let scrubbed = || {
            let detail = match worker.shared.real(self.agent) {
                Some(real) => real.credentials.scrub(&fault.detail),
                None => fault.detail.clone(),
            };
            self.session().map(|session| session.secrets.scrub(&detail)).unwrap_or(detail)
        };
        worker.observed.borrow_mut().errors.add(&worker.shared.plan.agent(self.agent).name, &fault.cause, 1, scrubbed);
    }

    fn check_reply(&self, worker: &Worker) {
        let Some(texts) = self.task().answer_texts() else { return };
        for expectation in worker.shared.plan.load.iter().flat_map(|load| &load.expect) {
            let found = texts.iter().find(|text| expectation.pattern.is_match(text));
            let passed = found.is_some() == expectation.wanted;
            if !passed {
                let fault = Fault::new(format!("check failed: {}", expectation.label), found.unwrap_or(&texts[0]));
                self.note_error(worker, &fault);
            }
            let mut observed = worker.observed.borrow_mut();
            let count = observed.checks.entry(expectation.label.clone()).or_default();
            *(if passed { &mut count.passed } else { &mut count.failed }) += 1;
        }
    }
}
