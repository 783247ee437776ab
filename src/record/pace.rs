//! How a load's measured requests came, and how many completed while they did.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::Window;
use crate::base::units::{Nanos, seconds};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    /// Zero in an open loop.
    pub users: u64,
    /// The time that users gave to their requests and to the pauses after them.
    #[serde(with = "As::<DisplayFromStr>")]
    pub user_time: u128,
    /// How many requests are due at once.
    pub burst: u64,
    /// When the first request and the last were due.
    pub dues: Option<(Nanos, Nanos)>,
    /// When the last one was really sent.
    pub last_sent: Nanos,
    /// Requests that were dropped because the duration was over before the generator got to them.
    pub overdue: u64,
    /// Completions between the end of the warm-up and that of the arrivals, whenever their requests started.
    pub completed_in_time: u64,
    /// How long a budget held arrivals back while several requests were open. `dues` leaves that time out.
    #[serde(default)]
    pub paused: Nanos,
    /// The time between two bursts, if it is always the same.
    #[serde(default)]
    pub burst_gap: Option<Nanos>,
}

impl Pace {
    #[inline]
    pub fn offer(&mut self, due: Nanos) {
        let (first, last) = self.dues.unwrap_or((due, due));
        self.dues = Some((first.min(due), last.max(due)));
    }

    /// Adds that of a process whose clock started `offset` later.
    pub(crate) fn merge(&mut self, other: &Self, offset: Nanos) {
        self.users += other.users;
        self.user_time += other.user_time;
        self.burst = self.burst.max(other.burst);
        self.burst_gap = self.burst_gap.or(other.burst_gap);
        self.paused = self.paused.max(other.paused);
        self.overdue += other.overdue;
        self.completed_in_time += other.completed_in_time;
        if let Some((first, last)) = other.dues {
            self.offer(first + offset);
            self.offer(last + offset);
            self.last_sent = self.last_sent.max(other.last_sent + offset);
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        let (first, last) = self.dues.unwrap_or_default();
        self.users.max(self.overdue).max(self.completed_in_time) < 1 << 48
            && self.user_time < 1 << 100
            && first <= last
            && last.max(self.last_sent) < 1 << 62
    }

    /// When `offered` requests began to arrive and for how long they did, in seconds. The length is zero if they
    /// all came at once.
    pub fn arrivals(&self, window: Window, offered: u64) -> Option<(f64, f64)> {
        let (first, last) = self.dues?;
        // The last burst has a gap after it, as the others do, even if the duration ends within that.
        if window.is_timed {
            let whole_gaps = |gap| (seconds(first), seconds(last - first) + seconds(gap));
            return Some(self.burst_gap.map_or((seconds(window.start), seconds(window.length())), whole_gaps));
        }
        let burst = self.burst.max(1);
        let before_last = (offered.saturating_sub(1) / burst * burst).max(1);
        Some((seconds(first), seconds(last - first) * offered as f64 / before_last as f64))
    }
}
