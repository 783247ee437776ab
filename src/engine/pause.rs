//! Stops the load's clock, and starts it again, so that a pause moves the rest of the schedule and drops none of it.

use super::{Engine, Sink, load::ArrivalsEnd, timer::Kind};
use crate::{base::units::Nanos, record::Queues};

pub struct Pause {
    at: Nanos,
    /// As they were then, in case the load never goes on.
    backlog: u64,
    queues: Queues,
    /// The lanes whose next arrival has come due.
    pub lanes: Vec<u32>,
    /// The users and conversations whose next request has.
    pub requests: Vec<u32>,
}

impl<S: Sink> Engine<S> {
    pub(super) fn pause_load(&mut self) {
        if !self.load.is_paused() {
            self.clock.clear(&mut self.load.end_alarm);
            let (backlog, queues) = (self.load.in_flight, self.queues());
            self.load.pause =
                Some(Box::new(Pause { at: self.now, backlog, queues, lanes: Vec::new(), requests: Vec::new() }));
        }
    }

    pub(super) fn resume_load(&mut self) {
        let (plan, Some(pause)) = (self.plan.clone(), self.load.pause.take()) else { return };
        let Some(load) = &plan.load else { return };
        let delay = self.now - pause.at;
        self.load.postpone(delay);
        if let Some((first, last)) = &mut self.ledger.pace.dues {
            (*first, *last) = (*first + delay, *last + delay);
        }
        if load.duration.is_some() && self.load.ended.is_none() {
            let end = self.load.clip(Nanos::MAX);
            self.clock.set(&mut self.load.end_alarm, &mut self.sink, Kind::ArrivalsEnd, 0, end);
        }
        for (index, lane) in self.load.lanes.iter_mut().enumerate() {
            if lane.alarm.is_set() || pause.lanes.contains(&(index as u32)) {
                lane.due += delay;
                self.clock.clear(&mut lane.alarm);
                self.clock.set(&mut lane.alarm, &mut self.sink, Kind::Arrival, index as u32, lane.due);
            }
        }
        for index in pause.requests {
            self.clock.set(&mut self.requests[index].alarm, &mut self.sink, Kind::Think, index, self.now);
        }
    }

    /// Arrivals ended when the pause began, and what followed was the drain.
    pub(super) fn end_pause(&mut self) {
        let Some(pause) = self.load.pause.take() else { return };
        for index in pause.requests {
            self.requests.remove(index);
        }
        if self.load.ended.is_none() {
            self.load.ended = Some(ArrivalsEnd { at: pause.at, by_time: false });
            (self.ledger.backlog, self.load.queues) = (pause.backlog, Some(pause.queues));
        }
    }
}
