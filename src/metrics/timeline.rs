//! The run in equal intervals. When there would be too many, neighbours merge, so memory stays flat.

use super::{Latencies, Outcome};
use crate::units::{MILLISECOND, Nanos};

const MOST_INTERVALS: usize = 128;

#[derive(Clone, Debug)]
pub struct Timeline {
    /// An eighth of a second times a power of two, so that any two timelines can be lined up.
    pub width: Nanos,
    pub intervals: Vec<Interval>,
}

/// Arrivals count where they were due, and ends and spending where they happened.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    pub offered: u64,
    pub unsuccessful: u64,
    pub picos: u128,
    /// Of completed requests.
    pub latency: Latencies<2>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { width: 125 * MILLISECOND, intervals: Vec::new() }
    }
}

impl Interval {
    fn merge(&mut self, other: &Self) {
        self.offered += other.offered;
        self.unsuccessful += other.unsuccessful;
        self.picos += other.picos;
        self.latency.merge(&other.latency);
    }
}

impl Timeline {
    #[inline]
    pub fn at(&mut self, time: Nanos) -> &mut Interval {
        let mut index = (time / self.width) as usize;
        if index >= self.intervals.len() {
            index = self.extend_to(time);
        }
        &mut self.intervals[index]
    }

    #[inline]
    pub fn end(&mut self, time: Nanos, outcome: Outcome, latency: Nanos) {
        let interval = self.at(time);
        if outcome == Outcome::Completed { interval.latency.record(latency) } else { interval.unsuccessful += 1 }
    }

    #[cold]
    fn extend_to(&mut self, time: Nanos) -> usize {
        while time / self.width >= MOST_INTERVALS as u64 {
            self.double();
        }
        let index = (time / self.width) as usize;
        self.intervals.resize_with(self.intervals.len().max(index + 1), Interval::default);
        index
    }

    fn double(&mut self) {
        let mut halves = std::mem::take(&mut self.intervals).into_iter();
        while let Some(mut first) = halves.next() {
            halves.next().inspect(|second| first.merge(second));
            self.intervals.push(first);
        }
        self.width *= 2;
    }
}
