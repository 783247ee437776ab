//! The run in equal intervals. When there would be too many, neighbours merge, so memory stays flat.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{Latencies, Outcome};
use crate::base::units::{MILLISECOND, Nanos};

const MOST_INTERVALS: usize = 128;
const FIRST_WIDTH: Nanos = 125 * MILLISECOND;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    /// An eighth of a second times a power of two, so that any two timelines can be lined up.
    pub width: Nanos,
    pub intervals: Vec<Interval>,
}

/// Arrivals count where they were due, and ends and spending where they happened.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interval {
    pub offered: u64,
    pub unsuccessful: u64,
    /// Of those that were offered in it, whenever they ended.
    #[serde(default)]
    pub lost: u64,
    #[serde(with = "As::<DisplayFromStr>")]
    pub picos: u128,
    /// Of completed requests.
    pub latency: Latencies<2>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { width: FIRST_WIDTH, intervals: Vec::new() }
    }
}

impl Interval {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.offered += other.offered;
        self.unsuccessful += other.unsuccessful;
        self.lost += other.lost;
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
        if outcome == Outcome::Completed {
            interval.latency.record(latency);
        } else {
            interval.unsuccessful += 1;
            self.at(time.saturating_sub(latency)).lost += 1;
        }
    }

    /// Adds one whose clock started `offset` later. An interval can't be divided, so the offset is rounded to whole ones.
    pub(crate) fn merge(&mut self, other: &Self, offset: Nanos) {
        while self.width < other.width {
            self.double();
        }
        let shift = (offset + other.width / 2) / other.width;
        for (index, interval) in (shift..).zip(&other.intervals) {
            self.at(index * other.width).merge(interval);
        }
    }

    /// Whether one that was read from a file can be lined up with others.
    pub(crate) fn is_sound(&self) -> bool {
        (0..=26).any(|doublings| self.width == FIRST_WIDTH << doublings) && self.intervals.len() <= MOST_INTERVALS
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
            if let Some(second) = halves.next() {
                first.merge(&second);
            }
            self.intervals.push(first);
        }
        self.width *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::SECOND;

    fn of(times: impl Iterator<Item = Nanos>) -> Timeline {
        let mut timeline = Timeline::default();
        for time in times {
            timeline.end(time, Outcome::Completed, time % SECOND);
        }
        timeline
    }

    #[test]
    fn timelines_of_different_widths_add_to_the_one_of_all_their_events() {
        let [short, long] = [10, 100].map(|seconds| (0..seconds * SECOND).step_by(37 * MILLISECOND as usize));
        let figures = |timeline: &Timeline| {
            let rows = timeline.intervals.iter().map(|row| (row.latency.count(), row.latency.percentiles()));
            (timeline.width, rows.collect::<Vec<_>>())
        };
        for (first, second) in [(short.clone(), long.clone()), (long, short)] {
            for offset in [0, 40 * SECOND] {
                let mut merged = of(first.clone());
                merged.merge(&of(second.clone()), offset);
                assert_eq!(
                    figures(&merged),
                    figures(&of(first.clone().chain(second.clone().map(|time| time + offset))))
                );
            }
        }
    }
}
