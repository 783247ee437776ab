//! Which replicas are warm.

use rustc_hash::FxHashMap;

use crate::{
    base::units::Nanos,
    scenario::{AgentId, ColdStart},
};

/// By agent and replica. One that has never had a task is missing.
#[derive(Default)]
pub struct ColdStarts(FxHashMap<(AgentId, u32), Replica>);

struct Replica {
    last_used: Nanos,
    warm_at: Nanos,
}

impl ColdStarts {
    /// For a task that has just got its first slot: when its replica is warm, and whether the task caused a start.
    pub fn warm_at(&mut self, replica: (AgentId, u32), cold: ColdStart, was_idle: bool, now: Nanos) -> (Nanos, bool) {
        if let Some(known) = self.0.get(&replica)
            && (!was_idle || now - known.last_used <= cold.idle)
        {
            return (known.warm_at, false);
        }
        let warm_at = now.saturating_add(cold.time);
        self.0.insert(replica, Replica { last_used: now, warm_at });
        (warm_at, true)
    }

    pub fn note_use(&mut self, replica: (AgentId, u32), now: Nanos) {
        if let Some(known) = self.0.get_mut(&replica) {
            known.last_used = now;
        }
    }
}
