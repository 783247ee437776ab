//! The wire between callers and tasks, in memory.

use std::{collections::VecDeque, marker::PhantomData};

use rustc_hash::FxHashMap;

use crate::{
    base::units::Nanos,
    engine::{
        AttemptId, ClientCommand, ClientEvent, CommandKind, Delivery, Engine, NewTask, Parent, Sink, State, Status,
        TaskId, TaskInfo, Timer, TimerQueue, Update, table_bytes,
    },
    scenario::{Plan, Via},
};

/// A task knows its caller's attempt, and a caller knows the task.
#[derive(Default)]
pub struct Wire<'p> {
    pub timers: TimerQueue,
    mail: VecDeque<Mail>,
    /// What each attempt's next poll will find.
    polled: FxHashMap<AttemptId, Status>,
    /// How many of those the last sweep left.
    swept_polled: usize,
    plan: PhantomData<&'p Plan>,
}

enum Mail {
    Command(ClientCommand<TaskId>),
    Event(ClientEvent<TaskId>),
}

impl<'p> Sink for Wire<'p> {
    type Plan = &'p Plan;
    type ClientHandle = TaskId;
    type ServerHandle = AttemptId;

    #[inline]
    fn set_timer(&mut self, timer: Timer) {
        self.timers.push(timer);
    }

    #[inline]
    fn send(&mut self, command: ClientCommand<TaskId>) {
        self.mail.push_back(Mail::Command(command));
    }

    fn held_bytes(&self) -> usize {
        // The queue grows by doubling.
        2 * self.mail.len() * size_of::<Mail>() + table_bytes(&self.polled)
    }

    #[inline(always)]
    fn update(&mut self, now: Nanos, task: TaskInfo<'_, AttemptId>, update: Update<'_>) {
        let delivery = update.delivery(task.via, task.is_announced);
        // A caller makes nothing of the step from submitted to working.
        if delivery == Delivery::Never || matches!(update, Update::Working) {
            return;
        }
        let running = Status::of(State::Running, task.chunks);
        let status = match update {
            // A broken reply holds nothing, so only the chunks that were streamed before it are seen.
            Update::Ended { ending, .. } if update.is_break() => Status::of(State::Ended(ending.outcome()), 0),
            Update::Ended { ending, spent, metadata } => {
                Status { state: State::Ended(ending.outcome()), spent, metadata, since: Some(now), ..running }
            }
            Update::Paused(question) => Status { state: State::Asking(question), since: Some(now), ..running },
            _ => running,
        };
        if task.via == Via::Poll && task.is_announced {
            self.polled.insert(*task.handle, status);
        }
        if delivery != Delivery::Poll {
            self.mail.push_back(Mail::Event(ClientEvent { attempt: *task.handle, handle: Some(task.id), status }));
        }
    }
}

/// Delivers the next message, and says whether there was one.
#[inline(always)]
pub fn deliver(engine: &mut Engine<Wire<'_>>, plan: &Plan, now: Nanos) -> bool {
    let ClientCommand { envelope, kind } = match engine.sink_mut().mail.pop_front() {
        None => return false,
        Some(Mail::Command(command)) => command,
        Some(Mail::Event(event)) => {
            engine.on_event(now, event);
            return true;
        }
    };
    let (agent, lineage, attempt) = (plan.agent(envelope.agent), envelope.lineage, envelope.attempt);
    match kind {
        CommandKind::Send(_, metadata) => {
            let text = || plan.message_text(envelope.call, lineage.request, lineage.key, 0);
            let program = if agent.rules.is_empty() { None } else { agent.rule_for(&text(), "", false) };
            let task = NewTask {
                agent: envelope.agent,
                replica: None,
                lineage,
                program,
                metadata: metadata.map(|boxed| *boxed),
            };
            engine.admit(now, task, attempt, Parent::Nobody);
        }
        CommandKind::Answer(task, number) => {
            let text = plan.call(envelope.call).answer_text("", number.into());
            engine.resume(now, task, agent.rule_for(text, "", true));
        }
        CommandKind::Cancel(task) => engine.cancel(now, task),
        CommandKind::Poll(task) => {
            let polled = &mut engine.sink_mut().polled;
            if let Some(&status) = polled.get(&attempt) {
                if matches!(status.state, State::Ended(_)) {
                    polled.remove(&attempt);
                }
                engine.on_event(now, ClientEvent { attempt, handle: Some(task), status });
            }
        }
    }
    true
}

/// Once there are many, forgets the timers and the polled states that nobody wants any more.
pub fn sweep(engine: &mut Engine<Wire<'_>>) {
    let wire = engine.sink_mut();
    if !wire.timers.needs_sweep() && wire.polled.len() <= 2 * wire.swept_polled + 256 {
        return;
    }
    let (mut timers, mut polled) = (std::mem::take(&mut wire.timers), std::mem::take(&mut wire.polled));
    timers.sweep(|timer| engine.is_current(timer));
    polled.retain(|attempt, _| engine.is_wanted(*attempt));
    let wire = engine.sink_mut();
    (wire.swept_polled, wire.timers, wire.polled) = (polled.len(), timers, polled);
}
