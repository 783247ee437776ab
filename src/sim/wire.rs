//! The wire between callers and tasks, in memory: what each channel lets a caller hear, and when.

use std::{collections::VecDeque, marker::PhantomData};

use rustc_hash::FxHashMap;

use crate::{
    base::units::Nanos,
    engine::{
        Arrival, Ending, Engine, Id, Order, OrderKind, Report, Reporter, Sink, State, Status, Timer, TimerQueue,
        Update, table_bytes,
    },
    result::Mode,
    scenario::{Plan, Program, Via},
};

/// A task's ticket is its caller's attempt, and a caller's handle is the task.
#[derive(Default)]
pub struct Wire<'p> {
    pub timers: TimerQueue,
    mail: VecDeque<Mail>,
    /// By attempt: what its next poll will find.
    polled: FxHashMap<Id, Status>,
    swept_polled: usize,
    plan: PhantomData<&'p Plan>,
}

impl Wire<'_> {
    #[inline]
    pub fn needs_sweep(&self) -> bool {
        self.timers.needs_sweep() || self.polled.len() > 2 * self.swept_polled + 256
    }
}

enum Mail {
    Order(Order<Id>),
    Report(Report<Id>),
}

impl<'p> Sink for Wire<'p> {
    type Plan = &'p Plan;
    type Handle = Id;
    type Ticket = Id;
    const MODE: Mode = Mode::Sim;

    #[inline]
    fn set_timer(&mut self, timer: Timer) {
        self.timers.push(timer);
    }

    #[inline]
    fn send(&mut self, order: Order<Id>) {
        self.mail.push_back(Mail::Order(order));
    }

    fn held_bytes(&self) -> usize {
        // The queue grows by doubling.
        2 * self.mail.len() * size_of::<Mail>() + table_bytes(&self.polled)
    }

    #[inline(always)]
    fn update(&mut self, now: Nanos, task: Reporter<'_, Id>, update: Update<'_>) {
        let running = Status::of(State::Running, task.chunks);
        let status = match update {
            Update::Ended { ending, spent, remarks } => {
                Status { state: State::Ended(ending.outcome()), spent, remarks, since: Some(now), ..running }
            }
            Update::Paused(question) => Status { state: State::Asking(question), since: Some(now), ..running },
            Update::Working => return,
            _ if task.via == Via::Blocking || !update.is_event() => return,
            _ => running,
        };
        let is_direct_reply = matches!(update, Update::Announced | Update::Resumed) || !task.announced;
        let is_broken = matches!(update, Update::Ended { ending: Ending::Broken(_), .. });
        // A broken reply holds nothing, so only the chunks that were streamed before it are seen.
        let status = if is_broken { Status::of(status.state, 0) } else { status };
        match task.via {
            Via::Poll if task.announced => {
                self.polled.insert(*task.ticket, status);
                if !is_direct_reply {
                    return;
                }
            }
            // With no exchange open there is nothing to break: the webhook just never comes.
            Via::Push if is_broken && !is_direct_reply => return,
            _ => {}
        }
        self.mail.push_back(Mail::Report(Report { attempt: *task.ticket, handle: Some(task.id), status }));
    }
}

/// Delivers the next message, and says whether there was one.
#[inline(always)]
pub fn deliver(engine: &mut Engine<Wire<'_>>, plan: &Plan, now: Nanos) -> bool {
    let Order { envelope, kind } = match engine.sink.mail.pop_front() {
        None => return false,
        Some(Mail::Order(order)) => order,
        Some(Mail::Report(report)) => {
            engine.on_report(now, report);
            return true;
        }
    };
    let (agent, call) = (plan.agent(envelope.agent), plan.call(envelope.call));
    let rule = |text: &str, follow_up| -> Option<Program> { agent.rule_for(text, "", follow_up) };
    match kind {
        OrderKind::Send(_, terms) => {
            let lineage = envelope.lineage;
            let program = if agent.rules.is_empty() {
                None
            } else {
                rule(&plan.message_text(envelope.call, lineage.request, lineage.key, 0), false)
            };
            engine.admit(
                now,
                Arrival { agent: envelope.agent, replica: None, lineage, program, terms: terms.map(|terms| *terms) },
                envelope.attempt,
            );
        }
        OrderKind::Answer(task, number) => {
            _ = engine.resume(now, task, rule(call.answer_text("", number.into()), true))
        }
        OrderKind::Cancel(task) => engine.cancel(now, task),
        OrderKind::Poll(task) => {
            if let Some(&status) = engine.sink.polled.get(&envelope.attempt) {
                if matches!(status.state, State::Ended(_)) {
                    engine.sink.polled.remove(&envelope.attempt);
                }
                engine.on_report(now, Report { attempt: envelope.attempt, handle: Some(task), status });
            }
        }
    }
    true
}

/// Forgets the timers and the polled states that nobody wants any more.
pub fn sweep(engine: &mut Engine<Wire<'_>>) {
    let mut timers = std::mem::take(&mut engine.sink.timers);
    timers.sweep(|timer| engine.is_current(timer));
    let mut polled = std::mem::take(&mut engine.sink.polled);
    polled.retain(|attempt, _| engine.is_wanted(*attempt));
    engine.sink.swept_polled = polled.len();
    (engine.sink.timers, engine.sink.polled) = (timers, polled);
}
