//! The rate at which requests were completed, apart from the time that each of them takes.
//!
//! An agent that keeps up ends requests over as long a time as they came in, only later. One that doesn't takes
//! longer over each, and spreads their ends out. So completed requests are divided by the time over which they
//! arrived, plus what the latency rose by meanwhile.

use crate::{
    base::units::{SECOND, ratio, seconds},
    record::{
        Batch, Ledger,
        trend::{between, latency_rose},
    },
};

/// In arrivals that last this many latencies, what is merely in service at their end is too little to matter.
const LONG: f64 = 40.0;

/// Fewer requests can't show whether they waited for each other.
const FEWEST: u64 = 6;
const FEW: u64 = 30;

pub fn throughput(ledger: &Ledger, batches: &[Batch]) -> Option<f64> {
    let Ledger { pace, window, .. } = ledger;
    let arrivals = pace.arrivals(*window, ledger.offered).filter(|(_, length)| *length > 0.0 || pace.users > 0);
    // With no pace of their own, requests are timed from the first arrival to the last end.
    let Some((start, length)) = arrivals else { return ratio(window.completions as f64, seconds(window.length())) };
    let rate = rate_of_ends(ledger, batches, start, length)?;
    // An agent that turns requests away lets the first ones fill its empty slots, which it can't go on doing.
    let once_full = ledger.cohorts.once_full().and_then(|(from, completed)| {
        let with_drain = ratio(ledger.requests.completed as f64, length + batches.last()?.latency_s())?;
        Some(ratio(completed as f64, start + length - from)?.max(with_drain))
    });
    Some(rate.min(once_full.unwrap_or(f64::INFINITY)))
}

/// Of requests that arrived for `length` seconds from `start`.
fn rate_of_ends(ledger: &Ledger, batches: &[Batch], start: f64, length: f64) -> Option<f64> {
    let pace = &ledger.pace;
    let (completed, in_time) = (ledger.requests.completed as f64, pace.completed_in_time as f64);
    // Little's law gives a closed loop's time. Users who were never there together don't shorten it.
    let kept_up = match pace.dues {
        Some((first, last)) if pace.users > 0 => {
            (pace.user_time as f64 / SECOND as f64 / pace.users as f64).max(seconds(last - first))
        }
        _ if ledger.offered < FEWEST => batches.last().map_or(length, |last| length.max(last.end_s() - start)),
        _ => length,
    };
    // A few requests can't prove a rise, but later ones that never ended bear it out.
    let has_risen = latency_rose(batches) || ledger.requests.unfinished > 0 && ledger.requests.completed < FEW;
    let taken = time_taken(batches, start).filter(|_| has_risen);
    let Some(taken) = taken.filter(|taken| taken + seconds(pace.paused) > 1.005 * kept_up) else {
        return ratio(completed, kept_up);
    };
    // An agent that has a queue works on while a budget holds arrivals back.
    let (taken, length) = (taken + seconds(pace.paused), length + seconds(pace.paused));
    let (latency, last_two) = (batches[0].latency_s(), &batches[batches.len() - 2..]);
    if length >= LONG * latency {
        return ratio(in_time, length);
    }
    // A ramp's drain is faster than its start was, so no more of the drain counts than one latency.
    let in_service =
        ratio(latency * between(last_two, |batch| batch.completed), last_two[1].end_s() - last_two[0].end_s());
    let most = in_service.and_then(|in_service| ratio(in_time + in_service, length));
    Some((completed / taken).min(most.unwrap_or(f64::INFINITY)))
}

/// From when the first request could end to when the last did. Batches' means stand for
/// the two, since a single request may be a straggler.
fn time_taken(batches: &[Batch], start: f64) -> Option<f64> {
    let ([first, second, ..], [.., previous, last]) = (batches, batches) else { return None };
    let at_edge = |outer: &Batch, inner: &Batch, figure: fn(&Batch) -> f64| {
        let reach = outer.completed as f64 / (outer.completed + inner.completed) as f64;
        figure(outer) + reach * (figure(outer) - figure(inner))
    };
    let first_latency = at_edge(first, second, Batch::latency_s).clamp(0.0, first.latency_s());
    let last_end = at_edge(last, previous, Batch::end_s).max(last.end_s());
    Some(last_end - first_latency - start)
}
