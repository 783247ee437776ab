//! Decides how many replicas there are, as Kubernetes' horizontal autoscaler does by default.
//!
//! It needs no timer. Its decisions matter only when a replica is picked, so it makes the overdue ones then.

use std::collections::VecDeque;

use crate::{
    base::units::{MINUTE, Nanos, SECOND},
    scenario::Autoscale,
};

/// A utilization this near its target changes nothing.
const TOLERANCE: f64 = 0.1;
/// It scales down only as far as every review in this time would have.
const STABILIZATION: Nanos = 5 * MINUTE;
/// In this time it may double, or add four.
const GROWTH_PERIOD: Nanos = 15 * SECOND;

#[derive(Clone)]
pub struct Autoscaler {
    rule: Autoscale,
    ready: u32,
    /// When each of the others will be ready, soonest first.
    starting: VecDeque<Nanos>,
    /// How many replicas' worth of slots, and of cores, are in use, and the integrals of those since the last review.
    in_use: [f64; 2],
    used: [f64; 2],
    since: Nanos,
    next_review: Nanos,
    /// What recent reviews wanted, in falling order. Those that a later and greater one hides are dropped.
    wanted: VecDeque<(Nanos, u32)>,
    changes: Vec<Change>,
}

#[derive(Clone, Copy)]
struct Change {
    at: Nanos,
    paid: u32,
    ready: u32,
}

impl Autoscaler {
    pub fn new(rule: Autoscale) -> Self {
        Self {
            rule,
            ready: rule.first,
            starting: VecDeque::new(),
            in_use: [0.0; 2],
            used: [0.0; 2],
            since: 0,
            next_review: rule.every,
            wanted: [(0, rule.first)].into(),
            changes: vec![Change { at: 0, paid: rule.first, ready: rule.first }],
        }
    }

    fn paid(&self) -> u32 {
        self.ready + self.starting.len() as u32
    }

    /// From `now` on, this much is in use. Returns how many replicas are ready.
    pub fn update(&mut self, now: Nanos, in_use: [f64; 2]) -> u32 {
        loop {
            let ready_at = self.starting.front().copied().unwrap_or(Nanos::MAX);
            let at = ready_at.min(self.next_review);
            self.measure_until(at.min(now));
            if at > now {
                break;
            } else if at == ready_at {
                self.starting.pop_front();
                self.ready += 1;
            } else {
                self.review(at, now);
            }
            let (paid, ready) = (self.paid(), self.ready);
            if self.changes.last().is_some_and(|last| (last.paid, last.ready) != (paid, ready)) {
                self.changes.push(Change { at, paid, ready });
            }
        }
        self.in_use = in_use;
        self.ready
    }

    fn measure_until(&mut self, time: Nanos) {
        let passed = time.saturating_sub(self.since);
        for (used, in_use) in self.used.iter_mut().zip(self.in_use) {
            *used += in_use * passed as f64;
        }
        self.since += passed;
    }

    fn review(&mut self, at: Nanos, now: Nanos) {
        let (Autoscale { min, max, target, every, startup, .. }, paid) = (self.rule, self.paid());
        let [slots, cores] = std::mem::take(&mut self.used);
        let needed = slots.max(cores) / every as f64 / target;
        // Replicas that are still starting count as idle for scaling up, and give no reason to scale down.
        let keeps = (f64::from(self.ready) * (1.0 - TOLERANCE)..=f64::from(paid) * (1.0 + TOLERANCE)).contains(&needed);
        let wanted = if keeps { paid } else { ((needed - 1e-9).ceil() as u32).clamp(min, max) };
        self.wanted.truncate(self.wanted.partition_point(|(_, earlier)| *earlier > wanted));
        self.wanted.push_back((at, wanted));
        self.wanted.drain(..self.wanted.partition_point(|(when, _)| *when + STABILIZATION <= at));

        let before =
            self.changes.iter().rfind(|change| change.at + GROWTH_PERIOD <= at).unwrap_or(&self.changes[0]).paid;
        let most = (2 * before).max(before + 4).max(paid);
        let next = if wanted > paid { wanted.min(most) } else { self.wanted[0].1.min(paid) };
        self.ready = self.ready.min(next);
        self.starting.resize((next - self.ready) as usize, at.saturating_add(startup));
        self.next_review = at + every;
        // Nothing can change in a long idle time.
        if next == min && self.in_use == [0.0; 2] {
            self.next_review += (now - at) / every * every;
        }
    }

    /// Between two times: the mean number of replicas that were paid for, that of the ready ones, and the most.
    pub fn replicas(&self, from: Nanos, to: Nanos) -> (f64, f64, u32) {
        let (mut whole, to) = (self.clone(), to.max(from + 1));
        whole.update(to, self.in_use);
        let ends = whole.changes.iter().skip(1).map(|change| change.at).chain([to]);
        let (mut paid, mut ready, mut peak) = (0.0, 0.0, 0);
        for (change, end) in whole.changes.iter().zip(ends) {
            let share = end.min(to).saturating_sub(change.at.max(from)) as f64 / (to - from) as f64;
            if share > 0.0 {
                paid += share * f64::from(change.paid);
                ready += share * f64::from(change.ready);
                peak = peak.max(change.paid);
            }
        }
        (paid, ready, peak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_by_the_limit_of_each_period_and_shrinks_five_minutes_late() {
        let rule = Autoscale { min: 1, max: 100, first: 1, target: 0.5, every: 15 * SECOND, startup: 0 };
        let mut scaler = Autoscaler::new(rule);
        let ready = [0, 15, 30, 45, 60, 75].map(|second| scaler.update(second * SECOND, [15.0, 0.0]));
        assert_eq!(ready, [1, 5, 10, 20, 30, 30]);
        let ready = [90, 389, 390, 9_000_000].map(|second| scaler.update(second * SECOND, [0.0; 2]));
        assert_eq!(ready, [30, 30, 1, 1]);
    }
}
