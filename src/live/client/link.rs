//! A caller's hold on one task, through which what it sees reaches the engine.

use std::{
    rc::Rc,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    exchange::Failure,
    watch::{More, Source, Watch},
};
use crate::{
    a2a::{Event, Fault, TaskState},
    engine::{Envelope, Id, Lineage, Report, Sponsor, State, Status},
    live::{hub::Hub, worker::Worker},
    record::Outcome,
    scenario::AgentId,
};

/// Hopeless calls in a row, with never a good one, after which the load stops.
const HOPELESS_CALLS: u32 = 10;

pub struct Link {
    pub agent: AgentId,
    pub lineage: Lineage,
    /// `None` on a tap, which only looks on.
    pub envelope: Option<Envelope>,
    watch: Mutex<Watch>,
    /// A real task's place in the engine, and where to say that it is no longer watched.
    real: OnceLock<(Id, flume::Sender<Id>)>,
}

impl Drop for Link {
    fn drop(&mut self) {
        let watch = self.watch.get_mut();
        let is_open = !watch.state.is_terminal() || watch.awaits_usage;
        if let Some((task, forgotten)) = self.real.get().filter(|_| is_open) {
            let _ = forgotten.send(*task);
        }
    }
}

impl Link {
    pub fn new(hub: &Hub, agent: AgentId, lineage: Lineage, envelope: Option<Envelope>) -> Arc<Self> {
        let keeps_text = envelope.is_some_and(|envelope| envelope.from_load)
            && hub.plan.load.as_ref().is_some_and(|load| !load.expect.is_empty());
        let mut watch = Watch::default();
        if keeps_text || hub.real(agent).is_some() {
            let mut more = Box::<More>::default();
            more.answer.keeps_text = keeps_text;
            watch.more = Some(more);
        }
        Arc::new(Self { agent, lineage, envelope, watch: Mutex::new(watch), real: OnceLock::new() })
    }

