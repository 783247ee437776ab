//! Keyed randomness: every draw is a pure function of where it happens.
//!
//! A key is derived from the seed through request, call path, attempt, step and purpose, and travels
//! with the call. Draws therefore don't depend on the order of events, which is why a simulated and a
//! live run draw the same values, and two variants of a scenario differ only by what was changed.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::SplitMix64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

/// What a draw is for. Two purposes at one place give independent values.
#[derive(Clone, Copy)]
pub enum Purpose {
    Arrival = 1,
    Request,
    ExternalCall,
    Context,
    Think,
    Target,
    Balance,
    Chance,
    Work,
    TokensIn,
    TokensOut,
    Count,
    Gap,
    Bytes,
    Branch,
    Round,
    Backoff,
    Answer,
    Network,
    Fault,
    Trace,
    OutsideCall,
    Words,
}

impl Key {
    /// The key of the `index`th thing below this one.
    #[inline]
    #[must_use]
    pub fn at(self, index: u64) -> Self {
        // A folded multiply, as in wyhash: it mixes well and is a single instruction.
        let left = self.0.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15)) ^ 0x2d35_8dcc_aa6c_78a5;
        let product = u128::from(left) * u128::from(left ^ 0x8bb8_4b93_962e_acc9);
        Self((product as u64) ^ (product >> 64) as u64)
    }

    /// The root of a run's keys.
    pub fn seeded(seed: u64) -> Self {
        Self(Self(seed).rng().random())
    }

    #[inline]
    #[must_use]
    pub fn to(self, purpose: Purpose) -> Self {
        // Counted down from the top, so that purposes and indexes never meet.
        self.at(u64::MAX - purpose as u64)
    }

    #[inline]
    pub fn rng(self) -> SplitMix64 {
        SplitMix64::seed_from_u64(self.0)
    }

    /// Uniform in [0, 1).
    #[inline]
    pub fn unit(self) -> f64 {
        self.rng().random()
    }

    /// Uniform in `0..count`.
    #[inline]
    pub fn below(self, count: usize) -> usize {
        (self.unit() * count as f64) as usize
    }
}
