//! What callers remember from one call to the next: retry budgets and circuit breakers.

use rustc_hash::FxHashMap;

use crate::{
    base::units::Nanos,
    scenario::{AgentId, Breaker, CallId},
};

/// Retries that a budget starts with, so that a quiet caller can retry at all, and the most that it saves up.
const FIRST_RETRIES: f64 = 10.0;
const SAVED_RETRIES: f64 = 100.0;

/// By the scenario's call and its target. All replicas of the caller share them.
#[derive(Default)]
pub struct Policies(FxHashMap<(CallId, AgentId), PolicyState>);

pub struct PolicyState {
    /// What the retry budget has left.
    retries: f64,
    /// Failures in a row.
    failures: u32,
    open_until: Nanos,
}

impl Policies {
    pub fn of(&mut self, call: CallId, target: AgentId) -> &mut PolicyState {
        self.0.entry((call, target)).or_insert(PolicyState { retries: FIRST_RETRIES, failures: 0, open_until: 0 })
    }
}

impl PolicyState {
    /// Each call earns a share of one retry.
    pub fn earn_retries(&mut self, share: f64) {
        self.retries = (self.retries + share).min(SAVED_RETRIES);
    }

    /// Returns whether the budget had one.
    pub fn spend_retry(&mut self) -> bool {
        // The epsilon absorbs floating-point rounding.
        if self.retries <= 1.0 - 1e-9 {
            return false;
        }
        self.retries -= 1.0;
        true
    }

    /// An open breaker lets one try through after each cooldown, and closes if that succeeds.
    pub fn breaker_allows(&mut self, breaker: Breaker, now: Nanos) -> bool {
        let (is_open, has_cooled) = (self.failures >= breaker.failures, now >= self.open_until);
        if is_open && has_cooled {
            self.open_until = now.saturating_add(breaker.cooldown);
        }
        !is_open || has_cooled
    }

    pub fn note_attempt(&mut self, breaker: Breaker, succeeded: bool, now: Nanos) {
        self.failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
        if self.failures == breaker.failures {
            self.open_until = now.saturating_add(breaker.cooldown);
        }
    }
}
