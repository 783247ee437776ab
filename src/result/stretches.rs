//! What a whole run's figures hide: its worst stretch, and how long it took to recover from its faults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    base::units::{MILLISECOND, Nanos, ratio, seconds},
    record::{Interval, Ledger, Percentiles},
};

/// A stretch is an hour of a day.
const STRETCHES: usize = 24;
/// With fewer requests, the worst of many stretches would be mostly chance.
const FEWEST_IN_A_STRETCH: u64 = 500;
const FEWEST_TO_RECOVER: u64 = 30;

/// Requests count in the stretch in which they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Worst {
    /// In the stretch with the highest p99, which is from `from_s` to `to_s`.
    pub latency_ms: Percentiles,
    pub from_s: f64,
    pub to_s: f64,
    /// The lowest, which may be in another stretch.
    pub success_rate: Option<f64>,
    pub success_from_s: f64,
    pub success_to_s: f64,
}

fn ends(interval: &Interval) -> u64 {
    interval.latency.count() + interval.unsuccessful
}

/// The sum of the first `length` intervals, or of as many more as hold `fewest` ends, with their number.
fn stretch(intervals: &[Interval], length: usize, fewest: u64) -> Option<(Interval, usize)> {
    let mut sum = Interval::default();
    for (count, interval) in (1..).zip(intervals) {
        sum.merge(interval);
        if count >= length && ends(&sum) >= fewest {
            return Some((sum, count));
        }
    }
    None
}

impl Ledger {
    /// `latency_ms` is the whole run's, which no stretch is taken to beat.
    pub(super) fn worst(&self, latency_ms: Percentiles) -> Worst {
        let (all, width) = (&self.timeline.intervals, seconds(self.timeline.width));
        let (from_s, to_s) = (seconds(self.window.start), seconds(self.window.end));
        let success_rate = ratio(self.requests.completed as f64, self.offered as f64);
        let mut worst = Worst { latency_ms, from_s, to_s, success_rate, success_from_s: from_s, success_to_s: to_s };
        // Only the slow requests are left to end once arrivals have, so that time would always look worst.
        let last = all.iter().rposition(|interval| interval.offered > 0).map_or(0, |last| last + 1);
        let mut start = all.iter().position(|interval| ends(interval) > 0).unwrap_or(last).min(last);
        let length = ((last - start) / STRETCHES).max(1);
        while let Some((sum, count)) = stretch(&all[start..last], length, FEWEST_IN_A_STRETCH) {
            let times = (start as f64 * width, (start + count) as f64 * width);
            if sum.latency.quantiles_ms(&[0.99]).first().copied() > worst.latency_ms.p99 {
                (worst.latency_ms, (worst.from_s, worst.to_s)) = (sum.latency.percentiles(), times);
            }
            let success_rate = ratio(sum.latency.count() as f64, ends(&sum) as f64);
            if success_rate < worst.success_rate {
                (worst.success_rate, (worst.success_from_s, worst.success_to_s)) = (success_rate, times);
            }
            start += count.div_ceil(2);
        }
        worst
    }

    /// From the end of the faults until no more requests fail or are slow than before their start, give or take chance.
    pub(super) fn recovery_s(&self, (from, to): (Nanos, Nanos)) -> Option<f64> {
        let (all, width) = (&self.timeline.intervals, self.timeline.width);
        let before = all.get(..(from / width) as usize)?;
        let (before, _) = stretch(before, before.len(), FEWEST_TO_RECOVER)?;
        let slow = (1.25 * before.latency.quantiles_ms(&[0.95]).first()? * MILLISECOND as f64) as Nanos;
        let bad = |sum: &Interval| (ends(sum) - sum.latency.count_within(slow)) as f64;
        let share = (bad(&before) / ends(&before) as f64).max(0.01);
        let is_as_before = |start: &usize| {
            stretch(&all[*start..], 1, FEWEST_TO_RECOVER).is_some_and(|(sum, _)| {
                let usual = share * ends(&sum) as f64;
                ends(&all[*start]) > 0 && bad(&sum) <= usual + 3.0 * usual.sqrt() + 1.0
            })
        };
        let first = usize::try_from(to.div_ceil(width)).ok()?;
        let start = (first..all.len()).find(is_as_before)?;
        Some(if start == first { 0.0 } else { seconds(start as Nanos * width - to) })
    }
}
