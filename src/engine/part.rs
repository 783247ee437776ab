//! What the engine is told, and tells, when a run's load and its mocks are in different processes.
//!
//! Each process counts its own tasks and its own end of each call, so nothing is counted twice.

use serde::{Deserialize, Serialize};

use super::{Engine, Sink, load::ArrivalsEnd};
use crate::{
    base::units::{Nanos, Picos},
    record::Spend,
    result::{Arrivals, RawTotals, Stop, UNSTABLE},
};

#[derive(Default)]
pub struct Parts {
    /// Some mocks are in other processes, so a lack of activity here proves nothing.
    pub exist: bool,
    /// Nothing moves in any of them, so no reply is still to come.
    pub are_still: bool,
    /// This process is a part, and a load has joined it.
    pub serves_load: bool,
    /// That load's requests so far, as far as its shards have told.
    pub requests: u64,
    /// What this shard has counted against its budget of the parts' spending.
    counted: (Picos, u64),
}

/// What other processes must know of a part as it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulse {
    pub has_timers: bool,
    /// Polls of a task that hangs go on for good, so these tell whether anything else moves: whether it has other
    /// timers, when it last did more than poll, and how long a poll may take to bring news.
    pub has_work: bool,
    pub progressed: Nanos,
    pub poll_cycle: Nanos,
    pub has_real_tasks: bool,
    /// Both count the warm-up too.
    pub picos: Picos,
    pub tokens: u64,
    pub stop: Option<Stop>,
}

impl<S: Sink> Engine<S> {
    pub fn expect_parts(&mut self) {
        self.outside.parts.exist = true;
    }

    /// Nothing moves in the parts, so from now on a lack of activity here is proof, and polls stop.
    pub fn stop_awaiting_parts(&mut self) {
        self.outside.parts.exist = false;
        self.outside.parts.are_still = true;
    }

    pub fn are_parts_still(&self) -> bool {
        self.outside.parts.are_still
    }

    /// Whether a load runs, here or in the shards that call this part.
    pub fn has_load(&self) -> bool {
        self.load.is_started() || self.outside.parts.serves_load
    }

    pub fn has_timers(&self) -> bool {
        self.clock.is_running() || !self.transits.is_empty()
    }

    pub fn pulse(&self) -> Pulse {
        let Spend { picos, tokens_in, tokens_out, .. } = self.budget.at_most();
        Pulse {
            has_timers: self.has_timers(),
            has_work: !self.clock.only_polls(),
            progressed: self.progressed,
            poll_cycle: self.poll_cycle,
            has_real_tasks: self.open_real_tasks() > 0,
            picos: picos.try_into().unwrap_or(Picos::MAX),
            tokens: tokens_in + tokens_out,
            stop: self.stop.clone(),
        }
    }

    /// Counts this shard's share of all that the parts have spent so far against its budget.
    pub fn hear_of_spending(&mut self, now: Nanos, picos: Picos, tokens: u64) {
        self.enter(now);
        let (portion, before) = (self.load.portion, self.outside.parts.counted);
        let after = (portion.of(picos).max(before.0), portion.of(tokens).max(before.1));
        self.outside.parts.counted = after;
        if after != before {
            let (picos, tokens_in) = ((after.0 - before.0).into(), after.1 - before.1);
            self.spend_budget(None, Spend { picos, tokens_in, ..Spend::default() });
        }
    }

    /// The requests that the whole load has made, going by this shard's, and whether its arrivals are over.
    pub fn load_so_far(&self) -> (u64, bool) {
        (self.load.portion.whole(self.load.issued), self.load.ended.is_some())
    }

    /// Makes this part measure as the load's own process would. Its clock must be the load's.
    pub fn serve_load(&mut self) {
        self.outside.parts.serves_load = true;
        self.load.first_measured = Some((0, 0));
        if let Some(load) = &self.plan.load {
            self.load.follow(load, Default::default());
        }
    }

    /// Takes in what one shard's [`Self::load_so_far`] gave.
    pub fn hear_of_load(&mut self, requests: u64, is_over: bool) {
        let before = self.outside.parts.requests;
        self.outside.parts.requests = before.max(requests);
        if is_over && requests > 0 && self.load.queues.is_none() {
            self.load.queues = Some(self.queues());
        } else if requests.checked_ilog2() > before.checked_ilog2() {
            self.sample_queues();
        }
    }

    /// Gives this part the window of the load that it served, from the arrivals of the shards that told theirs.
    pub fn close_load(&mut self, now: Nanos, shards: &[Arrivals]) {
        let duration = self.plan.load.as_ref().and_then(|load| load.duration);
        let timed = duration.filter(|_| shards.is_empty() || shards.iter().any(|shard| shard.is_timed));
        self.load.first_measured = Some((0, shards.iter().filter_map(|shard| shard.first).min().unwrap_or(0)));
        self.load.last_end = self.progressed;
        // A shard that ran to its end left only once nothing moved.
        self.outside.parts.are_still = self.clock.only_polls() && self.transits.is_empty();
        self.load.ended = Some(ArrivalsEnd { at: timed.map_or(now, |end| end.min(now)), by_time: timed.is_some() });
    }

    /// The totals behind the result that [`Self::finish`] gave with these `notes`.
    pub fn totals(&self, now: Nanos, notes: &[String]) -> RawTotals {
        let (ledger, heading) = self.close_ledger(now, true);
        let has_duration = self.plan.load.as_ref().is_some_and(|load| load.duration.is_some());
        let arrivals = Arrivals {
            from_load: self.load.is_started(),
            first: self.load.first_measured.map(|(_, due)| due),
            is_timed: self.load.ended.map_or(self.load.is_started() && has_duration, |ended| ended.by_time),
            completed_in_time: self.ledger.window.completions,
        };
        // Whether queues grow is judged anew on the sum.
        let notes = notes.iter().filter(|note| *note != UNSTABLE).cloned().collect();
        RawTotals { ledger, heading, arrivals, queues: self.final_queues(), notes, ..RawTotals::default() }
    }
}
