//! Notices a scenario that would outgrow memory or never end.
//!
//! It goes by counts, never by a clock or the memory in use, so a simulation stops at the same point every time.

use std::{collections::HashMap, ops::Add};

use crate::{
    base::{
        limits,
        units::{Nanos, seconds},
    },
    record::Ledger,
    scenario::{Load, Plan, Shape},
};

/// Moves between two reviews. A move is a step, a task, a call or a delayed message.
const REVIEW_EVERY: u64 = 1 << 12;

/// What a driver can bear.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Tasks, calls or delayed messages at one time.
    pub in_flight: usize,
    pub bytes: usize,
    /// What the driver holds for each open attempt, and for each open task.
    pub bytes_per_exchange: usize,
    /// Requests in the whole run.
    pub requests: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overrun {
    /// Steps ran without end while no time passed.
    Livelock {
        by_refusals: bool,
    },
    /// This many tasks went deeper than `max_hops`.
    Cycle(u64),
    StepsOfARequest,
    Requests(u64),
    /// Arrivals would go on past the last time that can be counted.
    Time,
    InFlight(usize),
    Bytes(usize),
}

/// What a part of the engine holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    pub bytes: usize,
    /// The entries of its largest table.
    pub in_flight: usize,
    pub exchanges: usize,
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            in_flight: self.in_flight.max(other.in_flight),
            exchanges: self.exchanges + other.exchanges,
        }
    }
}

/// A hash table that grows holds its old and its new copy at once, and the new one is mostly empty.
pub fn table_bytes<K, V, H>(table: &HashMap<K, V, H>) -> usize {
    3 * table.len() * size_of::<(K, V)>()
}

/// How far this process's load has got.
#[derive(Clone, Copy)]
pub(super) struct LoadSize {
    pub issued: u64,
    pub total: Option<u64>,
    pub bytes: usize,
}

pub(super) struct ResourceGuard {
    limits: Limits,
    steps_this_instant: u64,
    moves: u64,
    is_due: bool,
    /// As of the last review between two inputs. A review within an input can't see the load.
    pub load: Option<LoadSize>,
}

impl ResourceGuard {
    pub fn new(limits: Limits) -> Self {
        Self { limits, steps_this_instant: 0, moves: 0, is_due: false, load: None }
    }

    /// Resets the count of steps that detects a livelock.
    #[inline]
    pub fn note_progress(&mut self) {
        self.steps_this_instant = 0;
    }

    #[inline]
    pub fn count_step(&mut self) {
        self.steps_this_instant += 1;
    }

    /// Returns whether a review has just come due.
    #[inline]
    pub fn count_move(&mut self) -> bool {
        self.moves += 1;
        if !self.moves.is_multiple_of(REVIEW_EVERY) {
            return false;
        }
        self.is_due = true;
        true
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// `held` is all but the load's share.
    pub fn review(
        &mut self,
        plan: &Plan,
        now: Nanos,
        ledger: &Ledger,
        held: Footprint,
        has_load: bool,
    ) -> Option<Overrun> {
        self.is_due = false;
        if self.steps_this_instant > limits::STEPS_AT_ONE_INSTANT {
            let unsuccessful = ledger.requests.total() - ledger.requests.completed;
            Some(Overrun::Livelock { by_refusals: unsuccessful > limits::COUNT })
        } else if held.in_flight > self.limits.in_flight {
            Some(Overrun::InFlight(self.limits.in_flight))
        } else if has_load && self.bytes(held) > self.limits.bytes {
            // With no load, a server turns callers away instead.
            Some(Overrun::Bytes(self.limits.bytes))
        } else {
            self.endless(plan, now, ledger)
        }
    }

    pub fn bytes(&self, held: Footprint) -> usize {
        held.bytes + held.exchanges * self.limits.bytes_per_exchange + self.load.map_or(0, |load| load.bytes)
    }

    /// Detects delegation cycles, endless steps, and loads with too many requests.
    fn endless(&self, plan: &Plan, now: Nanos, ledger: &Ledger) -> Option<Overrun> {
        let (load, size) = plan.load.as_ref().zip(self.load)?;
        let (requests, too_deep) = (size.issued.max(1), ledger.tasks_below(plan.max_hops));
        let most_too_deep = if too_deep > 30 * limits::COUNT { limits::HOPS } else { limits::COUNT };
        if too_deep / requests > most_too_deep {
            return Some(Overrun::Cycle(too_deep));
        }
        if self.moves / requests > limits::STEPS_OF_A_REQUEST {
            return Some(Overrun::StepsOfARequest);
        }
        let may_end_sooner = load.budget.picos.or(load.budget.tokens).is_some() || plan.stop_early;
        let has_shown_its_pace = requests > 10 * limits::COUNT && self.steps_this_instant < limits::COUNT;
        let most = self.limits.requests.filter(|_| has_shown_its_pace && !may_end_sooner)?;
        (planned_requests(load, size, now)? > most as f64).then_some(Overrun::Requests(most))
    }
}

fn planned_requests(load: &Load, size: LoadSize, now: Nanos) -> Option<f64> {
    let by_pace = load.duration.map(|duration| match &load.shape {
        Shape::Rate { stages, .. } => {
            stages.iter().map(|stage| f64::midpoint(stage.from, stage.to) * seconds(stage.duration.min(duration))).sum()
        }
        _ => size.issued as f64 * duration as f64 / now as f64,
    });
    by_pace.into_iter().chain(size.total.map(|total| total as f64)).reduce(f64::min)
}
