//! How much of the time hopmeter's own threads didn't run, and what that added to a request.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::base::units::{MILLISECOND, Nanos, millis, ratio};

/// What the threads' heartbeats saw. A closed loop on a real agent sets no timer, so nothing else would tell.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stalls {
    watched_ms: f64,
    stalled_ms: f64,
    /// The wait of a reply that comes at any moment, summed over all moments.
    waits: f64,
}

impl Stalls {
    pub const HEARTBEAT: Nanos = 5 * MILLISECOND;

    /// A beat came `lag` late.
    pub fn record(&mut self, lag: Nanos) {
        let (lag, gap) = (millis(lag), millis(lag + Self::HEARTBEAT));
        self.watched_ms += gap;
        if lag > 1.0 {
            self.stalled_ms += lag;
            self.waits += lag * gap / 2.0;
        }
    }

    pub(crate) fn share(&self) -> Option<f64> {
        ratio(self.stalled_ms, self.watched_ms)
    }

    pub(crate) fn mean_wait_ms(&self) -> Option<f64> {
        ratio(self.waits, self.watched_ms)
    }
}

impl AddAssign for Stalls {
    fn add_assign(&mut self, other: Self) {
        self.watched_ms += other.watched_ms;
        self.stalled_ms += other.stalled_ms;
        self.waits += other.waits;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_is_stopped_half_of_the_time_is_seen_to_be() {
        // It runs for 100 ms and stops for 100 ms, so half of all replies wait, for 50 ms on average.
        let mut stalls = Stalls::default();
        for lag in (0..2000).map(|beat| if beat % 20 == 0 { 100 * MILLISECOND } else { 0 }) {
            stalls.record(lag);
        }
        assert_eq!(stalls.share(), Some(0.5));
        assert!((stalls.mean_wait_ms().unwrap() / 25.0 - 1.0).abs() < 0.06);
    }
}
