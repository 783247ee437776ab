//! When to ask again for a task that a blocking send left running. Whatever the wait is, it ends up in the latency.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::units::{MILLISECOND, Nanos};

const SHORTEST_GAP: Nanos = 5 * MILLISECOND;
/// The gap is this fraction of the time so far, so a latency is at most 4% too long.
const FINENESS: Nanos = 25;
/// The same for a turn that ends far sooner than any before it.
const COARSENESS: Nanos = 10;

/// One agent's.
pub struct PollPace {
    /// The least time for which any turn was seen to run.
    fastest: AtomicU64,
}

impl Default for PollPace {
    fn default() -> Self {
        Self { fastest: Nanos::MAX.into() }
    }
}

impl PollPace {
    /// Polls are load too, so they are sparse until the turn is nearly as old as the fastest.
    pub fn gap(&self, elapsed: Nanos) -> Nanos {
        let fastest = Some(self.fastest.load(Ordering::Relaxed)).filter(|&fastest| fastest < Nanos::MAX);
        let until_likely = (fastest.unwrap_or(0) / 5 * 4).saturating_sub(elapsed);
        (elapsed / FINENESS).max(until_likely.min(elapsed / COARSENESS)).max(SHORTEST_GAP)
    }

    pub fn note_end(&self, elapsed: Nanos) {
        self.fastest.fetch_min(elapsed, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::SECOND;

    /// When a turn of this length is seen to end, and after how many polls.
    fn follow(pace: &PollPace, length: Nanos) -> (Nanos, usize) {
        let (mut now, mut polls) = (0, 0);
        while now < length {
            (now, polls) = (now + pace.gap(now), polls + 1);
        }
        pace.note_end(now);
        (now, polls)
    }

    #[test]
    fn a_turn_is_seen_to_end_within_four_percent_and_in_few_polls() {
        for typical in [SECOND / 5, 5 * SECOND, 60 * SECOND] {
            let pace = PollPace::default();
            for (turn, tenths) in [10, 12, 9, 15, 20, 8].into_iter().enumerate() {
                let length = typical * tenths / 10;
                let (seen, polls) = follow(&pace, length);
                assert!(seen <= length + length / 25, "{seen} for {length}");
                assert!(turn == 0 || polls < 120, "{polls} polls");
            }
            assert!(follow(&pace, typical / 4).0 <= typical / 4 * 11 / 10);
        }
    }
}
