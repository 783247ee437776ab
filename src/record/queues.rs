//! The mocks' queues, which a caller can't see.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Their state when an open loop's arrivals ended.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Queues {
    /// Tasks that wait for a slot or for a provider's limit.
    pub queued: f64,
    /// Those of them that didn't really wait. Only the first release's shards have any: they count real tasks.
    pub in_service: f64,
    /// What was queued after a quarter to a half of the requests.
    pub earlier: f64,
    pub requests: f64,
}

impl AddAssign for Queues {
    fn add_assign(&mut self, other: Self) {
        self.queued += other.queued;
        self.in_service += other.in_service;
        self.earlier += other.earlier;
        self.requests += other.requests;
    }
}
