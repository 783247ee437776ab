//! Jobs that all advance at one speed, which depends on how many there are.
//!
//! One counter holds the progress of every job, and each ends at its own mark on that. So an event costs O(log n), and
//! only the nearest mark needs a timer.

use std::collections::{BTreeMap, VecDeque};

/// Fewer units than this are left only by the rounding of times.
pub const ROUNDING: f64 = 1e-4;

/// A job's mark, whose bits are ordered as the numbers are, and a serial number for ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64, u64);

pub struct TimeShare<J> {
    jobs: BTreeMap<Mark, J>,
    progress: f64,
    /// The jobs that make all stand still, in turn, each with the nanoseconds that it has left. `stall` is their sum.
    stalls: VecDeque<(Mark, f64)>,
    stall: f64,
    serial: u64,
}

impl<J> Default for TimeShare<J> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), progress: 0.0, stalls: VecDeque::new(), stall: 0.0, serial: 0 }
    }
}

impl<J> TimeShare<J> {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// `pace` is the nanoseconds that a unit of each job takes.
    pub fn advance(&mut self, time: f64, pace: f64) {
        let stalled = self.stall.min(time);
        self.stall -= stalled;
        let mut passed = time;
        while let Some(&(_, left)) = self.stalls.front().filter(|(_, left)| *left <= passed) {
            self.stalls.pop_front();
            passed -= left;
        }
        match self.stalls.front_mut() {
            Some((_, left)) => *left -= passed,
            None => self.stall = 0.0,
        }
        self.progress = if self.jobs.is_empty() { 0.0 } else { self.progress + (time - stalled) / pace };
    }

    pub fn stall_for(&mut self, mark: Mark, time: f64) {
        self.stalls.push_back((mark, time));
        self.stall += time;
    }

    pub fn insert(&mut self, job: J, units: f64) -> Mark {
        self.serial += 1;
        let mark = Mark((self.progress + units).to_bits(), self.serial);
        self.jobs.insert(mark, job);
        mark
    }

    pub fn remove(&mut self, mark: Mark) {
        self.jobs.remove(&mark);
        let place = self.stalls.iter().position(|(other, _)| *other == mark);
        if let Some((_, left)) = place.and_then(|place| self.stalls.remove(place)) {
            self.stall = (self.stall - left).max(0.0);
        }
    }

    pub fn units_left(&self, mark: Mark) -> f64 {
        (f64::from_bits(mark.0) - self.progress).max(0.0)
    }

    /// How long this many more units take, if no job comes or goes.
    pub fn time_for(&self, units: f64, pace: f64) -> f64 {
        // A job that ends together with another is not held up by the prompt that takes the other's place.
        if units < ROUNDING { 0.0 } else { self.stall + units * pace }
    }

    pub fn first(&self) -> Option<(Mark, &J)> {
        self.jobs.first_key_value().map(|(mark, job)| (*mark, job))
    }
}
