//! An agent's `network` delay, added on the caller's side to every order and report.

use super::{Engine, Order, OrderKind, Report, Sink, State, arena::NONE, timer::Kind};
use crate::{
    base::{
        random::{Key, Purpose},
        units::Nanos,
    },
    record::Outcome,
    scenario::Agent,
};

/// A message on its way.
pub struct Transit<H> {
    message: Message<H>,
    /// The same attempt's following report, which may not overtake this one.
    next: u32,
    /// Its own delay, and the report before it if there is one: what it still waits for.
    holds: u8,
}

/// One attempt's way over a network with a delay.
#[derive(Clone, Copy, Default)]
pub struct Path {
    /// Messages so far in either direction, which keys their delays.
    messages: u32,
    /// The latest report that is still on its way.
    last_report: Option<u32>,
}

enum Message<H> {
    Order(Order<H>),
    Report(Report<H>),
}

/// The delay of one of a task's messages.
pub fn network_delay(agent: &Agent, task: Key, message: u32) -> Nanos {
    agent.network.time(task.to(Purpose::Network).at(message.into()))
}

impl<S: Sink> Engine<S> {
    #[inline(always)]
    pub(super) fn dispatch(&mut self, order: Order<S::Handle>) {
        let envelope = &order.envelope;
        if envelope.lineage.standing.is_measured() {
            let channel = &mut self.ledger.channels[envelope.lineage.via as usize];
            channel.requests += 1;
            channel.tasks += u64::from(matches!(order.kind, OrderKind::Send(..)));
            self.ledger.attempts.cancels += u64::from(matches!(order.kind, OrderKind::Cancel(_)));
        }
        let agent = self.plan.agent(envelope.agent);
        if agent.network.is_zero() {
            return self.sink.send(order);
        }
        let number = match order.kind {
            // Its attempt is gone, and there is only ever one.
            OrderKind::Cancel(_) => u32::MAX,
            _ => next(&mut self.paths.at(envelope.attempt.index()).messages),
        };
        let delay = network_delay(agent, envelope.lineage.key, number);
        self.launch(Message::Order(order), delay, 1);
    }

    /// Takes what a driver heard of an attempt's task.
    #[inline(always)]
    pub fn on_report(&mut self, now: Nanos, report: Report<S::Handle>) {
        self.enter(now);
        let agent = match self.attempts.get(report.attempt) {
            Some(attempt) => Some(self.calls[attempt.call].target),
            None => self.owed_cancels.get(&report.attempt).map(|envelope| envelope.agent),
        };
        match agent {
            Some(agent)
                if self.plan.agent(agent).network.is_zero()
                    || report.status.state == State::Ended(Outcome::Dropped) =>
            {
                self.hear(report)
            }
            Some(_) => self.delay_report(report),
            None => {}
        }
        self.settle();
    }

    #[inline(never)]
    fn delay_report(&mut self, report: Report<S::Handle>) {
        let (id, index) = (report.attempt, report.attempt.index());
        let wanted = self.is_wanted(id);
        let (envelope, number, before) = if wanted {
            (self.envelope(index), next(&mut self.paths.at(index).messages), self.paths.get(index).last_report)
        } else {
            (self.owed_cancels[&id], 1, None)
        };
        let delay = network_delay(self.plan.agent(envelope.agent), envelope.lineage.key, number);
        let transit = self.launch(Message::Report(report), delay, 1 + u8::from(before.is_some()));
        if let Some(before) = before {
            self.transits[before].next = transit;
        }
        if wanted {
            self.paths.at(index).last_report = Some(transit);
        }
    }

    fn launch(&mut self, message: Message<S::Handle>, delay: Nanos, holds: u8) -> u32 {
        let index = self.transits.insert(Transit { message, next: NONE, holds }).index();
        self.poll_cycle = self.poll_cycle.max(4 * delay);
        self.clock.start(&mut self.sink, Kind::Transit, index, self.now.saturating_add(delay));
        self.check_size();
        index
    }

    #[inline(never)]
    pub(super) fn on_transit_timer(&mut self, mut index: u32) {
        while index != NONE {
            self.transits[index].holds -= 1;
            if self.transits[index].holds > 0 {
                return;
            }
            let transit = self.transits.remove(index);
            match transit.message {
                Message::Order(order) => self.sink.send(order),
                Message::Report(report) => {
                    if self.paths.get(report.attempt.index()).last_report == Some(index) {
                        self.paths.at(report.attempt.index()).last_report = None;
                    }
                    self.hear(report);
                }
            }
            index = transit.next;
        }
    }
}

fn next(counter: &mut u32) -> u32 {
    std::mem::replace(counter, counter.wrapping_add(1))
}
