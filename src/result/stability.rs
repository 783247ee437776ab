//! Tells queues that grow without end from ones that only wander.
//!
//! After n arrivals, a queue at full load has wandered about √n requests from empty, and an overloaded one has
//! grown in step with n.

use super::Mode;
use crate::{
    base::units::ratio,
    record::{
        Batch, Ledger, Queues,
        trend::{between, is_slower, latency_rose},
    },
};

/// The note on a result that is [unstable](is_unstable).
pub const UNSTABLE: &str =
    "Unstable: queues were still growing when arrivals ended, so the latencies depend on how long it ran.";

/// The most requests that chance puts in a stable queue.
fn wander(requests: f64, burst: u64) -> f64 {
    3.0 * (requests * burst.max(1) as f64).sqrt().max(4.0)
}

/// The callers' view decides for any agent. Mocks' own queues also show work that no caller waits for any more.
pub fn is_unstable(ledger: &Ledger, batches: &[Batch], queues: Queues, mode: Mode) -> bool {
    let Ledger { pace, cohorts, .. } = ledger;
    // In a simulation every wait is seen, so with none a rise in latency has another cause.
    let has_waits = queues.queued > 0.0
        || ledger.attempts.rate_limited > 0
        || ledger.agents.iter().any(|agent| agent.queue.mean_ms() > Some(0.0));
    if mode == Mode::Sim && !has_waits {
        return false;
    }
    let ended_s = pace.arrivals(ledger.window, ledger.offered).map_or(0.0, |(start, length)| start + length);
    // A timeout caps the latency, however long the queue gets.
    pace.users == 0
        && (callers_see_growth(batches, pace.burst, ended_s)
            || cohorts.end_in_timeouts()
            || mocks_fall_behind(ledger, queues))
}

/// Whether the latency of requests that came in bursts of `burst` until `ended_s` shows a queue that keeps growing.
pub fn callers_see_growth(batches: &[Batch], burst: u64, ended_s: f64) -> bool {
    // An agent that shares itself among its tasks speeds up once arrivals end, which hides the rise in the last ones.
    let in_time = batches.iter().take_while(|batch| batch.end_s() <= ended_s).count();
    wait_grows(batches, burst) || in_time >= batches.len() / 2 && wait_grows(&batches[..in_time], burst)
}

fn wait_grows(batches: &[Batch], burst: u64) -> bool {
    if batches.len() < 4 || !latency_rose(batches) {
        return false;
    }
    let last_quarter = &batches[batches.len() - 1 - batches.len() / 4..];
    let (first, recent, last) = (batches[0], last_quarter[0], batches[batches.len() - 1]);
    let growth = last.latency_s() - first.latency_s();
    // By Little's law, a wait times the rate of arrivals is a queue. A ramp ends faster than its mean.
    let rate = |some: &[Batch]| ratio(between(some, |batch| batch.completed), last.due_s - some[0].due_s);
    let queue = growth * rate(last_quarter).or(rate(batches)).unwrap_or(0.0);
    let requests = batches.iter().map(|batch| batch.completed as f64).sum();
    // A full queue of limited length, or an agent that has turned slower, has levelled off.
    let goes_on = last.latency_s() - recent.latency_s() > growth / 16.0 && is_slower(batches, &[recent], &[last], 1.0);
    queue > wander(requests, burst) && growth > 0.1 * first.latency_s() && goes_on
}

fn mocks_fall_behind(ledger: &Ledger, queues: Queues) -> bool {
    // A request that fans out puts several tasks in a queue at once.
    let most_tasks = ledger.agents.iter().map(|agent| agent.tasks).max().unwrap_or(0);
    let fan_out = ratio(most_tasks as f64, ledger.offered as f64).unwrap_or(1.0).max(1.0);
    (queues.queued - queues.in_service) / fan_out > wander(queues.requests, ledger.pace.burst)
        && queues.queued > 1.5 * queues.earlier
}
