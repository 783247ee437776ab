//! Limits and policies of agents and calls.

use crate::base::units::Nanos;

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub per_s: f64,
    pub burst: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct ColdStart {
    pub time: Nanos,
    /// A replica that has had nothing to do for this long is cold again.
    pub idle: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    /// Failures in a row that open it.
    pub failures: u32,
    /// How long it stays open before one try is let through.
    pub cooldown: Nanos,
}
