//! Time and money as integers, so that sums are exact in any order and on any thread.

use std::time::Duration;

/// Nanoseconds: a length of time, or an instant counted from the start of a run.
pub type Nanos = u64;
/// Trillionths of a US dollar. One token at a tenth of a cent a million is still 1,000 of them.
pub type Picos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;
pub const MINUTE: Nanos = 60 * SECOND;
pub const DAY: Nanos = 86_400 * SECOND;
/// The longest time that a scenario can state or draw.
pub const YEAR: Nanos = 365 * DAY;

const PICOS_PER_USD: f64 = 1e12;

pub fn millis(time: Nanos) -> f64 {
    time as f64 / MILLISECOND as f64
}

pub fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

pub fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

pub fn picos(usd: f64) -> Picos {
    (usd * PICOS_PER_USD).round() as Picos
}

pub fn usd(picos: u128) -> f64 {
    picos as f64 / PICOS_PER_USD
}

/// `None` if there is nothing to divide by.
pub fn ratio(amount: f64, base: f64) -> Option<f64> {
    (base > 0.0).then(|| amount / base)
}
