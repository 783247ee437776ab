//! Reads the policies of agents and calls.

use super::field::Field;
use crate::{
    base::units::{MINUTE, Nanos, SECOND},
    scenario::{Breaker, ColdStart, RateLimit, tree::Value},
};

pub fn positive_rate(field: &Field<'_>) -> Option<f64> {
    Some(field.rate()?)
        .filter(|&rate| rate > 0.0)
        .or_else(|| field.refuse("a rate of zero is out of range", "use a rate above zero"))
}

/// A rate, or a table with `rate` and `burst`. The burst is a second's worth unless it is given.
pub fn read_rate_limit(field: &Field<'_>) -> Option<RateLimit> {
    if !field.is_table() {
        return positive_rate(field).map(|per_s| RateLimit { per_s, burst: per_s });
    }
    let table = field.table()?;
    let burst = table.read("burst", |field| field.number(1.0..=1e9));
    table.require("rate", "\"100/s\"", positive_rate).map(|per_s| RateLimit { per_s, burst: burst.unwrap_or(per_s) })
}

/// A time, or a table with `time` and `idle`.
pub fn read_cold_start(field: &Field<'_>) -> Option<ColdStart> {
    const IDLE: Nanos = 5 * MINUTE;
    if !field.is_table() {
        return field.time().map(|time| ColdStart { time, idle: IDLE });
    }
    let table = field.table()?;
    let idle = table.read("idle", Field::time).unwrap_or(IDLE);
    table.require("time", "\"2s\"", Field::time).map(|time| ColdStart { time, idle })
}

/// `true`, or how long to remember.
pub fn read_dedupe(field: &Field<'_>) -> Option<Nanos> {
    if let Value::Bool(on) = field.value() { on.then_some(10 * MINUTE) } else { field.time() }
}

pub fn read_breaker(field: &Field<'_>) -> Option<Breaker> {
    let table = field.table()?;
    let failures = table.read("failures", |field| field.whole(1..=1_000_000)).unwrap_or(5);
    Some(Breaker { failures, cooldown: table.read("cooldown", Field::positive_time).unwrap_or(10 * SECOND) })
}
