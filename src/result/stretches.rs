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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Worst {
    /// Of the requests that ended in the stretch with the highest p99, which is from `from_s` to `to_s`.
    pub latency_ms: Percentiles,
    pub from_s: f64,
    pub to_s: f64,
    /// The lowest of the requests that arrived in any stretch.
    pub success_rate: Option<f64>,
    pub success_from_s: f64,
    pub success_to_s: f64,
}

fn ends(interval: &Interval) -> u64 {
    interval.latency.count() + interval.unsuccessful
}

/// The sum of the first `length` intervals, or of as many more as make it large enough, with their number.
fn stretch(intervals: &[Interval], length: usize, is_enough: impl Fn(&Interval) -> bool) -> Option<(Interval, usize)> {
    let mut sum = Interval::default();
    for (count, interval) in (1..).zip(intervals) {
        sum.merge(interval);
        if count >= length && is_enough(&sum) {
            return Some((sum, count));
        }
    }
    None
}

/// Stretches that overlap by half, each with its place and length.
fn stretches(intervals: &[Interval], size: fn(&Interval) -> u64) -> Vec<(Interval, usize, usize)> {
    let mut start = intervals.iter().position(|interval| size(interval) > 0).unwrap_or(intervals.len());
    let (length, mut all) = (((intervals.len() - start) / STRETCHES).max(1), Vec::new());
    while let Some((sum, count)) = stretch(&intervals[start..], length, |sum| size(sum) >= FEWEST_IN_A_STRETCH) {
        all.push((sum, start, count));
        start += count.div_ceil(2);
    }
    all
}

impl Ledger {
    /// `latency_ms` is the whole run's, which no stretch is taken to beat.
    pub(super) fn worst(&self, latency_ms: Percentiles) -> Worst {
        let (all, width) = (&self.timeline.intervals, seconds(self.timeline.width));
        let (from_s, to_s) = (seconds(self.window.start), seconds(self.window.end));
        let success_rate = ratio(self.requests.completed as f64, self.offered as f64);
        let mut worst = Worst { latency_ms, from_s, to_s, success_rate, success_from_s: from_s, success_to_s: to_s };
        let times = |start: usize, count: usize| (start as f64 * width, (start + count) as f64 * width);
        let last = all.iter().rposition(|interval| interval.offered > 0).map_or(0, |last| last + 1);
        let mut by_ends = stretches(&all[..last], ends);
        // Only the slow requests are left to end once arrivals have, so that time alone would always look worst.
        if let Some((sum, start, count)) = by_ends.last_mut() {
            for interval in &all[*start + *count..] {
                sum.merge(interval);
            }
            *count = all.len() - *start;
        }
        for (sum, start, count) in by_ends {
            if sum.latency.quantiles_ms(&[0.99]).first().copied() > worst.latency_ms.p99 {
                (worst.latency_ms, (worst.from_s, worst.to_s)) = (sum.latency.percentiles(), times(start, count));
            }
        }
        let arrivals: Vec<_> = all[..last]
            .iter()
            .map(|one| Interval { offered: one.offered, lost: one.lost, ..Interval::default() })
            .collect();
        let mut by_arrivals = stretches(&arrivals, |interval| interval.offered);
        // The stretches from the start may leave the end over, where a ramp is highest.
        let backwards: Vec<_> = arrivals.into_iter().rev().collect();
        let at_end = stretch(&backwards, (last / STRETCHES).max(1), |sum| sum.offered >= FEWEST_IN_A_STRETCH);
        by_arrivals.extend(at_end.map(|(sum, count)| (sum, last - count, count)));
        for (sum, start, count) in by_arrivals {
            let success_rate = ratio(sum.offered.saturating_sub(sum.lost) as f64, sum.offered as f64);
            if success_rate < worst.success_rate {
                (worst.success_rate, (worst.success_from_s, worst.success_to_s)) = (success_rate, times(start, count));
            }
        }
        worst
    }

    /// From the end of the faults until no more requests fail or are slow than before their start, give or take chance.
    pub(super) fn recovery_s(&self, (from, to): (Nanos, Nanos)) -> Option<f64> {
        let (all, width) = (&self.timeline.intervals, self.timeline.width);
        let before = all.get(..(from / width) as usize)?;
        let (before, _) = stretch(before, before.len(), |sum| ends(sum) >= FEWEST_TO_RECOVER)?;
        let slow = (1.25 * before.latency.quantiles_ms(&[0.95]).first()? * MILLISECOND as f64) as Nanos;
        let bad = |sum: &Interval| (ends(sum) - sum.latency.count_within(slow)) as f64;
        let share = (bad(&before) / ends(&before) as f64).max(0.01);
        let is_as_before = |start: usize| {
            let (sum, _) = stretch(&all[start..], 1, |sum| ends(sum) >= FEWEST_TO_RECOVER)?;
            let usual = share * ends(&sum) as f64;
            Some(bad(&sum) <= usual + 3.0 * usual.sqrt() + 1.0)
        };
        let first = usize::try_from(to.div_ceil(width)).ok()?;
        // Requests that the fault held up may not end until a whole latency after it.
        let latest = (to.saturating_add(slow) / width).min(all.len() as u64) as usize;
        let last_bad = (first..latest).rfind(|&start| ends(&all[start]) > 0 && is_as_before(start) == Some(false));
        let start = (last_bad.unwrap_or(first)..all.len())
            .find(|&start| ends(&all[start]) > 0 && is_as_before(start) == Some(true))?;
        Some(if start == first { 0.0 } else { seconds(start as Nanos * width - to) })
    }
}