    pub fn watch(&self) -> MutexGuard<'_, Watch> {
        self.watch.lock()
    }

    pub fn real_task(&self) -> Option<Id> {
        self.real.get().map(|(task, _)| *task)
    }

    pub fn adopt_real(&self, hub: &Hub, task: Id) {
        let _ = self.real.set((task, hub.forgotten.0.clone()));
    }

    /// A message is about to go out to a real agent: it starts the task, or another of its turns.
    pub fn start_real_turn(&self, worker: &Rc<Worker>) {
        let hub = &worker.hub;
        worker.engine(|engine, now| match self.real_task() {
            Some(task) => engine.set_real_turn(task, true),
            None => self
                .adopt_real(hub, engine.begin_real(now, self.agent, self.lineage, Sponsor::Nobody, hub.site.is_known)),
        });
    }

    /// Takes in an event without telling the engine yet. Returns whether the turn is over.
    pub fn see(&self, hub: &Hub, event: &Event, source: Source) -> bool {
        let mut watch = self.watch();
        watch.see(event, source, hub.plan.agent(self.agent).remote.as_ref().and_then(|remote| remote.usage.as_ref()));
        watch.state.ends_turn()
    }

    pub fn is_wanted(&self, hub: &Hub) -> bool {
        self.envelope.is_some_and(|envelope| hub.engine.lock().is_wanted(envelope.attempt))
    }

    /// Tells the engine how the task stands.
    pub fn report(self: &Arc<Self>, worker: &Rc<Worker>) {
        let state = self.watch().engine_state();
        worker.hub.real(self.agent).inspect(|real| real.health.prove());
        if !self.tell(worker, state) || !self.lineage.standing.is_measured() {
            return;
        }
        match state {
            State::Ended(Outcome::Completed) => self.check_reply(worker),
            State::Ended(outcome) if self.real.get().is_some() => {
                let said = self.watch().more.as_ref().map(|more| more.answer.said.clone()).unwrap_or_default();
                self.note_error(worker, &Fault::new(format!("task {}", outcome.name()), said));
            }
            _ => {}
        }
    }

    pub fn fail(self: &Arc<Self>, worker: &Rc<Worker>, failure: &Failure) {
        let outcome = if failure.own_limit { Outcome::Dropped } else { Outcome::Errored };
        if let Some(task) = self.real_task().filter(|_| failure.fault.is_refusal()) {
            worker.engine(|engine, _| engine.vouch_real(task, false));
        }
        if self.tell(worker, State::Ended(outcome)) {
            self.note_error(worker, &failure.fault);
        }
        if let Some(real) = worker.hub.real(self.agent).filter(|_| self.envelope.is_some()) {
            real.health.note(failure);
            real.health
                .verdict(HOPELESS_CALLS)
                .inspect(|stop| worker.engine(|engine, _| engine.stop_load(stop.clone())));
        }
    }

    /// Returns whether anyone was still listening.
    fn tell(self: &Arc<Self>, worker: &Rc<Worker>, state: State) -> bool {
        let mut watch = self.watch();
        let mut status = Status { remarks: watch.remarks, ..Status::of(state, watch.chunks) };
        let has_started = watch.state != TaskState::Unspecified;
        let is_named = !watch.task_id.is_empty() || matches!(state, State::Ended(_));
        let awaits_usage = watch.awaits_usage;
        let (mut usage, mut shortfall) = (None, None);
        if let Some(more) = &mut watch.more {
            (usage, shortfall) = (more.meter.take_new(), more.meter.shortfall(state != State::Running));
            worker.observed.borrow_mut().counts.stray_appends += std::mem::take(&mut more.answer.stray_appends);
            if self.real.get().is_some() {
                status.has_spoken = more.answer.has_begun;
            }
        }
        // Only our own mocks are believed about cost and time.
        if let Some((spent, since)) = watch.receipt.take().filter(|_| self.real.get().is_none()) {
            (status.spent, status.since) = (spent, Some(worker.hub.read_receipt_time(self.agent, since)));
        }
        drop(watch);
        worker.engine(|engine, now| {
            if let Some(stopwatch) = &engine.sink.stopwatch
                && let Some(task) = worker.hub.stamp.task_number(&self.watch().task_id)
            {
                stopwatch.hear(task, status.chunks as usize, matches!(state, State::Ended(_)), now);
            }
            if let Some(task) = self.real_task() {
                if has_started {
                    engine.vouch_real(task, true);
                }
                if let Some(usage) = usage {
                    engine.spend_real(now, task, usage);
                }
                if let Some(shortfall) = shortfall {
                    engine.doubt_real(task, shortfall);
                }
                match (state, self.envelope.filter(|_| awaits_usage)) {
                    (State::Ended(outcome), Some(envelope)) => {
                        status.spent = engine.deliver_real(now, task, outcome, envelope.attempt);
                    }
                    (State::Ended(outcome), None) => status.spent = engine.end_real(now, task, outcome),
                    (State::Asking(_), _) => engine.set_real_turn(task, false),
                    (State::Running, _) => {}
                }
            }
            let Some(Envelope { attempt, .. }) = self.envelope else { return true };
            let wanted = engine.is_wanted(attempt);
            engine.on_report(now, Report { attempt, handle: is_named.then(|| self.clone()), status });
            wanted
        })
    }

    pub fn note_error(&self, worker: &Worker, fault: &Fault) {
        if !self.lineage.standing.is_measured() {
            return;
        }
        let scrubbed = || {
            let detail = match worker.hub.real(self.agent) {
                Some(real) => real.credentials.scrub(&fault.detail),
                None => fault.detail.clone(),
            };
            self.watch().more.as_ref().map(|more| more.secrets.scrub(&detail)).unwrap_or(detail)
        };
        worker.observed.borrow_mut().errors.add(&worker.hub.plan.agent(self.agent).name, &fault.cause, 1, scrubbed);
    }

    fn check_reply(&self, worker: &Worker) {
        let texts = match &self.watch().more {
            Some(more) if more.answer.keeps_text => more.answer.texts(),
            _ => return,
        };
        for expectation in worker.hub.plan.load.iter().flat_map(|load| &load.expect) {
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
