//! Tells queues that grow without end from ones that only wander.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The note on a result whose queues [grow](Queues::grow).
pub const UNSTABLE: &str =
    "Unstable: queues were still growing when arrivals ended, so the latencies depend on how long it ran.";

/// The state of an open loop's queues at one moment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Queues {
    /// Tasks that wait. A real agent's queue can't be seen, so all of its open tasks count.
    pub queued: f64,
    /// Those of a real agent that would be open with no queue at all.
    pub in_service: f64,
    /// What was queued after a quarter to a half of the requests.
    pub earlier: f64,
    pub requests: f64,
}

impl Queues {
    /// After n arrivals, a queue at full load has wandered about √n from empty, and an overloaded one
    /// has grown in step with n.
    pub fn grow(&self) -> bool {
        self.queued - self.in_service > 2.0 * self.requests.sqrt().max(5.0) && self.queued > 1.5 * self.earlier
    }
}

impl AddAssign for Queues {
    fn add_assign(&mut self, other: Self) {
        self.queued += other.queued;
        self.in_service += other.in_service;
        self.earlier += other.earlier;
        self.requests += other.requests;
    }
}
