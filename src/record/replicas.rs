//! How many replicas an agent or a model server had, and how busy they were.

use serde::{Deserialize, Serialize};

/// Means over the measured window.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ReplicaUse {
    /// It includes those that were starting.
    pub paid: f64,
    pub ready: f64,
    pub peak: u32,
    /// Cores, or places in batches.
    pub busy: f64,
}

impl ReplicaUse {
    /// One process hosts the replicas. In the others they idle, at their least.
    pub(super) fn merge(&mut self, other: &Self) {
        *self = Self {
            paid: self.paid.max(other.paid),
            ready: self.ready.max(other.ready),
            peak: self.peak.max(other.peak),
            busy: self.busy.max(other.busy),
        };
    }
}
