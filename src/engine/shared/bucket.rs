//! A rate limit's token bucket.

use crate::{
    base::units::{Nanos, SECOND},
    scenario::RateLimit,
};

/// It is kept as the time at which it will be full again.
#[derive(Clone, Copy, Default)]
pub struct TokenBucket {
    full_at: f64,
}

/// A limit as a provider's headers show it.
#[derive(Clone, Copy, Debug)]
pub struct Headroom {
    pub limit: u64,
    pub remaining: u64,
    pub full_in: Nanos,
}

impl TokenBucket {
    pub fn headroom(self, limit: RateLimit, now: Nanos) -> Headroom {
        let full_in = (self.full_at - now as f64).max(0.0);
        let remaining = (limit.burst - full_in / SECOND as f64 * limit.per_s + 1e-6) as u64;
        Headroom { limit: limit.burst.round() as u64, remaining, full_in: full_in as Nanos }
    }

    /// How long until it holds this much. What is larger than the whole bucket waits for a full one.
    pub fn wait(self, limit: RateLimit, now: Nanos, amount: f64) -> Nanos {
        (self.full_at - (limit.burst - amount).max(0.0) / limit.per_s * SECOND as f64 - now as f64).round() as Nanos
    }

    pub fn take(&mut self, limit: RateLimit, at: Nanos, amount: f64) {
        self.full_at = self.full_at.max(at as f64) + amount / limit.per_s * SECOND as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_its_burst_at_once_and_then_its_rate() {
        let (limit, mut bucket) = (RateLimit { per_s: 2.0, burst: 3.0 }, TokenBucket::default());
        for _ in 0..3 {
            assert_eq!(bucket.wait(limit, 0, 1.0), 0);
            bucket.take(limit, 0, 1.0);
        }
        assert_eq!([bucket.wait(limit, 0, 1.0), bucket.wait(limit, 0, 99.0)], [SECOND / 2, 3 * SECOND / 2]);
    }
}
