//! Jobs that all advance at one speed, which depends on how many there are.
//!
//! One counter holds the progress of every job, and each ends at its own mark on that. So an event costs O(log n), and
//! only the nearest mark needs a timer.

use std::collections::BTreeMap;

/// Fewer units than this are left only by the rounding of times.
pub const ROUNDING: f64 = 1e-4;

/// A job's mark, whose bits are ordered as the numbers are, and a serial number for ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64, u64);

pub struct TimeShare<J> {
    jobs: BTreeMap<Mark, J>,
    progress: f64,
    /// Nanoseconds for which every job stands still.
    stall: f64,
    serial: u64,
}

impl<J> Default for TimeShare<J> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), progress: 0.0, stall: 0.0, serial: 0 }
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
        self.progress = if self.jobs.is_empty() { 0.0 } else { self.progress + (time - stalled) / pace };
    }

    pub fn stall(&mut self, time: f64) {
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
