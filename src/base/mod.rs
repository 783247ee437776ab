//! What every other folder uses: units, keyed randomness, limits, text and diagnostics.

pub mod diagnostic;
pub mod limits;
pub mod random;
pub mod shard;
pub mod system;
pub mod text;
pub mod units;
pub mod usage;
