//! Checks the engine's own books.

use super::{Engine, Sink, arena::NONE};

impl<S: Sink> Engine<S> {
    /// What the engine still holds beyond its open tasks and requests. Tests assert that there is none.
    pub fn leaks(&self) -> Vec<String> {
        let with_slot = self.tasks.values().filter(|task| task.has_slot).count();
        let queued = self.tasks.values().filter(|task| task.waiter != NONE).count();
        let mut totals = vec![
            ("slots", self.pools.iter().map(|pool| pool.busy).sum(), with_slot),
            (
                "replica loads",
                self.pools.iter().flat_map(|pool| &pool.replicas).map(|replica| replica.load() as usize).sum(),
                with_slot + queued,
            ),
            ("places in queues", self.waiters.len(), queued),
        ];
        if self.is_done() {
            let held = [
                ("calls", self.calls.len()),
                ("attempts", self.attempts.len()),
                ("loops", self.rounds.len()),
                ("questions", self.questions.len()),
            ];
            totals.extend(held.map(|(name, count)| (name, count, 0)));
            let aside = [
                ("owed cancels", self.owed_cancels.len()),
                ("extras", self.gates.extras.len()),
                ("deadlines", self.resilience.deadlines.len()),
                ("throttled tasks", self.gates.throttled()),
                (
                    "requests open in the budget",
                    if self.open_real_tasks() == 0 { self.budget.open_requests() } else { 0 },
                ),
            ];
            totals.extend(aside.map(|(name, count)| (name, count, 0)));
        }
        totals
            .into_iter()
            .filter(|(_, held, owned)| held != owned)
            .map(|(name, held, owned)| format!("{held} {name} for {owned}"))
            .collect()
    }
}
